"""Reviews, their comments and threads. The result is the same in whatever order they arrive.

A key is the repository's id, the pull's number and GitHub's id.
"""

from datetime import datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.domain.reviews import Review, ReviewComment
from stackqual.store import decisions
from stackqual.store.tables.intake import ReviewCommentRow, ReviewRow, ThreadRow

Key = tuple[int, int, int]


def save_review(session: Session, key: Key, review: Review, at: datetime, *, first: bool) -> None:
    """``first`` is the version that was submitted, which every other follows."""
    row = session.get(ReviewRow, key)
    if row is None:
        session.add(ReviewRow(**_columns(key), review=review, updated_at=at))
        decisions.review_heard(session, *key[:2])
        return
    before = row.review.state
    dismissed = "dismissed" in (row.review.state, review.state)
    if not first and at >= row.updated_at:
        row.review, row.updated_at = review, at
    if dismissed:  # That cannot be undone.
        row.review = row.review.model_copy(update={"state": "dismissed"})
    if row.review.state != before:
        decisions.review_heard(session, *key[:2])


def save_comment(
    session: Session, key: Key, comment: ReviewComment | None, at: datetime, *, first: bool
) -> None:
    """None deletes."""
    row = session.get(ReviewCommentRow, key)
    if row is None:
        session.add(ReviewCommentRow(**_columns(key), comment=comment, updated_at=at))
    elif row.comment and (comment is None or (not first and at >= row.updated_at)):
        row.comment, row.updated_at = comment, at


def save_thread(session: Session, key: Key, at: datetime, *, resolved: bool) -> None:
    """Within one second, it stays open."""
    row = session.get(ThreadRow, key)
    if row is None:
        session.add(ThreadRow(**_columns(key), resolved=resolved, updated_at=at))
    elif at > row.updated_at or (at == row.updated_at and not resolved):
        row.resolved, row.updated_at = resolved, at


def on_pull(session: Session, repository_id: int, number: int) -> list[Review]:
    """Oldest first."""
    query = select(ReviewRow.review).filter_by(repository_id=repository_id, number=number)
    return list(session.scalars(query.order_by(ReviewRow.id)))


def comments_on_pull(session: Session, repository_id: int, number: int) -> list[ReviewComment]:
    """Oldest first."""
    pull = {"repository_id": repository_id, "number": number}
    resolved = set(session.scalars(select(ThreadRow.id).filter_by(**pull, resolved=True)))
    query = select(ReviewCommentRow.comment).filter_by(**pull).order_by(ReviewCommentRow.id)
    return [
        comment.model_copy(update={"resolved": (comment.reply_to or comment.id) in resolved})
        for comment in session.scalars(query)
        if comment
    ]


def _columns(key: Key) -> dict[str, int]:
    return dict(zip(("repository_id", "number", "id"), key, strict=True))
