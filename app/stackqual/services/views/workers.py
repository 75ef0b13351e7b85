"""Workers and the queue, as one caller may see them."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime
from math import ceil
from typing import Literal

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.domain import estimates
from stackqual.domain.records import Record
from stackqual.services.security.access import Access
from stackqual.services.views import queue
from stackqual.services.views.live import tail_of, work_of
from stackqual.services.views.paging import Page, Window, count
from stackqual.store import timings, workers
from stackqual.store.qualifications import SERVICE
from stackqual.store.tables import (
    JobRow,
    LeaseRow,
    PullRow,
    QualificationRow,
    RepositoryRow,
    WantRow,
)
from stackqual.store.tables.workers import WorkerRow

JobState = Literal["running", "waiting"]
_MOST_PULLS = 5


class Machine(Record):
    host: str
    labels: tuple[str, ...]
    sandboxed: bool
    version: str


class Worker(Record):
    name: str
    state: Literal["idle", "busy", "draining", "silent"]
    draining: bool
    """It finishes the jobs that it holds and claims no more."""
    local: bool
    """It works for one ``check``, and not for the service."""
    slots: int
    jobs: int
    started_at: datetime
    last_seen_at: datetime
    machine: Machine | None
    """For the operator only."""


class JobQualification(Record):
    pull: str
    qualification: int


class JobDetail(Record):
    digest: str
    purpose: str
    wanted_by: tuple[JobQualification, ...]
    """The first few."""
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
    """Those that are at it."""
    started_at: datetime | None
    position: int | None = None
    """Among those that wait; 1 is next."""
    cause: queue.Cause | None = None
    message: str | None = None
    """The cause of its waiting, as a sentence."""
    detail: JobDetail | None
    """Null unless a qualification that the caller can read wants it."""


def every(access: Access, window: Window) -> Page[Worker]:
    # What a machine is called, what it has and what it lacks would only help an attacker.
    trusted = access.caller.runs_the_service
    query = select(WorkerRow).order_by(WorkerRow.run, WorkerRow.started_at, WorkerRow.name)
    with access.context.database.read() as session:
        held = Counter(session.scalars(select(LeaseRow.holder)))
        rows = session.scalars(window.cut(query)).all()
        found = [_worker(row, held[row.name], trusted) for row in rows]
        return window.holding(found, count(session, query))


def queued(access: Access, state: JobState | None, window: Window) -> Page[Job]:
    """Those that run, oldest first, and then the service's that wait."""
    readable = access.readable()
    with access.context.database.read() as session:
        listed: list[tuple[JobRow, queue.Place | None]] = []
        if state != "waiting":
            running = (
                select(JobRow).where(JobRow.running > 0).order_by(JobRow.started_at, JobRow.digest)
            )
            listed += [(row, None) for row in session.scalars(running)]
        if state != "running":
            listed += [
                (place.job, place) for place in queue.places(access.context, session, SERVICE)
            ]
        shown = window.part(listed)
        details = _details(session, [row for row, _ in shown], readable)
        found = [_job(row, place, details.get(row.digest)) for row, place in shown]
        return window.holding(found, len(listed))


def _worker(row: WorkerRow, held: int, trusted: bool) -> Worker:
    machine = Machine.model_validate(row, from_attributes=True)
    working: Literal["busy", "idle"] = "busy" if held else "idle"
    return Worker(
        name=row.name,
        state="silent" if workers.is_silent(row) else "draining" if row.draining else working,
        draining=row.draining,
        local=row.run != SERVICE,
        slots=row.slots,
        jobs=held,
        started_at=row.started_at,
        last_seen_at=row.last_seen,
        machine=machine if trusted else None,
    )


def _job(row: JobRow, place: queue.Place | None, detail: JobDetail | None) -> Job:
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
        select(WantRow, RepositoryRow.id, RepositoryRow.name + PullRow.key)
        .select_from(WantRow)
        .join(QualificationRow)
        .join(PullRow)
        .join(RepositoryRow)
        .where(WantRow.job.in_([row.digest for row in rows]), RepositoryRow.id.in_(readable))
        .order_by(WantRow.priority, WantRow.qualification_id)
    )
    wanting, first = defaultdict(list), dict[str, tuple[int, str]]()
    for want, repository, pull in session.execute(query):
        wanting[want.job].append(JobQualification(pull=pull, qualification=want.qualification_id))
        first.setdefault(want.job, (repository, want.purpose))
    details = {}
    for row in (row for row in rows if row.digest in first):
        (repository, purpose), seconds = first[row.digest], None
        if row.running:
            earlier = timings.recent(session, repository, [purpose])
            seconds = estimates.of_step([work_of(row)], earlier).seconds
        details[row.digest] = JobDetail(
            digest=row.digest,
            purpose=purpose,
            wanted_by=tuple(wanting[row.digest][:_MOST_PULLS]),
            wanted_by_count=len(wanting[row.digest]),
            labels=json.loads(row.labels),
            done=row.done,
            size=row.size,
            tries=row.tries,
            seconds_left=None if seconds is None else ceil(seconds),
            tail=tail_of(row) if row.running else None,
        )
    return details
