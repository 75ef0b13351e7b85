"""Compares the two sides of each measurement over all attempts, and describes the result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from itertools import accumulate
from math import isfinite
from statistics import median
from typing import Literal

from stackqual.core.observations import Transition
from stackqual.core.records import Record
from stackqual.core.text import listed
from stackqual.gates.benchmark.rounds import (
    SIDES,
    Absence,
    BenchmarkAttempt,
    Interval,
    Series,
    SideName,
    count_interval,
    median_interval,
    risk_of,
)

Better = Literal["lower", "higher"]
Pair = tuple[float, float]
"""The baseline's and the candidate's value in one round."""
MeasurementFinding = Literal[
    "regressed",
    "broken",
    "unrepeated",
    "noisy",
    "incomparable",
    "still_failing",
    "skipped",
    "new",
    "slower",
    "faster",
    "same",
]
ClaimStatus = Literal["confirmed", "refuted", "open"]
_TRANSITIONS: dict[MeasurementFinding, Transition] = {
    "regressed": Transition.REGRESSED,
    "broken": Transition.REGRESSED,
    "unrepeated": Transition.FLAKY,
    "noisy": Transition.FLAKY,
    "incomparable": Transition.UNKNOWN,
    "still_failing": Transition.STILL_FAILING,
    "skipped": Transition.STILL_FAILING,
    "new": Transition.FIXED,
    "slower": Transition.CHANGED,
    "faster": Transition.CHANGED,
    "same": Transition.SAME,
}
_AGAINST: dict[MeasurementFinding, str] = {
    "regressed": "beyond {}",
    "unrepeated": "beyond {} in some attempts only",
    "noisy": "on both sides of {}",
    "faster": "clear of {}",
}


class SideSamples(Record):
    median: float | None
    samples: tuple[float | None, ...]
    """One value for each round, or null if the round gave no usable value."""


class Measurement(Record):
    """One measurement's comparison, as stored in the gate's ``detail``."""

    name: str
    unit: str
    better: Better | None
    finding: MeasurementFinding
    transition: Transition
    message: str
    baseline: SideSamples
    candidate: SideSamples
    ratio: float | None
    """The median of the rounds' speedups. Above 1, the candidate is better."""
    interval: tuple[float, float] | None
    threshold: float
    limit: float
    """The threshold as a ratio."""


@dataclass(frozen=True)
class Speedup:
    """The speedup of one measurement, from the ratio of the two sides in each round."""

    ratio: float
    pooled_intervals: list[Interval]
    """The confidence interval after each attempt, over all the rounds until then."""
    attempt_intervals: list[Interval]
    """The confidence interval of each attempt by itself."""

    @classmethod
    def of(
        cls,
        attempts: Sequence[Sequence[Pair]],
        better: Better,
        confidence: float,
        names: int,
        *,
        counts: bool = False,
    ) -> "Speedup":
        interval = count_interval if counts else median_interval
        ratios = [
            [_rounded(old / new if better == "lower" else new / old) for old, new in pairs]
            for pairs in attempts
        ]
        pooled = list(accumulate(ratios))
        risks = [risk_of(confidence, names, number + 1) for number in range(len(ratios))]
        return cls(
            ratio=median(pooled[-1]),
            pooled_intervals=list(map(interval, pooled, risks)),
            attempt_intervals=[interval(own, risks[0]) for own in ratios],
        )

    @property
    def interval(self) -> Interval:
        return self.pooled_intervals[-1]

    def finding(self, limit: float) -> MeasurementFinding:
        if len(self.pooled_intervals) > 1 and all(
            one.high < limit for one in self.pooled_intervals[-2:]
        ):
            return "regressed"
        if self._ever_below(limit):
            return "unrepeated"
        low, high = self.interval
        if low < limit:
            return "noisy"
        return "faster" if low > 1 else "slower" if high < 1 else "same"

    def needs_another_attempt(self, limit: float) -> bool:
        """Whether to measure again: after a noisy first attempt, or when a slowdown first shows."""
        beyond = [one.high < limit for one in self.pooled_intervals]
        first_is_noisy = len(self.pooled_intervals) == 1 and self.interval.low < limit
        return first_is_noisy or (beyond[-1] and not any(beyond[:-1]))

    def claim_status(self, factor: float) -> ClaimStatus:
        """Judge a claim that the speedup is at least ``factor``."""
        if self.interval.high < factor:
            return "refuted"
        proven = self.interval.low >= factor and not self._ever_below(factor)
        return "confirmed" if proven else "open"

    def _ever_below(self, bound: float) -> bool:
        """Whether any interval was entirely below the bound, so that no bad attempt is hidden."""
        return any(
            interval.high < bound for interval in (*self.pooled_intervals, *self.attempt_intervals)
        )


@dataclass(frozen=True)
class ComparedMeasurement:
    row: Measurement
    speedup: Speedup | None
    figures: str
    """The measured values and the speedup, in words."""


def compare_attempts(
    attempts: Sequence[BenchmarkAttempt],
    better: Mapping[str, Better],
    threshold: float,
    confidence: float,
) -> list[ComparedMeasurement]:
    """Compare the two sides for every measurement that any attempt reported."""
    names = dict.fromkeys(name for a in attempts for side in SIDES for name in a.series[side])
    compared, counts = [], all(attempt.counter for attempt in attempts)
    for name in names:
        series = {side: [_series(a, side, name) for a in attempts] for side in SIDES}
        if _absence(series["baseline"]) and not _is_reported(series["candidate"]):
            continue  # The pull removed a benchmark that measured nothing.
        direction = next((way for glob, way in better.items() if _matches(name, glob)), None)
        speedup_of = partial(Speedup.of, confidence=confidence, names=len(names), counts=counts)
        compared.append(_compare_one(name, series, direction, threshold, speedup_of))
    return compared


