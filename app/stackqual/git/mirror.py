"""The bare repository that holds every commit a qualification refers to."""

import fcntl
import os
import re
import tempfile
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path

import pygit2

from stackqual.domain.errors import MachineFaultError, NotFoundError
from stackqual.git.patches import patch_ids
from stackqual.git.program import GitError, Login, git, git_remote, lines, without_credentials

OLDEST_GIT = (2, 39)
"""The first with both ``merge-tree --write-tree`` and ``patch-id --verbatim``."""

Logins = Callable[[str, str | None], Login | None]
"""Given a URL and any token that it has just refused, what to fetch it with."""

_PINS = "refs/stackqual/pins"
_COMMIT_ID = re.compile(r"[0-9a-f]{40}")
_NO_REPOSITORY = re.compile(r"does not appear to be a git repository|repository .*not found", re.I)
_NO_COMMIT = re.compile(r"not our ref|unadvertised object|couldn't find remote ref|bad object")
_REFUSED = re.compile(r"Authentication failed|could not read Username|returned error: 401")
_MOST_FETCHES = 32
_MOST_LOOSE_REFS = 200
_CONFIG = """\
[core]
    filesRefLockTimeout = 10000
    packedRefsTimeout = 10000
[commitGraph]
    generationVersion = 1  # libgit2 reads no other
[fetch]
    writeCommitGraph = true  # walks are then fast, and exact whatever the commit dates
[gc]
    autoDetach = false  # leave no process behind
[maintenance]
    autoDetach = false
"""


