"""Reads each repository from GitHub now and then, so that no delivery is needed or trusted last."""

import logging
from datetime import timedelta

from sqlalchemy import Select, or_, select, update
from sqlalchemy.orm import Session

from stackqual.domain.records import digest
from stackqual.github.errors import GitHubError
from stackqual.github.payloads import RepositoryDetails
from stackqual.services.context import Context, TaskName
from stackqual.services.events import polling, visibility
from stackqual.services.events.reading import Reader
from stackqual.services.judging.policies import read_policy
from stackqual.services.retries import log_failure, pause_after
from stackqual.store import polls
from stackqual.store.columns import now
from stackqual.store.database import DatabaseFaultError
from stackqual.store.tables import PullRow, RepositoryRow
from stackqual.store.tables.intake import PollRow

log = logging.getLogger(__name__)


def due(context: Context, session: Session) -> bool:
    return session.scalar(_waiting().limit(1)) is not None


def run(context: Context) -> None:
    with context.database.read() as session:
        waiting = list(session.scalars(_waiting()))
    for id in waiting:
        try:
            reconcile(context, id, everything=False)
        except DatabaseFaultError:
            raise
        except Exception as error:
            _back_off(context, id, error)


def reconcile(context: Context, repository_id: int, *, everything: bool = True) -> None:
    """Without ``everything``, that is read only if its time has come."""
    period = timedelta(seconds=context.settings.poll_seconds)
    with context.database.write() as session:
        poll = polls.of(session, repository_id)
        if everything := everything or poll.round_at <= now():
            poll.round_at = now() + period  # Other processes leave it alone meanwhile.
        poll.look_at = None
        _follow_policy(session, poll)
    reader = Reader(context, _read_repository(context, poll))
    if everything:
        polling.read_everything(reader, poll)
    else:
        polling.look(reader)
    with context.database.write() as session:
        poll = polls.of(session, repository_id)
        poll.tries, poll.problem, poll.paused_until = 0, None, None
        if everything:
            poll.finished_at, poll.round_at = now(), now() + period
    context.send(TaskName.REFRESH)


def _waiting() -> Select[int]:
    ripe = or_(PollRow.round_at.is_(None), PollRow.round_at <= now(), PollRow.look_at <= now())
    free = or_(PollRow.paused_until.is_(None), PollRow.paused_until <= now())
    return select(RepositoryRow.id).outerjoin(PollRow).where(~RepositoryRow.local, ripe, free)


def _read_repository(context: Context, poll: PollRow) -> RepositoryRow:
    assert context.github is not None
    with context.database.read() as session:
        name = session.get_one(RepositoryRow, poll.repository_id).name
    answer = context.github.find(name)
    details = RepositoryDetails.model_validate(answer) if answer else None
    with context.database.write() as session:
        row = session.get_one(RepositoryRow, poll.repository_id)
        # GitHub hides a repository that has turned private from those who may not read it.
        visibility.record_read(session, row, details is None or details.private, poll.said_private)
        if details and details.default_branch != row.default_branch:
            row.default_branch = details.default_branch
            _resolve_anew(session, row.id)
    if details is None:
        raise GitHubError(f"GitHub shows no repository {name} to these credentials.", 404)
    return row


def _follow_policy(session: Session, poll: PollRow) -> None:
    """No push tells of an edit of the operator's file."""
    path = session.get_one(RepositoryRow, poll.repository_id).policy_path
    seen = digest(read_policy(path)) if path else None
    if seen != poll.policy_digest:
        poll.policy_digest = seen
        _resolve_anew(session, poll.repository_id)


def _resolve_anew(session: Session, repository_id: int) -> None:
    affected = update(PullRow).filter_by(repository_id=repository_id, state="open")
    session.execute(affected.values(stale=PullRow.stale + 1, tries=0, retry_at=None))


def _back_off(context: Context, repository_id: int, error: Exception) -> None:
    with context.database.write() as session:
        poll = polls.of(session, repository_id)
        if poll.problem != str(error):
            name = session.get_one(RepositoryRow, repository_id).name
            log_failure(log, f"{name} cannot be read", error)
        poll.round_at, poll.paused_until = now(), now() + pause_after(error, poll.tries)
        poll.tries, poll.problem = poll.tries + 1, str(error)
