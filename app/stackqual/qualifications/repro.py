"""``stackqual repro``: runs one failure again on both sides, and saves its files.

``choose_case`` turns the user's options and the pull's last qualification into a ``ReproCase``. An
``Experiment`` runs that case, and ``reproduce`` saves and reports the runs. ``bisect`` uses the
same experiment at several commits.
"""

import re
import shutil
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import count
from pathlib import Path

from pydantic import Field
from sqlalchemy.orm import Session

from stackqual.context import Context
from stackqual.core.assessment import Assessment, Side
from stackqual.core.builds import Built
from stackqual.core.corpora import Item
from stackqual.core.errors import MachineFaultError, NotFoundError, PolicyError, StackqualError
from stackqual.core.facts import Facts, Fault, Inputs, Requests
from stackqual.core.gate_context import GateResult, fault_reason
from stackqual.core.jobs import BuildRecipe, GateRecipe, JobSpec, NeededJob, Recipe, Task
from stackqual.core.observations import Observation, Status, Transition
from stackqual.core.policy import Gate, Policy
from stackqual.core.preparation import Answer, Preparation
from stackqual.core.pulls import pull_number
from stackqual.core.reasons import Code
from stackqual.core.records import Record
from stackqual.core.reports import WHOLE_RUN, ItemReport, Outcome
from stackqual.core.text import cell_name, listed, suggestion
from stackqual.db import pulls, qualifications
from stackqual.db.lookup import find_pull
from stackqual.db.qualifications import new_token
from stackqual.db.tables import QualificationRow
from stackqual.qualifications.inputs import freeze_inputs
from stackqual.qualifications.requalification import check_gates
from stackqual.stacks.local import LocalStacks
from stackqual.stacks.policies import policy_of, read_policy

_LINE = re.compile(r":\d+$")
_MACHINE_FAULTS = (Code.INFRASTRUCTURE, Code.NO_WORKER)
_WORST_FIRST = list(Transition)
_NOT_PASSING = (Outcome.FAIL, Outcome.INCONCLUSIVE)
_SIDES: tuple[Side, ...] = ("base", "baseline", "candidate")
_LOWER_LAYER = "below"
"""The side of a lower layer, which is built only to speed up the builds above it."""
_NOT_FAILURES = (Transition.STILL_FAILING, Transition.UNKNOWN, Transition.FIXED, Transition.CHANGED)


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
class ReproSubject:
    """A pull, and what its last qualification found."""

    inputs: Inputs
    qualified: str | None = None
    """The head that was last qualified, or None if there is no qualification."""
    failures: list[ReproCase] = field(default_factory=list)
    """The failures, the most serious first."""
    listed: list[ReproCase] = field(default_factory=list)
    """Every item that the qualification lists, even those that do not affect their gate."""

    @property
    def policy(self) -> Policy:
        if (policy := policy_of(self.inputs.policy)) is None:
            raise PolicyError(self.inputs.policy.error)
        return policy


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


class SideRun(Record):
    side: str
    status: Status
    message: str
    seconds: float
    peak_memory: int
    folder: str
    other_form: bool = False
    """Whether the pull edits the item, and this run is of the version that did not decide."""


class Reproduction(Record):
    pull: str
    head: str
    case: ReproCase
    reproduced: bool | None
    """Whether the failure occurred again. Null if the runs do not show either way."""
    news: bool
    """Whether it failed here although the pull's last qualification has no such failure."""
    showing: Showing
    transition: Transition | None
    message: str
    runs: tuple[SideRun, ...]
    folder: str | None
    """Null if nothing ran."""


_SHOWING_OF_TRANSITION = {
    Transition.REGRESSED: Showing.FAILS,
    Transition.WORSENED: Showing.FAILS,
    Transition.FLAKY: Showing.FLAKY,
    Transition.NOISY: Showing.FLAKY,
    Transition.UNKNOWN: Showing.UNKNOWN,
    Transition.STILL_FAILING: Showing.FAILS_ALREADY,
}


def local_subject(stacks: LocalStacks, policy: Path | None) -> ReproSubject:
    """The local pull as it is now, so that a fixed branch can be tried on its old failure."""
    pull = stacks.requested_pull()
    inputs = freeze_inputs(
        stacks.context, stacks.resolve(pull), read_policy(policy) if policy else None
    )
    with stacks.context.database.read() as session:
        row = pulls.find(session, stacks.repository_id, pull.key)
        last = qualifications.latest(session, row.id) if row else None
        return _subject(session, inputs, last) if last else ReproSubject(inputs)


def service_subject(
    context: Context, name: str, pull_name: str, policy: Path | None
) -> ReproSubject:
    """The pull as the service last qualified it."""
    with context.database.read() as session:
        row = find_pull(session, name, pull_number(name, pull_name) or 0)
        if (last := qualifications.latest(session, row.id)) is None:
            raise NotFoundError(f"The service has not qualified {row.pull.name} yet.")
        inputs = (
            freeze_inputs(context, last.inputs.stack, read_policy(policy))
            if policy
            else last.inputs
        )
        return _subject(session, inputs, last)