class Mirror:
    """Threads and processes may share the folder, but each needs a ``Mirror`` of its own."""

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

    def pin(self, *commits: str) -> None:
        """Keep commits from garbage collection, whatever becomes of their branches."""
        # Sorted, so that two writers take their locks in the same order.
        if new := sorted(self._unpinned(commits)):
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
        with _repository_at(url):
            listing = self._remote(url, "ls-remote", "--symref", "--", url, "HEAD")
        if found := re.search(rb"^ref: refs/heads/(\S+)\tHEAD$", listing, re.M):
            return found[1].decode(errors="replace")
        raise NotFoundError(f"{without_credentials(url)} has no default branch with a commit.")

    def fetch_branch(self, url: str, branch: str) -> str:
        """Fetch and pin the commit that the branch holds now."""
        if commit := self._fetch_ref(url, f"refs/heads/{branch}"):
            return commit
        raise NotFoundError(f"{without_credentials(url)} has no branch named {branch!r}.")

    def fetch_pull(self, url: str, number: int) -> str | None:
        """Fetch and pin the commit that the pull's ref holds now, if there is such a ref."""
        return self._fetch_ref(url, f"refs/pull/{number}/head")

    def fetch_commits(self, url: str, commits: Iterable[str]) -> None:
        """Fetch and pin those of the commits that the remote has; ``has_commit`` tells which."""
        wanted = self._unpinned(filter(_COMMIT_ID.fullmatch, commits))
        if not wanted:
            return
        with self._fetching(), suppress(GitError):
            # Git checks that these are whole, which an interrupted fetch may not have left them,
            # and asks the remote only if they are not.
            self._fetch_ids(url, [commit for commit in wanted if self.has_commit(commit)])
            if self._fetch_ids(url, self._unpinned(wanted)):
                return
            # One unknown id fails a whole fetch. Take the sure ones at once, then halve the rest.
            offered, is_complete = self._offered(url, wanted)
            self._fetch_ids(url, self._unpinned(offered))
            batches = deque([] if is_complete else [wanted])
            for _ in range(_MOST_FETCHES):
                if not batches:
                    break
                batch = self._unpinned(batches.popleft())
                if not self._fetch_ids(url, batch) and (half := len(batch) // 2):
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

    def _unpinned(self, commits: Iterable[str]) -> list[str]:
        references = self.repository.references
        return [c for c in dict.fromkeys(commits) if f"{_PINS}/{c}" not in references]

    @contextmanager
    def _fetching(self) -> Iterator[None]:
        """Fetches take turns: they share FETCH_HEAD, and would download the same objects."""
        with (self.path / "fetching").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _remote(self, url: str, *arguments: str, stdin: bytes = b"") -> bytes:
        run = partial(git_remote, self.path, *arguments, stdin=stdin)
        login = None
        # A public repository can be fetched while no token is to be had.
        with suppress(MachineFaultError):
            login = self._logins(url, None)
        try:
            return run(login=login)
        except GitError as error:
            if not _REFUSED.search(error.stderr):
                raise
            try:
                renewed = self._logins(url, login.token if login else None)
            except MachineFaultError as cause:
                raise GitError(f"git has no token to fetch with. {cause}") from cause
            if renewed == login:
                raise
        return run(login=renewed)

    def _fetch(self, url: str, sources: Collection[str]) -> None:
        options = ("--quiet", "--no-tags", "--no-prune", "--no-recurse-submodules", "--stdin")
        self._remote(url, "fetch", *options, "--", url, stdin=lines(sources))

    def _fetch_ref(self, url: str, ref: str) -> str | None:
        # A colon or a star would turn the name into a refspec that writes refs.
        if "\0" in ref or not pygit2.reference_is_valid_name(ref):
            return None
        with self._fetching(), _repository_at(url):
            try:
                self._fetch(url, [ref])
            except GitError as error:
                if "couldn't find remote ref" in error.stderr:
                    return None
                raise
            commit = (self.path / "FETCH_HEAD").read_bytes()[:40].decode()
            if not commit:
                raise NotFoundError(
                    f"{without_credentials(url)} is shallow; run `git fetch --unshallow` in it."
                )
            self.pin(commit)
        return commit

    def _fetch_ids(self, url: str, commits: Collection[str]) -> bool:
        """Fetch and pin all of the commits, or none if the remote lacks one."""
        if not commits:
            return True
        try:
            self._fetch(url, commits)
        except GitError as error:
            if _NO_COMMIT.search(error.stderr):
                return False
            raise
        # FETCH_HEAD leaves out what git refused for lack of history.
        arrived = (self.path / "FETCH_HEAD").read_bytes().splitlines()
        self.pin(*filter(self.has_commit, (line[:40].decode() for line in arrived)))
        return True

    def _offered(self, url: str, commits: Collection[str]) -> tuple[list[str], bool]:
        """Those of the commits that the remote surely has, and whether it can have no others."""
        folder = Path(url.removeprefix("file://"))
        if is_local := folder.is_dir():
            git_dir = Path(pygit2.discover_repository(str(folder)) or folder)
            check = ("cat-file", "--batch-check=%(objecttype) %(objectname)")
            listing = git(git_dir, *check, stdin=lines(commits))
            found = re.findall(rb"^commit (\w+)", listing, re.M)
        else:
            found = re.findall(rb"^\w+", self._remote(url, "ls-remote", "--", url), re.M)
        return sorted({commit.decode() for commit in found}.intersection(commits)), is_local


@contextmanager
def _repository_at(url: str) -> Iterator[None]:
    missing = NotFoundError(f"There is no git repository at {without_credentials(url)}.")
    if not url or url.startswith("-") or "\0" in url:
        raise missing
    try:
        yield
    except GitError as error:
        if _NO_REPOSITORY.search(error.stderr):
            raise missing from error
        raise


def _create(path: Path) -> None:
    """Build it aside and rename it, so that nobody sees half a repository."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".new-") as scratch:
        draft = Path(scratch, "mirror")
        draft.mkdir()
        recent_git(draft)
        git(draft, "init", "--quiet", "--bare", "--template=")
        with (draft / "config").open("a") as config:
            config.write(_CONFIG)
        try:
            draft.rename(path)
        except OSError as error:
            if not (path / "HEAD").exists():
                raise GitError(f"Could not create a mirror at {path}: {error.strerror}.") from error


def recent_git(folder: Path) -> str:
    """git's version. It raises if that is too old."""
    found = re.search(r"(\d+)\.(\d+)", git(folder, "version").decode())
    if found and (int(found[1]), int(found[2])) < OLDEST_GIT:
        needed = ".".join(map(str, OLDEST_GIT))
        raise GitError(f"stackqual needs git {needed} or later, and this is git {found[0]}.")
    return found[0] if found else "unknown"
