"""Jobs that no worker can take: they wait, then get a new survey or a reason, and later resume."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import bindparam, delete, select
from sqlalchemy.orm import Session

from stackqual.domain.facts import Fault, Resurvey
from stackqual.domain.placement import Needs, Offer, Post, declines, lack
from stackqual.domain.reasons import Code
from stackqual.services.context import Context
from stackqual.services.judging.advance import new_token
from stackqual.store import jobs, workers
from stackqual.store.qualifications import SERVICE
from stackqual.store.tables import FaultRow, JobRow, QualificationRow, WantRow

_MOST_RESURVEYS = 8
"""A fingerprint that is never the same twice must not keep a qualification going for ever."""
_IDLE = (
    JobRow.running == 0,
    JobRow.digest.in_(select(WantRow.job).where(WantRow.run == bindparam("run"))),
)
_WAITING = select(JobRow.needs, JobRow.unserved_since).where(*_IDLE).distinct()
_GIVEN_UP = select(FaultRow.needs).where(FaultRow.needs.is_not(None)).distinct()


def is_fleet(context: Context, run: str) -> bool:
    return run == SERVICE and context.settings.broker_url is not None


@dataclass(frozen=True)
class Staff:
    """Those that could take a job, however busy they are now."""

    run: str
    offers: Sequence[Offer]
    now: datetime
    wait: timedelta = timedelta()
    grace: timedelta = timedelta()
    """The wait while workers are there but have declined: time for the right one to restart."""

    def serves(self, needs: Needs) -> bool:
        return needs.at_service or any(offer.fits(needs) for offer in self.offers)

    def is_due(self, needs: Needs, since: datetime) -> bool:
        return self.now - since >= (self.grace if declines(needs, self.offers) else self.wait)


def staff_of(context: Context, session: Session, run: str, now: datetime) -> Staff:
    settings = context.settings
    if not is_fleet(context, run):
        return Staff(run, [Offer("", Post.EMBEDDED, settings.labels)], now)
    there = [row for row in workers.answering(session, run) if not row.draining]
    wait = timedelta(seconds=settings.worker_wait_seconds)
    grace = min(wait, timedelta(seconds=settings.lease_seconds))
    return Staff(run, workers.offers(session, there, Post.WORKER, now), now, wait, grace)


def need_attention(session: Session, staff: Staff) -> bool:
    return bool(_changed(session, staff) or _resumable(session, staff))


def attend(session: Session, staff: Staff) -> None:
    for needs in _resumable(session, staff):
        _resume(session, staff, needs)
    token = new_token()
    changed = JobRow.needs.in_(_changed(session, staff))
    for job in session.scalars(select(JobRow).where(*_IDLE, changed), {"run": staff.run}).all():
        if staff.serves(job.needs):
            job.unserved_since = None
        elif job.needs.pinned:
            job.needs = job.needs.model_copy(update={"pinned": None})
        else:
            job.unserved_since = job.unserved_since or staff.now
            if staff.is_due(job.needs, job.unserved_since):
                _give_up(session, staff, job, token)


def _changed(session: Session, staff: Staff) -> list[Needs]:
    """Of the jobs whose wait has to begin or end."""
    return [
        needs
        for needs, since in session.execute(_WAITING, {"run": staff.run})
        if (
            since is not None
            if staff.serves(needs)
            else since is None or staff.is_due(needs, since)
        )
    ]


def _resumable(session: Session, staff: Staff) -> list[Needs]:
    given_up = session.scalars(_GIVEN_UP) if staff.run == SERVICE else ()
    return [needs for needs in given_up if needs and staff.serves(needs)]


def _resume(session: Session, staff: Staff, needs: Needs) -> None:
    waiting = QualificationRow.id.in_(select(FaultRow.qualification_id).filter_by(needs=needs))
    token = new_token()
    for row in session.scalars(select(QualificationRow).where(waiting)).all():
        row.dirty = True
        if any(offer.post is Post.EMBEDDED for offer in staff.offers):  # It was started anew.
            row.requests = row.requests.model_copy(update={"survey": token})
    session.execute(delete(FaultRow).filter_by(needs=needs))


def _give_up(session: Session, staff: Staff, job: JobRow, token: str) -> None:
    fault = Fault(code=Code.NO_WORKER, message=lack(job.needs, staff.offers))
    wanting = (
        select(QualificationRow)
        .join(WantRow)
        .where(WantRow.job == job.digest, WantRow.run == staff.run)
    )
    for row in session.scalars(wanting).all():
        row.dirty = True
        if not _survey_anew(session, staff, job.needs, row, token):
            awaited = job.needs if staff.run == SERVICE else None
            session.merge(
                FaultRow(qualification_id=row.id, job=job.digest, fault=fault, needs=awaited)
            )
    jobs.finish(session, job)


def _survey_anew(
    session: Session, staff: Staff, needs: Needs, row: QualificationRow, token: str
) -> bool:
    """On a worker that has the tools in other versions. Both sides are then run there."""
    before = row.requests.resurveys
    labels = {offer.name: set(offer.labels) for offer in staff.offers}
    for name, decline in sorted(declines(needs, staff.offers).items()):
        if decline.differs is None or not labels[name].issuperset(decline.differs.worker):
            continue
        again = Resurvey(toolchain=decline.differs.key, worker=name, token=token)
        if again in before:
            return True
        tried = any((one.toolchain, one.worker) == (again.toolchain, name) for one in before)
        if not tried and len(before) < _MOST_RESURVEYS:
            row.requests = row.requests.model_copy(update={"resurveys": (*before, again)})
            workers.forget_declines(session, name)  # It may match again by now.
            return True
    return False
