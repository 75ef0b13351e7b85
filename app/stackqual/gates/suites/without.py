"""Whether a pull's tests fail without the rest of its change. This never decides a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from stackqual.domain.globs import path_matcher
from stackqual.domain.ledger import CONFIRMED
from stackqual.domain.observations import Observation
from stackqual.domain.reasons import Code, Reason
from stackqual.domain.trial import Trial
from stackqual.domain.wording import counted, listed
from stackqual.gates.checks.case_changes import Comparison, Finding
from stackqual.gates.checks.cases import State
from stackqual.gates.suites.items import label
from stackqual.gates.suites.runs import attempt_of, trouble_of

_NAMED = 100
_GROUPS = {
    "fail": "Failing without it",
    "pass": "Passing anyway",
    "no_result": "No steady result without it",
}


@dataclass
class Without:
    groups: dict[str, list[str]] = field(default_factory=dict)
    builds: bool | None = True
    """Null if the machine kept it from being known."""
    obstacle: str = ""

    def detail(self) -> dict[str, Any]:
        named = {
            group: {"count": len(names), "tests": [label(name) for name in names[:_NAMED]]}
            for group in _GROUPS
            for names in [self.groups.get(group, [])]
        }
        return {"builds": self.builds, "obstacle": self.obstacle, **named}

    def note(self, trial: Trial) -> Reason:
        tests = counted(sum(map(len, self.groups.values())), "test")
        parts = [f"Gate {trial.name} tried {tests}, new or in changed files, without the change."]
        for group, heading in _GROUPS.items():
            if (names := self.groups.get(group)) and self.builds is not False:
                parts.append(f"{heading}: {listed(map(label, names))}.")
        if self.builds is False:
            parts.append(f"The tests do not build without it: {self.obstacle}")
        elif self.obstacle:
            parts.append(f"Cause: {self.obstacle}")
        step = "Check that they fail for the reason that the pull gives."
        if not self.groups.get("fail"):
            step = "If the pull changes behaviour, check that one of its tests shows that."
        return trial.reason(Code.NEW_TESTS, " ".join(parts), step)


def own_tests(trial: Trial, comparison: Comparison, globs: tuple[str, ...]) -> list[str]:
    """The passing tests that are new, or in a test file that the pull changes."""
    edited = set(filter(path_matcher(globs), (change.path for change in trial.stack.changes)))
    latest = comparison.candidate[-1]
    return comparison.of(Finding.NEW) + [
        name
        for name in (comparison.of(Finding.FIXED, Finding.SAME) if edited else ())
        if latest.results.files.get(name) in edited and latest.state(name) is State.PASSED
    ]


def without_change(trial: Trial, names: list[str]) -> Without | None:
    """None while its build or its runs are awaited."""
    built = trial.overlaid()
    if built.pending:
        return None
    if built.failure:
        return Without({"no_result": names}, False, built.failure.message)
    if built.value is None:
        return Without({"no_result": names}, None, built.fault.message if built.fault else "")
    recipe = trial.recipe(built.value)
    gathered = trial.ledger.gather(recipe)
    if not all(run.ok for run in gathered.whole):
        gathered = trial.ledger.gather(recipe, goal=CONFIRMED)
    if gathered.fault:
        return Without({"no_result": names}, True, gathered.fault.message)
    return None if gathered.pending else _grouped(names, gathered.whole)


def _grouped(names: list[str], runs: Sequence[Observation]) -> Without:
    without, attempts = Without(), [attempt_of(run) for run in runs]
    for name in names:
        states = {attempt.state(name) for attempt in attempts}
        group = "pass" if states == {State.PASSED} else "no_result"
        if states <= {State.FAILED, State.TIMEOUT}:
            group = "fail"
        without.groups.setdefault(group, []).append(name)
    if "no_result" in without.groups:
        without.obstacle = next((run.message for run in runs if trouble_of(run)), "")
    return without
