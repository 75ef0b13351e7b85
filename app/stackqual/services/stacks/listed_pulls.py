"""Pulls that are all known beforehand, as from ``--pulls`` or local branches."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from stackqual.domain.branches import folder_of
from stackqual.domain.pulls import Pull, split_name


class ListedPulls:
    def __init__(
        self,
        pulls: Iterable[Pull],
        tip_patches: Mapping[str, str],
        fetch: Callable[[Pull], object] = lambda pull: None,
        above: Callable[[Collection[str]], Collection[str]] = lambda commits: (),
    ) -> None:
        """``fetch`` is called for each pull that a stack names, as few of a long list ever are.

        ``above`` gives the commits of open pulls that descend from some others.
        """
        self._fetch, self._above = fetch, above
        self._named: dict[tuple[str, str], Pull] = {}
        self._branches: dict[str, list[Pull]] = defaultdict(list)
        self._marks: dict[str, list[Pull]] = defaultdict(list)
        for pull in sorted(pulls, key=lambda pull: pull.number or 0, reverse=True):
            self._named[pull.repo.lower(), pull.key] = pull
            if not pull.from_fork:
                self._branches[pull.head_branch].append(pull)
                self._marks[f"folder:{folder_of(pull.head_branch)}"].append(pull)
            self._marks[f"base:{pull.base_branch}"].append(pull)
            if pull.native_stack:
                self._marks[f"stack:{pull.native_stack.id}"].append(pull)
            if pull.state == "merged":
                self._marks[f"merged:{pull.head}"].append(pull)
            for head in pull.heads if pull.state == "open" else ():
                self._marks[f"commit:{head}"].append(pull)
                self._marks[f"patch:{tip_patches.get(head)}"].append(pull)

    def named(self, name: str) -> Pull | None:
        repo, key = split_name(name)
        if pull := self._named.get((repo.lower(), key)):
            self._fetch(pull)
        return pull

    def from_branch(self, branch: str) -> Sequence[Pull]:
        for pull in (found := self._branches.get(branch, [])):
            self._fetch(pull)
        return found

    def into_branch(self, branch: str) -> Sequence[Pull]:
        return self._marked([f"base:{branch}"])

    def under(self, prefix: str) -> Sequence[Pull]:
        for pull in (found := self._marked([f"folder:{prefix}"])):
            if pull.state == "open":
                self._fetch(pull)
        return found

    def in_native_stack(self, id: int) -> Sequence[Pull]:
        return self._marked([f"stack:{id}"])

    def with_head(self, commits: Collection[str]) -> Sequence[Pull]:
        return self._marked(f"commit:{commit}" for commit in commits)

    def with_tip_patch(self, patches: Collection[str]) -> Sequence[Pull]:
        return self._marked(f"patch:{patch}" for patch in patches)

    def merged_at(self, commits: Collection[str]) -> Sequence[Pull]:
        return self._marked(f"merged:{commit}" for commit in commits)

    def sharing(self, commits: Collection[str]) -> Sequence[Pull]:
        return self.with_head(self._above(commits))

    def _marked(self, marks: Iterable[str]) -> list[Pull]:
        return list({p.name: p for mark in marks for p in self._marks.get(mark, ())}.values())
