"""Routes for running the service: health, readiness, metrics and the admission of workers."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib.metadata import version
from typing import Literal

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from stackqual.admin import deployment
from stackqual.admin.access import holder_of, repo_of
from stackqual.admin.deployment import ADMISSION_PATH, Admission
from stackqual.admin.monitoring import Gauges, ServiceGauges, gauges
from stackqual.core.errors import MachineFaultError
from stackqual.core.records import Record
from stackqual.core.reports import State, Verdict
from stackqual.core.roles import Role
from stackqual.queue.workers import version_of_service
from stackqual.web.access import UNKNOWN_TOKEN, CallerAccess, Credentials
from stackqual.web.openapi import described_router
from stackqual.web.parameters import AppContext, PlainContext

health_router = described_router("operations")
admission_router = APIRouter(include_in_schema=False)

_STATUSES = (State.QUEUED, State.RUNNING, State.OUT_OF_SCOPE, *Verdict)


class Health(Record):
    status: Literal["ok"]


class Readiness(Record):
    ready: bool
    """Whether the database and the blob store work. Requests can be served without the rest."""
    parts: dict[str, bool]
    """Whether each part works. This route is public, so only `stackqual doctor` gives causes."""


@health_router.get("/healthz")
async def get_health() -> Health:
    """Report that the process is alive. It checks nothing else, as a restart fixes nothing else."""
    return Health(status="ok")


@health_router.get("/readyz", responses={503: {"model": Readiness, "description": "Not ready."}})
def get_readiness(context: PlainContext, response: Response) -> Readiness:
    """Report whether this process can serve requests, and whether the other parts work."""
    has_database = _works(partial(deployment.check_database, context))
    parts = {
        "database": has_database,
        "blobs": _works(partial(deployment.check_blobs, context)),
        "broker": _works(partial(deployment.check_broker, context.settings)),
        "scheduler": has_database and _works(partial(deployment.check_scheduler, context)),
        "workers": has_database and _works(partial(deployment.check_workers, context)),
    }
    ready = parts["database"] and parts["blobs"]
    response.status_code = 200 if ready else 503
    return Readiness(ready=ready, parts=parts)


@health_router.get(
    "/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}}
)
def get_metrics(context: PlainContext, access: CallerAccess) -> PlainTextResponse:
    """Get the metrics in Prometheus's text format. They count only what the caller can read."""
    text = generate_latest(_GaugeCollector(gauges(context, access.readable())))
    return PlainTextResponse(text, media_type="text/plain; version=0.0.4")


@admission_router.get(ADMISSION_PATH)
def admit_worker(context: AppContext, credentials: Credentials) -> Admission:
    """Checks a worker's token, and returns the service's version and the token's repository.

    A worker has to ask the service, because its database role cannot read tokens.
    """
    holder = holder_of(context, credentials.credentials) if credentials else None
    if holder is None:
        raise HTTPException(401, UNKNOWN_TOKEN)
    if holder.role is not Role.WORKER:
        raise HTTPException(403, f"The token has the role {holder.role}.")
    running = version_of_service(context) or version("stackqual")
    return Admission(version=running, repo=repo_of(context, holder))


@admission_router.get(deployment.STORES_PATH)
def show_stores(context: AppContext, credentials: Credentials, blob: str = "") -> deployment.Stores:
    """Describes the service's stores, so that a worker can check that it uses the same ones."""
    admit_worker(context, credentials)
    return deployment.stores_of(context, blob)


def _works(check: Callable[[], str]) -> bool:
    try:
        check()
    except (MachineFaultError, OSError):
        return False
    return True


class _GaugeCollector(Collector):
    """Reports gauges read from the database for this scrape, so that all processes agree."""

    def __init__(self, current: Gauges) -> None:
        self.current = current

    def collect(self) -> Iterator[Metric]:
        current = self.current
        yield _gauge("open_pulls", "Open pulls of registered repositories", current.open_pulls)
        yield _gauge(
            "unresolved_pulls", "Pulls whose stack is not resolved yet", current.unresolved_pulls
        )
        yield _gauge(
            "runs_remaining", "Runs that queued jobs have yet to do", current.runs_remaining
        )
        yield _gauge("queue_age_seconds", "How long the oldest job has waited", current.queue_age)
        yield _labelled("jobs", "Jobs in the queue", "state", current.jobs)
        statuses = {name.value: current.qualifications[name] for name in _STATUSES}
        yield _labelled("qualifications", "Qualifications not superseded", "status", statuses)
        if current.service:
            yield from _service_metrics(current.service)


def _service_metrics(current: ServiceGauges) -> Iterator[Metric]:
    yield _gauge("deliveries", "Stored webhook deliveries", current.deliveries)
    yield _labelled("workers", "Workers", "state", current.workers)
    yield _gauge("slots", "Slots of the workers that take jobs", current.slots)
    yield _labelled("label_workers", "Workers that take jobs, by label", "label", current.labels)
    yield _labelled("leases", "Leases on jobs", "state", current.leases)
    if current.sweep_age is not None:
        yield _gauge("sweep_age_seconds", "Time since the last sweep", current.sweep_age)


def _gauge(name: str, description: str, value: float) -> Metric:
    return GaugeMetricFamily(f"stackqual_{name}", description, value)


def _labelled(name: str, description: str, label: str, values: Mapping[str, int]) -> Metric:
    family = GaugeMetricFamily(f"stackqual_{name}", description, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
