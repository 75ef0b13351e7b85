"""Runs one build, gate or item again on both sides, without a qualification.

``repro`` runs an ``Experiment`` once, and ``bisect`` runs it at several commits.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from pydantic import Field

from stackqual.context import Context
from stackqual.core.assessment import Assessment, Side
from stackqual.core.builds import Built
from stackqual.core.corpora import Item
from stackqual.core.errors import MachineFaultError, NotFoundError
from stackqual.core.facts import Facts, Fault, Inputs, Requests
from stackqual.core.gate_context import GateResult, fault_reason
from stackqual.core.jobs import BuildRecipe, GateRecipe, JobSpec, NeededJob, Recipe, Task
from stackqual.core.observations import Observation, Transition
from stackqual.core.policy import Policy
from stackqual.core.preparation import Answer, Preparation
from stackqual.core.reasons import Code
from stackqual.core.records import Record
from stackqual.core.reports import WHOLE_RUN, ItemReport, Outcome
from stackqual.core.text import cell_name, listed, suggestion
from stackqual.db import qualifications
from stackqual.db.qualifications import new_token

_LINE = re.compile(r":\d+$")
_MACHINE_FAULTS = (Code.INFRASTRUCTURE, Code.NO_WORKER)
_SIDES: tuple[Side, ...] = ("base", "baseline", "candidate")
LOWER_LAYER = "below"
"""The side of a lower layer, which is built only to speed up the builds above it."""


class ReproCase(Record):
    """A build, a whole gate, or one item of a gate in one cell."""

    build: str | None = None
    gate: str | None = None
    item: str | None = None
    cell: dict[str, str] = Field(default_factory=dict)
    was: Transition | None = None
    """The item's transition in the pull's last qualification."""

    def is_whole(self, path: str) -> bool:
        """Whether a gate without a corpus uses this item path for its command as a whole."""
        return path in (self.gate, WHOLE_RUN)

    def __str__(self) -> str:
        if self.gate is None:
            return f"build {self.build}"
        parts = [f"gate {self.gate}", self.item and f"item {self.item}", cell_name(self.cell)]
        return ", ".join(filter(None, parts))


class Showing(StrEnum):
    """What a new run of a case shows."""

    FAILS = "fails"
    """It fails, and the baseline does not fail or fails less badly."""
    WORKS = "works"
    FAILS_ALREADY = "fails_already"
    """It fails, but no worse than on the baseline."""
    FLAKY = "flaky"
    UNKNOWN = "unknown"
    FAULT = "fault"
    """The machine failed."""


class ReproOutcome(Record):
    showing: Showing
    message: str = ""
    item: ItemReport | None = None


@dataclass(frozen=True)
class RunRequest:
    """One run that an experiment needs."""

    recipe: Recipe
    task: Task
    attempt: int
    sides: Mapping[str, str]
    """The side that each checkout or set of artifacts belongs to, by its key."""
    trees: Sequence[str]
    """The trees whose builds should stay cached during the run."""
    is_new_form: bool = False
    """Whether it runs the candidate's version of an item that the pull edits."""

    @property
    def side(self) -> str:
        if isinstance(self.recipe, BuildRecipe):
            return self.sides.get(self.recipe.checkout.tree, "overlay")
        assert isinstance(self.recipe, GateRecipe)
        if self.recipe.role == "reference":
            return "reference"
        return self.sides.get(self.recipe.tree.key, "overlay")


_SHOWING_OF_TRANSITION = {
    Transition.REGRESSED: Showing.FAILS,
    Transition.WORSENED: Showing.FAILS,
    Transition.FLAKY: Showing.FLAKY,
    Transition.NOISY: Showing.FLAKY,
    Transition.UNKNOWN: Showing.UNKNOWN,
    Transition.STILL_FAILING: Showing.FAILS_ALREADY,
}


