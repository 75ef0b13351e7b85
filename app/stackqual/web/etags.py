"""Conditional GETs, for every response that is made whole before it is sent."""

import hashlib

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class ETags:
    """The tag is the digest of what this caller would get now, so a 304 is never out of date.

    A stream has no length and a file has its own tag. Both pass untouched.
    """

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "GET":
            await self.app(scope, receive, send)
            return
        held: list[Message] = []

        async def send_tagged(message: Message) -> None:
            if message["type"] == "http.response.start" and _wants_tag(message):
                held.append(message)
                return
            if held:
                start = held.pop()
                if message["type"] == "http.response.body" and not message.get("more_body"):
                    _tag(start, message, Headers(scope=scope))
                await send(start)
            await send(message)

        await self.app(scope, receive, send_tagged)


def _wants_tag(start: Message) -> bool:
    headers = Headers(raw=start.get("headers", []))
    return start["status"] == 200 and "content-length" in headers and "etag" not in headers


def _tag(start: Message, body: Message, asked: Headers) -> None:
    headers = MutableHeaders(scope=start)
    headers["ETag"] = tag = f'"{hashlib.sha256(body.get("body", b"")).hexdigest()[:32]}"'
    listed = ",".join(asked.getlist("if-none-match")).split(",")
    # A proxy that compresses makes the tag a weak one.
    if {tag, "*"} & {known.strip().removeprefix("W/") for known in listed}:
        start["status"], body["body"] = 304, b""
        del headers["content-length"], headers["content-type"]
