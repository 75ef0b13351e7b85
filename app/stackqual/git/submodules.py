"""A tree's submodules, and the files of their recorded commits."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pygit2
from pygit2.enums import FileMode

from stackqual.domain.errors import NotFoundError
from stackqual.domain.records import digest
from stackqual.git.copying import copy_tree, scratch_repository
from stackqual.git.merges import write_commit
from stackqual.git.mirror import Mirror
from stackqual.git.program import GitError, git
from stackqual.git.remote import Address

_FETCHED = "refs/stackqual/submodules"


@dataclass(frozen=True)
class Submodule:
    name: str
    path: str
    url: str
    """As ``.gitmodules`` has it, so it may be relative or empty."""
    commit: str


def read_gitmodules(mirror: Mirror, tree: str) -> tuple[list[Submodule], list[str]]:
    """The submodules that ``git submodule update --init`` would check out, and every URL."""
    sections = _sections(mirror, tree)
    found = {
        one.path: one
        for one in _gitlinks(mirror, tree, sections)
        if sections[one.name].get("update") != "none"
    }
    urls = [section["url"] for section in sections.values() if "url" in section]
    return [found[path] for path in sorted(found)], urls


def gitlink_names(mirror: Mirror, tree: str) -> list[str]:
    """The submodules that this tree has as a commit id, and not as files."""
    return [one.name for one in _gitlinks(mirror, tree, _sections(mirror, tree))]


def _sections(mirror: Mirror, tree: str) -> dict[str, dict[str, str]]:
    sections: dict[str, dict[str, str]] = defaultdict(dict)
    for key, value in committed_config(mirror, tree, ".gitmodules"):
        if named := re.fullmatch(r"submodule\.(.+)\.(\w+)", key):
            sections[named[1]][named[2]] = value
    return sections


def _gitlinks(
    mirror: Mirror, tree: str, sections: dict[str, dict[str, str]]
) -> Iterator[Submodule]:
    root = mirror.repository[tree].peel(pygit2.Tree)
    for name, section in sections.items():
        path = section.get("path", "")
        entry = root[path] if _is_inside(path) and path in root else None
        if entry is not None and entry.filemode == FileMode.COMMIT:
            yield Submodule(name, path, section.get("url", ""), str(entry.id))


def committed_config(mirror: Mirror, tree: str, name: str) -> list[tuple[str, str]]:
    """The settings of a file in git's configuration format at the tree's root, if it has one."""
    root = mirror.repository[tree].peel(pygit2.Tree)
    if name not in root or root[name].filemode not in (FileMode.BLOB, FileMode.BLOB_EXECUTABLE):
        return []
    reading = ("config", "--no-includes", "--null", "--list", "--file", "-")
    try:
        listing = git(mirror.path, *reading, stdin=root[name].peel(pygit2.Blob).data)
    except GitError as error:
        line = re.search(r"bad config line (\d+)", error.stderr)
        if line is None:
            raise
        raise NotFoundError(f"line {line[1]} of {name} is not valid") from error
    rows = (row.partition("\n") for row in os.fsdecode(listing).split("\0")[:-1])
    return [(key, value) for key, _, value in rows]


def absolute_url(url: str, parent: str) -> str:
    """Git reads a URL that starts with ``./`` or ``../`` as relative to the parent repository's."""
    if not url.startswith(("./", "../")):
        return url
    base, joint = parent.rstrip("/"), "/"
    while url.startswith(("./", "../")):
        step, _, url = url.partition("/")
        if step == "..":
            cut = base.rfind("/") if "/" in base else base.rfind(":")
            if cut < 0:
                return ""
            base, joint = base[:cut], base[cut]
    return f"{base}{joint}{url}".removesuffix("/") if parent else ""


@dataclass(frozen=True)
class LocalCopy:
    """Where the user's clone keeps a repository: its own, or that of a submodule."""

    git_dirs: tuple[Path, ...] = ()
    work_trees: tuple[Path, ...] = ()

    def of(self, submodule: Submodule) -> "LocalCopy":
        # A pull chooses the name and the path, which must not lead out of the clone.
        name = submodule.name if _is_inside(submodule.name) else None
        stores = [git_dir / "modules" / name for git_dir in self.git_dirs if name]
        folders = [
            folder
            for top in self.work_trees
            if os.path.realpath(folder := top / submodule.path) == str(folder)
        ]
        # `git submodule add` leaves the .git of a repository that was already there.
        stores += [folder / ".git" for folder in folders]
        return LocalCopy(tuple(filter(os.path.isdir, stores)), tuple(folders))


def fetch_tree(
    mirror: Mirror, commit: str, local: LocalCopy, addresses: Sequence[Address]
) -> tuple[str, Path | Address]:
    """The tree of a submodule's commit, now in the mirror, and where it came from.

    It is remembered by source, because a commit that one URL gave to one pull says nothing about
    whether another pull's URL has it.
    """
    sources: list[Path | Address] = [*local.git_dirs, *addresses]
    refs = [f"{_FETCHED}/{digest(_key(source), commit)}" for source in sources]
    for source, ref in zip(sources, refs, strict=True):
        if known := mirror.repository.references.get(ref):
            return mirror.tree_of(str(known.target)), source
    problems: list[str] = []
    for source, ref in zip(sources, refs, strict=True):
        if isinstance(source, Path):
            tree = copy_tree(mirror, source, commit)
        else:
            tree = _download(mirror, source, commit, problems)
        if tree:
            mirror.remember(ref, write_commit(mirror, tree))
            return tree, source
    raise NotFoundError("; ".join(problems))


def _download(mirror: Mirror, address: Address, commit: str, problems: list[str]) -> str | None:
    with scratch_repository(mirror) as scratch:
        try:
            address.remote(scratch).fetch_snapshot(commit)
        except (GitError, NotFoundError) as error:
            problems.append(f"{address} could not be read ({str(error).rstrip('.')})")
            return None
        if (tree := copy_tree(mirror, scratch, commit)) is None:
            problems.append(f"{address} does not have that commit")
        return tree


def _key(source: Path | Address) -> str:
    return source.key if isinstance(source, Address) else source.as_uri()


def _is_inside(path: str) -> bool:
    return all(part not in ("", ".", "..") for part in path.split("/"))
