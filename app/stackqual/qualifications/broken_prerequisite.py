"""Names the prerequisite that broke a layer's baseline, where the evidence shows which one did."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from stackqual.core.observations import Transition
from stackqual.core.policy import Policy
from stackqual.core.reasons import Code, Reason
from stackqual.core.reports import WHOLE_RUN, GateReport, Judgement, Outcome
from stackqual.core.signatures import signature
from stackqual.core.stack import Stack
from stackqual.core.text import listed, split_name


@dataclass(frozen=True)
class JudgedLayer:
    """A layer of a stack, and what its qualification found."""

    stack: Stack
    judgement: Judgement

    def gate(self, name: str | None) -> GateReport | None:
        return next((gate for gate in self.judgement.gates if gate.name == name), None)

    def depends_on(self, other: "JudgedLayer") -> bool:
        return any(below.pull == other.stack.pull for below in self.stack.prerequisites)


@dataclass(frozen=True)
class _Effect:
    """What one layer did to a build or a gate. None means that there is no evidence."""

    worked: bool | None = None
    """The build or gate works on the layer's baseline."""
    works: bool | None = None
    """The build or gate works on the layer's candidate."""
    before: str = ""
    """Why the baseline fails, if there is a single cause."""
    after: str = ""
    """Why the candidate fails, if there is a single cause."""


def may_be_broken_from_below(layer: JudgedLayer) -> bool:
    """Return whether a prerequisite could be to blame, so the layers below are worth reading."""
    unmerged = any(not below.merged for below in layer.stack.prerequisites)
    return unmerged and any(_is_inherited(layer, reason) for reason in layer.judgement.reasons)


def reasons_naming_prerequisites(
    layer: JudgedLayer, below: Sequence[JudgedLayer], policy: Policy, *, is_served: bool
) -> tuple[Reason, ...]:
    """Return the layer's reasons, each naming the prerequisites that caused it, if any did.

    ``below`` must have been judged on the same base, at the heads that the layer depends on.
    """
    reasons = []
    for reason in layer.judgement.reasons:
        what, culprits = _culprits(layer, below, policy, reason)
        reasons.append(_naming(reason, what, culprits, is_served) if culprits else reason)
    return tuple(reasons)


def _is_inherited(layer: JudgedLayer, reason: Reason) -> bool:
    if reason.code is Code.NO_EVIDENCE and (gate := layer.gate(reason.gate)):
        return gate.counts.still_failing > 0
    return reason.code is Code.BASELINE_BROKEN


def _culprits(
    layer: JudgedLayer, below: Sequence[JudgedLayer], policy: Policy, reason: Reason
) -> tuple[str, list[Stack]]:
    """Return the build or gate that the reason is about, and the layers that broke it."""
    if not _is_inherited(layer, reason):
        return "", []
    if (name := reason.gate) is None:
        build = next((b for b in policy.builds if reason.message.startswith(f"Build {b} ")), None)
    else:
        build = policy.build_of(policy.gates[name])
        if policy.gates[name].needs_base and _effect_on_build(layer, build, "base").worked is False:
            return "", []
    if _effect_on_build(layer, build).worked is False:
        return f"build {build}", _who_broke(layer, below, lambda one: _effect_on_build(one, build))
    return f"gate {name}", _who_broke(layer, below, lambda one: _effect_on_gate(one, name))


def _who_broke(
    layer: JudgedLayer, below: Sequence[JudgedLayer], effect_of: Callable[[JudgedLayer], _Effect]
) -> list[Stack]:
    """Follow a failure down to the layers whose own baselines did not have it.

    A lower layer has the same failure if its candidate is the upper layer's baseline. Where several
    prerequisites are combined, no layer has that tree, so the failures are matched by their cause.
    """
    effects = {one.stack.pull: effect_of(one) for one in below}
    repairs = [one for one in below if effects[one.stack.pull].works]
    found, seen, waiting = set[str](), set[str](), [layer]
    while waiting:
        upper = waiting.pop()
        lower = [one for one in below if upper.depends_on(one)]
        same = [one for one in lower if _is_baseline_of(one, upper)]
        if not same and (cause := effect_of(upper).before):
            same = [one for one in lower if effects[one.stack.pull].after == cause]
        for one in same:
            name, effect = one.stack.pull, effects[one.stack.pull]
            if name in seen or effect.works is not False or any(r.depends_on(one) for r in repairs):
                continue
            seen.add(name)
            if effect.worked:
                found.add(name)
            elif effect.worked is False:
                waiting.append(one)
    return [one.stack for one in below if one.stack.pull in found]


def _is_baseline_of(lower: JudgedLayer, upper: JudgedLayer) -> bool:
    candidate, baseline = lower.stack.candidate, upper.stack.baseline
    return bool(candidate and baseline and candidate.tree == baseline.tree)


def _effect_on_build(layer: JudgedLayer, name: str | None, start: str = "baseline") -> _Effect:
    made = {b.side: b for b in layer.judgement.builds if b.name == name and b.status}
    before, after = (
        next((b for b in made.values() if b.side == s), None) for s in (start, "candidate")
    )
    return _Effect(
        worked=before.status == "ok" if before else None,
        works=after.status == "ok" if after else None,
        before=_cause(before.message) if before else "",
        after=_cause(after.message) if after else "",
    )


def _effect_on_gate(layer: JudgedLayer, name: str | None) -> _Effect:
    if (gate := layer.gate(name)) is None:
        return _Effect()
    # The summary of a gate with items, or of a lab's gate, is a count and gives no cause.
    cause = "" if gate.counts.total or gate.attested else _cause(gate.summary)
    if gate.outcome is Outcome.FAIL:
        # If items already failed on the baseline, the gate may be as broken without this layer.
        run_regressed = any(
            group.transition is Transition.REGRESSED and WHOLE_RUN in group.paths
            for group in gate.groups
        )
        return _Effect(run_regressed or not gate.counts.still_failing or None, False, after=cause)
    reasons = (*layer.judgement.reasons, *layer.judgement.notes)
    is_stuck = any(reason.gate == name and _is_inherited(layer, reason) for reason in reasons)
    if is_stuck and gate.outcome is Outcome.INCONCLUSIVE:
        return _Effect(False, False, cause, cause)
    return _Effect(works=gate.outcome is Outcome.PASS or None)


def _cause(message: str) -> str:
    """Return a failure's signature. A bare exit status has none, as any failure may share it."""
    return "" if message.startswith("exit ") else signature(message, "")


def _naming(reason: Reason, what: str, culprits: Sequence[Stack], is_served: bool) -> Reason:
    names = listed(
        one.pull if one.number else split_name(one.pull)[1].removeprefix("@") for one in culprits
    )
    verb = "is a prerequisite, and breaks" if len(culprits) == 1 else "are prerequisites, and break"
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
