"""Names a stack's own change, so that decisions outlast a rebase that leaves it identical."""

import re

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.domain.errors import MachineFaultError
from stackqual.domain.expectations import Expectation
from stackqual.domain.policy import POLICY_FILE
from stackqual.domain.pulls import pull_name, split_name
from stackqual.domain.records import digest
from stackqual.domain.stack import Layer, Stack
from stackqual.git import trees
from stackqual.git.identity import Span, identical
from stackqual.git.mirror import Mirror
from stackqual.store import decisions, groups, own_changes, pulls, qualifications
from stackqual.store.tables import PullRow, RevisionRow
from stackqual.store.tables.decisions import OwnChangeRow

MOST_COMPARED = 20
"""Earlier changes of as many files, each of which costs a merge."""
_QUEUED = re.compile(r"@gh-readonly-queue/.+/pr-(\d{1,10})-(\w+)")


def named(session: Session, mirror: Mirror, row: PullRow, stack: Stack) -> Stack:
    if stack.number is None:
        return _named_group(session, mirror, row, stack)
    if stack.baseline is None or stack.candidate is None:
        return stack
    fresh = digest(row.id, stack.pull, stack.target, stack.baseline.tree, stack.candidate.tree)
    change = _inherited(mirror, own_changes.distinct(session, row.id), stack) or fresh[:32]
    return stack.model_copy(update={"change": change})


def meddlers(session: Session, mirror: Mirror, row: PullRow, stack: Stack) -> list[str]:
    """The prerequisites that change the policy, with no leave for that change."""

    def policy_at(commit: str) -> bytes | None:
        return trees.read_file(mirror, mirror.tree_of(commit), POLICY_FILE)

    return [
        layer.pull
        for layer in stack.layers[:-1]
        if policy_at(layer.merge_base) != policy_at(layer.head)
        and not _has_leave(session, mirror, row.repository_id, layer)
    ]


def _has_leave(session: Session, mirror: Mirror, repository_id: int, layer: Layer) -> bool:
    """Asked of git, since the layer's own qualification may not have opened yet."""
    lower = pulls.find(session, repository_id, split_name(layer.pull)[1])
    return lower is not None and any(
        decisions.leave(session, known.change)
        and identical(mirror, _span(known), Span(layer.merge_base, layer.head))
        for known in own_changes.distinct(session, lower.id)
    )


def _inherited(mirror: Mirror, earlier: list[OwnChangeRow], stack: Stack) -> str | None:
    """What was decided for one target says nothing of another."""
    assert stack.baseline is not None
    assert stack.candidate is not None
    span = Span(stack.baseline.commit, stack.candidate.commit)
    alike = [
        one for one in earlier if (one.target, one.files) == (stack.target, len(stack.changes))
    ]
    same = (one.change for one in alike[:MOST_COMPARED] if identical(mirror, _span(one), span))
    return next(same, None)


def _named_group(session: Session, mirror: Mirror, row: PullRow, stack: Stack) -> Stack:
    """A group has its pull's change only if it lands that and nothing else."""
    members, change = _members(session, row, stack), None
    pull = pulls.find(session, row.repository_id, split_name(members[0])[1]) if members else None
    if pull and (judged := qualifications.latest(session, pull.id)):
        present = judged.inputs.stack.change
        known = [one for one in own_changes.distinct(session, pull.id) if one.change == present]
        change = _inherited(mirror, known, stack)
    breaks = dict.fromkeys(one for name in members for one in _breaks(session, row, name))
    update = {"members": members, "change": change, "expectations": tuple(breaks)}
    return stack.model_copy(update=update)


def _breaks(session: Session, group: PullRow, member: str) -> list[Expectation]:
    """A break that a pull was allowed would otherwise keep it from ever leaving the queue."""
    pull = pulls.find(session, group.repository_id, split_name(member)[1])
    judged = qualifications.latest(session, pull.id) if pull else None
    claims = judged.inputs.stack.expectations if judged else ()
    return [one for one in claims if one.claim == "breaks"]


def _members(session: Session, row: PullRow, stack: Stack) -> tuple[str, ...]:
    """Its own pull first, then those of the groups ahead of it, then all beneath any of them."""
    query = (
        select(PullRow.key, RevisionRow.head)
        .join(RevisionRow)
        .where(PullRow.repository_id == row.repository_id, ~pulls.IS_PULL)
        .where(RevisionRow.head.in_(stack.own_commits[-5000:]))
    )
    ahead = session.execute(query.order_by(PullRow.key)).all()
    queued = [*filter(None, map(_QUEUED.fullmatch, [row.key, *(key for key, _ in ahead)]))]
    # A group's branch is named after its pull, and the commit that it was put on.
    unheard = {found[2] for found in queued}.intersection(stack.own_commits)
    if unheard := unheard - {head for _, head in ahead}:
        raise MachineFaultError(f"The group ahead of it, at {min(unheard)[:10]}, is not known yet.")
    members = [pull_name(stack.repo, int(found[1])) for found in queued]
    for name in tuple(members):
        pull = pulls.find(session, row.repository_id, split_name(name)[1])
        if pull and (judged := qualifications.latest(session, pull.id)):
            members += groups.landed_with(judged.inputs.stack)
    return tuple(dict.fromkeys(members))


def _span(known: OwnChangeRow) -> Span:
    return Span(known.baseline, known.candidate)
