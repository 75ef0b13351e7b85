"""Reads the evidence of one gate, for the pages and the API.

It provides the gate's listed items, as pages or as CSV, and the details of one item. An item is
listed only if it is not ``same``; the rest are counted.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from posixpath import basename, join
from typing import NamedTuple, Self

from sqlalchemy.orm import Session

from stackqual.context import Context
from stackqual.core.commands import Command, expand
from stackqual.core.errors import NotFoundError, StackqualError
from stackqual.core.facts import Inputs
from stackqual.core.observations import Observation, Transition
from stackqual.core.policy import Gate, Policy
from stackqual.core.records import Record
from stackqual.core.remake import Availability
from stackqual.core.reports import GateReport, ItemReport, Outcome
from stackqual.core.reviews import Waiver, waived_items
from stackqual.core.sources import printable
from stackqual.core.stack import Stack
from stackqual.core.text import cell_name, command_line, listed, option_words, suggestion
from stackqual.db import qualifications
from stackqual.db.paging import Page, Window
from stackqual.db.qualifications import ItemSelection, SignatureGroup, group_signature
from stackqual.db.tables import QualificationRow
from stackqual.gates.registry import KINDS
from stackqual.qualifications import logs, remake
from stackqual.qualifications.layers import QualifiedPull, find_qualification, layer_of
from stackqual.qualifications.logs import LogExcerpt
from stackqual.qualifications.outputs import (
    DiffChoice,
    OutputComparison,
    compare_outputs,
    unified_diff,
)
from stackqual.queue import jobs
from stackqual.stacks.policies import policy_of

_LOCATION = re.compile(
    r'File "(?P<quoted>[^"\n]{1,1000}+)", line (?P<at>\d{1,9})\b'
    r"|(?<![\w./+@~{}-])(?P<path>[\w./+@~{}-]{1,1000}+):(?P<line>\d{1,9})\b"
)
_BATCH = 500
_WAIVABLE = (
    Transition.REGRESSED,
    Transition.WORSENED,
    Transition.FLAKY,
    Transition.UNKNOWN,
    Transition.NOISY,
)
_SIDE_COLUMNS = ("status", "attempts", "seconds", "peak_memory", "message")
_COLUMNS = (
    *("path", "cell", "transition", "signature", "message", "expected", "waived"),
    *(f"{side}_{name}" for side in ("baseline", "candidate") for name in _SIDE_COLUMNS),
)
# Matches the start of a spreadsheet formula. Some programs trim it, or accept full-width signs.
_FORMULA = re.compile(r"\t|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")


class SourceLocation(NamedTuple):
    path: str
    line: int | None


@dataclass(frozen=True)
class SourceLinker:
    """Finds references to the own change's lines in a tool's output, for pages to link to."""

    layer: QualifiedPull
    paths: frozenset[str]

    @classmethod
    def of(cls, layer: QualifiedPull) -> Self:
        changes = layer.document.changes
        return cls(layer, frozenset(c.path for c in changes if c.status != "deleted"))

    def named(self, name: str) -> SourceLocation | None:
        """The location of an item whose name is a changed file, or ``file:line``."""
        path, _, line = name.rpartition(":")
        if path in self.paths and re.fullmatch(r"[0-9]{1,9}", line):
            return SourceLocation(path, int(line))
        return SourceLocation(name, None) if name in self.paths else None

    def split(self, text: str) -> Iterator[tuple[str, SourceLocation | None]]:
        """Split the text into pieces, each with the location that it refers to, if any."""
        done = 0
        for found in _LOCATION.finditer(text) if self.paths else ():
            if path := self._changed_path(found["path"] or found["quoted"]):
                yield text[done : found.start()], None
                yield found[0], SourceLocation(path, int(found["line"] or found["at"]))
                done = found.end()
        yield text[done:], None

    def _changed_path(self, path: str) -> str | None:
        """The changed file that a printed path refers to.

        A relative path must match exactly. An absolute path starts with the folder of the checkout.
        """
        path = re.sub(r"^(?:\.\.?/|\{tree\}/)+", "", path)
        parts = path.split("/")
        tails = ("/".join(parts[n:]) for n in range(len(parts) if path[:1] == "/" else 1))
        return next((tail for tail in tails if tail in self.paths), None)


@dataclass(frozen=True)
class ItemFilter:
    """Narrows a gate's listed items."""

    transition: Transition | None = None
    signature: str | None = None
    """The ``key`` of an item group."""
    cell: Mapping[str, str] = field(default_factory=dict)
    """Values for some or all of the matrix's axes."""
    text: str = ""


