"""Every error has one shape: JSON for programs, and a page for the dashboard's readers."""

from collections.abc import Mapping
from enum import StrEnum

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Route

from stackqual.domain.errors import MachineFaultError, NotFoundError, NotYoursError, StackqualError
from stackqual.domain.records import Record
from stackqual.services.judging.awaited import OtherHeadError
from stackqual.web.dashboard.rendering import render

_FOR_PROGRAMS = ("/api/", "/webhooks/", "/healthz", "/readyz", "/metrics", "/openapi.json")
_NOTHING_HERE = "There is nothing at this address."


class ErrorCode(StrEnum):
    BAD_REQUEST = "bad_request"
    UNAUTHORIZED = "unauthorized"
    FORBIDDEN = "forbidden"
    NOT_FOUND = "not_found"
    METHOD_NOT_ALLOWED = "method_not_allowed"
    OTHER_HEAD = "other_head"
    TOO_LARGE = "too_large"
    INTERNAL = "internal"
    UNAVAILABLE = "unavailable"


# Python's own names for the statuses change between its versions.
_CODES = {
    401: ErrorCode.UNAUTHORIZED,
    403: ErrorCode.FORBIDDEN,
    404: ErrorCode.NOT_FOUND,
    405: ErrorCode.METHOD_NOT_ALLOWED,
    409: ErrorCode.OTHER_HEAD,
    413: ErrorCode.TOO_LARGE,
    500: ErrorCode.INTERNAL,
    503: ErrorCode.UNAVAILABLE,
}
_STATUSES = ((NotYoursError, 403), (NotFoundError, 404), (OtherHeadError, 409))


class Error(Record):
    code: ErrorCode
    message: str
    """One sentence that names the cause."""


class ErrorBody(Record):
    error: Error


def status_of(error: StackqualError) -> int:
    return next((status for kind, status in _STATUSES if isinstance(error, kind)), 400)


def install(app: FastAPI) -> None:
    @app.exception_handler(StackqualError)
    def refused(request: Request, error: StackqualError) -> Response:
        return answer(request, status_of(error), str(error))

    @app.exception_handler(RequestValidationError)
    def invalid(request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        place, *field = first["loc"]
        if place == "path":
            return answer(request, 404, _NOTHING_HERE)
        where = ".".join(part for part in field if isinstance(part, str)) or f"the {place}"
        cause = first["msg"].removeprefix("Value error, ")
        return answer(request, 400, f"The request cannot be read: {where}: {cause}.")

    @app.exception_handler(HTTPException)
    def guarded(request: Request, error: HTTPException) -> Response:
        unrouted = {404: _NOTHING_HERE, 405: f"This address does not take {request.method}."}
        message = unrouted.get(error.status_code, error.detail)
        headers = {"Allow": _allowed(request)} if error.status_code == 405 else error.headers
        return answer(request, error.status_code, message, headers)

    @app.exception_handler(ClientDisconnect)
    def abandoned(request: Request, error: ClientDisconnect) -> Response:
        return answer(request, 400, "The body ended early.")

    @app.exception_handler(MachineFaultError)
    def unavailable(request: Request, error: MachineFaultError) -> Response:
        return answer(request, 503, str(error))

    @app.exception_handler(Exception)
    def broken(request: Request, error: Exception) -> Response:
        return answer(request, 500, "stackqual failed to answer; its own log has the cause.")


def _allowed(request: Request) -> str:
    """Starlette names only the methods of the first route at the address."""
    routes = (route for route in request.app.routes if isinstance(route, Route))
    found = (r.methods or () for r in routes if r.path_regex.match(request.scope["path"]))
    return ", ".join(sorted(set[str]().union(*found))) or "GET, HEAD"


def answer(
    request: Request, status: int, message: str, headers: Mapping[str, str] | None = None
) -> Response:
    if not request.scope["path"].startswith(_FOR_PROGRAMS):
        return render(
            request, "error.html", status=status, headers=headers, message=message, code=status
        )
    # A message may quote its input, and half of a surrogate pair cannot be sent as UTF-8.
    message = message.encode(errors="replace").decode()
    error = Error(code=_CODES.get(status, ErrorCode.BAD_REQUEST), message=message)
    return JSONResponse(ErrorBody(error=error).model_dump(), status, headers)
