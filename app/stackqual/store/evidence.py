"""Observations: written by workers, read by ``plan`` and ``judge``."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from pydantic import TypeAdapter
from sqlalchemy import insert, select
from sqlalchemy.orm import Session

from stackqual.domain.corpora import LISTING, Item
from stackqual.domain.observations import Attempts, Observation
from stackqual.store.blobs import BlobStore
from stackqual.store.tables import ObservationRow

_OBSERVATION = TypeAdapter(Observation)
Result = tuple[str, int, Observation]
"""A task's key, the attempt's number, and what it showed."""


def observations(
    session: Session, recipe: str, among: Collection[str] = ()
) -> dict[str, dict[int, Observation]]:
    """Of every task, or at least of those named."""
    row = ObservationRow
    query = select(row.item, row.attempt, row.observation).where(row.recipe == recipe)
    if among:
        query = query.where(row.item.between(min(among), max(among)))
    found: dict[str, dict[int, Observation]] = defaultdict(dict)
    for item, attempt, content in session.execute(query):
        found[item][attempt] = _OBSERVATION.validate_json(content)
    return dict(found)


def append(session: Session, recipe: str, results: Sequence[Result]) -> None:
    """Add the results. One whose number was taken meanwhile gets the next: none is dropped."""
    if not results:
        return
    row = ObservationRow
    query = select(row.item, row.attempt).where(row.recipe == recipe)
    taken = set()
    for start in range(0, len(results), 5000):
        keys = [key for key, _, _ in results[start : start + 5000]]
        taken |= {(item, n) for item, n in session.execute(query.where(row.item.in_(keys)))}
    rows = []
    for key, attempt, observation in results:
        while (key, attempt) in taken:
            attempt += 1
        taken.add((key, attempt))
        content = _OBSERVATION.dump_json(observation, exclude_defaults=True)
        rows.append({"recipe": recipe, "item": key, "attempt": attempt, "observation": content})
    session.execute(insert(row), rows)


class StoredEvidence:
    """Reads each recipe once, so that one transaction sees one state of it."""

    def __init__(self, session: Session, blobs: BlobStore) -> None:
        self._session = session
        self._blobs = blobs
        self._read: dict[str, Mapping[str, Attempts]] = {}

    def observations(self, recipe: str) -> Mapping[str, Attempts]:
        if recipe not in self._read:
            self._read[recipe] = observations(self._session, recipe)
        return self._read[recipe]

    def items(self, listing: str) -> Sequence[Item]:
        return _listing(self._blobs.path(listing))


@lru_cache(maxsize=4)
def _listing(path: Path) -> Sequence[Item]:
    return LISTING.validate_json(path.read_bytes())
