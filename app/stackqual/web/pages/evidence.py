"""The pages of a gate, an item and a log, and the links from a reason to its evidence."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from urllib.parse import urlencode

from fastapi import APIRouter, BackgroundTasks, Request
from fastapi.responses import HTMLResponse
from markupsafe import Markup, escape

from stackqual.admin.access import Access
from stackqual.core.reasons import Code, Reason
from stackqual.core.reports import WHOLE_RUN, ItemReport
from stackqual.core.roles import Role
from stackqual.core.text import cell_name
from stackqual.db.paging import Window
from stackqual.gates.registry import KINDS
from stackqual.qualifications import changes, evidence, layers, logs
from stackqual.qualifications.evidence import SourceLinker
from stackqual.qualifications.layers import QualifiedPull
from stackqual.qualifications.logs import LogPart
from stackqual.qualifications.outputs import DiffChoice
from stackqual.qualifications.remake import with_analysis
from stackqual.reviews.findings import candidate_line_in_head
from stackqual.web.access import CallerAccess, QualificationId, Reader
from stackqual.web.pages import links
from stackqual.web.pages.changes import GateLinks
from stackqual.web.pages.rendering import check_page, render
from stackqual.web.pages.text import printable
from stackqual.web.parameters import (
    AppContext,
    Cell,
    FunctionName,
    ItemPath,
    ItemQuery,
    OptionalNumber,
    PageNumber,
    RevisionName,
    ShortText,
)

router = APIRouter(include_in_schema=False)

_ITEMS_PER_PAGE, _GROUPS_PER_PAGE = 50, 10
_ERROR_WORD = re.compile(r"\b(?:\w{0,30}error|fail(?:ed|ure)?|fatal|traceback)\b", re.IGNORECASE)
_MAX_LINKS, _SEARCHED_CHARACTERS = 3, 4000
_TRANSITIONS_OF_REASON = {
    Code.GATE_FAILED: ("regressed", "worsened"),
    Code.FLAKY: ("flaky", "noisy"),
    Code.NOISY: ("noisy",),
    Code.INCOMPLETE: ("unknown",),
    Code.BASELINE_BROKEN: ("unknown",),
}


@router.get("/qualifications/{id}/gates/{gate}")
def gate_page(
    request: Request,
    context: AppContext,
    access: CallerAccess,
    id: QualificationId,
    gate: str,
    filters: ItemQuery,
    reader: Reader,
    afterwards: BackgroundTasks,
    page: PageNumber = 1,
    groups: PageNumber = 1,
    since: RevisionName = "",
) -> HTMLResponse:
    windows = Window(page, _ITEMS_PER_PAGE), Window(groups, _GROUPS_PER_PAGE)
    view = evidence.gate_view(context, id, gate, filters, *windows)
    check_page(page, view.items.pages)
    check_page(groups, view.groups.pages)
    report, availability = with_analysis(context, id, view.report)
    changed = None
    if report.changes:
        found = changes.changes_of(context, id, gate, reader=reader, since=since, with_items=False)
        (changed,) = found.gates
    if reader and (report.changes or "corpus" in KINDS[report.kind].policy_keys()):
        # The page must not wait for the write lock.
        afterwards.add_task(changes.note_read, context, id, gate, reader)
    chosen = {
        "transition": filters.transition,
        "signature": filters.signature,
        "q": filters.text or None,
    }
    chosen |= _axes(filters.cell)

    def narrowed(cell: Mapping[str, str] | None = None, **changes: object) -> str:
        """Returns the current filter's query string with changes. ``cell`` replaces all axes."""
        current = {k: v for k, v in chosen.items() if cell is None or not k.startswith("cell.")}
        query = current | _axes(cell or {}) | changes
        return "?" + urlencode({key: value for key, value in query.items() if value is not None})

    return render(
        request,
        "gate.html",
        layer=view.layer,
        view=view,
        gate_kind=KINDS[view.report.kind],
        changes=changed,
        to=GateLinks.of(access, view.layer, id, gate, since),
        revisions=changes.other_revisions(context, id) if changed else [],
        availability=availability,
        by=filters,
        chosen={key: value for key, value in chosen.items() if value is not None},
        narrowed=narrowed,
        leads={
            reason: reason_links(view.layer, reason, {}) for reason in view.layer.document.reasons
        },
        may_waive=_may_act(access, Role.MAINTAINER, id, view.layer),
    )


