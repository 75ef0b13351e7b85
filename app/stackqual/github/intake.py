"""Takes in webhook deliveries. Every delivery goes through the same two steps.

1. ``accept`` checks that the payload can be read, and stores it in the backlog.
2. ``_process`` passes its contents to ``recording``, which marks a changed pull as stale, and moves
   it from the backlog to the log of deliveries, all in one transaction. The REFRESH task is then
   woken to fetch and qualify the stale pulls. Nothing here calls git or GitHub.

Only the timing of step 2 depends on the database. On PostgreSQL, step 1 is one insert that does not
wait for the write lock, and the INTAKE task runs step 2 after the webhook has been answered. On
SQLite, any insert takes the write lock, so both steps share one transaction.

A stored delivery counts from the moment it is acknowledged. Code that is about to show a verdict
or act on a pull therefore processes the backlog first, and never shows a PASS for an old head.
"""

import logging
import time
from dataclasses import dataclass

from sqlalchemy import exists, select
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from stackqual.context import Context, TaskName
from stackqual.core.errors import NotFoundError
from stackqual.core.pulls import Comment
from stackqual.db import intake, pulls, repositories
from stackqual.db.tables import BacklogRow, CommandRow, DeliveryRow, RepositoryRow
from stackqual.github.command_syntax import PREFIX
from stackqual.github.payloads import (
    CheckEvent,
    CommentingEvent,
    Event,
    IssueCommentEvent,
    MergeGroupEvent,
    PingEvent,
    PullRequestEvent,
    PushEvent,
    ReviewCommentEvent,
    ReviewEvent,
    ReviewingEvent,
    ThreadEvent,
    json_of,
    parse_event,
)
from stackqual.github.recording import record_delivered_visibility, recording
from stackqual.qualifications import merge_groups, status

log = logging.getLogger(__name__)
BATCH_SECONDS = 0.1
"""How long one batch of deliveries may keep the write lock."""
_BRANCHES = "refs/heads/"
_LAST_STORED = select(BacklogRow).order_by(BacklogRow.id.desc()).limit(1)


@dataclass(frozen=True)
class Delivery:
    """A webhook request whose signature has been checked."""

    guid: str | None
    event: str
    body: bytes


@dataclass(frozen=True)
class _Processed:
    outcome: str
    tasks: list[TaskName]
    """The tasks to wake after the commit."""
    error: Exception | None


def accept(context: Context, delivery: Delivery) -> str:
    """Stores a delivery and returns its outcome so far. Raises StackqualError if it is invalid."""
    payload = json_of(delivery.body)
    parse_event(delivery.event, payload)
    result, process_now = _Processed("stored", [TaskName.INTAKE], None), context.database.is_sqlite
    with context.database.write(write_lock=process_now) as session:
        intake.queue_delivery(session, delivery.guid, delivery.event, payload)
        if process_now:
            result = _process(context, session, session.scalars(_LAST_STORED).one())
    for task in result.tasks:
        context.send(task)
    if result.error:  # The sender is still waiting, so it can learn that the delivery failed.
        raise result.error
    return result.outcome


def newest_in_backlog(context: Context) -> int | None:
    """Returns the id of the newest delivery in the backlog, or None if the backlog is empty."""
    with context.database.read() as session:
        return intake.newest_delivery(session)


def process_backlog(context: Context) -> None:
    """Processes every delivery that was stored before this call."""
    through = newest_in_backlog(context)
    while through and not process_batch(context, through):
        pass


def process_batch(context: Context, through: int) -> bool:
    """Processes one batch, oldest first. Returns whether all up to the id ``through`` are done."""
    tasks: set[TaskName] = set()
    with context.database.write() as session:
        end = time.monotonic() + BATCH_SECONDS
        while row := intake.oldest_delivery(session, through):
            if tasks and time.monotonic() > end:
                break
            tasks.update(_process(context, session, row).tasks)
    for task in tasks:
        context.send(task)
    return row is None


def _process(context: Context, session: Session, stored: BacklogRow) -> _Processed:
    """Records one stored delivery. One that fails is logged, so that it blocks no later one."""
    fields = {name: getattr(stored, name) for name in ("guid", "event", "payload", "received_at")}
    event, failure, outcome = None, None, "duplicate"
    try:
        with session.begin_nested():
            event = parse_event(stored.event, stored.payload)
            if not _is_duplicate(session, stored):
                why = _record(context, session, event) if event else f"{stored.event} is not used"
                outcome = f"ignored: {why}" if why else "recorded"
                session.add(DeliveryRow(**fields, outcome=outcome))
    except Exception as error:
        if _is_outage(error):
            raise
        log.exception("Delivery %r cannot be recorded, and is set aside", stored.guid)
        failure, outcome = error, f"failed: {type(error).__name__}"
        session.add(DeliveryRow(**fields, outcome=outcome))
        if isinstance(event, PullRequestEvent):
            _withhold_verdict(context, session, event)
    session.delete(stored)
    tasks = [TaskName.REFRESH]
    if context.has_github and isinstance(event, CommentingEvent):
        tasks.append(TaskName.COMMANDS)
    return _Processed(outcome, tasks, failure)


