"""Finds work that a lost message or a dead worker left lying, so that nothing is lost."""

import json

from sqlalchemy import select

from stackqual.domain.facts import Fault
from stackqual.domain.reasons import Code
from stackqual.domain.wording import listed
from stackqual.services import refresh
from stackqual.services.advance import dirty, new_token, supersede
from stackqual.services.context import Context, TaskName
from stackqual.services.duties import DUTIES
from stackqual.store import jobs, workers
from stackqual.store.columns import now
from stackqual.store.qualifications import SERVICE, UNSETTLED
from stackqual.store.tables import JobRow, QualificationRow, WantRow


def sweep(context: Context, run: str) -> None:
    labels = context.settings.labels
    expired = jobs.leased(JobRow.expires_at < now())
    with context.database.read() as session:
        mine = select(WantRow.job).where(WantRow.run == run)
        unserved = select(JobRow).where(
            JobRow.labels.in_(jobs.labels_beyond(session, labels)), JobRow.digest.in_(mine)
        )
        stuck = session.scalar(expired) or session.scalar(unserved)
    if stuck:
        with context.database.write() as session:
            for job in session.scalars(expired).all():
                jobs.release(session, job, Fault(message="its worker stopped answering"))
            for job in session.scalars(unserved).all():
                message = f"no worker has the label {listed(json.loads(job.labels))}"
                jobs.finish(session, job, Fault(code=Code.NO_WORKER, message=message))
    with context.database.read() as session:
        pending: dict[TaskName, object] = {
            TaskName.REFRESH: run == SERVICE and refresh.due(session),
            TaskName.ADVANCE: dirty(session, run),
            TaskName.WORK: jobs.waiting(session, run, labels),
        }
        if run == SERVICE and context.github:
            pending |= {name: duty.due(context, session) for name, duty in DUTIES.items()}
    for name in filter(pending.get, pending):
        context.send(name)


def clear_up_after(context: Context, process: str) -> None:
    """Free the jobs of a process that has ended, and stop the ``check`` that it was running."""
    with context.database.write() as session:
        for row in session.scalars(
            select(QualificationRow).where(UNSETTLED, QualificationRow.run == process)
        ).all():
            supersede(session, row, "the check was interrupted")
        for job in session.scalars(jobs.leased(JobRow.holder == process)).all():
            jobs.release(session, job)
        workers.forget(session, process)


def resume_service(context: Context) -> None:
    """The machine may have changed while the service was down, so look at it again."""
    token = new_token()
    with context.database.write() as session:
        query = select(QualificationRow).where(UNSETTLED, QualificationRow.run == SERVICE)
        for row in session.scalars(query):
            row.requests, row.dirty = row.requests.model_copy(update={"survey": token}), True
