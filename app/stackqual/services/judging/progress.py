"""How qualifications are getting on, for those who wait for them."""

from dataclasses import dataclass

from sqlalchemy.orm import Session

from stackqual.domain.document import Qualification
from stackqual.domain.reports import ItemReport
from stackqual.services.context import Context
from stackqual.services.judging.documents import document, pull_document
from stackqual.services.lookup import find_pull
from stackqual.store import jobs, qualifications
from stackqual.store.tables import QualificationRow


@dataclass(frozen=True)
class Progress:
    document: Qualification
    remaining: dict[str, int]
    """Runs still to come, by gate or build."""


def progress(context: Context, ids: list[int]) -> list[Progress]:
    """For a ``check``, which unlike the service does not wait for someone to make room."""
    if context.database.fault:
        raise context.database.fault
    with context.database.read() as session:
        rows = (session.get_one(QualificationRow, id) for id in ids)
        return [_progress(session, document(session, row)) for row in rows]


def pulls_progress(context: Context, repo: str, numbers: list[int]) -> list[Progress]:
    with context.database.read() as session:
        rows = (find_pull(session, repo, number) for number in numbers)
        return [_progress(session, pull_document(session, row)) for row in rows]


def gravest_items(context: Context, qualification: int, gate: str, most: int) -> list[ItemReport]:
    with context.database.read() as session:
        return qualifications.items(session, qualification, gate, limit=most)


def _progress(session: Session, document: Qualification) -> Progress:
    running = None if document.state.settled else document.id
    return Progress(document, jobs.remaining(session, running) if running else {})
