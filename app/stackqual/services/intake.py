"""Records what a signed delivery says. The work that follows is left to the workers."""

import json
from dataclasses import dataclass

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from stackqual.domain.errors import NotFoundError, StackqualError
from stackqual.domain.pulls import Pull
from stackqual.github.payloads import PullRequestEvent, PushEvent, json_of, parse
from stackqual.services.advance import supersede
from stackqual.services.context import Context, TaskName
from stackqual.store import pulls, qualifications, repositories
from stackqual.store.tables import DeliveryRow, PullRow, RepositoryRow

_NO_COMMIT = "0" * 40


@dataclass(frozen=True)
class Delivery:
    guid: str | None
    event: str
    body: bytes


def receive(context: Context, delivery: Delivery) -> str:
    """Store the delivery and say what came of it. StackqualError means it cannot be read."""
    content = json_of(delivery.body)
    event: PullRequestEvent | PushEvent | None = None
    if delivery.event == "pull_request":
        event = parse(PullRequestEvent, content)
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
        outcome = _record(session, event) if event else f"ignored: {delivery.event} is not used"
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


def _record(session: Session, event: PullRequestEvent | PushEvent) -> str:
    try:
        repository = repositories.registered(session, event.repository.full_name)
    except NotFoundError as error:
        return f"ignored: {error}"
    if isinstance(event, PullRequestEvent):
        _record_pull(session, repository, event)
    elif event.ref.startswith("refs/heads/"):
        target = repositories.target(session, repository.id, event.ref.removeprefix("refs/heads/"))
        # Deliveries come in any order, so only a fetch can say where the branch is now.
        if target and target.commit != event.after:
            target.pushes += 1
    return "recorded"


def _record_pull(session: Session, repository: RepositoryRow, event: PullRequestEvent) -> None:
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
        pulls.save(session, repository.id, row, pull)
        row.updated_at = event.pull_request.updated_at
    if len(row.revisions) == revisions and before and _matters(before) == _matters(row.pull):
        return

    row.stale, row.unfetched, row.tries, row.retry_at = row.stale + 1, True, 0, None
    session.flush()
    pulls.mark_above_stale(session, row)
    current = qualifications.latest(session, row.id)
    if current and row.state != "open":
        supersede(session, current, f"the pull was {row.state}")
    elif current and current.head != row.pull.head:
        supersede(session, current, "a new revision was pushed")


def _is_newest(row: PullRow, event: PullRequestEvent, pull: Pull) -> bool:
    if row.updated_at is None or event.pull_request.updated_at != row.updated_at:
        return row.updated_at is None or event.pull_request.updated_at > row.updated_at
    # GitHub's clock has whole seconds. Within one, never step back to what is known to be past.
    if row.state == "merged":
        return pull.state == "merged"
    past = pull.head in pulls.with_history(row).earlier_heads
    return not past or event.before == row.pull.head


def _matters(pull: Pull) -> Pull:
    return pull.model_copy(update={"title": "", "author": ""})
