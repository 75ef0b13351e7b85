"""Queries on pulls and merge groups: their revisions, own changes and links.

A link names something that a pull's stack depends on, such as another pull, a branch or a commit.
When that thing changes, the links find the pulls to mark as stale. A stale pull has its stack
resolved again.
"""

from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import ColumnElement, Select, and_, bindparam, delete, insert, select, update
from sqlalchemy.orm import InstrumentedAttribute, Session, selectinload

from stackqual.core.pulls import Pull, folder_of
from stackqual.core.reasons import Code
from stackqual.core.reports import State
from stackqual.core.stack import Stack
from stackqual.core.text import split_name
from stackqual.db import qualifications, repositories
from stackqual.db.columns import now
from stackqual.db.qualifications import SERVICE
from stackqual.db.tables import (
    IS_GROUP,
    LinkRow,
    OwnChangeRow,
    PullRow,
    QualificationRow,
    RepositoryRow,
    RevisionRow,
)

_MOST_PARAMETERS = 5000
IS_PULL = PullRow.key.startswith("#")
"""Excludes merge groups, which are stored in the same table."""
ON_STATUS_CHANGE = datetime(9000, 1, 1, tzinfo=UTC)
"""A value of ``requalify_at`` that postpones a qualification until the pull's status changes."""
_BY_KEY = select(PullRow).filter_by(repository_id=bindparam("repository"), key=bindparam("key"))
_LINKING = select(LinkRow.pull_id).where(LinkRow.link.in_(bindparam("links")))
_LINKED = (
    select(PullRow)
    .where(PullRow.id.in_(_LINKING), PullRow.state == "open", IS_PULL)
    .order_by(PullRow.id)
)


def find(session: Session, repository_id: int, key: str) -> PullRow | None:
    return session.scalar(_BY_KEY, {"repository": repository_id, "key": key})


def select_pulls(
    session: Session, repository_id: int, *conditions: ColumnElement[bool]
) -> list[PullRow]:
    """The repository's pulls that meet the conditions, with their revisions loaded."""
    query = select(PullRow).where(PullRow.repository_id == repository_id, *conditions)
    return list(
        session.scalars(query.options(selectinload(PullRow.revisions)).order_by(PullRow.id))
    )


def save(session: Session, repository_id: int, row: PullRow | None, pull: Pull) -> PullRow:
    if row is None:
        row = PullRow(repository_id=repository_id, key=pull.key, stale=0, revisions=[])
        session.add(row)
    row.pull, row.state, row.head_branch = pull, pull.state, pull.head_branch
    row.native_stack = pull.native_stack.id if pull.native_stack else None
    add_revision(row, pull.head)
    return row


def add_revision(row: PullRow, head: str) -> bool:
    """Record ``head`` as a revision of the pull, and return whether it is new."""
    if new := all(revision.head != head for revision in row.revisions):
        row.revisions.append(RevisionRow(head=head))
    return new


def with_history(row: PullRow) -> Pull:
    """The row's pull, with its ``earlier_heads`` filled in."""
    earlier = tuple(r.head for r in row.revisions if r.head != row.pull.head)
    return row.pull.model_copy(update={"earlier_heads": earlier})


def set_links(session: Session, row: PullRow, stack: Stack, patches: Iterable[str]) -> None:
    """Replace the pull's links with those of its newly resolved stack.

    ``patches`` are the patch ids of its own commits, which may turn out to belong to a pull that is
    not known yet.
    """
    names = [*(prerequisite.pull for prerequisite in stack.prerequisites), *stack.carried]
    names += [name for r in stack.reasons if r.code is Code.UNKNOWN_TARGET for name in r.pulls]
    links = {f"pull:{name.lower()}" for name in names}
    if stack.reasons and stack.layers and not stack.baseline:
        # The base branch may be a copy of a pull that is not known yet.
        links |= {f"commit:{stack.layers[-1].merge_base}", *_folder_link(row)}
    branches = row.pull.base_branch, *row.pull.earlier_bases, stack.target
    links |= {f"branch:{row.repository_id}:{branch}" for branch in branches}
    links |= {f"commit:{commit}" for commit in stack.own_commits}
    links |= {f"patch:{patch}" for patch in patches}
    session.execute(delete(LinkRow).where(LinkRow.pull_id == row.id))
    session.execute(insert(LinkRow), [{"link": link, "pull_id": row.id} for link in links])


