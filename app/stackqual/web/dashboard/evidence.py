"""The pages of gates, items and logs."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse

from stackqual.domain.transitions import Transition
from stackqual.services.views import gates, logs, qualifications
from stackqual.services.views.paging import Window
from stackqual.web.access import QualificationId
from stackqual.web.dashboard.rendering import check_page, render
from stackqual.web.parameters import LARGEST, AppContext, PageNumber

router = APIRouter(include_in_schema=False)

_ITEMS_PER_PAGE = 50


@router.get("/qualifications/{id}/gates/{gate}")
def gate_page(
    request: Request,
    context: AppContext,
    id: QualificationId,
    gate: str,
    transition: Transition | None = None,
    page: PageNumber = 1,
) -> HTMLResponse:
    window = Window(page, _ITEMS_PER_PAGE)
    layer, view = gates.of_qualification(context, id, gate, transition, window)
    check_page(page, view.items.pages)
    return render(request, "gate.html", layer=layer, view=view, transition=transition)


@router.get("/qualifications/{id}/logs/{digest}")
def log_page(
    request: Request,
    context: AppContext,
    id: QualificationId,
    digest: str,
    of: Annotated[str, Query(max_length=300)] = "",
    page: Annotated[int | None, Query(ge=1, le=LARGEST)] = None,
) -> HTMLResponse:
    layer, part = qualifications.by_id(context, id), logs.part(context, id, digest, page)
    return render(request, "log.html", layer=layer, part=part, digest=digest, of=of)
