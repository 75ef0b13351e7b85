"""Resolve a pull's stack, audit it against git, and compose its baseline and candidate."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import pairwise

from stackqual.domain.branches import GHSTACK_MARK, landed_branch
from stackqual.domain.declarations import Certainty, declared_by
from stackqual.domain.declarations.claims import expectations_in
from stackqual.domain.edges import removal_notes, unresolved
from stackqual.domain.errors import NotFoundError
from stackqual.domain.graph import Node, build_graph
from stackqual.domain.pulls import Pull, Pulls
from stackqual.domain.reasons import Reason
from stackqual.domain.stack import Change, Composed, Layer, Stack
from stackqual.git import wording
from stackqual.git.audit import Audit, unexplained
from stackqual.git.changes import difference
from stackqual.git.compose import compose
from stackqual.git.history import History
from stackqual.git.landings import Landing, is_undone, landing_in, merged_into, reverts_of
from stackqual.git.mirror import Mirror
from stackqual.git.own_commits import OwnCommits, Ownership
from stackqual.services.stacks.bases import Bases, Lookups


def resolve_stack(
    mirror: Mirror,
    pulls: Pulls,
    pull: Pull,
    *,
    default_branch: str,
    base_of: Callable[[str], str],
    target: str | None = None,
    lookups: Lookups | None = None,
) -> Stack:
    """``base_of`` gives a branch's commit, which the mirror holds, or raises ``NotFoundError``.

    ``target`` stands in for every branch that a pull merges into, as ``--base`` asks.
    """
    lookups = lookups or Lookups(tip_of=base_of)
    commit_of = cache(lambda branch: base_of(target or branch))
    bases = Bases(
        mirror, pulls, target or default_branch, commit_of, lookups, is_given=target is not None
    )
    stack = _Resolution(mirror, pull, bases, commit_of, lookups).stack()
    return stack.model_copy(update={"target": target}) if target else stack


class _Resolution:
    def __init__(
        self,
        mirror: Mirror,
        pull: Pull,
        bases: Bases,
        base_of: Callable[[str], str],
        lookups: Lookups,
    ) -> None:
        self.mirror, self.pulls, self.pull = mirror, bases.branches.pulls, pull
        self.bases, self.branches = bases, bases.branches
        self.base_of, self.lookups = base_of, lookups
        self.unplaced = bases.unplaced(pull) if pull.state == "open" else None
        # The policy on a branch that we cannot place could say anything, or be missing.
        self.target = self.branches.default_branch if self.unplaced else self.branches.target(pull)
        self.base = self.base_of(self.target)
        self.landings: dict[str, Landing] = {}
        self.notes: list[Reason] = []
        self.layers: list[Layer] = []
        self.undone: set[str] = set()
        self.graph = build_graph(self.branches, pull, self._has_landed)

    def stack(self) -> Stack:
        if self.unplaced:
            return self._stack([self.unplaced, *self.graph.reasons])
        unmerged = _pulls(n for n in self.graph.nodes.values() if n.standing == "unmerged")
        layered = [pull for pull in unmerged if not self._merged_into_a_layer(pull)]
        missing = [wording.missing_commit(p) for p in layered if not self.mirror.has_commit(p.head)]
        if obstacles := [*self.graph.reasons, *missing, *self._without_footing(layered)]:
            return self._stack(obstacles)

        members = _pulls(self.graph.nodes.values())
        ownership = Ownership(self.mirror, self.pulls, self.base, members, self.landings)
        owns = {pull.name: self._own_commits(ownership, pull) for pull in layered}
        # Cumulative branches apply in the order of their commits, even where that is not declared.
        carries = {name: [share.pull.name for share in own.carried] for name, own in owns.items()}
        self.graph = self.graph.ordered(carries)
        layers = self.layers = [owns[name].layer for name in self.graph.nodes if name in owns]
        composition = compose(self.mirror, self.base, layers)

        own = owns[self.pull.name]
        if strange := list(self._unexplained(ownership.history, composition.steps)):
            return self._stack(strange, own)
        placed = self.bases.placement(self.pull)
        audit = Audit(self.mirror, ownership.history, self.target, own, layers[:-1])
        self.notes += audit.notes(self.graph.nodes[self.pull.name].needs)
        reasons = list(audit.carried())
        if conflict := composition.conflict:
            baseline = composition.steps[-1] if conflict.layer == own.layer else None
            clash = audit.conflict(conflict, composition.steps, placed.private if placed else None)
            return self._stack([clash, *reasons], own, baseline)

        baseline, candidate = composition.steps[-2:]
        if not placed:  # Its tool lands the own change, and never merges the branch.
            # Carried pulls explain a merge that differs already, and have a better next step.
            reasons = reasons or list(audit.merge_as_pushed(baseline, candidate))
        reasons = reasons or list(audit.old_versions()) or list(self._pushed_by_hand())
        changed = difference(self.mirror, baseline.tree, candidate.tree)
        return self._stack(reasons, own, baseline, candidate, changed.changes)

    def _stack(
        self,
        reasons: list[Reason],
        own: OwnCommits | None = None,
        baseline: Composed | None = None,
        candidate: Composed | None = None,
        changes: tuple[Change, ...] = (),
    ) -> Stack:
        pull = self.pull
        written = {edge.pull for edge in self.branches.written(pull)}
        declared = {
            one.pull.lower(): one.pull
            for one in declared_by(pull)
            if one.source != "base_branch" and one.pull in written
        }
        elsewhere = [n for n in self.graph.nodes.values() if n.standing == "elsewhere"]
        needs = self.graph.nodes[pull.name].needs
        unfollowed = partial(unresolved, self.pulls, pull, self.lookups.hosts)
        is_held = any(unfollowed(Certainty.CERTAIN if needs else Certainty.LIKELY))
        return Stack(
            repo=pull.repo,
            number=pull.number,
            pull=pull.name,
            title=pull.title,
            draft=pull.draft,
            head=pull.head,
            target=self.target,
            base=self.base,
            own_commits=own.commits if own else (),
            baseline=baseline,
            candidate=candidate,
            changes=changes,
            declared=tuple(declared.values()),
            prerequisites=self.graph.prerequisites(),
            layers=tuple(self.layers),
            carried=tuple(share.pull.name for share in own.carried) if own else (),
            unresolved=is_held or bool(self.undone & written & set(needs)),
            expectations=expectations_in(self._texts(own)),
            reasons=(*reasons, *self._pin_mismatches()),
            notes=(
                *unfollowed(Certainty.POSSIBLE),
                *self._unfollowed_below(),
                *removal_notes(pull),
                *self.notes,
                *(wording.other_repository(node.name) for node in elsewhere if not node.merged),
            ),
        )

    def _unfollowed_below(self) -> Iterator[Reason]:
        """`check` may report on the top pull alone, and says that the whole stack passes."""
        for pull in _pulls(n for n in self.graph.nodes.values() if n.standing == "unmerged"):
            if pull.name != self.pull.name:
                for note in unresolved(self.pulls, pull, self.lookups.hosts, Certainty.CERTAIN):
                    yield note.model_copy(update={"message": f"In {pull.name}: {note.message}"})

    def _texts(self, own: OwnCommits | None) -> list[str]:
        """A local branch has no description, so its commits speak for it."""
        if self.pull.number is not None or own is None:
            return [self.pull.body]
        return [self.mirror.commit(c).raw_message.decode(errors="replace") for c in own.commits]

    def _without_footing(self, layered: Sequence[Pull]) -> Iterator[Reason]:
        """The own change of a pull with a private base branch starts from that branch."""
        for pull in layered:
            if placed := self.bases.placement(pull):
                if pull.state != "open":
                    yield wording.merged_nowhere(pull, self.target)
                elif placed.tip is None:
                    yield wording.base_unfetched(pull, placed.private)

    def _unexplained(self, history: History, steps: Sequence[Composed]) -> Iterator[Reason]:
        """A change that was written on top of what we cannot find would be blamed for its lack."""
        for layer, step in zip(self.layers, steps, strict=False):
            pull = self.graph.nodes[layer.pull].pull
            if pull and (placed := self.bases.placement(pull)):
                heads = (h for lower in _pulls(self.graph.below(pull.name)) for h in lower.heads)
                versions = map(self.mirror.tree_of, history.reach(*heads))
                if self.mirror.tree_of(layer.merge_base) not in versions and (
                    files := unexplained(self.mirror, self.base, layer.merge_base, step)
                ):
                    yield wording.base_unexplained(pull, placed.private, self.target, files)
                    return

    def _pushed_by_hand(self) -> Iterator[Reason]:
        """As by "Commit suggestion" on GitHub, which misses the branch that ghstack lands."""
        pull, mirror = self.pull, self.mirror
        landed = self.bases.placement(pull) and landed_branch(pull)
        if landed and GHSTACK_MARK.encode() not in mirror.commit(pull.head).raw_message:
            with suppress(NotFoundError):
                if files := difference(mirror, self.lookups.tip_of(landed), pull.head).paths:
                    yield wording.pushed_by_hand(pull, landed, files)

    def _has_landed(self, pull: Pull) -> bool:
        if pull.name in self.landings:
            return True
        is_private = self.bases.placement(pull) is not None
        if landing := landing_in(self.mirror, self.base, pull, is_private=is_private):
            self.landings[pull.name] = landing
            if landing.inferred:
                self.notes.append(wording.landed_otherwise(pull.name, self.target))
            if reverts := reverts_of(self.mirror, self.base, pull, landing):
                self.notes.append(wording.reverted(pull.name, self.target, reverts))
                if is_undone(self.mirror, self.base, reverts):
                    self.undone.add(pull.name)
            return True
        # It may have been merged into the pull below, and have landed as a part of that.
        for upper, lower in pairwise(self.branches.chain(pull)):
            if lower.state == "open" or not merged_into(self.mirror, upper, lower):
                break
            if landing := landing_in(self.mirror, self.base, lower):
                self.landings[pull.name] = landing
                return True
        return False

    def _merged_into_a_layer(self, pull: Pull) -> bool:
        """If so, its change arrives with that layer, and must not be applied again."""
        if pull.state != "merged" or pull.name == self.pull.name or self.bases.placement(pull):
            return False
        below = self.branches.pull_below(pull)
        if below and pull.landing and merged_into(self.mirror, pull, below):
            self.landings[pull.name] = Landing(pull.landing)
            return True
        self.notes.append(wording.merged_elsewhere(pull.name, self.target))
        return False

    def _own_commits(self, ownership: Ownership, pull: Pull) -> OwnCommits:
        other_base = None
        if (target := self.branches.target(pull)) != self.target:
            with suppress(NotFoundError):
                other_base = self.base_of(target)
            if other_base != self.base:
                self.notes.append(wording.other_target(pull.name, target, self.target))
        if (placed := self.bases.placement(pull)) and placed.tip:
            return ownership.own_above(pull, placed.tip)
        below = _pulls(self.graph.below(pull.name))
        # A parent that was squashed is still in the branch, whether or not anything declares it.
        names = {pull.name, *(other.name for other in below)}
        squashed = [
            other.model_copy(update={"earlier_heads": ()})
            for other in self.pulls.merged_at(ownership.history.reach(pull.head) - {pull.head})
            if other.name not in names and self._has_landed(other)
        ]
        return ownership.own_commits(pull, [*squashed, *below], other_base)

    def _pin_mismatches(self) -> Iterator[Reason]:
        known = {name.lower(): node.pull for name, node in self.graph.nodes.items()}
        for declaration in declared_by(self.pull):
            pinned, pull = declaration.commit, known.get(declaration.pull.lower())
            if pinned and pull and not self.pull.edits.removes(pull.name):
                landing = pull.landing if pull.state == "merged" else None
                if not any(sha and sha.startswith(pinned) for sha in (pull.head, landing)):
                    yield wording.pin_mismatch(pull, pinned)


def _pulls(nodes: Iterable[Node]) -> list[Pull]:
    """Those of this repository."""
    return [node.pull for node in nodes if node.pull and node.standing != "elsewhere"]