def link_base(session: Session, row: PullRow) -> None:
    """Link a pull to its base branch, if it was merged before its stack was ever resolved."""
    session.merge(
        LinkRow(link=f"branch:{row.repository_id}:{row.pull.base_branch}", pull_id=row.id)
    )


def pulls_above(session: Session, row: PullRow) -> list[PullRow]:
    """The open pulls, in any repository, whose stacks may change when this pull does."""
    pull = row.pull
    if pull.number is None and not row.repository.local:
        return []
    links = {_link_to(pull), *_folder_link(row)}
    if not pull.from_fork and pull.head_branch != row.repository.default_branch:
        links.add(f"branch:{row.repository_id}:{pull.head_branch}")
    for revision in row.revisions:
        links |= {f"commit:{revision.head}", f"patch:{revision.tip_patch}"}
    found = _linked_and_allowed(session, row.repository, links)
    if place := pull.native_stack:
        found += [
            other
            for other in select_pulls(session, row.repository_id, PullRow.native_stack == place.id)
            if other.pull.native_stack and other.pull.native_stack.position > place.position
        ]
    # If these pulls gain a prerequisite, so do all above them. Links are transitive, so one more
    # step finds them all.
    for repository in dict.fromkeys(other.repository for other in found):
        links = {_link_to(other.pull) for other in found if other.repository is repository}
        found += _linked_and_allowed(session, repository, links)
    return [other for other in dict.fromkeys(found) if other.id != row.id and other.state == "open"]


def mark_stale(row: PullRow) -> None:
    """Have the pull's stack resolved again, without waiting for the retry of a failed attempt."""
    row.stale, row.tries, row.retry_at = row.stale + 1, 0, None


def mark_unreported(session: Session, which: ColumnElement[bool]) -> None:
    """Have the reporter work out again what GitHub should show for these pulls."""
    session.execute(update(PullRow).where(which).values(unreported=PullRow.unreported + 1))


def mark_above_stale(session: Session, row: PullRow) -> None:
    _mark_all_stale(session, PullRow.id.in_([other.id for other in pulls_above(session, row)]))


def mark_cross_repository_stale(session: Session, repository: RepositoryRow) -> None:
    """Mark as stale the pulls whose stacks lead into the repository or out of it."""
    inside = LinkRow.link.startswith(f"pull:{repository.key}#", autoescape=True)
    into, out_of = (
        PullRow.id.in_(select(LinkRow.pull_id).where(LinkRow.link.startswith("pull:"), link))
        for link in (inside, ~inside)
    )
    is_here = PullRow.repository_id == repository.id
    served = PullRow.repository_id.in_(select(RepositoryRow.id).where(~RepositoryRow.local))
    crosses = (into & ~is_here) | (out_of & is_here)
    _mark_all_stale(session, PullRow.state == "open", served, crosses)


def mark_open_stale(session: Session, repository: RepositoryRow) -> None:
    _mark_all_stale(session, PullRow.state == "open", PullRow.repository_id == repository.id)


def note_status_change(session: Session, row: PullRow) -> None:
    """Record that the pull's status changed, which affects its reports and those above it."""
    ids = [row.id, *(other.id for other in _linked(session, {_link_to(row.pull)}))]
    mark_unreported(session, PullRow.id.in_(ids))
    waiting = update(PullRow).where(PullRow.id.in_(ids), PullRow.requalify_at == ON_STATUS_CHANGE)
    session.execute(waiting.values(requalify_at=now()))


def at_head(session: Session, repository_id: int, head: str) -> list[PullRow]:
    """The pulls and merge groups, in any state, whose latest head is this commit."""
    once = PullRow.id.in_(select(RevisionRow.pull_id).filter_by(head=head))
    rows = session.scalars(select(PullRow).where(once).order_by(PullRow.id))
    return [row for row in rows if (row.repository_id, row.pull.head) == (repository_id, head)]


def on_branch(repository_id: int, branch: str) -> Select[int]:
    """The ids of the pulls that have the branch as their target, or have had it as their base."""
    return select(LinkRow.pull_id).filter_by(link=f"branch:{repository_id}:{branch}")


