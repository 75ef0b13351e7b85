"""The commits above a base, read once so that questions of ancestry cost no further walks."""

from collections.abc import Collection, Iterable
from pathlib import Path

from stackqual.git.program import git, lines


class History:
    """What some heads reach and the base does not."""

    def __init__(self, git_dir: Path, base: str, heads: Collection[str] = ()) -> None:
        self._git_dir = git_dir
        self._base = base
        self._position: dict[str, int] = {}
        self._reached: dict[str, frozenset[str]] = {}
        self._read: set[str] = set()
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
        return frozenset().union(*map(self._reach, heads))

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
