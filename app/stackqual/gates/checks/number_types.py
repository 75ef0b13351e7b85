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
    """The contents of one file, not yet read."""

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
    return dtype.kind in "iu"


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
