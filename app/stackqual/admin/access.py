"""Who is calling, and what they may read and do.

A caller is identified by a bearer token, or by a browser session that began with GitHub's sign-in
or the operator's one-time link. Only hashes of these secrets are stored. A repository that is
hidden from a caller gives the same answers as one that does not exist.
"""

import hashlib
import logging
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal

from sqlalchemy import bindparam, delete, select, update
from sqlalchemy.orm import Session

from stackqual.admin.exposure import has_sign_in
from stackqual.context import Context
from stackqual.core.errors import MachineFaultError, NotFoundError, StackqualError
from stackqual.core.roles import OPERATOR, Caller, Role
from stackqual.core.text import suggestion
from stackqual.db import audit, repositories
from stackqual.db.columns import now
from stackqual.db.database import read_one
from stackqual.db.lookup import find_repository
from stackqual.db.tables import (
    OperatorLinkRow,
    PermissionRow,
    PullRow,
    QualificationRow,
    RepositoryRow,
    SessionRow,
    TokenRow,
)
from stackqual.github.context import ServiceContext, role_of

log = logging.getLogger(__name__)
SESSION_LIFETIME = timedelta(hours=12)
"""How long a session or an operator's link is valid."""
LINK_PATH = "/-/operator"
_LONGEST_NAME = 100
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_ACTIVE_TOKEN = select(
    TokenRow.name, TokenRow.role, TokenRow.repository_id, TokenRow.gates, TokenRow.expires_at
).where(TokenRow.sha256 == bindparam("sha256"), TokenRow.suspended_at.is_(None))


class Access:
    """The permissions of one caller, for the length of one request."""

    def __init__(self, context: ServiceContext, caller: Caller) -> None:
        self.context, self.caller = context, caller
        self._github_is_down = False

    def role_in(self, repository: RepositoryRow, *, fresh: bool = False) -> Role | None:
        """Returns the caller's role, if any. Raises if GitHub must be asked and is down."""
        caller = self.caller
        if caller.kind != "person":
            return caller.role if caller.scope in (None, repository.id) else None
        if repository.local:  # Its name was given to `check`, and proves nothing.
            return None
        return role_of(self.context, repository, caller.name, fresh=fresh)

    def has(self, role: Role, repository: RepositoryRow) -> bool:
        """Whether the caller has at least this role.

        This is False while GitHub is down, because an error would reveal that the repository
        exists.
        """
        if self._github_is_down:
            return False
        try:
            actual = self.role_in(repository)
        except MachineFaultError as error:
            log.warning("%s is treated as having no access: %s", self.caller.name, error)
            self._github_is_down = True
            return False
        return actual is not None and actual.includes(role)

    def can_read(self, repository: RepositoryRow) -> bool:
        if repository.local:  # A local clone, or any branch of it, may be private.
            return self.caller.runs_the_service
        return not repository.private or self.has(Role.VIEWER, repository)

    def readable(self, name: str | None = None) -> list[int]:
        """Returns the ids of the repositories that the caller can read, optionally by name."""
        query = select(RepositoryRow)
        with self.context.database.read() as session:
            rows = session.scalars(query.filter_by(key=name.lower()) if name else query).all()
        ids = [row.id for row in rows if self.can_read(row)]
        if name and not ids:
            raise _unknown_repository(name)
        return ids

    def repository(self, name: str) -> RepositoryRow:
        """Returns the registered repository of that name, or else one that ``check`` stored."""
        with self.context.database.read() as session:
            row = find_repository(session, name)
        if not self.can_read(row):
            raise _unknown_repository(name)
        return row

    def fetchable(self, name: str) -> RepositoryRow:
        """Returns a registered repository if the caller may fetch it, as a reader or a worker."""
        with self.context.database.read() as session:
            row = repositories.find(session, name)
        if row is None or not (self.works_for(row) or self.can_read(row)):
            raise _unknown_repository(name)
        return row

    def works_for(self, repository: RepositoryRow) -> bool:
        return self.caller.role is Role.WORKER and self.has(Role.WORKER, repository)

    def repository_of(self, qualification: int) -> RepositoryRow:
        """Returns a qualification's repository, if the caller may read the qualification.

        Its logs can contain code from prerequisites in other repositories. If one of those is no
        longer shared, the caller must be able to read that repository too.
        """
        query = select(RepositoryRow, QualificationRow.inputs).select_from(QualificationRow)
        query = query.join(PullRow).join(RepositoryRow).where(QualificationRow.id == qualification)
        with self.context.database.read() as session:
            row, inputs = session.execute(query).first() or (None, None)
            hidden = repositories.hidden(session, row, inputs.elsewhere) if row and inputs else []
        if row is None or not all(map(self.can_read, (row, *hidden))):
            raise NotFoundError(f"There is no qualification {qualification}.")
        return row


