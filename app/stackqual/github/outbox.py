"""Sends the queued checks and comments to GitHub, one write at a time.

A success that GitHub may be showing must never be forgotten, or it could not be withdrawn. Each
write is therefore recorded as made before it is sent, and corrected afterwards.
"""

import logging
import secrets
from datetime import timedelta

from sqlalchemy import update
from sqlalchemy.orm import Session

from stackqual.core.errors import GitHubError
from stackqual.core.records import digest
from stackqual.db import intake
from stackqual.db.columns import now
from stackqual.db.tables import PauseRow, ReportRow
from stackqual.github import report_queue, reports
from stackqual.github.context import ServiceContext
from stackqual.github.intake import process_backlog
from stackqual.github.report_queue import COMMENT, Rank
from stackqual.github.reporting import ReportPlanner, targets_have_changed, unreported

log = logging.getLogger(__name__)
STEPS_PER_TASK = 200
"""After this many steps the task ends, and the sweep starts it again."""
_REFUSALS = (400, 403, 404, 409, 410, 413, 422, 451)
_IN_FLIGHT = timedelta(seconds=10)
"""GitHub ends any request that it has worked on for this long."""
_LATE_ARRIVAL = timedelta(minutes=2)
"""How long a success that got no answer may still arrive at GitHub."""


def has_reports_to_send(context: ServiceContext, session: Session) -> bool:
    return context.github is not None and bool(
        session.scalar(unreported().limit(1))
        or targets_have_changed(session)
        or session.scalar(report_queue.next_sendable(session))
    )


def send_reports(context: ServiceContext) -> None:
    """Send reports, planning again before each write so that a withdrawal always goes next."""
    for _ in range(STEPS_PER_TASK):
        process_backlog(context)
        with context.database.read() as session:
            if not has_reports_to_send(context, session):
                return
        with context.database.write() as session:
            attempt = _begin(context, session)
        if attempt:
            _send(context, attempt)


def _planner(context: ServiceContext, session: Session) -> ReportPlanner:
    assert context.github is not None
    return ReportPlanner(session, context.settings.public_url, context.github.is_app)


def _begin(context: ServiceContext, session: Session) -> "_WriteAttempt | None":
    """Plan the changed pulls, and lease the next report to send.

    A success is planned again just before it is sent, in case it is no longer true.
    """
    planner = _planner(context, session)
    last = Rank.LATE_WITHDRAWAL if planner.plan_batch() else Rank.IDLE_NOTICE
    row = session.scalar(
        report_queue.next_sendable(session, last).with_for_update(skip_locked=True)
    )
    if row is None:
        return None
    if not report_queue.is_withdrawal(row) and intake.newest_delivery(session):
        return None  # A webhook came while this waited for the lock, and may outdate the report.
    if report_queue.is_success(row):
        planned = row.wanted
        planner.plan_commit(row.repository_id, row.subject)
        if row.wanted != planned:
            return None
    return _WriteAttempt(session, row, context.settings.lease_seconds)


def _send(context: ServiceContext, attempt: "_WriteAttempt") -> None:
    remote_id, failure = None, None
    try:
        remote_id = _write(context, attempt)
    except GitHubError as error:
        failure = error
    except Exception as error:
        log.exception("A report to %s could not be sent", attempt.repo)
        failure = GitHubError(repr(error))
    with context.database.write() as session:
        if failure:
            attempt.failed(session, str(failure), failure.status, failure.wait)
        else:
            attempt.succeeded(session, remote_id)
        if attempt.is_success:  # The pull may have changed while the success was on its way.
            _planner(context, session).plan_commit(attempt.repository_id, attempt.subject)


def _write(context: ServiceContext, attempt: "_WriteAttempt") -> int | None:
    github, repo, subject, report = context.github, attempt.repo, attempt.subject, attempt.report
    assert github is not None
    if attempt.name == COMMENT:
        return reports.put_comment(github, repo, int(subject[1:]), report, attempt.remote_id)
    if github.is_app:
        return reports.put_check_run(github, repo, subject, attempt.name, report, attempt.remote_id)
    reports.put_status(github, repo, subject, attempt.name, report)
    return None


