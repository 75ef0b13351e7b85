"""Compares outputs as text: masks what ``ignore`` matches, and finds the lines that differ.

Files are read a line at a time, so an output never has to fit in memory.
"""

import hashlib
import os
import re
from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice, zip_longest
from operator import ne
from pathlib import Path
from typing import NamedTuple

from stackqual.core.errors import PatternError
from stackqual.core.patterns import Searcher
from stackqual.core.sources import printable

MASK = b"{ignored}"
LONGEST_LINE = 4 << 20
"""A longer line is not masked, because a regex would have to see all of it at once."""
_MARKED = re.compile(rb"\x01+")
_CONTENT = re.compile(rb"[0-9A-Za-z\x80-\xff]")
_MOST_EDITS = 10_000
"""The exact alignment's time grows with the number of wrong lines, so it stops at this many."""
_LOOK_AHEAD = 10_000
"""How many lines may be added or removed at one place before the rest counts as replaced."""
_QUOTED_BYTES, _QUOTED_BEFORE = 100, 40
_MOST_DIFF_LINES, _DIFF_WIDTH = 200, 400
_NUMBER = re.compile(rb"(0x[0-9a-fA-F]+|\d+)")
_SPECIAL = re.compile(r"[\\.^$*+?{}[\]|()]")
_WORD = re.compile(rb"\s+|\S+")
_LONGEST_SUGGESTED_LINE = 1000
_DATES = (
    r"[A-Z][a-z]{2} [A-Z][a-z]{2} +\d+ \d+:\d+:\d+( [A-Z]+)* \d{4}",
    r"[A-Z][a-z]{2} +\d+ \d{4}(,| at)? \d+:\d+:\d+",
    r"[A-Z][a-z]{2}, \d+ [A-Z][a-z]{2} \d{4} \d+:\d+:\d+",
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d([.,]\d+)?",
)
"""Two runs differ only in the seconds, but a stored run may be from another day."""


class MaskedText:
    """An output as it is compared: with names in place of folders, and with matches masked.

    Each regex is searched for in one line at a time. A line of which only white space remains is
    left out. The attributes describe the text after it has been read.
    """

    def __init__(self, path: Path, ignore: Sequence[str], folders: Mapping[str, str]) -> None:
        self._path = path
        self._searchers = [Searcher(pattern.encode()) for pattern in ignore]
        self._names = {os.fsencode(at): f"{{{name}}}".encode() for name, at in folders.items()}
        self._has_mask = self._has_content = self.has_long_line = False

    @property
    def is_all_masked(self) -> bool:
        """Whether the masks left no letter or digit to compare."""
        return self._has_mask and not self._has_content

    def digest(self) -> str:
        digest = hashlib.sha256()
        for piece in self:
            digest.update(piece)
        return digest.hexdigest()

    def write(self, path: Path) -> Path:
        with path.open("wb") as file:
            file.writelines(self)
        return path

    def __iter__(self) -> Iterator[bytes]:
        overlap = max(map(len, self._names), default=1) - 1
        with self._path.open("rb") as file:
            while line := file.readline(LONGEST_LINE):
                if len(line) < LONGEST_LINE or line.endswith(b"\n"):
                    yield self._masked(self._named(line))
                    continue
                self.has_long_line = self._has_content = True
                while not line.endswith(b"\n") and (more := file.readline(LONGEST_LINE)):
                    # The end is held back, because a folder's path may continue in the next piece.
                    line = self._named(line)
                    settled = len(line) - overlap
                    yield line[: max(0, settled)]
                    line = line[max(0, settled) :] + more
                yield self._named(line)

    def _named(self, text: bytes) -> bytes:
        for folder, name in self._names.items():
            text = text.replace(folder, name)
        return text

    def _masked(self, line: bytes) -> bytes:
        if self._searchers:  # An output's own text must not pass for a mask.
            line = line.replace(MASK[:-1], MASK[:-1] + b"\\")
        # Most lines match nothing, and a search finds that out in half the time of marking.
        matching = [searcher for searcher in self._searchers if searcher.search(line)]
        if not matching:
            self._has_content = self._has_content or bool(_CONTENT.search(line))
            return line
        # Every regex sees the original line, so that one cannot match the mask of another.
        marks = bytearray(len(line))
        for searcher in matching:
            searcher.mark(line, marks)
        masked, kept, done = bytearray(), bytearray(), 0
        for found in _MARKED.finditer(marks, 0, len(line) - line.endswith(b"\n")):
            between, done = line[done : found.start()], found.end()
            kept += between
            masked += between + MASK
        kept += line[done:]
        self._has_mask |= done > 0
        self._has_content = self._has_content or bool(_CONTENT.search(kept))
        return bytes(masked) + line[done:] if kept.strip() else b""


