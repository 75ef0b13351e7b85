"""The leases under which jobs run: claiming, renewing, recording results and finishing.

This is all that a worker does with jobs in the database. Each of its calls except ``claim`` may be
repeated when the outcome is unknown. Code that changes a lease must lock its job's row first.
"""

import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property, partial
from typing import Literal, TypeVar

from sqlalchemy import bindparam, select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from stackqual.context import Context, TaskName
from stackqual.core.facts import Fault
from stackqual.core.jobs import Decline, JobSpec, Task, WorkerRole
from stackqual.db import qualifications
from stackqual.db.columns import database_now
from stackqual.db.database import DatabaseFaultError
from stackqual.db.qualifications import UNSETTLED, TaskResult
from stackqual.db.tables import DeclineRow, JobRow, LeaseRow, PullRow, QualificationRow, WorkerRow
from stackqual.queue import estimates, jobs, placement
from stackqual.queue.jobs import Candidate, in_order
from stackqual.queue.placement import Offer

_MOST_TRIES = 3
MOST_LOSSES = 12
LONGEST_OUTAGE = timedelta(minutes=15)
_LONGEST_PAUSE_SECONDS = 15
RETRY_SECONDS = 0.25
TRANSIENT_ERRORS = (DatabaseFaultError, IntegrityError)
"""The errors that are worth a retry. An ``IntegrityError`` means that two overlapping jobs stored
the same attempt at the same moment."""
LEASE_TOKENS = select(LeaseRow.job, LeaseRow.token)
_WORKER = select(WorkerRow).filter_by(name=bindparam("name"))
_JOB = select(JobRow).filter_by(digest=bindparam("digest"))
_LOCKED_JOB = _JOB.with_for_update(key_share=True)
_JOB_UNLESS_LOCKED = _JOB.with_for_update(key_share=True, skip_locked=True)
T = TypeVar("T")


@dataclass(frozen=True)
class Setback:
    """Why a lease ended without finishing its work."""

    kind: Literal["fault", "loss", "outage", "final"]
    """A ``fault`` is a machine fault, a ``loss`` is a worker that stopped answering, and an
    ``outage`` is a store that cannot be reached. After a ``final`` setback, a retry would end the
    same way."""
    fault: Fault


LOST = Setback("loss", Fault(message=f"{MOST_LOSSES} workers in a row stopped answering"))


@dataclass(frozen=True)
class Lease:
    digest: str
    token: str
    job: JobSpec


@dataclass(frozen=True)
class Claim:
    """A lease, with everything that the worker needs in order to start."""

    lease: Lease
    chosen: Candidate
    todo: list[tuple[Task, int]]
    """The job's tasks that are still needed, each with the number of its attempt."""
    asked_at: float
    """When the lease was requested, on this machine's monotonic clock. It lasts at least its full
    time from then."""
    plan: list[tuple[Task, int]] = field(default_factory=list)
    """The same tasks, slowest first, if workers share them. If empty, this claim has them all."""
    taken: Sequence[int] = ()
    """The positions in the plan that the claim starts with."""
    trees: set[str] = field(default_factory=set)
    """For a fleet's worker, the repository's trees whose builds are worth keeping."""

    @cached_property
    def places(self) -> dict[str, int]:
        """Each task's position in the plan."""
        return {task.key: place for place, (task, _) in enumerate(self.plan)}


