"""Queries on repositories: which may read another's code, and the commits of their targets."""

from collections.abc import Iterable

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from stackqual.core.errors import NotFoundError
from stackqual.db.tables import RepositoryRow, TargetRow

_BY_KEY = select(RepositoryRow).filter_by(key=bindparam("key"), local=bindparam("local"))


def find(session: Session, name: str, *, local: bool = False) -> RepositoryRow | None:
    return session.scalar(_BY_KEY, {"key": name.lower(), "local": local})


def registered(session: Session, name: str) -> RepositoryRow:
    if row := find(session, name):
        return row
    raise NotFoundError(f"{name} is not registered; add it with `stackqual repo add`.")


def find_readable(
    session: Session, viewer: RepositoryRow | None, name: str
) -> RepositoryRow | None:
    """The repository with this name, or None if it does not exist or is hidden from ``viewer``."""
    row = find(session, name)
    return row if row and may_read(viewer, row) else None


def may_read(viewer: RepositoryRow | None, row: RepositoryRow) -> bool:
    """Whether the pulls of ``viewer`` may use the code of ``row``.

    A private repository's code must not reach the gates, and so the logs and checks, of a
    repository that other people may read. ``viewer`` is None for the operator's own ``check``.
    """
    if not row.private or viewer is None or viewer.local or viewer.key == row.key:
        return True
    return is_shared(row.key, viewer)


def is_shared(name: str, viewer: RepositoryRow) -> bool:
    """Whether the operator has let ``viewer`` read the private repository with this name."""
    return viewer.private and name.lower() in (viewer.may_read or ())


def is_sibling(name: str, viewer: RepositoryRow) -> bool:
    """Whether the viewer is private, and has the same owner."""
    return viewer.private and name.lower().partition("/")[0] == viewer.key.partition("/")[0]


def hidden(session: Session, viewer: RepositoryRow, names: Iterable[str]) -> list[RepositoryRow]:
    """Those of the named repositories that are hidden from ``viewer``."""
    rows = (find(session, name) for name in names)
    return [row for row in rows if row and not may_read(viewer, row)]


def save(
    session: Session,
    name: str,
    *,
    local: bool,
    url: str,
    default_branch: str,
    policy_path: str | None = None,
) -> RepositoryRow:
    row = find(session, name, local=local) or RepositoryRow(
        key=name.lower(), local=local, name=name
    )
    row.url, row.default_branch, row.policy_path = url, default_branch, policy_path
    session.add(row)
    session.flush()
    return row


def target(session: Session, repository_id: int, branch: str) -> TargetRow | None:
    return session.get(TargetRow, (repository_id, branch))


def note_push(row: TargetRow) -> None:
    row.pushes, row.retry_at = row.pushes + 1, None


def set_target(
    session: Session, repository_id: int, branch: str, commit: str, pushes: int = 0
) -> None:
    """Record a fetch of the target. ``pushes`` is the row's count when the fetch began."""
    if row := target(session, repository_id, branch):
        row.unweighed = row.unweighed or row.commit != commit
        row.commit, row.pushes = commit, max(0, row.pushes - pushes)
        row.tries, row.retry_at = 0, None
    else:
        session.add(
            TargetRow(repository_id=repository_id, branch=branch, commit=commit, unweighed=True)
        )
