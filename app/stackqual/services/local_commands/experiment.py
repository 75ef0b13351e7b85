"""Runs one case in this process, through the rules of ``plan``, with no qualification.

A gate's runs stay in memory. As evidence, a run that passed would turn a failure into ``flaky``,
and one that failed would excuse the pull above, whose baseline this candidate is.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from stackqual.domain.assessment import Assessment, Side
from stackqual.domain.builds import Built
from stackqual.domain.cases import Case, Finding, Showing, of_build, of_gate
from stackqual.domain.corpora import Item
from stackqual.domain.errors import MachineFaultError, NotFoundError
from stackqual.domain.facts import Facts, Fault, Inputs, Requests
from stackqual.domain.jobs import BuildRecipe, GateRecipe, Job, Recipe, Task
from stackqual.domain.ledger import Want
from stackqual.domain.observations import Observation
from stackqual.domain.policy import Policy
from stackqual.domain.preparation import Answer, Preparation
from stackqual.domain.reasons import Code
from stackqual.domain.reports import ItemReport
from stackqual.domain.wording import listed, suggestion
from stackqual.gates.items import ItemGate
from stackqual.services.context import Context
from stackqual.services.judging.advance import new_token
from stackqual.store import evidence

_SIDES: tuple[Side, ...] = ("base", "baseline", "candidate")
BELOW = "below"
"""The side of a lower layer, which is built only for the sake of the builds above it."""


@dataclass(frozen=True)
class Order:
    """One run to carry out."""

    recipe: Recipe
    task: Task
    attempt: int
    sides: Mapping[str, str]
    """The side that each checkout or set of artifacts belongs to, by its key."""
    trees: Sequence[str]
    """Whose builds are worth keeping meanwhile."""
    is_new_form: bool = False
    """It runs an item as the pull has edited it."""

    @property
    def side(self) -> str:
        if isinstance(self.recipe, BuildRecipe):
            return self.sides.get(self.recipe.checkout.tree, "overlay")
        assert isinstance(self.recipe, GateRecipe)
        if self.recipe.role == "reference":
            return "reference"
        return self.sides.get(self.recipe.tree.key, "overlay")


class Experiment:
    def __init__(
        self,
        context: Context,
        policy: Policy,
        case: Case,
        carry_out: Callable[[Order], Observation],
    ) -> None:
        self._context, self._policy, self._case = context, policy, case
        self._carry_out = carry_out
        self._evidence = _Scratch(context, case)
        self._survey = new_token()
        self._builds: dict[Side, Answer[Built]] = {}
        self._seen: ItemReport | None = None

    def find(self, inputs: Inputs, again: str | None = None) -> Finding:
        """Each new token in ``again`` adds one attempt, and every attempt counts."""
        gate = self._case.gate
        requests = Requests(
            survey=self._survey,
            reruns={gate: again} if gate and again else {},
            rebuild=None if gate else again,
            started=frozenset(self._policy.gates),
        )
        # What the audit holds against a pull keeps no experiment from running.
        stack = inputs.stack.model_copy(update={"reasons": ()})
        inputs = inputs.model_copy(update={"stack": stack})
        faults: dict[str, Fault] = {}
        while True:
            facts = Facts(inputs, self._policy, requests, self._evidence, faults)
            wants, finding = self._gate(facts, gate) if gate else self._build(facts)
            if not wants:
                self._seen = self._seen or finding.item
                return finding
            for want in wants.values():
                if fault := self._work(want.job, inputs):
                    faults[want.job.digest] = fault

    def _build(self, facts: Facts) -> tuple[dict[str, Want], Finding]:
        name, trees = self._case.build, dict(zip(_SIDES, facts.inputs.trees, strict=True))
        assert name is not None
        prepare = Preparation(facts, self._policy, self._policy.gates, {})
        self._builds = {side: prepare.build(name, trees[side]) for side in _SIDES[1:]}
        return prepare.wants, of_build(name, self._builds["baseline"], self._builds["candidate"])

    def _gate(self, facts: Facts, name: str) -> tuple[dict[str, Want], Finding]:
        gate, stack = self._policy.gates[name], facts.inputs.stack
        assert stack.baseline is not None
        assert stack.candidate is not None
        if isinstance(gate, ItemGate):
            cell = {axis: (value,) for axis, value in self._case.cell.items()}
            gate = gate.model_copy(update={"matrix": cell, "must_pass": ()})
        narrowed = self._policy.model_copy(update={"gates": {name: gate}})
        assessment = Assessment(facts, narrowed, stack.baseline, stack.candidate)
        self._builds = {side: made for (_, side), made in assessment.builds.items()}
        if name not in assessment.results:
            return {}, Finding(showing=Showing.WORKS, message="none of the gate's paths changed")
        seen = None if gate.corpus_name else self._seen
        return assessment.wants, of_gate(self._case, assessment.results[name], seen)

    def _work(self, job: Job, inputs: Inputs) -> Fault | None:
        if lacking := sorted(set(job.worker) - set(self._context.settings.labels)):
            message = f"this machine lacks the label {listed(lacking)} in STACKQUAL_LABELS"
            return Fault(code=Code.NO_WORKER, message=message)
        recipe, known = job.recipe, self._evidence.observations(job.recipe.key)
        if isinstance(recipe, BuildRecipe) and not known:
            known.update(self._stored(recipe))
        if isinstance(recipe, GateRecipe) and self._case.gate:
            # Other settings may name cells of the matrix that were narrowed away.
            settings = self._policy.gates[self._case.gate].settings()
            recipe = recipe.model_copy(update={"settings": settings})
        sides = dict.fromkeys(filter(None, inputs.layer_trees), BELOW)
        sides |= dict(zip(inputs.trees, _SIDES, strict=True)) | dict(self._keys())
        for task in job.tasks:
            while attempt := job.goal.next_attempt(known[task.key]):
                is_new = bool(task.item and task.item.key in self._evidence.new_forms)
                try:
                    run = self._carry_out(Order(recipe, task, attempt, sides, inputs.trees, is_new))
                except (MachineFaultError, OSError) as error:
                    return Fault(message=str(error).encode(errors="replace").decode())
                known[task.key][attempt] = replace(run, rerun=job.goal.rerun)
                if isinstance(recipe, BuildRecipe) and run.ok:
                    self._store_first(recipe, task, run)
        return None

    def _keys(self) -> Iterable[tuple[str, str]]:
        """Where two sides are the same, the later name wins."""
        for side in _SIDES:
            if side in self._builds and (built := self._builds[side].value):
                yield from ((part.key, side) for part in (built.checkout, built.artifacts) if part)

    def _stored(self, recipe: BuildRecipe) -> dict[str, dict[int, Observation]]:
        """Of all that was observed before, only a build that worked is taken on trust."""
        with self._context.database.read() as session:
            stored = evidence.observations(session, recipe.key)
        return {key: {1: run} for key, runs in stored.items() if (run := runs[max(runs)]).ok}

    def _store_first(self, recipe: BuildRecipe, task: Task, run: Observation) -> None:
        """A build that nobody has tried is worth keeping. One that failed before stays failed."""
        with self._context.database.write() as session:
            if not evidence.observations(session, recipe.key):
                evidence.append(session, recipe.key, [(task.key, 1, run)])


class _Scratch:
    """The experiment's own evidence. Of the corpus it shows the case's item alone."""

    def __init__(self, context: Context, case: Case) -> None:
        self._context, self._case = context, case
        self._runs: dict[str, dict[str, dict[int, Observation]]] = {}
        self.new_forms: set[str] = set()

    def observations(self, recipe: str) -> dict[str, dict[int, Observation]]:
        return self._runs.setdefault(recipe, defaultdict(dict))

    def items(self, listing: str) -> Sequence[Item]:
        with self._context.database.read() as session:
            items = evidence.StoredEvidence(session, self._context.blobs).items(listing)
        if found := [item for item in items if item.path == self._case.item]:
            self.new_forms = {item.edited.key for item in found if item.edited}
            return found
        hint = suggestion(self._case.item or "", (item.path for item in items))
        raise NotFoundError(f"Gate {self._case.gate} has no item {self._case.item!r}. {hint}")
