"""Finding things in a log of any size, which is never held in memory."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from stackqual.domain.records import Record
from stackqual.domain.terminal import without_escapes
from stackqual.gates.causes import cause_in_file
from stackqual.gates.checks.code import blocks

_NEAR = 4 << 10
_CONTEXT, _WIDTH = 4, 500
_MOST_TRIED = 5000
_OURS = re.compile(r"\$ |\[exit -?\d+\]$|\[standard output\]$")
_ADDED = re.compile(r"\{\w+\}| \([^()]*\)(?:, and .*)?$")
_NOT_FROM_THE_LOG = re.compile(r"\{\w+\}| \([^()]*\)$|^[a-z]+: (?=.*: )")


class LogLine(Record):
    number: int
    text: str


class Excerpt(Record):
    log: str
    lines: tuple[LogLine, ...]
    telling: int | None
    """The number of the line that says what went wrong, if one does."""

    @property
    def printed(self) -> list[LogLine]:
        """Without the commands and their exit statuses, which stackqual wrote."""
        return [line for line in self.lines if not _OURS.match(line.text)]

    @property
    def silent(self) -> bool:
        return not self.printed


@lru_cache(maxsize=512)
def telling_offset(path: Path, message: str) -> int | None:
    """Of the line that the message quotes, or else of the log's own cause."""
    cause = cause_in_file(path)
    # A cause may be joined from several lines, so that no one line holds the message.
    if cause and all(piece in cause.text for piece in _ADDED.split(message)):
        return cause.offset
    pieces = [piece.strip() for piece in _NOT_FROM_THE_LOG.split(message.partition("\n")[0][:500])]
    quote = max(pieces, key=len)
    # Colours that the message has lost may stand between the parts of the line.
    quotes = [text for text in (quote, quote.rpartition(": ")[2]) if len(text) > 3]
    for text in dict.fromkeys(quotes):
        for offset, line in islice(_lines_with(path, text.encode().lower()), _MOST_TRIED):
            if not _OURS.match(line.decode(errors="replace")):
                return offset
    return cause.offset if cause and not cause.guessed else None


def excerpt(path: Path, digest: str, message: str | None) -> Excerpt:
    """Around the telling line. A run that is ok has no message, and shows the end of its log."""
    telling = None if message is None else telling_offset(path, message)
    offset = path.stat().st_size if telling is None else telling
    with path.open("rb") as file:
        start = max(0, offset - _NEAR)
        file.seek(start)
        before = file.read(offset - start).split(b"\n")[bool(start) :] or [b""]
        # The last is empty, unless the log ends without a newline.
        last, wanted = before.pop(), _CONTEXT * (2 if telling is None else 1)
        before = before[-wanted:]
        lines = [*before, *([last] if last else []), *islice(_cut_lines(file), _CONTEXT + 1)]
    number = line_number(path, offset)
    shown = (
        LogLine(number=n, text=_shortened(line))
        for n, line in enumerate(lines, number - len(before))
    )
    return Excerpt(log=digest, lines=tuple(shown), telling=None if telling is None else number)


def excerpt_of_part(text: str, first_line: int, telling: int | None, digest: str) -> Excerpt:
    """The same lines, from the part of a log that the API gives."""
    lines = text.removesuffix("\n").split("\n")
    middle = len(lines) - _CONTEXT if telling is None else telling - first_line
    start = max(0, middle - _CONTEXT)
    shown = (
        LogLine(number=number, text=_shortened(line.encode(errors="replace")))
        for number, line in enumerate(lines[start : middle + _CONTEXT + 1], first_line + start)
    )
    return Excerpt(log=digest, lines=tuple(shown), telling=telling)


def search(path: Path, text: str, after: int, most: int) -> list[LogLine]:
    """The first lines beyond that number which hold the text. ASCII letters match either case."""
    found, needle = [], text.encode().lower()
    counted, number = offset_of(path, after + 1), after + 1
    with path.open("rb") as file:
        for offset, line in islice(_lines_with(path, needle, counted), most):
            number += _newlines(path, counted, offset)
            counted, skipped = offset, max(0, line.find(needle) - _WIDTH // 2)
            file.seek(offset + skipped)
            shown = "…" * bool(skipped) + _shortened(file.readline(_NEAR).removesuffix(b"\n"))
            found.append(LogLine(number=number, text=shown))
    return found


@lru_cache(maxsize=512)
def line_number(path: Path, offset: int) -> int:
    return 1 + _newlines(path, 0, offset)


def offset_of(path: Path, number: int) -> int:
    """Where that line starts, or the log's size if it has fewer."""
    offset, left = 0, number - 1
    for block in blocks(path):
        if (lines := block.count(b"\n")) >= left:
            return offset + len(block) - len(block.split(b"\n", left)[-1])
        offset, left = offset + len(block), left - lines
    return offset


def _newlines(path: Path, start: int, end: int) -> int:
    count = 0
    with path.open("rb") as file:
        file.seek(start)
        while block := file.read(min(1 << 20, end - file.tell())):
            count += block.count(b"\n")
    return count


def _lines_with(path: Path, needle: bytes, at: int = 0) -> Iterator[tuple[int, bytes]]:
    """Each in lower case, with its offset. Searching for literals is many times the quicker."""
    for block in map(bytes.lower, blocks(path, at)):
        end = 0
        while end < len(block) and (hit := block.find(needle, end)) >= 0:
            start = block.rfind(b"\n", 0, hit) + 1
            end = block.find(b"\n", hit) + 1 or len(block)
            yield at + start, block[start:end].rstrip(b"\n")
        at += len(block)


def _cut_lines(file: BinaryIO) -> Iterator[bytes]:
    while line := file.readline(_NEAR):
        yield line.removesuffix(b"\n")
        if not line.endswith(b"\n"):
            return


def _plain(line: bytes) -> str:
    return without_escapes(line.decode(errors="replace"))


def _shortened(line: bytes) -> str:
    text = _plain(line).removesuffix("\r")
    return text[:_WIDTH] + "…" * (len(text) > _WIDTH)
