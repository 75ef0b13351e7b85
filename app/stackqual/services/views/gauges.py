"""How much the service has to do, and how much it has done."""

from collections import Counter
from dataclasses import dataclass

from sqlalchemy import func, select
from sqlalchemy.exc import SQLAlchemyError

from stackqual.domain.errors import MachineFaultError
from stackqual.services.context import Context
from stackqual.services.views.paging import count
from stackqual.store.qualifications import SERVICE
from stackqual.store.tables import DeliveryRow, JobRow, PullRow, QualificationRow, RepositoryRow


@dataclass(frozen=True)
class Gauges:
    open_pulls: int
    unresolved_pulls: int
    qualifications: Counter[str]
    """Those not superseded, by verdict, or by state while they have none."""
    jobs: dict[str, int]
    runs_remaining: int
    deliveries: int


def check_database(context: Context) -> None:
    try:
        with context.database.read() as session:
            session.scalar(select(RepositoryRow.id).limit(1))
    except SQLAlchemyError as error:
        raise MachineFaultError("The database cannot be read.") from error


def gauges(context: Context) -> Gauges:
    row = QualificationRow
    standing = func.coalesce(row.verdict, row.state)
    current = select(standing, func.count()).where(row.run == SERVICE, ~row.superseded)
    pulls = select(PullRow.id).join(RepositoryRow).where(~RepositoryRow.local)
    jobs = select(JobRow.digest)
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
            runs_remaining=session.scalar(select(func.sum(JobRow.size - JobRow.done))) or 0,
            deliveries=count(session, select(DeliveryRow.id)),
        )
