"""The audit: checks that merging the branch as it was pushed would land exactly the candidate.

``Audit`` examines the branch. The functions after it build the reasons and notes about a stack's
commits. Authors copy the commands in these messages, so each must run exactly as printed.
"""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from stackqual.core.pulls import OwnRange, PrivateBase, Pull
from stackqual.core.reasons import Code, Reason
from stackqual.core.stack import ComposedCommit, Layer
from stackqual.core.text import counted, listed
from stackqual.git.compose import Conflict, apply_change, is_synthetic, merge_commits
from stackqual.git.diffs import difference
from stackqual.git.history import History, first_merge_base, merge_bases
from stackqual.git.mirror import Mirror
from stackqual.git.own_commits import OwnCommits, PullShare


@dataclass(frozen=True)
class Audit:
    """Compares one pull's branch with the stack that was composed for it."""

    mirror: Mirror
    history: History
    target: str
    own: OwnCommits
    below: Sequence[Layer]
    """The layers of the baseline."""

    def carried(self) -> Iterator[Reason]:
        """Report the open pulls that the branch contains without declaring them."""
        if shares := self.own.carried:
            commits = self.history.oldest_first(c for share in shares for c in share.commits)
            yield _undeclared_commits([share.pull for share in shares], commits)

    def conflict(
        self, conflict: Conflict, steps: Sequence[ComposedCommit], private: PrivateBase | None
    ) -> Reason:
        """Explain a layer that did not apply. ``steps`` are the base and the layers that did."""
        files = set(conflict.files)
        causes = self._conflicting_layers(conflict, steps)
        rivals = [layer.pull for layer in causes]
        if conflict.layer != self.own.layer:
            return _prerequisite_conflict(conflict.layer.pull, rivals, self.target, conflict.files)
        needed = [
            share.pull.name
            for share in self.own.carried
            if any(files.intersection(self._touched_by(commit)) for commit in share.commits)
        ]
        if needed and not rivals:
            return _conflict_without(needed, conflict.files)
        how = self._how_to_resolve(causes, private)
        return _own_conflict(rivals, self.target, conflict.files, how)

    def merge_as_pushed(
        self, baseline: ComposedCommit, candidate: ComposedCommit
    ) -> Iterator[Reason]:
        """Yield a reason if merging the branch into the baseline would not give the candidate."""
        head = self.own.pull.head
        bases = merge_bases(self.mirror.path, baseline.commit, head)
        if bases == [self.own.merge_base]:
            return  # Git would do exactly the merge that made the candidate.
        if not bases:
            yield _unrelated_history(self.target)
            return
        merge = merge_commits(self.mirror, baseline.commit, head)
        if merge.clean and merge.tree == candidate.tree:
            return
        files = merge.conflicts or difference(self.mirror, candidate.tree, merge.tree).paths
        in_baseline = self.history.reachable(*(layer.head for layer in self.below))
        foreign = self.history.reachable(head) - in_baseline - set(self.own.commits)
        yield _needs_rebase(
            [share.pull.name for share in self.own.prerequisites if share.commits & foreign],
            self.history.oldest_first(foreign),
            files,
            conflicts=not merge.clean,
            how=self._how_to_rebase(),
        )

    def old_versions(self) -> Iterator[Reason]:
        """Report the branch's commits that are old versions of a prerequisite's amended commits.

        stackqual never saw the prerequisite's head that had them, so they look like own commits.
        """
        unmerged = {layer.pull for layer in self.below}
        for share in self.own.prerequisites:
            if share.is_current or self.own.stated or share.pull.name not in unmerged:
                continue
            ours = self.history.reachable(self.own.pull.head)
            theirs = self.history.reachable(share.pull.head) - ours
            if old := [
                c for c in self._edited_copies(share) if any(self._amends(t, c) for t in theirs)
            ]:
                yield _old_version(share.pull.name, tuple(old))

    def notes(self, direct: Sequence[str]) -> Iterator[Reason]:
        """Report what was assumed about the branch.

        ``direct`` are the prerequisites that the pull itself names.
        """
        if stated := self.own.pull.edits.range:
            yield _stated_range_note(stated) if self.own.stated else _lapsed_range_note(stated)
        unmerged = {layer.pull for layer in self.below}
        for share in self.own.prerequisites:
            pull, commits = share.pull, self.history.oldest_first(share.commits)
            if commits and not share.is_current:
                yield _stale_prerequisite(pull, commits, self._how_to_rebase())
            if pull.name in unmerged:
                if not commits and not share.is_current and pull.name in direct:
                    yield _not_descended(pull.name)
                if withdrawn := self._withdrawn(share):
                    yield _withdrawn_note(pull, withdrawn)
            if copies := tuple(c for c in share.taken_over if c in self.own.commits):
                yield _taken_over_note(pull.name, copies)
            if not (share.is_current or self.own.stated) and (edited := self._edited_copies(share)):
                yield _edited_copies_note(pull.name, edited)
        for overlap in self.own.overlaps:
            if commits := self.history.oldest_first(overlap.commits & set(self.own.commits)):
                yield _overlap_note(overlap.pull.name, commits)
        if self.own.inseparable:
            yield _inseparable_note(self.own.inseparable)

    def _conflicting_layers(
        self, conflict: Conflict, steps: Sequence[ComposedCommit]
    ) -> list[Layer]:
        """The layers that cause the conflict. If there are none, the target causes it.

        A layer is a cause if some file stops conflicting without it. Comparing changed files is not
        enough: a layer that moves a folder conflicts with a new file in that folder.
        """
        failed, causes = conflict.layer, []
        conflicting = set(conflict.files)
        earlier = list(zip(self.below, steps[:-1], strict=False))
        # A layer cannot conflict with one that it is built on, even if both touch the same files.
        suspects = [
            (layer, step)
            for layer, step in earlier
            if not self.history.has_ancestor(failed.head, layer.head)
        ]
        for layer, before in reversed(suspects):
            without = apply_change(self.mirror, before.commit, failed.merge_base, failed.head)
            if not conflicting.issubset(without.conflicts):
                causes.append(layer)
            if not (conflicting := conflicting.intersection(without.conflicts)):
                return causes[::-1]
        # The remaining files conflict even without those layers. That also happens when the failed
        # layer needs an old version of one of them, so blame the layers that touch these files.
        if fork := first_merge_base(self.mirror.path, steps[0].commit, failed.merge_base):
            conflicting &= set(difference(self.mirror, fork, failed.merge_base).paths)
        return [
            layer
            for layer, _ in suspects
            if layer in causes
            or conflicting.intersection(difference(self.mirror, layer.merge_base, layer.head).paths)
        ]

    def _how_to_resolve(self, causes: Sequence[Layer], private: PrivateBase | None) -> str | None:
        """The next step for a conflict, or None if a plain rebase is enough."""
        where = listed(layer.pull for layer in causes) or self.target
        if private:
            return f"Rebase onto {where}, resolve the conflict, and run `{private.submit}`."
        stale = any(share.commits and not share.is_current for share in self.own.prerequisites)
        squashed = any(share.commits for share in self.own.prerequisites) and not self.below
        if not (causes or squashed):
            return None
        tops = self._top_layers()
        if len(tops) > 1 or is_synthetic(self.mirror, self.own.merge_base):
            if stale or not causes:
                return None
            # A rebase onto one of several prerequisites would lose the others.
            merges = " && ".join(f"git merge {layer.head[:12]}" for layer in causes)
            return f"Merge {where} into the branch, and resolve the conflict: `{merges}`."
        onto = tops[0].pull if tops else where
        return f"Rebase onto {onto} and resolve the conflict: `{self._rebase_command(tops)}`."

    def _amends(self, new: str, old: str) -> bool:
        """Whether ``new`` is an amended version of ``old``.

        Amending keeps the author date, which distinguishes it from another commit named "wip".
        """
        return (
            self._identity(new) == self._identity(old)
            and self.mirror.commit(new).author.time == self.mirror.commit(old).author.time
            and not set(self._touched_by(new)).isdisjoint(self._touched_by(old))
        )

    def _withdrawn(self, share: PullShare) -> tuple[str, ...]:
        """The commits that the prerequisite dropped, as opposed to those it rebased or amended."""
        if share.commits <= self.history.reachable(share.pull.head):
            return ()
        current = self.history.reachable(*(layer.head for layer in self.below))
        patches = set(self.mirror.patches(current).values())
        identities = set(map(self._identity, current))
        return self.history.oldest_first(
            commit
            for commit, patch in self.mirror.patches(share.commits).items()
            if patch not in patches and self._identity(commit) not in identities
        )

    def _edited_copies(self, share: PullShare) -> tuple[str, ...]:
        """The own commits that have the author and subject of a commit of the prerequisite.

        Either they were edited on this branch, or they come from a head that was never recorded.
        """
        pull = self.own.pull
        theirs = self.history.reachable(*share.pull.heads) - self.history.reachable(*pull.heads)
        identities = set(map(self._identity, theirs)) - set(map(self._identity, share.commits))
        return tuple(
            c for c in self.mirror.patches(self.own.commits) if self._identity(c) in identities
        )

    def _identity(self, sha: str) -> tuple[bytes, bytes]:
        """The commit's author and subject, which rebasing and amending usually keep."""
        commit = self.mirror.commit(sha)
        return commit.author.raw_email, commit.raw_message.partition(b"\n")[0]

    def _touched_by(self, commit: str) -> tuple[str, ...]:
        parents = self.history.parents[commit]
        return difference(self.mirror, parents[0], commit).paths if len(parents) == 1 else ()

    def _how_to_rebase(self) -> str:
        tops = self._top_layers()
        where = listed(top.pull for top in tops) if tops else self.target
        advice = f"Rebase the pull's own commits onto {where}"
        if len(tops) > 1 or self.own.merge_base not in self.history.reachable(self.own.pull.head):
            return f"{advice}."
        return f"{advice}: `{self._rebase_command(tops)}`."

    def _top_layers(self) -> list[Layer]:
        """The baseline's layers that no other layer is built on."""
        layers = {layer.head: layer for layer in self.below if layer.head in self.history.parents}
        return [layers[head] for head in self.history.newest(layers)]

    def _rebase_command(self, tops: Sequence[Layer]) -> str:
        onto = tops[0].head[:12] if tops else shlex.quote(self.target)
        return f"git rebase --onto {onto} {self.own.merge_base[:12]}"


