"""What routes take from a request, each within limits that the database can hold."""

from typing import Annotated

from fastapi import Depends, Path, Query, Request

from stackqual.services.context import Context
from stackqual.services.views.paging import Window
from stackqual.web.catching_up import catch_up

LARGEST = 2**31 - 1

Number = Annotated[int, Path(ge=1, le=LARGEST)]
WorkerName = Annotated[str, Path(pattern=r"^[A-Za-z0-9_.-]{1,100}$")]
PageNumber = Annotated[int, Query(ge=1, le=LARGEST)]
OptionalNumber = Annotated[int | None, Query(ge=1, le=LARGEST)]


async def _context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


async def _caught_up(request: Request) -> Context:
    context = await _context(request)
    await catch_up(context)
    return context


async def _window(
    page: PageNumber = 1, per_page: Annotated[int, Query(ge=1, le=200)] = 50
) -> Window:
    return Window(page, per_page)


AppContext = Annotated[Context, Depends(_caught_up)]
PlainContext = Annotated[Context, Depends(_context)]
"""For a route that shows no verdict and acts on no pull, or that catches up by itself."""
Paging = Annotated[Window, Depends(_window)]
