"""``command``: exit 0 passes. Other kinds with no items borrow its waiting and its advice."""

import re
from typing import ClassVar

from stackqual.domain.builds import Built
from stackqual.domain.gate import Stage
from stackqual.domain.jobs import GateRecipe, Task
from stackqual.domain.ledger import CONFIRMED, Gathered
from stackqual.domain.observations import Observation
from stackqual.domain.reasons import Code, Reason
from stackqual.domain.reports import ItemReport, Outcome
from stackqual.domain.transitions import Transition, same_outcomes
from stackqual.domain.trial import Result, Trial, faulted, inconclusive, outcome_of
from stackqual.domain.wording import listed, on_both_sides
from stackqual.gates.bench import Bench
from stackqual.gates.kind import About, RunningGate

MEND = "Read the gate's log, mend the change and push."
REPAIR_BASELINE = "Repair it on the target or in a prerequisite, or make this pull repair it."
UNSTEADY = "Find what makes it unsteady. Every attempt counts, so a rerun will not clear it."
_ESCAPED_BYTE = re.compile(r"\\x[89a-f][0-9a-f]")


def confirmed(trial: Trial, recipe: GateRecipe) -> Gathered:
    first = trial.ledger.gather(recipe)
    return trial.ledger.gather(recipe, goal=CONFIRMED) if first.whole else first


def unsettled(trial: Trial, *sides: Gathered) -> Result | None:
    """The result for as long as a run is still to come, or if one could not be made."""
    if any(side.pending for side in sides):
        return Result(Outcome.RUNNING, "Running.")
    return faulted(trial.name, trial.ledger.faults[0]) if trial.ledger.faults else None


class CommandGate(RunningGate):
    """Passes when a command exits 0."""

    about: ClassVar[About] = About("Command", "The command succeeds.")
    offers: ClassVar[tuple[str, ...]] = (*RunningGate.offers, "changed")

    stage: Stage = "focused"

    def execute(self, recipe: GateRecipe, task: Task, bench: Bench) -> Observation:
        return Observation(*bench.run(self.run).status(self.fail_on, None))

    def recipe(self, trial: Trial, side: Built) -> GateRecipe:
        return trial.recipe(side)

    def on_baseline(self, trial: Trial, baseline: Built) -> GateRecipe:
        return self.recipe(trial, baseline)

    @property
    def has_no_baseline(self) -> bool:
        """The changed files are the candidate's, so the baseline has nothing to run on."""
        return self.uses("changed")

    def assess(self, trial: Trial) -> Result:
        recipe = self.recipe(trial, trial.candidate)
        if escaped := [path for path in recipe.changed if _ESCAPED_BYTE.search(path)]:
            message = f"Gate {trial.name} cannot be given {listed(escaped)}: the name is not UTF-8."
            step = "Rename it, or narrow the gate's paths."
            return inconclusive(trial.reason(Code.INCOMPLETE, message, step))
        candidate, baseline = trial.ledger.gather(recipe), Gathered()
        if candidate.whole and all(run.ok for run in candidate.whole):
            return Result(Outcome.PASS, "Exited 0.", log=candidate.whole[-1].log)
        if candidate.whole:
            candidate = trial.ledger.gather(recipe, goal=CONFIRMED)
            if trial.baseline and not self.has_no_baseline:
                baseline = confirmed(trial, self.on_baseline(trial, trial.baseline))
        if waiting := unsettled(trial, candidate, baseline):
            return waiting

        failure = next(run for run in reversed(candidate.whole) if not run.ok)
        transition, reasons = self._compare(trial, baseline.whole, candidate.whole, failure.message)
        item = ItemReport(
            path=trial.name,
            transition=transition,
            message=failure.message,
            baseline=tuple(baseline.whole),
            candidate=tuple(candidate.whole),
        )
        summary = failure.message if reasons else "Passed on a rerun; the baseline is as unsteady."
        return Result(outcome_of(reasons), summary, reasons, items=[item], log=failure.log)

    def _compare(
        self, trial: Trial, baseline: list[Observation], candidate: list[Observation], why: str
    ) -> tuple[Transition, list[Reason]]:
        passes = any(run.ok for run in candidate)
        if passes and same_outcomes(baseline, candidate):
            return Transition.FLAKY, []
        if passes or len({run.ok for run in baseline}) > 1:
            message = f"Gate {trial.name} fails only some of the time: {why}"
            return Transition.FLAKY, [trial.reason(Code.FLAKY, message, UNSTEADY)]
        if self.has_no_baseline or (baseline and baseline[0].ok):
            message = f"Gate {trial.name} fails with this change: {why}"
            return Transition.REGRESSED, [trial.reason(Code.GATE_FAILED, message, MEND)]
        if baseline:
            why = on_both_sides(baseline[-1].message, why)
        where = "fails on both sides" if baseline else "fails, and the baseline does not build"
        message = f"Gate {trial.name} {where}: {why}"
        reason = trial.reason(Code.BASELINE_BROKEN, message, REPAIR_BASELINE)
        return Transition.STILL_FAILING if baseline else Transition.UNKNOWN, [reason]
