"""Expands a commit's tree into the tree of a developer's checkout.

Submodules become folders, and Git LFS pointers become their content. The result is a plain tree in
the mirror, so builds, corpora, result keys and workers need not know about either feature.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import pygit2
from pygit2.enums import FileMode

from stackqual.core.errors import NotFoundError, StackqualError
from stackqual.core.patterns import path_matcher
from stackqual.core.reasons import Code, Reason
from stackqual.core.sources import printable
from stackqual.core.text import listed
from stackqual.git import trees
from stackqual.git.checkout import (
    ATTRIBUTES,
    CheckoutEntry,
    attribute_files,
    converted_files,
    lfs_pointers,
    listing_of,
)
from stackqual.git.lfs import fetch_contents
from stackqual.git.mirror import Mirror
from stackqual.git.program import without_credentials
from stackqual.git.remote import Address
from stackqual.git.submodules import (
    LocalCopy,
    Submodule,
    absolute_url,
    committed_config,
    fetch_tree,
    read_gitmodules,
)

MOST_SUBMODULES, _DEEPEST_NESTING = 2000, 16
"""Without these limits, a few commits that each name the next many times would expand forever."""

_NO_INHERITED_CONVERSION = b"* !text !crlf !eol !ident !working-tree-encoding\n"

Locate = Callable[[str, bool], Address | None]
"""Given a URL and whether the target names it, returns its address, or None to skip the URL."""

_SKIP_ADVICE = "If no gate needs it, list it in the policy's skip_checkout."
_LONGEST_TEXT = 400


class UnavailableError(StackqualError):
    """A submodule or the content of a Git LFS file cannot be checked out."""

    def __init__(self, reasons: list[Reason]) -> None:
        super().__init__(reasons[0].message)
        self.reasons = reasons


@dataclass
class Expanded:
    """An expanded tree, and the URLs that were found while expanding it."""

    tree: str
    urls: dict[str, str] = field(default_factory=dict)
    """The URL of each submodule, by its path from the root."""
    endpoints: dict[str, str] = field(default_factory=dict)
    """The LFS servers that ``.lfsconfig`` files name, by their repository's folder."""
    listed_urls: set[str] = field(default_factory=set)
    """Every URL in any ``.gitmodules``, even that of an entry which has no submodule yet."""
    unconfirmed: dict[str, str] = field(default_factory=dict)
    """The submodules whose files came from somewhere other than their new URL, with that URL."""


@dataclass(frozen=True)
class _ExpandedRepository:
    """The top-level repository or one of its submodules."""

    prefix: str
    url: str
    local: LocalCopy
    address: Address | None
    depth: int = 0


class Expander:
    """Expands the trees of one repository, and caches the results.

    Failures are cached too, so that a server that is down is waited for only once.
    """

    def __init__(self, mirror: Mirror, url: str, local: LocalCopy, locate: Locate) -> None:
        self.mirror, self.locate = mirror, locate
        self.top = _ExpandedRepository("", url, local, locate(url, True) if url else None)
        self.failures: dict[object, str] = {}
        self._results: dict[object, Expanded | UnavailableError] = {}
        self._without_lfs: set[pygit2.Oid] = set()

    def expand(self, tree: str, target: str, skip: tuple[str, ...] = ()) -> Expanded:
        """Expand a tree, or raise ``UnavailableError``. Only the URLs in ``target`` are trusted."""
        if (key := (tree, target, skip)) not in self._results:
            trusted = None if tree == target else self.expand(target, target, skip)
            self._results[key] = _Expansion(self, tree, trusted, skip).run()
        if isinstance(result := self._results[key], UnavailableError):
            raise result
        return result

    def mentions_lfs(self, tree: str) -> bool:
        """Whether any attribute file in the tree mentions Git LFS.

        Folders that an earlier tree shared are not read again, so a whole stack costs one walk.
        """
        pending, seen = [self.mirror.repository[tree].peel(pygit2.Tree)], set[pygit2.Oid]()
        while pending:
            if (folder := pending.pop()).id in seen or folder.id in self._without_lfs:
                continue
            seen.add(folder.id)
            for entry in folder:
                if isinstance(entry, pygit2.Tree):
                    pending.append(entry)
                elif entry.raw_name == ATTRIBUTES and b"lfs" in getattr(entry, "data", b""):
                    return True
        self._without_lfs |= seen
        return False


