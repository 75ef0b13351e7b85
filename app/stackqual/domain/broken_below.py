"""Names the prerequisite that broke a layer's baseline, where the evidence shows which one did."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from stackqual.domain.policy import Policy
from stackqual.domain.pulls import split_name
from stackqual.domain.reasons import Code, Reason
from stackqual.domain.reports import WHOLE_RUN, GateReport, Judgement, Outcome
from stackqual.domain.signatures import signature
from stackqual.domain.stack import Stack
from stackqual.domain.transitions import Transition
from stackqual.domain.wording import listed


@dataclass(frozen=True)
class Judged:
    """A layer of a stack, and what its qualification found."""

    stack: Stack
    judgement: Judgement

    def gate(self, name: str | None) -> GateReport | None:
        return next((gate for gate in self.judgement.gates if gate.name == name), None)

    def rests_on(self, other: "Judged") -> bool:
        return any(below.pull == other.stack.pull for below in self.stack.prerequisites)


@dataclass(frozen=True)
class _Change:
    """What one layer's evidence says of a build or a gate. None stands for no evidence."""

    worked: bool | None = None
    works: bool | None = None
    before: str = ""
    """Why the baseline fails, if there is a single cause."""
    after: str = ""


def may_be_from_below(layer: Judged) -> bool:
    """Whether the layers below are worth reading."""
    unmerged = any(not below.merged for below in layer.stack.prerequisites)
    return unmerged and any(_is_inherited(layer, reason) for reason in layer.judgement.reasons)


def with_layers_named(
    layer: Judged, below: Sequence[Judged], policy: Policy, *, is_served: bool
) -> tuple[Reason, ...]:
    """The layer's reasons. ``below`` were judged on its target, at the heads that it rests on."""
    reasons = []
    for reason in layer.judgement.reasons:
        what, culprits = _culprits(layer, below, policy, reason)
        reasons.append(_named(reason, what, culprits, is_served) if culprits else reason)
    return tuple(reasons)


def _is_inherited(layer: Judged, reason: Reason) -> bool:
    if reason.code is Code.NO_EVIDENCE and (gate := layer.gate(reason.gate)):
        return gate.counts.still_failing > 0
    return reason.code is Code.BASELINE_BROKEN


def _culprits(
    layer: Judged, below: Sequence[Judged], policy: Policy, reason: Reason
) -> tuple[str, list[Stack]]:
    if not _is_inherited(layer, reason):
        return "", []
    if (name := reason.gate) is None:
        build = next((b for b in policy.builds if reason.message.startswith(f"Build {b} ")), None)
    else:
        build = policy.build_of(policy.gates[name])
        if policy.gates[name].needs_base and _build(layer, build, "base").worked is False:
            return "", []
    if _build(layer, build).worked is False:
        return f"build {build}", _who_broke(layer, below, lambda one: _build(one, build))
    return f"gate {name}", _who_broke(layer, below, lambda one: _gate(one, name))


def _who_broke(
    layer: Judged, below: Sequence[Judged], change_of: Callable[[Judged], _Change]
) -> list[Stack]:
    """Follows the failure down to the layers whose own baselines did not have it.

    It is the same failure if a lower candidate is this very baseline. Where several prerequisites
    meet, no layer has that tree, and the cause must be the same.
    """
    changes = {one.stack.pull: change_of(one) for one in below}
    repairs = [one for one in below if changes[one.stack.pull].works]
    found, seen, waiting = set[str](), set[str](), [layer]
    while waiting:
        upper = waiting.pop()
        lower = [one for one in below if upper.rests_on(one)]
        same = [one for one in lower if _is_baseline_of(one, upper)]
        if not same and (cause := change_of(upper).before):
            same = [one for one in lower if changes[one.stack.pull].after == cause]
        for one in same:
            name, change = one.stack.pull, changes[one.stack.pull]
            if name in seen or change.works is not False or any(r.rests_on(one) for r in repairs):
                continue
            seen.add(name)
            if change.worked:
                found.add(name)
            elif change.worked is False:
                waiting.append(one)
    return [one.stack for one in below if one.stack.pull in found]


def _is_baseline_of(lower: Judged, upper: Judged) -> bool:
    candidate, baseline = lower.stack.candidate, upper.stack.baseline
    return bool(candidate and baseline and candidate.tree == baseline.tree)


def _build(layer: Judged, name: str | None, start: str = "baseline") -> _Change:
    made = {b.side: b for b in layer.judgement.builds if b.name == name and b.status}
    before, after = (
        next((b for b in made.values() if b.side == s), None) for s in (start, "candidate")
    )
    return _Change(
        worked=before.status == "ok" if before else None,
        works=after.status == "ok" if after else None,
        before=_cause(before.message) if before else "",
        after=_cause(after.message) if after else "",
    )


def _gate(layer: Judged, name: str | None) -> _Change:
    if (gate := layer.gate(name)) is None:
        return _Change()
    # A gate with items or a lab has a summary that is a count, which says nothing of the cause.
    cause = "" if gate.counts.total or gate.attested else _cause(gate.summary)
    if gate.outcome is Outcome.FAIL:
        # With items that failed before it, the gate might be just as broken without this layer.
        whole = any(
            group.transition is Transition.REGRESSED and WHOLE_RUN in group.paths
            for group in gate.groups
        )
        return _Change(whole or not gate.counts.still_failing or None, False, after=cause)
    reasons = (*layer.judgement.reasons, *layer.judgement.notes)
    is_stuck = any(reason.gate == name and _is_inherited(layer, reason) for reason in reasons)
    if is_stuck and gate.outcome is Outcome.INCONCLUSIVE:
        return _Change(False, False, cause, cause)
    return _Change(works=gate.outcome is Outcome.PASS or None)


def _cause(message: str) -> str:
    """A bare exit status is what any two silent failures have in common."""
    return "" if message.startswith("exit ") else signature(message, "")


def _named(reason: Reason, what: str, culprits: Sequence[Stack], is_served: bool) -> Reason:
    names = listed(
        one.pull if one.number else split_name(one.pull)[1].removeprefix("@") for one in culprits
    )
    verb = (
        "lies below this one and breaks" if len(culprits) == 1 else "lie below this one and break"
    )
    if is_served:
        then = "This pull is qualified again after that push."
    elif culprits[0].number:
        then = "Then check this pull again."
    else:
        then = "Then rebase this branch onto the fix, and check it again."
    kind = ("Pull" if culprits[0].number else "Branch") + ("s" if culprits[1:] else "")
    return reason.model_copy(
        update={
            "message": f"{kind} {names} {verb} {what}. {reason.message}",
            "next_step": f"Fix {names} first. {then}",
            "pulls": tuple(one.pull for one in culprits),
        }
    )
