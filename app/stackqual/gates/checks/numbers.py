"""Comparing an output with its reference, in memory that does not grow with their size."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from stackqual.domain.numbers import Difference, Dtype, Format, Tolerance, UnusableReferenceError
from stackqual.domain.sources import shown
from stackqual.domain.wording import counted, cut
from stackqual.gates.checks.number_files import read_numbers
from stackqual.gates.checks.number_tally import Tally, joined
from stackqual.gates.checks.number_types import (
    PACKED_FP4,
    Array,
    Numbers,
    UnreadableError,
    is_extended,
    is_integer,
    lack,
    numpy_dtype,
    part_of,
)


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

    An infinity matches only the same infinity, and a NaN never matches a number. When the
    tolerance is bit-exact, NaNs must have the same bits and -0 differs from +0; otherwise any
    NaN matches any NaN and the zeros are equal. `Tolerance.nan` and `.signed_zero` override
    both. Integers are never rounded.

    `dtype` is the output's, and may be None unless the format is raw. The reference may have a
    wider type. `magnitude` is read only for a scaled tolerance, and has the reference's format,
    names and shapes.

    Whatever is wrong with `actual` is in the result. `UnusableReferenceError` says that the
    reference or the magnitudes are at fault, and is raised whatever `actual` holds, even if it
    is None.
    """
    with ExitStack() as files, np.errstate(all="ignore"):
        expected = _File(files, "the reference", reference, format, reference_dtype or dtype)
        if expected.problem:
            raise UnusableReferenceError(expected.problem)
        layouts = expected.arrays
        # Of several arrays, each has a type of its own.
        required = _required(layouts, dtype, format) if dtype and len(layouts) == 1 else None
        first = next((layout.dtype.name for layout in layouts.values()), None)
        output = _File(files, "the output", actual, format, dtype or first)
        scales = None
        if tolerance.scaled is not None:
            if magnitude is None:
                raise UnusableReferenceError("a scaled tolerance needs a file of magnitudes")
            own = None if format == "text" or not first else reference_dtype or dtype or first
            own = part_of(numpy_dtype(own)).name if own and "complex" in own else own
            scale_dtype = tolerance.magnitude_dtype or own
            scales = _File(files, "the magnitude file", magnitude, format, scale_dtype)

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
            return joined(found).model_copy(update={"problem": problem})
        for name in map(_label, (name for name in output.arrays if name not in layouts)):
            found[name] = Difference(elements=0, problem=f"the output has an extra array {name}")
        return joined(found)


def _label(name: str) -> str:
    return shown(cut(name, 300))


def _required(layouts: dict[str, Numbers], dtype: Dtype, format: Format) -> np.dtype[Any]:
    (layout,), declared = layouts.values(), numpy_dtype(dtype)
    packed = dtype == PACKED_FP4 and format in ("npy", "npz")
    if packed or lack(declared, layout.dtype) is None:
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


class _Source:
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
            except UnreadableError as error:
                self.problem = f"{self.name} {error}"
        self.count += len(chunk)
        self.has_number = self.has_number or not np.isnan(chunk).all()
        return chunk

    def finish(self, expected: int) -> str | None:
        """Read what is left, and give the array's problem if it has one."""
        while len(self.take()):
            pass
        if not self.problem and self.count != expected:
            elements = counted(self.count, "element")
            self.problem = f"{self.name} has {elements}, expected {expected:,}"
        return self.problem


class _File:
    def __init__(
        self, files: ExitStack, name: str, path: Path | None, format: Format, dtype: str | None
    ) -> None:
        self._name = name
        self.problem: str | None = None
        self.arrays: dict[str, Numbers] = {}
        try:
            if path is None:
                raise UnreadableError("is missing")
            self.arrays = read_numbers(path, format, dtype, files)
        except UnreadableError as error:
            self.problem = f"{name} {error}"

    def array(self, name: str, layout: Numbers) -> _Source:
        """The array of that name, which must have the layout's shape."""
        what = f"array {_label(name)} of {self._name}" if name else self._name
        numbers, problem = self.arrays.get(name, layout), self.problem
        if name not in self.arrays:
            problem = problem or f"{what} is missing"
        elif numbers.shape != layout.shape:
            problem = f"{what} has shape {numbers.shape}, expected {layout.shape}"
        return _Source(what, numbers, problem)


def _compare_array(
    output: _Source,
    expected: _Source,
    scales: _Source | None,
    tolerance: Tolerance,
    required: np.dtype[Any] | None,
) -> Difference:
    has, wanted = output.numbers.dtype, expected.numbers.dtype
    lacks = lack(has, wanted)
    if is_extended(has):
        output.problem = output.problem or f"{output.name} holds {has}, which cannot be compared"
    elif lacks is None or (required is not None and has != required):
        name = wanted.name if required is None else required.name
        output.problem = output.problem or f"{output.name} holds {has.name}, expected {name}"
    tally = Tally(tolerance)
    for values, scale in _usable_chunks(expected, scales):
        if len(got := output.take()) == len(values):
            tally.add(got, values, scale)
    narrowed = {"": lacks} if required is None and lacks and any(lacks) else {}
    if problem := output.finish(count := expected.count):
        return Difference(elements=count, mismatches=count, problem=problem, narrowed=narrowed)
    return tally.difference(expected.numbers.shape).model_copy(update={"narrowed": narrowed})


def _usable_chunks(
    expected: _Source, scales: _Source | None
) -> Iterator[tuple[Array, Array | None]]:
    while len(wanted := expected.take()):
        if scales is None:
            yield wanted, None
        elif len(scale := scales.take()) == len(wanted):
            _check_magnitudes(scale, wanted, expected.count - len(wanted))
            yield wanted, scale
    if problem := expected.problem or (scales and scales.finish(expected.count)):
        raise UnusableReferenceError(problem)


def _check_magnitudes(scale: Array, wanted: Array, start: int) -> None:
    """An infinite or NaN magnitude would let any error through."""
    if scale.dtype.kind == "c":
        raise UnusableReferenceError("the magnitudes are complex; they must be real")
    wide = scale.astype(np.float64)
    finite = (
        np.isfinite(wanted.real) | np.isfinite(wanted.imag)
        if wanted.dtype.kind == "c"
        else np.isfinite(wanted)
    )
    unusable = ~(np.isfinite(wide) & (wide >= 0)) & finite
    if unusable.any():
        at = int(unusable.argmax())
        raise UnusableReferenceError(
            f"the magnitude of element {start + at} is {wide[at]}; "
            "it must be finite and not negative"
        )
