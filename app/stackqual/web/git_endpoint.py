"""Serves git over HTTP, read-only: people fetch candidates, and workers fetch trees."""

import os
import zlib
from base64 import b64decode
from contextlib import AbstractContextManager, suppress
from typing import Annotated

import anyio
from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import PlainTextResponse
from pydantic import ValidationError
from starlette.types import Receive, Scope, Send

from stackqual.admin.access import Access, holder_of
from stackqual.admin.git_serving import answer_fetch
from stackqual.core.errors import NotFoundError, StackqualError
from stackqual.core.roles import ANONYMOUS
from stackqual.db.tables import RepositoryRow
from stackqual.git.transfer import PACK_TYPE, PackRequest, packet, stream_pack
from stackqual.github.context import ServiceContext
from stackqual.web.access import UNKNOWN_TOKEN
from stackqual.web.parameters import AppContext

router = APIRouter(prefix="/{owner}/{name}.git", include_in_schema=False)

_MAX_UNZIPPED_BYTES = 4 * 2**20
_STALL_SECONDS = 120
"""A client that reads nothing for this long is dropped."""
_RESULT_TYPE = "application/x-git-upload-pack-result"
_READ_ONLY = "stackqual serves git for fetching only, over smart HTTP."


async def _body(request: Request) -> bytes:
    return await request.body()


_Body = Annotated[bytes, Depends(_body)]


@router.get("/info/refs")
def git_refs(
    request: Request, context: AppContext, owner: str, name: str, service: str = ""
) -> Response:
    if service != "git-upload-pack":
        return _refusal(403, _READ_ONLY)
    if isinstance(found := _repository(request, context, f"{owner}/{name}"), Response):
        return found
    version = _protocol_version(request)
    preamble = b"" if version == 2 else packet("# service=git-upload-pack\n") + b"0000"
    media_type = "application/x-git-upload-pack-advertisement"
    return _GitOutput(answer_fetch(context, found, None, version), media_type, preamble)


@router.post("/git-upload-pack")
def git_upload_pack(
    request: Request, context: AppContext, owner: str, name: str, body: _Body
) -> Response:
    if isinstance(found := _repository(request, context, f"{owner}/{name}"), Response):
        return found
    try:
        if request.headers.get("content-encoding") in ("gzip", "x-gzip"):
            body = _gunzip(body)
        return _GitOutput(
            answer_fetch(context, found, body, _protocol_version(request)), _RESULT_TYPE
        )
    except NotFoundError as error:
        # At this stage, git shows its user an error only if it comes as an ERR packet.
        return Response(packet(f"ERR {error}"), media_type=_RESULT_TYPE)
    except StackqualError as error:
        return _refusal(400, str(error))


@router.post("/trees")
def git_trees(
    request: Request, context: AppContext, owner: str, name: str, body: _Body
) -> Response:
    found = _repository(request, context, f"{owner}/{name}", for_workers=True)
    if isinstance(found, Response):
        return found
    try:
        pack_request = PackRequest.model_validate_json(body)
        return _GitOutput(stream_pack(context.mirror(found.name), pack_request), PACK_TYPE)
    except ValidationError:
        return _refusal(400, "Send `want` and `have` in JSON, each with at most 1,000 tree ids.")
    except NotFoundError as error:
        return _refusal(404, str(error))


class _GitOutput(Response):
    """Streams git's output as fast as the client reads it, and stops git if the client leaves."""

    def __init__(
        self, git: AbstractContextManager[int], media_type: str, preamble: bytes = b""
    ) -> None:
        super().__init__(preamble, media_type=media_type)
        del self.headers["content-length"]
        self._git = git

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def cancel_on_disconnect() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            group.cancel_scope.cancel()

        output = await anyio.to_thread.run_sync(self._git.__enter__)
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(cancel_on_disconnect)
                await self._relay(output, send)
                group.cancel_scope.cancel()
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(self._git.__exit__, None, None, None)

    async def _relay(self, output: int, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        chunk, more = self.body, True
        while more:
            with anyio.move_on_after(_STALL_SECONDS) as sending:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
            if sending.cancelled_caught:
                return
            await anyio.wait_readable(output)
            more = bool(chunk := os.read(output, 2**16))
        await send({"type": "http.response.body"})


def _repository(
    request: Request, context: ServiceContext, name: str, *, for_workers: bool = False
) -> RepositoryRow | Response:
    """Returns the repository if the caller may fetch from it, and otherwise the refusal to send.

    A repository that is hidden from the caller, or that only ``stackqual check`` knows, gets the
    same response as one that does not exist.
    """
    token = _token(request)
    caller = holder_of(context, token) if token else ANONYMOUS
    if caller:
        with suppress(NotFoundError):
            found = (access := Access(context, caller)).fetchable(name)
            if not for_workers or access.works_for(found):
                return found
            if caller is not ANONYMOUS:
                return _refusal(403, "This needs a token with the role worker in this repository.")
    if caller is None or caller is ANONYMOUS:
        unknown = f"{UNKNOWN_TOKEN} " if caller is None else ""
        advice = "Give a token from `stackqual token create` as the password."
        refusal = _refusal(401, unknown + advice)
        refusal.headers["WWW-Authenticate"] = 'Basic realm="stackqual"'
        return refusal
    return _refusal(404, "There is no such repository that this token can read.")


def _token(request: Request) -> str:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            user, _, password = b64decode(given).decode().partition(":")
            return password or user
    return given.strip()


def _protocol_version(request: Request) -> int:
    return 2 if "version=2" in request.headers.get("git-protocol", "").split(":") else 0


def _gunzip(body: bytes) -> bytes:
    unpacker = zlib.decompressobj(zlib.MAX_WBITS | 16)
    with suppress(zlib.error):
        unpacked = unpacker.decompress(body, _MAX_UNZIPPED_BYTES)
        if unpacker.eof:
            return unpacked
    raise StackqualError(f"The body is not gzip of at most {_MAX_UNZIPPED_BYTES // 2**20} MB.")


def _refusal(status: int, message: str) -> Response:
    """Makes an error response in plain text, which git shows to its user."""
    return PlainTextResponse(f"{message}\n", status)
