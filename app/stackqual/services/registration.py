"""Registers a repository with the service."""

import os
from contextlib import suppress
from pathlib import Path

from sqlalchemy import update

from stackqual.domain.errors import NotFoundError, PolicyError, StackqualError
from stackqual.domain.facts import Rerun
from stackqual.git.mirror import Mirror
from stackqual.git.program import GitError
from stackqual.services.context import Context, TaskName
from stackqual.services.inputs import read_policy
from stackqual.store import repositories
from stackqual.store.tables import PullRow, RepositoryRow


def register(context: Context, name: str, url: str, policy: Path | None = None) -> RepositoryRow:
    """Add the repository, or change its URL and policy."""
    if os.path.exists(url):
        url = str(Path(url).resolve())
    if policy and (error := read_policy(policy).error):
        raise PolicyError(error)
    try:
        default_branch = _default_branch(context.mirror(name), url)
    except GitError as error:
        raise StackqualError(f"The repository cannot be reached: {error}") from error
    policy_path = str(policy.resolve()) if policy else None
    with context.database.write() as session:
        before = repositories.find(session, name)
        if before and (policy or (before.url, before.policy_path) != (url, None)):
            session.execute(
                update(PullRow)
                .where(PullRow.repository_id == before.id, PullRow.state == "open")
                .values(stale=PullRow.stale + 1, rerun=Rerun(), tries=0, retry_at=None)
            )
        row = repositories.save(
            session,
            name,
            local=False,
            url=url,
            default_branch=default_branch,
            policy_path=policy_path,
        )
    context.send(TaskName.REFRESH)
    return row


def _default_branch(mirror: Mirror, url: str) -> str:
    try:
        return mirror.default_branch(url)
    except NotFoundError:
        # A bare repository's HEAD often names a branch that was never pushed.
        with suppress(NotFoundError):
            mirror.fetch_branch(url, "main")
            return "main"
        raise
