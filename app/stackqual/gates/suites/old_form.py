"""Asks for the baseline's tests to be put onto the candidate's code, built and run."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from posixpath import normpath

from stackqual.domain.builds import Built
from stackqual.domain.facts import Fault
from stackqual.domain.jobs import GateRecipe, Goal, Recipe
from stackqual.domain.ledger import CONFIRMED, Ledger
from stackqual.domain.observations import Observation
from stackqual.domain.old_tests.examples import OLD, unmarked
from stackqual.domain.old_tests.paths import Sorted, sort_changes
from stackqual.domain.old_tests.records import Restored, RestoreRecipe
from stackqual.domain.reports import Outcome
from stackqual.domain.stack import Change
from stackqual.domain.trial import Result, Trial, faulted
from stackqual.gates.checks.case_changes import Attempt
from stackqual.gates.checks.cases import EXIT_STATUS, FAILURES, GRAVITY, State, own_name
from stackqual.gates.suites.runs import attempt_of, trouble_of

_WORD = re.compile(r"[\w./-]+")
_LISTS_TESTS = re.compile(r"\b(?:g?make|ctest)\b|\.sh\b|\bfor \w+ in ")
_GENERICS = re.compile(r"<[^ ]*>(?=::|$)")


class UnsettledError(Exception):
    """A job is still to be done, or could not be. ``result`` is the gate's until then."""

    def __init__(self, trial: Trial, fault: Fault | None) -> None:
        waiting = Result(Outcome.RUNNING, "Running the old form of the tests.")
        self.result = faulted(trial.name, fault) if fault else waiting


def changed_tests(trial: Trial, changes: Iterable[Change], reported: Set[str]) -> Sorted:
    command = trial.gate.commands["run"]
    text, changes = command if isinstance(command, str) else " ".join(command), list(changes)
    scripts = {normpath(word).lstrip("/") for word in _WORD.findall(text)}
    found = sort_changes(changes, reported, scripts)
    # A report that gives the files of its tests leaves little for the build files to tell.
    kinds = ("deleted",) if reported else ("deleted", "modified")
    is_open = _LISTS_TESTS.search(text) and any(change.status in kinds for change in changes)
    return replace(found, command=text) if is_open else found


def restore(trial: Trial, files: Sorted, only: Iterable[str] | None = None) -> Restored:
    facts, checkout = trial.ledger.facts, trial.candidate.checkout
    if not (files.tests or files.mixed or files.command):
        return Restored(tree=checkout.tree, sources=checkout.sources)
    _, baseline, candidate = facts.inputs.trees
    recipe = RestoreRecipe(
        token=facts.requests.survey,
        repo=trial.stack.repo,
        baseline=baseline,
        candidate=candidate,
        tests=files.tests,
        mixed=files.mixed,
        command=files.command,
        only=None if only is None else tuple(sorted(only)),
        inputs=checkout.build.inputs if checkout.build else None,
    )
    ledger = Ledger(facts, trial.ledger.wants, trial.name)
    return Restored.model_validate(settled(trial, recipe, ledger=ledger)[0].detail)


def settled(
    trial: Trial, recipe: Recipe, goal: Goal | None = None, ledger: Ledger | None = None
) -> list[Observation]:
    gathered = (ledger or trial.ledger).gather(recipe, goal=goal)
    if not gathered.whole:
        raise UnsettledError(trial, gathered.fault)
    return gathered.whole


