"""Long lists, a page at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from stackqual.core.records import Record

T = TypeVar("T")
_Query = TypeVar("_Query", bound=Select[Any])


class Page(Record, Generic[T]):
    items: list[T]
    total: int
    """How many items there are on all pages together."""
    page: int
    pages: int


@dataclass(frozen=True)
class Window:
    """The page of a list that a request asks for."""

    page: int = 1
    per_page: int = 50

    @property
    def offset(self) -> int:
        return (self.page - 1) * self.per_page

    def cut(self, query: _Query) -> _Query:
        """Limit a query to this page."""
        return query.offset(self.offset).limit(self.per_page)

    def part(self, items: Sequence[T]) -> list[T]:
        """This page of a list that is in memory."""
        return list(items[self.offset : self.offset + self.per_page])

    def page_of(self, items: list[T], total: int) -> Page[T]:
        """The ``Page`` that contains these items."""
        pages = max(1, -(-total // self.per_page))
        return Page(items=items, total=total, page=self.page, pages=pages)


def count(session: Session, query: Select[Any]) -> int:
    return session.scalar(select(func.count()).select_from(query.subquery())) or 0
