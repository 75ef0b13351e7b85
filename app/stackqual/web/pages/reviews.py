"""A pull's findings and decisions pages, and their forms.

A form that is refused is shown again with its error and with what the user typed.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import ValidationError

from stackqual.core.errors import NotFoundError, NotYoursError, StackqualError
from stackqual.core.reviews import (
    LONGEST_TITLE,
    ApprovalRequest,
    DecisionKind,
    OwnPolicyRequest,
    WaiverRequest,
    may_close,
    person_of,
    same_person,
)
from stackqual.core.roles import ANONYMOUS, Role
from stackqual.db.lookup import find_pull
from stackqual.db.paging import Window
from stackqual.qualifications.layers import layer_or_placeholder
from stackqual.reviews import decisions, findings
from stackqual.reviews.decisions import current_qualification, read_decisions
from stackqual.stacks.policies import policy_of
from stackqual.web.access import CallerAccess, Form, Maintainer, Readable, Reviewer, SignedIn
from stackqual.web.api.reviews import FindingInPath, PatternRequest, draft_of
from stackqual.web.errors import status_of
from stackqual.web.pages import links
from stackqual.web.pages.rendering import check_page, render
from stackqual.web.parameters import AppContext, Number, OptionalNumber, PageNumber, ShortText

_PULL = "/{owner}/{name}/pull/{number}"
findings_router = APIRouter(prefix=f"{_PULL}/findings", include_in_schema=False)
decisions_router = APIRouter(prefix=f"{_PULL}/decisions", include_in_schema=False)

_REVIEWS_PER_PAGE, _STEPS_PER_PAGE = 10, 30


@dataclass
class _PullVisit:
    """One request for a page or form of a pull. FastAPI fills in the fields as dependencies."""

    request: Request
    context: AppContext
    access: CallerAccess
    repository: Readable
    number: Number
    form: Form

    def typed(self, field: str) -> str:
        return self.form.get(field, "")

    @property
    def pull(self) -> tuple[str, int]:
        return self.repository.name, self.number

    @property
    def pull_name(self) -> str:
        return f"{self.repository.name}#{self.number}"

    @property
    def may_review(self) -> bool:
        return not self.repository.local and self.access.has(Role.REVIEWER, self.repository)

    @property
    def may_maintain(self) -> bool:
        return self.access.has(Role.MAINTAINER, self.repository)


class _FindingsVisit(_PullVisit):
    def show(self, template: str, error: StackqualError | None, **values: object) -> HTMLResponse:
        status = 403 if isinstance(error, NotYoursError) else 400 if error else 200
        values |= {"may_review": self.may_review, "error": error and str(error)}
        return render(self.request, template, status=status, headers=None, **values)


_Findings = Annotated[_FindingsVisit, Depends()]


@findings_router.get("")
def findings_page(
    visit: _Findings,
    state: findings.FindingFilter = "all",
    page: PageNumber = 1,
    reviews: PageNumber = 1,
) -> HTMLResponse:
    frame = findings.findings_overview(visit.context, *visit.pull)
    found = findings.list_findings(visit.context, *visit.pull, Window(page), state)
    submitted = findings.list_reviews(
        visit.context, *visit.pull, Window(reviews, _REVIEWS_PER_PAGE)
    )
    check_page(page, found.pages)
    check_page(reviews, submitted.pages)
    values = {"findings": found, "state": state, "reviews": submitted}
    return visit.show("findings.html", None, frame=frame, layer=frame.layer, **values)


@findings_router.get("/new")
def new_finding_page(
    visit: _Findings,
    head: str = "",
    file: str = "",
    line: str = "",
    qualification: OptionalNumber = None,
    gate: ShortText = "",
    pattern: ShortText = "",
) -> HTMLResponse:
    typed = {"head": head, "file": file, "line": line}
    if qualification:
        about = PatternRequest(qualification=qualification, gate=gate, id=pattern)
        typed |= draft_of(visit.request, visit.access, *visit.pull, about)._asdict()
    return _new_finding_page(visit, typed)


@findings_router.post("")
def raise_finding_form(visit: _Findings, by: Reviewer) -> Response:
    fields = {field: visit.typed(field) for field in ("severity", "title", "body", "head", "file")}
    try:
        line = _line_number(visit.typed("line"))
        if visit.typed("line").strip() and line is None:
            raise StackqualError("Give the line as a number, or leave it out.")
        repo, number = visit.pull
        raised = findings.raise_finding(visit.context, repo, number, by, **fields, line=line)
    except StackqualError as error:
        return _new_finding_page(visit, visit.form, error)
    return RedirectResponse(links.finding(visit.pull_name, raised), 303)


@findings_router.get("/{finding}")
def finding_page(visit: _Findings, address: FindingInPath, page: PageNumber = 1) -> HTMLResponse:
    return _finding_page(visit, address, page)


@findings_router.post("/{finding}/replies")
def reply_to_finding_form(visit: _Findings, address: FindingInPath, caller: SignedIn) -> Response:
    return _submit_step(visit, address, "reply", findings.reply, caller.actor, visit.typed("body"))


@findings_router.post("/{finding}/repair")
def repair_finding_form(visit: _Findings, address: FindingInPath, caller: SignedIn) -> Response:
    fields = {field: visit.typed(field) for field in ("commit", "test", "gate", "body")}
    action, is_reviewer = findings.mark_repaired, visit.may_review
    return _submit_step(
        visit, address, "repair", action, caller.actor, is_reviewer=is_reviewer, **fields
    )


@findings_router.post("/{finding}/resolve")
def resolve_finding_form(visit: _Findings, address: FindingInPath, by: Reviewer) -> Response:
    return _submit_step(visit, address, "reply", findings.resolve, by, visit.typed("body"))


@findings_router.post("/{finding}/reopen")
def reopen_finding_form(visit: _Findings, address: FindingInPath, by: Reviewer) -> Response:
    return _submit_step(visit, address, "reply", findings.reopen, by, visit.typed("body"))


@findings_router.post("/{finding}/accept")
def accept_finding_form(visit: _Findings, address: FindingInPath, by: Reviewer) -> Response:
    fields = visit.typed("body"), visit.typed("link")
    return _submit_step(visit, address, "accept", findings.accept, by, *fields)


def _submit_step(
    visit: _FindingsVisit,
    address: findings.FindingAddress,
    form: str,
    action: Callable[..., None],
    *arguments: str,
    **keywords: object,
) -> Response:
    """Applies ``action`` to a finding, and redirects to the end of the finding's history."""
    try:
        action(visit.context, address, *arguments, **keywords)
    except StackqualError as error:
        return _finding_page(visit, address, 1, form, error)
    last = findings.history(visit.context, *address, Window(1, _STEPS_PER_PAGE)).pages
    url = links.finding(visit.pull_name, address[2])
    return RedirectResponse(f"{url}{f'?page={last}' * (last > 1)}#latest", 303)