class _Expansion:
    """The expansion of one tree. It collects a reason for every part that is unavailable."""

    def __init__(
        self, expander: Expander, tree: str, trusted: Expanded | None, skip: tuple[str, ...]
    ) -> None:
        self.expander, self.mirror = expander, expander.mirror
        self.result, self.is_target = Expanded(tree), trusted is None
        self.trusted = trusted or self.result
        self.skips = path_matcher(skip) if skip else lambda path: False
        self.reasons: list[Reason] = []

    def run(self) -> Expanded | UnavailableError:
        tree = self._expand_repository(self.result.tree, self.expander.top)
        if self.reasons:
            return UnavailableError(self.reasons)
        if tree != self.result.tree:
            self.result.tree = trees.pin_tree(self.mirror, tree)
        return self.result

    def _expand_repository(self, tree: str, repository: _ExpandedRepository) -> str:
        try:
            submodules, urls = read_gitmodules(self.mirror, tree)
            self.result.listed_urls.update(absolute_url(url, repository.url) for url in urls)
            tree = self._with_lfs_content(tree, repository)
            folders = dict(self._submodule_trees(submodules, repository))
            for path, folder in self._isolate_attributes(tree, folders).items():
                tree = trees.with_entry(self.mirror, tree, path, folder)
        except NotFoundError as error:
            self.reasons.append(_unreadable_config(repository.prefix, str(error), self.is_target))
        return tree

    def _submodule_trees(
        self, submodules: list[Submodule], parent: _ExpandedRepository
    ) -> Iterator[tuple[str, str]]:
        """Yield the path and the expanded tree of each submodule that can be fetched."""
        for submodule in submodules:
            if self.skips(path := parent.prefix + submodule.path):
                continue
            if len(self.result.urls) >= MOST_SUBMODULES or parent.depth >= _DEEPEST_NESTING:
                self.reasons[:] = [_too_many_submodules()]
                return
            url = self.result.urls[path] = absolute_url(submodule.url, parent.url)
            is_trusted = (
                self.is_target or url in self.trusted.listed_urls or url == self.expander.top.url
            )
            pull_address = self.expander.locate(url, is_trusted) if url else None
            target_url = self.trusted.urls.get(path, url)
            target_address = (
                self.expander.locate(target_url, True) if target_url not in ("", url) else None
            )
            addresses, local = (
                [address for address in (target_address, pull_address) if address],
                parent.local.for_submodule(submodule),
            )
            key = (submodule.commit, local, *(address.key for address in addresses))
            try:
                if key in self.expander.failures:
                    raise NotFoundError(self.expander.failures[key])
                tree, source = fetch_tree(self.mirror, submodule.commit, local, addresses)
            except NotFoundError as error:
                self.expander.failures[key] = str(error)
                refused = url if pull_address is None and not is_trusted else None
                self.reasons.append(
                    _submodule_unavailable(
                        path, submodule.commit, str(error), refused, self.is_target
                    )
                )
                continue
            if not is_trusted and source is not pull_address:
                self.result.unconfirmed[path] = url
            address = source if isinstance(source, Address) else target_address or pull_address
            inner = _ExpandedRepository(f"{path}/", url, local, address, parent.depth + 1)
            yield submodule.path, self._expand_repository(tree, inner)

    def _isolate_attributes(self, tree: str, folders: dict[str, str]) -> dict[str, str]:
        """Stop the parent's attributes from converting the files of its submodules.

        Attributes do not apply inside a real submodule, but they would in a plain folder. Where
        that makes a difference, the folder gets an attribute file that resets them.
        """
        above = {
            "/".join([*path.split("/")[:depth], ATTRIBUTES.decode()])
            for path in folders
            for depth in range(path.count("/") + 1)
        }
        if not any(trees.has_path(self.mirror, tree, path) for path in above):
            return folders
        outer = listing_of(self.mirror, tree)
        attributes = {path: outer[path] for path in attribute_files(outer)}
        isolated = dict(folders)
        for path, folder in folders.items():
            standalone, prefix = listing_of(self.mirror, folder), os.fsencode(f"{path}/")
            nested = {prefix + file: entry for file, entry in standalone.items()}
            expected = {
                prefix + f: how
                for f, how in converted_files(self.mirror, standalone, standalone).items()
            }
            if converted_files(self.mirror, attributes | nested, nested) != expected:
                own = standalone.get(ATTRIBUTES)
                text = trees.read_blob(self.mirror, own.id) if own and own.is_file else b""
                text = _NO_INHERITED_CONVERSION + text.removeprefix(b"\xef\xbb\xbf")
                blob = str(self.mirror.repository.create_blob(text))
                isolated[path] = trees.with_entry(
                    self.mirror, folder, ATTRIBUTES.decode(), blob, FileMode.BLOB
                )
        return isolated

    def _with_lfs_content(self, tree: str, repository: _ExpandedRepository) -> str:
        prefix = repository.prefix
        if self.is_target:
            settings = dict(committed_config(self.mirror, tree, ".lfsconfig"))
            if endpoint_url := settings.get("lfs.url") or settings.get("remote.origin.lfsurl"):
                self.result.endpoints[prefix] = endpoint_url
        if not self.expander.mentions_lfs(tree):
            return tree
        listing = listing_of(self.mirror, tree)
        found = lfs_pointers(self.mirror, listing, listing).items()
        pointers = {file: one for file, one in found if not self.skips(prefix + os.fsdecode(file))}
        endpoint = self.trusted.endpoints.get(prefix)
        server = self.expander.locate(endpoint, True) if endpoint else repository.address
        needed = frozenset(one for one in pointers.values() if not one.extended)
        blobs, problem = fetch_contents(
            self.mirror, needed, repository.local.git_dirs, server, endpoint
        )
        if lacking := [file for file, pointer in pointers.items() if pointer not in blobs]:
            if pointers[lacking[0]].extended:
                problem = "it needs an LFS extension"
            paths = [prefix + os.fsdecode(file) for file in lacking]
            self.reasons.append(_lfs_content_unavailable(paths, problem, self.is_target))
            return tree
        listing |= {
            file: CheckoutEntry(listing[file].mode, blobs[one]) for file, one in pointers.items()
        }
        rows = [f"{entry.mode} {entry.id}\t".encode() + file for file, entry in listing.items()]
        return trees.from_rows(self.mirror, rows) if pointers else tree


