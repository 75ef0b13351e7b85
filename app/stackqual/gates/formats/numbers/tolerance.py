"""The settings and the result of a comparison of numbers.

Reading a policy loads this module, so it must not import NumPy.
"""

import sys
from collections.abc import Iterator
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import ConfigDict, Field, FiniteFloat, model_validator

from stackqual.core.errors import StackqualError
from stackqual.core.records import Record
from stackqual.core.text import counted

Format = Literal["raw", "npy", "npz", "safetensors", "text"]
Dtype = Literal[
    "float16",
    "float32",
    "float64",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "bool",
    "complex64",
    "complex128",
    "bfloat16",
    "float8_e3m4",
    "float8_e4m3",
    "float8_e4m3b11fnuz",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
    "float6_e2m3fn",
    "float6_e3m2fn",
    "float4_e2m1fn",
    "float4_e2m1fn_x2",  # packed: two to a byte, the first in the low half
]
_IN_EXAMPLE = 3
_ULP_BANDS = (1, 4, 64, 4096)
_Limit = Annotated[float, Field(ge=0, allow_inf_nan=False, strict=True)]


class Layout(NamedTuple):
    """How an output holds its numbers."""

    format: Format
    dtype: Dtype | None


def layout_by_content(content: bytes) -> Layout | None:
    """The layout of a file that starts like NumPy arrays or safetensors."""
    if content.startswith(b"\x93NUMPY"):
        return Layout("npy", None)
    if content.startswith(b"PK\3\4"):  # The name of the first member is in a header of 30 bytes.
        name = content[30 : 30 + int.from_bytes(content[26:28], "little")]
        return Layout("npz", None) if name.endswith(b".npy") else None
    return Layout("safetensors", None) if content[4:10] == b'\0\0\0\0{"' else None


class UnusableReferenceError(StackqualError):
    """The reference or its magnitudes are unusable, so the output cannot be judged."""


class Tolerance(Record):
    """How far an element may be from the reference.

    With no limit, or with `ulp = 0`, the comparison is bit-exact. Limits apply only to finite
    numbers: an infinity matches only the same infinity, and a NaN never matches a number.
    """

    model_config = ConfigDict(extra="forbid")

    ulp: Annotated[int, Field(ge=0, strict=True)] | None = None
    """The allowed error, in steps between neighbouring values of the dtype. For integers, this is
    the difference.
    """
    abs: _Limit | None = None
    """The allowed absolute error. With `rel`, the limit is |actual - expected| <= abs + rel ×
    |expected|.
    """
    rel: _Limit | None = None
    """The allowed error as a fraction of |expected|. It is added to `abs`."""
    scaled: _Limit | None = None
    """The allowed error as a multiple of the element's magnitude, which the reference writes to
    `{magnitude}`.
    """
    magnitude_dtype: Dtype | None = None
    """The type of raw magnitudes, if it differs from the type of the reference's numbers."""
    nan: Literal["bits", "equal", "never"] | None = None
    """What a NaN in the reference matches. `bits`: a NaN with the same bits, which is the default
    in a bit-exact comparison. `equal`: any NaN, which is the default otherwise. `never`: nothing.
    """
    signed_zero: Literal["distinct", "equal"] | None = None
    """Whether -0 matches +0. By default it does, unless the comparison is bit-exact."""

    @model_validator(mode="after")
    def _has_one_mode(self) -> Self:
        given = [key for key in ("ulp", "abs", "rel", "scaled") if getattr(self, key) is not None]
        if len(given) > 1 and given != ["abs", "rel"]:
            raise ValueError(
                f"{' and '.join(given)} cannot be combined; give ulp, or abs and/or rel, or scaled"
            )
        if self.magnitude_dtype and self.scaled is None:
            raise ValueError("magnitude_dtype has no meaning without scaled")
        return self

    @property
    def counts_ulp(self) -> bool:
        return self.abs is None and self.rel is None and self.scaled is None

    @property
    def bit_exact(self) -> bool:
        """Whether no error is allowed. `nan` and `signed_zero` may still make exceptions."""
        return self.counts_ulp and not self.ulp

    @property
    def nan_rule(self) -> Literal["bits", "equal", "never"]:
        return self.nan or ("bits" if self.bit_exact else "equal")

    @property
    def zero_rule(self) -> Literal["distinct", "equal"]:
        return self.signed_zero or ("distinct" if self.bit_exact else "equal")

    def describe(self) -> str:
        """A phrase such as "within 2 ULP, no NaN allowed"."""
        if self.bit_exact:
            limit = "bit-exact"
        elif self.counts_ulp:
            limit = f"within {self.ulp:,} ULP"
        else:
            terms = ((self.abs, ""), (self.rel, " × |expected|"), (self.scaled, " × magnitude"))
            limit = "within " + " + ".join(f"{n:g}{of}" for n, of in terms if n is not None)
        nan = {
            "bits": "NaNs must have the same bits",
            "equal": "any NaN matches any NaN",
            "never": "no NaN allowed",
        }
        zero = {"distinct": "-0 differs from +0", "equal": "-0 matches +0"}
        parts = [limit, self.nan and nan[self.nan], self.signed_zero and zero[self.signed_zero]]
        return ", ".join(part for part in parts if part)


