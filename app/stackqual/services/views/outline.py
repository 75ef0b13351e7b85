"""Sorts pulls into stacks, and each stack from its bottom up."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

Edges = Mapping[str, set[str]]


def stacks(below: Edges) -> list[list[str]]:
    """``below`` has each pull's direct prerequisites, oldest pull first. Newest stack first."""
    age = {pull: number for number, pull in enumerate(below)}
    known = {pull: {p for p in under if p in age and p != pull} for pull, under in below.items()}
    above = defaultdict[str, set[str]](set)
    for pull, under in known.items():
        for prerequisite in under:
            above[prerequisite].add(pull)

    found, seen = [], set[str]()
    for pull in reversed(age):
        members, edge = set[str](), {pull} - seen
        while edge:
            members |= edge
            edge = {other for one in edge for other in known[one] | above[one]} - members
        seen |= members
        if members:
            waiting = {one: set(known[one]) for one in sorted(members, key=age.__getitem__)}
            found.append(list(_in_order(waiting, above, age)))
    return found


def _in_order(waiting: dict[str, set[str]], above: Edges, age: Mapping[str, int]) -> Iterator[str]:
    """Depth first, so that a chain stays together."""
    while waiting:
        todo = [next((pull for pull in waiting if not waiting[pull]), None) or _on_cycle(waiting)]
        del waiting[todo[0]]
        while todo:
            yield (pull := todo.pop())
            resting = [child for child in above[pull] if child in waiting]
            for child in sorted(resting, key=age.__getitem__, reverse=True):
                waiting[child].remove(pull)
                if not waiting[child]:
                    del waiting[child]
                    todo.append(child)


def _on_cycle(waiting: Edges) -> str:
    """A cycle has no bottom, so one of its pulls stands in for one."""
    pull, met = next(iter(waiting)), set[str]()
    while pull not in met:
        met.add(pull)
        pull = min(waiting[pull])
    return pull
