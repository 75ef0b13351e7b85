"""Turns approving reviews on GitHub into approvals.

A review counts only once its author is known to have write access, and the own change that it
approved is known. Finding that out may need GitHub and git, so the REFRESH task does it.
"""

import logging
from collections.abc import Callable
from datetime import timedelta

from sqlalchemy import Select, delete, select, update
from sqlalchemy.orm import Session, aliased

from stackqual.context import Context, log_failure
from stackqual.core.reviews import Review, person_of
from stackqual.core.stack import Stack
from stackqual.db import pulls, reviews
from stackqual.db.columns import now
from stackqual.db.tables import DecisionRow, PullRow, RepositoryRow, UncheckedReviewsRow

log = logging.getLogger(__name__)
_RETRY_AFTER = timedelta(seconds=30)
_NO_ACCESS = "Its author no longer has write access"
"""This text is stored and later compared, so it must not change."""

_StackAt = Callable[[PullRow, str], Stack | None]
"""Resolves the stack that a pull would have with the given commit as its head."""


def pulls_with_new_reviews() -> Select[PullRow]:
    """A query for the pulls whose reviews need checking.

    Stale pulls are left out, because the own change of their head is not known yet.
    """
    waiting, pull = UncheckedReviewsRow, aliased(PullRow)
    # With a join instead of a subquery, SQLite would scan all the pulls that are not stale.
    pull_id = select(pull.id).filter_by(repository_id=waiting.repository_id, key=waiting.key)
    ids = select(pull_id.correlate(waiting).scalar_subquery()).where(waiting.due_at <= now())
    return select(PullRow).where(PullRow.id.in_(ids), PullRow.stale == 0)


def record_approvals(context: Context, repository: RepositoryRow, stack_at: _StackAt) -> None:
    with context.database.read() as session:
        waiting = session.scalars(
            pulls_with_new_reviews().where(PullRow.repository_id == repository.id)
        ).all()
    for pull in waiting:
        try:
            _record_for_pull(context, repository, pull, stack_at)
        except Exception as error:  # Raising it would block the other pulls.
            log_failure(log, pull.pull.name, error)
            with context.database.write() as session:
                marker = update(UncheckedReviewsRow).filter_by(
                    repository_id=repository.id, key=pull.key
                )
                session.execute(marker.values(due_at=now() + _RETRY_AFTER))


def _record_for_pull(
    context: Context, repository: RepositoryRow, pull: PullRow, stack_at: _StackAt
) -> None:
    assert pull.pull.number is not None
    with context.database.read() as session:
        seen = session.get_one(UncheckedReviewsRow, (repository.id, pull.key)).heard
        decisive = reviews.decisive_reviews(session, repository.id, pull.pull.number)
    latest = {person_of(review.author): review for review in decisive if pull.state == "open"}
    latest.pop(person_of(pull.pull.author), None)
    approvals = []
    for review in (r for r in latest.values() if r.state == "approved" and r.commit):
        can_write = context.can_write(repository, review.author)
        approvals.append(
            (
                review,
                can_write,
                _reviewed_change(context, pull, review, stack_at) if can_write else None,
            )
        )
    with context.database.write() as session:
        marker = delete(UncheckedReviewsRow).filter_by(repository_id=repository.id, key=pull.key)
        # A review that arrived meanwhile may be a dismissal, so the next pass starts over.
        if session.scalar(marker.filter_by(heard=seen).returning(UncheckedReviewsRow.key)) is None:
            return
        if reviews.decisive_reviews(session, repository.id, pull.pull.number) != decisive:
            reviews.note_review(session, repository.id, pull.pull.number)
        elif [one for one in approvals if _record_approval(session, pull, *one)]:
            reviews.note_approval_change(session, pull)


def _reviewed_change(
    context: Context, pull: PullRow, review: Review, stack_at: _StackAt
) -> str | None:
    """The own change that the reviewed commit had when the review was submitted."""
    assert review.commit is not None
    with context.database.read() as session:
        known = pulls.own_changes_at_head(session, pull.id, review.commit)
    if known:
        then = [one for one in known if review.submitted_at and one.since <= review.submitted_at]
        return (then[-1] if then else known[0]).change
    if stack := stack_at(pull, review.commit):
        with context.database.write() as session:
            pulls.record_own_change(session, pull.id, stack)
    return stack.change if stack else None


def _record_approval(
    session: Session, pull: PullRow, review: Review, can_write: bool, change: str | None
) -> bool:
    """Update the stored approvals of the review's author, and return whether any changed."""
    given = select(DecisionRow).filter_by(pull_id=pull.id).where(DecisionRow.review.is_not(None))
    earlier = [
        row for row in session.scalars(given) if person_of(row.made_by) == person_of(review.author)
    ]
    before = [(row.ended, row.change) for row in earlier]
    for row in earlier:
        if row.review != review.id:
            reviews.withdraw_decision(row, "Replaced by their later review")
        elif not can_write:
            reviews.withdraw_decision(row, _NO_ACCESS)
        else:
            row.change = row.change or change
            if row.ended == _NO_ACCESS:
                row.ended = row.ended_at = None
    if can_write and all(row.review != review.id for row in earlier):
        made = {"made_by": review.author, "made_at": review.submitted_at or now()}
        bound = {"head": review.commit, "change": change, "review": review.id}
        session.add(DecisionRow(pull_id=pull.id, kind="approval", **made, **bound))
        return True
    return before != [(row.ended, row.change) for row in earlier]
