"""Queries on what reviewers and labs have recorded: decisions, findings and attestations.

No two pulls share the id of an own change, so that id is enough to find a pull's decisions.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from datetime import datetime

from sqlalchemy import bindparam, func, select
from sqlalchemy.orm import Session

from stackqual.core.errors import NotFoundError
from stackqual.core.facts import BlockingFinding
from stackqual.core.records import digest
from stackqual.core.reviews import (
    BLOCKING,
    LEADS_TO,
    UNCLOSED,
    Attestation,
    AttestationRequest,
    DecisionKind,
    FindingState,
    FindingText,
    HistoryStep,
    Origin,
    OwnPolicyPermission,
    Review,
    Severity,
    Waiver,
    person_of,
    same_person,
)
from stackqual.db import audit, pulls, repositories
from stackqual.db.columns import now
from stackqual.db.tables import (
    AttestationRow,
    DecisionRow,
    FindingRow,
    ImportedCommentRow,
    PullRow,
    QualificationRow,
    RepositoryRow,
    ReviewRow,
    SnapshotRow,
    StepRow,
    UncheckedReviewsRow,
)

_DECISIVE = ("approved", "changes_requested", "dismissed")
IS_OPEN = FindingRow.state.in_(UNCLOSED)
BLOCKS = IS_OPEN & FindingRow.severity.in_(BLOCKING)
_AUDITED = {
    "replied": "reply_to_finding",
    "repaired": "repair_finding",
    "resolved": "resolve_finding",
    "reopened": "reopen_finding",
    "accepted": "accept_finding",
    "withdrawn": "withdraw_finding",
    "noted": "note_on_finding",
}
_NOT_WITHDRAWN = (
    select(DecisionRow).filter_by(kind=bindparam("kind"), ended=None).order_by(DecisionRow.id)
)
_FOR_CHANGES = _NOT_WITHDRAWN.where(DecisionRow.change.in_(bindparam("changes")))
_BLOCKING = (
    select(FindingRow)
    .filter_by(pull_id=bindparam("pull"))
    .where(BLOCKS)
    .order_by(FindingRow.number)
)
_UNCHECKED = (
    select(ImportedCommentRow)
    .filter_by(repository_id=bindparam("repository"), number=bindparam("number"), counts=None)
    .order_by(ImportedCommentRow.id)
)
_ATTESTATIONS = (
    select(AttestationRow)
    .filter_by(pull_id=bindparam("pull"), candidate=bindparam("candidate"))
    .order_by(AttestationRow.id)
)
_SNAPSHOTS = (
    select(RepositoryRow, PullRow.key).select_from(SnapshotRow).join(PullRow).join(RepositoryRow)
)


def valid_decisions(session: Session, kind: DecisionKind, change: str | None) -> list[DecisionRow]:
    """The decisions of this kind that apply to this own change."""
    return _not_withdrawn(session, kind, [change]) if change else []


def waivers(session: Session, row: QualificationRow) -> tuple[Waiver, ...]:
    return tuple(
        Waiver(id=w.id, gate=w.gate or "", items=tuple(w.items), reason=w.reason, by=w.made_by)
        for w in valid_decisions(session, "waiver", row.inputs.stack.change)
    )


def own_policy_permission(session: Session, change: str | None) -> OwnPolicyPermission | None:
    """The permission for this own change to use its own policy, if it has one."""
    found = valid_decisions(session, "own_policy", change)
    return (
        OwnPolicyPermission(id=found[0].id, reason=found[0].reason, by=found[0].made_by)
        if found
        else None
    )


def approvers(session: Session, changes: Collection[str]) -> dict[str, tuple[str, ...]]:
    """Who has approved each of these own changes, with each person listed once."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for row in _not_withdrawn(session, "approval", changes):
        found[row.change or ""].setdefault(person_of(row.made_by), row.made_by)
    return {change: tuple(people.values()) for change, people in found.items()}


def withdraw_decision(row: DecisionRow, how: str) -> None:
    """Withdraw a decision, unless it is withdrawn already."""
    if row.ended is None:
        row.ended, row.ended_at = how, now()


def note_approval_change(session: Session, pull: PullRow) -> None:
    """Have the pull reported again, along with every pull and merge group that would land it."""
    for each in (pull, *(group.pull for group in pulls.groups_containing(session, pull))):
        pulls.note_status_change(session, each)


