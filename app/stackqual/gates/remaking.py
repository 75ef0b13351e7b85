"""Works out the jobs that make an item gate's outputs again on request, and compare them.

Like a gate's assessment, it starts from the beginning each time, and asks a ledger for whatever is
missing. Its recipes belong to one request, so none of their runs is evidence for a verdict.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import partial

from stackqual.core.builds import Built
from stackqual.core.gate_context import GateContext
from stackqual.core.jobs import Task
from stackqual.core.observations import Observation
from stackqual.core.policy import Gate
from stackqual.core.references import Place, place
from stackqual.core.remake import OutputState, RemakeOutcome
from stackqual.core.text import counted
from stackqual.gates.changes.comparison import analysis_recipe, output_key, stored_blob
from stackqual.gates.changes.job import Findings
from stackqual.gates.changes.noise import OutputPair
from stackqual.gates.items import ItemGate

Missing = Sequence[tuple[int, int]]
"""The number of each pair with an output to make again, and the side: 0 is the older one."""


@dataclass(frozen=True)
class Source:
    """What made the outputs of one side."""

    name: str
    """The side's name in a message, as in `the baseline`."""
    context: GateContext
    built: Built | None
    """None if the side does not build on the workers as they are now."""
    new_forms: Set[Place]
    """The items that ran in the version that the pull gives them."""


def has_outputs(gate: Gate | None) -> bool:
    return isinstance(gate, ItemGate)


@dataclass
class Remaking:
    """One look at how far a request has come. Its methods return None while a job is due."""

    token: str
    old: Source
    new: Source
    compared: Sequence[OutputPair]
    steady: Sequence[OutputPair] = ()
    recipes: set[str] = field(default_factory=set)
    """Collects the keys of the recipes that belong to the request."""
    _remade: dict[str, Mapping[str, str]] = field(default_factory=dict)
    _problems: list[tuple[OutputState, str]] = field(default_factory=list)

    def one_item(self) -> RemakeOutcome | None:
        """Make the outputs that have no blob, and read both as programs unless they are text."""
        (pair,), context = self.compared, self.new.context
        sides = pair.baseline, pair.candidate
        lacking = [n for n, runs in enumerate(sides) if runs and "output" not in runs[0].blobs]
        if not self._remake([(0, side) for side in lacking]):
            return None
        if self._problems:
            state, message = self._problems[0]
            return RemakeOutcome(state=state, message=message)
        assert isinstance(context.gate, ItemGate)
        texts = (
            context.ledger.facts.evidence.text(stored_blob(runs, self._remade) or "")
            for runs in sides
        )
        if context.gate.number_layout or not all(sides) or None not in texts:
            return RemakeOutcome()
        return RemakeOutcome() if self._analyse(is_final=True) else None

    def whole_gate(self) -> RemakeOutcome | None:
        """Compare all the outputs. The first comparison only lists any that are missing."""
        found = self._analyse(is_final=False)
        if found and found.missing:
            found = self._analyse(is_final=True) if self._remake(found.missing) else None
        if found is None:
            return None
        if not self._problems:
            return RemakeOutcome(summary=found.summary)
        state, first = self._problems[0]
        message = f"{counted(len(self._problems), 'output')} could not be compared. {first}"
        return RemakeOutcome(state=state, message=message, summary=found.summary)

    def _analyse(self, *, is_final: bool) -> Findings | None:
        context = self.new.context
        assert isinstance(context.gate, ItemGate)
        # Limits hold against a pull's own baseline, and say nothing about any other side.
        limits = context.gate.limits if self.old.context is context else {}
        blob_of = partial(stored_blob, remade=self._remade)
        recipe = analysis_recipe(
            context, self.compared, self.steady, blob_of, limits, is_final, self.token
        )
        self.recipes.add(recipe.key)
        runs = context.ledger.gather(recipe).whole
        return Findings.model_validate(runs[-1].detail) if runs else None

    def _remake(self, missing: Missing) -> bool:
        """A task's key is the digest that its output should have, so its run is easy to find."""
        sources, pending = (self.old, self.new), False
        items = [{item.path: item for item in source.context.items} for source in sources]
        tasks = defaultdict[tuple[int, tuple[tuple[str, str], ...]], list[Task]](list)
        for number, side in missing:
            pair, source = self.compared[number], sources[side]
            output = (pair.baseline, pair.candidate)[side][0].output
            if (item := items[side].get(pair.path)) is None or output is None:
                self._problems.append(("failed", f"The corpus no longer has {pair.path}."))
                continue
            is_new = place(pair.path, pair.cell) in source.new_forms
            version = item.edited if is_new and item.edited else item
            tasks[side, tuple(pair.cell.items())].append(Task(output, version))
        for (side, cell), some in tasks.items():
            source = sources[side]
            if source.built is None:
                self._problems.append(("failed", f"The build of {source.name} now fails."))
                continue
            given = {"request": self.token}
            recipe = source.context.recipe(source.built, dict(cell), "remake", given=given)
            self.recipes.add(recipe.key)
            made = source.context.ledger.gather(recipe, some)
            pending |= made.pending
            for task in some if not made.pending else ():
                self._take(task, made.runs[task.key][-1], source.name)
        return not pending

    def _take(self, task: Task, run: Observation, side: str) -> None:
        assert task.item is not None
        what = f"The output of {task.item.path} on {side}"
        if not run.ok:
            self._problems.append(("failed", f"{what} could not be made again: {run.message}"))
        elif run.output != task.key:
            why = "so it is noisy, or it depends on something that has changed on the workers"
            self._problems.append(("noisy", f"{what} came out differently this time, {why}."))
        elif not run.blobs:
            self._problems.append(("failed", f"{what} is too large to store."))
        else:
            self._remade[output_key(run)] = run.blobs
