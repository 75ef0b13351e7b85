"""What the policy asks of a pull as a whole: its scope, ``[[require]]``, and any evidence.

A pull adds demands of its own with ``Expect:``.
"""

from collections.abc import Iterator, Mapping

from stackqual.domain.facts import OwnPolicy
from stackqual.domain.globs import branch_matcher
from stackqual.domain.policy import POLICY_FILE, Policy, touches
from stackqual.domain.reasons import Code, Reason
from stackqual.domain.reports import Outcome
from stackqual.domain.stack import Stack, every_file
from stackqual.domain.trial import Result
from stackqual.domain.wording import listed

_UNANSWERED = {
    "no-change": (
        "no gate over a corpus passed and so showed that",
        "Have the policy run such a gate on these paths, or take the line out.",
    ),
    "improvement": (
        "no item that fails on the baseline is ok on the candidate",
        "Add an item that the change mends to the corpus, or take the line out.",
    ),
    "speedup": (
        "no benchmark measured anything of that name",
        "Use a name that a benchmark gate reports, or take the line out.",
    ),
    "unreadable": (
        "that is no claim that can be checked",
        "Write `Expect: no-change`, `Expect: improvement`, `Expect: speedup NAME 8x` or "
        "`Expect: breaks PATTERN`.",
    ),
}


def out_of_scope(policy: Policy, stack: Stack) -> Reason | None:
    """Scope by path needs a clean audit: otherwise merging lands more than the own change."""
    if policy.targets and not branch_matcher(policy.targets)(stack.target):
        message = f"The policy covers {listed(policy.targets)}, not {stack.target}."
    elif stack.changes and not stack.reasons and not touches(stack.changes, policy.paths):
        message = f"The pull touches nothing in {listed(policy.paths or (), last='or')}."
    else:
        return None
    return Reason(code=Code.OUT_OF_SCOPE, message=message, next_step="Nothing is needed.")


def unmet(policy: Policy, stack: Stack, results: Mapping[str, Result]) -> Iterator[Reason]:
    """A required gate that has not passed speaks for itself, unless a waiver silences it."""
    waived = [name for name, result in results.items() if result.outcome is Outcome.WAIVED]
    speaking = {
        name
        for name, result in results.items()
        if result.outcome is Outcome.PASS or result.outcome.pending or policy.gates[name].required
    }.difference(waived)
    kinds = {policy.gates[name].kind for name in speaking}
    for requirement in policy.require:
        lacking = [f"a passing {kind} gate" for kind in requirement.kinds if kind not in kinds]
        lacking += [f"gate {name} to pass" for name in requirement.gates if name not in speaking]
        if lacking and (files := touches(stack.changes, requirement.paths)):
            step = "Have the target's policy run such a gate on these paths."
            if meant := [name for name in waived if requirement.names(name, policy.gates[name])]:
                step = f"Make {listed(meant)} pass: a waived gate meets no requirement."
            yield Reason(
                code=Code.EVIDENCE_MISSING,
                message=f"A change to {listed(files, 3)} needs {listed(lacking)}.",
                next_step=step,
                files=tuple(files[:100]),
            )


def claims_unmet(
    stack: Stack, results: Mapping[str, Result], *, explained: bool
) -> Iterator[Reason]:
    """``explained`` says that other reasons stand, which may be why a gate gave no answer."""
    outcomes = {result.outcome for result in results.values()}
    waiting = any(outcome.pending for outcome in outcomes)
    held = explained and bool(outcomes & {Outcome.NOT_RUN, Outcome.INCONCLUSIVE})
    for claim in stack.expectations:
        if claim.claim == "breaks":  # It only allows something, so it cannot be refuted.
            continue
        if against := [result.unmet[claim] for result in results.values() if claim in result.unmet]:
            yield from against
        elif claim.claim == "unreadable" or not (
            waiting or held or any(claim in result.confirmed for result in results.values())
        ):
            why, step = _UNANSWERED[claim.claim]
            if Outcome.WAIVED in outcomes and claim.claim != "unreadable":
                why = "no gate bears that out, and one that is waived cannot"
            message = f'The pull says "{claim.quote}", but {why}.'
            yield Reason(code=Code.EXPECTATION_UNMET, message=message, next_step=step)


def claims_met(stack: Stack, results: Mapping[str, Result]) -> Iterator[Reason]:
    for claim in stack.expectations:
        gates = [name for name, result in results.items() if claim in result.confirmed]
        if any(claim in r.unmet or r.outcome.pending for r in results.values()):
            continue
        if claim.claim == "breaks" and not gates:
            yield Reason(
                code=Code.EXPECTED_BREAK,
                message=f'The pull says "{claim.quote}", which excused no item or test.',
                next_step="It covers only a test that goes away, and an item that the pull removes "
                "or whose new form is ok.",
            )
        elif claim.claim != "breaks" and gates:
            message = f'The pull says "{claim.quote}", which held in {listed(gates)}.'
            yield Reason(code=Code.EXPECTATION_MET, message=message, next_step="Nothing is needed.")


def nothing_passed(results: Mapping[str, Result]) -> Reason:
    if any(result.outcome is Outcome.WAIVED for result in results.values()):
        return Reason(
            code=Code.NO_EVIDENCE,
            message="No gate passed, and a waived gate is no evidence.",
            next_step="Make a gate pass, or waive only the items that fail.",
        )
    return Reason(
        code=Code.NO_EVIDENCE,
        message="No gate passed." if results else "No gate applies to this pull.",
        next_step="Have the target's policy run a required gate on the paths that it changes.",
    )


def own_policy_note(own: OwnPolicy) -> Reason:
    what = "reference and corpus" if own.operators else "policy, expectations and reference"
    return Reason(
        code=Code.OWN_POLICY,
        message=f"{own.leave.by} lets it be judged by its own {what}: {own.leave.reason}",
        next_step="Review those by eye. The leave lasts while the own change is identical.",
    )


def policy_notes(policy: Policy, stack: Stack) -> Iterator[Reason]:
    """Say so when the pull edits what judges it, since those edits cannot make it pass."""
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
            message=f"The pull changes {listed(edited, 3)}, but is judged by the old form too."
            if files.isdisjoint(edited)
            else f"The pull changes {listed(edited, 3)}, but is judged without that change.",
            next_step="Review it by eye: it will judge later pulls once merged.",
            files=tuple(edited[:100]),
        )