class Hunk(NamedTuple):
    """Lines of the reference, and the lines that an output has in their place."""

    start: int
    """How many lines of the reference come before the hunk."""
    missing: int
    added: int


@dataclass(frozen=True)
class WrongLines:
    """The lines in which an output differs from its reference."""

    count: int
    places: bytes
    """A weight for each gap between the reference's lines and for each line, alternately.

    Two outputs are measured against the same lines, so a weight that grew is a new mistake.
    """
    first: str
    """A description of the first wrong line."""
    diff: str
    """The start of a unified diff from the reference to the output, without context."""


def wrong_lines(reference: Path, output: Path) -> WrongLines | None:
    """Compare two texts, and return None if they are equal."""
    right, actual = _line_hashes(reference), _line_hashes(output)
    if right == actual:
        return None
    hunks = _aligned
    count, places = _weighed(hunks(right, actual), len(right))
    # Among lines that repeat, an alignment can mistake a wrong line for one that moved. Fixing
    # one line would then seem to break another.
    if len(right) == len(actual) and sum(map(ne, right, actual)) <= count:
        hunks = _in_place
        count, places = _weighed(hunks(right, actual), len(right))
    at = next(n for n, (a, b) in enumerate(zip_longest(right, actual)) if a != b)
    expected, found = (next(islice(_lines(file), at, None), b"") for file in (reference, output))
    diff = list(islice(_diff(hunks(right, actual), reference, output), _MOST_DIFF_LINES + 1))
    diff[_MOST_DIFF_LINES:] = ["[the rest is left out]"] * (len(diff) > _MOST_DIFF_LINES)
    return WrongLines(count, places, _described(at + 1, expected, found), "\n".join(diff))


def first_difference(before: bytes, after: bytes) -> str | None:
    """Describe the first line in which ``after`` differs from ``before``."""
    for number, old, new in _differing_lines(before, after):
        return _described(number, old, new)
    return None


def varying_lines(one: bytes, other: bytes, most: int = 3) -> tuple[list[str], list[str]]:
    """Describe the first lines that vary between two runs, and suggest regexes that mask them."""
    lines, other_lines = one.splitlines(keepends=True), other.splitlines(keepends=True)
    aligned = len(lines) == len(other_lines)
    varying = list(islice(_differing_lines(one, other), most if aligned else 1))
    shown = [
        "line {:,} is {} in one run and {} in another".format(number, *_quoted(old, new))
        for number, old, new in varying
    ]
    # A regex cannot make up for lines that come and go, or that change places.
    if not aligned or sorted(lines) == sorted(other_lines):
        return shown, []
    steady = b"".join({line for line, same in zip(lines, other_lines, strict=True) if line == same})
    regexes = (_suggested_regex(old, new, steady) for _, old, new in varying)
    return shown, list(dict.fromkeys(filter(None, regexes)))


def _lines(path: Path) -> Iterator[bytes]:
    """The file's lines. A line that is too long to hold comes in several pieces."""
    with path.open("rb") as file:
        yield from iter(partial(file.readline, LONGEST_LINE), b"")


