"""Reads what changed in the outputs of a qualification's gates, for pages, the API and the CLI."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from stackqual.context import Context
from stackqual.core.changes import ChangedItem, ChangeReport, Members
from stackqual.core.packing import unpacked_chunks
from stackqual.core.records import Record
from stackqual.core.reports import GateReport


class GateChanges(ChangeReport):
    """What changed in the outputs of one gate."""

    name: str
    items: tuple[ChangedItem, ...] = ()
    """Every item that `changed` counts."""
    since: str | None = None
    """The head of the revision that `new` refers to. Null if there is none to compare with."""


class Changes(Record):
    """What changed in the outputs of a qualification's gates over a corpus."""

    gates: Sequence[GateChanges]


def gate_changes(context: Context, gate: GateReport, *, with_items: bool = True) -> GateChanges:
    """The whole report behind a gate's summary. No pattern is marked as new."""
    if (summary := gate.changes) is None:
        return GateChanges(name=gate.name)
    if summary.report is None or summary.members is None:
        return GateChanges(**dict(summary), name=gate.name, items=gate.changed_items)
    report = _report(context.blobs.path(summary.report))
    listed = members_of(context, summary.members).items if with_items else ()
    items = tuple(ChangedItem(item=path, cell=cell) for path, cell in listed)
    return GateChanges(**dict(report) | {"noisy": summary.noisy}, name=gate.name, items=items)


def members_of(context: Context, blob: str) -> Members:
    return Members.model_validate_json(b"".join(unpacked_chunks(context.blobs.path(blob))))


@lru_cache(maxsize=8)
def _report(blob: Path) -> ChangeReport:
    return ChangeReport.model_validate_json(b"".join(unpacked_chunks(blob)))
