"""The workers that have been heard from."""

from datetime import timedelta

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from stackqual.store.columns import now
from stackqual.store.tables.workers import WorkerRow

REPORT_SECONDS = 10
"""How often a worker says that it is there."""
_SILENT_AFTER = timedelta(seconds=4.5 * REPORT_SECONDS)


def is_silent(worker: WorkerRow) -> bool:
    return now() - worker.last_seen > _SILENT_AFTER


def answering(session: Session, run: str) -> list[WorkerRow]:
    rows = session.scalars(select(WorkerRow).filter_by(run=run))
    return [row for row in rows if not is_silent(row)]


def is_draining(session: Session, name: str) -> bool:
    return bool(session.scalar(select(WorkerRow.draining).filter_by(name=name)))


def forget(session: Session, name: str) -> None:
    session.execute(delete(WorkerRow).filter_by(name=name))
