"""What the audit tells an author, kept together so that it reads as one voice."""

from collections.abc import Sequence

from stackqual.domain.branches import PrivateBase
from stackqual.domain.pulls import OwnRange, Pull
from stackqual.domain.reasons import Code, Reason
from stackqual.domain.wording import counted, listed

Words = tuple[str, ...]


def _few(words: Sequence[str]) -> str:
    return listed(words, 5)


def _commits(commits: Words) -> str:
    return counted(len(commits), "commit")


def _in(files: Words) -> str:
    return f" in {_few(files)}" if files else ""


def missing_commit(pull: Pull) -> Reason:
    ref = pull.head_branch if pull.number is None else f"refs/pull/{pull.number}/head"
    return Reason(
        code=Code.MISSING_COMMIT,
        message=f"The head of {pull.name}, {pull.head[:12]}, could not be fetched.",
        next_step=f"Check that {ref} holds that commit and can be fetched, then try again.",
        pulls=(pull.name,),
        commits=(pull.head,),
    )


def pin_mismatch(pull: Pull, pinned: str) -> Reason:
    return Reason(
        code=Code.PIN_MISMATCH,
        message=f"The text pins {pull.name} to {pinned[:12]}, but its head is {pull.head[:12]}.",
        next_step=f"Look at what changed in {pull.name}, then update the pin or remove it.",
        pulls=(pull.name,),
        commits=(pinned, pull.head),
    )


def _unknown_target(message: str, next_step: str, pulls: Sequence[str] = ()) -> Reason:
    return Reason(code=Code.UNKNOWN_TARGET, message=message, next_step=next_step, pulls=(*pulls,))


def base_unfetched(pull: Pull, private: PrivateBase) -> Reason:
    return _unknown_target(
        f"{pull.name} is based on {pull.base_branch}, a branch of {private.tool}'s that is not "
        "there, so its own change is not known.",
        f"Run `{private.submit}` to push that branch again. In a clone, fetch it.",
    )


def target_unclear(pull: Pull, private: PrivateBase) -> Reason:
    if private.target:
        return _unknown_target(
            f"{private.tool} would land {pull.name} on {private.target}, which is no branch.",
            "Change the pull's base branch to the one that it is for.",
        )
    return _unknown_target(
        f"{pull.name} is based on {pull.base_branch}, a branch of {private.tool}'s, whose history "
        "fits several targets.",
        f"Rebase the stack onto the tip of its target, and run `{private.submit}`.",
    )


def base_unexplained(pull: Pull, private: PrivateBase, target: str, files: Words) -> Reason:
    step = f"Run `{private.submit}` on the whole stack, so that each commit's pull is current."
    if private.prefix:
        step += " If one of them is another author's, add `Depends on #N` to the description."
    if private.target is None:
        step += f" If it is not for {target}, name its branch in the policy's `targets`."
    return Reason(
        code=Code.UNDECLARED_COMMITS if private.target else Code.UNKNOWN_TARGET,
        message=f"{pull.name} is based on {pull.base_branch}, which has changes{_in(files)} that "
        f"neither {target} nor a prerequisite has.",
        next_step=step,
        files=files,
    )


def base_unlisted(pull: Pull, below: str) -> Reason:
    return _unknown_target(
        f"{pull.name} is based on {pull.base_branch}, the head of {below}, which the list of pulls "
        "lacks.",
        "List the pulls again, with `--state all --limit 5000`.",
        [below],
    )


def base_astray(pull: Pull, others: Sequence[str]) -> Reason:
    rest = f", where {_few(others)} of that stack is not known to go" if others else ""
    return _unknown_target(
        f"{pull.name} is part of a stack, and is based on {pull.base_branch}{rest}. That branch is "
        "neither a known target nor the head of a pull.",
        "Change the base branch to the target, or to the branch of the pull below. "
        f"If {pull.base_branch} is a target, name it in the policy's `targets`.",
        others,
    )


def merged_nowhere(pull: Pull, target: str) -> Reason:
    return Reason(
        code=Code.ABANDONED_PREREQUISITE,
        message=f"{pull.name} was merged only into {pull.base_branch}, and {target} lacks it.",
        next_step=f"Submit its change as a new pull. If it has landed, fetch {target}.",
        pulls=(pull.name,),
    )


def pushed_by_hand(pull: Pull, landed: str, files: Words) -> Reason:
    return Reason(
        code=Code.NEEDS_REBASE,
        message=f"ghstack would land {landed}, which differs from the pull's head{_in(files)}.",
        next_step=f"Make what was pushed to {pull.head_branch} a part of your own commit, "
        "and run `ghstack --force`.",
        files=files,
    )


def conflict(rivals: Sequence[str], target: str, files: Words, how: str | None) -> Reason:
    other = _few(rivals) or target
    return Reason(
        code=Code.CONFLICT,
        message=f"The pull's own change conflicts with {other}{_in(files)}.",
        next_step=how or f"Rebase onto {other} and resolve the conflict.",
        pulls=tuple(rivals),
        files=files,
    )


def conflict_below(pull: str, rivals: Sequence[str], target: str, files: Words) -> Reason:
    other = _few(rivals) or target
    return Reason(
        code=Code.CONFLICT,
        message=f"The prerequisite {pull} conflicts with {other}{_in(files)}.",
        next_step=f"Rebase {pull} onto {other} and resolve the conflict.",
        pulls=(pull, *rivals),
        files=files,
    )


