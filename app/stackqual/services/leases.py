"""All that a worker does with the database: claim, heartbeat, record and finish."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import select

from stackqual.domain.facts import Fault
from stackqual.domain.jobs import Task
from stackqual.services.context import Context, TaskName
from stackqual.store import evidence, jobs, timings, workers
from stackqual.store.columns import now
from stackqual.store.evidence import Result
from stackqual.store.jobs import Lease
from stackqual.store.qualifications import UNSETTLED
from stackqual.store.tables import QualificationRow


@dataclass(frozen=True)
class Claim:
    lease: Lease
    todo: list[tuple[Task, int]]
    """The job's tasks that are still wanted, each with the number of its attempt."""


def claim(context: Context, run: str, holder: str) -> Claim | None:
    settings = context.settings
    with context.database.read() as session:
        if jobs.waiting(session, run, settings.labels) is None:
            return None
        if workers.is_draining(session, holder):
            return None
    with context.database.write() as session:
        lease = jobs.claim(session, run, settings.labels, holder, settings.lease_seconds)
    if lease is None:
        return None
    context.send(TaskName.WORK)  # There may be more, and another worker idle.
    with context.database.read() as session:
        known = evidence.observations(
            session, lease.job.recipe.key, [t.key for t in lease.job.tasks]
        )
    attempts = ((t, lease.job.goal.next_attempt(known.get(t.key, {}))) for t in lease.job.tasks)
    return Claim(lease, [(task, attempt) for task, attempt in attempts if attempt])


def heartbeat(
    context: Context,
    lease: Lease,
    results: Sequence[Result],
    left: int,
    *,
    todo: int | None = None,
    tail: str | None = None,
) -> bool:
    """Record results and renew the lease. False tells the worker to stop.

    ``todo`` is how many tasks the claim began with.
    """
    with context.database.write() as session:
        if (job := jobs.held(session, lease)) is None:
            return False
        evidence.append(session, lease.job.recipe.key, results)
        job.done, job.tail = job.size - left, tail or job.tail
        if todo is not None:
            job.done_at_start = job.size - todo  # What was known already took no time.
        job.expires_at = now() + timedelta(seconds=context.settings.lease_seconds)
        return jobs.is_wanted(session, job)


def end(
    context: Context, claimed: Claim, results: Sequence[Result], left: int, fault: Fault | None
) -> None:
    """Finish the job, or put it back if tasks are left."""
    with context.database.write() as session:
        if (job := jobs.held(session, claimed.lease)) is None:
            return
        evidence.append(session, claimed.lease.job.recipe.key, results)
        job.done = job.size - left
        if not left:
            # A build that broke off says nothing of how long one takes.
            broke_off = job.size == 1 and not all(run.ok for _, _, run in results)
            if claimed.todo and not broke_off:
                timings.record(session, job, len(claimed.todo))
            jobs.finish(session, job)
        else:
            if left < len(claimed.todo):
                job.tries = 0  # Only tries that get nowhere count towards giving up.
            jobs.release(session, job, fault)
    context.send(TaskName.ADVANCE)


def trees_in_use(context: Context) -> set[str]:
    with context.database.read() as session:
        lists = session.scalars(select(QualificationRow.trees).where(UNSETTLED))
        return {tree for trees in lists for tree in trees}
