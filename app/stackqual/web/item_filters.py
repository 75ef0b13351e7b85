"""What picks a gate's items, in the pages and the API alike."""

from typing import Annotated

from fastapi import Depends, Query, Request

from stackqual.domain.errors import StackqualError
from stackqual.domain.transitions import Transition
from stackqual.services.views.gates import Filter

_MOST_AXES, _LONGEST = 64, 4096
CELL = {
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


async def _cell(request: Request) -> dict[str, str]:
    """A gate names its own axes, so FastAPI cannot read these. ``CELL`` declares them."""
    given = request.query_params.items()
    cell = {key.removeprefix("cell."): value for key, value in given if key.startswith("cell.")}
    if len(cell) > _MOST_AXES or any(len(axis + cell[axis]) > _LONGEST for axis in cell):
        raise StackqualError(f"A cell has at most {_MOST_AXES} axes of {_LONGEST:,} characters.")
    return cell


Cell = Annotated[dict[str, str], Depends(_cell)]
ItemPath = Annotated[str, Query(max_length=16384, description="The item's path, or a test's name.")]
Words = Annotated[str, Query(max_length=300)]


async def _filter(
    cell: Cell,
    transition: Transition | None = None,
    signature: Annotated[
        str | None, Query(pattern="^[0-9a-f]{16}$", description="The `key` of a group.")
    ] = None,
    q: Annotated[str, Query(max_length=300, description="Text in the path, in any case.")] = "",
) -> Filter:
    return Filter(transition, signature, cell, q)


Filtering = Annotated[Filter, Depends(_filter)]
