"""The inbox, a pull's overview and its buttons, and the page of its whole stack."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import HTMLResponse, RedirectResponse

from stackqual.admin.access import Access
from stackqual.admin.git_serving import fetch_command
from stackqual.core.facts import Rerun
from stackqual.core.roles import Role
from stackqual.db.paging import Window
from stackqual.db.tables import RepositoryRow
from stackqual.gates.changes.metrics import BUILT_IN
from stackqual.gates.established import established
from stackqual.qualifications import layers, progress, whole_stack
from stackqual.qualifications.changes import brief_changes
from stackqual.qualifications.inbox import PullFilter, inbox
from stackqual.qualifications.layers import QualifiedPull
from stackqual.qualifications.requalification import request_rerun
from stackqual.qualifications.whole_stack import MemberGate, StackEdge, StackMember
from stackqual.reviews import findings
from stackqual.stacks.run_approvals import approve
from stackqual.web.access import (
    CallerAccess,
    Form,
    QualificationId,
    Readable,
    Reader,
    RepoName,
    Reviewer,
)
from stackqual.web.pages.changes import GateLinks
from stackqual.web.pages.evidence import reason_links
from stackqual.web.pages.headlines import ACTOR_LABELS, next_move
from stackqual.web.pages.rendering import check_page, render
from stackqual.web.parameters import AppContext, Number, PageNumber

router = APIRouter(include_in_schema=False)
forms_router = APIRouter(prefix="/{owner}/{name}/pull/{number}", include_in_schema=False)
"""The buttons on a pull's page. Each is a plain form that leads back to the page."""

PULLS_PER_PAGE = 50
_HISTORY_PER_PAGE = 10
_FIRST_FINDINGS = Window(per_page=5)


@router.get("/")
def inbox_page(
    request: Request,
    context: AppContext,
    access: CallerAccess,
    filters: Annotated[PullFilter, Depends()],
    repo: Annotated[str, Query(max_length=201)] = "",
    page: PageNumber = 1,
) -> HTMLResponse:
    readable = access.readable()
    shown = access.readable(repo) if repo else readable
    found = inbox(context, readable, shown, filters, Window(page, PULLS_PER_PAGE))
    check_page(page, found.pages)
    return render(
        request, "inbox.html", inbox=found, filters=filters, repo=repo, actors=ACTOR_LABELS
    )


@router.get("/qualifications/{id}")
def qualification_page(
    request: Request,
    context: AppContext,
    access: CallerAccess,
    id: QualificationId,
    reader: Reader,
    page: PageNumber = 1,
) -> HTMLResponse:
    details = layers.details_by_id(context, id, Window(page, _HISTORY_PER_PAGE))
    return _overview(request, access, access.repository_of(id), details, reader)


@router.get("/{owner}/{name}/pull/{number}")
def pull_page(
    request: Request,
    context: AppContext,
    access: CallerAccess,
    repository: Readable,
    number: Number,
    reader: Reader,
    page: PageNumber = 1,
) -> HTMLResponse:
    earlier = Window(page, _HISTORY_PER_PAGE)
    details = layers.details_of_pull(context, repository.name, number, earlier)
    return _overview(request, access, repository, details, reader)


@router.get("/qualifications/{id}/stack")
def qualification_stack_page(
    request: Request, access: CallerAccess, id: QualificationId
) -> HTMLResponse:
    return _stack(request, *whole_stack.stack_of_qualification(access.context, access.can_read, id))


@router.get("/{owner}/{name}/pull/{number}/stack")
def stack_page(
    request: Request, access: CallerAccess, repo: RepoName, number: Number
) -> HTMLResponse:
    return _stack(
        request, *whole_stack.stack_of_pull(access.context, access.can_read, repo, number)
    )


@forms_router.post("/rerun")
def rerun_form(
    context: AppContext, repo: RepoName, number: Number, by: Reviewer
) -> RedirectResponse:
    request_rerun(context, repo, number, Rerun(everything=True), by)
    return RedirectResponse(f"/{repo}/pull/{number}", 303)


@forms_router.post("/run-approvals")
def approve_run_form(
    context: AppContext, repo: RepoName, number: Number, by: Reviewer, form: Form
) -> RedirectResponse:
    approve(context, repo, number, form.get("head", ""), by)
    return RedirectResponse(f"/{repo}/pull/{number}", 303)


