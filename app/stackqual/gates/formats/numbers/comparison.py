"""Compares an output with its reference, in memory that does not grow with their size."""

import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stackqual.core.sources import printable
from stackqual.core.text import counted, cut
from stackqual.gates.formats.numbers.dtypes import (
    PACKED_FP4,
    Array,
    Numbers,
    UnreadableNumbersError,
    bits,
    component_dtype,
    in_hex,
    is_extended,
    is_integer,
    missing_bits,
    numpy_dtype,
    out_of_range,
    printed,
    rounded,
    ulp_distance,
)
from stackqual.gates.formats.numbers.files import read_numbers
from stackqual.gates.formats.numbers.tolerance import (
    Difference,
    Dtype,
    Element,
    Format,
    Tolerance,
    UnusableReferenceError,
)

_MOST_WORST = 8
_BUCKETS = {
    "0": 0,
    "1": 1,
    "2-9": 2,
    "10-99": 10,
    "100-999": 100,
    "1000-999999": 1000,
    "1000000+": 1_000_000,
}
_NOT_FINITE = "not finite"
_HIGHEST_RANK = 2**64 - 1


class _Mismatch(NamedTuple):
    rank: int
    position: int
    actual: Array
    expected: Array
    nearest: Array
    """The expected value in the output's type."""


class _Distances(NamedTuple):
    """How far each element is from its reference.

    An element with a NaN or an infinity on either side has a distance of 0.
    """

    ulp: Array
    error: Array
    size: Array
    """The absolute value of the reference."""
    unmatched: Array
    """Whether the element has a NaN or an infinity that does not match."""
    other_zero: Array
    """Whether both values are zero, with different signs."""
    nearest: Array

    def of_complex(self, dtype: np.dtype[Any]) -> "_Distances":
        """Combine the distances of real and imaginary parts. Errors are measured in the plane."""
        joins = (np.maximum, np.hypot, np.hypot, np.logical_or, np.logical_or)
        joined = [join(part[::2], part[1::2]) for join, part in zip(joins, self, strict=False)]
        return _Distances._make([*joined, self.nearest.view(dtype)])


def compare(
    actual: Path | None,
    reference: Path,
    *,
    format: Format,
    dtype: Dtype | None,
    tolerance: Tolerance,
    magnitude: Path | None = None,
    reference_dtype: Dtype | None = None,
) -> Difference:
    """Compare two files array by array, and element by element.

    An infinity matches only the same infinity, and a NaN never matches a number. When the tolerance
    is bit-exact, NaNs must have the same bits and -0 differs from +0; otherwise any NaN matches any
    NaN and the zeros are equal. `Tolerance.nan` and `.signed_zero` override both. Integers are
    never rounded.

    `dtype` is the output's type, and may be None unless the format is raw. The reference may have a
    wider type. `magnitude` is read only for a scaled tolerance, and has the reference's format,
    names and shapes.

    Any fault of `actual` is reported in the result. A fault of the reference or the magnitudes
    raises `UnusableReferenceError`, whatever `actual` contains. Pass None for `actual` to check
    only the reference.
    """
    with ExitStack() as files, np.errstate(all="ignore"):
        expected = _NumberFile(files, "the reference", reference, format, reference_dtype or dtype)
        if expected.problem:
            raise UnusableReferenceError(expected.problem)
        layouts = expected.arrays
        # The declared type applies only to a sole array. Several arrays may differ in type.
        required = _required_dtype(layouts, dtype, format) if dtype and len(layouts) == 1 else None
        first = next((layout.dtype.name for layout in layouts.values()), None)
        output = _NumberFile(files, "the output", actual, format, dtype or first)
        scales = None
        if tolerance.scaled is not None:
            if magnitude is None:
                raise UnusableReferenceError("a scaled tolerance needs a file of magnitudes")
            own = None if format == "text" or not first else reference_dtype or dtype or first
            own = component_dtype(numpy_dtype(own)).name if own and "complex" in own else own
            scale_dtype = tolerance.magnitude_dtype or own
            scales = _NumberFile(files, "the magnitude file", magnitude, format, scale_dtype)

        has_floats = not all(is_integer(layout.dtype) for layout in layouts.values())
        found, informative = {}, False
        for name, layout in layouts.items():
            # A tolerance that is meant for floats would pass a wrong index, token or mask.
            exact = layout.dtype.kind == "b" or (has_floats and is_integer(layout.dtype))
            source = expected.array(name, layout)
            found[_label(name)] = _compare_array(
                output.array(name, layout),
                source,
                scales.array(name, layout) if scales and not exact else None,
                Tolerance() if exact else tolerance,
                required,
            )
            informative |= source.has_number
        elements = sum(difference.elements for difference in found.values())
        if not informative:
            what = "nothing but NaN" if elements else "no numbers"
            raise UnusableReferenceError(f"the reference holds {what}")
        if problem := output.problem or _other_layout(output.arrays, layouts):
            return _join_differences(found).model_copy(update={"problem": problem})
        for name in map(_label, (name for name in output.arrays if name not in layouts)):
            found[name] = Difference(elements=0, problem=f"the output has an extra array {name}")
        return _join_differences(found)


