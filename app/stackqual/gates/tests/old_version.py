"""Requests the old tests' tree, build and runs, and looks up each test's result in those runs.

The old tests are the baseline's version of the tests, on the candidate's code.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from posixpath import normpath

from stackqual.core.builds import Built
from stackqual.core.facts import Fault
from stackqual.core.gate_context import GateContext, GateResult, fault_result
from stackqual.core.jobs import CONFIRMED, GateRecipe, Goal, Ledger, Recipe
from stackqual.core.observations import Observation
from stackqual.core.old_tests import Restored, RestoreRecipe
from stackqual.core.reports import Outcome
from stackqual.core.stack import Change
from stackqual.gates.formats.test_reports.cases import (
    EXIT_STATUS,
    FAILURES,
    SEVERITY,
    CaseState,
    own_name,
)
from stackqual.gates.tests.comparison import SuiteAttempt
from stackqual.gates.tests.restore.paths import OLD, SortedChanges, sort_changes, unmarked
from stackqual.gates.tests.runs import attempt_of, trouble_of

_WORD = re.compile(r"[\w./-]+")
_LISTS_TESTS = re.compile(r"\b(?:g?make|ctest)\b|\.sh\b|\bfor \w+ in ")
_GENERICS = re.compile(r"<[^ ]*>(?=::|$)")

_ENDINGS = {
    CaseState.ABSENT: "is not in the report",
    CaseState.UNREPORTED: "has no result",
    CaseState.UNCLEAR: "ends in an unknown way",
    CaseState.SKIPPED: "is skipped",
    CaseState.UNSUPPORTED: "is unsupported",
    CaseState.EXPECTED_FAILURE: "is expected to fail",
    CaseState.TIMEOUT: "times out",
}


class NotReadyError(Exception):
    """A needed job is pending or hit a machine fault. ``result`` is the gate's result for now."""

    def __init__(self, context: GateContext, fault: Fault | None) -> None:
        waiting = GateResult(Outcome.RUNNING, "Running the baseline's version of the tests.")
        self.result = fault_result(context.name, fault) if fault else waiting


@dataclass
class OldTestRuns:
    """How the baseline's version of the tests did on the candidate's code."""

    runs: Sequence[Observation] = ()
    unbuilt: Observation | None = None
    """The failed build, if the old tests do not build."""
    baseline: Sequence[SuiteAttempt] = ()

    def states(self, name: str) -> list[CaseState]:
        """Returns the test's state in each run.

        Tests with the same name cannot be told apart, so each gets the worst of their states.
        """
        return [self._result(number, name)[0] for number in range(len(self.runs))]

    def passes(self, name: str) -> bool:
        return set(self.states(name)) == {CaseState.PASSED}

    def fails(self, name: str) -> bool:
        return bool(self.runs) and set(self.states(name)) <= FAILURES.keys()

    def has_no_result(self, name: str) -> bool:
        """Whether the old tests did not build, or every run ended before it reported the test."""
        return set(self.states(name)) <= {CaseState.UNREPORTED}

    def message(self, name: str) -> str:
        """Describes how the test ended, as a predicate such as "fails: wrong sum"."""
        if self.unbuilt:
            return f"does not build: {self.unbuilt.message}"
        state, detail, _ = min(
            (self._result(number, name) for number in range(len(self.runs))),
            key=lambda found: SEVERITY[found[0]],
        )
        what = _ENDINGS.get(state) or ("fails" if self.fails(name) else "fails some of the time")
        return f"{what}: {detail}" if detail else what

    def log(self, name: str) -> str | None:
        return self.unbuilt.log if self.unbuilt else self._result(len(self.runs) - 1, name)[2]

    def _result(self, number: int, name: str) -> tuple[CaseState, str, str | None]:
        """Returns the test's state, message and log in one run."""
        run = self.runs[number]
        if name == EXIT_STATUS:
            is_ok = self._is_no_worse(number) if "trouble" in run.detail else run.ok
            return (
                CaseState.PASSED if is_ok else CaseState.FAILED,
                run.message * (not is_ok),
                run.log,
            )
        attempt, groups = self._attempts[number]
        key = _key(name)
        names = groups.get(f"{OLD}{key}") or groups.get(key) or groups.get(f"/{own_name(key)}")
        if not names:
            state = attempt.state(name)
            return state, run.message * (state is CaseState.UNREPORTED), run.log
        worst = min(names, key=lambda one: _rank(attempt.state(one), alone=len(names) == 1))
        detail = attempt.results.messages.get(worst, "")
        return attempt.state(worst), detail, run.blobs.get(worst, run.log)

    def _is_no_worse(self, number: int) -> bool:
        """Whether a run is no worse than the baseline, apart from the tests that it names."""
        return not trouble_of(self.runs[number]) and all(
            count <= max((side.results.steps.get(step, 0) for side in self.baseline), default=0)
            for step, count in self._attempts[number][0].results.steps.items()
        )

    @cached_property
    def _attempts(self) -> list[tuple[SuiteAttempt, dict[str, list[str]]]]:
        """Each run's results, with the names of its tests grouped by their name on the baseline.

        The names differ for a restored documentation example, and for a Rust test whose module
        moved.
        """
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


