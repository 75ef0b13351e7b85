"""Pulls, their revisions, and the links by which a change to one finds those above it."""

from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import ColumnElement, Select, delete, insert, select, update
from sqlalchemy.orm import InstrumentedAttribute, Session, selectinload

from stackqual.domain.branches import folder_of
from stackqual.domain.pulls import Pull, split_name
from stackqual.domain.reasons import Code
from stackqual.domain.reports import State
from stackqual.domain.stack import Stack
from stackqual.store import repositories
from stackqual.store.columns import now
from stackqual.store.tables import LinkRow, PullRow, QualificationRow, RepositoryRow, RevisionRow

_MOST_PARAMETERS = 5000
IS_PULL = PullRow.key.startswith("#")
"""Not a merge group, which holds the commits of pulls and is none."""
WHEN_TOUCHED = datetime(9000, 1, 1, tzinfo=UTC)
"""As ``requalify_at``: a new run is due, and waits until the pull's standing changes."""


def find(session: Session, repository_id: int, key: str) -> PullRow | None:
    query = select(PullRow).where(PullRow.repository_id == repository_id, PullRow.key == key)
    return session.scalar(query)


def every(session: Session, repository_id: int, *conditions: ColumnElement[bool]) -> list[PullRow]:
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
    if new := all(revision.head != head for revision in row.revisions):
        row.revisions.append(RevisionRow(head=head))
    return new


def with_history(row: PullRow) -> Pull:
    earlier = tuple(r.head for r in row.revisions if r.head != row.pull.head)
    return row.pull.model_copy(update={"earlier_heads": earlier})


def set_links(session: Session, row: PullRow, stack: Stack, patches: Iterable[str]) -> None:
    """``patches`` are those of its own commits: a pull that turns up later may own them."""
    names = [*(prerequisite.pull for prerequisite in stack.prerequisites), *stack.carried]
    names += [name for r in stack.reasons if r.code is Code.UNKNOWN_TARGET for name in r.pulls]
    links = {f"pull:{name.lower()}" for name in names}
    if stack.reasons and stack.layers and not stack.baseline:
        # Its base branch may be the copy of a pull that has not been heard of yet.
        links |= {f"commit:{stack.layers[-1].merge_base}", *_folder_link(row)}
    branches = row.pull.base_branch, *row.pull.earlier_bases, stack.target
    links |= {f"branch:{row.repository_id}:{branch}" for branch in branches}
    links |= {f"commit:{commit}" for commit in stack.own_commits}
    links |= {f"patch:{patch}" for patch in patches}
    session.execute(delete(LinkRow).where(LinkRow.pull_id == row.id))
    session.execute(insert(LinkRow), [{"link": link, "pull_id": row.id} for link in links])


def link_base(session: Session, row: PullRow) -> None:
    """For a pull that was merged before it was ever resolved."""
    session.merge(
        LinkRow(link=f"branch:{row.repository_id}:{row.pull.base_branch}", pull_id=row.id)
    )


def above(session: Session, row: PullRow) -> list[PullRow]:
    """The open pulls, of any repository, whose stacks a change to this one may alter."""
    pull = row.pull
    if pull.number is None and not row.repository.local:
        return []
    links = {_link_to(pull), *_folder_link(row)}
    if not pull.from_fork and pull.head_branch != row.repository.default_branch:
        links.add(f"branch:{row.repository_id}:{pull.head_branch}")
    for revision in row.revisions:
        links |= {f"commit:{revision.head}", f"patch:{revision.tip_patch}"}
    found = _seeing(session, row.repository, links)
    if place := pull.native_stack:
        found += [
            other
            for other in every(session, row.repository_id, PullRow.native_stack == place.id)
            if other.pull.native_stack and other.pull.native_stack.position > place.position
        ]
    # If these gain an edge, so do all above them. Links are transitive, so one step does.
    for repository in dict.fromkeys(other.repository for other in found):
        links = {_link_to(other.pull) for other in found if other.repository is repository}
        found += _seeing(session, repository, links)
    return [other for other in dict.fromkeys(found) if other.id != row.id and other.state == "open"]


def mark_stale(row: PullRow) -> None:
    """Have its stack resolved again, at once even if the last tries failed."""
    row.stale, row.tries, row.retry_at = row.stale + 1, 0, None


def mark_unreported(session: Session, which: ColumnElement[bool]) -> None:
    """Have the reporter work out again what GitHub should show of these pulls."""
    session.execute(update(PullRow).where(which).values(unreported=PullRow.unreported + 1))


def mark_above_stale(session: Session, row: PullRow) -> None:
    session.execute(
        update(PullRow)
        .where(PullRow.id.in_([other.id for other in above(session, row)]))
        .values(stale=PullRow.stale + 1, retry_at=None)
    )


