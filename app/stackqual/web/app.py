"""Builds the FastAPI app from its routers, middleware and exception handlers, and serves it.

This module starts no workers; ``cli.serve`` does that.
"""

import hashlib
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stackqual.admin.exposure import answers_to
from stackqual.core.errors import MachineFaultError, StackqualError
from stackqual.github.context import ServiceContext
from stackqual.resources import resource
from stackqual.web import git_endpoint, operations, sign_in, webhooks
from stackqual.web.api import admin, changes, diffs, pulls, qualifications, remake, reviews
from stackqual.web.errors import json_error, status_of
from stackqual.web.openapi import DescribedApp
from stackqual.web.pages import changes as pages_changes
from stackqual.web.pages import diffs as pages_diffs
from stackqual.web.pages import evidence, references, workers
from stackqual.web.pages import pulls as pages_pulls
from stackqual.web.pages import remake as pages_remake
from stackqual.web.pages import reviews as pages_reviews
from stackqual.web.pages.rendering import render

_ROUTERS = (
    webhooks.router,
    admin.repositories_router,
    pulls.pulls_router,
    pulls.edits_router,
    pulls.stack_router,
    qualifications.qualifications_router,
    qualifications.items_router,
    changes.router,
    remake.router,
    diffs.router,
    reviews.findings_router,
    reviews.decisions_router,
    reviews.attestations_router,
    reviews.references_router,
    qualifications.exports_router,
    admin.workers_router,
    admin.audit_router,
    operations.health_router,
    sign_in.router,
    operations.admission_router,
    git_endpoint.router,
    workers.router,
    evidence.router,
    pages_changes.router,
    pages_remake.router,
    pages_pulls.router,
    pages_pulls.forms_router,
    pages_diffs.router,
    pages_reviews.findings_router,
    pages_reviews.decisions_router,
    references.router,
)
"""Every router, in the order in which a request's path is matched against them."""

MAX_DELIVERY_BYTES = 25 * 2**20
"""GitHub sends no webhook payload larger than this."""
_MAX_BODY_BYTES = 2**20

_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}
_ANY_HOST_PATHS = ("/webhooks/github", "/healthz", "/readyz")
"""These paths accept any ``Host`` header, because they may be reached through a tunnel."""
_JSON_PATHS = ("/api/", "/webhooks/", "/healthz", "/readyz", "/metrics", "/openapi.json")
"""Programs call the paths with these prefixes, so errors there are JSON and not pages."""
_NOTHING_HERE = "There is nothing at this address."


