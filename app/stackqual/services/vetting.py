"""Asks GitHub who, of those who made points or resolved threads, has write access."""

import logging
from collections import defaultdict

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.domain.errors import MachineFaultError
from stackqual.domain.roles import Role
from stackqual.services.context import Context, TaskName
from stackqual.services.importing import importing
from stackqual.services.permissions import role_of
from stackqual.services.reconcile import pause_after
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
            expected = isinstance(error, MachineFaultError)
            log.warning("Comments on pull %d wait: %s", number, error, exc_info=not expected)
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
    writers = {login for login in logins if _is_writer(context, repository, login)}
    with context.database.write() as session, importing(context, session, repository_id, number):
        for row in (session.get_one(RemarkRow, seen.id) for seen in rows):
            if row.counts is None:
                row.counts, row.due_at = row.remark.author in writers, None


def _is_writer(context: Context, repository: RepositoryRow, login: str) -> bool:
    """The answer is final, so it is never taken from the cache."""
    role = role_of(context, repository, login, fresh=True)
    return role is not None and role.includes(Role.REVIEWER)
