"""What routes take from a request, each within limits that the database can hold."""

from typing import Annotated

from fastapi import Depends, Path, Request

from stackqual.services.context import Context

_LARGEST = 2**31 - 1


async def _context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


async def _repo(owner: str, name: str) -> str:
    return f"{owner}/{name}"


AppContext = Annotated[Context, Depends(_context)]
RepoName = Annotated[str, Depends(_repo)]
Number = Annotated[int, Path(ge=1, le=_LARGEST)]
