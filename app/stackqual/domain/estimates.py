"""Time remaining, from what has been measured. With nothing to go by, it is None."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal

Basis = Literal["rate", "history", "overdue"]
_LEAST_SECONDS, _LEAST_RUNS = 2, 3
"""Fewer make no rate."""


@dataclass(frozen=True)
class Span:
    """A job that has finished. Its times are in seconds."""

    qualification: int
    purpose: str
    runs: int
    start: float
    end: float


@dataclass(frozen=True)
class Work:
    """A job that has not."""

    left: int
    done: int = 0
    """Under its present lease."""
    elapsed: float | None = None
    """None while it waits."""


@dataclass(frozen=True)
class Estimate:
    seconds: float | None = None
    basis: Basis | None = None


def of_step(jobs: Sequence[Work], earlier: Sequence[Span]) -> Estimate:
    """For the jobs of one build or gate. If all of them wait, it counts from their start."""
    running = [(job, job.elapsed) for job in jobs if job.elapsed is not None]
    left = sum(job.left for job in jobs)
    measured = [(job.done, elapsed) for job, elapsed in running if elapsed >= _LEAST_SECONDS]
    if sum(done for done, _ in measured) >= _LEAST_RUNS:
        return Estimate(left / sum(done / elapsed for done, elapsed in measured), "rate")
    if not earlier:
        return Estimate()
    pace = median(
        sum(span.end - span.start for span in spans) / sum(span.runs for span in spans)
        for spans in _by_qualification(earlier)
    )
    each = [(job.left + job.done) * pace - elapsed for job, elapsed in running if job.left]
    if any(seconds < 0 for seconds in each):
        return Estimate(None, "overdue")
    waiting = sum(job.left for job in jobs if job.elapsed is None) * pace
    return Estimate(max([*each, (sum(each) + waiting) / max(1, len(running))]), "history")


def usual(purposes: Collection[str], earlier: Iterable[Span]) -> float | None:
    """How long these steps took together; or one after another, if they never ran together."""
    runs = _by_qualification(span for span in earlier if span.purpose in purposes)
    if together := [spans for spans in runs if {s.purpose for s in spans} == set(purposes)]:
        return median(map(_busy_seconds, together))
    spans = [span for spans in runs for span in spans]
    if {span.purpose for span in spans} != set(purposes):
        return None
    return sum(usual([purpose], spans) or 0 for purpose in purposes)


def in_all(
    running: Sequence[float | None], waiting: Sequence[float | None], to_come: float | None
) -> float | None:
    """With no step running, it depends on other pulls' jobs, and so is unknown."""
    if not running or to_come is None or None in (*running, *waiting):
        return None
    return max(filter(None, running), default=0) + sum(filter(None, waiting)) + to_come


def _by_qualification(spans: Iterable[Span]) -> list[list[Span]]:
    grouped = defaultdict(list)
    for span in spans:
        grouped[span.qualification].append(span)
    return list(grouped.values())


def _busy_seconds(spans: Iterable[Span]) -> float:
    """The time in which any of them ran."""
    total, reached = 0.0, float("-inf")
    for span in sorted(spans, key=lambda span: span.start):
        total += max(0, span.end - max(span.start, reached))
        reached = max(reached, span.end)
    return total
