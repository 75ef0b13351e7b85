"""A stored log, a part at a time, so that its size does not matter."""

from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from sqlalchemy import Text, select, type_coerce
from sqlalchemy.orm import Session

from stackqual.domain.errors import NotFoundError
from stackqual.services.context import Context
from stackqual.services.views.layers import find_qualification
from stackqual.store.tables import ItemRow

PART = 128 << 10
_LONGEST_LINE = 8 << 10


@dataclass(frozen=True)
class LogPart:
    text: str
    size: int
    """Of the whole log."""
    page: int
    pages: int


def find_blob(context: Context, id: int, digest: str) -> Path:
    """All repositories share the blobs, so knowing a digest is no right to read it."""
    with context.database.read() as session:
        if (path := context.blobs.find(digest)) and _is_named(session, id, digest):
            return path
    raise NotFoundError(f"Qualification {id} has no log or output with that digest.")


def _is_named(session: Session, id: int, digest: str) -> bool:
    """Only by fields that stackqual fills in: a pull's code can put any digest in a message."""
    judged = find_qualification(session, id).judgement
    if any(
        part.log == digest
        for parts in (judged.builds, judged.gates, judged.probe)
        for part in parts
    ):
        return True
    mentions = type_coerce(ItemRow.report, Text).contains(digest)
    query = select(ItemRow.report).where(ItemRow.qualification_id == id, mentions)
    with session.scalars(query.execution_options(yield_per=20)) as items:
        runs = (run for item in items for run in (*item.baseline, *item.candidate))
        return any(digest in (run.log, run.output, *run.blobs.values()) for run in runs)


def part(context: Context, id: int, digest: str, page: int | None) -> LogPart:
    """By default the last, since a log ends with what went wrong."""
    path = find_blob(context, id, digest)
    size = path.stat().st_size
    pages = max(1, -(-size // PART))
    page = min(page or pages, pages)
    with path.open("rb") as file:
        # Equal parts, or the last might hold a single line.
        start, end = (_line_start(file, size * number // pages) for number in (page - 1, page))
        file.seek(start)
        return LogPart(file.read(end - start).decode(errors="replace"), size, page, pages)


def _line_start(file: BinaryIO, offset: int) -> int:
    if offset == 0:
        return 0
    file.seek(offset - 1)
    return offset - 1 + len(file.readline(_LONGEST_LINE))