class _ArrayReader:
    """One array being read. It remembers its first problem and then gives no more elements."""

    def __init__(self, name: str, numbers: Numbers, problem: str | None) -> None:
        self.name, self.numbers, self.problem = name, numbers, problem
        self.count, self.has_number = 0, False

    def take(self) -> Array:
        """The next chunk, which is empty at the end."""
        chunk = np.empty(0)
        if not self.problem:
            try:
                chunk = next(self.numbers.chunks, chunk)
            except UnreadableNumbersError as error:
                self.problem = f"{self.name} {error}"
        self.count += len(chunk)
        self.has_number = self.has_number or not np.isnan(chunk).all()
        return chunk

    def finish(self, expected: int) -> str | None:
        """Read the remaining elements, and return the array's problem if it has one."""
        while len(self.take()):
            pass
        if not self.problem and self.count != expected:
            elements = counted(self.count, "element")
            self.problem = f"{self.name} has {elements}, expected {expected:,}"
        return self.problem


class _NumberFile:
    def __init__(
        self, files: ExitStack, name: str, path: Path | None, format: Format, dtype: str | None
    ) -> None:
        self._name = name
        self.problem: str | None = None
        self.arrays: dict[str, Numbers] = {}
        try:
            if path is None:
                raise UnreadableNumbersError("is missing")
            self.arrays = read_numbers(path, format, dtype, files)
        except UnreadableNumbersError as error:
            self.problem = f"{name} {error}"

    def array(self, name: str, layout: Numbers) -> _ArrayReader:
        """Start reading the array of this name, which must have the same shape as ``layout``."""
        what = f"array {_label(name)} of {self._name}" if name else self._name
        numbers, problem = self.arrays.get(name, layout), self.problem
        if name not in self.arrays:
            problem = problem or f"{what} is missing"
        elif numbers.shape != layout.shape:
            problem = f"{what} has shape {numbers.shape}, expected {layout.shape}"
        return _ArrayReader(what, numbers, problem)


