"""Options and exit codes that commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from stackqual.services.context import Context

PASS, FAIL, WRONG_USE, INCONCLUSIVE = range(4)

Home = Annotated[
    Path | None,
    typer.Option(metavar="DIR", envvar="STACKQUAL_HOME", help="Where history and results persist."),
]
PolicyPath = Annotated[
    Path | None,
    typer.Option("--policy", metavar="FILE", help="Use this policy, not the target's."),
]


def open_context(home: Path | None) -> "Context":
    from stackqual.services.context import Context
    from stackqual.settings import load_settings

    return Context(load_settings(home))
