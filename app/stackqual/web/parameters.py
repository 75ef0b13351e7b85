"""The dependencies and parameter types that routes share: context, paging and item filters.

Every value is bounded, so that it fits the database's columns.
"""

import asyncio
import time
from typing import Annotated
from weakref import WeakKeyDictionary

from fastapi import Depends, Path, Query, Request
from starlette.concurrency import run_in_threadpool

from stackqual.core.errors import MachineFaultError, StackqualError
from stackqual.core.observations import Transition
from stackqual.core.remake import Subject
from stackqual.db.paging import Window
from stackqual.github import intake
from stackqual.github.context import ServiceContext
from stackqual.qualifications.evidence import ItemFilter

MAX_INTEGER = 2**31 - 1
"""The largest value of an integer column."""
CATCH_UP_SECONDS = 20.0
"""How long a request spends on queued webhooks before it fails with 503."""
_MAX_AXES, _MAX_AXIS_LENGTH = 64, 4096

_catch_up_locks: WeakKeyDictionary[ServiceContext, asyncio.Lock] = WeakKeyDictionary()
"""Only one request at a time waits for the database's write lock.

Otherwise a crowd of requests would use up the threads and connections that new webhooks need.
"""

Number = Annotated[int, Path(ge=1, le=MAX_INTEGER)]
WorkerName = Annotated[str, Path(pattern=r"^[A-Za-z0-9_.-]{1,100}$")]
PageNumber = Annotated[int, Query(ge=1, le=MAX_INTEGER)]
OptionalNumber = Annotated[int | None, Query(ge=1, le=MAX_INTEGER)]


async def catch_up(context: ServiceContext) -> None:
    """Processes any queued webhooks, so that no route shows a PASS for an old head.

    SQLite processes a webhook at once, but a restored backup can still bring a backlog.
    """
    newest = await run_in_threadpool(intake.newest_in_backlog, context)
    deadline = time.monotonic() + CATCH_UP_SECONDS
    while newest:
        async with _catch_up_locks.setdefault(context, asyncio.Lock()):
            if await run_in_threadpool(intake.process_batch, context, newest):
                return
        if time.monotonic() > deadline:
            raise MachineFaultError(
                "Deliveries that could change the answer are still being recorded; try again."
            )


async def _context(request: Request) -> ServiceContext:
    context: ServiceContext = request.app.state.context
    return context


async def _caught_up(request: Request) -> ServiceContext:
    context = await _context(request)
    await catch_up(context)
    return context


async def _window(
    page: PageNumber = 1, per_page: Annotated[int, Query(ge=1, le=200)] = 50
) -> Window:
    return Window(page, per_page)


AppContext = Annotated[ServiceContext, Depends(_caught_up)]
"""The service's context, after ``catch_up``. Most routes use this."""
PlainContext = Annotated[ServiceContext, Depends(_context)]
"""The context without ``catch_up``, for a route that shows no verdict and acts on no pull.

A route that calls ``catch_up`` itself uses it too.
"""
Paging = Annotated[Window, Depends(_window)]


CELL_PARAMETER = {
    "parameters": [
        {
            "name": "cell",
            "in": "query",
            "description": "Matrix cells, as `cell.AXIS=VALUE` for each of the gate's axes.",
            "style": "form",
            "explode": True,
            "schema": {
                "type": "object",
                "propertyNames": {"pattern": r"^cell\."},
                "additionalProperties": {"type": "string"},
            },
        }
    ]
}
"""Declares the ``cell.AXIS`` query parameters in the OpenAPI document."""


async def _cell(request: Request) -> dict[str, str]:
    """Reads the ``cell.AXIS`` parameters by hand, because each gate names its own axes."""
    given = request.query_params.items()
    cell = {key.removeprefix("cell."): value for key, value in given if key.startswith("cell.")}
    if len(cell) > _MAX_AXES or any(len(axis + cell[axis]) > _MAX_AXIS_LENGTH for axis in cell):
        raise StackqualError(
            f"A cell has at most {_MAX_AXES} axes of {_MAX_AXIS_LENGTH:,} characters."
        )
    return cell


Cell = Annotated[dict[str, str], Depends(_cell)]
ItemPath = Annotated[str, Query(max_length=16384, description="The item's path, or a test's name.")]
FunctionName = Annotated[
    str,
    Query(max_length=16384, description="Compare only this function or section of the outputs."),
]
RevisionName = Annotated[
    str, Query(max_length=40, description="A revision's number, or its head commit.")
]
ShortText = Annotated[str, Query(max_length=300)]


async def _filter(
    cell: Cell,
    transition: Transition | None = None,
    signature: Annotated[
        str | None,
        Query(pattern="^[0-9a-f]{16}$", description="Only items of the group with this `key`."),
    ] = None,
    q: Annotated[
        str,
        Query(max_length=300, description="Only items whose path contains this, ignoring case."),
    ] = "",
) -> ItemFilter:
    return ItemFilter(transition, signature, cell, q)


ItemQuery = Annotated[ItemFilter, Depends(_filter)]


async def _subject(
    gate: str,
    cell: Cell,
    path: Annotated[
        str | None,
        Query(max_length=16384, description="The item's path. By default, every changed item."),
    ] = None,
    reference: Annotated[
        str | None,
        Query(max_length=64, description="Compare with this frozen reference, not the baseline."),
    ] = None,
) -> Subject:
    return Subject(gate=gate, item=path, cell=cell if path else {}, reference=reference or None)


SubjectQuery = Annotated[Subject, Depends(_subject)]


async def _reference_item(reference: str, gate: str, path: ItemPath, cell: Cell) -> Subject:
    return Subject(gate=gate, item=path, cell=cell, reference=reference)


ReferenceItem = Annotated[Subject, Depends(_reference_item)]
