"""The queue of checks and comments to send to GitHub: their order, and the budget of writes.

A ``ReportRow`` is one check on one commit, or the comment on one pull. Its ``wanted`` is what
GitHub should show, and ``sent`` is the digest of what it was last sent. The row is queued, which
means that it has a ``rank``, while the two differ.
"""

from datetime import timedelta
from enum import IntEnum

from sqlalchemy import Select, delete, exists, func, or_, select
from sqlalchemy.orm import Session

from stackqual.core.checks import CheckReport
from stackqual.core.records import digest
from stackqual.db.columns import now
from stackqual.db.tables import PauseRow, ReportRow, WriteRow

COMMENT = "comment"
"""The name of the row for a pull's comment. The other rows have the name of their check."""


class Rank(IntEnum):
    """The order in which reports are sent. The idle ranks are for pulls that nobody waits for."""

    WITHDRAWAL = 0
    """Takes back a success on the head of an open pull."""
    LATE_WITHDRAWAL = 1
    """Takes back a success on a commit that is no open pull's head."""
    MERGE_GROUP = 2
    VERDICT = 3
    COMMENT = 4
    NOTICE = 5
    """Says that there is no verdict yet. It can wait, because a missing check blocks as well."""
    IDLE_VERDICT = 6
    IDLE_COMMENT = 7
    IDLE_NOTICE = 8


# A rank, and every rank before it, may be sent while the writes of the last minute and the last
# hour are below these numbers. GitHub allows 80 and 500, and the rest is saved for earlier ranks.
_BUDGETS = {Rank.IDLE_NOTICE: (40, 250), Rank.NOTICE: (55, 350), Rank.COMMENT: (70, 450)}
_MINUTE, _HOUR = timedelta(minutes=1), timedelta(hours=1)


def find_report(session: Session, repository_id: int, subject: str, name: str) -> ReportRow | None:
    """Return a report's row. ``subject`` is a check's commit, or the key of a comment's pull."""
    query = select(ReportRow).filter_by(repository_id=repository_id, subject=subject, name=name)
    return session.scalar(query)


def add_report(session: Session, repository_id: int, subject: str, name: str) -> ReportRow:
    row = ReportRow(repository_id=repository_id, subject=subject, name=name, urgency=Rank.NOTICE)
    session.add(row)
    session.flush()
    return row


def set_content(
    row: ReportRow, report: CheckReport | None, urgency: Rank, *, live: bool = True
) -> None:
    """Set what GitHub should show. ``live`` means that the row belongs to an open pull."""
    if report != row.wanted:
        if is_success(row):
            row.leased_until = None  # A withdrawal does not wait for a sender that may be dead.
        row.wanted, row.wanted_at, row.tries, row.retry_at = report, now(), 0, None
    row.urgency, row.live = urgency, live
    update_rank(row)


def update_rank(row: ReportRow) -> None:
    """Queue the row, or take it off the queue if GitHub already shows what it should."""
    if row.wanted is None or row.sent == digest(row.wanted):
        row.rank = None
    elif row.green and not row.wanted.green:
        row.rank = Rank.WITHDRAWAL if row.live else Rank.LATE_WITHDRAWAL
    else:
        row.rank = row.urgency


def is_success(row: ReportRow) -> bool:
    """Return whether sending the row could let a pull merge, which a comment never does."""
    return row.wanted is not None and row.wanted.green and row.name != COMMENT


def is_withdrawal(row: ReportRow) -> bool:
    return row.rank is not None and row.rank <= Rank.LATE_WITHDRAWAL


def next_sendable(session: Session, last: Rank = Rank.IDLE_NOTICE) -> Select[ReportRow]:
    """Select the first report that may be sent now, among the ranks up to ``last``."""
    row, moment = ReportRow, now()
    paused = exists().where(
        PauseRow.repository_id == row.repository_id,
        PauseRow.until > moment,
        or_(PauseRow.is_limit, row.rank > Rank.LATE_WITHDRAWAL, row.tries > 0),
    )
    return (
        select(row)
        .where(
            row.rank <= min(last, _last_affordable_rank(session)),
            or_(row.retry_at.is_(None), row.retry_at <= moment),
            or_(row.leased_until.is_(None), row.leased_until <= moment),
            ~paused,
        )
        .order_by(row.rank, row.wanted_at, row.id)
        .limit(1)
    )


def spend_write(session: Session) -> int:
    """Count one write against the budget, and return the id that ``refund_write`` takes."""
    session.execute(delete(WriteRow).where(WriteRow.at < now() - _HOUR))
    write = WriteRow(at=now())
    session.add(write)
    session.flush()
    return write.id


def refund_write(session: Session, write: int) -> None:
    session.execute(delete(WriteRow).filter_by(id=write))


def _last_affordable_rank(session: Session) -> Rank:
    counts = [func.count().filter(WriteRow.at > now() - span) for span in (_MINUTE, _HOUR)]
    minute, hour = session.execute(select(counts[0], counts[1])).one()
    within = (rank for rank, most in _BUDGETS.items() if minute < most[0] and hour < most[1])
    return next(within, Rank.LATE_WITHDRAWAL)