def limit_of(threshold: float) -> float:
    """The speedup below which a measurement has got worse by more than the threshold."""
    return _rounded(1 / (1 + threshold))


def describe_speedup(speedup: Speedup, *apart_from: float) -> str:
    low, high = speedup.interval
    if not isfinite(high):
        return f"{_times(speedup.ratio, *apart_from)} (too few rounds for an interval)"
    ratio, start, end = (_times(each, *apart_from) for each in (speedup.ratio, low, high))
    return f"{ratio} (interval {start} to {end})"


def _compare_one(
    name: str,
    series: Mapping[SideName, list[Series]],
    better: Better | None,
    threshold: float,
    speedup_of: Callable[[Sequence[Sequence[Pair]], Better], Speedup],
) -> ComparedMeasurement:
    before, after = (_side(series[side]) for side in SIDES)
    units = list(dict.fromkeys(u for side in SIDES for each in series[side] for u in each.units))
    limit, speedup = limit_of(threshold), None
    absent_before, absent_after = (_absence(series[side]) for side in SIDES)
    new = bool(absent_before) or not _is_reported(series["baseline"])
    problem = _gap("candidate", series) or (None if new else _gap("baseline", series))
    if len(units) > 1:
        problem = f"its unit varies: {listed((unit or 'none' for unit in units), 3)}"
    finding: MeasurementFinding
    if absent_after and (new or (absent_after.kind == "error" and not _gap("baseline", series))):
        finding = _without_value(absent_before, absent_after)
        figures = message = f"it {absent_after}"
    elif problem or better is None:
        finding = "incomparable"
        figures = message = problem or "no pattern of the gate's `better` matches it"
    elif new:
        finding = "new"
        figures = message = f"new, at {_amount(after.median or 0)} {units[0]}".rstrip()
    else:
        pairs = list(map(_pairs, series["baseline"], series["candidate"]))
        speedup = speedup_of(pairs, better)
        finding = speedup.finding(limit)
        change = f"{_amount(before.median or 0)} → {_amount(after.median or 0)} {units[0]}".rstrip()
        figures = f"{change}, speedup {describe_speedup(speedup, limit, 1)}"
        bound = f"the {threshold * 100:g}% threshold ({_times(limit, 1, *speedup.interval)})"
        message = f"{figures}, {_AGAINST.get(finding, 'within {}').format(bound)}"
    row = Measurement(
        name=name,
        unit=units[0],
        better=better,
        finding=finding,
        transition=_TRANSITIONS[finding],
        message=message,
        baseline=before,
        candidate=after,
        ratio=speedup.ratio if speedup else None,
        interval=speedup.interval if speedup and isfinite(speedup.interval.high) else None,
        threshold=threshold,
        limit=limit,
    )
    return ComparedMeasurement(row, speedup, figures)


def _rounded(ratio: float) -> float:
    """Round away floating-point error, which would put 0.3 / 0.1 just below a claimed 3x."""
    return float(f"{ratio:.12g}")


def _times(ratio: float, *apart_from: float) -> str:
    """Format a ratio with enough digits to tell it apart from those it is compared with."""
    others = {0, *apart_from} - {ratio}
    digits = 2
    while digits < 9 and any(round(ratio, digits) == round(other, digits) for other in others):
        digits += 1
    return f"{ratio:,.{digits}f}x"


def _amount(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= value < 1e15 else f"{value:.4g}"


def _matches(name: str, glob: str) -> bool:
    return name == glob or fnmatchcase(name, glob)


def _series(attempt: BenchmarkAttempt, side: SideName, name: str) -> Series:
    return attempt.series[side].get(name) or Series(units=(), samples=(None,) * attempt.rounds)


def _side(series: list[Series]) -> SideSamples:
    samples = tuple(sample for each in series for sample in each.samples)
    usable = [sample for sample in samples if sample is not None]
    return SideSamples(median=median(usable) if usable else None, samples=samples)


def _is_reported(series: list[Series]) -> bool:
    return any(each.units for each in series)


def _absence(series: list[Series]) -> Absence | None:
    """The skip or error that was reported, if every round reported the same kind."""
    kinds = {each.absence.kind if each.absence and each.always_absent else None for each in series}
    return series[0].absence if len(kinds) == 1 and None not in kinds else None


def _without_value(before: Absence | None, after: Absence) -> MeasurementFinding:
    if before and before.kind == "error":
        return "still_failing"
    return "broken" if after.kind == "error" else "skipped"


def _gap(side: SideName, series: Mapping[SideName, list[Series]]) -> str | None:
    """Why a side does not have a usable value in every round, or None if it does."""
    if absence := next((each.absence for each in series[side] if each.absence), None):
        return f"on the {side} it {absence}{'' if _absence(series[side]) else ' in some runs'}"
    if unusable := next((each.unusable for each in series[side] if each.unusable), None):
        return f"the {side} reports {unusable}, of which no ratio can be taken"
    missing = [sample is None for each in series[side] for sample in each.samples]
    if all(missing):
        return f"the {side} no longer reports it"
    return f"the {side} reports it in some runs only" if any(missing) else None


def _pairs(before: Series, after: Series) -> list[Pair]:
    rounds = zip(before.samples, after.samples, strict=True)
    return [(old, new) for old, new in rounds if old and new]
