"""What differs between two trees, or two versions of a file.

The mirror is bare and has no index, so a pull's ``.gitattributes`` never affects these diffs.

For display, a file's diff is laid out as runs of lines, so that one page of a huge diff can be
shown without rendering the rest.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Literal, NamedTuple

import pygit2

from stackqual.core.stack import Change
from stackqual.git.mirror import Mirror
from stackqual.git.program import git, git_with_status, lines, readable
from stackqual.git.trees import SUBMODULE, read_blob

LARGE_FILE_BYTES = 2**21
"""A larger file is not read unless it is requested by name."""
MOST_EDITS = 20_000
"""After this many edits in one file, the rest of the file is reported as one edit."""
LINE_BLOCK_BYTES = 2**14
"""``Lines`` counts the newlines in each block of this size, to find a line quickly."""

_NO_MODE = "000000"
_TIMEOUT_SECONDS = 60
_NO_DIFF_DRIVERS = ("--no-ext-diff", "--no-textconv")
_HUNK = re.compile(rb"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", re.M)
_STATUS: Mapping[bytes, Literal["added", "deleted"]] = {b"A": "added", b"D": "deleted"}

_PATCH = ("diff-tree", "-r", "-p", "-U0", "--no-renames", "--no-ext-diff")
_NEW_FILE = re.compile(r"^diff --git .*/([^/\n]+)\nnew file mode", re.MULTILINE)
_ADDITION_PREFIXES = ("+", "diff --git ")
_CONTEXT_LINES = 3

RunKind = Literal["same", "removed", "added", "gap"]


class LineEdit(NamedTuple):
    """Some lines of the old side, and the lines that replace them. Lines count from 1."""

    old: int
    removed: int
    new: int
    added: int


@dataclass(frozen=True)
class TreeDifference:
    changes: tuple[Change, ...]
    submodules: tuple[str, ...]
    """The changed paths that are a submodule in the new tree."""

    @property
    def paths(self) -> tuple[str, ...]:
        return tuple(change.path for change in self.changes)


@dataclass(frozen=True)
class FileVersion:
    """A file on one side of a diff."""

    path: str
    """Bytes that are not UTF-8 are escaped."""
    mode: str
    id: str
    size: int


@dataclass(frozen=True)
class FilePair:
    """The two versions of a changed file. One is None if the file was added or deleted."""

    old: FileVersion | None
    new: FileVersion | None
    counts: tuple[int, int] | None = (0, 0)
    """The numbers of lines added and removed. None for a binary or large file."""

    @property
    def path(self) -> str:
        version = self.new or self.old
        assert version is not None
        return version.path


class LineRun(NamedTuple):
    """Consecutive lines of one kind. A gap is a run of hidden lines, shown as a single row."""

    kind: RunKind
    old: int
    new: int
    lines: int

    @property
    def rows(self) -> int:
        return 1 if self.kind == "gap" else self.lines


class Lines:
    """A file's lines as git counts them. A few can be read without splitting a huge file."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        blocks = range(0, len(data), LINE_BLOCK_BYTES)
        self._newlines_before = [
            0,
            *accumulate(data.count(b"\n", at, at + LINE_BLOCK_BYTES) for at in blocks),
        ]
        self.length = self._newlines_before[-1] + (not data.endswith(b"\n") and bool(data))

    @property
    def is_binary(self) -> bool:
        """Whether git's own rule would call the file binary."""
        return b"\0" in self.data[:8000]

    def start_of(self, line: int) -> int:
        """The byte offset of a line. Lines count from 1."""
        if line <= 1:
            return 0
        if line > self._newlines_before[-1] + 1:
            return len(self.data)
        block = bisect_left(self._newlines_before, line - 1) - 1
        piece = self.data[block * LINE_BLOCK_BYTES : (block + 1) * LINE_BLOCK_BYTES]
        rest = piece.split(b"\n", line - 1 - self._newlines_before[block])[-1]
        return block * LINE_BLOCK_BYTES + len(piece) - len(rest)

    def take(self, line: int, count: int) -> list[bytes]:
        """Read ``count`` lines starting at ``line``, each with its newline if it has one."""
        found, at = [], self.start_of(line)
        for _ in range(count):
            end = self.data.find(b"\n", at) + 1 or len(self.data)
            found.append(self.data[at:end])
            at = end
        return found


def difference(mirror: Mirror, old: str, new: str) -> TreeDifference:
    """The files that differ between two trees or commits.

    A rename is a deletion and an addition.
    """
    changes, submodules = [], []
    for (_, new_mode, _, _, status), raw in raw_changes(mirror, old, new):
        path = readable(raw)
        changes.append(Change(path=path, status=_STATUS.get(status, "modified")))
        if new_mode.decode() == SUBMODULE:
            submodules.append(path)
    return TreeDifference(tuple(changes), tuple(submodules))


