"""Workers and the queue."""

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse, RedirectResponse

from stackqual.services.fleet.workers import set_draining
from stackqual.services.views import workers
from stackqual.services.views.paging import Window
from stackqual.web.access import Asking, Operator
from stackqual.web.dashboard.rendering import render
from stackqual.web.parameters import AppContext, PageNumber, WorkerName

router = APIRouter(prefix="/-/workers", include_in_schema=False)

_AT_A_GLANCE = Window(per_page=200)


@router.get("")
def workers_page(request: Request, access: Asking, page: PageNumber = 1) -> HTMLResponse:
    waiting = workers.queued(access, "waiting", Window(page))
    if page > waiting.pages:  # The queue shrinks under its reader.
        waiting = workers.queued(access, "waiting", Window(waiting.pages))
    return render(
        request,
        "workers.html",
        workers=workers.every(access, _AT_A_GLANCE),
        running=workers.queued(access, "running", _AT_A_GLANCE),
        waiting=waiting,
        may_drain=access.caller.runs_the_service,
    )


@router.post("/{worker}/drain")
def drain_worker_form(context: AppContext, by: Operator, worker: WorkerName) -> RedirectResponse:
    set_draining(context, worker, True, by)
    return RedirectResponse(router.prefix, 303)


@router.post("/{worker}/resume")
def resume_worker_form(context: AppContext, by: Operator, worker: WorkerName) -> RedirectResponse:
    set_draining(context, worker, False, by)
    return RedirectResponse(router.prefix, 303)
