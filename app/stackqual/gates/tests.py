"""``tests``: each test that a suite reports, against the same test on the baseline."""

from functools import partial
from typing import ClassVar, Literal, Self

from pydantic import Field, model_validator

from stackqual.domain.fields import Globs
from stackqual.domain.gate import Stage
from stackqual.domain.jobs import GateRecipe, Task
from stackqual.domain.ledger import CONFIRMED, Gathered, excusing
from stackqual.domain.observations import Observation
from stackqual.domain.reports import GateReport, Outcome
from stackqual.domain.trial import Result, Trial
from stackqual.gates.bench import Bench
from stackqual.gates.checks.case_changes import Finding
from stackqual.gates.checks.cases import FAILURES
from stackqual.gates.command import unsettled
from stackqual.gates.kind import About, RunningGate
from stackqual.gates.suites.failing import ExpectedTests
from stackqual.gates.suites.gone import Examination
from stackqual.gates.suites.old_form import UnsettledError
from stackqual.gates.suites.renamed import with_renamed_failures
from stackqual.gates.suites.running import run_suite
from stackqual.gates.suites.runs import compared, trouble_of
from stackqual.gates.suites.tally import SuiteTally
from stackqual.gates.suites.without import own_tests, without_change
from stackqual.gates.suites.wording import coverage

_NO_NEWS = {
    Finding.SAME,
    Finding.STILL_FAILING,
    Finding.FIXED,
    Finding.NEW,
    Finding.NEW_IDLE,
    Finding.REMOVED,
    Finding.SILENCED,
}
"""A second run of the candidate would confirm nothing about these."""


class TestsGate(RunningGate):
    """Passes when no test got worse, by the suite's report or by the results that it prints."""

    about: ClassVar[About] = About(
        "Tests", "No test that passes on the baseline fails.", covers="tests"
    )
    offers: ClassVar[tuple[str, ...]] = (*RunningGate.offers, "output")
    waives_items: ClassVar[bool] = True
    unkeyed: ClassVar[frozenset[str]] = RunningGate.unkeyed | {"without_change", "expected"}

    stage: Stage = "focused"
    reports: Globs | None = None
    """In place of `{output}`: the report files that `run` writes into the tree."""
    fallback: Literal["exit_status"] | None = Field(None, exclude_if=lambda value: value is None)
    """With `exit_status`, a run that prints no results is judged by its exit status alone."""
    without_change: Globs | None = None
    """The test files. The pull's own tests are also tried on the baseline's code, for a note."""
    expected: tuple[ExpectedTests, ...] = ()
    """Tests that are known to fail or to be skipped, however many they are."""

    @model_validator(mode="after")
    def _has_one_place_for_reports(self) -> Self:
        if self.uses("output") and self.reports:
            raise ValueError("has both {output} and reports; keep the one that run writes to")
        if self.fallback and (self.uses("output") or self.reports):
            raise ValueError("has both a report and fallback; a missing report must not pass")
        return self

    @property
    def overlay(self) -> tuple[str, ...] | None:
        return self.without_change

    @classmethod
    def coverage(cls, report: GateReport) -> str:
        return coverage(report) if report.detail.get("tests") else report.summary

    def execute(self, recipe: GateRecipe, task: Task, bench: Bench) -> Observation:
        by_exit = self.fallback is not None
        return run_suite(self.run, self.reports, self.fail_on, bench, by_exit_status=by_exit)

    def assess(self, trial: Trial) -> Result:
        sides = _gathered(trial)
        if waiting := unsettled(trial, *sides):
            return waiting

        candidate, baseline = sides[0].whole, sides[1].whole if trial.baseline else []
        comparison = compared(baseline, candidate, trial.stack.changes)
        try:
            comparison = with_renamed_failures(trial, comparison)
        except UnsettledError as waits:
            return waits.result
        tally = partial(SuiteTally, trial, baseline, candidate, expected=self.expected)
        result = tally(comparison).result()
        if result.outcome is not Outcome.FAIL and not any(map(trouble_of, candidate)):
            try:
                gone = Examination(trial, comparison, by_exit_status=bool(self.fallback)).gone()
            except UnsettledError as waits:
                return waits.result
            if gone.comparison is not comparison or gone.changed or gone.untried or gone.taken_out:
                result = tally(gone.comparison, gone=gone).result()
        # Waived failures count here, or a waiver would set off a build and more runs.
        broken = comparison.of(Finding.BROKEN, Finding.NEW_FAILING, Finding.WORSE)
        fails = broken or result.outcome is Outcome.FAIL
        wanted = self.without_change if baseline and not fails else None
        if wanted and (names := own_tests(trial, comparison, wanted)):
            without = without_change(trial, names)
            if without is None:
                return Result(Outcome.RUNNING, "Running the pull's tests without its change.")
            result.notes.append(without.note(trial))
            result.detail["without_change"] = without.detail()
        return result


def _gathered(trial: Trial) -> list[Gathered]:
    """The candidate's runs and the baseline's, with those that confirm a failure."""
    recipes = [trial.recipe(side) for side in (trial.candidate, trial.baseline) if side]
    sides = [trial.ledger.gather(recipe) for recipe in recipes]
    if not all(side.whole for side in sides):
        return sides
    candidate, baseline = sides[0].whole, sides[1].whole if trial.baseline else []
    fails, failed = (not all(run.ok for run in runs) for runs in (candidate, baseline))
    if not (fails or failed):
        return sides
    comparison = compared(baseline, candidate, trial.stack.changes)
    is_troubled = any(map(trouble_of, [*candidate, *baseline]))
    is_news = any(names for finding, names in comparison.found.items() if finding not in _NO_NEWS)
    if is_troubled or (fails and is_news):
        sides[0] = trial.ledger.gather(recipes[0], goal=CONFIRMED)
    # A test that failed before may go away, so that failure is an excuse too.
    excuses = any(
        side.state(name) in FAILURES
        for name in comparison.of(Finding.REMOVED, Finding.SILENCED)
        for side in comparison.baseline
    )
    if baseline and (fails or is_troubled or excuses):
        goal = excusing(recipes[0]) if failed else CONFIRMED
        sides[1] = trial.ledger.gather(recipes[1], goal=goal)
    return sides
