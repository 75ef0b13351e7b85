"""Opening a file of numbers, in any of the formats."""

from collections.abc import Generator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import IO

from stackqual.domain.numbers import Format
from stackqual.gates.checks.number_binary import binary_chunks, packed_chunks
from stackqual.gates.checks.number_npy import is_npy, is_npz, npy_arrays, npz_arrays
from stackqual.gates.checks.number_safetensors import is_safetensors, safetensors_arrays
from stackqual.gates.checks.number_text import text_chunks
from stackqual.gates.checks.number_types import (
    PACKED_FP4,
    Array,
    Numbers,
    UnreadableError,
    numpy_dtype,
)

_CONTAINERS = {
    "npy": (is_npy, npy_arrays),
    "npz": (is_npz, npz_arrays),
    "safetensors": (is_safetensors, safetensors_arrays),
}


def read_numbers(
    path: Path, format: Format, dtype: str | None, files: ExitStack
) -> dict[str, Numbers]:
    """A file's arrays by name, which is empty for the only one of a format without names.

    This, and taking their chunks, may raise `UnreadableError`. The arrays of one file are read one
    after the other. Raw files are little-endian. The other binary formats name their own types,
    and `dtype` only restores one that NumPy could not record.
    """
    try:
        if not path.is_file():  # opening a pipe would wait for ever
            raise UnreadableError("is not a regular file" if path.exists() else "is missing")
        if not (size := path.stat().st_size):
            raise UnreadableError("is empty")
        arrays = _arrays(path, files.enter_context(path.open("rb")), size, format, dtype)
    except OSError as error:
        raise UnreadableError(f"cannot be read ({error.strerror})") from error
    for array in arrays.values():
        files.enter_context(closing(array.chunks))
    return arrays


def _arrays(
    path: Path, file: IO[bytes], size: int, format: Format, dtype: str | None
) -> dict[str, Numbers]:
    for name, (holds, read) in _CONTAINERS.items():
        file.seek(0)
        if holds(file, size):
            if format not in _CONTAINERS:
                # Its header would be read as numbers, and a tolerance would pass a change to it.
                raise UnreadableError(
                    f'is in the {name} format, so the gate needs format = "{name}"'
                )
            file.seek(0)
            return read(file, size, dtype)
    if format in _CONTAINERS:
        raise UnreadableError(f"is not {'a' if format == 'safetensors' else 'an'} {format} file")
    if format == "text":
        element = numpy_dtype(dtype or "float64")
        return {"": Numbers(element, None, text_chunks(path, element))}
    if dtype is None:
        raise UnreadableError("is raw, and no dtype is declared")
    element = numpy_dtype(dtype)
    if size % element.itemsize:
        raise UnreadableError(f"has {size:,} bytes, not a whole number of {dtype} elements")
    chunks: Generator[Array] = (
        packed_chunks(file, 0, size)
        if dtype == PACKED_FP4
        else binary_chunks(file, 0, size, element, "<")
    )
    return {"": Numbers(element, None, chunks)}
