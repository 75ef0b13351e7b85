"""Reading raw, npy and text files of numbers, a chunk at a time."""

import io
import math
from collections.abc import Generator
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.lib import format as npy

from stackqual.domain.numbers import Dtype, Format
from stackqual.gates.checks.number_order import in_c_order
from stackqual.gates.checks.number_text import text_chunks
from stackqual.gates.checks.number_types import (
    CHUNK,
    PACKED_FP4,
    Array,
    Numbers,
    UnreadableError,
    bits,
    numpy_dtype,
    width,
)

_NPY_HEADER_LIMIT = 10_240


def read_numbers(path: Path, format: Format, dtype: str | None) -> Numbers:
    """Open a file. This, and taking its chunks, may raise `UnreadableError`.

    Raw files are little-endian. An npy file names its own dtype, and `dtype` only restores
    one that NumPy could not record.
    """
    try:
        if not path.is_file():  # opening a pipe would wait for ever
            raise UnreadableError("is not a regular file" if path.exists() else "is missing")
        size = path.stat().st_size
        with path.open("rb") as file:
            head = file.read(_NPY_HEADER_LIMIT)
    except OSError as error:
        raise UnreadableError(f"cannot be read ({error.strerror})") from error
    if not size:
        raise UnreadableError("is empty")
    if format == "npy":
        return _npy(path, size, head, dtype)
    if format == "text":
        element = numpy_dtype(dtype or "float64")
        return Numbers(element, None, text_chunks(path, element))
    if dtype is None:
        raise UnreadableError("is raw, and no dtype is declared")
    element = numpy_dtype(dtype)
    if dtype == PACKED_FP4:
        return Numbers(element, None, _unpacked(path, element))
    if size % element.itemsize:
        raise UnreadableError(f"has {size:,} bytes, not a whole number of {dtype} elements")
    return Numbers(element, None, _chunks(path, 0, element, "<"))


def _npy(path: Path, size: int, head: bytes, declared: str | None) -> Numbers:
    # NumPy saves float8_e5m2 under a descriptor that it then refuses to load.
    loadable = head.replace(b"'descr': '<f1'", b"'descr': '|V1'", 1)
    header = io.BytesIO(loadable)
    try:
        readers = {1: npy.read_array_header_1_0, 2: npy.read_array_header_2_0}
        shape, fortran, stored = readers[min(npy.read_magic(header)[0], 2)](header)
    except Exception as error:  # the header is Python source, and fails in as many ways
        raise UnreadableError("is not an npy file") from error
    start = header.tell()
    saved_e5m2 = loadable[:start] != head[:start]
    element = numpy_dtype("float8_e5m2") if saved_e5m2 else _restored(stored, declared)
    if len(shape) > 64 or not all(0 <= length < 2**63 for length in shape):
        raise UnreadableError("is not an npy file")
    needed = math.prod(shape) * element.itemsize
    if size - start != needed:
        raise UnreadableError(f"has {size - start:,} bytes of data, expected {needed:,}")
    reorder = shape if fortran and needed and len(shape) > 1 else None
    return Numbers(element, shape, _chunks(path, start, element, stored.byteorder, reorder))


def _restored(stored: np.dtype[Any], declared: str | None) -> np.dtype[Any]:
    if stored.name in get_args(Dtype):
        return numpy_dtype(stored.name)
    if stored.name not in ("void8", "void16") or stored.names or stored.subdtype:
        raise UnreadableError(f"holds {stored.name}, which cannot be compared")
    if declared is not None and declared != PACKED_FP4:
        element = numpy_dtype(declared)
        if element.type.__module__ == "ml_dtypes" and element.itemsize == stored.itemsize:
            return element
    remedy = f"which cannot be {declared}" if declared else "so a dtype must be declared"
    raise UnreadableError(f"holds {stored.itemsize}-byte elements of no recorded type, {remedy}")


def _chunks(
    path: Path,
    start: int,
    element: np.dtype[Any],
    byte_order: str,
    fortran_shape: tuple[int, ...] | None = None,
) -> Generator[Array]:
    word = np.dtype(f"u{element.itemsize}")
    stored = np.dtype(f"{byte_order}u{element.itemsize}")
    spare_bits = width(element) < 8
    with path.open("rb") as file:
        file.seek(start)
        with in_c_order(file, fortran_shape, word) if fortran_shape else file as data:
            while block := data.read(CHUNK * element.itemsize):
                values = np.frombuffer(block, stored).astype(word, copy=False).view(element)
                # ml_dtypes would fold the spare bits into the sign, making unequal bytes equal.
                if spare_bits and (byte := int(bits(values).max())) >> width(element):
                    raise UnreadableError(f"has the byte {byte:#04x}, which is no {element.name}")
                yield values


def _unpacked(path: Path, element: np.dtype[Any]) -> Generator[Array]:
    with path.open("rb") as file:
        while block := file.read(CHUNK // 2):
            pairs = np.frombuffer(block, np.uint8)
            yield np.column_stack((pairs & 0xF, pairs >> 4)).ravel().view(element)
