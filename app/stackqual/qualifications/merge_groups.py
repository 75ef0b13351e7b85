"""The groups of GitHub's merge queue. Each is qualified like a pull, with its head as candidate."""

from sqlalchemy.orm import Session

from stackqual.core.facts import Inputs
from stackqual.core.policy import touches
from stackqual.core.pulls import MERGE_QUEUE_PREFIX, Pull
from stackqual.core.stack import ComposedCommit, Layer, Stack
from stackqual.db import pulls, qualifications
from stackqual.db.tables import PullRow, RepositoryRow
from stackqual.git.diffs import difference
from stackqual.git.history import History, first_merge_base
from stackqual.git.mirror import Mirror
from stackqual.qualifications.advance import supersede
from stackqual.stacks.policies import policy_of


def record_group(
    session: Session,
    repository: RepositoryRow,
    branch: str,
    head: str,
    target: str,
    *,
    gone: bool,
    read: bool = False,
) -> None:
    """Store a merge group, as a pull with no number. ``gone`` means that the queue removed it.

    A late webhook never reopens a head that is already known. ``read`` means that polling has
    just seen the group among the repository's refs, and only that can reopen it.
    """
    group = Pull(
        repo=repository.name,
        number=None,
        title=f"Merge group for {target}",
        state="closed" if gone else "open",
        base_branch=target,
        head_branch=branch,
        head=head,
    )
    row = pulls.find(session, repository.id, group.key)
    if row and gone and row.pull.head != head:
        pulls.add_revision(row, head)
        return
    known = row and any(revision.head == head for revision in row.revisions)
    if row and (row.pull == group or (known and not gone and not read)):
        return
    row = pulls.save(session, repository.id, row, group)
    pulls.mark_changed(session, row)
    if not known:
        pulls.mark_later_groups_stale(session, row)
    if current := qualifications.latest(session, row.id):
        supersede(session, current, "the merge group is gone")


def open_groups(session: Session, repository: RepositoryRow) -> list[PullRow]:
    return pulls.select_pulls(
        session,
        repository.id,
        PullRow.key.startswith(f"@{MERGE_QUEUE_PREFIX}"),
        PullRow.state == "open",
    )


def stack_of(mirror: Mirror, group: Pull, tip: str) -> Stack:
    """A group's stack, given the tip of its target.

    The baseline is the target and not the group ahead, because merging a group also lands those
    ahead of it.
    """
    base = first_merge_base(mirror.path, tip, group.head) or tip
    if base == group.head:  # The group has already landed.
        base = str(mirror.commit(base).parent_ids[0])
    baseline, candidate = (
        ComposedCommit(commit=c, tree=mirror.tree_of(c)) for c in (base, group.head)
    )
    changed = difference(mirror, baseline.tree, candidate.tree)
    return Stack(
        **group.model_dump(include={"repo", "number", "title", "draft", "head"}),
        pull=group.name,
        target=group.base_branch,
        base=base,
        own_commits=tuple(History(mirror.path, base, [group.head]).parents),
        baseline=baseline,
        candidate=candidate,
        changes=changed.changes,
        layers=(Layer(group.name, group.head, base),),
    )


def gates_to_start(inputs: Inputs) -> frozenset[str]:
    """The manual gates that a merge group needs.

    They start at once, because nobody can comment on a group to start them.
    """
    if inputs.stack.number is not None or (policy := policy_of(inputs.policy)) is None:
        return frozenset()
    requirements = [one for one in policy.require if touches(inputs.stack.changes, one.paths)]
    return frozenset(
        name
        for name, gate in policy.gates.items()
        if gate.start == "manual"
        and (gate.required or any(one.names(name, gate) for one in requirements))
    )
