"""Reads stored logs in parts and excerpts, without ever loading a whole log into memory."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pydantic import Field
from sqlalchemy import Text, select, type_coerce
from sqlalchemy.orm import Session

from stackqual.context import Context
from stackqual.core.errors import NotFoundError
from stackqual.core.observations import Status
from stackqual.core.packing import unpacked_chunks
from stackqual.core.records import Record
from stackqual.core.reports import Outcome
from stackqual.core.text import without_escapes
from stackqual.db.tables import ItemRow
from stackqual.gates.causes import cause_in_file
from stackqual.gates.formats.assembly import line_blocks
from stackqual.qualifications.layers import find_qualification
from stackqual.qualifications.outputs import program_listing
from stackqual.qualifications.remake import remade_as

PART_BYTES = 128 << 10
"""The approximate size of one page of a log, in bytes."""
_READ_BYTES = 4 << 10
_CONTEXT_LINES, _WIDTH = 4, 500
_MOST_TRIED = 5000
_STACKQUAL_LINE = re.compile(r"\$ |\[exit -?\d+\]$|\[standard output\]$")
_ADDED_TO_CAUSE = re.compile(r"\{\w+\}| \([^()]*\)(?:, and .*)?$")
_NOT_FROM_THE_LOG = re.compile(r"\{\w+\}| \([^()]*\)$|^[a-z]+: (?=.*: )")
_MOST_MATCHES = 50
_LONGEST_LINE, _AROUND = 8 << 10, 4 << 10


class LogLine(Record):
    number: int
    text: str


class LogExcerpt(Record):
    """The few lines of a log around its error, or else at its end."""

    log: str
    lines: tuple[LogLine, ...]
    telling: int | None
    """The number of the line that describes the error, if there is one."""

    @property
    def printed(self) -> list[LogLine]:
        """The lines that the commands printed, without those that stackqual wrote itself."""
        return [line for line in self.lines if not _STACKQUAL_LINE.match(line.text)]

    @property
    def silent(self) -> bool:
        return not self.printed


class LogPart(Record):
    """One page of a log."""

    text: str
    first_line: int
    """The number of the line that the text starts in."""
    marked: int | None
    """The number of the requested line, or else of the line that describes the error."""
    size: int
    """The size of the whole log, in bytes."""
    page: int
    pages: int
    of_candidate: bool = Field(exclude=True)


class LogMatches(Record):
    lines: list[LogLine]
    more: bool
    """Whether more lines match. To get them, set ``after`` to the number of the last line here."""


class _Use(NamedTuple):
    """How a qualification refers to a blob."""

    failure_message: str | None
    """The message of the run that produced the blob, or None if that run was ok."""
    side: str
    is_program: bool = False


class _Blob(NamedTuple):
    path: Path
    use: _Use


def blob_content(context: Context, id: int, digest: str) -> Iterator[bytes]:
    """The content of a log or output that belongs to qualification ``id``. A program is text."""
    blob = _blob(context, id, digest)
    return program_listing(blob.path) if blob.use.is_program else unpacked_chunks(blob.path)


def read_part(
    context: Context, id: int, digest: str, page: int | None, line: int | None = None
) -> LogPart:
    """One page of a log: by default the one with ``line`` or the error, or else the last."""
    blob = _blob(context, id, digest)
    path, size = blob.path, blob.path.stat().st_size
    offset = None
    if line and (offset := _offset_of(path, line)) >= size:
        raise NotFoundError(f"The log has no line {line:,}.")
    if not line and blob.use.failure_message is not None:
        offset = _error_offset(path, blob.use.failure_message)
    pages = max(1, -(-size // PART_BYTES))
    with path.open("rb") as file:

        def edge(number: int) -> int:
            """Where a page ends. Pages are equally long, so that the last is never tiny."""
            return _line_start(file, size * number // pages)

        is_jump = page is None
        if is_jump and offset is not None:
            page = min(pages, offset * pages // size + 1)
            page += (offset >= edge(page)) - (offset < edge(page - 1))
        page = min(page or pages, pages)
        start, end = edge(page - 1), edge(page)
        if is_jump and offset is not None:  # Add context if the line is at an edge of its part.
            start = min(start, _line_start(file, max(0, offset - _AROUND)))
            end = max(end, _line_start(file, min(size, offset + _AROUND)))
        file.seek(start)
        text = file.read(end - start).decode(errors="replace")
    return LogPart(
        text=text,
        first_line=_line_number(path, start),
        marked=None if offset is None else line or _line_number(path, offset),
        size=size,
        page=page,
        pages=pages,
        of_candidate=blob.use.side == "candidate",
    )


def find_matches(context: Context, id: int, digest: str, text: str, after: int = 0) -> LogMatches:
    found = _search(_blob(context, id, digest).path, text, after, _MOST_MATCHES + 1)
    return LogMatches(lines=found[:_MOST_MATCHES], more=len(found) > _MOST_MATCHES)


def excerpt(path: Path, digest: str, message: str | None) -> LogExcerpt:
    """The lines around the error that ``message`` describes, or else the end of the log.

    ``message`` is None for a run that was ok.
    """
    telling = None if message is None else _error_offset(path, message)
    offset = path.stat().st_size if telling is None else telling
    with path.open("rb") as file:
        start = max(0, offset - _READ_BYTES)
        file.seek(start)
        before = file.read(offset - start).split(b"\n")[bool(start) :] or [b""]
        # The last piece is empty, unless the log ends without a newline.
        last, count = before.pop(), _CONTEXT_LINES * (2 if telling is None else 1)
        before = before[-count:]
        lines = [
            *before,
            *([last] if last else []),
            *islice(_capped_lines(file), _CONTEXT_LINES + 1),
        ]
    number = _line_number(path, offset)
    shown = (
        LogLine(number=n, text=_shortened(line))
        for n, line in enumerate(lines, number - len(before))
    )
    return LogExcerpt(log=digest, lines=tuple(shown), telling=None if telling is None else number)


def excerpt_of_part(text: str, first_line: int, telling: int | None, digest: str) -> LogExcerpt:
    """The same lines as ``excerpt``, taken from a part of the log that the API returned."""
    lines = text.removesuffix("\n").split("\n")
    middle = len(lines) - _CONTEXT_LINES if telling is None else telling - first_line
    start = max(0, middle - _CONTEXT_LINES)
    shown = (
        LogLine(number=number, text=_shortened(line.encode(errors="replace")))
        for number, line in enumerate(
            lines[start : middle + _CONTEXT_LINES + 1], first_line + start
        )
    )
    return LogExcerpt(log=digest, lines=tuple(shown), telling=telling)


def _blob(context: Context, id: int, digest: str) -> _Blob:
    """Find a blob, but only if the qualification refers to it.

    All repositories share one blob store, so knowing a digest gives no right to read it.
    """
    if path := context.blobs.find(digest):
        with context.database.read() as session:
            for use in _references_to(session, id, digest):
                return _Blob(path, use)
    raise NotFoundError(f"Qualification {id} has no log or output with that digest.")


def _references_to(session: Session, id: int, digest: str) -> list[_Use]:
    """The runs in the qualification that produced a blob.

    Only fields that stackqual fills in count, because a pull's code can put any digest in a
    message.
    """
    judged = find_qualification(session, id).judgement
    found = [
        _Use(None if build.status is Status.OK else build.message, build.side)
        for build in reversed(judged.builds)
        if build.log == digest
    ]
    found += [
        _Use(None if p.works else p.message, "probe") for p in judged.probe if p.log == digest
    ]
    if found:
        return found
    mentions = type_coerce(ItemRow.report, Text).contains(digest)
    query = select(ItemRow.report).where(ItemRow.qualification_id == id, mentions)
    query = query.order_by(ItemRow.gate, ItemRow.position).execution_options(yield_per=20)
    with session.scalars(query) as items:
        for item in items:
            for side, runs in (("candidate", item.candidate), ("baseline", item.baseline)):
                for run in runs:
                    if digest in (run.log, run.output, *run.blobs.values()):
                        is_program = digest == run.blobs.get("program")
                        return [_Use(None if run.ok else run.message, side, is_program)]
    if form := remade_as(session, id, digest):
        return [_Use(None, "candidate", is_program=form == "program")]
    gates = (gate for gate in judged.gates if gate.log == digest)
    return [_Use(None if g.outcome is Outcome.PASS else g.summary, "candidate") for g in gates]


@lru_cache(maxsize=512)
def _error_offset(path: Path, message: str) -> int | None:
    """The offset of the line that the message quotes, or else of the cause found in the log."""
    cause = cause_in_file(path)
    # A cause may be joined from several lines, so no single line need contain the message.
    if cause and all(piece in cause.text for piece in _ADDED_TO_CAUSE.split(message)):
        return cause.offset
    pieces = [piece.strip() for piece in _NOT_FROM_THE_LOG.split(message.partition("\n")[0][:500])]
    quote = max(pieces, key=len)
    # The log may have colour codes between the parts of the line, so try the last part alone too.
    quotes = [text for text in (quote, quote.rpartition(": ")[2]) if len(text) > 3]
    for text in dict.fromkeys(quotes):
        for offset, line in islice(_lines_with(path, text.encode().lower()), _MOST_TRIED):
            if not _STACKQUAL_LINE.match(line.decode(errors="replace")):
                return offset
    return cause.offset if cause and not cause.guessed else None


def _search(path: Path, text: str, after: int, most: int) -> list[LogLine]:
    """The first lines after line ``after`` that contain the text. ASCII case is ignored."""
    found, needle = [], text.encode().lower()
    counted, number = _offset_of(path, after + 1), after + 1
    with path.open("rb") as file:
        for offset, line in islice(_lines_with(path, needle, counted), most):
            number += _newlines(path, counted, offset)
            counted, skipped = offset, max(0, line.find(needle) - _WIDTH // 2)
            file.seek(offset + skipped)
            shown = "…" * bool(skipped) + _shortened(file.readline(_READ_BYTES).removesuffix(b"\n"))
            found.append(LogLine(number=number, text=shown))
    return found


@lru_cache(maxsize=512)
def _line_number(path: Path, offset: int) -> int:
    return 1 + _newlines(path, 0, offset)


def _offset_of(path: Path, number: int) -> int:
    """The offset at which a line starts, or the log's size if it has fewer lines."""
    offset, left = 0, number - 1
    for block in line_blocks(path):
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
    """Yield the offset and lower-cased text of each line that contains ``needle``.

    Searching whole blocks for a literal is many times faster than matching line by line.
    """
    for block in map(bytes.lower, line_blocks(path, at)):
        end = 0
        while end < len(block) and (hit := block.find(needle, end)) >= 0:
            start = block.rfind(b"\n", 0, hit) + 1
            end = block.find(b"\n", hit) + 1 or len(block)
            yield at + start, block[start:end].rstrip(b"\n")
        at += len(block)


def _capped_lines(file: BinaryIO) -> Iterator[bytes]:
    while line := file.readline(_READ_BYTES):
        yield line.removesuffix(b"\n")
        if not line.endswith(b"\n"):
            return


def _shortened(line: bytes) -> str:
    text = without_escapes(line.decode(errors="replace")).removesuffix("\r")
    return text[:_WIDTH] + "…" * (len(text) > _WIDTH)


def _line_start(file: BinaryIO, offset: int) -> int:
    if offset == 0:
        return 0
    file.seek(offset - 1)
    return offset - 1 + len(file.readline(_LONGEST_LINE))
