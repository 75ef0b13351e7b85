"""The schema. Each change to it needs a migration."""

from stackqual.store.tables import access, intake, outbox
from stackqual.store.tables.core import (
    Base,
    CommentRow,
    DeliveryRow,
    FaultRow,
    ItemRow,
    JobRow,
    LinkRow,
    ObservationRow,
    PullRow,
    QualificationRow,
    RepositoryRow,
    RevisionRow,
    TargetRow,
    VerdictRow,
    WantRow,
)

__all__ = [
    "Base",
    "CommentRow",
    "DeliveryRow",
    "FaultRow",
    "ItemRow",
    "JobRow",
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
    "intake",
    "outbox",
]
