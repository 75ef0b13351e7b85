"""The diff of two outputs, line by line: of their text, or of each part of their programs.

Finding the edits takes linear time. Words are compared only in the lines that are shown.
"""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby, islice, pairwise
from typing import Literal, NamedTuple, Self

from pydantic import Field

from stackqual.core.errors import NotFoundError
from stackqual.core.records import Record
from stackqual.core.sources import printable
from stackqual.core.text import counted, cut, suggestion
from stackqual.gates.changes.metrics import BUILT_IN, MetricRegexes
from stackqual.gates.changes.patterns.edits import matching_blocks
from stackqual.gates.changes.programs import Part, PartKind, PartPair, Program, paired
from stackqual.gates.changes.readers.text import read_text
from stackqual.gates.changes.words import Span, first_word, number_change, rewrites

LINES_PER_PAGE = 1000
MOST_LINES = 1_000_000
"""A text with more lines is not compared line by line."""
_MOST_PARTS = 200
_CONTEXT = 3
_LONG_STRETCH, _LONG_EDIT = 1000, 12
_WIDTH, _AROUND_CHANGE, _MOST_SHOWN = 400, 60, 1600
"""A line that is longer than ``_WIDTH`` shows only its changes, and the text around them."""
_COSTLY = ("vgpr_spills", "sgpr_spills", "occupancy")
_NO_NEWLINE = "\\ No newline at end of file"
_LINE = re.compile(r"[^\n]++\n?|\n")
_TRAILER = re.compile(rb"\n(?:[ \t]*+\.(?:amdgpu_metadata|ident)\b|attributes #|![\w.]++ = )")
"""Matches the start of what follows the last function and belongs to the whole file."""


class Piece(NamedTuple):
    """A part of a line, as the output has it."""

    text: str
    is_changed: bool = False
    is_elided: bool = False
    """If true, ``text`` only says how much is left out here."""


class OutputLine(Record):
    mark: str
    """``+``, ``-``, a space, or ``@`` for a heading."""
    baseline: int | None
    candidate: int | None
    text: str
    """The line, with escapes for control characters. A long line is cut down to its changes."""
    changed: list[Span] = Field(default_factory=list)
    """The start and the end in `text` of each changed word."""
    by: str | None = None
    """How much a number changed, as in `+3 (+1.5%)`, if it is the added line's only change."""
    function: str | None = None
    """For a heading, the function or other part that the lines below it are in."""
    pieces: list[Piece] = Field(default_factory=list, exclude=True)


class ChangedPart(Record):
    """A function, a section, a variable or a block of metadata that differs between the sides."""

    name: str
    kind: PartKind
    baseline: dict[str, int | float] | None
    """The part's metrics. Null if that side does not have the part."""
    candidate: dict[str, int | float] | None

    @property
    def moved(self) -> list[str]:
        """The metrics that differ between the sides."""
        old, new = self.baseline or {}, self.candidate or {}
        return [name for name in old if name in new and old[name] != new[name]]

    def is_worse(self, metric: str) -> bool:
        old, new = (self.baseline or {})[metric], (self.candidate or {})[metric]
        return new < old if metric == "occupancy" else new > old


class TextDiff(Record):
    of: Literal["text", "disassembly"]
    added: int
    removed: int
    lines: list[OutputLine]
    cut: bool
    """Whether a later page has more lines."""
    page: int = 1
    pages: int = 1
    function: str | None = None
    """The one function or part that was asked for."""
    parts: list[ChangedPart] = Field(default_factory=list)
    """The first 200 changed parts, starting with those whose metrics got worse."""
    changed_parts: int = 0
    problem: str | None = None
    """Why the code in an output could not be read."""

    @property
    def metrics(self) -> list[str]:
        """The metrics that are worth a column: those that moved, and the instructions."""
        names = {name for part in self.parts for name in part.moved}
        if any("instructions" in (part.candidate or part.baseline or ()) for part in self.parts):
            names.add("instructions")
        return [name for name in BUILT_IN if name in names] + sorted(names.difference(BUILT_IN))


class _Edit(NamedTuple):
    """The indexes of some lines of the baseline, and of those that replace them."""

    old: range
    new: range


