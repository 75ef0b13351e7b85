"""What every gate kind has in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import Field, StrictBool, StrictInt

from stackqual.domain.commands import Command, placeholders
from stackqual.domain.fields import Globs, Limits
from stackqual.domain.globs import path_matcher
from stackqual.domain.stack import Change, every_file

if TYPE_CHECKING:
    from stackqual.domain.trial import Result, Trial

Stage = Literal["focused", "full"]


class Gate(Limits, ABC):
    # Every other setting keys the evidence, so a new one is safe by default; see `digest`.
    unkeyed: ClassVar[frozenset[str]] = frozenset(
        {"build", "stage", "start", "paths", "required", "jobs"}
    )

    needs_tree: ClassVar[bool] = True
    """If not, it reads what it needs from git, and nothing is checked out or built for it."""
    measures_time: ClassVar[bool] = False
    """If so, no other job runs on the machine meanwhile."""
    attested: ClassVar[bool] = False
    """If so, a lab reports its result, and no worker has anything to do for it."""
    waives_items: ClassVar[bool] = False
    """If so, its ``assess`` honours a waiver that names items. Any gate can be waived whole."""

    kind: str
    """What the gate checks, which decides its other keys."""
    build: str | None = None
    """The build that it runs on. By default `default`, if the policy has that one."""
    stage: Stage = "full"
    """Full gates wait for the focused ones."""
    start: Literal["auto", "ready", "manual"] = "auto"
    """`ready`: not on a draft, nor while a blocking finding is open. `manual`: only on request."""
    paths: Globs | None = None
    """It applies only to pulls that touch these files. By default, to all."""
    required: StrictBool = True
    """If false, its reasons are notes and do not decide the verdict."""
    jobs: Annotated[StrictInt, Field(ge=1, le=1024)] | None = None
    """How many of its commands run at once, across both sides. By default, the worker's slots."""

    @abstractmethod
    def assess(self, trial: "Trial") -> "Result":
        """Ask the trial for the runs that this gate needs, and judge those that are in."""

    @property
    def commands(self) -> dict[str, Command]:
        """Every command that the gate may run, by its policy key."""
        return {}

    @property
    def corpus_name(self) -> str | None:
        return None

    @property
    def overlay(self) -> tuple[str, ...] | None:
        """If it wants a third tree: the baseline with the candidate's files at these paths."""
        return None

    def output_for(self, item: str) -> str:
        """The file name of ``{output}``, for an item with this file name."""
        return item

    def uses(self, placeholder: str) -> bool:
        return any(placeholder in placeholders(command) for command in self.commands.values())

    @property
    def needs_base(self) -> bool:
        return self.uses("base")

    def settings(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True)

    def keyed(self, leave_out: Iterable[str] = ()) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={*self.unkeyed, *leave_out})

    def touched(self, changes: Iterable[Change]) -> list[Change]:
        """The part of the own change that this gate is about."""
        matches = path_matcher(self.paths or ("**",))
        if not self.uses("changed"):
            return [change for change in every_file(changes) if matches(change.path)]
        # A linter is given the pull's own files, and not those of another project.
        remaining = (c for c in changes if c.status != "deleted" and not c.inside)
        return [change for change in remaining if matches(change.path)]
