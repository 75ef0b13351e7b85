"""Findings, their histories, and the remarks on GitHub that they are imported from."""

from datetime import datetime

from sqlalchemy import BigInteger, ForeignKey, Text, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from stackqual.domain.findings import Origin, Repair, Severity, Statement, Step
from stackqual.domain.remarks import Kind, Remark
from stackqual.store.columns import Json, now
from stackqual.store.tables.base import Base


class FindingRow(Base):
    __tablename__ = "findings"
    __table_args__ = (UniqueConstraint("pull_id", "number"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    pull_id: Mapped[int] = mapped_column(ForeignKey("pulls.id"))
    number: Mapped[int]
    severity: Mapped[Severity | None] = mapped_column(Text)
    """Null for a thread from GitHub that names none."""
    state: Mapped[str]
    statement: Mapped[Statement] = mapped_column(Json(Statement))
    repair: Mapped[Repair | None] = mapped_column(Json(Repair))
    origin: Mapped[Origin] = mapped_column(Text)
    source: Mapped[int | None] = mapped_column(BigInteger)
    """GitHub's id of the comment or review."""
    raised_at: Mapped[datetime] = mapped_column(default=now)


class StepRow(Base):
    """Append-only, but for a reply on GitHub, which follows its edits."""

    __tablename__ = "finding_steps"
    __table_args__ = (UniqueConstraint("finding_id", "key"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    finding_id: Mapped[int] = mapped_column(ForeignKey("findings.id"))
    key: Mapped[str | None]
    """What on GitHub it stands for, so that it is taken once."""
    action: Mapped[str]
    step: Mapped[Step] = mapped_column(Json(Step))
    at: Mapped[datetime] = mapped_column(default=now)


class RemarkRow(Base):
    """Kept by number, since it may be heard of before its pull. Edits add rows."""

    __tablename__ = "remarks"
    __table_args__ = (UniqueConstraint("repository_id", "number", "kind", "source", "digest"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    repository_id: Mapped[int] = mapped_column(ForeignKey("repositories.id"))
    number: Mapped[int]
    kind: Mapped[Kind] = mapped_column(Text)
    source: Mapped[int] = mapped_column(BigInteger)
    digest: Mapped[str]
    remark: Mapped[Remark] = mapped_column(Json(Remark))
    at: Mapped[datetime]
    """When it was first written so, by GitHub's clock."""
    heard_at: Mapped[datetime] = mapped_column(default=now)
    counts: Mapped[bool | None]
    """Whether its author has write access. Null until GitHub has said."""
    tries: Mapped[int] = mapped_column(default=0)
    due_at: Mapped[datetime | None] = mapped_column(index=True)
