"""Workers, the queue, and what a qualification is doing now."""

from stackqual.services.fleet.workers import set_draining
from stackqual.services.views import live, workers
from stackqual.services.views.paging import Page
from stackqual.web.access import Asking, Operator, QualificationId
from stackqual.web.api import api_router
from stackqual.web.parameters import AppContext, Paging, WorkerName

router = api_router("workers")


@router.get("/qualifications/{id}/live")
def get_live(context: AppContext, id: QualificationId) -> live.Live:
    """Progress, time remaining, and the tails of the logs that are being written."""
    return live.of_qualification(context, id)


@router.get("/workers")
def list_workers(access: Asking, window: Paging) -> Page[workers.Worker]:
    """Only the operator sees their machines, once the service has a public address."""
    return workers.every(access, window)


@router.get("/jobs")
def list_jobs(
    access: Asking, window: Paging, state: workers.JobState | None = None
) -> Page[workers.Job]:
    """Those that run, and then those that wait, in the order in which they would start."""
    return workers.queued(access, state, window)


@router.post("/workers/{worker}/drain", status_code=204)
def drain_worker(context: AppContext, by: Operator, worker: WorkerName) -> None:
    """It finishes the jobs that it holds and claims no more."""
    set_draining(context, worker, True, by)


@router.post("/workers/{worker}/resume", status_code=204)
def resume_worker(context: AppContext, by: Operator, worker: WorkerName) -> None:
    """It claims jobs again."""
    set_draining(context, worker, False, by)
