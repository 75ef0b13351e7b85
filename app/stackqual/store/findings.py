"""Findings and their replies."""

from sqlalchemy.orm import Session

from stackqual.domain.reviewed import BlockingFinding
from stackqual.store.tables import QualificationRow


def blocking(session: Session, row: QualificationRow) -> tuple[BlockingFinding, ...]:
    return ()