class _ElementTally:
    """Judges one array's elements against a tolerance, chunk by chunk, and counts the errors."""

    def __init__(self, tolerance: Tolerance) -> None:
        self._tolerance = tolerance
        self._elements = self._mismatches = self._non_finite = 0
        self._max_ulp = self._max_mismatch_ulp = 0
        self._max_abs = self._max_mismatch_abs = 0.0
        self._histogram = dict.fromkeys([*_BUCKETS, _NOT_FINITE], 0)
        self._worst: list[_Mismatch] = []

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
            worst=tuple(_element(mismatch, shape) for mismatch in self._worst),
            histogram={bucket: count for bucket, count in self._histogram.items() if count},
        )

    def _judge(self, actual: Array, expected: Array, magnitude: Array | None) -> None:
        tolerance = self._tolerance
        found = self._distances(
            *(side.view(component_dtype(side.dtype)) for side in (actual, expected))
        )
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
            rank = bits(np.fmax(error - limit, 0.0))  # Non-negative floats sort as their bits do.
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
        """Measure each element.

        A wider reference is rounded to count ULP, but not to measure the absolute error.
        """
        wider = expected.dtype != actual.dtype
        nearest = rounded(expected, actual.dtype) if wider else expected
        got = actual.astype(np.float64)
        reference = expected.astype(expected.dtype if is_extended(expected.dtype) else np.float64)
        identical = bits(actual) == bits(nearest)
        special = ~(np.isfinite(got) & np.isfinite(reference))
        if wider:
            lost = out_of_range(reference, nearest)
            special |= lost | np.isinf(nearest.astype(np.float64))
            # Converting a NaN to another type does not preserve its bits.
            identical = (identical | (np.isnan(got) & np.isnan(reference))) & ~lost
        ulp = ulp_distance(actual, nearest)
        error = (ulp if is_integer(actual.dtype) else np.abs(got - reference)).astype(np.float64)
        size, unmatched = np.abs(reference).astype(np.float64), np.zeros(len(actual), bool)
        if special.any():
            ulp[special] = error[special] = size[special] = 0
            unmatched[special] = ~self._match(got[special], reference[special], identical[special])
        return _Distances(ulp, error, size, unmatched, (ulp == 0) & ~identical & ~special, nearest)

    def _limit(self, size: Array, magnitude: Array | None) -> Array:
        tolerance = self._tolerance
        if magnitude is not None:
            return magnitude.astype(np.float64) * (tolerance.scaled or 0.0)
        limit: Array = size * (tolerance.rel or 0.0) + (tolerance.abs or 0.0)
        return limit

    def _match(self, got: Array, reference: Array, identical: Array) -> Array:
        """Which of the pairs that have a NaN or an infinity match."""
        if self._tolerance.nan_rule == "equal":
            identical = identical | (np.isnan(got) & np.isnan(reference))
        elif self._tolerance.nan_rule == "never":
            identical = identical & ~np.isnan(got)
        return identical

    def _count(self, ulp: Array, unmatched: int) -> None:
        at_least = [int(np.count_nonzero(ulp >= start)) for start in _BUCKETS.values()]
        for bucket, count, beyond in zip(_BUCKETS, at_least, [*at_least[1:], 0], strict=True):
            self._histogram[bucket] += count - beyond
        self._histogram[_NOT_FINITE] += unmatched

    def _keep_worst(self, where: Array, rank: Array, *sides: Array) -> None:
        if len(self._worst) == _MOST_WORST:
            where = where[rank[where] > self._worst[-1].rank]
        # The sort is stable, so that the first of equally bad elements are shown.
        for at in where[np.argsort(~rank[where], kind="stable")[:_MOST_WORST]].tolist():
            values = (side[at : at + 1].copy() for side in sides)
            self._worst.append(_Mismatch(int(rank[at]), self._elements + at, *values))
        self._worst.sort(key=lambda mismatch: -mismatch.rank)
        del self._worst[_MOST_WORST:]


def _label(name: str) -> str:
    return printable(cut(name, 300))


def _required_dtype(layouts: dict[str, Numbers], dtype: Dtype, format: Format) -> np.dtype[Any]:
    """The type that the output must have. The reference's type must be at least as wide."""
    (layout,), declared = layouts.values(), numpy_dtype(dtype)
    packed = dtype == PACKED_FP4 and format in ("npy", "npz")
    if packed or missing_bits(declared, layout.dtype) is None:
        advice = "; packed FP4 needs the raw format" if packed else ""
        raise UnusableReferenceError(
            f"the reference holds {layout.dtype.name}, "
            f"not the declared {dtype} or a wider type{advice}"
        )
    return declared


def _other_layout(output: dict[str, Numbers], reference: dict[str, Numbers]) -> str | None:
    if ("" in output) == ("" in reference):
        return None
    has, expected = (
        "one unnamed array" if "" in arrays else counted(len(arrays), "array")
        for arrays in (output, reference)
    )
    return f"the output has {has}, expected {expected}"


