"""The types of number that can be compared, and the distances between their values."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
PACKED_FP4 = "float4_e2m1fn_x2"
CHUNK = 1 << 16
"""How many elements are handled at a time: few enough for temporaries to stay in the CPU's cache.
"""


class UnreadableNumbersError(Exception):
    """A file's numbers cannot be read. The message completes "the output ..."."""


@dataclass(frozen=True)
class Numbers:
    """One array in a file. Its elements are read on demand."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...] | None
    """None for a format that has no shape."""
    chunks: Generator[Array]
    """The elements, flattened in C order and in native byte order. Every chunk but the last has
    `CHUNK` elements.
    """


def numpy_dtype(name: str) -> np.dtype[Any]:
    name = name.removesuffix("_x2")
    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name, name))
    return dtype


def is_integer(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "iub"


def component_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type of a complex number's real and imaginary parts.

    Other types are returned unchanged.
    """
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def is_extended(dtype: np.dtype[Any]) -> bool:
    """Whether the type is C's long double, which only a reference may use.

    Its padding bits have no meaning, so it cannot be compared bit by bit.
    """
    return component_dtype(dtype).itemsize > 8


def missing_bits(narrow: np.dtype[Any], wide: np.dtype[Any]) -> tuple[int, int] | None:
    """How many bits of precision and of range ``narrow`` lacks, compared with ``wide``.

    Returns None if ``wide`` cannot represent the values of ``narrow``.
    """
    if narrow == wide:
        return 0, 0
    if "b" in (narrow.kind, wide.kind) or (narrow.kind == "c") != (wide.kind == "c"):
        return None
    if is_integer(narrow) or is_integer(wide):
        fits = is_integer(narrow) and is_integer(wide) and np.can_cast(narrow, wide)
        return (0, width(wide) - width(narrow)) if fits else None
    less, more = (_float_limits(component_dtype(dtype)) for dtype in (narrow, wide))
    lacks = int(more.nmant - less.nmant), int(more.nexp - less.nexp)
    return lacks if min(lacks) >= 0 and wide.itemsize > narrow.itemsize else None


def _float_limits(dtype: np.dtype[Any]) -> Any:
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def rounded(values: Array, dtype: np.dtype[Any]) -> Array:
    """Round to the nearest value of a float type."""
    if dtype.itemsize < 4 < values.itemsize:
        # These casts go through float32. Rounding to odd in that step avoids double rounding.
        near = values.astype(np.float32)
        even = (near != values) & np.isfinite(near) & (bits(near) % 2 == 0)
        beyond = np.where(values > near, np.float32(np.inf), np.float32(-np.inf))
        values = np.where(even, np.nextafter(near, beyond), near)
    return values.astype(dtype)


def out_of_range(values: Array, narrowed: Array) -> NDArray[np.bool_]:
    """Mark the values that narrowing changed because the type has no infinity or no NaN."""
    near = narrowed.astype(np.float64)
    lost: Array = (np.isnan(values) != np.isnan(near)) | (np.isinf(values) & ~np.isinf(near))
    if width(narrowed.dtype) < 8:
        lost |= np.abs(values) > float(_float_limits(narrowed.dtype).max)
    return lost


def width(dtype: np.dtype[Any]) -> int:
    """How many bits a value uses. FP4 and FP6 values use only part of their byte."""
    return {"float4": 4, "float6": 6}.get(dtype.name.partition("_")[0], 8 * dtype.itemsize)


def bits(values: Array) -> Array:
    return values.view(f"u{values.itemsize}")


def ulp_distance(left: Array, right: Array) -> NDArray[np.uint64]:
    """The exact number of steps between finite values. The two zeros count as one value."""
    if not is_integer(left.dtype):
        left, right = _ordinals(left), _ordinals(right)
    # The difference may wrap as a signed number, but always fits the unsigned one.
    return bits(np.maximum(left, right) - np.minimum(left, right)).astype(np.uint64)


def _ordinals(values: Array) -> Array:
    """Map floats to integers in the same order, so that neighbouring values are one apart."""
    if values.dtype.name == "float8_e8m0fnu":  # This type has no sign bit.
        return bits(values)
    sign = 1 << (width(values.dtype) - 1)
    magnitude = (bits(values) & (sign - 1)).view(f"i{values.itemsize}")
    return np.where(bits(values) >= sign, -magnitude, magnitude)


def printed(value: Array) -> str:
    # ml_dtypes prints only six digits, which may not be the exact value.
    return str(
        (value.astype(np.float64) if value.dtype.type.__module__ == "ml_dtypes" else value)[0]
    )


def in_hex(value: Array) -> str:
    parts = value.view(component_dtype(value.dtype))
    return " ".join(f"0x{word:0{-(-width(parts.dtype) // 4)}x}" for word in bits(parts).tolist())
