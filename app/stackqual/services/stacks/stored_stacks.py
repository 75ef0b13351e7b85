"""Stacks in a registered repository, from the pulls that the service has stored."""

from collections.abc import Callable
from functools import partial

from sqlalchemy.orm import Session

from stackqual.domain.pulls import Pull
from stackqual.domain.stack import Stack
from stackqual.services.context import Context
from stackqual.services.judging.policies import is_from_target
from stackqual.services.stacks.resolve import resolve_stack
from stackqual.store.pulls import StoredPulls
from stackqual.store.tables import RepositoryRow


class StoredStacks:
    """For one transaction. All who resolve stored pulls do so here, and so see the same stacks."""

    def __init__(
        self,
        context: Context,
        session: Session,
        repository: RepositoryRow,
        fetch: Callable[[str], str] | None = None,
    ) -> None:
        """``fetch`` gives a branch's commit, in place of a plain fetch."""
        self.mirror = context.mirror(repository.name)
        from_target = partial(is_from_target, self.mirror, repository.policy_path)
        self.pulls = StoredPulls(session, repository, from_target)
        self.bases: dict[str, str] = {}
        """The commit of each branch that needs no fetch."""
        self._fetch = fetch or partial(self.mirror.fetch_branch, repository.url)
        self._default_branch = repository.default_branch

    def resolve(self, pull: Pull, target: str | None = None) -> Stack:
        return resolve_stack(
            self.mirror,
            self.pulls,
            pull,
            default_branch=self._default_branch,
            base_of=self._base_of,
            target=target,
        )

    def _base_of(self, branch: str) -> str:
        if branch not in self.bases:
            self.bases[branch] = self._fetch(branch)
        return self.bases[branch]
