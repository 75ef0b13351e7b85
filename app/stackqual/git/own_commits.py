"""Finds which commits of a branch are the pull's own, and where its own change starts.

The own commits are what remains after subtracting the commits of the target, of the prerequisites
and of any other open pull that the branch *carries*, that is, contains without declaring it.
Rebased copies of those commits are recognised by their patch ids.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass

from stackqual.core.pulls import Pull, Pulls
from stackqual.core.stack import Layer
from stackqual.git.compose import apply_change, is_synthetic, merge_all
from stackqual.git.history import History, independent
from stackqual.git.landings import Landing
from stackqual.git.mirror import Mirror, write_commit

DependsOn = Callable[[Pull, Pull], bool]
"""Whether the first pull declares the second as a prerequisite, or is based on its branch."""


@dataclass(frozen=True)
class Overlap:
    """Commits that a branch has in common with a pull that it does not carry."""

    pull: Pull
    commits: frozenset[str]


@dataclass(frozen=True)
class PullShare:
    """The part of a branch that belongs to another pull."""

    pull: Pull
    commits: frozenset[str]
    """The branch's commits that are the other pull's, or rebased copies of them."""
    is_current: bool
    """Whether the branch contains the other pull's current head."""
    taken_over: tuple[str, ...] = ()
    """The own commits that are copies of commits that the other pull has dropped."""


@dataclass(frozen=True)
class OwnCommits:
    """A pull's own commits, and which pulls the rest of its branch belongs to."""

    pull: Pull
    commits: tuple[str, ...]
    """Oldest first."""
    merge_base: str
    """Where the own change starts: the branch as it would be without the own commits."""
    prerequisites: tuple[PullShare, ...]
    """A merged prerequisite is left out if the branch contains its landing commit."""
    carried: tuple[PullShare, ...]
    overlaps: tuple[Overlap, ...]
    inseparable: tuple[str, ...]
    """Commits of other pulls that count as own, because they do not apply without the own ones."""
    stated: bool = False
    """Whether the commits come from a range that a maintainer stated."""

    @property
    def layer(self) -> Layer:
        return Layer(self.pull.name, self.pull.head, self.merge_base)


