"""``external``: a lab tests the candidate and posts the result. Nothing is measured here."""

import json
from collections.abc import Sequence
from typing import ClassVar

from stackqual.domain.attestations import Attestation, address
from stackqual.domain.errors import MachineFaultError
from stackqual.domain.jobs import GateRecipe, Task
from stackqual.domain.observations import Observation
from stackqual.domain.reasons import Code, Reason
from stackqual.domain.trial import Result, Trial, outcome_of
from stackqual.gates.bench import Bench
from stackqual.gates.command import REPAIR_BASELINE
from stackqual.gates.kind import About, GateKind

_KEYS = {"kind", "paths", "required", "stage", "start", "env", "jobs", "worker"}
"""Any gate takes these, though the last five change nothing for a lab."""
_UNSTEADY = (
    "Find what makes it unsteady, and push. Every result counts, so only a new candidate or a "
    "waiver clears it."
)


class ExternalGate(GateKind):
    """Passes when a lab attests a pass for the candidate. Nothing is run for it."""

    about: ClassVar[About] = About(
        "Lab", "A lab reports a pass for exactly this candidate.", stylesheet="records.css"
    )
    takes_no: ClassVar[frozenset[str]] = frozenset(GateKind.model_fields.keys() - _KEYS)
    needs_tree: ClassVar[bool] = False
    attested: ClassVar[bool] = True

    def execute(self, recipe: GateRecipe, task: Task, bench: Bench) -> Observation:
        raise MachineFaultError("An external gate gives a worker nothing to do.")

    def assess(self, trial: Trial) -> Result:
        """Every result counts, in any order, so posting until green gives ``flaky``."""
        results = trial.ledger.facts.reviewed.attestations.get(trial.name, ())
        decided = [result for result in results if result.outcome != "inconclusive"]
        failures = [result for result in decided if result.outcome == "fail"]
        shown = next(reversed(failures or decided or results), None)
        if not decided:
            reasons = [_awaited(trial, shown)]
        else:
            reasons = [_failed(trial, failures, results)] if failures else []
        awaiting = any(r.code in (Code.EVIDENCE_MISSING, Code.INCOMPLETE) for r in reasons)
        return Result(
            outcome_of(reasons),
            _summary(shown, reasons),
            reasons,
            notes=[_attested(trial, shown)] if shown and decided else [],
            detail={
                "awaiting": awaiting,
                "address": address(trial.stack),
                "request": _request(trial),
                "attestations": [result.model_dump(mode="json") for result in results],
            },
        )


def _summary(shown: Attestation | None, reasons: Sequence[Reason]) -> str:
    if shown is None:
        return "No lab has posted a result for this candidate."
    unsteady = any(reason.code is Code.FLAKY for reason in reasons)
    what = "both pass and fail" if unsteady else shown.outcome
    return f"Attested {what} on {shown.device}: {shown.summary}"


def _awaited(trial: Trial, last: Attestation | None) -> Reason:
    assert trial.stack.candidate is not None
    message = f"Gate {trial.name} awaits a lab's result for {trial.stack.candidate.commit[:10]}."
    if last:
        message += f" The last one, on {last.device}, was inconclusive: {last.summary}"
    if (where := address(trial.stack)) is None:
        step = "Open a pull: only the service takes a lab's results."
    else:
        step = f"A lab tests the candidate, and with its token sends the result to `POST {where}`."
    return trial.reason(Code.EVIDENCE_MISSING, message, step)


def _request(trial: Trial) -> str:
    """Its outcome is no valid one, so that sending it unchanged attests nothing."""
    assert trial.stack.candidate is not None
    elsewhere = trial.ledger.facts.inputs.elsewhere
    body = {
        "gate": trial.name,
        "commit": trial.stack.candidate.commit,
        **({"elsewhere": elsewhere} if elsewhere else {}),
        "outcome": "pass or fail",
        **dict.fromkeys(("host", "device", "image", "summary"), "…"),
    }
    return json.dumps(body, ensure_ascii=False)


def _failed(
    trial: Trial, failures: Sequence[Attestation], results: Sequence[Attestation]
) -> Reason:
    gate, why = f"Gate {trial.name}", f"on {failures[-1].device}: {failures[-1].summary}"
    before = {result.baseline for result in results if result.baseline}
    if len(before) > 1 or any(result.outcome == "pass" for result in results):
        return trial.reason(Code.FLAKY, f"{gate} fails only some of the time {why}", _UNSTEADY)
    if before == {"pass"}:
        step = "Read the lab's report, mend the change and push."
        return trial.reason(Code.GATE_FAILED, f"{gate} fails with this change {why}", step)
    if before:
        message = f"{gate} fails on both sides {why}"
        return trial.reason(Code.BASELINE_BROKEN, message, REPAIR_BASELINE)
    assert trial.stack.baseline is not None
    step = (
        f"The lab tests the baseline, {trial.stack.baseline.commit}, and posts the failure again "
        'with `"baseline": "pass"` or `"baseline": "fail"`.'
    )
    return trial.reason(Code.INCOMPLETE, f"{gate} fails, with no word of the baseline, {why}", step)


def _attested(trial: Trial, shown: Attestation) -> Reason:
    message = (
        f"Gate {trial.name} is attested, not measured: {shown.by} reports {shown.outcome} "
        f"on host {shown.host}, device {shown.device}, image {shown.image}."
    )
    return trial.reason(Code.ATTESTED, message, "Weigh it as the lab's word.")
