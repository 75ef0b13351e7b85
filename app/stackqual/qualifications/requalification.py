"""Decides when a pull has to be qualified again, and schedules that.

A pull is qualified again when its target moves in a way that could affect the verdict, and when a
person asks for a rerun.
"""

import logging
import posixpath
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import cache, partial

from sqlalchemy import ColumnElement, Select, exists, or_, select, update
from sqlalchemy.orm import Session
from wcmatch.glob import escape

from stackqual.context import Context, TaskName
from stackqual.core.errors import StackqualError
from stackqual.core.facts import Inputs, Rerun
from stackqual.core.merge_blockers import PullStatus, merge_blockers
from stackqual.core.patterns import path_matcher
from stackqual.core.policy import POLICY_FILE, Gate, Policy, Requalify
from stackqual.core.reasons import Code
from stackqual.core.reports import State, Verdict
from stackqual.core.text import suggestion
from stackqual.db import audit, pulls, qualifications
from stackqual.db.columns import now
from stackqual.db.lookup import find_open_pull
from stackqual.db.qualifications import SERVICE, UNSETTLED
from stackqual.db.tables import (
    IS_GROUP,
    PullRow,
    QualificationRow,
    RepositoryRow,
    RevisionRow,
    TargetRow,
)
from stackqual.git import trees
from stackqual.git.diffs import difference
from stackqual.git.history import has_ancestor
from stackqual.git.mirror import Mirror
from stackqual.git.program import GitError
from stackqual.qualifications.status import approvals_of
from stackqual.stacks.policies import policy_of

log = logging.getLogger(__name__)
_STRICTEST_FIRST: tuple[Requalify, ...] = ("always", "auto", "overlap", "never")
_CHECKOUT_FILES = {".gitattributes", ".gitmodules", ".lfsconfig"}
_EVERYTHING = "**"
_WORD = re.compile(r"""(?:\{base\})?[^\s'";&|<>()={}]*""")
_QUEUE_TIMEOUT = timedelta(hours=6)
"""The longest that GitHub lets a merge group wait for its checks."""
_TARGET_REASONS = {Code.BASELINE_BROKEN, Code.MOSTLY_FAILING, Code.UNKNOWN_TARGET}
"""Reasons that the author cannot fix, and that any move of the target might."""
_HUMAN_REASONS = {Code.FINDING_OPEN, Code.APPROVAL_NEEDED, Code.REFERENCE_ONLY}
"""Reasons that only a person can remove."""


@dataclass(frozen=True)
class _MoveEffect:
    """What a move of the target means for one qualification."""

    due: bool = False
    """The pull cannot be ready until it is qualified again."""
    forced: bool = False
    """The pull is qualified again even if it could not merge anyway."""
    matters: bool = False
    """The evidence could be different now. With a merge queue, this does not make it ``due``."""
    may_fix: bool = False
    """The move touches the stack's files, or files that changed since the pull last passed."""


_FORCED = _MoveEffect(due=True, forced=True)


def requalification_can_start() -> tuple[ColumnElement[bool], ...]:
    """Return the SQL conditions for a pull whose scheduled requalification can start.

    A run has to finish first. Otherwise a busy target would keep restarting it.
    """
    running = exists().where(QualificationRow.pull_id == PullRow.id, UNSETTLED)
    return PullRow.requalify_at <= now(), ~running


def start_requalifications(context: Context, repository: RepositoryRow) -> None:
    """Start the scheduled requalifications that are worth running.

    A pull that could not merge anyway waits until its verdict or its approvals change.
    """
    with context.database.read() as session:
        startable = (
            select(PullRow.id)
            .filter_by(repository_id=repository.id)
            .where(*requalification_can_start())
        )
        if not (ids := set(session.scalars(startable))):
            return
    moves = _move_effects(
        context, repository, _tips(context, repository), PullRow.id.in_(startable)
    )
    effects = {row.id: move for row, move in moves}
    with context.database.write() as session:
        for row in pulls.select_pulls(session, repository.id, *requalification_can_start()):
            if row.id not in ids:
                continue
            row.requalify_at = None
            judged = qualifications.latest(session, row.id, SERVICE)
            if row.state != "open" or judged is None:
                continue
            move = effects.get(judged.id)
            if (
                move is None
                or row.rerun is not None
                or move.forced
                or _may_be_fixed(move, judged)
                or _is_blocked_only_by_move(session, move, judged)
            ):
                requalify(row)
            elif move.due or (move.matters and judged.verdict != Verdict.PASS):
                row.requalify_at = pulls.ON_STATUS_CHANGE


