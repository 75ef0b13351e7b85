"""Keeps the weaker signs of a mistake, which mean something only once all changes are known.

A hint is a replacement that the code around it does not confirm. A deviation is a new instruction
that is nearly what many other functions gained at such a place, as when one of a thousand new
checks tests the wrong condition.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from stackqual.gates.changes.patterns.code_edits import replacement
from stackqual.gates.changes.patterns.edits import Edit, Findings, Gain
from stackqual.gates.changes.patterns.instructions import Syntax

_MOST_KEPT = 60_000
_SAMPLE = 20_000
"""How many instructions are counted, one in eight, to learn which opcodes are common."""
_USUAL = 20
"""How many functions must gain an instruction for it to be the usual one."""
_LEAST_DEVIATION = 2.0
_Place = tuple[int, str, int]
"""After (0) or before (1) a neighbouring shape, and a likeness of what is gained there."""


class Suspect(NamedTuple):
    edit: Edit
    change: int
    evidence: float
    gain: Gain | None = None
    """The new instruction, if this is a deviation."""


@dataclass(slots=True)
class _Hint:
    change: int
    evidence: float
    """The best evidence, which is that of ``change``."""
    weight: float = 0.0


def weight_of(evidence: float) -> float:
    """How much a sighting counts towards making its edit a usual one."""
    return 2**evidence


class Suspects:
    def __init__(self) -> None:
        self._hints: dict[Edit, _Hint] = {}
        self._gains: defaultdict[Syntax, dict[Gain, list[int]]] = defaultdict(dict)
        """How many functions have each gain, and the first of them."""
        self._seen: set[int | None] = set()
        self._opcodes: Counter[str] = Counter()
        self._sampled = 0

    def add(self, change: int, findings: Findings, syntax: Syntax) -> None:
        if sample := findings.shapes[change % 8 :: 8][: _SAMPLE - self._sampled]:
            self._sampled += len(sample)
            self._opcodes.update(syntax.instructions[shape].opcode for shape in sample)
        if not (findings.hints or findings.gained) or findings.identity in self._seen:
            return
        self._seen.add(findings.identity)
        for edit, (evidence, *_) in findings.hints.items():
            hint = self._hints.setdefault(edit, _Hint(change, evidence))
            hint.weight += weight_of(evidence)
            if evidence > hint.evidence:
                hint.change, hint.evidence = change, evidence
        if len(self._hints) > _MOST_KEPT:
            best = sorted(self._hints.items(), key=lambda entry: -entry[1].evidence)
            self._hints = dict(best[: _MOST_KEPT // 2])
        gains = self._gains[syntax]
        for gain in findings.gained:
            if known := gains.get(gain):
                known[0] += 1
            elif len(gains) < _MOST_KEPT:
                gains[gain] = [1, change]

    def share_of(self, opcode: str) -> float:
        """The share of the baseline's instructions that have an opcode."""
        return self._opcodes[opcode] / max(self._sampled, 1)

    def weights(self) -> Iterator[tuple[Edit, float]]:
        return ((edit, hint.weight) for edit, hint in self._hints.items())

    def __iter__(self) -> Iterator[Suspect]:
        for edit, hint in self._hints.items():
            yield Suspect(edit, hint.change, hint.evidence)
        for syntax, gains in self._gains.items():
            yield from _deviations(syntax, gains)


def _deviations(syntax: Syntax, gains: dict[Gain, list[int]]) -> Iterator[Suspect]:
    parse = syntax.instructions
    usual = _usual_gains(syntax, gains)
    neighbours = {neighbour for _, neighbour, _ in usual}
    oddities = Counter(change for count, change in gains.values() if count == 1)
    for gain, (count, change) in gains.items():
        previous, shape, following = gain
        if count > 1 or not (previous in neighbours or following in neighbours):
            continue
        support: defaultdict[str, float] = defaultdict(float)
        for side, neighbour in enumerate((previous, following)):
            for likeness in parse[shape].likenesses:
                odds, expected = usual.get((side, neighbour, likeness), (1.0, shape))
                support[expected] += math.log2(odds)
        expected = max(support, key=support.__getitem__)
        if expected != shape:
            instead = replacement(parse[expected], parse[shape])
            edit = Edit(instead.kind, f"Unlike the same change elsewhere: {instead.title}")
            # In a function with many gains that no other has, any one of them means little.
            evidence = min(2 + support[expected] / 2, 10.0) - math.log2(oddities[change])
            evidence -= 2.5 * (parse[expected].family != parse[shape].family)
            if evidence >= _LEAST_DEVIATION:
                yield Suspect(edit, change, evidence, gain)


def _usual_gains(syntax: Syntax, gains: dict[Gain, list[int]]) -> dict[_Place, tuple[float, str]]:
    """The shape that most functions gain at a place, and its odds against all others like it."""
    parse = syntax.instructions
    beside: Counter[tuple[int, str, str]] = Counter()
    for (previous, shape, following), (count, _) in gains.items():
        beside[0, previous, shape] += count
        beside[1, following, shape] += count
    busy = {neighbour for (_, neighbour, _), count in beside.items() if count >= _USUAL}
    places: defaultdict[_Place, dict[str, int]] = defaultdict(dict)
    for (side, neighbour, shape), count in beside.items():
        for likeness in parse[shape].likenesses if neighbour in busy else ():
            places[side, neighbour, likeness][shape] = count
    usual = {}
    for place, counts in places.items():
        shape = max(counts, key=counts.__getitem__)
        others = sum(counts.values()) - counts[shape]
        if counts[shape] >= _USUAL and 0 < others < counts[shape]:
            usual[place] = counts[shape] / others, shape
    return usual
