"""The bytes that a checkout holds, which attributes can make differ from a file's blob."""

import os
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from stackqual.domain.errors import NotFoundError
from stackqual.git.lfs_pointers import LARGEST, Pointer, read_pointer
from stackqual.git.mirror import Mirror
from stackqual.git.program import git, lines, readable
from stackqual.git.trees import read_blob, rows_of, working_in

ATTRIBUTES = b".gitattributes"
LINK, SUBMODULE = "120000", "160000"
_MOST_LINKS = 40


class Entry(NamedTuple):
    mode: str
    id: str

    @property
    def is_file(self) -> bool:
        return self.mode not in (LINK, SUBMODULE)


Listing = Mapping[bytes, Entry]
"""Every file, link and submodule of a tree, by its path."""


def listing_of(mirror: Mirror, tree: str) -> dict[bytes, Entry]:
    return {
        path: Entry(row[:6].decode(), row[: -len(path) - 1][-40:].decode())
        for row, path in rows_of(mirror, tree)
    }


def read_checked_out(mirror: Mirror, tree: str, paths: Iterable[str]) -> Iterator[bytes]:
    """What a checkout of the tree holds at each path, in order, after links that stay inside it.

    The tree is the repository's root, because attributes in any folder above a file apply to it.
    A path is as ``trees.files`` gives it. ``NotFoundError`` names one that leads to no file.

    Give it a qualification's frozen tree, or a part of one: those hold the content of Git LFS
    files. A file that is still a pointer raises too, so that it is never taken for the content.
    """
    listing = listing_of(mirror, tree)
    escaped = {readable(path): path for path in listing if not path.isascii()}
    files = []
    for path in paths:
        if (file := _followed(mirror, listing, escaped.get(path) or os.fsencode(path))) is None:
            raise NotFoundError(f"{path} is not a file, or is a link to no file of the repository.")
        files.append(file)
    if pointers := lfs_pointers(mirror, listing, files):
        path = readable(min(pointers))
        raise NotFoundError(f"{path} is a Git LFS pointer, and its content was not fetched.")
    converted = converted_files(mirror, listing, files)
    with tempfile.TemporaryDirectory(prefix="stackqual-") as scratch:
        (folder := Path(scratch, "tree")).mkdir()
        if converted:
            env = working_in(folder, Path(scratch, "index"))
            _stage(mirror, listing, [*attribute_files(listing), *converted], env)
            git(mirror.path, "checkout-index", "-z", "--stdin", stdin=_ended(converted), env=env)
        for file in files:
            if file in converted:
                yield (folder / os.fsdecode(file)).read_bytes()
            else:
                yield read_blob(mirror, listing[file].id)


def converted_files(
    mirror: Mirror, listing: Listing, paths: Collection[bytes]
) -> dict[bytes, tuple[bytes, ...]]:
    """Those of the paths whose bytes a checkout may change, with the attributes that say how."""
    names = ("text", "eol", "ident", "working-tree-encoding")
    return {
        path: (text, eol, ident, encoding)
        for path, (text, eol, ident, encoding) in attributes_of(mirror, listing, paths, names)
        if (eol == b"crlf" and text != b"unset")
        or ident == b"set"
        or encoding not in (b"unspecified", b"unset")
    }


def converted_otherwise(mirror: Mirror, old: str, new: str) -> list[str]:
    """The files that two trees have in common, but whose attributes convert them differently."""
    before, after = listing_of(mirror, old), listing_of(mirror, new)
    same = [path for path, entry in after.items() if entry.is_file and before.get(path) == entry]
    was, now = (converted_files(mirror, listing, same) for listing in (before, after))
    return [readable(path) for path in same if was.get(path) != now.get(path)]


def lfs_pointers(
    mirror: Mirror, listing: Listing, paths: Collection[bytes]
) -> dict[bytes, Pointer]:
    """Those of the paths that git-lfs would replace with their content at a checkout."""
    filtered = [
        path
        for path, (name,) in attributes_of(mirror, listing, paths, ["filter"])
        if name == b"lfs" and listing[path].is_file
    ]
    if not filtered:
        return {}
    blobs = lines([listing[path].id for path in filtered])
    sizes = git(mirror.path, "cat-file", "--batch-check=%(objectsize)", stdin=blobs).split()
    small = (path for path, size in zip(filtered, sizes, strict=True) if int(size) <= LARGEST)
    found = ((path, read_pointer(read_blob(mirror, listing[path].id))) for path in small)
    return {path: pointer for path, pointer in found if pointer}


def attributes_of(
    mirror: Mirror, listing: Listing, paths: Collection[bytes], names: Sequence[str]
) -> Iterator[tuple[bytes, list[bytes]]]:
    """Each path with the values of these attributes, or nothing if no file mentions one."""
    files = attribute_files(listing)
    texts = (read_blob(mirror, listing[file].id) for file in files)
    if not paths or not any(name.encode() in text for text in texts for name in names):
        return
    with tempfile.TemporaryDirectory(prefix="stackqual-") as scratch:
        env = {"GIT_INDEX_FILE": str(Path(scratch, "index"))}
        _stage(mirror, listing, files, env)
        question = ("check-attr", "--cached", "-z", "--stdin", *names)
        values = git(mirror.path, *question, stdin=_ended(paths), env=env).split(b"\0")[2::3]
    for at, path in enumerate(paths):
        yield path, values[at * len(names) : (at + 1) * len(names)]


def attribute_files(listing: Listing) -> list[bytes]:
    return [
        path
        for path, entry in listing.items()
        if path.endswith(ATTRIBUTES) and path.rpartition(b"/")[2] == ATTRIBUTES and entry.is_file
    ]


def _stage(mirror: Mirror, listing: Listing, paths: list[bytes], env: Mapping[str, str]) -> None:
    rows = (f"{listing[path].mode} {listing[path].id}\t".encode() + path for path in sorted(paths))
    git(mirror.path, "update-index", "-z", "--index-info", stdin=_ended(rows), env=env)


def _ended(words: Iterable[bytes]) -> bytes:
    return b"".join(word + b"\0" for word in words)


def _followed(mirror: Mirror, listing: Listing, path: bytes) -> bytes | None:
    """The plain file that opening the path would reach."""
    if (entry := listing.get(path)) and entry.is_file:
        return path
    reached: list[bytes] = []
    ahead, links = path.split(b"/"), 0
    while ahead:
        name = ahead.pop(0)
        if name == b"..":
            if not reached:
                return None
            reached.pop()
        elif (entry := listing.get(b"/".join([*reached, name]))) and entry.mode == LINK:
            target, links = read_blob(mirror, entry.id), links + 1
            if target.startswith(b"/") or links > _MOST_LINKS:
                return None
            ahead[:0] = target.split(b"/")
        elif name not in (b"", b"."):
            reached.append(name)
    entry = listing.get(path := b"/".join(reached))
    return path if entry and entry.is_file else None
