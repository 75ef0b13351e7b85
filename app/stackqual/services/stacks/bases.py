"""What each base branch is: a target, the head of another pull, or private to a stacking tool."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from urllib.parse import urlsplit

from stackqual.domain.branches import (
    GHSTACK_MARK,
    PrivateBase,
    is_long_lived_name,
    listed_trunk,
    private_base,
)
from stackqual.domain.declarations import listed_with
from stackqual.domain.edges import BaseBranches, Placement, declares
from stackqual.domain.errors import NotFoundError
from stackqual.domain.globs import branch_matcher
from stackqual.domain.pulls import Pull, Pulls, split_name
from stackqual.domain.reasons import Reason
from stackqual.git import wording
from stackqual.git.history import History, holds, merge_bases
from stackqual.git.mirror import Mirror
from stackqual.git.origin import host_in


@dataclass(frozen=True)
class Lookups:
    """What few stacks need to know of their repository. Each is asked only when one does."""

    tip_of: Callable[[str], str]
    """The commit of a branch that need not be a target. It raises ``NotFoundError``."""
    branch_names: Callable[[], Collection[str]] = tuple
    targets_at: Callable[[str], Sequence[str] | None] = lambda commit: None
    """The ``targets`` of the policy that would judge a pull into this commit."""
    pulls_into: Callable[[str], Sequence[Pull]] = lambda branch: ()
    pulls_under: Callable[[str], Sequence[Pull]] = lambda prefix: ()
    """Those whose own branch starts with the prefix."""
    numbers_at: Callable[[str], Sequence[int]] = lambda commit: ()
    """Of the pulls with this head, if the known pulls may not be all."""
    is_issue: Callable[[str], bool] = lambda name: False
    """Whether a name is of this repository, and GitHub keeps no pull's ref for its number."""
    hosts: Collection[str] = ("github.com",)
    """Where the repository's own pulls are."""


def own_hosts(github_url: str, repository_url: str | None) -> set[str]:
    found = urlsplit(github_url.strip()).hostname, host_in(repository_url or "")
    return {host.removeprefix("www.") for host in found if host}


