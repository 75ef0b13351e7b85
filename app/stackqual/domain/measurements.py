"""From one name's values on both sides, over every attempt, to what it counts as."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from statistics import median
from typing import Literal

from stackqual.domain.intervals import Interval, median_interval, risk_of
from stackqual.domain.records import Record
from stackqual.domain.transitions import Transition

Better = Literal["lower", "higher"]
Pair = tuple[float, float]
"""The baseline's and the candidate's value in one round."""
Finding = Literal[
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
Standing = Literal["confirmed", "refuted", "open"]

COUNTED_AS: dict[Finding, Transition] = {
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


class Side(Record):
    median: float | None
    samples: tuple[float | None, ...]
    """One for each round; null where there was no usable value."""


class Measurement(Record):
    """One row of a benchmark's ``detail``."""

    name: str
    unit: str
    better: Better | None
    finding: Finding
    transition: Transition
    message: str
    baseline: Side
    candidate: Side
    ratio: float | None
    """The median of the rounds' speedups: above 1 the candidate is better."""
    interval: tuple[float, float] | None
    threshold: float
    limit: float
    """The threshold as a ratio."""


def limit_of(threshold: float) -> float:
    return _rounded(1 / (1 + threshold))


def _rounded(ratio: float) -> float:
    """Or 0.3 against 0.1 would fall short of a claim of 3x."""
    return float(f"{ratio:.12g}")


@dataclass(frozen=True)
class Speedup:
    """The paired ratios of one name."""

    ratio: float
    looks: list[Interval]
    """The interval as it stood after each attempt, over all the rounds until then."""
    alone: list[Interval]
    """Each attempt's own interval."""

    @classmethod
    def of(
        cls, attempts: Sequence[Sequence[Pair]], better: Better, confidence: float, names: int
    ) -> "Speedup":
        ratios = [
            [_rounded(old / new if better == "lower" else new / old) for old, new in pairs]
            for pairs in attempts
        ]
        pooled = list(accumulate(ratios))
        risks = [risk_of(confidence, names, number + 1) for number in range(len(ratios))]
        return cls(
            ratio=median(pooled[-1]),
            looks=list(map(median_interval, pooled, risks)),
            alone=[median_interval(own, risks[0]) for own in ratios],
        )

    @property
    def interval(self) -> Interval:
        return self.looks[-1]

    def finding(self, limit: float) -> Finding:
        if len(self.looks) > 1 and all(look.high < limit for look in self.looks[-2:]):
            return "regressed"
        if self._ever_below(limit):
            return "unrepeated"
        low, high = self.interval
        if low < limit:
            return "noisy"
        return "faster" if low > 1 else "slower" if high < 1 else "same"

    def wants_another(self, limit: float) -> bool:
        """A suspect is measured again when it first shows, and noise gets one more attempt."""
        beyond = [look.high < limit for look in self.looks]
        first_doubt = len(self.looks) == 1 and self.interval.low < limit
        return first_doubt or (beyond[-1] and not any(beyond[:-1]))

    def standing(self, factor: float) -> Standing:
        """Of a claim of at least this speedup."""
        if self.interval.high < factor:
            return "refuted"
        holds = self.interval.low >= factor and not self._ever_below(factor)
        return "confirmed" if holds else "open"

    def _ever_below(self, bound: float) -> bool:
        """Good attempts must not drown a bad one."""
        return any(interval.high < bound for interval in (*self.looks, *self.alone))
