"""The REST API, with one router for each OpenAPI tag. ``web.access`` checks who may call it."""

from fastapi import APIRouter
from pydantic import ConfigDict

from stackqual.core.records import Record
from stackqual.web.openapi import described_router

REPO = "/repos/{owner}/{name}"
PULL = f"{REPO}/pulls/{{number}}"


class RequestBody(Record):
    # A misspelt key is an error. Otherwise the default would apply, such as "rerun everything".
    model_config = ConfigDict(extra="forbid")


def api_router(tag: str, prefix: str = "") -> APIRouter:
    return described_router(tag, f"/api/v1{prefix}")
