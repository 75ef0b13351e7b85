"""Every error has one shape: JSON for programs, and a page for the dashboard's readers."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from stackqual.domain.errors import MachineFaultError, NotFoundError, StackqualError
from stackqual.domain.records import Record
from stackqual.services.awaited import OtherHeadError
from stackqual.web.dashboard.rendering import render

_FOR_PROGRAMS = ("/api/", "/webhooks/", "/healthz", "/readyz", "/metrics", "/openapi.json")
_NOTHING_HERE = "There is nothing at this address."
_CODES = {
    400: "bad_request",
    401: "unauthorized",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    413: "too_large",
    500: "internal",
    503: "unavailable",
}


class Error(Record):
    code: str
    """The status in a word, such as ``not_found``."""
    message: str
    """One sentence that names the cause."""


class ErrorBody(Record):
    error: Error


DOCUMENTED: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": ErrorBody, "description": "The request was refused; the body says why."}
}


def install(app: FastAPI) -> None:
    @app.exception_handler(StackqualError)
    def refused(request: Request, error: StackqualError) -> Response:
        return answer(request, 404 if isinstance(error, NotFoundError) else 400, str(error))

    @app.exception_handler(OtherHeadError)
    def moved(request: Request, error: OtherHeadError) -> Response:
        return answer(request, 409, str(error))

    @app.exception_handler(RequestValidationError)
    def invalid(request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        place, *field = first["loc"]
        if place == "path":
            return answer(request, 404, _NOTHING_HERE)
        where = ".".join(part for part in field if isinstance(part, str)) or f"the {place}"
        return answer(request, 400, f"The request cannot be read: {where}: {first['msg']}.")

    @app.exception_handler(HTTPException)
    def guarded(request: Request, error: HTTPException) -> Response:
        unrouted = {404: _NOTHING_HERE, 405: f"This address does not take {request.method}."}
        message = unrouted.get(error.status_code, error.detail)
        return answer(request, error.status_code, message, error.headers)

    @app.exception_handler(ClientDisconnect)
    def abandoned(request: Request, error: ClientDisconnect) -> Response:
        return answer(request, 400, "The body ended early.")

    @app.exception_handler(MachineFaultError)
    def unavailable(request: Request, error: MachineFaultError) -> Response:
        return answer(request, 503, str(error))

    @app.exception_handler(Exception)
    def broken(request: Request, error: Exception) -> Response:
        return answer(request, 500, "stackqual failed to answer; its own log has the cause.")


def answer(
    request: Request, status: int, message: str, headers: Mapping[str, str] | None = None
) -> Response:
    if not request.scope["path"].startswith(_FOR_PROGRAMS):
        return render(
            request, "error.html", status=status, headers=headers, message=message, code=status
        )
    # A message may quote its input, and half of a surrogate pair cannot be sent as UTF-8.
    message = message.encode(errors="replace").decode()
    error = Error(code=_CODES.get(status, HTTPStatus(status).name.lower()), message=message)
    return JSONResponse(ErrorBody(error=error).model_dump(), status, headers)
