"""Which job is next."""

import json
from collections.abc import Callable
from datetime import datetime
from functools import cache
from typing import Any

from sqlalchemy import Select, bindparam, exists, func, or_, select
from sqlalchemy.orm import Session, aliased

from stackqual.domain.fairness import Candidate, Served, in_order
from stackqual.domain.placement import Needs, Offer
from stackqual.store.tables import JobRow, LeaseRow, PullRow, QualificationRow, WantRow
from stackqual.store.tables.workers import TurnRow


def wanted() -> Select[*tuple[Any, ...]]:
    """A row for each want of a run."""
    job = JobRow.digest, JobRow.needs, JobRow.running, JobRow.not_before, JobRow.alone
    return (
        select(*job, PullRow.repository_id, WantRow.priority, WantRow.qualification_id)
        .select_from(JobRow)
        .join(WantRow)
        .join(QualificationRow)
        .join(PullRow)
        .where(WantRow.run == bindparam("run"))
    )


def candidate(row: Any) -> Candidate:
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


def heads(
    session: Session, run: str, now: datetime, fits: Callable[[Needs], bool], holder: str = ""
) -> list[Candidate]:
    """Of the jobs that could start or be joined now, all that might be next."""
    rows = session.execute(_heads(), {"run": run, "now": now, "holder": holder})
    return [candidate(row) for row in rows if fits(row.needs)]


def next_for(session: Session, run: str, now: datetime, offer: Offer) -> Candidate | None:
    found = heads(session, run, now, offer.fits, offer.name)
    # A repository by itself competes with nobody.
    shares = served(session, held=len({one.repository for one in found}) > 1) if found else Served()
    return next(in_order(found, shares, now), None)


def served(session: Session, *, held: bool = True) -> Served:
    found = Served()
    for turn in session.scalars(select(TurnRow)):
        found.last[turn.repository_id, tuple(json.loads(turn.labels))] = turn.last
        found.turns[turn.repository_id] += turn.count
    if held:
        share = LeaseRow.repository_id, JobRow.labels
        query = select(*share, func.count()).join(JobRow).group_by(*share)
        for repository, labels, number in session.execute(query):
            found.held[repository, tuple(json.loads(labels))] = number
    return found


def count_turn(session: Session, repository: int, labels: str) -> None:
    last = (session.scalar(select(func.max(TurnRow.last))) or 0) + 1
    if turn := session.get(TurnRow, (repository, labels)):
        turn.last, turn.count = last, turn.count + 1
    else:
        session.add(TurnRow(repository_id=repository, labels=labels, last=last, count=1))


@cache
def _heads() -> Select[*tuple[Any, ...]]:
    """Built once: that takes longer than running it, which every sweep does."""
    other = aliased(JobRow)
    lane_is_busy = exists().where(other.lane == JobRow.lane, other.running > 0)
    is_at_it = exists().where(LeaseRow.job == JobRow.digest, LeaseRow.holder == bindparam("holder"))
    alike, age = (PullRow.repository_id, JobRow.needs), (JobRow.not_before, JobRow.digest)
    rank = WantRow.priority, WantRow.qualification_id, JobRow.running, *age
    ranked = (
        wanted()
        .add_columns(
            func.row_number().over(partition_by=alike, order_by=rank).label("by_rank"),
            func.row_number().over(partition_by=alike, order_by=age).label("by_age"),
        )
        .where(JobRow.not_before <= bindparam("now"))
        .where(or_(~lane_is_busy, (JobRow.spare > 0) & ~is_at_it))
        .subquery()
    )
    return select(ranked).where(or_(ranked.c.by_rank == 1, ranked.c.by_age == 1))
