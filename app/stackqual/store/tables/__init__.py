"""The schema. Each change to it needs a migration."""

from stackqual.store.tables import (
    access,
    attestations,
    decisions,
    findings,
    outbox,
    references,
    upkeep,
    workers,
)
from stackqual.store.tables.base import Base
from stackqual.store.tables.intake import CommentRow, DeliveryRow
from stackqual.store.tables.pulls import LinkRow, PullRow, RepositoryRow, RevisionRow, TargetRow
from stackqual.store.tables.qualifications import (
    ItemRow,
    ObservationRow,
    QualificationRow,
    VerdictRow,
)
from stackqual.store.tables.queue import FaultRow, JobRow, LeaseRow, WantRow

__all__ = [
    "Base",
    "CommentRow",
    "DeliveryRow",
    "FaultRow",
    "ItemRow",
    "JobRow",
    "LeaseRow",
    "LinkRow",
    "ObservationRow",
    "PullRow",
    "QualificationRow",
    "RepositoryRow",
    "RevisionRow",
    "TargetRow",
    "VerdictRow",
    "WantRow",
    "access",
    "attestations",
    "decisions",
    "findings",
    "outbox",
    "references",
    "upkeep",
    "workers",
]
