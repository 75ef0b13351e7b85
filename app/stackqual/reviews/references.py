"""Freezes qualifications as references, compares with them, and marks pulls as snapshots.

A reference is a qualification that is frozen under a name, with every item's result, so that later
qualifications can be compared with it. A snapshot is a pull that is marked as not meant to merge.
"""

from collections.abc import Iterator, Mapping
from datetime import datetime
from itertools import islice

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from stackqual.context import Context
from stackqual.core.changes import ChangedFunction
from stackqual.core.document import Qualification
from stackqual.core.errors import NotFoundError, StackqualError
from stackqual.core.records import Record
from stackqual.core.references import (
    ItemResult,
    ItemResults,
    Place,
    Reference,
    Snapshot,
    check_reference_name,
    checked_note,
    differing_items,
)
from stackqual.core.remake import Availability, Subject
from stackqual.core.reports import GateReport, ItemCounts, Outcome, State, Verdict
from stackqual.core.stack import Stack
from stackqual.core.text import suggestion
from stackqual.db import audit, pulls, qualifications
from stackqual.db.columns import now
from stackqual.db.lookup import find_repository, lock_open_pull
from stackqual.db.paging import Page, Window, count
from stackqual.db.references import find_reference, frozen_results, pack_item_results
from stackqual.db.tables import (
    PullRow,
    QualificationRow,
    ReferenceResultsRow,
    ReferenceRow,
    RepositoryRow,
    SnapshotRow,
)
from stackqual.qualifications import remake
from stackqual.qualifications.advance import rejudge, rejudging
from stackqual.qualifications.changes import (
    GateChanges,
    functions_of,
    gate_changes,
)
from stackqual.qualifications.item_results import ItemResultReader
from stackqual.qualifications.layers import find_qualification, layer_of
from stackqual.qualifications.outputs import (
    DiffChoice,
    OutputComparison,
    compare_outputs,
    unified_diff,
)
from stackqual.qualifications.status import qualification_document, without_private_output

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


class ComparedGate(Record):
    outcome: Outcome
    attested: bool
    summary: str
    counts: ItemCounts


class GateComparison(Record):
    name: str
    reference: ComparedGate | None
    """Null if the reference's policy has no such gate."""
    qualification: ComparedGate | None
    items: int | None = None
    """The number of distinct items on the two sides. Null unless both have per-item results."""
    differing: int | None = None
    changed: int | None = None
    """How many of the differing items have an output on both sides, and not the same one."""

    def subject(self, reference: str) -> Subject:
        return Subject(gate=self.name, reference=reference)


class ComparedItem(Record):
    status: str
    output: str | None
    input: str | None


class ItemDifference(Record):
    gate: str
    path: str
    cell: dict[str, str]
    reference: ComparedItem | None
    """Null if that side has no such item."""
    qualification: ComparedItem | None
    outputs_differ: bool
    """Whether both sides have an output, and not the same one."""
    diff: str | None = None
    """If the outputs differ, the address in the API of their comparison."""

    def subject(self, reference: str) -> Subject:
        return Subject(gate=self.gate, item=self.path, cell=self.cell, reference=reference)


class ItemBesideReference(Record):
    """One item's output, compared with its output in a reference."""

    outputs: OutputComparison
    """The reference stands in the place of the baseline."""
    availability: Availability


class GateBesideReference(Record):
    """The outputs of a gate, compared with those of a reference."""

    changes: GateChanges | None
    """Null until the comparison has been asked for and has finished."""
    availability: Availability


class ReferenceComparison(Record):
    """A qualification compared with a reference. The comparison affects no verdict."""

    reference: Reference
    qualification: Qualification
    superseded: bool
    """Whether the qualification is no longer its pull's current one."""
    gates: list[GateComparison]
    differences: Page[ItemDifference]
    """The items on which the two candidates differ, gate by gate.

    Items that worked in the reference come first.
    """


def freeze_reference(
    context: Context, repo: str, name: str, qualification: int, reason: str, by: str
) -> Reference:
    """Store a finished qualification as a reference, and pin its commits in the mirror."""
    check_reference_name(name)
    reason = checked_note(reason, "reason")
    # Reading every item takes a while, so it is done before taking the write lock.
    with context.database.read() as session:
        repository = find_repository(session, repo)
        _check_name_is_free(session, repository, name)
        row = session.get(QualificationRow, qualification)
        if row is None or row.pull.repository_id != repository.id:
            raise NotFoundError(f"{repository.name} has no qualification {qualification}.")
        found = qualification_document(session, row)
        if obstacle := why_not_frozen(found.state, row.inputs.stack):
            raise StackqualError(f"Qualification {row.id} cannot be frozen: {obstacle}.")
        reader = ItemResultReader(context, session, row)
        results = {g.name: pack_item_results(s) for g in found.gates if (s := reader.of(g))}
    mirror = context.mirror(repository.name)
    sides = (side.commit for side in (found.baseline, found.candidate) if side)
    mirror.pin(*(str(mirror.commit(c).id) for c in (found.head, found.base, *sides) if c))
    reference = Reference(name=name, reason=reason, by=by, created_at=now(), qualification=found)
    with context.database.write() as session:
        session.execute(select(RepositoryRow.id).filter_by(id=repository.id).with_for_update())
        _check_name_is_free(session, repository, name)
        _add_reference(session, repository.id, reference, results)
        detail = f"{name}: qualification {qualification}"
        audit.record(session, by, "freeze_reference", found.pull, detail)
    return reference