def _is_duplicate(session: Session, stored: BacklogRow) -> bool:
    # An ignored delivery does not count, so it can be sent again once its repository is registered.
    same = DeliveryRow.guid == stored.guid, DeliveryRow.payload == stored.payload
    was_recorded = select(exists().where(*same, DeliveryRow.outcome == "recorded"))
    return bool(stored.guid and session.scalar(was_recorded))


def _record(context: Context, session: Session, event: Event | PingEvent) -> str | None:
    """Records what an event reports. Returns the reason if the event is ignored."""
    if event.repository is None:
        return None
    try:
        repository = repositories.registered(session, event.repository.full_name)
    except NotFoundError as error:
        return str(error)
    record_delivered_visibility(context, session, repository, event.repository)
    match event:
        case IssueCommentEvent() if event.issue.pull_request is None:
            return "the comment is on an issue, not a pull"
        case IssueCommentEvent():
            _record_on_pull(context, session, repository, event.issue.number, event)
        case PullRequestEvent() | ReviewingEvent():
            _record_on_pull(context, session, repository, event.pull_request.number, event)
        case PushEvent() if event.ref.startswith(_BRANCHES):
            target = repositories.target(session, repository.id, event.ref.removeprefix(_BRANCHES))
            # Deliveries come in any order, so only a fetch can say where the branch is now.
            if target and (target.commit != event.after or target.tries):
                repositories.note_push(target)
        case CheckEvent() if not context.has_github:
            return "there are no credentials to check the sender's permission with"
        case CheckEvent():
            return _record_rerun_request(session, repository, event)
        case MergeGroupEvent(merge_group=group):
            branch, base = (ref.removeprefix(_BRANCHES) for ref in (group.head_ref, group.base_ref))
            gone = event.action == "destroyed"
            merge_groups.record_group(session, repository, branch, group.head_sha, base, gone=gone)
    return None


def _record_on_pull(
    context: Context, session: Session, repository: RepositoryRow, number: int, event: Event
) -> None:
    with recording(context, session, repository, number) as recorder:
        match event:
            case PullRequestEvent():
                recorder.record_pull(event)
            case IssueCommentEvent():
                recorder.record_comment(event.comment, event)
            case ReviewEvent():
                recorder.record_review(event.review, event)
            case ReviewCommentEvent():
                recorder.record_review_comment(event.comment, event)
            case ThreadEvent():
                recorder.record_thread(event)
    if context.has_github:  # A newer delivery may have been lost, so polling reads the pull soon.
        intake.poll_pull_soon(session, repository.id, number)


def _record_rerun_request(
    session: Session, repository: RepositoryRow, event: CheckEvent
) -> str | None:
    """Queues a click on a check's Re-run button as a command. Returns why, if it is ignored."""
    if event.action != "rerequested":
        return "it asks for no rerun"
    if event.check.name and not event.check.name.startswith("stackqual/"):
        return "the check is not stackqual's"
    command = Comment(author=event.sender.login if event.sender else "", body=f"{PREFIX} rerun")
    session.add(CommandRow(repository_id=repository.id, head=event.check.head_sha, said=command))
    return None


def _is_outage(error: Exception) -> bool:
    """Whether the database is at fault, and not the payload."""
    if not isinstance(error, OperationalError):
        return False
    # PostgreSQL's class 54 means that a value in the payload exceeds one of its limits.
    return not (getattr(error.orig, "sqlstate", None) or "").startswith("54")


def _withhold_verdict(context: Context, session: Session, event: PullRequestEvent) -> None:
    """Withholds a pull's verdict after its delivery failed, since it may have a new head."""
    sent, name = event.pull_request, event.repository.full_name
    repository = repositories.find(session, name) if name.isprintable() else None
    if repository is None:
        return
    if context.has_github:
        intake.poll_pull_soon(session, repository.id, sent.number)
    if row := pulls.find(session, repository.id, f"#{sent.number}"):
        status.withhold_verdict(session, row, sent.updated_at)
