"""NumPy's files: npy, with one array or several in a row, and npz."""

import io
import lzma
import math
import shutil
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple, get_args

import numpy as np
from numpy.lib import format as npy

from stackqual.domain.numbers import Dtype
from stackqual.gates.checks.number_binary import binary_chunks, check_count, is_shape
from stackqual.gates.checks.number_order import in_c_order
from stackqual.gates.checks.number_types import (
    PACKED_FP4,
    Array,
    Numbers,
    UnreadableError,
    is_extended,
    numpy_dtype,
)

_HEADER_LIMIT = 10_240
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, struct.error),
    *(EOFError, OverflowError, RuntimeError, ValueError),
)


class _Header(NamedTuple):
    element: np.dtype[Any]
    byte_order: str
    shape: tuple[int, ...]
    fortran: bool
    start: int

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.element.itemsize

    @property
    def needs_reordering(self) -> bool:
        return self.fortran and self.size > 0 and len(self.shape) > 1


def is_npy(file: IO[bytes], size: int) -> bool:
    return file.read(6) == npy.MAGIC_PREFIX


def is_npz(file: IO[bytes], size: int) -> bool:
    return file.read(4) in (b"PK\3\4", b"PK\5\6") and zipfile.is_zipfile(file)


def npy_arrays(file: IO[bytes], size: int, declared: str | None) -> dict[str, Numbers]:
    """Each call of numpy.save on an open file adds an array, as IREE's --output=+FILE does."""
    arrays: list[Numbers] = []
    end = 0
    while end < size:
        check_count(len(arrays) + 1)
        header = _header(file, end, declared)
        file.seek(min(end := header.start + header.size, size))
        if end != size and not is_npy(file, size):
            raise _wrong_size(header, size)
        arrays.append(Numbers(header.element, header.shape, _chunks(file, header)))
    if len(arrays) == 1:
        return {"": arrays[0]}
    return {f"arr_{number}": array for number, array in enumerate(arrays)}


def npz_arrays(file: IO[bytes], size: int, declared: str | None) -> dict[str, Numbers]:
    arrays = {}
    with _unpacking():
        archive = zipfile.ZipFile(file)
        check_count(len(archive.infolist()))
        for entry in archive.infolist():
            name = entry.filename.removesuffix(".npy")
            if not name or name == entry.filename or name in arrays:
                raise UnreadableError(f"has {entry.filename[:80]!r}, which is no further array")
            if not 0 <= entry.header_offset < size:
                raise zipfile.BadZipFile("an entry lies outside it")
            with archive.open(entry) as member:
                header = _header(member, 0, declared)
            if header.start + header.size != entry.file_size:
                raise _wrong_size(header, entry.file_size)
            arrays[name] = Numbers(header.element, header.shape, _unzipped(archive, entry, header))
    return arrays


@contextmanager
def _unpacking() -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise UnreadableError(f"is a damaged npz file ({error})") from error


def _wrong_size(header: _Header, size: int) -> UnreadableError:
    return UnreadableError(f"has {size - header.start:,} bytes of data, expected {header.size:,}")


def _header(file: IO[bytes], at: int, declared: str | None) -> _Header:
    file.seek(at)
    head = file.read(_HEADER_LIMIT)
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
    if not is_shape(shape):
        raise UnreadableError("is not an npy file")
    return _Header(element, stored.byteorder, shape, fortran, at + start)


def _restored(stored: np.dtype[Any], declared: str | None) -> np.dtype[Any]:
    if stored.name in get_args(Dtype) or (stored.kind in "fc" and is_extended(stored)):
        return numpy_dtype(stored.name)
    if stored.name not in ("void8", "void16") or stored.names or stored.subdtype:
        raise UnreadableError(f"holds {stored.name}, which cannot be compared")
    if declared is not None and declared != PACKED_FP4:
        element = numpy_dtype(declared)
        if element.type.__module__ == "ml_dtypes" and element.itemsize == stored.itemsize:
            return element
    remedy = f"which cannot be {declared}" if declared else "so a dtype must be declared"
    raise UnreadableError(f"holds {stored.itemsize}-byte elements of no recorded type, {remedy}")


def _chunks(file: IO[bytes], header: _Header) -> Generator[Array]:
    element, order = header.element, header.byte_order
    if not header.needs_reordering:
        yield from binary_chunks(file, header.start, header.size, element, order)
        return
    file.seek(header.start)
    with in_c_order(file, header.shape, np.dtype(f"V{element.itemsize}")) as copy:
        yield from binary_chunks(copy, 0, header.size, element, order)


def _unzipped(
    archive: zipfile.ZipFile, entry: zipfile.ZipInfo, header: _Header
) -> Generator[Array]:
    with _unpacking(), archive.open(entry) as member:
        if not header.needs_reordering:
            member.read(header.start)  # A seek would turn the check of the CRC off.
            yield from _chunks(member, header)
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(member, copy)
            if copy.tell() != entry.file_size:
                raise UnreadableError("is cut short")
            copy.flush()
            yield from _chunks(copy, header)