def why_not_frozen(state: State, stack: Stack) -> str | None:
    """Why a qualification cannot become a reference, or None if it can."""
    if state is State.OUT_OF_SCOPE:
        return "it is out of scope, so nothing was run"
    if state is not State.FINISHED:
        return "it has not finished"
    return None if stack.candidate else "it has no candidate, so nothing was run"


def list_references(context: Context, repo: str, window: Window) -> Page[ReferenceSummary]:
    """A repository's references, newest first."""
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
        return window.page_of(found, count(session, query))


def get_reference(context: Context, repo: str, name: str) -> Reference:
    with context.database.read() as session:
        return _visible_reference(session, repo, _find(session, repo, name))


def recent_qualifications(context: Context, repo: str) -> dict[int, tuple[str, str]]:
    """The newest qualification of each recent pull: its id, with the pull's name and title."""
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
) -> ReferenceComparison:
    """Compare a qualification with a reference. ``gate`` narrows the listed differences."""
    with context.database.read() as session:
        frozen, row = _find(session, repo, name), find_qualification(session, qualification)
        layer, reader = layer_of(session, row), ItemResultReader(context, session, row)
        reference = _visible_reference(session, repo, frozen)
        # If private code was hidden from the document, hide the items too: they may quote it.
        is_visible = reference.qualification is frozen.document
        documents = reference.qualification, layer.document
        reference_gates, current_gates = ({g.name: g for g in d.gates} for d in documents)
        if gate is not None and gate not in (known := reference_gates | current_gates):
            raise NotFoundError(
                f"Neither the reference nor the qualification has a gate {gate!r}. "
                f"{suggestion(gate, known)}"
            )
        gates, shown, total = list[GateComparison](), list[ItemDifference](), 0
        for gate_name in reference_gates | current_gates:
            numbers = {}
            before_results = frozen_results(session, frozen.id, gate_name) if is_visible else None
            if (
                before_results
                and gate_name in current_gates
                and (after_results := reader.of(current_gates[gate_name]))
            ):
                places = differing_items(before_results, after_results)
                numbers = {
                    "items": len(before_results.keys() | after_results.keys()),
                    "differing": len(places),
                    "changed": sum(
                        _outputs_differ(before_results.get(at), after_results.get(at))
                        for at in places
                    ),
                }
                if gate in (gate_name, None):
                    rest = _differences(
                        gate_name,
                        places[max(0, window.offset - total) :],
                        before_results,
                        after_results,
                    )
                    shown += islice(rest, window.per_page - len(shown))
                    total += len(places)
            before, after = (
                _compared_gate(reference_gates.get(gate_name)),
                _compared_gate(current_gates.get(gate_name)),
            )
            gates.append(
                GateComparison(name=gate_name, reference=before, qualification=after, **numbers)
            )
        return ReferenceComparison(
            reference=reference,
            qualification=layer.document,
            superseded=layer.superseded,
            gates=gates,
            differences=window.page_of(shown, total),
        )


def compare_item(
    context: Context, qualification: int, subject: Subject, choice: DiffChoice
) -> ItemBesideReference:
    found = remake.item_outputs(context, qualification, subject)
    outputs = compare_outputs(context.blobs, *found.sides, found.gate, choice)
    return ItemBesideReference(outputs=outputs, availability=found.availability)


def item_diff(
    context: Context, qualification: int, subject: Subject, function: str
) -> Iterator[str]:
    found = remake.item_outputs(context, qualification, subject)
    return unified_diff(context.blobs, *found.sides, found.gate, subject.item or "", function)


def compare_gate(
    context: Context, qualification: int, subject: Subject, *, with_items: bool = True
) -> GateBesideReference:
    report, availability = remake.gate_outputs(context, qualification, subject)
    changes = gate_changes(context, report, with_items=with_items) if report.changes else None
    return GateBesideReference(changes=changes, availability=availability)


def changed_functions(
    context: Context, qualification: int, subject: Subject, pattern: str | None, window: Window
) -> Page[ChangedFunction]:
    report, _ = remake.gate_outputs(context, qualification, subject)
    return functions_of(context, report.changes, pattern, window)


