"""The REST API."""

from fastapi import APIRouter

from stackqual.domain.document import Qualification
from stackqual.services.views import qualifications
from stackqual.web.errors import DOCUMENTED
from stackqual.web.parameters import AppContext, Number, RepoName

router = APIRouter(prefix="/api/v1", responses=DOCUMENTED)


@router.get("/repos/{owner}/{name}/pulls/{number}/qualification")
def get_pull_qualification(context: AppContext, repo: RepoName, number: Number) -> Qualification:
    """The pull's qualification at its present head."""
    return qualifications.of_pull(context, repo, number)
