"""Results that labs post."""

from typing import Annotated, Any

from fastapi import HTTPException, Query, Response

from stackqual.domain.attestations import Attestation, LabResult
from stackqual.domain.roles import Caller
from stackqual.domain.wording import listed
from stackqual.services.context import Context
from stackqual.services.reviews import attestations
from stackqual.services.views.paging import Page
from stackqual.web.access import Asking, Lab, RepoName
from stackqual.web.api import REPO, api_router
from stackqual.web.parameters import AppContext, Number, Paging

router = api_router("attestations", REPO)

_RETRY: dict[int | str, dict[str, Any]] = {
    200: {"model": Attestation, "description": "A retry, which counts only once."}
}


@router.get("/attestations/awaited")
def list_awaited(
    context: AppContext,
    access: Asking,
    repo: RepoName,
    window: Paging,
    gate: Annotated[str | None, Query(max_length=64)] = None,
) -> Page[attestations.Awaited]:
    """The candidates that wait for a lab, oldest first. By default, for the token's gates."""
    return attestations.awaited(context, repo, [gate] if gate else access.caller.gates, window)


@router.get("/pulls/{number}/attestations")
def list_attestations(
    context: AppContext, repo: RepoName, number: Number, window: Paging
) -> Page[Attestation]:
    """For every candidate that the pull has had, newest first."""
    return attestations.of_pull(context, repo, number, window)


@router.post("/pulls/{number}/attestations", status_code=201, responses=_RETRY)
def attest(
    context: AppContext, repo: RepoName, number: Number, lab: Lab, body: LabResult, sent: Response
) -> Attestation:
    """Report on the pull's present candidate. Every result counts, and none can be withdrawn."""
    return _attest(context, repo, number, lab, body, sent)


@router.post("/merge-groups/attestations", status_code=201, responses=_RETRY)
def attest_merge_group(
    context: AppContext, repo: RepoName, lab: Lab, body: LabResult, sent: Response
) -> Attestation:
    """Report on the open merge group whose head is the commit."""
    return _attest(context, repo, None, lab, body, sent)


def _attest(
    context: Context, repo: str, number: int | None, lab: Caller, body: LabResult, sent: Response
) -> Attestation:
    if body.gate not in lab.gates:
        raise HTTPException(403, f"{lab.actor} posts for {listed(lab.gates)}, not {body.gate!r}.")
    attestation, is_new = attestations.attest(context, repo, number, body, lab.actor)
    sent.status_code = 201 if is_new else 200
    return attestation
