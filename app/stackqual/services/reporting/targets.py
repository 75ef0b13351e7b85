"""Brings a target's moves to the reports of the pulls that rest on it.

From a push until it has been fetched and weighed, every document says that a requalification
may be due. Most turn out not to be, so the checks wait a moment for the answer.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta

from sqlalchemy import or_, select
from sqlalchemy.orm import Session

from stackqual.domain.reports import State, Verdict
from stackqual.store import pulls
from stackqual.store.columns import now
from stackqual.store.tables import PullRow, QualificationRow, RepositoryRow, TargetRow
from stackqual.store.tables.outbox import ReportedTargetRow, ReportRow

GRACE = timedelta(seconds=30)
_Change = tuple[tuple[int, str], TargetRow | None, str | None, datetime | None]


def have_moved(session: Session) -> bool:
    return any(_changes(session))


def is_being_weighed(session: Session, repository_id: int, branch: str) -> bool:
    seen = session.get(ReportedTargetRow, (repository_id, branch))
    return seen is not None and seen.look is None


def follow(session: Session) -> None:
    for (repository_id, branch), target, look, since in list(_changes(session)):
        seen = session.merge(
            ReportedTargetRow(
                repository_id=repository_id, branch=branch, look=look, moving_since=since
            )
        )
        if target is None:
            session.delete(seen)
        if target is None or look:
            tip = target.commit if target and not target.pushes else None
            _touch(session, repository_id, branch, tip)
    session.flush()


def _changes(session: Session) -> Iterator[_Change]:
    known = {(r.repository_id, r.branch): r for r in session.scalars(select(ReportedTargetRow))}
    for target in session.scalars(
        select(TargetRow).join(RepositoryRow).where(~RepositoryRow.local)
    ):
        key = target.repository_id, target.branch
        seen, since = known.pop(key, None), None
        if target.pushes or target.unweighed:
            since = (seen and seen.moving_since) or now()
        waiting = since is not None and now() - since < GRACE and not target.tries
        look = None if waiting else f"{target.commit} {bool(target.pushes)} {target.unweighed}"
        if seen is None or (seen.look, seen.moving_since) != (look, since):
            yield key, target, look, since
    for key in known:  # It is gone.
        yield key, None, None, None


def _touch(session: Session, repository_id: int, branch: str, tip: str | None) -> None:
    """Only a pull that might merge minds its target, and not one that stood and still stands."""
    judged = QualificationRow
    minding = select(judged.pull_id).where(
        judged.pull_id.in_(pulls.on_branch(repository_id, branch)),
        ~judged.superseded,
        or_(judged.verdict == Verdict.PASS, judged.state == State.OUT_OF_SCOPE),
    )
    if tip:
        behind = select(ReportRow.subject).filter_by(repository_id=repository_id, behind=True)
        moved = judged.stands_at.is_distinct_from(tip)
        minding = minding.where(or_(moved, judged.head.in_(behind)))
    pulls.mark_unreported(session, PullRow.id.in_(minding))
