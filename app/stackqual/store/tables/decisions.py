"""Approvals, waivers and own policies, and the own changes that they are bound to."""

from datetime import datetime

from sqlalchemy import JSON, BigInteger, ForeignKey, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from stackqual.store.columns import now
from stackqual.store.tables.base import Base


class OwnChangeRow(Base):
    """Append-only. One head has several if its prerequisites came to be read otherwise."""

    __tablename__ = "own_changes"

    id: Mapped[int] = mapped_column(primary_key=True)
    pull_id: Mapped[int] = mapped_column(ForeignKey("pulls.id"), index=True)
    head: Mapped[str]
    change: Mapped[str]
    target: Mapped[str]
    baseline: Mapped[str]
    candidate: Mapped[str]
    files: Mapped[int]
    since: Mapped[datetime] = mapped_column(default=now)


class DecisionRow(Base):
    __tablename__ = "decisions"
    __table_args__ = (UniqueConstraint("pull_id", "review"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    pull_id: Mapped[int] = mapped_column(ForeignKey("pulls.id"))
    kind: Mapped[str]
    head: Mapped[str]
    """The revision that its maker looked at."""
    change: Mapped[str | None] = mapped_column(index=True)
    """Null for a review of a commit whose own change cannot be told."""
    gate: Mapped[str | None]
    items: Mapped[list[str]] = mapped_column(JSON, default=list)
    reason: Mapped[str] = mapped_column(default="")
    review: Mapped[int | None] = mapped_column(BigInteger)
    """GitHub's id, for an approval that was given there."""
    made_by: Mapped[str]
    made_at: Mapped[datetime] = mapped_column(default=now)
    ended: Mapped[str | None]
    """How it was withdrawn, in words. Null while it stands."""
    ended_at: Mapped[datetime | None]


class UnweighedRow(Base):
    """A pull whose reviews on GitHub are to be weighed. It may not have been heard of yet."""

    __tablename__ = "unweighed_reviews"

    repository_id: Mapped[int] = mapped_column(ForeignKey("repositories.id"), primary_key=True)
    key: Mapped[str] = mapped_column(primary_key=True)
    heard: Mapped[int]
    due_at: Mapped[datetime]
