"""The pages of gates, items and logs."""

from collections.abc import Mapping
from functools import partial
from urllib.parse import urlencode

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from stackqual.domain.roles import Role
from stackqual.gates.registry import KINDS
from stackqual.services.security.access import Access
from stackqual.services.views import gates, items, logs, qualifications
from stackqual.services.views.candidate_lines import in_head
from stackqual.services.views.layers import Layer
from stackqual.services.views.paging import Window
from stackqual.services.views.places import Places
from stackqual.web.access import Asking, QualificationId
from stackqual.web.dashboard import log_lines
from stackqual.web.dashboard.pointers import pointers
from stackqual.web.dashboard.rendering import check_page, render
from stackqual.web.item_filters import Cell, Filtering, ItemPath, Words
from stackqual.web.parameters import AppContext, OptionalNumber, PageNumber

router = APIRouter(include_in_schema=False)

_ITEMS_PER_PAGE, _GROUPS_PER_PAGE = 50, 10


@router.get("/qualifications/{id}/gates/{gate}")
def gate_page(
    request: Request,
    context: AppContext,
    access: Asking,
    id: QualificationId,
    gate: str,
    by: Filtering,
    page: PageNumber = 1,
    groups: PageNumber = 1,
) -> HTMLResponse:
    windows = Window(page, _ITEMS_PER_PAGE), Window(groups, _GROUPS_PER_PAGE)
    view = gates.view(context, id, gate, by, *windows)
    check_page(page, view.items.pages)
    check_page(groups, view.groups.pages)
    chosen = {"transition": by.transition, "signature": by.signature, "q": by.text or None}
    chosen |= _axes(by.cell)

    def narrowed(cell: Mapping[str, str] | None = None, **changes: object) -> str:
        """The query of this filter with those changes. A cell stands in for the present one."""
        kept = {k: v for k, v in chosen.items() if cell is None or not k.startswith("cell.")}
        query = kept | _axes(cell or {}) | changes
        return "?" + urlencode({key: value for key, value in query.items() if value is not None})

    return render(
        request,
        "gate.html",
        layer=view.layer,
        view=view,
        gate_kind=KINDS[view.report.kind],
        by=by,
        chosen={key: value for key, value in chosen.items() if value is not None},
        narrowed=narrowed,
        leads={reason: pointers(view.layer, reason, {}) for reason in view.layer.document.reasons},
        may_waive=_may(access, Role.MAINTAINER, id, view.layer),
    )


@router.get("/qualifications/{id}/gates/{gate}/item")
def item_page(
    request: Request,
    context: AppContext,
    access: Asking,
    id: QualificationId,
    gate: str,
    path: ItemPath,
    cell: Cell,
) -> HTMLResponse:
    view = items.view(context, id, gate, path, cell)
    may_review, about = _may(access, Role.REVIEWER, id, view.layer), None
    if may_review and (place := view.places.named(path)):
        about = in_head(context, view.layer, id, view.layer.document.head, *place)
    return render(
        request,
        "item.html",
        layer=view.layer,
        view=view,
        gate_kind=KINDS[view.report.kind],
        telling_run=gates.telling_run,
        may_waive=_may(access, Role.MAINTAINER, id, view.layer),
        may_review=may_review,
        about=about,
    )


@router.get("/qualifications/{id}/logs/{digest}")
def log_page(
    request: Request,
    context: AppContext,
    id: QualificationId,
    digest: str,
    of: Words = "",
    page: OptionalNumber = None,
    line: OptionalNumber = None,
    q: Words = "",
    after: OptionalNumber = None,
) -> HTMLResponse:
    layer = qualifications.by_id(context, id)
    show = partial(render, request, "log.html", layer=layer, digest=digest, of=of, q=q)
    if q:
        return show(part=None, matches=logs.matches(context, id, digest, q, after or 0))
    part = logs.part(context, id, digest, page, line)
    places = Places.of(layer) if part.of_candidate else None
    return show(part=part, lines=log_lines.numbered(part, places))


def _axes(cell: Mapping[str, str]) -> dict[str, str]:
    return {f"cell.{axis}": value for axis, value in cell.items()}


def _may(access: Access, role: Role, id: int, layer: Layer) -> bool:
    """Only an open pull's present qualification can be reviewed."""
    is_live = layer.has_reviews and not layer.superseded and layer.pull.state == "open"
    return is_live and access.has(role, access.repository_of(id))
