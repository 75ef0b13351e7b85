"""Repositories, pulls, qualifications, jobs and evidence."""

from datetime import datetime
from typing import Any, ClassVar

from sqlalchemy import (
    JSON,
    BigInteger,
    ForeignKey,
    Index,
    MetaData,
    UniqueConstraint,
    literal_column,
    text,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from stackqual.domain.facts import Fault, Inputs, Requests, Rerun
from stackqual.domain.jobs import Job
from stackqual.domain.placement import Needs
from stackqual.domain.pulls import Comment, Pull
from stackqual.domain.reports import ItemReport, Judgement
from stackqual.store.columns import Digest, Json, Moment, Whole, Words, now


class Base(DeclarativeBase):
    # Unnamed constraints vanish when a migration rebuilds a SQLite table.
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "ck": "ck_%(table_name)s_%(constraint_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {str: Words, int: Whole, datetime: Moment} | {
        model: Json(model)
        for model in (Comment, Fault, Inputs, ItemReport, Job, Judgement, Pull, Requests, Rerun)
    }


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
    """``#N``, or ``@branch`` for a local branch."""
    state: Mapped[str]
    head_branch: Mapped[str]
    pull: Mapped[Pull]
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
    rerun: Mapped[Rerun | None]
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


class CommentRow(Base):
    """Kept by number, since a comment may be heard of before its pull."""

    __tablename__ = "comments"

    repository_id: Mapped[int] = mapped_column(ForeignKey("repositories.id"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    id: Mapped[int] = mapped_column(BigInteger, primary_key=True)
    """GitHub's, which rises with time."""
    comment: Mapped[Comment | None]
    """Null once deleted. The row stays, so that a late delivery cannot bring it back."""
    updated_at: Mapped[datetime | None]


class LinkRow(Base):
    """Something that a pull's stack rests on, so that a change to it finds the pull."""

    __tablename__ = "links"

    link: Mapped[str] = mapped_column(primary_key=True)
    pull_id: Mapped[int] = mapped_column(ForeignKey("pulls.id"), primary_key=True, index=True)


class DeliveryRow(Base):
    __tablename__ = "deliveries"

    id: Mapped[int] = mapped_column(primary_key=True)
    guid: Mapped[str | None] = mapped_column(index=True)
    event: Mapped[str]
    payload: Mapped[bytes]
    outcome: Mapped[str]
    received_at: Mapped[datetime] = mapped_column(default=now)


class QualificationRow(Base):
    __tablename__ = "qualifications"

    id: Mapped[int] = mapped_column(primary_key=True)
    pull_id: Mapped[int] = mapped_column(ForeignKey("pulls.id"), index=True)
    run: Mapped[str]
    """The ``check`` that opened it, or empty for the service. Each has its own workers."""
    inputs: Mapped[Inputs]
    requests: Mapped[Requests]
    judgement: Mapped[Judgement]
    head: Mapped[str]
    state: Mapped[str] = mapped_column(index=True)
    verdict: Mapped[str | None]
    trees: Mapped[list[str]] = mapped_column(JSON)
    """Whose builds are worth keeping while it runs."""
    dirty: Mapped[bool] = mapped_column(default=True, index=True)
    stands_at: Mapped[str | None]
    """A later commit of the target at which the policy asks for no requalification."""
    superseded: Mapped[bool] = mapped_column(default=False)
    created_at: Mapped[datetime] = mapped_column(default=now)

    pull: Mapped[PullRow] = relationship()


class VerdictRow(Base):
    """Append-only."""

    __tablename__ = "verdicts"

    id: Mapped[int] = mapped_column(primary_key=True)
    qualification_id: Mapped[int] = mapped_column(ForeignKey("qualifications.id"), index=True)
    judgement: Mapped[Judgement]
    reached_at: Mapped[datetime] = mapped_column(default=now)


class ItemRow(Base):
    __tablename__ = "exceptional_items"

    qualification_id: Mapped[int] = mapped_column(ForeignKey("qualifications.id"), primary_key=True)
    gate: Mapped[str] = mapped_column(primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    transition: Mapped[str]
    folded_path: Mapped[str] = mapped_column(default="")
    """For searching. This and the next two repeat the report, so that SQL can filter."""
    cell: Mapped[str] = mapped_column(default="")
    signature_key: Mapped[str] = mapped_column(default="")
    report: Mapped[ItemReport]


class JobRow(Base):
    """A job that is wanted. What it found lives on in the observations."""

    __tablename__ = "jobs"

    digest: Mapped[str] = mapped_column(primary_key=True)
    lane: Mapped[str] = mapped_column(index=True)
    spec: Mapped[Job] = mapped_column(deferred=True)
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
    fault: Mapped[Fault]
    needs: Mapped[Needs | None] = mapped_column(Json(Needs), index=True)
    """A worker that meets these takes the fault away."""


class ObservationRow(Base):
    """Append-only, and clustered by recipe."""

    __tablename__ = "observations"
    __table_args__ = ({"sqlite_with_rowid": False},)

    recipe: Mapped[str] = mapped_column(Digest, primary_key=True)
    item: Mapped[str] = mapped_column(Digest, primary_key=True)
    attempt: Mapped[int] = mapped_column(primary_key=True)
    observation: Mapped[bytes]
    """As JSON."""
