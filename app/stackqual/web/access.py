"""Authentication and authorization, as dependencies that routes declare, and the cookies.

A route gets its repository or qualification only from these dependencies, so it cannot forget to
check that the caller may read it.
"""

import hmac
from datetime import timedelta
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import Depends, HTTPException, Query, Request, Response, params
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from stackqual.admin.access import Access, holder_of, signed_in
from stackqual.admin.exposure import has_sign_in, is_loopback
from stackqual.core.errors import MachineFaultError, NotFoundError
from stackqual.core.roles import ANONYMOUS, Caller, Role
from stackqual.core.text import host_of
from stackqual.db.tables import RepositoryRow
from stackqual.settings import Settings
from stackqual.web.parameters import MAX_INTEGER, AppContext, Number, OptionalNumber

SESSION_COOKIE, SIGN_IN_COOKIE = "stackqual_session", "stackqual_sign_in"
UNKNOWN_TOKEN = "The token is not known here, or is revoked, expired or suspended."
_CHALLENGE = {"WWW-Authenticate": "Bearer"}
_READ_METHODS = ("GET", "HEAD")


_bearer = HTTPBearer(
    auto_error=False, scheme_name="token", description="A token from `stackqual token create`."
)
Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]


async def _form(request: Request) -> dict[str, str]:
    if not request.headers.get("content-type", "").startswith("application/x-www-form-urlencoded"):
        return {}
    return dict(parse_qsl((await request.body()).decode(errors="replace")))


Form = Annotated[dict[str, str], Depends(_form)]


def identify(request: Request, context: AppContext, credentials: Credentials, form: Form) -> Access:
    """Identifies the caller by bearer token or session cookie.

    A request that uses the cookie to change something must also send the session's CSRF token.
    """
    if credentials:
        if (holder := holder_of(context, credentials.credentials)) is None:
            raise HTTPException(401, UNKNOWN_TOKEN, _CHALLENGE)
        if holder.role is Role.WORKER:
            raise HTTPException(403, f"{holder.actor} is a worker's token: it only fetches code.")
        request.state.caller = holder
        return Access(context, holder)
    secret = read_cookie(request, SESSION_COOKIE)
    caller = signed_in(context, secret) if secret else None
    request.state.caller = caller or ANONYMOUS
    if caller and request.method not in _READ_METHODS:
        submitted = request.headers.get("x-csrf-token") or form.get("csrf", "")
        if not secrets_match(submitted, csrf_token(secret)):
            raise HTTPException(403, "The CSRF token is missing or stale; reload the page.")
    return Access(context, caller or ANONYMOUS)


CallerAccess = Annotated[Access, Depends(identify)]


async def _reader(access: CallerAccess) -> str | None:
    return None if access.caller is ANONYMOUS else access.caller.actor


Reader = Annotated[str | None, Depends(_reader)]
"""The caller's name, under which the revisions that they have read are remembered."""


def _authenticated(access: Access) -> Caller:
    """Returns the caller, or responds with 401 if the caller is anonymous."""
    if access.caller is ANONYMOUS:
        message = (
            "Sign in, or send `Authorization: Bearer` with a token from `stackqual token create`."
        )
        raise HTTPException(401, message, _CHALLENGE)
    return access.caller


def _repository(request: Request, access: CallerAccess, owner: str, name: str) -> RepositoryRow:
    if request.method not in _READ_METHODS:
        _authenticated(access)
    return access.repository(f"{owner}/{name}")


Readable = Annotated[RepositoryRow, Depends(_repository)]


async def _repo_name(repository: Readable) -> str:
    return repository.name


def _qualification_id(access: CallerAccess, id: Number) -> int:
    access.repository_of(id)
    return id


def _queried_qualification(
    access: CallerAccess,
    repository: Readable,
    qualification: Annotated[int, Query(ge=1, le=MAX_INTEGER)],
) -> int:
    """Checks that the ``qualification`` in the query belongs to the repository in the path.

    A qualification that ``stackqual check`` stored under the repository's name counts too.
    """
    if access.repository_of(qualification).key != repository.key:
        raise NotFoundError(f"{repository.name} has no qualification {qualification}.")
    return qualification


def _optional_qualification(
    access: CallerAccess, repository: Readable, qualification: OptionalNumber = None
) -> int | None:
    return qualification and _queried_qualification(access, repository, qualification)


