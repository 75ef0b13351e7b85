"""The dashboard's routes."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse

from stackqual.domain.errors import NotFoundError
from stackqual.domain.roles import Role
from stackqual.domain.transitions import Transition
from stackqual.services.views import gates, logs, qualifications
from stackqual.services.views.overview import overview
from stackqual.services.views.paging import Window
from stackqual.web.access import Asking, QualificationId, Readable
from stackqual.web.dashboard.rendering import render
from stackqual.web.parameters import LARGEST, AppContext, Number, PageNumber

router = APIRouter(include_in_schema=False)

_HISTORY_PER_PAGE = 10
_ITEMS_PER_PAGE = 50


@router.get("/")
def overview_page(
    request: Request,
    context: AppContext,
    access: Asking,
    repo: str | None = None,
    page: PageNumber = 1,
) -> HTMLResponse:
    found = overview(context, access.readable(repo), page)
    _check_page(page, found.pages)
    return render(request, "overview.html", overview=found, repo=repo)


@router.get("/qualifications/{id}")
def qualification_page(
    request: Request, context: AppContext, access: Asking, id: QualificationId, page: PageNumber = 1
) -> HTMLResponse:
    details = qualifications.details_by_id(context, id, Window(page, _HISTORY_PER_PAGE))
    _check_page(page, details.history.pages)
    may_review = access.has(Role.REVIEWER, access.repository_of(id))
    return render(request, "qualification.html", details=details, may_review=may_review)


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
    _check_page(page, view.items.pages)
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


@router.get("/{owner}/{name}/pull/{number}")
def pull_page(
    request: Request,
    context: AppContext,
    access: Asking,
    repository: Readable,
    number: Number,
    page: PageNumber = 1,
) -> HTMLResponse:
    earlier = Window(page, _HISTORY_PER_PAGE)
    details = qualifications.details_of_pull(context, repository.name, number, earlier)
    _check_page(page, details.history.pages)
    may_review = access.has(Role.REVIEWER, repository)
    return render(request, "qualification.html", details=details, may_review=may_review)


def _check_page(page: int, pages: int) -> None:
    if page > pages:
        raise NotFoundError(f"There is no page {page:,}; the last is page {pages:,}.")
