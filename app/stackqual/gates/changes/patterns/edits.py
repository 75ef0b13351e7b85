"""What can happen to a function or to another part of an output, and how lines are aligned."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress
from operator import ne
from typing import NamedTuple

from stackqual.core.changes import PatternKind
from stackqual.gates.changes.programs import Part

GAINS, LOSES = "Gains ", "Loses "
_WINDOW = 2048
_TITLE_WORDS = 60


class Edit(NamedTuple):
    """One thing that can happen to a part."""

    kind: PatternKind
    title: str
    family: str = ""
    """The title under which it may be listed together with similar edits."""
    label: str = ""
    """What it happened to, such as an opcode. This stands for it in the family's title."""


class Sighting(NamedTuple):
    """Where a part shows an edit."""

    evidence: float = 0.0
    """How much the place looks like a mistake. It is 0 unless one line replaced another."""
    old: int | str | None = None
    """The index of a line, or the shape of some lines, on the baseline."""
    new: int | str | None = None
    detail: str = ""
    """A more exact title, which a pattern takes if it fits all of its functions."""


Edits = dict[Edit, Sighting]
ANYWHERE = Sighting()
Gain = tuple[str, str, str]
"""The shape of a new instruction, between the shapes that run before and after it."""


@dataclass(slots=True)
class Findings:
    """What happened to one part."""

    edits: Edits = field(default_factory=dict)
    identity: int | None = None
    """Equal for the copies of one function, whatever their registers and labels."""
    hints: Edits = field(default_factory=dict)
    """Replacements with too little evidence to stand for the gains and losses that they explain."""
    gained: dict[Gain, int] = field(default_factory=dict)
    """The line of each new instruction."""
    shapes: Sequence[str] = ()
    """The instructions on the baseline."""


def decoded(part: Part | None) -> str:
    return part.body.decode(errors="surrogateescape") if part else ""


def matching_blocks(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int, int]]:
    """The runs of equal lines, as two starts and a length. The last is empty and at the ends.

    Long sequences are aligned one window at a time, which keeps the cost linear.
    """
    from rapidfuzz.distance import Indel  # It is slow to import.

    blocks = []
    at_old = at_new = 0
    while at_old < len(old) and at_new < len(new):
        window = old[at_old : at_old + _WINDOW], new[at_new : at_new + _WINDOW]
        found = [(b.a, b.b, b.size) for b in Indel.editops(*window).as_matching_blocks() if b.size]
        last = at_old + _WINDOW >= len(old) and at_new + _WINDOW >= len(new)
        if not last:
            # What matches late in a window may match better in the next.
            found = [block for block in found if min(block[:2]) < _WINDOW // 2]
        blocks += [(at_old + a, at_new + b, size) for a, b, size in found]
        if last:
            break
        a, b, size = found[-1] if found else (0, 0, 0)
        short = max(a, b) + size < _WINDOW // 4
        at_old += _WINDOW // 2 if short else a + size
        at_new += _WINDOW // 2 if short else b + size
    return [*blocks, (len(old), len(new), 0)]


def gaps(blocks: list[tuple[int, int, int]]) -> Iterator[tuple[range, range]]:
    old = new = 0
    for a, b, size in blocks:
        if a > old or b > new:
            yield range(old, a), range(new, b)
        old, new = a + size, b + size


def short(text: str) -> str:
    """Cut a long text in the middle, since mangled names differ at either end."""
    half = _TITLE_WORDS // 2
    return text if len(text) <= _TITLE_WORDS else f"{text[:half]}…{text[-half:]}"


def differing(old: Sequence[str], new: Sequence[str]) -> tuple[list[str], list[str]]:
    """What is left of two sequences without their common start and end."""
    most = min(len(old), len(new))
    start = next(compress(range(most), map(ne, old, new)), most)
    ends = map(ne, reversed(old), reversed(new))
    end = next(compress(range(most - start), ends), most - start)
    return list(old[start : len(old) - end]), list(new[start : len(new) - end])


def around_difference(old: str, new: str, most: int) -> tuple[str, str]:
    """Cut two lines to about ``most`` characters, around the first place where they differ."""
    if len(old) <= most and len(new) <= most:
        return old, new
    shorter = min(len(old), len(new))
    start = max(next(compress(range(shorter), map(ne, old, new)), shorter) - most // 3, 0)
    one, other = (
        "…" * bool(start) + line[start : start + most] + "…" * (len(line) > start + most)
        for line in (old, new)
    )
    return one, other
