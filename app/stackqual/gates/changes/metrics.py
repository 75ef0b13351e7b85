"""Adds up each function's metrics on both sides, and holds them to the gate's ``limits``."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from heapq import heappush, heappushpop
from itertools import pairwise
from math import inf, isfinite
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, BeforeValidator, WithJsonSchema

from stackqual.core.changes import Bin, ChangedItem, FunctionChange, Metric
from stackqual.core.patterns import MULTILINE, Searcher
from stackqual.core.policy_fields import Regex
from stackqual.core.text import cut, listed
from stackqual.gates.changes.programs import Part, PartPair, Program

_OF_ALL_CODE = ("instructions", "code_size")
_SPILLS = ("vgpr_spills", "sgpr_spills")
_OCCUPANCY = "occupancy"
BUILT_IN = (*_SPILLS, _OCCUPANCY, "scratch", *_OF_ALL_CODE, "vgprs", "agprs", "sgprs", "lds")
"""The built-in metrics, in the order in which reports show them."""
_NEEDS_BASELINE = {*BUILT_IN} - {*_SPILLS, "scratch"}
"""Every function has some of these, so a function that is new has not made them worse."""
_LISTED = 10
_EDGES = (-50, -20, -10, -5, -2, 0, 2, 5, 10, 20, 50)
"""The percentages between the bins of a metric's distribution."""
_PERCENTAGE = r"^[0-9]*\.?[0-9]+ ?%$"

Figures = Mapping[str, float | None]
"""The metrics that regexes found, by name. None means that a match was not a number."""


def _one_group(pattern: str) -> str:
    if Searcher(pattern.encode()).groups != 1:
        raise ValueError(r"needs exactly one group, around the number, as in 'cycles: (\d+)'")
    return pattern


def _limit(value: object) -> object:
    is_number = isinstance(value, int | float) and not isinstance(value, bool) and value >= 0
    if not is_number and not (isinstance(value, str) and re.match(_PERCENTAGE, value)):
        raise ValueError('should be a number that is not negative, or a percentage such as "5%"')
    return value


MetricRegex = Annotated[Regex, AfterValidator(_one_group)]
Limit = Annotated[
    int | float | str,
    BeforeValidator(_limit),
    WithJsonSchema(
        {"anyOf": [{"type": "number", "minimum": 0}, {"type": "string", "pattern": _PERCENTAGE}]}
    ),
]


class Cost(NamedTuple):
    """A function that got worse in a way that the gate reports."""

    item: int
    message: str


