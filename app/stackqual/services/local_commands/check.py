"""``check``: opens the qualifications of one pull and its prerequisites."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from stackqual.domain.errors import PolicyError
from stackqual.domain.facts import Inputs, Rerun
from stackqual.domain.pulls import Pull, split_name
from stackqual.domain.stack import Layer, Stack
from stackqual.services.context import TaskName
from stackqual.services.judging.advance import requests_for
from stackqual.services.judging.inputs import freeze
from stackqual.services.judging.policies import policy_of, read_policy
from stackqual.services.judging.reruns import check_gates
from stackqual.services.judging.upstream import Upstream
from stackqual.services.local_commands.first_use import (
    noting_own_policy,
    warn_of_uncommitted,
    way_to_a_policy,
)
from stackqual.services.local_commands.forks import from_forks
from stackqual.services.local_commands.local import LocalStacks
from stackqual.services.stacks.scout import Field, Fields
from stackqual.store import pulls, qualifications


def chain_inputs(stacks: LocalStacks, policy: Path | None) -> list[Inputs]:
    """The inputs of each unmerged prerequisite in order, and last those of the pull itself."""
    operators = read_policy(policy) if policy else None
    upstream = Upstream(stacks.context, stacks.name, served=False)

    def frozen(pull: Pull) -> Inputs:
        return freeze(stacks.context, stacks.resolve(pull), operators, upstream=upstream)

    top = frozen(stacks.wanted())
    if top.policy.error:
        raise PolicyError((not policy and way_to_a_policy(stacks, top)) or top.policy.error)
    warn_of_uncommitted(stacks, top.stack, policy)
    named = (stacks.pulls.named(p.pull) for p in top.stack.prerequisites if not p.merged)
    below = [p for p in named if p and p.state != "closed" and p.name != top.stack.pull]
    chain = [*map(frozen, below), top]
    return [noting_own_policy(stacks, inputs, policy) for inputs in chain] if policy else chain


def local_fields(stacks: LocalStacks, *, forks: bool) -> Fields:
    """The listed pulls or local branches, for one of the workers' threads at a time.

    ``forks`` says whether the probe may build those that come from a fork.
    """
    turn = threading.Lock()

    def may_run(layers: Sequence[Layer]) -> bool:
        return forks or not from_forks(stacks, (layer.pull for layer in layers))

    @contextmanager
    def field(_stack: Stack) -> Iterator[Field]:
        with turn:
            yield Field(stacks.mirror, stacks.neighbours, stacks.resolve_neighbour, may_run)

    return field


def open_chain(
    stacks: LocalStacks, chain: list[Inputs], run: str, rerun: Rerun, start: tuple[str, ...]
) -> list[int]:
    policy = policy_of(chain[-1].policy)
    check_gates(start, list(policy.gates) if policy else [])
    opened = []
    with stacks.context.database.write() as session:
        for inputs in chain:
            key = split_name(inputs.stack.pull)[1]
            row = pulls.find(session, stacks.repository_id, key)
            assert row is not None
            asked = rerun if inputs is chain[-1] else Rerun(everything=rerun.everything)
            requests = requests_for(inputs, run, asked, frozenset(start))
            opened.append(qualifications.add(session, row, run, inputs, requests).id)
    stacks.context.send(TaskName.ADVANCE)
    return opened
