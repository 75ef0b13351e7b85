"""Which merge groups hold a pull, and which pulls a group holds."""

from sqlalchemy.orm import Session

from stackqual.domain.pulls import split_name
from stackqual.store import pulls, qualifications
from stackqual.store.qualifications import SERVICE
from stackqual.store.tables import PullRow, QualificationRow


def every_open(session: Session, repository_id: int) -> list[PullRow]:
    return pulls.every(session, repository_id, PullRow.key.startswith("@"), PullRow.state == "open")


def holding(session: Session, pull: PullRow) -> list[QualificationRow]:
    groups = every_open(session, pull.repository_id)
    judged = (qualifications.latest(session, group.id, SERVICE) for group in groups)
    return [row for row in judged if row and pull.pull.name in row.inputs.stack.members]


def members(session: Session, row: QualificationRow) -> list[QualificationRow]:
    """The newest qualification of each of its pulls that is still open."""
    if not (keys := [split_name(name)[1] for name in row.inputs.stack.members]):
        return []
    held = PullRow.key.in_(keys), PullRow.state == "open"
    rows = pulls.every(session, row.pull.repository_id, *held)
    return list(filter(None, (qualifications.latest(session, pull.id, SERVICE) for pull in rows)))
