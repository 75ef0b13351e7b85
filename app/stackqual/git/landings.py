"""Whether, and where, the change of a pull that is no longer open has landed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from stackqual.domain.branches import landed_branch
from stackqual.domain.pulls import Pull
from stackqual.git.history import History, holds
from stackqual.git.merges import apply_change, merge_commits
from stackqual.git.mirror import Mirror
from stackqual.git.program import git


@dataclass(frozen=True)
class Landing:
    commit: str
    """A branch that holds this commit has the pull's change from there."""
    inferred: bool = False
    """The pull was closed, but the base has its change."""


def landing_in(
    mirror: Mirror, base: str, pull: Pull, *, is_private: bool = False
) -> Landing | None:
    """``is_private``: a tool made its base branch, so what GitHub calls its merge went nowhere."""
    for commit in (pull.landing if pull.state == "merged" else None, pull.head):
        if commit and mirror.has_commit(commit) and holds(mirror.path, base, commit):
            return Landing(commit)
    by_tool = is_private or landed_branch(pull)
    if by_tool and (commit := _landed_by_tool(mirror, base, pull)):
        return Landing(commit)
    # A landing commit that the base lacks settles it: the pull was merged somewhere else.
    if (pull.state == "merged" and pull.landing and not is_private) or not mirror.has_commit(
        pull.head
    ):
        return None
    return _landed_as_copies(mirror, base, pull.head) or _landed_squashed(mirror, base, pull.head)


def merged_into(mirror: Mirror, pull: Pull, below: Pull) -> bool:
    """Whether the pull was merged into the branch of the pull below it."""
    if pull.state != "merged" or not pull.landing or not mirror.has_commit(pull.landing):
        return False
    heads = filter(mirror.has_commit, reversed(below.heads))
    holder = next((head for head in heads if holds(mirror.path, head, pull.landing)), None)
    parents = mirror.commit(pull.landing).parent_ids
    if holder in (None, below.head) or not parents or not mirror.has_commit(below.head):
        return holder is not None
    # That branch was rewritten since. If the change applies anew, it was dropped on the way.
    again = apply_change(mirror, below.head, str(parents[0]), pull.landing)
    return not again.clean or again.tree == mirror.tree_of(below.head)


def reverts_of(mirror: Mirror, base: str, pull: Pull, landing: Landing) -> tuple[str, ...]:
    """Commits of the base whose message, as git or GitHub writes it, says they undo the pull."""
    undone = "|".join([f"commit {landing.commit}", f"commit {pull.head}", re.escape(pull.name)])
    search = ("--extended-regexp", "--regexp-ignore-case", f"--grep=reverts ({undone})([^0-9]|$)")
    return tuple(
        git(mirror.path, "rev-list", *search, f"{landing.commit}..{base}").decode().split()
    )


def _landed_by_tool(mirror: Mirror, base: str, pull: Pull) -> str | None:
    """Stacking tools push a copy of the change, whose message names the pull."""
    url = rf"https?://[^/]+/{re.escape(pull.repo)}/pull/{pull.number}"
    named = rf"^Pull[ -]Request(?:[ -]resolved)?: {url}\s*$|\A.*\(#{pull.number}\)$"
    since = [f"^{pull.head}"] if mirror.has_commit(pull.head) else []
    search = ("--extended-regexp", f"--grep=[/#]{pull.number}([^0-9]|$)")
    for commit in git(mirror.path, "rev-list", *search, base, *since).decode().split():
        message = mirror.commit(commit).raw_message.decode(errors="replace")
        if re.search(named, message, re.I | re.M):
            return commit
    return None


def is_undone(mirror: Mirror, base: str, reverts: Sequence[str]) -> bool:
    """Whether the base still lacks what the newest of these took out, as it has not landed anew."""
    parents = mirror.commit(reverts[0]).parent_ids
    again = apply_change(mirror, base, reverts[0], str(parents[0]))
    return again.clean and again.tree != mirror.tree_of(base)


def _landed_as_copies(mirror: Mirror, base: str, head: str) -> Landing | None:
    # Git narrows the base's commits down cheaply, but it ignores whitespace, so check again.
    marks = ("--cherry-mark", "--right-only", "--topo-order", f"{head}...{base}")
    listing = git(mirror.path, "rev-list", *marks).decode().split()
    copies = mirror.patches([line[1:] for line in listing if line.startswith("=")])
    wanted = set(mirror.patches(History(mirror.path, base, [head]).reach(head)).values())
    if wanted and wanted <= set(copies.values()):
        return Landing(next(c for c, patch in copies.items() if patch in wanted), inferred=True)
    return None


def _landed_squashed(mirror: Mirror, base: str, head: str) -> Landing | None:
    merge = merge_commits(mirror, base, head)
    if merge.clean and merge.tree == mirror.tree_of(base):
        return Landing(base, inferred=True)
    return None
