"""The ``command`` gate, which passes when a command exits 0."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import ClassVar

from stackqual.core.builds import Built
from stackqual.core.gate_context import GateContext, GateResult, inconclusive_result, outcome_of
from stackqual.core.jobs import CONFIRMED, GateRecipe, GatheredRuns, Goal, Task
from stackqual.core.observations import Observation, Runs, Status, Transition, same_outcomes
from stackqual.core.patterns import path_matcher
from stackqual.core.policy import Stage
from stackqual.core.reasons import Code, Reason
from stackqual.core.reports import ItemReport, Outcome
from stackqual.core.stack import Change
from stackqual.core.text import listed, on_both_sides
from stackqual.gates.confirmation import (
    FIX_BASELINE_STEP,
    FIX_CHANGE_STEP,
    FIX_FLAKINESS_STEP,
    confirmed_baseline_runs,
    pending_result,
)
from stackqual.gates.kind import (
    ChangedTestFiles,
    KindDescription,
    NamedTest,
    RunningGate,
    Showed,
    stored_runs,
)
from stackqual.gates.lint import (
    LintedFiles,
    collect_errors,
    compare_errors,
    errors_in,
    without_errors,
)
from stackqual.gates.task import TaskContext
from stackqual.gates.tests.old_version import changed_tests
from stackqual.gates.tests.unregistered import with_unregistered_tests

_ESCAPED_BYTE = re.compile(r"\\x[89a-f][0-9a-f]")
_SEEKING_FLAKE = Goal(attempts=5)


class CommandGate(RunningGate):
    """Passes when a command exits 0.

    A command that uses `{changed}` also passes when it reports only errors that the baseline has
    too.
    """

    about: ClassVar[KindDescription] = KindDescription(
        "Command", "The command succeeds, or reports only errors that the baseline has."
    )
    offers: ClassVar[tuple[str, ...]] = (*RunningGate.offers, "changed")
    may_run_tests: ClassVar[bool] = True
    """Whether the command may be a test suite, which passes more easily without a test."""

    stage: Stage = "focused"

    @property
    def lints(self) -> bool:
        """Whether the command is a linter, which is compared with the baseline error by error."""
        return self.uses("changed")

    def execute(self, recipe: GateRecipe, task: Task, context: TaskContext) -> Observation:
        run = context.run(self.run)
        status, message = run.status(self.fail_on, None)
        if status is Status.OK or not recipe.given:
            return Observation(status, message)
        files = LintedFiles(context.sources(), **recipe.given)
        detail = collect_errors(run, self.run, self.fail_on, context, files)
        return Observation(status, message, detail=detail)

    def recipe(self, context: GateContext, side: Built) -> GateRecipe:
        baseline, candidate = context.stack.baseline, context.stack.candidate
        if not (self.lints and baseline and candidate):
            return context.recipe(side)
        return context.recipe(side, given={"baseline": baseline.tree, "tree": candidate.tree})

    def changed_on_baseline(self, context: GateContext, candidate: Runs = ()) -> tuple[str, ...]:
        """Returns the value of ``{changed}`` for the baseline's run.

        It includes the files that the pull deletes, because their code may have moved into a
        changed file.
        """
        if not self.uses("changed"):
            return ()
        changes = context.stack.changes
        added = {change.path for change in changes if change.status == "added"}
        others = [c.path for c in changes if c.status == "deleted" and not c.inside]
        # A type checker also reports on the files that the changed ones import.
        named = (error for run in candidate for error in errors_in(run) if error.untouched)
        others += sorted({error.path for error in named})
        older = [path for path in context.changed if path not in added]
        older += filter(path_matcher(self.paths or ("**",)), others)
        return tuple(path for path in dict.fromkeys(older) if not _ESCAPED_BYTE.search(path))

    def on_baseline(
        self, context: GateContext, baseline: Built, changed: tuple[str, ...]
    ) -> GateRecipe:
        """Returns the recipe that runs the command on the baseline, with the given files."""
        recipe = self.recipe(context, baseline)
        given = (
            dict.fromkeys(recipe.given, recipe.given["baseline"]) if self.lints else recipe.given
        )
        return GateRecipe(**dict(recipe) | {"changed": changed, "given": given})

    def look_up(self, context: GateContext, named: NamedTest) -> Iterator[tuple[str, Showed]]:
        """The whole command counts as one test, which has the gate's name."""
        if named.name == context.name:
            yield "", Showed.by(stored_runs(context, self.recipe(context, context.candidate)))

    def changed_test_files(
        self, context: GateContext, changes: Sequence[Change], test: str | None
    ) -> ChangedTestFiles:
        return ChangedTestFiles(**vars(changed_tests(context, changes, set())))

    def assess(self, context: GateContext) -> GateResult:
        recipe = self.recipe(context, context.candidate)
        if escaped := [path for path in recipe.changed if _ESCAPED_BYTE.search(path)]:
            message = (
                f"Gate {context.name} cannot be given {listed(escaped)}: the name is not UTF-8."
            )
            step = "Rename the file, or narrow the gate's paths."
            return inconclusive_result(context.reason(Code.INCOMPLETE, message, step))
        candidate, baseline = context.ledger.gather(recipe), GatheredRuns()
        if candidate.whole and all(run.ok for run in candidate.whole):
            passed = GateResult(Outcome.PASS, "Exited 0.", log=candidate.whole[-1].log)
            return self._with_unregistered_tests(context, passed)
        changed = self.changed_on_baseline(context, candidate.whole[:1])
        all_new = self.lints and not changed
        if candidate.whole:
            candidate = context.ledger.gather(recipe, goal=CONFIRMED)
            if context.baseline and not all_new:
                before = self.on_baseline(context, context.baseline, changed)
                baseline = confirmed_baseline_runs(context, before, recipe)
                if any(run.ok for run in candidate.whole) and _failures(baseline.whole[:2]) == 1:
                    baseline = context.ledger.gather(before, goal=_SEEKING_FLAKE)
        if waiting := pending_result(context, candidate, baseline):
            return waiting

        runs = (*baseline.whole, *candidate.whole)
        if self.lints and baseline.whole and _failures(runs) == len(runs):
            return compare_errors(context, baseline.whole, candidate.whole)
        failure = next(run for run in reversed(candidate.whole) if not run.ok)
        transition, reasons = _compare(
            context, baseline.whole, candidate.whole, failure.message, all_new=all_new
        )
        item = ItemReport(
            path=context.name,
            transition=transition,
            message=failure.message,
            baseline=without_errors(baseline.whole),
            candidate=without_errors(candidate.whole),
        )
        summary = (
            failure.message if reasons else "Passed on a rerun; the baseline is just as flaky."
        )
        result = GateResult(outcome_of(reasons), summary, reasons, items=[item], log=failure.log)
        return result if reasons else self._with_unregistered_tests(context, result)

    def _with_unregistered_tests(self, context: GateContext, passed: GateResult) -> GateResult:
        """Checks that a command that passed also passes with any tests that the pull removes."""
        if self.lints or not self.may_run_tests:
            return passed
        return with_unregistered_tests(context, passed, partial(self.recipe, context))


