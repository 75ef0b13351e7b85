"""Options and exit codes that commands share, so that each has one name and one meaning."""

from pathlib import Path
from typing import Annotated

import typer

from stackqual.cli.branches import branch_names
from stackqual.domain.errors import StackqualError

PASS, FAIL, WRONG_USE, INCONCLUSIVE, INTERRUPTED = 0, 1, 2, 3, 130
LOOPBACK, PORT = "127.0.0.1", 8000

Home = Annotated[
    Path | None,
    typer.Option(metavar="DIR", envvar="STACKQUAL_HOME", help="Where history and results persist."),
]
UnusedHome = Annotated[Path | None, typer.Option(metavar="DIR", hidden=True)]
"""For a command that keeps nothing, so that a script can give ``--home`` to every one."""
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]

Wanted = Annotated[
    str | None,
    typer.Argument(
        metavar="PULL",
        autocompletion=branch_names,
        help="A local branch, by default the current one. With --pulls, a pull's number.",
    ),
]
RepoPath = Annotated[
    Path, typer.Option("--repo", metavar="PATH", help="The clone, if not the current folder.")
]
Name = Annotated[
    str | None, typer.Option(metavar="OWNER/NAME", help="The repository's name, if not origin's.")
]
Base = Annotated[
    str | None,
    typer.Option(
        metavar="BRANCH", autocompletion=branch_names, help="The target, if not the default branch."
    ),
]
PullsPath = Annotated[
    str | None,
    typer.Option(
        "--pulls", metavar="FILE", help="What `gh pr list --json` prints; - for standard input."
    ),
]
PolicyPath = Annotated[
    Path | None,
    typer.Option("--policy", metavar="FILE", help="Use this policy, not the target's."),
]
HiddenPolicy = Annotated[Path | None, typer.Option("--policy", metavar="FILE", hidden=True)]
"""For a command that runs no gate. Only its ``targets`` count, which shape the stack."""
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
