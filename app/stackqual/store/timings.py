"""How long jobs took."""

from collections.abc import Iterable
from datetime import datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.domain.estimates import Span
from stackqual.domain.jobs import Job
from stackqual.store import evidence
from stackqual.store.tables import JobRow, PullRow, QualificationRow, WantRow
from stackqual.store.tables.workers import TimingRow

_REMEMBERED = 5
"""How many qualifications an estimate looks back on."""
_RECIPES_TRIED = 4


def record(session: Session, job: JobRow, runs: int, now: datetime) -> None:
    """Under the first qualification that wanted it."""
    query = (
        select(PullRow.repository_id, WantRow.purpose, WantRow.qualification_id)
        .select_from(WantRow)
        .join(QualificationRow)
        .join(PullRow)
        .where(WantRow.job == job.digest)
    )
    first = session.execute(query.order_by(WantRow.qualification_id).limit(1)).first()
    if first and job.started_at:
        times = {"started_at": job.started_at, "ended_at": now}
        recipe = job.lane.partition("/")[0]
        session.add(TimingRow(**first._asdict(), recipe=recipe, runs=runs, **times))


def of_tasks(session: Session, qualification: int, job: Job) -> dict[str, float]:
    """The seconds that the job's tasks took when its gate last ran them, on whatever tree."""
    want = session.get(WantRow, (qualification, job.digest))
    if want is None:
        return {}
    repository = (
        select(PullRow.repository_id)
        .join(QualificationRow)
        .where(QualificationRow.id == qualification)
    )
    alike = (
        TimingRow.repository_id == repository.scalar_subquery(),
        TimingRow.purpose == want.purpose,
    )
    newest = TimingRow.qualification_id.desc(), TimingRow.runs.desc()
    query = select(TimingRow.recipe).where(*alike).order_by(*newest).limit(_RECIPES_TRIED)
    keys = {task.key for task in job.tasks}
    for recipe in dict.fromkeys(session.scalars(query).all()):
        known = evidence.observations(session, recipe, keys)
        if seconds := {key: known[key][min(known[key])].seconds for key in keys & known.keys()}:
            return seconds
    return {}


def recent(session: Session, repository_id: int, purposes: Iterable[str]) -> list[Span]:
    spans = []
    for purpose in purposes:
        alike = TimingRow.repository_id == repository_id, TimingRow.purpose == purpose
        of = TimingRow.qualification_id
        newest = select(of).where(*alike).distinct().order_by(of.desc()).limit(_REMEMBERED)
        query = select(of, TimingRow.runs, TimingRow.started_at, TimingRow.ended_at)
        rows = session.execute(query.where(*alike, of.in_(newest.correlate(None))))
        spans += [
            Span(id, purpose, runs, start.timestamp(), end.timestamp())
            for id, runs, start, end in rows
        ]
    return spans
