"""Asks GitHub who, of those who made points or resolved threads, has write access."""

import logging
from collections import defaultdict

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.services.context import Context, TaskName
from stackqual.services.retries import log_failure, pause_after
from stackqual.services.reviews.importing import importing
from stackqual.services.security.permissions import can_write
from stackqual.store.columns import now
from stackqual.store.database import DatabaseFaultError
from stackqual.store.tables import RepositoryRow
from stackqual.store.tables.findings import RemarkRow

log = logging.getLogger(__name__)


def due(session: Session) -> bool:
    query = select(RemarkRow.id).where(RemarkRow.due_at <= now())
    return session.scalar(query.limit(1)) is not None


def run(context: Context) -> None:
    """An outage of any length is waited out, and a P0 or P1 holds its pull meanwhile."""
    waiting: dict[tuple[int, int], list[RemarkRow]] = defaultdict(list)
    with context.database.read() as session:
        query = select(RemarkRow).where(RemarkRow.due_at <= now())
        for row in session.scalars(query.order_by(RemarkRow.id)):
            waiting[row.repository_id, row.number].append(row)
    for (repository_id, number), rows in waiting.items():
        try:
            _vet(context, repository_id, number, rows)
        except DatabaseFaultError:
            raise
        except Exception as error:
            log_failure(log, f"Comments on pull {number} wait", error)
            with context.database.write() as session:
                for row in (session.get_one(RemarkRow, seen.id) for seen in rows):
                    if row.counts is None:
                        row.due_at, row.tries = now() + pause_after(error, row.tries), row.tries + 1
    if waiting:
        context.advanced.set()
        context.send(TaskName.WORK)


def _vet(context: Context, repository_id: int, number: int, rows: list[RemarkRow]) -> None:
    with context.database.read() as session:
        repository = session.get_one(RepositoryRow, repository_id)
    logins = {row.remark.author for row in rows}
    # The answer is final, so it is never taken from the cache.
    writers = {login for login in logins if can_write(context, repository, login, fresh=True)}
    with context.database.write() as session, importing(context, session, repository_id, number):
        for row in (session.get_one(RemarkRow, seen.id) for seen in rows):
            if row.counts is None:
                row.counts, row.due_at = row.remark.author in writers, None
