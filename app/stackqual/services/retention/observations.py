"""Which observations of a recipe that nobody needs can go, and their removal."""

from collections.abc import Iterator

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from stackqual.domain.observations import Attempts, Status
from stackqual.store import evidence
from stackqual.store.database import Database
from stackqual.store.seen_items import SEEN
from stackqual.store.tables import ObservationRow


def recipes(database: Database) -> Iterator[str]:
    """One seek for each, however many items it has."""
    last = ""
    while True:
        query = select(ObservationRow.recipe).where(ObservationRow.recipe > last)
        with database.read() as session:
            found = session.scalar(query.order_by(ObservationRow.recipe).limit(1))
        if found is None:
            return
        yield (last := found)


def spare_items(session: Session, recipe: str) -> list[str]:
    known = evidence.observations(session, recipe)
    return sorted(item for item, attempts in known.items() if _is_spare(attempts))


def remove(session: Session, recipe: str, items: list[str]) -> int:
    """Those of them that are still spare. The transaction must be in turn."""
    known = evidence.observations(session, recipe, items)
    going = [item for item in items if _is_spare(known.get(item, {}))]
    row = ObservationRow
    session.execute(delete(row).where(row.recipe == recipe, row.item.in_(going)))
    return len(going)


def _is_spare(attempts: Attempts) -> bool:
    """A failure is kept, and so are both sides of a suspect, which have been run twice.

    The same inputs may be judged again one day, and a fresh run of a flaky item might pass.
    What a corpus has held is kept too, or the loss of its items would go unnoticed.
    """
    if list(attempts) != [1] or SEEN in attempts[1].blobs:
        return False
    return attempts[1].status in (Status.OK, Status.REFUSED)
