"""Resolves stacks in the user's own clone, for ``check`` and ``stack``. The clone is only read."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path

from stackqual.context import Context
from stackqual.core.errors import MachineFaultError, NotFoundError, StackqualError
from stackqual.core.pulls import Pull, check_repo_name, folder_of, pull_number
from stackqual.core.stack import Stack
from stackqual.core.text import split_name
from stackqual.db import pulls, repositories
from stackqual.git.clone import Clone, with_full_history, work_tree_at
from stackqual.git.history import History
from stackqual.git.remote import Address
from stackqual.stacks.bases import Lookups, is_issue_number, own_hosts
from stackqual.stacks.resolve import resolve_stack


@dataclass(frozen=True)
class PullList:
    """The file that ``--pulls`` names."""

    name: str
    read: Callable[[str, Collection[str]], list[Pull]]
    """Parses the file, given the repository's name and the bots that may declare prerequisites."""


class ListedPulls:
    """An in-memory ``Pulls``, for pulls that come from ``--pulls`` or from local branches."""

    def __init__(
        self,
        pulls: Iterable[Pull],
        tip_patches: Mapping[str, str],
        fetch: Callable[[Pull], object] = lambda pull: None,
        descendants: Callable[[Collection[str]], Collection[str]] = lambda commits: (),
    ) -> None:
        """Index the pulls.

        ``fetch`` is called for a pull only when a stack names it, because most of a long list is
        never needed. ``descendants`` returns the given commits, together with the commits of open
        pulls that descend from them.
        """
        self._fetch, self._descendants = fetch, descendants
        self._named: dict[tuple[str, str], Pull] = {}
        self._branches: dict[str, list[Pull]] = defaultdict(list)
        self._index: dict[str, list[Pull]] = defaultdict(list)
        for pull in sorted(pulls, key=lambda pull: pull.number or 0, reverse=True):
            self._named[pull.repo.lower(), pull.key] = pull
            if not pull.from_fork:
                self._branches[pull.head_branch].append(pull)
                self._index[f"folder:{folder_of(pull.head_branch)}"].append(pull)
            self._index[f"base:{pull.base_branch}"].append(pull)
            if pull.native_stack:
                self._index[f"stack:{pull.native_stack.id}"].append(pull)
            if pull.state == "merged":
                self._index[f"merged:{pull.head}"].append(pull)
            for head in pull.heads if pull.state == "open" else ():
                self._index[f"commit:{head}"].append(pull)
                self._index[f"patch:{tip_patches.get(head)}"].append(pull)

    def named(self, name: str) -> Pull | None:
        repo, key = split_name(name)
        if pull := self._named.get((repo.lower(), key)):
            self._fetch(pull)
        return pull

    def from_branch(self, branch: str) -> Sequence[Pull]:
        for pull in (found := self._branches.get(branch, [])):
            self._fetch(pull)
        return found

    def into_branch(self, branch: str) -> Sequence[Pull]:
        return self._look_up([f"base:{branch}"])

    def under(self, prefix: str) -> Sequence[Pull]:
        for pull in (found := self._look_up([f"folder:{prefix}"])):
            if pull.state == "open":
                self._fetch(pull)
        return found

    def in_native_stack(self, id: int) -> Sequence[Pull]:
        return self._look_up([f"stack:{id}"])

    def with_head(self, commits: Collection[str]) -> Sequence[Pull]:
        return self._look_up(f"commit:{commit}" for commit in commits)

    def with_tip_patch(self, patches: Collection[str]) -> Sequence[Pull]:
        return self._look_up(f"patch:{patch}" for patch in patches)

    def merged_at(self, commits: Collection[str]) -> Sequence[Pull]:
        return self._look_up(f"merged:{commit}" for commit in commits)

    def sharing(self, commits: Collection[str]) -> Sequence[Pull]:
        return self.with_head(self._descendants(commits))

    def _look_up(self, keys: Iterable[str]) -> list[Pull]:
        return list({p.name: p for key in keys for p in self._index.get(key, ())}.values())


