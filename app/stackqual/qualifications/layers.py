"""A pull together with one of its qualifications, and the history and chain that its page shows."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from stackqual.context import Context
from stackqual.core.document import Qualification
from stackqual.core.errors import NotFoundError
from stackqual.core.merge_blockers import PullStatus, next_actor
from stackqual.core.pulls import Pull
from stackqual.core.reasons import Actor, Code
from stackqual.core.records import Record
from stackqual.core.reports import ItemReport, Judgement, State, Verdict
from stackqual.core.stack import Prerequisite
from stackqual.db import pulls, qualifications, repositories
from stackqual.db.lookup import find_pull
from stackqual.db.paging import Page, Window, count
from stackqual.db.tables import PullRow, QualificationRow, VerdictRow
from stackqual.qualifications.status import (
    is_row_superseded,
    placeholder_document,
    pull_document,
    qualification_document,
)

_FIRST_ITEMS = 8
_NEAREST_PREREQUISITES = 6


@dataclass(frozen=True)
class QualifiedPull:
    """One pull of a stack, as one qualification judged it."""

    pull: Pull
    """The pull as it is now, which may be a later revision than the document describes."""
    document: Qualification
    local: bool
    superseded: bool = False
    """The qualification no longer counts for the pull, or the pull never had one."""
    created_at: datetime | None = None

    @property
    def is_merge_group(self) -> bool:
        return self.pull.number is None and not self.local

    @property
    def has_reviews(self) -> bool:
        return self.pull.number is not None and not self.local

    @property
    def next_actor(self) -> Actor:
        return next_actor(self.document.merge_blockers)


class VerdictEntry(Record):
    verdict: Verdict | None
    """Null when the pull was out of scope."""
    codes: tuple[Code, ...]
    waived: tuple[str, ...]
    """The gates that were waived at that time, wholly or in part."""
    reached_at: datetime


class QualificationEntry(Record):
    id: int
    revision: int
    """The number of this head among the pull's heads, counting from 1."""
    head: str
    base: str
    state: State
    verdict: Verdict | None
    superseded: bool
    created_at: datetime
    verdicts: tuple[VerdictEntry, ...]
    """Every verdict that the qualification has reached, oldest first."""


@dataclass(frozen=True)
class ChainLink:
    """One prerequisite in the chain."""

    prerequisite: Prerequisite
    layer: QualifiedPull | None
    """The prerequisite's qualification at the head that is in the chain, if it has one."""


@dataclass(frozen=True)
class PullDetails:
    """Everything that a pull's overview page shows."""

    layer: QualifiedPull
    chain: list[ChainLink]
    """The nearest prerequisites."""
    first_items: dict[str, list[ItemReport]]
    """The worst items of each gate that a reason or a note is about."""
    history: Page[QualificationEntry]
    newest: int | None
    """The id of the pull's newest qualification."""


def find_qualification(session: Session, id: int) -> QualificationRow:
    if row := session.get(QualificationRow, id):
        return row
    raise NotFoundError(f"There is no qualification {id}.")


def layer_of(session: Session, row: QualificationRow) -> QualifiedPull:
    superseded, pull = _is_superseded(session, row), row.pull
    found = qualification_document(session, row, replaced=superseded)
    return QualifiedPull(pull.pull, found, pull.repository.local, superseded, row.created_at)


def last_layer(session: Session, pull: PullRow) -> QualifiedPull:
    """Return the layer of the pull's current head, or else its newest one."""
    try:
        return _current_layer(session, pull)
    except NotFoundError:
        if row := qualifications.latest(session, pull.id):
            return layer_of(session, row)
        raise


def layer_or_placeholder(session: Session, pull: PullRow) -> QualifiedPull:
    """Return the pull's last layer, or a placeholder if it was never qualified."""
    with suppress(NotFoundError):
        return last_layer(session, pull)
    status = PullStatus(pull.pull.state, qualified=False)
    nothing = placeholder_document(pull.pull, Judgement(state=State.FINISHED), status)
    return QualifiedPull(pull.pull, nothing, pull.repository.local, superseded=True)