class _WriteAttempt:
    """One write to GitHub. Creating it leases the row and records the write, in case of a crash."""

    def __init__(self, session: Session, row: ReportRow, lease_seconds: float) -> None:
        assert row.wanted is not None
        self.id, self.repository_id, self.repo = row.id, row.repository_id, row.repository.name
        self.subject, self.name, self.report = row.subject, row.name, row.wanted
        self.remote_id = row.remote_id
        self.is_success = report_queue.is_success(row)
        self._before = row.sent, row.green, row.doubt_until
        self._write = report_queue.spend_write(session)
        # A comment needs a search as well, and a second sender would post it twice.
        lease = timedelta(seconds=lease_seconds * (2 if self.name == COMMENT else 1))
        self._lease = row.lease = secrets.token_hex(8)
        row.leased_until, row.writes = now() + lease, row.writes + 1
        self._assume_written(row)

    def succeeded(self, session: Session, remote_id: int | None) -> None:
        pause = session.get(PauseRow, self.repository_id)
        if pause and (pause.until <= now() or not pause.is_limit):
            session.delete(pause)
            if pause.failures > 1:  # The outage is over, so withdrawals can be retried at once.
                waiting = update(ReportRow).where(
                    ReportRow.repository_id == self.repository_id,
                    ReportRow.rank <= Rank.LATE_WITHDRAWAL,
                    ReportRow.tries > 0,
                )
                session.execute(waiting.values(retry_at=None))
        if row := self._release(session):
            row.remote_id, row.tries, row.retry_at = remote_id, 0, None
            until = row.doubt_until = self._before[2]
            if until and until > now() and not self.is_success:
                row.retry_at = until  # A success that got no answer may still overwrite this.
            else:
                row.sent, row.green = digest(self.report), self.is_success
            report_queue.update_rank(row)

    def failed(self, session: Session, message: str, status: int | None, wait: float) -> None:
        refused = status in _REFUSALS and not wait
        if not refused:
            report_queue.refund_write(session, self._write)
            self._pause(session, wait)
        if row := self._release(session):
            # The client retries edits, so a refused edit may follow an attempt that succeeded.
            if status is not None and 400 <= status < 500 and self.remote_id is None:
                row.sent, row.green, row.doubt_until = self._before
                row.writes -= 1
            elif self.name == COMMENT:
                row.leased_until = now() + _IN_FLIGHT  # Let it arrive before a retry.
            report_queue.update_rank(row)
            if row.wanted == self.report:
                row.tries += 1
                row.retry_at = now() + _delay(row, refused)
        verb = "GitHub refused" if refused else "Will try again to send"
        log.warning("%s %s of %s %s: %s", verb, self.name, self.repo, self.subject, message)

    def _assume_written(self, row: ReportRow) -> None:
        row.sent = None
        if self.name != COMMENT:
            row.remote_id = None
        if self.is_success:
            row.green, row.doubt_until = True, now() + _LATE_ARRIVAL

    def _release(self, session: Session) -> ReportRow | None:
        """End the lease. Return None if another sender took over, as either write may be last."""
        row = session.get_one(ReportRow, self.id, with_for_update=True)
        mine, row.lease = row.lease == self._lease, None
        if not mine:
            self._assume_written(row)
            report_queue.update_rank(row)
            return None
        row.leased_until = None
        return row

    def _pause(self, session: Session, wait: float) -> None:
        pause = session.get(PauseRow, self.repository_id)
        failures = pause.failures + 1 if pause else 1
        until = now() + timedelta(seconds=max(wait, _backoff(failures, 30)))
        session.merge(
            PauseRow(
                repository_id=self.repository_id, failures=failures, until=until, is_limit=wait > 0
            )
        )


def _backoff(failures: int, longest: float) -> float:
    return min(longest, 0.25 * 2.0 ** min(failures, 20))


def _delay(row: ReportRow, refused: bool) -> timedelta:
    """Return the wait before a retry.

    It grows longer than the repository's pause, so that one bad report cannot block the rest.
    """
    withdrawal = report_queue.is_withdrawal(row)
    if refused:
        return timedelta(seconds=min(600 if withdrawal else 21_600, 15 * 4 ** min(row.tries, 6)))
    if withdrawal:  # At first a withdrawal waits only for the pause, and is sent right after it.
        return timedelta(seconds=0 if row.tries < 4 else 2 * _backoff(row.tries, 30))
    return timedelta(seconds=2 * _backoff(row.tries, 150))
