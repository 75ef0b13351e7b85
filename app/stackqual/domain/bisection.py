"""The search for a commit that fails while its parents do not, in a history with merges."""

from collections.abc import Callable, Iterator, Mapping, Sequence

Parents = Mapping[str, Sequence[str]]
"""Every commit comes after its parents, and only those of the search are named."""


def suspects(parents: Parents, bad: str, fails: Callable[[str], bool | None]) -> list[str]:
    """The commit to blame, or those that cannot be told apart, oldest first.

    ``bad`` is known to fail, and what lies below all the commits is known not to.
    ``fails`` gives None for a commit that cannot be tried. It is asked of each at most once.
    """
    bit = {commit: 1 << index for index, commit in enumerate(parents)}
    reach: dict[str, int] = {}
    for commit, above in parents.items():
        reach[commit] = bit[commit]
        for parent in above:
            reach[commit] |= reach[parent]
    known: dict[str, bool | None] = {bad: True}

    def nearest_tried(commit: str) -> Iterator[str]:
        """Its parents, or what lies under those that cannot be tried."""
        wanted = set(parents[commit])
        for other in reversed(list(parents)):
            if other in wanted:
                if known.get(other, False) is not None:
                    yield other
                elif left & bit[other]:
                    wanted.update(parents[other])

    while True:
        left = reach[bad]
        for commit, failed in known.items():
            if failed is False and reach[bad] & bit[commit]:
                left &= ~reach[commit]
        untried = [commit for commit in parents if left & bit[commit] and commit not in known]
        # A failure may come and go, so a parent is not taken to work because a later commit does.
        untried = untried or [commit for commit in nearest_tried(bad) if commit not in known]
        if not untried:
            return [commit for commit in parents if left & bit[commit]]
        size = left.bit_count()
        middle = min(untried, key=lambda c: abs(size - 2 * (reach[c] & left).bit_count()))
        known[middle] = fails(middle)
        if known[middle]:
            bad = middle
