"""Safetensors files. The library's NumPy interface loads whole tensors, and no narrow floats."""

import math
from typing import IO

from pydantic import BaseModel, NonNegativeInt, TypeAdapter, ValidationError
from pydantic_core import from_json

from stackqual.gates.checks.number_binary import (
    binary_chunks,
    check_count,
    is_shape,
    packed_chunks,
)
from stackqual.gates.checks.number_types import PACKED_FP4, Numbers, UnreadableError, numpy_dtype

_HEADER_LIMIT = 16 << 20
_DTYPES = {
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    "BOOL": "bool",
    "C64": "complex64",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F4": PACKED_FP4,
}


class _Tensor(BaseModel):
    dtype: str
    shape: tuple[NonNegativeInt, ...]
    data_offsets: tuple[NonNegativeInt, NonNegativeInt]


_TENSORS = TypeAdapter(dict[str, _Tensor])


def is_safetensors(file: IO[bytes], size: int) -> bool:
    """It has no magic number, but starts with the length of a JSON object."""
    length = int.from_bytes(file.read(8), "little")
    if not 2 <= length <= min(size - 8, _HEADER_LIMIT) or file.read(1) != b"{":
        return False
    try:
        from_json(b"{" + file.read(length - 1))
    except ValueError:
        return False
    return True


def safetensors_arrays(file: IO[bytes], size: int, declared: str | None) -> dict[str, Numbers]:
    start = 8 + int.from_bytes(file.read(8), "little")
    header = from_json(file.read(start - 8))
    header.pop("__metadata__", None)
    check_count(len(header))
    try:
        tensors = _TENSORS.validate_python(header)
    except ValidationError as error:
        raise _misdescribed(str(error.errors()[0]["loc"][0])) from error
    arrays, end = {}, 0
    for name, tensor in sorted(tensors.items(), key=lambda pair: pair[1].data_offsets):
        if not (dtype := _DTYPES.get(tensor.dtype)):
            raise UnreadableError(f"holds {tensor.dtype[:20]!r}, which cannot be compared")
        element, packed = numpy_dtype(dtype), dtype == PACKED_FP4
        at, length = start + end, tensor.data_offsets[1] - end
        if not is_shape(tensor.shape) or tensor.data_offsets[0] != end:
            raise _misdescribed(name)
        if math.prod(tensor.shape) * element.itemsize != length * (2 if packed else 1):
            raise _misdescribed(name)
        chunks = (
            packed_chunks(file, at, length)
            if packed
            else binary_chunks(file, at, length, element, "<")
        )
        arrays[name or '""'], end = Numbers(element, tensor.shape, chunks), end + length
    if size - start != end:
        raise UnreadableError(f"has {size - start:,} bytes of data, expected {end:,}")
    return arrays


def _misdescribed(name: str) -> UnreadableError:
    return UnreadableError(
        f"has a header that gives no valid type, shape and place for {name[:80]!r}"
    )
