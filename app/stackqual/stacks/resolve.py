"""Resolves a pull's stack, composes its baseline and candidate, and audits its branch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import pairwise

from stackqual.core.claims import expectations_in
from stackqual.core.errors import NotFoundError
from stackqual.core.pulls import GHSTACK_MARK, Pull, Pulls, landed_branch
from stackqual.core.reasons import Reason
from stackqual.core.stack import Change, ComposedCommit, Layer, Stack
from stackqual.git import audit
from stackqual.git.compose import compose
from stackqual.git.diffs import difference
from stackqual.git.history import History
from stackqual.git.landings import Landing, is_undone, landing_in, merged_into, reverts_of
from stackqual.git.mirror import Mirror
from stackqual.git.own_commits import OwnCommits, Ownership
from stackqual.stacks.bases import Bases, Lookups
from stackqual.stacks.declarations.mentions import Certainty
from stackqual.stacks.declarations.reader import declared_by
from stackqual.stacks.graph import Node, build_graph, depends_on, removal_notes, unresolved_notes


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
    """Resolve the pull's stack. Problems with the stack become its reasons, and are not raised.

    ``base_of`` returns a branch's commit, which must be in the mirror, or raises ``NotFoundError``.
    ``target`` replaces every branch that a pull merges into, as ``--base`` requests.
    """
    lookups = lookups or Lookups(tip_of=base_of)
    commit_of = cache(lambda branch: base_of(target or branch))
    bases = Bases(
        mirror,
        pulls,
        target or default_branch,
        commit_of,
        lookups,
        is_target_given=target is not None,
    )
    stack = _Resolution(mirror, pull, bases, commit_of, lookups).stack()
    return stack.model_copy(update={"target": target}) if target else stack


class _Resolution:
    """The state of one call of ``resolve_stack``."""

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
        self.unknown_target = bases.unknown_target(pull) if pull.state == "open" else None
        # If the target is unknown, use the default branch. The base branch could have any policy.
        self.target = (
            self.branches.default_branch if self.unknown_target else self.branches.target(pull)
        )
        self.base = self.base_of(self.target)
        self.landings: dict[str, Landing] = {}
        self.notes: list[Reason] = []
        self.layers: list[Layer] = []
        self.reverted: set[str] = set()
        self.graph = build_graph(self.branches, pull, self._has_landed)

    def stack(self) -> Stack:
        if self.unknown_target:
            return self._stack([self.unknown_target, *self.graph.reasons])
        layered = [pull for pull in self._unmerged() if not self._merged_into_a_layer(pull)]
        missing = [audit.missing_commit(p) for p in layered if not self.mirror.has_commit(p.head)]
        if obstacles := [*self.graph.reasons, *missing, *self._missing_private_bases(layered)]:
            return self._stack(obstacles)

        members = _repo_pulls(self.graph.nodes.values())
        ownership = Ownership(
            self.mirror, self.pulls, self.base, members, self.landings, depends_on
        )
        own_by_name = {pull.name: self._own_commits(ownership, pull) for pull in layered}
        # A branch that contains another is applied after it, even if that order is not declared.
        carries = {
            name: [share.pull.name for share in own.carried] for name, own in own_by_name.items()
        }
        self.graph = self.graph.ordered(carries)
        layers = self.layers = [
            own_by_name[name].layer for name in self.graph.nodes if name in own_by_name
        ]
        composition = compose(self.mirror, self.base, layers)

        own = own_by_name[self.pull.name]
        if unexplained := list(self._unexplained_bases(ownership.history, composition.steps)):
            return self._stack(unexplained, own)
        placed = self.bases.placement(self.pull)
        branch_audit = audit.Audit(self.mirror, ownership.history, self.target, own, layers[:-1])
        self.notes += branch_audit.notes(self.graph.nodes[self.pull.name].needs)
        reasons = list(branch_audit.carried())
        if conflict := composition.conflict:
            baseline = composition.steps[-1] if conflict.layer == own.layer else None
            reason = branch_audit.conflict(
                conflict, composition.steps, placed.private if placed else None
            )
            return self._stack([reason, *reasons], own, baseline)

        baseline, candidate = composition.steps[-2:]
        if not placed:  # A stacking tool lands only the own change, and never merges the branch.
            # If the branch carries other pulls, that already explains a different merge, and has a
            # better next step.
            reasons = reasons or list(branch_audit.merge_as_pushed(baseline, candidate))
        reasons = reasons or list(branch_audit.old_versions()) or list(self._pushed_by_hand())
        changed = difference(self.mirror, baseline.tree, candidate.tree)
        return self._stack(reasons, own, baseline, candidate, changed.changes)

    def _stack(
        self,
        reasons: list[Reason],
        own: OwnCommits | None = None,
        baseline: ComposedCommit | None = None,
        candidate: ComposedCommit | None = None,
        changes: tuple[Change, ...] = (),
    ) -> Stack:
        pull = self.pull
        written = {edge.pull for edge in self.branches.declared_edges(pull)}
        declared = {
            declaration.pull.lower(): declaration.pull
            for declaration in declared_by(pull)
            if declaration.source != "base_branch" and declaration.pull in written
        }
        elsewhere = [n for n in self.graph.nodes.values() if n.state == "elsewhere"]
        needs = self.graph.nodes[pull.name].needs
        find_unresolved = partial(unresolved_notes, self.pulls, pull, self.lookups.hosts)
        has_unresolved = any(find_unresolved(Certainty.CERTAIN if needs else Certainty.LIKELY))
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
            unresolved=has_unresolved or bool(self.reverted & written & set(needs)),
            expectations=expectations_in(self._claim_texts(own)),
            reasons=(*reasons, *self._pin_mismatches()),
            notes=(
                *find_unresolved(Certainty.POSSIBLE),
                *self._unresolved_below(),
                *removal_notes(pull),
                *self.notes,
                *(audit.other_repository(node.name) for node in elsewhere if not node.merged),
            ),
        )

    def _unmerged(self) -> list[Pull]:
        return _repo_pulls(node for node in self.graph.nodes.values() if node.state == "unmerged")

    def _unresolved_below(self) -> Iterator[Reason]:
        """Repeat the prerequisites' notes about dependencies that could not be followed.

        ``check`` may report only on the top pull, while saying that the whole stack passes.
        """
        for pull in self._unmerged():
            if pull.name != self.pull.name:
                notes = unresolved_notes(self.pulls, pull, self.lookups.hosts, Certainty.CERTAIN)
                for note in notes:
                    yield note.model_copy(update={"message": f"In {pull.name}: {note.message}"})

    def _claim_texts(self, own: OwnCommits | None) -> list[str]:
        """The texts to read ``Expect:`` claims from.

        A local branch has only its commit messages.
        """
        if self.pull.number is not None or own is None:
            return [self.pull.body]
        return [self.mirror.message_of(commit) for commit in own.commits]

    def _missing_private_bases(self, layered: Sequence[Pull]) -> Iterator[Reason]:
        """Report the pulls whose private base branch, where their own change starts, is missing."""
        for pull in layered:
            if placed := self.bases.placement(pull):
                if pull.state != "open":
                    yield audit.merged_nowhere(pull, self.target)
                elif placed.tip is None:
                    yield audit.base_unfetched(pull, placed.private)

    def _unexplained_bases(
        self, history: History, steps: Sequence[ComposedCommit]
    ) -> Iterator[Reason]:
        """Report the first private base branch with changes that no prerequisite accounts for.

        The candidate would lack those changes, and the pull would be blamed for the resulting
        failures.
        """
        for layer, step in zip(self.layers, steps, strict=False):
            pull = self.graph.nodes[layer.pull].pull
            if pull and (placed := self.bases.placement(pull)):
                heads = (
                    h for lower in _repo_pulls(self.graph.below(pull.name)) for h in lower.heads
                )
                versions = map(self.mirror.tree_of, history.reachable(*heads))
                if self.mirror.tree_of(layer.merge_base) not in versions and (
                    files := audit.unexplained_files(self.mirror, self.base, layer.merge_base, step)
                ):
                    yield audit.base_unexplained(pull, placed.private, self.target, files)
                    return

    def _pushed_by_hand(self) -> Iterator[Reason]:
        """Report changes that were pushed to a ghstack pull's head without ghstack.

        GitHub's "Commit suggestion" does that. The branch that ghstack lands then lacks the
        changes.
        """
        pull, mirror = self.pull, self.mirror
        landed = self.bases.placement(pull) and landed_branch(pull)
        if landed and GHSTACK_MARK.encode() not in mirror.commit(pull.head).raw_message:
            with suppress(NotFoundError):
                if files := difference(mirror, self.lookups.tip_of(landed), pull.head).paths:
                    yield audit.pushed_by_hand(pull, landed, files)

    def _has_landed(self, pull: Pull) -> bool:
        """Whether the pull's change is in the base.

        This records the landing, and any notes on it.
        """
        if pull.name in self.landings:
            return True
        is_private = self.bases.placement(pull) is not None
        if landing := landing_in(self.mirror, self.base, pull, is_private=is_private):
            self.landings[pull.name] = landing
            if landing.inferred:
                self.notes.append(audit.landing_inferred(pull.name, self.target))
            if reverts := reverts_of(self.mirror, self.base, pull, landing):
                self.notes.append(audit.reverted(pull.name, self.target, reverts))
                if is_undone(self.mirror, self.base, reverts):
                    self.reverted.add(pull.name)
            return True
        # The pull may have been merged into the pull below, and have landed as part of that one.
        for upper, lower in pairwise(self.branches.chain(pull)):
            if lower.state == "open" or not merged_into(self.mirror, upper, lower):
                break
            if landing := landing_in(self.mirror, self.base, lower):
                self.landings[pull.name] = landing
                return True
        return False

    def _merged_into_a_layer(self, pull: Pull) -> bool:
        """Whether the pull was merged into another layer, so that it must not be applied again."""
        if pull.state != "merged" or pull.name == self.pull.name or self.bases.placement(pull):
            return False
        below = self.branches.pull_below(pull)
        if below and pull.landing and merged_into(self.mirror, pull, below):
            self.landings[pull.name] = Landing(pull.landing)
            return True
        self.notes.append(audit.merged_elsewhere(pull.name, self.target))
        return False

    def _own_commits(self, ownership: Ownership, pull: Pull) -> OwnCommits:
        other_base = None
        if (target := self.branches.target(pull)) != self.target:
            with suppress(NotFoundError):
                other_base = self.base_of(target)
            if other_base != self.base:
                self.notes.append(audit.other_target(pull.name, target, self.target))
        if (placed := self.bases.placement(pull)) and placed.tip:
            return ownership.own_commits_above(pull, placed.tip)
        below = _repo_pulls(self.graph.below(pull.name))
        # The commits of a squashed parent are still in the branch, whether or not it is declared.
        names = {pull.name, *(other.name for other in below)}
        squashed = [
            other.model_copy(update={"earlier_heads": ()})
            for other in self.pulls.merged_at(ownership.history.reachable(pull.head) - {pull.head})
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
                    yield audit.pin_mismatch(pull, pinned)


def _repo_pulls(nodes: Iterable[Node]) -> list[Pull]:
    return [node.pull for node in nodes if node.pull and node.state != "elsewhere"]
