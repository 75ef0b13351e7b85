"""Finds how each function's metrics moved, and adds them up on both sides."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from heapq import heappush, heappushpop
from itertools import groupby, pairwise
from math import fsum, inf, isfinite, nan
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator

from stackqual.core.changes import Bin, ChangedItem, FunctionChange, Metric
from stackqual.core.patterns import MULTILINE, Searcher
from stackqual.core.policy_fields import Regex
from stackqual.core.records import digest
from stackqual.core.text import cut
from stackqual.gates.changes.programs import Part, PartPair, Program

OF_ALL_CODE = ("instructions", "code_size")
SPILLS = ("vgpr_spills", "sgpr_spills")
OCCUPANCY = "occupancy"
BUILT_IN = (*SPILLS, OCCUPANCY, "scratch", *OF_ALL_CODE, "vgprs", "agprs", "sgprs", "lds")
"""The built-in metrics, in the order in which reports show them."""
_USUALLY_ZERO = (*SPILLS, "scratch")
"""A new function that has any of these makes things worse. It may have any other metric."""
_PEAKS = ("scratch", "vgprs", "agprs", "sgprs", "lds")
_PIECE = re.compile(r"\.(?:cold|part|isra|constprop|specialized)(?:\.\d+)?(?=\.|$)")
"""The suffix of a part that a compiler splits off a function, or of a copy that it specialises."""
_LARGEST_FIGURE = 1e18
_LISTED = 10
_EDGES = (-50, -20, -10, -5, -2, 0, 2, 5, 10, 20, 50)
"""The percentages between the bins of a metric's distribution."""

Figures = Mapping[str, float | None]
"""The metrics that regexes found, by name. None means that a match was not a number."""


def _one_group(pattern: str) -> str:
    if Searcher(pattern.encode()).groups != 1:
        raise ValueError(r"needs exactly one group, around the number, as in 'cycles: (\d+)'")
    return pattern


MetricRegex = Annotated[Regex, AfterValidator(_one_group)]


class Move(NamedTuple):
    """How one metric of one function changed."""

    metric: str
    function: str
    before: float
    after: float

    @property
    def amount(self) -> float:
        return abs(self.after - self.before)

    @property
    def is_hurt(self) -> bool:
        return self.after < self.before if self.metric == OCCUPANCY else self.after > self.before

    def __str__(self) -> str:
        of = f" of {cut(self.function, 100)}" if self.function else ""
        return f"{self.metric}{of} went from {_number(self.before):,} to {_number(self.after):,}"


class Cost(NamedTuple):
    """A kernel that got worse in a way that gets a note."""

    item: int
    metric: str
    message: str


@dataclass
class OutputFigures:
    """The figures of two outputs, by function. A figure that is not a number is NaN."""

    both: list[tuple[str, dict[str, float], dict[str, float]]] = field(default_factory=list)
    removed: dict[str, dict[str, float]] = field(default_factory=dict)
    added: dict[str, dict[str, float]] = field(default_factory=dict)

    @classmethod
    def of(cls, pairs: Sequence[PartPair]) -> Self:
        """A function counts together with its pieces, since code moves freely between them."""
        wholes: dict[str, tuple[list[Part], list[Part]]] = {}
        for old, new in pairs:
            if (part := new or old) and (part.figures or (old and old.figures)):
                name = _PIECE.sub("", part.name) if "." in part.name else part.name
                for pieces, piece in zip(
                    wholes.setdefault(name, ([], [])), (old, new), strict=True
                ):
                    pieces += [piece] if piece else []
        figures = cls()
        for name, (before, after) in wholes.items():
            name = after[0].name if len(after) == 1 else name
            if before and after:
                figures.both.append((name, _together(before), _together(after)))
            else:
                (figures.added if after else figures.removed)[name] = _together(before or after)
        return figures

    def every_function(self) -> Iterator[dict[str, float]]:
        for _, old, new in self.both:
            yield from (old, new)
        yield from (*self.removed.values(), *self.added.values())

    def moves(self) -> list[Move]:
        """The metrics that changed. One of the policy's own counts as 0 where it has no match."""
        moves = [
            Move(name, function, old.get(name, 0), new.get(name, 0))
            for function, old, new in self.both
            if old != new
            for name in old | new
            if name not in BUILT_IN or (name in old and name in new)
        ]
        for name in _USUALLY_ZERO if self.removed or self.added else ():
            gone = [Move(name, f, one[name], 0) for f, one in self.removed.items() if one.get(name)]
            new = [Move(name, f, 0, one[name]) for f, one in self.added.items() if one.get(name)]
            if not (gone and new):  # Otherwise they may be the same functions, renamed.
                moves += gone + new
        return [move for move in moves if move.amount > 0]


