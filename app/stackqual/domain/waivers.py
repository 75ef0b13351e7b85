"""What a waiver does to a gate's result, and what it leaves standing."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from stackqual.domain.decisions import Waiver
from stackqual.domain.gate import Gate
from stackqual.domain.reasons import Code, Reason
from stackqual.domain.reports import Outcome
from stackqual.domain.trial import Result
from stackqual.domain.wording import listed


def must_pass(gate: Gate) -> tuple[str, ...]:
    return getattr(gate, "must_pass", ())


def without_items(result: Result) -> Result:
    """A gate that passes only because items were excused has not passed."""
    if result.outcome is not Outcome.PASS or not result.excused:
        return replace(result, others_pass=False)
    return replace(result, outcome=Outcome.WAIVED, confirmed=set())


def without_gate(name: str, gate: Gate, result: Result) -> Result:
    """A gate that passes needs no waiver. A claim that it refutes stays refuted."""
    if result.outcome is Outcome.PASS or result.outcome.pending:
        return result
    reasons = []
    if must_pass(gate) and not result.shows_must_pass:
        reasons.append(
            Reason(
                code=Code.EVIDENCE_MISSING,
                message=f"Gate {name} must pass {listed(must_pass(gate))}, waived or not.",
                next_step="Make those items run and work in every cell.",
                gate=name,
            )
        )
    return replace(result, outcome=Outcome.WAIVED, reasons=reasons, confirmed=set())


def waiver_notes(waivers: Iterable[Waiver], results: Mapping[str, Result]) -> Iterator[Reason]:
    for waiver in waivers:
        what = f"{listed(waiver.items, 3)} in gate" if waiver.items else "gate"
        step = "Nothing is needed. It lasts while the own change is identical."
        result = results.get(waiver.gate)
        if result and result.outcome is Outcome.PASS:
            step = "The gate passes without it, so a maintainer can withdraw it."
        elif result and waiver.items and result.outcome is Outcome.FAIL and not result.excused:
            step = "It matches no item that fails. Check the names."
        yield Reason(
            code=Code.WAIVED,
            message=f"{waiver.by} waived {what} {waiver.gate}: {waiver.reason}",
            next_step=step,
            gate=waiver.gate,
        )
