"""The schema. Each change to it needs a migration.

Tables and columns keep the names under which they were released, so some differ from the words that
the code uses. Their docstrings say what they contain.
"""

from datetime import datetime
from typing import Any, ClassVar

from sqlalchemy import (
    JSON,
    BigInteger,
    ForeignKey,
    Index,
    MetaData,
    Text,
    UniqueConstraint,
    literal_column,
    text,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from stackqual.core.checks import CheckReport
from stackqual.core.document import Qualification
from stackqual.core.facts import Fault, Inputs, Requests, Rerun
from stackqual.core.jobs import Decline, JobSpec, WorkerNeeds
from stackqual.core.pulls import Comment, Pull
from stackqual.core.remake import RemakeOutcome, Subject
from stackqual.core.reports import ItemReport, Judgement
from stackqual.core.reviews import (
    AttestationRequest,
    CommentKind,
    FindingText,
    HistoryStep,
    ImportedComment,
    Origin,
    Repair,
    Review,
    ReviewComment,
    Severity,
)
from stackqual.db.columns import Digest, Int64, Json, Moment, Words, now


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
    type_annotation_map: ClassVar[dict[Any, Any]] = {str: Words, int: Int64, datetime: Moment}


# Repositories, their targets and their pulls


class RepositoryRow(Base):
    __tablename__ = "repositories"
    __table_args__ = (UniqueConstraint("key", "local"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    key: Mapped[str]
    """The name in lower case."""
    local: Mapped[bool]
    """Whether ``check`` stored it. Such a row is separate from the service's, so that an experiment
    never becomes the service's verdict."""
    name: Mapped[str]
    url: Mapped[str]
    default_branch: Mapped[str]
    policy_path: Mapped[str | None]
    private: Mapped[bool] = mapped_column(default=False)
    added_at: Mapped[datetime] = mapped_column(default=now)
    may_read: Mapped[list[str] | None] = mapped_column(JSON(none_as_null=True))
    """The keys of the private repositories whose code all readers of this repository may see."""


class TargetRow(Base):
    """The last known commit of a target branch."""

    __tablename__ = "targets"

    repository_id: Mapped[int] = mapped_column(ForeignKey("repositories.id"), primary_key=True)
    branch: Mapped[str] = mapped_column(primary_key=True)
    commit: Mapped[str]
    pushes: Mapped[int] = mapped_column(default=0)
    """How many pushes were reported since the branch was last fetched."""
    unweighed: Mapped[bool] = mapped_column(default=False)
    """Whether the branch has moved, and it is not yet known which qualifications are still valid.
    """
    tries: Mapped[int] = mapped_column(default=0)
    """How many fetches in a row have failed."""
    retry_at: Mapped[datetime | None]


IS_GROUP = text("substr(key, 1, 1) = '@'")
"""Selects merge groups. It has no parameters, so that databases can match it to the partial index.
"""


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
    """The owner of the fork, who can also push to the pull. It stays when the fork is deleted."""
    updated_at: Mapped[datetime | None]
    native_stack: Mapped[int | None] = mapped_column(BigInteger)
    """The id of the GitHub stack that the pull is in."""
    stacked_at: Mapped[datetime | None]
    """The time of the newest event that reported ``native_stack``, since not every event does."""
    stale: Mapped[int] = mapped_column(default=0, index=True)
    """How many events the pull's qualification does not yet reflect."""
    unfetched: Mapped[bool] = mapped_column(default=False)
    """Whether the pull's heads must be fetched before its stack is resolved."""
    rerun: Mapped[Rerun | None] = mapped_column(Json(Rerun))
    """If set, the next refresh opens a new qualification even if the inputs are unchanged."""
    problem: Mapped[str | None]
    """Why the last attempt to resolve the pull's stack failed."""
    tries: Mapped[int] = mapped_column(default=0)
    retry_at: Mapped[datetime | None]
    requalify_at: Mapped[datetime | None] = mapped_column(index=True)
    """When to qualify the pull again, because its target has moved."""
    unreported: Mapped[int] = mapped_column(
        default=1, onupdate=literal_column("unreported") + 1, index=True
    )
    """How many changes GitHub's checks may not reflect. Any update of the row counts as one."""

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


class ReadRevisionRow(Base):
    """Records that a person has opened the page of a gate's changes at one revision."""

    __tablename__ = "read_revisions"

    pull_id: Mapped[int] = mapped_column(ForeignKey("pulls.id"), primary_key=True)
    reader: Mapped[str] = mapped_column(primary_key=True)
    gate: Mapped[str] = mapped_column(primary_key=True)
    head: Mapped[str] = mapped_column(primary_key=True)


class LinkRow(Base):
    """Something that a pull's stack depends on, so that a change to it can find the pull."""

    __tablename__ = "links"

    link: Mapped[str] = mapped_column(primary_key=True)
    pull_id: Mapped[int] = mapped_column(ForeignKey("pulls.id"), primary_key=True, index=True)


# Qualifications, their verdicts, and the observations that they are judged by


class QualificationRow(Base):
    __tablename__ = "qualifications"

    id: Mapped[int] = mapped_column(primary_key=True)
    pull_id: Mapped[int] = mapped_column(ForeignKey("pulls.id"), index=True)
    run: Mapped[str]
    """The ``check`` that opened it, or empty for the service. Each run has its own workers."""
    inputs: Mapped[Inputs] = mapped_column(Json(Inputs))
    requests: Mapped[Requests] = mapped_column(Json(Requests))
    judgement: Mapped[Judgement] = mapped_column(Json(Judgement))
    head: Mapped[str]
    state: Mapped[str] = mapped_column(index=True)
    verdict: Mapped[str | None]
    trees: Mapped[list[str]] = mapped_column(JSON)
    """The trees whose builds are worth keeping while the qualification runs."""
    dirty: Mapped[bool] = mapped_column(default=True, index=True)
    """Whether its facts have changed since the last walk."""
    stands_at: Mapped[str | None]
    """A later commit of the target at which the qualification is still valid under the policy."""
    superseded: Mapped[bool] = mapped_column(default=False)
    created_at: Mapped[datetime] = mapped_column(default=now)

    pull: Mapped[PullRow] = relationship()


class VerdictRow(Base):
    """One verdict that a qualification reached. Rows are only ever added."""

    __tablename__ = "verdicts"

    id: Mapped[int] = mapped_column(primary_key=True)
    qualification_id: Mapped[int] = mapped_column(ForeignKey("qualifications.id"), index=True)
    judgement: Mapped[Judgement] = mapped_column(Json(Judgement))
    reached_at: Mapped[datetime] = mapped_column(default=now)


class ItemRow(Base):
    """An item whose transition is not ``same``."""

    __tablename__ = "exceptional_items"

    qualification_id: Mapped[int] = mapped_column(ForeignKey("qualifications.id"), primary_key=True)
    gate: Mapped[str] = mapped_column(primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    transition: Mapped[str]
    folded_path: Mapped[str] = mapped_column(default="")
    """The path in folded case. This and the next two columns repeat the report, so SQL can filter.
    """
    cell: Mapped[str] = mapped_column(default="")
    signature_key: Mapped[str] = mapped_column(default="")
    report: Mapped[ItemReport] = mapped_column(Json(ItemReport))


class ObservationRow(Base):
    """One attempt at one task. Rows are only ever added, and are clustered by recipe."""

    __tablename__ = "observations"
    __table_args__ = ({"sqlite_with_rowid": False},)

    recipe: Mapped[str] = mapped_column(Digest, primary_key=True)
    item: Mapped[str] = mapped_column(Digest, primary_key=True)
    attempt: Mapped[int] = mapped_column(primary_key=True)
    observation: Mapped[bytes]
    """The ``Observation``, as JSON."""


# The queue


class JobRow(Base):
    """A job that is needed. The row is deleted when it finishes, and its observations remain."""

    __tablename__ = "jobs"

    digest: Mapped[str] = mapped_column(primary_key=True)
    lane: Mapped[str] = mapped_column(index=True)
    spec: Mapped[JobSpec] = mapped_column(Json(JobSpec), deferred=True)
    labels: Mapped[str]
    """The labels that its worker needs, as a JSON list."""
    needs: Mapped[WorkerNeeds] = mapped_column(Json(WorkerNeeds), default=WorkerNeeds())
    alone: Mapped[bool] = mapped_column(default=False)
    """Whether the job needs a worker to itself."""
    unserved_since: Mapped[datetime | None]
    """When the job was first found to have no worker that can take it."""
    size: Mapped[int]
    done: Mapped[int] = mapped_column(default=0)
    not_before: Mapped[datetime] = mapped_column(default=now)

    setbacks: Mapped[int] = mapped_column(default=0)
    """How many setbacks of any kind the job has had since its last result. The next three columns
    track faults, lost workers and outages separately."""
    tries: Mapped[int] = mapped_column(default=0)
    losses: Mapped[int] = mapped_column(default=0)
    outage_since: Mapped[datetime | None]

    running: Mapped[int] = mapped_column(default=0)
    """How many leases the job has."""
    started_at: Mapped[datetime | None]
    """When the job started running. Null while it waits."""
    done_at_start: Mapped[int] = mapped_column(default=0)
    plan: Mapped[list[tuple[int, int]] | None] = mapped_column(JSON, deferred=True)
    """While workers share the job: each task's index and attempt, in the order to hand them out."""
    cursor: Mapped[int] = mapped_column(default=0)
    """The first position in the plan that has never been handed out."""
    returned: Mapped[list[int]] = mapped_column(JSON, default=list)
    """The positions that a lease took and did not finish."""
    spare: Mapped[int] = mapped_column(default=0)
    """How many positions are free to take."""

    leases: Mapped[list["LeaseRow"]] = relationship(viewonly=True, order_by="LeaseRow.started_at")


class LeaseRow(Base):
    """One worker's claim on a job, or on some of its tasks."""

    __tablename__ = "leases"

    token: Mapped[str] = mapped_column(primary_key=True)
    """The fencing token. It is new for each claim, and every write must present it."""
    job: Mapped[str] = mapped_column(ForeignKey("jobs.digest"), index=True)
    holder: Mapped[str]
    repository_id: Mapped[int]
    """The repository whose fair share the lease counts towards."""
    started_at: Mapped[datetime]
    expires_at: Mapped[datetime]
    setbacks: Mapped[int]
    """The job's ``setbacks`` at the time of the claim."""
    taken: Mapped[list[int] | None] = mapped_column(JSON)
    """The lease's unfinished positions in the job's plan. Null if it has the whole job."""
    recorded: Mapped[int] = mapped_column(default=0)
    """How many results the lease has recorded, so that none is counted twice."""
    tail: Mapped[str | None]
    """The last lines of the log that the worker is writing."""


class NeededJobRow(Base):
    """Records that a qualification needs a job."""

    __tablename__ = "wants"

    qualification_id: Mapped[int] = mapped_column(ForeignKey("qualifications.id"), primary_key=True)
    job: Mapped[str] = mapped_column(ForeignKey("jobs.digest"), primary_key=True, index=True)
    run: Mapped[str]
    purpose: Mapped[str]
    priority: Mapped[int] = mapped_column(index=True)
    """A job with a lower number starts first."""
    request: Mapped[str | None]
    """The request for outputs that needs the job, or null if the verdict needs it."""


class OutputRequestRow(Base):
    """A request to make outputs again that are not stored, and to compare them."""

    __tablename__ = "output_requests"
    __table_args__ = (UniqueConstraint("qualification_id", "key"),)

    token: Mapped[str] = mapped_column(primary_key=True)
    qualification_id: Mapped[int] = mapped_column(ForeignKey("qualifications.id"))
    key: Mapped[str]
    """The digest of the subject."""
    subject: Mapped[Subject] = mapped_column(Json(Subject))
    jobs: Mapped[list[str]] = mapped_column(JSON, default=list)
    """The digests of the jobs of its latest step."""
    recipes: Mapped[list[str]] = mapped_column(JSON, default=list)
    """The recipes that belong to this request alone."""
    outcome: Mapped[RemakeOutcome | None] = mapped_column(Json(RemakeOutcome))
    """Null until it has finished."""
    requested_at: Mapped[datetime] = mapped_column(default=now)


class FaultRow(Base):
    """Why a job that a qualification needed was abandoned."""

    __tablename__ = "faults"

    qualification_id: Mapped[int] = mapped_column(ForeignKey("qualifications.id"), primary_key=True)
    job: Mapped[str] = mapped_column(primary_key=True)
    fault: Mapped[Fault] = mapped_column(Json(Fault))
    needs: Mapped[WorkerNeeds | None] = mapped_column(Json(WorkerNeeds), index=True)
    """If set, the fault is removed when a worker that meets these needs appears."""


# Workers, and how long their jobs took


class WorkerRow(Base):
    __tablename__ = "workers"

    name: Mapped[str] = mapped_column(primary_key=True)
    """The name that its leases have as ``holder``."""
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
    """Whether the worker finishes its current jobs and claims no more."""


class DeclineRow(Base):
    """Records that a worker checked an environment and does not have it."""

    __tablename__ = "declines"

    worker: Mapped[str] = mapped_column(primary_key=True)
    environment: Mapped[str] = mapped_column(primary_key=True)
    decline: Mapped[Decline] = mapped_column(Json(Decline))
    declined_at: Mapped[datetime]


class ClaimCountRow(Base):
    """Counts the claims of one repository's jobs with one set of labels, for fair scheduling."""

    __tablename__ = "turns"

    repository_id: Mapped[int] = mapped_column(primary_key=True)
    labels: Mapped[str] = mapped_column(primary_key=True)
    count: Mapped[int]
    last: Mapped[int]
    """The sequence number of the latest claim, counted over all repositories."""


class TimingRow(Base):
    """How long a finished job took. It is used to estimate time, and is not evidence."""

    __tablename__ = "timings"
    __table_args__ = (Index(None, "repository_id", "purpose", "qualification_id"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    repository_id: Mapped[int] = mapped_column(ForeignKey("repositories.id"))
    purpose: Mapped[str]
    qualification_id: Mapped[int] = mapped_column(ForeignKey("qualifications.id"), index=True)
    recipe: Mapped[str] = mapped_column(default="")
    """The job's recipe, whose observations show which items are slow."""
    runs: Mapped[int]
    started_at: Mapped[datetime]
    ended_at: Mapped[datetime]


# Decisions, and the own changes that they are bound to


class OwnChangeRow(Base):
    """The own change of a revision.

    Rows are only ever added, and one head has several if its prerequisites changed.
    """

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
    """The revision that the decision's maker read."""
    change: Mapped[str | None] = mapped_column(index=True)
    """Null for a review of a commit whose own change is not known."""
    gate: Mapped[str | None]
    items: Mapped[list[str]] = mapped_column(JSON, default=list)
    reason: Mapped[str] = mapped_column(default="")
    review: Mapped[int | None] = mapped_column(BigInteger)
    """GitHub's id, for an approval that was given there."""
    made_by: Mapped[str]
    made_at: Mapped[datetime] = mapped_column(default=now)
    ended: Mapped[str | None]
    """How the decision was withdrawn, in words. Null if it was not."""
    ended_at: Mapped[datetime | None]


class UncheckedReviewsRow(Base):
    """A pull whose approving reviews on GitHub are still to be checked.

    It is stored by the pull's key, because a review may arrive before the pull does.
    """

    __tablename__ = "unweighed_reviews"

    repository_id: Mapped[int] = mapped_column(ForeignKey("repositories.id"), primary_key=True)
    key: Mapped[str] = mapped_column(primary_key=True)
    heard: Mapped[int]
    """Counts the changes to the pull's reviews, so that a check can detect that it is outdated."""
    due_at: Mapped[datetime]


# Findings, their histories, and the comments on GitHub that they are imported from


class FindingRow(Base):
    __tablename__ = "findings"
    __table_args__ = (UniqueConstraint("pull_id", "number"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    pull_id: Mapped[int] = mapped_column(ForeignKey("pulls.id"))
    number: Mapped[int]
    severity: Mapped[Severity | None] = mapped_column(Text)
    """Null for a thread from GitHub that names no severity."""
    state: Mapped[str]
    statement: Mapped[FindingText] = mapped_column(Json(FindingText))
    repair: Mapped[Repair | None] = mapped_column(Json(Repair))
    origin: Mapped[Origin] = mapped_column(Text)
    source: Mapped[int | None] = mapped_column(BigInteger)
    """GitHub's id of the comment or review."""
    raised_at: Mapped[datetime] = mapped_column(default=now)


class StepRow(Base):
    """One step of a finding's history. Only a reply on GitHub is updated, when it is edited."""

    __tablename__ = "finding_steps"
    __table_args__ = (UniqueConstraint("finding_id", "key"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    finding_id: Mapped[int] = mapped_column(ForeignKey("findings.id"))
    key: Mapped[str | None]
    """Identifies the event on GitHub, so that the step is recorded only once."""
    action: Mapped[str]
    step: Mapped[HistoryStep] = mapped_column(Json(HistoryStep))
    at: Mapped[datetime] = mapped_column(default=now)


class ImportedCommentRow(Base):
    """One version of a comment that may contain findings. Each edit adds a row.

    It is stored by the pull's number, because it may arrive before the pull does.
    """

    __tablename__ = "remarks"
    __table_args__ = (UniqueConstraint("repository_id", "number", "kind", "source", "digest"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    repository_id: Mapped[int] = mapped_column(ForeignKey("repositories.id"))
    number: Mapped[int]
    kind: Mapped[CommentKind] = mapped_column(Text)
    source: Mapped[int] = mapped_column(BigInteger)
    digest: Mapped[str]
    remark: Mapped[ImportedComment] = mapped_column(Json(ImportedComment))
    """This version of the comment, with the findings that it contains."""
    at: Mapped[datetime]
    """When this version was first written, by GitHub's clock."""
    heard_at: Mapped[datetime] = mapped_column(default=now)
    """When stackqual received this version."""
    counts: Mapped[bool | None]
    """Whether the author has write access. Null until GitHub has answered."""
    tries: Mapped[int] = mapped_column(default=0)
    due_at: Mapped[datetime | None] = mapped_column(index=True)


# Attestations


class AttestationRow(Base):
    """A result that a lab posted. Rows are only ever added."""

    __tablename__ = "attestations"
    __table_args__ = (UniqueConstraint("pull_id", "candidate", "digest"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    pull_id: Mapped[int] = mapped_column(ForeignKey("pulls.id"))
    candidate: Mapped[str]
    """A digest of the commit, together with any trees of other repositories."""
    digest: Mapped[str]
    """A digest of the result and its sender, by which a retry is recognised."""
    result: Mapped[AttestationRequest] = mapped_column(Json(AttestationRequest))
    by: Mapped[str]
    at: Mapped[datetime] = mapped_column(default=now)


# Integration references and snapshots


class ReferenceRow(Base):
    """An integration reference, which is never updated.

    It contains a copy of its qualification, because the original is judged again after each review.
    """

    __tablename__ = "integration_references"
    __table_args__ = (UniqueConstraint("repository_id", "key"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    repository_id: Mapped[int] = mapped_column(ForeignKey("repositories.id"))
    key: Mapped[str]
    """The name in lower case."""
    name: Mapped[str]
    note: Mapped[str]
    document: Mapped[Qualification] = mapped_column(Json(Qualification))
    by: Mapped[str]
    at: Mapped[datetime] = mapped_column(default=now)


class ReferenceResultsRow(Base):
    """The item results of one gate in an integration reference."""

    __tablename__ = "reference_sheets"

    reference_id: Mapped[int] = mapped_column(
        ForeignKey("integration_references.id"), primary_key=True
    )
    gate: Mapped[str] = mapped_column(primary_key=True)
    sheet: Mapped[bytes]
    """Every item's result, as compressed JSON."""


class SnapshotRow(Base):
    __tablename__ = "snapshots"

    pull_id: Mapped[int] = mapped_column(ForeignKey("pulls.id"), primary_key=True)
    reason: Mapped[str]
    by: Mapped[str]
    at: Mapped[datetime] = mapped_column(default=now)


# What has been received or read from GitHub, apart from the pulls themselves


class DeliveryRow(Base):
    """A webhook that has been processed."""

    __tablename__ = "deliveries"

    id: Mapped[int] = mapped_column(primary_key=True)
    guid: Mapped[str | None] = mapped_column(index=True)
    event: Mapped[str]
    payload: Mapped[bytes]
    outcome: Mapped[str]
    received_at: Mapped[datetime] = mapped_column(default=now)


class BacklogRow(Base):
    """A webhook that has been acknowledged. Processing it moves it to ``deliveries``."""

    __tablename__ = "backlog"

    id: Mapped[int] = mapped_column(primary_key=True)
    guid: Mapped[str | None]
    event: Mapped[str]
    payload: Mapped[bytes]
    received_at: Mapped[datetime] = mapped_column(default=now)


class PollRow(Base):
    """A repository's polling state. A repository with no row is due to be polled."""

    __tablename__ = "polls"

    repository_id: Mapped[int] = mapped_column(ForeignKey("repositories.id"), primary_key=True)
    round_at: Mapped[datetime] = mapped_column(default=now)
    """When the whole repository is next read."""
    look_at: Mapped[datetime | None]
    """When the pulls that webhooks mentioned are next read."""
    paused_until: Mapped[datetime | None]
    tries: Mapped[int] = mapped_column(default=0)
    problem: Mapped[str | None]
    finished_at: Mapped[datetime | None]
    """Null until the first import is complete."""
    closed_since: Mapped[datetime | None]
    """How far closed pulls have been read, by GitHub's clock."""
    comments_since: Mapped[datetime | None]
    """How far comments have been read, by GitHub's clock."""
    kept_private: Mapped[bool] = mapped_column(default=False)
    """Whether the operator marked the repository as private, whatever GitHub reports."""
    said_private: Mapped[int] = mapped_column(BigInteger, default=0)
    """Counts the webhooks that reported it as private, so that a read can detect that it is
    outdated."""
    visibility_at: Mapped[datetime | None]
    policy_digest: Mapped[str | None]
    """The digest of the operator's policy file when it was last read, if there is one."""


class PullPollRow(Base):
    """A pull's polling state.

    It is separate from the pull's row, because each update of that row makes work for the reporter.
    """

    __tablename__ = "readings"

    repository_id: Mapped[int] = mapped_column(ForeignKey("repositories.id"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    heard: Mapped[int] = mapped_column(default=0)
    """How many webhooks have mentioned the pull."""
    answered: Mapped[int] = mapped_column(default=0)
    """How many of those webhooks arrived before the last read of the pull began."""
    updated_at: Mapped[datetime | None]
    """The update time of the newest version that was read."""
    with_stack: Mapped[bool] = mapped_column(default=False)
    """Whether that version reported which GitHub stack the pull is in."""
    read_at: Mapped[datetime | None]


class PullLookupRow(Base):
    """A pull that GitHub was asked for by name.

    It is asked only once, because a pull that gets the name later appears in the regular listings.
    """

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
    """The check's commit, if the command came from the Re-run button."""
    said: Mapped[Comment] = mapped_column(Json(Comment))
    """Who gave the commands, and their lines."""
    outcome: Mapped[str | None]
    """``obeyed``, ``mistaken`` or ``ignored``. Null while it waits."""
    reason: Mapped[str | None]
    replying: Mapped[bool] = mapped_column(default=False)
    """Whether a reply may already have been posted."""
    tries: Mapped[int] = mapped_column(default=0)
    due_at: Mapped[datetime | None] = mapped_column(default=now, index=True)
    """Null once the commands have run and any reply is posted."""
    received_at: Mapped[datetime] = mapped_column(default=now)


class CommentRow(Base):
    """A comment. It is stored by the pull's number, because it may arrive before the pull does."""

    __tablename__ = "comments"

    repository_id: Mapped[int] = mapped_column(ForeignKey("repositories.id"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    id: Mapped[int] = mapped_column(BigInteger, primary_key=True)
    """GitHub's id, which increases with time."""
    comment: Mapped[Comment | None] = mapped_column(Json(Comment))
    """Null once deleted. The row stays, so that a late delivery cannot bring it back."""
    updated_at: Mapped[datetime | None]


class _OnPull:
    """Columns for a record that is stored by the pull's number, since it may arrive first."""

    repository_id: Mapped[int] = mapped_column(
        ForeignKey("repositories.id"), primary_key=True, sort_order=-3
    )
    number: Mapped[int] = mapped_column(primary_key=True, sort_order=-2)
    id: Mapped[int] = mapped_column(BigInteger, primary_key=True, sort_order=-1)
    updated_at: Mapped[datetime]


class ReviewRow(_OnPull, Base):
    """A review on GitHub. It has no update time of its own, so ``updated_at`` is the pull's."""

    __tablename__ = "reviews"

    review: Mapped[Review] = mapped_column(Json(Review))


class ReviewCommentRow(_OnPull, Base):
    __tablename__ = "review_comments"

    comment: Mapped[ReviewComment | None] = mapped_column(Json(ReviewComment))
    """Null once deleted. The row stays, so that a late delivery cannot bring it back."""


class ThreadRow(_OnPull, Base):
    """Whether a review thread is resolved. ``id`` is the id of its first comment."""

    __tablename__ = "review_threads"

    resolved: Mapped[bool]


# The outbox: what GitHub should show, and what it has been sent


class ReportRow(Base):
    """The state that GitHub should show in one check of a commit, or in a pull's comment."""

    __tablename__ = "reports"
    __table_args__ = (UniqueConstraint("repository_id", "subject", "name"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    repository_id: Mapped[int] = mapped_column(ForeignKey("repositories.id"))
    subject: Mapped[str]
    """A commit, or ``#N``."""
    name: Mapped[str]
    live: Mapped[bool] = mapped_column(default=True)
    """Whether the subject belongs to an open pull."""
    wanted: Mapped[CheckReport | None] = mapped_column(Json(CheckReport))
    """What GitHub should show. Null if whatever it shows may stay."""
    wanted_at: Mapped[datetime] = mapped_column(default=now)
    behind: Mapped[bool] = mapped_column(default=False)
    """Whether the report was worked out while a requalification was due, or may have been."""
    urgency: Mapped[int]
    rank: Mapped[int | None] = mapped_column(index=True)
    """A report with a lower rank is sent first. Null when there is nothing to send."""
    sent: Mapped[str | None]
    """The digest of what GitHub is known to show. Null during a write, and after a lost answer."""
    green: Mapped[bool] = mapped_column(default=False, index=True)
    """Whether GitHub may be showing a success."""
    doubt_until: Mapped[datetime | None]
    """Until when a success whose request got no answer may still take effect."""
    remote_id: Mapped[int | None] = mapped_column(BigInteger)
    """GitHub's id of the comment, or of a check run that is known to be the newest and unfinished.
    """
    writes: Mapped[int] = mapped_column(default=0)
    """How many writes happened, or may have."""
    tries: Mapped[int] = mapped_column(default=0)
    retry_at: Mapped[datetime | None]
    lease: Mapped[str | None]
    leased_until: Mapped[datetime | None]

    repository: Mapped[RepositoryRow] = relationship()


class WriteRow(Base):
    """One write to GitHub in the last hour, counted to stay within its limits."""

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
    """Whether GitHub asked for the pause. If not, a new withdrawal gets its first attempt at once.
    """


class ReportedTargetRow(Base):
    """The state of a target that the reports last took into account."""

    __tablename__ = "reported_targets"

    repository_id: Mapped[int] = mapped_column(ForeignKey("repositories.id"), primary_key=True)
    branch: Mapped[str] = mapped_column(primary_key=True)
    look: Mapped[str | None]
    """The target's commit and state. Null while a move of the target is being checked."""
    moving_since: Mapped[datetime | None]


# Access and the audit log


class TokenRow(Base):
    __tablename__ = "tokens"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    role: Mapped[str]
    sha256: Mapped[str] = mapped_column(unique=True)
    repository_id: Mapped[int | None] = mapped_column(ForeignKey("repositories.id"))
    """The only repository in which the token has its role, or null for all."""
    gates: Mapped[list[str] | None] = mapped_column(JSON(none_as_null=True))
    """The external gates whose results it may post."""
    created_at: Mapped[datetime] = mapped_column(default=now)
    expires_at: Mapped[datetime | None]
    suspended_at: Mapped[datetime | None]
    """When the token was restored from a backup. It may have been revoked after the backup was
    made."""


class SessionRow(Base):
    """A signed-in browser."""

    __tablename__ = "sessions"

    sha256: Mapped[str] = mapped_column(primary_key=True)
    login: Mapped[str | None]
    """Null for the operator."""
    expires_at: Mapped[datetime] = mapped_column(index=True)


class OperatorLinkRow(Base):
    """A one-time sign-in link that has not been used."""

    __tablename__ = "operator_links"

    sha256: Mapped[str] = mapped_column(primary_key=True)
    expires_at: Mapped[datetime]


class PermissionRow(Base):
    """GitHub's last answer about a person and a repository."""

    __tablename__ = "permissions"

    repository_id: Mapped[int] = mapped_column(ForeignKey("repositories.id"), primary_key=True)
    login: Mapped[str] = mapped_column(primary_key=True)
    """The login, in lower case."""
    role: Mapped[str | None]
    asked_at: Mapped[datetime]


class AuditRow(Base):
    """One entry of the audit log. Rows are only ever added."""

    __tablename__ = "audit_log"

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[datetime] = mapped_column(default=now)
    actor: Mapped[str]
    action: Mapped[str]
    repo: Mapped[str | None] = mapped_column(index=True)
    """The repository's name, in lower case."""
    subject: Mapped[str]
    detail: Mapped[str]


# The service's own heartbeats


class HeartbeatRow(Base):
    """The last heartbeat of a recurring task, such as the sweep."""

    __tablename__ = "pulses"

    name: Mapped[str] = mapped_column(primary_key=True)
    at: Mapped[datetime]
    version: Mapped[str]
