"""A stored log, a part at a time, so that its size does not matter."""

from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from pydantic import Field
from sqlalchemy import Text, select, type_coerce
from sqlalchemy.orm import Session

from stackqual.domain.errors import NotFoundError
from stackqual.domain.observations import Status
from stackqual.domain.records import Record
from stackqual.domain.reports import Outcome
from stackqual.services.context import Context
from stackqual.services.views import log_text
from stackqual.services.views.layers import find_qualification
from stackqual.services.views.log_text import LogLine
from stackqual.store.tables import ItemRow

PART = 128 << 10
MOST_MATCHES = 50
_LONGEST_LINE, _AROUND = 8 << 10, 4 << 10


class LogPart(Record):
    text: str
    first_line: int
    """The number of the line that the text starts in."""
    marked: int | None
    """The line that was asked for, or else the one that says what went wrong."""
    size: int
    """Of the whole log."""
    page: int
    pages: int
    of_candidate: bool = Field(exclude=True)


class Matches(Record):
    lines: list[LogLine]
    more: bool
    """If so, ask again ``after`` the last of these."""


@dataclass(frozen=True)
class _Blob:
    path: Path
    complaint: str | None
    """The message of the run that left it, unless that was ok."""
    of_candidate: bool


def find_blob(context: Context, id: int, digest: str) -> Path:
    return _blob(context, id, digest).path


def part(
    context: Context, id: int, digest: str, page: int | None, line: int | None = None
) -> LogPart:
    """By default the one with the telling line, or else the last."""
    blob = _blob(context, id, digest)
    path, size = blob.path, blob.path.stat().st_size
    offset = None
    if line and (offset := log_text.offset_of(path, line)) >= size:
        raise NotFoundError(f"The log has no line {line:,}.")
    if not line and blob.complaint is not None:
        offset = log_text.telling_offset(path, blob.complaint)
    pages = max(1, -(-size // PART))
    with path.open("rb") as file:

        def edge(number: int) -> int:
            """Equal parts, or the last might hold a single line."""
            return _line_start(file, size * number // pages)

        landing = page is None
        if landing and offset is not None:
            page = min(pages, offset * pages // size + 1)
            page += (offset >= edge(page)) - (offset < edge(page - 1))
        page = min(page or pages, pages)
        start, end = edge(page - 1), edge(page)
        if landing and offset is not None:  # The line may be the first of its part, or the last.
            start = min(start, _line_start(file, max(0, offset - _AROUND)))
            end = max(end, _line_start(file, min(size, offset + _AROUND)))
        file.seek(start)
        text = file.read(end - start).decode(errors="replace")
    return LogPart(
        text=text,
        first_line=log_text.line_number(path, start),
        marked=None if offset is None else line or log_text.line_number(path, offset),
        size=size,
        page=page,
        pages=pages,
        of_candidate=blob.of_candidate,
    )


def matches(context: Context, id: int, digest: str, text: str, after: int = 0) -> Matches:
    found = log_text.search(find_blob(context, id, digest), text, after, MOST_MATCHES + 1)
    return Matches(lines=found[:MOST_MATCHES], more=len(found) > MOST_MATCHES)


def _blob(context: Context, id: int, digest: str) -> _Blob:
    """All repositories share the blobs, so knowing a digest is no right to read it."""
    if path := context.blobs.find(digest):
        with context.database.read() as session:
            for complaint, side in _mentions(session, id, digest):
                return _Blob(path, complaint, side == "candidate")
    raise NotFoundError(f"Qualification {id} has no log or output with that digest.")


def _mentions(session: Session, id: int, digest: str) -> list[tuple[str | None, str]]:
    """Only by fields that stackqual fills in: a pull's code can put any digest in a message."""
    judged = find_qualification(session, id).judgement
    found: list[tuple[str | None, str]] = [
        (None if build.status is Status.OK else build.message, build.side)
        for build in reversed(judged.builds)
        if build.log == digest
    ]
    found += [(None if p.works else p.message, "probe") for p in judged.probe if p.log == digest]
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
                        return [(None if run.ok else run.message, side)]
    gates = (gate for gate in judged.gates if gate.log == digest)
    return [(None if g.outcome is Outcome.PASS else g.summary, "candidate") for g in gates]


def _line_start(file: BinaryIO, offset: int) -> int:
    if offset == 0:
        return 0
    file.seek(offset - 1)
    return offset - 1 + len(file.readline(_LONGEST_LINE))
