"""Signed-in browsers, and the operator's one-time links. Only hashes are stored."""

import secrets
from datetime import timedelta

from sqlalchemy import delete
from sqlalchemy.orm import Session

from stackqual.domain.roles import OPERATOR, Caller
from stackqual.services.context import Context
from stackqual.services.security.exposure import has_sign_in
from stackqual.services.security.tokens import hashed
from stackqual.store import audit
from stackqual.store.columns import now
from stackqual.store.tables.access import OperatorLinkRow, SessionRow

LASTS = timedelta(hours=12)
LINK_PATH = "/-/operator"


def sign_in(context: Context, login: str) -> str:
    """The secret for the cookie of someone whom GitHub has vouched for."""
    with context.database.write() as session:
        return _open(session, login, "GitHub")


def operator_link(context: Context, url: str) -> str:
    code = secrets.token_urlsafe(32)
    with context.database.write() as session:
        session.execute(delete(OperatorLinkRow).where(OperatorLinkRow.expires_at <= now()))
        session.add(OperatorLinkRow(sha256=hashed(code), expires_at=now() + LASTS))
    return f"{url.rstrip('/')}{LINK_PATH}?code={code}"


def sign_in_operator(context: Context, code: str) -> str | None:
    """Uses the link up."""
    link = OperatorLinkRow
    use = delete(link).where(link.sha256 == hashed(code), link.expires_at > now())
    with context.database.write() as session:
        used = session.scalar(use.returning(link.sha256))
        return _open(session, None, "one-time link") if used else None


def signed_in(context: Context, secret: str) -> Caller | None:
    with context.database.read() as session:
        row = session.get(SessionRow, hashed(secret))
    if row is None or row.expires_at <= now():
        return None
    return _caller(row.login) if row.login is None or has_sign_in(context.settings) else None


def sign_out(context: Context, secret: str) -> None:
    with context.database.write() as session:
        if row := session.get(SessionRow, hashed(secret)):
            session.delete(row)
            actor = _caller(row.login).actor
            audit.record_in(session, None, actor, "sign_out", actor)


def _open(session: Session, login: str | None, how: str) -> str:
    secret, actor = secrets.token_urlsafe(32), _caller(login).actor
    session.execute(delete(SessionRow).where(SessionRow.expires_at <= now()))
    session.add(SessionRow(sha256=hashed(secret), login=login, expires_at=now() + LASTS))
    audit.record_in(session, None, actor, "sign_in", actor, how)
    return secret


def _caller(login: str | None) -> Caller:
    return OPERATOR if login is None else Caller("person", login)
