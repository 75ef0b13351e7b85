"""The pages that list and compare references, and the forms for references and snapshots."""

from dataclasses import dataclass
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from stackqual.admin.access import Access
from stackqual.core.changes import ChangedItem, Pattern
from stackqual.core.errors import StackqualError
from stackqual.core.remake import Subject
from stackqual.core.roles import Role
from stackqual.db.paging import Window
from stackqual.db.tables import RepositoryRow
from stackqual.qualifications import layers
from stackqual.qualifications.outputs import DiffChoice
from stackqual.reviews import references
from stackqual.web.access import (
    CallerAccess,
    Form,
    Maintainer,
    OptionalQualification,
    QueriedQualification,
    Readable,
    RepoName,
)
from stackqual.web.pages import links
from stackqual.web.pages.changes import ChangeLinks
from stackqual.web.pages.rendering import check_page, render
from stackqual.web.parameters import (
    AppContext,
    FunctionName,
    Number,
    PageNumber,
    ReferenceItem,
    ShortText,
)

router = APIRouter(prefix="/{owner}/{name}", include_in_schema=False)


@dataclass(frozen=True)
class ReferenceLinks(ChangeLinks):
    """The links of the comparison of one gate with a reference."""

    repo: str
    id: int
    subject: Subject

    def item(self, one: ChangedItem, function: str = "") -> str:
        subject = self.subject.model_copy(update={"item": one.item, "cell": one.cell})
        return links.beside_reference(self.repo, self.id, subject, function=function)

    def functions(self, pattern: Pattern | None = None) -> str:
        id = pattern and pattern.id
        return links.beside_reference(self.repo, self.id, self.subject, "/functions", pattern=id)

    def items(self, transition: str | None = None) -> str:
        query = urlencode({"qualification": self.id, "gate": self.subject.gate})
        return f"{links.references(self.repo)}/{self.subject.reference}?{query}#items"


@router.get("/references")
def references_page(
    request: Request,
    context: AppContext,
    access: CallerAccess,
    repository: Readable,
    qualification: OptionalQualification,
    page: PageNumber = 1,
) -> HTMLResponse:
    """Lists references and snapshots under one pager.

    If the query names a qualification, each reference links to a comparison with it.
    """
    repo = repository.name
    frozen = references.list_references(context, repo, Window(page))
    marked = references.list_snapshots(context, repo, Window(page))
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
        chosen=layers.layer_by_id(context, qualification) if qualification else None,
        may_maintain=may_maintain,
        choices=references.recent_qualifications(context, repo) if may_maintain else {},
    )


@router.get("/references/new")
def new_reference_page(
    request: Request,
    access: CallerAccess,
    repository: Readable,
    qualification: QueriedQualification,
) -> HTMLResponse:
    return _new_reference_page(request, access, repository, qualification, {}, {})


@router.post("/references/new")
def freeze_form(
    request: Request,
    access: CallerAccess,
    repository: Readable,
    by: Maintainer,
    qualification: QueriedQualification,
    form: Form,
) -> Response:
    repo, name = repository.name, form.get("name", "").strip()
    try:
        references.freeze_reference(
            access.context, repo, name, qualification, form.get("note", ""), by
        )
    except StackqualError as error:
        return _new_reference_page(
            request, access, repository, qualification, form, {"freeze": str(error)}
        )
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
    choices = references.recent_qualifications(context, repo)
    if qualification is None:
        found = references.get_reference(context, repo, reference)
        return render(request, "references/one.html", repo=repo, reference=found, choices=choices)
    compared = references.compare(context, repo, reference, qualification, gate, Window(page))
    check_page(page, compared.differences.pages)
    return render(
        request, "references/compare.html", repo=repo, compared=compared, gate=gate, choices=choices
    )


@router.get("/references/{reference}/gates/{gate}")
def gate_beside_reference_page(
    request: Request,
    context: AppContext,
    repo: RepoName,
    reference: str,
    gate: str,
    qualification: QueriedQualification,
) -> HTMLResponse:
    subject = Subject(gate=gate, reference=reference)
    found = references.compare_gate(context, qualification, subject, with_items=False)
    return render(
        request,
        "references/changes.html",
        repo=repo,
        layer=layers.layer_by_id(context, qualification),
        found=found,
        to=ReferenceLinks(repo, qualification, found.availability.subject),
    )


@router.get("/references/{reference}/gates/{gate}/functions")
def functions_beside_reference_page(
    request: Request,
    context: AppContext,
    repo: RepoName,
    reference: str,
    gate: str,
    qualification: QueriedQualification,
    pattern: ShortText = "",
    page: PageNumber = 1,
) -> HTMLResponse:
    subject = Subject(gate=gate, reference=reference)
    found = references.compare_gate(context, qualification, subject, with_items=False)
    listed = references.changed_functions(
        context, qualification, subject, pattern or None, Window(page)
    )
    check_page(page, listed.pages)
    return render(
        request,
        "references/functions.html",
        repo=repo,
        layer=layers.layer_by_id(context, qualification),
        pattern=found.changes.pattern(pattern) if found.changes and pattern else None,
        listed=listed,
        to=ReferenceLinks(repo, qualification, found.availability.subject),
    )


@router.get("/references/{reference}/gates/{gate}/item")
def item_beside_reference_page(
    request: Request,
    context: AppContext,
    repo: RepoName,
    subject: ReferenceItem,
    qualification: QueriedQualification,
    function: FunctionName = "",
    page: PageNumber = 1,
) -> HTMLResponse:
    found = references.compare_item(context, qualification, subject, DiffChoice(function, page))
    layer = layers.layer_by_id(context, qualification)
    return render(request, "references/item.html", repo=repo, layer=layer, found=found)


@router.post("/pull/{number}/snapshot")
def mark_snapshot_form(
    request: Request,
    access: CallerAccess,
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
        return _new_reference_page(
            request, access, repository, qualification, form, {"snapshot": str(error)}
        )
    return RedirectResponse(f"/{repo}/pull/{number}", 303)


@router.post("/pull/{number}/snapshot/unmark")
def unmark_snapshot_form(
    context: AppContext, repo: RepoName, number: Number, by: Maintainer
) -> RedirectResponse:
    references.unmark_snapshot(context, repo, number, by)
    return RedirectResponse(f"/{repo}/pull/{number}", 303)


def _new_reference_page(
    request: Request,
    access: Access,
    repository: RepositoryRow,
    qualification: int,
    typed: dict[str, str],
    errors: dict[str, str],
) -> HTMLResponse:
    """Renders the freeze and snapshot forms, with the input and error of a refused submission."""
    chosen = layers.layer_by_id(access.context, qualification)
    return render(
        request,
        "references/new.html",
        status=400 if errors else 200,
        repo=repository.name,
        chosen=chosen,
        obstacle=references.why_not_frozen(chosen.document.state, chosen.document),
        snapshot=references.snapshot_at(access.context, qualification),
        may_maintain=access.has(Role.MAINTAINER, repository),
        typed=typed,
        errors=errors,
    )
