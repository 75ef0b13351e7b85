"""How much the service has to do, and how much it has done."""

from collections import Counter
from dataclasses import dataclass

from sqlalchemy import func, select
from sqlalchemy.exc import SQLAlchemyError

from stackqual.domain.errors import MachineFaultError
from stackqual.services.context import Context
from stackqual.services.views.paging import count
from stackqual.store.qualifications import SERVICE
from stackqual.store.tables import (
    DeliveryRow,
    JobRow,
    PullRow,
    QualificationRow,
    RepositoryRow,
    WantRow,
)


@dataclass(frozen=True)
class Gauges:
    open_pulls: int
    unresolved_pulls: int
    qualifications: Counter[str]
    """Those not superseded, by verdict, or by state while they have none."""
    jobs: dict[str, int]
    runs_remaining: int
    deliveries: int | None
    """None unless every registered repository is counted, since a delivery may be of any."""


def check_database(context: Context) -> None:
    try:
        with context.database.read() as session:
            session.scalar(select(RepositoryRow.id).limit(1))
    except SQLAlchemyError as error:
        raise MachineFaultError("The database cannot be read.") from error


def gauges(context: Context, readable: list[int]) -> Gauges:
    row = QualificationRow
    standing = func.coalesce(row.verdict, row.state)
    shown = PullRow.repository_id.in_(readable)
    current = select(standing, func.count()).join_from(row, PullRow)
    current = current.where(shown, row.run == SERVICE, ~row.superseded)
    pulls = select(PullRow.id).join(RepositoryRow).where(shown, ~RepositoryRow.local)
    wanted = JobRow.digest.in_(select(WantRow.job).join(row).join(PullRow).where(shown))
    jobs = select(JobRow.digest).where(wanted)
    remaining = select(func.sum(JobRow.size - JobRow.done)).where(wanted)
    hidden = select(RepositoryRow.id).where(~RepositoryRow.local, RepositoryRow.id.not_in(readable))
    with context.database.read() as session:
        standings = session.execute(current.group_by(standing))
        return Gauges(
            qualifications=Counter(dict(standings.all())),
            open_pulls=count(session, pulls.where(PullRow.state == "open")),
            unresolved_pulls=count(session, pulls.where(PullRow.stale > 0)),
            jobs={
                "waiting": count(session, jobs.where(JobRow.lease.is_(None))),
                "running": count(session, jobs.where(JobRow.lease.is_not(None))),
            },
            runs_remaining=session.scalar(remaining) or 0,
            deliveries=None if count(session, hidden) else count(session, select(DeliveryRow.id)),
        )
