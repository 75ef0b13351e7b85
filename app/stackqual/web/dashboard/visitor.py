"""Who is looking at a page, for its header and its forms."""

from dataclasses import dataclass
from urllib.parse import quote, urlencode

from fastapi import Request

from stackqual.services.security.exposure import has_sign_in
from stackqual.web import cookies


@dataclass(frozen=True)
class Visitor:
    name: str | None = None
    csrf: str | None = None
    sign_in: str | None = None
    """Where to, for one who can and has not."""
    is_anonymous: bool = False


def visitor(request: Request) -> Visitor:
    caller = getattr(request.state, "caller", None)  # An error may come before that is known.
    if caller is None or caller.kind == "token":
        return Visitor()
    if caller.kind != "anonymous":
        return Visitor(caller.actor, cookies.csrf_token(cookies.read(request, cookies.SESSION)))
    settings, path = request.app.state.context.settings, request.scope["path"]
    if not has_sign_in(settings):
        return Visitor(is_anonymous=True)
    here = quote(path) + (f"?{request.query_params}" if request.query_params else "")
    back = here if request.method == "GET" and not path.startswith("/-/") else "/"
    # The callback goes to the public address, so the cookie must be set there too.
    address = f"{settings.public_url.rstrip('/')}/-/sign-in?{urlencode({'next': back})}"
    return Visitor(sign_in=address, is_anonymous=True)
