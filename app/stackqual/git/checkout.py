"""Reads files as a checkout would have them.

Attributes such as ``eol``, ``ident`` and the Git LFS filter make a checked-out file differ from its
blob.
"""

import os
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pygit2

from stackqual.core.errors import NotFoundError
from stackqual.git import trees
from stackqual.git.lfs import LARGEST_POINTER, Pointer, read_pointer
from stackqual.git.mirror import Mirror
from stackqual.git.program import git, lines, nul_separated, readable
from stackqual.git.trees import LINK, SUBMODULE, read_blob, rows_of, working_in

ATTRIBUTES = b".gitattributes"
_MOST_LINKS = 40


class CheckoutEntry(NamedTuple):
    mode: str
    id: str

    @property
    def is_file(self) -> bool:
        return self.mode not in (LINK, SUBMODULE)


Listing = Mapping[bytes, CheckoutEntry]
"""Every file, link and submodule of a tree, by its path."""


def listing_of(mirror: Mirror, tree: str) -> dict[bytes, CheckoutEntry]:
    return {
        path: CheckoutEntry(row[:6].decode(), row[: -len(path) - 1][-40:].decode())
        for row, path in rows_of(mirror, tree)
    }


def read_checked_out(mirror: Mirror, tree: str, paths: Iterable[str]) -> Iterator[bytes]:
    """Yield the checked-out content of each path in order, following links inside the tree.

    The tree must be the repository's root, because the attributes in every folder above a file
    apply to it. Paths are spelled as ``trees.files`` gives them. A path that leads to no file
    raises ``NotFoundError``.

    Pass a qualification's frozen tree, or a part of one, because those have the content of Git LFS
    files. A file that is still a pointer raises too, so that it is never mistaken for the content.
    """
    listing = listing_of(mirror, tree)
    escaped = {readable(path): path for path in listing if not path.isascii()}
    files = []
    for path in paths:
        if (file := _follow_links(mirror, listing, escaped.get(path) or os.fsencode(path))) is None:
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
            git(
                mirror.path,
                "checkout-index",
                "-z",
                "--stdin",
                stdin=nul_separated(converted),
                env=env,
            )
        for file in files:
            if file in converted:
                yield (folder / os.fsdecode(file)).read_bytes()
            else:
                yield read_blob(mirror, listing[file].id)


def converted_files(
    mirror: Mirror, listing: Listing, paths: Collection[bytes]
) -> dict[bytes, tuple[bytes, ...]]:
    """The paths whose bytes a checkout may change, each with the attributes that say how."""
    names = ("text", "eol", "ident", "working-tree-encoding")
    return {
        path: (text, eol, ident, encoding)
        for path, (text, eol, ident, encoding) in _attribute_values(mirror, listing, paths, names)
        if (eol == b"crlf" and text != b"unset")
        or ident == b"set"
        or encoding not in (b"unspecified", b"unset")
    }


def differently_converted(mirror: Mirror, old: str, new: str) -> list[str]:
    """The files that are the same in two trees, but that their attributes convert differently."""
    before, after = listing_of(mirror, old), listing_of(mirror, new)
    same = [path for path, entry in after.items() if entry.is_file and before.get(path) == entry]
    was, now = (converted_files(mirror, listing, same) for listing in (before, after))
    return [readable(path) for path in same if was.get(path) != now.get(path)]


def lfs_pointers(
    mirror: Mirror, listing: Listing, paths: Collection[bytes]
) -> dict[bytes, Pointer]:
    """The paths that git-lfs would replace with their content at a checkout."""
    filtered = [
        path
        for path, (name,) in _attribute_values(mirror, listing, paths, ["filter"])
        if name == b"lfs" and listing[path].is_file
    ]
    if not filtered:
        return {}
    blobs = lines([listing[path].id for path in filtered])
    sizes = git(mirror.path, "cat-file", "--batch-check=%(objectsize)", stdin=blobs).split()
    small = (
        path for path, size in zip(filtered, sizes, strict=True) if int(size) <= LARGEST_POINTER
    )
    found = ((path, read_pointer(read_blob(mirror, listing[path].id))) for path in small)
    return {path: pointer for path, pointer in found if pointer}


def attribute_files(listing: Listing) -> list[bytes]:
    return [
        path
        for path, entry in listing.items()
        if path.endswith(ATTRIBUTES) and path.rpartition(b"/")[2] == ATTRIBUTES and entry.is_file
    ]


def corpus_tree(mirror: Mirror, tree: str, path: str) -> str | None:
    """Cut a tree down to a corpus folder and the attribute files above it.

    A change elsewhere then leaves the id the same, so the corpus is not listed again.
    """
    folder = trees.folder_id(mirror, tree, path)
    if folder is None or path == ".":
        return folder
    names, above = path.split("/"), None
    for depth in range(len(names)):
        file = "/".join([*names[:depth], ATTRIBUTES.decode()])
        if attributes := trees.read_file(mirror, tree, file):
            blob = str(mirror.repository.create_blob(attributes))
            above = trees.with_entry(mirror, above, file, blob, pygit2.enums.FileMode.BLOB)
    return trees.graft(mirror, above, path, folder)


def _attribute_values(
    mirror: Mirror, listing: Listing, paths: Collection[bytes], names: Sequence[str]
) -> Iterator[tuple[bytes, list[bytes]]]:
    """Yield each path with its values for the named attributes.

    Nothing is yielded if no attribute file mentions any of the names.
    """
    files = attribute_files(listing)
    texts = (read_blob(mirror, listing[file].id) for file in files)
    if not paths or not any(name.encode() in text for text in texts for name in names):
        return
    with tempfile.TemporaryDirectory(prefix="stackqual-") as scratch:
        env = {"GIT_INDEX_FILE": str(Path(scratch, "index"))}
        _stage(mirror, listing, files, env)
        arguments = ("check-attr", "--cached", "-z", "--stdin", *names)
        output = git(mirror.path, *arguments, stdin=nul_separated(paths), env=env)
    values = output.split(b"\0")[2::3]
    for index, path in enumerate(paths):
        yield path, values[index * len(names) : (index + 1) * len(names)]


def _stage(mirror: Mirror, listing: Listing, paths: list[bytes], env: Mapping[str, str]) -> None:
    rows = (f"{listing[path].mode} {listing[path].id}\t".encode() + path for path in sorted(paths))
    git(mirror.path, "update-index", "-z", "--index-info", stdin=nul_separated(rows), env=env)


def _follow_links(mirror: Mirror, listing: Listing, path: bytes) -> bytes | None:
    """The regular file that opening the path would reach, if it is in the tree."""
    if (entry := listing.get(path)) and entry.is_file:
        return path
    resolved: list[bytes] = []
    remaining, links = path.split(b"/"), 0
    while remaining:
        name = remaining.pop(0)
        if name == b"..":
            if not resolved:
                return None
            resolved.pop()
        elif (entry := listing.get(b"/".join([*resolved, name]))) and entry.mode == LINK:
            target, links = read_blob(mirror, entry.id), links + 1
            if target.startswith(b"/") or links > _MOST_LINKS:
                return None
            remaining[:0] = target.split(b"/")
        elif name not in (b"", b"."):
            resolved.append(name)
    entry = listing.get(path := b"/".join(resolved))
    return path if entry and entry.is_file else None
