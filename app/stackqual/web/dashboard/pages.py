"""The dashboard's routes."""

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from stackqual.domain.roles import Role
from stackqual.services.views import qualifications
from stackqual.services.views.overview import overview
from stackqual.services.views.paging import Window
from stackqual.web.access import Asking, QualificationId, Readable
from stackqual.web.dashboard.rendering import check_page, render
from stackqual.web.parameters import AppContext, Number, PageNumber

router = APIRouter(include_in_schema=False)

_HISTORY_PER_PAGE = 10


@router.get("/")
def overview_page(
    request: Request,
    context: AppContext,
    access: Asking,
    repo: str | None = None,
    page: PageNumber = 1,
) -> HTMLResponse:
    found = overview(context, access.readable(repo), page)
    check_page(page, found.pages)
    return render(request, "overview.html", overview=found, repo=repo)


@router.get("/qualifications/{id}")
def qualification_page(
    request: Request, context: AppContext, access: Asking, id: QualificationId, page: PageNumber = 1
) -> HTMLResponse:
    details = qualifications.details_by_id(context, id, Window(page, _HISTORY_PER_PAGE))
    check_page(page, details.history.pages)
    may_review = access.has(Role.REVIEWER, access.repository_of(id))
    return render(request, "qualification.html", details=details, may_review=may_review)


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
    check_page(page, details.history.pages)
    may_review = access.has(Role.REVIEWER, repository)
    return render(request, "qualification.html", details=details, may_review=may_review)