def requalify(row: PullRow) -> None:
    """Make the next refresh open a new qualification, even if its inputs are unchanged."""
    row.rerun, row.stale = Rerun().joined(row.rerun), row.stale + 1


def check_target_moves(context: Context, repository: RepositoryRow) -> None:
    """Record which qualifications are still valid after the targets moved. Schedule the others."""
    if not (commits := _tips(context, repository, TargetRow.unweighed.is_(True))):
        return
    moves = _move_effects(context, repository, commits)
    # The delay counts from the first move. Later moves share it, and cannot make it longer.
    at = now() + timedelta(seconds=context.settings.requalify_seconds)
    with context.database.write() as session:
        for row, move in moves:
            stands_at = None if move.due else commits[row.inputs.stack.target]
            judged = update(QualificationRow).filter_by(id=row.id)
            session.execute(judged.values(stands_at=stands_at))
            if move.due or (move.matters and row.verdict != Verdict.PASS):
                # A postponed pull stays postponed, unless this move forces a run or may fix it.
                wakes = move.forced or _may_be_fixed(move, row)
                waiting = [PullRow.requalify_at == pulls.ON_STATUS_CHANGE] if wakes else []
                unplanned = or_(PullRow.requalify_at.is_(None), *waiting)
                pull = update(PullRow).filter_by(id=row.pull_id).where(unplanned)
                session.execute(pull.values(requalify_at=at))
        _mark_checked(session, repository, commits)


def is_target_of_open_pull(session: Session, repository: RepositoryRow, branch: str) -> bool:
    """Return whether an open pull's qualification has the branch as its target."""
    near = _of_open_pulls(repository).where(PullRow.id.in_(pulls.on_branch(repository.id, branch)))
    return any(row.inputs.stack.target == branch for row in session.scalars(near))


def check_gates(asked: tuple[str, ...], known: list[str]) -> None:
    for name in asked:
        if name not in known:
            raise StackqualError(f"The policy has no gate {name!r}. {suggestion(name, known)}")


def request_rerun(context: Context, repo: str, number: int, rerun: Rerun, by: str) -> None:
    with context.database.write() as session:
        record_rerun(session, find_open_pull(session, repo, number), rerun, by)
    context.send(TaskName.REFRESH)


def record_rerun(session: Session, row: PullRow, rerun: Rerun, by: str) -> None:
    """Request a rerun of a pull or a merge group, inside the caller's transaction."""
    if current := qualifications.latest(session, row.id):
        policy = policy_of(current.inputs.policy)
        judged = [gate.name for gate in current.judgement.gates]
        if known := judged or list(policy.gates if policy else ()):
            check_gates(rerun.gates, known)
    row.rerun = rerun.joined(row.rerun)
    pulls.mark_stale(row)
    pulls.note_status_change(session, row)
    asked = {"probe": rerun.probe, "run_full": rerun.full, "rerun": rerun.everything or rerun.gates}
    for action in list(filter(asked.get, asked)) or ["requalify"]:
        audit.record(session, by, action, row.pull.name, ", ".join(rerun.gates))


def _may_be_fixed(move: _MoveEffect, row: QualificationRow) -> bool:
    """Return whether the move may have removed what keeps the pull from merging."""
    stack, codes = row.inputs.stack, {reason.code for reason in row.judgement.reasons}
    if (
        stack.draft
        or codes & _HUMAN_REASONS
        or (row.verdict == Verdict.PASS and not stack.unresolved)
    ):
        return False
    return move.may_fix or (move.matters and bool(codes & _TARGET_REASONS))


def _is_blocked_only_by_move(session: Session, move: _MoveEffect, row: QualificationRow) -> bool:
    if not (move.due and row.verdict == Verdict.PASS):
        return False
    unmoved = PullStatus(approvals=approvals_of(session, row))
    return not merge_blockers(row.inputs.stack, row.judgement, unmoved)


def _tips(
    context: Context, repository: RepositoryRow, *conditions: ColumnElement[bool]
) -> dict[str, str]:
    query = select(TargetRow).filter_by(repository_id=repository.id).where(*conditions)
    with context.database.read() as session:
        return {target.branch: target.commit for target in session.scalars(query)}


