"""A pull has no verdict while the newest delivery about it could not be recorded.

What is stored of it may be outdated, so judging that again would prove nothing.
"""

from datetime import datetime, timedelta

from sqlalchemy.orm import Session

from stackqual.services.judging.chains import PATIENCE
from stackqual.store import pulls
from stackqual.store.columns import now
from stackqual.store.tables import PullRow
from stackqual.store.tables.intake import ReadingRow

_UNRECORDED = "a delivery about it could not be recorded."
_NEVER = timedelta(days=36_500)


def withhold(session: Session, row: PullRow, missed: datetime) -> None:
    """``missed`` is the time of the version that was lost. One that came late changes nothing."""
    read = session.get(ReadingRow, (row.repository_id, row.pull.number))
    if _is_late(row, missed) or (read and read.updated_at and read.updated_at >= missed):
        return
    pulls.mark_changed(session, row)
    row.updated_at, row.problem = missed, _UNRECORDED
    put_aside(row)


def is_withheld(row: PullRow) -> bool:
    return row.problem == _UNRECORDED


def put_aside(row: PullRow) -> None:
    row.tries, row.retry_at = PATIENCE, now() + _NEVER


def release(session: Session, row: PullRow, recorded: datetime) -> None:
    """If the version that was just recorded is no older than the lost one."""
    if is_withheld(row) and not _is_late(row, recorded):
        row.problem = None
        pulls.mark_changed(session, row)


def _is_late(row: PullRow, version: datetime) -> bool:
    return row.updated_at is not None and version < row.updated_at