class Experiment:
    """Runs one case in this process, by the rules of ``core.walk`` but without a qualification.

    A gate's runs stay in memory. If they were stored as evidence, a passing run would turn a
    failure into ``flaky``, and a failing run would excuse the pull above, whose baseline is this
    candidate.
    """

    def __init__(
        self,
        context: Context,
        policy: Policy,
        case: ReproCase,
        execute: Callable[[RunRequest], Observation],
    ) -> None:
        self._context, self._policy, self._case = context, policy, case
        self._execute = execute
        self._evidence = _ScratchEvidence(context, case)
        self._token = new_token()
        self._builds: dict[Side, Answer[Built]] = {}
        self._seen: ItemReport | None = None

    def find(self, inputs: Inputs, again: str | None = None) -> ReproOutcome:
        """Run the case until it can be judged.

        Each new token in ``again`` adds one attempt, and all attempts so far count.
        """
        gate = self._case.gate
        requests = Requests(
            survey=self._token,
            reruns={gate: again} if gate and again else {},
            rebuild=None if gate else again,
            started=frozenset(self._policy.gates),
        )
        # The audit's reasons would stop a qualification, but must not stop an experiment.
        stack = inputs.stack.model_copy(update={"reasons": ()})
        inputs = inputs.model_copy(update={"stack": stack})
        faults: dict[str, Fault] = {}
        while True:
            facts = Facts(
                inputs, self._policy, requests, self._evidence, faults, describes_changes=False
            )
            needed_jobs, outcome = (
                self._assess_gate(facts, gate) if gate else self._assess_build(facts)
            )
            if not needed_jobs:
                self._seen = self._seen or outcome.item
                return outcome
            for needed in needed_jobs.values():
                if fault := self._run_job(needed.job, inputs):
                    faults[needed.job.digest] = fault

    def _assess_build(self, facts: Facts) -> tuple[dict[str, NeededJob], ReproOutcome]:
        name, trees = self._case.build, dict(zip(_SIDES, facts.inputs.trees, strict=True))
        assert name is not None
        prepare = Preparation(facts, self._policy, self._policy.gates, {})
        self._builds = {side: prepare.build(name, trees[side]) for side in _SIDES[1:]}
        return prepare.needed_jobs, _build_outcome(
            name, self._builds["baseline"], self._builds["candidate"]
        )

    def _assess_gate(self, facts: Facts, name: str) -> tuple[dict[str, NeededJob], ReproOutcome]:
        gate, stack = self._policy.gates[name], facts.inputs.stack
        assert stack.baseline is not None
        assert stack.candidate is not None
        only_gate = {name: gate.narrowed_to(self._case.cell)}
        narrowed = self._policy.model_copy(update={"gates": only_gate})
        assessment = Assessment(facts, narrowed, stack.baseline, stack.candidate)
        self._builds = {side: made for (_, side), made in assessment.builds.items()}
        if name not in assessment.results:
            return {}, ReproOutcome(
                showing=Showing.WORKS, message="none of the gate's paths changed"
            )
        seen = None if gate.corpus_name else self._seen
        return assessment.needed_jobs, gate_outcome(self._case, assessment.results[name], seen)

    def _run_job(self, job: JobSpec, inputs: Inputs) -> Fault | None:
        if missing := sorted(set(job.worker) - set(self._context.settings.labels)):
            message = f"this machine lacks the label {listed(missing)} in STACKQUAL_LABELS"
            return Fault(code=Code.NO_WORKER, message=message)
        recipe, known = job.recipe, self._evidence.observations(job.recipe.key)
        if isinstance(recipe, BuildRecipe) and not known:
            known.update(self._stored_builds(recipe))
        if isinstance(recipe, GateRecipe) and self._case.gate:
            # Restore the full matrix, because other settings may name the cells that were removed.
            settings = self._policy.gates[self._case.gate].settings()
            recipe = recipe.model_copy(update={"settings": settings})
        sides = dict.fromkeys(filter(None, inputs.layer_trees), LOWER_LAYER)
        sides |= dict(zip(inputs.trees, _SIDES, strict=True)) | dict(self._sides_by_key())
        for task in job.tasks:
            while attempt := job.goal.next_attempt(known[task.key]):
                is_new = bool(task.item and task.item.key in self._evidence.new_forms)
                try:
                    run = self._execute(
                        RunRequest(recipe, task, attempt, sides, inputs.trees, is_new)
                    )
                except (MachineFaultError, OSError) as error:
                    return Fault(message=str(error).encode(errors="replace").decode())
                known[task.key][attempt] = replace(run, rerun=job.goal.rerun)
                if isinstance(recipe, BuildRecipe) and run.ok:
                    self._store_first_build(recipe, task, run)
        return None

    def _sides_by_key(self) -> Iterable[tuple[str, str]]:
        """The side of each checkout and set of artifacts. Of two equal sides, the later wins."""
        for side in _SIDES:
            if side in self._builds and (built := self._builds[side].value):
                yield from ((part.key, side) for part in (built.checkout, built.artifacts) if part)

    def _stored_builds(self, recipe: BuildRecipe) -> dict[str, dict[int, Observation]]:
        """The stored runs of a build that succeeded. An experiment reuses no other evidence."""
        with self._context.database.read() as session:
            stored = qualifications.observations(session, recipe.key)
        return {key: {1: run} for key, runs in stored.items() if (run := runs[max(runs)]).ok}

    def _store_first_build(self, recipe: BuildRecipe, task: Task, run: Observation) -> None:
        """Store a build that nobody has tried yet. A build that failed before stays failed."""
        with self._context.database.write() as session:
            if not qualifications.observations(session, recipe.key):
                qualifications.append_observations(session, recipe.key, [(task.key, 1, run)])


