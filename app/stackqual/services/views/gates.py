"""One gate of a qualification, and its exceptional items."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from sqlalchemy.orm import Session

from stackqual.domain.decisions import Waiver, waived_items
from stackqual.domain.errors import NotFoundError, StackqualError
from stackqual.domain.observations import Observation
from stackqual.domain.records import Record
from stackqual.domain.reports import GateReport, ItemReport, Outcome
from stackqual.domain.transitions import Transition
from stackqual.domain.wording import suggestion
from stackqual.gates.registry import KINDS
from stackqual.services.context import Context
from stackqual.services.views import log_text
from stackqual.services.views.layers import Layer, find_qualification, layer_of
from stackqual.services.views.log_text import Excerpt
from stackqual.services.views.paging import Page, Window
from stackqual.services.views.places import Places
from stackqual.store import items, jobs
from stackqual.store.items import Kin, Selection
from stackqual.store.tables import QualificationRow

_BATCH = 500
_EXCUSABLE = (Transition.REGRESSED, Transition.WORSENED, Transition.FLAKY, Transition.UNKNOWN)


@dataclass(frozen=True)
class Filter:
    transition: Transition | None = None
    signature: str | None = None
    """A group's key."""
    cell: Mapping[str, str] = field(default_factory=dict)
    """Some of the axes, or all."""
    text: str = ""


class GateStanding(GateReport):
    coverage: str
    """How many items are ok and how many are not; for other gates, the summary."""
    done: int
    """How many of its runs are in."""
    listed: dict[Transition, int]
    """The items that are kept. ``same`` ones never are, and others only up to a limit."""
    waivers: tuple[Waiver, ...]

    def waiver_of(self, item: ItemReport) -> Waiver | None:
        if item.waived:
            return next((w for w, names in self._item_waivers if names(item.path)), None)
        if self.outcome is Outcome.WAIVED and item.transition in _EXCUSABLE:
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
    excerpt: Excerpt | None
    """Of the first item's log on the candidate."""


@dataclass(frozen=True)
class GateView:
    layer: Layer
    report: GateStanding
    places: Places
    groups: Page[ItemGroup]
    items: Page[ItemReport]


def view(
    context: Context, id: int, gate: str, by: Filter, on_items: Window, on_groups: Window
) -> GateView:
    with context.database.read() as session:
        row = find_qualification(session, id)
        report = standing(session, row, gate)
        selection = _selection(id, report, by)
        kin = items.kin(session, selection)
        layer = layer_of(session, row)
        return GateView(
            layer,
            report,
            Places.of(layer),
            _groups(context, session, selection, kin, on_groups),
            _items(session, selection, kin, on_items),
        )


def report_of(context: Context, id: int, gate: str) -> GateStanding:
    with context.database.read() as session:
        return standing(session, find_qualification(session, id), gate)


def list_items(
    context: Context, id: int, gate: str, by: Filter, window: Window
) -> Page[ItemReport]:
    with context.database.read() as session:
        selection = _selection(id, _report(find_qualification(session, id), gate), by)
        return _items(session, selection, items.kin(session, selection), window)


def list_groups(
    context: Context, id: int, gate: str, by: Filter, window: Window
) -> Page[ItemGroup]:
    with context.database.read() as session:
        selection = _selection(id, _report(find_qualification(session, id), gate), by)
        return _groups(context, session, selection, items.kin(session, selection), window)


def batches(
    context: Context, id: int, report: GateReport, by: Filter
) -> Iterator[list[ItemReport]]:
    """A bad filter is refused at once. No transaction stays open for a slow reader."""
    selection = _selection(id, report, by)

    def read(after: int = -1) -> Iterator[list[ItemReport]]:
        while True:
            with context.database.read() as session:
                batch = items.listed(session, selection, after=after, limit=_BATCH)
            if not batch:
                return
            after = max(batch)
            yield list(batch.values())

    return read()


def standing(session: Session, row: QualificationRow, gate: str) -> GateStanding:
    report, listed = _report(row, gate), Counter[Transition]()
    for group in items.kin(session, Selection(row.id, gate)):
        listed[group.transition] += group.count
    return GateStanding(
        **dict(report),
        coverage=KINDS[report.kind].coverage(report),
        done=max(0, report.runs - jobs.remaining(session, row.id).get(gate, 0)),
        listed=listed,
        waivers=tuple(waiver for waiver in row.judgement.waivers if waiver.gate == gate),
    )


def excerpt_of(context: Context, run: Observation | None) -> Excerpt | None:
    if run and run.log and (path := context.blobs.find(run.log)):
        return log_text.excerpt(path, run.log, None if run.ok else run.message)
    return None


def telling_run(runs: tuple[Observation, ...]) -> Observation | None:
    """The last that failed, or else the last."""
    return max(reversed(runs), key=lambda run: (not run.ok, bool(run.log)), default=None)


def _report(row: QualificationRow, gate: str) -> GateReport:
    reports = {report.name: report for report in row.judgement.gates}
    if gate not in reports:
        hint = suggestion(gate, reports)
        raise NotFoundError(f"Qualification {row.id} has no gate {gate!r}. {hint}")
    return reports[gate]


def _selection(id: int, report: GateReport, by: Filter) -> Selection:
    selection = Selection(id, report.name, by.transition, by.signature, text=by.text)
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
    session: Session, selection: Selection, kin: list[Kin], window: Window
) -> Page[ItemReport]:
    found = items.listed(session, selection, offset=window.offset, limit=window.per_page)
    return window.holding(list(found.values()), sum(group.count for group in kin))


def _groups(
    context: Context, session: Session, selection: Selection, kin: list[Kin], window: Window
) -> Page[ItemGroup]:
    shown = [
        ItemGroup(
            transition=group.transition,
            signature=items.signature_of(first),
            key=group.signature_key or "",
            count=group.count,
            first=first,
            excerpt=excerpt_of(context, telling_run(first.candidate)),
        )
        for group in window.part(kin)
        for first in [items.at(session, selection, group.first)]
    ]
    return window.holding(shown, len(kin))