def out_of_scope_above(session: Session, row: PullRow) -> list[PullRow]:
    """The service's pulls that depend on this one and were last judged out of scope."""
    judged = QualificationRow
    linked = judged.pull_id.in_(select(LinkRow.pull_id).filter_by(link=_link_to(row.pull)))
    ids = select(judged.pull_id).where(linked, ~judged.superseded)
    query = select(PullRow).where(PullRow.id.in_(ids.filter_by(state=State.OUT_OF_SCOPE)))
    found = session.scalars(query.order_by(PullRow.id))
    return [other for other in found if not other.repository.local]


def mark_changed(session: Session, row: PullRow) -> None:
    """Mark a pull for fetching, and mark it and the pulls above it as stale.

    The fetch marks the pulls above once more, which catches any that are being resolved right now.
    """
    mark_stale(row)
    row.unfetched = True
    session.flush()
    mark_above_stale(session, row)


class StoredPulls:
    """The ``Pulls`` of a repository, read from the database."""

    def __init__(self, session: Session, repository: RepositoryRow) -> None:
        self._session = session
        self._repository = repository
        self._stacks: dict[int, list[Pull]] = {}

    def named(self, name: str) -> Pull | None:
        repo, key = split_name(name)
        repository = repositories.find_readable(self._session, self._repository, repo)
        row = repository and find(self._session, repository.id, key)
        return with_history(row) if row else None

    def from_branch(self, branch: str) -> Sequence[Pull]:
        found = [p for p in self._where(PullRow.head_branch == branch) if not p.from_fork]
        return sorted(found, key=lambda pull: pull.number or 0, reverse=True)

    def in_native_stack(self, id: int) -> Sequence[Pull]:
        # Every layer of a stack asks for the same pulls.
        if id not in self._stacks:
            self._stacks[id] = self._where(PullRow.native_stack == id)
        return self._stacks[id]

    def with_head(self, commits: Collection[str]) -> Sequence[Pull]:
        return self._having(RevisionRow.head, list(commits))

    def with_tip_patch(self, patches: Collection[str]) -> Sequence[Pull]:
        return self._having(RevisionRow.tip_patch, list(patches))

    def merged_at(self, commits: Collection[str]) -> Sequence[Pull]:
        found = self._having(RevisionRow.head, list(commits), "merged")
        return [pull for pull in found if pull.head in commits]

    def sharing(self, commits: Collection[str]) -> Sequence[Pull]:
        return self._having(LinkRow.link, [f"commit:{commit}" for commit in commits])

    def _having(
        self, column: InstrumentedAttribute[Any], values: list[str], state: str = "open"
    ) -> list[Pull]:
        found: dict[str, Pull] = {}
        for start in range(0, len(values), _MOST_PARAMETERS):
            ids = select(column.class_.pull_id).where(
                column.in_(values[start : start + _MOST_PARAMETERS])
            )
            # Filter by repository afterwards. Given that condition, a newer SQLite would scan all
            # of the repository's pulls to find these few.
            query = select(PullRow).where(PullRow.id.in_(ids), PullRow.state == state, IS_PULL)
            query = query.options(selectinload(PullRow.revisions)).order_by(PullRow.id)
            for row in self._session.scalars(query):
                if row.repository_id == self._repository.id:
                    found[row.pull.name] = with_history(row)
        return list(found.values())

    def _where(self, *conditions: ColumnElement[bool]) -> list[Pull]:
        rows = select_pulls(self._session, self._repository.id, IS_PULL, *conditions)
        return [with_history(row) for row in rows]


# Merge groups


def open_groups(session: Session, repository_id: int) -> list[PullRow]:
    """The repository's open merge groups."""
    return select_pulls(session, repository_id, and_(IS_GROUP, PullRow.state == "open"))


def groups_containing(session: Session, pull: PullRow) -> list[QualificationRow]:
    """The latest qualification of each open merge group that contains this pull."""
    groups = open_groups(session, pull.repository_id)
    judged = (qualifications.latest(session, group.id, SERVICE) for group in groups)
    return [row for row in judged if row and pull.pull.name in row.inputs.stack.members]


