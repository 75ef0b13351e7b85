"""Where every pull of some repositories stands, from a few queries in all.

A document takes several queries, so lists count and filter with these, and work out documents
only for the page that they show. A property test holds the two to the same answer.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Row, Text, case, func, select, type_coerce
from sqlalchemy.orm import Session

from stackqual.domain.document import is_due
from stackqual.domain.pulls import PullState
from stackqual.domain.reports import State, Verdict
from stackqual.domain.turns import Turn, turn_of
from stackqual.services.judging.chains import PATIENCE
from stackqual.services.judging.documents import document
from stackqual.services.views.summaries import Listed, Position, Stored
from stackqual.store import decisions
from stackqual.store.tables import PullRow, QualificationRow, RepositoryRow, TargetRow

_Row = Row[*tuple[Any, ...]]
_MOST_PARAMETERS = 5000


class Glance(NamedTuple):
    """What a list needs to know of a pull, without its whole document."""

    id: int
    repository_id: int
    pull: Listed
    name: str
    local: bool
    known: bool
    """It has a qualification, or one to come. ``check`` lists many that it never judges."""
    judged: int | None
    """Its newest qualification."""
    turn: Turn
    position: Position | None
    """Only of an open pull, no merge group, that its newest qualification speaks for."""
    verdict: Verdict | State | None
    """At its present head. Where there is no verdict, the state says why."""
    below: tuple[str, ...]
    """Its direct prerequisites that are still to merge."""
    undeclared: tuple[str, ...]
    """What it carries, or the probe found that it needs."""


def glances(
    session: Session,
    repositories: Collection[int],
    state: PullState | None,
    *conditions: ColumnElement[bool],
) -> list[Glance]:
    """Oldest first."""
    judged, is_open = QualificationRow, PullRow.state == "open"
    newest = select(func.max(judged.id)).where(judged.pull_id == PullRow.id).correlate(PullRow)
    query = (
        select(
            type_coerce(PullRow.pull, Text),
            case((is_open, type_coerce(judged.inputs, Text))),
            case((is_open, type_coerce(judged.judgement, Text))),
            *(PullRow.id, PullRow.repository_id, RepositoryRow.local, PullRow.stale, PullRow.tries),
            *(judged.id.label("judged"), judged.head, judged.state, judged.verdict),
            *(judged.superseded, judged.stands_at, is_open.label("is_open")),
        )
        .select_from(PullRow)
        .join(RepositoryRow, RepositoryRow.id == PullRow.repository_id)
        .outerjoin(judged, judged.id == newest.scalar_subquery())
        .where(PullRow.repository_id.in_(repositories), *conditions)
    )
    # Sorted here, since the database would copy all the JSON to sort it.
    rows = session.execute(query.where(PullRow.state == state) if state else query).all()
    stored = [Stored(*row[:3]) for row in rows]
    reader = _Reader(session, repositories, stored)
    return sorted(map(reader.glance, rows, stored), key=lambda one: one.id)


class _Reader:
    def __init__(
        self, session: Session, repositories: Collection[int], stored: Sequence[Stored]
    ) -> None:
        self.session = session
        fetched = select(TargetRow).where(TargetRow.repository_id.in_(repositories))
        self.tips: dict[tuple[int, str | None], str] = {
            (target.repository_id, target.branch): target.commit
            for target in session.scalars(fetched.filter_by(pushes=0))
        }
        changes = [one.summary.change for one in stored if one.summary.change]
        self.approvers: dict[str, tuple[str, ...]] = {}
        for start in range(0, len(changes), _MOST_PARAMETERS):
            self.approvers |= decisions.approvers(session, changes[start:][:_MOST_PARAMETERS])

    def glance(self, row: _Row, stored: Stored) -> Glance:
        summary, position = stored.summary, None
        verdict: Verdict | State | None = None
        if row.head == summary.pull.head:
            verdict = Verdict(row.verdict) if row.verdict else State(row.state)
        if row.is_open and row.stale:
            stuck = row.tries >= PATIENCE
            turn = Turn.OPERATOR if stuck else Turn.STACKQUAL
            verdict = Verdict.INCONCLUSIVE if stuck else State.QUEUED
        elif not row.is_open or row.judged is None:
            turn = Turn.NOBODY
        elif verdict is None or row.superseded:
            turn = Turn.AUTHOR if row.local else Turn.STACKQUAL
        elif summary.pull.number is None:  # A merge group's approvals are those of its pulls.
            judged = self.session.get_one(QualificationRow, row.judged)
            turn = turn_of(document(self.session, judged))
        else:
            tip = self.tips.get((row.repository_id, summary.target))
            due = is_due(tip, summary.base, row.stands_at)
            position = stored.position(due, self.approvers.get(summary.change or "", ()))
            turn = position.turn
        return Glance(
            id=row.id,
            repository_id=row.repository_id,
            pull=summary.pull,
            name=summary.name,
            local=row.local,
            known=bool(row.judged or row.stale),
            judged=row.judged,
            turn=turn,
            position=position,
            verdict=verdict,
            below=summary.below,
            undeclared=summary.undeclared,
        )
