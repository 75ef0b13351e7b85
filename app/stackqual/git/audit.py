"""The audit: whether merging a branch as pushed would land its candidate, and if not, why."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from stackqual.domain.branches import PrivateBase
from stackqual.domain.reasons import Reason
from stackqual.domain.stack import Composed, Layer
from stackqual.domain.wording import listed
from stackqual.git import wording
from stackqual.git.changes import difference
from stackqual.git.compose import Conflict
from stackqual.git.history import History, merge_bases
from stackqual.git.merges import apply_change, is_written, merge_commits
from stackqual.git.mirror import Mirror
from stackqual.git.own_commits import OwnCommits, Share


@dataclass(frozen=True)
class Audit:
    mirror: Mirror
    history: History
    target: str
    own: OwnCommits
    below: Sequence[Layer]
    """The layers of the baseline."""

    def carried(self) -> Iterator[Reason]:
        if shares := self.own.carried:
            commits = self.history.oldest_first(c for share in shares for c in share.commits)
            yield wording.undeclared_commits([share.pull for share in shares], commits)

    def conflict(
        self, conflict: Conflict, steps: Sequence[Composed], private: PrivateBase | None
    ) -> Reason:
        """``steps`` are the base and each layer that did apply."""
        files = set(conflict.files)
        causes = self._causes(conflict, steps)
        rivals = [layer.pull for layer in causes]
        if conflict.layer != self.own.layer:
            return wording.conflict_below(conflict.layer.pull, rivals, self.target, conflict.files)
        needed = [
            share.pull.name
            for share in self.own.carried
            if any(files.intersection(self._touched_by(commit)) for commit in share.commits)
        ]
        if needed and not rivals:
            return wording.conflict_without(needed, conflict.files)
        how = self._how_to_resolve(causes, private)
        return wording.conflict(rivals, self.target, conflict.files, how)

    def _causes(self, conflict: Conflict, steps: Sequence[Composed]) -> list[Layer]:
        """The layers without which a file would not clash. With none, it is the target's doing.

        Their own files do not tell: one that moves a folder clashes with a file that is new there.
        """
        late, causes = conflict.layer, []
        clashing = set(conflict.files)
        earlier = list(zip(self.below, steps[:-1], strict=False))
        # A layer cannot clash with one that it is built on, though they touch the same files.
        suspects = [(e, step) for e, step in earlier if not self.history.holds(late.head, e.head)]
        for layer, before in reversed(suspects):
            without = apply_change(self.mirror, before.commit, late.merge_base, late.head)
            if not clashing.issubset(without.conflicts):
                causes.append(layer)
            if not (clashing := clashing.intersection(without.conflicts)):
                return causes[::-1]
        # What is left clashes without them too, as it does if it needs an old version of one.
        fork = next(iter(merge_bases(self.mirror.path, steps[0].commit, late.merge_base)), None)
        if fork:
            clashing &= set(difference(self.mirror, fork, late.merge_base).paths)
        return [
            layer
            for layer, _ in suspects
            if layer in causes
            or clashing.intersection(difference(self.mirror, layer.merge_base, layer.head).paths)
        ]

    def _how_to_resolve(self, causes: Sequence[Layer], private: PrivateBase | None) -> str | None:
        """None if a plain rebase does it."""
        where = listed(layer.pull for layer in causes) or self.target
        if private:
            return f"Rebase onto {where}, resolve the conflict, and run `{private.submit}`."
        stale = any(share.commits and not share.is_current for share in self.own.prerequisites)
        squashed = any(share.commits for share in self.own.prerequisites) and not self.below
        if not (causes or squashed):
            return None
        start = self.own.merge_base
        tops = self.history.newest(
            layer.head for layer in self.below if layer.head in self.history.parents
        )
        if len(tops) > 1 or is_written(self.mirror, start):
            if stale or not causes:
                return None
            # A rebase onto one of several prerequisites would lose the others.
            merges = " && ".join(f"git merge {layer.head[:12]}" for layer in causes)
            return f"Merge {where} into the branch, and resolve the conflict: `{merges}`."
        onto = tops[0][:12] if tops else shlex.quote(self.target)
        names = {layer.head: layer.pull for layer in self.below}
        return (
            f"Rebase onto {names[tops[0]] if tops else where} and resolve the conflict: "
            f"`git rebase --onto {onto} {start[:12]}`."
        )

    def merge_as_pushed(self, baseline: Composed, candidate: Composed) -> Iterator[Reason]:
        head = self.own.pull.head
        bases = merge_bases(self.mirror.path, baseline.commit, head)
        if bases == [self.own.merge_base]:
            return  # Git would do the very merge that made the candidate.
        if not bases:
            yield wording.unrelated(self.target)
            return
        merge = merge_commits(self.mirror, baseline.commit, head)
        if merge.clean and merge.tree == candidate.tree:
            return
        files = merge.conflicts or difference(self.mirror, candidate.tree, merge.tree).paths
        in_baseline = self.history.reach(*(layer.head for layer in self.below))
        strays = self.history.reach(head) - in_baseline - set(self.own.commits)
        yield wording.needs_rebase(
            [share.pull.name for share in self.own.prerequisites if share.commits & strays],
            self.history.oldest_first(strays),
            files,
            conflicts=not merge.clean,
            how=self._how_to_rebase(),
        )

    def old_versions(self) -> Iterator[Reason]:
        """Own commits that a prerequisite has since amended, at a head that was never seen."""
        unmerged = {layer.pull for layer in self.below}
        for share in self.own.prerequisites:
            if share.is_current or self.own.stated or share.pull.name not in unmerged:
                continue
            theirs = self.history.reach(share.pull.head) - self.history.reach(self.own.pull.head)
            if old := [
                c for c in self._edited_copies(share) if any(self._amends(t, c) for t in theirs)
            ]:
                yield wording.old_version(share.pull.name, tuple(old))

    def _amends(self, new: str, old: str) -> bool:
        """Amending keeps the author's date, which tells it from another commit named "wip"."""
        return (
            self._label(new) == self._label(old)
            and self.mirror.commit(new).author.time == self.mirror.commit(old).author.time
            and not set(self._touched_by(new)).isdisjoint(self._touched_by(old))
        )

    def notes(self, direct: Sequence[str]) -> Iterator[Reason]:
        """``direct`` are the prerequisites that the pull names itself."""
        if stated := self.own.pull.edits.range:
            yield wording.stated_range(stated) if self.own.stated else wording.lapsed_range(stated)
        unmerged = {layer.pull for layer in self.below}
        for share in self.own.prerequisites:
            pull, commits = share.pull, self.history.oldest_first(share.commits)
            if commits and not share.is_current:
                yield wording.stale_prerequisite(pull, commits, self._how_to_rebase())
            if pull.name in unmerged:
                if not commits and not share.is_current and pull.name in direct:
                    yield wording.not_descended(pull.name)
                if withdrawn := self._withdrawn(share):
                    yield wording.withdrawn(pull.name, withdrawn)
            if kept := tuple(c for c in share.taken_over if c in self.own.commits):
                yield wording.taken_over(pull.name, kept)
            if not (share.is_current or self.own.stated) and (edited := self._edited_copies(share)):
                yield wording.edited_copies(pull.name, edited)
        for overlap in self.own.overlaps:
            if commits := self.history.oldest_first(overlap.commits & set(self.own.commits)):
                yield wording.overlap(overlap.pull.name, commits)
        if self.own.inseparable:
            yield wording.inseparable(self.own.inseparable)

    def _withdrawn(self, share: Share) -> tuple[str, ...]:
        """Commits that left the prerequisite, as opposed to being rebased or amended there."""
        if share.commits <= self.history.reach(share.pull.head):
            return ()
        current = self.history.reach(*(layer.head for layer in self.below))
        patches = set(self.mirror.patches(current).values())
        labels = set(map(self._label, current))
        return self.history.oldest_first(
            commit
            for commit, patch in self.mirror.patches(share.commits).items()
            if patch not in patches and self._label(commit) not in labels
        )

    def _edited_copies(self, share: Share) -> tuple[str, ...]:
        """Own commits that look like the prerequisite's: edited here, or of a head never seen."""
        pull = self.own.pull
        theirs = self.history.reach(*share.pull.heads) - self.history.reach(*pull.heads)
        labels = set(map(self._label, theirs)) - set(map(self._label, share.commits))
        return tuple(c for c in self.mirror.patches(self.own.commits) if self._label(c) in labels)

    def _label(self, sha: str) -> tuple[bytes, bytes]:
        """Author and subject, which rebasing and amending usually keep."""
        commit = self.mirror.commit(sha)
        return commit.author.raw_email, commit.raw_message.partition(b"\n")[0]

    def _touched_by(self, commit: str) -> tuple[str, ...]:
        parents = self.history.parents[commit]
        return difference(self.mirror, parents[0], commit).paths if len(parents) == 1 else ()

    def _how_to_rebase(self) -> str:
        heads = [layer.head for layer in self.below if layer.head in self.history.parents]
        names = {layer.head: layer.pull for layer in self.below}
        tops = self.history.newest(heads)
        where = listed(names[top] for top in tops) if tops else self.target
        advice = f"Rebase the pull's own commits onto {where}"
        if len(tops) > 1 or self.own.merge_base not in self.history.reach(self.own.pull.head):
            return f"{advice}."
        onto = tops[0][:12] if tops else shlex.quote(self.target)
        return f"{advice}: `git rebase --onto {onto} {self.own.merge_base[:12]}`."


def unexplained(mirror: Mirror, base: str, start: str, below: Composed) -> tuple[str, ...]:
    """The files in which the commit that a change starts from has what ``below`` lacks."""
    fork = next(iter(merge_bases(mirror.path, base, start)), None)
    if fork is None:
        return difference(mirror, base, start).paths
    rest = apply_change(mirror, below.commit, fork, start)
    return rest.conflicts or difference(mirror, below.tree, rest.tree).paths
