"""Composes a stack: starts from a base, and applies each layer with a three-way merge.

Merges need no work tree. They use the git program, because libgit2's merges differ from those of
GitHub's merge button.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from stackqual.core.records import digest
from stackqual.core.stack import ComposedCommit, Layer, Stack
from stackqual.git.diffs import difference
from stackqual.git.history import History
from stackqual.git.mirror import EMAIL, Mirror, write_commit
from stackqual.git.program import GitError, git_with_status, readable


@dataclass(frozen=True)
class Conflict:
    """A layer that does not apply, and the files in which it conflicts."""

    layer: Layer
    files: tuple[str, ...]


@dataclass(frozen=True)
class Composition:
    steps: tuple[ComposedCommit, ...]
    """The base, then the result after each layer, stopping before a layer that does not apply."""
    conflict: Conflict | None = None


@dataclass(frozen=True)
class Merge:
    tree: str
    """The merged tree, which has conflict markers unless the merge is clean."""
    clean: bool = True
    conflicts: tuple[str, ...] = ()


class CommitRange(NamedTuple):
    """The change from one commit to another."""

    start: str
    end: str


def compose(mirror: Mirror, base: str, layers: Sequence[Layer]) -> Composition:
    """Apply the layers to the base in order.

    The same base and layers give the same commits, on any machine and at any time.
    """
    steps = [ComposedCommit(commit=base, tree=mirror.tree_of(base))]
    for layer in layers:
        onto = steps[-1].commit
        # The ref pins the commit, and caches the merge for every pull above this layer.
        key = digest(onto, layer.pull, layer.head, mirror.tree_of(layer.merge_base))
        ref = f"refs/stackqual/composed/{key}"
        if known := mirror.repository.references.get(ref):
            commit = str(known.target)
        else:
            merge = apply_change(mirror, onto, layer.merge_base, layer.head)
            if not merge.clean:
                return Composition(tuple(steps), Conflict(layer, merge.conflicts))
            # With the head as second parent, git merges the next pull just as it will after this
            # one has landed.
            commit = write_commit(mirror, merge.tree, [onto, layer.head], f"Apply {layer.pull}\n")
            mirror.remember(ref, commit)
        steps.append(ComposedCommit(commit=commit, tree=mirror.tree_of(commit)))
    return Composition(tuple(steps))


def is_synthetic(mirror: Mirror, commit: str) -> bool:
    """Whether stackqual wrote the commit, judging by the committer's address."""
    return mirror.commit(commit).committer.raw_email == EMAIL.encode()


def merge_commits(mirror: Mirror, ours: str, theirs: str) -> Merge:
    """The result that ``git merge`` would give."""
    options = ("--write-tree", "--allow-unrelated-histories", "--no-messages", "--name-only", "-z")
    status, output = git_with_status(
        mirror.path, "merge-tree", *options, ours, theirs, accept=(0, 1)
    )
    tree, *paths = map(readable, output.split(b"\0"))
    if not tree:
        raise GitError(f"git could not merge {theirs} into {ours}.")
    # When a file and a folder collide, git renames the file by appending its side's name.
    names = {path.removesuffix(f"~{ours}").removesuffix(f"~{theirs}") for path in paths if path}
    return Merge(tree, status == 0, tuple(sorted(names)))


def merge_all(mirror: Mirror, commits: Sequence[str]) -> tuple[str, Merge]:
    """Merge all the commits, and return the merged commit and the outcome.

    Conflict markers stay in the files, as in git's own virtual merge bases. With no commits, the
    result has an empty tree.
    """
    merged, *rest = commits or [write_commit(mirror, str(mirror.repository.TreeBuilder().write()))]
    clean, conflicts = True, set[str]()
    for commit in rest:
        merge = merge_commits(mirror, merged, commit)
        clean, conflicts = clean and merge.clean, conflicts.union(merge.conflicts)
        merged = write_commit(mirror, merge.tree, [merged, commit])
    return merged, Merge(mirror.tree_of(merged), clean, tuple(sorted(conflicts)))


def apply_change(mirror: Mirror, onto: str, start: str, end: str) -> Merge:
    """Apply the change from ``start`` to ``end`` on top of ``onto``, whatever their ancestry."""
    ours, base, theirs = map(mirror.tree_of, (onto, start, end))
    if base == ours:
        return Merge(theirs)
    if theirs in (base, ours):
        return Merge(ours)
    # Git 2.39 has no --merge-base option. These temporary commits have only one possible merge
    # base.
    root = write_commit(mirror, base)
    return merge_commits(
        mirror, write_commit(mirror, ours, [root]), write_commit(mirror, theirs, [root])
    )


def same_change(mirror: Mirror, one: CommitRange, other: CommitRange) -> bool:
    """Whether two changes are the same, although they were made on different commits.

    Each change, applied where the other starts, must give exactly the other's tree. Comparing patch
    ids would miss lines that moved to another function. Checking one direction only would miss a
    part that the new start already contains, which a later rebase could bring back unreviewed.
    """
    return _replays_onto(mirror, one, other) and _replays_onto(mirror, other, one)


def own_parents(mirror: Mirror, stack: Stack) -> dict[str, list[str]]:
    """Each own commit's nearest own ancestors, skipping the commits of other pulls in between."""
    own = set(stack.own_commits)
    nearest: dict[str, list[str]] = {}
    for commit, parents in History(mirror.path, stack.base, [stack.head]).parents.items():
        found = (n for p in parents for n in ([p] if p in own else nearest.get(p, [])))
        nearest[commit] = list(dict.fromkeys(found))
    return {commit: parents for commit, parents in nearest.items() if commit in own}


def stack_up_to(mirror: Mirror, stack: Stack, commit: str) -> Stack | Conflict:
    """The stack as it would be if the pull ended at ``commit``, on its current baseline."""
    assert stack.baseline is not None
    if commit == stack.head:
        return stack
    own_layer = stack.layers[-1]
    # The branch may have merged its target after this commit. Merge it here too, so that the
    # target's changes do not count as the commit's.
    merge = merge_commits(mirror, own_layer.merge_base, commit)
    if not merge.clean:
        return Conflict(own_layer, merge.conflicts)
    caught_up = write_commit(mirror, merge.tree, [commit, own_layer.merge_base])
    layer = Layer(own_layer.pull, caught_up, own_layer.merge_base)
    composition = compose(mirror, stack.baseline.commit, [layer])
    if composition.conflict:
        return composition.conflict
    candidate = composition.steps[-1]
    included = History(mirror.path, stack.base, [commit]).parents
    return stack.model_copy(
        update={
            "head": commit,
            "own_commits": tuple(own for own in stack.own_commits if own in included),
            "layers": (*stack.layers[:-1], layer),
            "candidate": candidate,
            "changes": difference(mirror, stack.baseline.tree, candidate.tree).changes,
        }
    )


def diff_start(mirror: Mirror, commit: str) -> Merge:
    """The tree that a commit's diff starts from: its parent's, or git's merge of its parents.

    The diff of a merge commit then shows only what its author changed by hand.
    """
    return merge_all(mirror, [str(id) for id in mirror.commit(commit).parent_ids])[1]


def _replays_onto(mirror: Mirror, change: CommitRange, onto: CommitRange) -> bool:
    merge = apply_change(mirror, onto.start, change.start, change.end)
    return merge.clean and merge.tree == mirror.tree_of(onto.end)
