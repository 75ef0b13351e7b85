"""API routes for pulls: their status, waiting for a verdict, reruns and edits to their stacks.

An edit to a pull's stack requalifies that pull and every pull that depends on it.
"""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import replace
from typing import Annotated

from fastapi import Depends, Query, Request, Response
from pydantic import ConfigDict, Field, StringConstraints
from starlette.concurrency import run_in_threadpool

from stackqual.admin import repositories
from stackqual.core.document import Qualification
from stackqual.core.facts import Rerun
from stackqual.core.pulls import PullEdits
from stackqual.db.paging import Page
from stackqual.github.context import ServiceContext
from stackqual.qualifications import layers, status, whole_stack
from stackqual.qualifications.inbox import PullFilter
from stackqual.qualifications.requalification import request_rerun
from stackqual.qualifications.status import (
    AwaitedVerdict,
    PresentQualification,
    in_one_read,
    repositories_used,
)
from stackqual.stacks import edits, run_approvals
from stackqual.web.access import CallerAccess, Credentials, Maintainer, RepoName, Reviewer, identify
from stackqual.web.api import PULL, REPO, RequestBody, api_router
from stackqual.web.parameters import AppContext, Number, Paging, PlainContext, catch_up

pulls_router = api_router("pulls", f"{REPO}/pulls")
edits_router = api_router("edits", PULL)
stack_router = api_router("pulls", PULL)

log = logging.getLogger(__name__)
_TICK_SECONDS = 0.25
_IDLE_FACTOR = 9
"""After a poll, the watcher idles this many times as long, so it polls a tenth of the time."""

_Wait = Annotated[
    float, Query(ge=0, le=300, description="The most seconds to wait for `stack_verdict`.")
]
_Head = Annotated[
    str | None,
    Query(pattern="^[0-9a-fA-F]{7,64}$", description="Respond with 409 unless this is the head."),
]


class RerunRequest(RequestBody):
    gates: tuple[Annotated[str, StringConstraints(max_length=64)], ...] = Field((), max_length=200)
    """The gates to rerun, even if they are manual or a focused gate has failed. If empty, every
    gate that starts automatically."""


class RunApprovalRequest(RequestBody):
    head: str = Field(max_length=100)
    """The full id of the commit that you have read."""


class EdgeRequest(RequestBody):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    pull: str = Field(max_length=220)
    """The prerequisite, as ``N``, ``#N`` or ``owner/name#N``."""
    action: edits.Action
    """``undo`` withdraws an earlier ``add`` or ``remove``."""
    reason: str = Field("", max_length=200)
    """The reason is shown with an added edge, or in the note about a removed one."""


class RangeRequest(RequestBody):
    after: str = Field(max_length=100)
    """The full id of the commit after which the pull's own commits start."""


@pulls_router.get("")
def list_pulls(
    context: AppContext, repo: RepoName, window: Paging, filters: Annotated[PullFilter, Depends()]
) -> Page[repositories.PullSummary]:
    """List a repository's pulls, starting with the one that stackqual learned of last."""
    return repositories.list_pulls(context, repo, filters, window)


@pulls_router.get("/{number}/qualification", response_model=PresentQualification)
async def get_pull_qualification(
    request: Request,
    context: PlainContext,
    credentials: Credentials,
    owner: str,
    name: str,
    number: Number,
    wait: _Wait = 0,
    head: _Head = None,
) -> Response | PresentQualification:
    """Get the qualification of the pull's current head. After a wait it may still be unfinished."""
    # Scripts poll this route, so it checks access itself: each FastAPI dependency would cost
    # another switch to a worker thread.
    awaited = AwaitedVerdict(f"{owner}/{name}", number, head and head.lower())

    def fast_path() -> Response | None:
        access = identify(request, context, credentials, {})
        found = in_one_read(context, awaited.repo, awaited.number, awaited.head)
        if found is None or not access.can_read(found[0]):
            return None
        if repositories_used(found[1]):  # Those repositories may have become private.
            return None
        return Response(found[1].model_dump_json(), media_type="application/json")

    def check_access() -> AwaitedVerdict:
        repository = identify(request, context, credentials, {}).repository(awaited.repo)
        return replace(awaited, repo=repository.name)

    if not wait and (answer := await run_in_threadpool(fast_path)):
        return answer
    await catch_up(context)
    awaited = await run_in_threadpool(check_access)
    if not wait:
        return await run_in_threadpool(status.current_document, context, awaited)
    waiters: Waiters = request.app.state.waiters
    try:
        return await waiters.verdict(request, context, awaited, wait)
    finally:  # During the wait, the repository may have become private or the token been revoked.
        await run_in_threadpool(check_access)


