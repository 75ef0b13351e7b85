"""What the commands share: exit codes, options, settings, and the choice of a pull.

Each shared option is declared once, so that it has the same name and meaning in every command.
"""

import logging
import re
import sys
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stackqual.core.errors import MachineFaultError, NotFoundError, StackqualError
from stackqual.core.text import option_words
from stackqual.logs import set_up_logging

if TYPE_CHECKING:
    from stackqual.github.context import ServiceContext
    from stackqual.settings import Settings
    from stackqual.stacks.local import LocalStacks, PullList


log = logging.getLogger(__name__)

PASS, FAIL, WRONG_USE, INCONCLUSIVE, INTERRUPTED = 0, 1, 2, 3, 130
LOOPBACK, PORT = "127.0.0.1", 8000


def branch_names(context: typer.Context) -> list[str]:
    """The local branches that the shell offers as completions.

    Bash inserts a completion without quoting it, so names with special characters are left out.
    """
    from stackqual.git.branch_names import local_branches

    try:
        names = local_branches(Path(context.params.get("repo") or "").expanduser())
    except (MachineFaultError, OSError):
        return []
    return [name for name in names if re.fullmatch(r"[\w@%+=,./-]+", name)]


Home = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        envvar="STACKQUAL_HOME",
        help="The folder where stackqual stores its history, results and caches.",
    ),
]
UnusedHome = Annotated[Path | None, typer.Option(metavar="DIR", hidden=True)]
"""``--home`` for a command that stores nothing, so that a script can pass it to every command."""
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]

PullArgument = Annotated[
    str | None,
    typer.Argument(
        metavar="PULL",
        autocompletion=branch_names,
        help="A local branch. The default is the current branch. With --pulls, give a pull's "
        "number instead.",
    ),
]
RepoPath = Annotated[
    Path,
    typer.Option(
        "--repo", metavar="PATH", help="The git clone to use. The default is the current folder."
    ),
]
RepoName = Annotated[
    str | None,
    typer.Option(
        metavar="OWNER/NAME",
        help="The repository's name. The default comes from the URL of the `origin` remote.",
    ),
]
Base = Annotated[
    str | None,
    typer.Option(
        metavar="BRANCH",
        autocompletion=branch_names,
        help="The target branch. The default is the repository's default branch.",
    ),
]
PullsPath = Annotated[
    str | None,
    typer.Option(
        "--pulls",
        metavar="FILE",
        help="A file with the repository's pulls, as `gh pr list --json` prints them. Use - "
        "for standard input.",
    ),
]
PolicyPath = Annotated[
    Path | None,
    typer.Option(
        "--policy",
        metavar="FILE",
        help="Use this policy file instead of the target branch's stackqual.toml.",
    ),
]
HiddenPolicyPath = Annotated[Path | None, typer.Option("--policy", metavar="FILE", hidden=True)]
"""For a command that runs no gate. It reads only the policy's ``targets``, which affect the stack.
"""
MarkdownPath = Annotated[
    Path | None,
    typer.Option(
        "--markdown", metavar="FILE", help="Also write the report to this file as Markdown."
    ),
]
JunitPath = Annotated[
    Path | None,
    typer.Option(
        "--junit", metavar="FILE", help="Also write the report to this file as JUnit XML."
    ),
]


def empty_reports(*paths: Path | None) -> None:
    """Empty the report files. A command does this before anything else.

    A bad path is then reported at once, and an error cannot leave an earlier run's PASS in place.
    """
    for path in filter(None, paths):
        try:
            path.write_bytes(b"")
        except OSError as error:
            raise StackqualError(f"{path} cannot be written: {error.strerror}.") from error


def command_settings(home: Path | None) -> "Settings":
    from stackqual.settings import load_settings

    warn_of_unknown_variables()
    return load_settings(home)


def process_settings(home: Path | None, **options: object) -> "Settings":
    """Load the settings of a long-running process, and set up its log."""
    from stackqual.settings import load_settings

    settings = load_settings(home, **options)
    set_up_logging(settings)
    warn_of_unknown_variables()
    return settings


def open_context(home: Path | None) -> "ServiceContext":
    from stackqual.github.context import ServiceContext

    return ServiceContext(command_settings(home))


def warn_of_unknown_variables() -> None:
    from stackqual.settings import unknown_variables

    for name, advice in unknown_variables().items():
        log.warning("%s is not a setting, and is ignored. %s", name, advice)


@dataclass
class PullSelection:
    """The arguments that choose a pull, either in a clone or in the service's records."""

    pull: str | None
    repo: Path
    name: str | None
    base: str | None
    pulls: str | None
    policy: Path | None

    def open(self, home: Path | None, *, allow_service: bool = False) -> "ServiceContext":
        """Open the home folder. Only a service's pull uses a fleet's database and broker."""
        from stackqual.github.context import ServiceContext

        settings = command_settings(home)
        return ServiceContext(
            settings if allow_service and self._repo_and_number else settings.standalone()
        )

    def stacks(self, context: "ServiceContext", other: str | None = None) -> "LocalStacks":
        """The clone's stacks, for the selected pull or else for the pull that ``other`` names."""
        from stackqual.stacks.local import LocalStacks

        return LocalStacks(
            context,
            self.repo,
            wanted=other or self.pull,
            name=self.name,
            base=self.base,
            pull_list=self._pull_list,
            policy=self.policy,
        )

    def options(self, home: Path | None) -> list[str]:
        """The options with which another command selects the same pull."""
        given = {"--repo": None if self.repo == Path() else self.repo, "--name": self.name}
        given |= {"--base": self.base, "--policy": self.policy, "--pulls": self.pulls}
        return option_words(given | {"--home": home})

    def service_pull(self, context: "ServiceContext") -> tuple[str, str] | None:
        """The repository's name and the pull's number, if the service's records are to be used."""
        from stackqual.admin.repositories import is_registered

        return (
            named if (named := self._repo_and_number) and is_registered(context, named[0]) else None
        )

    @property
    def _repo_and_number(self) -> tuple[str, str] | None:
        from stackqual.core.pulls import pull_number

        if self.name and self.pull and self.pulls is None and pull_number(self.name, self.pull):
            return self.name, self.pull
        return None

    @cached_property
    def _pull_list(self) -> "PullList | None":
        from stackqual.github.payloads import SIZE_LIMIT, read_pull_list
        from stackqual.stacks.local import PullList

        if self.pulls is None:
            return None
        try:
            if self.pulls == "-":
                name, content = "standard input", sys.stdin.buffer.read(SIZE_LIMIT + 1)
            else:
                with open(self.pulls, "rb") as file:
                    name, content = self.pulls, file.read(SIZE_LIMIT + 1)
        except OSError as error:
            raise NotFoundError(f"{self.pulls} cannot be read: {error.strerror}.") from error
        return PullList(name, partial(read_pull_list, content, name))