class _Row(NamedTuple):
    mark: str
    old: int | None
    new: int | None
    text: str
    function: str | None = None
    edit: int | None = None
    """The number of the row's edit in its hunk. Two edits may have no common line between them."""


@dataclass
class _Passage:
    """Consecutive lines of one side."""

    lines: list[str]
    skipped: int = 0
    """How many lines of the output come before these."""
    starts: list[tuple[int, str]] = field(default_factory=list)
    """The index of each part's first line, and the part's name."""

    @classmethod
    def of_text(cls, text: bytes, parts: Iterable[tuple[int, str]] = (), skipped: int = 0) -> Self:
        starts, line, done = [], 0, 0
        for offset, name in parts:
            line, done = line + text.count(b"\n", done, offset), offset
            starts.append((line, name))
        return cls(_LINE.findall(text.decode(errors="surrogateescape")), skipped, starts)

    def name_of(self, lines: range) -> str | None:
        # A function that is added or removed begins with directives, a few lines before its label.
        at = bisect_right(self.starts, lines.start, key=lambda start: start[0])
        if at < len(self.starts) and self.starts[at][0] in lines[:_LONG_EDIT]:
            at += 1
        return (self.starts[at - 1][1] or None) if at else None


@dataclass
class _Passages:
    """A passage of the baseline, and its counterpart."""

    old: _Passage
    new: _Passage

    @cached_property
    def edits(self) -> list[_Edit]:
        old, new = self.old.lines, self.new.lines
        # A part is compared with the part of its name, although other code may look more like it.
        by_name = {name: line for line, name in self.old.starts}
        starts = [(by_name[name], line) for line, name in self.new.starts if name in by_name]
        found: list[_Edit] = []
        for stretch in _between(_ascending(starts), _Edit(range(len(old)), range(len(new)))):
            for short in _between(_landmarks(old, new, stretch), stretch):
                found += _edits(old, new, short)
        return [piece for edit in found for piece in _interleaved(old, new, edit)]

    def rows(self, *, with_sizes: bool) -> Iterator[_Row]:
        """The hunks. Only a diff that a program may read needs their sizes in the headings."""
        old, new = self.old, self.new
        for hunk in self._hunks():
            first, last = hunk[0], hunk[-1]
            before = min(_CONTEXT, first.old.start)
            after = min(_CONTEXT, len(old.lines) - last.old.stop)
            a, b = first.old.start - before, first.new.start - before
            sizes = last.old.stop + after - a, last.new.stop + after - b
            ranges = (
                f"{side.skipped + start + bool(size)}" + f",{size}" * with_sizes
                for side, start, size in zip((old, new), (a, b), sizes, strict=True)
            )
            name = new.name_of(first.new) if first.new else old.name_of(first.old)
            yield _Row("@", None, None, "@@ -{} +{} @@".format(*ranges), name)
            end = _Edit(range(last.old.stop + after, 0), range(0))
            for number, edit in enumerate((*hunk, end)):
                for at in range(a, edit.old.start):
                    numbers = old.skipped + at + 1, new.skipped + b + at - a + 1
                    yield from _ended(_Row(" ", *numbers, old.lines[at]))
                for at in edit.old:
                    row = _Row("-", old.skipped + at + 1, None, old.lines[at], None, number)
                    yield from _ended(row)
                for at in edit.new:
                    row = _Row("+", None, new.skipped + at + 1, new.lines[at], None, number)
                    yield from _ended(row)
                a, b = edit.old.stop, edit.new.stop

    def _hunks(self) -> list[list[_Edit]]:
        hunks: list[list[_Edit]] = []
        for edit in self.edits:
            if not hunks or edit.old.start - hunks[-1][-1].old.stop > 2 * _CONTEXT:
                hunks.append([])
            hunks[-1].append(edit)
        return hunks


