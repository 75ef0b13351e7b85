"""Repeats a gate's runs to confirm them. Also defines the next steps that several kinds suggest."""

from collections.abc import Callable

from stackqual.core.gate_context import GateContext, GateResult, fault_result
from stackqual.core.jobs import CONFIRMED, GateRecipe, GatheredRuns, goal_for_excuse
from stackqual.core.observations import Observation
from stackqual.core.reports import Outcome

FIX_CHANGE_STEP = "Read the gate's log, fix the change and push."
FIX_BASELINE_STEP = "Fix the failure on the target, in a prerequisite, or in this pull."
FIX_FLAKINESS_STEP = "Find what makes it flaky. Every attempt counts, so a rerun will not clear it."


def confirmed_baseline_runs(
    context: GateContext,
    baseline: GateRecipe,
    candidate: GateRecipe,
    excuses: Callable[[Observation], bool] = lambda run: not run.ok,
) -> GatheredRuns:
    """Gathers at least two runs of the baseline.

    ``excuses`` says whether a run could excuse a failure of the candidate. If the first run could,
    one of the runs is made anew for this candidate.
    """
    if not (first := context.ledger.gather(baseline)).whole:
        return first
    goal = goal_for_excuse(candidate) if excuses(first.whole[0]) else CONFIRMED
    return context.ledger.gather(baseline, goal=goal)


def pending_result(context: GateContext, *sides: GatheredRuns) -> GateResult | None:
    """Returns the gate's result while a run is pending or could not be made, and None otherwise."""
    if any(side.pending for side in sides):
        return GateResult(Outcome.RUNNING, "Running.")
    return fault_result(context.name, context.ledger.faults[0]) if context.ledger.faults else None
