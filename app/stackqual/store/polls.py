"""How far each repository and pull has been read from GitHub."""

from datetime import timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.store.columns import now
from stackqual.store.tables.intake import PollRow, ReadingRow

SOON = timedelta(seconds=1)
"""By then the second that a delivery bore is over."""


def of(session: Session, repository_id: int) -> PollRow:
    row = session.get(PollRow, repository_id, with_for_update=True)
    if row is None:
        session.add(row := PollRow(repository_id=repository_id))
        session.flush()
    return row


def reading(session: Session, repository_id: int, number: int) -> ReadingRow:
    row = session.get(ReadingRow, (repository_id, number), with_for_update=True)
    if row is None:
        session.add(row := ReadingRow(repository_id=repository_id, number=number))
        session.flush()
    return row


def readings(session: Session, repository_id: int) -> dict[int, ReadingRow]:
    query = select(ReadingRow).filter_by(repository_id=repository_id)
    return {row.number: row for row in session.scalars(query)}


def look_soon(session: Session, repository_id: int) -> None:
    row = of(session, repository_id)
    row.look_at = row.look_at or now() + SOON


def doubt(session: Session, repository_id: int, number: int) -> None:
    """A delivery spoke of the pull, and only a read can say whether it spoke last."""
    look_soon(session, repository_id)
    reading(session, repository_id, number).heard += 1
