"""References, comparisons with them, and their forms."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from stackqual.domain.errors import StackqualError
from stackqual.domain.roles import Role
from stackqual.services.reviews import references
from stackqual.services.security.access import Access
from stackqual.services.views import qualifications
from stackqual.services.views import references as views
from stackqual.services.views.paging import Window
from stackqual.store.tables import RepositoryRow
from stackqual.web.access import (
    AskedQualification,
    Asking,
    Form,
    Maintainer,
    OptionalQualification,
    Readable,
    RepoName,
)
from stackqual.web.dashboard import links
from stackqual.web.dashboard.rendering import check_page, render
from stackqual.web.parameters import AppContext, Number, PageNumber

router = APIRouter(prefix="/{owner}/{name}", include_in_schema=False)


@router.get("/references")
def references_page(
    request: Request,
    context: AppContext,
    access: Asking,
    repository: Readable,
    qualification: OptionalQualification,
    page: PageNumber = 1,
) -> HTMLResponse:
    """With a qualification, each reference leads to their comparison. Both lists share a pager."""
    repo = repository.name
    frozen, marked = (of(context, repo, Window(page)) for of in (views.every, views.snapshots))
    longer = frozen if frozen.pages >= marked.pages else marked
    check_page(page, longer.pages)
    may_maintain = access.has(Role.MAINTAINER, repository)
    return render(
        request,
        "references/list.html",
        repo=repo,
        references=frozen,
        snapshots=marked,
        paged=longer,
        chosen=qualifications.by_id(context, qualification) if qualification else None,
        may_maintain=may_maintain,
        choices=views.choices(context, repo) if may_maintain else {},
    )


@router.get("/references/new")
def new_reference_page(
    request: Request, access: Asking, repository: Readable, qualification: AskedQualification
) -> HTMLResponse:
    return _forms(request, access, repository, qualification, {}, {})


@router.post("/references/new")
def freeze_form(
    request: Request,
    access: Asking,
    repository: Readable,
    by: Maintainer,
    qualification: AskedQualification,
    form: Form,
) -> Response:
    repo, name = repository.name, form.get("name", "").strip()
    try:
        references.freeze(access.context, repo, name, qualification, form.get("note", ""), by)
    except StackqualError as error:
        return _forms(request, access, repository, qualification, form, {"freeze": str(error)})
    return RedirectResponse(f"{links.references(repo)}/{name}", 303)


@router.get("/references/{reference}")
def reference_page(
    request: Request,
    context: AppContext,
    repo: RepoName,
    reference: str,
    qualification: OptionalQualification,
    gate: Annotated[str | None, Query(max_length=64)] = None,
    page: PageNumber = 1,
) -> HTMLResponse:
    choices = views.choices(context, repo)
    if qualification is None:
        found = views.named(context, repo, reference)
        return render(request, "references/one.html", repo=repo, reference=found, choices=choices)
    compared = views.compare(context, repo, reference, qualification, gate, Window(page))
    check_page(page, compared.differences.pages)
    return render(
        request, "references/compare.html", repo=repo, compared=compared, gate=gate, choices=choices
    )


@router.post("/pull/{number}/snapshot")
def mark_snapshot_form(
    request: Request,
    access: Asking,
    repository: Readable,
    number: Number,
    by: Maintainer,
    qualification: OptionalQualification,
    form: Form,
) -> Response:
    repo = repository.name
    try:
        references.mark_snapshot(access.context, repo, number, form.get("reason", ""), by)
    except StackqualError as error:
        if qualification is None:
            raise
        return _forms(request, access, repository, qualification, form, {"snapshot": str(error)})
    return RedirectResponse(f"/{repo}/pull/{number}", 303)


@router.post("/pull/{number}/snapshot/unmark")
def unmark_snapshot_form(
    context: AppContext, repo: RepoName, number: Number, by: Maintainer
) -> RedirectResponse:
    references.unmark_snapshot(context, repo, number, by)
    return RedirectResponse(f"/{repo}/pull/{number}", 303)


def _forms(
    request: Request,
    access: Access,
    repository: RepositoryRow,
    qualification: int,
    typed: dict[str, str],
    errors: dict[str, str],
) -> HTMLResponse:
    chosen = qualifications.by_id(access.context, qualification)
    return render(
        request,
        "references/new.html",
        status=400 if errors else 200,
        repo=repository.name,
        chosen=chosen,
        obstacle=references.why_not_frozen(chosen.document.state, chosen.document),
        snapshot=views.snapshot_at(access.context, qualification),
        may_maintain=access.has(Role.MAINTAINER, repository),
        typed=typed,
        errors=errors,
    )
