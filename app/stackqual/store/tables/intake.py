"""What is heard from GitHub besides pulls, and how far it has been read."""

from datetime import datetime

from sqlalchemy import BigInteger, ForeignKey, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from stackqual.domain.pulls import Comment
from stackqual.domain.reviews import Review, ReviewComment
from stackqual.store.columns import Json, now
from stackqual.store.tables.base import Base


class DeliveryRow(Base):
    __tablename__ = "deliveries"

    id: Mapped[int] = mapped_column(primary_key=True)
    guid: Mapped[str | None] = mapped_column(index=True)
    event: Mapped[str]
    payload: Mapped[bytes]
    outcome: Mapped[str]
    received_at: Mapped[datetime] = mapped_column(default=now)


class BacklogRow(Base):
    """A delivery that has been acknowledged. Recording it moves it to ``deliveries``."""

    __tablename__ = "backlog"

    id: Mapped[int] = mapped_column(primary_key=True)
    guid: Mapped[str | None]
    event: Mapped[str]
    payload: Mapped[bytes]
    received_at: Mapped[datetime] = mapped_column(default=now)


class PollRow(Base):
    """A repository's reconciliation. One with no row is due."""

    __tablename__ = "polls"

    repository_id: Mapped[int] = mapped_column(ForeignKey("repositories.id"), primary_key=True)
    round_at: Mapped[datetime] = mapped_column(default=now)
    """When everything is next read."""
    look_at: Mapped[datetime | None]
    """When the pulls that deliveries spoke of are."""
    paused_until: Mapped[datetime | None]
    tries: Mapped[int] = mapped_column(default=0)
    problem: Mapped[str | None]
    finished_at: Mapped[datetime | None]
    """Null until the import is complete."""
    closed_since: Mapped[datetime | None]
    comments_since: Mapped[datetime | None]
    """Both by GitHub's clock."""
    kept_private: Mapped[bool] = mapped_column(default=False)
    """The operator said so, whatever GitHub says."""
    said_private: Mapped[int] = mapped_column(BigInteger, default=0)
    """Counts the deliveries that did, so that a read can tell that it was overtaken."""
    visibility_at: Mapped[datetime | None]
    policy_digest: Mapped[str | None]
    """Of the operator's policy file when it was last read, if there is one."""


class ReadingRow(Base):
    """Apart from the pull's row, since each update of that one makes work for the reporter."""

    __tablename__ = "readings"

    repository_id: Mapped[int] = mapped_column(ForeignKey("repositories.id"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    heard: Mapped[int] = mapped_column(default=0)
    """Deliveries about the pull."""
    answered: Mapped[int] = mapped_column(default=0)
    """How many of them came before a read of it began."""
    updated_at: Mapped[datetime | None]
    """That of the newest version that was read."""
    with_stack: Mapped[bool] = mapped_column(default=False)
    """Whether that version said which of GitHub's stacks the pull is in."""
    read_at: Mapped[datetime | None]


class SoughtRow(Base):
    """Asked for once. Whatever comes to bear the name later turns up in the listings."""

    __tablename__ = "sought"

    repository_id: Mapped[int] = mapped_column(ForeignKey("repositories.id"), primary_key=True)
    key: Mapped[str] = mapped_column(primary_key=True)
    """``#N``, or ``@branch`` for the pulls from a branch."""


class CommandRow(Base):
    """The commands of one comment, or a press of a check's Re-run button."""

    __tablename__ = "commands"
    __table_args__ = (UniqueConstraint("repository_id", "comment_id"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    repository_id: Mapped[int] = mapped_column(ForeignKey("repositories.id"))
    number: Mapped[int | None]
    comment_id: Mapped[int | None] = mapped_column(BigInteger)
    head: Mapped[str | None]
    """The check's commit, if it is no comment."""
    said: Mapped[Comment] = mapped_column(Json(Comment))
    """Who gave the commands, and their lines."""
    outcome: Mapped[str | None]
    """``obeyed``, ``mistaken`` or ``ignored``. Null while it waits."""
    reason: Mapped[str | None]
    replying: Mapped[bool] = mapped_column(default=False)
    """A reply may have been posted."""
    tries: Mapped[int] = mapped_column(default=0)
    due_at: Mapped[datetime | None] = mapped_column(default=now, index=True)
    """Null once nothing is left to do or say."""
    received_at: Mapped[datetime] = mapped_column(default=now)


class CommentRow(Base):
    """Kept by number, since a comment may be heard of before its pull."""

    __tablename__ = "comments"

    repository_id: Mapped[int] = mapped_column(ForeignKey("repositories.id"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    id: Mapped[int] = mapped_column(BigInteger, primary_key=True)
    """GitHub's, which rises with time."""
    comment: Mapped[Comment | None] = mapped_column(Json(Comment))
    """Null once deleted. The row stays, so that a late delivery cannot bring it back."""
    updated_at: Mapped[datetime | None]


class _OnPull:
    """Kept by number, since it may be heard of before its pull."""

    repository_id: Mapped[int] = mapped_column(
        ForeignKey("repositories.id"), primary_key=True, sort_order=-3
    )
    number: Mapped[int] = mapped_column(primary_key=True, sort_order=-2)
    id: Mapped[int] = mapped_column(BigInteger, primary_key=True, sort_order=-1)
    updated_at: Mapped[datetime]


class ReviewRow(_OnPull, Base):
    """A review has no time of its own, so ``updated_at`` is its pull's."""

    __tablename__ = "reviews"

    review: Mapped[Review] = mapped_column(Json(Review))


class ReviewCommentRow(_OnPull, Base):
    __tablename__ = "review_comments"

    comment: Mapped[ReviewComment | None] = mapped_column(Json(ReviewComment))
    """Null once deleted. The row stays, so that a late delivery cannot bring it back."""


class ThreadRow(_OnPull, Base):
    """``id`` is that of its first comment."""

    __tablename__ = "review_threads"

    resolved: Mapped[bool]
