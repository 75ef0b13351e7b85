"""A read-only view of the user's own repository: its branches, its remotes and its work tree.

CI systems make shallow or partial clones. What such a clone lacks is fetched into the mirror, and
never into the clone.
"""

import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Literal

import pygit2

from stackqual.core.errors import NotFoundError, StackqualError
from stackqual.core.pulls import Pull, pull_name
from stackqual.core.text import listed
from stackqual.git.copying import commits_in, copy_history
from stackqual.git.history import History, has_ancestor
from stackqual.git.mirror import Mirror
from stackqual.git.program import Connection, GitError, git, git_with_status, lines, readable
from stackqual.git.remote import Address, Logins, repo_name_of_url, sha256_unsupported
from stackqual.git.submodules import LocalCopy


class Clone:
    """The user's repository, opened from any folder of a work tree or of a bare repository."""

    def __init__(self, path: Path) -> None:
        found = pygit2.discover_repository(str(path), True) if path.is_dir() else None
        if found is None:
            raise NotFoundError(f"{path} is not in a git repository.")
        self.git_dir = Path(found)
        common = git(self.git_dir, "rev-parse", "--path-format=absolute", "--git-common-dir")
        self.url = os.fsdecode(common.removesuffix(b"\n"))
        """Where a mirror fetches this repository's commits from."""
        if not self._query("rev-list", "--max-count=1", "--all"):
            raise NotFoundError(f"The repository at {path} has no commits yet.")
        if self._query("rev-parse", "--show-object-format") == "sha256":
            raise NotFoundError(sha256_unsupported(path))

    @cached_property
    def incompleteness(self) -> Literal["shallow", "partial"] | None:
        if Path(self.url, "shallow").exists():
            return "shallow"
        partial = r"^(remote\..*\.(promisor|partialclonefilter)|extensions\.partialclone)$"
        return "partial" if self._config(partial) else None

    @cached_property
    def origin_url(self) -> str | None:
        return self._query("config", "--get", "remote.origin.url") or None

    @cached_property
    def upstream_url(self) -> str:
        """The URL that the repository was cloned from. Submodule URLs are relative to it."""
        return self._remote_url or self.url.removesuffix("/.git")

    @cached_property
    def _remote_url(self) -> str | None:
        urls = dict(self._config(r"^remote\..*\.url$"))
        url = urls.get("remote.origin.url") or next(iter(urls.values()), None)
        if url and url.startswith(("./", "../")):
            return os.path.normpath(Path(self.url.removesuffix("/.git"), url))
        return url

    @cached_property
    def settings(self) -> tuple[tuple[str, str], ...]:
        """The clone's git settings for reaching other repositories, including any credentials."""
        return tuple(self._config(r"^(http\.|url\.|credential\.|core\.sshcommand$)"))

    def origin(self, logins: Logins) -> Address | None:
        url = self._remote_url
        return Address(url, logins, Connection(self.settings)) if url else None

    def local_copy(self) -> LocalCopy:
        common = Path(self.url)
        # Each linked work tree has its own repositories for submodules.
        linked = [modules.parent for modules in sorted(common.glob("worktrees/*/modules"))]
        top = [common.parent.resolve()] if common.name == ".git" else []
        return LocalCopy((common, *linked), tuple(top))

    @cached_property
    def name(self) -> str:
        """The origin's ``owner/name``, or else ``local/`` and the name of the clone's folder."""
        if hosted := repo_name_of_url(self.origin_url or ""):
            return hosted
        git_dir = Path(self.url)
        folder = git_dir.parent.name if git_dir.name == ".git" else git_dir.name
        return "local/" + re.sub(r"[^A-Za-z0-9_.-]+", "-", folder.removesuffix(".git"))

    def default_branch(self) -> str:
        named = self._query("symbolic-ref", "--quiet", "refs/remotes/origin/HEAD")
        known = self._branches("refs/heads/") | self._branches("refs/remotes/origin/")
        for branch in (named.removeprefix("refs/remotes/origin/"), "main", "master", "trunk"):
            if branch in known:
                return branch
        choices = f": {listed(sorted(known), last='or')}" if known else ""
        raise NotFoundError(
            f"The default branch is not known; name the target with --base{choices}."
        )

    def checked_out(self) -> str | None:
        """The branch that is checked out, or None if ``HEAD`` is detached."""
        return self._query("symbolic-ref", "--quiet", "HEAD").removeprefix("refs/heads/") or None

    def current_branch(self) -> str:
        """The branch that is checked out, or ``HEAD`` if it is detached, as CI systems leave it."""
        return self.checked_out() or "HEAD"

    def target_commit(self, branch: str) -> str:
        """The commit of the local branch, or of origin's branch if that is strictly ahead."""
        local, remote = self._branches("refs/heads/"), self._branches("refs/remotes/origin/")
        if branch not in local:
            if branch not in remote:
                raise _no_branch(branch, local | remote)
            return remote[branch]
        ours, theirs = local[branch], remote.get(branch, local[branch])
        return theirs if has_ancestor(self._with_history_of([ours, theirs]), theirs, ours) else ours

    def has_branch(self, branch: str) -> bool:
        return branch in self._branches("refs/heads/") | self._branches("refs/remotes/origin/")

    def branch_names(self) -> list[str]:
        """The possible targets: origin's branches, or the local ones if origin has none."""
        return list(self._branches("refs/remotes/origin/") or self._branches("refs/heads/"))

    def tags(self, mirror: Mirror) -> dict[str, str]:
        return mirror.remote(self.url).tags()

    def fetch_into(self, mirror: Mirror, commits: Collection[str]) -> None:
        """Fetch and pin the commits that are available, with all their history."""
        mirror.fetch_commits(self.url, commits)

    def _with_history_of(self, commits: Collection[str]) -> Path:
        """The path of a repository that has the complete history of these commits."""
        return self.git_dir

    def branch_pulls(self, repo_name: str, target: str, branch: str) -> list[Pull]:
        """A pull for the branch and for each local branch below it, from the bottom up."""
        branches = self._branches("refs/heads/")
        if branch == "HEAD" and (branch := self.current_branch()) == "HEAD":
            branches[branch] = self._query("rev-parse", "--verify", "HEAD")
        if branch not in branches:
            raise _no_branch(branch, branches, kind="local branch")
        if branch == target:
            others = sorted(branches.keys() - {target})
            hint = f", or name one: {listed(others, 5, 'or')}" if others else ""
            raise StackqualError(
                f"{branch!r} is the target itself, so there is no change to check. "
                f"Commit a change on a branch (git switch -c NAME){hint}."
            )
        return self._pulls(repo_name, target, {branches[branch]: branch}, [branches[branch]])

    def every_branch(self, repo_name: str, target: str, stack: Sequence[Pull]) -> list[Pull]:
        """The stack's pulls, and a pull for each other local branch that the target lacks."""
        layers = {pull.head: pull.head_branch for pull in stack}
        heads = [*layers, *self._branches("refs/heads/").values()]
        named = {pull.name for pull in stack}
        found = self._pulls(repo_name, target, layers, heads)
        return [*stack, *(pull for pull in found if pull.name not in named)]

    def _pulls(
        self, repo_name: str, target: str, layers: dict[str, str], heads: list[str]
    ) -> list[Pull]:
        """Describe as pulls the local branches that lie between the target and ``heads``.

        ``layers`` maps a commit to the branch to prefer if several branches point at it.
        """
        base = self.target_commit(target)
        history = History(self._with_history_of([base, *heads]), base, heads)
        trunks = {target}
        with suppress(NotFoundError):
            trunks.add(self.default_branch())

        # A commit gets one layer only. A second branch at the same commit would be an empty pull.
        for name, commit in self._branches("refs/heads/").items():
            if commit in history.parents and name not in trunks:
                layers.setdefault(commit, name)

        # Find the nearest layers under each commit, with those of its first parent first.
        below: dict[str, list[str]] = {}
        for commit, parents in history.parents.items():
            nearest = [c for p in parents for c in ([p] if p in layers else below.get(p, []))]
            below[commit] = history.newest(nearest) if len(parents) > 1 else nearest

        commits = [c for c in history.parents if c in layers] or heads[:1]
        log = ("log", "--no-walk=unsorted", "--no-show-signature", "--format=%s%x00%an", "--stdin")
        summaries = readable(git(self.git_dir, *log, stdin=lines(commits))).split("\n")
        pulls = []
        for commit, summary in zip(commits, summaries[:-1], strict=True):
            base_branch, *merged = [layers[c] for c in below.get(commit, [])] or [target]
            title, _, author = summary.partition("\0")
            pulls.append(
                Pull(
                    repo=repo_name,
                    number=None,
                    title=title,
                    # A pull has only one base branch, so declare the other branches that it merged.
                    body="\n".join(f"Depends on {pull_name(repo_name, name)}" for name in merged),
                    author=author,
                    base_branch=base_branch,
                    head_branch=layers[commit],
                    head=commit,
                )
            )
        return pulls

    def _branches(self, prefix: str) -> dict[str, str]:
        listing = self._query("for-each-ref", "--format=%(objectname) %(symref) %(refname)", prefix)
        rows = (line.split(" ") for line in listing.split("\n") if line)
        return {ref.removeprefix(prefix): commit for commit, alias, ref in rows if not alias}

    def _config(self, pattern: str) -> list[tuple[str, str]]:
        arguments = ("config", "--null", "--get-regexp", pattern)
        listing = os.fsdecode(git_with_status(self.git_dir, *arguments, accept=(0, 1))[1])
        rows = (row.partition("\n") for row in listing.split("\0")[:-1])
        return [(key, value if has_value else "true") for key, has_value, value in rows]

    def _query(self, *arguments: str) -> str:
        """Run git and return its answer, which is empty if the requested value is not set."""
        answer = git_with_status(self.git_dir, *arguments, accept=(0, 1))[1]
        return readable(answer).removesuffix("\n")