class MetricRegexes:
    """Finds the policy's own metrics in logs and outputs."""

    def __init__(self, regexes: Mapping[str, str]) -> None:
        self._searchers = {
            name: Searcher(regex.encode(), MULTILINE) for name, regex in regexes.items()
        }

    def in_log(self, log: bytes) -> Figures:
        """The sum of each metric's matches."""
        sums: dict[str, float] = defaultdict(float)
        for name, _, value in self._matches(log):
            sums[name] += value
        return {name: value if isfinite(value) else None for name, value in sums.items()}

    def add_to(self, program: Program, text: bytes) -> None:
        """Add each match to the function that starts last before it, or else to the first part."""
        parts = [part for part in program.parts if part.kind == "function"] or program.parts[:1]
        offsets = [part.offset for part in parts]
        for name, offset, value in self._matches(text) if parts else ():
            if isfinite(value):
                figures = parts[max(bisect_left(offsets, offset + 1) - 1, 0)].figures
                figures[name] = figures.get(name, 0) + value
            else:
                program.problem = f"a match of the metric {name} is not a number"

    def _matches(self, text: bytes) -> Iterator[tuple[str, int, float]]:
        for name, searcher in self._searchers.items():
            for offset, found in searcher.captures(text):
                try:
                    yield name, offset, float(found.replace(b",", b""))
                except ValueError:
                    yield name, offset, inf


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

    def __init__(self, limits: Mapping[str, Limit]) -> None:
        self._limits = limits
        self._sums: dict[str, _Sums] = defaultdict(_Sums)
        self.functions = 0
        self.over_limit: dict[int, str] = {}
        """The first function of each item that got worse than a limit allows."""
        self.spilling: list[Cost] = []
        self.less_occupancy: list[Cost] = []

    def add_unchanged(self, program: Program, copies: int) -> None:
        for part in program.parts:
            self.functions += copies * (part.kind == "function")
            self.add_steady(part.figures, copies)

    def add_steady(self, figures: Mapping[str, float], copies: int = 1) -> None:
        for name, value in figures.items():
            sums = self._sums[name]
            sums.baseline += value * copies
            sums.candidate += value * copies
            sums.functions += copies

    def add(self, items: Sequence[int], pairs: Sequence[PartPair]) -> None:
        """Add the parts of two outputs. ``items`` are all the items that have these outputs."""
        copies, removed, added = len(items), list[Part](), list[Part]()
        for old, new in pairs:
            for name, value in old.figures.items() if old else ():
                self._sums[name].baseline += value * copies
            for name, value in new.figures.items() if new else ():
                self._sums[name].candidate += value * copies
                self._sums[name].functions += copies
            self.functions += copies * bool(new and new.kind == "function")
            if old and new:
                if old.figures != new.figures:
                    self._compare(items, new.name, old.figures, new.figures)
            elif (part := old or new) and part.figures:
                (removed if old else added).append(part)
        if removed and added:  # Renaming a function must not take it out of a limit's reach.
            name = listed((part.name for part in added), 2)
            self._compare(items, name, _together(removed), _together(added))
            return
        for part in removed:
            self._compare(items, part.name, part.figures, None)
        for part in added:
            self._compare(items, part.name, None, part.figures)

    def why_unchecked(self, old: Program, new: Program, pairs: Sequence[PartPair]) -> str | None:
        """Why the limits cannot be checked for two outputs that differ, or None if they can."""
        if self._limits and (problem := new.problem or old.problem):
            return problem
        both = [(a, b) for a, b in pairs if a and b and b.kind == "function"]
        for name in (name for name in self._limits if name in BUILT_IN):
            if {old.language, new.language} & {"text", "binary"}:
                return f"the output is not code, so it has no {name}"
            for before, after in both:
                has = [name in part.figures for part in (before, after)]
                if any(has) != all(has) or (name in _OF_ALL_CODE and not any(has)):
                    return f"the output does not show the {name} of {cut(after.name, 100)}"
            functions = [part for part in new.parts if part.kind == "function"]
            is_needed = functions and (new.language == "amdgpu" or name in _OF_ALL_CODE)
            if is_needed and not any(name in part.figures for part in functions):
                return f"the output does not show the {name} of any function"
        return None

    def unmeasured_limits(self) -> list[str]:
        """The limited metrics that no output or log of the candidate has."""
        return [name for name in self._limits if not self._sums[name].functions]

    def metrics(self, items: Sequence[ChangedItem]) -> list[Metric]:
        """Every metric that either side has. ``items`` gives each item's name by its number."""
        order = {name: rank for rank, name in enumerate(BUILT_IN)}
        return [
            self._metric(name, self._sums[name], items)
            for name in sorted(self._sums, key=lambda name: (order.get(name, len(order)), name))
            if self._sums[name].functions or self._sums[name].baseline
        ]

    def _compare(
        self,
        items: Sequence[int],
        function: str,
        old: Mapping[str, float] | None,
        new: Mapping[str, float] | None,
    ) -> None:
        """Count one function's changes. None stands for a side that lacks the function."""
        for name in {**(old or {}), **(new or {})}:
            if name in BUILT_IN and not all(
                name not in _NEEDS_BASELINE if side is None else name in side for side in (old, new)
            ):
                continue
            before, after = (old or {}).get(name, 0), (new or {}).get(name, 0)
            if before != after:
                self._count(items, name, function, before, after)

    def _count(
        self, items: Sequence[int], name: str, function: str, before: float, after: float
    ) -> None:
        sums, copies, amount = self._sums[name], len(items), abs(after - before)
        is_hurt = (after > before) != (name == _OCCUPANCY)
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
        limit = self._limits.get(name)
        if not is_hurt or (limit is None and name not in (*_SPILLS, _OCCUPANCY)):
            return
        of = f" of {cut(function, 100)}" if function else ""
        message = f"{name}{of} went from {_number(before):,} to {_number(after):,}"
        for item in items:
            if limit is not None and amount > _allowed(limit, before):
                self.over_limit.setdefault(item, f"{message}, and the limit is {limit}")
            if name == _OCCUPANCY:
                self.less_occupancy.append(Cost(item, message))
            elif name in _SPILLS and not before:
                self.spilling.append(Cost(item, message))

    def _metric(self, name: str, sums: _Sums, items: Sequence[ChangedItem]) -> Metric:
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
                hurt=(high > 0) != (name == _OCCUPANCY),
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
            less_is_worse=name == _OCCUPANCY,
            limit=str(self._limits[name]) if name in self._limits else None,
            worst=worst,
            best=best,
            distribution=tuple(bins) if sums.bins else (),
        )


def _together(parts: Sequence[Part]) -> dict[str, float]:
    """The figures of several functions as if they were one."""
    values = defaultdict(list)
    for part in parts:
        for name, value in part.figures.items():
            values[name].append(value)
    is_peak = _NEEDS_BASELINE.difference(_OF_ALL_CODE).__contains__
    return {
        name: min(some) if name == _OCCUPANCY else max(some) if is_peak(name) else sum(some)
        for name, some in values.items()
    }


def _allowed(limit: Limit, baseline: float) -> float:
    allowed = abs(baseline) * float(limit[:-1]) / 100 if isinstance(limit, str) else limit
    return allowed * (1 + 1e-9)  # A change of exactly the limit must not fail by rounding.


def _number(value: float) -> int | float:
    value = round(value, 6)
    return int(value) if value == int(value) else value


def _label(low: float, high: float) -> str:
    if isfinite(low) and isfinite(high):
        return " to ".join(f"{edge:+}%" if edge else "0" for edge in (low, high))
    return f"over {low:+}%" if isfinite(low) else f"{high}% or less"
