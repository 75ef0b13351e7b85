"""The repository that a mirror fetches from."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import pygit2

from stackqual.domain.errors import MachineFaultError, NotFoundError
from stackqual.git.environment import Login
from stackqual.git.program import GitError, git, git_remote, lines, without_credentials

Logins = Callable[[str, str | None], Login | None]
"""Given a URL and any token that it has just refused, what to fetch it with."""

_NO_REPOSITORY = re.compile(r"does not appear to be a git repository|repository .*not found", re.I)
_NO_COMMIT = re.compile(r"not our ref|unadvertised object|couldn't find remote ref|bad object")
_REFUSED = re.compile(r"Authentication failed|could not read Username|returned error: 401")


def is_ref(name: str) -> bool:
    return "\0" not in name and pygit2.reference_is_valid_name(name)


class Remote:
    """Fetches into one ``git_dir`` must take turns, since they share FETCH_HEAD."""

    def __init__(self, git_dir: Path, url: str, logins: Logins) -> None:
        self._git_dir, self._url, self._logins = git_dir, url, logins

    def __str__(self) -> str:
        return without_credentials(self._url)

    def default_branch(self) -> str:
        with self._expecting_repository():
            listing = self._run("ls-remote", "--symref", "--", self._url, "HEAD")
        if found := re.search(rb"^ref: refs/heads/(\S+)\tHEAD$", listing, re.M):
            return found[1].decode(errors="replace")
        raise NotFoundError(f"{self} has no default branch with a commit.")

    def tags(self) -> dict[str, str]:
        """What each tag leads to in the end. Nothing is fetched."""
        with self._expecting_repository():
            listing = self._run("ls-remote", "--tags", "--", self._url)
        # An annotated tag's second line has its commit.
        found = re.findall(rb"^(\w+)\trefs/tags/([^^\n]+)", listing, re.M)
        return {name.decode(errors="replace"): id.decode() for id, name in found}

    def fetch_ref(self, ref: str) -> str | None:
        """The commit that it holds now, if there is such a ref."""
        # A colon or a star would turn the name into a refspec that writes refs.
        if not is_ref(ref):
            return None
        with self._expecting_repository():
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
        """Those that arrived. None if it lacks one, which fails the whole fetch."""
        try:
            return self._fetch(commits) if commits else []
        except GitError as error:
            if _NO_COMMIT.search(error.stderr):
                return None
            raise

    def offered(self, commits: Collection[str]) -> tuple[list[str], bool]:
        """Those of the commits that it surely has, and whether it can have no others."""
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
        options = ("--quiet", "--no-tags", "--no-prune", "--no-recurse-submodules", "--stdin")
        self._run("fetch", *options, "--", self._url, stdin=lines(sources))
        # FETCH_HEAD leaves out what git refused for lack of history.
        arrived = (self._git_dir / "FETCH_HEAD").read_bytes().splitlines()
        return [line[:40].decode() for line in arrived]

    def _run(self, *arguments: str, stdin: bytes = b"") -> bytes:
        run = partial(git_remote, self._git_dir, *arguments, stdin=stdin)
        login = None
        # A public repository can be fetched while no token is to be had.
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
    def _expecting_repository(self) -> Iterator[None]:
        missing = NotFoundError(f"There is no git repository at {self}.")
        if not self._url or self._url.startswith("-") or "\0" in self._url:
            raise missing
        try:
            yield
        except GitError as error:
            if _NO_REPOSITORY.search(error.stderr):
                raise missing from error
            raise
