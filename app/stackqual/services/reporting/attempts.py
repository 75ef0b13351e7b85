"""The record of one write: made before it, in case of a crash, and put right after it."""

import logging
import secrets
from datetime import timedelta

from sqlalchemy import update
from sqlalchemy.orm import Session

from stackqual.domain.records import digest
from stackqual.store import outbox
from stackqual.store.columns import now
from stackqual.store.outbox import COMMENT, Rank
from stackqual.store.tables.outbox import PauseRow, ReportRow

log = logging.getLogger(__name__)
_REFUSALS = (400, 403, 404, 409, 410, 413, 422, 451)
_IN_FLIGHT = timedelta(seconds=10)
"""GitHub ends any request that it has worked on for this long."""
_DOUBT = timedelta(minutes=2)


class Attempt:
    def __init__(self, session: Session, row: ReportRow, lease_seconds: float) -> None:
        assert row.wanted is not None
        self.id, self.repository_id, self.repo = row.id, row.repository_id, row.repository.name
        self.subject, self.name, self.report = row.subject, row.name, row.wanted
        self.remote_id = row.remote_id
        self.is_success = outbox.wants_success(row)
        self._before = row.sent, row.green, row.doubt_until
        self._write = outbox.spend(session)
        # A comment takes a search as well, and two senders would make two comments.
        lease = timedelta(seconds=lease_seconds * (2 if self.name == COMMENT else 1))
        self._lease = row.lease = secrets.token_hex(8)
        row.leased_until, row.writes = now() + lease, row.writes + 1
        self._assume_written(row)

    def succeeded(self, session: Session, remote_id: int | None) -> None:
        pause = session.get(PauseRow, self.repository_id)
        if pause and (pause.until <= now() or not pause.is_limit):
            session.delete(pause)
            if pause.failures > 1:  # The outage is over, so no withdrawal need sit out its wait.
                waiting = update(ReportRow).where(
                    ReportRow.repository_id == self.repository_id,
                    ReportRow.rank <= Rank.LATE_WITHDRAWAL,
                    ReportRow.tries > 0,
                )
                session.execute(waiting.values(retry_at=None))
        if row := self._release(session):
            row.remote_id, row.tries, row.retry_at = remote_id, 0, None
            doubt = row.doubt_until = self._before[2]
            if doubt and doubt > now() and not self.is_success:
                row.retry_at = doubt  # A success that got no answer may yet overtake this.
            else:
                row.sent, row.green = digest(self.report), self.is_success
            outbox.rank(row)

    def failed(self, session: Session, message: str, status: int | None, wait: float) -> None:
        refused = status in _REFUSALS and not wait
        if not refused:
            outbox.refund(session, self._write)
            self._pause(session, wait)
        if row := self._release(session):
            # The client repeats an edit, so its last answer says nothing of an earlier try.
            if status is not None and 400 <= status < 500 and self.remote_id is None:
                row.sent, row.green, row.doubt_until = self._before
                row.writes -= 1
            elif self.name == COMMENT:
                row.leased_until = now() + _IN_FLIGHT  # A search could be too early to find it.
            outbox.rank(row)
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
            row.green, row.doubt_until = True, now() + _DOUBT

    def _release(self, session: Session) -> ReportRow | None:
        """None if another sender took over. Which write came last is then unknown."""
        row = session.get_one(ReportRow, self.id, with_for_update=True)
        mine, row.lease = row.lease == self._lease, None
        if not mine:
            self._assume_written(row)
            outbox.rank(row)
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
    """It outgrows the repository's pause, so that one bad report cannot hold up the rest."""
    withdrawal = outbox.is_withdrawal(row)
    if refused:
        return timedelta(seconds=min(600 if withdrawal else 21_600, 15 * 4 ** min(row.tries, 6)))
    if withdrawal:  # At first the pause alone holds it, and it is the first to go afterwards.
        return timedelta(seconds=0 if row.tries < 4 else 2 * _backoff(row.tries, 30))
    return timedelta(seconds=2 * _backoff(row.tries, 150))
