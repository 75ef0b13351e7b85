"""What prerequisites break together, though each passes alone.

In a chain, each baseline is the candidate of the pull below, and has had a verdict. A baseline that
joins pulls side by side has had none, so what fails on it is held against the target.
"""

from dataclasses import replace

from stackqual.domain.builds import Built
from stackqual.domain.preparation import Answer
from stackqual.domain.reasons import Code
from stackqual.domain.reports import Outcome
from stackqual.domain.stack import Stack
from stackqual.domain.transitions import WORSE, Transition
from stackqual.domain.trial import Result, Trial, faulted
from stackqual.domain.wording import listed


def rests_on_a_join(trial: Trial, result: Result) -> bool:
    """Whether the gate passes only because such a baseline excuses a failure."""
    excuses = result.outcome is Outcome.PASS and result.counts.still_failing
    of_the_tree = not (trial.gate.measures_time or trial.gate.uses("changed"))
    return bool(excuses and of_the_tree and trial.baseline and _side_by_side(trial.stack)[1:])


def against_the_target(trial: Trial, result: Result, target: Answer[Built]) -> Result:
    if target.pending:
        return Result(Outcome.RUNNING, "Building the target.")
    if target.fault:
        return faulted(trial.name, target.fault)
    if target.value is None or trial.baseline is None:
        return result  # A prerequisite repairs the build, so nothing worked before.
    old = {item.path for item in result.items if item.transition is Transition.STILL_FAILING}
    below = replace(
        trial,
        baseline=target.value,
        candidate=trial.baseline,
        items=[replace(i, edited=None, removed=False) for i in trial.items if i.path in old],
        stack=trial.stack.model_copy(update={"changes": (), "expectations": ()}),
    )
    if (joined := trial.gate.assess(below)).outcome.pending:
        return joined
    if trial.ledger.faults:
        return faulted(trial.name, trial.ledger.faults[0])
    if not (broken := [i for i in joined.items if i.transition in WORSE and i.path in old]):
        return result
    pulls = _side_by_side(trial.stack)
    reason = trial.reason(
        Code.BASELINE_BROKEN,
        f"In gate {trial.name}, {listed(pulls)} together break what works on the target: "
        f"{listed(dict.fromkeys(item.path for item in broken))}. Cause: {broken[0].message}",
        "If each of them passes alone, have one depend on the other, and mend it there.",
    )
    named = reason.model_copy(update={"pulls": tuple(pulls)})
    return replace(result, outcome=Outcome.INCONCLUSIVE, reasons=[named])


def _side_by_side(stack: Stack) -> list[str]:
    """The open prerequisites that no other one depends on."""
    below = {one.pull for one in stack.prerequisites if not one.merged}
    return [
        p.pull for p in stack.prerequisites if p.pull in below and below.isdisjoint(p.needed_by)
    ]
