"""All that a worker does with the database: claim, heartbeat, record and finish.

Each call but ``claim`` may be repeated when its outcome is unknown.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property, partial
from typing import TypeVar

from sqlalchemy import select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from stackqual.domain.facts import Fault
from stackqual.domain.fairness import Candidate, in_order
from stackqual.domain.jobs import Job, Task
from stackqual.domain.placement import Decline, Offer, Post
from stackqual.services.context import Context, TaskName
from stackqual.store import evidence, jobs, leases, order, timings, workers
from stackqual.store.columns import database_now
from stackqual.store.database import DatabaseFaultError
from stackqual.store.evidence import Result
from stackqual.store.leases import Setback
from stackqual.store.qualifications import UNSETTLED
from stackqual.store.tables import JobRow, LeaseRow, PullRow, QualificationRow
from stackqual.store.tables.workers import DeclineRow, WorkerRow

T = TypeVar("T")
PASSING = (DatabaseFaultError, IntegrityError)
"""Errors worth a retry. The second: two jobs that overlap stored one attempt at the same moment."""
_RETRY_SECONDS = 0.25


@dataclass(frozen=True)
class Lease:
    digest: str
    token: str
    job: Job


@dataclass(frozen=True)
class Claim:
    lease: Lease
    chosen: Candidate
    todo: list[tuple[Task, int]]
    """The job's tasks that are still wanted, each with the number of its attempt."""
    asked_at: float
    """On this machine's monotonic clock. The lease lasts its time from then, at the least."""
    plan: list[tuple[Task, int]] = field(default_factory=list)
    """The same, slowest first, if workers share them. Without one, this claim has them all."""
    taken: Sequence[int] = ()
    """The places in the plan that it begins with."""
    trees: set[str] = field(default_factory=set)
    """For a fleet's worker, the repository's trees whose builds are worth keeping."""

    @cached_property
    def places(self) -> dict[str, int]:
        return {task.key: place for place, (task, _) in enumerate(self.plan)}


def claim(
    context: Context, run: str, holder: str, post: Post = Post.EMBEDDED, *, busy: bool = False
) -> Claim | None:
    """A ``busy`` worker whose next job needs it to itself takes no other meanwhile."""

    def choose(session: Session, now: datetime) -> Candidate | None:
        offer = _offer(context, session, holder, post, now)
        chosen = order.next_for(session, run, now, offer) if offer else None
        return None if chosen and chosen.alone and busy else chosen

    seconds = context.settings.lease_seconds
    with context.database.read() as session:
        if choose(session, database_now(session)) is None:
            return None
    with context.database.write() as session:
        asked_at, now = time.monotonic(), database_now(session)
        chosen = choose(session, now)
        row = leases.grant(session, chosen, holder, now, seconds) if chosen else None
    if chosen is None or row is None:
        return None
    try:
        prepare = partial(_prepare, context, chosen, row.token, post, asked_at)
        claimed = patiently(context, prepare, lambda: time.monotonic() < asked_at + seconds)
    except PASSING:
        raise
    except Exception as error:  # Left to run out, the lease would put the blame on the worker.
        setback = Setback("fault", Fault(message=f"it could not be claimed: {error!r}"))
        with context.database.write() as session:
            if held := leases.held(session, chosen.job, row.token):
                leases.release(session, *held, database_now(session), setback)
        raise
    context.send(TaskName.WORK)  # There may be more, and another worker idle.
    return claimed


def take(context: Context, claimed: Claim, most: int) -> list[int]:
    """Take more of the plan. Gives every place that the lease holds and has not recorded."""
    with context.database.write(in_turn=False) as session:
        if (held := _held(session, claimed)) is None:
            return []
        job, lease = held
        if not workers.is_draining(session, lease.holder):
            leases.take(job, lease, most)
        return lease.taken or []


def should_give_way(context: Context, claimed: Claim, run: str, holder: str) -> bool:
    """Whether this worker, were it free, would rather do something more pressing."""
    mine = claimed.chosen
    with context.database.read() as session:
        now = database_now(session)
        if (offer := _offer(context, session, holder, Post.WORKER, now)) is None:
            return True
        others, served = order.heads(session, run, now, offer.fits, holder), order.served(session)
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
    results: Sequence[Result] = (),
    *,
    after: int = 0,
    tail: str | None = None,
) -> bool:
    """Record results and renew the lease. False tells the worker to stop.

    ``after`` is how many results of this claim came before these.
    """
    with context.database.write(in_turn=False) as session:
        if (held := _held(session, claimed)) is None:
            return False
        job, lease = held
        _record(session, claimed, job, lease, results, after)
        lease.tail = tail or lease.tail
        lease.expires_at = database_now(session) + timedelta(seconds=context.settings.lease_seconds)
        return jobs.is_wanted(session, job)


