"""Jobs, who wants them, and who holds them."""

from datetime import datetime

from sqlalchemy import (
    JSON,
    ForeignKey,
)
from sqlalchemy.orm import Mapped, mapped_column, relationship

from stackqual.domain.facts import Fault
from stackqual.domain.jobs import Job
from stackqual.domain.placement import Needs
from stackqual.store.columns import Json, now
from stackqual.store.tables.base import Base


class JobRow(Base):
    """A job that is wanted. What it found lives on in the observations."""

    __tablename__ = "jobs"

    digest: Mapped[str] = mapped_column(primary_key=True)
    lane: Mapped[str] = mapped_column(index=True)
    spec: Mapped[Job] = mapped_column(Json(Job), deferred=True)
    labels: Mapped[str]
    """Those that its worker needs, as a JSON list."""
    needs: Mapped[Needs] = mapped_column(Json(Needs), default=Needs())
    alone: Mapped[bool] = mapped_column(default=False)
    """It needs a worker to itself."""
    unserved_since: Mapped[datetime | None]
    """Since when there has been no worker that could take it."""
    size: Mapped[int]
    done: Mapped[int] = mapped_column(default=0)
    not_before: Mapped[datetime] = mapped_column(default=now)

    setbacks: Mapped[int] = mapped_column(default=0)
    """Since its last result, of any kind. The next three tell the kinds apart."""
    tries: Mapped[int] = mapped_column(default=0)
    losses: Mapped[int] = mapped_column(default=0)
    outage_since: Mapped[datetime | None]

    running: Mapped[int] = mapped_column(default=0)
    """How many leases it has."""
    started_at: Mapped[datetime | None]
    """Since when it has had any."""
    done_at_start: Mapped[int] = mapped_column(default=0)
    plan: Mapped[list[tuple[int, int]] | None] = mapped_column(JSON, deferred=True)
    """While workers share it: each task's index and attempt, in the order of handing out."""
    cursor: Mapped[int] = mapped_column(default=0)
    """The first place in the plan that nobody has had."""
    returned: Mapped[list[int]] = mapped_column(JSON, default=list)
    """The places that a lease ended without."""
    spare: Mapped[int] = mapped_column(default=0)
    """How many places there are to take."""

    leases: Mapped[list["LeaseRow"]] = relationship(viewonly=True, order_by="LeaseRow.started_at")


class LeaseRow(Base):
    """One worker's hold on a job, or on some of its tasks."""

    __tablename__ = "leases"

    token: Mapped[str] = mapped_column(primary_key=True)
    """The fence: it is new at each claim, and every write must show it."""
    job: Mapped[str] = mapped_column(ForeignKey("jobs.digest"), index=True)
    holder: Mapped[str]
    repository_id: Mapped[int]
    """Whose turn it was."""
    started_at: Mapped[datetime]
    expires_at: Mapped[datetime]
    setbacks: Mapped[int]
    """The job's, at the claim."""
    taken: Mapped[list[int] | None] = mapped_column(JSON)
    """Its unfinished places in the job's plan. With none, it has the whole job."""
    recorded: Mapped[int] = mapped_column(default=0)
    """How many results it has brought, so that none counts twice."""
    tail: Mapped[str | None]
    """The last lines of the log that it is writing."""


class WantRow(Base):
    __tablename__ = "wants"

    qualification_id: Mapped[int] = mapped_column(ForeignKey("qualifications.id"), primary_key=True)
    job: Mapped[str] = mapped_column(ForeignKey("jobs.digest"), primary_key=True, index=True)
    run: Mapped[str]
    purpose: Mapped[str]
    priority: Mapped[int] = mapped_column(index=True)
    """Lower goes first."""


class FaultRow(Base):
    __tablename__ = "faults"

    qualification_id: Mapped[int] = mapped_column(ForeignKey("qualifications.id"), primary_key=True)
    job: Mapped[str] = mapped_column(primary_key=True)
    fault: Mapped[Fault] = mapped_column(Json(Fault))
    needs: Mapped[Needs | None] = mapped_column(Json(Needs), index=True)
    """A worker that meets these takes the fault away."""
