"""A gate that can be executed as well as planned and judged."""

from abc import abstractmethod

from stackqual.domain.gate import Gate
from stackqual.domain.jobs import GateRecipe, Task
from stackqual.domain.observations import Observation
from stackqual.gates.bench import Bench


class GateKind(Gate):
    @abstractmethod
    def execute(self, recipe: GateRecipe, task: Task, bench: Bench) -> Observation:
        """Observe one task on one side. Raise MachineFaultError if the machine is to blame."""
