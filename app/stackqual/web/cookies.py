"""The two cookies, and the proof that a write comes from one of our own pages."""

import hmac
from datetime import timedelta

from fastapi import Request, Response

from stackqual.services.security.exposure import has_sign_in, host_of, is_loopback
from stackqual.settings import Settings

SESSION, SIGN_IN = "stackqual_session", "stackqual_sign_in"


def read(request: Request, name: str) -> str:
    return request.cookies.get(_full_name(request, name), "")


def write(request: Request, response: Response, name: str, value: str, lasts: timedelta) -> None:
    response.set_cookie(
        _full_name(request, name),
        value,
        max_age=int(lasts.total_seconds()),
        secure=_is_secure(request),
        httponly=True,
        samesite="lax",  # With "strict", a link from GitHub would arrive signed out.
    )


def clear(request: Request, response: Response, name: str) -> None:
    write(request, response, name, "", timedelta())


def csrf_token(session: str) -> str:
    """Only a page served to that session holds it, and it does not give the session away."""
    return hmac.new(session.encode(), b"csrf", "sha256").hexdigest()


def same(one: str, other: str) -> bool:
    return hmac.compare_digest(one.encode(), other.encode())


def _full_name(request: Request, name: str) -> str:
    """The prefix stops a sibling subdomain from planting the cookie."""
    return f"__Host-{name}" if _is_secure(request) else name


def _is_secure(request: Request) -> bool:
    settings: Settings = request.app.state.context.settings
    host = host_of(f"//{request.headers.get('host', '')}")
    if is_loopback(host) and not has_sign_in(settings):  # The operator, not through the tunnel.
        return False
    return (settings.public_url or "").startswith("https://")