def _actor_with(role: Role, access: Access, repository: RepositoryRow) -> str:
    caller = _authenticated(access)
    try:
        # Only a caller whose cached role is enough is checked with GitHub again. A refusal may
        # therefore be a minute old, but strangers cannot use up GitHub's rate limit.
        if (current := access.role_in(repository)) and current.includes(role):
            current = access.role_in(repository, fresh=True)
    except MachineFaultError as error:
        raise HTTPException(503, "GitHub cannot be asked for your role; try again.") from error
    if current is None or not current.includes(role):
        has = f"{caller.actor} has {current or 'none'}"
        raise HTTPException(403, f"This needs the role {role} in {repository.name}; {has}.")
    return caller.actor


def _requires(role: Role) -> params.Depends:
    def check(access: CallerAccess, repository: Readable) -> str:
        return _actor_with(role, access, repository)

    return params.Depends(check)


def _reviewer_of_qualification(access: CallerAccess, id: Number) -> str:
    _authenticated(access)
    return _actor_with(Role.REVIEWER, access, access.repository_of(id))


async def _operator(access: CallerAccess) -> str:
    if not _authenticated(access).runs_the_service:
        raise HTTPException(403, "This needs the operator, or an admin token with no scope.")
    return access.caller.actor


async def _signed_in(access: CallerAccess, _repository: Readable) -> Caller:
    """Accepts any authenticated caller who can read the repository, except a lab's token."""
    if (caller := _authenticated(access)).gates:
        raise HTTPException(403, f"{caller.actor} is a lab's token: it reads and posts results.")
    return caller


async def _lab(access: CallerAccess, repository: Readable) -> Caller:
    """Accepts only a lab's token for this repository.

    No role can replace that token: without a lab, the only way past the gate is a waiver.
    """
    if not (caller := _authenticated(access)).gates or caller.scope != repository.id:
        command = f"stackqual token create NAME --scope {repository.name} --gate GATE"
        raise HTTPException(403, f"Only a lab's token posts results; `{command}` makes one.")
    return caller


SignedIn = Annotated[Caller, Depends(_signed_in)]
Lab = Annotated[Caller, Depends(_lab)]
RepoName = Annotated[str, Depends(_repo_name)]
QualificationId = Annotated[int, Depends(_qualification_id)]
QueriedQualification = Annotated[int, Depends(_queried_qualification)]
OptionalQualification = Annotated[int | None, Depends(_optional_qualification)]
# These four require a role. Each gives the route the caller's name, for the audit log.
Reviewer = Annotated[str, _requires(Role.REVIEWER)]
QualificationReviewer = Annotated[str, Depends(_reviewer_of_qualification)]
Maintainer = Annotated[str, _requires(Role.MAINTAINER)]
Operator = Annotated[str, Depends(_operator)]


def read_cookie(request: Request, name: str) -> str:
    return request.cookies.get(_cookie_name(request, name), "")


def set_cookie(
    request: Request, response: Response, name: str, value: str, lifetime: timedelta
) -> None:
    response.set_cookie(
        _cookie_name(request, name),
        value,
        max_age=int(lifetime.total_seconds()),
        secure=_is_secure(request),
        httponly=True,
        samesite="lax",  # With "strict", a link from GitHub would arrive signed out.
    )


def clear_cookie(request: Request, response: Response, name: str) -> None:
    set_cookie(request, response, name, "", timedelta())


def csrf_token(session: str) -> str:
    """Derives the token which proves that a write came from a page served to this session.

    The session's secret cannot be recovered from the token.
    """
    return hmac.new(session.encode(), b"csrf", "sha256").hexdigest()


def secrets_match(one: str, other: str) -> bool:
    """Compares two secrets in constant time."""
    return hmac.compare_digest(one.encode(), other.encode())


def _cookie_name(request: Request, name: str) -> str:
    """Adds the ``__Host-`` prefix, which stops a sibling subdomain from setting the cookie."""
    return f"__Host-{name}" if _is_secure(request) else name


def _is_secure(request: Request) -> bool:
    settings: Settings = request.app.state.context.settings
    host = host_of(f"//{request.headers.get('host', '')}")
    if is_loopback(host) and not has_sign_in(settings):
        return False  # The operator connects directly, and not through the HTTPS tunnel.
    return (settings.public_url or "").startswith("https://")
