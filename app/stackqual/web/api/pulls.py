"""Pulls: where each stands, and requests to qualify one again."""

from dataclasses import replace
from typing import Annotated

from fastapi import Depends, Query, Request, Response
from pydantic import Field, StringConstraints
from starlette.concurrency import run_in_threadpool

from stackqual.domain.document import Qualification
from stackqual.domain.facts import Rerun
from stackqual.services.judging.awaited import Awaited, PresentQualification, present
from stackqual.services.judging.reruns import request_rerun
from stackqual.services.judging.status import in_one_read
from stackqual.services.security import approvals
from stackqual.services.security.closed_code import repositories_used
from stackqual.services.views import history, qualifications, repositories
from stackqual.services.views.inbox import PullFilter
from stackqual.services.views.paging import Page
from stackqual.web.access import Credentials, RepoName, Reviewer, identify
from stackqual.web.api import REPO, RequestBody, api_router
from stackqual.web.catching_up import catch_up
from stackqual.web.parameters import AppContext, Number, Paging, PlainContext
from stackqual.web.waiting import Waiters

router = api_router("pulls", f"{REPO}/pulls")

Wait = Annotated[
    float, Query(ge=0, le=300, description="Seconds to wait, at most, for `stack_verdict`.")
]
Head = Annotated[
    str | None,
    Query(pattern="^[0-9a-fA-F]{7,64}$", description="Answer 409 unless this is the pull's head."),
]


class RerunRequest(RequestBody):
    gates: tuple[Annotated[str, StringConstraints(max_length=64)], ...] = Field((), max_length=200)
    """These start even if they are manual. With none, every gate that starts by itself."""


class RunApprovalRequest(RequestBody):
    head: str = Field(max_length=100)
    """The full id of the commit that you have read."""


@router.get("")
def list_pulls(
    context: AppContext, repo: RepoName, window: Paging, wanted: Annotated[PullFilter, Depends()]
) -> Page[repositories.PullSummary]:
    """Those most recently heard of come first."""
    return repositories.pulls(context, repo, wanted, window)


@router.get("/{number}/qualification", response_model=PresentQualification)
async def get_pull_qualification(
    request: Request,
    context: PlainContext,
    credentials: Credentials,
    owner: str,
    name: str,
    number: Number,
    wait: Wait = 0,
    head: Head = None,
) -> Response | PresentQualification:
    """The pull's qualification at its present head. After a wait it may still be unfinished."""
    # Scripts poll this. Access is checked here, as each dependency would take a thread's turn.
    wanted = Awaited(f"{owner}/{name}", number, head and head.lower())

    def at_once() -> Response | None:
        access = identify(request, context, credentials, {})
        found = in_one_read(context, wanted)
        if found is None or not access.can_read(found[0]):
            return None
        if repositories_used(found[1]):  # They may have closed since.
            return None
        return Response(found[1].model_dump_json(), media_type="application/json")

    def readable() -> Awaited:
        repository = identify(request, context, credentials, {}).repository(wanted.repo)
        return replace(wanted, repo=repository.name)

    if not wait and (answer := await run_in_threadpool(at_once)):
        return answer
    await catch_up(context)
    wanted = await run_in_threadpool(readable)
    if not wait:
        return await run_in_threadpool(present, context, wanted)
    waiters: Waiters = request.app.state.waiters
    try:
        return await waiters.verdict(request, context, wanted, wait)
    finally:  # Meanwhile the repository may have closed, or the token or the session ended.
        await run_in_threadpool(readable)


@router.get("/{number}/qualifications")
def list_pull_qualifications(
    context: AppContext, repo: RepoName, number: Number, window: Paging
) -> Page[history.QualificationEntry]:
    """Newest first."""
    return history.of_pull(context, repo, number, window)


@router.post("/{number}/rerun", status_code=202)
def rerun(
    context: AppContext,
    repo: RepoName,
    number: Number,
    by: Reviewer,
    body: RerunRequest | None = None,
) -> Qualification:
    """Give gates one more attempt. Earlier attempts still count."""
    gates = body.gates if body else ()
    request_rerun(context, repo, number, Rerun(gates=gates, everything=not gates), by)
    return qualifications.of_pull(context, repo, number)


@router.post("/{number}/requalify", status_code=202)
def requalify(context: AppContext, repo: RepoName, number: Number, by: Reviewer) -> Qualification:
    """Qualify on the target and policy as they are now, reusing the evidence that still holds."""
    request_rerun(context, repo, number, Rerun(), by)
    return qualifications.of_pull(context, repo, number)


@router.post("/{number}/probe", status_code=202)
def probe(context: AppContext, repo: RepoName, number: Number, by: Reviewer) -> Qualification:
    """Search all open pulls for what the build lacks, or else find what it can do without."""
    request_rerun(context, repo, number, Rerun(probe=True), by)
    return qualifications.of_pull(context, repo, number)


@router.post("/{number}/run-approvals", status_code=202)
def approve_run(
    context: AppContext, repo: RepoName, number: Number, by: Reviewer, body: RunApprovalRequest
) -> Qualification:
    """Let exactly this head of an outsider's pull run. Refused if it is no longer the head."""
    approvals.approve(context, repo, number, body.head, by)
    return qualifications.of_pull(context, repo, number)
