"""Long lists, a page at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from stackqual.domain.records import Record

T = TypeVar("T")
Query = TypeVar("Query", bound=Select[Any])


class Page(Record, Generic[T]):
    items: list[T]
    total: int
    """How many there are on all pages together."""
    page: int
    pages: int


@dataclass(frozen=True)
class Window:
    page: int = 1
    per_page: int = 50

    @property
    def offset(self) -> int:
        return (self.page - 1) * self.per_page

    def cut(self, query: Query) -> Query:
        return query.offset(self.offset).limit(self.per_page)

    def part(self, whole: Sequence[T]) -> list[T]:
        return list(whole[self.offset : self.offset + self.per_page])

    def holding(self, items: list[T], total: int) -> Page[T]:
        pages = max(1, -(-total // self.per_page))
        return Page(items=items, total=total, page=self.page, pages=pages)


def count(session: Session, query: Select[Any]) -> int:
    return session.scalar(select(func.count()).select_from(query.subquery())) or 0