@pulls_router.get("/{number}/qualifications")
def list_pull_qualifications(
    context: AppContext, repo: RepoName, number: Number, window: Paging
) -> Page[layers.QualificationEntry]:
    """List a pull's qualifications, newest first."""
    return layers.qualification_history(context, repo, number, window)


@pulls_router.post("/{number}/rerun", status_code=202)
def rerun(
    context: AppContext,
    repo: RepoName,
    number: Number,
    by: Reviewer,
    body: RerunRequest | None = None,
) -> Qualification:
    """Give gates one more attempt. Earlier attempts still count."""
    gates = body.gates if body else ()
    request_rerun(context, repo, number, Rerun(gates=gates, everything=not gates), by)
    return layers.document_of_pull(context, repo, number)


@pulls_router.post("/{number}/requalify", status_code=202)
def requalify(context: AppContext, repo: RepoName, number: Number, by: Reviewer) -> Qualification:
    """Qualify the pull on the current target and policy, reusing the results that still apply."""
    request_rerun(context, repo, number, Rerun(), by)
    return layers.document_of_pull(context, repo, number)


@pulls_router.post("/{number}/probe", status_code=202)
def probe(context: AppContext, repo: RepoName, number: Number, by: Reviewer) -> Qualification:
    """Search all open pulls for a missing prerequisite.

    If the build lacks nothing, find out which prerequisites it can do without.
    """
    request_rerun(context, repo, number, Rerun(probe=True), by)
    return layers.document_of_pull(context, repo, number)


@pulls_router.post("/{number}/run-approvals", status_code=202)
def approve_run(
    context: AppContext, repo: RepoName, number: Number, by: Reviewer, body: RunApprovalRequest
) -> Qualification:
    """Allow exactly this head of an outsider's pull to run. Refused if the head has changed."""
    run_approvals.approve(context, repo, number, body.head, by)
    return layers.document_of_pull(context, repo, number)


@stack_router.get("/stack")
def get_pull_stack(access: CallerAccess, repo: RepoName, number: Number) -> whole_stack.WholeStack:
    """Get every pull connected to this one, below or above it, with the outcomes of its gates."""
    return whole_stack.stack_of_pull(access.context, access.can_read, repo, number)[0]


@edits_router.get("/edits")
def get_edits(context: AppContext, repo: RepoName, number: Number) -> PullEdits:
    """Get the edges and the commit range that maintainers have stated, and the run approvals."""
    return edits.edits_of(context, repo, number)


@edits_router.post("/edges", status_code=202)
def edit_edge(
    context: AppContext, repo: RepoName, number: Number, by: Maintainer, body: EdgeRequest
) -> Qualification:
    """Add a prerequisite, remove one however it was declared, or undo either edit."""
    edits.edit_edge(context, repo, number, body.pull, body.action, by, body.reason)
    return layers.document_of_pull(context, repo, number)


@edits_router.put("/range", status_code=202)
def state_range(
    context: AppContext, repo: RepoName, number: Number, by: Maintainer, body: RangeRequest
) -> Qualification:
    """State where the pull's own commits start.

    The statement lapses when the head no longer contains that commit.
    """
    edits.state_range(context, repo, number, body.after, by)
    return layers.document_of_pull(context, repo, number)


