"""Which report goes to GitHub next, and how many may."""

from datetime import timedelta
from enum import IntEnum

from sqlalchemy import Select, delete, exists, func, or_, select
from sqlalchemy.orm import Session

from stackqual.domain.checks import Report
from stackqual.domain.records import digest
from stackqual.store.columns import now
from stackqual.store.tables.outbox import PauseRow, ReportRow, WriteRow

COMMENT = "comment"


class Rank(IntEnum):
    WITHDRAWAL = 0
    """Of a success on the head of an open pull."""
    LATE_WITHDRAWAL = 1
    """Of one on a commit that no open pull has."""
    MERGE_GROUP = 2
    VERDICT = 3
    COMMENT = 4
    NOTICE = 5
    """That there is no verdict yet, which a missing check says as well."""
    IDLE_VERDICT = 6
    IDLE_COMMENT = 7
    IDLE_NOTICE = 8


# Writes in the last minute and hour below which each rank, and all before it, may go. GitHub
# allows 80 and 500; what the later ranks leave is kept for the earlier ones.
_BUDGETS = {Rank.IDLE_NOTICE: (40, 250), Rank.NOTICE: (55, 350), Rank.COMMENT: (70, 450)}
_MINUTE, _HOUR = timedelta(minutes=1), timedelta(hours=1)


def find(session: Session, repository_id: int, subject: str, name: str) -> ReportRow | None:
    query = select(ReportRow).filter_by(repository_id=repository_id, subject=subject, name=name)
    return session.scalar(query)


def add(session: Session, repository_id: int, subject: str, name: str) -> ReportRow:
    row = ReportRow(repository_id=repository_id, subject=subject, name=name, urgency=Rank.NOTICE)
    session.add(row)
    session.flush()
    return row


def wants_success(row: ReportRow) -> bool:
    """Of a check. A comment lets nothing merge."""
    return row.wanted is not None and row.wanted.green and row.name != COMMENT


def is_withdrawal(row: ReportRow) -> bool:
    return row.rank is not None and row.rank <= Rank.LATE_WITHDRAWAL


def want(row: ReportRow, report: Report | None, urgency: Rank, *, live: bool = True) -> None:
    if report != row.wanted:
        if wants_success(row):
            row.leased_until = None  # A withdrawal does not wait for a sender that may be dead.
        row.wanted, row.wanted_at, row.tries, row.retry_at = report, now(), 0, None
    row.urgency, row.live = urgency, live
    rank(row)


def rank(row: ReportRow) -> None:
    if row.wanted is None or row.sent == digest(row.wanted):
        row.rank = None
    elif row.green and not row.wanted.green:
        row.rank = Rank.WITHDRAWAL if row.live else Rank.LATE_WITHDRAWAL
    else:
        row.rank = row.urgency


def sendable(session: Session, last: Rank = Rank.IDLE_NOTICE) -> Select[ReportRow]:
    """The first report that may go now, of a rank no later than ``last``."""
    row, moment = ReportRow, now()
    paused = exists().where(
        PauseRow.repository_id == row.repository_id,
        PauseRow.until > moment,
        or_(PauseRow.is_limit, row.rank > Rank.LATE_WITHDRAWAL, row.tries > 0),
    )
    return (
        select(row)
        .where(
            row.rank <= min(last, _affordable(session)),
            or_(row.retry_at.is_(None), row.retry_at <= moment),
            or_(row.leased_until.is_(None), row.leased_until <= moment),
            ~paused,
        )
        .order_by(row.rank, row.wanted_at, row.id)
        .limit(1)
    )


def spend(session: Session) -> int:
    session.execute(delete(WriteRow).where(WriteRow.at < now() - _HOUR))
    write = WriteRow(at=now())
    session.add(write)
    session.flush()
    return write.id


def refund(session: Session, write: int) -> None:
    session.execute(delete(WriteRow).filter_by(id=write))


def _affordable(session: Session) -> Rank:
    counts = [func.count().filter(WriteRow.at > now() - span) for span in (_MINUTE, _HOUR)]
    minute, hour = session.execute(select(counts[0], counts[1])).one()
    within = (rank for rank, most in _BUDGETS.items() if minute < most[0] and hour < most[1])
    return next(within, Rank.LATE_WITHDRAWAL)
