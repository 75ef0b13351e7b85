"""Queries on qualifications, on the observations that they are judged by, and on their items.

Only the exceptional items are stored, which are those whose transition is not ``same``.
"""

import json
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, bindparam, delete, func, insert, select
from sqlalchemy.orm import Session

from stackqual.core.corpora import LISTING, Item
from stackqual.core.facts import Inputs, Requests
from stackqual.core.jobs import WHOLE
from stackqual.core.observations import Attempts, Blobs, Observation, Status, Transition
from stackqual.core.packing import unpack
from stackqual.core.records import digest
from stackqual.core.reports import ItemReport, Judgement, State
from stackqual.core.signatures import signature
from stackqual.db.blobs import BlobStore
from stackqual.db.database import Database
from stackqual.db.tables import Base, ItemRow, ObservationRow, PullRow, QualificationRow

SERVICE = ""
"""The ``run`` of every qualification that the service opened, and not ``stackqual check``."""

UNSETTLED = QualificationRow.state.in_([State.QUEUED, State.RUNNING])
_OBSERVATION = TypeAdapter(Observation)
TaskResult = tuple[str, int, Observation]
"""A task's key, the attempt's number, and what the attempt showed."""
SEEN = "seen"
"""The name of the blob in which ``SeenItems`` stores a corpus's items."""
_ITEMS = TypeAdapter(dict[str, str])
_LATEST = (
    select(QualificationRow)
    .filter_by(pull_id=bindparam("pull"))
    .order_by(QualificationRow.id.desc())
    .limit(1)
)
_LATEST_OF_RUN = _LATEST.filter_by(run=bindparam("run"))
_ATTEMPTS = select(ObservationRow.item, ObservationRow.attempt, ObservationRow.observation).where(
    ObservationRow.recipe == bindparam("recipe")
)
_ATTEMPTS_BETWEEN = _ATTEMPTS.where(
    ObservationRow.item.between(bindparam("first"), bindparam("last"))
)


def new_token() -> str:
    return secrets.token_hex(8)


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


def remove(session: Session, ids: Collection[int]) -> None:
    """Remove qualifications, with every row that refers to one of them."""
    for table in reversed(Base.metadata.sorted_tables):
        for key in table.foreign_keys:
            if key.column.table is QualificationRow.__table__:
                session.execute(delete(table).where(key.parent.in_(ids)))
    session.execute(delete(QualificationRow).where(QualificationRow.id.in_(ids)))


def latest(session: Session, pull_id: int, run: str | None = None) -> QualificationRow | None:
    """The pull's newest qualification, apart from any that a ``diff`` opened for a few gates."""
    query, values = _LATEST if run is None else _LATEST_OF_RUN, {"pull": pull_id, "run": run}
    row = session.scalar(query, values)
    while row and row.requests.only:
        row = session.scalar(query.where(QualificationRow.id < row.id), values)
    return row


# Observations


def observations(
    session: Session, recipe: str, among: Collection[str] = ()
) -> dict[str, dict[int, Observation]]:
    """A recipe's attempts by task key. With ``among``, the result has at least those tasks."""
    query, values = _ATTEMPTS, {"recipe": recipe}
    if among:
        query, values = _ATTEMPTS_BETWEEN, values | {"first": min(among), "last": max(among)}
    found: dict[str, dict[int, Observation]] = defaultdict(dict)
    for item, attempt, content in session.execute(query, values):
        found[item][attempt] = _OBSERVATION.validate_json(content)
    return dict(found)


def runs_under(
    session: Session, recipes: Collection[str], among: Collection[str] = ()
) -> Iterator[tuple[str, Observation]]:
    """Each run of these recipes with its task's key. ``among`` selects tasks."""
    row = ObservationRow
    query = select(row.item, row.observation).where(row.recipe.in_(recipes))
    for item, content in session.execute(query.where(row.item.in_(among)) if among else query):
        yield item, _OBSERVATION.validate_json(content)


def remove_runs(session: Session, recipes: Collection[str]) -> None:
    session.execute(delete(ObservationRow).where(ObservationRow.recipe.in_(recipes)))


def append_observations(session: Session, recipe: str, results: Sequence[TaskResult]) -> None:
    """Store results. If an attempt's number was taken meanwhile, it gets the next free one."""
    if not results:
        return
    row = ObservationRow
    query = select(row.item, row.attempt).where(row.recipe == recipe)
    taken = set()
    for start in range(0, len(results), 5000):
        keys = [key for key, _, _ in results[start : start + 5000]]
        taken |= {(item, n) for item, n in session.execute(query.where(row.item.in_(keys)))}
    rows = []
    for key, attempt, observation in results:
        while (key, attempt) in taken:
            attempt += 1
        taken.add((key, attempt))
        content = _OBSERVATION.dump_json(observation, exclude_defaults=True)
        rows.append({"recipe": recipe, "item": key, "attempt": attempt, "observation": content})
    session.execute(insert(row), rows)


_MOST_QUOTED_BYTES = 4 << 20