def _overview(
    request: Request,
    access: Access,
    repository: RepositoryRow,
    details: layers.PullDetails,
    reader: str | None,
) -> HTMLResponse:
    check_page(details.history.page, details.history.pages)
    context, layer, found = access.context, details.layer, details.layer.document
    opened, fetch = None, None
    if found.number and layer.has_reviews and not layer.superseded:
        opened = findings.list_findings(context, found.repo, found.number, _FIRST_FINDINGS, "open")
    if found.candidate and not layer.local:
        address = context.settings.public_url or str(request.base_url)
        fetch = fetch_command(address, found.repo, found.candidate.commit)
    leads = {
        reason: reason_links(layer, reason, details.first_items)
        for reason in (*found.reasons, *found.notes)
    }
    return render(
        request,
        "qualification.html",
        details=details,
        layer=layer,
        move=next_move(layer),
        leads=leads,
        opened=opened,
        fetch=fetch,
        changes=[
            (gate, GateLinks(found.id, gate.name))
            for gate in brief_changes(context, found, reader)
            if found.id
        ],
        shown=established(found.gates),
        live=progress.live_progress(context, found.id) if found.id else None,
        may_review=access.has(Role.REVIEWER, repository),
    )


def _stack(
    request: Request, stack: whole_stack.WholeStack, layers: dict[str, QualifiedPull]
) -> HTMLResponse:
    needs = defaultdict[str, dict[str, list[str]]](lambda: defaultdict(list))
    for edge in stack.edges:
        needs[edge.pull][edge.kind].append(edge.needs)
    own_first = sorted(stack.members, key=lambda member: member.pull != stack.pull)
    gates = list(dict.fromkeys(gate.name for member in own_first for gate in member.gates))
    changed = {gate.name for member in stack.members for gate in member.gates if gate.changes}
    return render(
        request,
        "stack.html",
        stack=stack,
        layers=layers,
        layer=layers[stack.pull],
        needs=needs,
        gates=gates,
        cost_tables=[_cost_table(stack.members, gate) for gate in gates if gate in changed],
        drawing=draw([member.pull for member in stack.members], stack.edges),
        actors=ACTOR_LABELS,
    )


@dataclass(frozen=True)
class _CostTable:
    """What each layer of a stack changed in the outputs of one gate."""

    gate: str
    rows: list[tuple[StackMember, MemberGate | None]]
    metrics: dict[str, str | None]
    """Each metric that a layer moved, and the current layer that made its total worse by most."""


def _cost_table(members: Sequence[StackMember], name: str) -> _CostTable:
    rows = [
        (member, next((gate for gate in member.gates if gate.name == name), None))
        for member in members
        if member.pull_state == "open" or member.qualification
    ]
    losses = defaultdict[str, list[tuple[float, str]]](list)
    for member, gate in rows:
        for metric in gate.changes.metrics if gate and gate.changes else ():
            loss = (metric.candidate - metric.baseline) * (-1 if metric.less_is_worse else 1)
            losses[metric.name].append((0 if member.stale else loss, member.pull))
    worst = {
        metric: max(losses[metric]) for metric in (*BUILT_IN, *sorted(losses)) if metric in losses
    }
    return _CostTable(
        name, rows, {m: pull if loss > 0 else None for m, (loss, pull) in worst.items()}
    )


# Drawing a stack's graph. Each pull has one row of the table, and edges run in vertical lanes.


ROW = 56
"""The height of a row in pixels. It must match graph.css, where 1 rem is 16 pixels."""
_LANE, _WIDEST, _MARGIN, _BEND, _CLEAR = 24, 144, 20, 12, 16
_ARRIVAL_OFFSETS = {"declared": 0, "probe": -5, "carried": 5}
"""How far below a pull's middle each kind of edge ends, so that no kind hides another.

If two edges join the same pulls, the kind that is listed first is drawn.
"""


@dataclass(frozen=True)
class GraphLine:
    edge: StackEdge
    path: str
    backward: bool
    """The line leads up the page, which happens only in a cycle."""


@dataclass(frozen=True)
class Drawing:
    width: int
    height: int
    nodes: list[tuple[int, int]]
    lines: list[GraphLine]


