"""What people have said in GitHub's reviews of a pull."""

from datetime import datetime

from stackqual.domain.records import Record


class Review(Record):
    id: int
    author: str
    state: str
    """``approved``, ``changes_requested``, ``commented`` or ``dismissed``."""
    commit: str | None
    body: str
    submitted_at: datetime | None


class ReviewComment(Record):
    id: int
    review: int | None
    author: str
    commit: str | None
    path: str
    line: int | None
    """Where it was made, in that commit. None for a whole file, or a line that the pull removes."""
    body: str
    reply_to: int | None
    """The first comment of its thread, unless it is that one."""
    written_at: datetime | None = None
    resolved: bool = False
    """Whether its thread is."""
