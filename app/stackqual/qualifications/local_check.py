"""Opens the qualifications of ``stackqual check``: those of one local pull and its prerequisites.

It also finds out which pulls came from forks, since their code is untrusted. It warns the user
when the files on disk are not the ones that are judged.
"""

import logging
import os
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from stackqual.context import TaskName
from stackqual.core.errors import PolicyError
from stackqual.core.facts import Inputs, Rerun
from stackqual.core.policy import POLICY_FILE
from stackqual.core.pulls import Pull
from stackqual.core.reasons import Code, Reason
from stackqual.core.stack import Layer, Stack
from stackqual.core.text import command_line, listed, split_name
from stackqual.db import pulls, qualifications, repositories
from stackqual.git import trees
from stackqual.git.program import GitError, git_with_status
from stackqual.qualifications.advance import requests_for
from stackqual.qualifications.inputs import freeze_inputs
from stackqual.qualifications.requalification import check_gates
from stackqual.stacks.checkouts import Upstream
from stackqual.stacks.local import LocalStacks
from stackqual.stacks.policies import misnamed_policy, policy_of, read_policy
from stackqual.stacks.probe_candidates import CandidateSource, CandidateSources

log = logging.getLogger(__name__)
_PULL_FETCHED = re.compile(r"^(\w+) fetch .*\bpull/\d+/head\b", re.M)


def chain_inputs(stacks: LocalStacks, policy: Path | None) -> list[Inputs]:
    """The inputs of each unmerged prerequisite, in order, followed by those of the pull itself."""
    operator_file = read_policy(policy) if policy else None
    upstream = Upstream(stacks.context, stacks.name, served=False)

    def frozen(pull: Pull) -> Inputs:
        return freeze_inputs(stacks.context, stacks.resolve(pull), operator_file, upstream=upstream)

    top = frozen(stacks.requested_pull())
    if top.policy.error:
        raise PolicyError((not policy and _policy_advice(stacks, top)) or top.policy.error)
    _warn_of_uncommitted(stacks, top.stack, policy)
    named = (stacks.pulls.named(p.pull) for p in top.stack.prerequisites if not p.merged)
    below = [p for p in named if p and p.state != "closed" and p.name != top.stack.pull]
    chain = [*map(frozen, below), top]
    return [_with_own_policy_note(stacks, inputs, policy) for inputs in chain] if policy else chain


def open_chain(
    stacks: LocalStacks, chain: list[Inputs], run: str, rerun: Rerun, start: tuple[str, ...]
) -> list[int]:
    """Open a qualification for each of the chain's inputs, and return their ids.

    A rerun of named gates applies only to the pull itself. ``start`` names the gates to start by
    hand.
    """
    policy = policy_of(chain[-1].policy)
    check_gates(start, list(policy.gates) if policy else [])
    opened = []
    with stacks.context.database.write() as session:
        for inputs in chain:
            key = split_name(inputs.stack.pull)[1]
            row = pulls.find(session, stacks.repository_id, key)
            assert row is not None
            asked = rerun if inputs is chain[-1] else Rerun(everything=rerun.everything)
            requests = requests_for(inputs, run, asked, named=frozenset(start))
            opened.append(qualifications.add(session, row, run, inputs, requests).id)
    stacks.context.send(TaskName.ADVANCE)
    return opened


def local_fields(stacks: LocalStacks, *, forks: bool) -> CandidateSources:
    """The pulls that the probe may try in a local check: the listed pulls, or else local branches.

    One worker thread can use them at a time. ``forks`` allows the probe to build pulls from forks.
    """
    lock = threading.Lock()

    def may_run(layers: Sequence[Layer]) -> bool:
        return forks or not _from_forks(stacks, (layer.pull for layer in layers))

    @contextmanager
    def source(_stack: Stack) -> Iterator[CandidateSource]:
        with lock:
            yield CandidateSource(
                stacks.mirror, stacks.neighbours, stacks.resolve_neighbour, may_run
            )

    return source


def forks_in(stacks: LocalStacks, stack: Stack) -> list[str]:
    """The unmerged pulls from forks whose code a build or a gate of this stack would run."""
    below = (one.pull for one in stack.prerequisites if not one.merged)
    return _from_forks(stacks, [stack.pull, *below, *stack.carried])


def _from_forks(stacks: LocalStacks, names: Iterable[str]) -> list[str]:
    checked_out = _checked_out_from_forks(stacks)

    def is_from_fork(name: str) -> bool:
        if pull := stacks.pulls.named(name) or _service_pull(stacks, name):
            if pull.state == "merged":
                return False
            if pull.number is not None:
                return pull.from_fork
        branch = split_name(name)[1].removeprefix("@")
        return branch in checked_out or _was_fetched_from_fork(stacks, branch)

    return list(filter(is_from_fork, dict.fromkeys(names)))


def _service_pull(stacks: LocalStacks, name: str) -> Pull | None:
    """A prerequisite in another repository, from the service's records."""
    repo, key = split_name(name)
    with stacks.context.database.read() as session:
        repository = repositories.find(session, repo)
        row = pulls.find(session, repository.id, key) if repository else None
        return row.pull if row else None