def raw_changes(mirror: Mirror, old: str, new: str) -> Iterator[tuple[list[bytes], bytes]]:
    """Yield git's fields and the path for each changed file.

    The fields are the old and new mode, the old and new id, and the status.
    """
    options = ("-r", "-z", "--no-renames", "--ignore-submodules=none")
    fields = git(mirror.path, "diff-tree", *options, old, new).split(b"\0")[:-1]
    for row, path in zip(fields[::2], fields[1::2], strict=True):
        yield row.removeprefix(b":").split(), path


def file_pairs(mirror: Mirror, old: str, new: str) -> tuple[FilePair, ...]:
    """The files that differ between two trees or commits, with renames detected."""
    return _pairs(mirror.path, old, new)


def version_at(mirror: Mirror, commit: str, path: str) -> FileVersion | None:
    """The file at exactly this path. Links are not followed."""
    tree = mirror.commit(commit).tree
    if "\0" in path or "" in path.split("/") or path not in tree:
        return None
    if (entry := tree[path]).filemode == pygit2.enums.FileMode.TREE:
        return None
    id, mode = str(entry.id), f"{entry.filemode:06o}"
    return FileVersion(path, mode, id, 0 if mode == SUBMODULE else _sizes(mirror.path, {id})[id])


def absent_version(path: str) -> FileVersion:
    """A placeholder for a file that must be listed although neither side has it."""
    return FileVersion(path, _NO_MODE, "", 0)


def read_version(mirror: Mirror, version: FileVersion | None) -> bytes:
    if version is None or version.mode == _NO_MODE:
        return b""
    if version.mode == SUBMODULE:
        return f"Submodule at {version.id}\n".encode()
    if version.size > LARGE_FILE_BYTES:  # pygit2 would hold the GIL for the whole read.
        return git(mirror.path, "cat-file", "blob", version.id, timeout=_TIMEOUT_SECONDS)
    return read_blob(mirror, version.id)


def line_edits(
    mirror: Mirror, old: FileVersion | None, new: FileVersion | None
) -> tuple[LineEdit, ...] | None:
    """The edits between two versions. None if one is missing or is a changed submodule."""
    if old is None or new is None:
        return None
    if old.id == new.id:
        return ()
    return None if SUBMODULE in (old.mode, new.mode) else _edits(mirror.path, old.id, new.id)


def hunks(patch: bytes) -> Iterator[LineEdit]:
    """Parse a patch that has no lines of context."""
    for hunk in _HUNK.finditer(patch):
        old, removed, new, added = map(int, hunk.groups(b"1"))
        # Git numbers an empty range by the line before it.
        yield LineEdit(old + (not removed), removed, new + (not added), added)


def line_after_edits(edits: Sequence[LineEdit], line: int) -> int | None:
    """The new number of a line of the old side, or None if the line was replaced."""
    if not (passed := bisect_right(edits, line, key=lambda edit: edit.old)):
        return line
    edit = edits[passed - 1]
    beyond = line - edit.old - edit.removed
    return edit.new + edit.added + beyond if beyond >= 0 else None


def reversed_edits(edits: Sequence[LineEdit]) -> list[LineEdit]:
    return [LineEdit(edit.new, edit.added, edit.old, edit.removed) for edit in edits]


def added_text(mirror: Mirror, old: str, new: str) -> str:
    """The lines that a change adds, and the paths that it touches."""
    return _additions(readable(git(mirror.path, *_PATCH, old, new)))


def added_by_commit(
    mirror: Mirror, commits: Collection[str]
) -> Iterator[tuple[str, str, set[str]]]:
    """Yield each commit, its added text, and the base names of the files that it creates."""
    options = ("--stdin", "--root", "--format=%x00%H")
    listing = readable(git(mirror.path, *_PATCH, *options, stdin=lines(commits)))
    for entry in f"\n{listing}".split("\n\0")[1:]:
        yield entry[:40], _additions(entry), set(_NEW_FILE.findall(entry))


def contains_word(mirror: Mirror, tree: str, word: str) -> bool:
    """Whether any text file in the tree contains the whole word."""
    search = ("grep", "--quiet", "-I", "--word-regexp", "--fixed-strings", "-e", word, tree)
    return git_with_status(mirror.path, *search, accept=(0, 1))[0] == 0


