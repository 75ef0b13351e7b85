"""Carries out the commands that were stored: those in comments, and checks' Re-run buttons."""

import logging
from datetime import timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.domain.errors import MachineFaultError, StackqualError
from stackqual.domain.orders import Order, order_in
from stackqual.github.errors import GitHubError
from stackqual.services.context import Context, TaskName
from stackqual.services.events.answers import answer
from stackqual.services.events.reading import Reader
from stackqual.services.events.seeking import Seeker
from stackqual.services.judging.chains import PATIENCE
from stackqual.services.judging.reruns import record_rerun
from stackqual.services.lookup import find_open_pull
from stackqual.services.retries import log_failure, pause_after
from stackqual.services.reviews import vetting
from stackqual.services.security import approvals
from stackqual.services.security.permissions import can_write
from stackqual.store import pulls, qualifications
from stackqual.store.columns import now
from stackqual.store.database import DatabaseFaultError
from stackqual.store.tables import CommentRow, PullRow, RepositoryRow, RevisionRow
from stackqual.store.tables.intake import CommandRow

log = logging.getLogger(__name__)
_LONGEST_WAIT = timedelta(days=1)
"""How long a command waits for its pull to turn up. An outage of any length is waited out."""
_REFUSALS = (403, 404, 410, 422)


class _TooEarlyError(MachineFaultError):
    pass


def due(context: Context, session: Session) -> bool:
    query = select(CommandRow.id).where(CommandRow.due_at <= now())
    return session.scalar(query.limit(1)) is not None or vetting.due(session)


def run(context: Context) -> None:
    vetting.run(context)  # Findings in comments wait for the same look-up as commands do.
    with context.database.read() as session:
        query = select(CommandRow.id).where(CommandRow.due_at <= now())
        waiting = list(session.scalars(query.order_by(CommandRow.id)))
    for id in waiting:
        with context.database.write() as session:
            command = session.get_one(CommandRow, id, with_for_update=True)
            if command.due_at is None or command.due_at > now():
                continue  # Another process has it.
            command.due_at = now() + timedelta(seconds=4 * context.settings.lease_seconds)
            repository = session.get_one(RepositoryRow, command.repository_id)
        due_at = None
        try:
            _handle(context, repository, command)
        except DatabaseFaultError:
            raise
        except Exception as error:
            if not isinstance(error, _TooEarlyError):
                log_failure(log, f"A command on {repository.name}", error)
            due_at = now() + pause_after(error, command.tries)
        with context.database.write() as session:
            row = session.get_one(CommandRow, id)
            row.due_at, row.tries = due_at, row.tries + 1


def _handle(context: Context, repository: RepositoryRow, command: CommandRow) -> None:
    assert context.github is not None
    if command.outcome is None:
        if reason := _reason_to_ignore(context, repository, command):
            _settle(context, command, "ignored", reason)
        else:
            try:
                _obey(context, repository, command)
            except StackqualError as error:
                _settle(context, command, "mistaken", str(error))
    with context.database.read() as session:
        command = session.get_one(CommandRow, command.id)
    if command.comment_id is not None and command.outcome != "ignored":
        try:
            answer(context, context.github, repository.name, command)
        except GitHubError as error:
            if error.wait or error.status not in _REFUSALS:
                raise
            log.warning("A command on %s cannot be answered: %s", repository.name, error)


def _reason_to_ignore(
    context: Context, repository: RepositoryRow, command: CommandRow
) -> str | None:
    assert context.github is not None
    login = command.said.author
    if login.lower() == context.github.login().lower():
        return "It is stackqual's own comment."
    if not can_write(context, repository, login, fresh=True):
        return "Its sender has no write access."
    if command.number is None:
        return None
    # The writer saw the pull as it is on GitHub, perhaps after a push that is still on its way.
    Seeker(Reader(context, repository), {}, requests=20).store([command.number])
    with context.database.read() as session:
        written = session.get(CommentRow, (repository.id, command.number, command.comment_id))
        known = pulls.find(session, repository.id, f"#{command.number}")
    if written and written.comment is None:
        return "The comment was deleted."
    if known is None and now() - command.received_at < _LONGEST_WAIT:
        raise _TooEarlyError
    return None if known else "Its pull never turned up."


def _obey(context: Context, repository: RepositoryRow, command: CommandRow) -> None:
    order, by = order_in(command.said.body.split("\n")), command.said.author
    if command.number is not None:
        for head in order.approvals:
            approvals.approve(context, repository.name, command.number, head, by)
    # An approval may be given twice. A rerun is asked for in the transaction that says it was.
    with context.database.write() as session:
        row = session.get_one(CommandRow, command.id, with_for_update=True)
        if row.outcome is None and order.rerun:
            for pull in _concerned(session, repository, command, order):
                record_rerun(session, pull, order.rerun, by)
        row.outcome = row.outcome or "obeyed"
    context.send(TaskName.REFRESH)


def _concerned(
    session: Session, repository: RepositoryRow, command: CommandRow, order: Order
) -> list[PullRow]:
    if command.number is None:
        ids = select(RevisionRow.pull_id).where(RevisionRow.head == command.head)
        found = pulls.every(session, repository.id, PullRow.id.in_(ids), PullRow.state == "open")
        return [row for row in found if row.pull.head == command.head]
    row = find_open_pull(session, repository.name, command.number)
    names_gates = order.rerun and order.rerun.gates
    if names_gates and row.tries < PATIENCE and not qualifications.latest(session, row.id):
        raise _TooEarlyError  # Which gates there are is not known yet.
    return [row]


def _settle(context: Context, command: CommandRow, outcome: str, reason: str) -> None:
    with context.database.write() as session:
        row = session.get_one(CommandRow, command.id, with_for_update=True)
        if row.outcome is None:
            row.outcome, row.reason = outcome, reason
