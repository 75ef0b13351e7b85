"""Rewrites a pull's own commits onto the real heads of its prerequisites."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass
from pathlib import Path

import pygit2

from stackqual.git.changes import raw_changes
from stackqual.git.history import independent
from stackqual.git.merges import EMAIL, apply_change, merge_all, merge_commits, write_commit
from stackqual.git.mirror import Mirror
from stackqual.git.program import git, readable

_SIDE = re.compile(r"~[0-9a-f]{40}$")
"""What git appends to a file that it moved out of a folder's way."""


@dataclass(frozen=True)
class Replay:
    commits: tuple[str, ...]
    """Oldest first."""
    settled: tuple[str, ...]
    """Files that took their final content early, because a commit clashed in them."""


def join(mirror: Mirror, heads: Mapping[str, str]) -> str | None:
    """A commit that holds all of the named heads, or None if git cannot merge them."""
    newest = independent(mirror.path, heads.values())
    names = {head: name for name, head in heads.items() if head in newest}
    joined, *rest = names
    for head in rest:
        merge = merge_commits(mirror, joined, head)
        if not merge.clean:
            return None
        joined = write_commit(mirror, merge.tree, [joined, head], f"Merge {names[head]}\n")
    return joined


def replay(mirror: Mirror, onto: str, commits: Sequence[str], final_tree: str) -> Replay:
    """Copy the commits into one line of history that ends in ``final_tree``.

    The change as a whole is known to apply. One commit may still clash, as when the author
    resolved the clash in a later merge; that resolution is in ``final_tree``, so it is used.
    """
    copies: list[str] = []
    settled: set[str] = set()
    for commit in commits:
        parents = [str(parent) for parent in mirror.commit(commit).parent_ids]
        if parents == [onto]:
            onto = commit  # It is in place, and keeps its id and its signature.
        else:
            before, _ = merge_all(mirror, parents)
            pick = apply_change(mirror, onto, before, commit)
            settled.update(pick.conflicts)
            tree = _with_files_of(mirror, pick.tree, final_tree, settled) if settled else pick.tree
            if len(parents) > 1 and tree == mirror.tree_of(onto):
                continue
            onto = _copy(mirror, commit, tree, onto)
        copies.append(onto)
    if mirror.tree_of(onto) != final_tree:
        message = "Restore what replaying the commits one by one left out\n"
        copies.append(write_commit(mirror, final_tree, [onto], message))
    return Replay(tuple(copies), tuple(sorted(settled)))


def publish(mirror: Mirror, commit: str) -> str:
    """Named by its commit, the ref never moves under a fetch command that was printed earlier."""
    ref = f"refs/stackqual/restacked/{commit}"
    git(mirror.path, "update-ref", ref, commit)
    return ref


def _with_files_of(mirror: Mirror, tree: str, source: str, paths: AbstractSet[str]) -> str:
    entries = [
        b"%s %s\t%s\0" % (mode, blob, path)
        for (_, mode, _, blob, _), path in raw_changes(mirror, tree, source)
        if _SIDE.sub("", readable(path)) in paths
    ]
    if not entries:
        return tree
    with tempfile.TemporaryDirectory() as folder:
        env = {"GIT_INDEX_FILE": str(Path(folder, "index"))}
        git(mirror.path, "read-tree", tree, env=env)
        git(mirror.path, "update-index", "-z", "--index-info", stdin=b"".join(entries), env=env)
        return git(mirror.path, "write-tree", env=env).decode().strip()


def _copy(mirror: Mirror, commit: str, tree: str, parent: str) -> str:
    """Author, date and message are kept byte for byte, in whatever encoding they have."""
    original = mirror.commit(commit)
    headers, _, message = original.read_raw().partition(b"\n\n")
    fields = headers.split(b"\n")
    # No clock is read, so that the same inputs give the same id.
    time = max(original.commit_time, mirror.commit(parent).commit_time + 1)
    rewritten = [
        f"tree {tree}\nparent {parent}".encode(),
        *(field for field in fields if field.startswith(b"author ")),
        f"committer stackqual <{EMAIL}> {time} +0000".encode(),
        *(field for field in fields if field.startswith(b"encoding ")),
    ]
    content = b"\n".join([*rewritten, b"", message])
    return str(mirror.repository.odb.write(pygit2.enums.ObjectType.COMMIT, content))
