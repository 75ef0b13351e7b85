"""Qualifications by id, their items, and the logs and outputs that those name."""

from datetime import datetime

from fastapi import APIRouter
from fastapi.responses import FileResponse

from stackqual.domain.document import Qualification
from stackqual.domain.reports import ItemReport
from stackqual.domain.transitions import Transition
from stackqual.services.views import gates, logs, qualifications
from stackqual.services.views.paging import Page
from stackqual.web.access import QualificationId
from stackqual.web.parameters import AppContext, Paging

router = APIRouter(tags=["qualifications"])

_TEXT, _BYTES = "text/plain", "application/octet-stream"


class StoredQualification(Qualification):
    superseded: bool
    """It no longer speaks for the pull, whatever its verdict."""
    created_at: datetime | None


@router.get("/qualifications/{id}")
def get_qualification(context: AppContext, id: QualificationId) -> StoredQualification:
    layer = qualifications.by_id(context, id)
    return StoredQualification(
        **dict(layer.document), superseded=layer.superseded, created_at=layer.created_at
    )


@router.get("/qualifications/{id}/gates/{gate}/items")
def list_items(
    context: AppContext,
    id: QualificationId,
    gate: str,
    window: Paging,
    transition: Transition | None = None,
) -> Page[ItemReport]:
    """Gravest first. `same` items, and harmless ones beyond a limit, are only counted."""
    _, view = gates.of_qualification(context, id, gate, transition, window)
    return view.items


@router.get(
    "/qualifications/{id}/blobs/{digest}",
    response_class=FileResponse,
    responses={200: {"content": {_TEXT: {}, _BYTES: {}}}},
)
def get_blob(context: AppContext, id: QualificationId, digest: str) -> FileResponse:
    """A log or an output that this qualification names. It is never served as a page."""
    path = logs.find_blob(context, id, digest)
    with path.open("rb") as file:
        is_text = b"\0" not in file.read(8192)
    headers = {"Content-Security-Policy": "default-src 'none'; sandbox"}  # A pull's code wrote it.
    return FileResponse(path, media_type=_TEXT if is_text else _BYTES, headers=headers)
