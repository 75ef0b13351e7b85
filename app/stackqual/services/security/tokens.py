"""Bearer tokens. Only their hashes are stored."""

import hashlib
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal

from sqlalchemy import bindparam, delete, select, update
from sqlalchemy.orm import Session

from stackqual.domain.errors import NotFoundError, StackqualError
from stackqual.domain.roles import OPERATOR, Caller, Role
from stackqual.domain.wording import suggestion
from stackqual.services.context import Context
from stackqual.store import audit, repositories
from stackqual.store.columns import now
from stackqual.store.statements import read_one
from stackqual.store.tables import RepositoryRow
from stackqual.store.tables.access import OperatorLinkRow, PermissionRow, SessionRow, TokenRow

_LONGEST_NAME = 100
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_HOLDER = select(
    TokenRow.name, TokenRow.role, TokenRow.repository_id, TokenRow.gates, TokenRow.expires_at
).where(TokenRow.sha256 == bindparam("sha256"), TokenRow.suspended_at.is_(None))


@dataclass(frozen=True)
class Token:
    name: str
    role: str
    repo: str | None
    gates: list[str] | None
    created_at: datetime
    expires_at: datetime | None
    suspended_at: datetime | None

    @property
    def state(self) -> Literal["active", "expired", "suspended"]:
        if _is_past(self.expires_at):
            return "expired"
        return "suspended" if self.suspended_at else "active"


def expiry(text: str) -> datetime:
    """A time from now, as in 90d; or a date or a time, which is in UTC unless it has a zone."""
    try:
        if span := re.fullmatch(r"([0-9]+) ?([smhdw])", text.strip()):
            moment = now() + timedelta(**{_UNITS[span[2]]: int(span[1])})
        else:
            moment = datetime.fromisoformat(text.strip())
            moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise StackqualError(
            f"--expires cannot be {text!r}; write a time from now, as in 12h or 90d, or a date, "
            "as in 2030-01-31."
        ) from None
    if _is_past(moment):
        raise StackqualError(f"--expires names {moment:%Y-%m-%d %H:%M} UTC, which has passed.")
    return moment


def create_token(
    context: Context,
    name: str,
    role: Role,
    repo: str | None = None,
    gates: Sequence[str] = (),
    expires_at: datetime | None = None,
) -> str:
    """With gates, it is a lab's."""
    if not name.strip() or not name.isprintable():
        raise StackqualError("A token needs a printable name, such as ci.")
    if len(name) > _LONGEST_NAME:
        raise StackqualError(f"A token's name has at most {_LONGEST_NAME} characters.")
    if gates := sorted(set(gates)):
        _check_lab(role, repo, gates)
    token = f"sq_{secrets.token_urlsafe(32)}"
    with context.database.write() as session:
        if session.scalar(select(TokenRow).where(TokenRow.name == name)):
            raise StackqualError(
                f"A token named {name!r} exists already; revoke it, or choose another name."
            )
        scope = None if repo is None else repositories.registered(session, repo).id
        row = TokenRow(name=name, role=role, sha256=hashed(token), repository_id=scope)
        row.gates, row.expires_at = list(gates) or None, expires_at
        session.add(row)
        detail = f"{role}, posting for {', '.join(gates)}" if gates else role
        detail += f", until {expires_at:%Y-%m-%d %H:%M} UTC" if expires_at else ""
        audit.record_in(session, repo, OPERATOR.actor, "create_token", name, detail)
    return token


def _check_lab(role: Role, repo: str | None, gates: Sequence[str]) -> None:
    if repo is None:
        raise StackqualError("A token with --gate needs --scope OWNER/NAME, whose gate that is.")
    if role is not Role.VIEWER:
        raise StackqualError("A token with --gate reads and posts results only; leave out --role.")
    for gate in gates:
        if not re.fullmatch(r"\w[\w.+-]{0,63}", gate):
            raise StackqualError(f"{gate!r} is no name of a gate; give --gate once for each.")


def revoke_token(context: Context, name: str) -> None:
    """The name is free again; the audit log keeps its history."""
    with context.database.write() as session:
        session.delete(row := _named(session, name))
        _audit(session, "revoke_token", row)


def suspend_all(session: Session) -> None:
    """After a restore: any of these may have been revoked, used up or signed out since."""
    session.execute(update(TokenRow).values(suspended_at=now()))
    for table in (SessionRow, OperatorLinkRow, PermissionRow):
        session.execute(delete(table))


def resume_tokens(context: Context, names: Sequence[str]) -> None:
    with context.database.write() as session:
        for row in [_named(session, name) for name in names]:
            if _is_past(row.expires_at):
                raise StackqualError(f"{row.name} has expired; revoke it, and create it anew.")
            if row.suspended_at:
                row.suspended_at = None
                _audit(session, "resume_token", row)


def _named(session: Session, name: str) -> TokenRow:
    rows = {row.name: row for row in session.scalars(select(TokenRow))}
    if name not in rows:
        raise NotFoundError(f"There is no token named {name!r}. {suggestion(name, rows)}")
    return rows[name]


def _audit(session: Session, action: str, row: TokenRow) -> None:
    repo = session.scalar(select(RepositoryRow.name).filter_by(id=row.repository_id))
    audit.record_in(session, repo, OPERATOR.actor, action, row.name, row.role)


def _is_past(moment: datetime | None) -> bool:
    return moment is not None and moment <= now()


def list_tokens(context: Context) -> list[Token]:
    times = TokenRow.created_at, TokenRow.expires_at, TokenRow.suspended_at
    query = select(TokenRow.name, TokenRow.role, RepositoryRow.name, TokenRow.gates, *times)
    query = query.outerjoin_from(TokenRow, RepositoryRow).order_by(TokenRow.name)
    with context.database.read() as session:
        return [Token(*row) for row in session.execute(query)]


def holder_of(context: Context, token: str) -> Caller | None:
    row = read_one(context.database, _HOLDER, {"sha256": hashed(token)})
    if row is None or _is_past(row.expires_at):
        return None
    return Caller("token", row.name, Role(row.role), row.repository_id, tuple(row.gates or ()))


def repo_of(context: Context, holder: Caller) -> str | None:
    """The repository that the token is limited to, if any."""
    with context.database.read() as session:
        return session.scalar(select(RepositoryRow.name).filter_by(id=holder.scope))


def hashed(secret: str) -> str:
    """A fast hash will do, since every secret here is 256 random bits."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
