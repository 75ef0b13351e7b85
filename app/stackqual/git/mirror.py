"""The mirror: a bare repository with every commit that a qualification refers to.

The mirror has no branches. Each fetched commit is pinned by a ref of its own, so it outlives a
force-push.
"""

import fcntl
import os
import re
import shutil
import tempfile
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import pygit2

from stackqual.core.errors import NotFoundError
from stackqual.git.program import (
    GitError,
    borrowing_objects,
    checked_git_version,
    git,
    lines,
    only_objects_of,
)
from stackqual.git.remote import Address, Logins, Remote

EMAIL = "stackqual@localhost"
"""The address on every commit that stackqual writes."""

_PINS = "refs/stackqual/pins"
_COMMIT_ID = re.compile(r"[0-9a-f]{40}")
_MOST_FETCHES = 32
_MOST_LOOSE_REFS = 200
_CONFIG = """\
[core]
    filesRefLockTimeout = 10000
    packedRefsTimeout = 10000
[commitGraph]
    generationVersion = 1  # libgit2 reads no other version.
[fetch]
    writeCommitGraph = true  # This makes walks fast, and exact whatever the commit dates are.
[gc]
    autoDetach = false  # Leave no process behind.
[maintenance]
    autoDetach = false
"""

# Only the blob ids distinguish two changes to a binary file, so the ids must not be abbreviated.
_PATCH_DIFF = ("diff-tree", "--stdin", "--root", "-p", "--full-index", "--ignore-submodules=none")
_PATCH_BATCH = 1000
"""How many commits have their diffs in memory at once."""

_ARCHIVE_REFS, _ARCHIVE_PACK = "refs.txt", "objects.pack"