@edits_router.delete("/range", status_code=202)
def withdraw_range(
    context: AppContext, repo: RepoName, number: Number, by: Maintainer
) -> Qualification:
    """Withdraw the stated range, so that the commit graph decides the own commits again."""
    edits.withdraw_range(context, repo, number, by)
    return layers.document_of_pull(context, repo, number)


class Waiters:
    """The requests that are waiting for a verdict. They use no thread or database connection.

    One task polls the database for all of them, so any process may produce the verdict.
    """

    def __init__(self) -> None:
        self._waiting: dict[asyncio.Future[None], AwaitedVerdict] = {}
        self._watcher: asyncio.Task[None] | None = None
        # Reads run one at a time, so that a crowd of waiters leaves threads for other requests.
        self._read_lock = asyncio.Lock()
        self._pending_reads: dict[
            tuple[AwaitedVerdict, bool], asyncio.Task[PresentQualification | None]
        ] = {}

    def __len__(self) -> int:
        return len(self._waiting)

    async def verdict(
        self, request: Request, context: ServiceContext, awaited: AwaitedVerdict, seconds: float
    ) -> PresentQualification:
        """Returns the qualification as soon as its verdict is decided.

        If time runs out or the service stops first, it returns the unfinished qualification.
        """
        deadline = time.monotonic() + seconds
        disconnect = asyncio.create_task(_disconnected(request))
        try:
            while True:
                is_final = (
                    time.monotonic() >= deadline or disconnect.done() or context.stopping.is_set()
                )
                if found := await self._shared_read(context, awaited, is_final):
                    return found
                await self._sleep_until_woken(
                    context, awaited, disconnect, deadline - time.monotonic()
                )
        finally:
            disconnect.cancel()

    async def _shared_read(
        self, context: ServiceContext, awaited: AwaitedVerdict, is_final: bool
    ) -> PresentQualification | None:
        """Reads the qualification. Unless ``is_final``, returns None while it is undecided.

        Identical requests share one read, but never a read that began before they asked.
        """

        async def read() -> PresentQualification | None:
            async with self._read_lock:
                del self._pending_reads[awaited, is_final]
                await catch_up(context)
                if is_final or context.stopping.is_set():
                    return await run_in_threadpool(status.current_document, context, awaited)
                return await run_in_threadpool(status.document_if_decided, context, awaited)

        if (awaited, is_final) not in self._pending_reads:
            self._pending_reads[awaited, is_final] = asyncio.create_task(read())
        return await asyncio.shield(self._pending_reads[awaited, is_final])

    async def _sleep_until_woken(
        self,
        context: ServiceContext,
        awaited: AwaitedVerdict,
        disconnect: asyncio.Task[None],
        seconds: float,
    ) -> None:
        woken = asyncio.get_running_loop().create_future()
        self._waiting[woken] = awaited
        if self._watcher is None or self._watcher.done():
            self._watcher = asyncio.create_task(self._watch(context))
        try:
            await asyncio.wait(
                [woken, disconnect], timeout=seconds, return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            self._waiting.pop(woken, None)
            if self._watcher and not self._waiting:
                self._watcher.cancel()
                self._watcher = None

    async def _watch(self, context: ServiceContext) -> None:
        next_poll = 0.0
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            due = set(self._waiting.values())
            if not context.stopping.is_set():
                if (began := time.monotonic()) < next_poll:
                    continue
                try:
                    due = set(await run_in_threadpool(status.answerable, context, due))
                except Exception:  # Wake every request, so that each hits the error and reports it.
                    log.exception("The verdicts that requests wait for cannot be read")
                next_poll = time.monotonic() + _IDLE_FACTOR * (time.monotonic() - began)
            for woken, awaited in self._waiting.items():
                if awaited in due and not woken.done():
                    woken.set_result(None)


async def _disconnected(request: Request) -> None:
    with suppress(Exception):  # A body over the size limit also ends the wait.
        while (await request.receive())["type"] != "http.disconnect":
            pass