def mark_snapshot(context: Context, repo: str, number: int, reason: str, by: str) -> Snapshot:
    """Mark a pull as a snapshot. Marking it again replaces the reason."""
    reason = checked_note(reason, "reason")
    with rejudging(context) as session:
        pull = lock_open_pull(session, repo, number)
        row = session.merge(SnapshotRow(pull_id=pull.id, reason=reason, by=by, at=now()))
        audit.record(session, by, "mark_snapshot", pull.pull.name, reason)
        _rejudge_with_dependents(context, session, pull)
        return _snapshot_of(session, row)


def unmark_snapshot(context: Context, repo: str, number: int, by: str) -> None:
    with rejudging(context) as session:
        pull = lock_open_pull(session, repo, number)
        if (row := session.get(SnapshotRow, pull.id)) is None:
            raise NotFoundError(f"{pull.pull.name} is not marked as a snapshot.")
        session.delete(row)
        audit.record(session, by, "unmark_snapshot", pull.pull.name)
        _rejudge_with_dependents(context, session, pull)


def list_snapshots(context: Context, repo: str, window: Window) -> Page[Snapshot]:
    with context.database.read() as session:
        query = select(SnapshotRow).join(PullRow)
        query = query.filter_by(repository_id=find_repository(session, repo).id, state="open")
        rows = session.scalars(window.cut(query.order_by(SnapshotRow.at.desc(), PullRow.id)))
        found = [_snapshot_of(session, row) for row in rows]
        return window.page_of(found, count(session, query))


def snapshot_at(context: Context, qualification: int) -> Snapshot | None:
    """The snapshot mark on a qualification's pull, if it has one."""
    with context.database.read() as session:
        row = session.get(SnapshotRow, find_qualification(session, qualification).pull_id)
        return _snapshot_of(session, row) if row else None


def _check_name_is_free(session: Session, repository: RepositoryRow, name: str) -> None:
    if taken := find_reference(session, repository.id, name):
        raise StackqualError(
            f"{repository.name} has a reference named {taken.name}, and a reference never "
            "changes; choose another name."
        )


def _rejudge_with_dependents(context: Context, session: Session, pull: PullRow) -> None:
    rejudge(context, session, pull)
    for upper in pulls.pulls_above(session, pull):
        row = qualifications.latest(session, upper.id, qualifications.SERVICE)
        below = row.inputs.stack.prerequisites if row else ()
        if any(one.pull.lower() == pull.pull.name.lower() for one in below):
            rejudge(context, session, upper)


def _find(session: Session, repo: str, name: str) -> ReferenceRow:
    repository = find_repository(session, repo)
    if row := find_reference(session, repository.id, name):
        return row
    known = session.scalars(select(ReferenceRow.name).filter_by(repository_id=repository.id))
    hint = suggestion(name[:64], known)
    raise NotFoundError(f"{repository.name} has no reference {name[:64]!r}. {hint}")


def _visible_reference(session: Session, repo: str, row: ReferenceRow) -> Reference:
    """The reference, without any code of another repository that is no longer shared."""
    document = without_private_output(session, find_repository(session, repo), row.document)
    reference = Reference(
        name=row.name, reason=row.note, by=row.by, created_at=row.at, qualification=row.document
    )
    # Validation would copy the document, and `compare` checks whether it is the stored one.
    return reference.model_copy(update={"qualification": document})


def _compared_gate(gate: GateReport | None) -> ComparedGate | None:
    return ComparedGate.model_validate(gate, from_attributes=True) if gate else None


def _differences(
    gate: str, places: list[Place], before_results: ItemResults, after_results: ItemResults
) -> Iterator[ItemDifference]:
    def side(result: ItemResult | None) -> ComparedItem | None:
        return ComparedItem(**result._asdict()) if result else None

    for at in places:
        yield ItemDifference(
            gate=gate,
            path=at[0],
            cell=dict(at[1]),
            reference=side(before_results.get(at)),
            qualification=side(after_results.get(at)),
            outputs_differ=_outputs_differ(before_results.get(at), after_results.get(at)),
        )


def _outputs_differ(old: ItemResult | None, new: ItemResult | None) -> bool:
    return bool(old and new and old.runs and new.runs and old.output != new.output)


def _snapshot_of(session: Session, row: SnapshotRow) -> Snapshot:
    pull = session.get_one(PullRow, row.pull_id).pull
    return Snapshot(
        pull=pull.name, title=pull.title, reason=row.reason, by=row.by, created_at=row.at
    )


def _add_reference(
    session: Session, repository_id: int, reference: Reference, results: Mapping[str, bytes]
) -> None:
    row = ReferenceRow(
        name=reference.name,
        note=reference.reason,
        by=reference.by,
        at=reference.created_at,
        repository_id=repository_id,
        key=reference.name.lower(),
        document=reference.qualification,
    )
    session.add(row)
    session.flush()
    session.add_all(
        ReferenceResultsRow(reference_id=row.id, gate=gate, sheet=packed)
        for gate, packed in results.items()
    )
