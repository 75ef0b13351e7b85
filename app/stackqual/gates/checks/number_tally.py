"""Judging elements against a tolerance, and keeping count over the chunks of an output."""

import sys
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from stackqual.domain.numbers import Difference, Element, Tolerance
from stackqual.gates.checks.number_types import (
    Array,
    bits,
    is_extended,
    is_integer,
    out_of_range,
    part_of,
    rounded,
    ulp_distance,
    width,
)

_KEPT = 8
_BUCKETS = {"0": 0, "1": 1, "2-9": 2, "10-99": 10, "100-999": 100, "1000-999999": 1000}
_BUCKETS["1000000+"] = 1_000_000
_NOT_FINITE = "not finite"
_HIGHEST_RANK = 2**64 - 1


class _Suspect(NamedTuple):
    rank: int
    position: int
    actual: Array
    expected: Array
    nearest: Array
    """The expected value in the output's type."""


class _Distances(NamedTuple):
    """For each element. One with a NaN or an infinity on either side has no distance."""

    ulp: Array
    error: Array
    size: Array
    """The expected value's."""
    unmatched: Array
    """Its NaN or infinity does not match."""
    other_zero: Array
    nearest: Array

    def of_complex(self, dtype: np.dtype[Any]) -> "_Distances":
        """From those of the real and imaginary parts. An error is measured in the plane."""
        joins = (np.maximum, np.hypot, np.hypot, np.logical_or, np.logical_or)
        joined = [join(part[::2], part[1::2]) for join, part in zip(joins, self, strict=False)]
        return _Distances._make([*joined, self.nearest.view(dtype)])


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
        identical = actual.dtype == expected.dtype and actual.tobytes() == expected.tobytes()
        if identical and (self._tolerance.nan_rule != "never" or not np.isnan(actual).any()):
            self._histogram["0"] += len(actual)
        elif is_integer(actual.dtype):
            common = np.dtype("u1") if expected.dtype.kind == "b" else expected.dtype
            self._judge(actual.astype(common), expected.astype(common), magnitude)
        else:
            self._judge(actual, expected, magnitude)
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

    def _judge(self, actual: Array, expected: Array, magnitude: Array | None) -> None:
        tolerance = self._tolerance
        found = self._distances(*(side.view(part_of(side.dtype)) for side in (actual, expected)))
        if actual.dtype.kind == "c":
            found = found.of_complex(actual.dtype)
        ulp, error = found.ulp, found.error

        if tolerance.counts_ulp:
            wrong, rank = ulp > (tolerance.ulp or 0), ulp.copy()
        else:
            limit = self._limit(found.size, magnitude)
            # An error that overflows must not pass under a limit that overflows too.
            beyond = (error > limit) | np.isinf(error)
            wrong = _exceeds(ulp, limit) if is_integer(actual.dtype) else beyond
            rank = bits(np.fmax(error - limit, 0.0))  # such floats sort as their bits do
        if tolerance.zero_rule == "distinct":
            wrong |= found.other_zero
        wrong |= found.unmatched
        rank[found.unmatched] = _HIGHEST_RANK
        unmatched = int(np.count_nonzero(found.unmatched))

        self._non_finite += unmatched
        self._count(ulp[~found.unmatched] if unmatched else ulp, unmatched)
        self._max_ulp = max(self._max_ulp, int(ulp.max()))
        self._max_abs = max(self._max_abs, float(error.max()))
        if len(where := np.flatnonzero(wrong)):
            self._mismatches += len(where)
            self._max_mismatch_ulp = max(self._max_mismatch_ulp, int(ulp[where].max()))
            self._max_mismatch_abs = max(self._max_mismatch_abs, float(error[where].max()))
            self._keep_worst(where, rank, actual, expected, found.nearest)

    def _distances(self, actual: Array, expected: Array) -> _Distances:
        """A wider reference is rounded for counting ULP, and not for measuring the error."""
        wider = expected.dtype != actual.dtype
        nearest = rounded(expected, actual.dtype) if wider else expected
        got = actual.astype(np.float64)
        wanted = expected.astype(expected.dtype if is_extended(expected.dtype) else np.float64)
        identical = bits(actual) == bits(nearest)
        special = ~(np.isfinite(got) & np.isfinite(wanted))
        if wider:
            lost = out_of_range(wanted, nearest)
            special |= lost | np.isinf(nearest.astype(np.float64))
            # A NaN's bits do not outlast a change of type.
            identical = (identical | (np.isnan(got) & np.isnan(wanted))) & ~lost
        ulp = ulp_distance(actual, nearest)
        error = (ulp if is_integer(actual.dtype) else np.abs(got - wanted)).astype(np.float64)
        size, unmatched = np.abs(wanted).astype(np.float64), np.zeros(len(actual), bool)
        if special.any():
            ulp[special] = error[special] = size[special] = 0
            unmatched[special] = ~self._match(got[special], wanted[special], identical[special])
        return _Distances(ulp, error, size, unmatched, (ulp == 0) & ~identical & ~special, nearest)

    def _limit(self, size: Array, magnitude: Array | None) -> Array:
        tolerance = self._tolerance
        if magnitude is not None:
            return magnitude.astype(np.float64) * (tolerance.scaled or 0.0)
        limit: Array = size * (tolerance.rel or 0.0) + (tolerance.abs or 0.0)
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
        self._histogram[_NOT_FINITE] += unmatched

    def _keep_worst(self, where: Array, rank: Array, *sides: Array) -> None:
        if len(self._worst) == _KEPT:
            where = where[rank[where] > self._worst[-1].rank]
        # Stable, so that of equally bad elements the first are shown.
        for at in where[np.argsort(~rank[where], kind="stable")[:_KEPT]].tolist():
            values = (side[at : at + 1].copy() for side in sides)
            self._worst.append(_Suspect(int(rank[at]), self._elements + at, *values))
        self._worst.sort(key=lambda suspect: -suspect.rank)
        del self._worst[_KEPT:]


