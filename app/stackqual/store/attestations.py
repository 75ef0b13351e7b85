"""What labs have reported."""

from sqlalchemy.orm import Session

from stackqual.domain.attestations import Attestation
from stackqual.store.tables import QualificationRow


def of_candidate(session: Session, row: QualificationRow) -> dict[str, tuple[Attestation, ...]]:
    return {}