class Mirror:
    """A mirror, whose folder is created on first use.

    Threads and processes may share the folder, but each needs its own ``Mirror``.
    """

    def __init__(self, path: Path, logins: Logins = lambda url, refused: None) -> None:
        self._logins = logins
        self._path = path.absolute()
        self._patches: dict[str, str | None] = {}

    @cached_property
    def path(self) -> Path:
        if not (self._path / "HEAD").exists():
            _create(self._path)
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

    def message_of(self, commit: str) -> str:
        return self.commit(commit).raw_message.decode(errors="replace")

    def pin(self, *commits: str) -> None:
        """Protect commits from garbage collection, whatever happens to their branches."""
        # Sorting makes two writers take their ref locks in the same order.
        if new := sorted(self.unpinned(commits)):
            updates = [f"update {_PINS}/{commit} {commit}" for commit in new]
            git(self.path, "update-ref", "--stdin", stdin=lines(updates))
            self._pack_loose_refs()

    def obtain(self, ids: Iterable[str], pause: Callable[[], None]) -> None:
        """Make sure that the mirror has these trees or commits.

        Only a worker's mirror can lack an object that a job names, so this class does nothing. The
        ``pause`` callback waits a moment, and raises an exception to stop early.
        """

    def remember(self, ref: str, commit: str) -> None:
        """Point ``ref`` at a commit that stackqual wrote, protecting it from garbage collection."""
        try:
            self.repository.references.create(ref, commit, force=True)
        except (OSError, pygit2.GitError):
            # Another process has locked the ref to write the same value, or died while it had the
            # lock.
            self.pin(commit)

    def default_branch(self, url: str) -> str:
        return self.remote(url).default_branch()

    def fetch_branch(self, url: str | Address, branch: str) -> str:
        """Fetch and pin the branch's current commit."""
        if commit := self._fetch_ref(url, f"refs/heads/{branch}"):
            return commit
        raise NotFoundError(f"{self.remote(url)} has no branch named {branch!r}.")

    def fetch_pull(self, url: str | Address, number: int) -> str | None:
        """Fetch and pin the current commit of the pull's ref. Return None if it has no ref."""
        return self._fetch_ref(url, f"refs/pull/{number}/head")

    def fetch_commits(self, url: str | Address, commits: Iterable[str]) -> None:
        """Fetch and pin the commits that the remote has.

        Use ``has_commit`` to see which arrived.
        """
        needed = self.unpinned(filter(_COMMIT_ID.fullmatch, commits))
        if not needed:
            return
        with self._fetch_lock(url) as remote, suppress(GitError):
            # An interrupted fetch may have left a commit without all of its objects. Git checks for
            # that, and contacts the remote only if some are missing.
            self._fetch_ids(remote, [commit for commit in needed if self.has_commit(commit)])
            if self._fetch_ids(remote, self.unpinned(needed)):
                return
            # One unknown id makes the entire fetch fail. Fetch the commits that the remote is known
            # to have, and then bisect the rest.
            offered, is_complete = remote.known_commits(needed)
            self._fetch_ids(remote, self.unpinned(offered))
            batches = deque([] if is_complete else [needed])
            for _ in range(_MOST_FETCHES):
                if not batches:
                    break
                batch = self.unpinned(batches.popleft())
                if not self._fetch_ids(remote, batch) and (half := len(batch) // 2):
                    batches += batch[:half], batch[half:]

    def tip_patches(self, commits: Iterable[str]) -> dict[str, str]:
        """The patch id of each head's newest commit that is not a merge.

        A head is left out if the mirror lacks it, or if that commit is empty.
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
        """The patch id of each commit that is neither a merge nor empty.

        A rebased copy of a commit has the same patch id as the original. Whitespace counts.
        """
        new = sorted({commit for commit in commits if commit not in self._patches})
        found: dict[str, str | None] = dict.fromkeys(new)
        for start in range(0, len(new), _PATCH_BATCH):
            diffs = git(self.path, *_PATCH_DIFF, stdin=lines(new[start : start + _PATCH_BATCH]))
            listing = git(self.path, "patch-id", "--verbatim", stdin=diffs).decode()
            found |= {commit: patch for patch, commit in map(str.split, listing.splitlines())}
        self._patches |= found
        return {commit: patch for commit in commits if (patch := self._patches[commit])}

    def unpinned(self, commits: Iterable[str]) -> list[str]:
        references = self.repository.references
        return [c for c in dict.fromkeys(commits) if f"{_PINS}/{c}" not in references]

    def remote(self, url: str | Address) -> Remote:
        return (Address(url, self._logins) if isinstance(url, str) else url).remote(self.path)

    def _pack_loose_refs(self) -> None:
        """Pack the refs if many are loose, because every fetch reads each ref and its commit."""
        # Another process may be packing too. The one that loses the race has nothing left to do.
        with suppress(GitError, FileNotFoundError):
            loose = sum(len(os.listdir(f)) for f in (self.path / _PINS).parent.iterdir())
            if loose > _MOST_LOOSE_REFS:
                git(self.path, "pack-refs", "--all")
                git(self.path, "repack", "-d", "--quiet", "--no-write-bitmap-index")

    @contextmanager
    def _fetch_lock(self, url: str | Address) -> Iterator[Remote]:
        """Allow one fetch at a time, which also stops two from downloading the same objects."""
        with (self.path / "fetching").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield self.remote(url)

    def _fetch_ref(self, url: str | Address, ref: str) -> str | None:
        with self._fetch_lock(url) as remote:
            if commit := remote.fetch_ref(ref):
                self.pin(commit)
        return commit

    def _fetch_ids(self, remote: Remote, commits: Collection[str]) -> bool:
        """Fetch and pin all of the commits, or none if the remote lacks one."""
        arrived = remote.fetch_ids(commits)
        self.pin(*filter(self.has_commit, arrived or ()))
        return arrived is not None


def write_commit(mirror: Mirror, tree: str, parents: Sequence[str] = (), message: str = "") -> str:
    """Write a commit whose id depends only on the arguments."""
    # Git's history walks expect a commit to be younger than its parents.
    time = max((mirror.commit(parent).commit_time for parent in parents), default=0) + 1
    author = pygit2.Signature("stackqual", EMAIL, time, 0)
    distinct = [pygit2.Oid(hex=parent) for parent in dict.fromkeys(parents)]
    return str(mirror.repository.create_commit(None, author, author, message, tree, distinct))


def archive(mirror: Mirror, folder: Path) -> None:
    """Save the mirror to a new folder as two files: its refs, and a pack of all its objects.

    Other processes may fetch meanwhile. A git bundle would omit the trees that no ref reaches.
    """
    folder.mkdir(parents=True)
    listing = "--format=update %(refname) %(objectname)"
    (folder / _ARCHIVE_REFS).write_bytes(git(mirror.path, "for-each-ref", listing))
    objects = git(mirror.path, "cat-file", "--batch-all-objects", "--batch-check=%(objectname)")
    # Git writes a pack in its object folder first, and cannot move it to another file system.
    (drafts := folder.absolute() / "objects").mkdir()
    env = only_objects_of(folder.absolute()) | borrowing_objects(mirror.path)
    name = git(mirror.path, "pack-objects", "--quiet", str(drafts / "all"), stdin=objects, env=env)
    (drafts / f"all-{name.decode().strip()}.pack").rename(folder / _ARCHIVE_PACK)
    shutil.rmtree(drafts)


def unarchive(folder: Path, mirror: Mirror) -> None:
    """Load the files that ``archive`` wrote into the mirror."""
    pack = mirror.path / "objects" / "pack" / "pack-restored.pack"
    shutil.copyfile(folder / _ARCHIVE_PACK, pack)
    git(mirror.path, "index-pack", str(pack))
    git(mirror.path, "update-ref", "--stdin", stdin=(folder / _ARCHIVE_REFS).read_bytes())
    git(mirror.path, "pack-refs", "--all")
    git(mirror.path, "commit-graph", "write", "--reachable")


def _create(path: Path) -> None:
    """Build a mirror in a temporary folder and rename it, so that nobody sees half of one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".new-") as scratch:
        draft = Path(scratch, "mirror")
        draft.mkdir()
        checked_git_version(draft)
        git(draft, "init", "--quiet", "--bare", "--template=")
        with (draft / "config").open("a") as config:
            config.write(_CONFIG)
        try:
            draft.rename(path)
        except OSError as error:
            if not (path / "HEAD").exists():
                raise GitError(f"Could not create a mirror at {path}: {error.strerror}.") from error
