"""Records what a signed delivery says. The work that follows is left to the workers."""

import json
from dataclasses import dataclass

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from stackqual.domain.errors import NotFoundError, StackqualError
from stackqual.domain.orders import PREFIX
from stackqual.domain.pulls import Comment
from stackqual.github.payloads import (
    CheckEvent,
    Editing,
    Event,
    IssueCommentEvent,
    MergeGroupEvent,
    PingEvent,
    PullRequestEvent,
    PushEvent,
    json_of,
    parse,
)
from stackqual.github.review_payloads import (
    ReviewCommentEvent,
    ReviewEvent,
    ReviewingEvent,
    ThreadEvent,
)
from stackqual.services.context import Context, TaskName
from stackqual.services.events import recording, visibility
from stackqual.services.reviews import remarks
from stackqual.services.reviews.importing import importing
from stackqual.services.stacks import merge_groups
from stackqual.store import comments, polls, repositories, reviews
from stackqual.store.tables import DeliveryRow, RepositoryRow
from stackqual.store.tables.intake import CommandRow

EVENTS: dict[str, type[Event | PingEvent]] = {
    "pull_request": PullRequestEvent,
    "push": PushEvent,
    "issue_comment": IssueCommentEvent,
    "pull_request_review": ReviewEvent,
    "pull_request_review_comment": ReviewCommentEvent,
    "pull_request_review_thread": ThreadEvent,
    "check_run": CheckEvent,
    "check_suite": CheckEvent,
    "merge_group": MergeGroupEvent,
    "repository": Event,
    "ping": PingEvent,
}
_BRANCHES = "refs/heads/"


@dataclass(frozen=True)
class Delivery:
    guid: str | None
    event: str
    body: bytes


def receive(context: Context, delivery: Delivery) -> str:
    """Record the delivery now and say what came of it. StackqualError means it cannot be read."""
    content = json_of(delivery.body)
    event = event_in(delivery.event, content)
    with context.database.write() as session:
        row = DeliveryRow(guid=delivery.guid, event=delivery.event, payload=content)
        outcome = record(context, session, row, event)
    for task in tasks_after(context, event):
        context.send(task)
    return outcome


def event_in(name: str, content: bytes) -> Event | PingEvent | None:
    """None for an event that is not used."""
    model = EVENTS.get(name)
    if model in (None, PingEvent):
        _require_json(content)
    return parse(model, content) if model else None


def record(
    context: Context, session: Session, row: DeliveryRow, event: Event | PingEvent | None
) -> str:
    """Adds the row with its outcome, unless it is a duplicate."""
    # A delivery that was ignored may be sent again once its repository is registered.
    seen = DeliveryRow.guid == row.guid, DeliveryRow.payload == row.payload
    if row.guid and session.scalar(
        select(exists().where(*seen, DeliveryRow.outcome == "recorded"))
    ):
        return "duplicate"
    unused = _record(context, session, event) if event else f"{row.event} is not used"
    row.outcome = f"ignored: {unused}" if unused else "recorded"
    session.add(row)
    return row.outcome


def tasks_after(context: Context, event: Event | PingEvent | None) -> list[TaskName]:
    may_command = context.github and isinstance(event, Editing)
    return [TaskName.REFRESH, TaskName.OBEY] if may_command else [TaskName.REFRESH]


def _require_json(content: bytes) -> None:
    try:
        json.loads(content)
    except (ValueError, RecursionError) as error:
        raise StackqualError("The payload is not JSON.") from error