def _checked_out_from_forks(stacks: LocalStacks) -> set[str]:
    """The branches that track a pull's ref or a fork's URL, as `gh pr checkout` sets them up."""
    arguments = ("config", "--null", "--get-regexp", r"^branch\..*\.(merge|remote)$")
    listing = _git_output(stacks, *arguments)
    return {
        key.removeprefix("branch.").rpartition(".")[0]
        for key, _, value in (row.partition("\n") for row in listing.split("\0")[:-1])
        if (value.startswith("refs/pull/") if key.endswith(".merge") else ":" in value)
    }


def _was_fetched_from_fork(stacks: LocalStacks, branch: str) -> bool:
    """Whether the branch came from `git fetch origin pull/N/head:BRANCH`, and from a fork.

    That command leaves a trace only in the branch's reflog. A pull from the repository itself is
    told apart by also being on a branch of origin.
    """
    reflog = ("log", "--walk-reflogs", "--ignore-missing", "--no-show-signature", "--format=%H %gs")
    if not (
        fetched := _PULL_FETCHED.search(_git_output(stacks, *reflog, f"refs/heads/{branch}", "--"))
    ):
        return False
    containing = ("for-each-ref", "--count=1", "--contains", fetched[1], "refs/remotes/origin/")
    return not _git_output(stacks, *containing)


def _git_output(stacks: LocalStacks, *arguments: str) -> str:
    return os.fsdecode(git_with_status(stacks.clone.git_dir, *arguments, accept=(0, 1))[1])


def _policy_advice(stacks: LocalStacks, inputs: Inputs) -> str | None:
    """What to do about a target's missing or invalid policy, or None if its own error says enough.

    The pull's own policy is never used unless the user asks for it.
    """
    target = inputs.stack.target
    on_target = trees.read_file(stacks.mirror, inputs.base_tree, POLICY_FILE)
    own = _policy_on_disk(stacks)
    if own is None or not own.is_file():
        if on_target is not None or misnamed_policy(stacks.mirror, inputs.base_tree):
            return None
        if _proposed_policy(stacks, inputs) is None:
            return (
                f"{target} has no {POLICY_FILE}. Write one with `stackqual init`, "
                "or name a file with --policy."
            )
        return (
            f"{target} has no {POLICY_FILE}, and a pull is not judged by its own policy "
            f"unless you ask for that. "
            f"Merge it into {target}, or name a copy with --policy."
        )
    shown = own.relative_to(Path.cwd()) if own.is_relative_to(Path.cwd()) else own
    trying = f"To try yours before that, add {command_line(['--policy', str(shown)])}"
    if on_target is None:
        return (
            f"{target} has no {POLICY_FILE}, and a pull is judged by its target's policy. "
            f"Commit yours on {target}, or merge it there.\n{trying}"
        )
    if own.read_bytes() == on_target:
        return None
    return f"{inputs.policy.error}\nA fix counts once it is on {target}. {trying}"


def _with_own_policy_note(stacks: LocalStacks, inputs: Inputs, policy: Path) -> Inputs:
    """Add a note if ``--policy`` names a file that the stack edits, so that it judges itself."""
    stack, proposed = inputs.stack, _proposed_policy(stacks, inputs)
    own = _policy_on_disk(stacks)
    if proposed is None or not (
        (own and policy.resolve() == own.resolve())
        or (policy.is_file() and policy.read_bytes() == proposed)
    ):
        return inputs
    note = Reason(
        code=Code.OWN_POLICY,
        message=f"The pull is judged by a {POLICY_FILE} that its own stack changes, not by the one "
        f"on {stack.target}.",
        next_step="Read that change, because a pull can weaken the gates that judge it.",
        files=(POLICY_FILE,),
    )
    noted = stack.model_copy(update={"notes": (*stack.notes, note)})
    return inputs.model_copy(update={"stack": noted})


def _warn_of_uncommitted(stacks: LocalStacks, stack: Stack, policy: Path | None) -> None:
    work_tree, pull = stacks.work_tree, stacks.requested_pull()
    if work_tree is None or pull.from_fork or pull.head_branch != stacks.clone.checked_out():
        return
    try:
        changed = work_tree.uncommitted()
    except GitError:
        # Git may need one of the user's filters. A warning is not worth failing the check for.
        return
    ours = {stacks.context.settings.home, policy and policy.resolve()}
    if left_out := [path for path in changed if work_tree.top / path not in ours]:
        log.warning(
            "Commit %s is judged, without your uncommitted changes to %s.",
            stack.head[:10],
            listed(left_out, 3),
        )


def _policy_on_disk(stacks: LocalStacks) -> Path | None:
    return stacks.work_tree.top / POLICY_FILE if stacks.work_tree else None


def _proposed_policy(stacks: LocalStacks, inputs: Inputs) -> bytes | None:
    """The candidate's policy file, if it differs from the target's."""
    if (candidate := inputs.stack.candidate) is None:
        return None
    own = trees.read_file(stacks.mirror, candidate.tree, POLICY_FILE)
    return None if own == trees.read_file(stacks.mirror, inputs.base_tree, POLICY_FILE) else own
