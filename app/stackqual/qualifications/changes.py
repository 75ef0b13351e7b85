"""Reads what changed in the outputs of a qualification's gates, for pages, the API and the CLI.

A pattern is new if it has an edit that no pattern of an earlier revision had. That revision is the
last one that the reader has read, or else the previous one.
"""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.context import Context
from stackqual.core.changes import (
    ChangedFunction,
    ChangedItem,
    ChangeReport,
    ChangeSummary,
    Members,
    Pattern,
)
from stackqual.core.document import Qualification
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
from stackqual.qualifications.remake import with_analysis
from stackqual.qualifications.revisions import Revision, named_revision, revisions_of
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


class _Earlier(NamedTuple):
    """The run of a gate that ``new`` refers to."""

    revision: Revision
    qualification: int
    gate: GateReport
    is_read: bool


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
    found = [
        _marked(
            context,
            gate_changes(context, report, with_items=with_items),
            _earlier(context, id, report, reader, since),
        )
        for report in _corpus_gates(context, id, gate)
    ]
    return Changes(qualification=id, gates=found)


def brief_changes(context: Context, found: Qualification, reader: str | None) -> list[GateChanges]:
    """The gates whose outputs changed, with at least the patterns of their summaries.

    A blob is read only if there is an earlier revision to compare with.
    """
    if found.id is None:
        return []
    brief = []
    for report in (with_analysis(context, found.id, one)[0] for one in found.gates if one.changes):
        if summary := report.changes:
            if earlier := _earlier(context, found.id, report, reader):
                whole = gate_changes(context, report, with_items=False)
                brief.append(_marked(context, whole, earlier))
            else:
                brief.append(GateChanges(**dict(summary), name=report.name, outcome=report.outcome))
    return brief


def gate_changes(context: Context, gate: GateReport, *, with_items: bool = True) -> GateChanges:
    """The whole report behind a gate's summary. No pattern is marked as new."""
    summary, items = gate.changes or ChangeSummary(), gate.changed_items if with_items else ()
    if with_items and summary.members:
        items = tuple(
            ChangedItem(item=path, cell=cell) for path, cell in _members(context, summary).items
        )
    found = dict(_report(context, summary) or summary) | {"noisy": summary.noisy}
    return GateChanges(**found, name=gate.name, outcome=gate.outcome, items=items)


def gate_functions(
    context: Context, id: int, gate: str, pattern: str | None, window: Window
) -> Page[ChangedFunction]:
    (report,) = _corpus_gates(context, id, gate)
    return functions_of(context, report.changes, pattern, window)


def functions_of(
    context: Context, summary: ChangeSummary | None, pattern: str | None, window: Window
) -> Page[ChangedFunction]:
    """The functions of a pattern, the smallest first, or every changed function."""
    members = _members(context, summary)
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


def other_revisions(context: Context, id: int) -> list[Revision]:
    """The pull's other revisions that have a verdict, which ``since`` can name."""
    with context.database.read() as session:
        row = find_qualification(session, id)
        revisions = revisions_of(session, row.pull)
        return [one for one in revisions if one.verdict and one.head != row.head]


def _corpus_gates(context: Context, id: int, gate: str | None) -> list[GateReport]:
    with context.database.read() as session:
        row = find_qualification(session, id)
    policy = policy_of(row.inputs.policy) if row.inputs.policy.text else None
    names = {name for name, one in policy.gates.items() if one.corpus_name} if policy else ()
    reports = {one.name: one for one in row.judgement.gates if one.changes or one.name in names}
    if gate and gate not in reports:
        hint = suggestion(gate, reports)
        raise NotFoundError(f"Qualification {id} has no gate {gate!r} over a corpus. {hint}")
    chosen = [reports[gate]] if gate else reports.values()
    return [with_analysis(context, id, report)[0] for report in chosen]


def _earlier(
    context: Context, id: int, gate: GateReport, reader: str | None, since: str = ""
) -> _Earlier | None:
    with context.database.read() as session:
        row = find_qualification(session, id)
        revisions = revisions_of(session, row.pull)
        read = _heads_read(session, row, gate.name, reader) if reader else set()
        chosen = named_revision(revisions, since) if since else None
        for other_id in _ids_to_compare(session, row, chosen, read):
            other = session.get_one(QualificationRow, other_id)
            is_hidden = repositories.hidden(session, row.pull.repository, other.inputs.elsewhere)
            if not is_hidden and (report := _finished_report(other, gate.name)):
                revision = next(one for one in revisions if one.head == other.head)
                return _Earlier(revision, other_id, report, other.head in read)
    if chosen and gate.changes:
        raise NotFoundError(
            f"Revision {chosen.number} has no finished run of gate {gate.name} to compare with."
        )
    return None


def _ids_to_compare(
    session: Session, row: QualificationRow, chosen: Revision | None, read: set[str]
) -> list[int]:
    """The qualifications that ``new`` could refer to, the most fitting first.

    The qualification's own head is left out, so that its marks stay after it has been read.
    """
    other = QualificationRow
    query = select(other.id, other.head).filter_by(pull_id=row.pull_id).order_by(other.id.desc())
    if chosen:
        return list(session.scalars(query.filter_by(head=chosen.head)))
    earlier = session.execute(query.where(other.id < row.id, other.head != row.head))
    return [id for id, _ in sorted(earlier, key=lambda one: one.head not in read)]


def _heads_read(session: Session, row: QualificationRow, gate: str, reader: str) -> set[str]:
    query = select(ReadRevisionRow.head).filter_by(pull_id=row.pull_id, gate=gate)
    return set(session.scalars(query.filter_by(reader=person_of(reader))))


def _finished_report(row: QualificationRow, gate: str) -> GateReport | None:
    report = next((one for one in row.judgement.gates if one.name == gate), None)
    has_run = report and not report.outcome.pending and report.outcome is not Outcome.NOT_RUN
    return report if has_run else None


def _marked(context: Context, changes: GateChanges, earlier: _Earlier | None) -> GateChanges:
    before = None
    if earlier and changes.patterns:
        gate, _ = with_analysis(context, earlier.qualification, earlier.gate)
        before = _report(context, gate.changes)
    known = {edit for pattern in before.patterns for edit in pattern.edits} if before else set()
    patterns = tuple(
        one if one.edits and known.issuperset(one.edits) else one.model_copy(update={"new": True})
        for one in changes.patterns
    )
    if earlier is None:
        return changes.model_copy(update={"patterns": patterns})
    return changes.model_copy(
        update={
            "patterns": patterns,
            "since": earlier.revision.head,
            "since_revision": earlier.revision.number,
            "since_read": earlier.is_read,
        }
    )


def _report(context: Context, summary: ChangeSummary | None) -> ChangeReport | None:
    """The stored report. It is None if the blob is lost, so that pages still show the verdict."""
    blob = context.blobs.find(summary.report) if summary and summary.report else None
    return _parsed_report(blob) if blob else None


def _members(context: Context, summary: ChangeSummary | None) -> Members:
    if summary and summary.members:
        return _parsed_members(context.blobs.path(summary.members))
    return Members(items=[], functions=[], patterns={})


@lru_cache(maxsize=8)
def _parsed_report(blob: Path) -> ChangeReport:
    return ChangeReport.model_validate_json(b"".join(unpacked_chunks(blob)))


@lru_cache(maxsize=2)
def _parsed_members(blob: Path) -> Members:
    return Members.model_validate_json(b"".join(unpacked_chunks(blob)))
