"""``stackqual repro``: runs one failure again on both sides, and saves its files.

``choose_case`` turns the user's options and the pull's last qualification into a ``ReproCase``.
``reproduce`` runs that case in an ``Experiment``, and saves and reports the runs.
"""

import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from sqlalchemy.orm import Session

from stackqual.context import Context
from stackqual.core.errors import NotFoundError, PolicyError, StackqualError
from stackqual.core.facts import Inputs
from stackqual.core.jobs import BuildRecipe, GateRecipe
from stackqual.core.observations import Observation, Status, Transition
from stackqual.core.policy import Gate, Policy
from stackqual.core.pulls import pull_number
from stackqual.core.records import Record
from stackqual.core.reports import ItemReport, Outcome
from stackqual.core.text import listed, suggestion
from stackqual.db import pulls, qualifications
from stackqual.db.lookup import find_pull
from stackqual.db.tables import QualificationRow
from stackqual.qualifications.experiment import (
    LOWER_LAYER,
    Experiment,
    ReproCase,
    ReproOutcome,
    RunRequest,
    Showing,
)
from stackqual.qualifications.inputs import freeze_inputs
from stackqual.qualifications.item_results import without_harmless
from stackqual.qualifications.requalification import check_gates
from stackqual.stacks.local import LocalStacks
from stackqual.stacks.policies import policy_of, read_policy

_WORST_FIRST = list(Transition)
_NOT_PASSING = (Outcome.FAIL, Outcome.INCONCLUSIVE)
_NOT_FAILURES = (Transition.STILL_FAILING, Transition.UNKNOWN, Transition.FIXED, Transition.CHANGED)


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
    policy, cell = subject.policy, parse_cell(cells)
    check_gates(() if gate is None else (gate,), list(policy.gates))
    if gate is not None:
        check_cell(gate, policy.gates[gate], cell)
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


def new_repro_folder(context: Context, asked: Path | None, name: str = "repro") -> Path:
    """The requested folder if it is empty, and otherwise a new folder inside it."""
    parent = (asked or context.settings.home / "repro").absolute()
    try:
        parent.mkdir(parents=True, exist_ok=True)
        if asked and not any(parent.iterdir()):
            return parent
        return _make_unused_folder(parent, name)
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
            if not is_build or (seen.ok and case.gate) or request.side == LOWER_LAYER:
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
        items = qualifications.gate_items(session, last.id, gate.name, limit=sys.maxsize)
        items.sort(key=lambda item: _WORST_FIRST.index(item.transition))
        listing += _cases(gate.name, items)
        if gate.outcome in _NOT_PASSING:
            failing = _cases(gate.name, without_harmless(judgement, gate.name, items))
            failures += failing or [ReproCase(gate=gate.name)] * (gate.outcome is Outcome.FAIL)
    return ReproSubject(inputs, last.head, failures, listing)


def _cases(gate: str, items: Sequence[ItemReport]) -> list[ReproCase]:
    return [ReproCase(gate=gate, item=one.path, cell=one.cell, was=one.transition) for one in items]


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
    check_cell(case.gate, gate, case.cell)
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


def parse_cell(words: Sequence[str]) -> dict[str, str]:
    cell: dict[str, str] = {}
    for word in words:
        axis, equals, value = word.partition("=")
        if not equals:
            raise StackqualError(f"--cell takes AXIS=VALUE, not {word!r}.")
        if cell.setdefault(axis, value) != value:
            raise StackqualError(f"--cell gives {axis} two values; run one cell at a time.")
    return cell


def check_cell(name: str, gate: Gate, cell: dict[str, str]) -> None:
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