def group_members(session: Session, row: QualificationRow) -> dict[str, PullRow | None]:
    """A merge group's unmerged pulls by name. A pull that is not known yet has no row."""
    keys = {name: split_name(name)[1] for name in row.inputs.stack.members}
    if not keys:
        return {}
    rows = select_pulls(session, row.pull.repository_id, PullRow.key.in_(keys.values()))
    known = {pull.key: pull for pull in rows}
    found = {name: known.get(key) for name, key in keys.items()}
    return {name: pull for name, pull in found.items() if not pull or pull.state != "merged"}


def landed_with(stack: Stack) -> list[str]:
    """The other pulls of the same repository that merging this pull may land."""
    below = (one.pull for one in stack.prerequisites if not one.merged)
    here = stack.repo.lower()
    return [name for name in (*below, *stack.carried) if split_name(name)[0].lower() == here]


def update_groups(session: Session, pull: PullRow, old: Stack | None, new: Stack) -> None:
    """Update the merge groups that contain a pull whose stack was resolved again.

    A group takes its change, its claims and its prerequisites from the stacks of its pulls.
    """
    same = (
        old
        and (old.change, old.expectations) == (new.change, new.expectations)
        and set(landed_with(new)) <= set(landed_with(old))
    )
    for group in open_groups(session, pull.repository_id):
        if not same and group.stale:  # The group may be resolving right now, from the old stack.
            mark_stale(group)
    for row in groups_containing(session, pull):
        note_status_change(session, row.pull)
        if not same:
            mark_stale(row.pull)


def mark_later_groups_stale(session: Session, ahead: PullRow) -> None:
    """Mark as stale the merge groups that may be queued behind a new one.

    Webhooks arrive in any order, so they may have been stored before the group ahead of them.
    """
    for group in open_groups(session, ahead.repository_id):
        row = qualifications.latest(session, group.id, SERVICE)
        lands_it = group.stale or (row and ahead.pull.head in row.inputs.stack.own_commits)
        if lands_it and group is not ahead:
            mark_stale(group)


# The own change of each revision


def record_own_change(session: Session, pull_id: int, stack: Stack) -> None:
    """Record the own change of the stack's head, unless it is the same as last time."""
    if stack.change is None or stack.baseline is None or stack.candidate is None:
        return
    known = own_changes_at_head(session, pull_id, stack.head)
    if not known or known[-1].change != stack.change:
        session.add(
            OwnChangeRow(
                pull_id=pull_id,
                head=stack.head,
                change=stack.change,
                target=stack.target,
                baseline=stack.baseline.commit,
                candidate=stack.candidate.commit,
                files=len(stack.changes),
            )
        )


def own_changes_at_head(session: Session, pull_id: int, head: str) -> list[OwnChangeRow]:
    """The own changes that this head has had, oldest first."""
    query = select(OwnChangeRow).filter_by(pull_id=pull_id, head=head)
    return list(session.scalars(query.order_by(OwnChangeRow.id)))


def distinct_own_changes(session: Session, pull_id: int) -> list[OwnChangeRow]:
    """The latest row for each distinct own change of the pull, newest first."""
    query = select(OwnChangeRow).filter_by(pull_id=pull_id).order_by(OwnChangeRow.id.desc())
    found: dict[str, OwnChangeRow] = {}
    for row in session.scalars(query):
        found.setdefault(row.change, row)
    return list(found.values())


def _mark_all_stale(session: Session, *conditions: ColumnElement[bool]) -> None:
    stale = update(PullRow).values(stale=PullRow.stale + 1, retry_at=None)
    session.execute(stale.where(*conditions))


def _link_to(pull: Pull) -> str:
    return f"pull:{pull.name.lower()}"


def _folder_link(row: PullRow) -> list[str]:
    folder = folder_of(row.head_branch)
    return [f"folder:{row.repository_id}:{folder}"] if folder else []


def _linked_and_allowed(
    session: Session, repository: RepositoryRow, links: Collection[str]
) -> list[PullRow]:
    """The linked pulls whose repositories may read ``repository``.

    A pull that reacted to each push in a hidden repository would reveal those pushes.
    """
    return [
        row for row in _linked(session, links) if repositories.may_read(row.repository, repository)
    ]


def _linked(session: Session, links: Collection[str]) -> list[PullRow]:
    return list(session.scalars(_LINKED, {"links": list(links)}))
