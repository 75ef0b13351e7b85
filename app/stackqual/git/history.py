"""Questions about commits: their ancestry, their messages and the nearest version tag."""

import re
import tempfile
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path

from stackqual.core.records import Record
from stackqual.git.mirror import Mirror
from stackqual.git.program import git, git_with_status, lines, only_objects_of, readable

_LAST_SECOND = 253_402_300_799
"""The last second of the year 9999. A commit can claim any date."""
_RELEASE = re.compile(r"v\d")


class Commit(Record):
    id: str
    author: str
    subject: str


@dataclass(frozen=True)
class CommitDetails:
    """A commit's message and authorship, as a reviewer reads them."""

    message: str
    author: str
    authored_at: datetime
    is_merge: bool


class History:
    """The commits that some heads reach and the base does not.

    They are read from git once, so that later questions about ancestry need no further walk.
    """

    def __init__(self, git_dir: Path, base: str, heads: Collection[str] = ()) -> None:
        self._git_dir = git_dir
        self._base = base
        self._position: dict[str, int] = {}
        self._reachable: dict[str, frozenset[str]] = {}
        self._walked_heads: set[str] = set()
        self._has_ancestor = cache(partial(has_ancestor, git_dir))
        self.parents: dict[str, tuple[str, ...]] = {}
        """The parents of each commit. Every commit is listed after its parents."""
        self.add(heads)

    def add(self, heads: Collection[str]) -> None:
        """Read the commits of further heads."""
        new = sorted(set(heads) - self._walked_heads - self.parents.keys())
        if not new:
            return
        self._walked_heads.update(new)
        walk = ("rev-list", "--parents", "--topo-order", "--reverse", "--stdin")
        listing = git(self._git_dir, *walk, stdin=lines([*new, f"^{self._base}"]))
        for commit, *parents in map(str.split, listing.decode().splitlines()):
            self.parents.setdefault(commit, tuple(parents))
            self._position.setdefault(commit, len(self._position))

    def reachable(self, *heads: str) -> frozenset[str]:
        """The heads and their ancestors, except for the commits that the base contains."""
        if len(heads) == 1:
            return self._reachable_from(heads[0])
        return frozenset().union(*map(self._reachable_from, heads))

    def has_ancestor(self, head: str, commit: str) -> bool:
        """Whether a head that was read contains the commit. The base may contain it too."""
        if commit in self.parents:
            return commit in self._reachable_from(head)
        # The pulls of a stack share their fork points, so one cached answer serves them all.
        forks = self.boundary(self._reachable_from(head)) if head in self.parents else {head}
        return any(self._has_ancestor(fork, commit) for fork in forks)

    def with_descendants(self, commits: Collection[str]) -> set[str]:
        """The commits and their descendants."""
        found = set(commits)
        for commit, parents in self.parents.items():
            if not found.isdisjoint(parents):
                found.add(commit)
        return found

    def boundary(self, commits: Collection[str]) -> set[str]:
        """The parents of the commits that are not among the commits themselves."""
        return {parent for commit in commits for parent in self.parents[commit]} - set(commits)

    def oldest_first(self, commits: Iterable[str]) -> tuple[str, ...]:
        return tuple(sorted(commits, key=self._position.__getitem__))

    def newest(self, commits: Iterable[str]) -> list[str]:
        """The commits that are not an ancestor of any of the others, in the order given."""
        distinct = list(dict.fromkeys(commits))
        below = self.reachable(*(parent for commit in distinct for parent in self.parents[commit]))
        return [commit for commit in distinct if commit not in below]

    def _reachable_from(self, head: str) -> frozenset[str]:
        if head not in self._reachable:
            found: set[str] = set()
            pending = [head]
            while pending:
                commit = pending.pop()
                if commit in self.parents and commit not in found:
                    found.add(commit)
                    pending += self.parents[commit]
            self._reachable[head] = frozenset(found)
        return self._reachable[head]