def unexplained_files(
    mirror: Mirror, base: str, start: str, below: ComposedCommit
) -> tuple[str, ...]:
    """The files that the commit ``start`` changes beyond the composed commit ``below``."""
    fork = first_merge_base(mirror.path, base, start)
    if fork is None:
        return difference(mirror, base, start).paths
    rest = apply_change(mirror, below.commit, fork, start)
    return rest.conflicts or difference(mirror, below.tree, rest.tree).paths


def missing_commit(pull: Pull) -> Reason:
    ref = pull.head_branch if pull.number is None else f"refs/pull/{pull.number}/head"
    return Reason(
        code=Code.MISSING_COMMIT,
        message=f"The head of {pull.name}, {pull.head[:12]}, could not be fetched.",
        next_step=f"Check that {ref} points to that commit and can be fetched, then try again.",
        pulls=(pull.name,),
        commits=(pull.head,),
    )


def pin_mismatch(pull: Pull, pinned: str) -> Reason:
    return Reason(
        code=Code.PIN_MISMATCH,
        message=f"The declaration pins {pull.name} to {pinned[:12]}, but the head of "
        f"{pull.name} is {pull.head[:12]}.",
        next_step=f"Look at what changed in {pull.name}, then update the pin or remove it.",
        pulls=(pull.name,),
        commits=(pinned, pull.head),
    )