def _finding_page(
    visit: _FindingsVisit,
    address: findings.FindingAddress,
    page: int,
    refused: str | None = None,
    error: StackqualError | None = None,
) -> HTMLResponse:
    context, caller = visit.context, visit.access.caller
    frame, found = (
        findings.findings_overview(context, *visit.pull),
        findings.get_finding(context, *address),
    )
    history = findings.history(context, *address, Window(page, _STEPS_PER_PAGE))
    check_page(page, history.pages)
    pull, at = frame.layer.pull, found.now
    now = at and findings.code_excerpt(context, *visit.pull, pull.head, at.file, at.line)
    then = findings.code_excerpt(context, *visit.pull, found.head, found.file, found.line)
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


def _new_finding_page(
    visit: _FindingsVisit, typed: dict[str, str], error: StackqualError | None = None
) -> HTMLResponse:
    frame = findings.findings_overview(visit.context, *visit.pull)
    start = typed.get("head", "").lower() or frame.layer.pull.head
    revision = next((head for head in frame.revisions if head.startswith(start)), None)
    if revision is None and error is None:
        raise NotFoundError(f"{start[:40]} is not a revision of {frame.layer.pull.name}.")
    file, line = typed.get("file"), _line_number(typed.get("line", ""))
    return visit.show(
        "new_finding.html",
        error,
        frame=frame,
        layer=frame.layer,
        typed=typed,
        revision=revision or frame.layer.pull.head,
        excerpt=findings.code_excerpt(visit.context, *visit.pull, revision or "", file, line),
        longest_title=LONGEST_TITLE,
    )


