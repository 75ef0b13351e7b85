"""Counts GitHub's approving reviews, once it is known who gave each and to which own change."""

import logging
from collections.abc import Callable
from datetime import timedelta

from sqlalchemy import Select, delete, select, update
from sqlalchemy.orm import Session, aliased

from stackqual.domain.decisions import person
from stackqual.domain.reviews import Review
from stackqual.domain.stack import Stack
from stackqual.services.context import Context
from stackqual.services.retries import log_failure
from stackqual.services.security.permissions import can_write
from stackqual.store import decisions, own_changes
from stackqual.store.columns import now
from stackqual.store.tables import PullRow, RepositoryRow
from stackqual.store.tables.decisions import DecisionRow, UnweighedRow

log = logging.getLogger(__name__)
_PAUSE = timedelta(seconds=30)
_NO_ACCESS = "Its author no longer has write access"

StackAt = Callable[[PullRow, str], Stack | None]
"""The pull's stack, were that commit its head."""


def due() -> Select[PullRow]:
    """Those whose stacks are resolved, so that the present head's change is known."""
    waiting, pull = UnweighedRow, aliased(PullRow)
    # As a join, SQLite would start from all the pulls that are not stale.
    its = select(pull.id).filter_by(repository_id=waiting.repository_id, key=waiting.key)
    ids = select(its.correlate(waiting).scalar_subquery()).where(waiting.due_at <= now())
    return select(PullRow).where(PullRow.id.in_(ids), PullRow.stale == 0)


def weigh(context: Context, repository: RepositoryRow, stack_at: StackAt) -> None:
    with context.database.read() as session:
        waiting = session.scalars(due().where(PullRow.repository_id == repository.id)).all()
    for pull in waiting:
        try:
            _weigh(context, repository, pull, stack_at)
        except Exception as error:  # Raised, it would keep the other pulls waiting.
            log_failure(log, pull.pull.name, error)
            with context.database.write() as session:
                mine = update(UnweighedRow).filter_by(repository_id=repository.id, key=pull.key)
                session.execute(mine.values(due_at=now() + _PAUSE))


def _weigh(context: Context, repository: RepositoryRow, pull: PullRow, stack_at: StackAt) -> None:
    assert pull.pull.number is not None
    with context.database.read() as session:
        heard = session.get_one(UnweighedRow, (repository.id, pull.key)).heard
        reviews = decisions.decisive_reviews(session, repository.id, pull.pull.number)
    latest = {person(review.author): review for review in reviews if pull.state == "open"}
    latest.pop(person(pull.pull.author), None)
    weighed = []
    for review in (r for r in latest.values() if r.state == "approved" and r.commit):
        writes = can_write(context, repository, review.author)
        weighed.append(
            (review, writes, _change(context, pull, review, stack_at) if writes else None)
        )
    with context.database.write() as session:
        mine = delete(UnweighedRow).filter_by(repository_id=repository.id, key=pull.key)
        # If another review came meanwhile, it may be a dismissal: all is weighed once more.
        if session.scalar(mine.filter_by(heard=heard).returning(UnweighedRow.key)) is None:
            return
        if decisions.decisive_reviews(session, repository.id, pull.pull.number) != reviews:
            decisions.review_heard(session, repository.id, pull.pull.number)
        elif [one for one in weighed if _record(session, pull, *one)]:
            decisions.touch(session, pull)


def _change(context: Context, pull: PullRow, review: Review, stack_at: StackAt) -> str | None:
    """The own change that the reviewed commit had when the review was submitted."""
    assert review.commit is not None
    with context.database.read() as session:
        known = own_changes.at_head(session, pull.id, review.commit)
    if known:
        then = [one for one in known if review.submitted_at and one.since <= review.submitted_at]
        return (then[-1] if then else known[0]).change
    if stack := stack_at(pull, review.commit):
        with context.database.write() as session:
            own_changes.record(session, pull.id, stack)
    return stack.change if stack else None


def _record(
    session: Session, pull: PullRow, review: Review, writes: bool, change: str | None
) -> bool:
    """Whether that changed anything."""
    given = select(DecisionRow).filter_by(pull_id=pull.id).where(DecisionRow.review.is_not(None))
    theirs = [row for row in session.scalars(given) if person(row.made_by) == person(review.author)]
    before = [(row.ended, row.change) for row in theirs]
    for row in theirs:
        if row.review != review.id:
            decisions.end(row, "Replaced by their later review")
        elif not writes:
            decisions.end(row, _NO_ACCESS)
        else:
            row.change = row.change or change
            if row.ended == _NO_ACCESS:
                row.ended = row.ended_at = None
    if writes and all(row.review != review.id for row in theirs):
        made = {"made_by": review.author, "made_at": review.submitted_at or now()}
        bound = {"head": review.commit, "change": change, "review": review.id}
        session.add(DecisionRow(pull_id=pull.id, kind="approval", **made, **bound))
        return True
    return before != [(row.ended, row.change) for row in theirs]
