"""Reading trees, cutting them down, and checking them out."""

import os
import posixpath
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pygit2

from stackqual.git.merges import write_commit
from stackqual.git.mirror import Mirror
from stackqual.git.program import git, readable

_MOST_LINKS = 8


@dataclass(frozen=True)
class File:
    path: str
    """Bytes outside UTF-8 are escaped."""
    blob: str | None
    """None for a submodule, or a link that leads to no file in the tree."""


def _entry(mirror: Mirror, tree: str, path: str) -> pygit2.Object | None:
    """What is at the path, after links that stay inside the tree."""
    root = mirror.repository[tree].peel(pygit2.Tree)
    for _ in range(_MOST_LINKS):
        if path == ".":
            return root
        if path.startswith(("/", "../")) or path == ".." or path not in root:
            return None
        entry = root[path]
        if entry.filemode != pygit2.enums.FileMode.LINK:
            return entry
        target = os.fsdecode(entry.peel(pygit2.Blob).data)
        path = posixpath.normpath(posixpath.join(posixpath.dirname(path), target))
    return None


def read_file(mirror: Mirror, tree: str, path: str) -> bytes | None:
    entry = _entry(mirror, tree, path)
    return entry.data if isinstance(entry, pygit2.Blob) else None


def has_path(mirror: Mirror, tree: str, path: str) -> bool:
    return _entry(mirror, tree, path) is not None


def read_blob(mirror: Mirror, blob: str) -> bytes:
    return mirror.repository[blob].peel(pygit2.Blob).data


def folder_id(mirror: Mirror, tree: str, path: str) -> str | None:
    entry = _entry(mirror, tree, path)
    return str(entry.id) if isinstance(entry, pygit2.Tree) else None


def files(mirror: Mirror, tree: str) -> Iterator[File]:
    for row, path in rows_of(mirror, tree):
        mode, kind, blob = row.partition(b"\t")[0].decode().split()
        if mode == "120000":
            entry = _entry(mirror, tree, os.fsdecode(path))
            yield File(readable(path), str(entry.id) if isinstance(entry, pygit2.Blob) else None)
        else:
            yield File(readable(path), blob if kind == "blob" else None)


def cut_down(mirror: Mirror, tree: str, keep: Callable[[str], bool], index: Path) -> str:
    """The tree with only the files to keep. ``index`` is a path that is free for scratch."""
    return _written(mirror, [r for r, path in rows_of(mirror, tree) if keep(readable(path))], index)


def overlay(mirror: Mirror, under: str, over: str, take: Callable[[str], bool], index: Path) -> str:
    """``under``, with the paths to take as they are in ``over``."""
    rows = [row for row, path in rows_of(mirror, under) if not take(readable(path))]
    rows += [row for row, path in rows_of(mirror, over) if take(readable(path))]
    return _written(mirror, rows, index)


def with_rows(mirror: Mirror, tree: str, rows: list[bytes]) -> str:
    """The tree with these lines of ``git ls-tree -r`` put in. Mode 0 takes a file out."""
    with tempfile.TemporaryDirectory(prefix="stackqual-") as folder:
        index = Path(folder, "index")
        git(mirror.path, "read-tree", tree, env={"GIT_INDEX_FILE": str(index)})
        return _written(mirror, rows, index)


def _written(mirror: Mirror, rows: list[bytes], index: Path) -> str:
    env = {"GIT_INDEX_FILE": str(index)}
    listing = b"".join(row + b"\0" for row in rows)
    git(mirror.path, "update-index", "-z", "--index-info", stdin=listing, env=env)
    return kept(mirror, git(mirror.path, "write-tree", env=env).decode().strip())


def kept(mirror: Mirror, tree: str) -> str:
    """A job may name it weeks later. In a commit, since every fetch would walk a ref to a tree."""
    if (ref := f"refs/stackqual/trees/{tree}") not in mirror.repository.references:
        mirror.remember(ref, write_commit(mirror, tree))
    return tree


def graft(mirror: Mirror, tree: str | None, path: str, subtree: str) -> str:
    """The tree with the subtree at that path, in place of whatever was there."""
    return kept(mirror, with_entry(mirror, tree, path, subtree))


def with_entry(
    mirror: Mirror,
    tree: str | None,
    path: str,
    id: str,
    mode: pygit2.enums.FileMode = pygit2.enums.FileMode.TREE,
) -> str:
    """As ``graft``, for any kind of entry. Nothing keeps the result from garbage collection."""
    name, _, rest = path.partition("/")
    if rest:
        id = with_entry(mirror, tree and folder_id(mirror, tree, name), rest, id, mode)
        mode = pygit2.enums.FileMode.TREE
    # libgit2's TreeBuilder is given names as UTF-8, which not every name is.
    old = mirror.repository[tree].peel(pygit2.Tree) if tree else ()
    entries = {entry.raw_name or b"": (entry.filemode, entry.id) for entry in old}
    entries[os.fsencode(name)] = mode, pygit2.Oid(hex=id)
    rows = sorted(
        (raw + b"/" * (kind == pygit2.enums.FileMode.TREE), b"%o %s\0%s" % (kind, raw, oid.raw))
        for raw, (kind, oid) in entries.items()
    )
    content = b"".join(row for _, row in rows)
    return str(mirror.repository.odb.write(pygit2.enums.ObjectType.TREE, content))


def of_rows(mirror: Mirror, rows: list[bytes]) -> str:
    """The tree with these lines of ``git ls-tree -r``."""
    with tempfile.TemporaryDirectory(prefix="stackqual-") as folder:
        return _written(mirror, rows, Path(folder, "index"))


def working_in(folder: Path, index: Path) -> dict[str, str]:
    """The variables that give the bare mirror a work tree."""
    return {"GIT_INDEX_FILE": str(index), "GIT_WORK_TREE": str(folder)}


def switch(mirror: Mirror, tree: str, folder: Path, index: Path) -> None:
    """Make the folder's tracked files the tree's, touching only those that differ."""
    env = working_in(folder, index)
    anew = converts_anew(mirror, tree, folder, index)
    git(mirror.path, "read-tree", "--reset", "-u", tree, env=env)
    if anew:
        index.unlink()
        git(mirror.path, "read-tree", "--reset", "-u", tree, env=env)


def converts_anew(mirror: Mirror, tree: str, folder: Path, index: Path) -> bool:
    """Whether the tree has other attributes, which change the bytes of files that are the same."""
    env = working_in(folder, index)
    attributes = ":(top,glob)**/.gitattributes"
    differing = ("diff-index", "--cached", "--name-only", tree, "--", attributes)
    return index.exists() and bool(git(mirror.path, *differing, env=env))


def carry_over(mirror: Mirror, old: str, new: str, folder: Path, index: Path) -> None:
    """As ``switch``, but a file that the trees share stays as it is, even if it was edited."""
    env = working_in(folder, index)
    git(mirror.path, "read-tree", "-m", "-u", old, new, env=env)


def rows_of(mirror: Mirror, tree: str) -> Iterator[tuple[bytes, bytes]]:
    """Each line of ``git ls-tree -r``, and its path."""
    for row in git(mirror.path, "ls-tree", "-r", "-z", tree).split(b"\0")[:-1]:
        yield row, row.partition(b"\t")[2]
