"""Reads the findings out of a comment, in the ways that reviewers write them."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

from stackqual.domain.point_lines import Line, lines_of
from stackqual.domain.point_words import (
    LONGEST_LINE,
    is_bare,
    leading,
    plain,
    point_of,
    severity_alone,
    trailing,
)
from stackqual.domain.remarks import Point

LONGEST_COMMENT = 1 << 18
"""Four times what GitHub allows."""
MOST_POINTS = 100
_ANY_SEVERITY = re.compile(r"(?<![a-z\d])p[0-3](?!\d)", re.I)
_COLOURS = re.compile(r"\x1b\[[\d;]*m|\x00")
_BAR = re.compile(r"(?<!\\)\|")
_TITLES = re.compile(r"title|finding|issue|summary|problem|description|what", re.I)
_PLACES = re.compile(r"files?|location|where|path", re.I)
_DONE = re.compile(r"\W*(?:fixed|resolved|addressed|done|closed)\W*", re.I)


@dataclass
class _Start:
    index: int
    severity: str
    text: str
    where: str = ""
    detail: str | None = None
    """The body, if the lines that follow are not."""


def points_in(comment: str) -> tuple[Point, ...]:
    """In the order written. Of too many, the gravest."""
    comment = _COLOURS.sub("", comment[:LONGEST_COMMENT])
    if not _ANY_SEVERITY.search(comment):
        return ()
    lines = lines_of(comment)
    starts = list(_starts(lines))
    found = []
    for start, end in zip(starts, [*(s.index for s in starts[1:]), len(lines)], strict=False):
        detail = _detail(lines[start.index : end]) if start.detail is None else start.detail
        if point := point_of(start.severity, start.text, start.where, detail):
            found.append(point)
    kept = sorted(range(len(found)), key=lambda index: found[index].severity)[:MOST_POINTS]
    return tuple(found[index] for index in sorted(kept))


def _starts(lines: list[Line]) -> Iterator[_Start]:
    header: list[str] = []
    label: int | None = None  # The heading or item that a "Severity: P1" would be about.
    section: _Start | None = None  # A severity that stands alone, over what follows.
    listed: int | None = None  # The indent of that section's list.
    for index, line in enumerate(lines):
        if not line.text:
            continue
        text = line.text[:LONGEST_LINE]
        if line.is_row:
            cells = [cell.strip() for cell in _BAR.split(text.strip().strip("|"))]
            header = header if index and lines[index - 1].is_row else cells
            yield from _in_row(index, cells, header)
            continue
        if found := leading(text, line.is_marked) or (line.is_marked and trailing(text)):
            start = _Start(index, *found)
            if start.text and not is_bare(start.text):
                if section and line.heading and not _is_below(line, lines[section.index]):
                    section = None
                label = None
                yield start
            elif not plain(text).lower().startswith(("severity", "priority")):
                section, listed, label = start, None, None
            elif label is not None:
                yield _Start(label, start.severity, lines[label].text[:LONGEST_LINE])
                label = None
            continue
        top = lines[section.index] if section else None
        if top and _ends_section(line, top, listed):
            section = None
        if section and top and (listed is None or (line.is_marked and line.indent <= listed)):
            if text.endswith(":") and not line.is_marked:  # It only leads up to a list.
                continue
            yield _Start(index, section.severity, text, section.where)
            listed = -1 if line.heading else line.indent
            section = section if line.is_marked else None
        elif section and listed == -1 and line.heading:
            yield _Start(index, section.severity, text, section.where)
        elif line.heading or (line.is_marked and (line.is_numbered or line.indent == 0)):
            is_field = not line.is_numbered and re.match(r"\W*\w+\W*:", text) and not line.heading
            label = label if is_field else index
    if section and section.text and listed is None:  # "P1: must fix", and nothing below it.
        yield section


def _is_below(line: Line, top: Line) -> bool:
    return bool(top.heading) and line.heading > top.heading


def _ends_section(line: Line, top: Line, listed: int | None) -> bool:
    if line.heading:
        return not _is_below(line, top)
    if top.is_item and line.indent <= top.indent:
        return True
    return listed is not None and line.indent <= listed and not line.is_item and line.after_gap


def _in_row(index: int, cells: list[str], header: list[str]) -> Iterator[_Start]:
    if cells is header or any(_DONE.fullmatch(cell) or cell.startswith("~~") for cell in cells):
        return
    named = [*zip(header, cells, strict=False)]
    where = next((cell for name, cell in named if _PLACES.search(name)), "")
    detail = "\n".join(f"- {name}: {cell}" for name, cell in named if cell)
    for place, cell in enumerate(cells):
        if severity := severity_alone(cell):
            others = [one for one in cells if one not in (cell, where) and re.search(r"\w\w", one)]
            worded = [one for one in others if not plain(one).isdigit()]
            titled = [one for name, one in named if _TITLES.search(name) and one in worded]
            if worded:
                yield _Start(index, severity, max(titled[:1] or worded, key=len), where, detail)
            return
        if (found := leading(cell, marked=False)) and found[1] and place < 3:
            yield _Start(index, found[0], found[1], found[2] or where, detail)
            return


def _detail(lines: list[Line]) -> str:
    """What follows the first line and belongs to it."""
    first, kept = lines[0], []
    for line in lines[1:]:
        if line.heading and not _is_below(line, first):
            break
        outdented = first.is_item and line.raw.strip() and line.indent <= first.indent
        if outdented and (line.is_item or line.after_gap):
            break
        kept.append(line.raw)
    return textwrap.dedent("\n".join(kept)).strip("\n").rstrip()