@dataclass(frozen=True)
class Token:
    """A token as it is listed, without its secret."""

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


def sign_in(context: Context, login: str) -> str:
    """Opens a session for a person whom GitHub has identified. Returns the cookie's secret."""
    with context.database.write() as session:
        return _open_session(session, login, "GitHub")


def operator_link(context: Context, url: str) -> str:
    """Returns a link that signs one browser in as the operator."""
    code = secrets.token_urlsafe(32)
    with context.database.write() as session:
        session.execute(delete(OperatorLinkRow).where(OperatorLinkRow.expires_at <= now()))
        session.add(OperatorLinkRow(sha256=_hashed(code), expires_at=now() + SESSION_LIFETIME))
    return f"{url.rstrip('/')}{LINK_PATH}?code={code}"


def sign_in_operator(context: Context, code: str) -> str | None:
    """Uses up an operator's link. Returns the cookie's secret, or None if the link is invalid."""
    link = OperatorLinkRow
    use = delete(link).where(link.sha256 == _hashed(code), link.expires_at > now())
    with context.database.write() as session:
        used = session.scalar(use.returning(link.sha256))
        return _open_session(session, None, "one-time link") if used else None


def signed_in(context: Context, secret: str) -> Caller | None:
    """Returns the caller that a cookie's secret belongs to, if the session is still valid."""
    with context.database.read() as session:
        row = session.get(SessionRow, _hashed(secret))
    if row is None or row.expires_at <= now():
        return None
    return _caller(row.login) if row.login is None or has_sign_in(context.settings) else None


def sign_out(context: Context, secret: str) -> None:
    with context.database.write() as session:
        if row := session.get(SessionRow, _hashed(secret)):
            session.delete(row)
            actor = _caller(row.login).actor
            audit.record_in(session, None, actor, "sign_out", actor)


def parse_expiry(text: str) -> datetime:
    """Parses ``--expires``: a span such as 90d, or a date or time, which is in UTC by default."""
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
    """Creates a token and returns its secret. With ``gates``, a lab can post results for them."""
    if not name.strip() or not name.isprintable():
        raise StackqualError("A token needs a printable name, such as ci.")
    if len(name) > _LONGEST_NAME:
        raise StackqualError(f"A token's name has at most {_LONGEST_NAME} characters.")
    if gates := sorted(set(gates)):
        _check_lab_token(role, repo, gates)
    token = f"sq_{secrets.token_urlsafe(32)}"
    with context.database.write() as session:
        if session.scalar(select(TokenRow).where(TokenRow.name == name)):
            raise StackqualError(
                f"A token named {name!r} exists already; revoke it, or choose another name."
            )
        scope = None if repo is None else repositories.registered(session, repo).id
        row = TokenRow(name=name, role=role, sha256=_hashed(token), repository_id=scope)
        row.gates, row.expires_at = list(gates) or None, expires_at
        session.add(row)
        detail = f"{role}, posting for {', '.join(gates)}" if gates else role
        detail += f", until {expires_at:%Y-%m-%d %H:%M} UTC" if expires_at else ""
        audit.record_in(session, repo, OPERATOR.actor, "create_token", name, detail)
    return token