class Bases:
    def __init__(
        self,
        mirror: Mirror,
        pulls: Pulls,
        default_branch: str,
        base_of: Callable[[str], str],
        lookups: Lookups,
        *,
        is_given: bool = False,
    ) -> None:
        """``is_given``: the user has named the target, and it stands for the default branch."""
        self._mirror, self._pulls, self._lookups = mirror, pulls, lookups
        self._default, self._base_of, self._is_given = default_branch, base_of, is_given
        self._targets_at = cache(lookups.targets_at)
        self._placements: dict[str, Placement | None] = {}
        self.branches = BaseBranches(
            pulls,
            default_branch,
            self._outlived,
            self._is_target,
            self.placement,
            is_issue=lambda name: pulls.named(name) is None and lookups.is_issue(name),
        )

    def placement(self, pull: Pull) -> Placement | None:
        """None unless its base branch is private."""
        if pull.name not in self._placements:
            private = private_base(pull, self._default, self._message(pull.head))
            self._placements[pull.name] = self._place(pull, private) if private else None
        return self._placements[pull.name]

    def unplaced(self, pull: Pull) -> Reason | None:
        """Why the branch that the pull seems to merge into may not be where its change lands."""
        chain = self.branches.chain(pull)
        bottom, target = chain[-1], self.branches.target(pull)
        if placed := self.placement(bottom):
            if placed.tip is None:
                return wording.base_unfetched(bottom, placed.private)
            return None if placed.target else wording.target_unclear(bottom, placed.private)
        if self._is_given or target == self._default or is_long_lived_name(target):
            return None
        tip = self._base_of(target)
        if self._is_named(target, tip) or listed_trunk(bottom) == target:
            return None
        if not holds(self._mirror.path, self._tip(self._default) or tip, tip):
            for number in self._lookups.numbers_at(tip):
                if self._pulls.named(name := f"{pull.repo}#{number}") is None:
                    return wording.base_unlisted(bottom, name)
        return self._astray(chain, target, self._covers(tip, target))

    def _astray(self, chain: Sequence[Pull], target: str, is_covered: bool) -> Reason | None:
        """The pulls of one stack have one target. A tool that we do not know gives each its own.

        Out of scope, no gate would run, so there any doubt counts.
        """
        bottom = chain[-1]
        listed = [name for member in chain for name in listed_with(member)]
        written = [
            edge.pull
            for member in chain
            for edge in self.branches.written(member)
            if not (is_covered or member.edits.removes(edge.pull))
        ]
        mates = {
            name: self._pulls.named(name)
            for name in (*listed, *written)
            if name != bottom.name and split_name(name)[0].lower() == bottom.repo.lower()
        }
        agree = {
            name: self.branches.target(mate) == target
            for name, mate in mates.items()
            if mate and (mate.state == "open" or mate.base_branch == target)
        }
        if others := [name for name, agrees in agree.items() if not agrees]:
            return wording.base_astray(bottom, others)
        unknown = [name for name, mate in mates.items() if mate is None]
        above_another = bottom.native_stack and bottom.native_stack.position > 1 and not agree
        lone = (listed or unknown) and not agree and len(chain) == 1
        if not is_covered and (lone or (above_another and not self._has_merged_below(bottom))):
            return wording.base_astray(bottom, unknown)
        return None

    def _has_merged_below(self, pull: Pull) -> bool:
        place = pull.native_stack
        layers = self._pulls.in_native_stack(place.id) if place else ()
        return any(p.state == "merged" and p.base_branch == pull.base_branch for p in layers)

    def _is_target(self, above: Pull, found: Sequence[Pull]) -> bool:
        """Whether a branch stays a target, though these pulls are from it.

        Anyone may open a release pull. Those into its branch must not then be judged elsewhere.
        """
        if above.number is None:  # Which local branches form a stack is settled by their commits.
            return False
        branch = found[0].head_branch
        if any(self._is_named(branch, pull.head) for pull in found):
            return True
        # A pull that was merged into the branch travels on with the release pull.
        if above.state == "merged" or any(declares(above, pull) for pull in found):
            return False
        newest = min(found, key=lambda pull: pull.state != "open")
        return is_long_lived_name(branch) or self._was_in_use(newest)

    def _was_in_use(self, release: Pull) -> bool:
        """A stack grows from the bottom, but a release pull comes after those into its branch."""
        older = [
            pull
            for pull in self._lookups.pulls_into(release.head_branch)
            if (pull.number or 0) < (release.number or 0) and not pull.earlier_bases
        ]
        waiting = [p for p in older if p.state == "open" and not declares(p, release)]
        return (
            len(waiting) > 1
            or any(pull.author != release.author for pull in waiting)
            or any(self._brings(release, pull) for pull in older if pull.state == "merged")
        )

    def _brings(self, release: Pull, merged: Pull) -> bool:
        """Branch names are used again, so it counts only if this very pull takes its change on."""
        mirror, landing = self._mirror, merged.landing
        if not (landing and mirror.has_commit(landing) and mirror.has_commit(release.head)):
            return False
        before = self._tip(self._default)
        if release.state == "merged" and mirror.has_commit(release.landing or ""):
            before = next(map(str, mirror.commit(release.landing or "").parent_ids), None)
        is_old = before and holds(mirror.path, before, landing)
        return not is_old and holds(mirror.path, release.head, landing)

    def _is_named(self, branch: str, commit: str) -> bool:
        """By the policy at that commit, or the default branch's. A star alone names nothing."""
        for holder in (commit, self._tip(self._default)):
            targets = self._targets_at(holder) if holder else None
            named = tuple(pattern for pattern in targets or () if pattern.strip("*/"))
            if named and branch_matcher(named)(branch):
                return True
        return False

    def _covers(self, commit: str, branch: str) -> bool:
        targets = self._targets_at(commit)
        return not targets or branch_matcher(tuple(targets))(branch)

    def _outlived(self, pull: Pull) -> bool:
        """Whether the branch of a pull that is no longer open went on without it."""
        tip = self._tip(pull.head_branch)
        return (
            tip is not None
            and tip not in (*pull.heads, self._tip(self._default))
            and self._mirror.has_commit(pull.head)
            and holds(self._mirror.path, tip, pull.head)
        )

    def _place(self, pull: Pull, private: PrivateBase) -> Placement:
        tip = None
        if pull.state == "open":  # The tool deletes the branch, or moves it, as the pull lands.
            with suppress(NotFoundError):
                tip = self._lookups.tip_of(pull.base_branch)
        if self._is_given:
            target: str | None = self._default
        elif private.target:
            target = private.target if self._tip(private.target) else None
        else:
            target = self._forked_from(tip) if tip else None
        if not (tip and target and self._mirror.has_commit(pull.head)):
            return Placement(private, target, tip)
        return Placement(private, target, tip, self._copied(pull, private, tip, target))

    def _forked_from(self, tip: str) -> str | None:
        """The target that holds most of the branch's history. None if two hold as much."""
        default = self._base_of(self._default)
        ahead = History(self._mirror.path, default, [tip]).parents
        is_covered = self._covers(default, self._default)
        if is_covered and all(GHSTACK_MARK in self._message(commit) for commit in ahead):
            return self._default
        ranks = {self._default: (len(ahead), not is_covered, False)}
        for branch in self._lookups.branch_names():
            if branch not in ranks and (
                is_long_lived_name(branch) or self._is_named(branch, default)
            ):
                with suppress(NotFoundError):
                    commit = self._lookups.tip_of(branch)
                    lacking = len(History(self._mirror.path, commit, [tip]).parents)
                    ranks[branch] = lacking, not self._covers(commit, branch), True
        best = [branch for branch, rank in ranks.items() if rank == min(ranks.values())]
        return best[0] if len(best) == 1 else None

    def _copied(self, pull: Pull, private: PrivateBase, tip: str, target: str) -> Pull | None:
        """The pull that the base branch is a copy of, at its present head or an earlier one."""
        mirror, base = self._mirror, self._base_of(target)
        start = next(iter(merge_bases(mirror.path, tip, pull.head)), None)
        fork = start and next(iter(merge_bases(mirror.path, base, start)), None)
        if not (start and fork) or mirror.tree_of(start) == mirror.tree_of(fork):
            return None
        if private.prefix is None:
            found = self._pulls.with_head([start])
        else:
            near = self._lookups.pulls_under(private.prefix)
            near = [p for p in near if p.state != "closed" and mirror.has_commit(p.head)]
            history = History(mirror.path, base, [other.head for other in near])
            wanted = mirror.tree_of(start)
            found = [p for p in near if wanted in map(mirror.tree_of, _versions(history, p.head))]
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
        if not self._mirror.has_commit(commit):
            return ""
        return self._mirror.commit(commit).raw_message.decode(errors="replace")


def _versions(history: History, head: str) -> Iterator[str]:
    """spr never rewrites a branch: each update is a commit whose first parent is the last."""
    while head in history.parents:
        yield head
        head = next(iter(history.parents[head]), "")