def claim(
    context: Context,
    run: str,
    holder: str,
    role: WorkerRole = WorkerRole.EMBEDDED,
    *,
    busy: bool = False,
) -> Claim | None:
    """Lease the next job for this worker, or return None if there is none.

    If the next job needs a worker to itself, a ``busy`` worker gets no job until it is idle.
    """

    def choose(session: Session, now: datetime) -> Candidate | None:
        offer = _offer(context, session, holder, role, now)
        chosen = jobs.next_for(session, run, now, offer) if offer else None
        return None if chosen and chosen.alone and busy else chosen

    seconds = context.settings.lease_seconds
    with context.database.read() as session:
        if choose(session, database_now(session)) is None:
            return None
    with context.database.write() as session:
        asked_at, now = time.monotonic(), database_now(session)
        chosen = choose(session, now)
        row = _grant(session, chosen, holder, now, seconds) if chosen else None
    if chosen is None or row is None:
        return None
    try:
        prepare = partial(_prepare, context, chosen, row.token, role, asked_at)
        claimed = retry_transient(context, prepare, lambda: time.monotonic() < asked_at + seconds)
    except TRANSIENT_ERRORS:
        raise
    except Exception as error:
        # Release the lease, because its expiry would be counted as a lost worker.
        setback = Setback("fault", Fault(message=f"it could not be claimed: {error!r}"))
        with context.database.write() as session:
            if held := lock_lease(session, chosen.job, row.token):
                release(session, *held, database_now(session), setback)
        raise
    context.send(TaskName.WORK)  # There may be more jobs, and another idle worker.
    return claimed


def take_tasks(context: Context, claimed: Claim, most: int) -> list[int]:
    """Take more tasks from the plan, and return all of the lease's unfinished positions."""
    with context.database.write(write_lock=False) as session:
        if (held := _held(session, claimed)) is None:
            return []
        job, lease = held
        if not placement.is_draining(session, lease.holder):
            _take_tasks(job, lease, most)
        return lease.taken or []


def should_give_way(context: Context, claimed: Claim, run: str, holder: str) -> bool:
    """Whether this worker would choose a more urgent job than its own, if it were free."""
    mine = claimed.chosen
    with context.database.read() as session:
        now = database_now(session)
        if (offer := _offer(context, session, holder, WorkerRole.WORKER, now)) is None:
            return True
        others, served = (
            jobs.next_candidates(session, run, now, offer.fits, holder),
            jobs.served(session),
        )
    served.held[mine.share] -= 1
    rivals = [
        other
        for other in others
        if (other.repository, other.priority) != (mine.repository, mine.priority)
    ]
    return next(in_order([mine, *rivals], served, now)).job != mine.job


def heartbeat(
    context: Context,
    claimed: Claim,
    results: Sequence[TaskResult] = (),
    *,
    after: int = 0,
    tail: str | None = None,
) -> bool:
    """Record results and renew the lease. Return false if the worker must stop.

    ``after`` is how many results of this claim came before these.
    """
    with context.database.write(write_lock=False) as session:
        if (held := _held(session, claimed)) is None:
            return False
        job, lease = held
        _record(session, claimed, job, lease, results, after)
        lease.tail = tail or lease.tail
        lease.expires_at = database_now(session) + timedelta(seconds=context.settings.lease_seconds)
        return jobs.is_needed(session, job)


def end(
    context: Context,
    claimed: Claim,
    results: Sequence[TaskResult] = (),
    why: Setback | Decline | None = None,
    *,
    after: int = 0,
) -> None:
    """Record the last results, and finish the job or put its remaining tasks back."""
    with context.database.write() as session:
        if held := _held(session, claimed):
            (job, lease), now = held, database_now(session)
            _record(session, claimed, job, lease, results, after)
            # A failed build says nothing about how long a build takes.
            failed_early = job.size == 1 and not all(run.ok for _, _, run in results)
            if job.done == job.size and claimed.todo and not failed_early:
                estimates.record_timing(session, job, len(claimed.todo), now)
            if isinstance(why, Decline):
                key = {"worker": lease.holder, "environment": job.needs.environment}
                session.merge(DeclineRow(**key, decline=why, declined_at=now))
            release(session, job, lease, now, why if isinstance(why, Setback) else None)
    context.send(TaskName.ADVANCE)


def retry_transient(context: Context, call: Callable[[], T], still: Callable[[], bool]) -> T:
    """Retry ``call`` through a database outage, for as long as ``still()`` is true.

    A full disk under SQLite is not retried.
    """
    while True:
        try:
            return call()
        except TRANSIENT_ERRORS:
            if context.database.fault or not still():
                raise
        time.sleep(RETRY_SECONDS)


