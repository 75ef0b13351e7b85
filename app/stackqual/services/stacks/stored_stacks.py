"""Stacks in a registered repository, from the pulls that the service has stored."""

from collections.abc import Callable
from functools import cache, cached_property, partial

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.domain.pulls import Pull, pull_number
from stackqual.domain.stack import Stack
from stackqual.services.context import Context
from stackqual.services.judging.policies import targets_at
from stackqual.services.stacks.bases import Lookups, own_hosts
from stackqual.services.stacks.resolve import resolve_stack
from stackqual.store import pulls
from stackqual.store.tables import PullRow, RepositoryRow


class StoredStacks:
    """For one transaction. All who resolve stored pulls do so here, and so see the same stacks."""

    def __init__(
        self,
        context: Context,
        session: Session,
        repository: RepositoryRow,
        fetch: Callable[[str], str] | None = None,
        tip_of: Callable[[str], str] | None = None,
    ) -> None:
        """In place of a plain fetch, ``fetch`` gives a target's commit and ``tip_of`` any other."""
        self.mirror = context.mirror(repository.name)
        self.pulls = pulls.StoredPulls(session, repository)
        self._session, self._repository = session, repository
        self.bases: dict[str, str] = {}
        """The commit of each branch that needs no fetch."""
        self._fetch = fetch or partial(self.mirror.fetch_branch, repository.url)
        self._default_branch = repository.default_branch
        self.lookups = Lookups(
            tip_of=tip_of or cache(partial(self.mirror.fetch_branch, repository.url)),
            branch_names=cache(lambda: self.mirror.remote(repository.url).refs("refs/heads/")),
            targets_at=partial(targets_at, self.mirror, repository.policy_path),
            pulls_into=self._into_branch,
            pulls_under=cache(self._under),
            is_issue=self._is_issue,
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

    def _into_branch(self, branch: str) -> list[Pull]:
        linked = PullRow.id.in_(pulls.on_branch(self._repository.id, branch))
        found = self._session.scalars(select(PullRow.pull).where(pulls.IS_PULL, linked))
        return [pull for pull in found if pull.base_branch == branch]

    def _under(self, prefix: str) -> list[Pull]:
        near = PullRow.head_branch.startswith(prefix, autoescape=True)
        rows = pulls.every(self._session, self._repository.id, pulls.IS_PULL, near)
        return list(map(pulls.with_history, rows))

    def _is_issue(self, name: str) -> bool:
        number = pull_number(self._repository.name, name)
        # A copy of the repository that has no pulls' refs shows nothing either way.
        return bool(number and self._pull_refs) and f"{number}/head" not in self._pull_refs

    @cached_property
    def _pull_refs(self) -> dict[str, str]:
        return self.mirror.remote(self._repository.url).refs("refs/pull/")

    def _base_of(self, branch: str) -> str:
        if branch not in self.bases:
            self.bases[branch] = self._fetch(branch)
        return self.bases[branch]
