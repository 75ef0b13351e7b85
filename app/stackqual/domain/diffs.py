"""A file's diff as runs of lines, so that a page of it costs no more than that page."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Sequence
from typing import Literal, NamedTuple

CONTEXT = 3

Kind = Literal["same", "removed", "added", "gap"]


class Edit(NamedTuple):
    """Lines that were replaced. All lines count from 1."""

    old: int
    removed: int
    new: int
    added: int


class Run(NamedTuple):
    kind: Kind
    old: int
    new: int
    lines: int

    @property
    def rows(self) -> int:
        return 1 if self.kind == "gap" else self.lines


def runs(
    edits: Sequence[Edit], length: int, *, around: Collection[int] = (), whole: bool = False
) -> list[Run]:
    """``length`` is the new side's. Lines far from the edits and from ``around`` become gaps."""
    found: list[Run] = []
    marks = sorted(around)
    old = new = 1
    for edit in (*edits, None):
        stop = edit.new if edit else length + 1
        near = marks[bisect_left(marks, new - CONTEXT) : bisect_left(marks, stop + CONTEXT)]
        shown = [(line - CONTEXT, line + CONTEXT + 1) for line in near]
        shown += [(new, new + CONTEXT)] if found else []
        shown += [(stop - CONTEXT, stop)] if edit else []
        found += _unchanged(new, stop, old - new, [(new, stop)] if whole else sorted(shown))
        if edit:
            old, new = edit.old + edit.removed, edit.new + edit.added
            found += [Run("removed", edit.old, edit.new, edit.removed)] if edit.removed else []
            found += [Run("added", old, edit.new, edit.added)] if edit.added else []
    return found


def _unchanged(at: int, stop: int, shift: int, shown: list[tuple[int, int]]) -> Iterator[Run]:
    for start, end in (*shown, (stop, stop)):
        start, end = min(max(start, at), stop), min(end, stop)
        if start - at > 1:  # A gap of one line would take that line's room.
            yield Run("gap", at + shift, at, start - at)
            at = start
        if end > at:
            yield Run("same", at + shift, at, end - at)
            at = end


def window(every: Sequence[Run], offset: int, limit: int) -> Iterator[Run]:
    """The runs, cut down to some of their rows."""
    for run in every:
        skip, stop = max(offset, 0), min(offset + limit, run.rows)
        if skip < stop and run.kind == "gap":
            yield run
        elif skip < stop:
            old, new = run.old + skip * (run.kind != "added"), run.new
            yield Run(run.kind, old, new + skip * (run.kind != "removed"), stop - skip)
        offset -= run.rows


def row_of(every: Sequence[Run], line: int) -> int | None:
    """Which row, from 0, shows a line of the new side."""
    row = 0
    for run in every:
        if run.kind in ("same", "added") and run.new <= line < run.new + run.lines:
            return row + line - run.new
        row += run.rows
    return None


def followed(edits: Sequence[Edit], line: int) -> int | None:
    """Where a line of the old side is on the new, unless it was replaced."""
    if not (passed := bisect_right(edits, line, key=lambda edit: edit.old)):
        return line
    edit = edits[passed - 1]
    beyond = line - edit.old - edit.removed
    return edit.new + edit.added + beyond if beyond >= 0 else None


def reverse(edits: Sequence[Edit]) -> list[Edit]:
    return [Edit(edit.new, edit.added, edit.old, edit.removed) for edit in edits]
