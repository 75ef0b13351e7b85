"""Approvals, waivers, and leave to use a pull's own policy.

No two pulls share the name of a change, so that name is enough to find them.
"""

from collections import defaultdict
from collections.abc import Collection

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from stackqual.domain.decisions import Kind, Leave, Waiver, person
from stackqual.domain.reviews import Review
from stackqual.store import groups, pulls
from stackqual.store.columns import now
from stackqual.store.tables import PullRow, QualificationRow
from stackqual.store.tables.decisions import DecisionRow, UnweighedRow
from stackqual.store.tables.intake import ReviewRow

_DECISIVE = ("approved", "changes_requested", "dismissed")


def standing(kind: Kind) -> Select[DecisionRow]:
    return select(DecisionRow).filter_by(kind=kind, ended=None).order_by(DecisionRow.id)


def holding(session: Session, kind: Kind, change: str | None) -> list[DecisionRow]:
    return list(session.scalars(standing(kind).filter_by(change=change))) if change else []


def waivers(session: Session, row: QualificationRow) -> tuple[Waiver, ...]:
    return tuple(
        Waiver(id=w.id, gate=w.gate or "", items=tuple(w.items), reason=w.reason, by=w.made_by)
        for w in holding(session, "waiver", row.inputs.stack.change)
    )


def leave(session: Session, change: str | None) -> Leave | None:
    found = holding(session, "own_policy", change)
    return Leave(id=found[0].id, reason=found[0].reason, by=found[0].made_by) if found else None


def approvers(session: Session, changes: Collection[str]) -> dict[str, tuple[str, ...]]:
    """Who approves of each of these own changes, each person once."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for row in session.scalars(standing("approval").where(DecisionRow.change.in_(changes))):
        found[row.change or ""].setdefault(person(row.made_by), row.made_by)
    return {change: tuple(people.values()) for change, people in found.items()}


def end(row: DecisionRow, how: str) -> None:
    if row.ended is None:
        row.ended, row.ended_at = how, now()


def touch(session: Session, pull: PullRow) -> None:
    """What is reported of the pull, and of all that would land it, follows its approvals."""
    for each in (pull, *(group.pull for group in groups.holding(session, pull))):
        pulls.touch_above(session, each)


def decisive_reviews(session: Session, repository_id: int, number: int) -> list[Review]:
    """Oldest first. A review that only comments, as each reply does, decides nothing."""
    query = select(ReviewRow.review).filter_by(repository_id=repository_id, number=number)
    found = [review for review in session.scalars(query) if review.state in _DECISIVE]
    # A review gets its id when it is begun, which may be long before it is submitted.
    return sorted(found, key=lambda r: (r.submitted_at.timestamp() if r.submitted_at else 0, r.id))


def review_heard(session: Session, repository_id: int, number: int) -> None:
    """What takes an approval away does so at once. What gives one is weighed by ``refresh``."""
    session.flush()
    reviews = decisive_reviews(session, repository_id, number)
    if any(review.state == "approved" for review in reviews):
        row = session.get(UnweighedRow, (repository_id, f"#{number}"), with_for_update=True)
        if row is None:
            row = UnweighedRow(repository_id=repository_id, key=f"#{number}", heard=0)
            session.add(row)
        row.heard, row.due_at = row.heard + 1, now()
    pull = pulls.find(session, repository_id, f"#{number}") if reviews else None
    if pull and _end_overruled(session, pull, reviews):
        touch(session, pull)


def _end_overruled(session: Session, pull: PullRow, reviews: list[Review]) -> bool:
    ended = False
    for row in session.scalars(standing("approval").filter_by(pull_id=pull.id)).all():
        theirs = [review for review in reviews if person(review.author) == person(row.made_by)]
        if row.review:
            later = theirs[next((n for n, r in enumerate(theirs) if r.id == row.review), 0) :]
        else:
            made = row.made_at.replace(microsecond=0)  # GitHub's clock has whole seconds.
            later = [r for r in theirs if r.submitted_at and r.submitted_at >= made]
            later = [review for review in later if review.state == "changes_requested"]
        if against := next((review for review in later if review.state != "approved"), None):
            own = against.id == row.review
            end(row, "Dismissed on GitHub" if own else "Overruled by their later review")
            ended = True
    return ended
