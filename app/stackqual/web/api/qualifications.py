"""API routes for a qualification: its document, logs, outputs, gates, items and exports."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import chain, islice
from tempfile import NamedTemporaryFile
from typing import Annotated
from urllib.parse import quote

from fastapi import HTTPException, Query, Request, Response
from fastapi.responses import FileResponse, StreamingResponse
from starlette.datastructures import Headers
from starlette.types import Message, Receive, Scope, Send

from stackqual.core.document import Qualification
from stackqual.core.reports import ItemReport
from stackqual.db.paging import Page
from stackqual.qualifications import evidence, exports, layers, logs
from stackqual.qualifications.evidence import items_as_csv
from stackqual.qualifications.outputs import DiffChoice
from stackqual.web.access import QualificationId
from stackqual.web.api import api_router
from stackqual.web.parameters import (
    CELL_PARAMETER,
    AppContext,
    Cell,
    FunctionName,
    ItemPath,
    ItemQuery,
    OptionalNumber,
    PageNumber,
    Paging,
)

qualifications_router = api_router("qualifications")
items_router = api_router("items")
exports_router = api_router("exports", "/qualifications/{id}")

_GATE = "/qualifications/{id}/gates/{gate}"
_MARKDOWN, _XML = "text/markdown", "application/xml"
_TEXT, _BYTES = "text/plain", "application/octet-stream"
_SNIFFED_BYTES = 8192
_UNTRUSTED = {"Content-Security-Policy": "default-src 'none'; sandbox"}
"""A pull's code wrote the content, so a browser must never run anything in it."""


class StoredQualification(Qualification):
    superseded: bool
    """If true, this qualification no longer applies to the pull, whatever its verdict."""
    created_at: datetime | None


@qualifications_router.get("/qualifications/{id}")
def get_qualification(context: AppContext, id: QualificationId) -> StoredQualification:
    """Get any qualification by its id, even a superseded one."""
    layer = layers.layer_by_id(context, id)
    return StoredQualification(
        **dict(layer.document), superseded=layer.superseded, created_at=layer.created_at
    )


@qualifications_router.get("/qualifications/{id}/logs/{digest}")
def get_log(
    context: AppContext,
    id: QualificationId,
    digest: str,
    page: OptionalNumber = None,
    line: OptionalNumber = None,
) -> logs.LogPart:
    """Get one part of a log.

    The default is the part with the line that shows what went wrong, or else the last part.
    """
    return logs.read_part(context, id, digest, page, line)


@qualifications_router.get("/qualifications/{id}/logs/{digest}/matches")
def search_log(
    context: AppContext,
    id: QualificationId,
    digest: str,
    q: Annotated[str, Query(min_length=1, max_length=300)],
    after: OptionalNumber = None,
) -> logs.LogMatches:
    """Find the first lines of a log that contain the text, starting after line `after`."""
    return logs.find_matches(context, id, digest, q, after or 0)


@qualifications_router.get(
    "/qualifications/{id}/blobs/{digest}",
    response_class=FileResponse,
    responses={
        200: {"content": {_TEXT: {}, _BYTES: {}}},
        206: {"description": "The requested range."},
    },
)
def get_blob(request: Request, context: AppContext, id: QualificationId, digest: str) -> Response:
    """Download a log, an output or a disassembly of this qualification.

    It is never served as HTML.
    """
    chunks = logs.blob_content(context, id, digest)
    first = next(chunks, b"")
    while len(first) < _SNIFFED_BYTES and (more := next(chunks, None)) is not None:
        first += more
    kind = _BYTES if b"\0" in first[:_SNIFFED_BYTES] else _TEXT
    if "range" in request.headers:
        return _RangeResponse(chain([first], chunks), kind, digest)
    return StreamingResponse(chain([first], chunks), media_type=kind, headers=_blob_headers(digest))


@items_router.get(_GATE)
def get_gate(context: AppContext, id: QualificationId, gate: str) -> evidence.GateDetail:
    """Get one gate's report, with its waivers and the number of items that can be listed."""
    return evidence.gate_detail(context, id, gate)


@items_router.get(f"{_GATE}/items", openapi_extra=CELL_PARAMETER)
def list_items(
    context: AppContext, id: QualificationId, gate: str, window: Paging, filters: ItemQuery
) -> Page[ItemReport]:
    """List a gate's items, the most severe first.

    Items that are `same`, and harmless items beyond a limit, are counted but not listed.
    """
    return evidence.list_items(context, id, gate, filters, window)