class GateDetail(GateReport):
    coverage: str
    """How many items are ok and how many are not. For a gate without items, its summary."""
    done: int
    """How many of the gate's runs have finished."""
    listed: dict[Transition, int]
    """How many items are listed. ``same`` items never are, and others only up to a limit."""
    waivers: tuple[Waiver, ...]

    def waiver_of(self, item: ItemReport) -> Waiver | None:
        if item.waived:
            return next((w for w, names in self._item_waivers if names(item.path)), None)
        if self.outcome is Outcome.WAIVED and item.transition in _WAIVABLE:
            return next((waiver for waiver in self.waivers if not waiver.items), None)
        return None

    @cached_property
    def _item_waivers(self) -> list[tuple[Waiver, Callable[[str], bool]]]:
        return [(waiver, waived_items([waiver], self.name)) for waiver in self.waivers]


class ItemGroup(Record):
    """The listed items of one transition and signature."""

    transition: Transition
    signature: str
    key: str
    """The value of the ``signature`` filter that selects them."""
    count: int
    first: ItemReport
    excerpt: LogExcerpt | None
    """An excerpt of the first item's log on the candidate."""


@dataclass(frozen=True)
class GateView:
    """Everything that a gate's page shows."""

    layer: QualifiedPull
    report: GateDetail
    places: SourceLinker
    groups: Page[ItemGroup]
    items: Page[ItemReport]


class SideEvidence(Record):
    commands: dict[str, str]
    """The commands by policy key, quoted for a shell. A tree's name stands for its folder."""
    excerpt: LogExcerpt | None
    """An excerpt of the log of the last attempt that failed, or else of the last attempt."""


class RelatedItem(Record):
    cell: dict[str, str]
    transition: Transition
    message: str


class ItemEvidence(Record):
    """One item of a gate, with all the evidence for its transition."""

    item: ItemReport
    waiver: Waiver | None
    baseline: SideEvidence
    candidate: SideEvidence
    outputs: OutputComparison | None
    """Null for a gate with no corpus."""
    availability: Availability
    """Whether the outputs are stored, and what became of a request to make them again."""
    others: list[RelatedItem]
    """The gate's other listed items with the same path, such as those in other cells."""
    repro: str | None
    """The command that runs the item again on both sides."""


@dataclass(frozen=True)
class ItemView:
    """Everything that an item's page shows."""

    layer: QualifiedPull
    report: GateDetail
    places: SourceLinker
    evidence: ItemEvidence


class _FoundItem(NamedTuple):
    layer: QualifiedPull
    report: GateDetail
    inputs: Inputs
    policy: Policy | None
    item: ItemReport
    availability: Availability
    others: list[ItemReport]

    @property
    def gate(self) -> Gate | None:
        return self.policy.gates.get(self.report.name) if self.policy else None


def gate_view(
    context: Context, id: int, gate: str, by: ItemFilter, on_items: Window, on_groups: Window
) -> GateView:
    with context.database.read() as session:
        row = find_qualification(session, id)
        report = _gate_detail(session, row, gate)
        selection = _selection(id, report, by)
        groups = qualifications.signature_groups(session, selection)
        layer = layer_of(session, row)
        return GateView(
            layer,
            report,
            SourceLinker.of(layer),
            _groups(context, session, selection, groups, on_groups),
            _items(session, selection, groups, on_items),
        )


def gate_detail(context: Context, id: int, gate: str) -> GateDetail:
    with context.database.read() as session:
        return _gate_detail(session, find_qualification(session, id), gate)


def list_items(
    context: Context, id: int, gate: str, by: ItemFilter, window: Window
) -> Page[ItemReport]:
    with context.database.read() as session:
        selection = _selection(id, _report(find_qualification(session, id), gate), by)
        return _items(
            session, selection, qualifications.signature_groups(session, selection), window
        )


def list_groups(
    context: Context, id: int, gate: str, by: ItemFilter, window: Window
) -> Page[ItemGroup]:
    with context.database.read() as session:
        selection = _selection(id, _report(find_qualification(session, id), gate), by)
        return _groups(
            context, session, selection, qualifications.signature_groups(session, selection), window
        )


def item_batches(
    context: Context, id: int, report: GateReport, by: ItemFilter
) -> Iterator[list[ItemReport]]:
    """All matching items, in batches, so that a slow reader keeps no transaction open.

    An invalid filter raises at once, and not when the first batch is read.
    """
    selection = _selection(id, report, by)

    def read(after: int = -1) -> Iterator[list[ItemReport]]:
        while True:
            with context.database.read() as session:
                batch = qualifications.select_items(session, selection, after=after, limit=_BATCH)
            if not batch:
                return
            after = max(batch)
            yield list(batch.values())

    return read()


