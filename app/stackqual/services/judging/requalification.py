"""When a target moves: which qualifications still stand, and when the others are made again."""

import logging
from datetime import timedelta
from functools import cache, partial

from sqlalchemy import ColumnElement, Select, exists, select, update
from sqlalchemy.orm import Session

from stackqual.domain.facts import Inputs, Rerun
from stackqual.domain.globs import path_matcher
from stackqual.domain.overlap import footing
from stackqual.domain.policy import Policy
from stackqual.git import trees
from stackqual.git.changes import difference
from stackqual.git.history import holds
from stackqual.git.mirror import Mirror
from stackqual.git.program import GitError
from stackqual.services.context import Context
from stackqual.services.judging.policies import policy_of
from stackqual.store import pulls
from stackqual.store.columns import now
from stackqual.store.qualifications import SERVICE, UNSETTLED
from stackqual.store.tables import PullRow, QualificationRow, RepositoryRow, TargetRow

log = logging.getLogger(__name__)


def is_ripe() -> tuple[ColumnElement[bool], ...]:
    """A run finishes on its base before the next begins, or a busy target would starve it."""
    running = exists().where(QualificationRow.pull_id == PullRow.id, UNSETTLED)
    return PullRow.requalify_at <= now(), ~running


def start_ripe(context: Context, repository: RepositoryRow) -> None:
    with context.database.write() as session:
        for row in pulls.every(session, repository.id, *is_ripe()):
            row.requalify_at = None
            if row.state == "open":
                requalify(row)


def requalify(row: PullRow) -> None:
    """The next refresh opens a new qualification, even if it is like the present one."""
    row.rerun, row.stale = Rerun().joined(row.rerun), row.stale + 1


def weigh_moves(context: Context, repository: RepositoryRow) -> None:
    with context.database.read() as session:
        moved = select(TargetRow).filter_by(repository_id=repository.id, unweighed=True)
        commits = {target.branch: target.commit for target in session.scalars(moved)}
        if not commits:
            return
        standing = [
            (id, pull_id, inputs)
            for id, pull_id, inputs in session.execute(_standing(repository))
            if inputs.stack.target in commits
        ]
        merged = {p.pull for *_, inputs in standing for p in inputs.stack.prerequisites if p.merged}
        landings = _landings(session, repository, merged)
    moves = _Moves(context.mirror(repository.name), landings)
    found = [moves.is_due(inputs, commits[inputs.stack.target]) for _, _, inputs in standing]
    # Counted from the first move, so that later ones share the wait and cannot prolong it.
    at = now() + timedelta(seconds=context.settings.requalify_seconds)
    with context.database.write() as session:
        for (id, pull_id, inputs), due in zip(standing, found, strict=True):
            stands_at = None if due else commits[inputs.stack.target]
            session.execute(update(QualificationRow).filter_by(id=id).values(stands_at=stands_at))
            if due:
                unplanned = update(PullRow).filter_by(id=pull_id, requalify_at=None)
                session.execute(unplanned.values(requalify_at=at))
        _mark_weighed(session, repository, commits)


def rests_on(session: Session, repository: RepositoryRow, branch: str) -> bool:
    """Whether an open pull's qualification has the branch as its target."""
    near = _standing(repository).where(PullRow.id.in_(pulls.on_branch(repository.id, branch)))
    return any(inputs.stack.target == branch for _, _, inputs in session.execute(near))


def _landings(session: Session, repository: RepositoryRow, names: set[str]) -> dict[str, str]:
    rows = (pulls.find(session, repository.id, n.removeprefix(repository.name)) for n in names)
    return {row.pull.name: row.pull.landing for row in rows if row and row.pull.landing}


def _standing(repository: RepositoryRow) -> Select[int, int, Inputs]:
    row = QualificationRow
    return (
        select(row.id, row.pull_id, row.inputs)
        .join(PullRow)
        .where(PullRow.repository_id == repository.id, PullRow.state == "open")
        .where(row.run == SERVICE, ~row.superseded)
    )


def _mark_weighed(session: Session, repository: RepositoryRow, commits: dict[str, str]) -> None:
    for branch, commit in commits.items():
        still = update(TargetRow).filter_by(
            repository_id=repository.id, branch=branch, commit=commit
        )
        session.execute(still.values(unweighed=False))


class _Moves:
    """Whether a target's move outdates a qualification. Git is asked once for each base."""

    def __init__(self, mirror: Mirror, landings: dict[str, str]) -> None:
        self._mirror, self._landings = mirror, landings
        self._holds = cache(partial(holds, mirror.path))
        self._difference = cache(partial(difference, mirror))
        self._paths = cache(lambda old, new: frozenset(self._difference(old, new).paths))

    def is_due(self, inputs: Inputs, commit: str) -> bool:
        try:
            return self._is_due(inputs, commit)
        except GitError as error:  # Raised, it would keep every pull waiting, at every sweep.
            log.warning("%s: %s", inputs.stack.pull, error)
            return True

    def _is_due(self, inputs: Inputs, commit: str) -> bool:
        stack, policy = inputs.stack, policy_of(inputs.policy) or Policy()
        # A pull's own policy may be stricter than the target's, and never laxer.
        rules = {policy.requalify, (inputs.own_policy or policy).requalify}
        # The queue makes a new merge group itself when it needs one.
        if commit == stack.base or rules == {"never"} or stack.number is None:
            return False
        if "always" in rules or not self._holds(commit, stack.base):
            return True
        # Git reports only a submodule's commit, and any file inside it may be one that matters.
        if self._difference(stack.base, commit).submodules:
            return True
        moved = self._paths(stack.base, commit)
        others = stack.layers[:-1] if stack.candidate else stack.layers
        if not moved.isdisjoint(change.path for change in stack.changes) or any(
            moved & self._paths(layer.merge_base, layer.head) for layer in others
        ):
            return True
        # A merged prerequisite is of the stack still: it may be reverted.
        if any(moved & self._landed(p.pull) for p in stack.prerequisites if p.merged):
            return True
        gates = [gate for gate in policy.gates.values() if gate.touched(stack.changes)]
        patterns = footing(policy, gates, partial(trees.has_path, self._mirror, inputs.base_tree))
        return any(map(path_matcher(patterns), moved))

    def _landed(self, pull: str) -> frozenset[str]:
        landing = self._landings.get(pull)
        if not landing or not self._mirror.has_commit(landing):
            return frozenset()
        parents = self._mirror.commit(landing).parent_ids
        return self._paths(str(parents[0]), landing) if parents else frozenset()