def trees_in_use(context: Context) -> set[str]:
    """The trees of the qualifications that have not finished."""
    with context.database.read() as session:
        lists = session.scalars(select(QualificationRow.trees).where(UNSETTLED))
        return {tree for trees in lists for tree in trees}


def lock_lease(
    session: Session, digest: str, token: str, *, wait: bool = True
) -> tuple[JobRow, LeaseRow] | None:
    """Lock and return the job and its lease, or None if the lease is no longer valid."""
    job = _lock_job(session, digest, wait=wait)
    lease = session.get(LeaseRow, token) if job else None
    return (job, lease) if job and lease else None


def release(
    session: Session, job: JobRow, lease: LeaseRow, now: datetime, setback: Setback | None = None
) -> None:
    """End a lease and put back its unfinished tasks. After too many setbacks, abandon the job."""
    if lease.taken:
        job.returned, job.spare = [*job.returned, *lease.taken], job.spare + len(lease.taken)
    # A setback that hits several of the job's workers at once is counted once.
    pause = _count_setback(job, setback, now) if setback and lease.setbacks >= job.setbacks else 0
    job.not_before = max(job.not_before, now + timedelta(seconds=pause))
    job.running -= 1
    session.delete(lease)
    session.flush()
    hopeless = setback if setback and _is_hopeless(job, now) else None
    if job.done == job.size:
        jobs.finish(session, job)
    elif job.running:
        if hopeless:  # No more workers may join. The last one to leave decides how the job ends.
            job.spare, job.returned = 0, []
    elif hopeless or not jobs.is_needed(session, job):
        jobs.finish(session, job, hopeless.fault if hopeless else None)
    else:
        # Another job of the lane may run before the next claim, so that claim makes a new plan.
        job.started_at, job.plan, job.spare, job.returned = None, None, 0, []


def _offer(
    context: Context, session: Session, holder: str, role: WorkerRole, now: datetime
) -> Offer | None:
    row = session.scalar(_WORKER, {"name": holder})
    if row and row.draining:
        return None
    if role is not WorkerRole.WORKER:
        return Offer(holder, role, context.settings.labels)
    return next(iter(placement.offers(session, [row] if row else [], role, now)), None)


def _held(session: Session, claimed: Claim) -> tuple[JobRow, LeaseRow] | None:
    return lock_lease(session, claimed.lease.digest, claimed.lease.token)


def _prepare(
    context: Context, chosen: Candidate, token: str, role: WorkerRole, asked_at: float
) -> Claim | None:
    """Work out the claim's tasks. This is the slow part, so it runs without the write lock."""
    with context.database.read(patient=True) as session:
        if (held := session.get(LeaseRow, token)) is None:
            return None
        row, taken = session.get_one(JobRow, chosen.job), held.taken
        job, trees = row.spec, set[str]()
        plan = _missing_attempts(session, job) if taken is None else row.plan or []
        if role is WorkerRole.WORKER and job.recipe.action in ("build", "gate"):
            query = select(QualificationRow.trees).join(PullRow).where(UNSETTLED)
            trees.update(*session.scalars(query.where(PullRow.repository_id == chosen.repository)))
        shares = role is WorkerRole.WORKER and taken is None and len(plan) > 1
        earlier = estimates.task_seconds(session, chosen.qualification, job) if shares else {}
    if shares:
        plan.sort(key=lambda entry: _slowness(job.tasks[entry[0]], earlier), reverse=True)
        with context.database.write(write_lock=False) as session:
            if (both := lock_lease(session, chosen.job, token)) is None:
                return None
            _share(*both, plan)
            taken = both[1].taken
    todo = [(job.tasks[index], attempt) for index, attempt in sorted(plan)]
    shared = [] if taken is None else [(job.tasks[index], attempt) for index, attempt in plan]
    return Claim(Lease(chosen.job, token, job), chosen, todo, asked_at, shared, taken or (), trees)


