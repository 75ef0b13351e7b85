"""The qualification document: a layer's judgement, seen from where its stack stands now."""

from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import Field

from stackqual.domain.decisions import Approvals
from stackqual.domain.reports import Judgement, State, Verdict
from stackqual.domain.stack import Layer, Stack

_RANK = list(Verdict)


class Qualification(Judgement, Stack):
    id: int | None = None
    """Null until the revision's stack has been resolved."""
    target: str | None = None  # type: ignore[assignment]
    base: str | None = None  # type: ignore[assignment]
    layers: tuple[Layer, ...] = Field((), exclude=True)
    unresolved: bool = False
    stack_verdict: Verdict | None = None
    """The worst verdict of this layer and its unmerged chain. Null while that is open."""
    ready: bool = False
    """It passed, is approved and no draft, waits for no dependency, and needs no new run."""
    fresh: bool = True
    """The target has not moved since ``base``, nor since any layer below was judged."""
    requalification_due: bool = False
    """The target has moved in a way that the policy's ``requalify`` minds, or may have."""
    approvals: Approvals = Approvals()
    """For a merge group, those of the first of its pulls that lacks some."""
    policy: str | None = None
    """Where the policy came from."""


@dataclass(frozen=True)
class Standing:
    """Where one layer has got to."""

    state: State
    verdict: Verdict | None = None
    same_base: bool = True
    qualification: int | None = None
    """The one that says so, if any does."""


def stack_verdict(own: Standing, chain: Mapping[str, Standing]) -> Verdict | None:
    layers = [own, *chain.values()]
    verdicts = [layer.verdict for layer in layers if layer.verdict]
    worst = max(verdicts, key=_RANK.index, default=None)
    if all(layer.state.settled for layer in layers):
        return worst
    return worst if worst is Verdict.FAIL and own.state.settled else None


def is_due(tip: str | None, base: str | None, stands_at: str | None) -> bool:
    """With no ``tip`` a push is still to be fetched. ``stands_at`` is a harmless move."""
    return tip is None or tip not in (base, stands_at)


def is_ready(stack: Stack, verdict: Verdict | None, due: bool, approvals: Approvals) -> bool:
    landed = not stack.unresolved and all(below.merged for below in stack.prerequisites)
    return verdict is Verdict.PASS and not due and landed and not (stack.draft or approvals.lacking)