def base_unfetched(pull: Pull, private: PrivateBase) -> Reason:
    return _unknown_target(
        f"{pull.name} is based on {pull.base_branch}, which {private.tool} created. That branch "
        "is missing, so the pull's own change cannot be determined.",
        f"Run `{private.submit}` to push that branch again. If you are checking a clone, fetch it.",
    )


def target_unclear(pull: Pull, private: PrivateBase) -> Reason:
    if private.target:
        return _unknown_target(
            f"{private.tool} would land {pull.name} on {private.target}, but that branch does not "
            "exist.",
            "Change the pull's base branch to the branch that it should merge into.",
        )
    return _unknown_target(
        f"{pull.name} is based on {pull.base_branch}, which {private.tool} created. Its history "
        "fits several targets, so the pull's target cannot be determined.",
        f"Rebase the stack onto the tip of its target, and run `{private.submit}`.",
    )


def base_unexplained(
    pull: Pull, private: PrivateBase, target: str, files: tuple[str, ...]
) -> Reason:
    step = f"Run `{private.submit}` on the whole stack, so that every pull in it is up to date."
    if private.prefix:
        step += " If a pull below is by another author, add `Depends on #N` to the description."
    if private.target is None:
        step += (
            f" If the stack is not meant for {target}, add its target to the policy's `targets`."
        )
    return Reason(
        code=Code.UNDECLARED_COMMITS if private.target else Code.UNKNOWN_TARGET,
        message=f"{pull.name} is based on {pull.base_branch}, which has changes{_in_files(files)} "
        f"that neither {target} nor a prerequisite has.",
        next_step=step,
        files=files,
    )


