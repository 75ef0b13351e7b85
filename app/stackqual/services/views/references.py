"""A repository's references and snapshots, and a qualification beside a reference."""

from collections.abc import Iterator
from datetime import datetime
from itertools import islice

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from stackqual.domain.document import Qualification
from stackqual.domain.errors import NotFoundError
from stackqual.domain.records import Record
from stackqual.domain.references import ItemResult, Place, Reference, Sheet, Snapshot, differing
from stackqual.domain.reports import Counts, GateReport, Outcome, Verdict
from stackqual.domain.wording import suggestion
from stackqual.services.context import Context
from stackqual.services.judging.sheets import Sheets
from stackqual.services.lookup import find_repository
from stackqual.services.security.closed_code import without_closed_code
from stackqual.services.views.layers import find_qualification, layer_of
from stackqual.services.views.paging import Page, Window, count
from stackqual.store import references
from stackqual.store.tables import PullRow, QualificationRow
from stackqual.store.tables.references import ReferenceRow, SnapshotRow

_MOST_CHOICES = 100


class ReferenceSummary(Record):
    name: str
    reason: str
    by: str
    created_at: datetime
    qualification: int | None
    pull: str
    title: str
    head: str
    verdict: Verdict | None


class GateSide(Record):
    outcome: Outcome
    attested: bool
    summary: str
    counts: Counts


class GateComparison(Record):
    name: str
    reference: GateSide | None
    """Null if that policy has no such gate."""
    qualification: GateSide | None
    items: int | None = None
    """How many the two have between them. Null unless both have per-item results."""
    differing: int | None = None


class ItemSide(Record):
    status: str
    output: str | None
    input: str | None


class ItemDifference(Record):
    gate: str
    path: str
    cell: dict[str, str]
    reference: ItemSide | None
    """Null if that side has no such item."""
    qualification: ItemSide | None


class Comparison(Record):
    """It is for reading, and changes no verdict."""

    reference: Reference
    qualification: Qualification
    superseded: bool
    """The qualification no longer speaks for its pull."""
    gates: list[GateComparison]
    differences: Page[ItemDifference]
    """Between the two candidates, gate by gate. Items that worked in the reference come first."""


def every(context: Context, repo: str, window: Window) -> Page[ReferenceSummary]:
    with context.database.read() as session:
        query = select(ReferenceRow).filter_by(repository_id=find_repository(session, repo).id)
        found = [
            ReferenceSummary(
                **row.document.model_dump(include={"pull", "title", "head", "verdict"}),
                qualification=row.document.id,
                name=row.name,
                reason=row.note,
                by=row.by,
                created_at=row.at,
            )
            for row in session.scalars(window.cut(query.order_by(ReferenceRow.id.desc())))
        ]
        return window.holding(found, count(session, query))


def named(context: Context, repo: str, name: str) -> Reference:
    with context.database.read() as session:
        return _shown(session, repo, _find(session, repo, name))


def snapshots(context: Context, repo: str, window: Window) -> Page[Snapshot]:
    with context.database.read() as session:
        query = references.marked_in(find_repository(session, repo).id)
        rows = session.scalars(window.cut(query.order_by(SnapshotRow.at.desc(), PullRow.id)))
        found = [references.snapshot_of(session, row) for row in rows]
        return window.holding(found, count(session, query))


def snapshot_at(context: Context, qualification: int) -> Snapshot | None:
    """The mark on that qualification's pull."""
    with context.database.read() as session:
        row = session.get(SnapshotRow, find_qualification(session, qualification).pull_id)
        return references.snapshot_of(session, row) if row else None


def choices(context: Context, repo: str) -> dict[int, tuple[str, str]]:
    """The pull and title of the newest qualifications, one for each pull."""
    judged = QualificationRow
    with context.database.read() as session:
        newest = func.max(judged.id)
        ids = select(newest).join(PullRow).group_by(judged.pull_id)
        ids = ids.where(PullRow.repository_id == find_repository(session, repo).id)
        query = select(judged.id, PullRow.pull).join(PullRow).where(judged.id.in_(ids))
        rows = session.execute(query.order_by(judged.id.desc()).limit(_MOST_CHOICES))
        return {id: (pull.name, pull.title) for id, pull in rows}


def compare(
    context: Context, repo: str, name: str, qualification: int, gate: str | None, window: Window
) -> Comparison:
    """``gate`` narrows the differences that are listed."""
    with context.database.read() as session:
        frozen, row = _find(session, repo, name), find_qualification(session, qualification)
        layer, sheets = layer_of(session, row), Sheets(context, session, row)
        reference = _shown(session, repo, frozen)
        is_open = reference.qualification is frozen.document  # Its items may quote that code too.
        documents = reference.qualification, layer.document
        theirs, ours = ({g.name: g for g in d.gates} for d in documents)
        if gate is not None and gate not in (known := theirs | ours):
            raise NotFoundError(f"Neither has a gate {gate!r}. {suggestion(gate, known)}")
        gates, shown, total = list[GateComparison](), list[ItemDifference](), 0
        for one in theirs | ours:
            numbers = {}
            then = references.sheet(session, frozen.id, one) if is_open else None
            if then and one in ours and (now := sheets.of(ours[one])):
                places = differing(then, now)
                numbers = {"items": len(then.keys() | now.keys()), "differing": len(places)}
                if gate in (one, None):
                    rest = _differences(one, places[max(0, window.offset - total) :], then, now)
                    shown += islice(rest, window.per_page - len(shown))
                    total += len(places)
            before, after = _side(theirs.get(one)), _side(ours.get(one))
            gates.append(GateComparison(name=one, reference=before, qualification=after, **numbers))
        return Comparison(
            reference=reference,
            qualification=layer.document,
            superseded=layer.superseded,
            gates=gates,
            differences=window.holding(shown, total),
        )


def _find(session: Session, repo: str, name: str) -> ReferenceRow:
    repository = find_repository(session, repo)
    if row := references.find(session, repository.id, name):
        return row
    known = session.scalars(select(ReferenceRow.name).filter_by(repository_id=repository.id))
    hint = suggestion(name[:64], known)
    raise NotFoundError(f"{repository.name} has no reference {name[:64]!r}. {hint}")


def _shown(session: Session, repo: str, row: ReferenceRow) -> Reference:
    document = without_closed_code(session, find_repository(session, repo), row.document)
    return references.reference_of(row).model_copy(update={"qualification": document})


def _side(gate: GateReport | None) -> GateSide | None:
    return GateSide.model_validate(gate, from_attributes=True) if gate else None


def _differences(
    gate: str, places: list[Place], then: Sheet, now: Sheet
) -> Iterator[ItemDifference]:
    def side(result: ItemResult | None) -> ItemSide | None:
        return ItemSide(**result._asdict()) if result else None

    for at in places:
        yield ItemDifference(
            gate=gate,
            path=at[0],
            cell=dict(at[1]),
            reference=side(then.get(at)),
            qualification=side(now.get(at)),
        )
