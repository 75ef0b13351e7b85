"""A stored log, a part at a time, so that its size does not matter."""

from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from stackqual.domain.errors import NotFoundError
from stackqual.services.context import Context

PART = 128 << 10
_LONGEST_LINE = 8 << 10


@dataclass(frozen=True)
class LogPart:
    text: str
    size: int
    """Of the whole log."""
    page: int
    pages: int


def find_blob(context: Context, digest: str) -> Path:
    if path := context.blobs.find(digest):
        return path
    raise NotFoundError("No log or output is stored under that digest.")


def part(context: Context, digest: str, page: int | None) -> LogPart:
    """By default the last, since a log ends with what went wrong."""
    path = find_blob(context, digest)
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