def _record(context: Context, session: Session, event: Event | PingEvent) -> str | None:
    """Like the functions below, it gives the reason if the event is of no use."""
    if event.repository is None:
        return None
    try:
        repository = repositories.registered(session, event.repository.full_name)
    except NotFoundError as error:
        return str(error)
    can_ask = context.github is not None
    visibility.record_delivered(session, repository, event.repository, can_ask=can_ask)
    number = None
    match event:
        case PullRequestEvent():
            number = event.pull_request.number
            with importing(context, session, repository.id, number):
                recording.record_delivered(session, repository, event, context.settings.bots)
        case IssueCommentEvent() if event.issue.pull_request is None:
            return "the comment is on an issue, not a pull"
        case IssueCommentEvent():
            number = event.issue.number
            with importing(context, session, repository.id, number):
                _record_comment(context, session, repository, event)
        case ReviewingEvent():
            number = event.pull_request.number
            with importing(context, session, repository.id, number):
                _record_reviewing(context, session, (repository.id, number), event)
        case PushEvent() if event.ref.startswith(_BRANCHES):
            target = repositories.target(session, repository.id, event.ref.removeprefix(_BRANCHES))
            # Deliveries come in any order, so only a fetch can say where the branch is now.
            if target and (target.commit != event.after or target.tries):
                repositories.note_push(target)
        case CheckEvent() if not can_ask:
            return "there are no credentials to check the sender's permission with"
        case CheckEvent():
            return _record_check(session, repository, event)
        case MergeGroupEvent(merge_group=group):
            branch, base = (ref.removeprefix(_BRANCHES) for ref in (group.head_ref, group.base_ref))
            gone = event.action == "destroyed"
            merge_groups.record(session, repository, branch, group.head_sha, base, gone=gone)
    if number and can_ask:
        polls.doubt(session, repository.id, number)
    return None


def _record_comment(
    context: Context, session: Session, repository: RepositoryRow, event: IssueCommentEvent
) -> None:
    number, sent, created = event.issue.number, event.comment, event.action == "created"
    comment = None if event.action == "deleted" else sent.as_comment()
    key = repository.id, number, sent.id
    comments.save(session, key, comment, sent.updated_at, created=created)
    remarks.hear(context, session, key[:2], sent, sent.updated_at, event.body_before)
    recording.recount_comments(session, repository, number, context.settings.bots)
    if created and context.github:
        recording.record_commands(session, repository, number, sent)


def _record_reviewing(
    context: Context, session: Session, pull: tuple[int, int], event: ReviewingEvent
) -> None:
    at, first = event.pull_request.updated_at, event.action in ("submitted", "created")
    match event:
        case ReviewEvent(review=review):
            reviews.save_review(session, (*pull, review.id), review.as_review(), at, first=first)
            written = review.submitted_at if first else None
            remarks.hear(context, session, pull, review, written or at, event.body_before)
        case ReviewCommentEvent(comment=sent):
            comment = None if event.action == "deleted" else sent.as_comment()
            reviews.save_comment(session, (*pull, sent.id), comment, sent.updated_at, first=first)
            remarks.hear(context, session, pull, sent, sent.updated_at, event.body_before)
        case ThreadEvent(thread=thread) if thread.comments:
            for sent in thread.comments:
                key = *pull, sent.id
                reviews.save_comment(session, key, sent.as_comment(), sent.updated_at, first=False)
                remarks.hear(context, session, pull, sent, sent.updated_at)
            root = min(sent.in_reply_to_id or sent.id for sent in thread.comments)
            resolved, at = event.action == "resolved", event.updated_at or at
            reviews.save_thread(session, (*pull, root), at, resolved=resolved)
            by = event.sender.login if event.sender else ""
            remarks.hear_resolution(context, session, (*pull, root), by, at, resolved)


def _record_check(session: Session, repository: RepositoryRow, event: CheckEvent) -> str | None:
    if event.action != "rerequested":
        return "it asks for no rerun"
    if event.check.name and not event.check.name.startswith("stackqual/"):
        return "the check is not stackqual's"
    said = Comment(author=event.sender.login if event.sender else "", body=f"{PREFIX} rerun")
    session.add(CommandRow(repository_id=repository.id, head=event.check.head_sha, said=said))
    return None
