"""Qualifications, their verdicts and their exceptional items."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.domain.facts import Inputs, Requests
from stackqual.domain.reports import ItemReport, Judgement, State
from stackqual.domain.transitions import Transition
from stackqual.store import items as store_items
from stackqual.store.pulls import touch_above
from stackqual.store.tables import PullRow, QualificationRow, VerdictRow

SERVICE = ""
"""The run of every qualification that no ``check`` opened."""

UNSETTLED = QualificationRow.state.in_([State.QUEUED, State.RUNNING])


def add(
    session: Session, pull: PullRow, run: str, inputs: Inputs, requests: Requests
) -> QualificationRow:
    row = QualificationRow(
        pull_id=pull.id,
        run=run,
        inputs=inputs,
        requests=requests,
        judgement=Judgement(state=State.QUEUED),
        head=inputs.stack.head,
        state=State.QUEUED,
        trees=inputs.trees,
    )
    session.add(row)
    session.flush()
    return row


def latest(session: Session, pull_id: int, run: str | None = None) -> QualificationRow | None:
    query = select(QualificationRow).where(QualificationRow.pull_id == pull_id)
    if run is not None:
        query = query.where(QualificationRow.run == run)
    return session.scalar(query.order_by(QualificationRow.id.desc()).limit(1))


def store_judgement(session: Session, row: QualificationRow, judgement: Judgement) -> None:
    """Storing the same judgement twice changes nothing."""
    document = judgement.model_copy(update={"items": {}})
    if document.model_dump() == row.judgement.model_dump():
        return
    before = {gate.name: gate for gate in row.judgement.gates}
    for gate in judgement.gates:
        if gate == before.get(gate.name) or gate.name not in judgement.items:
            continue
        store_items.replace(session, row.id, gate.name, judgement.items[gate.name])
    row.judgement, row.state, row.verdict = document, judgement.state, judgement.verdict
    if row.run == SERVICE:
        touch_above(session, row.pull)
    if judgement.state.settled:
        session.add(VerdictRow(qualification_id=row.id, judgement=document))


def items(
    session: Session,
    qualification: int,
    gate: str,
    *,
    transition: Transition | None = None,
    offset: int = 0,
    limit: int,
) -> list[ItemReport]:
    selection = store_items.Selection(qualification, gate, transition)
    return list(store_items.listed(session, selection, offset=offset, limit=limit).values())
