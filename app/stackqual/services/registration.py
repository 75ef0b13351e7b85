"""Registers a repository with the service."""

import os
from contextlib import suppress
from pathlib import Path

from sqlalchemy import update

from stackqual.domain.errors import NotFoundError, PolicyError, StackqualError
from stackqual.domain.facts import Rerun
from stackqual.git.mirror import Mirror
from stackqual.git.program import GitError, without_credentials
from stackqual.github.errors import GitHubError
from stackqual.services.context import Context, TaskName
from stackqual.services.judging.policies import read_policy
from stackqual.store import audit, polls, pulls, repositories
from stackqual.store.columns import now
from stackqual.store.tables import PullRow, RepositoryRow


def register(
    context: Context,
    name: str,
    url: str,
    policy: Path | None = None,
    *,
    private: bool | None = None,
    by: str = "operator",
) -> RepositoryRow:
    """Add the repository, or change its URL and policy.

    ``private=True`` holds whatever GitHub says. With credentials, only GitHub makes it public.
    """
    if os.path.exists(url):
        url = str(Path(url).resolve())
    if policy and (error := read_policy(policy).error):
        raise PolicyError(error)
    try:
        default_branch = _default_branch(context.mirror(name), url)
    except GitError as error:
        raise StackqualError(f"The repository cannot be reached: {error}") from error
    policy_path = str(policy.resolve()) if policy else None
    answer = _is_private(context, name)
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
        poll, was_private = polls.of(session, row.id), row.private
        poll.round_at, poll.paused_until, poll.tries = now(), None, 0
        if private is not None:
            poll.kept_private = private
        if context.github:
            # One that is known already is opened by the next round, which a delivery can overtake.
            row.private = poll.kept_private or answer or bool(before and before.private)
        elif private is not None:
            row.private = private
        if before and row.private != was_private:
            pulls.mark_across_stale(session, row)
        audit.record(session, by, "register", row.name, without_credentials(url).partition("?")[0])
    context.send(TaskName.REFRESH)
    context.send(TaskName.RECONCILE)
    return row


def is_registered(context: Context, name: str) -> bool:
    with context.database.read() as session:
        return repositories.find(session, name) is not None


def _is_private(context: Context, name: str) -> bool:
    """It counts as private until GitHub says otherwise."""
    with suppress(GitHubError):
        return not (context.github and context.github.get(name).get("private") is False)
    return True


def _default_branch(mirror: Mirror, url: str) -> str:
    try:
        return mirror.default_branch(url)
    except NotFoundError:
        # A bare repository's HEAD often names a branch that was never pushed.
        with suppress(NotFoundError):
            mirror.fetch_branch(url, "main")
            return "main"
        raise