def line_runs(
    edits: Sequence[LineEdit], length: int, *, around: Collection[int] = (), whole: bool = False
) -> list[LineRun]:
    """Lay a file's diff out as runs. ``length`` is the number of lines on the new side.

    Unless ``whole`` is set, lines that are far from every edit and from ``around`` become gaps.
    """
    found: list[LineRun] = []
    marks = sorted(around)
    old = new = 1
    for edit in (*edits, None):
        stop = edit.new if edit else length + 1
        near = marks[
            bisect_left(marks, new - _CONTEXT_LINES) : bisect_left(marks, stop + _CONTEXT_LINES)
        ]
        shown = [(line - _CONTEXT_LINES, line + _CONTEXT_LINES + 1) for line in near]
        shown += [(new, new + _CONTEXT_LINES)] if found else []
        shown += [(stop - _CONTEXT_LINES, stop)] if edit else []
        found += _unchanged_runs(new, stop, old - new, [(new, stop)] if whole else sorted(shown))
        if edit:
            old, new = edit.old + edit.removed, edit.new + edit.added
            found += [LineRun("removed", edit.old, edit.new, edit.removed)] if edit.removed else []
            found += [LineRun("added", old, edit.new, edit.added)] if edit.added else []
    return found


def rows_window(all_runs: Sequence[LineRun], offset: int, limit: int) -> Iterator[LineRun]:
    """The runs, cut down to ``limit`` rows starting at row ``offset``."""
    for run in all_runs:
        skip, stop = max(offset, 0), min(offset + limit, run.rows)
        if skip < stop and run.kind == "gap":
            yield run
        elif skip < stop:
            old, new = run.old + skip * (run.kind != "added"), run.new
            yield LineRun(run.kind, old, new + skip * (run.kind != "removed"), stop - skip)
        offset -= run.rows


def row_of(all_runs: Sequence[LineRun], line: int) -> int | None:
    """The row, counted from 0, that shows a line of the new side."""
    row = 0
    for run in all_runs:
        if run.kind in ("same", "added") and run.new <= line < run.new + run.lines:
            return row + line - run.new
        row += run.rows
    return None


@lru_cache(16)
def _pairs(git_dir: Path, old: str, new: str) -> tuple[FilePair, ...]:
    options = ("-r", "-z", "--raw", "--numstat", "-M", "-l400", "--ignore-submodules=none")
    command = (
        "-c",
        f"core.bigFileThreshold={LARGE_FILE_BYTES}",
        "diff-tree",
        *options,
        *_NO_DIFF_DRIVERS,
    )
    fields = iter(git(git_dir, *command, old, new, timeout=_TIMEOUT_SECONDS).split(b"\0")[:-1])
    entries, counts = [], []
    for field in fields:
        if field.startswith(b":"):
            *modes_and_ids, status = field[1:].decode().split()
            path = readable(next(fields))
            renamed = readable(next(fields)) if status.startswith("R") else path
            entries.append((path, renamed, *modes_and_ids))
        else:
            added, removed, name = field.split(b"\t", 2)
            counts.append(None if added == b"-" else (int(added), int(removed)))
            if not name:  # The two names of a rename follow.
                next(fields), next(fields)
    sizes = _sizes(git_dir, {id for entry in entries for id in entry[4:]})

    def version(path: str, mode: str, id: str) -> FileVersion | None:
        size = 0 if mode == SUBMODULE else sizes.get(id, 0)
        return FileVersion(path, mode, id, size) if mode != _NO_MODE else None

    return tuple(
        FilePair(version(path, old_mode, old_id), version(renamed, new_mode, new_id), counted)
        for (path, renamed, old_mode, new_mode, old_id, new_id), counted in zip(
            entries, counts, strict=True
        )
    )


def _sizes(git_dir: Path, ids: set[str]) -> dict[str, int]:
    listing = git(git_dir, "cat-file", "--batch-check", stdin=lines(ids)).decode()
    return {id: int(size) for id, size in re.findall(r"^(\w+) blob (\d+)$", listing, re.M)}


@lru_cache(128)
def _edits(git_dir: Path, old: str, new: str) -> tuple[LineEdit, ...]:
    patch = git(
        git_dir,
        "diff",
        "--text",
        "--unified=0",
        *_NO_DIFF_DRIVERS,
        old,
        new,
        timeout=_TIMEOUT_SECONDS,
    )
    found: list[LineEdit] = []
    last = None
    for last in hunks(patch):
        if len(found) < MOST_EDITS:
            found.append(last)
    if last and last != found[-1]:
        # Report the rest as one long edit, which is correct though not minimal.
        at = found[-1]
        removed, added = last.old + last.removed - at.old, last.new + last.added - at.new
        found[-1] = LineEdit(at.old, removed, at.new, added)
    return tuple(found)


def _additions(patch: str) -> str:
    return "\n".join(line for line in patch.split("\n") if line.startswith(_ADDITION_PREFIXES))


def _unchanged_runs(
    at: int, stop: int, old_offset: int, shown: list[tuple[int, int]]
) -> Iterator[LineRun]:
    for start, end in (*shown, (stop, stop)):
        start, end = min(max(start, at), stop), min(end, stop)
        if start - at > 1:  # Hiding a single line would save no row.
            yield LineRun("gap", at + old_offset, at, start - at)
            at = start
        if end > at:
            yield LineRun("same", at + old_offset, at, end - at)
            at = end
