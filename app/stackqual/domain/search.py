"""The search for the fewest pulls that make a change build, given a way to try a set of them."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import TypeVar

T = TypeVar("T")


def shrink(enough: Sequence[T], works: Callable[[list[T]], bool]) -> list[T]:
    """A part of ``enough`` that works and from which nothing can go, at log n tries for each.

    All of ``enough`` is known to work, and none of it is known not to.
    """
    needed: list[T] = []
    rest = list(enough)

    def works_with_first(size: int) -> bool:
        return works(rest[:size] + needed)

    # One more after the first is likely enough to search for; a third is worth a try to rule out.
    while rest and not (len(needed) > 1 and works(needed)):
        least = 0 if len(needed) == 1 else 1
        size = bisect_left(range(len(rest)), True, least, key=works_with_first)
        if size == 0:
            break
        needed.insert(0, rest[size - 1])
        rest = rest[: size - 1]
    return needed


def subsets(pool: Sequence[T]) -> Iterator[list[T]]:
    """Smallest first, for when one of the pool breaks the build itself."""
    for size in range(1, len(pool)):
        yield from map(list, combinations(pool, size))
