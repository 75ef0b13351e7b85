"""Sorts pulls into stacks, and lays each stack out as a tree with its bottom first."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

Guide = Literal["blank", "through", "fork", "last_fork"]
Edges = Mapping[str, set[str]]


@dataclass(frozen=True)
class Place:
    pull: str
    guides: tuple[Guide, ...]
    """The lines to its left. Only a fork indents, so a long chain stays in one column."""
    follows: bool
    """It rests on the pull in the row before, and in the same column."""
    carries: bool
    """The pull in the next row rests on it."""


def stacks(below: Edges) -> list[list[Place]]:
    """``below`` has each pull's direct prerequisites, oldest pull first. Newest stack first."""
    age = {pull: number for number, pull in enumerate(below)}
    known = {pull: (under & age.keys()) - {pull} for pull, under in below.items()}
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
            found.append(list(_places(waiting, above, age)))
    return found


def _places(waiting: dict[str, set[str]], above: Edges, age: Mapping[str, int]) -> Iterator[Place]:
    """A pull hangs from the last of its prerequisites to be placed, so it comes after them all."""
    while waiting:
        # A cycle has no bottom, so its oldest pull stands in for one.
        bottom = min(waiting, key=lambda pull: bool(waiting[pull]))
        del waiting[bottom]
        todo: list[tuple[str, tuple[Guide, ...], bool]] = [(bottom, (), False)]
        while todo:
            pull, guides, follows = todo.pop()
            resting = sorted(above[pull] & waiting.keys(), key=age.__getitem__)
            for child in resting:
                waiting[child].remove(pull)
            children = [child for child in resting if not waiting[child]]
            yield Place(pull, guides, follows, bool(children))

            lines = tuple(_BENEATH[guide] for guide in guides)
            for child in reversed(children):
                del waiting[child]
                fork: Guide = "last_fork" if child == children[-1] else "fork"
                alone = len(children) == 1
                todo.append((child, lines if alone else (*lines, fork), alone))


_BENEATH: dict[Guide, Guide] = {
    "blank": "blank",
    "through": "through",
    "fork": "through",
    "last_fork": "blank",
}
