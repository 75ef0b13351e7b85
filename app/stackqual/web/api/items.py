"""A gate's items: listed, grouped, one by one, and as CSV."""

from urllib.parse import quote

from fastapi.responses import StreamingResponse

from stackqual.domain.reports import ItemReport
from stackqual.services.views import gates, items
from stackqual.services.views.item_table import as_csv
from stackqual.services.views.paging import Page
from stackqual.web.access import QualificationId
from stackqual.web.api import api_router
from stackqual.web.item_filters import CELL, Cell, Filtering, ItemPath
from stackqual.web.parameters import AppContext, Paging

router = api_router("items")

_GATE = "/qualifications/{id}/gates/{gate}"


@router.get(_GATE)
def get_gate(context: AppContext, id: QualificationId, gate: str) -> gates.GateStanding:
    """One gate's report, with its waivers and how many of its items can be listed."""
    return gates.report_of(context, id, gate)


@router.get(f"{_GATE}/items", openapi_extra=CELL)
def list_items(
    context: AppContext, id: QualificationId, gate: str, window: Paging, by: Filtering
) -> Page[ItemReport]:
    """Gravest first. `same` items, and harmless ones beyond a limit, are only counted."""
    return gates.list_items(context, id, gate, by, window)


@router.get(f"{_GATE}/groups", openapi_extra=CELL)
def list_groups(
    context: AppContext, id: QualificationId, gate: str, window: Paging, by: Filtering
) -> Page[gates.ItemGroup]:
    """The same items by transition and signature: the gravest first, and of those the largest."""
    return gates.list_groups(context, id, gate, by, window)


@router.get(
    f"{_GATE}/items.csv",
    response_class=StreamingResponse,
    responses={200: {"content": {"text/csv": {}}}},
    openapi_extra=CELL,
)
def export_items(
    context: AppContext, id: QualificationId, gate: str, by: Filtering
) -> StreamingResponse:
    """The same items, all at once."""
    report = gates.report_of(context, id, gate)
    rows = as_csv(report, gates.batches(context, id, report, by))
    name = quote(f"qualification-{id}-{report.name}.csv", safe="")
    headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{name}"}
    return StreamingResponse(rows, media_type="text/csv", headers=headers)


@router.get(f"{_GATE}/item", openapi_extra=CELL)
def get_item(
    context: AppContext, id: QualificationId, gate: str, path: ItemPath, cell: Cell
) -> items.ItemEvidence:
    """Both sides' commands, attempts, logs and outputs. `cell.AXIS=VALUE` names its cell."""
    return items.view(context, id, gate, path, cell).evidence
