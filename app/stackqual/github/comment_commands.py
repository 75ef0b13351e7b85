"""Runs the queued commands, which come from ``/stackqual`` comments and checks' Re-run buttons.

Only people with write access can give commands. A comment gets a reaction that shows the outcome,
and one reply if its command is invalid.
"""

import logging
from datetime import timedelta
from typing import TYPE_CHECKING

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.context import Context, TaskName, log_failure, retry_delay_after
from stackqual.core.errors import GitHubError, MachineFaultError, StackqualError
from stackqual.db import pulls, qualifications
from stackqual.db.columns import now
from stackqual.db.database import DatabaseFaultError
from stackqual.db.lookup import find_open_pull
from stackqual.db.tables import CommandRow, CommentRow, PullRow, RepositoryRow, RevisionRow
from stackqual.github import finding_import
from stackqual.github.command_syntax import CommentRequest, parse_commands
from stackqual.github.context import ServiceContext
from stackqual.github.polling import PullLoader, PullReader
from stackqual.qualifications.requalification import record_rerun
from stackqual.qualifications.status import MOST_RESOLVE_ATTEMPTS
from stackqual.stacks import run_approvals

if TYPE_CHECKING:
    from stackqual.github.client import GitHub


log = logging.getLogger(__name__)
_LONGEST_WAIT = timedelta(days=1)
"""How long a command waits for its pull to be recorded. It waits out any outage of GitHub."""
_REFUSALS = (403, 404, 410, 422)
_LONGEST_REPLY = 600


class _TooEarlyError(MachineFaultError):
    """The command cannot run yet, and is retried without a warning in the log."""


def has_due_work(context: Context, session: Session) -> bool:
    """Whether a command, or the author of a finding, is waiting to be checked."""
    query = select(CommandRow.id).where(CommandRow.due_at <= now())
    return session.scalar(query.limit(1)) is not None or finding_import.has_unchecked_authors(
        session
    )


def run_due_commands(context: ServiceContext) -> None:
    """Runs each command that is due. A command that fails is retried later."""
    finding_import.check_authors(context)  # Findings need the same check of access as commands.
    with context.database.read() as session:
        query = select(CommandRow.id).where(CommandRow.due_at <= now())
        waiting = list(session.scalars(query.order_by(CommandRow.id)))
    for id in waiting:
        with context.database.write() as session:
            command = session.get_one(CommandRow, id, with_for_update=True)
            if command.due_at is None or command.due_at > now():
                continue  # Another process has claimed this command.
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
            due_at = now() + retry_delay_after(error, command.tries)
        with context.database.write() as session:
            row = session.get_one(CommandRow, id)
            row.due_at, row.tries = due_at, row.tries + 1


def _handle(context: ServiceContext, repository: RepositoryRow, command: CommandRow) -> None:
    """Runs a command unless an earlier attempt did, and then responds to it."""
    assert context.github is not None
    if command.outcome is None:
        if reason := _reason_to_ignore(context, repository, command):
            _set_outcome(context, command, "ignored", reason)
        else:
            try:
                _carry_out(context, repository, command)
            except StackqualError as error:
                _set_outcome(context, command, "mistaken", str(error))
    with context.database.read() as session:
        command = session.get_one(CommandRow, command.id)
    if command.comment_id is not None and command.outcome != "ignored":
        try:
            _respond(context, context.github, repository.name, command)
        except GitHubError as error:
            if error.wait or error.status not in _REFUSALS:
                raise
            log.warning("A command on %s cannot be answered: %s", repository.name, error)


def _reason_to_ignore(
    context: ServiceContext, repository: RepositoryRow, command: CommandRow
) -> str | None:
    assert context.github is not None
    login = command.said.author
    if login.lower() == context.github.login().lower():
        return "It is stackqual's own comment."
    if not context.can_write(repository, login, fresh=True):
        return "Its sender has no write access."
    if command.number is None:
        return None
    # The sender saw the pull as it is on GitHub, perhaps after a push that is not delivered yet.
    PullLoader(PullReader(context, repository), {}, requests=20).load([command.number])
    with context.database.read() as session:
        written = session.get(CommentRow, (repository.id, command.number, command.comment_id))
        known = pulls.find(session, repository.id, f"#{command.number}")
    if written and written.comment is None:
        return "The comment was deleted."
    if known is None and now() - command.received_at < _LONGEST_WAIT:
        raise _TooEarlyError
    return None if known else "Its pull never turned up."


def _carry_out(context: Context, repository: RepositoryRow, command: CommandRow) -> None:
    request, by = parse_commands(command.said.body.split("\n")), command.said.author
    if command.number is not None:
        for head in request.approvals:
            run_approvals.approve(context, repository.name, command.number, head, by)
    # Repeating an approval is harmless. A rerun must happen only once, so it is requested in the
    # transaction that stores the command's outcome.
    with context.database.write() as session:
        row = session.get_one(CommandRow, command.id, with_for_update=True)
        if row.outcome is None and request.rerun:
            for pull in _pulls_to_rerun(session, repository, command, request):
                record_rerun(session, pull, request.rerun, by)
        row.outcome = row.outcome or "obeyed"
    context.send(TaskName.REFRESH)


def _pulls_to_rerun(
    session: Session, repository: RepositoryRow, command: CommandRow, request: CommentRequest
) -> list[PullRow]:
    if command.number is None:
        ids = select(RevisionRow.pull_id).where(RevisionRow.head == command.head)
        found = pulls.select_pulls(
            session, repository.id, PullRow.id.in_(ids), PullRow.state == "open"
        )
        return [row for row in found if row.pull.head == command.head]
    row = find_open_pull(session, repository.name, command.number)
    names_gates = request.rerun and request.rerun.gates
    if (
        names_gates
        and row.tries < MOST_RESOLVE_ATTEMPTS
        and not qualifications.latest(session, row.id)
    ):
        raise _TooEarlyError  # The pull's gates are not known yet.
    return [row]


def _set_outcome(context: Context, command: CommandRow, outcome: str, reason: str) -> None:
    """Stores the command's outcome, unless another process already has."""
    with context.database.write() as session:
        row = session.get_one(CommandRow, command.id, with_for_update=True)
        if row.outcome is None:
            row.outcome, row.reason = outcome, reason


def _respond(context: Context, github: "GitHub", repo: str, command: CommandRow) -> None:
    """Reacts to the command's comment, and replies to a mistake. It is safe to call this twice."""
    if command.outcome == "mistaken":
        _reply(context, github, repo, command)
    reaction = {"content": "+1" if command.outcome == "obeyed" else "confused"}
    github.post(repo, f"issues/comments/{command.comment_id}/reactions", reaction)


def _reply(context: Context, github: "GitHub", repo: str, command: CommandRow) -> None:
    """Explains a mistake in a new comment, unless an earlier attempt has already posted it."""
    path, marker = f"issues/{command.number}/comments", f"<!-- answers {command.comment_id} -->"
    if command.replying:
        login = github.login().lower()
        for sent in github.pages(repo, path):
            ours = (sent.get("user") or {}).get("login", "").lower() == login
            if ours and (sent.get("body") or "").startswith(marker):
                return
    with context.database.write() as session:
        session.get_one(CommandRow, command.id).replying = True
    # GitHub renders an indented line as code, so the text cannot add a mention, link or markup.
    text = " ".join((command.reason or "").split())[:_LONGEST_REPLY]
    github.post(repo, path, {"body": f"{marker}\nA command was not carried out:\n\n    {text}\n"})
