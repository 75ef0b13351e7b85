"""Merges with no work tree, by the git program: libgit2's differ from GitHub's button."""

from collections.abc import Sequence
from dataclasses import dataclass

import pygit2

from stackqual.git.mirror import Mirror
from stackqual.git.program import GitError, git_with_status, readable

EMAIL = "stackqual@localhost"


@dataclass(frozen=True)
class Merge:
    tree: str
    """With conflict markers unless it is clean."""
    clean: bool = True
    conflicts: tuple[str, ...] = ()


def write_commit(mirror: Mirror, tree: str, parents: Sequence[str] = (), message: str = "") -> str:
    """A commit whose id depends on the arguments alone."""
    # Younger than its parents, as git's walks expect.
    time = max((mirror.commit(parent).commit_time for parent in parents), default=0) + 1
    author = pygit2.Signature("stackqual", EMAIL, time, 0)
    distinct = [pygit2.Oid(hex=parent) for parent in dict.fromkeys(parents)]
    return str(mirror.repository.create_commit(None, author, author, message, tree, distinct))


def is_written(mirror: Mirror, commit: str) -> bool:
    """Whether it looks like one of ``write_commit``'s."""
    return mirror.commit(commit).committer.raw_email == EMAIL.encode()


def merge_commits(mirror: Mirror, ours: str, theirs: str) -> Merge:
    """What ``git merge`` would give."""
    options = ("--write-tree", "--allow-unrelated-histories", "--no-messages", "--name-only", "-z")
    status, output = git_with_status(
        mirror.path, "merge-tree", *options, ours, theirs, accept=(0, 1)
    )
    tree, *paths = map(readable, output.split(b"\0"))
    if not tree:
        raise GitError(f"git could not merge {theirs} into {ours}.")
    # Git moves a file out of a folder's way by adding its side's name.
    names = {path.removesuffix(f"~{ours}").removesuffix(f"~{theirs}") for path in paths if path}
    return Merge(tree, status == 0, tuple(sorted(names)))


def merge_all(mirror: Mirror, commits: Sequence[str]) -> tuple[str, Merge]:
    """A commit with git's unaided merge of them all, and how that went.

    As in git's own virtual bases, conflict markers stay. With no commits, it is an empty one.
    """
    merged, *rest = commits or [write_commit(mirror, str(mirror.repository.TreeBuilder().write()))]
    clean, conflicts = True, set[str]()
    for commit in rest:
        merge = merge_commits(mirror, merged, commit)
        clean, conflicts = clean and merge.clean, conflicts.union(merge.conflicts)
        merged = write_commit(mirror, merge.tree, [merged, commit])
    return merged, Merge(mirror.tree_of(merged), clean, tuple(sorted(conflicts)))


def apply_change(mirror: Mirror, onto: str, start: str, end: str) -> Merge:
    """Merge the change from one commit to another into a third, whatever their ancestry."""
    ours, base, theirs = map(mirror.tree_of, (onto, start, end))
    if base == ours:
        return Merge(theirs)
    if theirs in (base, ours):
        return Merge(ours)
    # Git 2.39 has no --merge-base, so throw-away commits leave it no other choice.
    root = write_commit(mirror, base)
    return merge_commits(
        mirror, write_commit(mirror, ours, [root]), write_commit(mirror, theirs, [root])
    )
