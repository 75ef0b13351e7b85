"""The outbox: what GitHub has been told, and is still to be."""

from datetime import datetime

from sqlalchemy import BigInteger, ForeignKey, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from stackqual.domain.checks import Report
from stackqual.store.columns import Json, now
from stackqual.store.tables.base import Base
from stackqual.store.tables.pulls import RepositoryRow


class ReportRow(Base):
    """One check of a commit, or the comment of a pull. It holds a state, not an event."""

    __tablename__ = "reports"
    __table_args__ = (UniqueConstraint("repository_id", "subject", "name"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    repository_id: Mapped[int] = mapped_column(ForeignKey("repositories.id"))
    subject: Mapped[str]
    """A commit, or ``#N``."""
    name: Mapped[str]
    live: Mapped[bool] = mapped_column(default=True)
    """An open pull has the subject."""
    wanted: Mapped[Report | None] = mapped_column(Json(Report))
    """Null when whatever GitHub shows may stay."""
    wanted_at: Mapped[datetime] = mapped_column(default=now)
    behind: Mapped[bool] = mapped_column(default=False)
    """It was worked out while a requalification was due, or may have been."""
    urgency: Mapped[int]
    rank: Mapped[int | None] = mapped_column(index=True)
    """Lower goes first. Null when there is nothing to send."""
    sent: Mapped[str | None]
    """The digest of what GitHub is known to show. Null during a write, and after a lost answer."""
    green: Mapped[bool] = mapped_column(default=False, index=True)
    """GitHub may be showing a success."""
    doubt_until: Mapped[datetime | None]
    """Until when a success that got no answer may still arrive."""
    remote_id: Mapped[int | None] = mapped_column(BigInteger)
    """The comment, or a check run that is known to be the newest and unfinished."""
    writes: Mapped[int] = mapped_column(default=0)
    """Those that happened, or may have."""
    tries: Mapped[int] = mapped_column(default=0)
    retry_at: Mapped[datetime | None]
    lease: Mapped[str | None]
    leased_until: Mapped[datetime | None]

    repository: Mapped[RepositoryRow] = relationship()


class WriteRow(Base):
    """The last hour's writes, to keep within GitHub's limits."""

    __tablename__ = "report_writes"

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[datetime] = mapped_column(index=True)


class PauseRow(Base):
    """A repository whose last writes met an outage or a rate limit."""

    __tablename__ = "report_pauses"

    repository_id: Mapped[int] = mapped_column(ForeignKey("repositories.id"), primary_key=True)
    failures: Mapped[int]
    until: Mapped[datetime]
    is_limit: Mapped[bool]
    """GitHub asked for it. Otherwise a new withdrawal has its first try at once."""


class ReportedTargetRow(Base):
    """A target as the reports last took it into account."""

    __tablename__ = "reported_targets"

    repository_id: Mapped[int] = mapped_column(ForeignKey("repositories.id"), primary_key=True)
    branch: Mapped[str] = mapped_column(primary_key=True)
    look: Mapped[str | None]
    """Its commit and state. Null while the reports wait to hear what a move means."""
    moving_since: Mapped[datetime | None]
