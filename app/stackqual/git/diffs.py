"""What differs between two trees, for reading.

The mirror is bare and has no index, so no ``.gitattributes`` of a pull is ever consulted.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import pygit2

from stackqual.domain.diffs import Edit
from stackqual.git.mirror import Mirror
from stackqual.git.program import git, lines, readable
from stackqual.git.trees import read_blob

LARGE = 2**21
"""Bytes. A larger file is not read until it is asked for by name."""
SUBMODULE = "160000"

_NO_MODE = "000000"
_SECONDS = 60
_MOST_EDITS = 20_000
_PLAINLY = ("--no-ext-diff", "--no-textconv")
_HUNK = re.compile(rb"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", re.M)


@dataclass(frozen=True)
class Version:
    path: str
    """Bytes outside UTF-8 are escaped."""
    mode: str
    id: str
    size: int


@dataclass(frozen=True)
class Pair:
    old: Version | None
    new: Version | None
    counts: tuple[int, int] | None = (0, 0)
    """Lines added and removed. None for a binary or large file."""

    @property
    def path(self) -> str:
        version = self.new or self.old
        assert version is not None
        return version.path


def pairs(mirror: Mirror, old: str, new: str) -> tuple[Pair, ...]:
    """The files that differ between two trees or commits, with renames found."""
    return _pairs(mirror.path, old, new)


@lru_cache(16)
def _pairs(git_dir: Path, old: str, new: str) -> tuple[Pair, ...]:
    options = ("-r", "-z", "--raw", "--numstat", "-M", "-l400", "--ignore-submodules=none")
    command = ("-c", f"core.bigFileThreshold={LARGE}", "diff-tree", *options, *_PLAINLY)
    fields = iter(git(git_dir, *command, old, new, timeout=_SECONDS).split(b"\0")[:-1])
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

    def version(path: str, mode: str, id: str) -> Version | None:
        size = 0 if mode == SUBMODULE else sizes.get(id, 0)
        return Version(path, mode, id, size) if mode != _NO_MODE else None

    return tuple(
        Pair(version(path, old_mode, old_id), version(renamed, new_mode, new_id), counted)
        for (path, renamed, old_mode, new_mode, old_id, new_id), counted in zip(
            entries, counts, strict=True
        )
    )


def _sizes(git_dir: Path, ids: set[str]) -> dict[str, int]:
    listing = git(git_dir, "cat-file", "--batch-check", stdin=lines(ids)).decode()
    return {id: int(size) for id, size in re.findall(r"^(\w+) blob (\d+)$", listing, re.M)}


def version_at(mirror: Mirror, commit: str, path: str) -> Version | None:
    """The file at exactly this path. Links are not followed."""
    tree = mirror.commit(commit).tree
    if "\0" in path or "" in path.split("/") or path not in tree:
        return None
    if (entry := tree[path]).filemode == pygit2.enums.FileMode.TREE:
        return None
    id, mode = str(entry.id), f"{entry.filemode:06o}"
    return Version(path, mode, id, 0 if mode == SUBMODULE else _sizes(mirror.path, {id})[id])


def absent(path: str) -> Version:
    """Stands for a file that neither side has, where it must be listed all the same."""
    return Version(path, _NO_MODE, "", 0)


def content(mirror: Mirror, version: Version | None) -> bytes:
    if version is None or version.mode == _NO_MODE:
        return b""
    if version.mode == SUBMODULE:
        return f"Submodule at {version.id}\n".encode()
    if version.size > LARGE:  # pygit2 would hold the GIL meanwhile.
        return git(mirror.path, "cat-file", "blob", version.id, timeout=_SECONDS)
    return read_blob(mirror, version.id)


def edits(mirror: Mirror, old: Version | None, new: Version | None) -> tuple[Edit, ...] | None:
    """None where the two have nothing in common, as when one of them is missing."""
    if old is None or new is None:
        return None
    if old.id == new.id:
        return ()
    return None if SUBMODULE in (old.mode, new.mode) else _edits(mirror.path, old.id, new.id)


@lru_cache(128)
def _edits(git_dir: Path, old: str, new: str) -> tuple[Edit, ...]:
    patch = git(git_dir, "diff", "--text", "--unified=0", *_PLAINLY, old, new, timeout=_SECONDS)
    found: list[Edit] = []
    last = None
    for last in hunks(patch):
        if len(found) < _MOST_EDITS:
            found.append(last)
    if last and last != found[-1]:
        # The rest reads as one long edit, which is true though not the shortest.
        at = found[-1]
        removed, added = last.old + last.removed - at.old, last.new + last.added - at.new
        found[-1] = Edit(at.old, removed, at.new, added)
    return tuple(found)


def hunks(patch: bytes) -> Iterator[Edit]:
    """Of a patch with no lines of context."""
    for hunk in _HUNK.finditer(patch):
        old, removed, new, added = map(int, hunk.groups(b"1"))
        # Git numbers an empty range by the line before it.
        yield Edit(old + (not removed), removed, new + (not added), added)