def create_app(context: ServiceContext) -> FastAPI:
    app = DescribedApp(
        title="stackqual",
        summary="Review and qualification for stacked pull requests",
        version="1",  # This is the API's version, which does not change with each release.
        # Both of FastAPI's viewers load their scripts from a CDN.
        docs_url=None,
        redoc_url=None,
    )
    app.state.context = context
    app.state.waiters = pulls.Waiters()
    _add_exception_handlers(app)
    # The middleware that is added last sees a request first.
    for middleware in (ETags, _BodyLimit, _KnownHosts, _SecurityHeaders):
        app.add_middleware(middleware)
    # No owner on GitHub is named "-", so this path cannot shadow a repository's pages.
    app.mount("/-/static", StaticFiles(directory=resource("templates") / "static"), "static")
    # `include_router` is slower: it builds each route twice, and matches it at every level.
    for router in _ROUTERS:
        app.router.routes += router.routes
    return app


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (")[0]
        raise StackqualError(f"Cannot listen on {host} port {port}: {cause}.") from error


@contextmanager
def serving(context: ServiceContext, listener: socket.socket) -> Iterator[str]:
    """Serves the app on ``listener``, and yields the service's URL once it has started.

    The server runs in a thread, so that the caller still controls signals and the terminal.
    """
    host, port = listener.getsockname()[:2]
    # Accepted connections inherit this option. Without it, each reply waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(
        create_app(context), log_config=None, access_log=False, timeout_graceful_shutdown=3
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        while not server.started:
            if not thread.is_alive():
                raise MachineFaultError("The web service did not start.")
            time.sleep(0.01)
        yield f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    finally:
        context.stopping.set()
        server.should_exit = True
        thread.join()


class _Middleware:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app


class _SecurityHeaders(_Middleware):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
                # A cache must never serve an old PASS, or a page that was made for another user.
                is_static = scope["path"].startswith("/-/static/")
                headers["Cache-Control"] = "no-cache" if is_static else "no-store"
            await send(message)

        await self.app(scope, receive, send_with_headers)


class _KnownHosts(_Middleware):
    """Refuses a request with an unknown ``Host`` header, to prevent DNS rebinding."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self.app
        if scope["type"] == "http" and scope["path"] not in _ANY_HOST_PATHS:
            request = Request(scope)
            if not answers_to(request.app.state.context.settings, request.headers.get("host", "")):
                message = "stackqual answers only to localhost and to STACKQUAL_PUBLIC_URL's host."
                app = _error_response(request, 400, message)
        await app(scope, receive, send)


class _BodyLimit(_Middleware):
    """Stops reading a request body at the size limit.

    The body is read before its sender is authenticated. Starlette's own limit responds in plain
    text, and not in this service's error format.
    """

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        is_webhook = scope["path"].endswith("/webhooks/github")
        limit = MAX_DELIVERY_BYTES if is_webhook else _MAX_BODY_BYTES
        too_large = HTTPException(413, f"The body is larger than {limit // 2**20} MB.")
        declared, received = Headers(scope=scope).get("content-length", ""), 0

        async def receive_within_limit() -> Message:
            nonlocal received
            if declared.isdecimal() and float(declared) > limit:
                raise too_large
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise too_large
            return message

        await self.app(scope, receive_within_limit, send)


class ETags(_Middleware):
    """Supports conditional GETs for every response that is built in full before it is sent.

    The ETag is the digest of the body that this caller would get now, so a 304 is never out of
    date. Streams, which have no length, and files, which have their own ETag, pass unchanged.
    """

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "GET":
            await self.app(scope, receive, send)
            return
        delayed: list[Message] = []

        async def send_tagged(message: Message) -> None:
            if message["type"] == "http.response.start" and _needs_etag(message):
                delayed.append(message)
                return
            if delayed:
                start = delayed.pop()
                if message["type"] == "http.response.body" and not message.get("more_body"):
                    _add_etag(start, message, Headers(scope=scope))
                await send(start)
            await send(message)

        await self.app(scope, receive, send_tagged)


def _needs_etag(start: Message) -> bool:
    headers = Headers(raw=start.get("headers", []))
    return start["status"] == 200 and "content-length" in headers and "etag" not in headers


def _add_etag(start: Message, body: Message, request_headers: Headers) -> None:
    """Sets the ETag, and turns the response into a 304 if the client already has this body."""
    headers = MutableHeaders(scope=start)
    headers["ETag"] = tag = f'"{hashlib.sha256(body.get("body", b"")).hexdigest()[:32]}"'
    listed = ",".join(request_headers.getlist("if-none-match")).split(",")
    # A proxy that compresses the response turns its ETag into a weak one, with a "W/" prefix.
    if {tag, "*"} & {known.strip().removeprefix("W/") for known in listed}:
        start["status"], body["body"] = 304, b""
        del headers["content-length"], headers["content-type"]


def _add_exception_handlers(app: FastAPI) -> None:
    @app.exception_handler(StackqualError)
    def refused(request: Request, error: StackqualError) -> Response:
        return _error_response(request, status_of(error), str(error))

    @app.exception_handler(RequestValidationError)
    def invalid(request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        place, *field = first["loc"]
        if place == "path":
            return _error_response(request, 404, _NOTHING_HERE)
        where = ".".join(part for part in field if isinstance(part, str)) or f"the {place}"
        cause = first["msg"].removeprefix("Value error, ")
        return _error_response(request, 400, f"The request cannot be read: {where}: {cause}.")

    @app.exception_handler(HTTPException)
    def http_error(request: Request, error: HTTPException) -> Response:
        unrouted = {404: _NOTHING_HERE, 405: f"This address does not take {request.method}."}
        message = unrouted.get(error.status_code, error.detail)
        headers = (
            {"Allow": _allowed_methods(request)} if error.status_code == 405 else error.headers
        )
        return _error_response(request, error.status_code, message, headers)

    @app.exception_handler(ClientDisconnect)
    def disconnected(request: Request, error: ClientDisconnect) -> Response:
        return _error_response(request, 400, "The body ended early.")

    @app.exception_handler(MachineFaultError)
    def unavailable(request: Request, error: MachineFaultError) -> Response:
        return _error_response(request, 503, str(error))

    @app.exception_handler(Exception)
    def unexpected(request: Request, error: Exception) -> Response:
        message = "stackqual failed to answer; its own log has the cause."
        return _error_response(request, 500, message)


def _allowed_methods(request: Request) -> str:
    """Lists the methods of all routes at the path. Starlette lists only those of the first."""
    routes = (route for route in request.app.routes if isinstance(route, Route))
    methods = (r.methods or () for r in routes if r.path_regex.match(request.scope["path"]))
    return ", ".join(sorted(set[str]().union(*methods))) or "GET, HEAD"


def _error_response(
    request: Request, status: int, message: str, headers: Mapping[str, str] | None = None
) -> Response:
    if not request.scope["path"].startswith(_JSON_PATHS):
        return render(
            request, "error.html", status=status, headers=headers, message=message, code=status
        )
    return json_error(status, message, headers)
