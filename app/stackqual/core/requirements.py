"""The reasons and notes that concern a pull as a whole, and not one gate's result.

They come from the policy's scope and its ``[[require]]`` tables, from the claims that the pull
makes with ``Expect:``, and from what maintainers have permitted.
"""

from collections.abc import Iterator, Mapping

from stackqual.core.facts import Facts
from stackqual.core.gate_context import GateResult
from stackqual.core.patterns import branch_matcher
from stackqual.core.policy import POLICY_FILE, Policy, touches
from stackqual.core.reasons import Code, Reason
from stackqual.core.reports import Outcome
from stackqual.core.stack import Stack, every_file
from stackqual.core.text import listed

_UNCONFIRMED = {
    "no-change": (
        "no gate over a corpus passed to confirm it",
        "Make the policy run a gate over a corpus on these paths, or remove the line.",
    ),
    "improvement": (
        "no item that fails on the baseline is ok on the candidate",
        "Add an item that the change fixes to the corpus, or remove the line.",
    ),
    "speedup": (
        "no benchmark measured anything of that name",
        "Use a name that a benchmark gate reports, or remove the line.",
    ),
    "unreadable": (
        "that is not a claim that stackqual can check",
        "Write `Expect: no-change`, `Expect: improvement`, `Expect: speedup NAME 8x` or "
        "`Expect: breaks PATTERN`.",
    ),
}
"""For each kind of claim that no gate confirmed or refuted: why not, and the next step."""


def out_of_scope(policy: Policy, stack: Stack) -> Reason | None:
    """The note for a pull that the policy does not cover, or None if it does.

    Paths put a pull out of scope only if its audit is clean. Otherwise merging it could land more
    than its own change.
    """
    if policy.targets and not branch_matcher(policy.targets)(stack.target):
        message = f"The policy covers {listed(policy.targets)}, not {stack.target}."
    elif stack.changes and not stack.reasons and not touches(stack.changes, policy.paths):
        message = f"The pull touches nothing in {listed(policy.paths or (), last='or')}."
    else:
        return None
    return Reason(code=Code.OUT_OF_SCOPE, message=message, next_step="Nothing is needed.")


def unmet_requirements(
    policy: Policy, stack: Stack, results: Mapping[str, GateResult]
) -> Iterator[Reason]:
    """A reason for each ``[[require]]`` table that applies to the pull and is not met.

    A required gate that has not passed already gives its own reason, so it gets no second one here,
    unless a waiver has removed that reason.
    """
    waived = [name for name, result in results.items() if result.outcome is Outcome.WAIVED]
    covered = {
        name
        for name, result in results.items()
        if result.outcome is Outcome.PASS or result.outcome.pending or policy.gates[name].required
    }.difference(waived)
    kinds = {policy.gates[name].kind for name in covered}
    for requirement in policy.require:
        lacking = [f"a passing {kind} gate" for kind in requirement.kinds if kind not in kinds]
        lacking += [f"gate {name} to pass" for name in requirement.gates if name not in covered]
        if lacking and (files := touches(stack.changes, requirement.paths)):
            step = "Make the target's policy run such a gate on these paths."
            if named := [name for name in waived if requirement.names(name, policy.gates[name])]:
                step = f"Make {listed(named)} pass: a waived gate meets no requirement."
            yield Reason(
                code=Code.EVIDENCE_MISSING,
                message=f"A change to {listed(files, 3)} needs {listed(lacking)}.",
                next_step=step,
                files=tuple(files[:100]),
            )


def unmet_claims(
    stack: Stack, results: Mapping[str, GateResult], *, has_other_reasons: bool
) -> Iterator[Reason]:
    """A reason for each ``Expect:`` claim that a gate refuted, or that no gate confirmed.

    An unconfirmed claim gets no reason while a gate is pending, or while other reasons may explain
    why a gate gave no answer.
    """
    outcomes = {result.outcome for result in results.values()}
    waiting = any(outcome.pending for outcome in outcomes)
    blocked = has_other_reasons and bool(outcomes & {Outcome.NOT_RUN, Outcome.INCONCLUSIVE})
    for claim in stack.expectations:
        if claim.claim == "breaks":  # This claim only permits a break, so it cannot be refuted.
            continue
        if refuted := [result.unmet[claim] for result in results.values() if claim in result.unmet]:
            yield from refuted
        elif claim.claim == "unreadable" or not (
            waiting or blocked or any(claim in result.confirmed for result in results.values())
        ):
            why, step = _UNCONFIRMED[claim.claim]
            if Outcome.WAIVED in outcomes and claim.claim != "unreadable":
                why = "no gate confirms that, and a waived gate cannot"
            message = f'The pull says "{claim.quote}", but {why}.'
            yield Reason(code=Code.EXPECTATION_UNMET, message=message, next_step=step)