def decisive_reviews(session: Session, repository_id: int, number: int) -> list[Review]:
    """The pull's reviews on GitHub, oldest first, without those that only comment.

    GitHub records each reply as such a review.
    """
    query = select(ReviewRow.review).filter_by(repository_id=repository_id, number=number)
    found = [review for review in session.scalars(query) if review.state in _DECISIVE]
    # A review gets its id when it is begun, which may be long before it is submitted.
    return sorted(found, key=lambda r: (r.submitted_at.timestamp() if r.submitted_at else 0, r.id))


def note_review(session: Session, repository_id: int, number: int) -> None:
    """React to a new or changed review on GitHub.

    A review that removes an approval does so at once. A review that gives one is only queued, for
    ``refresh`` to check.
    """
    session.flush()
    reviews = decisive_reviews(session, repository_id, number)
    if any(review.state == "approved" for review in reviews):
        row = session.get(UncheckedReviewsRow, (repository_id, f"#{number}"), with_for_update=True)
        if row is None:
            row = UncheckedReviewsRow(repository_id=repository_id, key=f"#{number}", heard=0)
            session.add(row)
        row.heard, row.due_at = row.heard + 1, now()
    pull = pulls.find(session, repository_id, f"#{number}") if reviews else None
    if pull and _end_overruled(session, pull, reviews):
        note_approval_change(session, pull)


# Findings


def blocking_findings(session: Session, pull: PullRow) -> tuple[BlockingFinding, ...]:
    """The pull's blocking findings.

    A finding with number 0 is a comment that will block if its author turns out to have write
    access.
    """
    raised = [
        BlockingFinding(
            row.number,
            row.severity or "",
            row.statement.title,
            row.statement.file,
            row.state == FindingState.REPAIRED,
        )
        for row in session.scalars(_BLOCKING, {"pull": pull.id})
    ]
    awaited = [
        BlockingFinding(0, severity, f"A comment by {login}, whose write access is being checked")
        for login, severity in unchecked_authors(session, pull).items()
    ]
    return (*raised, *awaited)


def unchecked_authors(session: Session, pull: PullRow) -> dict[str, Severity]:
    """The authors of a P0 or P1 on GitHub whose write access has not been checked yet."""
    found: dict[str, Severity] = {}
    if pull.pull.number is None:
        return found
    values = {"repository": pull.repository_id, "number": pull.pull.number}
    for row in session.scalars(_UNCHECKED, values):
        author = row.remark.author
        if row.kind == "thread" or not same_person(author, pull.pull.author):
            for finding in row.remark.points:
                if finding.severity in BLOCKING:
                    found[author] = min(finding.severity, found.get(author, finding.severity))
    return found


def get_finding_row(session: Session, pull: PullRow, number: int) -> FindingRow:
    if row := session.scalar(select(FindingRow).filter_by(pull_id=pull.id, number=number)):
        return row
    raise NotFoundError(f"{pull.pull.name} has no finding {number}.")


def add_finding(
    session: Session,
    pull: PullRow,
    severity: Severity | None,
    statement: FindingText,
    origin: Origin = "stackqual",
    source: int | None = None,
    at: datetime | None = None,
) -> FindingRow:
    """Raise a finding. The caller must have locked the pull."""
    last = session.scalar(select(func.max(FindingRow.number)).filter_by(pull_id=pull.id))
    row = FindingRow(
        pull_id=pull.id,
        number=(last or 0) + 1,
        severity=severity,
        state=FindingState.OPEN,
        statement=statement,
        origin=origin,
        source=source,
        raised_at=at or now(),
    )
    session.add(row)
    session.flush()
    detail = f"finding {row.number}, {severity or 'no severity'}" + ", on GitHub" * bool(source)
    audit.record(session, statement.author or "github", "raise_finding", pull.pull.name, detail)
    return row


def add_step(
    session: Session,
    pull: PullRow,
    row: FindingRow,
    step: HistoryStep,
    key: str | None = None,
    at: datetime | None = None,
) -> None:
    """Add a step to a finding's history. This is the only way in which its state changes."""
    at = min(at or now(), now())  # GitHub's clock may be ahead.
    session.add(StepRow(finding_id=row.id, key=key, action=step.action, step=step, at=at))
    row.state = LEADS_TO.get(step.action, row.state)
    if step.action in ("repaired", "reopened"):
        row.repair = step.repair
    parts = [f"finding {row.number}", step.repair and step.repair.commit, step.link]
    detail = ", ".join(part for part in parts if isinstance(part, str))
    detail += ", on GitHub" * step.on_github
    audit.record(session, step.by or "github", _AUDITED[step.action], pull.pull.name, detail)


