"""The two pure functions: the jobs still wanted, and the verdict.

Both come from one walk over the facts, so they cannot disagree about what is missing.
"""

from collections.abc import Iterable, Mapping

from stackqual.domain.assessment import Assessment
from stackqual.domain.demands import (
    claims_met,
    claims_unmet,
    nothing_passed,
    out_of_scope,
    own_policy_note,
    policy_notes,
    unmet,
)
from stackqual.domain.facts import Facts
from stackqual.domain.ledger import Want
from stackqual.domain.policy import Policy
from stackqual.domain.preparation import Preparation
from stackqual.domain.probe import Probe
from stackqual.domain.reasons import FAILING, Code, Reason
from stackqual.domain.reports import GateReport, Judgement, Outcome, ProbeReport, State, Verdict
from stackqual.domain.signatures import groups
from stackqual.domain.stack import Outsider
from stackqual.domain.trial import Result
from stackqual.domain.waivers import waiver_notes

_NOT_APPLICABLE = Result(Outcome.NOT_APPLICABLE, "The pull changes no file that it looks at.")


def plan(facts: Facts) -> list[Want]:
    return walk(facts)[0]


def judge(facts: Facts) -> Judgement:
    return walk(facts)[1]


def stopped(judgement: Judgement, reason: Reason) -> Judgement:
    """The last word on a qualification that will not be finished. It is never PASS."""
    reasons = [*judgement.reasons, reason]
    unfinished = {"outcome": Outcome.NOT_RUN, "summary": "Stopped before it finished."}
    gates = (g.model_copy(update=unfinished) if g.outcome.pending else g for g in judgement.gates)
    end = {"state": State.FINISHED, "verdict": _verdict(reasons), "reasons": _ranked(reasons)}
    return judgement.model_copy(update={**end, "gates": tuple(gates), "items": {}})


def walk(facts: Facts) -> tuple[list[Want], Judgement]:
    """``plan`` and ``judge`` together, at the cost of one."""
    stack, policy, reviewed = facts.inputs.stack, facts.policy, facts.reviewed
    if policy is None:
        invalid = Reason(
            code=Code.POLICY_INVALID,
            message=facts.inputs.policy.error or "The policy cannot be read.",
            next_step="Mend the pull's own policy, or have a maintainer withdraw its leave."
            if (own := facts.inputs.own_policy) and not own.operators
            else "Mend the policy on the target, or the operator's file, then rerun.",
        )
        return [], _unrun(facts, Policy(), [invalid], "")
    # Its own policy could leave any pull out, and a snapshot must never show a green check.
    scoped = not (facts.inputs.own_policy or reviewed.snapshots)
    is_placed = all(reason.code is not Code.UNKNOWN_TARGET for reason in stack.reasons)
    if scoped and is_placed and (note := out_of_scope(policy, stack)):
        return [], _out_of_scope(facts, note)
    if waiting := [_approval_needed(o) for o in stack.outsiders if o.approved_by is None]:
        return [], _unrun(facts, policy, waiting, "Its code waits for approval.")
    if stack.baseline is None or stack.candidate is None:
        return _without_candidate(facts, policy)
    if stack.candidate.tree == stack.baseline.tree:
        empty = Reason(
            code=Code.NO_EVIDENCE,
            message="The candidate equals the baseline: this pull has no change of its own.",
            next_step="Push the change, or close the pull if it has already landed.",
        )
        return [], _unrun(facts, policy, [empty], "There is no change to run it on.")

    assessment = Assessment(facts, policy, stack.baseline, stack.candidate)
    results = assessment.results
    reasons, notes = list(stack.reasons), [*_decided(facts, results), *stack.notes]
    if not facts.inputs.own_policy:
        notes += policy_notes(policy, stack)
    for name, result in results.items():
        (reasons if policy.gates[name].required else notes).extend(result.reasons)
        notes += result.notes
    reasons += unmet(policy, stack, results)
    reasons += reviewed.reasons(stack)
    reasons += claims_unmet(stack, results, explained=bool(reasons))
    notes += claims_met(stack, results)
    tried = _probe(assessment, reasons, notes) if policy.probe.builds else []
    finished = not assessment.wants
    if finished and not reasons and not _passed(policy, results):
        reasons.append(nothing_passed(results))
    return list(assessment.wants.values()), Judgement(
        state=State.FINISHED if finished else State.RUNNING,
        verdict=_verdict(reasons) if finished else None,
        reasons=_ranked(reasons),
        notes=_ranked(note for note in notes if note not in reasons),
        builds=tuple(assessment.build_reports()),
        gates=_reports(policy, results, assessment.runs),
        probe=tuple(tried),
        waivers=reviewed.waivers,
        sandboxed=assessment.prepare.sandboxed,
        environments=assessment.prepare.environments,
        items={name: result.items for name, result in results.items()},
    )


