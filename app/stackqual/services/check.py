"""``check``: qualifies one pull and its prerequisites, and follows how they get on."""

from dataclasses import dataclass
from pathlib import Path

from stackqual.domain.document import Qualification
from stackqual.domain.errors import PolicyError
from stackqual.domain.facts import Inputs, Rerun
from stackqual.domain.reports import ItemReport
from stackqual.services.advance import requests_for
from stackqual.services.context import Context, TaskName
from stackqual.services.documents import document
from stackqual.services.inputs import freeze, policy_of, read_policy
from stackqual.services.local import LocalStacks
from stackqual.services.reruns import check_gates
from stackqual.store import jobs, pulls, qualifications
from stackqual.store.tables import QualificationRow


@dataclass(frozen=True)
class Progress:
    document: Qualification
    remaining: dict[str, int]
    """Runs still to come, by gate or build."""


def chain_inputs(stacks: LocalStacks, policy: Path | None) -> list[Inputs]:
    """The inputs of each unmerged prerequisite in order, and last those of the pull itself."""
    operators = read_policy(policy) if policy else None
    top = freeze(stacks.mirror, stacks.resolve(stacks.wanted()), operators)
    if top.policy.error:
        raise PolicyError(top.policy.error)
    named = (stacks.pulls.named(p.pull) for p in top.stack.prerequisites if not p.merged)
    below = [p for p in named if p and p.state != "closed" and p.name != top.stack.pull]
    return [*(freeze(stacks.mirror, stacks.resolve(pull), operators) for pull in below), top]


def open_chain(
    stacks: LocalStacks, chain: list[Inputs], run: str, rerun: Rerun, start: tuple[str, ...]
) -> list[int]:
    policy = policy_of(chain[-1].policy)
    check_gates(start, list(policy.gates) if policy else [])
    opened = []
    with stacks.context.database.write() as session:
        for inputs in chain:
            key = inputs.stack.pull.removeprefix(inputs.stack.repo)
            row = pulls.find(session, stacks.repository_id, key)
            assert row is not None
            requests = requests_for(inputs, run, rerun, frozenset(start))
            opened.append(qualifications.add(session, row, run, inputs, requests).id)
    stacks.context.send(TaskName.ADVANCE)
    return opened


def is_settled(context: Context, ids: list[int]) -> bool:
    with context.database.read() as session:
        return not qualifications.any_unsettled(session, ids)


def progress(context: Context, ids: list[int]) -> list[Progress]:
    with context.database.read() as session:
        rows = [session.get_one(QualificationRow, id) for id in ids]
        return [Progress(document(session, row), jobs.remaining(session, row.id)) for row in rows]


def first_items(context: Context, qualification: int, gate: str, most: int) -> list[ItemReport]:
    """The gravest of a gate's exceptional items."""
    with context.database.read() as session:
        return qualifications.items(session, qualification, gate, limit=most)