def base_unlisted(pull: Pull, below: str) -> Reason:
    return _unknown_target(
        f"{pull.name} is based on {pull.base_branch}, which is the head of {below}, but {below} "
        "is not in the list of pulls.",
        "Create the list again, passing `--state all --limit 5000` to `gh pr list`.",
        [below],
    )


def base_not_a_target(pull: Pull, others: Sequence[str]) -> Reason:
    rest = (
        f" It is not known to be the target of {_some_of(others)} in that stack." if others else ""
    )
    return _unknown_target(
        f"{pull.name} is part of a stack, but its base branch, {pull.base_branch}, is neither a "
        f"known target nor the head of a pull.{rest}",
        "Change the base branch to the target, or to the branch of the pull below. "
        f"If {pull.base_branch} is a target, add it to the policy's `targets`.",
        others,
    )


def merged_nowhere(pull: Pull, target: str) -> Reason:
    return Reason(
        code=Code.ABANDONED_PREREQUISITE,
        message=f"{pull.name} was merged only into {pull.base_branch}, so its change is not in "
        f"{target}.",
        next_step=f"Submit its change as a new pull. If it has already landed, fetch {target}.",
        pulls=(pull.name,),
    )


def pushed_by_hand(pull: Pull, landed: str, files: tuple[str, ...]) -> Reason:
    return Reason(
        code=Code.NEEDS_REBASE,
        message=f"ghstack would land {landed}, which differs from the pull's "
        f"head{_in_files(files)}.",
        next_step=f"Copy the changes that were pushed to {pull.head_branch} into your local "
        "commit, and run `ghstack --force`.",
        files=files,
    )


def landing_inferred(pull: str, target: str) -> Reason:
    return _assumed(
        f"{pull} has no landing commit, but counts as merged because {target} has its change.",
        "If it was abandoned instead, remove the dependency on it.",
        (pull,),
    )


def reverted(pull: str, target: str, commits: tuple[str, ...]) -> Reason:
    return _assumed(
        f"{pull} counts as merged, though {target} seems to have reverted it since.",
        "Depend on the pull that restores it, or remove the dependency if it is not needed.",
        (pull,),
        commits,
    )


