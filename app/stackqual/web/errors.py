"""The JSON body of every error, and the HTTP status of each of stackqual's exceptions.

The handlers that send errors are in ``app``, because they also render error pages.
"""

from collections.abc import Mapping
from enum import StrEnum

from fastapi.responses import JSONResponse

from stackqual.core.errors import NotFoundError, NotYoursError, StackqualError
from stackqual.core.records import Record
from stackqual.qualifications.status import OtherHeadError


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


# These are spelled out because the names in `http.HTTPStatus` change between Python versions.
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


class ErrorDetail(Record):
    code: ErrorCode
    message: str
    """One sentence that names the cause."""


class ErrorBody(Record):
    error: ErrorDetail


def status_of(error: StackqualError) -> int:
    return next((status for kind, status in _STATUSES if isinstance(error, kind)), 400)


def json_error(status: int, message: str, headers: Mapping[str, str] | None) -> JSONResponse:
    # A message may quote its input, and half of a surrogate pair cannot be sent as UTF-8.
    message = message.encode(errors="replace").decode()
    error = ErrorDetail(code=_CODES.get(status, ErrorCode.BAD_REQUEST), message=message)
    return JSONResponse(ErrorBody(error=error).model_dump(), status, headers)