def changed_tests(
    context: GateContext, changes: Iterable[Change], reported: Set[str]
) -> SortedChanges:
    """Picks out the changed files that are tests, or that may contain or register tests.

    ``reported`` are the files that the suite's reports give for its tests.
    """
    command = context.gate.commands["run"]
    text, changes = command if isinstance(command, str) else " ".join(command), list(changes)
    scripts = {normpath(word).lstrip("/") for word in _WORD.findall(text)}
    found = sort_changes(changes, reported, scripts)
    # If the report names its tests' files, the build files matter only for deleted files.
    kinds = ("deleted",) if reported else ("deleted", "modified")
    needs_discovery = _LISTS_TESTS.search(text) and any(
        change.status in kinds for change in changes
    )
    return replace(found, command=text) if needs_discovery else found


def restore_tests(
    context: GateContext, files: SortedChanges, only: Iterable[str] | None = None
) -> Restored:
    """Requests the tree with the old tests. ``only`` limits which edited files are restored."""
    facts, checkout = context.ledger.facts, context.candidate.checkout
    if not (files.tests or files.mixed or files.command):
        return Restored(tree=checkout.tree, sources=checkout.sources)
    _, baseline, candidate = facts.inputs.trees
    recipe = RestoreRecipe(
        token=facts.requests.survey,
        repo=context.stack.repo,
        baseline=baseline,
        candidate=candidate,
        tests=files.tests,
        mixed=files.mixed,
        command=files.command,
        only=None if only is None else tuple(sorted(only)),
        inputs=checkout.build.inputs if checkout.build else None,
    )
    ledger = Ledger(facts, context.ledger.needed_jobs, context.name)
    return Restored.model_validate(required_runs(context, recipe, ledger=ledger)[0].detail)


def run_old_tests(
    context: GateContext,
    restored: Restored,
    recipe_of: Callable[[Built], GateRecipe],
    is_suspect: Callable[[OldTestRuns], bool],
    baseline: Sequence[SuiteAttempt] = (),
) -> OldTestRuns:
    """Builds and runs the old tests, and repeats the run if ``is_suspect`` returns True."""
    built = context.build(restored.tree, restored.sources)
    if built.failure:
        return OldTestRuns(unbuilt=built.failure)
    if built.value is None:
        raise NotReadyError(context, built.fault)
    recipe = recipe_of(built.value)
    old_runs = OldTestRuns(required_runs(context, recipe), baseline=baseline)
    if len(old_runs.runs) < CONFIRMED.attempts and is_suspect(old_runs):
        old_runs = OldTestRuns(required_runs(context, recipe, CONFIRMED), baseline=baseline)
    return old_runs


def required_runs(
    context: GateContext, recipe: Recipe, goal: Goal | None = None, ledger: Ledger | None = None
) -> list[Observation]:
    """Returns the runs of a recipe, or raises ``NotReadyError`` if they are not all there."""
    gathered = (ledger or context.ledger).gather(recipe, goal=goal)
    if not gathered.whole:
        raise NotReadyError(context, gathered.fault)
    return gathered.whole


def _key(name: str) -> str:
    name = name.partition("\t")[0]
    return _GENERICS.sub("", name) if name.startswith("doc-tests") else name


def _rank(state: CaseState, *, alone: bool) -> int:
    """Ranks tests with the same name, worst first.

    A pass ranks before a skip, because an example that was always ignored can share its name with
    examples that run.
    """
    return (
        SEVERITY[CaseState.UNCLEAR] if state is CaseState.PASSED and not alone else SEVERITY[state]
    )
