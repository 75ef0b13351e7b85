"""Parses the findings in a comment on GitHub, in the many ways that reviewers write them.

The comment is split into lines, without its quotations and code. A line or table row with a
severity from P0 to P3 starts a finding, and so does each entry under a severity that stands alone.
The finding's title, body and location come from that line and the lines that belong to it.
"""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from stackqual.core.reviews import LONGEST_TITLE, ParsedFinding
from stackqual.core.text import cut

if TYPE_CHECKING:
    from markdown_it import MarkdownIt


MOST_FINDINGS = 100
_LONGEST_COMMENT = 1 << 18
"""Four times the length that GitHub allows."""
_LONGEST_LINE = 4000
_QUOTED_BLOCKS = ("fence", "code_block", "blockquote_open")
_HIDDEN = re.compile(
    r"^[ \t]*<!--.*?(?:-->|\Z)|<!--[^\n]*?(?:-->|$)"
    r"|^[ \t]*<(pre|blockquote|code(?=>\s*$))\b.*?(?:</\1>|\Z)",
    re.I | re.S | re.M,
)
_LINE_PREFIX = re.compile(
    r"\s*(?:<details[^<>]*>\s*)?(?:(?P<heading>#{1,6})\s+|<h(?P<level>[1-6])>|(?P<fold><summary>))?"
    r"(?P<bullet>(?:[-*+•]\s+|<li>){1,3})?"
    r"(?P<number>(?P<bold>[*_]{0,3}|<b>|<strong>)"
    r"(?:(?:finding|issue|item)\s*#?\d{1,3}\s*[.):—\u2013-]?|\(?[#F]?\d{1,3}\\?[.):]"
    r"|\[\d{1,3}\]|#\d{1,3}|\d{1,3}\s[—\u2013-])(?P<unbold>[*_]{1,3}(?=\s))?(?:\s+|(?=[\[(*P])))?"
    r"(?:\[(?P<box>[ xX])\]\s+)?",
    re.I,
)
_ANY_SEVERITY = re.compile(r"(?<![a-z\d])p[0-3](?!\d)", re.I)
_COLOURS = re.compile(r"\x1b\[[\d;]*m|\x00")
_BAR = re.compile(r"(?<!\\)\|")
_TITLE_COLUMN = re.compile(r"title|finding|issue|summary|problem|description|what", re.I)
_LOCATION_COLUMN = re.compile(r"files?|location|where|path", re.I)
_DONE = re.compile(r"\W*(?:fixed|resolved|addressed|done|closed)\W*", re.I)
_TAGS = r"</?(?:b|i|em|strong|sub|sup|summary|details|li|code|h[1-6])>"
# Emphasis, spaces, emoji and tags, which reviewers put around a severity.
_DECORATION = (
    rf"(?:[*_`\s\u2190-\u2bff\ufe0f\U0001f300-\U0001faff]|:[a-z_]{{2,30}}:|{_TAGS}){{0,24}}+"
)
_DASH = r"[:\uff1a—\u2013|·]|-{1,2}>?(?=\s)"
_LEADING = re.compile(
    rf"{_DECORATION}(?:(?i:severity|priority){_DECORATION}:?{_DECORATION})?"
    r"(?:!\[(?P<badge>P[0-3])[^\]]{0,20}\]\([^)]{0,300}\)"
    rf"|\\?[\[(]{_DECORATION}(?P<boxed>[Pp][0-3])(?![^\W_]|/P\d)[^\])]{{0,40}}[\])]"
    r"|(?P<bare>P[0-3]|p[0-3](?=\W{0,3}:))(?:[-.]\d{1,2}|\s?#\d{1,2}|[a-z](?=\W{0,3}:))?"
    r"(?![^\W_]|[-/_'\u2019][^\W_]))"
    rf"(?P<closed>{_DECORATION})"
    r"(?:[(\[](?P<where>[^()\[\]]{1,300})[)\]](?!\()"
    r"|(?:in |at )?`?(?P<path>[\w./+-]{1,300}:\d{1,7}(?:-\d{1,7})?)`?)?"
    rf"{_DECORATION.replace('`', '')}(?P<dash>{_DASH}|[.,)](?=[\s*]|$))?"
)
_TRAILING = re.compile(r"(?:[\[(][*_`]{0,2}(P[0-3])[*_`]{0,2}[\])]|[—\u2013-] \**(P[0-3]))[*_.]*$")
# Words that show that a line talks about a severity, as in "P1 is fixed", and raises nothing.
_PROSE = re.compile(
    r"(?:is|isn't|was|wasn't|are|were|has|have|had|and|or|but|from|above|below|looks?|seems?|"
    r"remains?|still|should|will|would|can|means|of|for|to|findings?|issues?|items?|comments?)\b"
)
_GROUP_NAME = re.compile(
    r"(?:(?:blocking|blockers?|critical|high|major|medium|minor|low|priority|findings?|issues?|"
    r"items?|nits?|must|should|fix|non|before|merge|merging|\d+)\b\W*)+",
    re.I,
)
# Text that says that there is no such finding, or that it has been fixed.
_SETTLED = re.compile(
    r"\W*(?:(?:now|is|all|looks|confirmed) )?(?:fixed|resolved|addressed|done|verified|lgtm|"
    r"none(?: found| left| remaining)?|nothing|n/a|no(?: \w+)? (?:findings|issues|blockers))"
    r"(?: now| (?:in|by|at|with) `?[0-9a-f]{7,40}`?| in the (?:latest|last|new) \w+)?"
    r"\W*(?:thanks|thank you|lgtm)?\W*|[\W\d]*",
    re.I,
)
_PATH = r"(?:[\w.+@-]+/)*+(?:[\w.+@-]*\.[A-Za-z][\w+]*|Makefile|Dockerfile)"
_LOCATION = re.compile(
    rf"(?<![\w./:+@-])(?P<file>{_PATH})`?(?::L?|#L|,? \(?lines? )(?P<line>\d{{1,7}})(?!\d)"
)
_BLOB_URL = re.compile(r"/blob/[0-9a-f]{7,40}/(?P<file>[^\s#?)]{1,500})#L(?P<line>\d{1,7})")