def mark_across_stale(session: Session, repository: RepositoryRow) -> None:
    """The pulls whose stacks lead into the repository or out of it."""
    inside = LinkRow.link.startswith(f"pull:{repository.key}#", autoescape=True)
    into, out_of = (
        PullRow.id.in_(select(LinkRow.pull_id).where(LinkRow.link.startswith("pull:"), link))
        for link in (inside, ~inside)
    )
    is_here = PullRow.repository_id == repository.id
    served = PullRow.repository_id.in_(select(RepositoryRow.id).where(~RepositoryRow.local))
    session.execute(
        update(PullRow)
        .where(PullRow.state == "open", served, (into & ~is_here) | (out_of & is_here))
        .values(stale=PullRow.stale + 1, retry_at=None)
    )


def mark_open_stale(session: Session, repository: RepositoryRow) -> None:
    session.execute(
        update(PullRow)
        .where(PullRow.state == "open", PullRow.repository_id == repository.id)
        .values(stale=PullRow.stale + 1, retry_at=None)
    )


def touch_above(session: Session, row: PullRow) -> None:
    """What is reported of a pull, and of those above it, follows its standing."""
    ids = [row.id, *(other.id for other in _linked(session, {_link_to(row.pull)}))]
    mark_unreported(session, PullRow.id.in_(ids))
    waiting = update(PullRow).where(PullRow.id.in_(ids), PullRow.requalify_at == WHEN_TOUCHED)
    session.execute(waiting.values(requalify_at=now()))


def at_head(session: Session, repository_id: int, head: str) -> list[PullRow]:
    """The pulls and merge groups, in any state, whose last head this is."""
    once = PullRow.id.in_(select(RevisionRow.pull_id).filter_by(head=head))
    rows = session.scalars(select(PullRow).where(once).order_by(PullRow.id))
    return [row for row in rows if (row.repository_id, row.pull.head) == (repository_id, head)]


def on_branch(repository_id: int, branch: str) -> Select[int]:
    """The ids of the pulls that have the branch as their target, or have had it as their base."""
    return select(LinkRow.pull_id).filter_by(link=f"branch:{repository_id}:{branch}")


def out_of_scope_above(session: Session, row: PullRow) -> list[PullRow]:
    judged = QualificationRow
    linked = judged.pull_id.in_(select(LinkRow.pull_id).filter_by(link=_link_to(row.pull)))
    ids = select(judged.pull_id).where(linked, ~judged.superseded)
    query = select(PullRow).where(PullRow.id.in_(ids.filter_by(state=State.OUT_OF_SCOPE)))
    found = session.scalars(query.order_by(PullRow.id))
    return [other for other in found if not other.repository.local]


def mark_changed(session: Session, row: PullRow) -> None:
    """The fetch marks those above once more, which catches any that were being resolved."""
    mark_stale(row)
    row.unfetched = True
    session.flush()
    mark_above_stale(session, row)


def _link_to(pull: Pull) -> str:
    return f"pull:{pull.name.lower()}"


def _folder_link(row: PullRow) -> list[str]:
    folder = folder_of(row.head_branch)
    return [f"folder:{row.repository_id}:{folder}"] if folder else []


def _seeing(session: Session, repository: RepositoryRow, links: Collection[str]) -> list[PullRow]:
    """A pull that stirred at each push to a hidden one would tell of those pushes."""
    return [row for row in _linked(session, links) if repositories.sees(row.repository, repository)]


def _linked(session: Session, links: Collection[str]) -> list[PullRow]:
    ids = select(LinkRow.pull_id).where(LinkRow.link.in_(links))
    query = select(PullRow).where(PullRow.id.in_(ids), PullRow.state == "open", IS_PULL)
    return list(session.scalars(query.order_by(PullRow.id)))


class StoredPulls:
    """The service's view of a repository's pulls."""

    def __init__(self, session: Session, repository: RepositoryRow) -> None:
        self._session = session
        self._repository = repository
        self._stacks: dict[int, list[Pull]] = {}

    def named(self, name: str) -> Pull | None:
        repo, key = split_name(name)
        repository = repositories.seen_from(self._session, self._repository, repo)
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
            # Told the repository, a newer SQLite would walk all its pulls to find these few.
            query = select(PullRow).where(PullRow.id.in_(ids), PullRow.state == state, IS_PULL)
            query = query.options(selectinload(PullRow.revisions)).order_by(PullRow.id)
            for row in self._session.scalars(query):
                if row.repository_id == self._repository.id:
                    found[row.pull.name] = with_history(row)
        return list(found.values())

    def _where(self, *conditions: ColumnElement[bool]) -> list[Pull]:
        rows = every(self._session, self._repository.id, IS_PULL, *conditions)
        return [with_history(row) for row in rows]
