"""The jobs that qualifications need, and the order in which they start.

The order is fair between repositories: the next job goes to the repository that has the fewest
leases, and then to the one that has waited longest. Within a repository, full gates come last, and
lower layers come first. Claims and the queue's page both take the order from ``in_order``.
"""

import json
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache
from typing import Any

from sqlalchemy import ColumnElement, Select, bindparam, delete, exists, func, or_, select, update
from sqlalchemy.orm import Session, aliased

from stackqual.core.facts import Fault
from stackqual.core.jobs import NeededJob, WorkerNeeds
from stackqual.core.records import digest
from stackqual.core.stack import Stack
from stackqual.db.columns import database_now
from stackqual.db.tables import (
    ClaimCountRow,
    FaultRow,
    JobRow,
    LeaseRow,
    NeededJobRow,
    PullRow,
    QualificationRow,
)
from stackqual.queue.placement import Offer, needs_of

_FULL_STAGE = 10_000
"""Added to the priority of a full gate's job, to put it behind the other jobs of every layer."""
_OVERDUE = timedelta(minutes=10)
_OLDEST_EVERY = 10
"""One in this many of a repository's claims goes to its oldest job, if that job is overdue."""
FOR_VERDICT = NeededJobRow.request.is_(None)
"""Selects the jobs that a verdict waits for, and not those of a request for outputs."""
Share = tuple[int, tuple[str, ...]]
"""A repository and a set of labels. Fairness is counted for each, so that a repository with many
jobs on common machines still gets its share of a scarce machine."""
_NEEDED_FOR_VERDICT = select(NeededJobRow.job).where(
    NeededJobRow.qualification_id == bindparam("qualification"), FOR_VERDICT
)
_FAULTS = select(FaultRow).filter_by(qualification_id=bindparam("qualification"))
_REMAINING_RUNS = (
    select(NeededJobRow.purpose, func.sum(JobRow.size - JobRow.done))
    .join(JobRow)
    .where(NeededJobRow.qualification_id == bindparam("qualification"), FOR_VERDICT)
    .group_by(NeededJobRow.purpose)
)
_CLAIM_COUNTS = select(ClaimCountRow)
_LAST_CLAIM = select(func.max(ClaimCountRow.last))
_NEEDING = select(NeededJobRow.qualification_id).where(NeededJobRow.job == bindparam("digest"))
_AWAITING_SIBLING = (
    select(NeededJobRow.qualification_id)
    .join(JobRow)
    .where(JobRow.lane.startswith(bindparam("recipe")), JobRow.lane != bindparam("lane"))
)
_MARK_FOR_WALK = (
    update(QualificationRow)
    .where(QualificationRow.id.in_(_NEEDING.where(FOR_VERDICT)))
    .where(QualificationRow.id.not_in(_AWAITING_SIBLING))
    .values(dirty=True)
    .execution_options(synchronize_session="fetch")
)


@dataclass(frozen=True)
class Candidate:
    """A job that could be claimed, as one qualification needs it."""

    job: str
    repository: int
    labels: tuple[str, ...]
    priority: int
    qualification: int
    running: int
    """How many workers are already running the job."""
    since: datetime
    alone: bool = False

    @property
    def share(self) -> Share:
        return self.repository, self.labels

    @property
    def rank(self) -> tuple[int, int, int, datetime, str]:
        return self.priority, self.qualification, self.running, self.since, self.job


@dataclass
class Served:
    """How many leases and claims each repository has had, for fair scheduling."""

    held: Counter[Share] = field(default_factory=Counter)
    """How many leases each share has now."""
    last: Counter[Share] = field(default_factory=Counter)
    """The sequence number of each share's latest claim."""
    claims: Counter[int] = field(default_factory=Counter)
    """How many claims each repository has had."""


def set_needed_jobs(
    session: Session, qualification: QualificationRow, jobs: Iterable[NeededJob]
) -> None:
    """Make these, and no others, the jobs that the qualification needs."""
    needed = {entry.job.digest: entry for entry in jobs}
    before = set(session.scalars(_NEEDED_FOR_VERDICT, {"qualification": qualification.id}))
    if dropped := before - needed.keys():
        _drop(session, dropped, NeededJobRow.qualification_id == qualification.id, FOR_VERDICT)
    stack = qualification.inputs.stack
    layer = sum(not p.merged for p in stack.prerequisites)
    new = {key: needed[key] for key in needed.keys() - before}
    _add(session, qualification, new, stack, lambda entry: entry.full * _FULL_STAGE + layer)


