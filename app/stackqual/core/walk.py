"""The walk: from the facts of a qualification to the jobs that it still needs, and its verdict.

``walk`` is a pure function, and it starts from the beginning each time that a fact changes. It
looks up every result that the verdict depends on. A result that is missing becomes a needed job,
and there is no verdict until no job is needed. Because one pass produces both the jobs and the
verdict, the two cannot disagree about what is missing.

The verdict follows from the reasons. It is FAIL if a reason says that the change broke something,
INCONCLUSIVE if there is any other reason, and PASS if there is none. Notes never decide it.
"""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import NamedTuple

from stackqual.core import requirements
from stackqual.core.assessment import Assessment
from stackqual.core.changes import ChangedItem
from stackqual.core.facts import Facts
from stackqual.core.gate_context import GateResult
from stackqual.core.jobs import NeededJob
from stackqual.core.observations import Transition
from stackqual.core.policy import Policy
from stackqual.core.preparation import Preparation
from stackqual.core.probe import Probe, with_one_remedy
from stackqual.core.reasons import Code, Reason
from stackqual.core.reports import (
    GateReport,
    Judgement,
    Outcome,
    ProbeReport,
    State,
    Verdict,
)
from stackqual.core.signatures import failure_groups
from stackqual.core.stack import Outsider

_MOST_CHANGED_NAMED = 20
_NOT_APPLICABLE = GateResult(Outcome.NOT_APPLICABLE, "The pull changes none of the gate's paths.")
_NO_CHANGE = Reason(
    code=Code.NO_EVIDENCE,
    message="The candidate equals the baseline: this pull has no change of its own.",
    next_step="Push the change, or close the pull if it has already landed.",
)


class WalkResult(NamedTuple):
    needed: list[NeededJob]
    """The jobs whose results are still missing."""
    judgement: Judgement
    """What is known so far. It has a verdict only if ``needed`` is empty."""


def walk(facts: Facts) -> WalkResult:
    """Judge the qualification as far as its evidence allows, and list the jobs that it needs."""
    stack, policy = facts.inputs.stack, facts.policy
    if policy is None:
        return WalkResult([], _without_gates(facts, Policy(), [_invalid_policy(facts)], ""))
    if judgement := _out_of_scope(facts, policy):
        return WalkResult([], judgement)
    if unapproved := [_approval_needed(o) for o in stack.outsiders if o.approved_by is None]:
        summary = "The pull's code needs approval before it can run."
        return WalkResult([], _without_gates(facts, policy, unapproved, summary))
    if stack.baseline is None or stack.candidate is None:
        return _without_candidate(facts, policy)
    if stack.candidate.tree == stack.baseline.tree:
        summary = "There is no change to run the gate on."
        return WalkResult([], _without_gates(facts, policy, [_NO_CHANGE], summary))
    return _conclude(Assessment(facts, policy, stack.baseline, stack.candidate))


def judge(facts: Facts) -> Judgement:
    return walk(facts).judgement


def stopped(judgement: Judgement, reason: Reason) -> Judgement:
    """The final judgement of a qualification that stops early, for ``reason``. It is never PASS."""
    reasons = [*judgement.reasons, reason]
    unfinished = {"outcome": Outcome.NOT_RUN, "summary": "Stopped before it finished."}
    gates = (g.model_copy(update=unfinished) if g.outcome.pending else g for g in judgement.gates)
    end = {"state": State.FINISHED, "verdict": _verdict(reasons), "reasons": _ranked(reasons)}
    return judgement.model_copy(update={**end, "gates": tuple(gates), "items": {}})


