"""Repositories, and the last known commits of their targets."""

from collections.abc import Iterable

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.domain.errors import NotFoundError
from stackqual.store.tables import RepositoryRow, TargetRow


def find(session: Session, name: str, *, local: bool = False) -> RepositoryRow | None:
    row = RepositoryRow
    return session.scalar(select(row).where(row.key == name.lower(), row.local == local))


def seen_from(session: Session, viewer: RepositoryRow | None, name: str) -> RepositoryRow | None:
    row = find(session, name)
    return row if row and sees(viewer, row) else None


def sees(viewer: RepositoryRow | None, row: RepositoryRow) -> bool:
    """A private repository's code must not reach the gates, and so the logs and checks, of one
    that other people may read. ``viewer`` is None for the operator's own ``check``."""
    if not row.private or viewer is None or viewer.local or viewer.key == row.key:
        return True
    return is_shared(row.key, viewer)


def is_shared(name: str, viewer: RepositoryRow) -> bool:
    return viewer.private and name.lower() in (viewer.may_read or ())


def is_sibling(name: str, viewer: RepositoryRow) -> bool:
    """Whether the viewer is private, and has the same owner."""
    return viewer.private and name.lower().partition("/")[0] == viewer.key.partition("/")[0]


def hidden(session: Session, viewer: RepositoryRow, names: Iterable[str]) -> list[RepositoryRow]:
    """Those of these repositories that are closed to the viewer."""
    rows = (find(session, name) for name in names)
    return [row for row in rows if row and not sees(viewer, row)]


def registered(session: Session, name: str) -> RepositoryRow:
    if row := find(session, name):
        return row
    raise NotFoundError(f"{name} is not registered; add it with `stackqual repo add`.")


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
    """Record a fetch that began when ``pushes`` pushes had been heard of."""
    if row := target(session, repository_id, branch):
        row.unweighed = row.unweighed or row.commit != commit
        row.commit, row.pushes = commit, max(0, row.pushes - pushes)
        row.tries, row.retry_at = 0, None
    else:
        session.add(
            TargetRow(repository_id=repository_id, branch=branch, commit=commit, unweighed=True)
        )
