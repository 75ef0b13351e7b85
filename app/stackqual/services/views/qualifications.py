"""One qualification, found by its pull or by its id, and all that its page shows."""

from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.domain.document import Qualification
from stackqual.domain.errors import NotFoundError
from stackqual.domain.reports import ItemReport
from stackqual.domain.stack import Prerequisite
from stackqual.services.context import Context
from stackqual.services.judging.documents import pull_document
from stackqual.services.lookup import find_pull
from stackqual.services.views import history
from stackqual.services.views.layers import Layer, find_qualification, layer_of, present_layer
from stackqual.services.views.paging import Page, Window
from stackqual.store import pulls, qualifications, repositories
from stackqual.store.tables import PullRow, QualificationRow

_FIRST_ITEMS, _NEAREST = 8, 6


@dataclass(frozen=True)
class Link:
    """One prerequisite in the chain."""

    prerequisite: Prerequisite
    layer: Layer | None
    """Its qualification at the head that the chain holds, if it has one."""


@dataclass(frozen=True)
class Details:
    layer: Layer
    chain: list[Link]
    """The prerequisites that are nearest to it."""
    first_items: dict[str, list[ItemReport]]
    """The gravest of each gate that a reason or a note is about."""
    history: Page[history.QualificationEntry]
    newest: int | None
    """The pull's newest qualification."""


def of_pull(context: Context, repo: str, number: int) -> Qualification:
    with context.database.read() as session:
        return pull_document(session, find_pull(session, repo, number))


def by_id(context: Context, id: int) -> Layer:
    with context.database.read() as session:
        return layer_of(session, find_qualification(session, id))


def details_of_pull(context: Context, repo: str, number: int, earlier: Window) -> Details:
    with context.database.read() as session:
        pull = find_pull(session, repo, number)
        return _details(session, pull, present_layer(session, pull), earlier)


def details_by_id(context: Context, id: int, earlier: Window) -> Details:
    with context.database.read() as session:
        row = find_qualification(session, id)
        return _details(session, row.pull, layer_of(session, row), earlier)


def _details(session: Session, pull: PullRow, layer: Layer, earlier: Window) -> Details:
    row = find_qualification(session, layer.document.id) if layer.document.id else None
    newest = qualifications.latest(session, pull.id)
    return Details(
        layer=layer,
        chain=_chain(session, row) if row else [],
        first_items=_first_items(session, row) if row else {},
        history=history.entries(session, pull, earlier),
        newest=newest.id if newest else None,
    )


def _first_items(session: Session, row: QualificationRow) -> dict[str, list[ItemReport]]:
    if repositories.hidden(session, row.pull.repository, row.inputs.elsewhere):
        return {}
    names = {one.gate for one in (*row.judgement.reasons, *row.judgement.notes) if one.gate}
    return {name: qualifications.items(session, row.id, name, limit=_FIRST_ITEMS) for name in names}


def _chain(session: Session, row: QualificationRow) -> list[Link]:
    prerequisites = row.inputs.stack.prerequisites[-_NEAREST:]
    return [Link(below, _layer_below(session, row, below)) for below in prerequisites]


def _layer_below(session: Session, row: QualificationRow, below: Prerequisite) -> Layer | None:
    """The same qualification that ``stack_verdict`` counts."""
    key = below.pull.removeprefix(row.inputs.stack.repo)
    pull = pulls.find(session, row.pull.repository_id, key)
    if pull is None:
        return None
    if pull.stale and not row.superseded:
        with suppress(NotFoundError):
            return present_layer(session, pull)
    query = select(QualificationRow).filter_by(pull_id=pull.id, run=row.run, head=below.head)
    judged = session.scalar(query.order_by(QualificationRow.id.desc()).limit(1))
    return layer_of(session, judged) if judged else None
