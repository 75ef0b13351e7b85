"""Qualifications by id, and the logs and outputs that they name."""

from datetime import datetime
from typing import Annotated

from fastapi import HTTPException, Query
from fastapi.responses import FileResponse
from starlette.datastructures import Headers
from starlette.types import Message, Receive, Scope, Send

from stackqual.domain.document import Qualification
from stackqual.services.views import logs, qualifications
from stackqual.web.access import QualificationId
from stackqual.web.api import api_router
from stackqual.web.parameters import AppContext, OptionalNumber

router = api_router("qualifications")

_TEXT, _BYTES = "text/plain", "application/octet-stream"


class StoredQualification(Qualification):
    superseded: bool
    """It no longer speaks for the pull, whatever its verdict."""
    created_at: datetime | None


class _Blob(FileResponse):
    """Starlette refuses a bad ``Range`` in plain text, which is not how errors look here."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_unless_refused(message: Message) -> None:
            if message.get("status", 200) >= 400:
                size = Headers(raw=message["headers"]).get("content-range")
                headers = {"Content-Range": size} if size else None
                raise HTTPException(message["status"], "The blob has no such Range.", headers)
            await send(message)

        await super().__call__(scope, receive, send_unless_refused)


@router.get("/qualifications/{id}")
def get_qualification(context: AppContext, id: QualificationId) -> StoredQualification:
    """Any qualification, superseded ones too."""
    layer = qualifications.by_id(context, id)
    return StoredQualification(
        **dict(layer.document), superseded=layer.superseded, created_at=layer.created_at
    )


@router.get("/qualifications/{id}/logs/{digest}")
def get_log(
    context: AppContext,
    id: QualificationId,
    digest: str,
    page: OptionalNumber = None,
    line: OptionalNumber = None,
) -> logs.LogPart:
    """One part of a log: by default that with the line that says what went wrong, or the last."""
    return logs.part(context, id, digest, page, line)


@router.get("/qualifications/{id}/logs/{digest}/matches")
def search_log(
    context: AppContext,
    id: QualificationId,
    digest: str,
    q: Annotated[str, Query(min_length=1, max_length=300)],
    after: OptionalNumber = None,
) -> logs.Matches:
    """The first lines that hold the text, beyond the line `after`."""
    return logs.matches(context, id, digest, q, after or 0)


@router.get(
    "/qualifications/{id}/blobs/{digest}",
    response_class=FileResponse,
    responses={200: {"content": {_TEXT: {}, _BYTES: {}}}, 206: {"description": "A `Range`."}},
)
def get_blob(context: AppContext, id: QualificationId, digest: str) -> FileResponse:
    """A log or an output that this qualification names. It is never served as a page."""
    path = logs.find_blob(context, id, digest)
    with path.open("rb") as file:
        is_text = b"\0" not in file.read(8192)
    headers = {"Content-Security-Policy": "default-src 'none'; sandbox"}  # A pull's code wrote it.
    return _Blob(path, media_type=_TEXT if is_text else _BYTES, headers=headers)
