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

from stackqual.gates.checks.number_commas import Commas
from stackqual.gates.checks.number_types import CHUNK, Array, UnreadableError, is_integer

_BLOCK = 1 << 18
_LONGEST = 2048  # characters; a float64 written out in full has about 1,100
_PLAIN = str.maketrans(",[]\N{MINUS SIGN}", "   -")
_WORD = re.compile(r"[^\s,\[\]]+")
_HEX = re.compile(r"[-+]?0x[0-9a-f.]+p[-+]?\d+")
_NAN_DETAIL = re.compile(r"(?<=nan)\(\w*\)$")
_MICROSOFT = re.compile(r"([-+]?)1\.#(inf|ind|[qs]nan)0*(?:e\+0+)?")
_ADVICE = {
    r"[\0\ufffd]": "write the file in UTF-8",
    r"^(\.\.\.|…)$": "the array was shortened for display, so print all of it",
    r"^\*+$": "the number overflowed its Fortran format",
    r"""[;"'(){}|]""": "only white space, commas and square brackets may stand between numbers",
    r"^(#|[^\W\d])": "leave out headers, labels and comments",
}


def text_chunks(path: Path, dtype: np.dtype[Any]) -> Generator[Array]:
    """The file's numbers in reading order, rounded to the dtype. Rows do not matter."""
    pending, commas = np.empty(0, dtype), Commas(integers=is_integer(dtype))
    for line, text in _blocks(path):
        commas.see(text, line)
        words = text.translate(_PLAIN).split()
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
    commas.finish()
    if len(pending):
        yield pending


class _BadWordError(Exception):
    def __init__(self, position: int, why: str) -> None:
        super().__init__(why)
        self.position = position


def _not_a(what: str, position: int, word: str) -> _BadWordError:
    advice = (f"; {advice}" for sign, advice in _ADVICE.items() if re.search(sign, word))
    return _BadWordError(position, f"which is not {what}{next(advice, '')}")


def _blocks(path: Path) -> Iterator[tuple[int, str]]:
    """Pieces that end with a line, or between the words of a long one, and their first lines."""
    line = 1
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        while text := file.read(_BLOCK) + file.readline(_LONGEST):
            rest = ""
            while _WORD.match(rest[-1:] or text[-1]) and (character := file.read(1)):
                rest += character
                if len(rest) > _LONGEST:
                    line += text.count("\n")
                    raise UnreadableError(f"has a word on line {line} too long to be a number")
            text += rest
            yield line, text
            line += text.count("\n")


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
        # C libraries print nan(ind) or nan(0x1), and Fortran 1.0D+00.
        return float(_NAN_DETAIL.sub("", word).replace("d", "e"))
    except OverflowError:
        return math.inf
    except ValueError:
        raise _not_a("a number", position, word) from None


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
