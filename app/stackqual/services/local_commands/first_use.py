"""What ``check`` says where the user's files are not the ones that it reads."""

import logging
from pathlib import Path

from stackqual.domain.facts import Inputs
from stackqual.domain.pasting import command_line
from stackqual.domain.policy import POLICY_FILE
from stackqual.domain.reasons import Code, Reason
from stackqual.domain.stack import Stack
from stackqual.domain.wording import listed
from stackqual.git import trees
from stackqual.git.program import GitError
from stackqual.services.judging.policies import misnamed_policy
from stackqual.services.local_commands.local import LocalStacks

log = logging.getLogger(__name__)


def way_to_a_policy(stacks: LocalStacks, inputs: Inputs) -> str | None:
    """For a target whose policy is missing or invalid. The pull's own is never taken unasked."""
    target = inputs.stack.target
    theirs = trees.read_file(stacks.mirror, inputs.base_tree, POLICY_FILE)
    own = _on_disk(stacks)
    if own is None or not own.is_file():
        if theirs is not None or misnamed_policy(stacks.mirror, inputs.base_tree):
            return None
        if _proposed(stacks, inputs) is None:
            return (
                f"{target} has no {POLICY_FILE}. Write one with `stackqual init`, "
                "or name a file with --policy."
            )
        return (
            f"{target} has no {POLICY_FILE}, and a pull is not judged by its own unasked. "
            f"Merge it into {target}, or name a copy with --policy."
        )
    shown = own.relative_to(Path.cwd()) if own.is_relative_to(Path.cwd()) else own
    trying = f"To try yours before that, add {command_line(['--policy', str(shown)])}"
    if theirs is None:
        return (
            f"{target} has no {POLICY_FILE}, and a pull is judged by its target's policy. "
            f"Commit yours on {target}, or merge it there.\n{trying}"
        )
    if own.read_bytes() == theirs:
        return None
    return f"{inputs.policy.error}\nA repair counts once it is on {target}. {trying}"


def noting_own_policy(stacks: LocalStacks, inputs: Inputs, policy: Path) -> Inputs:
    """``--policy stackqual.toml`` on a branch that edits it lets the branch judge itself."""
    stack, proposed = inputs.stack, _proposed(stacks, inputs)
    own = _on_disk(stacks)
    if proposed is None or not (
        (own and policy.resolve() == own.resolve())
        or (policy.is_file() and policy.read_bytes() == proposed)
    ):
        return inputs
    note = Reason(
        code=Code.OWN_POLICY,
        message=f"It is judged by a {POLICY_FILE} that its own stack changes, not by that of "
        f"{stack.target}.",
        next_step="Review that file by eye: a pull can weaken the gates that judge it.",
        files=(POLICY_FILE,),
    )
    noted = stack.model_copy(update={"notes": (*stack.notes, note)})
    return inputs.model_copy(update={"stack": noted})


def warn_of_uncommitted(stacks: LocalStacks, stack: Stack, policy: Path | None) -> None:
    work_tree, pull = stacks.work_tree, stacks.wanted()
    if work_tree is None or pull.from_fork or pull.head_branch != stacks.clone.checked_out():
        return
    try:
        changed = work_tree.uncommitted()
    except GitError:  # As when a filter of the user's is needed. A hint is not worth the verdict.
        return
    ours = {stacks.context.settings.home, policy and policy.resolve()}
    if left_out := [path for path in changed if work_tree.top / path not in ours]:
        log.warning(
            "Commit %s is judged, without your uncommitted changes to %s.",
            stack.head[:10],
            listed(left_out, 3),
        )


def _on_disk(stacks: LocalStacks) -> Path | None:
    return stacks.work_tree.top / POLICY_FILE if stacks.work_tree else None


def _proposed(stacks: LocalStacks, inputs: Inputs) -> bytes | None:
    """The candidate's policy, if it is not the target's."""
    if (candidate := inputs.stack.candidate) is None:
        return None
    own = trees.read_file(stacks.mirror, candidate.tree, POLICY_FILE)
    return None if own == trees.read_file(stacks.mirror, inputs.base_tree, POLICY_FILE) else own