def merged_elsewhere(pull: str, target: str) -> Reason:
    return _assumed(
        f"{pull} was merged, but {target} lacks its landing commit, so it counts as unmerged.",
        f"Fetch {target} if it is out of date, or merge that change into {target}.",
        (pull,),
    )


def other_target(pull: str, its_target: str, target: str) -> Reason:
    return _assumed(
        f"{pull} merges into {its_target}, but its own change was applied to {target}.",
        f"Depend on the pull that brings that change to {target}.",
        (pull,),
    )


def other_repository(pull: str) -> Reason:
    return _assumed(
        f"{pull} is in another repository, so the candidate does not include it.",
        f"Merge {pull} before this pull.",
        (pull,),
    )


def _own_conflict(
    rivals: Sequence[str], target: str, files: tuple[str, ...], how: str | None
) -> Reason:
    other = _some_of(rivals) or target
    return Reason(
        code=Code.CONFLICT,
        message=f"The pull's own change conflicts with {other}{_in_files(files)}.",
        next_step=how or f"Rebase onto {other} and resolve the conflict.",
        pulls=tuple(rivals),
        files=files,
    )


def _prerequisite_conflict(
    pull: str, rivals: Sequence[str], target: str, files: tuple[str, ...]
) -> Reason:
    other = _some_of(rivals) or target
    return Reason(
        code=Code.CONFLICT,
        message=f"The prerequisite {pull} conflicts with {other}{_in_files(files)}.",
        next_step=f"Rebase {pull} onto {other} and resolve the conflict.",
        pulls=(pull, *rivals),
        files=files,
    )


def _conflict_without(carried: Sequence[str], files: tuple[str, ...]) -> Reason:
    return Reason(
        code=Code.CONFLICT,
        message=f"The pull's own change does not apply{_in_files(files)} without "
        f"{_some_of(carried)}.",
        next_step=f"Declare a dependency on {_some_of(carried)}, or rebase so that the change "
        "applies by itself.",
        pulls=tuple(carried),
        files=files,
    )


def _undeclared_commits(carried: Sequence[Pull], commits: tuple[str, ...]) -> Reason:
    names = tuple(pull.name for pull in carried)
    line = "Depends on " + ", ".join(f"#{p.number}" if p.number else p.name for p in carried)
    return Reason(
        code=Code.UNDECLARED_COMMITS,
        message=f"The branch contains commits of {_some_of(names)}, which the pull does not "
        "declare as a prerequisite.",
        next_step=f"Add `{line}` to the description, or rebase to leave those commits out.",
        pulls=names,
        commits=commits,
    )


def _needs_rebase(
    pulls: Sequence[str],
    commits: tuple[str, ...],
    files: tuple[str, ...],
    *,
    conflicts: bool,
    how: str,
) -> Reason:
    outcome = "conflict" if conflicts else "differ from the candidate"
    cause = f", because it contains outdated commits of {_some_of(pulls)}" if pulls else ""
    return Reason(
        code=Code.NEEDS_REBASE,
        message=f"Merging the branch as pushed would {outcome}{_in_files(files)}{cause}.",
        next_step=how,
        pulls=tuple(pulls),
        commits=commits,
        files=files,
    )


def _unrelated_history(target: str) -> Reason:
    return Reason(
        code=Code.NEEDS_REBASE,
        message=f"The branch shares no history with {target}, so git would refuse to merge it.",
        next_step=f"Rebase it onto {target}.",
    )


def _stale_prerequisite(pull: Pull, commits: tuple[str, ...], how: str) -> Reason:
    return Reason(
        code=Code.STALE_PREREQUISITE,
        message=f"The branch is built on a version of {pull.name} that is not its current head, "
        f"{pull.head[:12]}.",
        next_step=how,
        pulls=(pull.name,),
        commits=commits,
    )