@router.get("/qualifications/{id}/gates/{gate}/item")
def item_page(
    request: Request,
    context: AppContext,
    access: CallerAccess,
    id: QualificationId,
    gate: str,
    path: ItemPath,
    cell: Cell,
    function: FunctionName = "",
    page: PageNumber = 1,
) -> HTMLResponse:
    view = evidence.item_view(context, id, gate, path, cell, DiffChoice(function, page))
    may_review, about = _may_act(access, Role.REVIEWER, id, view.layer), None
    if may_review and (place := view.places.named(path)):
        about = candidate_line_in_head(context, view.layer, id, view.layer.document.head, *place)
    return render(
        request,
        "item.html",
        layer=view.layer,
        view=view,
        gate_kind=KINDS[view.report.kind],
        run_to_show=evidence.run_to_show,
        may_waive=_may_act(access, Role.MAINTAINER, id, view.layer),
        may_review=may_review,
        about=about,
    )


@router.get("/qualifications/{id}/logs/{digest}")
def log_page(
    request: Request,
    context: AppContext,
    id: QualificationId,
    digest: str,
    of: ShortText = "",
    page: OptionalNumber = None,
    line: OptionalNumber = None,
    q: ShortText = "",
    after: OptionalNumber = None,
) -> HTMLResponse:
    layer = layers.layer_by_id(context, id)
    show = partial(render, request, "log.html", layer=layer, digest=digest, of=of, q=q)
    if q:
        return show(part=None, matches=logs.find_matches(context, id, digest, q, after or 0))
    part = logs.read_part(context, id, digest, page, line)
    places = SourceLinker.of(layer) if part.of_candidate else None
    return show(part=part, lines=_numbered_lines(part, places))


def reason_links(
    layer: QualifiedPull, reason: Reason, first_items: Mapping[str, Sequence[ItemReport]]
) -> list[tuple[str, str]]:
    """Returns a label and a URL for the lines, items or finding that a reason is about."""
    found, gate, places = layer.document, reason.gate or "", SourceLinker.of(layer)
    if reason.finding:
        on = reason.pulls[0] if reason.pulls else found.pull
        return [(f"Finding {reason.finding}", links.finding(on, reason.finding))]
    about = _TRANSITIONS_OF_REASON.get(reason.code, ())
    items = [i for i in first_items.get(gate, ()) if i.transition in about and not i.waived]
    named = [place for _, place in places.split(reason.message[:_SEARCHED_CHARACTERS])]
    if any(g.name == gate and KINDS[g.kind].about.items_are_lines for g in found.gates):
        # Such a gate may give several reasons, so link only to the files of this reason.
        lines = (places.named(item.path) for item in items)
        named, items = [*named, *(at for at in lines if at and at.path in reason.files)], []
    named += [
        place for item in items for _, place in places.split(item.message[:_SEARCHED_CHARACTERS])
    ]
    leads = [
        (f"{place.path}:{place.line}", links.line(layer, place.path, place.line))
        for place in dict.fromkeys(named)
        if place and place.line
    ]
    return leads[:_MAX_LINKS] + [
        (f"{i.path} {cell_name(i.cell)}".strip(), links.item(found.id, gate, i.path, i.cell))
        for i in items[:_MAX_LINKS]
        if found.id and i.path not in (WHOLE_RUN, gate)
    ]


def _axes(cell: Mapping[str, str]) -> dict[str, str]:
    return {f"cell.{axis}": value for axis, value in cell.items()}


def _may_act(access: Access, role: Role, id: int, layer: QualifiedPull) -> bool:
    """Whether the caller has the role, and this is the current qualification of an open pull."""
    is_live = layer.has_reviews and not layer.superseded and layer.pull.state == "open"
    return is_live and access.has(role, access.repository_of(id))


def _numbered_lines(part: LogPart, places: SourceLinker | None) -> Markup:
    """Renders part of a log as numbered lines. A template is too slow for thousands of lines."""
    rows = []
    lines = str(printable(part.text)).removesuffix("\n").split("\n")
    for number, line in enumerate(lines, part.first_line):
        text = _linked(line.removesuffix("\r").replace("\r", "\ufffd"), places)
        kind = "command" if line.startswith("$ ") else "alarm" if _ERROR_WORD.search(line) else ""
        if number == part.marked:
            # Autofocus scrolls to this line even if the URL has no fragment.
            kind, text = "marked", f'<mark id="here" tabindex="-1" autofocus>{text}</mark>'
        anchor = (
            f'<a class="n" href="#L{number}" data-n="{number}" tabindex="-1" aria-hidden="true">'
        )
        look = f' class="{kind}"' if kind else ""
        rows.append(f'<div id="L{number}"{look}>{anchor}</a><code>{text}</code></div>\n')
    return Markup("".join(rows))


def _linked(line: str, places: SourceLinker | None) -> str:
    if places is None:
        return escape(line)
    link = Markup('<a href="{}">{}</a>')
    return Markup().join(
        link.format(links.line(places.layer, place.path, place.line), text) if place else text
        for text, place in places.split(line)
    )
