"""A pull's whole stack."""

from stackqual.services.views import stacks
from stackqual.web.access import Asking, RepoName
from stackqual.web.api import PULL, api_router
from stackqual.web.parameters import Number

router = api_router("pulls", PULL)


@router.get("/stack")
def get_pull_stack(access: Asking, repo: RepoName, number: Number) -> stacks.WholeStack:
    """Every pull that is connected to this one, below or above, with its gates' outcomes."""
    return stacks.of_pull(access, repo, number)[0]
