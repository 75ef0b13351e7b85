"""Reads the mirror's trees, builds new trees from them, and checks them out.

A "row" is a line of ``git ls-tree -r``: the mode, type, id and path of one file.
"""

import os
import posixpath
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pygit2
from pygit2.enums import FileMode, ObjectType

from stackqual.git.mirror import Mirror, write_commit
from stackqual.git.program import git, nul_separated, readable

LINK, SUBMODULE = "120000", "160000"
"""The file modes of a symbolic link and of a submodule."""

_MOST_LINKS = 8


@dataclass(frozen=True)
class TreeFile:
    path: str
    """Bytes that are not UTF-8 are escaped."""
    blob: str | None
    """None for a submodule, or a link that leads to no file in the tree."""


def read_file(mirror: Mirror, tree: str, path: str) -> bytes | None:
    entry = _entry(mirror, tree, path)
    return entry.data if isinstance(entry, pygit2.Blob) else None


def read_blob(mirror: Mirror, blob: str) -> bytes:
    return mirror.repository[blob].peel(pygit2.Blob).data


def has_path(mirror: Mirror, tree: str, path: str) -> bool:
    return _entry(mirror, tree, path) is not None


def folder_id(mirror: Mirror, tree: str, path: str) -> str | None:
    entry = _entry(mirror, tree, path)
    return str(entry.id) if isinstance(entry, pygit2.Tree) else None


def files(mirror: Mirror, tree: str) -> Iterator[TreeFile]:
    for row, path in rows_of(mirror, tree):
        mode, kind, blob = row.partition(b"\t")[0].decode().split()
        if mode == LINK:
            entry = _entry(mirror, tree, os.fsdecode(path))
            target = str(entry.id) if isinstance(entry, pygit2.Blob) else None
            yield TreeFile(readable(path), target)
        else:
            yield TreeFile(readable(path), blob if kind == "blob" else None)


def rows_of(mirror: Mirror, tree: str) -> Iterator[tuple[bytes, bytes]]:
    """Each row of the tree, together with its path."""
    for row in git(mirror.path, "ls-tree", "-r", "-z", tree).split(b"\0")[:-1]:
        yield row, row.partition(b"\t")[2]


def cut_down(mirror: Mirror, tree: str, keep: Callable[[str], bool], index: Path) -> str:
    """The tree with only the files that ``keep`` accepts. ``index`` is a temporary path."""
    return _write_tree(
        mirror, [r for r, path in rows_of(mirror, tree) if keep(readable(path))], index
    )


def overlay(mirror: Mirror, under: str, over: str, take: Callable[[str], bool], index: Path) -> str:
    """The tree ``under``, with the paths that ``take`` accepts replaced by those of ``over``."""
    rows = [row for row, path in rows_of(mirror, under) if not take(readable(path))]
    rows += [row for row, path in rows_of(mirror, over) if take(readable(path))]
    return _write_tree(mirror, rows, index)


def with_rows(mirror: Mirror, tree: str, rows: list[bytes]) -> str:
    """The tree with these rows added or replaced. A row with mode 0 removes its file."""
    with tempfile.TemporaryDirectory(prefix="stackqual-") as folder:
        index = Path(folder, "index")
        git(mirror.path, "read-tree", tree, env={"GIT_INDEX_FILE": str(index)})
        return _write_tree(mirror, rows, index)


def from_rows(mirror: Mirror, rows: list[bytes]) -> str:
    """The tree that consists of these rows."""
    with tempfile.TemporaryDirectory(prefix="stackqual-") as folder:
        return _write_tree(mirror, rows, Path(folder, "index"))


def graft(mirror: Mirror, tree: str | None, path: str, subtree: str) -> str:
    """The tree with ``subtree`` at the path, in place of whatever was there."""
    return pin_tree(mirror, with_entry(mirror, tree, path, subtree))


def with_entry(
    mirror: Mirror, tree: str | None, path: str, id: str, mode: FileMode = FileMode.TREE
) -> str:
    """Like ``graft``, but for any kind of entry, and without pinning the result."""
    name, _, rest = path.partition("/")
    if rest:
        id = with_entry(mirror, tree and folder_id(mirror, tree, name), rest, id, mode)
        mode = FileMode.TREE
    # Write the tree by hand: libgit2's TreeBuilder takes only names that are valid UTF-8.
    old = mirror.repository[tree].peel(pygit2.Tree) if tree else ()
    entries = {entry.raw_name or b"": (entry.filemode, entry.id) for entry in old}
    entries[os.fsencode(name)] = mode, pygit2.Oid(hex=id)
    rows = sorted(
        (raw + b"/" * (kind == FileMode.TREE), b"%o %s\0%s" % (kind, raw, oid.raw))
        for raw, (kind, oid) in entries.items()
    )
    content = b"".join(row for _, row in rows)
    return str(mirror.repository.odb.write(ObjectType.TREE, content))


def pin_tree(mirror: Mirror, tree: str) -> str:
    """Protect a tree from garbage collection, because a job may name it weeks later.

    The ref points at a commit with that tree, because every fetch would walk a ref to a bare tree.
    """
    if (ref := f"refs/stackqual/trees/{tree}") not in mirror.repository.references:
        mirror.remember(ref, write_commit(mirror, tree))
    return tree


def working_in(folder: Path, index: Path) -> dict[str, str]:
    """The variables that give the bare mirror a work tree."""
    return {"GIT_INDEX_FILE": str(index), "GIT_WORK_TREE": str(folder)}


def switch(mirror: Mirror, tree: str, folder: Path, index: Path) -> None:
    """Check the tree out into the folder, touching only the tracked files that differ."""
    env = working_in(folder, index)
    attributes_changed = attributes_differ(mirror, tree, folder, index)
    git(mirror.path, "read-tree", "--reset", "-u", tree, env=env)
    if attributes_changed:
        index.unlink()
        git(mirror.path, "read-tree", "--reset", "-u", tree, env=env)


def attributes_differ(mirror: Mirror, tree: str, folder: Path, index: Path) -> bool:
    """Whether the tree's attributes differ from the index's.

    Different attributes can change the checked-out bytes of a file whose blob is the same.
    """
    env = working_in(folder, index)
    attributes = ":(top,glob)**/.gitattributes"
    differing = ("diff-index", "--cached", "--name-only", tree, "--", attributes)
    return index.exists() and bool(git(mirror.path, *differing, env=env))


def carry_over(mirror: Mirror, old: str, new: str, folder: Path, index: Path) -> None:
    """Like ``switch``, but leave alone every file that the trees share, even if it was edited."""
    env = working_in(folder, index)
    git(mirror.path, "read-tree", "-m", "-u", old, new, env=env)


def _entry(mirror: Mirror, tree: str, path: str) -> pygit2.Object | None:
    """The object at the path, following links that stay inside the tree."""
    root = mirror.repository[tree].peel(pygit2.Tree)
    for _ in range(_MOST_LINKS):
        if path == ".":
            return root
        if path.startswith(("/", "../")) or path == ".." or path not in root:
            return None
        entry = root[path]
        if entry.filemode != FileMode.LINK:
            return entry
        target = os.fsdecode(entry.peel(pygit2.Blob).data)
        path = posixpath.normpath(posixpath.join(posixpath.dirname(path), target))
    return None


def _write_tree(mirror: Mirror, rows: list[bytes], index: Path) -> str:
    env = {"GIT_INDEX_FILE": str(index)}
    git(mirror.path, "update-index", "-z", "--index-info", stdin=nul_separated(rows), env=env)
    return pin_tree(mirror, git(mirror.path, "write-tree", env=env).decode().strip())
