"""Numbers as programs print them: UTF-8, apart by white space, commas or square brackets."""

import itertools
import math
import re
from collections.abc import Generator, Iterator
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from stackqual.gates.checks.number_types import CHUNK, Array, UnreadableError, is_integer

_BLOCK = 1 << 18
_LONGEST = 2048  # characters; a float64 written out in full has about 1,100
_SEPARATORS = str.maketrans(",[]", "   ")
_WORD = re.compile(r"[^\s,\[\]]+")
_EMPTY_FIELD = re.compile(r"[,\n][ \t]*,")
# "1,05" and "1,5 2,5": taken as separators, these commas could make unequal numbers equal.
_COMMA_IN_NUMBER = re.compile(r",(?<=\d,)(?:0\d|\d+[ \t]+[-+]?\d)")
_HEX = re.compile(r"[-+]?0x[0-9a-f.]+p[-+]?\d+", re.IGNORECASE)
_NAN_DETAIL = re.compile(r"(?<=nan)\(\w*\)$", re.IGNORECASE)


def text_chunks(path: Path, dtype: np.dtype[Any]) -> Generator[Array]:
    """The file's numbers in reading order, rounded to the dtype. Rows do not matter."""
    pending = np.empty(0, dtype)
    for line, text in _blocks(path):
        words = text.translate(_SEPARATORS).split()
        try:
            values = _integers(words, dtype) if is_integer(dtype) else _floats(words, dtype)
        except _BadWordError as error:
            word = next(itertools.islice(_WORD.finditer(text), error.position, None))
            line += text.count("\n", 0, word.start())
            raise UnreadableError(f"has {word[0][:40]!r} on line {line}, {error}") from None
        pending = np.concatenate((pending, values))
        while len(pending) >= CHUNK:
            yield pending[:CHUNK]
            pending = pending[CHUNK:]
    if len(pending):
        yield pending


class _BadWordError(Exception):
    def __init__(self, position: int, why: str) -> None:
        super().__init__(why)
        self.position = position


def _blocks(path: Path) -> Iterator[tuple[int, str]]:
    """Pieces that end between words, each with the number of its first line."""
    line, before = 1, "\n"
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        while text := file.read(_BLOCK):
            rest = ""
            while _WORD.match(rest[-1:] or text[-1]) and (character := file.read(1)):
                rest += character
                if len(rest) > _LONGEST:
                    line += text.count("\n")
                    raise UnreadableError(f"has a word on line {line} too long to be a number")
            text += rest
            _check_commas(before + text, line - before.count("\n"))
            yield line, text
            line, before = line + text.count("\n"), (before + text)[-64:]


def _check_commas(text: str, first_line: int) -> None:
    if "," not in text:
        return
    for pattern, what in (
        (_EMPTY_FIELD, "no value before a comma on line {}"),
        (_COMMA_IN_NUMBER, "a comma on line {} that may be part of a number; write it like 1234.5"),
    ):
        if found := pattern.search(text):
            line = first_line + text.count("\n", 0, found.end())
            raise UnreadableError("has " + what.format(line))


def _floats(words: list[str], dtype: np.dtype[Any]) -> Array:
    try:
        wide = np.array(list(map(float, words)))
    except ValueError:
        wide = np.array([_float(position, word) for position, word in enumerate(words)])
    with np.errstate(all="ignore"):
        values = wide.astype(dtype)
        rounded = values.astype(np.float64)
    # A conversion that overflows or saturates would make different numbers equal.
    lost = (np.isnan(wide) != np.isnan(rounded)) | (np.isinf(wide) != np.isinf(rounded))
    if dtype.name.startswith(("float4_", "float6_")):
        lost |= np.abs(wide) > float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]
    if lost.any():
        raise _BadWordError(int(lost.argmax()), f"which {dtype.name} cannot hold")
    for position in np.flatnonzero(np.abs(wide) >= 2**53).tolist():
        word, value = words[position].lstrip("+-"), abs(float(wide[position]))
        if math.isinf(value) and not word.isalpha():
            raise _BadWordError(position, f"which {dtype.name} cannot hold")
        if dtype == np.float64 and value <= 2**64 and word.isdecimal() and Decimal(word) != value:
            raise _BadWordError(position, "which float64 would round; declare an integer dtype")
    return values


def _float(position: int, word: str) -> float:
    try:
        # Hex needs its exponent: 0x3f800000 is more likely a bit pattern than a billion.
        if _HEX.fullmatch(word):
            return float.fromhex(word)
        # C libraries print nan(ind) or nan(0x1), and Fortran 1.0D+00.
        return float(_NAN_DETAIL.sub("", word).lower().replace("d", "e"))
    except OverflowError:
        return math.inf
    except ValueError:
        raise _BadWordError(position, "which is not a number") from None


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
            raise _BadWordError(position, "which is not an integer") from None
        if not fits:
            raise _BadWordError(position, f"which {dtype.name} cannot hold")
        values.append(int(value))
    return np.array(values, dtype)