@dataclass(frozen=True)
class _CommentLine:
    """One line of a comment, classified as GitHub would render it."""

    raw: str
    text: str = ""
    """The line without its bullet and number. Empty in a quotation, in code, or if ticked off."""
    indent: int = 0
    heading: int = 0
    is_item: bool = False
    is_numbered: bool = False
    is_row: bool = False
    after_gap: bool = False

    @property
    def is_marked(self) -> bool:
        return self.is_item or self.is_numbered or bool(self.heading)


@dataclass
class _Start:
    """The line at which a finding starts."""

    index: int
    severity: str
    text: str
    where: str = ""
    detail: str | None = None
    """The finding's body, or None if the following lines are its body."""


def parse_findings(comment: str) -> tuple[ParsedFinding, ...]:
    """The comment's findings, in the order written. Over the limit, the most severe remain."""
    comment = _COLOURS.sub("", comment[:_LONGEST_COMMENT])
    if not _ANY_SEVERITY.search(comment):
        return ()
    lines = _lines_of(comment)
    starts = list(_starts(lines))
    found = []
    for start, end in zip(starts, [*(s.index for s in starts[1:]), len(lines)], strict=False):
        detail = _detail(lines[start.index : end]) if start.detail is None else start.detail
        if finding := _finding_of(start.severity, start.text, start.where, detail):
            found.append(finding)
    kept = sorted(range(len(found)), key=lambda index: found[index].severity)[:MOST_FINDINGS]
    return tuple(found[index] for index in sorted(kept))


def plain_text(text: str) -> str:
    """The text without Markdown links, emphasis or HTML tags."""
    text = re.sub(r"\[([^\[\]]{1,300})\]\([^()\s]{1,1000}\)", r"\1", text)
    text = re.sub(rf"\*\*|(?<![\w`])__(?!\w+__)|{_TAGS}", "", text)
    return " ".join(text.split()).strip("* ").removesuffix("__")


def as_title(words: str) -> str:
    """The words as a title: without a final full stop or colon, and cut to the length limit."""
    return cut(words.rstrip(".:") or words, LONGEST_TITLE)


def _lines_of(comment: str) -> list[_CommentLine]:
    comment = re.sub(r"\r\n?", "\n", comment.removeprefix("\ufeff"))
    raws = comment.split("\n")
    hidden, rows = set[int](), set[int]()
    for token in _markdown_parser().parse(comment):
        if token.map and token.type in _QUOTED_BLOCKS and token.map[0] not in hidden:
            hidden.update(range(*token.map))
        elif token.map and token.type == "table_open":
            rows.update(range(*token.map))
    shown = "\n".join("" if index in hidden else raw for index, raw in enumerate(raws))
    shown = _HIDDEN.sub(lambda found: "\n" * found[0].count("\n"), shown)
    return [
        _line(raws[index], text, index in rows, not (index and raws[index - 1].strip()))
        for index, text in enumerate(shown.replace("\u200b", "").split("\n"))
    ]


