"""Decides what a base branch is: a target, another pull's head, or private to a stacking tool."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from urllib.parse import urlsplit

from stackqual.core.errors import NotFoundError
from stackqual.core.patterns import branch_matcher
from stackqual.core.pulls import (
    GHSTACK_MARK,
    PrivateBase,
    Pull,
    Pulls,
    is_long_lived_name,
    listed_trunk,
    private_base,
    pull_number,
)
from stackqual.core.reasons import Reason
from stackqual.core.text import split_name
from stackqual.git import audit
from stackqual.git.history import History, first_merge_base, has_ancestor
from stackqual.git.mirror import Mirror
from stackqual.git.remote import host_of_url
from stackqual.stacks.declarations.reader import listed_with
from stackqual.stacks.graph import BaseBranches, Placement, declares


@dataclass(frozen=True)
class Lookups:
    """Callbacks that look things up in the repository. Each is called only if a stack needs it."""

    tip_of: Callable[[str], str]
    """The commit of any branch, whether or not it is a target. It raises ``NotFoundError``."""
    branch_names: Callable[[], Collection[str]] = tuple
    targets_at: Callable[[str], Sequence[str] | None] = lambda commit: None
    """The ``targets`` of the policy that would apply to a pull into this commit."""
    pulls_into: Callable[[str], Sequence[Pull]] = lambda branch: ()
    pulls_under: Callable[[str], Sequence[Pull]] = lambda prefix: ()
    """The pulls whose head branch starts with the prefix."""
    numbers_at: Callable[[str], Sequence[int]] = lambda commit: ()
    """The numbers of the pulls with this head. Needed only if some pulls may be unknown."""
    is_issue: Callable[[str], bool] = lambda name: False
    """See ``is_issue_number``."""
    hosts: Collection[str] = ("github.com",)
    """The hosts that serve the repository's own pulls."""


def own_hosts(github_url: str, repository_url: str | None) -> set[str]:
    found = urlsplit(github_url.strip()).hostname, host_of_url(repository_url or "")
    return {host.removeprefix("www.") for host in found if host}


def is_issue_number(repo: str, pull_refs: Callable[[], Collection[str] | None], name: str) -> bool:
    """Whether the name is in this repository, and GitHub has no pull ref for its number.

    ``pull_refs`` lists the refs under ``refs/pull/``, or returns None if they prove nothing.
    """
    number = pull_number(repo, name)
    refs = pull_refs() if number else None
    return refs is not None and f"{number}/head" not in refs


