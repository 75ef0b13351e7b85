"""``command``: exit 0 passes. Other kinds with no items borrow its waiting and its advice."""

import re
from collections.abc import Callable
from functools import partial
from typing import ClassVar

from stackqual.domain.builds import Built
from stackqual.domain.gate import Stage
from stackqual.domain.globs import path_matcher
from stackqual.domain.jobs import GateRecipe, Goal, Task
from stackqual.domain.ledger import CONFIRMED, Gathered, excusing
from stackqual.domain.observations import Observation, Status
from stackqual.domain.reasons import Code, Reason
from stackqual.domain.reports import ItemReport, Outcome
from stackqual.domain.transitions import Runs, Transition, same_outcomes
from stackqual.domain.trial import Result, Trial, faulted, inconclusive, outcome_of
from stackqual.domain.wording import listed, on_both_sides
from stackqual.gates.bench import Bench
from stackqual.gates.kind import About, RunningGate
from stackqual.gates.lint.comparison import errors_in, judge, without_errors
from stackqual.gates.lint.errors import Files
from stackqual.gates.lint.runs import errors_of
from stackqual.gates.suites.taken_out import with_taken_out

MEND = "Read the gate's log, mend the change and push."
REPAIR_BASELINE = "Repair it on the target or in a prerequisite, or make this pull repair it."
UNSTEADY = "Find what makes it unsteady. Every attempt counts, so a rerun will not clear it."
_ESCAPED_BYTE = re.compile(r"\\x[89a-f][0-9a-f]")
_SEEKING_FLAKE = Goal(attempts=5)


def confirmed(
    trial: Trial,
    baseline: GateRecipe,
    candidate: GateRecipe,
    excuses: Callable[[Observation], bool] = lambda run: not run.ok,
) -> Gathered:
    """The baseline's runs: two at least, and a fresh one if the first would excuse anything."""
    if not (first := trial.ledger.gather(baseline)).whole:
        return first
    goal = excusing(candidate) if excuses(first.whole[0]) else CONFIRMED
    return trial.ledger.gather(baseline, goal=goal)


def unsettled(trial: Trial, *sides: Gathered) -> Result | None:
    """The result for as long as a run is still to come, or if one could not be made."""
    if any(side.pending for side in sides):
        return Result(Outcome.RUNNING, "Running.")
    return faulted(trial.name, trial.ledger.faults[0]) if trial.ledger.faults else None


