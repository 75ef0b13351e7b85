"""The jobs that wait: in what order they would start, and why they have not."""

import json
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from stackqual.domain.wording import counted, listed
from stackqual.store import workers
from stackqual.store.columns import now
from stackqual.store.tables import JobRow, WantRow
from stackqual.store.tables.workers import WorkerRow

Cause = Literal["turn", "retry", "overlap", "draining", "no_worker"]


@dataclass(frozen=True)
class Place:
    job: JobRow
    position: int
    """1 is next."""
    cause: Cause

    def why(self, *, discreet: bool = False) -> str:
        """``discreet`` leaves out what a private policy says."""
        match self.cause:
            case "turn" if self.position == 1:
                return "Next, when a worker is free."
            case "turn":
                return f"Behind {counted(self.position - 1, 'job')}."
            case "retry":
                return "Pausing before another try, after a fault of the machine."
            case "overlap":
                return "A running job may produce the same results."
            case "draining":
                return "Every worker that could take it is draining."
        if (labels := json.loads(self.job.labels)) and not discreet:
            return f"No worker with the label {listed(labels)} is answering."
        return "No worker that could take it is answering."


def places(session: Session, run: str) -> list[Place]:
    """As ``jobs.waiting`` picks them, and then those that it would pass over."""
    wanted = select(WantRow.job, func.min(WantRow.priority).label("priority")).filter_by(run=run)
    best = wanted.group_by(WantRow.job).subquery()
    query = select(JobRow).join(best, best.c.job == JobRow.digest).where(JobRow.lease.is_(None))
    rows = session.scalars(query.order_by(best.c.priority, JobRow.not_before, JobRow.digest)).all()
    busy = set(session.scalars(select(JobRow.lane).where(JobRow.lease.is_not(None))))
    there = workers.answering(session, run)
    causes = [(job, _cause(job, busy, there)) for job in rows]
    causes.sort(key=lambda pair: pair[1] != "turn")
    return [Place(job, position, cause) for position, (job, cause) in enumerate(causes, 1)]


def _cause(job: JobRow, busy_lanes: set[str], there: list[WorkerRow]) -> Cause:
    needed = set(json.loads(job.labels))
    able = [worker for worker in there if needed.issubset(worker.labels)]
    if not able:
        return "no_worker"
    if all(worker.draining for worker in able):
        return "draining"
    if job.lane in busy_lanes:
        return "overlap"
    return "retry" if job.not_before > now() else "turn"
