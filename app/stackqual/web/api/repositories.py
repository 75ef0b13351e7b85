"""Repositories."""

from typing import Annotated

from fastapi import APIRouter
from pydantic import ConfigDict, StringConstraints

from stackqual.domain.pulls import check_repo_name
from stackqual.domain.records import Record
from stackqual.domain.roles import Role
from stackqual.services.registration import register
from stackqual.services.views import repositories
from stackqual.services.views.paging import Page
from stackqual.services.views.repositories import Repository
from stackqual.web.access import needs
from stackqual.web.parameters import AppContext, Paging

router = APIRouter(prefix="/repos", tags=["repositories"])


class Registration(Record):
    model_config = ConfigDict(extra="forbid")

    name: Annotated[str, StringConstraints(max_length=201)]
    """``owner/name``, as GitHub spells it."""
    url: Annotated[str, StringConstraints(min_length=1, max_length=2000)]
    """Where git fetches it from."""


@router.get("")
def list_repositories(context: AppContext, window: Paging) -> Page[Repository]:
    return repositories.every(context, window)


@router.post("", status_code=201, dependencies=[needs(Role.ADMIN)])
def add_repository(context: AppContext, body: Registration) -> Repository:
    """Register a repository, or change its URL. An operator's policy file stays in force."""
    policy = repositories.operators_policy(context, check_repo_name(body.name))
    return Repository.of(register(context, body.name, body.url, policy))
