"""What a gate kind supplies beyond its judgement: how it runs, and how it is spoken of."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Self

from pydantic import model_validator

from stackqual.domain.commands import Command, check_placeholders
from stackqual.domain.fields import Regex, Run
from stackqual.domain.gate import Gate
from stackqual.domain.jobs import GateRecipe, Task
from stackqual.domain.observations import Observation
from stackqual.domain.reports import GateReport
from stackqual.gates.bench import Bench


@dataclass(frozen=True)
class About:
    """How pages speak of a kind."""

    title: str
    holds: str
    """What a pass shows. A gate compares with the baseline, so claim only that nothing is worse."""
    covers: str | None = None
    """A subject so usual that a reader is told when the policy has no gate for it."""
    silent_on: Mapping[str, str] = field(default_factory=dict)
    """What a reader might wrongly take from a pass, by the subject that would show it."""
    changed: str = "not the same, and no failure"
    """What it means that an item is ``changed``."""
    items_are_lines: bool = False
    """Its items are named ``file:line``, so that a reason leads to the diff."""
    stylesheet: str | None = None
    """A static file that its templates need."""


@dataclass(frozen=True)
class Held:
    """A run that waits for a check which is far cheaper for many items at once."""

    observation: Observation
    files: dict[str, Path]
    """Files on the task's bench. They are moved to where they last until the review."""


class GateKind(Gate):
    """A kind's docstring and those of its keys are its entry in the policy's schema."""

    about: ClassVar[About]
    takes_no: ClassVar[frozenset[str]] = frozenset()
    """Inherited keys that would do nothing for it, and that a policy may therefore not set."""

    @classmethod
    def policy_keys(cls) -> list[str]:
        keys = (field.alias or name for name, field in cls.model_fields.items())
        return [key for key in keys if key not in cls.takes_no]

    @classmethod
    def coverage(cls, report: GateReport) -> str:
        """The sentence that heads the gate's page."""
        return report.summary

    @classmethod
    def cell_notes(cls, report: GateReport) -> dict[str, str]:
        """A few words for each cell of the matrix that has any, by the cell's name."""
        return {}

    @abstractmethod
    def execute(self, recipe: GateRecipe, task: Task, bench: Bench) -> Observation | Held:
        """Observe one task on one side. Raise MachineFaultError if the machine is to blame."""

    def review(self, recipe: GateRecipe, held: Sequence[Held], bench: Bench) -> list[Observation]:
        """The last word on each run that ``execute`` held, in order."""
        return [run.observation for run in held]


class RunningGate(GateKind):
    """A gate with a command."""

    offers: ClassVar[tuple[str, ...]] = ("tree", "base")
    """The placeholders that its commands get values for."""

    run: Run
    """The command: a list of arguments, or a string for `sh -c`."""
    fail_on: Regex | None = None
    """A regex over its output that makes a run a failure even with exit 0."""

    @model_validator(mode="after")
    def _placeholders_get_values(self) -> Self:
        for key, command in self.commands.items():
            check_placeholders(command, self.offered_to(key), key)
        return self

    def offered_to(self, key: str) -> tuple[str, ...]:
        return self.offers

    @property
    def commands(self) -> dict[str, Command]:
        return {"run": self.run}
