"""What a qualification is doing at this moment, and how long it has to go."""

from collections import defaultdict
from datetime import datetime
from math import ceil
from typing import Literal

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.domain import estimates
from stackqual.domain.estimates import Basis, Span, Work
from stackqual.domain.records import Record
from stackqual.domain.reports import Outcome
from stackqual.services.context import Context
from stackqual.services.views import queue
from stackqual.services.views.layers import find_qualification
from stackqual.store import timings
from stackqual.store.columns import now
from stackqual.store.tables import JobRow, QualificationRow, WantRow

_MOST_TAILS = 2
_ORDER = ("running", "waiting", "upcoming")


class Tail(Record):
    job: str
    text: str
    """The command that is running, and the last lines of its log."""


class Step(Record):
    name: str
    """A gate's name, ``build NAME``, ``corpus NAME``, ``environment`` or ``probe``."""
    state: Literal["running", "waiting", "upcoming"]
    """One that is ``waiting`` needs a worker, and one that is ``upcoming`` an earlier step."""
    done: int = 0
    total: int = 0
    """Runs, on both sides."""
    started_at: datetime | None = None
    seconds_left: int | None = None
    """Null if unknown. For a step that is not running, it counts from its start."""
    basis: Basis | None = None
    """Its present ``rate``, or its ``history``; ``overdue`` once it has outlasted that."""
    waits_for: str | None = None
    tails: tuple[Tail, ...] = ()


class Live(Record):
    id: int
    active: bool
    """False once it has settled."""
    seconds_left: int | None = None
    """For this layer, if nothing must be confirmed or probed. Null if unknown."""
    steps: tuple[Step, ...] = ()
    """Those that have not finished."""


def of_qualification(context: Context, id: int) -> Live:
    with context.database.read() as session:
        row = find_qualification(session, id)
        if row.judgement.state.settled:
            return Live(id=id, active=False)
        return _live(context, session, row)


def work_of(job: JobRow) -> Work:
    left = job.size - job.done
    if job.started_at is None:
        return Work(left)
    return Work(left, job.done - job.done_at_start, (now() - job.started_at).total_seconds())


def tail_of(job: JobRow) -> str | None:
    return next((lease.tail for lease in job.leases if lease.tail), None)


def _live(context: Context, session: Session, row: QualificationRow) -> Live:
    wanted = select(WantRow.purpose, JobRow).join(JobRow).where(WantRow.qualification_id == row.id)
    jobs = defaultdict(list)
    for purpose, job in session.execute(wanted.order_by(WantRow.purpose, JobRow.digest)):
        jobs[purpose].append(job)
    gates = {gate.name: gate for gate in row.judgement.gates}
    upcoming = [
        name
        for name, gate in gates.items()
        if gate.outcome is Outcome.QUEUED and not gate.attested and name not in jobs
    ]
    spans = timings.recent(session, row.pull.repository_id, [*jobs, *upcoming])
    any_waits = any(not any(job.running for job in own) for own in jobs.values())
    places = {p.job.digest: p for p in queue.places(context, session, row.run)} if any_waits else {}
    steps = [
        _step(name, own, gates[name].runs if name in gates else 0, spans, places)
        for name, own in jobs.items()
    ]
    for name in upcoming:
        usual = estimates.usual([name], spans)
        steps.append(
            Step(
                name=name,
                state="upcoming",
                seconds_left=_whole(usual),
                basis=None if usual is None else "history",
                waits_for=gates[name].summary,
            )
        )
    seconds = estimates.in_all(
        [step.seconds_left for step in steps if step.state == "running"],
        [step.seconds_left for step in steps if step.state == "waiting"],
        estimates.usual(upcoming, spans),
    )
    steps.sort(key=lambda step: _ORDER.index(step.state))
    return Live(id=row.id, active=True, seconds_left=_whole(seconds), steps=tuple(steps))


def _step(
    name: str, jobs: list[JobRow], runs: int, spans: list[Span], places: dict[str, queue.Place]
) -> Step:
    running = [job for job in jobs if job.running]
    total = max(runs, sum(job.size for job in jobs))
    estimate = estimates.of_step(list(map(work_of, jobs)), [s for s in spans if s.purpose == name])
    queued = (places[job.digest] for job in jobs if job.digest in places)
    first = None if running else min(queued, key=lambda place: place.position, default=None)
    tails = [Tail(job=job.digest[:12], text=text) for job in running if (text := tail_of(job))]
    return Step(
        name=name,
        state="running" if running else "waiting",
        done=total - sum(job.size - job.done for job in jobs),
        total=total,
        started_at=min((job.started_at for job in running if job.started_at), default=None),
        seconds_left=_whole(estimate.seconds),
        basis=estimate.basis,
        waits_for=first.why() if first else None,
        tails=tuple(tails[:_MOST_TAILS]),
    )


def _whole(seconds: float | None) -> int | None:
    return None if seconds is None else ceil(seconds)
