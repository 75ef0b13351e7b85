"""Finds the repository or pull that a request names, or raises an error that says why it cannot."""

from sqlalchemy.orm import Session

from stackqual.core.errors import NotFoundError, StackqualError
from stackqual.db import pulls, repositories
from stackqual.db.tables import PullRow, RepositoryRow


def find_repository(session: Session, repo: str) -> RepositoryRow:
    """The registered repository, or else what ``check`` has stored under that name."""
    row = repositories.find(session, repo) or repositories.find(session, repo, local=True)
    return row or repositories.registered(session, repo)


def find_pull(session: Session, repo: str, number: int) -> PullRow:
    repository = find_repository(session, repo)
    if row := pulls.find(session, repository.id, f"#{number}"):
        return row
    raise NotFoundError(f"{repository.name} has no pull {number} that stackqual knows of.")


def find_open_pull(session: Session, repo: str, number: int) -> PullRow:
    """The pull for a request that changes it. It must be open, in a registered repository."""
    repositories.registered(session, repo)
    row = find_pull(session, repo, number)
    if row.state != "open":
        raise StackqualError(f"{row.pull.name} is {row.state}, so it accepts no more requests.")
    return row


def lock_open_pull(session: Session, repo: str, number: int) -> PullRow:
    pull = find_open_pull(session, repo, number)
    session.refresh(pull, with_for_update=True)
    return pull
