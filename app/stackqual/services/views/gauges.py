"""How much the service has to do, and how much it has done."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from stackqual.services.context import Context
from stackqual.services.fleet.pulses import seconds_since_sweep
from stackqual.services.views.paging import count
from stackqual.store import workers
from stackqual.store.columns import database_now
from stackqual.store.qualifications import SERVICE
from stackqual.store.tables import (
    DeliveryRow,
    JobRow,
    LeaseRow,
    PullRow,
    QualificationRow,
    RepositoryRow,
    WantRow,
)
from stackqual.store.tables.workers import WorkerRow


@dataclass(frozen=True)
class ServiceGauges:
    deliveries: int
    workers: dict[str, int]
    slots: int
    labels: Counter[str]
    leases: dict[str, int]
    sweep_age: float | None


@dataclass(frozen=True)
class Gauges:
    open_pulls: int
    unresolved_pulls: int
    qualifications: Counter[str]
    """Those not superseded, by verdict, or by state while they have none."""
    jobs: dict[str, int]
    runs_remaining: int
    queue_age: float
    service: ServiceGauges | None
    """None unless every registered repository is counted, since these may be of any."""


def gauges(context: Context, readable: list[int]) -> Gauges:
    row = QualificationRow
    standing = func.coalesce(row.verdict, row.state)
    shown = PullRow.repository_id.in_(readable)
    current = select(standing, func.count()).join_from(row, PullRow)
    current = current.where(shown, row.run == SERVICE, ~row.superseded)
    pulls = select(PullRow.id).join(RepositoryRow).where(shown, ~RepositoryRow.local)
    wanted = JobRow.digest.in_(select(WantRow.job).join(row).join(PullRow).where(shown))
    waits = JobRow.started_at.is_(None)
    queue = select(
        func.count().filter(waits),
        func.count().filter(~waits),
        func.sum(JobRow.size - JobRow.done),
        func.min(JobRow.not_before).filter(waits),
    )
    hidden = select(RepositoryRow.id).where(~RepositoryRow.local, RepositoryRow.id.not_in(readable))
    with context.database.read() as session:
        moment = database_now(session)
        waiting, running, remaining, oldest = session.execute(queue.where(wanted)).one()
        standings = session.execute(current.group_by(standing))
        return Gauges(
            qualifications=Counter(dict(standings.all())),
            open_pulls=count(session, pulls.where(PullRow.state == "open")),
            unresolved_pulls=count(session, pulls.where(PullRow.stale > 0)),
            jobs={"waiting": waiting, "running": running},
            runs_remaining=int(remaining or 0),
            queue_age=max(0, (moment - (oldest or moment)).total_seconds()),
            service=None if count(session, hidden) else _of_service(session, moment),
        )


def _of_service(session: Session, moment: datetime) -> ServiceGauges:
    answering = [worker for worker in workers.answering(session, SERVICE) if worker.slots]
    working = [worker for worker in answering if not worker.draining]
    known = count(session, select(WorkerRow.name).filter_by(run=SERVICE).where(WorkerRow.slots > 0))
    leases = select(LeaseRow.token)
    return ServiceGauges(
        deliveries=count(session, select(DeliveryRow.id)),
        workers={
            "active": len(working),
            "draining": len(answering) - len(working),
            "silent": known - len(answering),
        },
        slots=sum(worker.slots for worker in working),
        labels=Counter(label for worker in working for label in worker.labels),
        leases={
            "held": count(session, leases.where(LeaseRow.expires_at >= moment)),
            "expired": count(session, leases.where(LeaseRow.expires_at < moment)),
        },
        sweep_age=seconds_since_sweep(session),
    )
