"""GitHub's merge queue: each group is qualified as its own candidate."""

from sqlalchemy.orm import Session

from stackqual.domain.facts import Inputs
from stackqual.domain.policy import touches
from stackqual.domain.pulls import Pull
from stackqual.domain.stack import Composed, Layer, Stack
from stackqual.git.changes import difference
from stackqual.git.history import History, merge_bases
from stackqual.git.mirror import Mirror
from stackqual.services.judging.advance import supersede
from stackqual.services.judging.policies import policy_of
from stackqual.store import groups, pulls, qualifications
from stackqual.store.tables import PullRow, RepositoryRow

PREFIX = "gh-readonly-queue/"


def record(
    session: Session,
    repository: RepositoryRow,
    branch: str,
    head: str,
    target: str,
    *,
    gone: bool,
    read: bool = False,
) -> None:
    """A group is stored as a pull with no number.

    A late delivery never brings back a known head. Only a ``read`` of the refs does.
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
        groups.mark_behind_stale(session, row)
    if current := qualifications.latest(session, row.id):
        supersede(session, current, "the merge group is gone")


def open_groups(session: Session, repository: RepositoryRow) -> list[PullRow]:
    return pulls.every(
        session, repository.id, PullRow.key.startswith(f"@{PREFIX}"), PullRow.state == "open"
    )


def stack_of(mirror: Mirror, group: Pull, tip: str) -> Stack:
    """Held against the target, not the group before it: merging it lands that one too."""
    base = next(iter(merge_bases(mirror.path, tip, group.head)), tip)
    if base == group.head:  # It has landed already.
        base = str(mirror.commit(base).parent_ids[0])
    baseline, candidate = (Composed(commit=c, tree=mirror.tree_of(c)) for c in (base, group.head))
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
    """The manual gates that a group cannot pass without: nobody can comment on it to start them."""
    if inputs.stack.number is not None or (policy := policy_of(inputs.policy)) is None:
        return frozenset()
    demands = [one for one in policy.require if touches(inputs.stack.changes, one.paths)]
    return frozenset(
        name
        for name, gate in policy.gates.items()
        if gate.start == "manual"
        and (gate.required or any(name in one.gates or gate.kind in one.kinds for one in demands))
    )
