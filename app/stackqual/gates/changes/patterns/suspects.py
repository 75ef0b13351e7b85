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
_USUAL = 20
"""How many functions must gain an instruction for it to be the usual one."""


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

    def add(self, change: int, findings: Findings, syntax: Syntax) -> None:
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

    def weights(self) -> Iterator[tuple[Edit, float]]:
        return ((edit, hint.weight) for edit, hint in self._hints.items())

    def __iter__(self) -> Iterator[Suspect]:
        for edit, hint in self._hints.items():
            yield Suspect(edit, hint.change, hint.evidence)
        for syntax, gains in self._gains.items():
            yield from _deviations(syntax, gains)


def _deviations(syntax: Syntax, gains: dict[Gain, list[int]]) -> Iterator[Suspect]:
    parse = syntax.instructions
    after: Counter[tuple[str, str]] = Counter()
    before: Counter[tuple[str, str]] = Counter()
    for (previous, shape, following), (count, _) in gains.items():
        after[previous, shape] += count
        before[following, shape] += count
    usual: dict[tuple[int, str, int], tuple[int, str]] = {}
    for side, counts in enumerate((after, before)):
        for (neighbour, shape), count in counts.items():
            for likeness in parse[shape].likenesses if count >= _USUAL else ():
                key = side, neighbour, likeness
                usual[key] = max(usual.get(key, (0, "")), (count, shape))
    neighbours = {neighbour for _, neighbour, _ in usual}
    for gain, (count, change) in gains.items():
        previous, shape, following = gain
        if count > 1 or not (previous in neighbours or following in neighbours):
            continue
        _, expected = max(
            usual.get((side, neighbour, likeness), (0, ""))
            for side, neighbour in enumerate((previous, following))
            for likeness in parse[shape].likenesses
        )
        if expected and expected != shape:
            odds = (after[previous, expected] + 1) / after[previous, shape]
            odds *= (before[following, expected] + 1) / before[following, shape]
            instead = replacement(parse[expected], parse[shape])
            edit = Edit(instead.kind, f"Unlike the same change elsewhere: {instead.title}")
            evidence = min(1 + math.log2(odds) / 2, 9.0)
            evidence -= 2.5 * (parse[expected].family != parse[shape].family)
            yield Suspect(edit, change, evidence, gain)
