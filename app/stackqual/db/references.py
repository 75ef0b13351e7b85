"""Queries on frozen references, and the form in which their item results are stored."""

import json
import zlib

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.core.references import ItemResult, ItemResults, is_reference_name
from stackqual.db.tables import ReferenceResultsRow, ReferenceRow


def find_reference(session: Session, repository_id: int, name: str) -> ReferenceRow | None:
    query = select(ReferenceRow).filter_by(repository_id=repository_id, key=name.lower())
    return session.scalar(query) if is_reference_name(name) else None


def pack_item_results(results: ItemResults) -> bytes:
    """A gate's item results as compressed JSON."""
    return zlib.compress(json.dumps([(*at, *result) for at, result in results.items()]).encode(), 1)


def frozen_results(session: Session, reference_id: int, gate: str) -> ItemResults | None:
    """The item results that a reference has stored for a gate."""
    if (row := session.get(ReferenceResultsRow, (reference_id, gate))) is None:
        return None
    return {
        (path, tuple(map(tuple, cell))): ItemResult(*result)
        for path, cell, *result in json.loads(zlib.decompress(row.sheet))
    }