def claim_notes(stack: Stack, results: Mapping[str, GateResult]) -> Iterator[Reason]:
    """A note for each claim that was confirmed, and for each `breaks` that excused nothing."""
    for claim in stack.expectations:
        gates = [name for name, result in results.items() if claim in result.confirmed]
        if any(claim in r.unmet or r.outcome.pending for r in results.values()):
            continue
        if claim.claim == "breaks" and not gates:
            yield Reason(
                code=Code.EXPECTED_BREAK,
                message=f'The pull says "{claim.quote}", which excused no item or test.',
                next_step="The line excuses only a test that is removed, and an item that the pull "
                "removes or whose new version is ok.",
            )
        elif claim.claim != "breaks" and gates:
            message = f'The pull says "{claim.quote}", and {listed(gates)} confirmed it.'
            yield Reason(code=Code.EXPECTATION_MET, message=message, next_step="Nothing is needed.")


def nothing_passed(results: Mapping[str, GateResult]) -> Reason:
    """The reason for a pull that has no other reason against it, but no passing gate either."""
    if any(result.outcome is Outcome.WAIVED for result in results.values()):
        return Reason(
            code=Code.NO_EVIDENCE,
            message="No gate passed, and a waived gate is no evidence.",
            next_step="Make a gate pass, or waive only the items that fail.",
        )
    return Reason(
        code=Code.NO_EVIDENCE,
        message="No gate passed." if results else "No gate applies to this pull.",
        next_step="Make the target's policy run a required gate on the pull's changed paths.",
    )


def permission_notes(facts: Facts, results: Mapping[str, GateResult]) -> Iterator[Reason]:
    """The notes that show what maintainers have permitted: the pull's own policy, and waivers."""
    if own := facts.inputs.own_policy:
        what = "reference and corpus" if own.operators else "policy, expectations and reference"
        yield Reason(
            code=Code.OWN_POLICY,
            message=f"{own.leave.by} lets this pull use its own {what}: {own.leave.reason}",
            next_step=f"Review its {what} yourself. The permission lasts while the own change "
            "is identical.",
        )
    for waiver in facts.reviewed.waivers:
        what = f"{listed(waiver.items, 3)} in gate" if waiver.items else "gate"
        step = "Nothing is needed. The waiver lasts while the own change is identical."
        result = results.get(waiver.gate)
        if result and result.outcome is Outcome.PASS:
            step = "The gate passes without the waiver, so a maintainer can withdraw it."
        elif result and waiver.items and result.outcome is Outcome.FAIL and not result.excused:
            step = "The waiver matches no item that fails. Check the names."
        yield Reason(
            code=Code.WAIVED,
            message=f"{waiver.by} waived {what} {waiver.gate}: {waiver.reason}",
            next_step=step,
            gate=waiver.gate,
        )


def policy_edit_notes(policy: Policy, stack: Stack) -> Iterator[Reason]:
    """A note if the pull edits the policy or a corpus, since those edits cannot make it pass."""
    folders = tuple(f"{c.path}/" for c in policy.corpora.values() if not c.on_workers)
    files = {corpus.manifest for corpus in policy.corpora.values()}
    if all(note.code is not Code.OWN_POLICY for note in stack.notes):
        files.add(POLICY_FILE)
    edited = [
        change.path
        for change in every_file(stack.changes)
        if change.path in files or (change.status != "added" and change.path.startswith(folders))
    ]
    if edited:
        yield Reason(
            code=Code.POLICY_CHANGED,
            message=f"The pull changes {listed(edited, 3)}, but is judged by the old version too."
            if files.isdisjoint(edited)
            else f"The pull changes {listed(edited, 3)}, but is judged without that change.",
            next_step="Review that change yourself: once merged, it is used to judge later pulls.",
            files=tuple(edited[:100]),
        )
