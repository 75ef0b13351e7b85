"""What labs have reported."""

from collections.abc import Mapping

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.domain.attestations import Attestation, LabResult
from stackqual.domain.records import digest
from stackqual.store.tables import QualificationRow
from stackqual.store.tables.attestations import AttestationRow


def of_candidate(session: Session, row: QualificationRow) -> dict[str, tuple[Attestation, ...]]:
    if (candidate := row.inputs.stack.candidate) is None:
        return {}
    key = _candidate(candidate.commit, row.inputs.elsewhere)
    query = select(AttestationRow).filter_by(pull_id=row.pull_id, candidate=key)
    found: dict[str, tuple[Attestation, ...]] = {}
    for one in map(attestation_of, session.scalars(query.order_by(AttestationRow.id))):
        found[one.gate] = (*found.get(one.gate, ()), one)
    return found


def find(session: Session, pull_id: int, result: LabResult, by: str) -> Attestation | None:
    row = session.scalar(select(AttestationRow).filter_by(**_identity(pull_id, result, by)))
    return attestation_of(row) if row else None


def add(session: Session, pull_id: int, result: LabResult, by: str) -> Attestation:
    row = AttestationRow(**_identity(pull_id, result, by), result=result, by=by)
    session.add(row)
    session.flush()
    return attestation_of(row)


def attestation_of(row: AttestationRow) -> Attestation:
    return Attestation(**dict(row.result), id=row.id, by=row.by, created_at=row.at)


def _candidate(commit: str, elsewhere: Mapping[str, str]) -> str:
    """A push to a prerequisite in another repository leaves the commit as it is."""
    return digest(commit, {repo.lower(): tree for repo, tree in elsewhere.items()})


def _identity(pull_id: int, result: LabResult, by: str) -> dict[str, object]:
    candidate = _candidate(result.commit, result.elsewhere)
    return {"pull_id": pull_id, "candidate": candidate, "digest": digest(result, by)}
