"""Where every pull of some repositories stands, from a few queries in all.

A document takes several queries, so lists count and filter with these, and work out documents
only for the page that they show. A property test holds the two to the same answer.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from sqlalchemy import Row, Text, case, func, select, type_coerce
from sqlalchemy.orm import Session

from stackqual.domain.decisions import Approvals
from stackqual.domain.document import is_ready
from stackqual.domain.facts import Inputs
from stackqual.domain.pulls import PullState, pull_name
from stackqual.domain.reasons import Code
from stackqual.domain.records import Record
from stackqual.domain.reports import State, Verdict
from stackqual.domain.turns import Brief, Turn, turn_of, unmerged
from stackqual.services.documents import PATIENCE, document, required_approvals
from stackqual.store import decisions
from stackqual.store.tables import PullRow, QualificationRow, RepositoryRow, TargetRow

_Row = Row[*tuple[Any, ...]]
_MOST_PARAMETERS = 5000
_OF_STACK = ("pull", "draft", "baseline", "candidate", "prerequisites")


class Listed(Record):
    repo: str
    number: int | None
    title: str
    author: str
    draft: bool
    head_branch: str
    head: str


@dataclass(frozen=True)
class Glance:
    id: int
    repository_id: int
    pull: Listed
    local: bool
    known: bool
    """It has a qualification, or one to come. ``check`` lists many that it never judges."""
    turn: Turn
    verdict: Verdict | State | None
    """At its present head. Where there is no verdict, the state says why."""
    below: list[str]
    """Its direct prerequisites that are still to merge."""
    undeclared: list[str]
    """What it carries, or the probe found that it needs."""

    @property
    def name(self) -> str:
        return pull_name(self.pull.repo, self.pull.number or self.pull.head_branch)


def glances(
    session: Session, repositories: Collection[int], state: PullState | None
) -> list[Glance]:
    """Oldest first."""
    judged, is_open = QualificationRow, PullRow.state == "open"
    newest = select(func.max(judged.id)).where(judged.pull_id == PullRow.id).correlate(PullRow)
    query = (
        select(
            *(PullRow.id, PullRow.repository_id, RepositoryRow.local, PullRow.stale, PullRow.tries),
            *(judged.id.label("judged"), judged.head, judged.state, judged.verdict),
            *(judged.superseded, judged.stands_at, is_open.label("is_open")),
            type_coerce(PullRow.pull, Text).label("pull"),
            case((is_open, judged.inputs)).label("inputs"),
            case((is_open, type_coerce(judged.judgement, Text))).label("judgement"),
        )
        .join(RepositoryRow, RepositoryRow.id == PullRow.repository_id)
        .outerjoin(judged, judged.id == newest.scalar_subquery())
        .where(PullRow.repository_id.in_(repositories))
        .order_by(PullRow.id)
    )
    rows = session.execute(query.where(PullRow.state == state) if state else query).all()
    reader = _Reader(session, repositories, rows)
    return [reader.glance(row) for row in rows]


class _Reader:
    def __init__(
        self, session: Session, repositories: Collection[int], rows: Sequence[_Row]
    ) -> None:
        self.session = session
        fetched = select(TargetRow).where(TargetRow.repository_id.in_(repositories))
        self.tips = {
            (target.repository_id, target.branch): target.commit
            for target in session.scalars(fetched.filter_by(pushes=0))
        }
        changes = [row.inputs.stack.change for row in rows if row.inputs]
        self.approvers: dict[str, tuple[str, ...]] = {}
        for start in range(0, len(changes), _MOST_PARAMETERS):
            self.approvers |= decisions.approvers(session, changes[start:][:_MOST_PARAMETERS])

    def glance(self, row: _Row) -> Glance:
        pull = Listed.model_validate_json(row.pull)
        brief = Brief.model_validate_json(row.judgement) if row.judgement else Brief()
        verdict: Verdict | State | None = None
        if row.head == pull.head:
            verdict = Verdict(row.verdict) if row.verdict else State(row.state)
        if row.is_open and row.stale:
            stuck = row.tries >= PATIENCE
            turn = Turn.OPERATOR if stuck else Turn.STACKQUAL
            verdict = Verdict.INCONCLUSIVE if stuck else State.QUEUED
        elif not row.is_open or row.judged is None:
            turn = Turn.NOBODY
        elif verdict is None or row.superseded:
            turn = Turn.AUTHOR if row.local else Turn.STACKQUAL
        elif pull.number is None:  # A merge group's approvals are those of its pulls.
            judged = self.session.get_one(QualificationRow, row.judged)
            turn = turn_of(document(self.session, judged))
        else:
            turn = turn_of(self._completed(brief, row, row.inputs))
        below = unmerged(row.inputs.stack) if row.inputs else []
        probed = (r.pulls for r in brief.reasons if r.code is Code.MISSING_PREREQUISITES)
        undeclared = list(chain(row.inputs.stack.carried if row.inputs else (), *probed))
        known = bool(row.judged or row.stale)
        return Glance(
            row.id, row.repository_id, pull, row.local, known, turn, verdict, below, undeclared
        )

    def _completed(self, brief: Brief, row: _Row, inputs: Inputs) -> Brief:
        stack = inputs.stack
        known = {name: getattr(stack, name) for name in _OF_STACK}
        if brief.verdict is Verdict.PASS:
            tip = self.tips.get((row.repository_id, stack.target))
            due = tip is None or tip not in (stack.base, row.stands_at)
            by = self.approvers.get(stack.change or "", ())
            approvals = Approvals(required=required_approvals(inputs), by=by)
            ready = is_ready(stack, brief.verdict, due, approvals)
            known |= {"approvals": approvals, "ready": ready}
        return brief.model_copy(update=known)
