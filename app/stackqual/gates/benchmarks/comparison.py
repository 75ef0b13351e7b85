"""Compares each name across the attempts, and says in words what it shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from math import isfinite
from statistics import median

from stackqual.domain.measurements import (
    COUNTED_AS,
    Better,
    Finding,
    Measurement,
    Pair,
    Side,
    Speedup,
    limit_of,
)
from stackqual.domain.wording import listed
from stackqual.gates.benchmarks.rounds import SIDES, Attempt, Series, SideName
from stackqual.gates.benchmarks.values import Absence


@dataclass(frozen=True)
class Compared:
    row: Measurement
    speedup: Speedup | None
    figures: str


def compare(
    attempts: Sequence[Attempt], better: Mapping[str, Better], threshold: float, confidence: float
) -> list[Compared]:
    names = dict.fromkeys(name for a in attempts for side in SIDES for name in a.series[side])
    compared = []
    for name in names:
        series = {side: [_series(a, side, name) for a in attempts] for side in SIDES}
        if _absence(series["baseline"]) and not _is_reported(series["candidate"]):
            continue  # The pull removed a benchmark that measured nothing.
        direction = next((way for glob, way in better.items() if _matches(name, glob)), None)
        compared.append(_compare(name, series, direction, threshold, confidence, len(names)))
    return compared


def times(ratio: float, *apart_from: float) -> str:
    """With enough digits to tell it from the ratios that it is held against."""
    others = {0, *apart_from} - {ratio}
    digits = 2
    while digits < 9 and any(round(ratio, digits) == round(other, digits) for other in others):
        digits += 1
    return f"{ratio:,.{digits}f}x"


def amount(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= value < 1e15 else f"{value:.4g}"


def span(speedup: Speedup, *apart_from: float) -> str:
    low, high = speedup.interval
    if not isfinite(high):
        return f"{times(speedup.ratio, *apart_from)} (too few rounds for an interval)"
    ratio, start, end = (times(each, *apart_from) for each in (speedup.ratio, low, high))
    return f"{ratio} (interval {start} to {end})"


def _matches(name: str, glob: str) -> bool:
    return name == glob or fnmatchcase(name, glob)


def _series(attempt: Attempt, side: SideName, name: str) -> Series:
    return attempt.series[side].get(name) or Series(units=(), samples=(None,) * attempt.rounds)


def _compare(
    name: str,
    series: Mapping[SideName, list[Series]],
    better: Better | None,
    threshold: float,
    confidence: float,
    names: int,
) -> Compared:
    before, after = (_side(series[side]) for side in SIDES)
    units = list(dict.fromkeys(u for side in SIDES for each in series[side] for u in each.units))
    limit, speedup = limit_of(threshold), None
    lacked, lacks = (_absence(series[side]) for side in SIDES)
    new = bool(lacked) or not _is_reported(series["baseline"])
    problem = _gap("candidate", series) or (None if new else _gap("baseline", series))
    if len(units) > 1:
        problem = f"its unit varies: {listed((unit or 'none' for unit in units), 3)}"
    finding: Finding
    if lacks and (new or (lacks.kind == "error" and not _gap("baseline", series))):
        finding = _without_value(lacked, lacks)
        figures = message = f"it {lacks}"
    elif problem or better is None:
        finding = "incomparable"
        figures = message = problem or "no pattern of the gate's `better` matches it"
    elif new:
        finding = "new"
        figures = message = f"new, at {amount(after.median or 0)} {units[0]}".rstrip()
    else:
        pairs = list(map(_pairs, series["baseline"], series["candidate"]))
        speedup = Speedup.of(pairs, better, confidence, names)
        finding = speedup.finding(limit)
        change = f"{amount(before.median or 0)} → {amount(after.median or 0)} {units[0]}".rstrip()
        figures = f"{change}, speedup {span(speedup, limit, 1)}"
        bound = f"the {threshold * 100:g}% threshold ({times(limit, 1, *speedup.interval)})"
        message = f"{figures}, {_AGAINST.get(finding, 'within {}').format(bound)}"
    row = Measurement(
        name=name,
        unit=units[0],
        better=better,
        finding=finding,
        transition=COUNTED_AS[finding],
        message=message,
        baseline=before,
        candidate=after,
        ratio=speedup.ratio if speedup else None,
        interval=speedup.interval if speedup and isfinite(speedup.interval.high) else None,
        threshold=threshold,
        limit=limit,
    )
    return Compared(row, speedup, figures)


_AGAINST: dict[Finding, str] = {
    "regressed": "beyond {}",
    "unrepeated": "beyond {} in some attempts only",
    "noisy": "on both sides of {}",
    "faster": "clear of {}",
}


def _side(series: list[Series]) -> Side:
    samples = tuple(sample for each in series for sample in each.samples)
    usable = [sample for sample in samples if sample is not None]
    return Side(median=median(usable) if usable else None, samples=samples)


def _is_reported(series: list[Series]) -> bool:
    return any(each.units for each in series)


def _absence(series: list[Series]) -> Absence | None:
    """The skip or error, if every round had the same kind."""
    kinds = {each.absence.kind if each.absence and each.always_absent else None for each in series}
    return series[0].absence if len(kinds) == 1 and None not in kinds else None


def _without_value(before: Absence | None, after: Absence) -> Finding:
    if before and before.kind == "error":
        return "still_failing"
    return "broken" if after.kind == "error" else "skipped"


def _gap(side: SideName, series: Mapping[SideName, list[Series]]) -> str | None:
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
