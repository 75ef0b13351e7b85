"""How a folder differs from a tree, byte for byte.

``git diff`` would not do: attributes can make it overlook a change, or refuse to show it.
"""

import hashlib
import os
import stat
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import pygit2

from stackqual.domain.sources import Drift
from stackqual.git.mirror import Mirror
from stackqual.git.program import git
from stackqual.git.trees import read_blob, rows_of, working_in

LARGEST_DIFFED = 16 << 20
LINK = "120000"


class Entry(NamedTuple):
    mode: str
    blob: str


def entries(mirror: Mirror, tree: str) -> dict[str, Entry]:
    found = {}
    for row, path in rows_of(mirror, tree):
        mode, kind, blob = row.partition(b"\t")[0].decode().split()
        if kind == "blob":
            found[os.fsdecode(path)] = Entry(mode, blob)
    return found


def separated(paths: Collection[str]) -> bytes:
    """Input for a command's ``-z --stdin``."""
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def stage(mirror: Mirror, tree: str, paths: Collection[str], scratch: Path) -> dict[str, str]:
    """Check just these files out into a new folder. Gives the variables that make git use it."""
    root = Path(tempfile.mkdtemp(dir=scratch))
    (root / "tree").mkdir()
    env = working_in(root / "tree", root / "index")
    git(mirror.path, "read-tree", tree, env=env)
    git(mirror.path, "checkout-index", "-z", "--stdin", stdin=separated(paths), env=env)
    return env


def drift(
    mirror: Mirror, tree: str, folder: Path, present: Collection[str], scratch: Path
) -> Iterator[Drift]:
    committed = entries(mirror, tree)
    found = {path: _entry_at(os.path.join(folder, path)) for path in present}
    differing = sorted(p for p in {*committed, *found} if committed.get(p) != found.get(p))
    # Attributes such as eol make a checked-out file differ from its blob.
    changed = [path for path in differing if path in committed and path in found]
    checkout = stage(mirror, tree, changed, scratch)["GIT_WORK_TREE"] if changed else ""
    for path in differing:
        old, new = committed.get(path), found.get(path)
        if old and new:
            if _entry_at(os.path.join(checkout, path)) != new:
                texts = _content(Path(checkout, path)), _content(folder / path)
                yield Drift(path, "changed", _diff(old, new, *texts))
        elif old:
            yield Drift(path, "removed", _diff(old, None, read_blob(mirror, old.blob), b""))
        else:
            yield Drift(path, "added", _diff(None, new, b"", _content(folder / path)))


def _entry_at(path: str) -> Entry:
    status = os.lstat(path)
    if stat.S_ISLNK(status.st_mode):
        return Entry(LINK, str(pygit2.hash(os.fsencode(os.readlink(path)))))
    if not stat.S_ISREG(status.st_mode):  # Reading a pipe would hang.
        return Entry(f"{stat.S_IFMT(status.st_mode):06o}", "")
    digest = hashlib.sha1(b"blob %d\0" % status.st_size, usedforsecurity=False)
    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(1 << 18):
            digest.update(chunk)
    return Entry("100755" if status.st_mode & stat.S_IXUSR else "100644", digest.hexdigest())


def _content(path: Path) -> bytes:
    """Cut off just past the size at which no diff is made."""
    if path.is_symlink():
        return os.fsencode(os.readlink(path))
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(min(path.stat().st_size, LARGEST_DIFFED + 1))


def _diff(old: Entry | None, new: Entry | None, before: bytes, after: bytes) -> bytes:
    modes = [entry.mode if entry else "none" for entry in (old, new)]
    diff = f"mode {modes[0]} -> {modes[1]}\n".encode() if modes[0] != modes[1] else b""
    blobs = [entry.blob if entry else "none" for entry in (old, new)]
    if blobs[0] == blobs[1]:
        return diff
    if any(len(text) > LARGEST_DIFFED or b"\0" in text for text in (before, after)):
        return diff + f"binary or large content {blobs[0]} -> {blobs[1]}\n".encode()
    patch = pygit2.Patch.create_from(before, after, flag=pygit2.enums.DiffOption.FORCE_TEXT)
    _, start, hunks = patch.data.partition(b"\n@@ ")
    return diff + start[1:] + hunks
