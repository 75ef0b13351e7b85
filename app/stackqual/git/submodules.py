"""Reads a tree's submodules, and fetches the files of the commits that they point to."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pygit2
from pygit2.enums import FileMode

from stackqual.core.errors import NotFoundError
from stackqual.core.records import digest
from stackqual.git.copying import copy_tree, scratch_repository
from stackqual.git.mirror import Mirror, write_commit
from stackqual.git.program import GitError, git
from stackqual.git.remote import Address

_FETCHED = "refs/stackqual/submodules"


@dataclass(frozen=True)
class Submodule:
    name: str
    path: str
    url: str
    """As written in ``.gitmodules``, so it may be relative or empty."""
    commit: str


@dataclass(frozen=True)
class LocalCopy:
    """Where the user's clone stores a repository, which is either its own or a submodule's."""

    git_dirs: tuple[Path, ...] = ()
    work_trees: tuple[Path, ...] = ()

    def for_submodule(self, submodule: Submodule) -> "LocalCopy":
        # A pull chooses the name and the path, so check that neither leads out of the clone.
        name = submodule.name if _stays_inside(submodule.name) else None
        stores = [git_dir / "modules" / name for git_dir in self.git_dirs if name]
        folders = [
            folder
            for top in self.work_trees
            if os.path.realpath(folder := top / submodule.path) == str(folder)
        ]
        # If a repository was already in the folder, `git submodule add` leaves its .git there.
        stores += [folder / ".git" for folder in folders]
        return LocalCopy(tuple(filter(os.path.isdir, stores)), tuple(folders))


def read_gitmodules(mirror: Mirror, tree: str) -> tuple[list[Submodule], list[str]]:
    """The submodules that ``git submodule update --init`` would check out, and all listed URLs."""
    sections = _sections(mirror, tree)
    found = {
        submodule.path: submodule
        for submodule in _gitlinks(mirror, tree, sections)
        if sections[submodule.name].get("update") != "none"
    }
    urls = [section["url"] for section in sections.values() if "url" in section]
    return [found[path] for path in sorted(found)], urls


def gitlink_names(mirror: Mirror, tree: str) -> list[str]:
    """The names of the submodules that the tree has as a commit id, and not as files."""
    return [submodule.name for submodule in _gitlinks(mirror, tree, _sections(mirror, tree))]


def committed_config(mirror: Mirror, tree: str, name: str) -> list[tuple[str, str]]:
    """The settings in a git configuration file at the tree's root, if the file exists."""
    root = mirror.repository[tree].peel(pygit2.Tree)
    if name not in root or root[name].filemode not in (FileMode.BLOB, FileMode.BLOB_EXECUTABLE):
        return []
    arguments = ("config", "--no-includes", "--null", "--list", "--file", "-")
    try:
        listing = git(mirror.path, *arguments, stdin=root[name].peel(pygit2.Blob).data)
    except GitError as error:
        line = re.search(r"bad config line (\d+)", error.stderr)
        if line is None:
            raise
        raise NotFoundError(f"line {line[1]} of {name} is not valid") from error
    rows = (row.partition("\n") for row in os.fsdecode(listing).split("\0")[:-1])
    return [(key, value) for key, _, value in rows]


def absolute_url(url: str, parent: str) -> str:
    """Resolve a URL that starts with ``./`` or ``../`` against the parent's URL, as git does."""
    if not url.startswith(("./", "../")):
        return url
    base, separator = parent.rstrip("/"), "/"
    while url.startswith(("./", "../")):
        step, _, url = url.partition("/")
        if step == "..":
            cut = base.rfind("/") if "/" in base else base.rfind(":")
            if cut < 0:
                return ""
            base, separator = base[:cut], base[cut]
    return f"{base}{separator}{url}".removesuffix("/") if parent else ""


def fetch_tree(
    mirror: Mirror, commit: str, local: LocalCopy, addresses: Sequence[Address]
) -> tuple[str, Path | Address]:
    """Fetch the tree of a submodule's commit, and return it with the source that had it.

    The result is cached for each source separately. That one pull's URL had a commit does not show
    that another pull's URL has it.
    """
    sources: list[Path | Address] = [*local.git_dirs, *addresses]
    refs = [f"{_FETCHED}/{digest(_source_key(source), commit)}" for source in sources]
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
        entry = root[path] if _stays_inside(path) and path in root else None
        if entry is not None and entry.filemode == FileMode.COMMIT:
            yield Submodule(name, path, section.get("url", ""), str(entry.id))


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


def _source_key(source: Path | Address) -> str:
    return source.key if isinstance(source, Address) else source.as_uri()


def _stays_inside(path: str) -> bool:
    return all(part not in ("", ".", "..") for part in path.split("/"))
