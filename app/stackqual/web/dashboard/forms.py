"""The buttons on a pull's page. Each is a plain form, and leads back to the page."""

from fastapi import APIRouter
from fastapi.responses import RedirectResponse

from stackqual.domain.facts import Rerun
from stackqual.services.judging.reruns import request_rerun
from stackqual.services.security.approvals import approve
from stackqual.web.access import Form, RepoName, Reviewer
from stackqual.web.parameters import AppContext, Number

router = APIRouter(prefix="/{owner}/{name}/pull/{number}", include_in_schema=False)


@router.post("/rerun")
def rerun_form(
    context: AppContext, repo: RepoName, number: Number, by: Reviewer
) -> RedirectResponse:
    request_rerun(context, repo, number, Rerun(everything=True), by)
    return RedirectResponse(f"/{repo}/pull/{number}", 303)


@router.post("/run-approvals")
def approve_run_form(
    context: AppContext, repo: RepoName, number: Number, by: Reviewer, form: Form
) -> RedirectResponse:
    approve(context, repo, number, form.get("head", ""), by)
    return RedirectResponse(f"/{repo}/pull/{number}", 303)
