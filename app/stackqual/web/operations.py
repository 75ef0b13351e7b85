"""For whoever runs the service: is it up, and how is it doing?"""

from collections.abc import Iterator, Mapping
from typing import Literal

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from stackqual.domain.records import Record
from stackqual.domain.reports import State, Verdict
from stackqual.services.views.gauges import Gauges, check_database, gauges
from stackqual.web.access import Asking
from stackqual.web.errors import ErrorBody
from stackqual.web.parameters import AppContext

router = APIRouter(tags=["operations"])

_STANDINGS = (State.QUEUED, State.RUNNING, State.OUT_OF_SCOPE, *Verdict)


class Health(Record):
    status: Literal["ok"]


@router.get("/healthz", responses={503: {"model": ErrorBody}})
def get_health(context: AppContext) -> Health:
    """Whether the service can read its database."""
    check_database(context)
    return Health(status="ok")


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(context: AppContext, access: Asking) -> PlainTextResponse:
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
        if found.deliveries is not None:
            yield _gauge("deliveries", "Stored webhook deliveries", found.deliveries)
        yield _labelled("jobs", "Jobs in the queue", "state", found.jobs)
        standings = {name.value: found.qualifications[name] for name in _STANDINGS}
        yield _labelled("qualifications", "Qualifications not superseded", "standing", standings)


def _gauge(name: str, meaning: str, value: int) -> Metric:
    return GaugeMetricFamily(f"stackqual_{name}", meaning, value)


def _labelled(name: str, meaning: str, label: str, values: Mapping[str, int]) -> Metric:
    family = GaugeMetricFamily(f"stackqual_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