def _exceeds(distance: Array, limit: Array) -> Array:
    """`distance > limit`, without rounding a 64-bit distance to a float."""
    reachable = limit < 2.0**64
    exceeds: Array = reachable & (distance > np.where(reachable, limit, 0).astype(np.uint64))
    return exceeds


def _element(suspect: _Suspect, shape: tuple[int, ...] | None) -> Element:
    index = np.unravel_index(suspect.position, shape) if shape else (suspect.position,)
    return Element(
        index=tuple(map(int, index)),
        actual=_printed(suspect.actual),
        expected=_printed(suspect.expected),
        actual_bits=_in_hex(suspect.actual),
        expected_bits=_in_hex(suspect.nearest),
    )


def _printed(value: Array) -> str:
    # ml_dtypes prints only six digits, which is not the value.
    return str(
        (value.astype(np.float64) if value.dtype.type.__module__ == "ml_dtypes" else value)[0]
    )


def _in_hex(value: Array) -> str:
    parts = value.view(part_of(value.dtype))
    return " ".join(f"0x{word:0{-(-width(parts.dtype) // 4)}x}" for word in bits(parts).tolist())


def joined(arrays: Mapping[str, Difference]) -> Difference:
    """The differences of a file's arrays, as one."""
    if list(arrays) == [""]:
        return arrays[""]
    parts, histogram = list(arrays.values()), Counter[str]()
    for part in parts:
        histogram.update(part.histogram)
    wrong = {name: part for name, part in arrays.items() if part.mismatches or part.problem}
    gravest = sorted(wrong, key=lambda n: (-bool(wrong[n].non_finite), -wrong[n].max_mismatch_ulp))
    # The worst element of each array comes before the second worst of any.
    worst = [
        element.model_copy(update={"array": name})
        for rank in range(_KEPT)
        for name in gravest[:_KEPT]
        for element in wrong[name].worst[rank : rank + 1]
    ]
    return Difference(
        elements=sum(part.elements for part in parts),
        mismatches=sum(part.mismatches for part in parts),
        non_finite=sum(part.non_finite for part in parts),
        problem=next((part.problem for part in parts if part.problem), None),
        max_ulp=max(part.max_ulp for part in parts),
        max_abs=max(part.max_abs for part in parts),
        max_mismatch_ulp=max(part.max_mismatch_ulp for part in parts),
        max_mismatch_abs=max(part.max_mismatch_abs for part in parts),
        worst=tuple(worst[:_KEPT]),
        histogram={name: histogram[name] for name in (*_BUCKETS, _NOT_FINITE) if histogram[name]},
        arrays={name: part.size for name, part in wrong.items()},
        narrowed={name: part.narrowed[""] for name, part in arrays.items() if part.narrowed},
    )
