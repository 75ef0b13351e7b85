"""The commits above a base, read once so that questions of ancestry cost no further walks."""

from collections.abc import Collection, Iterable
from functools import cache, partial
from pathlib import Path

from stackqual.git.program import git, git_with_status, lines


def holds(git_dir: Path, commit: str, ancestor: str) -> bool:
    question = ("merge-base", "--is-ancestor", ancestor, commit)
    return commit == ancestor or git_with_status(git_dir, *question, accept=(0, 1))[0] == 0


def merge_bases(git_dir: Path, one: str, other: str) -> list[str]:
    answer = git_with_status(git_dir, "merge-base", "--all", one, other, accept=(0, 1))[1]
    return answer.decode().split()


def independent(git_dir: Path, commits: Collection[str]) -> set[str]:
    """Those that no other of them reaches."""
    if len(commits) < 2:
        return set(commits)
    return set(git(git_dir, "merge-base", "--independent", *commits).decode().split())


class History:
    """What some heads reach and the base does not."""

    def __init__(self, git_dir: Path, base: str, heads: Collection[str] = ()) -> None:
        self._git_dir = git_dir
        self._base = base
        self._position: dict[str, int] = {}
        self._reached: dict[str, frozenset[str]] = {}
        self._read: set[str] = set()
        self._holds = cache(partial(holds, git_dir))
        self.parents: dict[str, tuple[str, ...]] = {}
        """Every commit comes after its parents."""
        self.add(heads)

    def add(self, heads: Collection[str]) -> None:
        new = sorted(set(heads) - self._read - self.parents.keys())
        if not new:
            return
        self._read.update(new)
        walk = ("rev-list", "--parents", "--topo-order", "--reverse", "--stdin")
        listing = git(self._git_dir, *walk, stdin=lines([*new, f"^{self._base}"]))
        for commit, *parents in map(str.split, listing.decode().splitlines()):
            self.parents.setdefault(commit, tuple(parents))
            self._position.setdefault(commit, len(self._position))

    def reach(self, *heads: str) -> frozenset[str]:
        """The heads and their ancestors, less what the base holds."""
        if len(heads) == 1:
            return self._reach(heads[0])
        return frozenset().union(*map(self._reach, heads))

    def holds(self, head: str, commit: str) -> bool:
        """Whether a head that was read reaches the commit, which the base may hold too."""
        if commit in self.parents:
            return commit in self._reach(head)
        # The pulls of a stack share their fork points, so git is asked once for them all.
        forks = self.boundary(self._reach(head)) if head in self.parents else {head}
        return any(self._holds(fork, commit) for fork in forks)

    def above(self, commits: Collection[str]) -> set[str]:
        """The commits and their descendants."""
        found = set(commits)
        for commit, parents in self.parents.items():
            if not found.isdisjoint(parents):
                found.add(commit)
        return found

    def boundary(self, commits: Collection[str]) -> set[str]:
        """The parents of the commits that are not among them."""
        return {parent for commit in commits for parent in self.parents[commit]} - set(commits)

    def oldest_first(self, commits: Iterable[str]) -> tuple[str, ...]:
        return tuple(sorted(commits, key=self._position.__getitem__))

    def newest(self, commits: Iterable[str]) -> list[str]:
        """Those that no other of them reaches, in the order given."""
        distinct = list(dict.fromkeys(commits))
        below = self.reach(*(parent for commit in distinct for parent in self.parents[commit]))
        return [commit for commit in distinct if commit not in below]

    def _reach(self, head: str) -> frozenset[str]:
        if head not in self._reached:
            found: set[str] = set()
            pending = [head]
            while pending:
                commit = pending.pop()
                if commit in self.parents and commit not in found:
                    found.add(commit)
                    pending += self.parents[commit]
            self._reached[head] = frozenset(found)
        return self._reached[head]
