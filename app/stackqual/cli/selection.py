"""The pull that a command was asked about: in a clone, or in the service's records."""

import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from stackqual.cli.startup import command_settings
from stackqual.domain.errors import NotFoundError

if TYPE_CHECKING:
    from stackqual.services.context import Context
    from stackqual.services.local_commands.local import LocalStacks, PullList


@dataclass
class Selection:
    pull: str | None
    repo: Path
    name: str | None
    base: str | None
    pulls: str | None
    policy: Path | None

    def open(self, home: Path | None, *, or_served: bool = False) -> "Context":
        """It stays out of a fleet, unless the service's own records were asked for."""
        from stackqual.services.context import Context

        settings = command_settings(home)
        return Context(settings if or_served and self._numbered else settings.standalone())

    def stacks(self, context: "Context", other: str | None = None) -> "LocalStacks":
        """Those of the clone, seen from the pull or from another."""
        from stackqual.services.local_commands.local import LocalStacks

        return LocalStacks(
            context,
            self.repo,
            wanted=other or self.pull,
            name=self.name,
            base=self.base,
            pull_list=self._pull_list,
            policy=self.policy,
        )

    def served(self, context: "Context") -> tuple[str, str] | None:
        """The repository and the pull, if the service's records are to stand in for a clone."""
        from stackqual.services.registration import is_registered

        return named if (named := self._numbered) and is_registered(context, named[0]) else None

    @property
    def _numbered(self) -> tuple[str, str] | None:
        from stackqual.domain.pulls import pull_number

        if self.name and self.pull and self.pulls is None and pull_number(self.name, self.pull):
            return self.name, self.pull
        return None

    @cached_property
    def _pull_list(self) -> "PullList | None":
        from stackqual.github.pull_list import SIZE_LIMIT
        from stackqual.services.local_commands.local import PullList

        if self.pulls is None:
            return None
        if self.pulls == "-":
            return PullList("standard input", sys.stdin.buffer.read(SIZE_LIMIT + 1))
        try:
            with open(self.pulls, "rb") as file:
                return PullList(self.pulls, file.read(SIZE_LIMIT + 1))
        except OSError as error:
            raise NotFoundError(f"{self.pulls} cannot be read: {error.strerror}.") from error
