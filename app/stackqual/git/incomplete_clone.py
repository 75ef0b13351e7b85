"""A shallow or partial clone, as CI systems make. What it lacks goes into the mirror alone."""

from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from stackqual.domain.errors import NotFoundError
from stackqual.git.clone import Clone
from stackqual.git.copying import commits_in, copy_history
from stackqual.git.mirror import Mirror
from stackqual.git.program import GitError, git, lines
from stackqual.git.remote import Logins


def completed(clone: Clone, mirror: Mirror, logins: Logins) -> Clone:
    return IncompleteClone(clone, mirror, logins) if clone.lack else clone


class IncompleteClone(Clone):
    """Questions of ancestry go to the mirror, since a cut-off history gives wrong answers."""

    def __init__(self, clone: Clone, mirror: Mirror, logins: Logins) -> None:
        super().__init__(clone.git_dir)
        self._mirror, self._origin = mirror, self.origin(logins)

    def default_branch(self) -> str:
        try:
            return super().default_branch()
        except NotFoundError:
            if self._origins_default:
                return self._origins_default
            raise

    def target_commit(self, branch: str) -> str:
        """CI fetches only the branch that it tests, so the target may be only at the origin."""
        if self._origin is None or self.has_branch(branch):
            return super().target_commit(branch)
        try:
            return self._mirror.fetch_branch(self._origin, branch)
        except (GitError, NotFoundError):
            self._origins_branches()  # It raises if the fault is the origin's and not the name's.
            raise

    def tags(self, mirror: Mirror) -> dict[str, str]:
        theirs = {}
        with suppress(NotFoundError, GitError):  # The mirror may have all else that is needed.
            theirs = mirror.remote(self._origin).tags() if self._origin else {}
        return theirs | super().tags(mirror)

    def fetch_into(self, mirror: Mirror, commits: Collection[str]) -> None:
        wanted = mirror.unpinned(commits)
        here = commits_in(mirror, Path(self.url), wanted)
        if here and not copy_history(mirror, Path(self.url), here):
            self._complete(here)
        if self._origin:
            mirror.fetch_commits(self._origin, wanted)

    def _ancestry(self, commits: Collection[str]) -> Path:
        self.fetch_into(self._mirror, commits)
        return self._mirror.path

    def _complete(self, commits: list[str]) -> None:
        """Fetch the history on which the clone's own commits stand, and then copy those."""
        mirror, problem = self._mirror, self._problem
        if self._origin is None:
            raise NotFoundError(f"{problem}, and has no remote from which to fetch the rest.")
        walk = ("rev-list", "--parents", "--stdin", "--not", "--remotes")
        rows = git(self.git_dir, *walk, stdin=lines(commits)).decode().splitlines()
        unpushed = {commit: parents for commit, *parents in map(str.split, rows)}
        below = {*commits, *(parent for parents in unpushed.values() for parent in parents)}
        cut_off = [commit for commit, parents in unpushed.items() if not parents]
        mirror.fetch_commits(self._origin, sorted({*cut_off, *below.difference(unpushed)}))
        if copy_history(mirror, Path(self.url), commits):
            return
        # A branch may have been force-pushed since, or a commit fetched by its id.
        mirror.fetch_commits(self._origin, [*self._origins_branches(), *unpushed])
        if not copy_history(mirror, Path(self.url), commits):
            raise GitError(f"{problem}, and {self._origin} did not give the rest of its history.")

    @property
    def _problem(self) -> str:
        return f"The repository at {self.url} is a {self.lack} clone"

    def _origins_branches(self) -> list[str]:
        try:
            return self._mirror.remote(self._origin).branches() if self._origin else []
        except (GitError, NotFoundError) as error:
            raise GitError(f"{self._problem}, and the rest cannot be fetched: {error}") from error

    @cached_property
    def _origins_default(self) -> str | None:
        with suppress(NotFoundError, GitError):
            return self._mirror.remote(self._origin).default_branch() if self._origin else None
        return None
