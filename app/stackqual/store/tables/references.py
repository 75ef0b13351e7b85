"""Integration references, and the pulls that are snapshots."""

from datetime import datetime

from sqlalchemy import ForeignKey, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from stackqual.domain.document import Qualification
from stackqual.store.columns import Json, now
from stackqual.store.tables.base import Base


class ReferenceRow(Base):
    """Never updated. It holds copies, since a qualification is judged again at each review."""

    __tablename__ = "integration_references"
    __table_args__ = (UniqueConstraint("repository_id", "key"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    repository_id: Mapped[int] = mapped_column(ForeignKey("repositories.id"))
    key: Mapped[str]
    """The name in lower case."""
    name: Mapped[str]
    note: Mapped[str]
    document: Mapped[Qualification] = mapped_column(Json(Qualification))
    by: Mapped[str]
    at: Mapped[datetime] = mapped_column(default=now)


class ReferenceSheetRow(Base):
    __tablename__ = "reference_sheets"

    reference_id: Mapped[int] = mapped_column(
        ForeignKey("integration_references.id"), primary_key=True
    )
    gate: Mapped[str] = mapped_column(primary_key=True)
    sheet: Mapped[bytes]
    """Every item's result, as compressed JSON."""


class SnapshotRow(Base):
    __tablename__ = "snapshots"

    pull_id: Mapped[int] = mapped_column(ForeignKey("pulls.id"), primary_key=True)
    reason: Mapped[str]
    by: Mapped[str]
    at: Mapped[datetime] = mapped_column(default=now)