def _line(raw: str, text: str, is_row: bool, after_gap: bool) -> _CommentLine:
    indent = len(wide := raw.expandtabs(4)) - len(wide.lstrip())
    prefix = _LINE_PREFIX.match(text)
    assert prefix is not None
    if is_row and "|" in text:
        return _CommentLine(raw, text.strip(), indent, is_row=True)
    words = ("" if prefix["unbold"] else prefix["bold"] or "") + text[prefix.end() :].strip()
    heading = len(prefix["heading"] or "") or int(prefix["level"] or 6 * bool(prefix["fold"]))
    return _CommentLine(
        raw,
        "" if prefix["box"] in ("x", "X") else words,
        indent,
        heading,
        is_item=not heading and bool(prefix["bullet"] or re.match(r"\s*\d+[.)]\s", text)),
        is_numbered=bool(prefix["number"]),
        after_gap=after_gap,
    )


@cache
def _markdown_parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt  # It is slow to import.

    return MarkdownIt("commonmark").enable("table").disable(["inline", "text_join"])


def _starts(lines: list[_CommentLine]) -> Iterator[_Start]:
    header: list[str] = []
    label: int | None = None  # The heading or item that a later "Severity: P1" would refer to.
    section: _Start | None = None  # A severity on a line of its own, which applies to those below.
    list_indent: int | None = None  # The indent of that section's list, or -1 for headings.
    for index, line in enumerate(lines):
        if not line.text:
            continue
        text = line.text[:_LONGEST_LINE]
        if line.is_row:
            cells = [cell.strip() for cell in _BAR.split(text.strip().strip("|"))]
            header = header if index and lines[index - 1].is_row else cells
            yield from _start_in_row(index, cells, header)
            continue
        if found := _leading_severity(text, line.is_marked) or (
            line.is_marked and _trailing_severity(text)
        ):
            start = _Start(index, *found)
            if start.text and not _is_group_name(start.text):
                if section and line.heading and not _is_below(line, lines[section.index]):
                    section = None
                label = None
                yield start
            elif not plain_text(text).lower().startswith(("severity", "priority")):
                section, list_indent, label = start, None, None
            elif label is not None:
                yield _Start(label, start.severity, lines[label].text[:_LONGEST_LINE])
                label = None
            continue
        top = lines[section.index] if section else None
        if top and _ends_section(line, top, list_indent):
            section = None
        if (
            section
            and top
            and (list_indent is None or (line.is_marked and line.indent <= list_indent))
        ):
            if text.endswith(":") and not line.is_marked:  # The line only introduces a list.
                continue
            yield _Start(index, section.severity, text, section.where)
            list_indent = -1 if line.heading else line.indent
            section = section if line.is_marked else None
        elif section and list_indent == -1 and line.heading:
            yield _Start(index, section.severity, text, section.where)
        elif line.heading or (line.is_marked and (line.is_numbered or line.indent == 0)):
            is_field = not line.is_numbered and re.match(r"\W*\w+\W*:", text) and not line.heading
            label = label if is_field else index
    if section and section.text and list_indent is None:  # "P1: must fix" with no list below.
        yield section


def _is_below(line: _CommentLine, top: _CommentLine) -> bool:
    return bool(top.heading) and line.heading > top.heading


def _ends_section(line: _CommentLine, top: _CommentLine, list_indent: int | None) -> bool:
    if line.heading:
        return not _is_below(line, top)
    if top.is_item and line.indent <= top.indent:
        return True
    return (
        list_indent is not None
        and line.indent <= list_indent
        and not line.is_item
        and line.after_gap
    )


