"""Read-only git over HTTP: candidates for people to fetch, and trees for workers."""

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

from stackqual.domain.errors import NotFoundError, StackqualError
from stackqual.domain.roles import ANONYMOUS
from stackqual.git.packs import PACK_TYPE, PackRequest, packing
from stackqual.git.serving import packet
from stackqual.services.context import Context
from stackqual.services.security.access import Access
from stackqual.services.security.tokens import holder_of
from stackqual.services.stacks.fetching import answering
from stackqual.store.tables import RepositoryRow
from stackqual.web.access import UNKNOWN_TOKEN
from stackqual.web.parameters import AppContext

router = APIRouter(prefix="/{owner}/{name}.git", include_in_schema=False)

_MOST_UNPACKED = 4 * 2**20
_STALLED = 120
"""Seconds for which a client may take nothing."""
_RESULT = "application/x-git-upload-pack-result"
_READ_ONLY = "stackqual serves git for fetching only, over smart HTTP."


class _Piped(Response):
    """Sends what git writes, as fast as the client takes it, and ends git when the client goes."""

    def __init__(self, git: AbstractContextManager[int], kind: str, first: bytes = b"") -> None:
        super().__init__(first, media_type=kind)
        del self.headers["content-length"]
        self._git = git

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def watch() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            group.cancel_scope.cancel()

        output = await anyio.to_thread.run_sync(self._git.__enter__)
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(watch)
                await self._relay(output, send)
                group.cancel_scope.cancel()
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(self._git.__exit__, None, None, None)

    async def _relay(self, output: int, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        chunk, more = self.body, True
        while more:
            with anyio.move_on_after(_STALLED) as sending:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
            if sending.cancelled_caught:
                return
            await anyio.wait_readable(output)
            more = bool(chunk := os.read(output, 2**16))
        await send({"type": "http.response.body"})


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
    version = _version(request)
    first = b"" if version == 2 else packet("# service=git-upload-pack\n") + b"0000"
    kind = "application/x-git-upload-pack-advertisement"
    return _Piped(answering(context, found, None, version), kind, first)


@router.post("/git-upload-pack")
def git_upload_pack(
    request: Request, context: AppContext, owner: str, name: str, body: _Body
) -> Response:
    if isinstance(found := _repository(request, context, f"{owner}/{name}"), Response):
        return found
    try:
        if request.headers.get("content-encoding") in ("gzip", "x-gzip"):
            body = _unpacked(body)
        return _Piped(answering(context, found, body, _version(request)), _RESULT)
    except NotFoundError as error:
        return Response(packet(f"ERR {error}"), media_type=_RESULT)  # Git shows only this form.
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
        wanted = PackRequest.model_validate_json(body)
        return _Piped(packing(context.mirror(found.name), wanted), PACK_TYPE)
    except ValidationError:
        return _refusal(400, "Send `want` and `have` in JSON, each with at most 1,000 tree ids.")
    except NotFoundError as error:
        return _refusal(404, str(error))


def _repository(
    request: Request, context: Context, name: str, *, for_workers: bool = False
) -> RepositoryRow | Response:
    """One that is closed, one that only ``check`` knows and one that is unknown answer alike."""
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


def _version(request: Request) -> int:
    return 2 if "version=2" in request.headers.get("git-protocol", "").split(":") else 0


def _unpacked(body: bytes) -> bytes:
    unpacker = zlib.decompressobj(zlib.MAX_WBITS | 16)
    with suppress(zlib.error):
        unpacked = unpacker.decompress(body, _MOST_UNPACKED)
        if unpacker.eof:
            return unpacked
    raise StackqualError(f"The body is not gzip of at most {_MOST_UNPACKED // 2**20} MB.")


def _refusal(status: int, message: str) -> Response:
    """Git shows plain text to its user."""
    return PlainTextResponse(f"{message}\n", status)
