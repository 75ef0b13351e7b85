"""Where a worker learns what it may work on, since it cannot read tokens in the database."""

from importlib.metadata import version

from fastapi import APIRouter, HTTPException

from stackqual.domain.admission import PATH, Admission
from stackqual.domain.roles import Role
from stackqual.services.fleet import joining
from stackqual.services.fleet.pulses import version_of_service
from stackqual.services.security.tokens import holder_of, repo_of
from stackqual.web.access import UNKNOWN_TOKEN, Credentials
from stackqual.web.parameters import AppContext

router = APIRouter(include_in_schema=False)


@router.get(PATH)
def admit_worker(context: AppContext, credentials: Credentials) -> Admission:
    holder = holder_of(context, credentials.credentials) if credentials else None
    if holder is None:
        raise HTTPException(401, UNKNOWN_TOKEN)
    if holder.role is not Role.WORKER:
        raise HTTPException(403, f"The token has the role {holder.role}.")
    running = version_of_service(context) or version("stackqual")
    return Admission(version=running, repo=repo_of(context, holder))


@router.get(joining.PATH)
def show_stores(context: AppContext, credentials: Credentials, blob: str = "") -> joining.Stores:
    admit_worker(context, credentials)
    return joining.stores_of(context, blob)
