"""What the service is doing and has done: its metrics, workers, job queue and audit log."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from math import ceil
from typing import Literal

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from stackqual.admin.access import Access
from stackqual.context import Context
from stackqual.core.records import Record
from stackqual.db import repositories
from stackqual.db.columns import database_now
from stackqual.db.paging import Page, Window, count
from stackqual.db.qualifications import SERVICE
from stackqual.db.tables import (
    AuditRow,
    DeliveryRow,
    JobRow,
    LeaseRow,
    NeededJobRow,
    PullRow,
    QualificationRow,
    RepositoryRow,
    WorkerRow,
)
from stackqual.qualifications.progress import tail_of, work_of
from stackqual.queue import estimates, placement
from stackqual.queue.workers import seconds_since_sweep

JobState = Literal["running", "waiting"]
_MOST_PULLS = 5


@dataclass(frozen=True)
class ServiceGauges:
    """The metrics of the whole service, which cannot be split by repository."""

    deliveries: int
    workers: dict[str, int]
    slots: int
    labels: Counter[str]
    leases: dict[str, int]
    sweep_age: float | None


@dataclass(frozen=True)
class Gauges:
    """The metrics of the repositories that one caller can read."""

    open_pulls: int
    unresolved_pulls: int
    qualifications: Counter[str]
    """The qualifications that are not superseded, by verdict, or by state if they have none."""
    jobs: dict[str, int]
    runs_remaining: int
    queue_age: float
    service: ServiceGauges | None
    """None unless the caller can read every registered repository."""


class WorkerMachine(Record):
    host: str
    labels: tuple[str, ...]
    sandboxed: bool
    version: str


class Worker(Record):
    name: str
    state: Literal["idle", "busy", "draining", "silent"]
    draining: bool
    """Whether the worker is finishing its current jobs and claiming no more."""
    local: bool
    """Whether the worker belongs to one run of ``stackqual check``, and not to the service."""
    slots: int
    jobs: int
    started_at: datetime
    last_seen_at: datetime
    machine: WorkerMachine | None
    """Null unless the caller is the operator."""


class JobQualification(Record):
    pull: str
    qualification: int


class JobDetail(Record):
    digest: str
    purpose: str
    wanted_by: tuple[JobQualification, ...]
    """The first five of the qualifications that need the job."""
    wanted_by_count: int
    labels: tuple[str, ...]
    done: int
    size: int
    tries: int
    seconds_left: int | None
    tail: str | None


class Job(Record):
    state: JobState
    workers: tuple[str, ...]
    """The workers that are running the job."""
    started_at: datetime | None
    position: int | None = None
    """The job's position among the waiting jobs, where 1 is next."""
    cause: estimates.Cause | None = None
    message: str | None = None
    """Why the job is waiting, as a sentence."""
    detail: JobDetail | None
    """Null unless the job is needed by a qualification that the caller can read."""


class AuditEntry(Record):
    id: int
    created_at: datetime
    by: str
    """Who acted: a GitHub login, ``token:NAME``, ``operator`` or ``github``."""
    action: str
    subject: str
    """What was acted on: a pull, a repository, a token's name, or whoever signed in or out."""
    detail: str


def gauges(context: Context, readable: list[int]) -> Gauges:
    row = QualificationRow
    status = func.coalesce(row.verdict, row.state)
    shown = PullRow.repository_id.in_(readable)
    current = select(status, func.count()).join_from(row, PullRow)
    current = current.where(shown, row.run == SERVICE, ~row.superseded)
    pulls = select(PullRow.id).join(RepositoryRow).where(shown, ~RepositoryRow.local)
    is_needed = JobRow.digest.in_(select(NeededJobRow.job).join(row).join(PullRow).where(shown))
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
        waiting, running, remaining, oldest = session.execute(queue.where(is_needed)).one()
        statuses = session.execute(current.group_by(status))
        return Gauges(
            qualifications=Counter(dict(statuses.all())),
            open_pulls=count(session, pulls.where(PullRow.state == "open")),
            unresolved_pulls=count(session, pulls.where(PullRow.stale > 0)),
            jobs={"waiting": waiting, "running": running},
            runs_remaining=int(remaining or 0),
            queue_age=max(0, (moment - (oldest or moment)).total_seconds()),
            service=None if count(session, hidden) else _service_gauges(session, moment),
        )


def list_workers(access: Access, window: Window) -> Page[Worker]:
    """Lists the workers, starting with those of the service."""
    # Only the operator sees a machine's details, since they would help an attacker.
    is_operator = access.caller.runs_the_service
    query = select(WorkerRow).order_by(WorkerRow.run, WorkerRow.started_at, WorkerRow.name)
    with access.context.database.read() as session:
        jobs_of = Counter(session.scalars(select(LeaseRow.holder)))
        rows = session.scalars(window.cut(query)).all()
        found = [_worker(row, jobs_of[row.name], is_operator) for row in rows]
        return window.page_of(found, count(session, query))


