"""How long jobs took."""

from collections.abc import Iterable

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.domain.estimates import Span
from stackqual.store.columns import now
from stackqual.store.tables import JobRow, PullRow, QualificationRow, WantRow
from stackqual.store.tables.workers import TimingRow

_REMEMBERED = 5
"""How many qualifications an estimate looks back on."""


def record(session: Session, job: JobRow, runs: int) -> None:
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
        times = {"started_at": job.started_at, "ended_at": now()}
        session.add(TimingRow(**first._asdict(), runs=runs, **times))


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
