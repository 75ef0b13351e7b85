"""The lines of a diff's files: many small files together, or one file a page at a time."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from stackqual.domain.diffs import Edit, Kind, Run, followed, reverse, row_of, runs, window
from stackqual.domain.records import Record
from stackqual.git import diffs
from stackqual.git.contents import Lines
from stackqual.git.diffs import Pair
from stackqual.git.program import readable
from stackqual.services.views.diffs import ChangedFile, Diff
from stackqual.services.views.paging import Page, Window

MOST_BYTES = 256 * 2**20
_FOLDED_ROWS, _FOLDED_BYTES = 600, 2**16
"""Among other files, one with more than this to show is folded."""
_PAGE_ROWS = 4000
_NOTHING, _FIRST = Lines(b""), Window()
_LONG_LINE, _LONG_LINES_TOGETHER = 1000, 2**19

Fold = Literal["binary", "large", "long", "crowded", "too_large"]


@dataclass(frozen=True)
class Row:
    kind: Kind
    old: int | None
    new: int | None
    line: int | None
    """The same line in the revision's head."""
    text: bytes = b""
    """Without its newline."""
    newline: bool = True
    left_out: int = 0


class DiffLine(Record):
    kind: Kind
    old: int | None
    new: int | None
    """On the new side as it is shown, which in a commit's diff is that commit."""
    line: int | None
    """In the revision's head, where findings are raised. Null if the head has no such line."""
    text: str
    """Without its newline. Bytes outside UTF-8 are escaped."""
    newline: bool
    left_out: int
    """The lines of a gap, or the bytes cut from a very long line."""


class FileLines(Record):
    file: ChangedFile
    folded: Fold | None
    """Why no lines are given."""
    lines: Page[DiffLine]


@dataclass(frozen=True)
class Opening:
    """How one file is asked for."""

    line: int | None = None
    """Of the head. Its page is the one given, unless another is named."""
    at: int | None = None
    """As ``line``, but of the new side as it is shown."""
    whole: bool = False
    text: bool = False
    page: int | None = None
    per_page: int = 1000


@dataclass(frozen=True)
class FileDiff:
    file: ChangedFile
    folded: Fold | None = None
    rows: Sequence[Row] = ()
    old: Lines = _NOTHING
    new: Lines = _NOTHING
    head_path: str | None = None
    """Its name in the revision's head, if it is there."""
    focus: int | None = None
    """The line of the new side that was asked for, if there is one."""
    total: int = 0
    window: Window = _FIRST

    @property
    def paged(self) -> Page[DiffLine]:
        return self.window.holding([], self.total)

    def as_record(self) -> FileLines:
        lines = [DiffLine(**vars(row) | {"text": readable(row.text)}) for row in self.rows]
        page = self.window.holding(lines, self.total)
        return FileLines(file=self.file, folded=self.folded, lines=page)


def together(
    diff: Diff, files: Sequence[ChangedFile], marked: Mapping[str, Collection[int]]
) -> Iterator[FileDiff]:
    """``marked`` has lines of the head, by path, that are shown even far from any edit."""
    room = _PAGE_ROWS
    for file in files:
        pair = diff.pairs[file.path]
        changed, bare = sum(pair.counts or ()), FileDiff(file, head_path=pair.path)
        if pair.old and pair.new and pair.old.id == pair.new.id and not marked.get(pair.path):
            yield bare
        elif file.large or pair.counts is None:
            yield replace(bare, folded="large" if file.large else "binary")
        elif changed > min(_FOLDED_ROWS, room):
            yield replace(bare, folded="long" if changed > _FOLDED_ROWS else "crowded")
        else:
            shown = _opened(diff, file, pair, Opening(per_page=2 * _FOLDED_ROWS), marked)
            size = sum(len(row.text) for row in shown.rows)
            if shown.total > len(shown.rows) or size > _FOLDED_BYTES:
                yield replace(bare, folded="long")
            else:
                room -= len(shown.rows)
                yield shown


