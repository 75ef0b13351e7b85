"""When a target moves: which qualifications still stand, and when the others are made again."""

from collections.abc import Collection
from datetime import timedelta

from sqlalchemy import ColumnElement, Select, exists, or_, select, update
from sqlalchemy.orm import Session

from stackqual.domain.document import is_ready
from stackqual.domain.facts import Rerun
from stackqual.domain.reasons import Code
from stackqual.domain.reports import State, Verdict
from stackqual.services.context import Context
from stackqual.services.judging.documents import document
from stackqual.services.judging.moves import Move, Moves
from stackqual.store import pulls, qualifications
from stackqual.store.columns import now
from stackqual.store.qualifications import SERVICE, UNSETTLED
from stackqual.store.tables import PullRow, QualificationRow, RepositoryRow, RevisionRow, TargetRow
from stackqual.store.tables.pulls import IS_GROUP

_QUEUE_PATIENCE = timedelta(hours=6)
"""The longest that GitHub lets a merge group wait for its checks."""
_OF_THE_TARGET = {Code.BASELINE_BROKEN, Code.MOSTLY_FAILING, Code.UNKNOWN_TARGET}
"""Reasons that the author cannot mend, and that any move may."""
_OF_PEOPLE = {Code.FINDING_OPEN, Code.APPROVAL_NEEDED, Code.REFERENCE_ONLY}
"""Reasons that no move can mend."""


def is_ripe() -> tuple[ColumnElement[bool], ...]:
    """A run finishes on its base before the next begins, or a busy target would starve it."""
    running = exists().where(QualificationRow.pull_id == PullRow.id, UNSETTLED)
    return PullRow.requalify_at <= now(), ~running


def start_ripe(context: Context, repository: RepositoryRow) -> None:
    """A pull that could not merge anyway waits until its verdict or its approvals change."""
    with context.database.read() as session:
        ripe = select(PullRow.id).filter_by(repository_id=repository.id).where(*is_ripe())
        if not (ids := set(session.scalars(ripe))):
            return
    moves = _weighed(context, repository, _tips(context, repository), PullRow.id.in_(ripe))
    weighed = {row.id: move for row, move in moves}
    with context.database.write() as session:
        for row in pulls.every(session, repository.id, *is_ripe()):
            if row.id not in ids:
                continue
            row.requalify_at = None
            judged = qualifications.latest(session, row.id, SERVICE)
            if row.state != "open" or judged is None:
                continue
            move = weighed.get(judged.id)
            if (
                move is None
                or row.rerun is not None
                or move.binding
                or _may_be_mended(move, judged)
                or _is_only_behind(session, move, judged)
            ):
                requalify(row)
            elif move.due or (move.matters and judged.verdict != Verdict.PASS):
                row.requalify_at = pulls.WHEN_TOUCHED


def requalify(row: PullRow) -> None:
    """The next refresh opens a new qualification, even if it is like the present one."""
    row.rerun, row.stale = Rerun().joined(row.rerun), row.stale + 1


def weigh_moves(context: Context, repository: RepositoryRow) -> None:
    if not (commits := _tips(context, repository, TargetRow.unweighed.is_(True))):
        return
    moves = _weighed(context, repository, commits)
    # Counted from the first move, so that later ones share the wait and cannot prolong it.
    at = now() + timedelta(seconds=context.settings.requalify_seconds)
    with context.database.write() as session:
        for row, move in moves:
            stands_at = None if move.due else commits[row.inputs.stack.target]
            judged = update(QualificationRow).filter_by(id=row.id)
            session.execute(judged.values(stands_at=stands_at))
            if move.due or (move.matters and row.verdict != Verdict.PASS):
                # One that waits for approvals is woken by them, so only the others need a look.
                wakes = move.binding or _may_be_mended(move, row)
                waiting = [PullRow.requalify_at == pulls.WHEN_TOUCHED] if wakes else []
                unplanned = or_(PullRow.requalify_at.is_(None), *waiting)
                pull = update(PullRow).filter_by(id=row.pull_id).where(unplanned)
                session.execute(pull.values(requalify_at=at))
        _mark_weighed(session, repository, commits)


def rests_on(session: Session, repository: RepositoryRow, branch: str) -> bool:
    """Whether an open pull's qualification has the branch as its target."""
    near = _standing(repository).where(PullRow.id.in_(pulls.on_branch(repository.id, branch)))
    return any(row.inputs.stack.target == branch for row in session.scalars(near))


def _may_be_mended(move: Move, row: QualificationRow) -> bool:
    """Whether the move may have removed what keeps the pull from merging."""
    stack, codes = row.inputs.stack, {reason.code for reason in row.judgement.reasons}
    if stack.draft or codes & _OF_PEOPLE or (row.verdict == Verdict.PASS and not stack.unresolved):
        return False
    return move.may_mend or (move.matters and bool(codes & _OF_THE_TARGET))


def _is_only_behind(session: Session, move: Move, row: QualificationRow) -> bool:
    """Whether the pull would be ready but for the move."""
    if not (move.due and row.verdict == Verdict.PASS):
        return False
    return is_ready(row.inputs.stack, Verdict.PASS, False, document(session, row).approvals)


def _tips(
    context: Context, repository: RepositoryRow, *conditions: ColumnElement[bool]
) -> dict[str, str]:
    query = select(TargetRow).filter_by(repository_id=repository.id).where(*conditions)
    with context.database.read() as session:
        return {target.branch: target.commit for target in session.scalars(query)}


def _weighed(
    context: Context, repository: RepositoryRow, tips: dict[str, str], *which: ColumnElement[bool]
) -> list[tuple[QualificationRow, Move]]:
    """Git is slow, so it runs outside any transaction."""
    with context.database.read() as session:
        every = session.scalars(_standing(repository).where(*which))
        rows = [row for row in every if row.inputs.stack.target in tips]
        merged = {p.pull for row in rows for p in row.inputs.stack.prerequisites if p.merged}
        landings = _landings(session, repository, merged)
        passed_on = {row.id: _passed_on(session, row) for row in rows}
        targets = {row.inputs.stack.target for row in rows}
        queued = {name for name in targets if _has_queue(session, repository, name, tips[name])}
    moves = Moves(context.mirror(repository.name), landings)
    return [
        (
            row,
            moves.weigh(
                row.inputs,
                tips[row.inputs.stack.target],
                in_scope=row.state != State.OUT_OF_SCOPE,
                queued=row.inputs.stack.target in queued,
                passed_on=passed_on[row.id],
            ),
        )
        for row in rows
    ]


def _has_queue(session: Session, repository: RepositoryRow, branch: str, tip: str) -> bool:
    """Whether the queue made the branch's tip, or is at work. One that is turned off is neither."""
    at_work = (PullRow.state == "open") & (RevisionRow.seen_at > now() - _QUEUE_PATIENCE)
    groups = select(PullRow.pull).join(RevisionRow).where(PullRow.repository_id == repository.id)
    return any(
        group.base_branch == branch
        for sign in (RevisionRow.head == tip, at_work)
        for group in session.scalars(groups.where(IS_GROUP, sign))
    )


def _passed_on(session: Session, row: QualificationRow) -> str | None:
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


def _standing(repository: RepositoryRow) -> Select[QualificationRow]:
    row = QualificationRow
    return (
        select(row)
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
