"""Repositories and their pulls."""

from pathlib import Path
from typing import Self

from sqlalchemy import select
from sqlalchemy.orm import Session

from stackqual.domain.pulls import PullState
from stackqual.domain.records import Record
from stackqual.domain.reports import State, Verdict
from stackqual.domain.turns import Turn
from stackqual.git.program import without_credentials
from stackqual.services.context import Context
from stackqual.services.lookup import find_repository
from stackqual.services.views.glances import glances
from stackqual.services.views.inbox import PullFilter
from stackqual.services.views.layers import standing_layer
from stackqual.services.views.paging import Page, Window, count
from stackqual.store import repositories
from stackqual.store.tables import PullRow, RepositoryRow


class Repository(Record):
    name: str
    url: str
    """Without its credentials."""
    default_branch: str
    local: bool
    """Stored by ``check``, not registered."""
    private: bool

    @classmethod
    def of(cls, row: RepositoryRow) -> Self:
        # A token can also ride in the query.
        url = without_credentials(row.url).partition("?")[0]
        return cls(
            name=row.name,
            url=url,
            default_branch=row.default_branch,
            local=row.local,
            private=row.private,
        )


class QualificationSummary(Record):
    id: int | None
    state: State
    verdict: Verdict | None
    stack_verdict: Verdict | None
    ready: bool
    fresh: bool


class PullSummary(Record):
    number: int | None
    """Null for a local branch or a merge group."""
    merge_group: bool
    title: str
    author: str
    state: PullState
    draft: bool
    base_branch: str
    head_branch: str
    head: str
    turn: Turn
    """Who acts next."""
    qualification: QualificationSummary | None
    """Null if its present head was never qualified."""


def every(context: Context, readable: list[int], window: Window) -> Page[Repository]:
    query = select(RepositoryRow).order_by(RepositoryRow.local, RepositoryRow.key)
    query = query.where(RepositoryRow.id.in_(readable))
    with context.database.read() as session:
        found = [Repository.of(row) for row in session.scalars(window.cut(query))]
        return window.holding(found, count(session, query))


def operators_policy(context: Context, repo: str) -> Path | None:
    with context.database.read() as session:
        row = repositories.find(session, repo)
        return Path(row.policy_path) if row and row.policy_path else None


def pulls(context: Context, repo: str, wanted: PullFilter, window: Window) -> Page[PullSummary]:
    with context.database.read() as session:
        repository, state = find_repository(session, repo).id, wanted.in_state
        if wanted.narrows:
            ids = [one.id for one in glances(session, [repository], state) if wanted.admits(one)]
            shown, total = window.part(ids[::-1]), len(ids)
        else:
            query = select(PullRow.id).filter_by(repository_id=repository)
            query = query.filter_by(state=state) if state else query
            shown = list(session.scalars(window.cut(query.order_by(PullRow.id.desc()))))
            total = count(session, query)
        return window.holding([_summary(session, id) for id in shown], total)


def _summary(session: Session, id: int) -> PullSummary:
    layer = standing_layer(session, session.get_one(PullRow, id))
    found = layer.document
    is_present = found.head == layer.pull.head and (found.id or not layer.superseded)
    return PullSummary(
        **dict(layer.pull),
        merge_group=layer.is_merge_group,
        turn=layer.turn,
        qualification=QualificationSummary(**dict(found)) if is_present else None,
    )
