"""The workers that have been heard from."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from stackqual.domain.placement import Decline, Offer, Post
from stackqual.store.columns import database_now, now
from stackqual.store.tables.workers import DeclineRow, WorkerRow

REPORT_SECONDS = 10
"""How often a worker says that it is there."""
_SILENT_AFTER = timedelta(seconds=4.5 * REPORT_SECONDS)
_GONE_AFTER = timedelta(days=1)
_LACKS_FOR = timedelta(hours=1)
"""A folder may be mounted, and a device reset, while the worker runs."""


def is_silent(worker: WorkerRow, moment: datetime | None = None) -> bool:
    return (moment or now()) - worker.last_seen > _SILENT_AFTER


def answering(session: Session, run: str) -> list[WorkerRow]:
    moment = database_now(session)
    rows = session.scalars(select(WorkerRow).filter_by(run=run))
    return [row for row in rows if not is_silent(row, moment)]


def offers(session: Session, rows: Sequence[WorkerRow], post: Post, now: datetime) -> list[Offer]:
    """A row with no slots is the scheduler's, and offers nothing."""
    declined = defaultdict[str, dict[str, Decline]](dict)
    if post is Post.WORKER:
        theirs = DeclineRow.worker.in_([row.name for row in rows])
        for one in session.scalars(select(DeclineRow).where(theirs)):
            if one.decline.differs or now - one.declined_at < _LACKS_FOR:
                declined[one.worker][one.environment] = one.decline
    return [
        Offer(row.name, post, row.labels, row.sandboxed, declined[row.name], row.repo)
        for row in rows
        if row.slots
    ]


def is_draining(session: Session, name: str) -> bool:
    return bool(session.scalar(select(WorkerRow.draining).filter_by(name=name)))


def forget_declines(session: Session, name: str) -> None:
    session.execute(delete(DeclineRow).filter_by(worker=name))


def forget(session: Session, name: str) -> None:
    forget_declines(session, name)
    session.execute(delete(WorkerRow).filter_by(name=name))


def forget_the_gone(session: Session, now: datetime) -> None:
    gone = select(WorkerRow.name).where(WorkerRow.last_seen < now - _GONE_AFTER)
    for name in session.scalars(gone).all():
        forget(session, name)
