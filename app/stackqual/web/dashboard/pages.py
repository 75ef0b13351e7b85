"""The routes of the inbox, and of a pull's overview and stack."""

from collections import defaultdict
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import HTMLResponse

from stackqual.domain.fetching import fetch_command
from stackqual.domain.roles import Role
from stackqual.gates.established import established
from stackqual.services.security.access import Access
from stackqual.services.views import findings, live, qualifications, stacks
from stackqual.services.views.inbox import PullFilter, inbox
from stackqual.services.views.layers import Layer
from stackqual.services.views.paging import Window
from stackqual.store.tables import RepositoryRow
from stackqual.web.access import Asking, QualificationId, Readable, RepoName
from stackqual.web.dashboard.drawing import draw
from stackqual.web.dashboard.pointers import pointers
from stackqual.web.dashboard.rendering import check_page, render
from stackqual.web.dashboard.whose_turn import TURNS, next_move
from stackqual.web.parameters import AppContext, Number, PageNumber

router = APIRouter(include_in_schema=False)

PULLS_PER_PAGE = 50
_HISTORY_PER_PAGE = 10
_FIRST_FINDINGS = Window(per_page=5)


@router.get("/")
def inbox_page(
    request: Request,
    context: AppContext,
    access: Asking,
    wanted: Annotated[PullFilter, Depends()],
    repo: Annotated[str, Query(max_length=201)] = "",
    page: PageNumber = 1,
) -> HTMLResponse:
    readable = access.readable()
    shown = access.readable(repo) if repo else readable
    found = inbox(context, readable, shown, wanted, Window(page, PULLS_PER_PAGE))
    check_page(page, found.pages)
    return render(request, "inbox.html", inbox=found, wanted=wanted, repo=repo, turns=TURNS)


@router.get("/qualifications/{id}")
def qualification_page(
    request: Request, context: AppContext, access: Asking, id: QualificationId, page: PageNumber = 1
) -> HTMLResponse:
    details = qualifications.details_by_id(context, id, Window(page, _HISTORY_PER_PAGE))
    return _overview(request, access, access.repository_of(id), details)


@router.get("/{owner}/{name}/pull/{number}")
def pull_page(
    request: Request,
    context: AppContext,
    access: Asking,
    repository: Readable,
    number: Number,
    page: PageNumber = 1,
) -> HTMLResponse:
    earlier = Window(page, _HISTORY_PER_PAGE)
    details = qualifications.details_of_pull(context, repository.name, number, earlier)
    return _overview(request, access, repository, details)


@router.get("/qualifications/{id}/stack")
def qualification_stack_page(request: Request, access: Asking, id: QualificationId) -> HTMLResponse:
    return _stack(request, *stacks.of_qualification(access, id))


@router.get("/{owner}/{name}/pull/{number}/stack")
def stack_page(request: Request, access: Asking, repo: RepoName, number: Number) -> HTMLResponse:
    return _stack(request, *stacks.of_pull(access, repo, number))


def _overview(
    request: Request, access: Access, repository: RepositoryRow, details: qualifications.Details
) -> HTMLResponse:
    check_page(details.history.page, details.history.pages)
    context, layer, found = access.context, details.layer, details.layer.document
    opened, fetch = None, None
    if found.number and layer.has_reviews and not layer.superseded:
        opened = findings.on_pull(context, found.repo, found.number, _FIRST_FINDINGS, "open")
    if found.candidate and not layer.local:
        address = context.settings.public_url or str(request.base_url)
        fetch = fetch_command(address, found.repo, found.candidate.commit)
    leads = {
        reason: pointers(layer, reason, details.first_items)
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
        shown=established(found.gates),
        live=live.of_qualification(context, found.id) if found.id else None,
        may_review=access.has(Role.REVIEWER, repository),
    )


def _stack(request: Request, stack: stacks.WholeStack, layers: dict[str, Layer]) -> HTMLResponse:
    needs = defaultdict[str, dict[str, list[str]]](lambda: defaultdict(list))
    for edge in stack.edges:
        needs[edge.pull][edge.kind].append(edge.needs)
    own_first = sorted(stack.members, key=lambda member: member.pull != stack.pull)
    return render(
        request,
        "stack.html",
        stack=stack,
        layers=layers,
        layer=layers[stack.pull],
        needs=needs,
        gates=list(dict.fromkeys(gate.name for member in own_first for gate in member.gates)),
        drawing=draw([member.pull for member in stack.members], stack.edges),
        turns=TURNS,
    )
