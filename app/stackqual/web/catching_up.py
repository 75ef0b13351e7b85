"""No request is answered from a state that an acknowledged delivery has outdated."""

import asyncio
import time
from weakref import WeakKeyDictionary

from starlette.concurrency import run_in_threadpool

from stackqual.domain.errors import MachineFaultError
from stackqual.services.context import Context
from stackqual.services.events import backlog

PATIENCE_SECONDS = 20.0
_turns: WeakKeyDictionary[Context, asyncio.Lock] = WeakKeyDictionary()
"""A crowd that waits for the writers' turn must leave threads and connections for deliveries."""


async def catch_up(context: Context) -> None:
    if context.database.is_sqlite:
        return
    through = await run_in_threadpool(backlog.newest, context)
    deadline = time.monotonic() + PATIENCE_SECONDS
    while through:
        async with _turns.setdefault(context, asyncio.Lock()):
            if await run_in_threadpool(backlog.record_some, context, through):
                return
        if time.monotonic() > deadline:
            raise MachineFaultError(
                "Deliveries that could change the answer are still being recorded; try again."
            )
