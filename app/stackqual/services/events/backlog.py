"""Store, answer, then record: on PostgreSQL a delivery does not wait for the writers' turn.

What is acknowledged must count at once, so whoever is about to show a verdict, or to act on a
pull, records the backlog first. A delivery leaves it in the transaction that records it.
"""

import logging
import time

from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from stackqual.github.payloads import Event, PingEvent, PullRequestEvent, json_of
from stackqual.services.context import Context, TaskName
from stackqual.services.events import intake, withholding
from stackqual.store import backlog, polls, pulls, repositories
from stackqual.store.tables import DeliveryRow
from stackqual.store.tables.intake import BacklogRow

log = logging.getLogger(__name__)
_TURN_SECONDS = 0.1
"""How long recording may keep other writers waiting."""


def accept(context: Context, delivery: intake.Delivery) -> str:
    """Say what came of it so far. StackqualError means it cannot be read."""
    if context.database.is_sqlite:  # Even an insert takes the turn there.
        return intake.receive(context, delivery)
    content = json_of(delivery.body)
    intake.event_in(delivery.event, content)
    with context.database.write(in_turn=False) as session:
        backlog.add(session, delivery.guid, delivery.event, content)
    context.send(TaskName.INTAKE)
    return "stored"


def newest(context: Context) -> int | None:
    if context.database.is_sqlite:
        return None
    with context.database.read() as session:
        return backlog.newest(session)


def record_all(context: Context) -> None:
    """All that was acknowledged before the call."""
    through = newest(context)
    while through and not record_some(context, through):
        pass


def record_some(context: Context, through: int) -> bool:
    """One turn's worth, oldest first. True if none is left of those up to that id."""
    tasks: set[TaskName] = set()
    with context.database.write() as session:
        end = time.monotonic() + _TURN_SECONDS
        while row := backlog.oldest(session, through):
            if tasks and time.monotonic() > end:
                break
            tasks.update(intake.tasks_after(context, _record(context, session, row)))
            session.delete(row)
    for task in tasks:
        context.send(task)
    return row is None


def _record(context: Context, session: Session, row: BacklogRow) -> Event | PingEvent | None:
    kept = {name: getattr(row, name) for name in ("guid", "event", "payload", "received_at")}
    event = None
    try:
        with session.begin_nested():
            event = intake.event_in(row.event, row.payload)
            intake.record(context, session, DeliveryRow(**kept), event)
    except Exception as error:
        if _is_outage(error):
            raise
        log.exception("Delivery %r cannot be recorded, and is set aside", row.guid)
        session.add(DeliveryRow(**kept, outcome=f"failed: {type(error).__name__}"))
        if isinstance(event, PullRequestEvent):
            _withhold(context, session, event)
    return event


def _is_outage(error: Exception) -> bool:
    """PostgreSQL's class 54, a limit that a value exceeds, is the payload's own fault."""
    if not isinstance(error, OperationalError):
        return False
    return not (getattr(error.orig, "sqlstate", None) or "").startswith("54")


def _withhold(context: Context, session: Session, event: PullRequestEvent) -> None:
    sent, name = event.pull_request, event.repository.full_name
    repository = repositories.find(session, name) if name.isprintable() else None
    if repository is None:
        return
    if context.github:
        polls.doubt(session, repository.id, sent.number)
    if row := pulls.find(session, repository.id, f"#{sent.number}"):
        withholding.withhold(session, row, sent.updated_at)
