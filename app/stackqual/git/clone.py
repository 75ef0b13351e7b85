"""A read-only view of the user's own repository."""

import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Literal

import pygit2

from stackqual.domain.errors import NotFoundError, StackqualError
from stackqual.domain.pulls import Pull, pull_name
from stackqual.domain.wording import listed
from stackqual.git.environment import Connection
from stackqual.git.history import History, holds
from stackqual.git.mirror import Mirror
from stackqual.git.origin import name_in
from stackqual.git.program import git, git_with_status, lines, readable
from stackqual.git.remote import Address, Logins, sha256_refusal
from stackqual.git.submodules import LocalCopy


class Clone:
    """Opened from any folder of a work tree, linked or not, or of a bare repository."""

    def __init__(self, path: Path) -> None:
        found = pygit2.discover_repository(str(path), True) if path.is_dir() else None
        if found is None:
            raise NotFoundError(f"{path} is not in a git repository.")
        self.git_dir = Path(found)
        common = git(self.git_dir, "rev-parse", "--path-format=absolute", "--git-common-dir")
        self.url = os.fsdecode(common.removesuffix(b"\n"))
        """Where a mirror fetches this repository's commits from."""
        if not self._ask("rev-list", "--max-count=1", "--all"):
            raise NotFoundError(f"The repository at {path} has no commits yet.")
        if self._ask("rev-parse", "--show-object-format") == "sha256":
            raise NotFoundError(sha256_refusal(path))

    @cached_property
    def lack(self) -> Literal["shallow", "partial"] | None:
        if Path(self.url, "shallow").exists():
            return "shallow"
        partial = r"^(remote\..*\.(promisor|partialclonefilter)|extensions\.partialclone)$"
        return "partial" if self._config(partial) else None

    @cached_property
    def origin_url(self) -> str | None:
        return self._ask("config", "--get", "remote.origin.url") or None

    @cached_property
    def upstream_url(self) -> str:
        """The repository that it was cloned from, to which the URLs of submodules are relative."""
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
        """Its own git settings for reaching other repositories, with any credentials."""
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
        if hosted := name_in(self.origin_url or ""):
            return hosted
        git_dir = Path(self.url)
        folder = git_dir.parent.name if git_dir.name == ".git" else git_dir.name
        return "local/" + re.sub(r"[^A-Za-z0-9_.-]+", "-", folder.removesuffix(".git"))

    def default_branch(self) -> str:
        named = self._ask("symbolic-ref", "--quiet", "refs/remotes/origin/HEAD")
        known = self._branches("refs/heads/") | self._branches("refs/remotes/origin/")
        for branch in (named.removeprefix("refs/remotes/origin/"), "main", "master", "trunk"):
            if branch in known:
                return branch
        choices = f": {listed(sorted(known), last='or')}" if known else ""
        raise NotFoundError(
            f"The default branch is not known; name the target with --base{choices}."
        )

    def checked_out(self) -> str | None:
        return self._ask("symbolic-ref", "--quiet", "HEAD").removeprefix("refs/heads/") or None

    def current_branch(self) -> str:
        """CI systems leave a commit checked out with no branch, and it then goes by ``HEAD``."""
        return self.checked_out() or "HEAD"

    def target_commit(self, branch: str) -> str:
        """The local branch or origin's, whichever is ahead; the local one if they diverged."""
        local, remote = self._branches("refs/heads/"), self._branches("refs/remotes/origin/")
        if branch not in local:
            if branch not in remote:
                raise _no_branch(branch, local | remote)
            return remote[branch]
        ours, theirs = local[branch], remote.get(branch, local[branch])
        return theirs if holds(self._ancestry([ours, theirs]), theirs, ours) else ours

    def has_branch(self, branch: str) -> bool:
        return branch in self._branches("refs/heads/") | self._branches("refs/remotes/origin/")

    def branch_names(self) -> list[str]:
        """Those that pulls can go into: origin's, or its own if it has no origin."""
        return list(self._branches("refs/remotes/origin/") or self._branches("refs/heads/"))

    def tags(self, mirror: Mirror) -> dict[str, str]:
        return mirror.remote(self.url).tags()

    def fetch_into(self, mirror: Mirror, commits: Collection[str]) -> None:
        """Fetch and pin those of the commits that can be had, with all their history."""
        mirror.fetch_commits(self.url, commits)

    def _ancestry(self, commits: Collection[str]) -> Path:
        """A repository that has the whole history of these commits."""
        return self.git_dir

    def branch_pulls(self, repo_name: str, target: str, branch: str) -> list[Pull]:
        """The local branches below a branch, each after those below it, and then the branch."""
        branches = self._branches("refs/heads/")
        if branch == "HEAD" and (branch := self.current_branch()) == "HEAD":
            branches[branch] = self._ask("rev-parse", "--verify", "HEAD")
        if branch not in branches:
            raise _no_branch(branch, branches, kind="local branch")
        if branch == target:
            others = sorted(branches.keys() - {target})
            naming = f", or name one: {listed(others, 5, 'or')}" if others else ""
            raise StackqualError(
                f"{branch!r} is the target itself, so there is no change to judge. "
                f"Commit one on a branch (git switch -c NAME){naming}."
            )
        return self._pulls(repo_name, target, {branches[branch]: branch}, [branches[branch]])

    def every_branch(self, repo_name: str, target: str, stack: Sequence[Pull]) -> list[Pull]:
        """The stack's pulls, and one for each other local branch that the target does not hold."""
        layers = {pull.head: pull.head_branch for pull in stack}
        heads = [*layers, *self._branches("refs/heads/").values()]
        named = {pull.name for pull in stack}
        found = self._pulls(repo_name, target, layers, heads)
        return [*stack, *(pull for pull in found if pull.name not in named)]

    def _pulls(
        self, repo_name: str, target: str, layers: dict[str, str], heads: list[str]
    ) -> list[Pull]:
        """``layers`` has the branches that go first where several name one commit."""
        base = self.target_commit(target)
        history = History(self._ancestry([base, *heads]), base, heads)
        trunks = {target}
        with suppress(NotFoundError):
            trunks.add(self.default_branch())

        # One layer per commit: a second name for it would be a pull with nothing in it.
        for name, commit in self._branches("refs/heads/").items():
            if commit in history.parents and name not in trunks:
                layers.setdefault(commit, name)

        # The nearest layers under each commit, the first parent's first.
        below: dict[str, list[str]] = {}
        for commit, parents in history.parents.items():
            nearest = [c for p in parents for c in ([p] if p in layers else below.get(p, []))]
            below[commit] = history.newest(nearest) if len(parents) > 1 else nearest

        commits = [c for c in history.parents if c in layers] or heads[:1]
        log = ("log", "--no-walk=unsorted", "--no-show-signature", "--format=%s%x00%an", "--stdin")
        abouts = readable(git(self.git_dir, *log, stdin=lines(commits))).split("\n")
        pulls = []
        for commit, about in zip(commits, abouts[:-1], strict=True):
            base_branch, *merged = [layers[c] for c in below.get(commit, [])] or [target]
            title, _, author = about.partition("\0")
            pulls.append(
                Pull(
                    repo=repo_name,
                    number=None,
                    title=title,
                    # A pull has one base branch, so the others that it merged are declared.
                    body="\n".join(f"Depends on {pull_name(repo_name, name)}" for name in merged),
                    author=author,
                    base_branch=base_branch,
                    head_branch=layers[commit],
                    head=commit,
                )
            )
        return pulls

    def _branches(self, prefix: str) -> dict[str, str]:
        listing = self._ask("for-each-ref", "--format=%(objectname) %(symref) %(refname)", prefix)
        rows = (line.split(" ") for line in listing.split("\n") if line)
        return {ref.removeprefix(prefix): commit for commit, alias, ref in rows if not alias}

    def _config(self, pattern: str) -> list[tuple[str, str]]:
        asking = ("config", "--null", "--get-regexp", pattern)
        listing = os.fsdecode(git_with_status(self.git_dir, *asking, accept=(0, 1))[1])
        rows = (row.partition("\n") for row in listing.split("\0")[:-1])
        return [(key, value if has_value else "true") for key, has_value, value in rows]

    def _ask(self, *arguments: str) -> str:
        """Git's answer, which is empty if what was asked for is not set."""
        answer = git_with_status(self.git_dir, *arguments, accept=(0, 1))[1]
        return readable(answer).removesuffix("\n")


def _no_branch(branch: str, known: dict[str, str], kind: str = "branch") -> NotFoundError:
    close = " or ".join(map(repr, get_close_matches(branch, known)))
    hint = f"; did you mean {close}?" if close else "."
    return NotFoundError(f"There is no {kind} named {branch!r}{hint}")