def lock_findings(session: Session, pull: PullRow) -> None:
    """Lock the pull's row, so that its findings are changed by one transaction at a time."""
    session.execute(select(PullRow.id).filter_by(id=pull.id).with_for_update())


# Attestations


def candidate_attestations(
    session: Session, row: QualificationRow
) -> dict[str, tuple[Attestation, ...]]:
    """The attestations of the qualification's candidate, by gate and oldest first."""
    if (candidate := row.inputs.stack.candidate) is None:
        return {}
    key = _candidate_key(candidate.commit, row.inputs.elsewhere)
    rows = session.scalars(_ATTESTATIONS, {"pull": row.pull_id, "candidate": key})
    found: dict[str, tuple[Attestation, ...]] = {}
    for one in map(attestation_of, rows):
        found[one.gate] = (*found.get(one.gate, ()), one)
    return found


def find_attestation(
    session: Session, pull_id: int, result: AttestationRequest, by: str
) -> Attestation | None:
    row = session.scalar(select(AttestationRow).filter_by(**_identity(pull_id, result, by)))
    return attestation_of(row) if row else None


def add_attestation(
    session: Session, pull_id: int, result: AttestationRequest, by: str
) -> Attestation:
    row = AttestationRow(**_identity(pull_id, result, by), result=result, by=by)
    session.add(row)
    session.flush()
    return attestation_of(row)


def attestation_of(row: AttestationRow) -> Attestation:
    return Attestation(**dict(row.result), id=row.id, by=row.by, created_at=row.at)


# Snapshots


def snapshot_pulls(session: Session, row: QualificationRow) -> tuple[str, ...]:
    """The pulls of the qualification's stack that are marked as snapshots.

    A mark in a repository that is hidden from this one is left out.
    """
    stack = row.inputs.stack
    marked = {
        repository.key + key
        for repository, key in session.execute(_SNAPSHOTS)
        if repositories.may_read(row.pull.repository, repository)
    }
    below = (one.pull for one in stack.prerequisites if not one.merged)
    return tuple(name for name in (*below, *stack.members, stack.pull) if name.lower() in marked)


def _not_withdrawn(
    session: Session, kind: DecisionKind, changes: Collection[str]
) -> list[DecisionRow]:
    return list(session.scalars(_FOR_CHANGES, {"kind": kind, "changes": list(changes)}))


def _end_overruled(session: Session, pull: PullRow, reviews: list[Review]) -> bool:
    """Withdraw the approvals that their authors' reviews overrule.

    Return whether there were any.
    """
    ended = False
    query = _NOT_WITHDRAWN.filter_by(pull_id=pull.id)
    for row in session.scalars(query, {"kind": "approval"}).all():
        theirs = [
            review for review in reviews if person_of(review.author) == person_of(row.made_by)
        ]
        if row.review:
            later = theirs[next((n for n, r in enumerate(theirs) if r.id == row.review), 0) :]
        else:
            made = row.made_at.replace(microsecond=0)  # GitHub's clock has whole seconds.
            later = [r for r in theirs if r.submitted_at and r.submitted_at >= made]
            later = [review for review in later if review.state == "changes_requested"]
        if against := next((review for review in later if review.state != "approved"), None):
            own = against.id == row.review
            withdraw_decision(
                row, "Dismissed on GitHub" if own else "Overruled by their later review"
            )
            ended = True
    return ended


def _candidate_key(commit: str, elsewhere: Mapping[str, str]) -> str:
    """Identifies a candidate.

    The commit is not enough, because a push to a prerequisite in another repository leaves it
    unchanged.
    """
    return digest(commit, {repo.lower(): tree for repo, tree in elsewhere.items()})


def _identity(pull_id: int, result: AttestationRequest, by: str) -> dict[str, object]:
    candidate = _candidate_key(result.commit, result.elsewhere)
    return {"pull_id": pull_id, "candidate": candidate, "digest": digest(result, by)}
