"""Routes for signing in and out. Users sign in with GitHub, and the operator with a link."""

import re
import secrets
from datetime import timedelta
from urllib.parse import quote, unquote

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import RedirectResponse

from stackqual.admin import access as admin_access
from stackqual.admin.exposure import has_sign_in
from stackqual.core.errors import StackqualError
from stackqual.github import client
from stackqual.settings import Settings
from stackqual.web.access import (
    SESSION_COOKIE,
    SIGN_IN_COOKIE,
    CallerAccess,
    clear_cookie,
    read_cookie,
    secrets_match,
    set_cookie,
)
from stackqual.web.parameters import AppContext

router = APIRouter(include_in_schema=False)

_CALLBACK = "/-/sign-in/callback"
_TIME_TO_SIGN_IN = timedelta(minutes=10)


def return_address(requested: str) -> str:
    """Returns the requested address if it is a path on this site, and otherwise the root.

    Tabs and backslashes are refused, as browsers drop tabs and read backslashes as slashes.
    """
    return requested if re.fullmatch(r"/(?!/)[!-\[\]-~]{0,1000}", requested) else "/"


@router.get("/-/sign-in")
def sign_in(request: Request, context: AppContext, next: str = "/") -> RedirectResponse:
    """Redirects to GitHub. It is a GET because the CSP lets no form redirect to another site."""
    state, verifier = secrets.token_urlsafe(32), secrets.token_urlsafe(32)
    address = client.authorize_url(
        context.settings, _callback_url(context.settings), state, verifier
    )
    response = RedirectResponse(address, 303)
    # The pending sign-in is stored only in a cookie. That ties it to this browser, and gives
    # strangers no way to fill a table.
    pending = f"{state}.{verifier}.{quote(return_address(next), safe='')}"
    set_cookie(request, response, SIGN_IN_COOKIE, pending, _TIME_TO_SIGN_IN)
    return response


@router.get(_CALLBACK)
def finish_sign_in(
    request: Request, context: AppContext, _: CallerAccess, state: str = "", code: str = ""
) -> RedirectResponse:
    callback = _callback_url(context.settings)
    pending = read_cookie(request, SIGN_IN_COOKIE).split(".", 2)
    if len(pending) != 3 or not state or not secrets_match(state, pending[0]):
        raise StackqualError("This sign-in began in another browser, or too long ago; try again.")
    if not code:
        raise HTTPException(403, "GitHub did not sign you in: the request was declined.")
    login = client.login_of(context.settings, callback, code, pending[1])
    response = _start_session(
        request, context, admin_access.sign_in(context, login), unquote(pending[2])
    )
    clear_cookie(request, response, SIGN_IN_COOKIE)
    return response


@router.get(admin_access.LINK_PATH)
def sign_in_operator(
    request: Request, context: AppContext, _: CallerAccess, code: str = ""
) -> RedirectResponse:
    if secret := admin_access.sign_in_operator(context, code):
        return _start_session(request, context, secret, "/")
    message = "This link has been used, or has expired. `stackqual token link` prints another."
    raise HTTPException(403, message)


@router.post("/-/sign-out")
def sign_out(request: Request, context: AppContext, access: CallerAccess) -> RedirectResponse:
    response = RedirectResponse("/", 303)
    if access.caller.kind in ("person", "operator"):
        admin_access.sign_out(context, read_cookie(request, SESSION_COOKIE))
        clear_cookie(request, response, SESSION_COOKIE)
    return response


def _callback_url(settings: Settings) -> str:
    if not (settings.public_url and has_sign_in(settings)):
        raise StackqualError(
            "Sign-in with GitHub is not set up here. The operator signs in with the link that "
            "`stackqual serve` or `stackqual token link` prints."
        )
    return settings.public_url.rstrip("/") + _CALLBACK


def _start_session(
    request: Request, context: AppContext, secret: str, next: str
) -> RedirectResponse:
    if earlier := read_cookie(request, SESSION_COOKIE):
        admin_access.sign_out(context, earlier)
    response = RedirectResponse(return_address(next), 303)
    set_cookie(request, response, SESSION_COOKIE, secret, admin_access.SESSION_LIFETIME)
    return response
