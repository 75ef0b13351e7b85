"""A pull's findings as they stand now: where each one's line is, and what its repair shows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from sqlalchemy import ColumnElement, case, func, select
from sqlalchemy.orm import Session

from stackqual.domain.findings import (
    FindingState,
    Origin,
    Repair,
    Severity,
    Statement,
    Step,
    blocks,
)
from stackqual.domain.reviews import Review
from stackqual.domain.verification import Verification
from stackqual.github.addresses import web_url
from stackqual.services.context import Context
from stackqual.services.lookup import find_pull
from stackqual.services.reviews.placing import Placer, Whereabouts
from stackqual.services.reviews.verifying import Verifier
from stackqual.services.views.paging import Page, Window, count
from stackqual.store import findings
from stackqual.store.findings import BLOCKS, IS_OPEN
from stackqual.store.tables import PullRow
from stackqual.store.tables.findings import FindingRow, StepRow
from stackqual.store.tables.intake import ReviewRow

Which = Literal["all", "open", "blocking", "closed"]
_FILTERS: dict[Which, list[ColumnElement[bool]]] = {
    "all": [],
    "open": [IS_OPEN],
    "blocking": [BLOCKS],
    "closed": [~IS_OPEN],
}
_ANCHORS = {
    "comment": "issuecomment-",
    "review": "pullrequestreview-",
    "thread": "discussion_r",
    "reply": "discussion_r",
}


@dataclass(frozen=True)
class Counts:
    open: int
    """Not closed, whether or not they are marked repaired."""
    blocking: int
    awaiting_reviewer: int
    """Marked repaired."""
    closed: int


@dataclass(frozen=True)
class Placed:
    number: int
    severity: Severity | None
    title: str
    state: str
    file: str | None
    """Its name in that head, or as it was raised if it is gone."""
    line: int | None
    """In that head's file. None if it has none, or the line was changed or is gone."""
    blocking: bool


class Finding(Statement):
    number: int
    severity: Severity | None
    """Null for a thread from GitHub that names none."""
    state: Literal["open", "repaired", "verified", "resolved", "accepted", "withdrawn"]
    """``verified`` is ``repaired`` for as long as the evidence bears it out."""
    blocking: bool
    now: Whereabouts | None
    """Where it is in the present head, if it names a file."""
    repair: Repair | None
    verification: Verification | None
    origin: Origin
    url: str | None
    """Of its comment on GitHub."""
    raised_at: datetime
    replies: int


class FindingStep(Step):
    created_at: datetime


def counts(session: Session, pull_id: int) -> Counts:
    kinds = (IS_OPEN, BLOCKS, FindingRow.state == FindingState.REPAIRED, ~IS_OPEN)
    query = select(*(func.count().filter(kind) for kind in kinds))
    numbers: Sequence[int] = session.execute(query.where(FindingRow.pull_id == pull_id)).one()
    return Counts(*numbers)


def at_revision(context: Context, repo: str, number: int, head: str) -> list[Placed]:
    """All but the withdrawn, by number."""
    with context.database.read() as session:
        pull = find_pull(session, repo, number)
        placer, placed = Placer(context, session, pull), []
        query = select(FindingRow).filter_by(pull_id=pull.id).order_by(FindingRow.number)
        for row in session.scalars(query.where(FindingRow.state != FindingState.WITHDRAWN)).all():
            at = placer.place(row.statement, head)
            file, line = (at.file, at.line) if at else (None, None)
            title, blocking = row.statement.title, blocks(row.severity, row.state)
            placed.append(Placed(row.number, row.severity, title, row.state, file, line, blocking))
        return placed


def on_pull(
    context: Context, repo: str, number: int, window: Window, which: Which = "all"
) -> Page[Finding]:
    """The open ones first, and of those the gravest."""
    with context.database.read() as session:
        pull = find_pull(session, repo, number)
        query = select(FindingRow).filter_by(pull_id=pull.id).where(*_FILTERS[which])
        order = case((IS_OPEN, 0), else_=1), FindingRow.severity.nulls_last(), FindingRow.number
        rows = session.scalars(window.cut(query.order_by(*order))).all()
        return window.holding(_viewed(context, session, pull, rows), count(session, query))


def one(context: Context, repo: str, number: int, finding: int) -> Finding:
    with context.database.read() as session:
        pull = find_pull(session, repo, number)
        return _viewed(context, session, pull, [findings.find(session, pull, finding)])[0]


def history(
    context: Context, repo: str, number: int, finding: int, window: Window
) -> Page[FindingStep]:
    """Oldest first."""
    with context.database.read() as session:
        row = findings.find(session, find_pull(session, repo, number), finding)
        query = select(StepRow).filter_by(finding_id=row.id)
        steps = session.scalars(window.cut(query.order_by(StepRow.at, StepRow.id)))
        entries = [FindingStep(**dict(step.step), created_at=step.at) for step in steps]
        return window.holding(entries, count(session, query))


def reviews(context: Context, repo: str, number: int, window: Window) -> Page[Review]:
    """Newest first. GitHub wraps each reply in an empty review, and those are left out."""
    with context.database.read() as session:
        pull = find_pull(session, repo, number)
        query = select(ReviewRow.review).filter_by(repository_id=pull.repository_id, number=number)
        every = session.scalars(query.order_by(ReviewRow.id.desc()))
        said = [review for review in every if review.body or review.state != "commented"]
    return window.holding(window.part(said), len(said))


def _viewed(
    context: Context, session: Session, pull: PullRow, rows: Collection[FindingRow]
) -> list[Finding]:
    placer, verifier = Placer(context, session, pull), Verifier(context, session, pull)
    query = select(StepRow.finding_id, func.count()).filter_by(action="replied")
    query = query.where(StepRow.finding_id.in_([row.id for row in rows]))
    replies = dict(session.execute(query.group_by(StepRow.finding_id)).all())
    on_github = f"{web_url(context.settings)}/{pull.pull.repo}/pull/{pull.pull.number}"
    viewed = []
    for row in rows:
        checked = verifier.check(row.statement.head, row.repair) if row.repair else None
        verified = checked and checked.verified and row.state == FindingState.REPAIRED
        viewed.append(
            Finding(
                **dict(row.statement),
                number=row.number,
                severity=row.severity,
                state="verified" if verified else row.state,
                blocking=blocks(row.severity, row.state),
                now=placer.place(row.statement, pull.pull.head),
                repair=row.repair,
                verification=checked,
                origin=row.origin,
                url=f"{on_github}#{_ANCHORS[row.origin]}{row.source}" if row.source else None,
                raised_at=row.raised_at,
                replies=replies.get(row.id, 0),
            )
        )
    return viewed
