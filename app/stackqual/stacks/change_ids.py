"""Gives a pull's own change an id, so that decisions survive a rebase that does not alter it."""

import re

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.core.errors import MachineFaultError
from stackqual.core.policy import POLICY_FILE
from stackqual.core.pulls import MERGE_QUEUE_PREFIX, pull_name
from stackqual.core.records import digest
from stackqual.core.stack import Layer, Stack
from stackqual.core.text import split_name
from stackqual.db import pulls, qualifications, reviews
from stackqual.db.tables import OwnChangeRow, PullRow, RevisionRow
from stackqual.git import trees
from stackqual.git.compose import CommitRange, same_change
from stackqual.git.mirror import Mirror

_MOST_COMPARED = 20
"""How many earlier changes with the same number of files are compared. Each costs a merge."""
_QUEUE_BRANCH = re.compile(rf"@{MERGE_QUEUE_PREFIX}.+/pr-(\d{{1,10}})-(\w+)")


def with_change_id(session: Session, mirror: Mirror, row: PullRow, stack: Stack) -> Stack:
    """The stack with an id for its own change, reusing the id of an identical earlier change."""
    if stack.number is None:
        return _group_with_change_id(session, mirror, row, stack)
    if stack.baseline is None or stack.candidate is None:
        return stack
    fresh = digest(row.id, stack.pull, stack.target, stack.baseline.tree, stack.candidate.tree)
    change = (
        _inherited_change_id(mirror, pulls.distinct_own_changes(session, row.id), stack)
        or fresh[:32]
    )
    return stack.model_copy(update={"change": change})


def unpermitted_policy_changes(
    session: Session, mirror: Mirror, row: PullRow, stack: Stack
) -> list[str]:
    """The prerequisites that change the policy without a maintainer's permission."""

    def policy_at(commit: str) -> bytes | None:
        return trees.read_file(mirror, mirror.tree_of(commit), POLICY_FILE)

    return [
        layer.pull
        for layer in stack.layers[:-1]
        if policy_at(layer.merge_base) != policy_at(layer.head)
        and not _has_policy_permission(session, mirror, row.repository_id, layer)
    ]


def _has_policy_permission(
    session: Session, mirror: Mirror, repository_id: int, layer: Layer
) -> bool:
    """Whether a maintainer has allowed the policy change that this layer makes.

    The changes are compared in git, because the layer's own qualification may not exist yet.
    """
    lower = pulls.find(session, repository_id, split_name(layer.pull)[1])
    return lower is not None and any(
        reviews.own_policy_permission(session, known.change)
        and same_change(mirror, _range_of(known), CommitRange(layer.merge_base, layer.head))
        for known in pulls.distinct_own_changes(session, lower.id)
    )


def _inherited_change_id(mirror: Mirror, earlier: list[OwnChangeRow], stack: Stack) -> str | None:
    """The id of an earlier change that is identical to the stack's own change.

    The target must be the same too, because a decision for one target does not apply to another.
    """
    assert stack.baseline is not None
    assert stack.candidate is not None
    change_range = CommitRange(stack.baseline.commit, stack.candidate.commit)
    alike = [
        one for one in earlier if (one.target, one.files) == (stack.target, len(stack.changes))
    ]
    same = (
        one.change
        for one in alike[:_MOST_COMPARED]
        if same_change(mirror, _range_of(one), change_range)
    )
    return next(same, None)


def _group_with_change_id(session: Session, mirror: Mirror, row: PullRow, stack: Stack) -> Stack:
    """A merge group's stack, with its members and the breaks that they declare.

    The group gets its pull's change id only if it lands exactly that change.
    """
    members, change = _group_members(session, row, stack), None
    pull = pulls.find(session, row.repository_id, split_name(members[0])[1]) if members else None
    if pull and (latest := qualifications.latest(session, pull.id)):
        current = latest.inputs.stack.change
        known = [
            one for one in pulls.distinct_own_changes(session, pull.id) if one.change == current
        ]
        change = _inherited_change_id(mirror, known, stack)
    # A break that a pull declared must be allowed here too, or the pull could never be merged.
    stacks = filter(None, (_latest_stack(session, row, name) for name in members))
    breaks = dict.fromkeys(e for one in stacks for e in one.expectations if e.claim == "breaks")
    update = {"members": members, "change": change, "expectations": tuple(breaks)}
    return stack.model_copy(update=update)


def _latest_stack(session: Session, group: PullRow, member: str) -> Stack | None:
    """The stack in the latest qualification of a member of the merge group."""
    pull = pulls.find(session, group.repository_id, split_name(member)[1])
    latest = qualifications.latest(session, pull.id) if pull else None
    return latest.inputs.stack if latest else None


def _group_members(session: Session, row: PullRow, stack: Stack) -> tuple[str, ...]:
    """The group's own pull, then those of the groups ahead of it, then all the pulls below them."""
    query = (
        select(PullRow.key, RevisionRow.head)
        .join(RevisionRow)
        .where(PullRow.repository_id == row.repository_id, ~pulls.IS_PULL)
        .where(RevisionRow.head.in_(stack.own_commits[-5000:]))
    )
    ahead = session.execute(query.order_by(PullRow.key)).all()
    queued = [*filter(None, map(_QUEUE_BRANCH.fullmatch, [row.key, *(key for key, _ in ahead)]))]
    # A group's branch is named after its pull and the commit that the group was built on.
    unknown = {found[2] for found in queued}.intersection(stack.own_commits)
    if unknown := unknown - {head for _, head in ahead}:
        raise MachineFaultError(
            f"The merge group ahead of this one, at {min(unknown)[:10]}, is not known yet."
        )
    members = [pull_name(stack.repo, int(found[1])) for found in queued]
    for name in tuple(members):
        if latest := _latest_stack(session, row, name):
            members += pulls.landed_with(latest)
    return tuple(dict.fromkeys(members))


def _range_of(known: OwnChangeRow) -> CommitRange:
    return CommitRange(known.baseline, known.candidate)
