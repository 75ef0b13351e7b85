"""The leases under which jobs run. Whoever changes one has locked its job's row first."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.domain.facts import Fault
from stackqual.domain.fairness import Candidate
from stackqual.store import jobs, order
from stackqual.store.tables import JobRow, LeaseRow

MOST_TRIES = 3
MOST_LOSSES = 12
LONGEST_OUTAGE = timedelta(minutes=15)
_LONGEST_PAUSE_SECONDS = 15


@dataclass(frozen=True)
class Setback:
    kind: Literal["fault", "loss", "outage", "final"]
    """After a `final` one, another try would end the same way."""
    fault: Fault


LOST = Setback("loss", Fault(message=f"{MOST_LOSSES} workers in a row stopped answering"))


def lock(session: Session, digest: str, *, wait: bool = True) -> JobRow | None:
    """The lock leaves others free to want the job meanwhile."""
    query = select(JobRow).where(JobRow.digest == digest)
    return session.scalar(query.with_for_update(key_share=True, skip_locked=not wait))


def held(
    session: Session, digest: str, token: str, *, wait: bool = True
) -> tuple[JobRow, LeaseRow] | None:
    """The fence: nothing, unless this lease still counts."""
    job = lock(session, digest, wait=wait)
    lease = session.get(LeaseRow, token) if job else None
    return (job, lease) if job and lease else None


def grant(
    session: Session, chosen: Candidate, holder: str, now: datetime, seconds: float
) -> LeaseRow | None:
    job = lock(session, chosen.job)
    if job is None or (job.running and not job.spare):
        return None
    lease = LeaseRow(
        token=secrets.token_hex(8),
        job=job.digest,
        holder=holder,
        repository_id=chosen.repository,
        started_at=now,
        expires_at=now + timedelta(seconds=seconds),
        setbacks=job.setbacks,
    )
    if job.running:
        take(job, lease, 1)
    else:
        job.started_at, job.done_at_start, job.unserved_since = now, job.done, None
    job.running += 1
    session.add(lease)
    order.count_turn(session, chosen.repository, job.labels)
    return lease


def share(job: JobRow, lease: LeaseRow, plan: Sequence[tuple[int, int]]) -> None:
    """Lay the tasks out for any worker to take, and take the first."""
    job.plan, job.cursor, job.returned, job.spare = list(plan), 0, [], len(plan)
    job.done = job.done_at_start = job.size - len(plan)
    take(job, lease, 1)


def take(job: JobRow, lease: LeaseRow, most: int) -> None:
    """Ever fewer towards the end, so that all end together.

    What was given back comes last: one of those may be what killed its worker.
    """
    number = min(most, job.spare, 1 + job.spare // (4 * max(4, job.running)))
    fresh = min(number, job.spare - len(job.returned)) if number else 0
    taken = [*range(job.cursor, job.cursor + fresh), *job.returned[: number - fresh]]
    job.cursor, job.returned = job.cursor + fresh, job.returned[number - fresh :]
    job.spare -= number
    lease.taken = [*(lease.taken or ()), *taken]


def made_progress(job: JobRow) -> None:
    """Only tries that get nowhere count towards giving up."""
    job.tries = job.losses = job.setbacks = 0
    job.outage_since = None


def release(
    session: Session, job: JobRow, lease: LeaseRow, now: datetime, setback: Setback | None = None
) -> None:
    """End the lease, and put back what it did not finish. Setbacks are retried, within bounds."""
    if lease.taken:
        job.returned, job.spare = [*job.returned, *lease.taken], job.spare + len(lease.taken)
    # One mishap that strikes several of its workers counts once.
    pause = _count(job, setback, now) if setback and lease.setbacks >= job.setbacks else 0
    job.not_before = max(job.not_before, now + timedelta(seconds=pause))
    job.running -= 1
    session.delete(lease)
    session.flush()
    hopeless = setback if setback and _is_hopeless(job, now) else None
    if job.done == job.size:
        jobs.finish(session, job)
    elif job.running:
        if hopeless:  # Nobody joins it any more, and the last to leave has the last word.
            job.spare, job.returned = 0, []
    elif hopeless or not jobs.is_wanted(session, job):
        jobs.finish(session, job, hopeless.fault if hopeless else None)
    else:
        # Another job of its lane may run before the next claim, which therefore plans anew.
        job.started_at, job.plan, job.spare, job.returned = None, None, 0, []


def _count(job: JobRow, setback: Setback, now: datetime) -> float:
    """Gives the pause before the next try."""
    job.setbacks += 1
    match setback.kind:
        case "fault":
            job.tries += 1
            return 0.25 * job.tries
        case "final":
            job.tries = MOST_TRIES
            return 0
        case "loss":
            job.losses += 1
            return 0
        case "outage":
            job.outage_since = job.outage_since or now
            return min(0.5 + (now - job.outage_since).total_seconds() / 2, _LONGEST_PAUSE_SECONDS)


def _is_hopeless(job: JobRow, now: datetime) -> bool:
    lasted = now - (job.outage_since or now)
    return job.tries >= MOST_TRIES or job.losses >= MOST_LOSSES or lasted >= LONGEST_OUTAGE
