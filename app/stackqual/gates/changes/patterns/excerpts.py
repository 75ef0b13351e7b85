"""Cuts the few hunks that show some edits out of the diff of a part."""

from collections.abc import Iterator, Sequence
from itertools import chain, groupby, zip_longest

from stackqual.core.sources import printable
from stackqual.gates.changes.patterns.edits import (
    Sighting,
    around_difference,
    decoded,
    matching_blocks,
)
from stackqual.gates.changes.patterns.instructions import Code, Syntax, lines_of
from stackqual.gates.changes.programs import Part, PartPair

MOST_LINES = 30
_CONTEXT = 2
_LONGEST_RUN = 12
_WIDTH = 160
_Row = tuple[int | None, int | None]
"""The indexes of a line of the baseline and of its counterpart on the candidate."""


def excerpt(pair: PartPair, sightings: Sequence[Sighting], syntax: Syntax) -> str:
    """A unified diff of the places of the sightings, or else of the first changes."""
    texts = [decoded(part) for part in pair]
    if texts[0] == texts[1]:
        texts = [_heading(part) for part in pair]
    old, new = map(lines_of, texts)
    keys, shapes = [old, new], [old, new]
    if all(part and part.kind == "function" for part in pair):
        # Aligned by shape, an instruction stays beside its counterpart with other registers.
        sides = [Code(text, syntax).line_shapes for text in texts]
        keys = [[shape or ":" for shape in side] for side in sides]
        shapes = [[syntax.shapes[shape] for shape in side] for side in sides]
    rows = list(_rows(*keys))
    changed = [at for at, (a, b) in enumerate(rows) if a is None or b is None or old[a] != new[b]]
    reshaped = [
        at
        for at in changed
        if (a := rows[at][0]) is None or (b := rows[at][1]) is None or keys[0][a] != keys[1][b]
    ]
    found = [_places(sighting, rows, reshaped, shapes) for sighting in sightings[:MOST_LINES]]
    # Each sighting gets its first place before any gets a second.
    places = [at for turn in zip_longest(*chain(*found)) for at in turn if at is not None]
    both = {at for at in changed if None not in rows[at]}
    unbroken = set(reshaped)
    shown: set[int] = set()
    length = 0
    for place in (places or reshaped or changed)[: MOST_LINES * 4]:
        # The first place is always shown, if need be without all of its run.
        for longest in (_LONGEST_RUN, _LONGEST_RUN // 3, 0):
            near = _around(place, unbroken, longest, len(rows))
            cost = len(near - shown) + len((near - shown) & both) + near.isdisjoint(shown)
            if shown or length + cost <= MOST_LINES:
                break
        if length + cost > MOST_LINES:
            break
        shown |= near
        length += cost
    runs = groupby(enumerate(sorted(shown)), lambda entry: entry[1] - entry[0])
    hunks = (_hunk(rows, [at for _, at in run], old, new) for _, run in runs)
    return "".join(f"{line}\n" for hunk in hunks for line in hunk)


def _heading(part: Part | None) -> str:
    """What can differ between two parts with the same body."""
    if not part:
        return ""
    return "".join([f"{part.name}:\n", *(f"{name}: {n}\n" for name, n in part.figures.items())])


def _rows(old: Sequence[str], new: Sequence[str]) -> Iterator[_Row]:
    at_old = at_new = 0
    for a, b, size in matching_blocks(old, new):
        yield from zip_longest(range(at_old, a), range(at_new, b))
        at_old, at_new = a + size, b + size
        yield from zip(range(a, at_old), range(b, at_new), strict=True)


def _places(
    sighting: Sighting, rows: list[_Row], reshaped: list[int], shapes: list[list[str]]
) -> Iterator[list[int]]:
    """For each side, the rows that show the sighting."""
    for side, mark in enumerate((sighting.old, sighting.new)):
        if isinstance(mark, int):
            yield [at for at, row in enumerate(rows) if row[side] == mark]
        elif mark:
            lines = ((at, rows[at][side]) for at in reshaped)
            yield [at for at, line in lines if line is not None and shapes[side][line] == mark]


def _around(place: int, changed: set[int], longest: int, count: int) -> set[int]:
    """The run of changed rows that a place is in, with its context. Half a run would mislead."""
    first = last = place
    while first - 1 in changed and place - first < longest:
        first -= 1
    while last + 1 in changed and last - place < longest:
        last += 1
    return set(range(max(first - _CONTEXT, 0), min(last + _CONTEXT + 1, count)))


def _hunk(rows: list[_Row], span: list[int], old: list[str], new: list[str]) -> Iterator[str]:
    ranges = []
    for side in (0, 1):
        before = sum(row[side] is not None for row in rows[: span[0]])
        count = sum(rows[at][side] is not None for at in span)
        ranges.append(f"{before + bool(count)},{count}")
    yield "@@ -{} +{} @@".format(*ranges)
    added: list[str] = []
    for at in span:
        a, b = rows[at]
        one, other = "" if a is None else old[a], "" if b is None else new[b]
        if None in (a, b) or one != other:
            one, other = around_difference(one, other, _WIDTH)
            yield from [f"-{printable(one)}"] * (a is not None)
            added += [f"+{printable(other)}"] * (b is not None)
        else:
            yield from added
            added = []
            yield f" {printable(around_difference(one, '', _WIDTH)[0])}"
    yield from added