def _conclude(assessment: Assessment) -> WalkResult:
    """Collect the reasons and notes from the audit, the gates, the policy and the review."""
    facts, policy, stack = assessment.facts, assessment.policy, assessment.stack
    results = assessment.results

    reasons = list(stack.reasons)
    notes = [*requirements.permission_notes(facts, results), *stack.notes]
    if not facts.inputs.own_policy:
        notes += requirements.policy_edit_notes(policy, stack)
    for name, result in results.items():
        (reasons if policy.gates[name].required else notes).extend(result.reasons)
        notes += result.notes
    reasons += requirements.unmet_requirements(policy, stack, results)
    reasons += facts.reviewed.reasons(stack)
    reasons += requirements.unmet_claims(stack, results, has_other_reasons=bool(reasons))
    notes += requirements.claim_notes(stack, results)
    probed = _probe(assessment, reasons, notes) if _may_probe(facts, policy) else []

    finished = not assessment.needed_jobs
    if finished and not reasons and not _has_earned_pass(policy, results):
        reasons.append(requirements.nothing_passed(results))
    judgement = Judgement(
        state=State.FINISHED if finished else State.RUNNING,
        verdict=_verdict(reasons) if finished else None,
        reasons=_ranked(with_one_remedy(reasons)),
        notes=_ranked(note for note in notes if note not in reasons),
        builds=tuple(assessment.build_reports()),
        gates=_gate_reports(policy, results, assessment.runs),
        probe=tuple(probed),
        waivers=facts.reviewed.waivers,
        sandboxed=assessment.prepare.sandboxed,
        environments=assessment.prepare.environments,
        items={name: result.items for name, result in results.items()},
    )
    return WalkResult(list(assessment.needed_jobs.values()), judgement)


def _verdict(reasons: list[Reason]) -> Verdict:
    if any(reason.code.fails for reason in reasons):
        return Verdict.FAIL
    return Verdict.INCONCLUSIVE if reasons else Verdict.PASS


def _has_earned_pass(policy: Policy, results: Mapping[str, GateResult]) -> bool:
    """Whether some gate passed, and every required gate passed or was waived.

    Having no reason against it is not enough for PASS, since a pull on which nothing ran has none.
    """
    some_passed = any(got.outcome is Outcome.PASS or got.others_pass for got in results.values())
    required = [got for name, got in results.items() if policy.gates[name].required]
    return some_passed and all(got.outcome in (Outcome.PASS, Outcome.WAIVED) for got in required)


def _ranked(reasons: Iterable[Reason]) -> tuple[Reason, ...]:
    """Put failures first, and drop duplicates: gates that share a broken build share its reason."""
    return tuple(sorted(dict.fromkeys(reasons), key=lambda reason: not reason.code.fails))


def _may_probe(facts: Facts, policy: Policy) -> bool:
    return bool(policy.probe.builds) and not facts.requests.only


def _probe(assessment: Assessment, reasons: list[Reason], notes: list[Reason]) -> list[ProbeReport]:
    """Run the probe, add its conclusions to ``reasons`` and ``notes``, and return what it tried.

    If other pulls make a broken build work, ``missing_prerequisites`` replaces ``build_failed``.
    Each broken build has its own probe, because the pulls that fix one do not excuse another.
    """
    probes = []
    for build, failure, build_failed in assessment.broken_builds():
        probes.append(probe := Probe(assessment.prepare, build))
        if found := probe.missing(failure):
            reasons[:] = [found, *(reason for reason in reasons if reason != build_failed)]
    if assessment.facts.requests.probe and assessment.candidate_builds():
        probes.append(probe := Probe(assessment.prepare, assessment.main_build))
        if note := probe.unneeded():
            notes.append(note)
    return [report for probe in probes for report in probe.tried.values()]


def _out_of_scope(facts: Facts, policy: Policy) -> Judgement | None:
    """The judgement of a pull that the policy does not cover, or None if the policy covers it."""
    stack = facts.inputs.stack
    # A pull's own policy could exclude that very pull, and a snapshot must never get a green check.
    if facts.inputs.own_policy or facts.reviewed.snapshots:
        return None
    if any(reason.code is Code.UNKNOWN_TARGET for reason in stack.reasons):
        return None
    if (note := requirements.out_of_scope(policy, stack)) is None:
        return None
    notes = (note, *(stack.notes if stack.unresolved else ()))
    # The scope only says which pulls need gates. A reviewer's finding blocks any pull.
    if findings := tuple(facts.reviewed.findings_open()):
        return Judgement(
            state=State.FINISHED, verdict=Verdict.INCONCLUSIVE, reasons=findings, notes=notes
        )
    return Judgement(state=State.OUT_OF_SCOPE, notes=notes)