def _not_descended(pull: str) -> Reason:
    return Reason(
        code=Code.NOT_DESCENDED,
        message=f"The pull depends on {pull}, but its branch has none of that pull's commits.",
        next_step=f"Rebase onto {pull} if the branch should build by itself.",
        pulls=(pull,),
    )


def _withdrawn_note(pull: Pull, commits: tuple[str, ...]) -> Reason:
    return _assumed(
        f"This branch still has {_commit_count(commits)} that {pull.name} has dropped. The "
        "candidate leaves that work out.",
        f"If the work now belongs to this pull, rebase onto the head of {pull.name}: "
        f"`git rebase --force-rebase {pull.head[:12]}`.",
        (pull.name,),
        commits,
    )


def _taken_over_note(pull: str, commits: tuple[str, ...]) -> Reason:
    return _assumed(
        f"The pull's own commits include {_commit_count(commits)} that {pull} has dropped.",
        "If a rebase brought that work along by mistake, drop it from this branch too.",
        (pull,),
        commits,
    )


def _edited_copies_note(pull: str, commits: tuple[str, ...]) -> Reason:
    return _assumed(
        f"The pull's own commits include {_commit_count(commits)} with the same author and subject "
        f"as in {pull}, but with a change that no recorded head of {pull} has.",
        f"If that work is an old version of {pull}, rebase onto the head of {pull} and drop it.",
        (pull,),
        commits,
    )


def _old_version(pull: str, commits: tuple[str, ...]) -> Reason:
    return Reason(
        code=Code.NEEDS_REBASE,
        message=f"The branch contains a different version of {_commit_count(commits)} from {pull}.",
        next_step=f"Rebase onto the head of {pull}, and put any edits of your own in a new commit.",
        pulls=(pull,),
        commits=commits,
    )


def _overlap_note(pull: str, commits: tuple[str, ...]) -> Reason:
    return _assumed(
        f"The pull's own commits include {_commit_count(commits)} that {pull} also has.",
        f"If that work belongs to {pull}, declare a dependency on {pull} or rebase without the "
        "work.",
        (pull,),
        commits,
    )


def _inseparable_note(commits: tuple[str, ...]) -> Reason:
    return _assumed(
        f"The pull's own commits include {_commit_count(commits)} from other pulls, because that "
        "work cannot be separated from this pull's.",
        "Rebase so that the pull's own commits come last.",
        commits=commits,
    )


def _stated_range_note(stated: OwnRange) -> Reason:
    return _assumed(
        f"The maintainer {stated.by} stated that the pull's own commits start after "
        f"{stated.after[:12]}.",
        "If that is no longer true, ask a maintainer to state the range again or withdraw it.",
        commits=(stated.after,),
    )


def _lapsed_range_note(stated: OwnRange) -> Reason:
    return _assumed(
        f"The range that {stated.by} stated has lapsed: the head no longer contains "
        f"{stated.after[:12]}. The pull's own commits were found from its history instead.",
        "Ask a maintainer to state the range again or withdraw it.",
        commits=(stated.after,),
    )


def _unknown_target(message: str, next_step: str, pulls: Sequence[str] = ()) -> Reason:
    return Reason(code=Code.UNKNOWN_TARGET, message=message, next_step=next_step, pulls=(*pulls,))


def _assumed(
    message: str, next_step: str, pulls: tuple[str, ...] = (), commits: tuple[str, ...] = ()
) -> Reason:
    return Reason(
        code=Code.ASSUMED, message=message, next_step=next_step, pulls=pulls, commits=commits
    )


def _some_of(words: Sequence[str]) -> str:
    return listed(words, 5)


def _commit_count(commits: tuple[str, ...]) -> str:
    return counted(len(commits), "commit")


def _in_files(files: tuple[str, ...]) -> str:
    return f" in {_some_of(files)}" if files else ""
