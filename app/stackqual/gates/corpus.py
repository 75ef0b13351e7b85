"""``corpus``: the tool handles each item at least as well as it did before."""

from typing import ClassVar

from stackqual.domain.jobs import GateRecipe, Task
from stackqual.domain.observations import Observation
from stackqual.gates.bench import Bench
from stackqual.gates.inspecting import SILENT_ON, InspectingGate
from stackqual.gates.items import OTHER_OUTPUT
from stackqual.gates.kind import About, Held


class CorpusGate(InspectingGate):
    """Passes when the tool handles each item of a corpus at least as well as before."""

    about: ClassVar[About] = About(
        "Corpus",
        "No item ends worse than on the baseline.",
        silent_on=SILENT_ON,
        changed=OTHER_OUTPUT,
    )

    def execute(self, recipe: GateRecipe, task: Task, bench: Bench) -> Observation | Held:
        assert task.item is not None
        source = bench.stage(task.item)
        output = bench.place("output", source.name)
        run = bench.produce(
            self.run, output, self.fail_on, self.refused, empty_from_empty=True, input=source
        )
        return self.inspect(bench.kept(run, output), task, output, bench) if run.ok else run
