"""Who may do what, and who did."""

from datetime import datetime

from sqlalchemy import JSON, ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from stackqual.store.columns import now
from stackqual.store.tables.base import Base


class TokenRow(Base):
    __tablename__ = "tokens"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    role: Mapped[str]
    sha256: Mapped[str] = mapped_column(unique=True)
    repository_id: Mapped[int | None] = mapped_column(ForeignKey("repositories.id"))
    """The only repository in which it has its role; null for all."""
    gates: Mapped[list[str] | None] = mapped_column(JSON(none_as_null=True))
    """The external gates whose results it may post."""
    created_at: Mapped[datetime] = mapped_column(default=now)
    expires_at: Mapped[datetime | None]
    suspended_at: Mapped[datetime | None]
    """When it came back from a backup, which cannot know whether it has been revoked since."""


class SessionRow(Base):
    """A signed-in browser."""

    __tablename__ = "sessions"

    sha256: Mapped[str] = mapped_column(primary_key=True)
    login: Mapped[str | None]
    """Null for the operator."""
    expires_at: Mapped[datetime] = mapped_column(index=True)


class OperatorLinkRow(Base):
    """A one-time link that has not been used."""

    __tablename__ = "operator_links"

    sha256: Mapped[str] = mapped_column(primary_key=True)
    expires_at: Mapped[datetime]


class PermissionRow(Base):
    """GitHub's last answer about a person and a repository."""

    __tablename__ = "permissions"

    repository_id: Mapped[int] = mapped_column(ForeignKey("repositories.id"), primary_key=True)
    login: Mapped[str] = mapped_column(primary_key=True)
    """In lower case."""
    role: Mapped[str | None]
    asked_at: Mapped[datetime]


class AuditRow(Base):
    """Append-only."""

    __tablename__ = "audit_log"

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[datetime] = mapped_column(default=now)
    actor: Mapped[str]
    action: Mapped[str]
    repo: Mapped[str | None] = mapped_column(index=True)
    """In lower case."""
    subject: Mapped[str]
    detail: Mapped[str]
