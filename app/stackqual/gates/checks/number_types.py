"""The dtypes that can be compared, and distances between their values."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

PACKED_FP4 = "float4_e2m1fn_x2"

CHUNK = 1 << 16
"""Elements handled at a time: few enough for the temporaries to stay in the processor's cache."""


class UnreadableError(Exception):
    """A file does not hold the numbers it should. The message completes "the output ..."."""


@dataclass(frozen=True)
class Numbers:
    """One array of a file, not yet read."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...] | None
    """None for a format that has no shape."""
    chunks: Generator[Array]
    """Flat, in C order and native byte order. All but the last have `CHUNK` elements."""


def numpy_dtype(name: str) -> np.dtype[Any]:
    name = name.removesuffix("_x2")
    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name, name))
    return dtype


def is_integer(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "iub"


def part_of(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type of a complex number's two parts. Any other type is its own."""
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def is_extended(dtype: np.dtype[Any]) -> bool:
    """C's long double, whose padding bits mean nothing. Only a reference may have it."""
    return part_of(dtype).itemsize > 8


def lack(narrow: np.dtype[Any], wide: np.dtype[Any]) -> tuple[int, int] | None:
    """The bits of precision and of range that one type lacks; None unless the other holds it."""
    if narrow == wide:
        return 0, 0
    if "b" in (narrow.kind, wide.kind) or (narrow.kind == "c") != (wide.kind == "c"):
        return None
    if is_integer(narrow) or is_integer(wide):
        holds = is_integer(narrow) and is_integer(wide) and np.can_cast(narrow, wide)
        return (0, width(wide) - width(narrow)) if holds else None
    less, more = (float_limits(part_of(dtype)) for dtype in (narrow, wide))
    lacks = int(more.nmant - less.nmant), int(more.nexp - less.nexp)
    return lacks if min(lacks) >= 0 and wide.itemsize > narrow.itemsize else None


def float_limits(dtype: np.dtype[Any]) -> Any:
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def rounded(values: Array, dtype: np.dtype[Any]) -> Array:
    """To the nearest value of a float type."""
    if dtype.itemsize < 4 < values.itemsize:
        # These casts go by way of float32. Rounding to odd there keeps them from rounding twice.
        near = values.astype(np.float32)
        even = (near != values) & np.isfinite(near) & (bits(near) % 2 == 0)
        beyond = np.where(values > near, np.float32(np.inf), np.float32(-np.inf))
        values = np.where(even, np.nextafter(near, beyond), near)
    return values.astype(dtype)


def out_of_range(values: Array, narrowed: Array) -> NDArray[np.bool_]:
    """Where a type with no infinity or no NaN turned the value into another."""
    near = narrowed.astype(np.float64)
    lost: Array = (np.isnan(values) != np.isnan(near)) | (np.isinf(values) & ~np.isinf(near))
    if width(narrowed.dtype) < 8:
        lost |= np.abs(values) > float(float_limits(narrowed.dtype).max)
    return lost


def width(dtype: np.dtype[Any]) -> int:
    """Bits in use, which for FP4 and FP6 is fewer than the byte that each takes."""
    return {"float4": 4, "float6": 6}.get(dtype.name.partition("_")[0], 8 * dtype.itemsize)


def bits(values: Array) -> Array:
    return values.view(f"u{values.itemsize}")


def ulp_distance(left: Array, right: Array) -> NDArray[np.uint64]:
    """Steps from one finite value to the other, exactly. The two zeros are one value."""
    if not is_integer(left.dtype):
        left, right = _ordinals(left), _ordinals(right)
    # The difference may wrap as a signed number, but always fits the unsigned one.
    return bits(np.maximum(left, right) - np.minimum(left, right)).astype(np.uint64)


def _ordinals(values: Array) -> Array:
    """Floats as integers that are in the same order, with neighbours one apart."""
    if values.dtype.name == "float8_e8m0fnu":  # has no sign
        return bits(values)
    sign = 1 << (width(values.dtype) - 1)
    magnitude = (bits(values) & (sign - 1)).view(f"i{values.itemsize}")
    return np.where(bits(values) >= sign, -magnitude, magnitude)
