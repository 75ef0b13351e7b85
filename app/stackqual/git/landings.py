"""Finds whether, and where, the change of a merged or closed pull has landed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from stackqual.core.pulls import Pull, landed_branch
from stackqual.git.compose import apply_change, merge_commits
from stackqual.git.history import History, has_ancestor
from stackqual.git.mirror import Mirror
from stackqual.git.program import git


@dataclass(frozen=True)
class Landing:
    """Where the change of a pull that is no longer open reached the target."""

    commit: str
    """A branch that contains this commit has the pull's change."""
    inferred: bool = False
    """Whether the landing was inferred from the base's content, as no commit records it."""


def landing_in(
    mirror: Mirror, base: str, pull: Pull, *, is_private: bool = False
) -> Landing | None:
    """Where the pull's change landed in ``base``, or None if it did not.

    ``is_private`` means that a stacking tool made the pull's base branch. A merge into that branch,
    which GitHub reports as the pull's merge, does not reach any target.
    """
    for commit in (pull.landing if pull.state == "merged" else None, pull.head):
        if commit and mirror.has_commit(commit) and has_ancestor(mirror.path, base, commit):
            return Landing(commit)
    by_tool = is_private or landed_branch(pull)
    if by_tool and (commit := _landed_by_tool(mirror, base, pull)):
        return Landing(commit)
    # If the pull has a landing commit and the base lacks it, the pull was merged somewhere else.
    merged_elsewhere = pull.state == "merged" and pull.landing and not is_private
    if merged_elsewhere or not mirror.has_commit(pull.head):
        return None
    return _landed_as_copies(mirror, base, pull.head) or _landed_squashed(mirror, base, pull.head)


def merged_into(mirror: Mirror, pull: Pull, below: Pull) -> bool:
    """Whether the pull was merged into the branch of the pull below it."""
    if pull.state != "merged" or not pull.landing or not mirror.has_commit(pull.landing):
        return False
    heads = filter(mirror.has_commit, reversed(below.heads))
    containing_head = next(
        (head for head in heads if has_ancestor(mirror.path, head, pull.landing)), None
    )
    parents = mirror.commit(pull.landing).parent_ids
    if containing_head in (None, below.head) or not parents or not mirror.has_commit(below.head):
        return containing_head is not None
    # The lower branch was rewritten after the merge. If the change applies to it again, the rewrite
    # dropped the change.
    again = apply_change(mirror, below.head, str(parents[0]), pull.landing)
    return not again.clean or again.tree == mirror.tree_of(below.head)


def reverts_of(mirror: Mirror, base: str, pull: Pull, landing: Landing) -> tuple[str, ...]:
    """The base's commits that have git's or GitHub's message for a revert of the pull."""
    undone = "|".join([f"commit {landing.commit}", f"commit {pull.head}", re.escape(pull.name)])
    search = ("--extended-regexp", "--regexp-ignore-case", f"--grep=reverts ({undone})([^0-9]|$)")
    return tuple(
        git(mirror.path, "rev-list", *search, f"{landing.commit}..{base}").decode().split()
    )


def is_undone(mirror: Mirror, base: str, reverts: Sequence[str]) -> bool:
    """Whether the base still lacks what the newest revert removed, so the revert still applies."""
    parents = mirror.commit(reverts[0]).parent_ids
    again = apply_change(mirror, base, reverts[0], str(parents[0]))
    return again.clean and again.tree != mirror.tree_of(base)


def _landed_by_tool(mirror: Mirror, base: str, pull: Pull) -> str | None:
    """The commit whose message names the pull. Stacking tools land a change as such a copy."""
    url = rf"https?://[^/]+/{re.escape(pull.repo)}/pull/{pull.number}"
    named = rf"^Pull[ -]Request(?:[ -]resolved)?: {url}\s*$|\A.*\(#{pull.number}\)$"
    since = [f"^{pull.head}"] if mirror.has_commit(pull.head) else []
    search = ("--extended-regexp", f"--grep=[/#]{pull.number}([^0-9]|$)")
    for commit in git(mirror.path, "rev-list", *search, base, *since).decode().split():
        if re.search(named, mirror.message_of(commit), re.I | re.M):
            return commit
    return None


def _landed_as_copies(mirror: Mirror, base: str, head: str) -> Landing | None:
    # Git finds likely copies cheaply, but it ignores whitespace, so compare the patch ids again.
    marks = ("--cherry-mark", "--right-only", "--topo-order", f"{head}...{base}")
    listing = git(mirror.path, "rev-list", *marks).decode().split()
    copies = mirror.patches([line[1:] for line in listing if line.startswith("=")])
    patches = set(mirror.patches(History(mirror.path, base, [head]).reachable(head)).values())
    if patches and patches <= set(copies.values()):
        return Landing(next(c for c, patch in copies.items() if patch in patches), inferred=True)
    return None


def _landed_squashed(mirror: Mirror, base: str, head: str) -> Landing | None:
    merge = merge_commits(mirror, base, head)
    if merge.clean and merge.tree == mirror.tree_of(base):
        return Landing(base, inferred=True)
    return None
