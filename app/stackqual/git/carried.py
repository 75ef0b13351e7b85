"""The open pulls that a branch carries, as they are or as rebased copies."""

from collections.abc import Collection, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass

from stackqual.domain.edges import stands_on
from stackqual.domain.pulls import Pull, Pulls
from stackqual.git.history import History
from stackqual.git.mirror import Mirror


@dataclass(frozen=True)
class Overlap:
    """Commits that a branch has in common with a pull that it does not carry."""

    pull: Pull
    commits: frozenset[str]


class Neighbours:
    """The open pulls that some branches may carry, looked up once for a whole stack."""

    def __init__(
        self, mirror: Mirror, history: History, pulls: Pulls, heads: Collection[str]
    ) -> None:
        self._mirror, self._history, self._pulls = mirror, history, pulls
        commits = history.reach(*heads)
        patches = set(mirror.patches(commits).values())
        found = (*pulls.with_head(commits), *pulls.with_tip_patch(patches), *pulls.sharing(commits))
        self._found = sorted({p.name: p for p in found}.values(), key=lambda p: p.number or 0)
        recorded = {head for pull in self._found for head in pull.heads if mirror.has_commit(head)}
        history.add(recorded)
        self._tips = mirror.tip_patches(recorded & history.parents.keys())

    def of(
        self, pull: Pull, prerequisites: Sequence[Pull], unclaimed: AbstractSet[str]
    ) -> tuple[list[Pull], list[Overlap]]:
        """What the pull carries and what it merely overlaps.

        ``unclaimed`` are its commits that no prerequisite accounts for.
        """
        stack = [pull, *prerequisites]
        names = {member.name for member in stack}
        reach = self._history.reach(pull.head)
        patches = self._mirror.patches(unclaimed)
        held = set(patches.values())
        carried, overlaps = [], []
        for other in self._found:
            if other.name in names:
                continue
            ancestors = [head for head in other.heads if head in reach]
            copied = [h for h in other.heads if h not in reach and self._tips.get(h) in held]
            if any(self._is_theirs(head, other, stack) for head in ancestors) or any(
                self._is_copied(head, other, stack, unclaimed) for head in copied
            ):
                carried.append(other)
            elif other.head in (*ancestors, *copied) and not stands_on(other, pull):
                theirs = set(self._mirror.patches(self._history.reach(other.head)).values())
                if common := frozenset(c for c, patch in patches.items() if patch in theirs):
                    overlaps.append(Overlap(other, common))
            elif common := self._forked_from(other, stack, unclaimed):
                overlaps.append(Overlap(other, common))
        return carried, overlaps

    def _forked_from(
        self, other: Pull, stack: Sequence[Pull], unclaimed: AbstractSet[str]
    ) -> frozenset[str]:
        """What the two have in common, if it may be a head of the other that was never seen."""
        theirs = self._history.reach(other.head)
        common = theirs.intersection(unclaimed)
        if not common or not theirs.isdisjoint(stack[0].heads) or stands_on(other, stack[0]):
            return frozenset()
        # What both have from a third pull is that pull's.
        return common - self._history.reach(
            *(h for p in self._found for h in p.heads if h in common)
        )

    def _is_theirs(self, head: str, other: Pull, stack: Sequence[Pull]) -> bool:
        """Not if it was a head of the stack too, or went to a pull that was split off below."""
        reach = self._history.reach
        for member in stack:
            if head in member.heads:
                return False
            if head in reach(member.head) and (
                member.head in reach(other.head)
                or (head != other.head and stands_on(other, member))
            ):
                return False
        return True

    def _is_copied(
        self, head: str, other: Pull, stack: Sequence[Pull], unclaimed: AbstractSet[str]
    ) -> bool:
        """Whether the branch has copies of all that this head added, and more."""
        reach, pull = self._history.reach, stack[0]
        if pull.head in reach(other.head) or stands_on(other, pull):
            return False
        if any(head in member.heads for member in stack):
            return False
        under = [*stack[1:], *self._pulls.with_head(reach(head) - {head})]
        floor = {h for below in under for h in below.heads if h in reach(head)} - set(other.heads)
        theirs = set(self._mirror.patches(reach(head) - reach(*floor)).values())
        return (
            bool(theirs)
            and theirs <= set(self._mirror.patches(reach(pull.head)).values())
            and not theirs.issuperset(self._mirror.patches(unclaimed).values())
        )