@dataclass(frozen=True)
class _Trunk:
    """Edges of one kind that start in one row. They share a lane until each one ends."""

    top: int
    kind: str
    backward: bool


def draw(order: Sequence[str], edges: Sequence[StackEdge]) -> Drawing:
    rows = {name: number for number, name in enumerate(order)}
    ends = defaultdict[_Trunk, dict[int, StackEdge]](dict)
    for edge in _without_implied(rows, edges):
        start, end = rows[edge.needs], rows[edge.pull]
        ends[_Trunk(min(start, end), edge.kind, start > end)][max(start, end)] = edge
    nodes, lanes = _lanes(len(order), {trunk: max(to) for trunk, to in ends.items()})

    most = max([*nodes, *lanes.values()], default=0)
    step = min(_LANE, _WIDEST / max(most, 1))
    points = [
        (_MARGIN + round(lane * step), row * ROW + ROW // 2) for row, lane in enumerate(nodes)
    ]
    lines = [
        GraphLine(
            edge,
            _path(points[trunk.top], _MARGIN + round(lanes[trunk] * step), points[row], edge.kind),
            trunk.backward,
        )
        for trunk, to in ends.items()
        for row, edge in to.items()
    ]
    return Drawing(round(most * step) + _MARGIN + _CLEAR, len(order) * ROW, points, lines)


def _without_implied(rows: dict[str, int], edges: Sequence[StackEdge]) -> list[StackEdge]:
    """Drop the edges that other edges imply, because drawing them would take many lanes."""
    declared, reachable = defaultdict[str, int](int), defaultdict[str, int](int)
    drawn = [edge for edge in edges if rows[edge.needs] > rows[edge.pull]]
    forward = [edge for edge in edges if rows[edge.needs] < rows[edge.pull]]
    forward.sort(key=lambda edge: list(_ARRIVAL_OFFSETS).index(edge.kind))
    # Take the shortest edges first, so that every path that could imply a longer one is known.
    for edge in sorted(forward, key=lambda edge: (rows[edge.pull], -rows[edge.needs])):
        bit, is_declared = 1 << rows[edge.needs], edge.kind == "declared"
        if not (declared if is_declared else reachable)[edge.pull] & bit or edge.kind == "probe":
            drawn.append(edge)
        reachable[edge.pull] |= reachable[edge.needs] | bit
        if is_declared:
            declared[edge.pull] |= declared[edge.needs] | bit
    return drawn


def _lanes(rows: int, last: dict[_Trunk, int]) -> tuple[list[int], dict[_Trunk, int]]:
    """Give each row and each trunk a lane, so that no line passes through a pull."""
    nodes, lanes, busy = list[int](), dict[_Trunk, int](), dict[int, int]()
    starting = defaultdict[int, list[_Trunk]](list)
    for trunk in sorted(last, key=lambda trunk: (trunk.backward, trunk.kind != "declared")):
        starting[trunk.top].append(trunk)
    for row in range(rows):
        ending = [lane for lane, until in busy.items() if until == row]
        busy = {lane: until for lane, until in busy.items() if until > row}
        nodes.append(min(ending) if ending else next(n for n in count() if n not in busy))
        for trunk in starting[row]:
            lanes[trunk] = next(n for n in (nodes[-1], *range(len(busy) + 1)) if n not in busy)
            busy[lanes[trunk]] = last[trunk]
    return nodes, lanes


def _path(top: tuple[int, int], lane: int, bottom: tuple[int, int], kind: str) -> str:
    (x1, y1), (x2, y2) = top, bottom
    # A line leaves from below one pull and arrives beside the other, so those parts never overlap.
    path = f"M{x1} {y1}"
    if lane != x1:
        path += f"C{x1} {y1 + 2 * _BEND} {lane} {y1 + _BEND} {lane} {y1 + ROW // 2 + _BEND // 2}"
    if lane == x2:
        return f"{path}V{y2}"
    y2 += _ARRIVAL_OFFSETS[kind]
    corner = lane + max(-_BEND, min(_BEND, x2 - lane))
    return f"{path}V{y2 - _BEND}Q{lane} {y2} {corner} {y2}H{x2}"