def _out_of_scope(facts: Facts, note: Reason) -> Judgement:
    """The scope says which pulls need gates. What a reviewer has found blocks any pull."""
    stack = facts.inputs.stack
    notes = (note, *(stack.notes if stack.unresolved else ()))
    if findings := tuple(facts.reviewed.findings_open()):
        return Judgement(
            state=State.FINISHED, verdict=Verdict.INCONCLUSIVE, reasons=findings, notes=notes
        )
    return Judgement(state=State.OUT_OF_SCOPE, notes=notes)


def _decided(facts: Facts, results: Mapping[str, Result]) -> list[Reason]:
    """The notes that show what maintainers have allowed, whatever the verdict."""
    own = [own_policy_note(facts.inputs.own_policy)] if facts.inputs.own_policy else []
    return [*own, *waiver_notes(facts.reviewed.waivers, results)]


def _approval_needed(outsider: Outsider) -> Reason:
    return Reason(
        code=Code.APPROVAL_NEEDED,
        message=f"{outsider.pull} is from {outsider.author or 'a deleted account'}, who is not "
        f"known to have write access. Nothing runs until head {outsider.head[:10]} is approved.",
        next_step="Someone with write access reads it, and then comments on it: "
        f"`/stackqual approve {outsider.head}`",
        pulls=(outsider.pull,),
        commits=(outsider.head,),
    )


def _probe(assessment: Assessment, reasons: list[Reason], notes: list[Reason]) -> list[ProbeReport]:
    """Each broken build is probed apart: pulls that mend one excuse no other."""
    probes = []
    for build, failure, failed in assessment.broken_builds():
        probes.append(Probe(assessment.prepare, build))
        if found := probes[-1].missing(failure):
            reasons[:] = [found, *(reason for reason in reasons if reason != failed)]
    if assessment.facts.requests.probe and assessment.builds_well():
        probes.append(
            Probe(assessment.prepare, assessment.policy.main_build(assessment.gates.values()))
        )
        notes += filter(None, [probes[-1].unneeded()])
    return [report for probe in probes for report in probe.tried.values()]


def _without_candidate(facts: Facts, policy: Policy) -> tuple[list[Want], Judgement]:
    """If only the own change does not apply, another pull may be what it lacks."""
    stack = facts.inputs.stack
    judgement = _unrun(facts, policy, [], "No candidate could be composed.")
    if stack.baseline is None or not policy.probe.builds:
        return [], judgement
    gates = {name: gate for name, gate in policy.gates.items() if gate.required}
    prepare = Preparation(facts, policy, gates, {})
    probe = Probe(prepare, policy.main_build(gates.values()))
    found = probe.missing(None)
    update: dict[str, object] = {
        "reasons": (found, *judgement.reasons) if found else judgement.reasons,
        "probe": tuple(probe.tried.values()),
        "sandboxed": prepare.sandboxed,
        "environments": prepare.environments,
    }
    if prepare.wants:
        update |= {"state": State.RUNNING, "verdict": None}
    return list(prepare.wants.values()), judgement.model_copy(update=update)


def _passed(policy: Policy, results: Mapping[str, Result]) -> bool:
    """PASS is earned, not the mere lack of a reason: some gate passed, and each required one."""
    return any(got.outcome is Outcome.PASS or got.others_pass for got in results.values()) and all(
        got.outcome in (Outcome.PASS, Outcome.WAIVED)
        for name, got in results.items()
        if policy.gates[name].required
    )


def _unrun(facts: Facts, policy: Policy, reasons: list[Reason], why: str) -> Judgement:
    stack = facts.inputs.stack
    return Judgement(
        state=State.FINISHED,
        verdict=Verdict.INCONCLUSIVE,
        reasons=(*stack.reasons, *reasons, *facts.reviewed.reasons(stack)),
        notes=(*_decided(facts, {}), *stack.notes),
        waivers=facts.reviewed.waivers,
        gates=_reports(policy, dict.fromkeys(policy.gates, Result(Outcome.NOT_RUN, why)), {}),
    )


def _verdict(reasons: list[Reason]) -> Verdict:
    if any(reason.code in FAILING for reason in reasons):
        return Verdict.FAIL
    return Verdict.INCONCLUSIVE if reasons else Verdict.PASS


def _ranked(reasons: Iterable[Reason]) -> tuple[Reason, ...]:
    """Failures first, and each once: gates that share a broken build share its reason."""
    return tuple(sorted(dict.fromkeys(reasons), key=lambda reason: reason.code not in FAILING))


def _reports(
    policy: Policy, results: Mapping[str, Result], runs: Mapping[str, int]
) -> tuple[GateReport, ...]:
    return tuple(
        GateReport(
            name=name,
            kind=gate.kind,
            outcome=(result := results.get(name, _NOT_APPLICABLE)).outcome,
            required=gate.required,
            attested=gate.attested,
            summary=result.summary,
            counts=result.counts,
            waived=result.excused,
            cells=tuple(result.cells),
            groups=groups(result.items) if result.counts.total else (),
            costliest=result.costliest,
            log=result.log,
            runs=runs.get(name, 0),
            detail=result.detail,
        )
        for name, gate in policy.gates.items()
    )