class CommandGate(RunningGate):
    """Passes when a command exits 0, or with `{changed}` when it reports no new error."""

    about: ClassVar[About] = About(
        "Command", "The command succeeds, or reports only errors that the baseline has."
    )
    offers: ClassVar[tuple[str, ...]] = (*RunningGate.offers, "changed")

    stage: Stage = "focused"

    @property
    def lints(self) -> bool:
        """Then it is compared with the baseline error by error."""
        return self.uses("changed")

    def execute(self, recipe: GateRecipe, task: Task, bench: Bench) -> Observation:
        run = bench.run(self.run)
        status, message = run.status(self.fail_on, None)
        if status is Status.OK or not recipe.given:
            return Observation(status, message)
        files = Files(bench.sources(), **recipe.given)
        detail = errors_of(run, self.run, self.fail_on, bench, files)
        return Observation(status, message, detail=detail)

    def recipe(self, trial: Trial, side: Built) -> GateRecipe:
        baseline, candidate = trial.stack.baseline, trial.stack.candidate
        if not (self.lints and baseline and candidate):
            return trial.recipe(side)
        return trial.recipe(side, given={"baseline": baseline.tree, "tree": candidate.tree})

    def changed_on_baseline(self, trial: Trial, candidate: Runs = ()) -> tuple[str, ...]:
        """The pull's files as they were. What it deletes may have moved into one of them."""
        if not self.uses("changed"):
            return ()
        changes = trial.stack.changes
        added = {change.path for change in changes if change.status == "added"}
        others = [c.path for c in changes if c.status == "deleted" and not c.inside]
        # A type checker also reports on the files that the changed ones import.
        named = (error for run in candidate for error in errors_in(run) if error.untouched)
        others += sorted({error.path for error in named})
        older = [path for path in trial.changed if path not in added]
        older += filter(path_matcher(self.paths or ("**",)), others)
        return tuple(path for path in dict.fromkeys(older) if not _ESCAPED_BYTE.search(path))

    def on_baseline(self, trial: Trial, baseline: Built, changed: tuple[str, ...]) -> GateRecipe:
        recipe = self.recipe(trial, baseline)
        given = (
            dict.fromkeys(recipe.given, recipe.given["baseline"]) if self.lints else recipe.given
        )
        return GateRecipe(**dict(recipe) | {"changed": changed, "given": given})

    def assess(self, trial: Trial) -> Result:
        recipe = self.recipe(trial, trial.candidate)
        if escaped := [path for path in recipe.changed if _ESCAPED_BYTE.search(path)]:
            message = f"Gate {trial.name} cannot be given {listed(escaped)}: the name is not UTF-8."
            step = "Rename it, or narrow the gate's paths."
            return inconclusive(trial.reason(Code.INCOMPLETE, message, step))
        candidate, baseline = trial.ledger.gather(recipe), Gathered()
        if candidate.whole and all(run.ok for run in candidate.whole):
            passed = Result(Outcome.PASS, "Exited 0.", log=candidate.whole[-1].log)
            return self._with_taken_out(trial, passed)
        changed = self.changed_on_baseline(trial, candidate.whole[:1])
        all_new = self.lints and not changed
        if candidate.whole:
            candidate = trial.ledger.gather(recipe, goal=CONFIRMED)
            if trial.baseline and not all_new:
                before = self.on_baseline(trial, trial.baseline, changed)
                baseline = confirmed(trial, before, recipe)
                if any(run.ok for run in candidate.whole) and _failures(baseline.whole[:2]) == 1:
                    baseline = trial.ledger.gather(before, goal=_SEEKING_FLAKE)
        if waiting := unsettled(trial, candidate, baseline):
            return waiting

        runs = (*baseline.whole, *candidate.whole)
        if self.lints and baseline.whole and _failures(runs) == len(runs):
            return judge(trial, baseline.whole, candidate.whole)
        failure = next(run for run in reversed(candidate.whole) if not run.ok)
        transition, reasons = _compare(
            trial, baseline.whole, candidate.whole, failure.message, all_new=all_new
        )
        item = ItemReport(
            path=trial.name,
            transition=transition,
            message=failure.message,
            baseline=without_errors(baseline.whole),
            candidate=without_errors(candidate.whole),
        )
        summary = failure.message if reasons else "Passed on a rerun; the baseline is as unsteady."
        result = Result(outcome_of(reasons), summary, reasons, items=[item], log=failure.log)
        return result if reasons else self._with_taken_out(trial, result)

    def _with_taken_out(self, trial: Trial, passed: Result) -> Result:
        """The command may be a suite, which passes more easily without one of its tests."""
        if self.kind != "command" or self.lints:
            return passed
        return with_taken_out(trial, passed, partial(self.recipe, trial))


def _failures(runs: Runs) -> int:
    return sum(not run.ok for run in runs)


def _compare(
    trial: Trial, baseline: Runs, candidate: Runs, why: str, *, all_new: bool
) -> tuple[Transition, list[Reason]]:
    passes = any(run.ok for run in candidate)
    # One failure may have been the machine's, on another day.
    if passes and same_outcomes(baseline, candidate) and _failures(baseline) > 1:
        return Transition.FLAKY, []
    if passes or len({run.ok for run in baseline}) > 1:
        how = (
            "fails only some of the time"
            if passes
            else "fails every time with this change, and some of the time on the baseline"
        )
        message = f"Gate {trial.name} {how}: {why}"
        return Transition.FLAKY, [trial.reason(Code.FLAKY, message, UNSTEADY)]
    if all_new or (baseline and baseline[0].ok):
        message = f"Gate {trial.name} fails with this change: {why}"
        return Transition.REGRESSED, [trial.reason(Code.GATE_FAILED, message, MEND)]
    if baseline:
        why = on_both_sides(baseline[-1].message, why)
    where = "fails on both sides" if baseline else "fails, and the baseline does not build"
    message = f"Gate {trial.name} {where}: {why}"
    reason = trial.reason(Code.BASELINE_BROKEN, message, REPAIR_BASELINE)
    return Transition.STILL_FAILING if baseline else Transition.UNKNOWN, [reason]
