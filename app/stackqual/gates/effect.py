"""What a change did to a gate's items, held against ``Expect:`` and ``must_exercise``."""

from collections.abc import Iterable

from stackqual.domain.observations import Observation
from stackqual.domain.reasons import Code
from stackqual.domain.reports import Outcome
from stackqual.domain.transitions import Runs
from stackqual.domain.trial import Result, Trial, outcome_of
from stackqual.domain.wording import counted, listed

WITNESSES = 8
"""How many items are run again to show that a difference is the change's doing, not chance's."""


def _shown(run: Observation) -> object:
    return run.status, run.output


class Effect:
    def __init__(self, trial: Trial, must_exercise: bool) -> None:
        self._trial = trial
        self._claims = {claim.claim: claim for claim in trial.stack.expectations}
        self._must_exercise = must_exercise and "no-change" not in self._claims
        self._differing: dict[str, None] = {}
        self._exercised = self._improved = False

    def witnesses(self, firsts: Iterable[tuple[str, Observation, Observation]]) -> set[str]:
        """Chosen by each side's first run, so that the choice holds still as reruns arrive."""
        if not self._must_exercise and "improvement" not in self._claims:
            return set()
        differing = [(key, old, new) for key, old, new in firsts if _shown(old) != _shown(new)]
        mended = [key for key, old, new in differing if new.ok and not old.ok]
        chosen = mended[:WITNESSES]
        if self._must_exercise:
            chosen += [key for key, _, _ in differing[:WITNESSES]]
        return set(chosen)

    def add(self, path: str, baseline: Runs, candidate: Runs) -> None:
        unbuilt = self._trial.baseline is None
        if not candidate or not (baseline or unbuilt):
            return
        before, after = set(map(_shown, baseline)), set(map(_shown, candidate))
        if before == after:
            return
        self._differing[path] = None
        if unbuilt or min(len(baseline), len(candidate)) > 1:
            self._exercised |= len(after) == 1 and len(before) <= 1
            mended = all(run.ok for run in candidate) and not any(run.ok for run in baseline)
            self._improved |= mended

    def judge(self, result: Result) -> None:
        trial, differing = self._trial, self._differing
        if self._must_exercise and not self._exercised and result.outcome is Outcome.PASS:
            why = (
                "the outputs that differ also differ from run to run on one side"
                if differing
                else f"all {counted(result.counts.total, 'item')} came out as on the baseline"
            )
            step = "Add an item that reaches the change, or say `Expect: no-change` in the pull."
            message = f"Gate {trial.name} did not exercise the change: {why}."
            result.reasons.append(trial.reason(Code.NOT_EXERCISED, message, step))
            result.outcome = outcome_of(result.reasons)
        if (claim := self._claims.get("no-change")) and differing:
            message = (
                f"The pull expects no change, but in gate {trial.name} "
                f"{counted(len(differing), 'item')} came out otherwise: {listed(differing)}."
            )
            step = "Mend the change, or take `Expect: no-change` out of the pull's text."
            reason = trial.reason(Code.EXPECTATION_UNMET, message, step)
            result.unmet[claim] = reason.model_copy(update={"files": tuple(differing)[:100]})
        elif claim and result.outcome is Outcome.PASS:
            result.confirmed.add(claim)
        if (claim := self._claims.get("improvement")) and self._improved:
            result.confirmed.add(claim)
