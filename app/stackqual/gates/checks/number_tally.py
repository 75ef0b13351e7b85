"""Judging elements against a tolerance, and keeping count over the chunks of an output."""

import sys
from typing import NamedTuple

import numpy as np

from stackqual.domain.numbers import Difference, Element, Tolerance
from stackqual.gates.checks.number_types import Array, bits, is_integer, ulp_distance, width

_KEPT = 8
_BUCKETS = {"0": 0, "1": 1, "2-9": 2, "10-99": 10, "100-999": 100, "1000-999999": 1000}
_BUCKETS["1000000+"] = 1_000_000
_NOT_FINITE = "not finite"
_HIGHEST_RANK = 2**64 - 1


class _Suspect(NamedTuple):
    rank: int
    position: int
    pair: Array


class Tally:
    def __init__(self, tolerance: Tolerance) -> None:
        self._tolerance = tolerance
        self._elements = self._mismatches = self._non_finite = 0
        self._max_ulp = self._max_mismatch_ulp = 0
        self._max_abs = self._max_mismatch_abs = 0.0
        self._histogram = dict.fromkeys([*_BUCKETS, _NOT_FINITE], 0)
        self._worst: list[_Suspect] = []

    def add(self, actual: Array, expected: Array, magnitude: Array | None) -> None:
        """Count the next chunk. The caller silences NumPy's warnings about NaN and overflow."""
        identical = bits(actual) == bits(expected)
        if identical.all() and (self._tolerance.nan_rule != "never" or not np.isnan(actual).any()):
            self._histogram["0"] += len(actual)
        else:
            self._judge(actual, expected, magnitude, identical)
        self._elements += len(actual)

    def difference(self, shape: tuple[int, ...] | None) -> Difference:
        return Difference(
            elements=self._elements,
            mismatches=self._mismatches,
            non_finite=self._non_finite,
            max_ulp=self._max_ulp,
            max_abs=min(self._max_abs, sys.float_info.max),
            max_mismatch_ulp=self._max_mismatch_ulp,
            max_mismatch_abs=min(self._max_mismatch_abs, sys.float_info.max),
            worst=tuple(_element(suspect, shape) for suspect in self._worst),
            histogram={bucket: count for bucket, count in self._histogram.items() if count},
        )

    def _judge(
        self, actual: Array, expected: Array, magnitude: Array | None, identical: Array
    ) -> None:
        tolerance, integer = self._tolerance, is_integer(actual.dtype)
        got, wanted = actual.astype(np.float64), expected.astype(np.float64)
        special = ~(np.isfinite(got) & np.isfinite(wanted))
        ulp = ulp_distance(actual, expected)
        error = ulp.astype(np.float64) if integer else np.abs(got - wanted)
        ulp[special] = error[special] = 0

        if tolerance.counts_ulp:
            wrong, rank = ulp > (tolerance.ulp or 0), ulp.copy()
        else:
            limit = self._limit(wanted, magnitude)
            # An error that overflows must not pass under a limit that overflows too.
            wrong = _exceeds(ulp, limit) if integer else (error > limit) | np.isinf(error)
            rank = bits(np.fmax(error - limit, 0.0))  # such floats sort as their bits do
        if tolerance.zero_rule == "distinct":
            wrong |= (ulp == 0) & ~identical
        unmatched = 0
        if special.any():
            wrong[special] = ~self._match(got[special], wanted[special], identical[special])
            rank[special] = _HIGHEST_RANK
            unmatched = int(np.count_nonzero(wrong & special))

        self._non_finite += unmatched
        self._count(ulp, unmatched)
        self._max_ulp = max(self._max_ulp, int(ulp.max()))
        self._max_abs = max(self._max_abs, float(error.max()))
        if len(where := np.flatnonzero(wrong)):
            self._mismatches += len(where)
            self._max_mismatch_ulp = max(self._max_mismatch_ulp, int(ulp[where].max()))
            self._max_mismatch_abs = max(self._max_mismatch_abs, float(error[where].max()))
            self._keep_worst(where, rank, actual, expected)

    def _limit(self, wanted: Array, magnitude: Array | None) -> Array:
        tolerance = self._tolerance
        if magnitude is not None:
            return magnitude.astype(np.float64) * (tolerance.scaled or 0.0)
        limit: Array = np.abs(wanted) * (tolerance.rel or 0.0) + (tolerance.abs or 0.0)
        return limit

    def _match(self, got: Array, wanted: Array, identical: Array) -> Array:
        """Which pairs match, of those with a NaN or an infinity."""
        if self._tolerance.nan_rule == "equal":
            identical = identical | (np.isnan(got) & np.isnan(wanted))
        elif self._tolerance.nan_rule == "never":
            identical = identical & ~np.isnan(got)
        return identical

    def _count(self, ulp: Array, unmatched: int) -> None:
        at_least = [int(np.count_nonzero(ulp >= start)) for start in _BUCKETS.values()]
        for bucket, count, beyond in zip(_BUCKETS, at_least, [*at_least[1:], 0], strict=True):
            self._histogram[bucket] += count - beyond
        self._histogram["0"] -= unmatched
        self._histogram[_NOT_FINITE] += unmatched

    def _keep_worst(self, where: Array, rank: Array, actual: Array, expected: Array) -> None:
        if len(self._worst) == _KEPT:
            where = where[rank[where] > self._worst[-1].rank]
        # Stable, so that of equally bad elements the first are shown.
        for at in where[np.argsort(~rank[where], kind="stable")[:_KEPT]].tolist():
            pair = np.concatenate((actual[at : at + 1], expected[at : at + 1]))
            self._worst.append(_Suspect(int(rank[at]), self._elements + at, pair))
        self._worst.sort(key=lambda suspect: -suspect.rank)
        del self._worst[_KEPT:]


def _exceeds(distance: Array, limit: Array) -> Array:
    """`distance > limit`, without rounding a 64-bit distance to a float."""
    reachable = limit < 2.0**64
    exceeds: Array = reachable & (distance > np.where(reachable, limit, 0).astype(np.uint64))
    return exceeds


def _element(suspect: _Suspect, shape: tuple[int, ...] | None) -> Element:
    pair = suspect.pair
    # ml_dtypes prints only six digits, which is not the value.
    shown = pair.astype(np.float64) if pair.dtype.type.__module__ == "ml_dtypes" else pair
    actual, expected = (f"0x{word:0{-(-width(pair.dtype) // 4)}x}" for word in bits(pair).tolist())
    index = np.unravel_index(suspect.position, shape) if shape else (suspect.position,)
    return Element(
        index=tuple(map(int, index)),
        actual=str(shown[0]),
        expected=str(shown[1]),
        actual_bits=actual,
        expected_bits=expected,
    )
