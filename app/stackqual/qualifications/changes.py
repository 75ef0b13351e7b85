"""Reads what changed in the outputs of a qualification's gates, for pages, the API and the CLI.

A pattern is new if it has an edit that no pattern of an earlier revision had. That revision is the
last one that the reader has read, or else the previous one.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.context import Context
from stackqual.core.changes import ChangedItem, ChangeReport, ChangeSummary, Members, Pattern
from stackqual.core.errors import NotFoundError
from stackqual.core.packing import unpacked_chunks
from stackqual.core.records import Record
from stackqual.core.reports import GateReport, Outcome
from stackqual.core.reviews import person_of
from stackqual.core.text import suggestion
from stackqual.db import repositories
from stackqual.db.paging import Page, Window
from stackqual.db.tables import QualificationRow, ReadRevisionRow
from stackqual.qualifications.layers import find_qualification
from stackqual.qualifications.revisions import named_revision, revisions_of
from stackqual.stacks.policies import policy_of


class GateChanges(ChangeReport):
    """What changed in the outputs of one gate."""

    name: str
    outcome: Outcome
    """The counts are final only if the gate has run and has finished."""
    items: tuple[ChangedItem, ...] = ()
    """Every item that `changed` counts."""
    since: str | None = None
    """The head of the revision that `new` refers to. If it is null, there is none to compare with,
    and every pattern is new."""
    since_revision: int | None = None
    """The number of that revision."""
    since_read: bool = False
    """Whether the caller has read that revision's changes on the gate's page."""

    def pattern(self, id: str) -> Pattern:
        if found := next((one for one in self.patterns if one.id == id), None):
            return found
        raise NotFoundError(f"Gate {self.name} has no pattern {id!r} in this qualification.")


class Changes(Record):
    """What changed in the outputs of a qualification's gates over a corpus."""

    qualification: int
    gates: Sequence[GateChanges]


class ChangedFunction(ChangedItem):
    function: str
    """Empty if the output has no functions."""


def changes_of(
    context: Context,
    id: int,
    gate: str | None = None,
    *,
    reader: str | None = None,
    since: str = "",
    with_items: bool = True,
) -> Changes:
    """The changes of every gate over a corpus, or of one gate, with the new patterns marked.

    ``reader`` is an actor's name. ``since`` names a revision by its number or its head.
    """
    with context.database.read() as session:
        row = find_qualification(session, id)
        reports = [_corpus_gate(row, gate)] if gate else _corpus_gates(row)
        return Changes(
            qualification=id,
            gates=[
                _mark_new(context, session, row, found, reader, since)
                for found in (gate_changes(context, one, with_items=with_items) for one in reports)
            ],
        )


def gate_changes(context: Context, gate: GateReport, *, with_items: bool = True) -> GateChanges:
    """The whole report behind a gate's summary. No pattern is marked as new."""
    summary = gate.changes or ChangeSummary()
    items = gate.changed_items
    if with_items and summary.members:
        listed = _members(context.blobs.path(summary.members)).items
        items = tuple(ChangedItem(item=path, cell=cell) for path, cell in listed)
    found = dict(_report(context.blobs.path(summary.report)) if summary.report else summary)
    found |= {"noisy": summary.noisy, "items": items if with_items and gate.changes else ()}
    return GateChanges(**found, name=gate.name, outcome=gate.outcome)


def functions_of(
    context: Context, summary: ChangeSummary | None, pattern: str | None, window: Window
) -> Page[ChangedFunction]:
    """The functions of a pattern, the smallest first, or every changed function."""
    members = Members(items=[], functions=[], patterns={})
    if summary and summary.members:
        members = _members(context.blobs.path(summary.members))
    if pattern is not None and pattern not in members.patterns:
        raise NotFoundError(f"There is no pattern {pattern!r} among these changes.")
    numbers = range(len(members.functions)) if pattern is None else members.patterns[pattern]
    found = [
        ChangedFunction(item=path, cell=cell, function=name)
        for item, name in (members.functions[number] for number in window.part(numbers))
        for path, cell in [members.items[item]]
    ]
    return window.page_of(found, len(numbers))


