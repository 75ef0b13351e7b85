"""The few lines of a log around its cause, for a terminal."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel
from rich.text import Text

from stackqual.cli.terminal import plain
from stackqual.domain.errors import MachineFaultError, StackqualError
from stackqual.domain.wording import cut
from stackqual.services.views import log_text
from stackqual.services.views.log_text import Excerpt

if TYPE_CHECKING:
    from stackqual.cli.remote import Remote
    from stackqual.store.blobs import BlobStore

_WIDTH = 200
"""Of the lines around the cause. A compiler's command line would otherwise fill the screen."""


class _LogPart(BaseModel):
    text: str
    first_line: int
    marked: int | None


def of_blob(blobs: "BlobStore", _qualification: int, blob: str, message: str) -> Excerpt | None:
    return log_text.excerpt(path, blob, message) if (path := blobs.find(blob)) else None


def of_service(remote: "Remote", qualification: int, blob: str, _message: str) -> Excerpt | None:
    """A log that cannot be had must not keep the verdict from being printed."""
    try:
        part = remote.read(_LogPart, f"/qualifications/{qualification}/logs/{blob}")
    except (StackqualError, MachineFaultError):
        return None
    return log_text.excerpt_of_part(part.text, part.first_line, part.marked, blob)


def of_folder(folder: Path, message: str) -> Excerpt | None:
    """Of the last command that printed anything in a run that ``repro`` kept."""
    logs = [path for path in sorted(folder.glob("*.log")) if path.is_file() and path.stat().st_size]
    return log_text.excerpt(logs[-1], "", message) if logs else None


def shown(excerpt: Excerpt | None) -> Iterator[Text]:
    """Each line has its number before it, so that none can pass for stackqual's own words."""
    lines = [line for line in excerpt.printed if line.text.strip()] if excerpt else []
    for line in lines:
        is_cause = excerpt is not None and line.number == excerpt.telling
        margin = f"{'>' if is_cause else ' '} {line.number:>{len(str(lines[-1].number))}} | "
        text = line.text.expandtabs(4).rstrip()
        body = plain(text, "bold") if is_cause else plain(cut(text, _WIDTH))
        yield Text.assemble((margin, "red" if is_cause else "dim"), body)
