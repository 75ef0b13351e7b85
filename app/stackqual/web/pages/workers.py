"""The page of workers and the job queue, and its forms to drain and resume a worker."""

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse, RedirectResponse

from stackqual.admin import monitoring
from stackqual.db.paging import Window
from stackqual.queue.workers import set_draining
from stackqual.web.access import CallerAccess, Operator
from stackqual.web.pages.rendering import render
from stackqual.web.parameters import AppContext, PageNumber, WorkerName

router = APIRouter(prefix="/-/workers", include_in_schema=False)

_FIRST_PAGE = Window(per_page=200)


@router.get("")
def workers_page(request: Request, access: CallerAccess, page: PageNumber = 1) -> HTMLResponse:
    waiting = monitoring.list_jobs(access, "waiting", Window(page))
    if page > waiting.pages:  # The queue may have shrunk since the page was opened.
        waiting = monitoring.list_jobs(access, "waiting", Window(waiting.pages))
    return render(
        request,
        "workers.html",
        workers=monitoring.list_workers(access, _FIRST_PAGE),
        running=monitoring.list_jobs(access, "running", _FIRST_PAGE),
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
