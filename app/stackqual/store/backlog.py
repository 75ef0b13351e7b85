"""Deliveries that have been acknowledged and are still to be recorded."""

from sqlalchemy import func, insert, select
from sqlalchemy.orm import Session

from stackqual.store.tables.intake import BacklogRow

NEWEST = select(func.max(BacklogRow.id))
_ADD = insert(BacklogRow)


def add(session: Session, guid: str | None, event: str, payload: bytes) -> None:
    session.connection().execute(_ADD, {"guid": guid, "event": event, "payload": payload})


def newest(session: Session) -> int | None:
    return session.scalar(NEWEST)


def oldest(session: Session, through: int) -> BacklogRow | None:
    query = select(BacklogRow).where(BacklogRow.id <= through)
    return session.scalar(query.order_by(BacklogRow.id).limit(1))