@dataclass
class LineDiff:
    """The whole diff of two outputs, which can be read by the page or as a unified diff."""

    of: Literal["text", "disassembly"]
    _passages: list[_Passages]
    _changed: list[PartPair]
    _function: str = ""
    _problem: str | None = None

    @classmethod
    def of_texts(
        cls, old: bytes, new: bytes, function: str = "", metrics: Mapping[str, str] | None = None
    ) -> Self:
        """Compare two texts. With ``function``, compare only that part of their programs."""
        texts, programs = (old, new), (read_text(old), read_text(new))
        for text, program in zip(texts, programs, strict=True) if metrics else ():
            MetricRegexes(metrics or {}).add_to(program, text)
        starts = [_part_starts(*side) for side in zip(texts, programs, strict=True)]
        pairs = _chosen(*programs, function)
        if not function:
            passages = [_Passages(*map(_Passage.of_text, texts, starts))]
        else:
            one, other = (_written(*side, function) for side in zip(texts, starts, strict=True))
            # The reader gathers some parts, such as metadata, from several places in the text.
            is_written = one.lines != other.lines
            passages = [_Passages(one, other)] if is_written else list(map(_bodies, pairs))
        return cls("text", passages, [pair for pair in pairs if _differs(pair)], function)

    @classmethod
    def of_programs(cls, old: Program, new: Program, function: str = "") -> Self:
        """Compare what a worker read from two binary outputs."""
        changed = [pair for pair in _chosen(old, new, function) if _differs(pair)]
        if bool(old.problem) != bool(new.problem):  # All functions would seem added or removed.
            changed = [(one, other) for one, other in changed if one and other]
        passages = list(map(_bodies, changed))
        return cls("disassembly", passages, changed, function, new.problem or old.problem)

    @property
    def is_empty(self) -> bool:
        return not any(passages.edits for passages in self._passages)

    @property
    def parts(self) -> list[ChangedPart]:
        parts = (
            ChangedPart(
                name=part.name, kind=part.kind, baseline=_figures(old), candidate=_figures(new)
            )
            for old, new in self._changed
            if (part := new or old) and part.kind != "text"
        )
        return sorted(parts, key=_urgency)

    def page(self, number: int = 1) -> TextDiff:
        shown, total, heading = [], 0, None
        for total, row in enumerate(self._rows(with_sizes=False), 1):
            if (page := (total - 1) // LINES_PER_PAGE + 1) == number:
                shown.append(row)
            elif page < number and row.text.startswith("@@") and row.mark == "@":
                heading = row
        pages = max(1, -(-total // LINES_PER_PAGE))
        if number > pages:
            raise NotFoundError(f"The diff has only {counted(pages, 'page')}.")
        if heading and shown[0].mark != "@":
            shown.insert(0, heading._replace(text=f"{heading.text} (continued)"))
        edits, parts = [edit for some in self._passages for edit in some.edits], self.parts
        return TextDiff(
            of=self.of,
            added=sum(len(edit.new) for edit in edits),
            removed=sum(len(edit.old) for edit in edits),
            lines=list(_marked(shown)),
            cut=number < pages,
            page=number,
            pages=pages,
            function=self._function or None,
            parts=parts[:_MOST_PARTS],
            changed_parts=len(parts),
            problem=self._problem,
        )

    def notes(self) -> Iterator[str]:
        """What the hunks do not show: the metrics that moved, and why code is missing."""
        if self._problem:
            yield f"The code could not be read: {self._problem}"
        for part in self.parts:
            old, new = part.baseline or {}, part.candidate or {}
            if moved := ", ".join(f"{n} {old[n]:,} → {new[n]:,}" for n in part.moved):
                yield f"{part.name}: {moved}"

    def unified(self, *, shorten: bool = False) -> Iterator[str]:
        """Every hunk, in printable lines. ``shorten`` cuts long lines down to their changes."""
        rows = self._rows(with_sizes=True)
        while batch := list(islice(rows, LINES_PER_PAGE)):
            if shorten and any(len(row.text) > _WIDTH for row in batch):
                texts = [line.text for line in _marked(batch)]
            else:
                texts = [printable(_titled(row)) for row in batch]
            for row, text in zip(batch, texts, strict=True):
                yield f"{row.mark.strip('@')}{text}\n"

    def _rows(self, *, with_sizes: bool) -> Iterator[_Row]:
        return (row for passages in self._passages for row in passages.rows(with_sizes=with_sizes))


def marked_hunks(diff: str) -> list[OutputLine]:
    """The lines of a short unified diff, with their changed words marked."""
    rows = [
        _Row(line[0], None, None, line[1:], edit=None if line[0] == " " else 0)
        if line[0] in " +-"
        else _Row("@", None, None, line)
        for line in filter(None, diff.split("\n"))
    ]
    return list(_marked(rows))


def _chosen(old: Program, new: Program, function: str) -> list[PartPair]:
    if not function:
        return list(paired(old, new))
    pairs = [pair for pair in paired(old, new) if any(p and p.name == function for p in pair)]
    if not pairs:
        hint = suggestion(function, [part.name for part in new.parts[:_MOST_PARTS] if part.name])
        raise NotFoundError(f"The outputs have no function {cut(function, 200)!r}. {hint}".strip())
    return pairs


def _differs(pair: PartPair) -> bool:
    old, new = pair
    if not (old and new) or old.body != new.body:
        return True
    return any(new.figures.get(name, value) != value for name, value in old.figures.items())


def _urgency(part: ChangedPart) -> tuple[bool, bool, bool]:
    worse = set(filter(part.is_worse, part.moved))
    return worse.isdisjoint(_COSTLY), not worse, not part.moved


def _figures(part: Part | None) -> dict[str, int | float] | None:
    return (
        None if part is None else {n: int(v) if v % 1 == 0 else v for n, v in part.figures.items()}
    )


def _bodies(pair: PartPair) -> _Passages:
    sides = (_Passage.of_text(p.body, [(0, p.name)]) if p else _Passage([]) for p in pair)
    return _Passages(*sides)


def _part_starts(text: bytes, program: Program) -> list[tuple[int, str]]:
    """The offset and the name of each function and variable, and of the nameless end."""
    names: dict[int, str] = {}
    for part in program.parts:
        if part.kind == "function" or (part.kind == "data" and 0 < part.offset < len(text)):
            names.setdefault(part.offset, part.name)
    if names and (trailer := _TRAILER.search(text, max(names))):
        names[trailer.start() + 1] = ""
    return sorted(names.items())


def _written(text: bytes, starts: Sequence[tuple[int, str]], function: str) -> _Passage:
    """One part as the text has it, with its comments and directives."""
    for (start, name), (end, _) in pairwise((*starts, (len(text), ""))):
        if name == function:
            start = text.rfind(b"\n", 0, start + 1) + 1
            return _Passage.of_text(text[start:end], [(0, name)], text.count(b"\n", 0, start))
    return _Passage([])


def _ascending(places: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """Of places in the candidate's order, the most that are also in the baseline's order."""
    ends: list[int] = []
    lengths = []
    for old, _ in places:
        lengths.append(length := bisect_left(ends, old))
        ends[length : length + 1] = [old]
    found: list[tuple[int, int]] = []
    for place, length in zip(reversed(places), reversed(lengths), strict=True):
        if length == len(ends) - len(found) - 1:
            found.append(place)
    return found[::-1]


def _between(places: Sequence[tuple[int, int]], whole: _Edit) -> Iterator[_Edit]:
    ends = (whole.old.start, whole.new.start), (whole.old.stop, whole.new.stop)
    for (a, b), (next_a, next_b) in pairwise((ends[0], *places, ends[1])):
        yield _Edit(range(a, next_a), range(b, next_b))


def _landmarks(old: list[str], new: list[str], stretch: _Edit) -> list[tuple[int, int]]:
    """Lines that occur once on each side, which keep a long stretch in step after a long edit."""
    if max(len(stretch.old), len(stretch.new)) < _LONG_STRETCH:
        return []
    one, other = (lines[r.start : r.stop] for lines, r in zip((old, new), stretch, strict=True))
    in_old, in_new = Counter(one), Counter(other)
    once = {line: at for at, line in enumerate(one, stretch.old.start) if in_old[line] == 1}
    found = [
        (a, b)
        for b, line in enumerate(other, stretch.new.start)
        if (a := once.get(line)) is not None
        and in_new[line] == 1
        and old[a : a + _CONTEXT] == new[b : b + _CONTEXT]
        # Of a run of common lines, the first is enough.
        and (not a or not b or old[a - 1] != new[b - 1] or not b % _LONG_STRETCH)
    ]
    return _ascending(found)


def _edits(old: list[str], new: list[str], stretch: _Edit) -> Iterator[_Edit]:
    one, other = (lines[r.start : r.stop] for lines, r in zip((old, new), stretch, strict=True))
    if one == other:
        return
    at_old = at_new = 0
    for a, b, size in matching_blocks(one, other):
        if a > at_old or b > at_new:
            yield _Edit(stretch.old[at_old:a], stretch.new[at_new:b])
        at_old, at_new = a + size, b + size


def _interleaved(old: list[str], new: list[str], edit: _Edit) -> Iterator[_Edit]:
    """Split a long edit, so that each removed line is near the line that replaced it."""
    places = [(edit.old.start, edit.new.start)]
    if min(len(edit.old), len(edit.new)) > _LONG_EDIT:
        keys = [first_word(old[at]) for at in edit.old], [first_word(new[at]) for at in edit.new]
        blocks = matching_blocks(*keys)
        if len(blocks) == 1:
            blocks = [(0, 0, min(map(len, keys)))]
        for a, b, size in blocks:
            for place in zip(edit.old[a : a + size], edit.new[b : b + size], strict=True):
                if max(place[0] - places[-1][0], place[1] - places[-1][1]) >= _LONG_EDIT:
                    places.append(place)
    return _between(places[1:], edit)


def _ended(row: _Row) -> Iterator[_Row]:
    yield row
    if not row.text.endswith("\n"):
        yield _Row("@", None, None, _NO_NEWLINE, None, row.edit)


def _titled(row: _Row) -> str:
    return f"{row.text} {row.function}" if row.function else row.text.removesuffix("\n")


def _marked(rows: Sequence[_Row]) -> Iterator[OutputLine]:
    """The rows as they are shown, with their changed words marked."""
    for _, group in groupby(rows, lambda row: row.edit):
        some = list(group)
        texts = list(map(_titled, some))
        olds, news = ([at for at, row in enumerate(some) if row.mark == mark] for mark in "-+")
        spans, steps = {}, {}
        for found in rewrites([texts[at] for at in olds], [texts[at] for at in news]):
            a, b = olds[found.old], news[found.new]
            spans[a], spans[b] = found.old_spans, found.new_spans
            steps[b] = number_change(found, texts[a], texts[b])
        for at, row in enumerate(some):
            pieces = [piece for piece in _pieces(texts[at], spans.get(at, [])) if piece.text]
            text, changed = "", []
            for piece in pieces:
                start, text = len(text), text + printable(piece.text)
                changed += [(start, len(text))] * piece.is_changed
            yield OutputLine(
                mark=row.mark,
                baseline=row.old,
                candidate=row.new,
                text=text,
                changed=changed,
                by=steps.get(at),
                function=row.function,
                pieces=pieces,
            )


def _pieces(text: str, spans: Sequence[Span]) -> Iterator[Piece]:
    edges = [0, *(edge for span in spans for edge in span), len(text)]
    is_long, shown = len(text) > _WIDTH, 0
    for number, (start, end) in enumerate(pairwise(edges)):
        is_changed, is_last = bool(number % 2), end == len(text)
        if is_long and shown > _MOST_SHOWN and len(text) - start > _AROUND_CHANGE:
            yield _elided(len(text) - start, is_changed=number + 2 < len(edges))
            return
        head = _AROUND_CHANGE if spans else _WIDTH
        tail = 0 if is_last and not is_changed else _AROUND_CHANGE
        if is_long and end - start > head + tail + _AROUND_CHANGE:
            yield Piece(text[start : start + head], is_changed)
            yield _elided(end - start - head - tail, is_changed=is_changed)
            yield Piece(text[end - tail : end], is_changed)
            shown += head + tail
        else:
            yield Piece(text[start:end], is_changed)
            shown += end - start


def _elided(length: int, *, is_changed: bool) -> Piece:
    return Piece(f"[… {length:,} characters …]", is_changed, is_elided=True)
