"""The pages that list a gate's patterns and changed functions, and the links between them."""

from dataclasses import dataclass
from typing import Annotated, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Request
from fastapi.responses import HTMLResponse

from stackqual.admin.access import Access
from stackqual.core.changes import ChangedItem, Pattern
from stackqual.core.roles import Role
from stackqual.db.paging import Window
from stackqual.qualifications import changes, layers
from stackqual.qualifications.layers import QualifiedPull
from stackqual.web.access import CallerAccess, QualificationId, Reader
from stackqual.web.pages import links
from stackqual.web.pages.rendering import check_page, render
from stackqual.web.parameters import AppContext, PageNumber, RevisionName

router = APIRouter(prefix="/qualifications/{id}/gates/{gate}", include_in_schema=False)

_PATTERNS_PER_PAGE, _FUNCTIONS_PER_PAGE = 50, 100
PatternFilter = Literal["all", "common", "rare", "new"]


class ChangeLinks:
    """Where the counts and names in parts/changes.html lead. None leaves one as plain text."""

    def item(self, one: ChangedItem, function: str = "") -> str | None:
        return None

    def items(self, transition: str | None = None) -> str | None:
        return None

    def functions(self, pattern: Pattern | None = None) -> str | None:
        return None

    def patterns(self, show: PatternFilter) -> str | None:
        return None

    def finding(self, pattern: Pattern) -> str | None:
        return None


@dataclass(frozen=True)
class GateLinks(ChangeLinks):
    """The links of a qualification's own changes."""

    id: int
    gate: str
    since: str = ""
    """The revision that the reader has chosen, which the next page must keep."""
    findings_on: str | None = None
    """The pull's name, if the reader may raise a finding on it."""

    @classmethod
    def of(
        cls, access: Access, layer: QualifiedPull, id: int, gate: str, since: str
    ) -> "GateLinks":
        is_open = layer.has_reviews and layer.pull.state == "open"
        may_review = is_open and access.has(Role.REVIEWER, access.repository_of(id))
        return cls(id, gate, since, layer.pull.name if may_review else None)

    def item(self, one: ChangedItem, function: str = "") -> str:
        return links.item(self.id, self.gate, one.item, one.cell, function)

    def items(self, transition: str | None = None) -> str:
        return f"{links.gate(self.id, self.gate, transition)}#list"

    def functions(self, pattern: Pattern | None = None) -> str:
        if pattern is None:
            return f"{links.gate(self.id, self.gate)}/functions"
        return links.pattern(self.id, self.gate, pattern.id) + self._query()

    def patterns(self, show: PatternFilter) -> str:
        return f"{links.gate(self.id, self.gate)}/patterns{self._query(show=show)}"

    def finding(self, pattern: Pattern) -> str | None:
        about = urlencode({"qualification": self.id, "gate": self.gate, "pattern": pattern.id})
        return self.findings_on and f"{links.pull(self.findings_on)}/findings/new?{about}"

    def _query(self, **values: str) -> str:
        query = urlencode(values | ({"since": self.since} if self.since else {}))
        return query and f"?{query}"


@dataclass
class _GateVisit:
    """One request for a page of a gate's changes. FastAPI fills in the fields as dependencies."""

    request: Request
    context: AppContext
    access: CallerAccess
    id: QualificationId
    gate: str
    reader: Reader
    since: RevisionName = ""

    def changes(self) -> changes.GateChanges:
        return changes.changes_of(
            self.context, self.id, self.gate, reader=self.reader, since=self.since, with_items=False
        ).gates[0]

    def show(self, template: str, **values: object) -> HTMLResponse:
        layer = layers.layer_by_id(self.context, self.id)
        to = GateLinks.of(self.access, layer, self.id, self.gate, self.since)
        return render(
            self.request, template, status=200, headers=None, layer=layer, to=to, **values
        )


_Visit = Annotated[_GateVisit, Depends()]


@router.get("/patterns")
def patterns_page(visit: _Visit, show: PatternFilter = "all", page: PageNumber = 1) -> HTMLResponse:
    found, window = visit.changes(), Window(page, _PATTERNS_PER_PAGE)
    lists = {
        "all": found.patterns,
        "common": [one for one in found.patterns if not one.rare],
        "rare": [one for one in found.patterns if one.rare],
        "new": [one for one in found.patterns if one.new],
    }
    listed = window.page_of(window.part(lists[show]), len(lists[show]))
    check_page(page, listed.pages)
    counts = {name: len(some) for name, some in lists.items() if name != "new" or found.since}
    return visit.show("patterns.html", changes=found, listed=listed, show=show, counts=counts)


@router.get("/patterns/{pattern}")
def pattern_page(visit: _Visit, pattern: str, page: PageNumber = 1) -> HTMLResponse:
    return _functions_page(visit, pattern, page)


@router.get("/functions")
def functions_page(visit: _Visit, page: PageNumber = 1) -> HTMLResponse:
    return _functions_page(visit, None, page)


def _functions_page(visit: _GateVisit, pattern_id: str | None, page: int) -> HTMLResponse:
    found, window = visit.changes(), Window(page, _FUNCTIONS_PER_PAGE)
    pattern = found.pattern(pattern_id) if pattern_id else None
    listed = changes.gate_functions(visit.context, visit.id, visit.gate, pattern_id, window)
    check_page(page, listed.pages)
    return visit.show("pattern.html", changes=found, pattern=pattern, listed=listed)