class MetricRegexes:
    """Finds the policy's own metrics in logs and outputs."""

    def __init__(self, regexes: Mapping[str, str]) -> None:
        self._searchers = {
            name: Searcher(regex.encode(), MULTILINE) for name, regex in regexes.items()
        }

    def in_log(self, log: bytes) -> Figures:
        """The sum of each metric's matches."""
        sums = {name: fsum(value for _, value in found) for name, found in self._matches(log)}
        return {name: value if isfinite(value) else None for name, value in sums.items()}

    def digests(self, text: bytes) -> dict[str, str]:
        """For each metric, a short digest of its values in the order of the text."""
        return {name: digest([v for _, v in found])[:16] for name, found in self._matches(text)}

    def add_to(self, program: Program, text: bytes) -> None:
        """Add each match to the function that starts last before it, or else to the first part."""
        parts = [part for part in program.parts if part.kind == "function"] or program.parts[:1]
        offsets = [part.offset for part in parts]
        for name, found in self._matches(text) if parts else ():
            for at, some in groupby(found, lambda one: max(bisect_right(offsets, one[0]) - 1, 0)):
                parts[at].figures[name] = fsum(value for _, value in some)

    def _matches(self, text: bytes) -> Iterator[tuple[str, list[tuple[int, float]]]]:
        for name, searcher in self._searchers.items():
            if found := searcher.captures(text):
                yield name, [(offset, _figure(number)) for offset, number in found]


@dataclass
class _Sums:
    """The running figures of one metric."""

    baseline: float = 0
    candidate: float = 0
    functions: int = 0
    affected: list[float] = field(default_factory=lambda: [0, 0])
    counts: Counter[bool] = field(default_factory=Counter)
    """How many functions were hurt (true) and helped (false)."""
    amounts: dict[bool, float] = field(default_factory=lambda: {True: 0, False: 0})
    largest: dict[bool, list[tuple[float, int, str, float, float]]] = field(
        default_factory=lambda: {True: [], False: []}
    )
    bins: Counter[int] = field(default_factory=Counter)