def _start_in_row(index: int, cells: list[str], header: list[str]) -> Iterator[_Start]:
    if cells is header or any(_DONE.fullmatch(cell) or cell.startswith("~~") for cell in cells):
        return
    named = [*zip(header, cells, strict=False)]
    where = next((cell for name, cell in named if _LOCATION_COLUMN.search(name)), "")
    detail = "\n".join(f"- {name}: {cell}" for name, cell in named if cell)
    for place, cell in enumerate(cells):
        if severity := _severity_alone(cell):
            others = [one for one in cells if one not in (cell, where) and re.search(r"\w\w", one)]
            worded = [one for one in others if not plain_text(one).isdigit()]
            titled = [one for name, one in named if _TITLE_COLUMN.search(name) and one in worded]
            if worded:
                yield _Start(index, severity, max(titled[:1] or worded, key=len), where, detail)
            return
        if (found := _leading_severity(cell, marked=False)) and found[1] and place < 3:
            yield _Start(index, found[0], found[1], found[2] or where, detail)
            return


def _detail(lines: list[_CommentLine]) -> str:
    """The lines after the first that belong to the same finding."""
    first, kept = lines[0], []
    for line in lines[1:]:
        if line.heading and not _is_below(line, first):
            break
        outdented = first.is_item and line.raw.strip() and line.indent <= first.indent
        if outdented and (line.is_item or line.after_gap):
            break
        kept.append(line.raw)
    return textwrap.dedent("\n".join(kept)).strip("\n").rstrip()


def _leading_severity(text: str, marked: bool) -> tuple[str, str, str] | None:
    """If a line starts with a severity: the severity, the remaining text, and any location."""
    if text.startswith("~~") or not (found := _LEADING.match(text)):
        return None
    rest = text[found.end() :]
    if not found["dash"] and not found["where"] and not found["path"]:
        # A title that starts with code keeps its backtick.
        rest = "`" * (found["closed"].endswith("`") and rest.count("`") % 2) + rest
    words = plain_text(rest)
    if words and not found["dash"] and not _GROUP_NAME.fullmatch(words):
        decorated = not found["bare"] or found["closed"].strip() or found["where"] or found["path"]
        if _PROSE.match(words) or not (decorated or marked or words[0].isupper()):
            return None
    if found["dash"] == "," and (not marked or re.match(r"P\d", words)):
        return None
    severity = found["badge"] or found["boxed"] or found["bare"]
    return severity.upper(), rest if words else "", found["where"] or found["path"] or ""


def _trailing_severity(text: str) -> tuple[str, str, str] | None:
    """Like ``_leading_severity``, for a line that ends with a severity."""
    found = _TRAILING.search(text, max(0, len(text) - 30))
    if not found or re.match(r"~~|\W*(?:fixed|resolved|addressed) ", text, re.I):
        return None
    return found[1] or found[2], text[: found.start()], ""


def _severity_alone(cell: str) -> str | None:
    found = _leading_severity(cell, marked=False)
    return found[0] if found and (not found[1] or _is_group_name(found[1])) else None


def _is_group_name(text: str) -> bool:
    """Whether the text only names a group of findings, as in "P1: must fix"."""
    return bool(_GROUP_NAME.fullmatch(words := plain_text(text)[:80])) and not words.isdigit()


def _finding_of(severity: str, text: str, where: str, detail: str) -> ParsedFinding | None:
    """The finding, or None if the text says that there is none or that it has been fixed."""
    words = plain_text(text)
    if _SETTLED.fullmatch(words[:200]) or words.startswith("~~"):
        return None
    title, text = _title(text), text.strip().removeprefix("** ")
    rest = "" if words.rstrip(".:") == title else "**" * (text.count("**") % 2) + text
    file, line = _location(where, text, detail)
    body = "\n\n".join(filter(None, [rest, detail]))
    return ParsedFinding(severity=severity, title=title, body=body, file=file, line=line)


def _title(text: str) -> str:
    """The bold text at the start, or else the first sentence."""
    bold, mark, _ = text.strip().removeprefix("**").partition("**")
    is_bold = mark and (text.strip().startswith("**") or text.count("**") % 2)
    words = plain_text(
        bold if is_bold and bold[:1].strip() and not _LOCATION.search(bold) else text
    )
    return as_title(re.split(r"(?<=[\w`)]{2}[.?!]) (?=[A-Z`])", words, maxsplit=1)[0])


def _location(where: str, *texts: str) -> tuple[str | None, int | None]:
    for text in (where, *texts):
        short = re.sub(r"\S{600,}", " ", text[:_LONGEST_LINE])
        if found := _LOCATION.search(short) or _BLOB_URL.search(short):
            return found["file"].removeprefix("./"), int(found["line"]) or None
        if text is where and re.fullmatch(_PATH, file := plain_text(short).strip("`")):
            return file, None
    return None, None
