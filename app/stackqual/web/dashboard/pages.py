"""The dashboard's routes."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse

from stackqual.domain.errors import NotFoundError
from stackqual.domain.transitions import Transition
from stackqual.services.views import gates, logs, qualifications
from stackqual.services.views.overview import overview
from stackqual.services.views.paging import Window
from stackqual.web.dashboard.rendering import render
from stackqual.web.parameters import LARGEST, AppContext, Number, PageNumber, RepoName

router = APIRouter(include_in_schema=False)

_HISTORY_PER_PAGE = 10
_ITEMS_PER_PAGE = 50


@router.get("/")
def overview_page(
    request: Request, context: AppContext, repo: str | None = None, page: PageNumber = 1
) -> HTMLResponse:
    found = overview(context, repo, page)
    _check_page(page, found.pages)
    return render(request, "overview.html", overview=found, repo=repo)


@router.get("/qualifications/{id}")
def qualification_page(
    request: Request, context: AppContext, id: Number, page: PageNumber = 1
) -> HTMLResponse:
    details = qualifications.details_by_id(context, id, Window(page, _HISTORY_PER_PAGE))
    _check_page(page, details.history.pages)
    return render(request, "qualification.html", details=details)


@router.get("/qualifications/{id}/gates/{gate}")
def gate_page(
    request: Request,
    context: AppContext,
    id: Number,
    gate: str,
    transition: Transition | None = None,
    page: PageNumber = 1,
) -> HTMLResponse:
    window = Window(page, _ITEMS_PER_PAGE)
    layer, view = gates.of_qualification(context, id, gate, transition, window)
    _check_page(page, view.items.pages)
    return render(request, "gate.html", layer=layer, view=view, transition=transition)


@router.get("/qualifications/{id}/logs/{digest}")
def log_page(
    request: Request,
    context: AppContext,
    id: Number,
    digest: str,
    of: Annotated[str, Query(max_length=300)] = "",
    page: Annotated[int | None, Query(ge=1, le=LARGEST)] = None,
) -> HTMLResponse:
    layer, part = qualifications.by_id(context, id), logs.part(context, digest, page)
    return render(request, "log.html", layer=layer, part=part, digest=digest, of=of)


@router.get("/{owner}/{name}/pull/{number}")
def pull_page(
    request: Request, context: AppContext, repo: RepoName, number: Number, page: PageNumber = 1
) -> HTMLResponse:
    details = qualifications.details_of_pull(context, repo, number, Window(page, _HISTORY_PER_PAGE))
    _check_page(page, details.history.pages)
    return render(request, "qualification.html", details=details)


def _check_page(page: int, pages: int) -> None:
    if page > pages:
        raise NotFoundError(f"There is no page {page:,}; the last is page {pages:,}.")