def add_requested_jobs(
    session: Session,
    qualification: QualificationRow,
    request: str,
    jobs: Iterable[NeededJob],
    stack: Stack,
    *,
    goes_first: bool,
) -> list[str]:
    """Queue the jobs of a request for outputs, and return their digests.

    The digests include the request, so no verdict ever waits for these jobs or sees their faults.
    """
    needed = {digest(entry.job.digest, request): entry for entry in jobs}
    _add(
        session, qualification, needed, stack, lambda _: -1 if goes_first else _FULL_STAGE, request
    )
    return list(needed)


def drop_requested_jobs(session: Session, request: str) -> None:
    mine = NeededJobRow.request == request
    _drop(session, session.scalars(select(NeededJobRow.job).where(mine)).all(), mine)


def is_needed(session: Session, job: JobRow) -> bool:
    return bool(session.scalar(select(exists().where(NeededJobRow.job == job.digest))))


def finish(session: Session, job: JobRow, fault: Fault | None = None) -> None:
    """Remove the job from the queue, and mark the qualifications that needed it for another walk.

    A qualification that still waits for another shard of the same recipe is not marked, because its
    walk would read all the results and learn nothing.
    """
    values = {"digest": job.digest, "lane": job.lane, "recipe": job.lane.partition("/")[0]}
    if fault:
        for qualification in session.scalars(_NEEDING, values).all():
            session.merge(FaultRow(qualification_id=qualification, job=job.digest, fault=fault))
    session.execute(_MARK_FOR_WALK, values)
    session.execute(delete(NeededJobRow).where(NeededJobRow.job == job.digest))
    if job.running:
        session.execute(delete(LeaseRow).where(LeaseRow.job == job.digest))
    session.delete(job)


def faults(session: Session, qualification: int) -> dict[str, Fault]:
    """The qualification's abandoned jobs, by digest."""
    rows = session.scalars(_FAULTS, {"qualification": qualification})
    return {row.job: row.fault for row in rows}


def stop_waiting(session: Session, qualification: int) -> None:
    """Make the qualification's faults final, so that a new worker does not resume it."""
    waiting = FaultRow.qualification_id == qualification, FaultRow.needs.is_not(None)
    session.execute(update(FaultRow).where(*waiting).values(needs=None))


def remaining_runs(session: Session, qualification: int) -> dict[str, int]:
    """How many runs each of the qualification's gates and builds is still waiting for."""
    rows = session.execute(_REMAINING_RUNS, {"qualification": qualification})
    return {purpose: int(left) for purpose, left in rows}


def in_order(candidates: Iterable[Candidate], served: Served, now: datetime) -> Iterator[Candidate]:
    """The candidates in the order in which they would be claimed. This updates ``served``."""
    best, oldest = defaultdict[int, deque[Candidate]](deque), dict[int, deque[Candidate]]()
    for candidate in sorted(candidates, key=lambda candidate: candidate.rank):
        best[candidate.repository].append(candidate)
    for repository, own in best.items():
        oldest[repository] = deque(sorted(own, key=lambda one: (one.since, one.job)))
    started: set[str] = set()
    number = max(served.last.values(), default=0)

    def head(repository: int) -> Candidate | None:
        for queue in best[repository], oldest[repository]:
            while queue and queue[0].job in started:
                queue.popleft()
        if not best[repository]:
            return None
        oldest_may_go = (served.claims[repository] + 1) % _OLDEST_EVERY == 0
        overdue = oldest_may_go and now - oldest[repository][0].since >= _OVERDUE
        return (oldest if overdue else best)[repository][0]

    while heads := list(filter(None, map(head, best))):
        first = min(heads, key=lambda h: (served.held[h.share], served.last[h.share], h.rank))
        started.add(first.job)
        served.held[first.share] += 1
        served.last[first.share] = number = number + 1
        served.claims[first.repository] += 1
        yield first


def needed_jobs_query() -> Select[*tuple[Any, ...]]:
    """A row for each job and each qualification that needs it, within the bound ``run``."""
    job = JobRow.digest, JobRow.needs, JobRow.running, JobRow.not_before, JobRow.alone
    return (
        select(*job, PullRow.repository_id, NeededJobRow.priority, NeededJobRow.qualification_id)
        .select_from(JobRow)
        .join(NeededJobRow)
        .join(QualificationRow)
        .join(PullRow)
        .where(NeededJobRow.run == bindparam("run"))
    )


