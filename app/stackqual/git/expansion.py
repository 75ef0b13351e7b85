"""Turns a commit's tree into the tree of a developer's checkout.

Submodules become folders and Git LFS pointers become their content. The result is a plain tree in
the mirror, so builds, corpora, the keys of results and a fleet's workers need know of neither.
"""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import pygit2
from pygit2.enums import FileMode

from stackqual.domain.errors import NotFoundError, StackqualError
from stackqual.domain.globs import path_matcher
from stackqual.domain.reasons import Reason
from stackqual.git import expansion_wording as wording
from stackqual.git import trees
from stackqual.git.checkouts import (
    ATTRIBUTES,
    Entry,
    attribute_files,
    converted_files,
    lfs_pointers,
    listing_of,
)
from stackqual.git.lfs import fetch_contents
from stackqual.git.mirror import Mirror
from stackqual.git.remote import Address
from stackqual.git.submodules import (
    LocalCopy,
    Submodule,
    absolute_url,
    committed_config,
    fetch_tree,
    read_gitmodules,
)

MOST_SUBMODULES, DEEPEST = 2000, 16
"""A few commits that each name the next one many times would otherwise never end."""

_NO_INHERITED_CONVERSION = b"* !text !crlf !eol !ident !working-tree-encoding\n"

Locate = Callable[[str, bool], Address | None]
"""Given a URL and whether the target names it, how to reach it. None if it must not be tried."""


class UnavailableError(StackqualError):
    def __init__(self, reasons: list[Reason]) -> None:
        super().__init__(reasons[0].message)
        self.reasons = reasons


@dataclass
class Expanded:
    tree: str
    urls: dict[str, str] = field(default_factory=dict)
    """Of each submodule, by its path from the root."""
    endpoints: dict[str, str] = field(default_factory=dict)
    """The LFS servers that ``.lfsconfig`` files name, by their repository's folder."""
    named: set[str] = field(default_factory=set)
    """Every URL in a ``.gitmodules``, also of an entry that has no submodule yet."""
    unconfirmed: dict[str, str] = field(default_factory=dict)
    """The URLs that the target does not name, of submodules whose files came from elsewhere."""


@dataclass(frozen=True)
class _Repository:
    """The top one, or a submodule."""

    prefix: str
    url: str
    local: LocalCopy
    address: Address | None
    depth: int = 0


class Expander:
    """It remembers failures too, so that a server which is down is waited for only once."""

    def __init__(self, mirror: Mirror, url: str, local: LocalCopy, locate: Locate) -> None:
        self.mirror, self.locate = mirror, locate
        self.top = _Repository("", url, local, locate(url, True) if url else None)
        self.failures: dict[object, str] = {}
        self._done: dict[object, Expanded | UnavailableError] = {}
        self._without_lfs: set[pygit2.Oid] = set()

    def expand(self, tree: str, target: str, skip: tuple[str, ...] = ()) -> Expanded:
        """``target`` is the tree whose URLs are trusted. It raises ``UnavailableError``."""
        if (key := (tree, target, skip)) not in self._done:
            trusted = None if tree == target else self.expand(target, target, skip)
            self._done[key] = _Expansion(self, tree, trusted, skip).run()
        if isinstance(done := self._done[key], UnavailableError):
            raise done
        return done

    def mentions_lfs(self, tree: str) -> bool:
        """Folders that an earlier tree shared are not read again, so a stack costs one walk."""
        ahead, seen = [self.mirror.repository[tree].peel(pygit2.Tree)], set[pygit2.Oid]()
        while ahead:
            if (folder := ahead.pop()).id in seen or folder.id in self._without_lfs:
                continue
            seen.add(folder.id)
            for entry in folder:
                if isinstance(entry, pygit2.Tree):
                    ahead.append(entry)
                elif entry.raw_name == ATTRIBUTES and b"lfs" in getattr(entry, "data", b""):
                    return True
        self._without_lfs |= seen
        return False


