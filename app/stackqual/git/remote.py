"""The repositories that a mirror fetches from: their URLs, and the git commands that read them."""

import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pygit2

from stackqual.core.errors import MachineFaultError, NotFoundError
from stackqual.git.program import (
    DIRECT,
    Connection,
    GitError,
    Login,
    git,
    git_remote,
    git_with_status,
    lines,
    readable,
    without_credentials,
)

Logins = Callable[[str, str | None], Login | None]
"""Returns the login for a URL. The second argument is a token that the server just refused."""

_NO_REPOSITORY = re.compile(r"does not appear to be a git repository|repository .*not found", re.I)
_NO_COMMIT = re.compile(r"not our ref|unadvertised object|couldn't find remote ref|bad object")
_REFUSED = re.compile(r"Authentication failed|could not read Username|returned error: 401")
_BY_BRANCH_ONLY = re.compile(r"unadvertised object|does not support shallow")
_FETCH_OPTIONS = ("--quiet", "--no-tags", "--no-prune", "--no-recurse-submodules")
_HOSTED_URL = re.compile(
    r"(?:(?:https?|ssh|git)://[^/]+/|[^/:]+:(?!//)/?)"  # A URL, or "host:" as for scp.
    r"(?:[^/]+/)*(?P<owner>[\w.-]+)/(?P<name>[\w.-]+?)(?:\.git)?/*"
)


@dataclass(frozen=True)
class Address:
    """A repository's URL, and the access with which it is read."""

    url: str
    logins: Logins = lambda url, refused: None
    connection: Connection = DIRECT

    def __str__(self) -> str:
        return without_credentials(self.url)

    @property
    def key(self) -> str:
        """A cache key. It includes the access, so private content is never reused without it."""
        return f"{self.connection.anonymous} {self.connection.files} {str(self)!a}"

    @property
    def folder(self) -> str | None:
        """The path, if the URL names a folder on this machine that may be read."""
        path = self.url.removeprefix("file://")
        allowed = self.connection.files or not self.connection.indirect
        return path if allowed and os.path.isdir(path) else None

    def remote(self, git_dir: Path) -> "Remote":
        return Remote(git_dir, self.url, self.logins, self.connection)


