"""A pull's qualifications, newest first."""

from collections import defaultdict
from datetime import datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.domain.reasons import Code
from stackqual.domain.records import Record
from stackqual.domain.reports import State, Verdict
from stackqual.services.context import Context
from stackqual.services.lookup import find_pull
from stackqual.services.views.layers import is_superseded
from stackqual.services.views.paging import Page, Window, count
from stackqual.store.tables import PullRow, QualificationRow, VerdictRow


class VerdictEntry(Record):
    verdict: Verdict | None
    """Null when the pull was out of scope."""
    codes: tuple[Code, ...]
    waived: tuple[str, ...]
    """The gates that were waived then, wholly or in part."""
    reached_at: datetime


class QualificationEntry(Record):
    id: int
    revision: int
    """Which of the pull's heads this is, from 1."""
    head: str
    base: str
    state: State
    verdict: Verdict | None
    superseded: bool
    created_at: datetime
    verdicts: tuple[VerdictEntry, ...]
    """Every verdict that it has reached, oldest first."""


def of_pull(context: Context, repo: str, number: int, window: Window) -> Page[QualificationEntry]:
    with context.database.read() as session:
        return entries(session, find_pull(session, repo, number), window)


def entries(session: Session, pull: PullRow, window: Window) -> Page[QualificationEntry]:
    query = select(QualificationRow).filter_by(pull_id=pull.id)
    rows = session.scalars(window.cut(query.order_by(QualificationRow.id.desc()))).all()
    verdicts = _verdicts(session, [row.id for row in rows])
    revisions = {revision.head: number for number, revision in enumerate(pull.revisions, 1)}
    found = [
        QualificationEntry(
            id=row.id,
            revision=revisions[row.head],
            head=row.head,
            base=row.inputs.stack.base,
            state=row.judgement.state,
            verdict=row.judgement.verdict,
            superseded=is_superseded(session, row),
            created_at=row.created_at,
            verdicts=tuple(verdicts[row.id]),
        )
        for row in rows
    ]
    return window.holding(found, count(session, query))


def _verdicts(session: Session, ids: list[int]) -> dict[int, list[VerdictEntry]]:
    query = select(VerdictRow).where(VerdictRow.qualification_id.in_(ids)).order_by(VerdictRow.id)
    found = defaultdict(list)
    for row in session.scalars(query):
        codes = tuple(dict.fromkeys(reason.code for reason in row.judgement.reasons))
        waived = tuple(dict.fromkeys(waiver.gate for waiver in row.judgement.waivers))
        found[row.qualification_id].append(
            VerdictEntry(
                verdict=row.judgement.verdict, codes=codes, waived=waived, reached_at=row.reached_at
            )
        )
    return found
