"""The heartbeats of workers and of the scheduler, and the jobs that no worker can take.

A job that no worker can take first waits. Then its qualification moves to the environment of a
worker that has the same tools in other versions, if there is one. Otherwise the qualification gets
the reason ``no_worker``, and resumes when a suitable worker appears.
"""

import os
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from importlib.metadata import version
from weakref import WeakKeyDictionary

from sqlalchemy import bindparam, delete, select
from sqlalchemy.orm import Session

from stackqual.context import Context, TaskName
from stackqual.core.errors import NotFoundError, StackqualError
from stackqual.core.facts import Fault, FingerprintRetry
from stackqual.core.jobs import WorkerNeeds, WorkerRole
from stackqual.core.reasons import Code
from stackqual.db import audit
from stackqual.db.columns import database_now
from stackqual.db.qualifications import SERVICE, new_token
from stackqual.db.tables import (
    FaultRow,
    HeartbeatRow,
    JobRow,
    NeededJobRow,
    QualificationRow,
    WorkerRow,
)
from stackqual.queue import jobs, placement
from stackqual.queue.placement import Offer, declines, why_no_worker

_MOST_FINGERPRINT_RETRIES = 8
"""Without this limit, a fingerprint that differs each time would keep a qualification running."""
_IDLE = (
    JobRow.running == 0,
    JobRow.digest.in_(select(NeededJobRow.job).where(NeededJobRow.run == bindparam("run"))),
)
_WAITING = select(JobRow.needs, JobRow.unserved_since).where(*_IDLE).distinct()
_ABANDONED = select(FaultRow.needs).where(FaultRow.needs.is_not(None)).distinct()
SILENT_SECONDS = 60
_HEARTBEAT_SECONDS = 5
_SWEEP = "sweep"
_MARKER_FILE = "scheduler"
"""A file in the home folder, written at each heartbeat, that names the scheduler's blob store."""
_last_heartbeat: WeakKeyDictionary[Context, float] = WeakKeyDictionary()


@dataclass(frozen=True)
class WorkerIdentity:
    """What a worker reports about itself."""

    name: str
    run: str
    host: str
    labels: list[str]
    slots: int
    sandboxed: bool
    version: str
    repo: str | None = None


def is_fleet(context: Context, run: str) -> bool:
    return run == SERVICE and context.settings.broker_url is not None


def worker_heartbeat(context: Context, worker: WorkerIdentity, *, draining: bool = False) -> None:
    """Record a worker's heartbeat.

    Only the worker adds its row, and a heartbeat never ends a drain.
    """
    with context.database.write(write_lock=False) as session:
        now = database_now(session)
        if row := session.get(WorkerRow, worker.name):
            row.last_seen = now
            if draining:
                row.draining = True
        else:
            session.add(
                WorkerRow(**asdict(worker), started_at=now, last_seen=now, draining=draining)
            )
            placement.forget_old_workers(session, now)


def set_draining(context: Context, name: str, draining: bool, by: str) -> None:
    with context.database.write() as session:
        if (row := session.get(WorkerRow, name, with_for_update=True)) is None:
            raise NotFoundError(f"There is no worker {name!r}; it may have stopped.")
        if row.run != SERVICE:
            raise StackqualError(
                f"Worker {name} belongs to a `stackqual check`; interrupt that command."
            )
        if row.draining != draining:
            row.draining = draining
            # The worker may have been drained in order to fix what it declined jobs for.
            placement.forget_declines(session, name)
            audit.record_in(
                session, None, by, "drain_worker" if draining else "resume_worker", name
            )
    context.send(TaskName.WORK)


# Jobs that no worker can take


@dataclass(frozen=True)
class AvailableWorkers:
    """The workers that could take a job, however busy they are now."""

    run: str
    offers: Sequence[Offer]
    now: datetime
    wait: timedelta = timedelta()
    """How long a job waits for a worker that can take it."""
    grace: timedelta = timedelta()
    """The shorter wait for a job that workers have declined. It lets a matching worker restart."""

    def serves(self, needs: WorkerNeeds) -> bool:
        return needs.at_service or any(offer.fits(needs) for offer in self.offers)

    def is_due(self, needs: WorkerNeeds, since: datetime) -> bool:
        """Whether a job that has had no worker ``since`` then has waited long enough."""
        return self.now - since >= (self.grace if declines(needs, self.offers) else self.wait)


def available_workers(
    context: Context, session: Session, run: str, now: datetime
) -> AvailableWorkers:
    settings = context.settings
    if not is_fleet(context, run):
        return AvailableWorkers(run, [Offer("", WorkerRole.EMBEDDED, settings.labels)], now)
    answering = [row for row in placement.answering(session, run) if not row.draining]
    wait = timedelta(seconds=settings.worker_wait_seconds)
    grace = min(wait, timedelta(seconds=settings.lease_seconds))
    return AvailableWorkers(
        run, placement.offers(session, answering, WorkerRole.WORKER, now), now, wait, grace
    )


def has_unserved_work(session: Session, available: AvailableWorkers) -> bool:
    """Whether ``handle_unserved_jobs`` has anything to do. This check needs no write lock."""
    return bool(_changed(session, available) or _resumable(session, available))


