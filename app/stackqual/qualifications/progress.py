"""The progress of running qualifications: what they are doing, and how long they still need."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from math import ceil
from typing import Literal

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.context import Context
from stackqual.core.document import Qualification
from stackqual.core.records import Record
from stackqual.core.reports import ItemReport, Outcome
from stackqual.db import qualifications
from stackqual.db.columns import now
from stackqual.db.lookup import find_pull
from stackqual.db.tables import JobRow, NeededJobRow, QualificationRow
from stackqual.qualifications.layers import find_qualification
from stackqual.qualifications.status import pull_document, qualification_document
from stackqual.queue import estimates, jobs
from stackqual.queue.estimates import Basis, FinishedJob, UnfinishedJob
from stackqual.queue.jobs import FOR_VERDICT

_MOST_TAILS = 2
_STATE_ORDER = ("running", "waiting", "upcoming")


@dataclass(frozen=True)
class Progress:
    """A qualification as a terminal shows it while waiting."""

    document: Qualification
    remaining: dict[str, int]
    """The number of runs still to come, for each gate or build."""


class LogTail(Record):
    job: str
    text: str
    """The command that is running, and the last lines of its log."""


class LiveStep(Record):
    """A gate, build or other step that has not finished."""

    name: str
    """A gate's name, ``build NAME``, ``corpus NAME``, ``environment`` or ``probe``."""
    state: Literal["running", "waiting", "upcoming"]
    """A ``waiting`` step needs a worker. An ``upcoming`` step needs an earlier step to finish."""
    done: int = 0
    total: int = 0
    """The number of runs, on both sides together."""
    started_at: datetime | None = None
    seconds_left: int | None = None
    """Null if unknown. For a step that is not running, it is the step's expected duration."""
    basis: Basis | None = None
    """What the estimate is based on: the step's current ``rate``, or its ``history``.

    ``overdue`` means that the step has already taken longer than its history suggests.
    """
    waits_for: str | None = None
    tails: tuple[LogTail, ...] = ()


class LiveProgress(Record):
    """What a qualification is doing at this moment."""

    id: int
    active: bool
    """False once the qualification has settled."""
    seconds_left: int | None = None
    """The estimate for this layer, assuming no confirming reruns and no probe. Null if unknown."""
    steps: tuple[LiveStep, ...] = ()
    """The steps that have not finished."""


def check_progress(context: Context, ids: list[int]) -> list[Progress]:
    """The progress of a local check's qualifications.

    It raises a database fault, such as a full disk, which the service would wait out.
    """
    if context.database.fault:
        raise context.database.fault
    with context.database.read() as session:
        rows = (session.get_one(QualificationRow, id) for id in ids)
        return [_progress(session, qualification_document(session, row)) for row in rows]


def pulls_progress(context: Context, repo: str, numbers: list[int]) -> list[Progress]:
    """The progress of the service's current qualification of each pull."""
    with context.database.read() as session:
        rows = (find_pull(session, repo, number) for number in numbers)
        return [_progress(session, pull_document(session, row)) for row in rows]


def worst_items(context: Context, qualification: int, gate: str, limit: int) -> list[ItemReport]:
    """A gate's listed items, the most serious first."""
    with context.database.read() as session:
        return qualifications.gate_items(session, qualification, gate, limit=limit)


def live_progress(context: Context, id: int) -> LiveProgress:
    with context.database.read() as session:
        row = find_qualification(session, id)
        if row.judgement.state.settled:
            return LiveProgress(id=id, active=False)
        return _live(context, session, row)


def work_of(job: JobRow) -> UnfinishedJob:
    """How much of a job is left, and how fast it has gone since it started."""
    left = job.size - job.done
    if job.started_at is None:
        return UnfinishedJob(left)
    return UnfinishedJob(
        left, job.done - job.done_at_start, (now() - job.started_at).total_seconds()
    )


def tail_of(job: JobRow) -> str | None:
    """The last lines of a running job's log."""
    return next((lease.tail for lease in job.leases if lease.tail), None)


def _progress(session: Session, document: Qualification) -> Progress:
    running = None if document.state.settled else document.id
    return Progress(document, jobs.remaining_runs(session, running) if running else {})


def _live(context: Context, session: Session, row: QualificationRow) -> LiveProgress:
    needed = (
        select(NeededJobRow.purpose, JobRow)
        .join(JobRow)
        .where(NeededJobRow.qualification_id == row.id, FOR_VERDICT)
    )
    jobs = defaultdict(list)
    for purpose, job in session.execute(needed.order_by(NeededJobRow.purpose, JobRow.digest)):
        jobs[purpose].append(job)
    gates = {gate.name: gate for gate in row.judgement.gates}
    upcoming = [
        name
        for name, gate in gates.items()
        if gate.outcome is Outcome.QUEUED and not gate.attested and name not in jobs
    ]
    history = estimates.recent_timings(session, row.pull.repository_id, [*jobs, *upcoming])
    any_waiting = any(not any(job.running for job in own) for own in jobs.values())
    places = (
        {p.job.digest: p for p in estimates.queue_positions(context, session, row.run)}
        if any_waiting
        else {}
    )
    steps = [
        _step(name, own, gates[name].runs if name in gates else 0, history, places)
        for name, own in jobs.items()
    ]
    for name in upcoming:
        usual = estimates.usual_seconds([name], history)
        steps.append(
            LiveStep(
                name=name,
                state="upcoming",
                seconds_left=_rounded_up(usual),
                basis=None if usual is None else "history",
                waits_for=gates[name].summary,
            )
        )
    seconds = estimates.total_seconds_left(
        [step.seconds_left for step in steps if step.state == "running"],
        [step.seconds_left for step in steps if step.state == "waiting"],
        estimates.usual_seconds(upcoming, history),
    )
    steps.sort(key=lambda step: _STATE_ORDER.index(step.state))
    return LiveProgress(
        id=row.id, active=True, seconds_left=_rounded_up(seconds), steps=tuple(steps)
    )


def _step(
    name: str,
    jobs: list[JobRow],
    runs: int,
    history: list[FinishedJob],
    places: dict[str, estimates.QueuePosition],
) -> LiveStep:
    running = [job for job in jobs if job.running]
    total = max(runs, sum(job.size for job in jobs))
    estimate = estimates.step_estimate(
        list(map(work_of, jobs)), [s for s in history if s.purpose == name]
    )
    queued = (places[job.digest] for job in jobs if job.digest in places)
    first = None if running else min(queued, key=lambda place: place.position, default=None)
    tails = [LogTail(job=job.digest[:12], text=text) for job in running if (text := tail_of(job))]
    return LiveStep(
        name=name,
        state="running" if running else "waiting",
        done=total - sum(job.size - job.done for job in jobs),
        total=total,
        started_at=min((job.started_at for job in running if job.started_at), default=None),
        seconds_left=_rounded_up(estimate.seconds),
        basis=estimate.basis,
        waits_for=first.why() if first else None,
        tails=tuple(tails[:_MOST_TAILS]),
    )


def _rounded_up(seconds: float | None) -> int | None:
    return None if seconds is None else ceil(seconds)
