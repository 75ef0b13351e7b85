"""What labs have reported."""

from datetime import datetime

from sqlalchemy import ForeignKey, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from stackqual.domain.attestations import LabResult
from stackqual.store.columns import Json, now
from stackqual.store.tables.base import Base


class AttestationRow(Base):
    """Append-only."""

    __tablename__ = "attestations"
    __table_args__ = (UniqueConstraint("pull_id", "candidate", "digest"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    pull_id: Mapped[int] = mapped_column(ForeignKey("pulls.id"))
    candidate: Mapped[str]
    """Stands for the commit, together with any trees of other repositories."""
    digest: Mapped[str]
    """Of the result and its sender, so that a retry is known as one."""
    result: Mapped[LabResult] = mapped_column(Json(LabResult))
    by: Mapped[str]
    at: Mapped[datetime] = mapped_column(default=now)
