"""One attempt: both sides, run in turn, round after round."""

from collections.abc import Callable
from itertools import count
from typing import Literal

from pydantic import Field

from stackqual.domain.intervals import fewest_samples, risk_of
from stackqual.domain.observations import Status
from stackqual.domain.records import Record
from stackqual.gates.benchmarks.values import MOST_NAMES, Absence, Value

SideName = Literal["baseline", "candidate"]
SIDES: tuple[SideName, ...] = ("baseline", "candidate")
# Any ratio of two such values is a finite number.
_LEAST, _MOST = 1e-100, 1e100


class Failure(Record):
    status: Status
    message: str


Reading = dict[str, Value] | Failure
"""What one run of one side gave."""


class Series(Record):
    """One name on one side."""

    units: tuple[str, ...]
    samples: tuple[float | None, ...]
    unusable: str | None = None
    """The first value that was reported and is no positive number."""
    absence: Absence | None = Field(None, exclude_if=lambda absence: absence is None)
    """The first skip or error that was reported."""
    always_absent: bool = Field(False, exclude_if=lambda always: not always)
    """Every round reported one of that kind."""


class Attempt(Record):
    """An observation's ``detail``."""

    rounds: int
    """Those that both sides finished. After a failure, warm-ups are among them."""
    series: dict[SideName, dict[str, Series]] = Field(default_factory=dict)
    failures: dict[SideName, Failure] = Field(default_factory=dict)

    def renamed(self, old: str, new: str) -> "Attempt":
        """For an attempt of one name."""
        series = {side: {new: named[old]} for side, named in self.series.items()}
        return self.model_copy(update={"series": series})


Round = Callable[[tuple[SideName, ...]], dict[SideName, Reading]]
"""Runs each side once, in that order."""


def take_turns(run: Round, warmup: int, repeats: int, confidence: float) -> Attempt:
    """The order is AB BA AB BA ..., so going first and a steady drift favour neither side."""
    taken: dict[SideName, list[dict[str, Value]]] = {side: [] for side in SIDES}
    names: set[str] = set()
    for number in count():
        readings = run(SIDES[::-1] if number % 2 else SIDES)
        failures = {side: got for side, got in readings.items() if isinstance(got, Failure)}
        for side, got in readings.items():
            if isinstance(got, dict) and number >= warmup:
                taken[side].append(got)
                names.update(got)
        if len(names) > 2 * MOST_NAMES:
            changing = Failure(status=Status.FAILED, message="reported other names in each run")
            failures = dict.fromkeys(SIDES, changing)
        if failures:
            return Attempt(rounds=number, failures=failures)
        rounds = len(taken["baseline"])
        needed = fewest_samples(risk_of(confidence, len(names) or 1, attempt=1))
        if rounds >= max(repeats, needed) and rounds % 2 == 0:
            break
    return Attempt(rounds=rounds, series={side: _by_name(taken[side]) for side in SIDES})


def _by_name(rounds: list[dict[str, Value]]) -> dict[str, Series]:
    names = dict.fromkeys(name for values in rounds for name in values)
    return {name: _series([values.get(name) for values in rounds]) for name in names}


def _series(values: list[Value | None]) -> Series:
    samples = [v.number if v and _LEAST < v.number < _MOST else None for v in values]
    unusable = (v for v, sample in zip(values, samples, strict=True) if v and sample is None)
    absences = [value.absence for value in values if value and value.absence]
    return Series(
        units=tuple(dict.fromkeys(value.unit for value in values if value))[:2],
        samples=tuple(samples),
        unusable=next((f"{value.number:g}" for value in unusable), None),
        absence=next(iter(absences), None),
        always_absent=len(absences) == len(values) and len({one.kind for one in absences}) == 1,
    )
