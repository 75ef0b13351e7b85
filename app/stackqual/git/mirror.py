"""The bare repository that holds every commit a qualification refers to."""

import fcntl
import os
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import pygit2

from stackqual.domain.errors import NotFoundError
from stackqual.git.creation import create_mirror
from stackqual.git.patches import patch_ids
from stackqual.git.program import GitError, git, lines
from stackqual.git.remote import Address, Logins, Remote

_PINS = "refs/stackqual/pins"
_COMMIT_ID = re.compile(r"[0-9a-f]{40}")
_MOST_FETCHES = 32
_MOST_LOOSE_REFS = 200


class Mirror:
    """Threads and processes may share the folder, but each needs a ``Mirror`` of its own."""

    def __init__(self, path: Path, logins: Logins = lambda url, refused: None) -> None:
        self._logins = logins
        self._path = path.absolute()
        self._patches: dict[str, str | None] = {}

    @cached_property
    def path(self) -> Path:
        if not (self._path / "HEAD").exists():
            create_mirror(self._path)
        return self._path

    @cached_property
    def repository(self) -> pygit2.Repository:
        return pygit2.Repository(str(self.path), pygit2.enums.RepositoryOpenFlag.NO_SEARCH)

    def has_commit(self, sha: str) -> bool:
        if not _COMMIT_ID.fullmatch(sha):
            return False
        return isinstance(self.repository.get(sha), pygit2.Commit)

    def commit(self, sha: str) -> pygit2.Commit:
        if not self.has_commit(sha):
            raise NotFoundError(f"Commit {sha} has not been fetched.")
        return self.repository[sha].peel(pygit2.Commit)

    def tree_of(self, commit: str) -> str:
        return str(self.commit(commit).tree_id)

    def pin(self, *commits: str) -> None:
        """Keep commits from garbage collection, whatever becomes of their branches."""
        # Sorted, so that two writers take their locks in the same order.
        if new := sorted(self.unpinned(commits)):
            updates = [f"update {_PINS}/{commit} {commit}" for commit in new]
            git(self.path, "update-ref", "--stdin", stdin=lines(updates))
            self._pack_if_cluttered()

    def obtain(self, ids: Iterable[str], pause: Callable[[], None]) -> None:
        """Have these trees or commits at hand. Only a worker's mirror can lack what a job names.

        ``pause`` waits a moment, and raises to give up.
        """

    def remember(self, ref: str, commit: str) -> None:
        """Keep a commit of our own making from garbage collection, under that name."""
        try:
            self.repository.references.create(ref, commit, force=True)
        except (OSError, pygit2.GitError):
            # Another process holds the lock to write the same value, or died holding it.
            self.pin(commit)

    def default_branch(self, url: str) -> str:
        return self.remote(url).default_branch()

    def fetch_branch(self, url: str | Address, branch: str) -> str:
        """Fetch and pin the commit that the branch holds now."""
        if commit := self._fetch_ref(url, f"refs/heads/{branch}"):
            return commit
        raise NotFoundError(f"{self.remote(url)} has no branch named {branch!r}.")

    def fetch_pull(self, url: str | Address, number: int) -> str | None:
        """Fetch and pin the commit that the pull's ref holds now, if there is such a ref."""
        return self._fetch_ref(url, f"refs/pull/{number}/head")

    def fetch_commits(self, url: str | Address, commits: Iterable[str]) -> None:
        """Fetch and pin those of the commits that the remote has; ``has_commit`` tells which."""
        wanted = self.unpinned(filter(_COMMIT_ID.fullmatch, commits))
        if not wanted:
            return
        with self._fetching(url) as remote, suppress(GitError):
            # Git checks that these are whole, which an interrupted fetch may not have left them,
            # and asks the remote only if they are not.
            self._fetch_ids(remote, [commit for commit in wanted if self.has_commit(commit)])
            if self._fetch_ids(remote, self.unpinned(wanted)):
                return
            # One unknown id fails a whole fetch. Take the sure ones at once, then halve the rest.
            offered, is_complete = remote.offered(wanted)
            self._fetch_ids(remote, self.unpinned(offered))
            batches = deque([] if is_complete else [wanted])
            for _ in range(_MOST_FETCHES):
                if not batches:
                    break
                batch = self.unpinned(batches.popleft())
                if not self._fetch_ids(remote, batch) and (half := len(batch) // 2):
                    batches += batch[:half], batch[half:]

    def tip_patches(self, commits: Iterable[str]) -> dict[str, str]:
        """The patch id of each head's newest commit that is not a merge.

        A head is left out if it is missing or that commit is empty.
        """
        tips = {}
        for head in filter(self.has_commit, commits):
            tip = self.commit(head)
            while len(tip.parent_ids) > 1:
                tip = tip.parents[0]
            tips[head] = str(tip.id)
        patches = self.patches(tips.values())
        return {head: patches[tip] for head, tip in tips.items() if tip in patches}

    def patches(self, commits: Collection[str]) -> dict[str, str]:
        """The patch id of each commit that is neither a merge nor empty."""
        new = sorted({commit for commit in commits if commit not in self._patches})
        self._patches |= dict.fromkeys(new) | patch_ids(self.path, new)
        return {commit: patch for commit in commits if (patch := self._patches[commit])}

    def _pack_if_cluttered(self) -> None:
        """Every fetch reads every ref and its commit, which is slow while they are loose."""
        # Another process may be packing; whichever loses the race has nothing left to do.
        with suppress(GitError, FileNotFoundError):
            loose = sum(len(os.listdir(f)) for f in (self.path / _PINS).parent.iterdir())
            if loose > _MOST_LOOSE_REFS:
                git(self.path, "pack-refs", "--all")
                git(self.path, "repack", "-d", "--quiet", "--no-write-bitmap-index")

    def unpinned(self, commits: Iterable[str]) -> list[str]:
        references = self.repository.references
        return [c for c in dict.fromkeys(commits) if f"{_PINS}/{c}" not in references]

    def remote(self, url: str | Address) -> Remote:
        return (Address(url, self._logins) if isinstance(url, str) else url).remote(self.path)

    @contextmanager
    def _fetching(self, url: str | Address) -> Iterator[Remote]:
        """Fetches take turns, which also keeps two from downloading the same objects."""
        with (self.path / "fetching").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield self.remote(url)

    def _fetch_ref(self, url: str | Address, ref: str) -> str | None:
        with self._fetching(url) as remote:
            if commit := remote.fetch_ref(ref):
                self.pin(commit)
        return commit

    def _fetch_ids(self, remote: Remote, commits: Collection[str]) -> bool:
        """Fetch and pin all of the commits, or none if the remote lacks one."""
        arrived = remote.fetch_ids(commits)
        self.pin(*filter(self.has_commit, arrived or ()))
        return arrived is not None