def _failures(runs: Runs) -> int:
    return sum(not run.ok for run in runs)


def _compare(
    context: GateContext, baseline: Runs, candidate: Runs, why: str, *, all_new: bool
) -> tuple[Transition, list[Reason]]:
    """Judges a command that failed at least once on the candidate, with the message ``why``."""
    passes = any(run.ok for run in candidate)
    # A single failure of the baseline proves nothing, because the machine may have caused it.
    if passes and same_outcomes(baseline, candidate) and _failures(baseline) > 1:
        return Transition.FLAKY, []
    if passes or len({run.ok for run in baseline}) > 1:
        how = (
            "fails only some of the time"
            if passes
            else "fails every time with this change, and some of the time on the baseline"
        )
        message = f"Gate {context.name} {how}: {why}"
        return Transition.FLAKY, [context.reason(Code.FLAKY, message, FIX_FLAKINESS_STEP)]
    if all_new or (baseline and baseline[0].ok):
        message = f"Gate {context.name} fails with this change: {why}"
        return Transition.REGRESSED, [context.reason(Code.GATE_FAILED, message, FIX_CHANGE_STEP)]
    if baseline:
        why = on_both_sides(baseline[-1].message, why)
    where = "fails on both sides" if baseline else "fails, and the baseline does not build"
    message = f"Gate {context.name} {where}: {why}"
    reason = context.reason(Code.BASELINE_BROKEN, message, FIX_BASELINE_STEP)
    return Transition.STILL_FAILING if baseline else Transition.UNKNOWN, [reason]