def _without_candidate(facts: Facts, policy: Policy) -> WalkResult:
    """Judge a stack that could not be composed.

    If there is a baseline, only the own change failed to apply. The probe then looks for an
    undeclared prerequisite that would make it apply.
    """
    judgement = _without_gates(facts, policy, [], "No candidate could be composed.")
    if facts.inputs.stack.baseline is None or not _may_probe(facts, policy):
        return WalkResult([], judgement)
    gates = {name: gate for name, gate in policy.gates.items() if gate.required}
    prepare = Preparation(facts, policy, gates, {})
    probe = Probe(prepare, policy.main_build(gates.values()))
    found = probe.missing(None)
    reasons = (found, *judgement.reasons) if found else judgement.reasons
    update: dict[str, object] = {
        "reasons": tuple(with_one_remedy(reasons)),
        "probe": tuple(probe.tried.values()),
        "sandboxed": prepare.sandboxed,
        "environments": prepare.environments,
    }
    if prepare.needed_jobs:
        update |= {"state": State.RUNNING, "verdict": None}
    return WalkResult(list(prepare.needed_jobs.values()), judgement.model_copy(update=update))


def _without_gates(facts: Facts, policy: Policy, reasons: list[Reason], summary: str) -> Judgement:
    """An INCONCLUSIVE judgement in which no gate ran. Each gate shows ``summary``."""
    stack = facts.inputs.stack
    results = dict.fromkeys(policy.gates, GateResult(Outcome.NOT_RUN, summary))
    return Judgement(
        state=State.FINISHED,
        verdict=Verdict.INCONCLUSIVE,
        reasons=(*stack.reasons, *reasons, *facts.reviewed.reasons(stack)),
        notes=(*requirements.permission_notes(facts, {}), *stack.notes),
        waivers=facts.reviewed.waivers,
        gates=_gate_reports(policy, results, {}),
    )


def _invalid_policy(facts: Facts) -> Reason:
    own = facts.inputs.own_policy
    return Reason(
        code=Code.POLICY_INVALID,
        message=facts.inputs.policy.error or "The policy cannot be read.",
        next_step="Fix the pull's own policy, or have a maintainer withdraw permission to use it."
        if own and not own.operators
        else "Fix the policy on the target, or the operator's policy file, then rerun.",
    )


def _approval_needed(outsider: Outsider) -> Reason:
    return Reason(
        code=Code.APPROVAL_NEEDED,
        message=f"{outsider.pull} is from {outsider.author or 'a deleted account'}, who is not "
        f"known to have write access. Nothing runs until head {outsider.head[:10]} is approved.",
        next_step="Someone with write access must read the change, and then comment on the pull: "
        f"`/stackqual approve {outsider.head}`",
        pulls=(outsider.pull,),
        commits=(outsider.head,),
    )


def _changed_items(result: GateResult) -> tuple[ChangedItem, ...]:
    changed = (item for item in result.items if item.transition is Transition.CHANGED)
    first = islice(changed, min(result.counts.changed, _MOST_CHANGED_NAMED))
    return tuple(ChangedItem(item=item.path, cell=item.cell) for item in first)


def _gate_reports(
    policy: Policy, results: Mapping[str, GateResult], runs: Mapping[str, int]
) -> tuple[GateReport, ...]:
    """A report for every gate of the policy, including those that do not apply to the pull."""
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
            groups=failure_groups(result.items) if result.counts.total else (),
            changed_items=_changed_items(result),
            changes=result.changes,
            costliest=result.costliest,
            log=result.log,
            runs=runs.get(name, 0),
            detail=result.detail,
        )
        for name, gate in policy.gates.items()
    )
