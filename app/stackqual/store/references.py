"""Integration references, and the pulls that are snapshots."""

import json
import zlib
from collections.abc import Mapping

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from stackqual.domain.references import ItemResult, Reference, Sheet, Snapshot, is_name
from stackqual.store import repositories
from stackqual.store.tables import PullRow, QualificationRow, RepositoryRow
from stackqual.store.tables.references import ReferenceRow, ReferenceSheetRow, SnapshotRow


def snapshots(session: Session, row: QualificationRow) -> tuple[str, ...]:
    """A mark in a repository that is hidden from this one stays hidden too."""
    stack = row.inputs.stack
    query = select(RepositoryRow, PullRow.key).select_from(SnapshotRow)
    marked = {
        repository.key + key
        for repository, key in session.execute(query.join(PullRow).join(RepositoryRow))
        if repositories.sees(row.pull.repository, repository)
    }
    below = (one.pull for one in stack.prerequisites if not one.merged)
    return tuple(name for name in (*below, *stack.members, stack.pull) if name.lower() in marked)


def marked_in(repository_id: int) -> Select[SnapshotRow]:
    return select(SnapshotRow).join(PullRow).filter_by(repository_id=repository_id, state="open")


def snapshot_of(session: Session, row: SnapshotRow) -> Snapshot:
    pull = session.get_one(PullRow, row.pull_id).pull
    return Snapshot(
        pull=pull.name, title=pull.title, reason=row.reason, by=row.by, created_at=row.at
    )


def find(session: Session, repository_id: int, name: str) -> ReferenceRow | None:
    query = select(ReferenceRow).filter_by(repository_id=repository_id, key=name.lower())
    return session.scalar(query) if is_name(name) else None


def add(
    session: Session, repository_id: int, reference: Reference, sheets: Mapping[str, bytes]
) -> None:
    row = ReferenceRow(
        name=reference.name,
        note=reference.reason,
        by=reference.by,
        at=reference.created_at,
        repository_id=repository_id,
        key=reference.name.lower(),
        document=reference.qualification,
    )
    session.add(row)
    session.flush()
    session.add_all(
        ReferenceSheetRow(reference_id=row.id, gate=gate, sheet=sheet)
        for gate, sheet in sheets.items()
    )


def reference_of(row: ReferenceRow) -> Reference:
    return Reference(
        name=row.name, reason=row.note, by=row.by, created_at=row.at, qualification=row.document
    )


def packed(sheet: Sheet) -> bytes:
    return zlib.compress(json.dumps([(*at, *result) for at, result in sheet.items()]).encode(), 1)


def sheet(session: Session, reference_id: int, gate: str) -> Sheet | None:
    if (row := session.get(ReferenceSheetRow, (reference_id, gate))) is None:
        return None
    return {
        (path, tuple(map(tuple, cell))): ItemResult(*result)
        for path, cell, *result in json.loads(zlib.decompress(row.sheet))
    }
