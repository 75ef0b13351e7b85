"""Confidence intervals for a median, which assume nothing about the shape of the noise."""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate
from math import ceil, comb, inf, log2
from typing import NamedTuple


class Interval(NamedTuple):
    low: float
    high: float


def risk_of(confidence: float, names: int, attempt: int) -> float:
    """The chance of a miss that one name's interval may take after this many attempts.

    The shares of all names and all attempts add up to ``1 - confidence``. So neither a long list
    of names nor rerunning until it looks good makes a wrong answer likelier than that.
    """
    return (1 - confidence) / (names * attempt * (attempt + 1))


def fewest_samples(risk: float) -> int:
    """With fewer, even the smallest and the largest do not hold the median surely enough."""
    return ceil(log2(2 / risk))


def median_interval(samples: Sequence[float], risk: float) -> Interval:
    """The sign test's interval, for positive samples."""
    rank = _rank(len(samples), risk)
    ordered = sorted(samples)
    return Interval(ordered[rank - 1], ordered[-rank]) if rank else Interval(0, inf)


@cache
def _rank(size: int, risk: float) -> int:
    """The most k for which under k samples fall on one side of the median with at most the risk."""
    tails = accumulate(comb(size, k) for k in range(size + 1))
    return next(k for k, tail in enumerate(tails) if 2 * tail / 2**size > risk)
