"""Findings and their replies."""

from typing import Annotated

from fastapi import Depends
from pydantic import Field

from stackqual.domain.findings import LONGEST_TITLE, Severity
from stackqual.domain.reviews import Review
from stackqual.domain.roles import Role
from stackqual.services.reviews import findings
from stackqual.services.reviews.findings import LONGEST_BODY, LONGEST_NAME
from stackqual.services.views import findings as views
from stackqual.services.views.findings import Finding, FindingStep
from stackqual.services.views.paging import Page
from stackqual.web.access import Asking, Readable, RepoName, Reviewer, SignedIn
from stackqual.web.api import PULL, RequestBody, api_router
from stackqual.web.parameters import LARGEST, AppContext, Number, Paging

router = api_router("findings", PULL)

Markdown = Annotated[str, Field(max_length=LONGEST_BODY)]
Name = Annotated[str, Field(max_length=LONGEST_NAME)]


async def _which(repo: RepoName, number: Number, finding: Number) -> findings.Which:
    return repo, number, finding


Which = Annotated[findings.Which, Depends(_which)]


class FindingRequest(RequestBody):
    severity: Severity
    title: str = Field(max_length=LONGEST_TITLE)
    body: Markdown = ""
    head: str | None = Field(None, max_length=40)
    """The head that you have read. The present one if it is left out."""
    file: Name | None = None
    line: int | None = Field(None, ge=1, le=LARGEST)


class ReplyRequest(RequestBody):
    body: Markdown


class StepRequest(RequestBody):
    body: Markdown = ""


class RepairRequest(StepRequest):
    commit: str = Field(max_length=40)
    """One of the pull's revisions or own commits."""
    test: Name | None = None
    """A test, an item or a command gate that fails without the repair."""
    gate: Name | None = None


class AcceptRequest(RequestBody):
    body: Markdown
    """Why it is accepted."""
    link: Name
    """Where the limit is tracked."""


@router.get("/findings")
def list_findings(
    context: AppContext, repo: RepoName, number: Number, window: Paging, state: views.Which = "all"
) -> Page[Finding]:
    """The open ones first, and of those the gravest."""
    return views.on_pull(context, repo, number, window, state)


@router.post("/findings", status_code=201)
def raise_finding(
    context: AppContext, repo: RepoName, number: Number, by: Reviewer, body: FindingRequest
) -> Finding:
    """A P0 or P1 keeps the pull from passing until a reviewer closes it."""
    raised = findings.raise_finding(context, repo, number, by, **body.model_dump())
    return views.one(context, repo, number, raised)


@router.get("/findings/{finding}")
def get_finding(context: AppContext, which: Which) -> Finding:
    """With its place in the present head, and whether its repair is verified."""
    return views.one(context, *which)


@router.get("/findings/{finding}/history")
def list_finding_history(context: AppContext, which: Which, window: Paging) -> Page[FindingStep]:
    """Its replies and every other step, oldest first."""
    return views.history(context, *which, window)


@router.post("/findings/{finding}/replies", status_code=201)
def reply_to_finding(
    context: AppContext, which: Which, caller: SignedIn, body: ReplyRequest
) -> Finding:
    """For anyone who is known and can read the repository, but a lab."""
    findings.reply(context, which, caller.actor, body.body)
    return views.one(context, *which)


@router.post("/findings/{finding}/repair")
def repair_finding(
    context: AppContext,
    which: Which,
    caller: SignedIn,
    access: Asking,
    repository: Readable,
    body: RepairRequest,
) -> Finding:
    """For the pull's author or a reviewer. It blocks until a reviewer resolves it."""
    is_reviewer = access.has(Role.REVIEWER, repository)
    findings.mark_repaired(
        context, which, caller.actor, is_reviewer=is_reviewer, **body.model_dump()
    )
    return views.one(context, *which)


@router.post("/findings/{finding}/resolve")
def resolve_finding(
    context: AppContext, which: Which, by: Reviewer, body: StepRequest | None = None
) -> Finding:
    """Refused to the pull's author, unless they raised it."""
    findings.resolve(context, which, by, body.body if body else "")
    return views.one(context, *which)


@router.post("/findings/{finding}/accept")
def accept_finding(context: AppContext, which: Which, by: Reviewer, body: AcceptRequest) -> Finding:
    """Close it as a known limit. Refused to the pull's author, unless they raised it."""
    findings.accept(context, which, by, body.body, body.link)
    return views.one(context, *which)


@router.post("/findings/{finding}/reopen")
def reopen_finding(
    context: AppContext, which: Which, by: Reviewer, body: StepRequest | None = None
) -> Finding:
    """A closed finding, or one whose repair does not convince."""
    findings.reopen(context, which, by, body.body if body else "")
    return views.one(context, *which)


@router.get("/reviews")
def list_reviews(
    context: AppContext, repo: RepoName, number: Number, window: Paging
) -> Page[Review]:
    """Those submitted on GitHub, by anybody, newest first."""
    return views.reviews(context, repo, number, window)
