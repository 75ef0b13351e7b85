"""The queue: jobs, and who wants them."""

import json
from collections.abc import Iterable

from sqlalchemy import ColumnElement, delete, exists, func, select, update
from sqlalchemy.orm import Session

from stackqual.domain.facts import Fault
from stackqual.domain.ledger import Want
from stackqual.domain.placement import needs_of
from stackqual.store.columns import database_now
from stackqual.store.tables import FaultRow, JobRow, LeaseRow, QualificationRow, WantRow

_FULL_STAGE = 10_000


def set_wants(session: Session, qualification: QualificationRow, wants: Iterable[Want]) -> None:
    """Make these, and no others, the jobs that the qualification wants."""
    wanted = {want.job.digest: want for want in wants}
    mine = WantRow.qualification_id == qualification.id
    before = set(session.scalars(select(WantRow.job).where(mine)))
    if dropped := before - wanted.keys():
        session.execute(delete(WantRow).where(mine, WantRow.job.in_(dropped)))
        # A running job stays until its workers hear, at the next heartbeat, that it is not wanted.
        idle = JobRow.digest.in_(dropped), JobRow.running == 0
        session.execute(delete(JobRow).where(*idle, ~_is_wanted()))
    if not (new := wanted.keys() - before):
        return
    stack, moment = qualification.inputs.stack, database_now(session)
    layer = sum(not p.merged for p in stack.prerequisites)
    for digest in new:
        want, job = wanted[digest], wanted[digest].job
        if session.get(JobRow, digest) is None:
            needs = needs_of(job, stack, want.pinned)
            session.add(
                JobRow(
                    digest=digest,
                    lane=job.lane,
                    spec=job,
                    labels=json.dumps(needs.labels),
                    needs=needs,
                    alone=want.alone,
                    size=len(job.tasks),
                    not_before=moment,
                )
            )
            session.flush()
        session.add(
            WantRow(
                qualification_id=qualification.id,
                job=digest,
                run=qualification.run,
                purpose=want.purpose,
                priority=want.full * _FULL_STAGE + layer,
            )
        )


def is_wanted(session: Session, job: JobRow) -> bool:
    return bool(session.scalar(select(exists().where(WantRow.job == job.digest))))


def finish(session: Session, job: JobRow, fault: Fault | None = None) -> None:
    """Take the job off the queue, and have those who wanted it look again.

    One that still awaits another shard of the recipe would read it all and learn nothing.
    """
    wanting = list(
        session.scalars(select(WantRow.qualification_id).where(WantRow.job == job.digest))
    )
    if fault:
        for qualification in wanting:
            session.merge(FaultRow(qualification_id=qualification, job=job.digest, fault=fault))
    sibling = JobRow.lane.startswith(job.lane.partition("/")[0]), JobRow.lane != job.lane
    awaiting = select(WantRow.qualification_id).join(JobRow).where(*sibling)
    told = QualificationRow.id.in_(wanting), QualificationRow.id.not_in(awaiting)
    session.execute(update(QualificationRow).where(*told).values(dirty=True))
    session.execute(delete(WantRow).where(WantRow.job == job.digest))
    if job.running:
        session.execute(delete(LeaseRow).where(LeaseRow.job == job.digest))
    session.delete(job)


def faults(session: Session, qualification: int) -> dict[str, Fault]:
    rows = session.scalars(select(FaultRow).where(FaultRow.qualification_id == qualification))
    return {row.job: row.fault for row in rows}


def stop_waiting(session: Session, qualification: int) -> None:
    """No worker that appears from now on resumes it."""
    waiting = FaultRow.qualification_id == qualification, FaultRow.needs.is_not(None)
    session.execute(update(FaultRow).where(*waiting).values(needs=None))


def remaining(session: Session, qualification: int) -> dict[str, int]:
    """How many runs each of the qualification's purposes is still waiting for."""
    query = (
        select(WantRow.purpose, func.sum(JobRow.size - JobRow.done))
        .join(JobRow)
        .where(WantRow.qualification_id == qualification)
        .group_by(WantRow.purpose)
    )
    return {purpose: int(left) for purpose, left in session.execute(query)}


def _is_wanted() -> ColumnElement[bool]:
    return exists().where(WantRow.job == JobRow.digest)