def list_jobs(access: Access, state: JobState | None, window: Window) -> Page[Job]:
    """Lists the running jobs, oldest first, and then the service's waiting jobs in order."""
    readable = access.readable()
    with access.context.database.read() as session:
        listed: list[tuple[JobRow, estimates.QueuePosition | None]] = []
        if state != "waiting":
            running = (
                select(JobRow).where(JobRow.running > 0).order_by(JobRow.started_at, JobRow.digest)
            )
            listed += [(row, None) for row in session.scalars(running)]
        if state != "running":
            listed += [
                (place.job, place)
                for place in estimates.queue_positions(access.context, session, SERVICE)
            ]
        shown = window.part(listed)
        details = _details(session, [row for row, _ in shown], readable)
        found = [_job(row, place, details.get(row.digest)) for row, place in shown]
        return window.page_of(found, len(listed))


def list_audit_entries(context: Context, repo: str | None, window: Window) -> Page[AuditEntry]:
    """Lists a repository's audit log, newest first. Without ``repo``, it lists every entry."""
    query = select(AuditRow)
    with context.database.read() as session:
        if repo is not None:
            query = query.filter_by(repo=repositories.registered(session, repo).key)
        rows = session.scalars(window.cut(query.order_by(AuditRow.id.desc())))
        found = [
            AuditEntry(
                id=row.id,
                created_at=row.at,
                by=row.actor,
                action=row.action,
                subject=row.subject,
                detail=row.detail,
            )
            for row in rows
        ]
        return window.page_of(found, count(session, query))


def _service_gauges(session: Session, moment: datetime) -> ServiceGauges:
    alive = [worker for worker in placement.answering(session, SERVICE) if worker.slots]
    working = [worker for worker in alive if not worker.draining]
    known = count(session, select(WorkerRow.name).filter_by(run=SERVICE).where(WorkerRow.slots > 0))
    leases = select(LeaseRow.token)
    return ServiceGauges(
        deliveries=count(session, select(DeliveryRow.id)),
        workers={
            "active": len(working),
            "draining": len(alive) - len(working),
            "silent": known - len(alive),
        },
        slots=sum(worker.slots for worker in working),
        labels=Counter(label for worker in working for label in worker.labels),
        leases={
            "held": count(session, leases.where(LeaseRow.expires_at >= moment)),
            "expired": count(session, leases.where(LeaseRow.expires_at < moment)),
        },
        sweep_age=seconds_since_sweep(session),
    )


def _worker(row: WorkerRow, jobs: int, is_operator: bool) -> Worker:
    machine = WorkerMachine.model_validate(row, from_attributes=True)
    working: Literal["busy", "idle"] = "busy" if jobs else "idle"
    return Worker(
        name=row.name,
        state="silent" if placement.is_silent(row) else "draining" if row.draining else working,
        draining=row.draining,
        local=row.run != SERVICE,
        slots=row.slots,
        jobs=jobs,
        started_at=row.started_at,
        last_seen_at=row.last_seen,
        machine=machine if is_operator else None,
    )


def _job(row: JobRow, place: estimates.QueuePosition | None, detail: JobDetail | None) -> Job:
    return Job(
        state="waiting" if place else "running",
        workers=tuple(lease.holder for lease in row.leases) if row.running else (),
        started_at=row.started_at,
        position=place.position if place else None,
        cause=place.cause if place else None,
        message=place.why(discreet=detail is None) if place else None,
        detail=detail,
    )


def _details(session: Session, rows: Sequence[JobRow], readable: list[int]) -> dict[str, JobDetail]:
    query = (
        select(NeededJobRow, RepositoryRow.id, RepositoryRow.name + PullRow.key)
        .select_from(NeededJobRow)
        .join(QualificationRow)
        .join(PullRow)
        .join(RepositoryRow)
        .where(NeededJobRow.job.in_([row.digest for row in rows]), RepositoryRow.id.in_(readable))
        .order_by(NeededJobRow.priority, NeededJobRow.qualification_id)
    )
    needed_by, first = defaultdict(list), dict[str, tuple[int, str]]()
    for need, repository, pull in session.execute(query):
        needed_by[need.job].append(JobQualification(pull=pull, qualification=need.qualification_id))
        first.setdefault(need.job, (repository, need.purpose))
    details = {}
    for row in (row for row in rows if row.digest in first):
        (repository, purpose), seconds = first[row.digest], None
        if row.running:
            earlier = estimates.recent_timings(session, repository, [purpose])
            seconds = estimates.step_estimate([work_of(row)], earlier).seconds
        details[row.digest] = JobDetail(
            digest=row.digest,
            purpose=purpose,
            wanted_by=tuple(needed_by[row.digest][:_MOST_PULLS]),
            wanted_by_count=len(needed_by[row.digest]),
            labels=json.loads(row.labels),
            done=row.done,
            size=row.size,
            tries=row.tries,
            seconds_left=None if seconds is None else ceil(seconds),
            tail=tail_of(row) if row.running else None,
        )
    return details
