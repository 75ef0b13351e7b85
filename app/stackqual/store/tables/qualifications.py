"""Qualifications, their verdicts, and the observations that they are judged by."""

from datetime import datetime

from sqlalchemy import (
    JSON,
    ForeignKey,
)
from sqlalchemy.orm import Mapped, mapped_column, relationship

from stackqual.domain.facts import Inputs, Requests
from stackqual.domain.reports import ItemReport, Judgement
from stackqual.store.columns import Digest, Json, now
from stackqual.store.tables.base import Base
from stackqual.store.tables.pulls import PullRow


class QualificationRow(Base):
    __tablename__ = "qualifications"

    id: Mapped[int] = mapped_column(primary_key=True)
    pull_id: Mapped[int] = mapped_column(ForeignKey("pulls.id"), index=True)
    run: Mapped[str]
    """The ``check`` that opened it, or empty for the service. Each has its own workers."""
    inputs: Mapped[Inputs] = mapped_column(Json(Inputs))
    requests: Mapped[Requests] = mapped_column(Json(Requests))
    judgement: Mapped[Judgement] = mapped_column(Json(Judgement))
    head: Mapped[str]
    state: Mapped[str] = mapped_column(index=True)
    verdict: Mapped[str | None]
    trees: Mapped[list[str]] = mapped_column(JSON)
    """Whose builds are worth keeping while it runs."""
    dirty: Mapped[bool] = mapped_column(default=True, index=True)
    stands_at: Mapped[str | None]
    """A later commit of the target at which the policy asks for no requalification."""
    superseded: Mapped[bool] = mapped_column(default=False)
    created_at: Mapped[datetime] = mapped_column(default=now)

    pull: Mapped[PullRow] = relationship()


class VerdictRow(Base):
    """Append-only."""

    __tablename__ = "verdicts"

    id: Mapped[int] = mapped_column(primary_key=True)
    qualification_id: Mapped[int] = mapped_column(ForeignKey("qualifications.id"), index=True)
    judgement: Mapped[Judgement] = mapped_column(Json(Judgement))
    reached_at: Mapped[datetime] = mapped_column(default=now)


class ItemRow(Base):
    __tablename__ = "exceptional_items"

    qualification_id: Mapped[int] = mapped_column(ForeignKey("qualifications.id"), primary_key=True)
    gate: Mapped[str] = mapped_column(primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    transition: Mapped[str]
    folded_path: Mapped[str] = mapped_column(default="")
    """For searching. This and the next two repeat the report, so that SQL can filter."""
    cell: Mapped[str] = mapped_column(default="")
    signature_key: Mapped[str] = mapped_column(default="")
    report: Mapped[ItemReport] = mapped_column(Json(ItemReport))


class ObservationRow(Base):
    """Append-only, and clustered by recipe."""

    __tablename__ = "observations"
    __table_args__ = ({"sqlite_with_rowid": False},)

    recipe: Mapped[str] = mapped_column(Digest, primary_key=True)
    item: Mapped[str] = mapped_column(Digest, primary_key=True)
    attempt: Mapped[int] = mapped_column(primary_key=True)
    observation: Mapped[bytes]
    """As JSON."""
