"""Gives each side of a stack the submodules and Git LFS content that a checkout would have."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from stackqual.domain.globs import path_matcher
from stackqual.domain.policy import Policy
from stackqual.domain.reasons import Reason
from stackqual.domain.stack import Change, Stack
from stackqual.git import expansion_wording as wording
from stackqual.git.changes import difference
from stackqual.git.checkouts import converted_otherwise
from stackqual.git.compose import compose
from stackqual.git.expansion import UnavailableError
from stackqual.services.judging.upstream import Upstream


@dataclass(frozen=True)
class CheckedOut:
    stack: Stack
    """With what its submodules add to its changes, reasons and notes."""
    trees: dict[str, str] = field(default_factory=dict)
    """For the target's tree and each side's, the tree of its checkout."""


def check_out(upstream: Upstream, stack: Stack, policy: Policy) -> CheckedOut:
    mirror, skip = upstream.mirror, policy.skip_checkout or ()
    sides = [side.tree for side in (stack.baseline, stack.candidate) if side]
    approved = all(outsider.approved_by for outsider in stack.outsiders)
    trees: dict[str, str] = {}
    try:
        for tree in (mirror.tree_of(stack.base), *sides):
            last = upstream.expand(tree, stack.base, skip, approved=approved)
            trees[tree] = last.tree
    except UnavailableError as error:
        return CheckedOut(unusable(stack, error.reasons), trees)
    if stack.baseline is None or stack.candidate is None:
        return CheckedOut(stack, trees)

    changed = difference(mirror, trees[stack.baseline.tree], last.tree)
    unseen = [path for path in changed.submodules if not (skip and path_matcher(skip)(path))]
    reasons = [wording.unseen(unseen)] if unseen else []
    notes = [wording.unconfirmed(last.unconfirmed)] if last.unconfirmed else []
    files = list(changed.changes)
    if any(map(_is_attributes, changed.paths)):
        converted = converted_otherwise(mirror, trees[stack.baseline.tree], last.tree)
        files += [Change(path=path, status="modified") for path in converted]
    update = {
        "changes": _with_inside(stack.changes, files),
        # A stack that was stored has these already.
        "reasons": tuple(dict.fromkeys([*stack.reasons, *reasons])),
        "notes": tuple(dict.fromkeys([*stack.notes, *notes])),
    }
    return CheckedOut(stack.model_copy(update=update), trees)


def lower_layers(upstream: Upstream, stack: Stack, policy: Policy) -> list[str | None]:
    """The trees that lead up to the baseline, from the target's on, as they are checked out."""
    approved = all(outsider.approved_by for outsider in stack.outsiders)
    trees: list[str | None] = [None] * (len(stack.layers) - 1)
    steps = compose(upstream.mirror, stack.base, stack.layers[:-2]).steps
    for depth, step in enumerate(steps[: len(trees)]):
        # A later layer may repair a submodule that cannot be had here.
        with suppress(UnavailableError):
            skip = policy.skip_checkout or ()
            trees[depth] = upstream.expand(step.tree, stack.base, skip, approved=approved).tree
    return trees


def unusable(stack: Stack, reasons: Sequence[Reason]) -> Stack:
    """No gate runs on a tree that lacks a part, since it could pass or fail for that alone."""
    update = {"baseline": None, "candidate": None, "reasons": (*reasons, *stack.reasons)}
    return stack.model_copy(update=update)


def _with_inside(own: Sequence[Change], checked_out: Sequence[Change]) -> tuple[Change, ...]:
    """A file that differs in a checkout alone belongs to a submodule, or else to attributes."""
    paths, inside = {change.path for change in own}, defaultdict(list)
    attributes = min(filter(_is_attributes, paths), default="")
    for change in checked_out:
        if (folder := change.path) not in paths:
            while folder and folder not in paths:
                folder = folder.rpartition("/")[0]
            inside[folder or attributes].append(change)
    return tuple(
        one.model_copy(update={"inside": tuple(inside[one.path])}) if one.path in inside else one
        for one in own
    )


def _is_attributes(path: str) -> bool:
    return path.rpartition("/")[2] == ".gitattributes"
