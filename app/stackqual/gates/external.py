"""The ``external`` kind: a lab tests the candidate, and posts the result to the service."""

import json
from collections.abc import Sequence
from typing import ClassVar

from stackqual.core.errors import MachineFaultError
from stackqual.core.gate_context import GateContext, GateResult, outcome_of
from stackqual.core.jobs import GateRecipe, Task
from stackqual.core.observations import Observation
from stackqual.core.reasons import Code, Reason
from stackqual.core.reviews import Attestation, attestation_path
from stackqual.gates.confirmation import FIX_BASELINE_STEP
from stackqual.gates.kind import GateKind, KindDescription
from stackqual.gates.task import TaskContext

_KEYS = {"kind", "paths", "required", "stage", "start", "env", "jobs", "worker"}
"""The keys that every gate accepts. The last five have no effect on an external gate."""
_FIX_FLAKINESS = (
    "Find what makes it flaky, and push a fix. Every result counts, so only a new candidate or a "
    "waiver clears it."
)


class ExternalGate(GateKind):
    """Passes when a lab attests that the candidate passed. stackqual runs nothing for it."""

    about: ClassVar[KindDescription] = KindDescription(
        "Lab", "A lab reports a pass for exactly this candidate.", stylesheet="records.css"
    )
    unused_keys: ClassVar[frozenset[str]] = frozenset(GateKind.model_fields.keys() - _KEYS)
    needs_tree: ClassVar[bool] = False
    attested: ClassVar[bool] = True

    def execute(self, recipe: GateRecipe, task: Task, context: TaskContext) -> Observation:
        raise MachineFaultError("An external gate gives a worker nothing to do.")

    def assess(self, context: GateContext) -> GateResult:
        """Judge all the posted results together, in any order.

        A lab that posts again until it passes therefore gets ``flaky``.
        """
        results = context.ledger.facts.reviewed.attestations.get(context.name, ())
        decided = [result for result in results if result.outcome != "inconclusive"]
        failures = [result for result in decided if result.outcome == "fail"]
        shown = next(reversed(failures or decided or results), None)
        if not decided:
            reasons = [_awaiting_reason(context, shown)]
        else:
            reasons = [_failure_reason(context, failures, results)] if failures else []
        awaiting = any(r.code in (Code.EVIDENCE_MISSING, Code.INCOMPLETE) for r in reasons)
        return GateResult(
            outcome_of(reasons),
            _summary(shown, reasons),
            reasons,
            notes=[_attested_note(context, shown)] if shown and decided else [],
            detail={
                "awaiting": awaiting,
                "address": attestation_path(context.stack),
                "request": _example_request(context),
                "attestations": [result.model_dump(mode="json") for result in results],
            },
        )


def _summary(shown: Attestation | None, reasons: Sequence[Reason]) -> str:
    if shown is None:
        return "No lab has posted a result for this candidate."
    flaky = any(reason.code is Code.FLAKY for reason in reasons)
    what = "both pass and fail" if flaky else shown.outcome
    return f"Attested {what} on {shown.device}: {shown.summary}"


def _awaiting_reason(context: GateContext, last: Attestation | None) -> Reason:
    assert context.stack.candidate is not None
    message = (
        f"Gate {context.name} awaits a lab's result for {context.stack.candidate.commit[:10]}."
    )
    if last:
        message += f" The last one, on {last.device}, was inconclusive: {last.summary}"
    if (where := attestation_path(context.stack)) is None:
        step = "Open a pull: only the service accepts a lab's results."
    else:
        step = f"A lab tests the candidate, and with its token sends the result to `POST {where}`."
    return context.reason(Code.EVIDENCE_MISSING, message, step)


def _example_request(context: GateContext) -> str:
    """A request body for the lab to fill in.

    Its outcome is invalid on purpose, so that sending it unchanged attests nothing.
    """
    assert context.stack.candidate is not None
    elsewhere = context.ledger.facts.inputs.elsewhere
    body = {
        "gate": context.name,
        "commit": context.stack.candidate.commit,
        **({"elsewhere": elsewhere} if elsewhere else {}),
        "outcome": "pass or fail",
        **dict.fromkeys(("host", "device", "image", "summary"), "…"),
    }
    return json.dumps(body, ensure_ascii=False)


def _failure_reason(
    context: GateContext, failures: Sequence[Attestation], results: Sequence[Attestation]
) -> Reason:
    gate, why = f"Gate {context.name}", f"on {failures[-1].device}: {failures[-1].summary}"
    before = {result.baseline for result in results if result.baseline}
    if len(before) > 1 or any(result.outcome == "pass" for result in results):
        return context.reason(
            Code.FLAKY, f"{gate} fails only some of the time {why}", _FIX_FLAKINESS
        )
    if before == {"pass"}:
        step = "Read the lab's report, fix the change and push."
        return context.reason(Code.GATE_FAILED, f"{gate} fails with this change {why}", step)
    if before:
        message = f"{gate} fails on both sides {why}"
        return context.reason(Code.BASELINE_BROKEN, message, FIX_BASELINE_STEP)
    assert context.stack.baseline is not None
    step = (
        f"The lab tests the baseline, {context.stack.baseline.commit}, and posts the failure again "
        'with `"baseline": "pass"` or `"baseline": "fail"`.'
    )
    message = f"{gate} has no result for the baseline, and fails {why}"
    return context.reason(Code.INCOMPLETE, message, step)


def _attested_note(context: GateContext, shown: Attestation) -> Reason:
    message = (
        f"Gate {context.name} is attested, not measured: {shown.by} reports {shown.outcome} "
        f"on host {shown.host}, device {shown.device}, image {shown.image}."
    )
    step = "Decide how far you trust the lab. stackqual did not verify this result."
    return context.reason(Code.ATTESTED, message, step)
