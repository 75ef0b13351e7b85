"""Maintainers' corrections to a pull's stack. Each requalifies the pull and all above it."""

from pydantic import ConfigDict, Field

from stackqual.domain.document import Qualification
from stackqual.domain.pulls import Edits
from stackqual.services.stacks import edits
from stackqual.services.views import qualifications
from stackqual.web.access import Maintainer, RepoName
from stackqual.web.api import PULL, RequestBody, api_router
from stackqual.web.parameters import AppContext, Number

router = api_router("edits", PULL)


class EdgeRequest(RequestBody):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    pull: str = Field(max_length=220)
    """The prerequisite, as ``N``, ``#N`` or ``owner/name#N``."""
    action: edits.Action
    """``undo`` withdraws an earlier ``add`` or ``remove``."""
    reason: str = Field("", max_length=200)
    """Shown with the edge, or in the note on its removal."""


class RangeRequest(RequestBody):
    after: str = Field(max_length=100)
    """The full id of the commit after which the pull's own commits start."""


@router.get("/edits")
def get_edits(context: AppContext, repo: RepoName, number: Number) -> Edits:
    """The edges and the range that maintainers have stated, and the run approvals."""
    return edits.edits_of(context, repo, number)


@router.post("/edges", status_code=202)
def edit_edge(
    context: AppContext, repo: RepoName, number: Number, by: Maintainer, body: EdgeRequest
) -> Qualification:
    """Add a prerequisite, remove one whatever names it, or undo either."""
    edits.edit_edge(context, repo, number, body.pull, body.action, by, body.reason)
    return qualifications.of_pull(context, repo, number)


@router.put("/range", status_code=202)
def state_range(
    context: AppContext, repo: RepoName, number: Number, by: Maintainer, body: RangeRequest
) -> Qualification:
    """State where the own commits start. It lapses when the head no longer holds that commit."""
    edits.state_range(context, repo, number, body.after, by)
    return qualifications.of_pull(context, repo, number)


@router.delete("/range", status_code=202)
def withdraw_range(
    context: AppContext, repo: RepoName, number: Number, by: Maintainer
) -> Qualification:
    """Let the graph decide the own commits again."""
    edits.withdraw_range(context, repo, number, by)
    return qualifications.of_pull(context, repo, number)
