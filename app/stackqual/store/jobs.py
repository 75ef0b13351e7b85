"""The queue: jobs, who wants them, and the leases under which they run."""

import json
import secrets
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import timedelta
from functools import cache

from sqlalchemy import ColumnElement, Select, bindparam, delete, exists, func, select, update
from sqlalchemy.orm import Session, aliased

from stackqual.domain.facts import Fault
from stackqual.domain.jobs import Job
from stackqual.domain.ledger import Want
from stackqual.store.columns import now
from stackqual.store.tables import FaultRow, JobRow, QualificationRow, WantRow

MOST_TRIES = 3
_FULL_STAGE = 10_000


@dataclass(frozen=True)
class Lease:
    digest: str
    token: str
    job: Job


def set_wants(session: Session, qualification: QualificationRow, wants: Iterable[Want]) -> None:
    """Make these, and no others, the jobs that the qualification wants."""
    wanted = {want.job.digest: want for want in wants}
    mine = WantRow.qualification_id == qualification.id
    before = set(session.scalars(select(WantRow.job).where(mine)))
    dropped = before - wanted.keys()
    session.execute(delete(WantRow).where(mine, WantRow.job.in_(dropped)))
    # A running job stays until its worker hears, at the next heartbeat, that it is not wanted.
    idle = JobRow.digest.in_(dropped), JobRow.lease.is_(None)
    session.execute(delete(JobRow).where(*idle, ~_is_wanted()))
    layer = sum(not p.merged for p in qualification.inputs.stack.prerequisites)
    for digest in wanted.keys() - before:
        want, job = wanted[digest], wanted[digest].job
        if session.get(JobRow, digest) is None:
            labels = json.dumps(sorted(job.worker))
            size = len(job.tasks)
            session.add(JobRow(digest=digest, lane=job.lane, spec=job, labels=labels, size=size))
            session.flush()
        session.add(
            WantRow(
                qualification_id=qualification.id,
                job=digest,
                run=qualification.run,
                purpose=want.purpose,
                priority=want.full * _FULL_STAGE + layer,
            )
        )


def waiting(session: Session, run: str, labels: Collection[str]) -> str | None:
    """The best job that a worker with these labels could start now."""
    given = {"run": run, "now": now(), "beyond": labels_beyond(session, labels)}
    return session.scalar(_best_waiting(), given)


@cache
def _best_waiting() -> Select[str]:
    """Built once: that takes longer than running it, which every sweep does."""
    running = aliased(JobRow)
    lane_is_busy = exists().where(running.lane == JobRow.lane, running.lease.is_not(None))
    return (
        select(JobRow.digest)
        .join(WantRow)
        .where(WantRow.run == bindparam("run"), JobRow.not_before <= bindparam("now"))
        .where(~lane_is_busy, JobRow.labels.not_in(bindparam("beyond", expanding=True)))
        .order_by(WantRow.priority, JobRow.not_before, JobRow.digest)
        .limit(1)
    )


def labels_beyond(session: Session, labels: Collection[str]) -> list[str]:
    """The label sets in the queue that a worker with these labels cannot serve."""
    asked = session.scalars(select(JobRow.labels).distinct())
    return [text for text in asked if not set(json.loads(text)) <= set(labels)]


def claim(
    session: Session, run: str, labels: Collection[str], holder: str, seconds: float
) -> Lease | None:
    digest = waiting(session, run, labels)
    if digest is None:
        return None
    token, until = secrets.token_hex(8), now() + timedelta(seconds=seconds)
    job = session.scalar(
        update(JobRow)
        .where(JobRow.digest == digest, JobRow.lease.is_(None))
        .values(lease=token, holder=holder, expires_at=until)
        .values(started_at=now(), done_at_start=JobRow.done)
        .returning(JobRow.spec)
    )
    return job and Lease(digest, token, job)


def held(session: Session, lease: Lease) -> JobRow | None:
    """The job, if this lease is still the one that counts."""
    query = select(JobRow).where(JobRow.digest == lease.digest, JobRow.lease == lease.token)
    return session.scalar(query.with_for_update())


def is_wanted(session: Session, job: JobRow) -> bool:
    return bool(session.scalar(select(exists().where(WantRow.job == job.digest))))


def finish(session: Session, job: JobRow, fault: Fault | None = None) -> None:
    """Take the job off the queue, and have those who wanted it look again.

    One that still awaits another shard of the recipe would read it all and learn nothing.
    """
    wanting = list(
        session.scalars(select(WantRow.qualification_id).where(WantRow.job == job.digest))
    )
    if fault:
        for qualification in wanting:
            session.merge(FaultRow(qualification_id=qualification, job=job.digest, fault=fault))
    sibling = JobRow.lane.startswith(job.lane.partition("/")[0]), JobRow.lane != job.lane
    awaiting = select(WantRow.qualification_id).join(JobRow).where(*sibling)
    told = QualificationRow.id.in_(wanting), QualificationRow.id.not_in(awaiting)
    session.execute(update(QualificationRow).where(*told).values(dirty=True))
    session.execute(delete(WantRow).where(WantRow.job == job.digest))
    session.delete(job)


def release(session: Session, job: JobRow, fault: Fault | None = None) -> None:
    """Put the job back. Faults are retried a few times, each after a longer pause."""
    job.tries += fault is not None
    if job.tries >= MOST_TRIES or not is_wanted(session, job):
        finish(session, job, fault)
        return
    job.lease = job.holder = job.expires_at = job.started_at = job.tail = None
    job.not_before = now() + timedelta(seconds=0.25 * job.tries)


def leased(*conditions: ColumnElement[bool]) -> Select[JobRow]:
    return select(JobRow).where(JobRow.lease.is_not(None), *conditions)


def faults(session: Session, qualification: int) -> dict[str, Fault]:
    rows = session.scalars(select(FaultRow).where(FaultRow.qualification_id == qualification))
    return {row.job: row.fault for row in rows}


def remaining(session: Session, qualification: int) -> dict[str, int]:
    """How many runs each of the qualification's purposes is still waiting for."""
    query = (
        select(WantRow.purpose, func.sum(JobRow.size - JobRow.done))
        .join(JobRow)
        .where(WantRow.qualification_id == qualification)
        .group_by(WantRow.purpose)
    )
    return {purpose: int(left) for purpose, left in session.execute(query)}


def _is_wanted() -> ColumnElement[bool]:
    return exists().where(WantRow.job == JobRow.digest)