class _ScratchEvidence:
    """An experiment's evidence, in memory. Its corpus contains only the case's item."""

    def __init__(self, context: Context, case: ReproCase) -> None:
        self._context, self._case = context, case
        self._runs: dict[str, dict[str, dict[int, Observation]]] = {}
        self.new_forms: set[str] = set()

    def observations(self, recipe: str) -> dict[str, dict[int, Observation]]:
        return self._runs.setdefault(recipe, defaultdict(dict))

    def text(self, blob: str) -> bytes | None:
        with self._context.database.read() as session:
            return qualifications.StoredEvidence(session, self._context.blobs).text(blob)

    def items(self, listing: str) -> Sequence[Item]:
        with self._context.database.read() as session:
            items = qualifications.StoredEvidence(session, self._context.blobs).items(listing)
        if found := [item for item in items if item.path == self._case.item]:
            self.new_forms = {item.edited.key for item in found if item.edited}
            return found
        hint = suggestion(self._case.item or "", (item.path for item in items))
        raise NotFoundError(f"Gate {self._case.gate} has no item {self._case.item!r}. {hint}")


def gate_outcome(
    case: ReproCase, result: GateResult, seen: ItemReport | None = None
) -> ReproOutcome:
    """What a gate's result shows about a case.

    A gate with a corpus ran only the case's item; any other gate ran in full. ``seen`` is the item
    as it failed at another commit.
    """
    why = result.reasons[0].message if result.reasons else result.summary
    if faults := [reason for reason in result.reasons if reason.code in _MACHINE_FAULTS]:
        return ReproOutcome(showing=Showing.FAULT, message=faults[0].message)
    whole = next((item for item in result.items if case.is_whole(item.path)), None)
    if case.item is None:
        if result.outcome is Outcome.FAIL:
            return ReproOutcome(showing=Showing.FAILS, message=result.summary, item=whole)
        if any(reason.code is Code.FLAKY for reason in result.reasons):
            return ReproOutcome(showing=Showing.FLAKY, message=why, item=whole)
    elif named := [item for item in result.items if _is_same_item(item, case.item, seen)]:
        whole = named[0]
    elif result.counts.total and not whole and not _is_truncated(result):
        # An item is left out of a complete list only if it is ok on both sides.
        return ReproOutcome(showing=Showing.WORKS)
    elif result.outcome is not Outcome.PASS:
        return ReproOutcome(showing=Showing.UNKNOWN, message=why)
    if whole:
        showing = _SHOWING_OF_TRANSITION.get(whole.transition, Showing.WORKS)
        return ReproOutcome(showing=showing, message=whole.message, item=whole)
    if result.outcome is Outcome.PASS:
        return ReproOutcome(showing=Showing.WORKS)
    return ReproOutcome(showing=Showing.UNKNOWN, message=why)


def _is_truncated(result: GateResult) -> bool:
    """Whether the gate left failures out of its list, so that the item may be among them."""
    shown = sum(
        _SHOWING_OF_TRANSITION.get(item.transition) is Showing.FAILS for item in result.items
    )
    return shown < result.counts.regressed + result.counts.worsened


def _is_same_item(item: ItemReport, path: str, seen: ItemReport | None) -> bool:
    """An item at ``file:line`` moves between commits, so it is matched by file and message."""
    if seen and _LINE.search(path):
        return (_LINE.sub("", item.path), item.message) == (_LINE.sub("", path), seen.message)
    return item.path == path


def _build_outcome(name: str, baseline: Answer[Built], candidate: Answer[Built]) -> ReproOutcome:
    if fault := candidate.fault or baseline.fault:
        return ReproOutcome(
            showing=Showing.FAULT, message=fault_reason(fault, f"Build {name}").message
        )
    if not candidate.failure:
        return ReproOutcome(showing=Showing.WORKS)
    showing = Showing.FAILS_ALREADY if baseline.failure else Showing.FAILS
    return ReproOutcome(showing=showing, message=candidate.failure.message)