@dataclass
class OldForm:
    """How the old tests did on the candidate's code."""

    runs: Sequence[Observation] = ()
    unbuilt: Observation | None = None
    """The build that failed."""
    baseline: Sequence[Attempt] = ()

    def states(self, name: str) -> list[State]:
        """In each attempt. Namesakes cannot be told apart, so each has their gravest."""
        return [self._found(number, name)[0] for number in range(len(self.runs))]

    def passes(self, name: str) -> bool:
        return set(self.states(name)) == {State.PASSED}

    def fails(self, name: str) -> bool:
        return bool(self.runs) and set(self.states(name)) <= FAILURES.keys()

    def message(self, name: str) -> str:
        """What became of it, as the end of a sentence about its old form."""
        if self.unbuilt:
            return f"does not build: {self.unbuilt.message}"
        state, said, _ = min(
            (self._found(number, name) for number in range(len(self.runs))),
            key=lambda found: GRAVITY[found[0]],
        )
        what = _ENDINGS.get(state) or ("fails" if self.fails(name) else "fails some of the time")
        return f"{what}: {said}" if said else what

    def log(self, name: str) -> str | None:
        return self.unbuilt.log if self.unbuilt else self._found(len(self.runs) - 1, name)[2]

    def _found(self, number: int, name: str) -> tuple[State, str, str | None]:
        run = self.runs[number]
        if name == EXIT_STATUS:
            is_well = self._is_well(number) if "trouble" in run.detail else run.ok
            return State.PASSED if is_well else State.FAILED, run.message * (not is_well), run.log
        attempt, groups = self._attempts[number]
        key = _key(name)
        names = groups.get(f"{OLD}{key}") or groups.get(key) or groups.get(f"/{own_name(key)}")
        if not names:
            state = attempt.state(name)
            return state, run.message * (state is State.UNREPORTED), run.log
        gravest = min(names, key=lambda one: _weight(attempt.state(one), alone=len(names) == 1))
        said = attempt.results.messages.get(gravest, "")
        return attempt.state(gravest), said, run.blobs.get(gravest, run.log)

    def _is_well(self, number: int) -> bool:
        """Whether nothing but its named tests went worse than on the baseline."""
        return not trouble_of(self.runs[number]) and all(
            count <= max((side.results.steps.get(step, 0) for side in self.baseline), default=0)
            for step, count in self._attempts[number][0].results.steps.items()
        )

    @cached_property
    def _attempts(self) -> list[tuple[Attempt, dict[str, list[str]]]]:
        """A test has another name here if it is an old example, or its module was moved."""
        found = []
        for attempt in map(attempt_of, self.runs):
            groups: dict[str, list[str]] = defaultdict(list)
            for name in attempt.results.states:
                if OLD in name:
                    groups[f"{OLD}{_key(unmarked(name))}"].append(name)
                    continue
                groups[_key(name)].append(name)
                is_rust = attempt.results.files.get(name, "").endswith(".rs")
                if is_rust and all(name not in side.results.states for side in self.baseline):
                    groups[f"/{own_name(_key(name))}"].append(name)
            found.append((attempt, groups))
        return found


_ENDINGS = {
    State.ABSENT: "is not in the report",
    State.UNREPORTED: "has no result",
    State.UNCLEAR: "ends in an unknown way",
    State.SKIPPED: "is skipped",
    State.UNSUPPORTED: "is unsupported",
    State.EXPECTED_FAILURE: "is expected to fail",
    State.TIMEOUT: "times out",
}


def _key(name: str) -> str:
    name = name.partition("\t")[0]
    return _GENERICS.sub("", name) if name.startswith("doc-tests") else name


def _weight(state: State, *, alone: bool) -> int:
    """An example that was always ignored stands beside those that count."""
    return GRAVITY[State.UNCLEAR] if state is State.PASSED and not alone else GRAVITY[state]


def run_old_form(
    trial: Trial,
    restored: Restored,
    recipe_of: Callable[[Built], GateRecipe],
    is_suspect: Callable[[OldForm], bool],
    baseline: Sequence[Attempt] = (),
) -> OldForm:
    """A form that is suspect runs a second time."""
    built = trial.build(restored.tree, restored.sources)
    if built.failure:
        return OldForm(unbuilt=built.failure)
    if built.value is None:
        raise UnsettledError(trial, built.fault)
    recipe = recipe_of(built.value)
    form = OldForm(settled(trial, recipe), baseline=baseline)
    if len(form.runs) < CONFIRMED.attempts and is_suspect(form):
        form = OldForm(settled(trial, recipe, CONFIRMED), baseline=baseline)
    return form
