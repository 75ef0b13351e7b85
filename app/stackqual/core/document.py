"""The qualification document: one layer's stack and judgement, with its current status."""

from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import Field

from stackqual.core.merge_blockers import FROZEN, Mergeable, MergeBlocker
from stackqual.core.reports import Judgement, State, Verdict
from stackqual.core.reviews import Approvals
from stackqual.core.stack import Layer, Stack

_RANK = list(Verdict)


class Qualification(Mergeable, Judgement, Stack):
    id: int | None = None
    """Null until the revision's stack has been resolved."""
    target: str | None = None  # type: ignore[assignment]
    base: str | None = None  # type: ignore[assignment]
    layers: tuple[Layer, ...] = Field((), exclude=True)
    unresolved: bool = False
    stack_verdict: Verdict | None = None
    """The worst verdict of this layer and its unmerged prerequisites. Null until it is known."""
    fresh: bool = True
    """The target is still at ``base``, and every layer below was judged on that same base."""
    requalification_due: bool = False
    """The target has moved, or may have, in a way that the policy's ``requalify`` acts on."""
    approvals: Approvals = Approvals()
    """For a merge group, the approvals of the first of its pulls that has too few."""
    policy: str | None = None
    """Where the policy came from."""
    # References are the only stored documents, and those from version 0.1.0 lack this field.
    merge_blockers: tuple[MergeBlocker, ...] = Field(default_factory=lambda: (FROZEN,))


@dataclass(frozen=True)
class LayerStatus:
    """The progress and verdict of one layer of a stack."""

    state: State
    verdict: Verdict | None = None
    same_base: bool = True
    """The layer was judged on the same base as the layer on top."""
    qualification: int | None = None
    """The id of the qualification that this status comes from, if there is one."""


def stack_verdict(own: LayerStatus, chain: Mapping[str, LayerStatus]) -> Verdict | None:
    """Return the stack's worst verdict, or None while unfinished layers could change it.

    Even a FAIL is not returned until the top layer has finished.
    """
    layers = [own, *chain.values()]
    verdicts = [layer.verdict for layer in layers if layer.verdict]
    worst = max(verdicts, key=_RANK.index, default=None)
    if all(layer.state.settled for layer in layers):
        return worst
    return worst if worst is Verdict.FAIL and own.state.settled else None


def is_superseded(*, replaced: bool, judged_head: str, pull_head: str, pull_is_stale: bool) -> bool:
    """Return whether a qualification has stopped counting for its pull.

    That happens when a newer qualification has replaced it, when the pull has a new head, and
    while the pull's stack is waiting to be resolved again.
    """
    return replaced or judged_head != pull_head or pull_is_stale


def is_requalification_due(tip: str | None, base: str | None, stands_at: str | None) -> bool:
    """Return whether the target has moved in a way that may matter to a qualification.

    ``tip`` is the target's commit, or None while a push to it is still to be fetched.
    ``stands_at`` is a commit after ``base`` that was found not to matter.
    """
    return tip is None or tip not in (base, stands_at)