class Ownership:
    """Finds the own commits of the pulls in one stack, with a single walk of their history."""

    def __init__(
        self,
        mirror: Mirror,
        pulls: Pulls,
        base: str,
        members: Sequence[Pull],
        landings: Mapping[str, Landing],
        depends_on: DependsOn,
    ) -> None:
        """``landings`` has the landing of each merged member, by the member's name."""
        self._mirror, self._landings = mirror, landings
        recorded = {head for member in members for head in member.heads}
        self.history = History(mirror.path, base, list(filter(mirror.has_commit, recorded)))
        unmerged = [member.head for member in members if member.name not in landings]
        self._open_pulls = _OpenPulls(mirror, self.history, pulls, unmerged, depends_on)

    def own_commits(
        self, pull: Pull, prerequisites: Sequence[Pull], other_base: str | None = None
    ) -> OwnCommits:
        """Find the pull's own commits, given all its direct and indirect prerequisites in order.

        ``other_base`` is the commit of the pull's target, if that differs from the stack's target.
        """
        own = set(self.history.reachable(pull.head))
        if other_base:
            self.history.add([other_base])
            own -= self.history.reachable(other_base)
        unlanded = [other for other in prerequisites if not self._contains_landing(pull, other)]
        stated = self._stated_commits(pull, own, unlanded)
        own -= stated or set()
        shares = self._subtract(own, pull, unlanded)
        carried, overlaps = self._open_pulls.carried_by(pull, prerequisites, own)
        # Start with the lowest pull, so that each is given only the commits that it added.
        carried.sort(key=lambda other: len(self.history.reachable(other.head)))
        carried_shares = self._subtract(own, pull, carried)
        if stated is not None:
            # Commits below the range that belong to no pull stay excluded. The audit reports them.
            own = stated
            carried_shares = tuple(share for share in carried_shares if share.commits)
        merge_base, inseparable = self._merge_base(pull.head, own)
        commits = self.history.oldest_first(own.union(inseparable))
        return OwnCommits(
            pull,
            commits,
            merge_base,
            shares,
            carried_shares,
            tuple(overlaps),
            inseparable,
            stated is not None,
        )

    def own_commits_above(self, pull: Pull, private_base: str) -> OwnCommits:
        """Find the own commits of a pull whose base branch was made by a stacking tool.

        The tool puts everything else on that base branch. Commits are not compared with those of
        other pulls, because the tool gives them all similar messages and dates.
        """
        self.history.add([private_base])
        own = self.history.reachable(pull.head) - self.history.reachable(private_base)
        merge_base, _ = self._merge_base(pull.head, own)
        return OwnCommits(pull, self.history.oldest_first(own), merge_base, (), (), (), ())

    def _stated_commits(
        self, pull: Pull, commits: set[str], others: Sequence[Pull]
    ) -> set[str] | None:
        """The stated range without the prerequisites' commits, or None if no range applies."""
        after = pull.edits.range and pull.edits.range.after
        if not (after and self._mirror.has_commit(after)):
            return None
        if not self.history.has_ancestor(pull.head, after):
            return None
        return commits - self.history.reachable(after, *(other.head for other in others))

    def _contains_landing(self, pull: Pull, other: Pull) -> bool:
        landing = self._landings.get(other.name)
        return landing is not None and self.history.has_ancestor(pull.head, landing.commit)

    def _subtract(self, own: set[str], pull: Pull, others: Sequence[Pull]) -> tuple[PullShare, ...]:
        """Remove from ``own`` the other pulls' commits, and then the copies of those commits."""
        reachable = self.history.reachable(pull.head)
        claims = [self._claimed_by(other, pull) for other in others]
        taken = []
        for claim in claims:
            taken.append(own & claim)
            own -= claim
        dropped = set(self._mirror.patches(reachable - own).values())
        moved = set(dropped)
        shares = []
        for other, claim, commits in zip(others, claims, taken, strict=True):
            is_current = other.head in reachable or (
                self._mirror.has_commit(other.head)
                and self.history.has_ancestor(pull.head, other.head)
            )
            copies = self._copies(own, claim - reachable, moved if is_current else dropped)
            if is_current:
                # These commits moved from the other pull to this one. If they were subtracted, no
                # rebase could fix this pull.
                shares.append(PullShare(other, frozenset(commits), is_current, taken_over=copies))
            else:
                own.difference_update(copies)
                shares.append(PullShare(other, frozenset(commits.union(copies)), is_current))
        return tuple(shares)

    def _copies(
        self, commits: AbstractSet[str], originals: AbstractSet[str], seen: set[str]
    ) -> tuple[str, ...]:
        """The commits that are copies of ``originals``, at most one for each patch id.

        If a patch occurs a second time, the pull itself reverted it and applied it again.
        """
        if not originals:
            return ()
        theirs = set(self._mirror.patches(originals).values())
        copies = []
        for commit, patch in self._mirror.patches(self.history.oldest_first(commits)).items():
            if patch in theirs and patch not in seen:
                seen.add(patch)
                copies.append(commit)
        return tuple(copies)

    def _claimed_by(self, other: Pull, pull: Pull) -> frozenset[str]:
        """The commits of every recorded head of ``other``, except those taken from ``pull``."""
        reachable = self.history.reachable
        claim: frozenset[str] = frozenset()
        for index, head in enumerate(other.heads):
            commits, is_old = reachable(head), head != other.head
            if pull.head in commits and (is_old or head != pull.head):
                # This head is built on the pull, so the pull's commits are not the other's.
                commits -= reachable(pull.head)
            elif is_old and head in pull.heads:
                # If the other pull was later cut back, it was split, and this pull took the top.
                if any(later in commits for later in other.heads[index + 1 :]):
                    continue
            elif is_old and not any(head in reachable(ours) for ours in pull.heads):
                # The other pull may have been built on this one before the two were swapped.
                commits -= reachable(*(ours for ours in pull.earlier_heads if ours in commits))
            claim |= commits
        return claim

    def _merge_base(self, head: str, own: AbstractSet[str]) -> tuple[str, tuple[str, ...]]:
        """The branch without its own commits, and other pulls' commits that cannot be separated."""
        if not own:
            return self._pinned(head), ()
        # Another pull's commit may sit above an own commit. Starting the change there would lose
        # the own commit, so start below both and cherry-pick the other pull's commit.
        span = set(own)
        for commit in self.history.oldest_first(self.history.reachable(head)):
            if not span.isdisjoint(self.history.parents[commit]):
                span.add(commit)
        forks = independent(self._mirror.path, self.history.boundary(span))
        start, _ = merge_all(self._mirror, sorted(forks))
        inseparable = []
        for commit in self.history.oldest_first(span - own):
            parent, *more = self.history.parents[commit]
            if not more and (pick := apply_change(self._mirror, start, parent, commit)).clean:
                start = write_commit(self._mirror, pick.tree, [start])
            else:
                inseparable.append(commit)
        return self._pinned(start), tuple(inseparable)

    def _pinned(self, merge_base: str) -> str:
        """Pin a merge base that stackqual wrote, because no branch contains it."""
        if is_synthetic(self._mirror, merge_base):
            self._mirror.pin(merge_base)
        return merge_base