class MetricTally:
    """Collects the metrics of one gate's outputs. Items are known by their numbers."""

    def __init__(self) -> None:
        self._sums: dict[str, _Sums] = defaultdict(_Sums)
        self.spilling: list[Cost] = []
        self.less_occupancy: list[Cost] = []

    def add_steady(self, figures: Mapping[str, float], copies: int = 1) -> None:
        """Add the figures of a function that is the same on both sides."""
        self._add_totals(figures, figures, copies)

    def add(self, items: Sequence[int], figures: OutputFigures, moves: Sequence[Move]) -> None:
        """Add the figures of two outputs. ``items`` are all the items that have these outputs."""
        for _, old, new in figures.both:
            self._add_totals(old, new, len(items))
        for old in figures.removed.values():
            self._add_totals(old, {}, len(items))
        for new in figures.added.values():
            self._add_totals({}, new, len(items))
        for move in moves:
            self._count(items, move)
        hurt = [move for move in moves if move.is_hurt]
        # A kernel counts once, even if it starts to spill both kinds of register.
        spills = {m.function: m for m in reversed(hurt) if m.metric in SPILLS and not m.before}
        falls = [move for move in hurt if move.metric == OCCUPANCY]
        for costs, some in ((self.spilling, spills.values()), (self.less_occupancy, falls)):
            costs += [Cost(item, move.metric, str(move)) for move in some for item in items]

    def has(self, metric: str) -> bool:
        """Whether any output or log of the candidate has this metric."""
        return metric in self._sums and bool(self._sums[metric].functions)

    def metrics(self, items: Sequence[ChangedItem], limits: Mapping[str, object]) -> list[Metric]:
        """Every metric that either side has. ``items`` gives each item's name by its number."""
        order = {name: rank for rank, name in enumerate(BUILT_IN)}
        return [
            self._metric(name, items, str(limits[name]) if name in limits else None)
            for name in sorted(self._sums, key=lambda name: (order.get(name, len(order)), name))
        ]

    def _add_totals(self, old: Mapping[str, float], new: Mapping[str, float], copies: int) -> None:
        for name, value in old.items():
            if isfinite(value):
                self._sums[name].baseline += value * copies
        for name, value in new.items():
            if isfinite(value):
                sums = self._sums[name]
                sums.candidate += value * copies
                sums.functions += copies

    def _count(self, items: Sequence[int], move: Move) -> None:
        name, function, before, after = move
        sums, copies, amount, is_hurt = self._sums[name], len(items), move.amount, move.is_hurt
        sums.affected[0] += before * copies
        sums.affected[1] += after * copies
        sums.counts[is_hurt] += copies
        sums.amounts[is_hurt] += amount * copies
        percent = 100 * (after - before) / abs(before) if before else (after - before) * inf
        sums.bins[bisect_left(_EDGES, percent)] += copies
        largest = sums.largest[is_hurt]
        for item in items[:_LISTED]:
            add = heappush if len(largest) < _LISTED else heappushpop
            add(largest, (amount, -item, function, before, after))

    def _metric(self, name: str, items: Sequence[ChangedItem], limit: str | None) -> Metric:
        sums = self._sums[name]
        worst, best = (
            tuple(
                FunctionChange(
                    **dict(items[-item]),
                    function=function,
                    baseline=_number(before),
                    candidate=_number(after),
                )
                for _, item, function, before, after in sorted(sums.largest[is_hurt], reverse=True)
            )
            for is_hurt in (True, False)
        )
        bins = (
            Bin(
                label=_label(low, high),
                count=sums.bins[n],
                hurt=(high > 0) != (name == OCCUPANCY),
            )
            for n, (low, high) in enumerate(pairwise((-inf, *_EDGES, inf)))
        )
        return Metric(
            name=name,
            baseline=_number(sums.baseline),
            candidate=_number(sums.candidate),
            helped=sums.counts[False],
            hurt=sums.counts[True],
            functions=sums.functions,
            affected_baseline=_number(sums.affected[0]),
            affected_candidate=_number(sums.affected[1]),
            helped_by=_number(sums.amounts[False]),
            hurt_by=_number(sums.amounts[True]),
            less_is_worse=name == OCCUPANCY,
            limit=limit,
            worst=worst,
            best=best,
            distribution=tuple(bins) if sums.bins else (),
        )


def _together(pieces: Sequence[Part]) -> dict[str, float]:
    """The figures of a function's pieces, as those of one function."""
    if len(pieces) == 1:
        return pieces[0].figures
    values = defaultdict(list)
    for piece in pieces:
        for name, value in piece.figures.items():
            values[name].append(value)
    return {
        name: min(some) if name == OCCUPANCY else max(some) if name in _PEAKS else fsum(some)
        for name, some in values.items()
    }


def _figure(text: bytes) -> float:
    try:
        value = float(text.replace(b",", b""))
    except ValueError:
        return nan
    return value if abs(value) < _LARGEST_FIGURE else nan


def _number(value: float) -> int | float:
    value = round(value, 6)
    return int(value) if value == int(value) else value


def _label(low: float, high: float) -> str:
    if isfinite(low) and isfinite(high):
        return " to ".join(f"{edge:+}%" if edge else "0" for edge in (low, high))
    return f"over {low:+}%" if isfinite(low) else f"{high}% or less"