class StoredEvidence:
    """The ``Evidence`` in the database. It reads each recipe once, so its answers never change."""

    def __init__(self, session: Session, blobs: BlobStore) -> None:
        self._session = session
        self._blobs = blobs
        self._read: dict[str, Mapping[str, Attempts]] = {}

    def observations(self, recipe: str) -> Mapping[str, Attempts]:
        if recipe not in self._read:
            self._read[recipe] = observations(self._session, recipe)
        return self._read[recipe]

    def items(self, listing: str) -> Sequence[Item]:
        return _listing(self._blobs.path(listing))

    def text(self, blob: str) -> bytes | None:
        content = unpack(path, _MOST_QUOTED_BYTES) if (path := self._blobs.find(blob)) else None
        return None if content is None or b"\0" in content else content


class SeenItems:
    """Remembers the items that a corpus on the workers had when it was last complete.

    They are stored as observations, because every worker may read and add those.
    """

    def __init__(self, database: Database, blobs: Blobs) -> None:
        self._database, self._blobs = database, blobs

    def recall(self, corpus: str) -> dict[str, str]:
        """Each item's digest, by its path."""
        with self._database.read() as session:
            attempts = observations(session, corpus).get(WHOLE.key)
        if not attempts:
            return {}
        return _ITEMS.validate_json(
            self._blobs.path(attempts[max(attempts)].blobs[SEEN]).read_bytes()
        )

    def remember(self, corpus: str, items: dict[str, str]) -> None:
        seen = Observation(Status.OK, blobs={SEEN: self._blobs.put(_ITEMS.dump_json(items))})
        with self._database.write() as session:
            append_observations(session, corpus, [(WHOLE.key, 1, seen)])


# Exceptional items


@dataclass(frozen=True)
class ItemSelection:
    """A filter over one gate's exceptional items."""

    qualification: int
    gate: str
    transition: Transition | None = None
    signature_key: str | None = None
    cells: Collection[Mapping[str, str]] | None = None
    text: str = ""
    """Text that the item's path must contain, in any letter case."""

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
class SignatureGroup:
    """The items that share a transition and a signature."""

    transition: Transition
    signature_key: str
    count: int
    first: int
    """The position of the first item."""


def group_signature(item: ItemReport) -> str:
    """The signature that groups an item.

    Fixed and changed items have none, so each of those two transitions forms one group.
    """
    if item.transition in (Transition.FIXED, Transition.CHANGED):
        return ""
    return item.signature or signature(item.message, "")


def replace_items(
    session: Session, qualification: int, gate: str, items: Sequence[ItemReport]
) -> None:
    """Replace the stored items of one gate."""
    session.execute(delete(ItemRow).where(*ItemSelection(qualification, gate).where))
    rows = [
        {
            "qualification_id": qualification,
            "gate": gate,
            "position": position,
            "transition": item.transition,
            "folded_path": item.path.casefold(),
            "cell": _cell(item.cell),
            "signature_key": _key(group_signature(item)),
            "report": item,
        }
        for position, item in enumerate(items)
    ]
    if rows:
        session.execute(insert(ItemRow), rows)


def gate_items(
    session: Session,
    qualification: int,
    gate: str,
    *,
    transition: Transition | None = None,
    offset: int = 0,
    limit: int,
) -> list[ItemReport]:
    selection = ItemSelection(qualification, gate, transition)
    return list(select_items(session, selection, offset=offset, limit=limit).values())


def select_items(
    session: Session, selection: ItemSelection, *, limit: int, offset: int = 0, after: int = -1
) -> dict[int, ItemReport]:
    """The selected items, by position."""
    query = select(ItemRow.position, ItemRow.report).where(*selection.where)
    query = query.where(ItemRow.position > after).order_by(ItemRow.position)
    return dict(session.execute(query.offset(offset).limit(limit)).all())


def item_at(session: Session, selection: ItemSelection, position: int) -> ItemReport:
    return session.get_one(ItemRow, (selection.qualification, selection.gate, position)).report


def items_named(session: Session, selection: ItemSelection, path: str) -> list[ItemReport]:
    """The selected items that have this path, one for each cell."""
    query = select(ItemRow.report).where(*selection.where, ItemRow.folded_path == path.casefold())
    return [item for item in session.scalars(query.order_by(ItemRow.position)) if item.path == path]


def signature_groups(session: Session, selection: ItemSelection) -> list[SignatureGroup]:
    """The groups of the selected items, most serious first and then largest first."""
    alike = ItemRow.transition, ItemRow.signature_key
    query = select(*alike, func.count(), func.min(ItemRow.position)).where(*selection.where)
    found = [
        SignatureGroup(Transition(kind), key, count, first)
        for kind, key, count, first in session.execute(query.group_by(*alike))
    ]
    rank = {kind: number for number, kind in enumerate(Transition)}
    return sorted(found, key=lambda group: (rank[group.transition], -group.count, group.first))


@lru_cache(maxsize=4)
def _listing(path: Path) -> Sequence[Item]:
    return LISTING.validate_json(path.read_bytes())


@lru_cache(maxsize=256)
def _key(text: str) -> str:
    return digest(text)[:16]


def _cell(cell: Mapping[str, str]) -> str:
    return json.dumps(sorted(cell.items())) if cell else ""