class LocalStacks:
    """The pulls of a clone, which come from a list of pulls or else from its local branches."""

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
        self.clone = with_full_history(clone, self.mirror, self._logins)
        self._requested, self._base, self._pull_list, self._policy = wanted, base, pull_list, policy
        self._bases: dict[str, str] = {}
        self._fetched: set[str] = set()
        self._default_branch = base or self.clone.default_branch()
        if pull_list:
            listed = pull_list.read(self.name, context.settings.bots)
        else:
            branch = wanted or self.clone.current_branch()
            listed = self.clone.branch_pulls(self.name, self._default_branch, branch)
        self.listed, patches = self._record(listed)
        self.pulls = ListedPulls(
            self.listed,
            patches,
            self._fetch,
            lambda commits: self._history.with_descendants(commits),
        )
        self._lookups = Lookups(
            tip_of=cache(self._tip_of),
            branch_names=cache(self.clone.branch_names),
            targets_at=self._targets_at,
            pulls_into=self.pulls.into_branch,
            pulls_under=self.pulls.under,
            numbers_at=self._numbers_at,
            # Even without pull refs, a number that the list lacks counts as an issue: a list that
            # has both ends of a range has every pull between them, unless it was filtered.
            is_issue=partial(is_issue_number, self.name, lambda: dict(self._pull_refs)),
            hosts=own_hosts(context.settings.github_url, self.clone.origin_url),
        )

    def requested_pull(self) -> Pull:
        """The pull that the user named, or else the pull of the current branch."""
        if self._pull_list is None:
            return self.listed[-1]
        word = self._requested or self.clone.current_branch()
        if (number := pull_number(self.name, word)) is not None:
            if pull := self.pulls.named(f"{self.name}#{number}"):
                return pull
            raise NotFoundError(f"{self._pull_list.name} has no pull {number}.")
        for pull in reversed(self.open_pulls()):
            if pull.head_branch == word and not pull.from_fork:
                self._fetch(pull)
                return pull
        raise NotFoundError(
            f"{self._pull_list.name} has no open pull from branch {word!r}; give a number."
        )

    def open_pulls(self) -> list[Pull]:
        return sorted((p for p in self.listed if p.state == "open"), key=lambda p: p.number or 0)

    @cached_property
    def neighbours(self) -> list[Pull]:
        """The open pulls that the probe may try. Without a list, these are all local branches."""
        if self._pull_list:
            return self.open_pulls()
        found = self.clone.every_branch(self.name, self._default_branch, self.listed)
        self.clone.fetch_into(self.mirror, [pull.head for pull in found])
        return found

    def resolve_neighbour(self, pull: Pull) -> Stack:
        return self.resolve(pull, None if self._pull_list else self._every_branch)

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
        from stackqual.stacks.policies import targets_at  # It is slow to import.

        return targets_at(self.mirror, self._policy, commit)

    def _tip_of(self, branch: str) -> str:
        """A branch's commit. Origin comes first, as stacking tools do not update the clone."""
        if self._origin:
            with suppress(StackqualError, MachineFaultError):
                return self.mirror.fetch_branch(self._origin, branch)
        commit = self.clone.target_commit(branch)
        self.clone.fetch_into(self.mirror, [commit])
        return commit

    def _numbers_at(self, commit: str) -> list[int]:
        found = (re.fullmatch(r"(\d+)/head", ref) for ref, at in self._pull_refs if at == commit)
        return [int(ref[1]) for ref in found if ref]

    @cached_property
    def _pull_refs(self) -> list[tuple[str, str]]:
        """The pull refs of the clone and its origin. They reveal the pulls that the list lacks."""
        found: list[tuple[str, str]] = []
        for address in filter(
            None, [Address(self.clone.url), self._origin] if self._pull_list else []
        ):
            with suppress(StackqualError, MachineFaultError):
                found += address.remote(self.mirror.path).refs("refs/pull/").items()
        return found

    @cached_property
    def _origin(self) -> Address | None:
        return self.clone.origin(self._logins)

    @cached_property
    def _history(self) -> History:
        heads = [pull.head for pull in self.open_pulls() if self.mirror.has_commit(pull.head)]
        return History(self.mirror.path, self._base_of(self._default_branch), heads)

    def _record(self, listed: list[Pull]) -> tuple[list[Pull], dict[str, str]]:
        """Store each head as a revision.

        Return the pulls with their earlier heads, and the patch id of each head's last commit.
        """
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
            known = {row.key: row for row in pulls.select_pulls(session, repository.id)}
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
        """Fetch the pull's head from the clone, or else from origin, which has forks' commits."""
        if pull.name in self._fetched:
            return
        self._fetched.add(pull.name)
        self.clone.fetch_into(self.mirror, [pull.head])
        if pull.number and not self.mirror.has_commit(pull.head) and self._origin:
            # If the head is still missing afterwards, the stack reports that as a reason.
            with suppress(StackqualError, MachineFaultError):
                self.mirror.fetch_pull(self._origin, pull.number)

    def _base_of(self, branch: str) -> str:
        if branch not in self._bases:
            commit = self._bases[branch] = self.clone.target_commit(branch)
            self.clone.fetch_into(self.mirror, [commit])
            with self.context.database.write() as session:
                repositories.set_target(session, self.repository_id, branch, commit)
        return self._bases[branch]
