"""Who is asking, and whether they may. A route gets its repository or qualification only here."""

from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import Depends, HTTPException, Query, Request, params
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from stackqual.domain.errors import MachineFaultError, NotFoundError
from stackqual.domain.roles import ANONYMOUS, Caller, Role
from stackqual.services.security.access import Access
from stackqual.services.security.sessions import signed_in
from stackqual.services.security.tokens import holder_of
from stackqual.store.tables import RepositoryRow
from stackqual.web import cookies
from stackqual.web.parameters import LARGEST, AppContext, Number, OptionalNumber

_bearer = HTTPBearer(
    auto_error=False, scheme_name="token", description="A token from `stackqual token create`."
)
Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
_CHALLENGE = {"WWW-Authenticate": "Bearer"}
_READS = ("GET", "HEAD")
UNKNOWN_TOKEN = "The token is not known here, or is revoked, expired or suspended."


async def _form(request: Request) -> dict[str, str]:
    if not request.headers.get("content-type", "").startswith("application/x-www-form-urlencoded"):
        return {}
    return dict(parse_qsl((await request.body()).decode(errors="replace")))


Form = Annotated[dict[str, str], Depends(_form)]


def identify(request: Request, context: AppContext, credentials: Credentials, form: Form) -> Access:
    if credentials:
        if (holder := holder_of(context, credentials.credentials)) is None:
            raise HTTPException(401, UNKNOWN_TOKEN, _CHALLENGE)
        if holder.role is Role.WORKER:
            raise HTTPException(403, f"{holder.actor} is a worker's token: it only fetches.")
        request.state.caller = holder
        return Access(context, holder)
    secret = cookies.read(request, cookies.SESSION)
    caller = signed_in(context, secret) if secret else None
    request.state.caller = caller or ANONYMOUS
    if caller and request.method not in _READS:
        shown = request.headers.get("x-csrf-token") or form.get("csrf", "")
        if not cookies.same(shown, cookies.csrf_token(secret)):
            raise HTTPException(403, "The CSRF token is missing or stale; reload the page.")
    return Access(context, caller or ANONYMOUS)


Asking = Annotated[Access, Depends(identify)]


def _known(access: Access) -> Caller:
    if access.caller is ANONYMOUS:
        message = (
            "Sign in, or send `Authorization: Bearer` with a token from `stackqual token create`."
        )
        raise HTTPException(401, message, _CHALLENGE)
    return access.caller


def _repository(request: Request, access: Asking, owner: str, name: str) -> RepositoryRow:
    if request.method not in _READS:
        _known(access)
    return access.repository(f"{owner}/{name}")


Readable = Annotated[RepositoryRow, Depends(_repository)]


async def _repo_name(repository: Readable) -> str:
    return repository.name


def _qualification_id(access: Asking, id: Number) -> int:
    access.repository_of(id)
    return id


def _asked_qualification(
    access: Asking, repository: Readable, qualification: Annotated[int, Query(ge=1, le=LARGEST)]
) -> int:
    """One of this repository's, be it the service's or what ``check`` stored under its name."""
    if access.repository_of(qualification).key != repository.key:
        raise NotFoundError(f"{repository.name} has no qualification {qualification}.")
    return qualification


def _optional_qualification(
    access: Asking, repository: Readable, qualification: OptionalNumber = None
) -> int | None:
    return qualification and _asked_qualification(access, repository, qualification)


def _needs(role: Role) -> params.Depends:
    def check(access: Asking, repository: Readable) -> str:
        caller = _known(access)
        try:
            # A refusal may be a minute old, so that strangers cannot use up the rate limit.
            if (held := access.role_in(repository)) and held.includes(role):
                held = access.role_in(repository, fresh=True)
        except MachineFaultError as error:
            raise HTTPException(503, "GitHub cannot be asked for your role; try again.") from error
        if held is None or not held.includes(role):
            has = f"{caller.actor} has {held or 'none'}"
            raise HTTPException(403, f"This needs the role {role} in {repository.name}; {has}.")
        return caller.actor

    return params.Depends(check)


async def _operator(access: Asking) -> str:
    if not _known(access).runs_the_service:
        raise HTTPException(403, "This is for the operator, or an admin token with no scope.")
    return access.caller.actor


async def _signed_in(access: Asking, _repository: Readable) -> Caller:
    if (caller := _known(access)).gates:
        raise HTTPException(403, f"{caller.actor} is a lab's token: it reads and posts results.")
    return caller


async def _lab(access: Asking, repository: Readable) -> Caller:
    """No role will do: whoever would vouch for a gate without a lab has to waive it."""
    if not (caller := _known(access)).gates or caller.scope != repository.id:
        command = f"stackqual token create NAME --scope {repository.name} --gate GATE"
        raise HTTPException(403, f"Only a lab's token posts results; `{command}` makes one.")
    return caller


SignedIn = Annotated[Caller, Depends(_signed_in)]
Lab = Annotated[Caller, Depends(_lab)]
RepoName = Annotated[str, Depends(_repo_name)]
QualificationId = Annotated[int, Depends(_qualification_id)]
AskedQualification = Annotated[int, Depends(_asked_qualification)]
OptionalQualification = Annotated[int | None, Depends(_optional_qualification)]
# The value of each of these is the caller's name for the audit log.
Reviewer = Annotated[str, _needs(Role.REVIEWER)]
Maintainer = Annotated[str, _needs(Role.MAINTAINER)]
Operator = Annotated[str, Depends(_operator)]
