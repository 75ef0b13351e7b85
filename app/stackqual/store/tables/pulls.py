"""Repositories, their targets and their pulls."""

from datetime import datetime

from sqlalchemy import (
    JSON,
    BigInteger,
    ForeignKey,
    Index,
    UniqueConstraint,
    literal_column,
    text,
)
from sqlalchemy.orm import Mapped, mapped_column, relationship

from stackqual.domain.facts import Rerun
from stackqual.domain.pulls import Pull
from stackqual.store.columns import Json, now
from stackqual.store.tables.base import Base


class RepositoryRow(Base):
    __tablename__ = "repositories"
    __table_args__ = (UniqueConstraint("key", "local"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    key: Mapped[str]
    """The name in lower case."""
    local: Mapped[bool]
    """Kept by ``check``, apart from the service's, so that an experiment is never its verdict."""
    name: Mapped[str]
    url: Mapped[str]
    default_branch: Mapped[str]
    policy_path: Mapped[str | None]
    private: Mapped[bool] = mapped_column(default=False)
    added_at: Mapped[datetime] = mapped_column(default=now)
    may_read: Mapped[list[str] | None] = mapped_column(JSON(none_as_null=True))
    """The keys of the private repositories whose code all of this one's readers may see."""


class TargetRow(Base):
    __tablename__ = "targets"

    repository_id: Mapped[int] = mapped_column(ForeignKey("repositories.id"), primary_key=True)
    branch: Mapped[str] = mapped_column(primary_key=True)
    commit: Mapped[str]
    pushes: Mapped[int] = mapped_column(default=0)
    """Pushes heard of since the branch was last fetched."""
    unweighed: Mapped[bool] = mapped_column(default=False)
    """It has moved, and which qualifications still stand is not yet known."""
    tries: Mapped[int] = mapped_column(default=0)
    """Fetches in a row that failed."""
    retry_at: Mapped[datetime | None]


IS_GROUP = text("substr(key, 1, 1) = '@'")
"""Without parameters, or no database would see that its index serves."""


class PullRow(Base):
    __tablename__ = "pulls"
    __table_args__ = (
        UniqueConstraint("repository_id", "key"),
        Index(None, "repository_id", "head_branch"),
        Index(None, "repository_id", "native_stack"),
        Index(None, "repository_id", "stale"),
        Index(None, "repository_id", "requalify_at"),
        Index(
            "ix_pulls_groups",
            "repository_id",
            "state",
            sqlite_where=IS_GROUP,
            postgresql_where=IS_GROUP,
        ),
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    repository_id: Mapped[int] = mapped_column(ForeignKey("repositories.id"))
    key: Mapped[str]
    """``#N``, or ``@branch`` for a local branch or a merge group."""
    state: Mapped[str]
    head_branch: Mapped[str]
    pull: Mapped[Pull] = mapped_column(Json(Pull))
    fork_owner: Mapped[str | None]
    """Who else can push to it. It is kept when the fork is deleted."""
    updated_at: Mapped[datetime | None]
    native_stack: Mapped[int | None] = mapped_column(BigInteger)
    """The id of GitHub's stack that it is in."""
    stacked_at: Mapped[datetime | None]
    """The time of the newest event that said which, since not every event does."""
    stale: Mapped[int] = mapped_column(default=0, index=True)
    """Events that its qualification does not yet reflect."""
    unfetched: Mapped[bool] = mapped_column(default=False)
    rerun: Mapped[Rerun | None] = mapped_column(Json(Rerun))
    problem: Mapped[str | None]
    """Why its stack could not be resolved when last tried."""
    tries: Mapped[int] = mapped_column(default=0)
    retry_at: Mapped[datetime | None]
    requalify_at: Mapped[datetime | None] = mapped_column(index=True)
    unreported: Mapped[int] = mapped_column(
        default=1, onupdate=literal_column("unreported") + 1, index=True
    )
    """Changes that GitHub's checks may not reflect. Any update of the row counts as one."""

    repository: Mapped[RepositoryRow] = relationship()
    revisions: Mapped[list["RevisionRow"]] = relationship(order_by="RevisionRow.id")


class RevisionRow(Base):
    __tablename__ = "revisions"
    __table_args__ = (UniqueConstraint("pull_id", "head"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    pull_id: Mapped[int] = mapped_column(ForeignKey("pulls.id"))
    head: Mapped[str] = mapped_column(index=True)
    tip_patch: Mapped[str | None] = mapped_column(index=True)
    seen_at: Mapped[datetime] = mapped_column(default=now)


class LinkRow(Base):
    """Something that a pull's stack rests on, so that a change to it finds the pull."""

    __tablename__ = "links"

    link: Mapped[str] = mapped_column(primary_key=True)
    pull_id: Mapped[int] = mapped_column(ForeignKey("pulls.id"), primary_key=True, index=True)
