"""For whoever runs the service: is it up, and how is it doing?"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Literal

from fastapi import Response
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from stackqual.domain.errors import MachineFaultError
from stackqual.domain.records import Record
from stackqual.domain.reports import State, Verdict
from stackqual.services.fleet import health
from stackqual.services.views.gauges import Gauges, ServiceGauges, gauges
from stackqual.web.access import Asking
from stackqual.web.openapi import described_router
from stackqual.web.parameters import PlainContext

router = described_router("operations")

_STANDINGS = (State.QUEUED, State.RUNNING, State.OUT_OF_SCOPE, *Verdict)


class Health(Record):
    status: Literal["ok"]


class Readiness(Record):
    ready: bool
    """Whether the database and the blob store work. The web serves without the other parts."""
    parts: dict[str, bool]
    """Whether each works. Anyone may ask, so the causes are for `stackqual doctor` to give."""


@router.get("/healthz")
async def get_health() -> Health:
    """The process is alive. It asks nothing else, since a restart would mend nothing else."""
    return Health(status="ok")


@router.get("/readyz", responses={503: {"model": Readiness, "description": "It cannot serve."}})
def get_readiness(context: PlainContext, response: Response) -> Readiness:
    """Whether this process can serve, and how the other parts are."""
    has_database = _works(partial(health.check_database, context))
    parts = {
        "database": has_database,
        "blobs": _works(partial(health.check_blobs, context)),
        "broker": _works(partial(health.check_broker, context.settings)),
        "scheduler": has_database and _works(partial(health.check_scheduler, context)),
        "workers": has_database and _works(partial(health.check_workers, context)),
    }
    ready = parts["database"] and parts["blobs"]
    response.status_code = 200 if ready else 503
    return Readiness(ready=ready, parts=parts)


def _works(check: Callable[[], str]) -> bool:
    try:
        check()
    except (MachineFaultError, OSError):
        return False
    return True


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def get_metrics(context: PlainContext, access: Asking) -> PlainTextResponse:
    """In Prometheus's text format. It counts only what the caller can read."""
    text = generate_latest(_Snapshot(gauges(context, access.readable())))
    return PlainTextResponse(text, media_type="text/plain; version=0.0.4")


class _Snapshot(Collector):
    """Read from the database at each scrape, so that every process gives the same answer."""

    def __init__(self, found: Gauges) -> None:
        self.found = found

    def collect(self) -> Iterator[Metric]:
        found = self.found
        yield _gauge("open_pulls", "Open pulls of registered repositories", found.open_pulls)
        yield _gauge(
            "unresolved_pulls", "Pulls whose stack is to be resolved", found.unresolved_pulls
        )
        yield _gauge("runs_remaining", "Runs that queued jobs still owe", found.runs_remaining)
        yield _gauge("queue_age_seconds", "How long the oldest job has waited", found.queue_age)
        yield _labelled("jobs", "Jobs in the queue", "state", found.jobs)
        standings = {name.value: found.qualifications[name] for name in _STANDINGS}
        yield _labelled("qualifications", "Qualifications not superseded", "status", standings)
        if found.service:
            yield from _of_service(found.service)


def _of_service(found: ServiceGauges) -> Iterator[Metric]:
    yield _gauge("deliveries", "Stored webhook deliveries", found.deliveries)
    yield _labelled("workers", "Workers", "state", found.workers)
    yield _gauge("slots", "Slots of the workers that take jobs", found.slots)
    yield _labelled("label_workers", "Workers that take jobs, by label", "label", found.labels)
    yield _labelled("leases", "Leases on jobs", "state", found.leases)
    if found.sweep_age is not None:
        yield _gauge("sweep_age_seconds", "Time since the last sweep", found.sweep_age)


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"stackqual_{name}", meaning, value)


def _labelled(name: str, meaning: str, label: str, values: Mapping[str, int]) -> Metric:
    family = GaugeMetricFamily(f"stackqual_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
