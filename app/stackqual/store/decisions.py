"""Approvals and waivers."""

from sqlalchemy.orm import Session

from stackqual.domain.decisions import Waiver
from stackqual.store.tables import QualificationRow


def waivers(session: Session, row: QualificationRow) -> tuple[Waiver, ...]:
    return ()
