"""Resolves stacks in a registered repository, from the pulls that the service has stored."""

from collections.abc import Callable
from functools import cache, partial

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.context import Context
from stackqual.core.pulls import Pull
from stackqual.core.stack import Stack
from stackqual.db import pulls
from stackqual.db.tables import PullRow, RepositoryRow
from stackqual.stacks.bases import Lookups, is_issue_number, own_hosts
from stackqual.stacks.policies import targets_at
from stackqual.stacks.resolve import resolve_stack


class StoredStacks:
    """Resolves stored pulls within one transaction.

    All of the service resolves through this class, so that every part sees the same stacks.
    """

    def __init__(
        self,
        context: Context,
        session: Session,
        repository: RepositoryRow,
        fetch: Callable[[str], str] | None = None,
        tip_of: Callable[[str], str] | None = None,
    ) -> None:
        """``fetch`` overrides how a target is fetched, and ``tip_of`` how any other branch is."""
        self.mirror = context.mirror(repository.name)
        self.pulls = pulls.StoredPulls(session, repository)
        self._session, self._repository = session, repository
        self.bases: dict[str, str] = {}
        """The commits of the targets that are already known, and need no fetch."""
        self._fetch = fetch or partial(self.mirror.fetch_branch, repository.url)
        self._default_branch = repository.default_branch
        # If the remote has no pull refs at all, a missing one does not show that it is an issue.
        pull_refs = cache(lambda: self.mirror.remote(repository.url).refs("refs/pull/") or None)
        self.lookups = Lookups(
            tip_of=tip_of or cache(partial(self.mirror.fetch_branch, repository.url)),
            branch_names=cache(lambda: self.mirror.remote(repository.url).refs("refs/heads/")),
            targets_at=partial(targets_at, self.mirror, repository.policy_path),
            pulls_into=self._pulls_into,
            pulls_under=cache(self._pulls_under),
            is_issue=partial(is_issue_number, repository.name, pull_refs),
            hosts=own_hosts(context.settings.github_url, repository.url),
        )

    def resolve(self, pull: Pull, target: str | None = None) -> Stack:
        return resolve_stack(
            self.mirror,
            self.pulls,
            pull,
            default_branch=self._default_branch,
            base_of=self._base_of,
            target=target,
            lookups=self.lookups,
        )

    def _pulls_into(self, branch: str) -> list[Pull]:
        linked = PullRow.id.in_(pulls.on_branch(self._repository.id, branch))
        found = self._session.scalars(select(PullRow.pull).where(pulls.IS_PULL, linked))
        return [pull for pull in found if pull.base_branch == branch]

    def _pulls_under(self, prefix: str) -> list[Pull]:
        has_prefix = PullRow.head_branch.startswith(prefix, autoescape=True)
        rows = pulls.select_pulls(self._session, self._repository.id, pulls.IS_PULL, has_prefix)
        return list(map(pulls.with_history, rows))

    def _base_of(self, branch: str) -> str:
        if branch not in self.bases:
            self.bases[branch] = self._fetch(branch)
        return self.bases[branch]