def revoke_token(context: Context, name: str) -> None:
    """Deletes a token, which frees its name. The audit log keeps its history."""
    with context.database.write() as session:
        session.delete(row := _find_token(session, name))
        _audit(session, "revoke_token", row)


def suspend_all(session: Session) -> None:
    """Suspends every token, and deletes all sessions, operator's links and cached roles.

    A restore calls this, because any of them may have been revoked since the backup was made.
    """
    session.execute(update(TokenRow).values(suspended_at=now()))
    for table in (SessionRow, OperatorLinkRow, PermissionRow):
        session.execute(delete(table))


def resume_tokens(context: Context, names: Sequence[str]) -> None:
    with context.database.write() as session:
        for row in [_find_token(session, name) for name in names]:
            if _is_past(row.expires_at):
                raise StackqualError(f"{row.name} has expired; revoke it, and create it again.")
            if row.suspended_at:
                row.suspended_at = None
                _audit(session, "resume_token", row)


def list_tokens(context: Context) -> list[Token]:
    times = TokenRow.created_at, TokenRow.expires_at, TokenRow.suspended_at
    query = select(TokenRow.name, TokenRow.role, RepositoryRow.name, TokenRow.gates, *times)
    query = query.outerjoin_from(TokenRow, RepositoryRow).order_by(TokenRow.name)
    with context.database.read() as session:
        return [Token(*row) for row in session.execute(query)]


def holder_of(context: Context, token: str) -> Caller | None:
    """Returns the caller that a token belongs to, if the token is active."""
    row = read_one(context.database, _ACTIVE_TOKEN, {"sha256": _hashed(token)})
    if row is None or _is_past(row.expires_at):
        return None
    return Caller("token", row.name, Role(row.role), row.repository_id, tuple(row.gates or ()))


def repo_of(context: Context, holder: Caller) -> str | None:
    """Returns the name of the repository that a token is limited to, if any."""
    with context.database.read() as session:
        return session.scalar(select(RepositoryRow.name).filter_by(id=holder.scope))


def _unknown_repository(name: str) -> NotFoundError:
    return NotFoundError(f"{name} is not registered; add it with `stackqual repo add`.")


def _open_session(session: Session, login: str | None, how: str) -> str:
    secret, actor = secrets.token_urlsafe(32), _caller(login).actor
    session.execute(delete(SessionRow).where(SessionRow.expires_at <= now()))
    session.add(
        SessionRow(sha256=_hashed(secret), login=login, expires_at=now() + SESSION_LIFETIME)
    )
    audit.record_in(session, None, actor, "sign_in", actor, how)
    return secret


def _caller(login: str | None) -> Caller:
    return OPERATOR if login is None else Caller("person", login)


def _check_lab_token(role: Role, repo: str | None, gates: Sequence[str]) -> None:
    if repo is None:
        raise StackqualError("A token with --gate needs --scope OWNER/NAME to name the repository.")
    if role is not Role.VIEWER:
        raise StackqualError("A token with --gate reads and posts results only; leave out --role.")
    for gate in gates:
        if not re.fullmatch(r"\w[\w.+-]{0,63}", gate):
            raise StackqualError(
                f"{gate!r} is not a valid gate name; give --gate once for each gate."
            )


def _find_token(session: Session, name: str) -> TokenRow:
    rows = {row.name: row for row in session.scalars(select(TokenRow))}
    if name not in rows:
        raise NotFoundError(f"There is no token named {name!r}. {suggestion(name, rows)}")
    return rows[name]


def _audit(session: Session, action: str, row: TokenRow) -> None:
    repo = session.scalar(select(RepositoryRow.name).filter_by(id=row.repository_id))
    audit.record_in(session, repo, OPERATOR.actor, action, row.name, row.role)


def _is_past(moment: datetime | None) -> bool:
    return moment is not None and moment <= now()


def _hashed(secret: str) -> str:
    """A fast hash is enough, because every secret here is 256 random bits."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
