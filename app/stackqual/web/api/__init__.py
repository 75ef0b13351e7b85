"""The REST API. `web.access` says who may use each route."""

from fastapi import APIRouter
from pydantic import ConfigDict

from stackqual.domain.records import Record
from stackqual.web.openapi import described_router

REPO = "/repos/{owner}/{name}"
PULL = f"{REPO}/pulls/{{number}}"


class RequestBody(Record):
    # A misspelt key must not stand for its default, which may be "rerun everything".
    model_config = ConfigDict(extra="forbid")


def api_router(tag: str, prefix: str = "") -> APIRouter:
    return described_router(tag, f"/api/v1{prefix}")
