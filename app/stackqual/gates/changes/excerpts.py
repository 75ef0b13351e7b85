"""Cuts the few hunks that show some edits out of the diff of a part."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, zip_longest

from stackqual.core.sources import printable
from stackqual.gates.changes.edits import (
    Code,
    Sighting,
    around_difference,
    decoded,
    lines_of,
    matching_blocks,
)
from stackqual.gates.changes.instructions import Syntax
from stackqual.gates.changes.programs import PartPair

MOST_LINES = 30
_CONTEXT = 2
_WIDTH = 160
_Row = tuple[int | None, int | None]
"""The indexes of a line of the baseline and of its counterpart on the candidate."""


def excerpt(pair: PartPair, sightings: Sequence[Sighting], syntax: Syntax) -> str:
    """A unified diff of the places of the sightings, or else of the first changes."""
    texts = [decoded(part) for part in pair]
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
    places = [at for one in sightings[:MOST_LINES] for at in _places(one, rows, reshaped, shapes)]
    differs = set(changed)
    shown: set[int] = set()
    length = 0
    for place in places or reshaped or changed:
        near = set(range(max(place - _CONTEXT, 0), min(place + _CONTEXT + 1, len(rows))))
        length += not near & shown
        length += sum(1 + (at in differs and None not in rows[at]) for at in near - shown)
        if length > MOST_LINES:
            break
        shown |= near
    runs = groupby(enumerate(sorted(shown)), lambda entry: entry[1] - entry[0])
    hunks = (_hunk(rows, [at for _, at in run], old, new) for _, run in runs)
    return "".join(f"{line}\n" for hunk in hunks for line in hunk)


def _rows(old: Sequence[str], new: Sequence[str]) -> Iterator[_Row]:
    at_old = at_new = 0
    for a, b, size in matching_blocks(old, new):
        yield from zip_longest(range(at_old, a), range(at_new, b))
        at_old, at_new = a + size, b + size
        yield from zip(range(a, at_old), range(b, at_new), strict=True)


def _places(
    sighting: Sighting, rows: list[_Row], reshaped: list[int], shapes: list[list[str]]
) -> Iterator[int]:
    """The first row that shows the sighting on each side."""
    for side, mark in enumerate((sighting.old, sighting.new)):
        found: Iterable[int] = ()
        if isinstance(mark, int):
            found = (at for at, row in enumerate(rows) if row[side] == mark)
        elif mark:
            lines = ((at, rows[at][side]) for at in reshaped)
            found = (at for at, line in lines if line is not None and shapes[side][line] == mark)
        for at in found:
            yield at
            break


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
