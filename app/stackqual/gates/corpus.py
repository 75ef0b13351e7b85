"""``corpus``: the tool handles each item at least as well as it did before."""

from stackqual.domain.jobs import GateRecipe, Task
from stackqual.domain.observations import Observation
from stackqual.gates.bench import Bench
from stackqual.gates.inspecting import InspectingGate
from stackqual.gates.kind import Held


class CorpusGate(InspectingGate):
    def execute(self, recipe: GateRecipe, task: Task, bench: Bench) -> Observation | Held:
        assert task.item is not None
        source = bench.stage(task.item)
        output = bench.place("output", source.name)
        run = bench.produce(
            self.run, output, self.fail_on, self.refused, empty_from_empty=True, input=source
        )
        return self.inspect(bench.kept(run, output), task, output, bench) if run.ok else run