def unseen_submodule_change(paths: Sequence[str]) -> Reason:
    return Reason(
        code=Code.INCOMPLETE,
        message=f"No gate sees the change to submodule {listed(paths, 5)}, which git does not "
        "check out.",
        next_step=f"Give it an entry in .gitmodules without `update = none`. {_SKIP_ADVICE}",
        files=tuple(paths[:100]),
    )


def unconfirmed_urls(urls: Mapping[str, str]) -> Reason:
    entries = [f"{_printable(path)} ({_printable(url) or 'none'})" for path, url in urls.items()]
    return Reason(
        code=Code.ASSUMED,
        message=f"The stack gives a new URL to submodule {listed(entries, 3)}. The files were "
        "taken from elsewhere, and that URL is assumed to have the same commit.",
        next_step="Review the URL by eye: every checkout will use it once this is merged.",
        files=tuple(map(printable, urls))[:100],
    )


def _submodule_unavailable(
    path: str, commit: str, why: str, refused: str | None, in_target: bool
) -> Reason:
    """The reason for a submodule that could not be fetched.

    ``refused`` is a URL that was not tried, because only the pull names it.
    """
    causes = [_printable(why)] if why else []
    step = f"Push that commit, or give stackqual access to it, and run again. {_SKIP_ADVICE}"
    if refused:
        causes.append(
            f"its URL, {_printable(refused)}, was not tried, as the target does not name it"
        )
        step = (
            "If you trust that URL, first merge a pull that only puts it in .gitmodules. For "
            "`stackqual check`, it is enough to run `git submodule update --init --recursive`."
        )
    return Reason(
        code=Code.INCOMPLETE,
        message=f"{_subject(in_target)} submodule {_printable(path)} cannot be checked out at "
        f"{commit[:12]}: {'; '.join(causes) or '.gitmodules gives it no URL that can be used'}.",
        next_step=step,
        commits=(commit,),
        files=(printable(path),),
    )


def _lfs_content_unavailable(paths: Sequence[str], why: str, in_target: bool) -> Reason:
    names = [printable(path) for path in paths]
    return Reason(
        code=Code.INCOMPLETE,
        message=f"{_subject(in_target)} Git LFS content for {listed(names, 3)} is not available: "
        f"{_printable(why) or 'no LFS store on this machine has it'}.",
        next_step="Upload it with `git lfs push --all origin`, or get it into your clone with "
        f"`git lfs fetch --all`, and run again. {_SKIP_ADVICE}",
        files=tuple(names[:100]),
    )


def _unreadable_config(folder: str, why: str, in_target: bool) -> Reason:
    where = f" in {_printable(folder)}" if folder else ""
    return Reason(
        code=Code.INCOMPLETE,
        message=f"{_subject(in_target)} submodules and Git LFS files{where} cannot be checked out: "
        f"{_printable(why)}.",
        next_step="Fix that, and run again.",
    )


def _too_many_submodules() -> Reason:
    return Reason(
        code=Code.INCOMPLETE,
        message=f"The tree has more than {MOST_SUBMODULES:,} submodules, or they are nested more "
        f"than {_DEEPEST_NESTING} deep.",
        next_step="List the submodules that no gate needs in the policy's skip_checkout.",
    )


def _subject(in_target: bool) -> str:
    return "The target's" if in_target else "The"


def _printable(text: str) -> str:
    """The text without credentials or control characters, cut to a readable length."""
    safe = printable(without_credentials(text))
    return safe if len(safe) <= _LONGEST_TEXT else f"{safe[:_LONGEST_TEXT]}..."
