"""What a move of the target means for one qualification. Git is asked once for each base."""

import logging
import posixpath
from dataclasses import dataclass
from functools import cache, partial

from stackqual.domain.facts import Inputs
from stackqual.domain.globs import path_matcher
from stackqual.domain.overlap import footing, is_confined
from stackqual.domain.policy import POLICY_FILE, Policy, Requalify
from stackqual.git import trees
from stackqual.git.changes import difference
from stackqual.git.history import holds
from stackqual.git.mirror import Mirror
from stackqual.git.program import GitError
from stackqual.services.judging.policies import policy_of

log = logging.getLogger(__name__)
_STRICTEST_FIRST: tuple[Requalify, ...] = ("always", "auto", "overlap", "never")
_CHECKOUT_FILES = {".gitattributes", ".gitmodules", ".lfsconfig"}


@dataclass(frozen=True)
class Move:
    due: bool = False
    """The qualification no longer stands."""
    binding: bool = False
    """A new one is made whether or not the pull could merge."""
    matters: bool = False
    """The evidence could be different now. Under a merge queue, that alone makes nothing due."""
    may_mend: bool = False
    """It touches the stack's own files, or those whose change took the pull's PASS away."""


_BINDING = Move(due=True, binding=True)


class Moves:
    def __init__(self, mirror: Mirror, landings: dict[str, str]) -> None:
        """``landings`` has the commit of each merged prerequisite."""
        self._mirror, self._landings = mirror, landings
        self._holds = cache(partial(holds, mirror.path))
        self._difference = cache(partial(difference, mirror))
        self._paths = cache(lambda old, new: frozenset(self._difference(old, new).paths))

    def weigh(
        self, inputs: Inputs, commit: str, *, in_scope: bool, queued: bool, passed_on: str | None
    ) -> Move:
        """``passed_on`` is the last tree of the target on which a head that fails now did pass."""
        try:
            return self._weigh(inputs, commit, in_scope, queued, passed_on)
        except GitError as error:  # Raised, it would keep every pull waiting, at every sweep.
            log.warning("%s: %s", inputs.stack.pull, error)
            return _BINDING

    def _weigh(
        self, inputs: Inputs, commit: str, in_scope: bool, queued: bool, passed_on: str | None
    ) -> Move:
        stack, policy = inputs.stack, policy_of(inputs.policy) or Policy()
        # A pull's own policy may be stricter than the target's, and never laxer.
        rules = policy.requalify, (inputs.own_policy or policy).requalify
        rule = min(rules, key=_STRICTEST_FIRST.index)
        # The queue makes a new merge group itself when it needs one.
        if commit == stack.base or rule == "never" or stack.number is None:
            return Move()
        if rule == "always" or not self._holds(commit, stack.base):
            return _BINDING
        moved = self._paths(stack.base, commit)
        if POLICY_FILE in moved:  # It may change which pulls could merge.
            return _BINDING
        is_near = self._touches_stack(inputs, moved)
        overlaps = is_near or self._touches_footing(inputs, policy, commit)
        if rule == "overlap" or not in_scope:
            return _BINDING if overlaps else Move()
        gates = policy.gates_for(stack.changes).values()
        matters = (
            overlaps
            or (bool(moved) and not all(is_confined(policy, gate) for gate in gates))
            or not _CHECKOUT_FILES.isdisjoint(map(posixpath.basename, moved))
        )
        suspects = self._paths(passed_on, inputs.base_tree) if passed_on else frozenset()
        may_mend = is_near or not moved.isdisjoint(suspects)
        return Move(due=matters and not queued, matters=matters, may_mend=may_mend)

    def _touches_stack(self, inputs: Inputs, moved: frozenset[str]) -> bool:
        stack = inputs.stack
        others = stack.layers[:-1] if stack.candidate else stack.layers
        return (
            not moved.isdisjoint(change.path for change in stack.changes)
            or any(moved & self._paths(layer.merge_base, layer.head) for layer in others)
            # A merged prerequisite is of the stack still: it may be reverted.
            or any(moved & self._landed(p.pull) for p in stack.prerequisites if p.merged)
        )

    def _touches_footing(self, inputs: Inputs, policy: Policy, commit: str) -> bool:
        # Git reports only a submodule's commit, and any file inside it may be one that matters.
        if self._difference(inputs.stack.base, commit).submodules:
            return True
        gates = list(policy.gates_for(inputs.stack.changes).values())
        patterns = footing(policy, gates, partial(trees.has_path, self._mirror, inputs.base_tree))
        return any(map(path_matcher(patterns), self._paths(inputs.stack.base, commit)))

    def _landed(self, pull: str) -> frozenset[str]:
        landing = self._landings.get(pull)
        if not landing or not self._mirror.has_commit(landing):
            return frozenset()
        parents = self._mirror.commit(landing).parent_ids
        return self._paths(str(parents[0]), landing) if parents else frozenset()