def _missing_attempts(session: Session, job: JobSpec) -> list[tuple[int, int]]:
    """The index and next attempt of each task that has not met the job's goal."""
    known = qualifications.observations(session, job.recipe.key, [task.key for task in job.tasks])
    attempts = (job.goal.next_attempt(known.get(task.key, {})) for task in job.tasks)
    return [(index, attempt) for index, attempt in enumerate(attempts) if attempt]


def _slowness(task: Task, earlier: dict[str, float]) -> tuple[float, int]:
    """A sort key. A task that has never been timed counts as the slowest."""
    return earlier.get(task.key, float("inf")), task.item.size if task.item else 0


def _record(
    session: Session,
    claimed: Claim,
    job: JobRow,
    lease: LeaseRow,
    results: Sequence[TaskResult],
    after: int,
) -> None:
    # Skip the results that were stored by an earlier call which seemed to fail.
    new = results[lease.recorded - after :]
    qualifications.append_observations(session, claimed.lease.job.recipe.key, new)
    lease.recorded += len(new)
    if lease.taken is None:
        # Tasks that had results already took no time.
        job.done_at_start = job.size - len(claimed.todo)
        job.done = job.done_at_start + lease.recorded
    elif new:
        finished = {claimed.places[key] for key, _, _ in new}
        lease.taken = [place for place in lease.taken if place not in finished]
        job.done += len(new)
    if new:
        # Only attempts that make no progress count towards abandoning the job.
        job.tries = job.losses = job.setbacks = 0
        job.outage_since = None


def _lock_job(session: Session, digest: str, *, wait: bool = True) -> JobRow | None:
    """Lock the job's row, in a mode that still lets qualifications record that they need it."""
    return session.scalar(_LOCKED_JOB if wait else _JOB_UNLESS_LOCKED, {"digest": digest})


def _grant(
    session: Session, chosen: Candidate, holder: str, now: datetime, seconds: float
) -> LeaseRow | None:
    job = _lock_job(session, chosen.job)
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
        _take_tasks(job, lease, 1)
    else:
        job.started_at, job.done_at_start, job.unserved_since = now, job.done, None
    job.running += 1
    session.add(lease)
    jobs.count_claim(session, chosen.repository, job.labels)
    return lease


def _share(job: JobRow, lease: LeaseRow, plan: Sequence[tuple[int, int]]) -> None:
    """Publish the plan so that any worker can take tasks from it, and take the first."""
    job.plan, job.cursor, job.returned, job.spare = list(plan), 0, [], len(plan)
    job.done = job.done_at_start = job.size - len(plan)
    _take_tasks(job, lease, 1)


def _take_tasks(job: JobRow, lease: LeaseRow, most: int) -> None:
    """Move up to ``most`` free positions of the plan to the lease.

    Batches shrink towards the end, so that all workers finish together. Returned tasks come last,
    because one of them may be what killed its worker.
    """
    number = min(most, job.spare, 1 + job.spare // (4 * max(4, job.running)))
    fresh = min(number, job.spare - len(job.returned)) if number else 0
    taken = [*range(job.cursor, job.cursor + fresh), *job.returned[: number - fresh]]
    job.cursor, job.returned = job.cursor + fresh, job.returned[number - fresh :]
    job.spare -= number
    lease.taken = [*(lease.taken or ()), *taken]


def _count_setback(job: JobRow, setback: Setback, now: datetime) -> float:
    """Count a setback against the job, and return the seconds to wait before a retry."""
    job.setbacks += 1
    match setback.kind:
        case "fault":
            job.tries += 1
            return 0.25 * job.tries
        case "final":
            job.tries = _MOST_TRIES
            return 0
        case "loss":
            job.losses += 1
            return 0
        case "outage":
            job.outage_since = job.outage_since or now
            return min(0.5 + (now - job.outage_since).total_seconds() / 2, _LONGEST_PAUSE_SECONDS)


def _is_hopeless(job: JobRow, now: datetime) -> bool:
    lasted = now - (job.outage_since or now)
    return job.tries >= _MOST_TRIES or job.losses >= MOST_LOSSES or lasted >= LONGEST_OUTAGE