def commit_summary(mirror: Mirror, sha: str) -> Commit:
    commit = mirror.commit(sha)
    return Commit(
        id=sha,
        author=readable(b"%s <%s>" % (commit.author.raw_name, commit.author.raw_email)),
        subject=readable(commit.raw_message.strip().partition(b"\n")[0].strip()),
    )


def commit_details(mirror: Mirror, sha: str) -> CommitDetails:
    commit = mirror.commit(sha)
    when = datetime.fromtimestamp(min(max(commit.author.time, 0), _LAST_SECOND), UTC)
    message, author = readable(commit.raw_message), readable(commit.author.raw_name)
    return CommitDetails(message.strip(), author, when, len(commit.parent_ids) > 1)


def has_ancestor(git_dir: Path, commit: str, ancestor: str) -> bool:
    """Whether ``ancestor`` is the commit itself or one of its ancestors."""
    arguments = ("merge-base", "--is-ancestor", ancestor, commit)
    return commit == ancestor or git_with_status(git_dir, *arguments, accept=(0, 1))[0] == 0


def merge_bases(git_dir: Path, one: str, other: str) -> list[str]:
    answer = git_with_status(git_dir, "merge-base", "--all", one, other, accept=(0, 1))[1]
    return answer.decode().split()


def first_merge_base(git_dir: Path, one: str, other: str) -> str | None:
    """The first of the merge bases, or None if the two commits share no history."""
    return next(iter(merge_bases(git_dir, one, other)), None)


def independent(git_dir: Path, commits: Collection[str]) -> set[str]:
    """The commits that are not an ancestor of any of the others."""
    if len(commits) < 2:
        return set(commits)
    return set(git(git_dir, "merge-base", "--independent", *commits).decode().split())


def version_tags(mirror: Mirror, commit: str, tags: Mapping[str, str]) -> str | None:
    """The tags that give a commit its version, separated by a space.

    The first is the nearest tag. If that is not a release tag, the second is the one that
    ``git describe --match 'v[0-9]*'`` would find.
    """
    nearest = nearest_tag(mirror, commit, tags)
    if nearest is None or _RELEASE.match(nearest):
        return nearest
    release = nearest_tag(mirror, commit, {n: id for n, id in tags.items() if _RELEASE.match(n)})
    return f"{nearest} {release}" if release else nearest


def nearest_tag(mirror: Mirror, commit: str, tags: Mapping[str, str]) -> str | None:
    """The tag that ``git describe --tags`` would start from. ``tags`` maps names to commits.

    Names with a digit are preferred, as in setuptools-scm, so that ``latest`` hides no release.
    """
    numbered = {name: id for name, id in tags.items() if re.search(r"\d", name)}
    for choice in (numbered, tags) if len(numbered) < len(tags) else (tags,):
        if tagged := _nearest_tagged_commit(
            mirror, commit, set(filter(mirror.has_commit, choice.values()))
        ):
            return max((name for name, id in choice.items() if id == tagged), key=_release_order)
    return None


def _nearest_tagged_commit(mirror: Mirror, commit: str, tagged: set[str]) -> str | None:
    if not tagged:
        return None
    # The mirror stores no tags, because the clones that share it may disagree about them.
    with tempfile.TemporaryDirectory(prefix="stackqual-") as folder:
        view = Path(folder)
        git(view, "init", "--quiet", "--bare", "--template=")
        (view / "packed-refs").write_bytes(lines([f"{id} refs/tags/{id}" for id in tagged]))
        env = only_objects_of(mirror.path)
        arguments = ("describe", "--tags", "--abbrev=0", f"{commit}^0")
        status, answer = git_with_status(view, *arguments, env=env, accept=(0, 128))
    return None if status else answer.decode().strip()


def _release_order(name: str) -> tuple[list[int], int, str]:
    """A sort key for one commit's tags: build-70, then v1 and v1.2.0-rc1, then v1.2.0."""
    dotted = re.search(r"\d+(?:\.\d+)+", name)
    return [int(part) for part in dotted[0].split(".")] if dotted else [], -len(name), name
