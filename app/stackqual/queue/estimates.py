"""Estimates of how long jobs will take, and of when the waiting jobs will start.

Every estimate comes from measurements. Without any, it is None.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from statistics import median
from typing import Literal

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.context import Context
from stackqual.core.jobs import JobSpec, WorkerNeeds, WorkerRole
from stackqual.core.text import counted, listed
from stackqual.db import qualifications
from stackqual.db.columns import database_now
from stackqual.db.tables import JobRow, NeededJobRow, PullRow, QualificationRow, TimingRow
from stackqual.queue import jobs, placement
from stackqual.queue.jobs import in_order
from stackqual.queue.placement import Offer, declines, why_no_worker
from stackqual.queue.workers import is_fleet

Basis = Literal["rate", "history", "overdue"]
Cause = Literal["turn", "retry", "overlap", "draining", "declined", "no_worker"]
"""Why a job has not started. ``turn`` means that other jobs are ahead, or no worker is free."""
_LEAST_SECONDS, _LEAST_RUNS = 2, 3
"""A rate is not trusted until it covers this many seconds and runs."""
_REMEMBERED = 5
"""How many qualifications an estimate looks back on."""
_RECIPES_TRIED = 4


@dataclass(frozen=True)
class FinishedJob:
    """A job that has finished. Its times are in seconds."""

    qualification: int
    purpose: str
    runs: int
    start: float
    end: float


@dataclass(frozen=True)
class UnfinishedJob:
    """A job that has not finished."""

    left: int
    done: int = 0
    """How many runs it has finished under its current lease."""
    elapsed: float | None = None
    """How many seconds it has been running, or None while it waits."""


@dataclass(frozen=True)
class Estimate:
    seconds: float | None = None
    basis: Basis | None = None


def step_estimate(jobs: Sequence[UnfinishedJob], earlier: Sequence[FinishedJob]) -> Estimate:
    """The time left for the jobs of one build or gate.

    If none of the jobs has started, the estimate leaves out the time that they will wait.
    """
    running = [(job, job.elapsed) for job in jobs if job.elapsed is not None]
    left = sum(job.left for job in jobs)
    measured = [(job.done, elapsed) for job, elapsed in running if elapsed >= _LEAST_SECONDS]
    if sum(done for done, _ in measured) >= _LEAST_RUNS:
        return Estimate(left / sum(done / elapsed for done, elapsed in measured), "rate")
    if not earlier:
        return Estimate()
    pace = median(
        sum(job.end - job.start for job in finished) / sum(job.runs for job in finished)
        for finished in _by_qualification(earlier)
    )
    each = [(job.left + job.done) * pace - elapsed for job, elapsed in running if job.left]
    if any(seconds < 0 for seconds in each):
        return Estimate(None, "overdue")
    waiting = sum(job.left for job in jobs if job.elapsed is None) * pace
    return Estimate(max([*each, (sum(each) + waiting) / max(1, len(running))]), "history")


def usual_seconds(purposes: Collection[str], earlier: Iterable[FinishedJob]) -> float | None:
    """How long these builds and gates usually take together.

    If they never ran in one qualification, it is the sum of their separate times.
    """
    runs = _by_qualification(job for job in earlier if job.purpose in purposes)
    if together := [group for group in runs if {job.purpose for job in group} == set(purposes)]:
        return median(map(_busy_seconds, together))
    finished = [job for group in runs for job in group]
    if {job.purpose for job in finished} != set(purposes):
        return None
    return sum(usual_seconds([purpose], finished) or 0 for purpose in purposes)


def total_seconds_left(
    running: Sequence[float | None], waiting: Sequence[float | None], to_come: float | None
) -> float | None:
    """The time left for a whole qualification.

    It is unknown while none of its steps is running, because it then depends on other pulls' jobs.
    """
    if not running or to_come is None or None in (*running, *waiting):
        return None
    return max(filter(None, running), default=0) + sum(filter(None, waiting)) + to_come


# How long earlier jobs took


def record_timing(session: Session, job: JobRow, runs: int, now: datetime) -> None:
    """Store a finished job's timing, under the first qualification that needed it."""
    query = (
        select(PullRow.repository_id, NeededJobRow.purpose, NeededJobRow.qualification_id)
        .select_from(NeededJobRow)
        .join(QualificationRow)
        .join(PullRow)
        .where(NeededJobRow.job == job.digest)
    )
    first = session.execute(query.order_by(NeededJobRow.qualification_id).limit(1)).first()
    if first and job.started_at:
        times = {"started_at": job.started_at, "ended_at": now}
        recipe = job.lane.partition("/")[0]
        session.add(TimingRow(**first._asdict(), recipe=recipe, runs=runs, **times))


def task_seconds(session: Session, qualification: int, job: JobSpec) -> dict[str, float]:
    """The seconds that each of the job's tasks took when its gate last ran them, on any tree."""
    needed = session.get(NeededJobRow, (qualification, job.digest))
    if needed is None:
        return {}
    repository = (
        select(PullRow.repository_id)
        .join(QualificationRow)
        .where(QualificationRow.id == qualification)
    )
    alike = (
        TimingRow.repository_id == repository.scalar_subquery(),
        TimingRow.purpose == needed.purpose,
    )
    newest = TimingRow.qualification_id.desc(), TimingRow.runs.desc()
    query = select(TimingRow.recipe).where(*alike).order_by(*newest).limit(_RECIPES_TRIED)
    keys = {task.key for task in job.tasks}
    for recipe in dict.fromkeys(session.scalars(query).all()):
        known = qualifications.observations(session, recipe, keys)
        if seconds := {key: known[key][min(known[key])].seconds for key in keys & known.keys()}:
            return seconds
    return {}


