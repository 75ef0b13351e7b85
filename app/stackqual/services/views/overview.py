"""Every repository's open pulls, as stacks."""

from dataclasses import dataclass, field

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from stackqual.domain.stack import Stack
from stackqual.services.context import Context
from stackqual.services.views import outline
from stackqual.services.views.layers import Layer, layer_of, present_layer
from stackqual.services.views.repositories import Repository
from stackqual.store.tables import PullRow, QualificationRow, RepositoryRow

PULLS_PER_PAGE = 50
"""A page runs over rather than split a stack."""


@dataclass(frozen=True)
class Row:
    place: outline.Place
    layer: Layer


@dataclass(frozen=True)
class Section:
    repository: Repository
    pulls: int
    """On all pages together."""
    merge_groups: int
    stacks: list[list[Row]] = field(default_factory=list)


@dataclass(frozen=True)
class Overview:
    sections: list[Section]
    page: int
    pages: int


@dataclass(frozen=True)
class _Open:
    pull: PullRow
    newest: QualificationRow | None


def overview(context: Context, shown: list[int], page: int) -> Overview:
    query = select(RepositoryRow).order_by(RepositoryRow.local, RepositoryRow.key)
    query = query.where(RepositoryRow.id.in_(shown))
    with context.database.read() as session:
        sections, pages, filled = [], 1, 0
        for repository in session.scalars(query).all():
            pulls = _open_pulls(session, repository)
            unnumbered = sum(one.pull.pull.number is None for one in pulls.values())
            groups = 0 if repository.local else unnumbered
            section = Section(Repository.of(repository), len(pulls) - groups, groups)
            for stack in outline.stacks({name: _below(one) for name, one in pulls.items()}):
                if filled >= PULLS_PER_PAGE:
                    pages, filled = pages + 1, 0
                filled += len(stack)
                # Only this page's documents are worked out: each takes several queries.
                if pages == page:
                    section.stacks.append([Row(p, _layer(session, pulls[p.pull])) for p in stack])
            if section.stacks or (not pulls and pages == page):
                sections.append(section)
        return Overview(sections, page, pages)


def direct_prerequisites(stack: Stack) -> list[str]:
    return [p.pull for p in stack.prerequisites if not p.merged and stack.pull in p.needed_by]


def _open_pulls(session: Session, repository: RepositoryRow) -> dict[str, _Open]:
    """Those with a qualification, or one to come. ``check`` lists many that it never judges."""
    newest = select(func.max(QualificationRow.id)).where(QualificationRow.pull_id == PullRow.id)
    query = (
        select(PullRow, QualificationRow)
        .outerjoin(
            QualificationRow, QualificationRow.id == newest.correlate(PullRow).scalar_subquery()
        )
        .where(PullRow.repository_id == repository.id, PullRow.state == "open")
        .order_by(PullRow.id)
    )
    return {
        pull.pull.name: _Open(pull, row)
        for pull, row in session.execute(query)
        if row or pull.stale
    }


def _below(one: _Open) -> set[str]:
    return set(direct_prerequisites(one.newest.inputs.stack)) if one.newest else set()


def _layer(session: Session, one: _Open) -> Layer:
    if one.newest and not one.pull.stale:
        return layer_of(session, one.newest)
    return present_layer(session, one.pull)
