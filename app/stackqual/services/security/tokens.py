"""Bearer tokens. Only their hashes are stored."""

import hashlib
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import bindparam, select

from stackqual.domain.errors import NotFoundError, StackqualError
from stackqual.domain.roles import OPERATOR, Caller, Role
from stackqual.domain.wording import suggestion
from stackqual.services.context import Context
from stackqual.store import audit, repositories
from stackqual.store.statements import read_one
from stackqual.store.tables import RepositoryRow
from stackqual.store.tables.access import TokenRow

_LONGEST_NAME = 100
_HOLDER = select(TokenRow.name, TokenRow.role, TokenRow.repository_id, TokenRow.gates).where(
    TokenRow.sha256 == bindparam("sha256")
)


@dataclass(frozen=True)
class Token:
    name: str
    role: str
    repo: str | None
    gates: list[str] | None
    created_at: datetime


def create_token(
    context: Context, name: str, role: Role, repo: str | None = None, gates: Sequence[str] = ()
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
            raise StackqualError(f"A token named {name!r} exists already; choose another name.")
        scope = None if repo is None else repositories.registered(session, repo).id
        row = TokenRow(name=name, role=role, sha256=hashed(token), repository_id=scope)
        row.gates = list(gates) or None
        session.add(row)
        detail = f"{role}, posting for {', '.join(gates)}" if gates else role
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
        rows = {row.name: row for row in session.scalars(select(TokenRow))}
        if (row := rows.get(name)) is None:
            raise NotFoundError(f"There is no token named {name!r}. {suggestion(name, rows)}")
        repo = session.scalar(select(RepositoryRow.name).filter_by(id=row.repository_id))
        session.delete(row)
        audit.record_in(session, repo, OPERATOR.actor, "revoke_token", name, row.role)


def list_tokens(context: Context) -> list[Token]:
    query = select(
        TokenRow.name, TokenRow.role, RepositoryRow.name, TokenRow.gates, TokenRow.created_at
    )
    query = query.outerjoin_from(TokenRow, RepositoryRow).order_by(TokenRow.name)
    with context.database.read() as session:
        return [Token(*row) for row in session.execute(query)]


def holder_of(context: Context, token: str) -> Caller | None:
    row = read_one(context.database, _HOLDER, {"sha256": hashed(token)})
    if row is None:
        return None
    return Caller("token", row.name, Role(row.role), row.repository_id, tuple(row.gates or ()))


def repo_of(context: Context, holder: Caller) -> str | None:
    """The repository that the token is limited to, if any."""
    with context.database.read() as session:
        return session.scalar(select(RepositoryRow.name).filter_by(id=holder.scope))


def hashed(secret: str) -> str:
    """A fast hash will do, since every secret here is 256 random bits."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
