"""A gate's exceptional items: stored, filtered and grouped."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from sqlalchemy import ColumnElement, delete, func, insert, select
from sqlalchemy.orm import Session

from stackqual.domain.records import digest
from stackqual.domain.reports import ItemReport
from stackqual.domain.signatures import signature
from stackqual.domain.transitions import Transition
from stackqual.store.tables import ItemRow


@dataclass(frozen=True)
class Selection:
    qualification: int
    gate: str
    transition: Transition | None = None
    signature_key: str | None = None
    cells: Collection[Mapping[str, str]] | None = None
    text: str = ""
    """Somewhere in the path, in either case."""

    @property
    def where(self) -> list[ColumnElement[bool]]:
        where = [ItemRow.qualification_id == self.qualification, ItemRow.gate == self.gate]
        if self.transition:
            where.append(ItemRow.transition == self.transition)
        if self.signature_key:
            where.append(ItemRow.signature_key == self.signature_key)
        if self.cells is not None:
            where.append(ItemRow.cell.in_(map(_cell, self.cells)))
        if self.text:
            where.append(ItemRow.folded_path.contains(self.text.casefold(), autoescape=True))
        return where


@dataclass(frozen=True)
class Kin:
    """The items of one transition and signature."""

    transition: Transition
    signature_key: str
    count: int
    first: int
    """The position of the first of them."""


def signature_of(item: ItemReport) -> str:
    """Items that are ok have none, and so make one group for each transition."""
    if item.transition in (Transition.FIXED, Transition.CHANGED):
        return ""
    return item.signature or signature(item.message, "")


def replace(session: Session, qualification: int, gate: str, items: Sequence[ItemReport]) -> None:
    session.execute(delete(ItemRow).where(*Selection(qualification, gate).where))
    rows = [
        {
            "qualification_id": qualification,
            "gate": gate,
            "position": position,
            "transition": item.transition,
            "folded_path": item.path.casefold(),
            "cell": _cell(item.cell),
            "signature_key": _key(signature_of(item)),
            "report": item,
        }
        for position, item in enumerate(items)
    ]
    if rows:
        session.execute(insert(ItemRow), rows)


def listed(
    session: Session, selection: Selection, *, limit: int, offset: int = 0, after: int = -1
) -> dict[int, ItemReport]:
    """By position."""
    query = select(ItemRow.position, ItemRow.report).where(*selection.where)
    query = query.where(ItemRow.position > after).order_by(ItemRow.position)
    return dict(session.execute(query.offset(offset).limit(limit)).all())


def at(session: Session, selection: Selection, position: int) -> ItemReport:
    return session.get_one(ItemRow, (selection.qualification, selection.gate, position)).report


def named(session: Session, selection: Selection, path: str) -> list[ItemReport]:
    """In every cell."""
    query = select(ItemRow.report).where(*selection.where, ItemRow.folded_path == path.casefold())
    return [item for item in session.scalars(query.order_by(ItemRow.position)) if item.path == path]


def kin(session: Session, selection: Selection) -> list[Kin]:
    """The gravest first, and of those the largest."""
    alike = ItemRow.transition, ItemRow.signature_key
    query = select(*alike, func.count(), func.min(ItemRow.position)).where(*selection.where)
    found = [
        Kin(Transition(kind), key, count, first)
        for kind, key, count, first in session.execute(query.group_by(*alike))
    ]
    rank = {kind: number for number, kind in enumerate(Transition)}
    return sorted(found, key=lambda group: (rank[group.transition], -group.count, group.first))


@lru_cache(maxsize=256)
def _key(text: str) -> str:
    return digest(text)[:16]


def _cell(cell: Mapping[str, str]) -> str:
    return json.dumps(sorted(cell.items())) if cell else ""
