"""Which commits of a branch are the pull's own, and where its own change starts."""

from collections.abc import Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass

from stackqual.domain.pulls import Pull, Pulls
from stackqual.domain.stack import Layer
from stackqual.git.carried import Neighbours, Overlap
from stackqual.git.history import History, independent
from stackqual.git.landings import Landing
from stackqual.git.merges import apply_change, is_written, merge_all, write_commit
from stackqual.git.mirror import Mirror


@dataclass(frozen=True)
class Share:
    """What a branch holds of another pull."""

    pull: Pull
    commits: frozenset[str]
    """Commits of the branch: the other pull's, or rebased copies of them."""
    is_current: bool
    """The branch holds that pull's current head."""
    taken_over: tuple[str, ...] = ()
    """Own commits that are copies of ones which that pull has dropped."""


@dataclass(frozen=True)
class OwnCommits:
    pull: Pull
    commits: tuple[str, ...]
    """Oldest first."""
    merge_base: str
    prerequisites: tuple[Share, ...]
    """Less the merged ones whose landing commit the branch holds."""
    carried: tuple[Share, ...]
    overlaps: tuple[Overlap, ...]
    inseparable: tuple[str, ...]
    """Commits of other pulls that count as own, as they do not apply without the own ones."""
    stated: bool = False
    """The commits are those of the range that a maintainer stated."""

    @property
    def layer(self) -> Layer:
        return Layer(self.pull.name, self.pull.head, self.merge_base)


class Ownership:
    """Answers for the pulls of one graph on one base, from a single walk of their history."""

    def __init__(
        self,
        mirror: Mirror,
        pulls: Pulls,
        base: str,
        members: Sequence[Pull],
        landings: Mapping[str, Landing],
    ) -> None:
        """``landings`` has the members that were merged, by name."""
        self._mirror, self._landings = mirror, landings
        recorded = {head for member in members for head in member.heads}
        self.history = History(mirror.path, base, list(filter(mirror.has_commit, recorded)))
        unmerged = [member.head for member in members if member.name not in landings]
        self._neighbours = Neighbours(mirror, self.history, pulls, unmerged)

    def own_commits(
        self, pull: Pull, prerequisites: Sequence[Pull], other_base: str | None = None
    ) -> OwnCommits:
        """``prerequisites`` are all that it needs, in order.

        ``other_base`` is the commit of its target, if that is not the graph's.
        """
        own = set(self.history.reach(pull.head))
        if other_base:
            self.history.add([other_base])
            own -= self.history.reach(other_base)
        unlanded = [other for other in prerequisites if not self._holds_landing(pull, other)]
        stated = self._stated(pull, own, unlanded)
        own -= stated or set()
        shares = self._take(own, pull, unlanded)
        carried, overlaps = self._neighbours.of(pull, prerequisites, own)
        # Lowest first, so that each is given only the commits that it added.
        carried.sort(key=lambda other: len(self.history.reach(other.head)))
        carried_shares = self._take(own, pull, carried)
        if stated is not None:
            # What lies below the range and is nobody's stays out, for the audit to find.
            own = stated
            carried_shares = tuple(share for share in carried_shares if share.commits)
        merge_base, inseparable = self._merge_base(pull.head, own)
        if is_written(self._mirror, merge_base):
            self._mirror.pin(merge_base)  # No branch holds it, and the own change starts there.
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

    def own_above(self, pull: Pull, private_base: str) -> OwnCommits:
        """A stacking tool keeps all that is not the pull's own on its base branch.

        Its commits are all named and dated alike, so likeness to another pull's means nothing.
        """
        self.history.add([private_base])
        own = self.history.reach(pull.head) - self.history.reach(private_base)
        merge_base, _ = self._merge_base(pull.head, own)
        if is_written(self._mirror, merge_base):
            self._mirror.pin(merge_base)
        return OwnCommits(pull, self.history.oldest_first(own), merge_base, (), (), (), ())

    def _stated(self, pull: Pull, commits: set[str], others: Sequence[Pull]) -> set[str] | None:
        """The stated range, less what a prerequisite now has. None if none is in force."""
        after = pull.edits.range and pull.edits.range.after
        if not (after and self._mirror.has_commit(after) and self.history.holds(pull.head, after)):
            return None
        return commits - self.history.reach(after, *(other.head for other in others))

    def _holds_landing(self, pull: Pull, other: Pull) -> bool:
        landing = self._landings.get(other.name)
        return landing is not None and self.history.holds(pull.head, landing.commit)

    def _take(self, own: set[str], pull: Pull, others: Sequence[Pull]) -> tuple[Share, ...]:
        """Remove from ``own`` the commits of the other pulls, then the copies of those."""
        reach = self.history.reach(pull.head)
        claims = [self._claim(other, pull) for other in others]
        taken = []
        for claim in claims:
            taken.append(own & claim)
            own -= claim
        dropped = set(self._mirror.patches(reach - own).values())
        moved = set(dropped)
        shares = []
        for other, claim, commits in zip(others, claims, taken, strict=True):
            is_current = other.head in reach or (
                self._mirror.has_commit(other.head) and self.history.holds(pull.head, other.head)
            )
            copies = self._copies(own, claim - reach, moved if is_current else dropped)
            if is_current:
                # These moved up. Dropping them would leave a pull that no rebase can mend.
                shares.append(Share(other, frozenset(commits), is_current, taken_over=copies))
            else:
                own.difference_update(copies)
                shares.append(Share(other, frozenset(commits.union(copies)), is_current))
        return tuple(shares)

    def _copies(
        self, commits: AbstractSet[str], originals: AbstractSet[str], seen: set[str]
    ) -> tuple[str, ...]:
        """One copy per patch: if it comes again, the pull reverted and reapplied it."""
        if not originals:
            return ()
        theirs = set(self._mirror.patches(originals).values())
        copies = []
        for commit, patch in self._mirror.patches(self.history.oldest_first(commits)).items():
            if patch in theirs and patch not in seen:
                seen.add(patch)
                copies.append(commit)
        return tuple(copies)

    def _claim(self, other: Pull, pull: Pull) -> frozenset[str]:
        """The commits of every recorded head of the other pull, less those it had from this."""
        reach = self.history.reach
        claim: frozenset[str] = frozenset()
        for index, head in enumerate(other.heads):
            commits, is_old = reach(head), head != other.head
            if pull.head in commits and (is_old or head != pull.head):
                # Never subtract a descendant.
                commits -= reach(pull.head)
            elif is_old and head in pull.heads:
                # If the other pull was then cut back, it was split and this one took the top.
                if any(later in commits for later in other.heads[index + 1 :]):
                    continue
            elif is_old and not any(head in reach(ours) for ours in pull.heads):
                # It may have stood on this pull before the two were swapped.
                commits -= reach(*(ours for ours in pull.earlier_heads if ours in commits))
            claim |= commits
        return claim

    def _merge_base(self, head: str, own: AbstractSet[str]) -> tuple[str, tuple[str, ...]]:
        """The branch without its own commits, and the commits that would not come apart."""
        if not own:
            return head, ()
        # Another pull's commit may sit above an own one. Starting from it would lose the own one,
        # so start below both and pick it onto there.
        span = set(own)
        for commit in self.history.oldest_first(self.history.reach(head)):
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
        return start, tuple(inseparable)