class _Expansion:
    def __init__(
        self, expander: Expander, tree: str, trusted: Expanded | None, skip: tuple[str, ...]
    ) -> None:
        self.expander, self.mirror = expander, expander.mirror
        self.result, self.is_target = Expanded(tree), trusted is None
        self.trusted = trusted or self.result
        self.skips = path_matcher(skip) if skip else lambda path: False
        self.reasons: list[Reason] = []

    def run(self) -> Expanded | UnavailableError:
        tree = self._repository(self.result.tree, self.expander.top)
        if self.reasons:
            return UnavailableError(self.reasons)
        if tree != self.result.tree:
            self.result.tree = trees.kept(self.mirror, tree)
        return self.result

    def _repository(self, tree: str, repository: _Repository) -> str:
        try:
            submodules, urls = read_gitmodules(self.mirror, tree)
            self.result.named.update(absolute_url(url, repository.url) for url in urls)
            tree = self._with_lfs(tree, repository)
            folders = dict(self._folders(submodules, repository))
            for path, folder in self._shielded(tree, folders).items():
                tree = trees.with_entry(self.mirror, tree, path, folder)
        except NotFoundError as error:
            self.reasons.append(wording.unreadable(repository.prefix, str(error), self.is_target))
        return tree

    def _folders(
        self, submodules: list[Submodule], parent: _Repository
    ) -> Iterator[tuple[str, str]]:
        for submodule in submodules:
            if self.skips(path := parent.prefix + submodule.path):
                continue
            if len(self.result.urls) >= MOST_SUBMODULES or parent.depth >= DEEPEST:
                self.reasons[:] = [wording.too_many(MOST_SUBMODULES, DEEPEST)]
                return
            url = self.result.urls[path] = absolute_url(submodule.url, parent.url)
            is_trusted = self.is_target or url in self.trusted.named or url == self.expander.top.url
            own = self.expander.locate(url, is_trusted) if url else None
            targets = self.trusted.urls.get(path, url)
            usual = self.expander.locate(targets, True) if targets not in ("", url) else None
            addresses, local = [one for one in (usual, own) if one], parent.local.of(submodule)
            key = (submodule.commit, local, *(address.key for address in addresses))
            try:
                if key in self.expander.failures:
                    raise NotFoundError(self.expander.failures[key])
                tree, source = fetch_tree(self.mirror, submodule.commit, local, addresses)
            except NotFoundError as error:
                self.expander.failures[key] = str(error)
                refused = url if own is None and not is_trusted else None
                self.reasons.append(
                    wording.no_submodule(
                        path, submodule.commit, str(error), refused, self.is_target
                    )
                )
                continue
            if not is_trusted and source is not own:
                self.result.unconfirmed[path] = url
            address = source if isinstance(source, Address) else usual or own
            inner = _Repository(f"{path}/", url, local, address, parent.depth + 1)
            yield submodule.path, self._repository(tree, inner)

    def _shielded(self, tree: str, folders: dict[str, str]) -> dict[str, str]:
        """A repository's attributes stop at a submodule, but would reach into a plain folder."""
        above = {
            "/".join([*path.split("/")[:depth], ATTRIBUTES.decode()])
            for path in folders
            for depth in range(path.count("/") + 1)
        }
        if not any(trees.has_path(self.mirror, tree, path) for path in above):
            return folders
        outer = listing_of(self.mirror, tree)
        attributes = {path: outer[path] for path in attribute_files(outer)}
        shielded = dict(folders)
        for path, folder in folders.items():
            alone, prefix = listing_of(self.mirror, folder), os.fsencode(f"{path}/")
            within = {prefix + file: entry for file, entry in alone.items()}
            right = {
                prefix + f: how for f, how in converted_files(self.mirror, alone, alone).items()
            }
            if converted_files(self.mirror, attributes | within, within) != right:
                own = alone.get(ATTRIBUTES)
                text = trees.read_blob(self.mirror, own.id) if own and own.is_file else b""
                text = _NO_INHERITED_CONVERSION + text.removeprefix(b"\xef\xbb\xbf")
                blob = str(self.mirror.repository.create_blob(text))
                shielded[path] = trees.with_entry(
                    self.mirror, folder, ATTRIBUTES.decode(), blob, FileMode.BLOB
                )
        return shielded

    def _with_lfs(self, tree: str, repository: _Repository) -> str:
        prefix = repository.prefix
        if self.is_target:
            settings = dict(committed_config(self.mirror, tree, ".lfsconfig"))
            if named := settings.get("lfs.url") or settings.get("remote.origin.lfsurl"):
                self.result.endpoints[prefix] = named
        if not self.expander.mentions_lfs(tree):
            return tree
        listing = listing_of(self.mirror, tree)
        found = lfs_pointers(self.mirror, listing, listing).items()
        pointers = {file: one for file, one in found if not self.skips(prefix + os.fsdecode(file))}
        endpoint = self.trusted.endpoints.get(prefix)
        server = self.expander.locate(endpoint, True) if endpoint else repository.address
        wanted = frozenset(one for one in pointers.values() if not one.extended)
        blobs, problem = fetch_contents(
            self.mirror, wanted, repository.local.git_dirs, server, endpoint
        )
        if lacking := [file for file, pointer in pointers.items() if pointer not in blobs]:
            if pointers[lacking[0]].extended:
                problem = "it needs an LFS extension"
            paths = [prefix + os.fsdecode(file) for file in lacking]
            self.reasons.append(wording.no_lfs_content(paths, problem, self.is_target))
            return tree
        listing |= {file: Entry(listing[file].mode, blobs[one]) for file, one in pointers.items()}
        rows = [f"{entry.mode} {entry.id}\t".encode() + file for file, entry in listing.items()]
        return trees.of_rows(self.mirror, rows) if pointers else tree
