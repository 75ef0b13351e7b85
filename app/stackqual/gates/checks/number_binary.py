"""Reading a stretch of a file as elements, a chunk at a time."""

from collections.abc import Generator, Iterator, Sequence
from typing import IO, Any

import numpy as np

from stackqual.gates.checks.number_types import (
    CHUNK,
    PACKED_FP4,
    Array,
    UnreadableError,
    bits,
    numpy_dtype,
    part_of,
    width,
)

MOST_ARRAYS = 10_000


def check_count(arrays: int) -> None:
    if arrays > MOST_ARRAYS:
        raise UnreadableError(f"has more than {MOST_ARRAYS:,} arrays")


def is_shape(shape: Sequence[int]) -> bool:
    return len(shape) <= 64 and all(0 <= length < 2**63 for length in shape)


def binary_chunks(
    file: IO[bytes], start: int, size: int, element: np.dtype[Any], byte_order: str
) -> Generator[Array]:
    swapped = not np.dtype(f"{byte_order}u2").isnative and element.itemsize > 1
    used = 1 if element.kind == "b" else width(element)
    for block in _blocks(file, start, size, CHUNK * element.itemsize):
        values = np.frombuffer(block, np.uint8)
        if swapped:
            values = values.reshape(-1, part_of(element).itemsize)[:, ::-1].ravel()
        values = values.view(element)
        # ml_dtypes would fold the spare bits into the sign, making unequal bytes equal.
        if used < 8 and (byte := int(bits(values).max())) >> used:
            raise UnreadableError(f"has the byte {byte:#04x}, which is no {element.name}")
        yield values


def packed_chunks(file: IO[bytes], start: int, size: int) -> Generator[Array]:
    for block in _blocks(file, start, size, CHUNK // 2):
        pairs = np.frombuffer(block, np.uint8)
        yield np.column_stack((pairs & 0xF, pairs >> 4)).ravel().view(numpy_dtype(PACKED_FP4))


def _blocks(file: IO[bytes], start: int, size: int, step: int) -> Iterator[bytes]:
    file.seek(start)
    for left in range(size, 0, -step):
        if len(block := file.read(min(left, step))) < min(left, step):
            raise UnreadableError("is cut short")
        yield block