@items_router.get(f"{_GATE}/groups", openapi_extra=CELL_PARAMETER)
def list_groups(
    context: AppContext, id: QualificationId, gate: str, window: Paging, filters: ItemQuery
) -> Page[evidence.ItemGroup]:
    """Group a gate's listed items by transition and signature, by severity and then by size."""
    return evidence.list_groups(context, id, gate, filters, window)


@items_router.get(
    f"{_GATE}/items.csv",
    response_class=StreamingResponse,
    responses={200: {"content": {"text/csv": {}}}},
    openapi_extra=CELL_PARAMETER,
)
def export_items(
    context: AppContext, id: QualificationId, gate: str, filters: ItemQuery
) -> StreamingResponse:
    """Download all of a gate's listed items as CSV."""
    report = evidence.gate_detail(context, id, gate)
    rows = items_as_csv(report, evidence.item_batches(context, id, report, filters))
    name = quote(f"qualification-{id}-{report.name}.csv", safe="")
    headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{name}"}
    return StreamingResponse(rows, media_type="text/csv", headers=headers)


@items_router.get(f"{_GATE}/item", openapi_extra=CELL_PARAMETER)
def get_item(
    context: AppContext,
    id: QualificationId,
    gate: str,
    path: ItemPath,
    cell: Cell,
    function: FunctionName = "",
    page: PageNumber = 1,
) -> evidence.ItemEvidence:
    """Get an item's commands, attempts, logs and outputs on both sides, and how the outputs differ.

    `cell.AXIS=VALUE` selects the item's matrix cell. `page` selects 1,000 lines of the diff.
    """
    return evidence.item_view(context, id, gate, path, cell, DiffChoice(function, page)).evidence


@items_router.get(
    f"{_GATE}/item.diff",
    response_class=StreamingResponse,
    responses={200: {"content": {_TEXT: {}}}},
    openapi_extra=CELL_PARAMETER,
)
def get_item_diff(
    context: AppContext,
    id: QualificationId,
    gate: str,
    path: ItemPath,
    cell: Cell,
    function: FunctionName = "",
) -> StreamingResponse:
    """Get the whole comparison of an item's outputs, as a unified diff.

    Control characters are escaped. Remarks, such as the metrics that moved, start with `#`.
    """
    return diff_response(evidence.item_diff(context, id, gate, path, cell, function))


def diff_response(lines: Iterator[str]) -> StreamingResponse:
    batches = iter(lambda: "".join(islice(lines, 1000)), "")
    return StreamingResponse(batches, media_type=_TEXT, headers=_UNTRUSTED)


@exports_router.get(
    "/report.md", response_class=Response, responses={200: {"content": {_MARKDOWN: {}}}}
)
def get_report(context: AppContext, id: QualificationId) -> Response:
    """Download the Markdown report that is posted to GitHub, without GitHub's size limit."""
    return _download(exports.markdown_report(context, id), _MARKDOWN, f"qualification-{id}.md")


@exports_router.get("/junit.xml", response_class=Response, responses={200: {"content": {_XML: {}}}})
def get_junit(context: AppContext, id: QualificationId) -> Response:
    """Download JUnit XML with a test case for the verdict, each gate and each item.

    An unknown result is reported as an error.
    """
    return _download(exports.junit_xml(context, id), _XML, f"qualification-{id}.xml")


def _download(content: str | bytes, media_type: str, name: str) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(content, media_type=media_type, headers=headers)


def _blob_headers(digest: str) -> dict[str, str]:
    return {**_UNTRUSTED, "Accept-Ranges": "bytes", "ETag": f'"{digest}"'}


class _RangeResponse(FileResponse):
    """Serves ranges of a blob's content from a temporary file, since a blob may be compressed.

    It refuses a bad ``Range`` in JSON, where Starlette uses plain text.
    """

    def __init__(self, content: Iterable[bytes], media_type: str, digest: str) -> None:
        self._file = NamedTemporaryFile()  # noqa: SIM115
        self._file.writelines(content)
        self._file.flush()
        super().__init__(self._file.name, media_type=media_type, headers=_blob_headers(digest))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_unless_refused(message: Message) -> None:
            if message.get("status", 200) >= 400:
                size = Headers(raw=message["headers"]).get("content-range")
                headers = {"Content-Range": size} if size else None
                raise HTTPException(message["status"], "The blob has no such Range.", headers)
            await send(message)

        with self._file:
            await super().__call__(scope, receive, send_unless_refused)
