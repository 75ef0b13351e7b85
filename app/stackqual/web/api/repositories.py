"""Repositories."""

from typing import Annotated

from pydantic import StringConstraints

from stackqual.domain.pulls import check_repo_name
from stackqual.services.registration import register
from stackqual.services.views import repositories
from stackqual.services.views.paging import Page
from stackqual.services.views.repositories import Repository
from stackqual.web.access import Asking, Operator
from stackqual.web.api import RequestBody, api_router
from stackqual.web.parameters import AppContext, Paging

router = api_router("repositories", "/repos")


class RepositoryRequest(RequestBody):
    name: Annotated[str, StringConstraints(max_length=201)]
    """``owner/name``, as GitHub spells it."""
    url: Annotated[str, StringConstraints(min_length=1, max_length=2000)]
    """Where git fetches it from."""
    private: bool | None = None
    """By default as GitHub says, or else as it was."""


@router.get("")
def list_repositories(context: AppContext, access: Asking, window: Paging) -> Page[Repository]:
    """Those that the caller can read."""
    return repositories.every(context, access.readable(), window)


@router.post("", status_code=201)
def add_repository(context: AppContext, by: Operator, body: RepositoryRequest) -> Repository:
    """Register a repository, or change its URL. An operator's policy file stays in force."""
    policy = repositories.operators_policy(context, check_repo_name(body.name))
    return Repository.of(
        register(context, body.name, body.url, policy, private=body.private, by=by)
    )
