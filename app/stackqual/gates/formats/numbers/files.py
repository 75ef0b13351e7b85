"""Reads files of numbers in every supported format, a chunk at a time.

The binary formats are raw, npy, npz and safetensors. A text file is UTF-8, and its numbers are
separated by white space, commas or square brackets. Start at ``read_numbers``.
"""

import io
import itertools
import lzma
import math
import os
import re
import shutil
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from decimal import Decimal
from pathlib import Path
from typing import IO, Any, NamedTuple, get_args

import numpy as np
from numpy.lib import format as npy
from pydantic import BaseModel, NonNegativeInt, TypeAdapter, ValidationError
from pydantic_core import from_json

from stackqual.core.errors import MachineFaultError
from stackqual.gates.formats.numbers.dtypes import (
    CHUNK,
    PACKED_FP4,
    Array,
    Numbers,
    UnreadableNumbersError,
    bits,
    component_dtype,
    is_extended,
    is_integer,
    numpy_dtype,
    out_of_range,
    rounded,
    width,
)
from stackqual.gates.formats.numbers.tolerance import Dtype, Format

TILE_RUN = 1024
"""How many elements of a tile are contiguous in both orders, so that reads and writes stay long."""
_MOST_ARRAYS = 10_000
_NPY_HEADER_LIMIT = 10_240
_ZIP_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, struct.error),
    *(EOFError, OverflowError, RuntimeError, ValueError),
)
_SAFETENSORS_HEADER_LIMIT = 16 << 20
_SAFETENSORS_DTYPES = {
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

BLOCK = 1 << 18
"""How many characters of a text file are read at a time."""
_LONGEST = 2048  # In characters. A float64 written out in full has about 1,100.
_PLAIN = str.maketrans(",[]\N{MINUS SIGN}", "   -")
_WORD = re.compile(r"[^\s,\[\]]+")
_HEX = re.compile(r"[-+]?0x[0-9a-f.]+p[-+]?\d+")
_NAN_DETAIL = re.compile(r"(?<=nan)\(\w*\)$")
_MICROSOFT = re.compile(r"([-+]?)1\.#(inf|ind|[qs]nan)0*(?:e\+0+)?")
# Fortran drops the E before an exponent of three digits, and the space before a full field.
_BARE_EXPONENT = re.compile(r"([-+]?\d*\.\d*)([-+][1-9]\d\d)")
_RUN_TOGETHER = re.compile(r"-(?<=\d-)(?=\d*+\.)")
_BOOLEANS = {"1": True, "t": True, "true": True, "0": False, "f": False, "false": False}
_REAL = r"(?:(?:\d++\.?+\d*+|\.\d++)(?:e[-+]?\d++)?|nan|inf)"
_COMPLEX = re.compile(
    r"\(\s*+([^\s,()]++)\s*+,\s*+([^\s,()]++)\s*+\)"  # Fortran and C++
    rf"|\(?(?:([-+]?{_REAL}) *+(?=[-+]))?([-+]?{_REAL})[ij]\)?(?![^\s,\]])"  # Python and Octave
    r"|([^\s,\[\]]+)",
    re.IGNORECASE,
)
_ADVICE = {
    r"[\0\ufffd]": "write the file in UTF-8",
    r"^(\.\.\.|…)$": "the array was shortened for display, so print all of it",
    r"\*\*|^\*$": "the number overflowed its Fortran format",
    r"^\d+\*": "print each value, without Fortran's repeat counts",
    r"^\([-+.\d]|\dj\)?$": 'for complex numbers, declare a dtype such as "complex128"',
    r"^([TF]|True|False)$": 'for truth values, declare the dtype "bool"',
    r"""[;"'(){}|]""": "only white space, commas and square brackets may stand between numbers",
    r"^(#|[^\W\d])": "leave out headers, labels and comments",
}
_EMPTY_FIELD = re.compile(r"[,\n][ \t]*,")
_NEVER_A_LIST = re.compile(r",(?<=\d,)(?:0\d|\d+,?[ \t]+[-+]?\d)")  # 1,05 or 1,5 2,5
_GROUPED = r"[1-9]\d{0,2}(?:,\d{3}){1,6}"
_INTEGER = re.compile(rf"[-+]?{_GROUPED}")
_FLOAT = re.compile(
    rf"[-+]?(?:{_GROUPED}(?:\.\d*)?|(?:\d*|\d{{1,3}}(?:\.\d{{3}})+),\d+(?:[eEdD][-+]?\d+)?)"
)
_AMBIGUOUS_COMMA = (
    "has a comma on line {} that may be part of a number, in {!r}; write a number like 1234.5, "
    "and a list like 1, 2"
)


class _BadWordError(Exception):
    def __init__(self, position: int, why: str) -> None:
        super().__init__(why)
        self.position = position


class _NpyHeader(NamedTuple):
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


class _Tensor(BaseModel):
    dtype: str
    shape: tuple[NonNegativeInt, ...]
    data_offsets: tuple[NonNegativeInt, NonNegativeInt]


_TENSORS = TypeAdapter(dict[str, _Tensor])


def read_numbers(
    path: Path, format: Format, dtype: str | None, files: ExitStack
) -> dict[str, Numbers]:
    """Open a file, and return its arrays by name. A sole unnamed array has the name "".

    Both this call and reading the chunks may raise `UnreadableNumbersError`. Read the arrays of one
    file one after another. Raw files are little-endian. The other binary formats record their own
    types, and `dtype` only supplies a type that NumPy could not record.
    """
    try:
        if not path.is_file():  # Opening a pipe would block forever.
            raise UnreadableNumbersError("is not a regular file" if path.exists() else "is missing")
        if not (size := path.stat().st_size):
            raise UnreadableNumbersError("is empty")
        arrays = _arrays(path, files.enter_context(path.open("rb")), size, format, dtype)
    except OSError as error:
        raise UnreadableNumbersError(f"cannot be read ({error.strerror})") from error
    for array in arrays.values():
        files.enter_context(closing(array.chunks))
    return arrays


def _arrays(
    path: Path, file: IO[bytes], size: int, format: Format, dtype: str | None
) -> dict[str, Numbers]:
    containers = {
        "npy": (_is_npy, _npy_arrays),
        "npz": (_is_npz, _npz_arrays),
        "safetensors": (_is_safetensors, _safetensors_arrays),
    }
    for name, (recognises, read) in containers.items():
        file.seek(0)
        if recognises(file, size):
            if format not in containers:
                # Otherwise the header would be read as numbers, and a tolerance could let a change
                # to it pass.
                raise UnreadableNumbersError(
                    f'is in the {name} format, so the gate needs format = "{name}"'
                )
            file.seek(0)
            return read(file, size, dtype)
    if format in containers:
        raise UnreadableNumbersError(
            f"is not {'a' if format == 'safetensors' else 'an'} {format} file"
        )
    if format == "text":
        element = numpy_dtype(dtype or "float64")
        return {"": Numbers(element, None, _text_chunks(path, element))}
    if dtype is None:
        raise UnreadableNumbersError("is raw, and no dtype is declared")
    element = numpy_dtype(dtype)
    if size % element.itemsize:
        raise UnreadableNumbersError(f"has {size:,} bytes, not a whole number of {dtype} elements")
    chunks: Generator[Array] = (
        _packed_chunks(file, 0, size)
        if dtype == PACKED_FP4
        else _binary_chunks(file, 0, size, element, "<")
    )
    return {"": Numbers(element, None, chunks)}


def _check_count(arrays: int) -> None:
    if arrays > _MOST_ARRAYS:
        raise UnreadableNumbersError(f"has more than {_MOST_ARRAYS:,} arrays")


def _is_shape(shape: Sequence[int]) -> bool:
    return len(shape) <= 64 and all(0 <= length < 2**63 for length in shape)


def _binary_chunks(
    file: IO[bytes], start: int, size: int, element: np.dtype[Any], byte_order: str
) -> Generator[Array]:
    swapped = not np.dtype(f"{byte_order}u2").isnative and element.itemsize > 1
    used = 1 if element.kind == "b" else width(element)
    for block in _blocks(file, start, size, CHUNK * element.itemsize):
        values = np.frombuffer(block, np.uint8)
        if swapped:
            values = values.reshape(-1, component_dtype(element).itemsize)[:, ::-1].ravel()
        values = values.view(element)
        # ml_dtypes would fold the spare bits into the sign, making unequal bytes equal.
        if used < 8 and (byte := int(bits(values).max())) >> used:
            raise UnreadableNumbersError(f"has the byte {byte:#04x}, which is no {element.name}")
        yield values


def _packed_chunks(file: IO[bytes], start: int, size: int) -> Generator[Array]:
    for block in _blocks(file, start, size, CHUNK // 2):
        pairs = np.frombuffer(block, np.uint8)
        yield np.column_stack((pairs & 0xF, pairs >> 4)).ravel().view(numpy_dtype(PACKED_FP4))


def _blocks(file: IO[bytes], start: int, size: int, step: int) -> Iterator[bytes]:
    file.seek(start)
    for left in range(size, 0, -step):
        if len(block := file.read(min(left, step))) < min(left, step):
            raise UnreadableNumbersError("is cut short")
        yield block


def _is_npy(file: IO[bytes], size: int) -> bool:
    return file.read(6) == npy.MAGIC_PREFIX


def _is_npz(file: IO[bytes], size: int) -> bool:
    return file.read(4) in (b"PK\3\4", b"PK\5\6") and zipfile.is_zipfile(file)


def _npy_arrays(file: IO[bytes], size: int, declared: str | None) -> dict[str, Numbers]:
    """Read an npy file's arrays.

    It may have several: each call of numpy.save on an open file appends one, as IREE's
    --output=+FILE does.
    """
    arrays: list[Numbers] = []
    end = 0
    while end < size:
        _check_count(len(arrays) + 1)
        header = _npy_header(file, end, declared)
        file.seek(min(end := header.start + header.size, size))
        if end != size and not _is_npy(file, size):
            raise _wrong_size(header, size)
        arrays.append(Numbers(header.element, header.shape, _npy_chunks(file, header)))
    if len(arrays) == 1:
        return {"": arrays[0]}
    return {f"arr_{number}": array for number, array in enumerate(arrays)}


def _npz_arrays(file: IO[bytes], size: int, declared: str | None) -> dict[str, Numbers]:
    arrays = {}
    with _unpacking():
        archive = zipfile.ZipFile(file)
        _check_count(len(archive.infolist()))
        for entry in archive.infolist():
            name = entry.filename.removesuffix(".npy")
            if not name or name == entry.filename or name in arrays:
                raise UnreadableNumbersError(
                    f"has {entry.filename[:80]!r}, which is no further array"
                )
            if not 0 <= entry.header_offset < size:
                raise zipfile.BadZipFile("an entry lies outside it")
            with archive.open(entry) as member:
                header = _npy_header(member, 0, declared)
            if header.start + header.size != entry.file_size:
                raise _wrong_size(header, entry.file_size)
            arrays[name] = Numbers(header.element, header.shape, _unzipped(archive, entry, header))
    return arrays


@contextmanager
def _unpacking() -> Iterator[None]:
    try:
        yield
    except _ZIP_ERRORS as error:
        raise UnreadableNumbersError(f"is a damaged npz file ({error})") from error


def _wrong_size(header: _NpyHeader, size: int) -> UnreadableNumbersError:
    return UnreadableNumbersError(
        f"has {size - header.start:,} bytes of data, expected {header.size:,}"
    )


def _npy_header(file: IO[bytes], at: int, declared: str | None) -> _NpyHeader:
    file.seek(at)
    head = file.read(_NPY_HEADER_LIMIT)
    # NumPy saves float8_e5m2 under a descriptor that it then refuses to load.
    loadable = head.replace(b"'descr': '<f1'", b"'descr': '|V1'", 1)
    header = io.BytesIO(loadable)
    try:
        readers = {1: npy.read_array_header_1_0, 2: npy.read_array_header_2_0}
        shape, fortran, stored = readers[min(npy.read_magic(header)[0], 2)](header)
    except Exception as error:  # The header is Python source, so parsing it can raise anything.
        raise UnreadableNumbersError("is not an npy file") from error
    start = header.tell()
    saved_e5m2 = loadable[:start] != head[:start]
    element = numpy_dtype("float8_e5m2") if saved_e5m2 else _element_dtype(stored, declared)
    if not _is_shape(shape):
        raise UnreadableNumbersError("is not an npy file")
    return _NpyHeader(element, stored.byteorder, shape, fortran, at + start)


def _element_dtype(stored: np.dtype[Any], declared: str | None) -> np.dtype[Any]:
    """The type of an npy array.

    NumPy saves narrow floats as untyped bytes, so such an array gets the ``declared`` type.
    """
    if stored.name in get_args(Dtype) or (stored.kind in "fc" and is_extended(stored)):
        return numpy_dtype(stored.name)
    if stored.name not in ("void8", "void16") or stored.names or stored.subdtype:
        raise UnreadableNumbersError(f"holds {stored.name}, which cannot be compared")
    if declared is not None and declared != PACKED_FP4:
        element = numpy_dtype(declared)
        if element.type.__module__ == "ml_dtypes" and element.itemsize == stored.itemsize:
            return element
    remedy = f"which cannot be {declared}" if declared else "so a dtype must be declared"
    raise UnreadableNumbersError(
        f"holds {stored.itemsize}-byte elements of no recorded type, {remedy}"
    )


def _npy_chunks(file: IO[bytes], header: _NpyHeader) -> Generator[Array]:
    element, order = header.element, header.byte_order
    if not header.needs_reordering:
        yield from _binary_chunks(file, header.start, header.size, element, order)
        return
    file.seek(header.start)
    with _in_c_order(file, header.shape, np.dtype(f"V{element.itemsize}")) as copy:
        yield from _binary_chunks(copy, 0, header.size, element, order)


def _unzipped(
    archive: zipfile.ZipFile, entry: zipfile.ZipInfo, header: _NpyHeader
) -> Generator[Array]:
    with _unpacking(), archive.open(entry) as member:
        if not header.needs_reordering:
            member.read(header.start)  # Seeking would turn off the CRC check.
            yield from _npy_chunks(member, header)
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(member, copy)
            if copy.tell() != entry.file_size:
                raise UnreadableNumbersError("is cut short")
            copy.flush()
            yield from _npy_chunks(copy, header)


def _is_safetensors(file: IO[bytes], size: int) -> bool:
    """The format has no magic number, so look for a length followed by a JSON object."""
    length = int.from_bytes(file.read(8), "little")
    if not 2 <= length <= min(size - 8, _SAFETENSORS_HEADER_LIMIT) or file.read(1) != b"{":
        return False
    try:
        from_json(b"{" + file.read(length - 1))
    except ValueError:
        return False
    return True


def _safetensors_arrays(file: IO[bytes], size: int, declared: str | None) -> dict[str, Numbers]:
    """Read a safetensors file's arrays.

    The safetensors library is not used, because its NumPy interface loads whole tensors and
    supports no narrow floats.
    """
    start = 8 + int.from_bytes(file.read(8), "little")
    header = from_json(file.read(start - 8))
    header.pop("__metadata__", None)
    _check_count(len(header))
    try:
        tensors = _TENSORS.validate_python(header)
    except ValidationError as error:
        raise _misdescribed(str(error.errors()[0]["loc"][0])) from error
    arrays, end = {}, 0
    for name, tensor in sorted(tensors.items(), key=lambda pair: pair[1].data_offsets):
        if not (dtype := _SAFETENSORS_DTYPES.get(tensor.dtype)):
            raise UnreadableNumbersError(f"holds {tensor.dtype[:20]!r}, which cannot be compared")
        element, packed = numpy_dtype(dtype), dtype == PACKED_FP4
        at, length = start + end, tensor.data_offsets[1] - end
        if not _is_shape(tensor.shape) or tensor.data_offsets[0] != end:
            raise _misdescribed(name)
        if math.prod(tensor.shape) * element.itemsize != length * (2 if packed else 1):
            raise _misdescribed(name)
        chunks = (
            _packed_chunks(file, at, length)
            if packed
            else _binary_chunks(file, at, length, element, "<")
        )
        arrays[name or '""'], end = Numbers(element, tensor.shape, chunks), end + length
    if size - start != end:
        raise UnreadableNumbersError(f"has {size - start:,} bytes of data, expected {end:,}")
    return arrays


def _misdescribed(name: str) -> UnreadableNumbersError:
    return UnreadableNumbersError(
        f"has a header that gives no valid type, shape and place for {name[:80]!r}"
    )


@contextmanager
def _in_c_order(file: IO[bytes], shape: Sequence[int], word: np.dtype[Any]) -> Iterator[IO[bytes]]:
    """Copy the Fortran-ordered array at the file's position to a temporary file in C order.

    The copy is made tile by tile. A transposed memory map would be simpler, but would make the
    whole file resident.
    """
    start, size = file.tell(), word.itemsize
    tile = list(map(max, _tile(shape), _tile(shape[::-1])[::-1]))
    corners = itertools.product(*(range(0, n, step) for n, step in zip(shape, tile, strict=True)))
    try:
        with tempfile.TemporaryFile() as copy:
            for corner in corners:
                box = [
                    range(at, min(at + step, n))
                    for at, step, n in zip(corner, tile, shape, strict=True)
                ]
                offsets, length = _runs(shape[::-1], box[::-1])
                data = b"".join(
                    os.pread(file.fileno(), length * size, start + at * size) for at in offsets
                )
                values = np.frombuffer(data, word).reshape([len(r) for r in box], order="F")
                offsets, length = _runs(shape, box)
                for at, run in zip(offsets, values.ravel().reshape(-1, length), strict=True):
                    copy.seek(at * size)
                    copy.write(run.data)
            copy.seek(0)
            yield copy
    except OSError as error:
        raise MachineFaultError(f"Cannot reorder an array in a temporary file: {error}") from error


def _tile(shape: Sequence[int]) -> list[int]:
    """The smallest box that contains `TILE_RUN` elements along the leading axes."""
    tile: list[int] = []
    for length in shape:
        tile.append(min(length, math.ceil(TILE_RUN / math.prod(tile))))
    return tile


def _runs(shape: Sequence[int], box: Sequence[range]) -> tuple[list[int], int]:
    """Where the box's contiguous runs start in a C-ordered array, and their length."""
    cut = max((axis for axis, part in enumerate(box) if len(part) < shape[axis]), default=0)
    offsets = [0]
    for axis, part in enumerate(box):
        steps = part if axis < cut else part[:1]
        offsets = [offset * shape[axis] + step for offset in offsets for step in steps]
    return offsets, math.prod(len(part) for part in box[cut:])


def _text_chunks(path: Path, dtype: np.dtype[Any]) -> Generator[Array]:
    """Yield the file's numbers in reading order, rounded to the dtype. Rows are ignored."""
    pending = np.empty(0, dtype)
    for values in (_complex_blocks if dtype.kind == "c" else _real_blocks)(path, dtype):
        pending = np.concatenate((pending, values))
        while len(pending) >= CHUNK:
            yield pending[:CHUNK]
            pending = pending[CHUNK:]
    if len(pending):
        yield pending


def _real_blocks(path: Path, dtype: np.dtype[Any]) -> Iterator[Array]:
    commas = _CommaCheck(integers=is_integer(dtype))
    for line, block in _text_blocks(path):
        commas.see(block, line)
        text = _RUN_TOGETHER.sub(" -", block)
        words = text.translate(_PLAIN).split()
        try:
            if dtype.kind == "b":
                yield _booleans(words)
            else:
                yield _integers(words, dtype) if is_integer(dtype) else _floats(words, dtype)
        except _BadWordError as error:
            word = next(itertools.islice(_WORD.finditer(text), error.position, None))
            raise _unreadable(word, line, str(error)) from None
    commas.finish()


def _complex_blocks(path: Path, dtype: np.dtype[Any]) -> Iterator[Array]:
    """Yield the complex numbers of each block.

    A number may contain spaces, so an unfinished one at the end of a block is carried over to the
    next.
    """
    rest, line = "", 1
    for block in itertools.chain((text for _, text in _text_blocks(path)), [""]):
        text = rest + block.replace("\N{MINUS SIGN}", "-")
        numbers, end = list(_COMPLEX.finditer(text)), len(text)
        while block and numbers and numbers[-1][5] and len(text) - numbers[-1].start() < _LONGEST:
            end = numbers.pop().start()
        if bad := next((number for number in numbers if number[5]), None):
            raise _unreadable(bad, line, "which is not a complex number such as (1,2) or 1+2j")
        words = [part for n in numbers for part in (n[1] or n[3] or "0", n[2] or n[4])]
        try:
            yield _floats(words, component_dtype(dtype)).view(dtype)
        except _BadWordError as error:
            raise _unreadable(numbers[error.position // 2], line, str(error)) from None
        rest, line = text[end:], line + text.count("\n", 0, end)


def _unreadable(word: re.Match[str], first_line: int, why: str) -> UnreadableNumbersError:
    line = first_line + word.string.count("\n", 0, word.start())
    return UnreadableNumbersError(f"has {word[0][:40]!r} on line {line}, {why}")


def _not_a(what: str, position: int, word: str) -> _BadWordError:
    advice = (f"; {advice}" for sign, advice in _ADVICE.items() if re.search(sign, word))
    return _BadWordError(position, f"which is not {what}{next(advice, '')}")


def _text_blocks(path: Path) -> Iterator[tuple[int, str]]:
    """Yield pieces of the file, each with the number of its first line.

    A piece ends at the end of a line, or between two words of a long line.
    """
    line = 1
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        while text := file.read(BLOCK) + file.readline(_LONGEST):
            rest = ""
            while _WORD.match(rest[-1:] or text[-1]) and (character := file.read(1)):
                rest += character
                if len(rest) > _LONGEST:
                    line += text.count("\n")
                    raise UnreadableNumbersError(
                        f"has a word on line {line} too long to be a number"
                    )
            text += rest
            yield line, text
            line += text.count("\n")


def _floats(words: list[str], dtype: np.dtype[Any]) -> Array:
    try:
        wide = np.array(list(map(float, words)))
    except ValueError:
        wide = np.array([_float(position, word) for position, word in enumerate(words)])
    with np.errstate(all="ignore"):
        values = rounded(wide, dtype)
        # A conversion that overflows or saturates would make different numbers equal.
        lost = out_of_range(wide, values) | (np.isinf(values) & ~np.isinf(wide))
    if lost.any():
        raise _BadWordError(int(lost.argmax()), f"which {dtype.name} cannot hold")
    for position in np.flatnonzero(np.abs(wide) >= 2**53).tolist():
        word, value = words[position].lstrip("+-"), abs(float(wide[position]))
        if math.isinf(value) and "inf" not in word.lower():
            raise _BadWordError(position, f"which {dtype.name} cannot hold")
        if dtype == np.float64 and value <= 2**64 and word.isdecimal() and Decimal(word) != value:
            raise _BadWordError(position, "which float64 would round; declare an integer dtype")
    return values


def _float(position: int, word: str) -> float:
    word = word.lower()
    if special := _MICROSOFT.fullmatch(word):
        return float(special[1] + ("inf" if special[2] == "inf" else "nan"))
    try:
        # Hex needs its exponent: 0x3f800000 is more likely a bit pattern than a billion.
        if _HEX.fullmatch(word):
            return float.fromhex(word)
        if bare := _BARE_EXPONENT.fullmatch(word):
            return float(f"{bare[1]}e{bare[2]}")
        # C libraries print nan(ind) or nan(0x1), and Fortran 1.0D+00 or 1.0Q+00.
        return float(_NAN_DETAIL.sub("", word).replace("d", "e").replace("q", "e"))
    except OverflowError:
        return math.inf
    except ValueError:
        raise _not_a("a number", position, word) from None


def _booleans(words: list[str]) -> Array:
    values = [_BOOLEANS.get(word.lower()) for word in words]
    if None in values:
        raise _BadWordError(values.index(None), "which is not 0, 1, T, F, true or false")
    return np.array(values, bool)


def _integers(words: list[str], dtype: np.dtype[Any]) -> Array:
    with suppress(ValueError, OverflowError):
        return np.array(list(map(int, words)), dtype)
    limits = np.iinfo(dtype)
    lowest, highest = limits.min, limits.max
    values = []
    for position, word in enumerate(words):
        try:
            # Decimal reads 1.0e+18, as savetxt prints integers, without rounding it.
            value = int(word, 16) if "x" in word.lower() else Decimal(word)
            fits = lowest <= value <= highest and value == int(value)
        except (ValueError, ArithmeticError):
            raise _not_a("an integer", position, word) from None
        if not fits:
            raise _BadWordError(position, f"which {dtype.name} cannot hold")
        values.append(int(value))
    return np.array(values, dtype)


class _CommaCheck:
    """Checks, piece by piece, that the commas in a file are separators.

    Reading the comma in -0,5 or 1,234.5 as a separator could make unequal numbers equal. One comma
    that can only be a separator settles the question for the whole file.
    """

    def __init__(self, *, integers: bool) -> None:
        self._number = _INTEGER if integers else _FLOAT
        self._before = "\n"
        self._are_separators = False
        self._ambiguity: str | None = None

    def see(self, text: str, line: int) -> None:
        """Check the next piece of the file, which starts on this line."""
        joined, first = self._before + text, line - self._before.count("\n")
        self._before = joined[-64:]
        if "," not in joined:
            return
        if found := _EMPTY_FIELD.search(joined):
            first += joined.count("\n", 0, found.end())
            raise UnreadableNumbersError(f"has no value before a comma on line {first}")
        if found := _NEVER_A_LIST.search(joined):
            raise UnreadableNumbersError(_describe_ambiguity(joined, found.start(), first))
        if not self._are_separators and "," in text:
            words = (word.replace("\N{MINUS SIGN}", "-") for word in text.split() if "," in word)
            self._are_separators = not all(map(self._number.fullmatch, words))
            self._ambiguity = self._ambiguity or _describe_ambiguity(text, text.index(","), line)

    def finish(self) -> None:
        if self._ambiguity and not self._are_separators:
            raise UnreadableNumbersError(self._ambiguity)


def _describe_ambiguity(text: str, comma: int, first_line: int) -> str:
    start = re.split(r"\s", text[max(0, comma - 20) : comma])[-1]
    word = start + text[comma : comma + 20].split()[0]
    return _AMBIGUOUS_COMMA.format(first_line + text.count("\n", 0, comma), word)