def document_of_pull(context: Context, repo: str, number: int) -> Qualification:
    with context.database.read() as session:
        return pull_document(session, find_pull(session, repo, number))


def layer_by_id(context: Context, id: int) -> QualifiedPull:
    with context.database.read() as session:
        return layer_of(session, find_qualification(session, id))


def details_of_pull(context: Context, repo: str, number: int, earlier: Window) -> PullDetails:
    with context.database.read() as session:
        pull = find_pull(session, repo, number)
        return _details(session, pull, _current_layer(session, pull), earlier)


def details_by_id(context: Context, id: int, earlier: Window) -> PullDetails:
    with context.database.read() as session:
        row = find_qualification(session, id)
        return _details(session, row.pull, layer_of(session, row), earlier)


def qualification_history(
    context: Context, repo: str, number: int, window: Window
) -> Page[QualificationEntry]:
    """Return a pull's qualifications, newest first."""
    with context.database.read() as session:
        return _history(session, find_pull(session, repo, number), window)


def _current_layer(session: Session, pull: PullRow) -> QualifiedPull:
    """Return the layer of the current head. Raise NotFoundError if it has and will get none."""
    found, local = pull_document(session, pull), pull.repository.local
    if found.id is None:
        return QualifiedPull(pull.pull, found, local)
    row = session.get_one(QualificationRow, found.id)
    return QualifiedPull(pull.pull, found, local, is_row_superseded(row), row.created_at)


def _is_superseded(session: Session, row: QualificationRow) -> bool:
    # `check` does not mark its earlier runs as replaced, since several may be under way at once.
    newer = exists().where(QualificationRow.pull_id == row.pull_id, QualificationRow.id > row.id)
    return is_row_superseded(row) or bool(session.scalar(select(newer)))


def _history(session: Session, pull: PullRow, window: Window) -> Page[QualificationEntry]:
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
            superseded=_is_superseded(session, row),
            created_at=row.created_at,
            verdicts=tuple(verdicts[row.id]),
        )
        for row in rows
    ]
    return window.page_of(found, count(session, query))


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


def _details(session: Session, pull: PullRow, layer: QualifiedPull, earlier: Window) -> PullDetails:
    row = find_qualification(session, layer.document.id) if layer.document.id else None
    newest = qualifications.latest(session, pull.id)
    return PullDetails(
        layer=layer,
        chain=_chain(session, row) if row else [],
        first_items=_first_items(session, row) if row else {},
        history=_history(session, pull, earlier),
        newest=newest.id if newest else None,
    )


def _first_items(session: Session, row: QualificationRow) -> dict[str, list[ItemReport]]:
    if repositories.hidden(session, row.pull.repository, row.inputs.elsewhere):
        return {}
    names = {one.gate for one in (*row.judgement.reasons, *row.judgement.notes) if one.gate}
    return {
        name: qualifications.gate_items(session, row.id, name, limit=_FIRST_ITEMS) for name in names
    }


def _chain(session: Session, row: QualificationRow) -> list[ChainLink]:
    prerequisites = row.inputs.stack.prerequisites[-_NEAREST_PREREQUISITES:]
    return [ChainLink(below, _layer_below(session, row, below)) for below in prerequisites]


def _layer_below(
    session: Session, row: QualificationRow, below: Prerequisite
) -> QualifiedPull | None:
    """Return the same qualification of the prerequisite that ``stack_verdict`` counts."""
    key = below.pull.removeprefix(row.inputs.stack.repo)
    pull = pulls.find(session, row.pull.repository_id, key)
    if pull is None:
        return None
    if pull.stale and not row.superseded:
        with suppress(NotFoundError):
            return _current_layer(session, pull)
    query = select(QualificationRow).filter_by(pull_id=pull.id, run=row.run, head=below.head)
    judged = session.scalar(query.order_by(QualificationRow.id.desc()).limit(1))
    return layer_of(session, judged) if judged else None
