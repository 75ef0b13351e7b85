"""Approvals of the change, waivers, and leave for a pull to be judged by its own policy."""

from typing import Annotated

from fastapi import Depends

from stackqual.domain.decisions import (
    ApprovalRequest,
    Decision,
    Kind,
    OwnPolicyRequest,
    WaiverRequest,
)
from stackqual.domain.roles import Role
from stackqual.services.reviews import decisions
from stackqual.services.views import decisions as views
from stackqual.services.views.paging import Page
from stackqual.web.access import Asking, Maintainer, Readable, RepoName, Reviewer
from stackqual.web.api import PULL, api_router
from stackqual.web.parameters import AppContext, Number, Paging

router = api_router("decisions", PULL)


def _maintains(access: Asking, repository: Readable) -> bool:
    return access.has(Role.MAINTAINER, repository)


Maintains = Annotated[bool, Depends(_maintains)]


@router.get("/decisions")
def list_decisions(
    context: AppContext, repo: RepoName, number: Number, window: Paging, kind: Kind | None = None
) -> Page[Decision]:
    """Those that hold come first, then the lapsed and the withdrawn."""
    return views.of_pull(context, repo, number, window, kind)


@router.post("/approvals", status_code=201)
def approve_change(
    context: AppContext, repo: RepoName, number: Number, by: Reviewer, body: ApprovalRequest
) -> Decision:
    """Approve of the own change. To let an outsider's head run, use `run-approvals` instead."""
    return decisions.approve_change(context, repo, number, body, by)


@router.delete("/approvals/{id}")
def withdraw_approval(
    context: AppContext, repo: RepoName, number: Number, id: Number, by: Reviewer, may: Maintains
) -> Decision:
    """One's own, or for a maintainer anyone's."""
    return decisions.withdraw(context, repo, number, "approval", id, by, maintains=may)


@router.post("/waivers", status_code=201)
def waive(
    context: AppContext, repo: RepoName, number: Number, by: Maintainer, body: WaiverRequest
) -> Decision:
    """Waive a gate, or some of its items. The verdict follows at once."""
    return decisions.waive(context, repo, number, body, by)


@router.delete("/waivers/{id}")
def withdraw_waiver(
    context: AppContext, repo: RepoName, number: Number, id: Number, by: Maintainer
) -> Decision:
    """The verdict follows at once."""
    return decisions.withdraw(context, repo, number, "waiver", id, by, maintains=True)


@router.post("/own-policy", status_code=201)
def allow_own_policy(
    context: AppContext, repo: RepoName, number: Number, by: Maintainer, body: OwnPolicyRequest
) -> Decision:
    """Let the pull be judged by its own policy and reference. It is qualified again."""
    return decisions.allow_own_policy(context, repo, number, body, by)


@router.delete("/own-policy/{id}")
def withdraw_own_policy(
    context: AppContext, repo: RepoName, number: Number, id: Number, by: Maintainer
) -> Decision:
    """The pull is qualified again, by the target's policy."""
    return decisions.withdraw(context, repo, number, "own_policy", id, by, maintains=True)
