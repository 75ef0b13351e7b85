"""Findings and their histories."""

from datetime import datetime

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from stackqual.domain.errors import NotFoundError
from stackqual.domain.findings import (
    BLOCKING,
    LEADS_TO,
    UNCLOSED,
    FindingState,
    Origin,
    Severity,
    Statement,
    Step,
    same_person,
)
from stackqual.domain.reviewed import BlockingFinding
from stackqual.store import audit
from stackqual.store.columns import now
from stackqual.store.tables import PullRow
from stackqual.store.tables.findings import FindingRow, RemarkRow, StepRow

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


def blocking_on(session: Session, pull: PullRow) -> tuple[BlockingFinding, ...]:
    """Number 0 is a comment that will block if its author turns out to have write access."""
    query = select(FindingRow).filter_by(pull_id=pull.id).where(BLOCKS)
    raised = [
        BlockingFinding(
            row.number,
            row.severity or "",
            row.statement.title,
            row.statement.file,
            row.state == FindingState.REPAIRED,
        )
        for row in session.scalars(query.order_by(FindingRow.number))
    ]
    awaited = [
        BlockingFinding(0, severity, f"A comment by {login}, whose write access is being checked")
        for login, severity in unvetted(session, pull).items()
    ]
    return (*raised, *awaited)


def unvetted(session: Session, pull: PullRow) -> dict[str, Severity]:
    """Who has written a P0 or P1 on GitHub and is yet to be looked up."""
    found: dict[str, Severity] = {}
    if pull.pull.number is None:
        return found
    query = select(RemarkRow).filter_by(repository_id=pull.repository_id, number=pull.pull.number)
    for row in session.scalars(query.filter_by(counts=None).order_by(RemarkRow.id)):
        author = row.remark.author
        if row.kind == "thread" or not same_person(author, pull.pull.author):
            for point in row.remark.points:
                if point.severity in BLOCKING:
                    found[author] = min(point.severity, found.get(author, point.severity))
    return found


def find(session: Session, pull: PullRow, number: int) -> FindingRow:
    if row := session.scalar(select(FindingRow).filter_by(pull_id=pull.id, number=number)):
        return row
    raise NotFoundError(f"{pull.pull.name} has no finding {number}.")


def add(
    session: Session,
    pull: PullRow,
    severity: Severity | None,
    statement: Statement,
    origin: Origin = "stackqual",
    source: int | None = None,
    at: datetime | None = None,
) -> FindingRow:
    """The caller holds the pull's lock."""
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


def take(
    session: Session,
    pull: PullRow,
    row: FindingRow,
    step: Step,
    key: str | None = None,
    at: datetime | None = None,
) -> None:
    """The only way in which a finding's state changes."""
    at = min(at or now(), now())  # GitHub's clock may be ahead.
    session.add(StepRow(finding_id=row.id, key=key, action=step.action, step=step, at=at))
    row.state = LEADS_TO.get(step.action, row.state)
    if step.action in ("repaired", "reopened"):
        row.repair = step.repair
    said = [f"finding {row.number}", step.repair and step.repair.commit, step.link]
    detail = ", ".join(part for part in said if isinstance(part, str))
    detail += ", on GitHub" * step.on_github
    audit.record(session, step.by or "github", _AUDITED[step.action], pull.pull.name, detail)


def lock(session: Session, pull: PullRow) -> None:
    """Those who change one pull's findings take turns."""
    session.execute(select(PullRow.id).filter_by(id=pull.id).with_for_update())
