"""Which own change each revision of a pull had."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.domain.stack import Stack
from stackqual.store.tables.decisions import OwnChangeRow


def record(session: Session, pull_id: int, stack: Stack) -> None:
    if stack.change is None or stack.baseline is None or stack.candidate is None:
        return
    known = at_head(session, pull_id, stack.head)
    if not known or known[-1].change != stack.change:
        session.add(
            OwnChangeRow(
                pull_id=pull_id,
                head=stack.head,
                change=stack.change,
                target=stack.target,
                baseline=stack.baseline.commit,
                candidate=stack.candidate.commit,
                files=len(stack.changes),
            )
        )


def at_head(session: Session, pull_id: int, head: str) -> list[OwnChangeRow]:
    """Oldest first."""
    query = select(OwnChangeRow).filter_by(pull_id=pull_id, head=head)
    return list(session.scalars(query.order_by(OwnChangeRow.id)))


def distinct(session: Session, pull_id: int) -> list[OwnChangeRow]:
    """Each change as it was last seen, newest first."""
    query = select(OwnChangeRow).filter_by(pull_id=pull_id).order_by(OwnChangeRow.id.desc())
    found: dict[str, OwnChangeRow] = {}
    for row in session.scalars(query):
        found.setdefault(row.change, row)
    return list(found.values())