class Element(Record):
    """One element that is out of tolerance."""

    array: str | None = Field(None, exclude_if=lambda array: array is None)
    """The array that contains the element, if the file names its arrays or has several."""
    index: tuple[int, ...]
    """The element's coordinates from 0, or its position in a file that has no shape."""
    actual: str
    expected: str
    actual_bits: str
    expected_bits: str

    def describe(self) -> str:
        actual, expected = self.actual, self.expected
        if actual == expected:  # Two NaNs differ only in their bits.
            actual += f" ({self.actual_bits})"
            expected += f" ({self.expected_bits})"
        return f"{self.array or ''}{list(self.index)}: {actual}, expected {expected}"


class Difference(Record):
    """How an output differs from its reference. No field is ever a NaN or an infinity."""

    elements: int
    """How many elements the reference has."""
    mismatches: int = 0
    """How many elements are out of tolerance. If there is a `problem`, all of them count."""
    non_finite: int = 0
    """How many mismatches have a NaN or an infinity on either side."""
    problem: str | None = None
    """Why the output could not be compared element by element."""
    max_ulp: int = 0
    """The largest distance between two finite elements, in tolerance or not."""
    max_abs: FiniteFloat = 0.0
    max_mismatch_ulp: int = 0
    """Like `max_ulp`, but over the mismatches only."""
    max_mismatch_abs: FiniteFloat = 0.0
    worst: tuple[Element, ...] = ()
    """Up to eight mismatches: the non-finite ones, then those furthest beyond their limit."""
    histogram: dict[str, int] = Field(default_factory=dict)
    """The number of elements at each distance in ULP, in rising buckets such as "0", "1" and "2-9".
    Empty buckets are left out.
    """
    arrays: dict[str, tuple[float, ...]] = Field(default_factory=dict, exclude_if=lambda a: not a)
    """The `size` of each array that differs, if the file names its arrays or has several."""
    narrowed: dict[str, tuple[int, int]] = Field(default_factory=dict, exclude_if=lambda n: not n)
    """For each array whose type is narrower than its reference's: how many bits of precision and of
    range it lacks.
    """

    @property
    def ok(self) -> bool:
        return self.elements > 0 and self.mismatches == 0 and self.problem is None

    @property
    def summary(self) -> str:
        if self.problem is not None:
            return self.problem
        total = counted(self.elements, "element")
        if self.mismatches:
            verb = "differs" if self.mismatches == 1 else "differ"
            worst = f"; the worst is {self.worst[0].describe()}" if self.worst else ""
            return f"{self.mismatches:,} of {total} {verb}{worst}"
        error = f"; the largest error is {self.max_ulp:,} ULP" if self.max_ulp else ""
        return f"{total} {'matches' if self.elements == 1 else 'match'}{error}"

    @property
    def defects(self) -> dict[str, tuple[float, ...]]:
        """The size of the errors in each array, for comparison with the baseline.

        Arrays are measured separately, so that an old error in one cannot hide a new error in
        another. A type narrower than the reference's is not an error, but it is recorded so that a
        pull cannot narrow it further.
        """
        sizes = {f"numbers of {name}": size for name, size in self.arrays.items()}
        narrowed = {f"type {name}".rstrip(): lack for name, lack in self.narrowed.items()}
        return {**(sizes or ({} if self.ok else {"numbers": self.size})), **narrowed}

    @property
    def size(self) -> tuple[float, ...]:
        """Finite measures of the errors, most serious first. A larger value anywhere is worse.

        A `problem` is the largest in every position. NaNs and infinities have a position of their
        own, so that an old NaN cannot hide a growing error elsewhere. Errors within tolerance do
        not count.
        """
        measures = (self.non_finite, self.mismatches, self.max_mismatch_ulp, self.max_mismatch_abs)
        if self.problem is not None:
            return (1.0, *(sys.float_info.max for _ in measures))
        return (0.0, *map(float, measures))


