"""Queries on what arrives from GitHub: queued webhooks, comments, and how far polling has read."""

from datetime import datetime, timedelta

from sqlalchemy import func, insert, select
from sqlalchemy.orm import Session

from stackqual.core.pulls import Comment
from stackqual.db.columns import now
from stackqual.db.tables import BacklogRow, CommentRow, PollRow, PullPollRow

_SOON = timedelta(seconds=1)
"""GitHub's times have whole seconds, so a read waits until the second of the event has passed."""
NEWEST_DELIVERY = select(func.max(BacklogRow.id))
_ADD_DELIVERY = insert(BacklogRow)


def queue_delivery(session: Session, guid: str | None, event: str, payload: bytes) -> None:
    session.connection().execute(_ADD_DELIVERY, {"guid": guid, "event": event, "payload": payload})


def newest_delivery(session: Session) -> int | None:
    return session.scalar(NEWEST_DELIVERY)


def oldest_delivery(session: Session, through: int) -> BacklogRow | None:
    """The oldest queued webhook whose id is at most ``through``."""
    query = select(BacklogRow).where(BacklogRow.id <= through)
    return session.scalar(query.order_by(BacklogRow.id).limit(1))


def save_comment(
    session: Session,
    key: tuple[int, int, int],
    comment: Comment | None,
    updated_at: datetime | None,
    *,
    created: bool,
) -> None:
    """Store a version of a comment, or its deletion if ``comment`` is None.

    ``key`` is the repository's id, the pull's number and the comment's id. The result is the same
    in whatever order the versions arrive. ``created`` marks a version that must never replace a
    stored one, such as the comment's first.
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


def comments_on(session: Session, repository_id: int, number: int) -> list[Comment]:
    """The pull's comments that are not deleted, oldest first."""
    query = select(CommentRow.comment).filter_by(repository_id=repository_id, number=number)
    return [comment for comment in session.scalars(query.order_by(CommentRow.id)) if comment]


def comments_by_id(session: Session, repository_id: int, number: int) -> dict[int, Comment]:
    """The pull's comments that are not deleted, by GitHub's id."""
    query = select(CommentRow).filter_by(repository_id=repository_id, number=number)
    return {row.id: row.comment for row in session.scalars(query) if row.comment}


def lock_poll(session: Session, repository_id: int) -> PollRow:
    """The repository's polling state, locked. It is created if it does not exist."""
    row = session.get(PollRow, repository_id, with_for_update=True)
    if row is None:
        session.add(row := PollRow(repository_id=repository_id))
        session.flush()
    return row


def lock_pull_poll(session: Session, repository_id: int, number: int) -> PullPollRow:
    """The pull's polling state, locked. It is created if it does not exist."""
    row = session.get(PullPollRow, (repository_id, number), with_for_update=True)
    if row is None:
        session.add(row := PullPollRow(repository_id=repository_id, number=number))
        session.flush()
    return row


def pull_polls(session: Session, repository_id: int) -> dict[int, PullPollRow]:
    query = select(PullPollRow).filter_by(repository_id=repository_id)
    return {row.number: row for row in session.scalars(query)}


def poll_soon(session: Session, repository_id: int) -> None:
    """Have the poller read the pulls that webhooks have mentioned."""
    row = lock_poll(session, repository_id)
    row.look_at = row.look_at or now() + _SOON


def poll_pull_soon(session: Session, repository_id: int, number: int) -> None:
    """Have the poller read a pull, since only a read shows whether a webhook was the latest."""
    poll_soon(session, repository_id)
    lock_pull_poll(session, repository_id, number).heard += 1
