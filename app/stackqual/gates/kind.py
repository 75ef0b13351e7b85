"""A gate that can be executed as well as planned and judged."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from stackqual.domain.commands import Command
from stackqual.domain.fields import Regex, Run
from stackqual.domain.gate import Gate
from stackqual.domain.jobs import GateRecipe, Task
from stackqual.domain.observations import Observation
from stackqual.gates.bench import Bench


@dataclass(frozen=True)
class Held:
    """A run that waits for a check which is far cheaper for many items at once."""

    observation: Observation
    files: dict[str, Path]
    """Files on the task's bench. They are moved to where they last until the review."""


class GateKind(Gate):
    @abstractmethod
    def execute(self, recipe: GateRecipe, task: Task, bench: Bench) -> Observation | Held:
        """Observe one task on one side. Raise MachineFaultError if the machine is to blame."""

    def review(self, recipe: GateRecipe, held: Sequence[Held], bench: Bench) -> list[Observation]:
        """The last word on each run that ``execute`` held, in order."""
        return [run.observation for run in held]


class RunningGate(GateKind):
    """A gate with a command."""

    run: Run
    fail_on: Regex | None = None

    @property
    def commands(self) -> dict[str, Command]:
        return {"run": self.run}
