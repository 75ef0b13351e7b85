"""Sends GitHub the difference between what it should show and what it was last told."""

import logging

from sqlalchemy.orm import Session

from stackqual.github import reports
from stackqual.github.errors import GitHubError
from stackqual.services.context import Context
from stackqual.services.events.backlog import record_all
from stackqual.services.reporting import targets
from stackqual.services.reporting.attempts import Attempt
from stackqual.services.reporting.wanted import Wanted, unreported
from stackqual.store import backlog, outbox
from stackqual.store.outbox import COMMENT, Rank

log = logging.getLogger(__name__)
_STEPS = 200
"""Then the task ends, and the sweep sends it again."""


def due(context: Context, session: Session) -> bool:
    return context.github is not None and bool(
        session.scalar(unreported().limit(1))
        or targets.have_moved(session)
        or session.scalar(outbox.sendable(session))
    )


def run(context: Context) -> None:
    """One write at a time, with a new look between any two, so that a withdrawal is next."""
    for _ in range(_STEPS):
        record_all(context)
        with context.database.read() as session:
            if not due(context, session):
                return
        with context.database.write() as session:
            attempt = _begin(context, session)
        if attempt:
            _send(context, attempt)


def _wanted(context: Context, session: Session) -> Wanted:
    assert context.github is not None
    return Wanted(session, context.settings.public_url, context.github.is_app)


def _begin(context: Context, session: Session) -> Attempt | None:
    wanted = _wanted(context, session)
    last = Rank.LATE_WITHDRAWAL if wanted.catch_up() else Rank.IDLE_NOTICE
    row = session.scalar(outbox.sendable(session, last).with_for_update(skip_locked=True))
    if row is None:
        return None
    if not outbox.is_withdrawal(row) and backlog.newest(session):
        return None  # A delivery came during the wait for the turn, and may outdate the report.
    if outbox.wants_success(row):
        planned = row.wanted
        wanted.commit(row.repository_id, row.subject)
        if row.wanted != planned:
            return None
    return Attempt(session, row, context.settings.lease_seconds)


def _send(context: Context, attempt: Attempt) -> None:
    remote_id, failure = None, None
    try:
        remote_id = _write(context, attempt)
    except GitHubError as error:
        failure = error
    except Exception as error:
        log.exception("A report to %s went wrong", attempt.repo)
        failure = GitHubError(repr(error))
    with context.database.write() as session:
        if failure:
            attempt.failed(session, str(failure), failure.status, failure.wait)
        else:
            attempt.succeeded(session, remote_id)
        if attempt.is_success:
            _wanted(context, session).commit(attempt.repository_id, attempt.subject)


def _write(context: Context, attempt: Attempt) -> int | None:
    github, repo, subject, report = context.github, attempt.repo, attempt.subject, attempt.report
    assert github is not None
    if attempt.name == COMMENT:
        return reports.put_comment(github, repo, int(subject[1:]), report, attempt.remote_id)
    if github.is_app:
        return reports.put_check_run(github, repo, subject, attempt.name, report, attempt.remote_id)
    reports.put_status(github, repo, subject, attempt.name, report)
    return None
