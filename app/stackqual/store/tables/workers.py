"""The workers that have been heard from, and how long their jobs took."""

from datetime import datetime

from sqlalchemy import JSON, ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column

from stackqual.domain.placement import Decline
from stackqual.store.columns import Json, now
from stackqual.store.tables.base import Base


class WorkerRow(Base):
    __tablename__ = "workers"

    name: Mapped[str] = mapped_column(primary_key=True)
    """As in a lease's ``holder``."""
    run: Mapped[str]
    """The ``check`` that it works for, or empty for the service."""
    host: Mapped[str]
    labels: Mapped[list[str]] = mapped_column(JSON)
    slots: Mapped[int]
    sandboxed: Mapped[bool]
    version: Mapped[str]
    repo: Mapped[str | None]
    """The only repository that it works for, if its token is limited to one."""
    started_at: Mapped[datetime] = mapped_column(default=now)
    last_seen: Mapped[datetime] = mapped_column(default=now)
    draining: Mapped[bool] = mapped_column(default=False)
    """It finishes the jobs that it holds and claims no more."""


class DeclineRow(Base):
    """A worker that looked, and is not the machine for jobs that need this environment."""

    __tablename__ = "declines"

    worker: Mapped[str] = mapped_column(primary_key=True)
    environment: Mapped[str] = mapped_column(primary_key=True)
    decline: Mapped[Decline] = mapped_column(Json(Decline))
    declined_at: Mapped[datetime]


class TurnRow(Base):
    """The claims of a repository's jobs with these labels."""

    __tablename__ = "turns"

    repository_id: Mapped[int] = mapped_column(primary_key=True)
    labels: Mapped[str] = mapped_column(primary_key=True)
    count: Mapped[int]
    last: Mapped[int]
    """The number of the latest, among all repositories' claims."""


class TimingRow(Base):
    """One finished job. It tells time remaining, and is no evidence."""

    __tablename__ = "timings"
    __table_args__ = (Index(None, "repository_id", "purpose", "qualification_id"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    repository_id: Mapped[int] = mapped_column(ForeignKey("repositories.id"))
    purpose: Mapped[str]
    qualification_id: Mapped[int] = mapped_column(ForeignKey("qualifications.id"), index=True)
    recipe: Mapped[str] = mapped_column(default="")
    """Its observations tell which items are slow."""
    runs: Mapped[int]
    started_at: Mapped[datetime]
    ended_at: Mapped[datetime]
