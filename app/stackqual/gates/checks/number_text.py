"""Numbers as programs print them: UTF-8, apart by white space, commas or square brackets."""

import itertools
import math
import re
from collections.abc import Generator, Iterator
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from stackqual.gates.checks.number_commas import Commas
from stackqual.gates.checks.number_types import (
    CHUNK,
    Array,
    UnreadableError,
    is_integer,
    out_of_range,
    part_of,
    rounded,
)

_BLOCK = 1 << 18
_LONGEST = 2048  # characters; a float64 written out in full has about 1,100
_PLAIN = str.maketrans(",[]\N{MINUS SIGN}", "   -")
_WORD = re.compile(r"[^\s,\[\]]+")
_HEX = re.compile(r"[-+]?0x[0-9a-f.]+p[-+]?\d+")
_NAN_DETAIL = re.compile(r"(?<=nan)\(\w*\)$")
_MICROSOFT = re.compile(r"([-+]?)1\.#(inf|ind|[qs]nan)0*(?:e\+0+)?")
# Fortran drops the E before an exponent of three digits, and the space before a full field.
_BARE_EXPONENT = re.compile(r"([-+]?\d*\.\d*)([-+][1-9]\d\d)")
_RUN_TOGETHER = re.compile(r"-(?<=\d-)(?=\d*+\.)")
_TRUTHS = {"1": True, "t": True, "true": True, "0": False, "f": False, "false": False}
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


def text_chunks(path: Path, dtype: np.dtype[Any]) -> Generator[Array]:
    """The file's numbers in reading order, rounded to the dtype. Rows do not matter."""
    pending = np.empty(0, dtype)
    for values in (_complex_blocks if dtype.kind == "c" else _real_blocks)(path, dtype):
        pending = np.concatenate((pending, values))
        while len(pending) >= CHUNK:
            yield pending[:CHUNK]
            pending = pending[CHUNK:]
    if len(pending):
        yield pending


def _real_blocks(path: Path, dtype: np.dtype[Any]) -> Iterator[Array]:
    commas = Commas(integers=is_integer(dtype))
    for line, block in _blocks(path):
        commas.see(block, line)
        text = _RUN_TOGETHER.sub(" -", block)
        words = text.translate(_PLAIN).split()
        try:
            if dtype.kind == "b":
                yield _truths(words)
            else:
                yield _integers(words, dtype) if is_integer(dtype) else _floats(words, dtype)
        except _BadWordError as error:
            word = next(itertools.islice(_WORD.finditer(text), error.position, None))
            raise _unreadable(word, line, str(error)) from None
    commas.finish()


def _complex_blocks(path: Path, dtype: np.dtype[Any]) -> Iterator[Array]:
    """A number may hold spaces, so a block's last one waits for the next block."""
    rest, line = "", 1
    for block in itertools.chain((text for _, text in _blocks(path)), [""]):
        text = rest + block.replace("\N{MINUS SIGN}", "-")
        numbers, end = list(_COMPLEX.finditer(text)), len(text)
        while block and numbers and numbers[-1][5] and len(text) - numbers[-1].start() < _LONGEST:
            end = numbers.pop().start()
        if bad := next((number for number in numbers if number[5]), None):
            raise _unreadable(bad, line, "which is not a complex number such as (1,2) or 1+2j")
        words = [part for n in numbers for part in (n[1] or n[3] or "0", n[2] or n[4])]
        try:
            yield _floats(words, part_of(dtype)).view(dtype)
        except _BadWordError as error:
            raise _unreadable(numbers[error.position // 2], line, str(error)) from None
        rest, line = text[end:], line + text.count("\n", 0, end)


def _unreadable(word: re.Match[str], first_line: int, why: str) -> UnreadableError:
    line = first_line + word.string.count("\n", 0, word.start())
    return UnreadableError(f"has {word[0][:40]!r} on line {line}, {why}")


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


def _truths(words: list[str]) -> Array:
    values = [_TRUTHS.get(word.lower()) for word in words]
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