def conflict_without(carried: Sequence[str], files: Words) -> Reason:
    return Reason(
        code=Code.CONFLICT,
        message=f"The pull's own change does not apply{_in(files)} without {_few(carried)}.",
        next_step=f"Declare {_few(carried)}, or rebase so that the change stands alone.",
        pulls=tuple(carried),
        files=files,
    )


def undeclared_commits(carried: Sequence[Pull], commits: Words) -> Reason:
    names = tuple(pull.name for pull in carried)
    line = "Depends on " + ", ".join(f"#{p.number}" if p.number else p.name for p in carried)
    return Reason(
        code=Code.UNDECLARED_COMMITS,
        message=f"The branch carries {_few(names)}, which the pull does not declare.",
        next_step=f"Add `{line}` to the description, or rebase to leave those commits out.",
        pulls=names,
        commits=commits,
    )


def needs_rebase(
    pulls: Sequence[str], commits: Words, files: Words, *, conflicts: bool, how: str
) -> Reason:
    outcome = "conflict" if conflicts else "differ from the candidate"
    cause = f", because it holds superseded commits of {_few(pulls)}" if pulls else ""
    return Reason(
        code=Code.NEEDS_REBASE,
        message=f"Merging the branch as pushed would {outcome}{_in(files)}{cause}.",
        next_step=how,
        pulls=tuple(pulls),
        commits=commits,
        files=files,
    )


def unrelated(target: str) -> Reason:
    return Reason(
        code=Code.NEEDS_REBASE,
        message=f"The branch shares no history with {target}, so git would refuse to merge it.",
        next_step=f"Rebase it onto {target}.",
    )


def stale_prerequisite(pull: Pull, commits: Words, how: str) -> Reason:
    return Reason(
        code=Code.STALE_PREREQUISITE,
        message=f"The branch is built on another version of {pull.name} than {pull.head[:12]}.",
        next_step=how,
        pulls=(pull.name,),
        commits=commits,
    )


def not_descended(pull: str) -> Reason:
    return Reason(
        code=Code.NOT_DESCENDED,
        message=f"The pull depends on {pull}, but its branch holds none of that pull's commits.",
        next_step=f"Rebase onto {pull} if the branch should build by itself.",
        pulls=(pull,),
    )


def _assumed(message: str, next_step: str, pulls: Words = (), commits: Words = ()) -> Reason:
    return Reason(
        code=Code.ASSUMED, message=message, next_step=next_step, pulls=pulls, commits=commits
    )


def withdrawn(pull: str, commits: Words) -> Reason:
    return _assumed(
        f"The candidate leaves out {_commits(commits)} that {pull} dropped and this branch holds.",
        f"If that work now belongs here, run `git rebase --force-rebase` onto the head of {pull}.",
        (pull,),
        commits,
    )


def taken_over(pull: str, commits: Words) -> Reason:
    return _assumed(
        f"The own commits include {_commits(commits)} that {pull} once had and has dropped.",
        "If a rebase brought that work along by mistake, drop it from this branch too.",
        (pull,),
        commits,
    )


def edited_copies(pull: str, commits: Words) -> Reason:
    return _assumed(
        f"The own commits include {_commits(commits)} with an author and subject from {pull}, "
        "but with a change that no recorded head of that pull has.",
        f"If that is an old version of {pull}, rebase onto its head and drop it.",
        (pull,),
        commits,
    )


def old_version(pull: str, commits: Words) -> Reason:
    return Reason(
        code=Code.NEEDS_REBASE,
        message=f"The branch holds another version of {_commits(commits)} of {pull}.",
        next_step=f"Rebase onto the head of {pull}, with any edit of yours as a new commit.",
        pulls=(pull,),
        commits=commits,
    )


def overlap(pull: str, commits: Words) -> Reason:
    return _assumed(
        f"The own commits include {_commits(commits)} that {pull} has too.",
        f"If that work belongs to {pull}, declare it as a prerequisite or rebase without it.",
        (pull,),
        commits,
    )


def inseparable(commits: Words) -> Reason:
    return _assumed(
        f"The own commits include {_commits(commits)} of other pulls, entangled with this one's.",
        "Rebase so that the pull's own commits come last.",
        commits=commits,
    )


def stated_range(stated: OwnRange) -> Reason:
    return _assumed(
        f"The own commits start after {stated.after[:12]}, as the maintainer {stated.by} stated.",
        "If that is no longer so, ask a maintainer to state the range again or withdraw it.",
        commits=(stated.after,),
    )


def lapsed_range(stated: OwnRange) -> Reason:
    return _assumed(
        f"The range that {stated.by} stated has lapsed: the head no longer holds "
        f"{stated.after[:12]}. The own commits were worked out from the graph.",
        "Ask a maintainer to state the range again or withdraw it.",
        commits=(stated.after,),
    )


def landed_otherwise(pull: str, target: str) -> Reason:
    return _assumed(
        f"{pull} has no landing commit, but counts as merged because {target} has its change.",
        "If it was given up instead, remove the dependency on it.",
        (pull,),
    )


def reverted(pull: str, target: str, commits: Words) -> Reason:
    return _assumed(
        f"{pull} counts as merged, though {target} seems to have reverted it since.",
        "Depend on the pull that lands it again, or remove the dependency if it is not needed.",
        (pull,),
        commits,
    )


def merged_elsewhere(pull: str, target: str) -> Reason:
    return _assumed(
        f"{pull} was merged, but {target} lacks its landing commit, so it counts as unmerged.",
        f"Fetch {target} if it is out of date, or bring that change to it.",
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