class Bases:
    """Classifies the base branches of a repository's pulls, using their commits and the policy."""

    def __init__(
        self,
        mirror: Mirror,
        pulls: Pulls,
        default_branch: str,
        base_of: Callable[[str], str],
        lookups: Lookups,
        *,
        is_target_given: bool = False,
    ) -> None:
        """With ``is_target_given``, ``default_branch`` is a target that the user named."""
        self._mirror, self._pulls, self._lookups = mirror, pulls, lookups
        self._default, self._base_of, self._is_target_given = (
            default_branch,
            base_of,
            is_target_given,
        )
        self._targets_at = cache(lookups.targets_at)
        self._placements: dict[str, Placement | None] = {}
        self.branches = BaseBranches(
            pulls,
            default_branch,
            self._branch_continued,
            self._is_target,
            self.placement,
            is_issue=lambda name: pulls.named(name) is None and lookups.is_issue(name),
        )

    def placement(self, pull: Pull) -> Placement | None:
        """Where the pull belongs, or None if its base branch is not private to a stacking tool."""
        if pull.name not in self._placements:
            private = private_base(pull, self._default, self._message(pull.head))
            self._placements[pull.name] = self._place(pull, private) if private else None
        return self._placements[pull.name]

    def unknown_target(self, pull: Pull) -> Reason | None:
        """The reason why the pull's apparent target may not be its real one, or None."""
        chain = self.branches.chain(pull)
        bottom, target = chain[-1], self.branches.target(pull)
        if placed := self.placement(bottom):
            if placed.tip is None:
                return audit.base_unfetched(bottom, placed.private)
            return None if placed.target else audit.target_unclear(bottom, placed.private)
        if self._is_target_given or target == self._default or is_long_lived_name(target):
            return None
        tip = self._base_of(target)
        if self._is_named_target(target, tip) or listed_trunk(bottom) == target:
            return None
        if not has_ancestor(self._mirror.path, self._tip(self._default) or tip, tip):
            for number in self._lookups.numbers_at(tip):
                if self._pulls.named(name := f"{pull.repo}#{number}") is None:
                    return audit.base_unlisted(bottom, name)
        return self._check_stack_target(chain, target, self._is_in_scope(tip, target))

    def _check_stack_target(
        self, chain: Sequence[Pull], target: str, is_in_scope: bool
    ) -> Reason | None:
        """Check that the other pulls of the stack have the same target.

        An unknown stacking tool gives each pull its own base branch, which then looks like a
        target. If that branch is outside the policy's scope, no gate would run, so even a weak sign
        of a stack is then reported.
        """
        bottom = chain[-1]
        listed = [name for member in chain for name in listed_with(member)]
        declared = [
            edge.pull
            for member in chain
            for edge in self.branches.declared_edges(member)
            if not (is_in_scope or member.edits.removes(edge.pull))
        ]
        stack_pulls = {
            name: self._pulls.named(name)
            for name in (*listed, *declared)
            if name != bottom.name and split_name(name)[0].lower() == bottom.repo.lower()
        }
        agree = {
            name: self.branches.target(other) == target
            for name, other in stack_pulls.items()
            if other and (other.state == "open" or other.base_branch == target)
        }
        if others := [name for name, agrees in agree.items() if not agrees]:
            return audit.base_not_a_target(bottom, others)
        unknown = [name for name, other in stack_pulls.items() if other is None]
        above_another = bottom.native_stack and bottom.native_stack.position > 1 and not agree
        lone = (listed or unknown) and not agree and len(chain) == 1
        if not is_in_scope and (lone or (above_another and not self._has_merged_below(bottom))):
            return audit.base_not_a_target(bottom, unknown)
        return None

    def _has_merged_below(self, pull: Pull) -> bool:
        native = pull.native_stack
        layers = self._pulls.in_native_stack(native.id) if native else ()
        return any(p.state == "merged" and p.base_branch == pull.base_branch for p in layers)

    def _is_target(self, above: Pull, found: Sequence[Pull]) -> bool:
        """Whether a branch is a target, although the pulls in ``found`` come from it.

        Anyone can open a release pull from a target branch. That must not cause the pulls into the
        branch to be judged against another target.
        """
        if above.number is None:  # Commits alone decide which local branches form a stack.
            return False
        branch = found[0].head_branch
        if any(self._is_named_target(branch, pull.head) for pull in found):
            return True
        # A pull that was merged into the branch lands as part of the release pull.
        if above.state == "merged" or any(declares(above, pull) for pull in found):
            return False
        newest = min(found, key=lambda pull: pull.state != "open")
        return is_long_lived_name(branch) or self._is_release_pull(newest)

    def _is_release_pull(self, release: Pull) -> bool:
        """Whether other pulls were using this pull's branch as a target before it was opened.

        A stack grows from the bottom, but a release pull comes after the pulls into its branch.
        """
        older = [
            pull
            for pull in self._lookups.pulls_into(release.head_branch)
            if (pull.number or 0) < (release.number or 0) and not pull.earlier_bases
        ]
        waiting = [p for p in older if p.state == "open" and not declares(p, release)]
        return (
            len(waiting) > 1
            or any(pull.author != release.author for pull in waiting)
            or any(self._includes_merged(release, pull) for pull in older if pull.state == "merged")
        )

    def _includes_merged(self, release: Pull, merged: Pull) -> bool:
        """Whether the release pull delivers the merged pull's change.

        The branch's name is not enough to show that, because names are reused.
        """
        mirror, landing = self._mirror, merged.landing
        if not (landing and mirror.has_commit(landing) and mirror.has_commit(release.head)):
            return False
        before = self._tip(self._default)
        if release.state == "merged" and mirror.has_commit(release.landing or ""):
            before = next(map(str, mirror.commit(release.landing or "").parent_ids), None)
        is_old = before and has_ancestor(mirror.path, before, landing)
        return not is_old and has_ancestor(mirror.path, release.head, landing)

    def _is_named_target(self, branch: str, commit: str) -> bool:
        """Whether the policy at the commit, or on the default branch, lists the branch as a target.

        A pattern of only wildcards does not count.
        """
        for policy_commit in (commit, self._tip(self._default)):
            targets = self._targets_at(policy_commit) if policy_commit else None
            named = tuple(pattern for pattern in targets or () if pattern.strip("*/"))
            if named and branch_matcher(named)(branch):
                return True
        return False

    def _is_in_scope(self, commit: str, branch: str) -> bool:
        """Whether the policy at the commit applies to pulls into the branch."""
        targets = self._targets_at(commit)
        return not targets or branch_matcher(tuple(targets))(branch)

    def _branch_continued(self, pull: Pull) -> bool:
        """Whether the branch of a merged or closed pull has received further commits."""
        tip = self._tip(pull.head_branch)
        return (
            tip is not None
            and tip not in (*pull.heads, self._tip(self._default))
            and self._mirror.has_commit(pull.head)
            and has_ancestor(self._mirror.path, tip, pull.head)
        )

    def _place(self, pull: Pull, private: PrivateBase) -> Placement:
        tip = None
        if pull.state == "open":  # The tool deletes or moves the branch when the pull lands.
            with suppress(NotFoundError):
                tip = self._lookups.tip_of(pull.base_branch)
        if self._is_target_given:
            target: str | None = self._default
        elif private.target:
            target = private.target if self._tip(private.target) else None
        else:
            target = self._forked_from(tip) if tip else None
        if not (tip and target and self._mirror.has_commit(pull.head)):
            return Placement(private, target, tip)
        return Placement(private, target, tip, self._pull_copied_by(pull, private, tip, target))

    def _forked_from(self, tip: str) -> str | None:
        """The target that contains most of a private branch's history, or None if two tie."""
        default = self._base_of(self._default)
        ahead = History(self._mirror.path, default, [tip]).parents
        is_in_scope = self._is_in_scope(default, self._default)
        if is_in_scope and all(GHSTACK_MARK in self._message(commit) for commit in ahead):
            return self._default
        ranks = {self._default: (len(ahead), not is_in_scope, False)}
        for branch in self._lookups.branch_names():
            if branch not in ranks and (
                is_long_lived_name(branch) or self._is_named_target(branch, default)
            ):
                with suppress(NotFoundError):
                    commit = self._lookups.tip_of(branch)
                    missing = len(History(self._mirror.path, commit, [tip]).parents)
                    ranks[branch] = missing, not self._is_in_scope(commit, branch), True
        best = [branch for branch, rank in ranks.items() if rank == min(ranks.values())]
        return best[0] if len(best) == 1 else None

    def _pull_copied_by(
        self, pull: Pull, private: PrivateBase, tip: str, target: str
    ) -> Pull | None:
        """The pull that the base branch is a copy of, at its current head or an earlier one."""
        mirror, base = self._mirror, self._base_of(target)
        start = first_merge_base(mirror.path, tip, pull.head)
        fork = start and first_merge_base(mirror.path, base, start)
        if not (start and fork) or mirror.tree_of(start) == mirror.tree_of(fork):
            return None
        if private.prefix is None:
            found = self._pulls.with_head([start])
        else:
            siblings = self._lookups.pulls_under(private.prefix)
            siblings = [p for p in siblings if p.state != "closed" and mirror.has_commit(p.head)]
            history = History(mirror.path, base, [other.head for other in siblings])
            tree = mirror.tree_of(start)
            found = [p for p in siblings if tree in map(mirror.tree_of, _versions(history, p.head))]
        return min(
            (other for other in found if other.name != pull.name and not other.from_fork),
            key=lambda other: (other.state != "open", other.number or 0),
            default=None,
        )

    def _tip(self, branch: str) -> str | None:
        with suppress(NotFoundError):
            return self._base_of(branch)
        return None

    def _message(self, commit: str) -> str:
        return self._mirror.message_of(commit) if self._mirror.has_commit(commit) else ""


def _versions(history: History, head: str) -> Iterator[str]:
    """Yield each version of an spr branch. An update is a commit on top of the previous version."""
    while head in history.parents:
        yield head
        head = next(iter(history.parents[head]), "")
