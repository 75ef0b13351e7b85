"""What GitHub lets a person do in a repository."""

import re
from datetime import timedelta

from stackqual.domain.roles import Role
from stackqual.services.context import Context
from stackqual.store.columns import now
from stackqual.store.tables import RepositoryRow
from stackqual.store.tables.access import PermissionRow

KEPT_FOR = timedelta(minutes=1)
_LOGIN = re.compile(r"[\w-]{1,100}(\[bot\])?", re.ASCII)
_BY_PERMISSION = {"admin": Role.ADMIN, "write": Role.REVIEWER, "read": Role.VIEWER}


def role_of(
    context: Context, repository: RepositoryRow, login: str, *, fresh: bool = False
) -> Role | None:
    """None for no access, and with no credentials to ask with. It raises if GitHub is down."""
    if context.github is None or not _LOGIN.fullmatch(login):
        return None
    key = repository.id, login.lower()
    with context.database.read() as session:
        known = session.get(PermissionRow, key)
    if known and not fresh and now() - known.asked_at < KEPT_FOR:
        return Role(known.role) if known.role else None
    asked_at = now()
    answer = context.github.find(repository.name, f"collaborators/{login}/permission") or {}
    role = _BY_PERMISSION.get(answer.get("permission", ""))
    if role is Role.REVIEWER and answer.get("role_name") == "maintain":  # It counts as "write".
        role = Role.MAINTAINER
    with context.database.write() as session:
        session.merge(
            PermissionRow(repository_id=key[0], login=key[1], role=role, asked_at=asked_at)
        )
    return role


def can_write(
    context: Context, repository: RepositoryRow, login: str, *, fresh: bool = False
) -> bool:
    role = role_of(context, repository, login, fresh=fresh)
    return role is not None and role.includes(Role.REVIEWER)
