"""Which merge groups hold a pull, and which pulls a group holds."""

from sqlalchemy import and_
from sqlalchemy.orm import Session

from stackqual.domain.pulls import split_name
from stackqual.domain.stack import Stack
from stackqual.store import pulls, qualifications
from stackqual.store.qualifications import SERVICE
from stackqual.store.tables import PullRow, QualificationRow
from stackqual.store.tables.pulls import IS_GROUP


def every_open(session: Session, repository_id: int) -> list[PullRow]:
    return pulls.every(session, repository_id, and_(IS_GROUP, PullRow.state == "open"))


def holding(session: Session, pull: PullRow) -> list[QualificationRow]:
    groups = every_open(session, pull.repository_id)
    judged = (qualifications.latest(session, group.id, SERVICE) for group in groups)
    return [row for row in judged if row and pull.pull.name in row.inputs.stack.members]


def members(session: Session, row: QualificationRow) -> dict[str, PullRow | None]:
    """Its pulls that are still to land. One that has not been heard of has no row."""
    keys = {name: split_name(name)[1] for name in row.inputs.stack.members}
    if not keys:
        return {}
    rows = pulls.every(session, row.pull.repository_id, PullRow.key.in_(keys.values()))
    known = {pull.key: pull for pull in rows}
    found = {name: known.get(key) for name, key in keys.items()}
    return {name: pull for name, pull in found.items() if not pull or pull.state != "merged"}


def landed_with(stack: Stack) -> list[str]:
    """The other pulls of its repository that merging it may land."""
    below = (one.pull for one in stack.prerequisites if not one.merged)
    here = stack.repo.lower()
    return [name for name in (*below, *stack.carried) if split_name(name)[0].lower() == here]


def follow(session: Session, pull: PullRow, old: Stack | None, new: Stack) -> None:
    """A group takes its change, its claims and the pulls beneath it from the pull's stack."""
    same = (
        old
        and (old.change, old.expectations) == (new.change, new.expectations)
        and set(landed_with(new)) <= set(landed_with(old))
    )
    for group in every_open(session, pull.repository_id):
        if not same and group.stale:  # It may be being resolved, from the old stack.
            pulls.mark_stale(group)
    for row in holding(session, pull):
        pulls.touch_above(session, row.pull)
        if not same:
            pulls.mark_stale(row.pull)


def mark_behind_stale(session: Session, ahead: PullRow) -> None:
    """Deliveries come in any order, so those that land this group may be known before it."""
    for group in every_open(session, ahead.repository_id):
        row = qualifications.latest(session, group.id, SERVICE)
        lands_it = group.stale or (row and ahead.pull.head in row.inputs.stack.own_commits)
        if lands_it and group is not ahead:
            pulls.mark_stale(group)
