"""One gate of a qualification, and its exceptional items."""

from dataclasses import dataclass

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from stackqual.domain.errors import NotFoundError
from stackqual.domain.reports import GateReport, ItemReport
from stackqual.domain.transitions import Transition
from stackqual.domain.wording import suggestion
from stackqual.services.context import Context
from stackqual.services.views.layers import Layer, find_qualification, layer_of
from stackqual.services.views.paging import Page, Window
from stackqual.store import jobs, qualifications
from stackqual.store.tables import ItemRow, QualificationRow


@dataclass(frozen=True)
class GateView:
    report: GateReport
    done: int
    """How many of the report's runs are in."""
    listed: dict[Transition, int]
    """The items that are kept. ``same`` ones never are, and harmless ones only up to a limit."""
    items: Page[ItemReport]


def of_qualification(
    context: Context, id: int, gate: str, transition: Transition | None, window: Window
) -> tuple[Layer, GateView]:
    with context.database.read() as session:
        row = find_qualification(session, id)
        reports = {report.name: report for report in row.judgement.gates}
        if gate not in reports:
            hint = suggestion(gate, reports)
            raise NotFoundError(f"Qualification {id} has no gate {gate!r}. {hint}")
        left = jobs.remaining(session, id).get(gate, 0)
        return layer_of(session, row), _view(session, id, reports[gate], left, transition, window)


def every(session: Session, row: QualificationRow, window: Window) -> list[GateView]:
    left = jobs.remaining(session, row.id)
    return [
        _view(session, row.id, report, left.get(report.name, 0), None, window)
        for report in row.judgement.gates
    ]


def _view(
    session: Session,
    id: int,
    report: GateReport,
    left: int,
    transition: Transition | None,
    window: Window,
) -> GateView:
    kept = (
        select(ItemRow.transition, func.count())
        .filter_by(qualification_id=id, gate=report.name)
        .group_by(ItemRow.transition)
    )
    numbers = dict(session.execute(kept).all())
    listed = {kind: numbers[kind] for kind in Transition if kind in numbers}
    items = qualifications.items(
        session, id, report.name, transition=transition, offset=window.offset, limit=window.per_page
    )
    total = listed.get(transition, 0) if transition else sum(listed.values())
    return GateView(report, max(0, report.runs - left), listed, window.holding(items, total))