def handle_unserved_jobs(session: Session, available: AvailableWorkers) -> None:
    """Resume the qualifications that have a worker again, and abandon jobs that waited too long."""
    for needs in _resumable(session, available):
        _resume(session, available, needs)
    token = new_token()
    changed = JobRow.needs.in_(_changed(session, available))
    for job in session.scalars(select(JobRow).where(*_IDLE, changed), {"run": available.run}).all():
        if available.serves(job.needs):
            job.unserved_since = None
        elif job.needs.pinned:
            job.needs = job.needs.model_copy(update={"pinned": None})
        else:
            job.unserved_since = job.unserved_since or available.now
            if available.is_due(job.needs, job.unserved_since):
                _abandon(session, available, job, token)


def _changed(session: Session, available: AvailableWorkers) -> list[WorkerNeeds]:
    """The needs of the jobs whose wait for a worker must begin or end now."""
    return [
        needs
        for needs, since in session.execute(_WAITING, {"run": available.run})
        if (
            since is not None
            if available.serves(needs)
            else since is None or available.is_due(needs, since)
        )
    ]


def _resumable(session: Session, available: AvailableWorkers) -> list[WorkerNeeds]:
    abandoned = session.scalars(_ABANDONED) if available.run == SERVICE else ()
    return [needs for needs in abandoned if needs and available.serves(needs)]


def _resume(session: Session, available: AvailableWorkers, needs: WorkerNeeds) -> None:
    waiting = QualificationRow.id.in_(select(FaultRow.qualification_id).filter_by(needs=needs))
    token = new_token()
    for row in session.scalars(select(QualificationRow).where(waiting)).all():
        row.dirty = True
        # An embedded worker has restarted, so its environment may have changed.
        if any(offer.role is WorkerRole.EMBEDDED for offer in available.offers):
            row.requests = row.requests.model_copy(update={"survey": token})
    session.execute(delete(FaultRow).filter_by(needs=needs))


def _abandon(session: Session, available: AvailableWorkers, job: JobRow, token: str) -> None:
    fault = Fault(code=Code.NO_WORKER, message=why_no_worker(job.needs, available.offers))
    needing = (
        select(QualificationRow)
        .join(NeededJobRow)
        .where(NeededJobRow.job == job.digest, NeededJobRow.run == available.run)
    )
    if session.scalar(needing.where(~jobs.FOR_VERDICT)):
        jobs.finish(session, job, fault)  # The request for outputs fails, and can be repeated.
        return
    for row in session.scalars(needing).all():
        row.dirty = True
        if not _fingerprint_again(session, available, job.needs, row, token):
            awaited = job.needs if available.run == SERVICE else None
            session.merge(
                FaultRow(qualification_id=row.id, job=job.digest, fault=fault, needs=awaited)
            )
    jobs.finish(session, job)


def _fingerprint_again(
    session: Session,
    available: AvailableWorkers,
    needs: WorkerNeeds,
    row: QualificationRow,
    token: str,
) -> bool:
    """Move the qualification to a worker that has its tools in other versions, if there is one.

    Both sides then run on that worker's environment.
    """
    before = row.requests.resurveys
    labels = {offer.name: set(offer.labels) for offer in available.offers}
    for name, decline in sorted(declines(needs, available.offers).items()):
        if decline.differs is None or not labels[name].issuperset(decline.differs.worker):
            continue
        again = FingerprintRetry(toolchain=decline.differs.key, worker=name, token=token)
        if again in before:
            return True
        tried = any((one.toolchain, one.worker) == (again.toolchain, name) for one in before)
        if not tried and len(before) < _MOST_FINGERPRINT_RETRIES:
            row.requests = row.requests.model_copy(update={"resurveys": (*before, again)})
            placement.forget_declines(session, name)  # The worker may match again by now.
            return True
    return False


# The scheduler's heartbeat


def scheduler_heartbeat(context: Context) -> None:
    """Record that the service is being swept.

    Call it after each sweep; most calls write nothing.
    """
    if (
        context in _last_heartbeat
        and time.monotonic() - _last_heartbeat[context] < _HEARTBEAT_SECONDS
    ):
        return
    if context.settings.broker_url:
        draft = context.settings.home / f"{_MARKER_FILE}.new"
        draft.write_bytes(os.fsencode(str(context.blobs)))
        draft.replace(context.settings.home / _MARKER_FILE)
    running = version("stackqual")
    with context.database.write() as session:
        session.merge(HeartbeatRow(name=_SWEEP, at=database_now(session), version=running))
    _last_heartbeat[context] = time.monotonic()


def blobs_of_scheduler(context: Context) -> str | None:
    """The name of the scheduler's blob store, or None if no scheduler runs in this home folder."""
    mark = context.settings.home / _MARKER_FILE
    if mark.exists() and time.time() - mark.stat().st_mtime <= SILENT_SECONDS + _HEARTBEAT_SECONDS:
        return os.fsdecode(mark.read_bytes())
    return None


def seconds_since_sweep(session: Session) -> float | None:
    row = session.get(HeartbeatRow, _SWEEP)
    return max(0, (database_now(session) - row.at).total_seconds()) if row else None


def version_of_service(context: Context) -> str | None:
    """The version of the running service, or None if nothing has swept the database recently."""
    with context.database.read() as session:
        age = seconds_since_sweep(session)
        if age is None or age > SILENT_SECONDS:
            return None
        return session.get_one(HeartbeatRow, _SWEEP).version