class _OpenPulls:
    """The open pulls that the given heads may carry, looked up once for a whole stack."""

    def __init__(
        self,
        mirror: Mirror,
        history: History,
        pulls: Pulls,
        heads: Collection[str],
        depends_on: DependsOn,
    ) -> None:
        self._depends_on = depends_on
        self._mirror, self._history, self._pulls = mirror, history, pulls
        commits = history.reachable(*heads)
        patches = set(mirror.patches(commits).values())
        found = (*pulls.with_head(commits), *pulls.with_tip_patch(patches), *pulls.sharing(commits))
        self._candidates = sorted({p.name: p for p in found}.values(), key=lambda p: p.number or 0)
        recorded = {
            head for pull in self._candidates for head in pull.heads if mirror.has_commit(head)
        }
        history.add(recorded)
        self._tip_patches = mirror.tip_patches(recorded & history.parents.keys())

    def carried_by(
        self, pull: Pull, prerequisites: Sequence[Pull], unclaimed: AbstractSet[str]
    ) -> tuple[list[Pull], list[Overlap]]:
        """The other pulls that this pull carries, and those that it only shares commits with.

        ``unclaimed`` are the pull's commits that belong to no prerequisite.
        """
        stack = [pull, *prerequisites]
        names = {member.name for member in stack}
        reachable = self._history.reachable(pull.head)
        patches = self._mirror.patches(unclaimed)
        unclaimed_patches = set(patches.values())
        carried, overlaps = [], []
        for other in self._candidates:
            if other.name in names:
                continue
            ancestors = [head for head in other.heads if head in reachable]
            copied = [
                h
                for h in other.heads
                if h not in reachable and self._tip_patches.get(h) in unclaimed_patches
            ]
            if any(self._belongs_to(head, other, stack) for head in ancestors) or any(
                self._has_copies_of(head, other, stack, unclaimed) for head in copied
            ):
                carried.append(other)
            elif other.head in (*ancestors, *copied) and not self._depends_on(other, pull):
                theirs = set(self._mirror.patches(self._history.reachable(other.head)).values())
                if common := frozenset(c for c, patch in patches.items() if patch in theirs):
                    overlaps.append(Overlap(other, common))
            elif common := self._shared_commits(other, stack, unclaimed):
                overlaps.append(Overlap(other, common))
        return carried, overlaps

    def _shared_commits(
        self, other: Pull, stack: Sequence[Pull], unclaimed: AbstractSet[str]
    ) -> frozenset[str]:
        """The commits that the pull shares with ``other``.

        They count only if they could be an earlier head of ``other`` that was never recorded.
        """
        theirs = self._history.reachable(other.head)
        common = theirs.intersection(unclaimed)
        if not common or not theirs.isdisjoint(stack[0].heads) or self._depends_on(other, stack[0]):
            return frozenset()
        # Commits that both took from a third pull belong to that pull.
        return common - self._history.reachable(
            *(h for p in self._candidates for h in p.heads if h in common)
        )

    def _belongs_to(self, head: str, other: Pull, stack: Sequence[Pull]) -> bool:
        """Whether a recorded head of ``other`` still counts as that pull's work.

        It does not if a pull of the stack had the same head, or if the commit went to a pull that
        was split off below ``other``.
        """
        reachable = self._history.reachable
        for member in stack:
            if head in member.heads:
                return False
            if head in reachable(member.head) and (
                member.head in reachable(other.head)
                or (head != other.head and self._depends_on(other, member))
            ):
                return False
        return True

    def _has_copies_of(
        self, head: str, other: Pull, stack: Sequence[Pull], unclaimed: AbstractSet[str]
    ) -> bool:
        """Whether the branch has copies of all the commits that this head added, and more."""
        reachable, pull = self._history.reachable, stack[0]
        if pull.head in reachable(other.head) or self._depends_on(other, pull):
            return False
        if any(head in member.heads for member in stack):
            return False
        under = [*stack[1:], *self._pulls.with_head(reachable(head) - {head})]
        floor = {h for below in under for h in below.heads if h in reachable(head)}
        floor -= set(other.heads)
        theirs = set(self._mirror.patches(reachable(head) - reachable(*floor)).values())
        return (
            bool(theirs)
            and theirs <= set(self._mirror.patches(reachable(pull.head)).values())
            and not theirs.issuperset(self._mirror.patches(unclaimed).values())
        )