def _move_effects(
    context: Context, repository: RepositoryRow, tips: dict[str, str], *which: ColumnElement[bool]
) -> list[tuple[QualificationRow, _MoveEffect]]:
    """Return the move's effect on each open pull. The slow git calls run outside a transaction."""
    with context.database.read() as session:
        every = session.scalars(_of_open_pulls(repository).where(*which))
        rows = [row for row in every if row.inputs.stack.target in tips]
        merged = {p.pull for row in rows for p in row.inputs.stack.prerequisites if p.merged}
        landings = _landings(session, repository, merged)
        passed_on = {row.id: _last_passing_tree(session, row) for row in rows}
        targets = {row.inputs.stack.target for row in rows}
        queued = {
            name for name in targets if _has_merge_queue(session, repository, name, tips[name])
        }
    moves = _MoveChecker(context.mirror(repository.name), landings)
    return [
        (
            row,
            moves.effect(
                row.inputs,
                tips[row.inputs.stack.target],
                in_scope=row.state != State.OUT_OF_SCOPE,
                queued=row.inputs.stack.target in queued,
                passed_on=passed_on[row.id],
            ),
        )
        for row in rows
    ]


def _has_merge_queue(session: Session, repository: RepositoryRow, branch: str, tip: str) -> bool:
    """Return whether a queue is in use: it made the branch's tip, or has a recent group."""
    is_recent = (PullRow.state == "open") & (RevisionRow.seen_at > now() - _QUEUE_TIMEOUT)
    groups = select(PullRow.pull).join(RevisionRow).where(PullRow.repository_id == repository.id)
    return any(
        group.base_branch == branch
        for sign in (RevisionRow.head == tip, is_recent)
        for group in session.scalars(groups.where(IS_GROUP, sign))
    )


def _last_passing_tree(session: Session, row: QualificationRow) -> str | None:
    if row.verdict in (None, Verdict.PASS):
        return None
    passed = select(QualificationRow.trees).filter_by(
        pull_id=row.pull_id, run=SERVICE, head=row.head, verdict=Verdict.PASS
    )
    trees = session.scalar(passed.order_by(QualificationRow.id.desc()).limit(1))
    return trees[0] if trees else None


def _landings(
    session: Session, repository: RepositoryRow, names: Collection[str]
) -> dict[str, str]:
    rows = (pulls.find(session, repository.id, n.removeprefix(repository.name)) for n in names)
    return {row.pull.name: row.pull.landing for row in rows if row and row.pull.landing}


def _of_open_pulls(repository: RepositoryRow) -> Select[QualificationRow]:
    """Select the service's qualifications of open pulls, except those that were replaced."""
    row = QualificationRow
    return (
        select(row)
        .join(PullRow)
        .where(PullRow.repository_id == repository.id, PullRow.state == "open")
        .where(row.run == SERVICE, ~row.superseded)
    )


def _mark_checked(session: Session, repository: RepositoryRow, commits: dict[str, str]) -> None:
    for branch, commit in commits.items():
        still = update(TargetRow).filter_by(
            repository_id=repository.id, branch=branch, commit=commit
        )
        session.execute(still.values(unweighed=False))


# Whether a move of the target can affect a qualification