def end(
    context: Context,
    claimed: Claim,
    results: Sequence[Result] = (),
    why: Setback | Decline | None = None,
    *,
    after: int = 0,
) -> None:
    """Finish the job, or put back the tasks that are left."""
    with context.database.write() as session:
        if held := _held(session, claimed):
            (job, lease), now = held, database_now(session)
            _record(session, claimed, job, lease, results, after)
            # A build that broke off says nothing of how long one takes.
            broke_off = job.size == 1 and not all(run.ok for _, _, run in results)
            if job.done == job.size and claimed.todo and not broke_off:
                timings.record(session, job, len(claimed.todo), now)
            if isinstance(why, Decline):
                of = {"worker": lease.holder, "environment": job.needs.environment}
                session.merge(DeclineRow(**of, decline=why, declined_at=now))
            leases.release(session, job, lease, now, why if isinstance(why, Setback) else None)
    context.send(TaskName.ADVANCE)


def patiently(context: Context, call: Callable[[], T], still: Callable[[], bool]) -> T:
    """Call it until the database is back. A full disk under SQLite is not waited for."""
    while True:
        try:
            return call()
        except PASSING:
            if context.database.fault or not still():
                raise
        time.sleep(_RETRY_SECONDS)


def trees_in_use(context: Context) -> set[str]:
    with context.database.read() as session:
        lists = session.scalars(select(QualificationRow.trees).where(UNSETTLED))
        return {tree for trees in lists for tree in trees}


def _offer(
    context: Context, session: Session, holder: str, post: Post, now: datetime
) -> Offer | None:
    row = session.get(WorkerRow, holder)
    if row and row.draining:
        return None
    if post is not Post.WORKER:
        return Offer(holder, post, context.settings.labels)
    return next(iter(workers.offers(session, [row] if row else [], post, now)), None)


def _held(session: Session, claimed: Claim) -> tuple[JobRow, LeaseRow] | None:
    return leases.held(session, claimed.lease.digest, claimed.lease.token)


def _prepare(
    context: Context, chosen: Candidate, token: str, post: Post, asked_at: float
) -> Claim | None:
    """The slow part of a claim, which holds up nobody."""
    with context.database.read(patient=True) as session:
        if (held := session.get(LeaseRow, token)) is None:
            return None
        row, taken = session.get_one(JobRow, chosen.job), held.taken
        job, trees = row.spec, set[str]()
        plan = _still_wanted(session, job) if taken is None else row.plan or []
        if post is Post.WORKER and job.recipe.action in ("build", "gate"):
            its = select(QualificationRow.trees).join(PullRow).where(UNSETTLED)
            trees.update(*session.scalars(its.where(PullRow.repository_id == chosen.repository)))
        shares = post is Post.WORKER and taken is None and len(plan) > 1
        earlier = timings.of_tasks(session, chosen.qualification, job) if shares else {}
    if shares:
        plan.sort(key=lambda entry: _slowness(job.tasks[entry[0]], earlier), reverse=True)
        with context.database.write(in_turn=False) as session:
            if (both := leases.held(session, chosen.job, token)) is None:
                return None
            leases.share(*both, plan)
            taken = both[1].taken
    todo = [(job.tasks[index], attempt) for index, attempt in sorted(plan)]
    shared = [] if taken is None else [(job.tasks[index], attempt) for index, attempt in plan]
    return Claim(Lease(chosen.job, token, job), chosen, todo, asked_at, shared, taken or (), trees)


def _still_wanted(session: Session, job: Job) -> list[tuple[int, int]]:
    known = evidence.observations(session, job.recipe.key, [task.key for task in job.tasks])
    attempts = (job.goal.next_attempt(known.get(task.key, {})) for task in job.tasks)
    return [(index, attempt) for index, attempt in enumerate(attempts) if attempt]


def _slowness(task: Task, earlier: dict[str, float]) -> tuple[float, int]:
    """One that has never been timed may be the slowest of all."""
    return earlier.get(task.key, float("inf")), task.item.size if task.item else 0


def _record(
    session: Session,
    claimed: Claim,
    job: JobRow,
    lease: LeaseRow,
    results: Sequence[Result],
    after: int,
) -> None:
    new = results[lease.recorded - after :]  # The others came with a call that seemed to fail.
    evidence.append(session, claimed.lease.job.recipe.key, new)
    lease.recorded += len(new)
    if lease.taken is None:
        job.done_at_start = job.size - len(claimed.todo)  # What was known already took no time.
        job.done = job.done_at_start + lease.recorded
    elif new:
        finished = {claimed.places[key] for key, _, _ in new}
        lease.taken = [place for place in lease.taken if place not in finished]
        job.done += len(new)
    if new:
        leases.made_progress(job)
