"""``corpus``: the tool handles each item at least as well as it did before."""

from stackqual.domain.jobs import GateRecipe, Task
from stackqual.domain.observations import Observation
from stackqual.gates.bench import Bench
from stackqual.gates.items import ItemGate


class CorpusGate(ItemGate):
    def execute(self, recipe: GateRecipe, task: Task, bench: Bench) -> Observation:
        assert task.item is not None
        source = bench.stage(task.item)
        output = bench.place("output", source.name)
        return bench.produce(
            self.run, output, self.fail_on, self.refused, empty_from_empty=True, input=source
        )
