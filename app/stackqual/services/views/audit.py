"""The audit log, newest first."""

from datetime import datetime

from sqlalchemy import select

from stackqual.domain.records import Record
from stackqual.services.context import Context
from stackqual.services.views.paging import Page, Window, count
from stackqual.store import repositories
from stackqual.store.tables.access import AuditRow


class AuditEntry(Record):
    id: int
    created_at: datetime
    by: str
    """A GitHub login, ``token:NAME``, ``operator`` or ``github``."""
    action: str
    subject: str
    """A pull, a repository, a token's name, or who signed in or out."""
    detail: str


def entries(context: Context, repo: str | None, window: Window) -> Page[AuditEntry]:
    """With no repository, those of all and of the service itself."""
    query = select(AuditRow)
    with context.database.read() as session:
        if repo is not None:
            query = query.filter_by(repo=repositories.registered(session, repo).key)
        rows = session.scalars(window.cut(query.order_by(AuditRow.id.desc())))
        found = [_entry(row) for row in rows]
        return window.holding(found, count(session, query))


def _entry(row: AuditRow) -> AuditEntry:
    return AuditEntry(
        id=row.id,
        created_at=row.at,
        by=row.actor,
        action=row.action,
        subject=row.subject,
        detail=row.detail,
    )
