"""Bearer tokens. Only their hashes are stored."""

import hashlib
import secrets
from dataclasses import dataclass

from sqlalchemy import select

from stackqual.domain.errors import StackqualError
from stackqual.domain.roles import Role
from stackqual.services.context import Context
from stackqual.store.tables.access import TokenRow


@dataclass(frozen=True)
class Holder:
    name: str
    role: Role


def create_token(context: Context, name: str, role: Role) -> str:
    if not name.strip() or not name.isprintable():
        raise StackqualError("A token needs a printable name, such as ci.")
    token = f"sq_{secrets.token_urlsafe(32)}"
    with context.database.write() as session:
        if session.scalar(select(TokenRow).where(TokenRow.name == name)):
            raise StackqualError(f"A token named {name!r} exists already; choose another name.")
        session.add(TokenRow(name=name, role=role, sha256=_hashed(token)))
    return token


def holder_of(context: Context, token: str) -> Holder | None:
    with context.database.read() as session:
        row = session.scalar(select(TokenRow).where(TokenRow.sha256 == _hashed(token)))
        return Holder(row.name, Role(row.role)) if row else None


def _hashed(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
