"""Stacks in the user's own clone, for ``check`` and ``stack``. The clone is only ever read."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path

from stackqual.domain.errors import MachineFaultError, NotFoundError, StackqualError
from stackqual.domain.pulls import Pull, check_repo_name, pull_number
from stackqual.domain.stack import Stack
from stackqual.git.clone import Clone
from stackqual.git.history import History
from stackqual.git.incomplete_clone import completed
from stackqual.git.remote import Address
from stackqual.git.work_tree import work_tree_at
from stackqual.github.pull_list import read_pull_list
from stackqual.services.context import Context
from stackqual.services.stacks.bases import Lookups, own_hosts
from stackqual.services.stacks.listed_pulls import ListedPulls
from stackqual.services.stacks.resolve import resolve_stack
from stackqual.store import pulls, repositories


@dataclass(frozen=True)
class PullList:
    name: str
    content: bytes


class LocalStacks:
    def __init__(
        self,
        context: Context,
        path: Path,
        *,
        wanted: str | None,
        name: str | None = None,
        base: str | None = None,
        pull_list: PullList | None = None,
        policy: Path | None = None,
    ) -> None:
        self.context = context
        clone = Clone(path)
        self.work_tree = work_tree_at(path)
        self.name = check_repo_name(name or clone.name)
        self.mirror = context.mirror(self.name)
        self._logins = partial(context.login, self.name)
        self.clone = completed(clone, self.mirror, self._logins)
        self._wanted, self._base, self._list, self._policy = wanted, base, pull_list, policy
        self._bases: dict[str, str] = {}
        self._tried: set[str] = set()
        self._default_branch = base or self.clone.default_branch()
        if pull_list:
            listed = read_pull_list(
                pull_list.content, pull_list.name, self.name, context.settings.bots
            )
        else:
            branch = wanted or self.clone.current_branch()
            listed = self.clone.branch_pulls(self.name, self._default_branch, branch)
        self.listed, patches = self._record(listed)
        self.pulls = ListedPulls(
            self.listed, patches, self._fetch, lambda commits: self._history.above(commits)
        )
        self._lookups = Lookups(
            tip_of=cache(self._tip_of),
            branch_names=cache(self.clone.branch_names),
            targets_at=self._targets_at,
            pulls_into=self.pulls.into_branch,
            pulls_under=self.pulls.under,
            numbers_at=self._numbers_at,
            is_issue=self._is_issue,
            hosts=own_hosts(context.settings.github_url, self.clone.origin_url),
        )

    def wanted(self) -> Pull:
        """The pull that the user named, or that of the current branch."""
        if self._list is None:
            return self.listed[-1]
        word = self._wanted or self.clone.current_branch()
        if (number := pull_number(self.name, word)) is not None:
            if pull := self.pulls.named(f"{self.name}#{number}"):
                return pull
            raise NotFoundError(f"{self._list.name} has no pull {number}.")
        for pull in reversed(self.open_pulls()):
            if pull.head_branch == word and not pull.from_fork:
                self._fetch(pull)
                return pull
        raise NotFoundError(
            f"{self._list.name} has no open pull from branch {word!r}; give a number."
        )

    def open_pulls(self) -> list[Pull]:
        return sorted((p for p in self.listed if p.state == "open"), key=lambda p: p.number or 0)

    @cached_property
    def neighbours(self) -> list[Pull]:
        """The open pulls that the probe may try. With no list, those are all local branches."""
        if self._list:
            return self.open_pulls()
        found = self.clone.every_branch(self.name, self._default_branch, self.listed)
        self.clone.fetch_into(self.mirror, [pull.head for pull in found])
        return found

    def resolve_neighbour(self, pull: Pull) -> Stack:
        return self.resolve(pull, None if self._list else self._every_branch)

    @cached_property
    def _every_branch(self) -> ListedPulls:
        heads = (head for pull in self.neighbours for head in pull.heads)
        return ListedPulls(self.neighbours, self.mirror.tip_patches(heads))

    def resolve(self, pull: Pull, among: ListedPulls | None = None) -> Stack:
        self._fetch(pull)
        return resolve_stack(
            self.mirror,
            among or self.pulls,
            pull,
            default_branch=self._default_branch,
            base_of=self._base_of,
            target=self._base,
            lookups=self._lookups,
        )

    def _targets_at(self, commit: str) -> Sequence[str] | None:
        from stackqual.services.judging.policies import targets_at  # slow to import

        return targets_at(self.mirror, self._policy, commit)

    def _tip_of(self, branch: str) -> str:
        """From origin first: tools push their base branches without telling the clone."""
        if self._origin:
            with suppress(StackqualError, MachineFaultError):
                return self.mirror.fetch_branch(self._origin, branch)
        commit = self.clone.target_commit(branch)
        self.clone.fetch_into(self.mirror, [commit])
        return commit

    def _numbers_at(self, commit: str) -> list[int]:
        found = (re.fullmatch(r"(\d+)/head", ref) for ref, at in self._pull_refs if at == commit)
        return [int(ref[1]) for ref in found if ref]

    def _is_issue(self, name: str) -> bool:
        """A list that has both ends of a range has all between them, unless it was filtered."""
        number = pull_number(self.name, name)
        return bool(number) and all(ref != f"{number}/head" for ref, _ in self._pull_refs)

    @cached_property
    def _pull_refs(self) -> list[tuple[str, str]]:
        """GitHub keeps a ref for every pull, which shows those that the list lacks."""
        found: list[tuple[str, str]] = []
        for place in filter(None, [Address(self.clone.url), self._origin] if self._list else []):
            with suppress(StackqualError, MachineFaultError):
                found += place.remote(self.mirror.path).refs("refs/pull/").items()
        return found

    @cached_property
    def _origin(self) -> Address | None:
        return self.clone.origin(self._logins)

    @cached_property
    def _history(self) -> History:
        heads = [pull.head for pull in self.open_pulls() if self.mirror.has_commit(pull.head)]
        return History(self.mirror.path, self._base_of(self._default_branch), heads)

    def _record(self, listed: list[Pull]) -> tuple[list[Pull], dict[str, str]]:
        """Store each head as a revision, and give the pulls back with those seen before."""
        heads = [pull.head for pull in listed if pull.state == "open"]
        self.clone.fetch_into(self.mirror, heads)
        with self.context.database.write() as session:
            repository = repositories.save(
                session,
                self.name,
                local=True,
                url=self.clone.url,
                default_branch=self._default_branch,
            )
            self.repository_id = repository.id
            known = {row.key: row for row in pulls.every(session, repository.id)}
            listed = [p.succeeding(known[p.key].pull) if p.key in known else p for p in listed]
            rows = [pulls.save(session, repository.id, known.get(p.key), p) for p in listed]
        revisions = [revision for row in rows if row.state == "open" for revision in row.revisions]
        if found := self.mirror.tip_patches(r.head for r in revisions if r.tip_patch is None):
            with self.context.database.write() as session:
                for revision in revisions:
                    if revision.head in found:
                        session.add(revision)
                        revision.tip_patch = found[revision.head]
        patches = {r.head: r.tip_patch for r in revisions if r.tip_patch}
        return [pulls.with_history(row) for row in rows], patches

    def _fetch(self, pull: Pull) -> None:
        """From the clone, or else from its origin, where a fork's commits are."""
        if pull.name in self._tried:
            return
        self._tried.add(pull.name)
        self.clone.fetch_into(self.mirror, [pull.head])
        if pull.number and not self.mirror.has_commit(pull.head) and self._origin:
            # What is still missing afterwards is reported as a reason.
            with suppress(StackqualError, MachineFaultError):
                self.mirror.fetch_pull(self._origin, pull.number)

    def _base_of(self, branch: str) -> str:
        if branch not in self._bases:
            commit = self._bases[branch] = self.clone.target_commit(branch)
            self.clone.fetch_into(self.mirror, [commit])
            with self.context.database.write() as session:
                repositories.set_target(session, self.repository_id, branch, commit)
        return self._bases[branch]