def with_full_history(clone: Clone, mirror: Mirror, logins: Logins) -> Clone:
    """The clone, or a view that completes its history in the mirror if it is shallow or partial."""
    return _IncompleteClone(clone, mirror, logins) if clone.incompleteness else clone


class _IncompleteClone(Clone):
    """A shallow or partial clone.

    Questions of ancestry go to the mirror, because a truncated history gives wrong answers.
    """

    def __init__(self, clone: Clone, mirror: Mirror, logins: Logins) -> None:
        super().__init__(clone.git_dir)
        self._mirror, self._origin = mirror, self.origin(logins)

    def default_branch(self) -> str:
        try:
            return super().default_branch()
        except NotFoundError:
            if self._origin_default_branch:
                return self._origin_default_branch
            raise

    def target_commit(self, branch: str) -> str:
        """Fetch the target from origin if necessary. CI fetches only the branch that it tests."""
        if self._origin is None or self.has_branch(branch):
            return super().target_commit(branch)
        try:
            return self._mirror.fetch_branch(self._origin, branch)
        except (GitError, NotFoundError):
            self._origin_branch_commits()  # If origin cannot be reached, raise that error instead.
            raise

    def tags(self, mirror: Mirror) -> dict[str, str]:
        origin_tags = {}
        with suppress(NotFoundError, GitError):  # The check may not need origin otherwise.
            origin_tags = mirror.remote(self._origin).tags() if self._origin else {}
        return origin_tags | super().tags(mirror)

    def fetch_into(self, mirror: Mirror, commits: Collection[str]) -> None:
        needed = mirror.unpinned(commits)
        here = commits_in(mirror, Path(self.url), needed)
        if here and not copy_history(mirror, Path(self.url), here):
            self._fetch_missing_history(here)
        if self._origin:
            mirror.fetch_commits(self._origin, needed)

    def _with_history_of(self, commits: Collection[str]) -> Path:
        self.fetch_into(self._mirror, commits)
        return self._mirror.path

    def _fetch_missing_history(self, commits: list[str]) -> None:
        """Fetch the history below the clone's unpushed commits, and then copy those commits."""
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
        # A branch may have been force-pushed since, or the clone may have fetched a commit by its
        # id.
        mirror.fetch_commits(self._origin, [*self._origin_branch_commits(), *unpushed])
        if not copy_history(mirror, Path(self.url), commits):
            raise GitError(
                f"{problem}, and {self._origin} did not provide the rest of its history."
            )

    @property
    def _problem(self) -> str:
        return f"The repository at {self.url} is a {self.incompleteness} clone"

    def _origin_branch_commits(self) -> list[str]:
        try:
            return self._mirror.remote(self._origin).branch_commits() if self._origin else []
        except (GitError, NotFoundError) as error:
            raise GitError(f"{self._problem}, and the rest cannot be fetched: {error}") from error

    @cached_property
    def _origin_default_branch(self) -> str | None:
        with suppress(NotFoundError, GitError):
            return self._mirror.remote(self._origin).default_branch() if self._origin else None
        return None


