"""The REST API. `web.access` says who may use each route."""

from fastapi import APIRouter

from stackqual.web.api import (
    attestations,
    audit,
    decisions,
    diffs,
    edits,
    exports,
    findings,
    items,
    pulls,
    qualifications,
    references,
    repositories,
    stacks,
    workers,
)
from stackqual.web.openapi import ERRORS

router = APIRouter(prefix="/api/v1", responses=ERRORS)
for _module in (
    repositories,
    pulls,
    edits,
    stacks,
    qualifications,
    items,
    diffs,
    findings,
    decisions,
    attestations,
    references,
    exports,
    workers,
    audit,
):
    router.include_router(_module.router)