def _compare_array(
    output: _ArrayReader,
    expected: _ArrayReader,
    scales: _ArrayReader | None,
    tolerance: Tolerance,
    required: np.dtype[Any] | None,
) -> Difference:
    has, reference = output.numbers.dtype, expected.numbers.dtype
    lacks = missing_bits(has, reference)
    if is_extended(has):
        output.problem = output.problem or f"{output.name} holds {has}, which cannot be compared"
    elif lacks is None or (required is not None and has != required):
        name = reference.name if required is None else required.name
        output.problem = output.problem or f"{output.name} holds {has.name}, expected {name}"
    tally = _ElementTally(tolerance)
    for values, scale in _usable_chunks(expected, scales):
        if len(got := output.take()) == len(values):
            tally.add(got, values, scale)
    narrowed = {"": lacks} if required is None and lacks and any(lacks) else {}
    if problem := output.finish(count := expected.count):
        return Difference(elements=count, mismatches=count, problem=problem, narrowed=narrowed)
    return tally.difference(expected.numbers.shape).model_copy(update={"narrowed": narrowed})


def _usable_chunks(
    expected: _ArrayReader, scales: _ArrayReader | None
) -> Iterator[tuple[Array, Array | None]]:
    while len(reference := expected.take()):
        if scales is None:
            yield reference, None
        elif len(scale := scales.take()) == len(reference):
            _check_magnitudes(scale, reference, expected.count - len(reference))
            yield reference, scale
    if problem := expected.problem or (scales and scales.finish(expected.count)):
        raise UnusableReferenceError(problem)


def _check_magnitudes(scale: Array, reference: Array, start: int) -> None:
    """Reject unusable magnitudes. An infinite or NaN magnitude would let any error through."""
    if scale.dtype.kind == "c":
        raise UnusableReferenceError("the magnitudes are complex; they must be real")
    wide = scale.astype(np.float64)
    finite = (
        np.isfinite(reference.real) | np.isfinite(reference.imag)
        if reference.dtype.kind == "c"
        else np.isfinite(reference)
    )
    unusable = ~(np.isfinite(wide) & (wide >= 0)) & finite
    if unusable.any():
        at = int(unusable.argmax())
        raise UnusableReferenceError(
            f"the magnitude of element {start + at} is {wide[at]}; "
            "it must be finite and not negative"
        )


def _join_differences(arrays: Mapping[str, Difference]) -> Difference:
    """Combine the differences of a file's arrays into one."""
    if list(arrays) == [""]:
        return arrays[""]
    parts, histogram = list(arrays.values()), Counter[str]()
    for part in parts:
        histogram.update(part.histogram)
    wrong = {name: part for name, part in arrays.items() if part.mismatches or part.problem}
    worst_first = sorted(
        wrong, key=lambda n: (-bool(wrong[n].non_finite), -wrong[n].max_mismatch_ulp)
    )
    # The worst element of each array comes before the second worst of any.
    worst = [
        element.model_copy(update={"array": name})
        for rank in range(_MOST_WORST)
        for name in worst_first[:_MOST_WORST]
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
        worst=tuple(worst[:_MOST_WORST]),
        histogram={name: histogram[name] for name in (*_BUCKETS, _NOT_FINITE) if histogram[name]},
        arrays={name: part.size for name, part in wrong.items()},
        narrowed={name: part.narrowed[""] for name, part in arrays.items() if part.narrowed},
    )


def _exceeds(distance: Array, limit: Array) -> Array:
    """`distance > limit`, without rounding a 64-bit distance to a float."""
    reachable = limit < 2.0**64
    exceeds: Array = reachable & (distance > np.where(reachable, limit, 0).astype(np.uint64))
    return exceeds


def _element(mismatch: _Mismatch, shape: tuple[int, ...] | None) -> Element:
    index = np.unravel_index(mismatch.position, shape) if shape else (mismatch.position,)
    return Element(
        index=tuple(map(int, index)),
        actual=printed(mismatch.actual),
        expected=printed(mismatch.expected),
        actual_bits=in_hex(mismatch.actual),
        expected_bits=in_hex(mismatch.nearest),
    )