def _line_hashes(path: Path) -> "array[int]":
    hashes = (hashlib.blake2b(line, digest_size=8).digest() for line in _lines(path))
    return array("Q", map(int.from_bytes, hashes))


def _aligned(right: Sequence[int], actual: Sequence[int]) -> Iterator[Hunk]:
    """Find the hunks with the fewest wrong lines.

    A looser alignment can fall out of step among lines that repeat. It then counts correct lines as
    wrong, and those would excuse a new mistake at the same place.
    """
    from rapidfuzz.distance import Levenshtein  # It is slow to import.

    edits = Levenshtein.distance(right, actual, score_cutoff=_MOST_EDITS)
    if edits > _MOST_EDITS:
        yield from _roughly_aligned(right, actual)
        return
    # Among repeated lines an edit fits in several places, and the library's choice depends on the
    # other edits. Each edit is made as late as possible, so that both sides agree on its place.
    old = new = 0
    hunk = None
    for step in Levenshtein.editops(right, actual, score_hint=edits):
        while old < len(right) and new < len(actual) and right[old] == actual[new]:
            old, new = old + 1, new + 1
        missing = int(step.tag != "insert" and old < len(right))
        added = int(step.tag != "delete" and new < len(actual))
        if hunk and hunk.start + hunk.missing == old:
            hunk = Hunk(hunk.start, hunk.missing + missing, hunk.added + added)
        else:
            yield from filter(None, [hunk])
            hunk = Hunk(old, missing, added)
        old, new = old + missing, new + added
    yield from filter(None, [hunk])


def _roughly_aligned(right: Sequence[int], actual: Sequence[int]) -> Iterator[Hunk]:
    """Find the hunks in linear time, by continuing from the nearest line that both texts have."""
    old = new = 0
    while old < len(right) and new < len(actual):
        missing = added = 1
        if right[old] != actual[new]:
            if right[old + 1 : old + 3] != actual[new + 1 : new + 3]:
                missing, added = _distance_to_common_line(right, old, actual, new)
            yield Hunk(old, missing, added)
        old, new = old + missing, new + added
    if old < len(right) or new < len(actual):
        yield Hunk(old, len(right) - old, len(actual) - new)


def _in_place(right: Sequence[int], actual: Sequence[int]) -> Iterator[Hunk]:
    start = 0
    for differs, lines in groupby(map(ne, right, actual)):
        length = sum(1 for _ in lines)
        if differs:
            yield Hunk(start, length, length)
        start += length


def _diff(hunks: Iterator[Hunk], reference: Path, output: Path) -> Iterator[str]:
    right, actual = _lines(reference), _lines(output)
    old = new = 0
    for start, missing, added in hunks:
        same = start - old
        yield f"@@ -{start + bool(missing)},{missing} +{new + same + bool(added)},{added} @@"
        for mark, lines, number in (("-", right, missing), ("+", actual, added)):
            for line in islice(lines, same, same + number):
                yield mark + printable(line[:_DIFF_WIDTH].removesuffix(b"\n"))
        old, new = start + missing, new + same + added


def _distance_to_common_line(
    right: Sequence[int], old: int, actual: Sequence[int], new: int
) -> tuple[int, int]:
    in_right: dict[int, int] = {}
    in_actual: dict[int, int] = {}
    left = min(len(right) - old, _LOOK_AHEAD), min(len(actual) - new, _LOOK_AHEAD)
    for step in range(max(left)):
        if step < left[0]:
            in_right.setdefault(line := right[old + step], step)
            if line in in_actual:
                return step, in_actual[line]
        if step < left[1]:
            in_actual.setdefault(line := actual[new + step], step)
            if line in in_right:
                return in_right[line], step
    return left


