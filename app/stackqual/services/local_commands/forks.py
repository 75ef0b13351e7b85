"""Which code of a clone came from a fork, and so may be anybody's."""

import os
import re
from collections.abc import Iterable

from stackqual.domain.pulls import Pull, split_name
from stackqual.domain.stack import Stack
from stackqual.git.program import git_with_status
from stackqual.services.local_commands.local import LocalStacks
from stackqual.store import pulls, repositories

_PULL_FETCHED = re.compile(r"^(\w+) fetch .*\bpull/\d+/head\b", re.M)


def forks_in(stacks: LocalStacks, stack: Stack) -> list[str]:
    """The unmerged pulls from forks whose code a build or a gate of this stack would run."""
    below = (one.pull for one in stack.prerequisites if not one.merged)
    return from_forks(stacks, [stack.pull, *below, *stack.carried])


def from_forks(stacks: LocalStacks, names: Iterable[str]) -> list[str]:
    checked_out = _checked_out_from_forks(stacks)

    def is_from_fork(name: str) -> bool:
        if pull := stacks.pulls.named(name) or _served(stacks, name):
            if pull.state == "merged":
                return False
            if pull.number is not None:
                return pull.from_fork
        branch = split_name(name)[1].removeprefix("@")
        return branch in checked_out or _was_fetched_from_fork(stacks, branch)

    return list(filter(is_from_fork, dict.fromkeys(names)))


def _served(stacks: LocalStacks, name: str) -> Pull | None:
    """A prerequisite in another repository comes from the service's records."""
    repo, key = split_name(name)
    with stacks.context.database.read() as session:
        repository = repositories.find(session, repo)
        row = pulls.find(session, repository.id, key) if repository else None
        return row.pull if row else None


def _checked_out_from_forks(stacks: LocalStacks) -> set[str]:
    """`gh pr checkout` has such a branch follow the pull's ref, or the fork's URL."""
    asking = ("config", "--null", "--get-regexp", r"^branch\..*\.(merge|remote)$")
    listing = _ask(stacks, *asking)
    return {
        key.removeprefix("branch.").rpartition(".")[0]
        for key, _, value in (row.partition("\n") for row in listing.split("\0")[:-1])
        if (value.startswith("refs/pull/") if key.endswith(".merge") else ":" in value)
    }


def _was_fetched_from_fork(stacks: LocalStacks, branch: str) -> bool:
    """`git fetch origin pull/N/head:BRANCH` leaves a trace only in the branch's reflog.

    The team's own pulls are on a branch of origin as well.
    """
    reflog = ("log", "--walk-reflogs", "--ignore-missing", "--no-show-signature", "--format=%H %gs")
    if not (fetched := _PULL_FETCHED.search(_ask(stacks, *reflog, f"refs/heads/{branch}", "--"))):
        return False
    holders = ("for-each-ref", "--count=1", "--contains", fetched[1], "refs/remotes/origin/")
    return not _ask(stacks, *holders)


def _ask(stacks: LocalStacks, *arguments: str) -> str:
    return os.fsdecode(git_with_status(stacks.clone.git_dir, *arguments, accept=(0, 1))[1])