def item_view(
    context: Context,
    id: int,
    name: str,
    path: str,
    cell: Mapping[str, str],
    choice: DiffChoice = DiffChoice(),  # noqa: B008
) -> ItemView:
    """One item of gate ``name``. If ``cell`` matches several, the most serious one is chosen."""
    found = _find_item(context, id, name, path, cell)
    (layer, report, inputs, policy, item, availability, others), gate = found, found.gate
    corpus = gate.corpus_name if gate else None
    folder = policy.corpora[corpus].folder if policy and corpus in inputs.corpora else ""

    def side(tree: str, runs: tuple[Observation, ...]) -> SideEvidence:
        commands = _commands(gate, item, folder, tree, inputs.stack) if gate and runs else {}
        return SideEvidence(commands=commands, excerpt=_excerpt_of(context, run_to_show(runs)))

    has_outputs = any(run.output for run in (*item.baseline, *item.candidate))
    evidence = ItemEvidence(
        item=item,
        waiver=report.waiver_of(item),
        baseline=side("baseline", item.baseline),
        candidate=side("candidate", item.candidate),
        outputs=compare_outputs(context.blobs, item.baseline, item.candidate, gate, choice)
        if has_outputs
        else None,
        availability=availability,
        others=[
            RelatedItem(cell=other.cell, transition=other.transition, message=other.message)
            for other in others
        ],
        repro=None
        if layer.is_merge_group or report.attested
        else _repro_command(layer, name, item),
    )
    return ItemView(layer, report, SourceLinker.of(layer), evidence)


def item_diff(
    context: Context,
    id: int,
    name: str,
    path: str,
    cell: Mapping[str, str],
    function: str = "",
    *,
    shorten: bool = False,
) -> Iterator[str]:
    """The comparison of one item's outputs, as the lines of a unified diff."""
    found = _find_item(context, id, name, path, cell)
    runs = found.item.baseline, found.item.candidate
    return unified_diff(context.blobs, *runs, found.gate, path, function, shorten=shorten)


def items_as_csv(report: GateDetail, batches: Iterable[list[ItemReport]]) -> Iterator[str]:
    """The items as CSV, escaped so that a spreadsheet never runs a value as a formula."""
    yield _csv_lines([_COLUMNS])
    for batch in batches:
        yield _csv_lines(_csv_row(report, item) for item in batch)


def run_to_show(runs: tuple[Observation, ...]) -> Observation | None:
    """The attempt to show for a side: the last one that failed, or else the last one."""
    return max(reversed(runs), key=lambda run: (not run.ok, bool(run.log)), default=None)


def _find_item(
    context: Context, id: int, name: str, path: str, cell: Mapping[str, str]
) -> _FoundItem:
    with context.database.read() as session:
        row = find_qualification(session, id)
        report, inputs = _gate_detail(session, row, name), row.inputs
        named = qualifications.items_named(session, ItemSelection(id, name), path)
        layer = layer_of(session, row)
    item = next((item for item in named if cell.items() <= item.cell.items()), None)
    if item is None:
        raise NotFoundError(_missing_item_message(name, path, cell, named))
    policy = policy_of(inputs.policy) if inputs.policy.text else None
    others = [other for other in named if other is not item]
    item, availability = remake.with_outputs(context, id, name, item)
    return _FoundItem(layer, report, inputs, policy, item, availability, others)


def _gate_detail(session: Session, row: QualificationRow, gate: str) -> GateDetail:
    report, listed = _report(row, gate), Counter[Transition]()
    for group in qualifications.signature_groups(session, ItemSelection(row.id, gate)):
        listed[group.transition] += group.count
    return GateDetail(
        **dict(report),
        coverage=KINDS[report.kind].coverage(report),
        done=max(0, report.runs - jobs.remaining_runs(session, row.id).get(gate, 0)),
        listed=listed,
        waivers=tuple(waiver for waiver in row.judgement.waivers if waiver.gate == gate),
    )


def _excerpt_of(context: Context, run: Observation | None) -> LogExcerpt | None:
    if run and run.log and (path := context.blobs.find(run.log)):
        return logs.excerpt(path, run.log, None if run.ok else run.message)
    return None


def _report(row: QualificationRow, gate: str) -> GateReport:
    reports = {report.name: report for report in row.judgement.gates}
    if gate not in reports:
        hint = suggestion(gate, reports)
        raise NotFoundError(f"Qualification {row.id} has no gate {gate!r}. {hint}")
    return reports[gate]


