"""Which qualifications are old and hold nothing up, and their removal."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import ColumnElement, delete, exists, func, select
from sqlalchemy.orm import Session, aliased

from stackqual.domain.stack import Stack
from stackqual.store.qualifications import UNSETTLED
from stackqual.store.tables import (
    Base,
    PullRow,
    QualificationRow,
    RepositoryRow,
    VerdictRow,
    WantRow,
)
from stackqual.store.tables.decisions import DecisionRow
from stackqual.store.tables.findings import FindingRow
from stackqual.store.tables.references import ReferenceRow

_ROW, _NEWER = QualificationRow, aliased(QualificationRow)
_FOLLOWS = _NEWER.pull_id == _ROW.pull_id, _NEWER.id > _ROW.id
_IS_NEWEST = ~exists().where(*_FOLLOWS)
_IS_LAST_OF_HEAD = ~exists().where(*_FOLLOWS, _NEWER.head == _ROW.head)


@dataclass(frozen=True)
class _Expired:
    id: int
    head: str
    run: str
    is_newest: bool
    is_last_of_head: bool


class History:
    """``spare`` holds the ids that can go. It only shrinks, as more comes to rest on them."""

    def __init__(self, session: Session, cutoff: datetime) -> None:
        self._cutoff = cutoff
        self._by_pull: dict[str, list[_Expired]] = defaultdict(list)
        self._seen_qualification = self._seen_reference = 0
        fields = _ROW.id, _ROW.head, _ROW.run, _IS_NEWEST, _IS_LAST_OF_HEAD
        query = select(RepositoryRow.key + PullRow.key, *fields).select_from(_ROW)
        query = query.join(PullRow).join(RepositoryRow).where(*_has_expired(cutoff))
        for name, id, head, run, is_newest, is_last in session.execute(query):
            self._by_pull[name.lower()].append(_Expired(id, head, run, is_newest, is_last))
        self.spare = {one.id for expired in self._by_pull.values() for one in expired}
        if self.spare:
            self._catch_up(session)

    def remove(self, session: Session, ids: Collection[int]) -> int:
        """Those of them that are still spare. The transaction must be in turn."""
        query = select(_ROW.id).join(PullRow).join(RepositoryRow).where(_ROW.id.in_(ids))
        revived = set(ids) - set(session.scalars(query.where(*_has_expired(self._cutoff))))
        self._keep(session, revived & self.spare)
        self._catch_up(session)
        going = self.spare.intersection(ids)
        for table in reversed(Base.metadata.sorted_tables):
            for key in table.foreign_keys:
                if key.column.table is _ROW.__table__:
                    session.execute(delete(table).where(key.parent.in_(going)))
        session.execute(delete(_ROW).where(_ROW.id.in_(going)))
        self.spare -= going
        return len(going)

    def _catch_up(self, session: Session) -> None:
        staying = set[int]()
        for id in session.scalars(select(_ROW.id).where(_ROW.id > self._seen_qualification)):
            self._seen_qualification = max(self._seen_qualification, id)
            if id not in self.spare:
                staying.add(id)
        frozen = select(ReferenceRow.id, ReferenceRow.document)
        for id, document in session.execute(frozen.where(ReferenceRow.id > self._seen_reference)):
            self._seen_reference = max(self._seen_reference, id)
            staying.update(filter(None, [document.id]))
        self._keep(session, staying)

    def _keep(self, session: Session, ids: set[int]) -> None:
        """And all that they rest on."""
        self.spare -= ids
        waiting = list(ids)
        while waiting and self.spare:
            batch, waiting[-500:] = waiting[-500:], []
            query = select(_ROW.inputs, _ROW.run).where(_ROW.id.in_(batch))
            for inputs, run in session.execute(query):
                needed = self.spare.intersection(self._beneath(inputs.stack, run))
                self.spare -= needed
                waiting += needed

    def _beneath(self, stack: Stack, run: str) -> Iterable[int]:
        """Its own pull is among them, or an older verdict might come to pass for the last."""
        heads: list[tuple[str, str | None]] = [(stack.pull, stack.head)]
        heads += ((below.pull, below.head) for below in stack.prerequisites)
        heads += ((name, None) for name in stack.members)
        for name, head in heads:
            for one in self._by_pull.get(name.lower(), ()):
                of_same_check = run and one.run == run
                if one.is_newest or (one.head == head and (one.is_last_of_head or of_same_check)):
                    yield one.id


def _has_expired(cutoff: datetime) -> tuple[ColumnElement[bool], ...]:
    replaced = exists().where(*_FOLLOWS, _NEWER.created_at < cutoff)
    touched_at = func.coalesce(PullRow.updated_at, _ROW.created_at)
    closed = (PullRow.state != "open") & (touched_at < cutoff)
    decided = exists().where(DecisionRow.pull_id == _ROW.pull_id, DecisionRow.head == _ROW.head)
    return (
        _ROW.created_at < cutoff,
        replaced | closed | RepositoryRow.local,
        ~UNSETTLED,
        ~exists().where(WantRow.qualification_id == _ROW.id),
        ~exists().where(VerdictRow.qualification_id == _ROW.id, VerdictRow.reached_at >= cutoff),
        # A repair may be verified against any revision.
        ~exists().where(FindingRow.pull_id == _ROW.pull_id),
        ~(decided.correlate(_ROW) & _IS_LAST_OF_HEAD),
        # SQLite would give its id to the next, and old links would lead there.
        _ROW.id < select(func.max(_NEWER.id)).correlate(None).scalar_subquery(),
    )