def _weighed(hunks: Iterator[Hunk], length: int) -> tuple[int, bytes]:
    """The number of wrong lines, and the ``places`` of ``WrongLines``."""
    count, places = 0, bytearray(2 * length + 1)
    for start, missing, added in hunks:
        count += max(missing, added)
        # A surplus line may belong anywhere in its hunk, so it weighs on each of the hunk's gaps.
        surplus = min(max(added - missing, 0), 255)
        places[2 * start] = max(places[2 * start], surplus)
        places[2 * start + 1 : 2 * (start + missing) + 1] = bytes([1, surplus]) * missing
    return count, bytes(places)


def _differing_lines(one: bytes, other: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    pairs = zip_longest(*(text.splitlines(keepends=True) for text in (one, other)), fillvalue=b"")
    return ((number, old, new) for number, (old, new) in enumerate(pairs, 1) if old != new)


def _described(number: int, expected: bytes, found: bytes) -> str:
    old, new = _quoted(expected, found)
    return f"line {number:,} is {new} instead of {old}"


def _quoted(one: bytes, other: bytes) -> tuple[str, str]:
    """Quote two lines from a little before their first difference."""
    start = max(0, _common_length(one, other) - _QUOTED_BEFORE)
    only_spaces_differ = one.split() == other.split()

    def quote(line: bytes) -> str:
        if not line:
            return "the end of the output"
        part = line[start : start + _QUOTED_BYTES]
        if only_spaces_differ:
            text = repr(part)[2:-1]
        else:
            text = printable(b" ".join(part.split())).replace("`", "'")
        text = f"{'…' * bool(start)}{text}{'…' * (len(line.rstrip()) > start + _QUOTED_BYTES)}"
        return f"`{text}`" if text else "empty"

    return quote(one), quote(other)


def _common_length(one: Sequence[object], other: Sequence[object]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((n for n, (a, b) in pairs if a != b), min(len(one), len(other)))


def _suggested_regex(one: bytes, other: bytes, steady: bytes) -> str | None:
    """A regex for the words that differ, with enough context to match no ``steady`` line."""
    if max(len(one), len(other)) > _LONGEST_SUGGESTED_LINE:
        return None
    for date in _DATES:
        if re.sub(date.encode(), b"", one) == re.sub(date.encode(), b"", other):
            return date
    words, other_words = (_WORD.findall(line.rstrip(b"\r\n")) for line in (one, other))
    start = _common_length(words, other_words)
    after = _common_length(words[start:][::-1], other_words[start:][::-1])
    parts = [b"".join(some[start : len(some) - after]) for some in (words, other_words)]
    if not all(parts):
        return None
    middle = _generalised(parts[0])
    if middle != _generalised(parts[1]):
        middle = r"\S+" if all(len(part.split()) == 1 for part in parts) else ".+"
    lead, tail = words[:start], words[len(words) - after :]
    whole = f"^{_generalised(b''.join(lead))}{middle}{_generalised(b''.join(tail))}\\r?$"
    near = _generalised(b"".join(lead[-2:]).lstrip()) + middle + _generalised(b"".join(tail[:2]))
    for regex in (near, whole):
        # A regex with no word of its own would also mask the results of other items.
        if not re.search("[A-Za-z]{2}", re.sub(r"0x\[0-9a-fA-F\]|\\x..|\\.", " ", regex)):
            continue
        searcher = Searcher(f"(?m){regex}".encode())
        try:
            if "{ignored" not in regex.replace("\\", "") and not searcher.search(steady):
                return regex
        except PatternError:
            continue
    return None


def _generalised(text: bytes) -> str:
    """A regex that matches the text with any numbers in it, and that fits in TOML's quotes."""
    parts = []
    for index, part in enumerate(_NUMBER.split(text)):
        if index % 2:
            parts.append("0x[0-9a-fA-F]+" if part.startswith(b"0x") else r"\d+")
        else:
            literal = _SPECIAL.sub(r"\\\g<0>", part.decode("latin-1"))
            literal = re.sub(r"[ \t]{2,}|\t", r"\\s+", literal)
            parts.append(re.sub("[^ -~]|['`]", lambda found: rf"\x{ord(found[0]):02x}", literal))
    return "".join(parts)
