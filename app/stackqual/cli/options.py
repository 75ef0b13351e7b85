"""Options and exit codes that commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stackqual.domain.errors import StackqualError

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
MarkdownPath = Annotated[
    Path | None, typer.Option("--markdown", metavar="FILE", help="Write the report as Markdown.")
]
JunitPath = Annotated[
    Path | None, typer.Option("--junit", metavar="FILE", help="Write the report as JUnit XML.")
]


def empty_reports(*paths: Path | None) -> None:
    """First of all: a bad path shows at once, and no earlier run's PASS outlives an error."""
    for path in filter(None, paths):
        try:
            path.write_bytes(b"")
        except OSError as error:
            raise StackqualError(f"{path} cannot be written: {error.strerror}.") from error


def open_context(home: Path | None) -> "Context":
    from stackqual.services.context import Context
    from stackqual.settings import load_settings

    return Context(load_settings(home))
