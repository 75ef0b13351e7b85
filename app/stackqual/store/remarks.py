"""The versions of GitHub's comments that make points, and who resolved which thread."""

from datetime import datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.domain.records import digest
from stackqual.domain.remarks import Kind, Remark
from stackqual.store.columns import now
from stackqual.store.tables.findings import RemarkRow

Key = tuple[int, int, int]
"""The repository's id, the pull's number and GitHub's id."""


def save(
    session: Session, key: Key, kind: Kind, remark: Remark, at: datetime, *, counts: bool | None
) -> None:
    """The result is the same in whatever order, and however often, the versions arrive."""
    said = (at, remark.resolved) if kind == "resolution" else remark.text
    where = {
        "repository_id": key[0],
        "number": key[1],
        "kind": kind,
        "source": key[2],
        "digest": digest(said),
    }
    if row := session.scalar(select(RemarkRow).filter_by(**where)):
        row.at = min(row.at, at)
    else:
        due_at = now() if counts is None else None
        session.add(RemarkRow(**where, remark=remark, at=at, counts=counts, due_at=due_at))


def on_pull(session: Session, repository_id: int, number: int) -> list[RemarkRow]:
    """Oldest first."""
    query = select(RemarkRow).filter_by(repository_id=repository_id, number=number)
    return list(session.scalars(query.order_by(RemarkRow.at, RemarkRow.digest)))