def recent_timings(
    session: Session, repository_id: int, purposes: Iterable[str]
) -> list[FinishedJob]:
    """The finished jobs of these builds and gates, in the repository's latest qualifications."""
    finished = []
    for purpose in purposes:
        alike = TimingRow.repository_id == repository_id, TimingRow.purpose == purpose
        qualification = TimingRow.qualification_id
        newest = (
            select(qualification)
            .where(*alike)
            .distinct()
            .order_by(qualification.desc())
            .limit(_REMEMBERED)
        )
        query = select(qualification, TimingRow.runs, TimingRow.started_at, TimingRow.ended_at)
        rows = session.execute(query.where(*alike, qualification.in_(newest.correlate(None))))
        finished += [
            FinishedJob(qualification_id, purpose, runs, start.timestamp(), end.timestamp())
            for qualification_id, runs, start, end in rows
        ]
    return finished


# The jobs that wait


@dataclass(frozen=True)
class QueuePosition:
    job: JobRow
    position: int
    """The position in the queue, where 1 is next."""
    cause: Cause
    lack: str = ""
    """Why the workers declined the job."""

    def why(self, *, discreet: bool = False) -> str:
        """The cause as a sentence.

        ``discreet`` leaves out details that come from a private policy.
        """
        match self.cause:
            case "turn" if self.position == 1 and self.job.alone:
                return "Next, when it can have a worker to itself."
            case "turn" if self.position == 1:
                return "Next, when a worker is free."
            case "turn":
                return f"Behind {counted(self.position - 1, 'job')}."
            case "retry" if self.job.outage_since:
                return "Waiting to retry: the service or a store could not be reached."
            case "retry":
                return "Waiting to retry after a machine fault."
            case "overlap":
                return "A running job may produce the same results."
            case "draining":
                return "Every worker that could take it is draining."
            case "declined" if not discreet:
                return f"{self.lack[0].upper()}{self.lack[1:].rstrip('.')}."
        if (needs := self.job.needs).labels and not discreet:
            which = "sandboxed worker" if needs.sandbox else "worker"
            return f"No {which} with the label {listed(needs.labels)} is answering."
        return f"No {'sandboxed ' * needs.sandbox}worker that could take it is answering."


def queue_positions(context: Context, session: Session, run: str) -> list[QueuePosition]:
    """The waiting jobs in the order in which they would start.

    Jobs that cannot start now come last.
    """
    now, fleet = database_now(session), is_fleet(context, run)
    idle = {job.digest: job for job in session.scalars(select(JobRow).where(JobRow.running == 0))}
    busy = set(session.scalars(select(JobRow.lane).where(JobRow.running > 0)))
    answering = placement.answering(session, run)
    offers = placement.offers(
        session, answering, WorkerRole.WORKER if fleet else WorkerRole.EMBEDDED, now
    )
    offers += [Offer("", WorkerRole.SERVICE, ())] if fleet else []
    draining = {row.name for row in answering if row.draining}
    unserved = {
        needs: _unserved(needs, offers, draining) for needs in {j.needs for j in idle.values()}
    }
    causes = {d: unserved[job.needs] or _cause(job, busy, now) for d, job in idle.items()}
    rows = session.execute(jobs.needed_jobs_query().where(JobRow.running == 0), {"run": run})
    waiting, served = list(map(jobs.candidate_of, rows)), jobs.served(session)
    ordered = [
        idle[one.job]
        for ready in (True, False)
        for one in in_order((c for c in waiting if (causes[c.job] == "turn") == ready), served, now)
    ]
    return [
        QueuePosition(
            job, position, cause, why_no_worker(job.needs, offers) if cause == "declined" else ""
        )
        for position, job in enumerate(ordered, 1)
        for cause in [causes[job.digest]]
    ]


def _by_qualification(finished: Iterable[FinishedJob]) -> list[list[FinishedJob]]:
    grouped = defaultdict(list)
    for job in finished:
        grouped[job.qualification].append(job)
    return list(grouped.values())


def _busy_seconds(finished: Iterable[FinishedJob]) -> float:
    """The time during which at least one of the jobs was running."""
    total, reached = 0.0, float("-inf")
    for job in sorted(finished, key=lambda job: job.start):
        total += max(0, job.end - max(job.start, reached))
        reached = max(reached, job.end)
    return total


def _unserved(needs: WorkerNeeds, offers: list[Offer], draining: set[str]) -> Cause | None:
    able = {offer.name for offer in offers if offer.fits(needs)}
    if not able:
        return "declined" if declines(needs, offers) else "no_worker"
    return "draining" if able <= draining else None


def _cause(job: JobRow, busy_lanes: set[str], now: datetime) -> Cause:
    if job.lane in busy_lanes:
        return "overlap"
    return "retry" if job.not_before > now else "turn"