def _selection(id: int, report: GateReport, by: ItemFilter) -> ItemSelection:
    selection = ItemSelection(id, report.name, by.transition, by.signature, text=by.text)
    if not by.cell:
        return selection
    cells = [cell.cell for cell in report.cells]
    for axis, value in by.cell.items() if not report.outcome.pending else ():
        values = {cell[axis] for cell in cells if axis in cell}
        if not values:
            hint = suggestion(axis, cells[0] if cells else ())
            raise StackqualError(f"Gate {report.name} has no axis {axis!r}. {hint}")
        if value not in values:
            raise StackqualError(f"Axis {axis} has no value {value!r}. {suggestion(value, values)}")
    return replace(selection, cells=[cell for cell in cells if by.cell.items() <= cell.items()])


def _items(
    session: Session, selection: ItemSelection, groups: list[SignatureGroup], window: Window
) -> Page[ItemReport]:
    found = qualifications.select_items(
        session, selection, offset=window.offset, limit=window.per_page
    )
    return window.page_of(list(found.values()), sum(group.count for group in groups))


def _groups(
    context: Context,
    session: Session,
    selection: ItemSelection,
    groups: list[SignatureGroup],
    window: Window,
) -> Page[ItemGroup]:
    shown = [
        ItemGroup(
            transition=group.transition,
            signature=group_signature(first),
            key=group.signature_key or "",
            count=group.count,
            first=first,
            excerpt=_excerpt_of(context, run_to_show(first.candidate)),
        )
        for group in window.part(groups)
        for first in [qualifications.item_at(session, selection, group.first)]
    ]
    return window.page_of(shown, len(groups))


def _missing_item_message(
    gate: str, path: str, cell: Mapping[str, str], named: list[ItemReport]
) -> str:
    where = f" with {cell_name(cell)}" if cell else ""
    others = [cell_name(item.cell) for item in named if item.cell]
    why = "Items that are the same on both sides are counted, not listed."
    hint = f" It is listed with {listed(others)}." if others else ""
    return f"Gate {gate} lists no item {path!r}{where}. {why}{hint}"


def _commands(gate: Gate, item: ItemReport, folder: str, tree: str, stack: Stack) -> dict[str, str]:
    """An item's commands, derived from the frozen policy because observations omit them."""
    values = {**item.cell, "tree": tree, "base": "base", "output": "output"}
    if gate.corpus_name:
        written = gate.output_for(basename(item.path))
        values |= {"input": join("input", folder, item.path), "output": f"output/{written}"}
        values["magnitude"] = f"output/magnitude.{written.rpartition('.')[2]}"
    changed = [c.path for c in gate.touched(stack.changes)] if gate.uses("changed") else []
    return {key: _shell_line(command, values, changed) for key, command in gate.commands.items()}


def _shell_line(command: Command, values: Mapping[str, str], changed: list[str]) -> str:
    argv = expand(command, values, changed)
    if not isinstance(command, str):
        return command_line(argv)
    script, files = argv[2], argv[4:]
    return f"set -- {command_line(files)}; {script}" if files and "$@" in script else script


def _repro_command(layer: QualifiedPull, gate: str, item: ItemReport) -> str:
    pull = layer.pull
    words = ["stackqual", "repro", str(pull.number or pull.head_branch)]
    words += option_words({"--name": None if layer.local else pull.repo, "--gate": gate})
    words += option_words({"--item": item.path})
    for axis, value in item.cell.items():
        words += ["--cell", f"{axis}={value}"]
    return command_line(words)


def _csv_row(report: GateDetail, item: ItemReport) -> list[object]:
    waiver = report.waiver_of(item)
    texts = [item.path, cell_name(item.cell), item.transition, group_signature(item), item.message]
    row: list[object] = [
        *map(_csv_text, [*texts, item.expected or "", waiver.reason if waiver else ""])
    ]
    for runs in (item.baseline, item.candidate):
        if run := run_to_show(runs):
            row += [run.status, len(runs), run.seconds, run.peak_memory, _csv_text(run.message)]
        else:
            row += ["", 0, "", "", ""]
    return row


def _csv_text(value: str) -> str:
    """Escape control characters, so that each item is one line, and disarm formulas."""
    text = printable(value)
    return f"'{text}" if _FORMULA.match(text) else text


def _csv_lines(rows: Iterable[Iterable[object]]) -> str:
    """Format rows as CSV. All text is quoted, because some spreadsheets split at semicolons."""
    out = io.StringIO()
    csv.writer(out, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    return out.getvalue()