class Remote:
    """Reads one remote repository into ``git_dir``.

    Only one fetch into a ``git_dir`` may run at a time, because fetches share FETCH_HEAD.
    """

    def __init__(
        self, git_dir: Path, url: str, logins: Logins, connection: Connection = DIRECT
    ) -> None:
        self._git_dir, self._url, self._logins = git_dir, url, logins
        self._connection = connection

    def __str__(self) -> str:
        return without_credentials(self._url)

    def default_branch(self) -> str:
        with self._explaining_errors():
            listing = self._run("ls-remote", "--symref", "--", self._url, "HEAD")
        if re.search(rb"^\w{64}\t", listing, re.M):
            raise NotFoundError(sha256_unsupported(self))
        if found := re.search(rb"^ref: refs/heads/(\S+)\tHEAD$", listing, re.M):
            return found[1].decode(errors="replace")
        raise NotFoundError(f"{self} has no default branch with a commit.")

    def tags(self) -> dict[str, str]:
        """The object that each tag finally points to, by the tag's name. Nothing is fetched."""
        with self._explaining_errors():
            listing = self._run("ls-remote", "--tags", "--", self._url)
        # An annotated tag is listed twice. The second line has its commit, and replaces the first.
        found = re.findall(rb"^(\w+)\trefs/tags/([^^\n]+)", listing, re.M)
        return {name.decode(errors="replace"): id.decode() for id, name in found}

    def branch_commits(self) -> list[str]:
        """The commit of every branch. Nothing is fetched."""
        return list(self.refs("refs/heads/").values())

    def refs(self, prefix: str) -> dict[str, str]:
        """The commit of each ref under the prefix, by the rest of its name. Nothing is fetched."""
        with self._explaining_errors():
            only = ["--heads"] if prefix == "refs/heads/" else []
            listing = self._run("ls-remote", *only, "--", self._url, f"{prefix}*")
        rows = (
            line.split("\t", 1) for line in listing.decode(errors="replace").split("\n") if line
        )
        return {ref.removeprefix(prefix): id for id, ref in rows if ref.startswith(prefix)}

    def fetch_ref(self, ref: str) -> str | None:
        """Fetch the ref and return its commit, or None if the remote has no such ref."""
        # A colon or a star would turn the name into a refspec that writes refs.
        if not is_ref(ref):
            return None
        with self._explaining_errors():
            try:
                arrived = self._fetch([ref])
            except GitError as error:
                if "couldn't find remote ref" in error.stderr:
                    return None
                raise
        if not arrived:
            raise NotFoundError(f"{self} is shallow; run `git fetch --unshallow` in it.")
        return arrived[0]

    def fetch_ids(self, commits: Collection[str]) -> list[str] | None:
        """Fetch the commits, and return those that arrived.

        If the remote lacks one of them, the entire fetch fails and the result is None.
        """
        try:
            return self._fetch(commits) if commits else []
        except GitError as error:
            if _NO_COMMIT.search(error.stderr):
                return None
            raise

    def fetch_snapshot(self, commit: str) -> None:
        """Fetch the commit if the remote has it, without history if the server allows that."""
        with self._explaining_errors():
            try:
                self._run("fetch", *_FETCH_OPTIONS, "--depth=1", "--", self._url, commit)
            except GitError as error:
                if _BY_BRANCH_ONLY.search(error.stderr):
                    self._fetch(["refs/heads/*:refs/heads/*", "refs/tags/*:refs/tags/*"])
                elif not _NO_COMMIT.search(error.stderr):
                    raise

    def fetch_lfs(self, commit: str, endpoint: str | None) -> None:
        """Download the commit's LFS objects into the folder ``lfs`` of the ``git_dir``."""
        settings = [
            f"lfs.storage={self._git_dir / 'lfs'}",
            "lfs.transfer.maxretries=2",
            "lfs.fetchrecentalways=false",
        ]
        options = [word for setting in settings for word in ("-c", setting)]
        with self._explaining_errors():
            git(self._git_dir, "config", "remote.origin.url", self._url)
            if endpoint:
                git(self._git_dir, "config", "lfs.url", self._url)
            self._run(*options, "lfs", "fetch", "--include=", "--exclude=", "origin", commit)

    def known_commits(self, commits: Collection[str]) -> tuple[list[str], bool]:
        """The commits that the remote certainly has, and whether it certainly lacks the rest."""
        folder = Path(self._url.removeprefix("file://"))
        if is_local := folder.is_dir():
            git_dir = Path(pygit2.discover_repository(str(folder)) or folder)
            check = ("cat-file", "--batch-check=%(objecttype) %(objectname)")
            listing = git(git_dir, *check, stdin=lines(commits))
            found = re.findall(rb"^commit (\w+)", listing, re.M)
        else:
            found = re.findall(rb"^\w+", self._run("ls-remote", "--", self._url), re.M)
        return sorted({commit.decode() for commit in found}.intersection(commits)), is_local

    def _fetch(self, sources: Collection[str]) -> list[str]:
        self._run("fetch", *_FETCH_OPTIONS, "--stdin", "--", self._url, stdin=lines(sources))
        # FETCH_HEAD leaves out what git refused for lack of history.
        arrived = (self._git_dir / "FETCH_HEAD").read_bytes().splitlines()
        return [line[:40].decode() for line in arrived]

    def _run(self, *arguments: str, stdin: bytes = b"") -> bytes:
        """Run git against the remote. If the token is refused, retry once with a new one."""
        run = partial(
            git_remote, self._git_dir, *arguments, stdin=stdin, connection=self._connection
        )
        login = None
        # A public repository can still be fetched while no token is available.
        with suppress(MachineFaultError):
            login = self._logins(self._url, None)
        try:
            return run(login=login)
        except GitError as error:
            if not _REFUSED.search(error.stderr):
                raise
            try:
                renewed = self._logins(self._url, login.token if login else None)
            except MachineFaultError as cause:
                raise GitError(f"git has no token to fetch with. {cause}") from cause
            if renewed == login:
                raise
        return run(login=renewed)

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        """Raise ``NotFoundError`` if the URL leads to no repository that stackqual can read."""
        missing = NotFoundError(f"There is no git repository at {self}.")
        if not self._url or self._url.startswith("-") or "\0" in self._url:
            raise missing
        try:
            yield
        except GitError as error:
            if _NO_REPOSITORY.search(error.stderr):
                raise missing from error
            if "mismatched algorithms" in error.stderr:
                raise NotFoundError(sha256_unsupported(self)) from error
            raise


def is_ref(name: str) -> bool:
    """Whether git accepts the name for a ref."""
    return "\0" not in name and pygit2.reference_is_valid_name(name)


def sha256_unsupported(place: object) -> str:
    return f"The repository at {place} uses SHA-256 object ids, and stackqual reads only SHA-1."


def hosted_name(path: Path) -> str | None:
    """The ``owner/name`` of the origin of the clone at ``path``.

    Unlike ``Clone``, this needs no history, which the clones of CI systems often lack.
    """
    if (found := pygit2.discover_repository(str(path.absolute()), True)) is None:
        return None
    _, url = git_with_status(Path(found), "config", "--get", "remote.origin.url", accept=(0, 1))
    return repo_name_of_url(readable(url).strip())


def host_of_url(url: str) -> str | None:
    """The host in the URL of a hosted repository."""
    found = (
        re.match(r"(?:\w+://)?(?:[^/@]*@)?([\w.-]+)[:/]", url) if repo_name_of_url(url) else None
    )
    return found[1].lower() if found else None


def repo_name_of_url(url: str) -> str | None:
    """The ``owner/name`` in the URL of a hosted repository."""
    hosted = _HOSTED_URL.fullmatch(url)
    return f"{hosted['owner']}/{hosted['name']}" if hosted else None