def choose_case(
    subject: ReproSubject, gate: str | None, item: str | None, cells: Sequence[str]
) -> ReproCase:
    """The case to run. Anything not named is taken from the most serious failure that matches."""
    policy, cell = subject.policy, _parse_cell(cells)
    check_gates(() if gate is None else (gate,), list(policy.gates))
    if gate is not None:
        _check_cell(gate, policy.gates[gate], cell)
    if item and all(case.item != item for case in subject.listed):  # Perhaps a test program.
        item = next((c.item for c in subject.failures if str(c.item).startswith(f"{item}::")), item)
    for case in subject.failures if item is None else [*subject.failures, *subject.listed]:
        if case.gate is None:
            needed = {policy.build_of(g) for n, g in policy.gates.items() if gate in (n, None)}
            if item is None and not cell and case.build in needed:
                return case
        elif (
            case.gate in policy.gates
            and gate in (case.gate, None)
            and item in (case.item, None)
            and cell.items() <= case.cell.items()
        ):
            return _completed(policy, case)
    if gate is None:
        gate = _only_gate(subject, item, cell)
    return _completed(policy, ReproCase(gate=gate, item=item, cell=cell))


def new_repro_folder(context: Context, asked: Path | None) -> Path:
    """The requested folder if it is empty, and otherwise a new folder inside it."""
    parent = (asked or context.settings.home / "repro").absolute()
    try:
        parent.mkdir(parents=True, exist_ok=True)
        if asked and not any(parent.iterdir()):
            return parent
        return _make_unused_folder(parent, "repro")
    except OSError as error:
        raise StackqualError(f"Files cannot be saved in {parent}: {error.strerror}.") from error


def reproduce(
    context: Context,
    subject: ReproSubject,
    case: ReproCase,
    folder: Path,
    execute: Callable[[RunRequest, Path | None], Observation],
) -> Reproduction:
    """Run a case, with a subfolder for each run. ``execute`` saves a run's files there."""
    runs: list[SideRun] = []
    new_forms: set[str] = set()

    def run(request: RunRequest) -> Observation:
        if isinstance(request.recipe, GateRecipe) and request.recipe.role in ("run", "reference"):
            place = _make_unused_folder(
                folder, f"{request.side}-new" if request.is_new_form else request.side
            )
            if request.is_new_form:
                new_forms.add(str(place))
            seen = execute(request, place)
        else:
            seen = execute(request, None)
            is_build = isinstance(request.recipe, BuildRecipe)
            if not is_build or (seen.ok and case.gate) or request.side == _LOWER_LAYER:
                return seen
            place = _make_unused_folder(folder, f"{request.side}-build")
            if seen.log:
                shutil.copyfile(context.blobs.path(seen.log), place / "build.log")
        shown = {key: getattr(seen, key) for key in ("status", "message", "seconds", "peak_memory")}
        runs.append(SideRun(side=request.side, folder=str(place), **shown))
        return seen

    outcome = Experiment(context, subject.policy, case, run).find(subject.inputs)
    check_known(subject, case, outcome)
    is_new = bool(outcome.item and outcome.item.form == "new")
    runs = [r.model_copy(update={"other_form": (r.folder in new_forms) != is_new}) for r in runs]
    transition = outcome.item.transition if outcome.item else None
    if outcome.showing is Showing.WORKS and case.item:
        transition = transition or Transition.SAME
    return Reproduction(
        pull=subject.inputs.stack.pull,
        head=subject.inputs.stack.head,
        case=case,
        reproduced=_reproduced(case, outcome),
        news=outcome.showing in (Showing.FAILS, Showing.FLAKY)
        and not _is_known_failure(subject, case),
        showing=outcome.showing,
        transition=transition,
        message=outcome.message,
        runs=tuple(_with_item_statuses(runs, outcome)),
        folder=str(folder) if runs else None,
    )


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
        sides = dict.fromkeys(filter(None, inputs.layer_trees), _LOWER_LAYER)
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


def check_known(subject: ReproSubject, case: ReproCase, outcome: ReproOutcome) -> None:
    """Refuse an unknown item name.

    A gate without a corpus does not list the items that pass, so a mistyped name would seem to
    pass.
    """
    if case.gate and case.item and not subject.policy.gates[case.gate].corpus_name:
        known = {c.item for c in subject.listed if c.gate == case.gate and c.item}
        if outcome.showing is Showing.WORKS and not outcome.item and case.item not in known:
            hint = f" {suggestion(case.item, known)}" if known else ""
            raise NotFoundError(
                f"Gate {case.gate} reports nothing about {case.item!r}: "
                f"it passes on both sides, or does not exist.{hint}"
            )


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


