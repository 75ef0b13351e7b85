"""What holds for every request and every response."""

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stackqual.services.security.exposure import answers_to
from stackqual.web.errors import answer

MOST_IN_DELIVERY = 25 * 2**20
"""GitHub sends nothing larger."""
MOST_IN_REQUEST = 2**20

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}
_THROUGH_TUNNELS = ("/webhooks/github", "/healthz", "/readyz")


class SecurityHeaders:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
                # No cache may give out an old PASS, or what was shown to another reader.
                is_static = scope["path"].startswith("/-/static/")
                headers["Cache-Control"] = "no-cache" if is_static else "no-store"
            await send(message)

        await self.app(scope, receive, send_with_headers)


class KnownHosts:
    """Against DNS rebinding."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self.app
        if scope["type"] == "http" and scope["path"] not in _THROUGH_TUNNELS:
            request = Request(scope)
            if not answers_to(request.app.state.context.settings, request.headers.get("host", "")):
                message = "stackqual answers only to localhost and to STACKQUAL_PUBLIC_URL's host."
                app = answer(request, 400, message)
        await app(scope, receive, send)


class BodyLimit:
    """A body is read before its sender is known, so the reading stops at the limit.

    Starlette's own limit answers in plain text, which is not how errors look here.
    """

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        most = MOST_IN_DELIVERY if scope["path"].endswith("/webhooks/github") else MOST_IN_REQUEST
        too_large = HTTPException(413, f"The body is larger than {most // 2**20} MB.")
        declared, received = Headers(scope=scope).get("content-length", ""), 0

        async def receive_within_limit() -> Message:
            nonlocal received
            if declared.isdecimal() and float(declared) > most:
                raise too_large
            message = await receive()
            received += len(message.get("body", b""))
            if received > most:
                raise too_large
            return message

        await self.app(scope, receive_within_limit, send)