class ChangedElement(Record):
    """One element that differs between the baseline and the candidate."""

    array: str
    """The name of the element's array. Empty if the file has one array with no name."""
    index: tuple[int, ...]
    baseline: str
    candidate: str
    baseline_bits: str
    candidate_bits: str
    ulp: int | None
    """The distance between the two values. Null if either is a NaN or an infinity."""
    abs: FiniteFloat | None


class NumberDiff(Record):
    """How the candidate's numbers differ from the baseline's."""

    elements: int
    """How many elements were compared."""
    differing: int
    """How many elements have other bits."""
    not_finite: int
    """How many of those are a NaN or an infinity on either side. The maximums leave them out."""
    newly_not_finite: int
    """How many elements were finite, and are now a NaN or an infinity."""
    max_ulp: int
    max_abs: FiniteFloat
    max_rel: FiniteFloat
    """The largest difference as a share of the baseline's value, where that value is not zero."""
    worst: tuple[ChangedElement, ...]
    """Up to ten elements: those that are not finite, and then the furthest apart in ULP."""
    problem: str | None
    """Why some or all of the elements could not be compared, such as a changed shape."""

    @property
    def title(self) -> str:
        """The title of the pattern that outputs with this sort of difference share."""
        if self.newly_not_finite:
            return "Numbers became NaN or infinite"
        if self.problem:
            return "The type, shape or format of the numbers changed"
        if self.not_finite:
            return "A NaN or an infinity changed"
        if not self.max_ulp:
            return "Only the sign of zero changed" if self.differing else "The numbers are the same"
        for band in _ULP_BANDS:
            if self.max_ulp <= band:
                return f"Numbers differ by at most {band:,} ULP"
        return f"Numbers differ by more than {_ULP_BANDS[-1]:,} ULP"

    @property
    def summary(self) -> str:
        verb = "differs" if self.differing == 1 else "differ"
        said = f"{self.differing:,} of {counted(self.elements, 'element')} {verb}"
        if self.max_ulp:
            said += f", by at most {self.max_ulp:,} ULP, {self.max_abs:.3g} absolute"
            said += f" and {self.max_rel:.3g} relative" * bool(self.max_rel)
        if self.newly_not_finite:
            said += f"; {self.newly_not_finite:,} became NaN or infinite"
        return "; ".join(filter(None, [said if self.elements else "", self.problem])) or said

    @property
    def example(self) -> str:
        """The summary and the first few of the worst elements, as a pattern shows them."""
        return f"@@ {self.summary} @@\n{''.join(self.unified(_IN_EXAMPLE))}"

    def unified(self, most: int | None = None) -> Iterator[str]:
        """The worst elements, as the hunks of a diff."""
        for element in self.worst[:most]:
            distance = "" if element.ulp is None else f" {element.ulp:,} ULP"
            yield f"@@ {element.array}{list(element.index)} @@{distance}\n"
            yield f"-{element.baseline} ({element.baseline_bits})\n"
            yield f"+{element.candidate} ({element.candidate_bits})\n"