def note_read(context: Context, id: int, gate: str, reader: str) -> None:
    """Remember that a person has read the changes of a gate, if the gate has finished."""
    with context.database.read() as session:
        row = find_qualification(session, id)
        if not _finished_report(row, gate) or row.head in _heads_read(session, row, gate, reader):
            return
    with context.database.write() as session:
        session.merge(
            ReadRevisionRow(pull_id=row.pull_id, reader=person_of(reader), gate=gate, head=row.head)
        )


def _corpus_gates(row: QualificationRow) -> list[GateReport]:
    policy = policy_of(row.inputs.policy) if row.inputs.policy.text else None
    names = {name for name, gate in policy.gates.items() if gate.corpus_name} if policy else ()
    return [report for report in row.judgement.gates if report.changes or report.name in names]


def _corpus_gate(row: QualificationRow, gate: str) -> GateReport:
    reports = {report.name: report for report in _corpus_gates(row)}
    if gate not in reports:
        hint = suggestion(gate, reports)
        raise NotFoundError(f"Qualification {row.id} has no gate {gate!r} over a corpus. {hint}")
    return reports[gate]


def _mark_new(
    context: Context,
    session: Session,
    row: QualificationRow,
    changes: GateChanges,
    reader: str | None,
    since: str,
) -> GateChanges:
    revisions = revisions_of(session, row.pull)
    read = _heads_read(session, row, changes.name, reader) if reader else set()
    chosen = named_revision(revisions, since) if since else None
    ids = _ids_to_compare(session, row, chosen.head if chosen else None, read)
    head, earlier = next(_finished_reports(session, ids, changes.name), (None, None))
    if chosen and head is None and changes.patterns:
        raise NotFoundError(
            f"Revision {chosen.number} has no finished run of gate {changes.name} to compare with."
        )
    known = set[str]()
    if changes.patterns and earlier and earlier.changes and earlier.changes.report:
        report = _report(context.blobs.path(earlier.changes.report))
        known.update(edit for pattern in report.patterns for edit in pattern.edits)
    return changes.model_copy(
        update={
            "patterns": tuple(
                one.model_copy(update={"new": not (one.edits and known.issuperset(one.edits))})
                for one in changes.patterns
            ),
            "since": head,
            "since_revision": next((one.number for one in revisions if one.head == head), None),
            "since_read": head in read,
        }
    )


def _heads_read(session: Session, row: QualificationRow, gate: str, reader: str) -> set[str]:
    query = select(ReadRevisionRow.head).filter_by(pull_id=row.pull_id, gate=gate)
    return set(session.scalars(query.filter_by(reader=person_of(reader))))


def _ids_to_compare(
    session: Session, row: QualificationRow, chosen: str | None, read: set[str]
) -> list[int]:
    """The qualifications that `new` could refer to, the most fitting first.

    The qualification's own head is left out, so that reading a page again keeps its marks.
    """
    other = QualificationRow
    query = select(other.id, other.head).filter_by(pull_id=row.pull_id).order_by(other.id.desc())
    if chosen:
        return list(session.scalars(query.filter_by(head=chosen)))
    earlier = session.execute(query.where(other.id < row.id, other.head != row.head))
    return [id for id, _ in sorted(earlier, key=lambda one: one.head not in read)]


def _finished_reports(
    session: Session, ids: Sequence[int], gate: str
) -> Iterator[tuple[str, GateReport]]:
    for id in ids:
        row = session.get_one(QualificationRow, id)
        report = _finished_report(row, gate)
        if report and not repositories.hidden(session, row.pull.repository, row.inputs.elsewhere):
            yield row.head, report


def _finished_report(row: QualificationRow, gate: str) -> GateReport | None:
    report = next((one for one in row.judgement.gates if one.name == gate), None)
    has_run = report and not report.outcome.pending and report.outcome is not Outcome.NOT_RUN
    return report if has_run else None


@lru_cache(maxsize=8)
def _report(blob: Path) -> ChangeReport:
    return ChangeReport.model_validate_json(b"".join(unpacked_chunks(blob)))


@lru_cache(maxsize=2)
def _members(blob: Path) -> Members:
    return Members.model_validate_json(b"".join(unpacked_chunks(blob)))