class UserWorkTree:
    """The user's files as they are on disk. Unlike ``Clone``, it works before the first commit."""

    def __init__(self, git_dir: Path, top: Path, excludes: Path) -> None:
        self._git_dir, self.top, self._excludes = git_dir, top, excludes

    def has_commits(self) -> bool:
        return bool(git(self._git_dir, "rev-list", "--max-count=1", "--all"))

    def ignored(self) -> set[str]:
        """The ignored paths. A folder that is ignored entirely is listed without its files."""
        options = ("--others", "--ignored", "--exclude-standard", "--directory")
        return {path.removesuffix("/") for path in self._list("ls-files", *options)}

    def uncommitted(self) -> list[str]:
        options = ("--porcelain", "--no-renames", "--untracked-files=normal")
        return [entry[3:] for entry in self._list("status", *options, "--ignore-submodules=dirty")]

    def _list(self, *arguments: str) -> list[str]:
        # Without GIT_OPTIONAL_LOCKS=0, `git status` would write to the user's index.
        env = {"GIT_WORK_TREE": str(self.top), "GIT_OPTIONAL_LOCKS": "0"}
        config = ("-c", f"core.excludesFile={self._excludes}", "-c", "core.fsmonitor=false")
        listing = git(self._git_dir, "-C", str(self.top), *config, *arguments, "-z", env=env)
        return os.fsdecode(listing).split("\0")[:-1]


def work_tree_at(path: Path) -> UserWorkTree | None:
    """The work tree that contains the path. None outside a repository, and in a bare one."""
    here = path.resolve()
    top = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), None)
    found = pygit2.discover_repository(str(here), True)
    if not (top and found and found == pygit2.discover_repository(str(top), True)):
        return None
    return UserWorkTree(Path(found), top, _global_excludes())


def _no_branch(branch: str, known: dict[str, str], kind: str = "branch") -> NotFoundError:
    close = " or ".join(map(repr, get_close_matches(branch, known)))
    hint = f"; did you mean {close}?" if close else "."
    return NotFoundError(f"There is no {kind} named {branch!r}{hint}")


def _global_excludes() -> Path:
    """The user's global ignore file.

    Git runs without the user's configuration, but a file that they ignore must not count as a
    change.
    """
    try:
        named = pygit2.Config.get_global_config()["core.excludesFile"]
    except (KeyError, OSError, pygit2.GitError):
        named = None
    usual = f"{os.environ.get('XDG_CONFIG_HOME') or '~/.config'}/git/ignore"
    return Path(os.path.expanduser(named or usual))
