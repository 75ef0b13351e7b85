"""The comments on pulls, whoever wrote them."""

from datetime import datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.domain.pulls import Comment
from stackqual.store.tables import CommentRow


def save(
    session: Session,
    key: tuple[int, int, int],
    comment: Comment | None,
    updated_at: datetime | None,
    *,
    created: bool,
) -> None:
    """``key`` is the repository's id, the pull's number and the comment's id. None deletes.

    The result is the same in whatever order the versions of a comment arrive.
    """
    row = session.get(CommentRow, key)
    if row is None:
        row = CommentRow(repository_id=key[0], number=key[1], id=key[2])
        session.add(row)
    elif comment is not None:
        older = updated_at and row.updated_at and updated_at < row.updated_at
        if older or created or row.comment is None:
            return
    row.comment, row.updated_at = comment, updated_at


def on_pull(session: Session, repository_id: int, number: int) -> list[Comment]:
    """Oldest first."""
    query = select(CommentRow.comment).filter_by(repository_id=repository_id, number=number)
    return [comment for comment in session.scalars(query.order_by(CommentRow.id)) if comment]


def by_id(session: Session, repository_id: int, number: int) -> dict[int, Comment]:
    """Those that are not deleted."""
    query = select(CommentRow).filter_by(repository_id=repository_id, number=number)
    return {row.id: row.comment for row in session.scalars(query) if row.comment}
