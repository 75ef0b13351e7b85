"""A pull's findings, and their forms. A refused form comes back with what was typed."""

import re
from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Depends, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from stackqual.domain.errors import NotFoundError, NotYoursError, StackqualError
from stackqual.domain.findings import LONGEST_TITLE, may_close, same_person
from stackqual.domain.roles import ANONYMOUS
from stackqual.services.reviews import findings
from stackqual.services.views import finding_pages
from stackqual.services.views import findings as views
from stackqual.services.views.paging import Window
from stackqual.web.access import Reviewer, SignedIn
from stackqual.web.api.findings import Which
from stackqual.web.dashboard import links
from stackqual.web.dashboard.rendering import check_page, render
from stackqual.web.dashboard.visit import PullVisit
from stackqual.web.parameters import PageNumber

router = APIRouter(prefix="/{owner}/{name}/pull/{number}/findings", include_in_schema=False)

_REVIEWS_PER_PAGE, _STEPS_PER_PAGE = 10, 30


class _Visit(PullVisit):
    def typed(self, field: str) -> str:
        return self.form.get(field, "")

    def show(self, template: str, error: StackqualError | None, **values: object) -> HTMLResponse:
        status = 403 if isinstance(error, NotYoursError) else 400 if error else 200
        values |= {"may_review": self.may_review, "error": error and str(error)}
        return render(self.request, template, status=status, headers=None, **values)


Visit = Annotated[_Visit, Depends()]


@router.get("")
def findings_page(
    visit: Visit, state: views.Which = "all", page: PageNumber = 1, reviews: PageNumber = 1
) -> HTMLResponse:
    frame = finding_pages.frame(visit.context, *visit.pull)
    found = views.on_pull(visit.context, *visit.pull, Window(page), state)
    said = views.reviews(visit.context, *visit.pull, Window(reviews, _REVIEWS_PER_PAGE))
    check_page(page, found.pages)
    check_page(reviews, said.pages)
    values = {"findings": found, "state": state, "reviews": said}
    return visit.show("findings.html", None, frame=frame, layer=frame.layer, **values)


@router.get("/new")
def new_finding_page(visit: Visit, head: str = "", file: str = "", line: str = "") -> HTMLResponse:
    return _new_page(visit, {"head": head, "file": file, "line": line})


@router.post("")
def raise_finding_form(visit: Visit, by: Reviewer) -> Response:
    said = {field: visit.typed(field) for field in ("severity", "title", "body", "head", "file")}
    try:
        line = _line(visit.typed("line"))
        if visit.typed("line").strip() and line is None:
            raise StackqualError("Give the line as a number, or leave it out.")
        repo, number = visit.pull
        raised = findings.raise_finding(visit.context, repo, number, by, **said, line=line)
    except StackqualError as error:
        return _new_page(visit, visit.form, error)
    return RedirectResponse(links.finding(visit.pull_name, raised), 303)


@router.get("/{finding}")
def finding_page(visit: Visit, which: Which, page: PageNumber = 1) -> HTMLResponse:
    return _finding_page(visit, which, page)


@router.post("/{finding}/replies")
def reply_to_finding_form(visit: Visit, which: Which, caller: SignedIn) -> Response:
    return _step(visit, which, "reply", findings.reply, caller.actor, visit.typed("body"))


@router.post("/{finding}/repair")
def repair_finding_form(visit: Visit, which: Which, caller: SignedIn) -> Response:
    said = {field: visit.typed(field) for field in ("commit", "test", "gate", "body")}
    take, is_reviewer = findings.mark_repaired, visit.may_review
    return _step(visit, which, "repair", take, caller.actor, is_reviewer=is_reviewer, **said)


@router.post("/{finding}/resolve")
def resolve_finding_form(visit: Visit, which: Which, by: Reviewer) -> Response:
    return _step(visit, which, "reply", findings.resolve, by, visit.typed("body"))


@router.post("/{finding}/reopen")
def reopen_finding_form(visit: Visit, which: Which, by: Reviewer) -> Response:
    return _step(visit, which, "reply", findings.reopen, by, visit.typed("body"))


@router.post("/{finding}/accept")
def accept_finding_form(visit: Visit, which: Which, by: Reviewer) -> Response:
    said = visit.typed("body"), visit.typed("link")
    return _step(visit, which, "accept", findings.accept, by, *said)


def _step(
    visit: _Visit,
    which: findings.Which,
    form: str,
    take: Callable[..., None],
    *said: str,
    **named: object,
) -> Response:
    try:
        take(visit.context, which, *said, **named)
    except StackqualError as error:
        return _finding_page(visit, which, 1, form, error)
    last = views.history(visit.context, *which, Window(1, _STEPS_PER_PAGE)).pages
    address = links.finding(visit.pull_name, which[2])
    return RedirectResponse(f"{address}{f'?page={last}' * (last > 1)}#latest", 303)


def _finding_page(
    visit: _Visit,
    which: findings.Which,
    page: int,
    refused: str | None = None,
    error: StackqualError | None = None,
) -> HTMLResponse:
    context, caller = visit.context, visit.access.caller
    frame, found = finding_pages.frame(context, *visit.pull), views.one(context, *which)
    history = views.history(context, *which, Window(page, _STEPS_PER_PAGE))
    check_page(page, history.pages)
    pull, at = frame.layer.pull, found.now
    now = at and finding_pages.excerpt(context, *visit.pull, pull.head, at.file, at.line)
    then = finding_pages.excerpt(context, *visit.pull, found.head, found.file, found.line)
    is_author = caller is not ANONYMOUS and same_person(caller.actor, pull.author)
    return visit.show(
        "finding.html",
        error,
        frame=frame,
        layer=frame.layer,
        finding=found,
        history=history,
        excerpt=now or then,
        may_repair=is_author or visit.may_review,
        may_close=visit.may_review and may_close(caller.actor, found.author, pull.author),
        refused=refused,
        typed=visit.form,
    )


def _new_page(
    visit: _Visit, typed: dict[str, str], error: StackqualError | None = None
) -> HTMLResponse:
    frame = finding_pages.frame(visit.context, *visit.pull)
    start = typed.get("head", "").lower() or frame.layer.pull.head
    revision = next((head for head in frame.revisions if head.startswith(start)), None)
    if revision is None and error is None:
        raise NotFoundError(f"{start[:40]} is not a revision of {frame.layer.pull.name}.")
    file, line = typed.get("file"), _line(typed.get("line", ""))
    return visit.show(
        "new_finding.html",
        error,
        frame=frame,
        layer=frame.layer,
        typed=typed,
        revision=revision or frame.layer.pull.head,
        excerpt=finding_pages.excerpt(visit.context, *visit.pull, revision or "", file, line),
        longest_title=LONGEST_TITLE,
    )


def _line(typed: str) -> int | None:
    return int(typed) if re.fullmatch(r"[0-9]{1,9}", typed.strip()) else None
