"""Records what a signed delivery says. The work that follows is left to the workers."""

import json
from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from stackqual.domain.comments import with_comments
from stackqual.domain.declarations import declared_by, unresolved_mentions
from stackqual.domain.errors import NotFoundError, StackqualError
from stackqual.domain.pulls import Pull
from stackqual.github.payloads import IssueCommentEvent, PullRequestEvent, PushEvent, json_of, parse
from stackqual.services.advance import supersede
from stackqual.services.context import Context, TaskName
from stackqual.store import comments, pulls, qualifications, repositories
from stackqual.store.tables import DeliveryRow, PullRow, RepositoryRow

_NO_COMMIT = "0" * 40
_Event = PullRequestEvent | IssueCommentEvent | PushEvent


@dataclass(frozen=True)
class Delivery:
    guid: str | None
    event: str
    body: bytes


def receive(context: Context, delivery: Delivery) -> str:
    """Store the delivery and say what came of it. StackqualError means it cannot be read."""
    content = json_of(delivery.body)
    event: _Event | None = None
    if delivery.event == "pull_request":
        event = parse(PullRequestEvent, content)
    elif delivery.event == "issue_comment":
        event = parse(IssueCommentEvent, content)
    elif delivery.event == "push":
        event = parse(PushEvent, content)
    else:
        _require_json(content)
    with context.database.write() as session:
        # A delivery that was ignored may be sent again once its repository is registered.
        seen = DeliveryRow.guid == delivery.guid, DeliveryRow.payload == content
        if delivery.guid and session.scalar(
            select(exists().where(*seen, DeliveryRow.outcome == "recorded"))
        ):
            return "duplicate"
        outcome = (
            _record(session, event, context.settings.bots)
            if event
            else f"ignored: {delivery.event} is not used"
        )
        session.add(
            DeliveryRow(guid=delivery.guid, event=delivery.event, payload=content, outcome=outcome)
        )
    context.send(TaskName.REFRESH)
    return outcome


def _require_json(content: bytes) -> None:
    try:
        json.loads(content)
    except (ValueError, RecursionError) as error:
        raise StackqualError("The payload is not JSON.") from error


def _record(session: Session, event: _Event, bots: Collection[str]) -> str:
    try:
        repository = repositories.registered(session, event.repository.full_name)
    except NotFoundError as error:
        return f"ignored: {error}"
    if isinstance(event, PullRequestEvent):
        _record_pull(session, repository, event, bots)
    elif isinstance(event, IssueCommentEvent):
        if event.issue.pull_request is None:
            return "ignored: the comment is on an issue, not a pull"
        _record_comment(session, repository, event, bots)
    elif event.ref.startswith("refs/heads/"):
        target = repositories.target(session, repository.id, event.ref.removeprefix("refs/heads/"))
        # Deliveries come in any order, so only a fetch can say where the branch is now.
        if target and target.commit != event.after:
            target.pushes += 1
    return "recorded"


def _record_pull(
    session: Session, repository: RepositoryRow, event: PullRequestEvent, bots: Collection[str]
) -> None:
    pull = event.pull_request.as_pull(repository.name)
    row = pulls.find(session, repository.id, pull.key)
    before = row.pull if row else None
    revisions = len(row.revisions) if row else 0
    is_newest = row is None or _is_newest(row, event, pull)
    row = row or pulls.save(session, repository.id, None, pull)
    # Even a late delivery shows heads that the pull once had, and a child may be built on one.
    for head in (event.before, pull.head):
        if head and head != _NO_COMMIT:
            pulls.add_revision(row, head)
    if is_newest:
        row.updated_at = event.pull_request.updated_at
    # And likewise its base branches.
    pull = pull.succeeding(row.pull) if is_newest else row.pull.once_based_on(pull.base_branch)
    if event.base_before:
        pull = pull.once_based_on(event.base_before)
    place = row.pull.native_stack
    if _is_newest_on_stack(row, event):
        place = event.pull_request.stack.as_native() if event.pull_request.stack else None
        row.stacked_at = event.pull_request.updated_at
    pull = with_comments(
        pull, comments.on_pull(session, repository.id, event.pull_request.number), bots
    )
    pulls.save(session, repository.id, row, pull.model_copy(update={"native_stack": place}))
    if len(row.revisions) == revisions and before and _matters(before) == _matters(row.pull):
        return

    # A landing moves its target, whether or not the push's own delivery arrives.
    target = repositories.target(session, repository.id, row.pull.base_branch)
    if target and row.state == "merged":
        target.pushes += 1
    pulls.mark_changed(session, row)
    current = qualifications.latest(session, row.id)
    if current and row.state != "open":
        supersede(session, current, f"the pull was {row.state}")
    elif current and current.head != row.pull.head:
        supersede(session, current, "a new revision was pushed")


def _record_comment(
    session: Session, repository: RepositoryRow, event: IssueCommentEvent, bots: Collection[str]
) -> None:
    number, sent = event.issue.number, event.comment
    comment = None if event.action == "deleted" else sent.as_comment()
    key = repository.id, number, sent.id
    comments.save(session, key, comment, sent.updated_at, created=event.action == "created")
    if row := pulls.find(session, repository.id, f"#{number}"):
        before = _matters(row.pull)
        row.pull = with_comments(row.pull, comments.on_pull(session, repository.id, number), bots)
        if _matters(row.pull) != before:
            pulls.mark_changed(session, row)


def _is_newest_on_stack(row: PullRow, event: PullRequestEvent) -> bool:
    if "stack" not in event.pull_request.model_fields_set:
        return False
    if row.stacked_at == event.pull_request.updated_at:
        return event.action != "opened"
    return row.stacked_at is None or event.pull_request.updated_at > row.stacked_at


def _is_newest(row: PullRow, event: PullRequestEvent, pull: Pull) -> bool:
    if row.updated_at is None or event.pull_request.updated_at != row.updated_at:
        return row.updated_at is None or event.pull_request.updated_at > row.updated_at
    # GitHub's clock has whole seconds. Within one, never step back to what is known to be past.
    if row.state == "merged":
        return pull.state == "merged"
    past = pull.head in pulls.with_history(row).earlier_heads
    return not past or event.before == row.pull.head


def _matters(pull: Pull) -> object:
    """Of the comments, only what they declare."""
    declared = {(one.pull, one.commit) for one in declared_by(pull)}
    rest = pull.model_copy(update={"title": "", "author": "", "comments": ()})
    return rest, declared, set(unresolved_mentions(pull))
