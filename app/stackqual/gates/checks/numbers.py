"""Comparing an output with its reference, in memory that does not grow with their size."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from stackqual.domain.numbers import Difference, Dtype, Format, Tolerance, UnusableReferenceError
from stackqual.domain.wording import counted
from stackqual.gates.checks.number_files import read_numbers
from stackqual.gates.checks.number_tally import Tally
from stackqual.gates.checks.number_types import PACKED_FP4, Array, Numbers, UnreadableError


def compare(
    actual: Path,
    reference: Path,
    *,
    format: Format,
    dtype: Dtype | None,
    tolerance: Tolerance,
    magnitude: Path | None = None,
) -> Difference:
    """Compare two files element by element.

    An infinity matches only the same infinity, and a NaN never matches a number. When the
    tolerance is bit-exact, NaNs must have the same bits and -0 differs from +0; otherwise any
    NaN matches any NaN and the zeros are equal. `Tolerance.nan` and `.signed_zero` override
    both. Integers are never rounded.

    `dtype` may be None for npy (the reference's) and text (float64). `magnitude` is read only
    for a scaled tolerance, and has the reference's format and shape.

    Whatever is wrong with `actual` is in the result. `UnusableReferenceError` says that the
    reference or the magnitudes are at fault, and is raised whatever `actual` holds.
    """
    with ExitStack() as files, np.errstate(all="ignore"):
        expected = _Source(files, "the reference", reference, format, dtype)
        layout = expected.require()
        if format == "npy" and dtype and layout.dtype.name != dtype:
            packed = "; packed FP4 needs the raw format" if dtype == PACKED_FP4 else ""
            raise UnusableReferenceError(
                f"the reference holds {layout.dtype.name}, not the declared {dtype}{packed}"
            )
        declared = dtype or layout.dtype.name
        output = _Source(files, "the output", actual, format, declared)
        output.expect(layout, same_dtype=True)
        scales = None
        if tolerance.scaled is not None:
            if magnitude is None:
                raise UnusableReferenceError("a scaled tolerance needs a file of magnitudes")
            scale_dtype = tolerance.magnitude_dtype or (None if format == "text" else declared)
            scales = _Source(files, "the magnitude file", magnitude, format, scale_dtype)
            scales.expect(layout, same_dtype=False)

        tally = Tally(tolerance)
        for wanted, scale in _usable_chunks(expected, scales):
            got = output.take()
            if len(got) == len(wanted):
                tally.add(got, wanted, scale)
        if problem := output.finish(expected.count):
            return Difference(elements=expected.count, mismatches=expected.count, problem=problem)
        return tally.difference(layout.shape)


class _Source:
    """One file being read. It remembers its first problem and then gives no more elements."""

    def __init__(
        self, files: ExitStack, name: str, path: Path, format: Format, dtype: str | None
    ) -> None:
        self.count = 0
        self._name = name
        self._problem: str | None = None
        try:
            self._numbers = read_numbers(path, format, dtype)
            files.enter_context(closing(self._numbers.chunks))
        except UnreadableError as error:
            self._problem = f"{name} {error}"

    def require(self) -> Numbers:
        if self._problem:
            raise UnusableReferenceError(self._problem)
        return self._numbers

    def expect(self, layout: Numbers, *, same_dtype: bool) -> None:
        if self._problem:
            return
        dtype, shape = self._numbers.dtype, self._numbers.shape
        if same_dtype and dtype != layout.dtype:
            self._problem = f"{self._name} holds {dtype.name}, expected {layout.dtype.name}"
        elif shape != layout.shape:
            self._problem = f"{self._name} has shape {shape}, expected {layout.shape}"

    def take(self) -> Array:
        """The next chunk, which is empty at the end."""
        chunk = np.empty(0)
        if not self._problem:
            try:
                chunk = next(self._numbers.chunks, chunk)
            except UnreadableError as error:
                self._problem = f"{self._name} {error}"
        self.count += len(chunk)
        return chunk

    def finish(self, expected: int) -> str | None:
        """Read what is left, and give the file's problem if it has one."""
        while len(self.take()):
            pass
        if not self._problem and self.count != expected:
            elements = counted(self.count, "element")
            self._problem = f"{self._name} has {elements}, expected {expected:,}"
        return self._problem


def _usable_chunks(
    expected: _Source, scales: _Source | None
) -> Iterator[tuple[Array, Array | None]]:
    only_nan = True
    while len(wanted := expected.take()):
        only_nan = only_nan and bool(np.isnan(wanted).all())
        if scales is None:
            yield wanted, None
        elif len(scale := scales.take()) == len(wanted):
            _check_magnitudes(scale, wanted, expected.count - len(wanted))
            yield wanted, scale
    expected.require()
    if not expected.count:
        raise UnusableReferenceError("the reference holds no numbers")
    if only_nan:
        raise UnusableReferenceError("the reference holds nothing but NaN")
    if scales and (problem := scales.finish(expected.count)):
        raise UnusableReferenceError(problem)


def _check_magnitudes(scale: Array, wanted: Array, start: int) -> None:
    """An infinite or NaN magnitude would let any error through."""
    wide = scale.astype(np.float64)
    unusable = ~(np.isfinite(wide) & (wide >= 0)) & np.isfinite(wanted)
    if unusable.any():
        at = int(unusable.argmax())
        raise UnusableReferenceError(
            f"the magnitude of element {start + at} is {wide[at]}; "
            "it must be finite and not negative"
        )
