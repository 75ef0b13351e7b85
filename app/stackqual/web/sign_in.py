"""Signing in, with GitHub or the operator's one-time link, and out."""

import re
import secrets
from datetime import timedelta
from urllib.parse import quote, unquote

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import RedirectResponse

from stackqual.domain.errors import StackqualError
from stackqual.github import oauth
from stackqual.services.security import sessions
from stackqual.services.security.exposure import has_sign_in
from stackqual.settings import Settings
from stackqual.web import cookies
from stackqual.web.access import Asking
from stackqual.web.parameters import AppContext

router = APIRouter(include_in_schema=False)

_CALLBACK = "/-/sign-in/callback"
_TIME_TO_SIGN_IN = timedelta(minutes=10)


def return_address(asked: str) -> str:
    """A path of this site. Browsers drop tabs, and read a backslash as a slash."""
    return asked if re.fullmatch(r"/(?!/)[!-\[\]-~]{0,1000}", asked) else "/"


@router.get("/-/sign-in")
def sign_in(request: Request, context: AppContext, next: str = "/") -> RedirectResponse:
    """Reached by a link: the content security policy lets no form lead to GitHub."""
    state, verifier = secrets.token_urlsafe(32), secrets.token_urlsafe(32)
    address = oauth.authorize_url(context.settings, _callback(context.settings), state, verifier)
    response = RedirectResponse(address, 303)
    # Kept by the browser alone, which binds it to that browser and lets no stranger fill a table.
    begun = f"{state}.{verifier}.{quote(return_address(next), safe='')}"
    cookies.write(request, response, cookies.SIGN_IN, begun, _TIME_TO_SIGN_IN)
    return response


@router.get(_CALLBACK)
def finish_sign_in(
    request: Request, context: AppContext, _: Asking, state: str = "", code: str = ""
) -> RedirectResponse:
    callback = _callback(context.settings)
    begun = cookies.read(request, cookies.SIGN_IN).split(".", 2)
    if len(begun) != 3 or not state or not cookies.same(state, begun[0]):
        raise StackqualError("This sign-in began in another browser, or too long ago; try again.")
    if not code:
        raise HTTPException(403, "GitHub did not sign you in: the request was declined.")
    login = oauth.login_of(context.settings, callback, code, begun[1])
    response = _enter(request, context, sessions.sign_in(context, login), unquote(begun[2]))
    cookies.clear(request, response, cookies.SIGN_IN)
    return response


@router.get(sessions.LINK_PATH)
def sign_in_operator(
    request: Request, context: AppContext, _: Asking, code: str = ""
) -> RedirectResponse:
    if secret := sessions.sign_in_operator(context, code):
        return _enter(request, context, secret, "/")
    message = "This link has been used, or has expired. `stackqual token link` prints another."
    raise HTTPException(403, message)


@router.post("/-/sign-out")
def sign_out(request: Request, context: AppContext, access: Asking) -> RedirectResponse:
    response = RedirectResponse("/", 303)
    if access.caller.kind in ("person", "operator"):
        sessions.sign_out(context, cookies.read(request, cookies.SESSION))
        cookies.clear(request, response, cookies.SESSION)
    return response


def _callback(settings: Settings) -> str:
    if not (settings.public_url and has_sign_in(settings)):
        raise StackqualError(
            "Sign-in with GitHub is not set up here. The operator signs in with the link that "
            "`stackqual serve` or `stackqual token link` prints."
        )
    return settings.public_url.rstrip("/") + _CALLBACK


def _enter(request: Request, context: AppContext, secret: str, next: str) -> RedirectResponse:
    if earlier := cookies.read(request, cookies.SESSION):
        sessions.sign_out(context, earlier)
    response = RedirectResponse(return_address(next), 303)
    cookies.write(request, response, cookies.SESSION, secret, sessions.LASTS)
    return response
