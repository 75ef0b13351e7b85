"""Requests that wait for a verdict. They hold no thread and no connection to the database."""

import asyncio
import logging
import time
from contextlib import suppress

from fastapi import Request
from starlette.concurrency import run_in_threadpool

from stackqual.services.context import Context
from stackqual.services.judging import awaited
from stackqual.services.judging.awaited import Awaited, PresentQualification
from stackqual.web.catching_up import catch_up

log = logging.getLogger(__name__)
_TICK_SECONDS = 0.25
_REST = 9
"""Times as long as the last look took: however many wait, looking takes a tenth of the time."""


class Waiters:
    """One task reads the database for them all, so the verdict may come from any process."""

    def __init__(self) -> None:
        self._waiting: dict[asyncio.Future[None], Awaited] = {}
        self._watcher: asyncio.Task[None] | None = None
        # A crowd that arrives or wakes at once must leave threads for other requests.
        self._turn = asyncio.Lock()
        self._unbegun: dict[tuple[Awaited, bool], asyncio.Task[PresentQualification | None]] = {}

    def __len__(self) -> int:
        return len(self._waiting)

    async def verdict(
        self, request: Request, context: Context, wanted: Awaited, seconds: float
    ) -> PresentQualification:
        """As soon as it is decided; or as it stands, when the time is up or the service stops."""
        deadline = time.monotonic() + seconds
        gone = asyncio.create_task(_disconnected(request))
        try:
            while True:
                last = time.monotonic() >= deadline or gone.done() or context.stopping.is_set()
                if found := await self._look(context, wanted, last):
                    return found
                await self._pause(context, wanted, gone, deadline - time.monotonic())
        finally:
            gone.cancel()

    async def _look(
        self, context: Context, wanted: Awaited, last: bool
    ) -> PresentQualification | None:
        """Those who ask alike share a read, but only one that begins after they have asked."""

        async def read() -> PresentQualification | None:
            async with self._turn:
                del self._unbegun[wanted, last]
                await catch_up(context)
                if last or context.stopping.is_set():
                    return await run_in_threadpool(awaited.present, context, wanted)
                return await run_in_threadpool(awaited.if_decided, context, wanted)

        if (wanted, last) not in self._unbegun:
            self._unbegun[wanted, last] = asyncio.create_task(read())
        return await asyncio.shield(self._unbegun[wanted, last])

    async def _pause(
        self, context: Context, wanted: Awaited, gone: asyncio.Task[None], seconds: float
    ) -> None:
        woken = asyncio.get_running_loop().create_future()
        self._waiting[woken] = wanted
        if self._watcher is None or self._watcher.done():
            self._watcher = asyncio.create_task(self._watch(context))
        try:
            await asyncio.wait([woken, gone], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._waiting.pop(woken, None)
            if self._watcher and not self._waiting:
                self._watcher.cancel()
                self._watcher = None

    async def _watch(self, context: Context) -> None:
        next_look = 0.0
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            due = set(self._waiting.values())
            if not context.stopping.is_set():
                if (began := time.monotonic()) < next_look:
                    continue
                try:
                    due = set(await run_in_threadpool(awaited.worth_a_look, context, due))
                except Exception:  # Each then meets the error itself, and answers with it.
                    log.exception("The verdicts that requests wait for cannot be read")
                next_look = time.monotonic() + _REST * (time.monotonic() - began)
            for woken, wanted in self._waiting.items():
                if wanted in due and not woken.done():
                    woken.set_result(None)


async def _disconnected(request: Request) -> None:
    with suppress(Exception):  # A body past the limit ends the wait too.
        while (await request.receive())["type"] != "http.disconnect":
            pass
