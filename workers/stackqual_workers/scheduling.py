"""The service's short control tasks, and the sweep that finds pending work.

The scheduler runs them in a fleet, and ``serve`` runs them when there is no broker.
"""

import logging
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from stackqual.context import TaskName
from stackqual.db import intake
from stackqual.db.columns import database_now
from stackqual.db.qualifications import SERVICE, UNSETTLED, new_token
from stackqual.db.tables import LeaseRow, QualificationRow
from stackqual.github import comment_commands, outbox, polling
from stackqual.github.context import ServiceContext
from stackqual.github.intake import process_backlog
from stackqual.qualifications.advance import advance_dirty, dirty_qualifications
from stackqual.qualifications.refresh import refresh, repositories_to_refresh
from stackqual.qualifications.remake import advance_requests, due_requests
from stackqual.queue import jobs, leases, workers
from stackqual.queue.leases import LEASE_TOKENS
from stackqual_workers.task_threads import Handler

log = logging.getLogger(__name__)
SWEEP_SECONDS = 0.5
_EXPIRED_LEASES = LEASE_TOKENS.where(LeaseRow.expires_at < bindparam("now"))


class _GitHubTask(NamedTuple):
    """A task that calls GitHub, and therefore runs only if the service has credentials."""

    due: Callable[[ServiceContext, Session], bool]
    """Whether the task has work to do. Every sweep calls this, so it must be cheap."""
    run: Callable[[ServiceContext], None]


_GITHUB_TASKS = {
    TaskName.RECONCILE: _GitHubTask(polling.has_due_work, polling.poll_due_repositories),
    TaskName.COMMANDS: _GitHubTask(
        comment_commands.has_due_work, comment_commands.run_due_commands
    ),
    TaskName.REPORT: _GitHubTask(outbox.has_reports_to_send, outbox.send_reports),
}


def control_tasks(context: ServiceContext) -> dict[TaskName, Handler]:
    tasks: dict[TaskName, Handler] = {
        TaskName.INTAKE: partial(process_backlog, context),
        TaskName.REFRESH: partial(refresh, context),
        TaskName.ADVANCE: partial(_advance, context),
    }
    for name, task in _GITHUB_TASKS.items() if context.github else ():
        tasks[name] = partial(task.run, context)
    return tasks


def _advance(context: ServiceContext) -> None:
    advance_dirty(context, SERVICE)
    advance_requests(context)


def resume_service(context: ServiceContext) -> None:
    """Requests new environment fingerprints, since software may have changed during downtime."""
    # A fleet's workers report a changed environment by declining jobs.
    if workers.is_fleet(context, SERVICE):
        return
    token = new_token()
    with context.database.write() as session:
        query = select(QualificationRow).where(UNSETTLED, QualificationRow.run == SERVICE)
        for row in session.scalars(query):
            row.requests, row.dirty = row.requests.model_copy(update={"survey": token}), True


def sweep_service(context: ServiceContext) -> None:
    """Sweeps the service's own work, and records that the scheduler is alive."""
    sweep(context, SERVICE)
    workers.scheduler_heartbeat(context)


def sweep(context: ServiceContext, run: str) -> None:
    """Releases expired leases, and wakes every task that has work pending.

    Because of the sweep, a lost message or a dead worker only delays work.
    """
    with context.database.read() as session:
        now = database_now(session)
        available = workers.available_workers(context, session, run, now)
        expired = session.execute(_EXPIRED_LEASES, {"now": now}).first()
        stuck = expired or workers.has_unserved_work(session, available)
    if stuck:
        with context.database.write() as session:
            _release_expired_leases(session)
            available = workers.available_workers(context, session, run, database_now(session))
            workers.handle_unserved_jobs(session, available)
    with context.database.read() as session:
        pending: dict[TaskName, object] = {
            TaskName.INTAKE: run == SERVICE and intake.newest_delivery(session),
            TaskName.REFRESH: run == SERVICE and repositories_to_refresh(session),
            TaskName.ADVANCE: dirty_qualifications(session, run)
            or (run == SERVICE and due_requests(session)),
            TaskName.WORK: jobs.next_candidates(
                session, run, database_now(session), available.serves
            ),
        }
        if run == SERVICE and context.github:
            pending |= {name: task.due(context, session) for name, task in _GITHUB_TASKS.items()}
    for name in filter(pending.get, pending):
        context.send(name)


def _release_expired_leases(session: Session) -> None:
    now = database_now(session)
    for digest, token in session.execute(_EXPIRED_LEASES, {"now": now}).all():
        # Do not wait for the row's lock. A worker that froze during its heartbeat still has it, and
        # waiting would block every other writer.
        locked = leases.lock_lease(session, digest, token, wait=False)
        if locked and locked[1].expires_at < now:
            log.info("Worker %s lost its lease of job %s", locked[1].holder, digest[:12])
            leases.release(session, *locked, now, leases.LOST)
