"""Integration references, and the pulls that are snapshots."""

from sqlalchemy.orm import Session

from stackqual.store.tables import QualificationRow


def snapshots(session: Session, row: QualificationRow) -> tuple[str, ...]:
    return ()