def _line_number(typed: str) -> int | None:
    return int(typed) if re.fullmatch(r"[0-9]{1,9}", typed.strip()) else None


class _DecisionsVisit(_PullVisit):
    def fields(self, *names: str) -> dict[str, str | None]:
        """Returns the named form fields, with the head and the change that the user has read."""
        given = {name: self.typed(name) for name in ("head", *names)}
        return {**given, "change": self.form.get("change")}

    def show(
        self, page: int = 1, refused: str = "", error: str = "", status: int = 200
    ) -> Response:
        with self.context.database.read() as session:
            row = find_pull(session, *self.pull)
            layer, judged = layer_or_placeholder(session, row), current_qualification(session, row)
            listed = read_decisions(session, row, Window(page, 100))
        check_page(page, listed.pages)
        policy = policy_of(judged.inputs.policy) if judged else None
        gates = policy.gates if policy else {}
        return render(
            self.request,
            "decisions.html",
            status=status,
            layer=layer,
            decisions=listed,
            stack=judged.inputs.stack if judged else None,
            gates={name: gate.waives_items for name, gate in gates.items()},
            me=self.access.caller.actor,
            is_author=person_of(self.access.caller.actor) == person_of(layer.pull.author),
            may_review=self.may_review,
            may_maintain=self.may_maintain,
            refused=refused,
            error=error,
            typed=self.form,
        )

    def submit(self, name: str, action: Callable[[], object]) -> Response:
        """Runs the action of the form ``name``, and shows the form again if it is refused."""
        try:
            action()
        except NotFoundError:
            raise
        except ValidationError as error:
            first = error.errors()[0]
            why = f"{first['loc'][0]}: {first['msg'].removeprefix('Value error, ')}."
            return self.show(1, name, why[0].upper() + why[1:], 400)
        except StackqualError as error:
            return self.show(1, name, str(error), status_of(error))
        return RedirectResponse(f"/{self.repository.name}/pull/{self.number}/decisions", 303)


_Decisions = Annotated[_DecisionsVisit, Depends()]


@decisions_router.get("")
def decisions_page(visit: _Decisions, page: PageNumber = 1) -> Response:
    return visit.show(page)


@decisions_router.post("/approvals")
def approve_change_form(visit: _Decisions, by: Reviewer) -> Response:
    def approve() -> None:
        body = ApprovalRequest.model_validate(visit.fields("reason"))
        decisions.approve_change(visit.context, *visit.pull, body, by)

    return visit.submit("approve", approve)


@decisions_router.post("/waivers")
def waive_form(visit: _Decisions, by: Maintainer) -> Response:
    def waive() -> None:
        lines = visit.typed("items").split("\n")
        items = [line.strip() for line in lines if line.strip()]
        body = WaiverRequest.model_validate({**visit.fields("gate", "reason"), "items": items})
        decisions.waive(visit.context, *visit.pull, body, by)

    return visit.submit("waive", waive)


@decisions_router.post("/own-policy")
def allow_own_policy_form(visit: _Decisions, by: Maintainer) -> Response:
    def allow() -> None:
        body = OwnPolicyRequest.model_validate(visit.fields("reason"))
        decisions.allow_own_policy(visit.context, *visit.pull, body, by)

    return visit.submit("allow", allow)


@decisions_router.post("/{kind}/{id}/withdraw")
def withdraw_decision_form(
    visit: _Decisions, kind: DecisionKind, id: Number, by: Reviewer
) -> Response:
    def withdraw() -> None:
        decisions.withdraw(visit.context, *visit.pull, kind, id, by, maintains=visit.may_maintain)

    return visit.submit("withdraw", withdraw)