def candidate_of(row: Any) -> Candidate:
    return Candidate(
        job=row.digest,
        repository=row.repository_id,
        labels=row.needs.labels,
        priority=row.priority,
        qualification=row.qualification_id,
        running=row.running,
        since=row.not_before,
        alone=row.alone,
    )


def next_candidates(
    session: Session, run: str, now: datetime, fits: Callable[[WorkerNeeds], bool], holder: str = ""
) -> list[Candidate]:
    """The jobs that might be next, among those that could start or be joined now."""
    rows = session.execute(_heads_query(), {"run": run, "now": now, "holder": holder})
    return [candidate_of(row) for row in rows if fits(row.needs)]


def next_for(session: Session, run: str, now: datetime, offer: Offer) -> Candidate | None:
    """The job that this worker should claim next."""
    found = next_candidates(session, run, now, offer.fits, offer.name)
    # Leases need counting only if several repositories compete.
    shares = served(session, held=len({one.repository for one in found}) > 1) if found else Served()
    return next(in_order(found, shares, now), None)


def served(session: Session, *, held: bool = True) -> Served:
    found = Served()
    for row in session.scalars(_CLAIM_COUNTS):
        found.last[row.repository_id, tuple(json.loads(row.labels))] = row.last
        found.claims[row.repository_id] += row.count
    if held:
        share = LeaseRow.repository_id, JobRow.labels
        query = select(*share, func.count()).join(JobRow).group_by(*share)
        for repository, labels, number in session.execute(query):
            found.held[repository, tuple(json.loads(labels))] = number
    return found


def count_claim(session: Session, repository: int, labels: str) -> None:
    last = (session.scalar(_LAST_CLAIM) or 0) + 1
    if row := session.get(ClaimCountRow, (repository, labels)):
        row.last, row.count = last, row.count + 1
    else:
        session.add(ClaimCountRow(repository_id=repository, labels=labels, last=last, count=1))


def _add(
    session: Session,
    qualification: QualificationRow,
    jobs: Mapping[str, NeededJob],
    stack: Stack,
    priority: Callable[[NeededJob], int],
    request: str | None = None,
) -> None:
    if not jobs:
        return
    moment = database_now(session)
    for key, entry in jobs.items():
        if session.get(JobRow, key) is None:
            job, needs = entry.job, needs_of(entry.job, stack, entry.pinned)
            session.add(
                JobRow(
                    digest=key,
                    lane=job.lane,
                    spec=job,
                    labels=json.dumps(needs.labels),
                    needs=needs,
                    alone=entry.alone,
                    size=len(job.tasks),
                    not_before=moment,
                )
            )
            session.flush()
        session.add(
            NeededJobRow(
                qualification_id=qualification.id,
                job=key,
                run=qualification.run,
                purpose=entry.purpose,
                priority=priority(entry),
                request=request,
            )
        )


def _drop(session: Session, jobs: Collection[str], *mine: ColumnElement[bool]) -> None:
    session.execute(delete(NeededJobRow).where(*mine, NeededJobRow.job.in_(jobs)))
    # A running job stays until its workers learn, at their next heartbeat, that nobody needs it.
    idle = JobRow.digest.in_(jobs), JobRow.running == 0
    session.execute(delete(JobRow).where(*idle, ~_is_needed()))


def _is_needed() -> ColumnElement[bool]:
    return exists().where(NeededJobRow.job == JobRow.digest)


@cache
def _heads_query() -> Select[*tuple[Any, ...]]:
    """The best and the oldest job for each repository and set of needs.

    The query is cached, because every sweep runs it, and building it is slower than running it.
    """
    other = aliased(JobRow)
    lane_is_busy = exists().where(other.lane == JobRow.lane, other.running > 0)
    holder_has_lease = exists().where(
        LeaseRow.job == JobRow.digest, LeaseRow.holder == bindparam("holder")
    )
    alike, age = (PullRow.repository_id, JobRow.needs), (JobRow.not_before, JobRow.digest)
    rank = NeededJobRow.priority, NeededJobRow.qualification_id, JobRow.running, *age
    ranked = (
        needed_jobs_query()
        .add_columns(
            func.row_number().over(partition_by=alike, order_by=rank).label("by_rank"),
            func.row_number().over(partition_by=alike, order_by=age).label("by_age"),
        )
        .where(JobRow.not_before <= bindparam("now"))
        .where(or_(~lane_is_busy, (JobRow.spare > 0) & ~holder_has_lease))
        .subquery()
    )
    return select(ranked).where(or_(ranked.c.by_rank == 1, ranked.c.by_age == 1))
