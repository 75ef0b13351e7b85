"""Gives a pull whose stack was resolved a new qualification, if it needs one."""

from sqlalchemy.orm import Session

from stackqual.domain.facts import Inputs
from stackqual.domain.reasons import Code
from stackqual.domain.stack import Stack
from stackqual.services.judging.advance import requests_for, supersede
from stackqual.services.judging.requalification import requalify
from stackqual.services.stacks import merge_groups
from stackqual.store import decisions, groups, own_changes, pulls, qualifications
from stackqual.store.qualifications import SERVICE
from stackqual.store.tables import PullRow


def open_qualification(session: Session, row: PullRow, inputs: Inputs, token: str) -> None:
    """Unless the present one is alike, and nobody has asked for another."""
    current = qualifications.latest(session, row.id)
    alike = current and not current.superseded and _alike(current.inputs, inputs)
    if alike and row.rerun is None:
        return
    started, begun = merge_groups.gates_to_start(inputs), frozenset[str]()
    if current:
        if alike or _same_candidate(current.inputs.stack, inputs.stack):
            started, begun = started | current.requests.started, current.requests.begun
        supersede(session, current, "a newer qualification took its place")
    requests = requests_for(inputs, token, row.rerun, started)
    requests = requests.model_copy(update={"begun": begun})
    qualifications.add(session, row, SERVICE, inputs, requests)
    if inputs.stack.number:
        own_changes.record(session, row.id, inputs.stack)
        groups.follow(session, row, current.inputs.stack if current else None, inputs.stack)
        # Their authors' access may have changed, which no event tells.
        decisions.review_heard(session, row.repository_id, inputs.stack.number)
    row.requalify_at = None
    _bring_along(session, row.repository_id, inputs.stack)


def _bring_along(session: Session, repository_id: int, stack: Stack) -> None:
    """The stack's verdict needs every layer judged on this base. Running ones may finish."""
    keys = [layer.pull.removeprefix(stack.repo) for layer in stack.layers[:-1]]
    for row in pulls.every(session, repository_id, PullRow.key.in_(keys), PullRow.state == "open"):
        judged = qualifications.latest(session, row.id)
        if judged and judged.judgement.state.settled:
            theirs = judged.inputs.stack
            if theirs.target == stack.target and theirs.base != stack.base:
                requalify(row)


def _same_candidate(old: Stack, new: Stack) -> bool:
    """As when a draft is marked ready or a prerequisite lands: what was asked for still holds."""
    return bool(old.candidate and new.candidate and old.candidate.tree == new.candidate.tree)


def _alike(old: Inputs, new: Inputs) -> bool:
    """Whether the two differ in no more than a moved target brings about."""

    def essence(inputs: Inputs) -> object:
        stack = inputs.stack
        reasons = [(reason.code, reason.pulls) for reason in stack.reasons]
        vague = [note for note in stack.notes if note.code is Code.UNRESOLVED_DEPENDENCY]
        chain = stack.declared, vague, stack.prerequisites, stack.carried, stack.own_commits
        return (
            stack.head,
            stack.draft,
            stack.unresolved,
            stack.expectations,
            stack.outsiders,
            stack.target,
            chain,
            reasons,
            inputs.elsewhere,
            inputs.policy,
            inputs.own_policy,
            stack.change,
            stack.members,
        )

    if essence(old) != essence(new):
        return False
    was, now = old.stack, new.stack
    return was.base != now.base or (was.candidate, was.notes) == (now.candidate, now.notes)