def _subject(session: Session, inputs: Inputs, last: QualificationRow) -> ReproSubject:
    judgement, listing = last.judgement, []
    failures = [
        ReproCase(build=build.name)
        for build in judgement.builds
        if build.side == "candidate" and build.status not in (Status.OK, None)
    ]
    for gate in sorted(
        judgement.gates, key=lambda g: (g.outcome is not Outcome.FAIL, not g.required)
    ):
        items = [
            ReproCase(gate=gate.name, item=item.path, cell=item.cell, was=item.transition)
            for item in qualifications.gate_items(session, last.id, gate.name, limit=sys.maxsize)
        ]
        items.sort(key=lambda case: _WORST_FIRST.index(case.was or Transition.SAME))
        listing += items
        if gate.outcome in _NOT_PASSING:
            failing = [c for c in items if c.was not in (Transition.FIXED, Transition.CHANGED)]
            failures += failing or [ReproCase(gate=gate.name)] * (gate.outcome is Outcome.FAIL)
    return ReproSubject(inputs, last.head, failures, listing)


def _only_gate(subject: ReproSubject, item: str | None, cell: dict[str, str]) -> str:
    """The gate to use when no failure matches. It raises unless there is exactly one choice."""
    pull, gates = subject.inputs.stack.pull, subject.policy.gates
    if item is None:
        if subject.qualified is None:
            why = f"{pull} has not been qualified here. Run `stackqual check`, or"
        else:
            where = " in that cell" if cell else ""
            why = f"The last qualification of {pull} has no failure{where}. To run one anyway,"
        raise NotFoundError(f"{why} name a --gate and an --item.")
    matching = [name for name, gate in gates.items() if gate.corpus_name] or list(gates)
    if len(matching) == 1:
        return matching[0]
    known = {case.item for case in subject.failures if case.item}
    hint = f" {suggestion(item, known)}" if known else ""
    raise NotFoundError(
        f"No failure of {pull} is named {item!r}.{hint} "
        f"To run it anyway, add --gate {listed(matching, 30, 'or')}."
    )


def _completed(policy: Policy, case: ReproCase) -> ReproCase:
    """The case with its item and every axis of its cell filled in, where the gate needs them."""
    assert case.gate is not None
    gate = policy.gates[case.gate]
    _check_cell(case.gate, gate, case.cell)
    if gate.corpus_name is None:
        whole = case.item is not None and case.is_whole(case.item)
        return case.model_copy(update={"item": None}) if whole else case
    if case.item is None:
        raise NotFoundError(f"No item is known to fail gate {case.gate}; name one with --item.")
    return case.model_copy(update={"cell": dict(_complete_cell(case, gate))})


def _complete_cell(case: ReproCase, gate: Gate) -> Iterator[tuple[str, str]]:
    for axis, values in gate.axes.items():
        if axis not in case.cell and len(set(values)) > 1:
            options = listed((f"{axis}={value}" for value in values), last="or")
            raise StackqualError(f"Gate {case.gate} has a matrix; add --cell {options}.")
        yield axis, case.cell.get(axis, values[0])


def _parse_cell(words: Sequence[str]) -> dict[str, str]:
    cell: dict[str, str] = {}
    for word in words:
        axis, equals, value = word.partition("=")
        if not equals:
            raise StackqualError(f"--cell takes AXIS=VALUE, not {word!r}.")
        if cell.setdefault(axis, value) != value:
            raise StackqualError(f"--cell gives {axis} two values; run one cell at a time.")
    return cell


def _check_cell(name: str, gate: Gate, cell: dict[str, str]) -> None:
    matrix = gate.axes
    for axis, value in cell.items():
        if axis not in matrix:
            raise NotFoundError(f"Gate {name} has no axis {axis!r}. {suggestion(axis, matrix)}")
        if value not in matrix[axis]:
            hint = suggestion(value, matrix[axis])
            raise NotFoundError(f"Axis {axis} of gate {name} has no value {value!r}. {hint}")


def _is_known_failure(subject: ReproSubject, case: ReproCase) -> bool:
    return any(
        (known.build, known.gate, known.cell) == (case.build, case.gate, case.cell)
        and case.item in (known.item, None)
        and known.was not in _NOT_FAILURES
        for known in (*subject.failures, *subject.listed)  # A listed item may have been excused.
    )


def _reproduced(case: ReproCase, outcome: ReproOutcome) -> bool | None:
    if outcome.showing is Showing.FAILS_ALREADY and case.was is Transition.WORSENED:
        return False  # The item had worsened, and now fails just as it does on the baseline.
    return {Showing.FAILS: True, Showing.WORKS: False}.get(outcome.showing)


def _with_item_statuses(runs: list[SideRun], outcome: ReproOutcome) -> list[SideRun]:
    """Where one command runs many tests, give each run the status of the requested test."""
    item, shown = outcome.item, list(runs)
    if item and item.form:  # A corpus item: each run was of that item alone.
        return shown
    for side, seen in [("baseline", item.baseline), ("candidate", item.candidate)] if item else []:
        places = [index for index, run in enumerate(runs) if run.side == side]
        if len(places) == len(seen):
            for index, one in zip(places, seen, strict=True):
                update = {"status": one.status, "message": one.message}
                shown[index] = runs[index].model_copy(update=update)
    return shown


def _make_unused_folder(parent: Path, name: str) -> Path:
    for number in count(1):
        folder = parent / (name if number == 1 else f"{name}-{number}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        break
    return folder