def alone(
    diff: Diff, path: str, opening: Opening, marked: Mapping[str, Collection[int]]
) -> FileDiff:
    name, pair = diff.find(path)
    file = diff.describe(name, pair)
    if max(file.size or 0, file.old_size or 0) > MOST_BYTES:
        return FileDiff(file, "too_large", head_path=pair.path)
    return _opened(diff, file, pair, opening, marked)


def _opened(
    diff: Diff,
    file: ChangedFile,
    pair: Pair,
    opening: Opening,
    marked: Mapping[str, Collection[int]],
) -> FileDiff:
    new = Lines(diffs.content(diff.mirror, pair.new))
    old = new if pair.old == pair.new else Lines(diffs.content(diff.mirror, pair.old))
    if (old.is_binary or new.is_binary) and not (opening.text or opening.line or opening.at):
        return FileDiff(file, "binary", head_path=pair.path)
    edits = diffs.edits(diff.mirror, pair.old, pair.new)
    if edits is None:
        edits = (Edit(1, old.length, 1, new.length),)
    elif pair.counts is None:
        counts = {"added": sum(e.added for e in edits), "removed": sum(e.removed for e in edits)}
        file = file.model_copy(update=counts)
    head_path, later = _later(diff, pair, new.length)
    back = reverse(later)
    focus = opening.at or (followed(back, opening.line) if opening.line else None)
    around = [focus, *(followed(back, line) for line in marked.get(head_path or "", ()))]
    inside = [line for line in around if line and line <= new.length]
    whole = opening.whole or (file.status == "unchanged" and not file.conflict)
    every = runs(edits, new.length, around=inside, whole=whole)
    row = row_of(every, focus) if focus else None
    shown = Window(opening.page or (row or 0) // opening.per_page + 1, opening.per_page)
    part = window(every, shown.offset, shown.per_page)
    rows = _rows(list(part), old, new, lambda line: followed(later, line))
    total = sum(run.rows for run in every) if edits or whole or inside else 0
    focus = None if row is None else focus
    return FileDiff(file, None, rows[:total], old, new, head_path, focus, total, shown)


def _later(diff: Diff, pair: Pair, length: int) -> tuple[str | None, Sequence[Edit]]:
    """The file's name in the head, and what later commits did to it."""
    if pair.new is None or diff.new == diff.to.head:
        return pair.path, ()
    for later in diffs.pairs(diff.mirror, diff.new, diff.to.head):
        if later.old and later.old.path == pair.path:
            if later.new is None or later.new.size > MOST_BYTES:
                return None, [Edit(1, length, 1, 0)]
            edits = diffs.edits(diff.mirror, later.old, later.new)
            return later.path, [Edit(1, length, 1, 0)] if edits is None else edits
    return pair.path, ()


def _rows(
    part: list[Run], old: Lines, new: Lines, in_head: Callable[[int], int | None]
) -> list[Row]:
    texts = [
        old.take(run.old, run.lines) if run.kind == "removed" else new.take(run.new, run.rows)
        for run in part
    ]
    long = sum(len(text) > _LONG_LINE for taken in texts for text in taken)
    limit = max(_LONG_LINE, _LONG_LINES_TOGETHER // max(long, 1))
    rows = []
    for run, taken in zip(part, texts, strict=True):
        if run.kind == "gap":
            rows.append(Row("gap", run.old, run.new, in_head(run.new), left_out=run.lines))
            continue
        for step, text in enumerate(taken):
            was = None if run.kind == "added" else run.old + step
            now = None if run.kind == "removed" else run.new + step
            newline = text.endswith(b"\n")
            kept = text[: min(limit, len(text) - newline)]
            left_out = len(text) - newline - len(kept)
            rows.append(Row(run.kind, was, now, now and in_head(now), kept, newline, left_out))
    return rows
