"""Finds work that a lost message or a dead worker left lying, so that nothing is lost."""

import logging

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from stackqual.services.context import Context, TaskName
from stackqual.services.events.duties import DUTIES
from stackqual.services.fleet import unserved
from stackqual.services.judging import refresh
from stackqual.services.judging.advance import dirty, new_token, supersede
from stackqual.store import backlog, leases, order, workers
from stackqual.store.columns import database_now
from stackqual.store.qualifications import SERVICE, UNSETTLED
from stackqual.store.tables import LeaseRow, QualificationRow

log = logging.getLogger(__name__)
_LEASES = select(LeaseRow.job, LeaseRow.token)
_EXPIRED = _LEASES.where(LeaseRow.expires_at < bindparam("now"))


def sweep(context: Context, run: str) -> None:
    with context.database.read() as session:
        now = database_now(session)
        staff = unserved.staff_of(context, session, run, now)
        expired = session.execute(_EXPIRED, {"now": now}).first()
        stuck = expired or unserved.need_attention(session, staff)
    if stuck:
        with context.database.write() as session:
            _expire(session)
            staff = unserved.staff_of(context, session, run, database_now(session))
            unserved.attend(session, staff)
    with context.database.read() as session:
        pending: dict[TaskName, object] = {
            TaskName.INTAKE: run == SERVICE and backlog.newest(session),
            TaskName.REFRESH: run == SERVICE and refresh.due(session),
            TaskName.ADVANCE: dirty(session, run),
            TaskName.WORK: order.heads(session, run, database_now(session), staff.serves),
        }
        if run == SERVICE and context.github:
            pending |= {name: duty.due(context, session) for name, duty in DUTIES.items()}
    for name in filter(pending.get, pending):
        context.send(name)


def _expire(session: Session) -> None:
    now = database_now(session)
    for digest, token in session.execute(_EXPIRED, {"now": now}).all():
        # A worker that froze in its heartbeat has the lock, and must not hold up every writer.
        held = leases.held(session, digest, token, wait=False)
        if held and held[1].expires_at < now:
            log.info("Worker %s lost its lease of job %s", held[1].holder, digest[:12])
            leases.release(session, *held, now, leases.LOST)


def clear_up_after(context: Context, process: str) -> None:
    """Free the jobs of a process that has ended, and stop the ``check`` that it was running."""
    with context.database.write() as session:
        checks = select(QualificationRow).where(UNSETTLED, QualificationRow.run == process)
        for row in () if context.is_worker else session.scalars(checks).all():
            supersede(session, row, "the check was interrupted")
        for digest, token in session.execute(_LEASES.where(LeaseRow.holder == process)).all():
            if held := leases.held(session, digest, token):
                # A worker that stops in order gives its jobs back itself, so this one died.
                leases.release(session, *held, database_now(session), leases.LOST)
        workers.forget(session, process)


def resume_service(context: Context) -> None:
    """The machine may have changed while the service was down, so look at it again."""
    if unserved.is_fleet(context, SERVICE):  # Its workers say so themselves, by declining.
        return
    token = new_token()
    with context.database.write() as session:
        query = select(QualificationRow).where(UNSETTLED, QualificationRow.run == SERVICE)
        for row in session.scalars(query):
            row.requests, row.dirty = row.requests.model_copy(update={"survey": token}), True
