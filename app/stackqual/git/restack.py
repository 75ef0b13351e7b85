"""Rewrites a pull's own commits onto the real heads of its prerequisites."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass
from pathlib import Path

import pygit2

from stackqual.git.compose import apply_change, merge_all, merge_commits
from stackqual.git.diffs import raw_changes
from stackqual.git.history import independent
from stackqual.git.mirror import EMAIL, Mirror, write_commit
from stackqual.git.program import git, nul_separated, readable

_SIDE_SUFFIX = re.compile(r"~[0-9a-f]{40}$")
"""The suffix that git appends to a file's name when the file collides with a folder."""


@dataclass(frozen=True)
class Replay:
    commits: tuple[str, ...]
    """The copied commits, oldest first."""
    settled: tuple[str, ...]
    """The files that took their final content early, because a commit conflicted in them."""


def merge_heads(mirror: Mirror, heads: Mapping[str, str]) -> str | None:
    """A commit that contains all of the named heads, or None if git cannot merge them."""
    newest = independent(mirror.path, heads.values())
    names = {head: name for name, head in heads.items() if head in newest}
    joined, *rest = names
    for head in rest:
        merge = merge_commits(mirror, joined, head)
        if not merge.clean:
            return None
        joined = write_commit(mirror, merge.tree, [joined, head], f"Merge {names[head]}\n")
    return joined


def replay_commits(mirror: Mirror, onto: str, commits: Sequence[str], final_tree: str) -> Replay:
    """Copy the commits into a linear history that ends in ``final_tree``.

    The change as a whole is known to apply, but a single commit may still conflict, for example if
    the author resolved the conflict in a later merge. The conflicting files then take their content
    from ``final_tree``, which has that resolution.
    """
    copies: list[str] = []
    settled: set[str] = set()
    for commit in commits:
        parents = [str(parent) for parent in mirror.commit(commit).parent_ids]
        if parents == [onto]:
            onto = commit  # The commit is already in place, so it keeps its id and its signature.
        else:
            before, _ = merge_all(mirror, parents)
            pick = apply_change(mirror, onto, before, commit)
            settled.update(pick.conflicts)
            tree = _with_files_of(mirror, pick.tree, final_tree, settled) if settled else pick.tree
            if len(parents) > 1 and tree == mirror.tree_of(onto):
                continue
            onto = _copy_commit(mirror, commit, tree, onto)
        copies.append(onto)
    if mirror.tree_of(onto) != final_tree:
        message = "Restore what replaying the commits one by one left out\n"
        copies.append(write_commit(mirror, final_tree, [onto], message))
    return Replay(tuple(copies), tuple(sorted(settled)))


def publish_ref(mirror: Mirror, commit: str) -> str:
    """Create a ref for the user to fetch the commit by.

    The ref is named after the commit, so a fetch command that was printed earlier stays valid.
    """
    ref = f"refs/stackqual/restacked/{commit}"
    git(mirror.path, "update-ref", ref, commit)
    return ref


def _with_files_of(mirror: Mirror, tree: str, source: str, paths: AbstractSet[str]) -> str:
    """The tree, with the content that these paths have in ``source``."""
    entries = [
        b"%s %s\t%s" % (mode, blob, path)
        for (_, mode, _, blob, _), path in raw_changes(mirror, tree, source)
        if _SIDE_SUFFIX.sub("", readable(path)) in paths
    ]
    if not entries:
        return tree
    with tempfile.TemporaryDirectory() as folder:
        env = {"GIT_INDEX_FILE": str(Path(folder, "index"))}
        git(mirror.path, "read-tree", tree, env=env)
        git(
            mirror.path, "update-index", "-z", "--index-info", stdin=nul_separated(entries), env=env
        )
        return git(mirror.path, "write-tree", env=env).decode().strip()


def _copy_commit(mirror: Mirror, commit: str, tree: str, parent: str) -> str:
    """Copy a commit onto a new parent, keeping its author, date and message byte for byte."""
    original = mirror.commit(commit)
    headers, _, message = original.read_raw().partition(b"\n\n")
    fields = headers.split(b"\n")
    # The time does not come from the clock, so that the same inputs give the same id.
    time = max(original.commit_time, mirror.commit(parent).commit_time + 1)
    rewritten = [
        f"tree {tree}\nparent {parent}".encode(),
        *(field for field in fields if field.startswith(b"author ")),
        f"committer stackqual <{EMAIL}> {time} +0000".encode(),
        *(field for field in fields if field.startswith(b"encoding ")),
    ]
    content = b"\n".join([*rewritten, b"", message])
    return str(mirror.repository.odb.write(pygit2.enums.ObjectType.COMMIT, content))