class _MoveChecker:
    """Checks one move against many qualifications, asking git only once about each base."""

    def __init__(self, mirror: Mirror, landings: dict[str, str]) -> None:
        """``landings`` maps each merged prerequisite to the commit that landed it."""
        self._mirror, self._landings = mirror, landings
        self._has_ancestor = cache(partial(has_ancestor, mirror.path))
        self._difference = cache(partial(difference, mirror))
        self._paths = cache(lambda old, new: frozenset(self._difference(old, new).paths))

    def effect(
        self, inputs: Inputs, commit: str, *, in_scope: bool, queued: bool, passed_on: str | None
    ) -> _MoveEffect:
        """Return the effect of the target being at ``commit``.

        ``queued`` means that the target has a merge queue. If the head does not pass now,
        ``passed_on`` is the last tree of the target on which it did.
        """
        try:
            return self._effect(inputs, commit, in_scope, queued, passed_on)
        except GitError as error:  # Raising would block every other pull, at every sweep.
            log.warning("%s: %s", inputs.stack.pull, error)
            return _FORCED

    def _effect(
        self, inputs: Inputs, commit: str, in_scope: bool, queued: bool, passed_on: str | None
    ) -> _MoveEffect:
        stack, policy = inputs.stack, policy_of(inputs.policy) or Policy()
        # A pull's own policy may be stricter than the target's policy, but never laxer.
        rules = policy.requalify, (inputs.own_policy or policy).requalify
        rule = min(rules, key=_STRICTEST_FIRST.index)
        # A merge group is never requalified. GitHub's queue makes a new one when it needs to.
        if commit == stack.base or rule == "never" or stack.number is None:
            return _MoveEffect()
        if rule == "always" or not self._has_ancestor(commit, stack.base):
            return _FORCED
        moved = self._paths(stack.base, commit)
        if POLICY_FILE in moved:  # A new policy may change which pulls could merge.
            return _FORCED
        is_near = self._touches_stack(inputs, moved)
        overlaps = is_near or self._touches_inputs(inputs, policy, commit)
        if rule == "overlap" or not in_scope:
            return _FORCED if overlaps else _MoveEffect()
        gates = policy.gates_for(stack.changes).values()
        matters = (
            overlaps
            or (bool(moved) and not all(_reads_only_inputs(policy, gate) for gate in gates))
            or not _CHECKOUT_FILES.isdisjoint(map(posixpath.basename, moved))
        )
        suspects = self._paths(passed_on, inputs.base_tree) if passed_on else frozenset()
        may_fix = is_near or not moved.isdisjoint(suspects)
        return _MoveEffect(due=matters and not queued, matters=matters, may_fix=may_fix)

    def _touches_stack(self, inputs: Inputs, moved: frozenset[str]) -> bool:
        stack = inputs.stack
        others = stack.layers[:-1] if stack.candidate else stack.layers
        return (
            not moved.isdisjoint(change.path for change in stack.changes)
            or any(moved & self._paths(layer.merge_base, layer.head) for layer in others)
            # The files of a merged prerequisite count too, because the move may revert it.
            or any(moved & self._landed(p.pull) for p in stack.prerequisites if p.merged)
        )

    def _touches_inputs(self, inputs: Inputs, policy: Policy, commit: str) -> bool:
        # Git reports only a submodule's commit, and any file inside it may be one that matters.
        if self._difference(inputs.stack.base, commit).submodules:
            return True
        gates = list(policy.gates_for(inputs.stack.changes).values())
        patterns = input_patterns(
            policy, gates, partial(trees.has_path, self._mirror, inputs.base_tree)
        )
        return any(map(path_matcher(patterns), self._paths(inputs.stack.base, commit)))

    def _landed(self, pull: str) -> frozenset[str]:
        landing = self._landings.get(pull)
        if not landing or not self._mirror.has_commit(landing):
            return frozenset()
        parents = self._mirror.commit(landing).parent_ids
        return self._paths(str(parents[0]), landing) if parents else frozenset()


def input_patterns(
    policy: Policy, gates: list[Gate], exists: Callable[[str], bool]
) -> tuple[str, ...]:
    """Return patterns for the target's files that a qualification depends on, besides its stack.

    They match the policy, and the build inputs, corpora and reference commands of these gates.
    """
    patterns = [POLICY_FILE]
    for gate in gates:
        build = policy.builds.get(policy.build_of(gate) or "")
        patterns += (build and build.inputs) or ()
        if corpus := policy.corpora.get(gate.corpus_name or ""):
            paths = corpus.path, corpus.manifest
            patterns += [escape(path) for path in paths if path and not path.startswith("/")]
        for path, is_certain in _paths_in_base(gate):
            if exists(path):
                patterns += _script_patterns(path)
            elif is_certain and build is None:
                # The path is only the start of a name, which a wildcard or a placeholder ends.
                folder = posixpath.dirname(path)
                patterns.append(escape(folder) if folder and exists(folder) else _EVERYTHING)
            elif is_certain and build and not build.inputs:
                patterns.append(_EVERYTHING)  # The file is built from undeclared inputs.
    return tuple(dict.fromkeys(patterns))


def _reads_only_inputs(policy: Policy, gate: Gate) -> bool:
    """Return whether ``input_patterns`` covers every file of the target that the gate can read."""
    build = policy.builds.get(policy.build_of(gate) or "")
    sees_artifacts = gate.corpus_name and build and build.inputs and build.artifacts
    return bool(sees_artifacts) and not gate.needs_base and "reference" not in gate.commands


def _script_patterns(path: str) -> list[str]:
    """Return patterns for the files that a script is assumed to use.

    Those are the files in its folder. For a script at the root, they are the files with its suffix.
    """
    if folder := posixpath.dirname(path):
        return [escape(folder)]
    suffix = posixpath.splitext(path)[1]
    return [escape(path), f"*{escape(suffix)}"] if suffix else [escape(path)]


def _paths_in_base(gate: Gate) -> Iterator[tuple[str, bool]]:
    """Yield each word of the commands that may name a file of the target, and whether it must."""
    for key, command in gate.commands.items():
        for word in _WORD.findall(command if isinstance(command, str) else " ".join(command)):
            if word.startswith("{base}"):
                yield posixpath.normpath(word.removeprefix("{base}").lstrip("/")), True
            elif key == "reference" and word and not word.startswith(("/", "-")):
                yield posixpath.normpath(word), "/" in word  # A reference runs in the target.
