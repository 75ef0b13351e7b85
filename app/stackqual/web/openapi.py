"""Completes FastAPI's OpenAPI document with clearer schema names and the common responses."""

import json
import re
from typing import Any

from fastapi import APIRouter, FastAPI

from stackqual.web.errors import ErrorBody

# These class names are ambiguous without their module, so generated clients get clearer ones.
_PUBLISHED_AS = {
    "Change": "OwnFile",
    "Code": "ReasonCode",
    "Outcome": "GateOutcome",
    "State": "QualificationState",
    "Status": "RunStatus",
    "WholeStack": "Stack",
}
_SCHEMA_REFERENCE = re.compile(r'(?<="#/components/schemas/)[^"]+')
_PARAMETER_DESCRIPTIONS = {
    "owner": "The repository's owner, in any letter case.",
    "name": "The repository's name, in any letter case.",
    "number": "The pull's number.",
    "gate": "A gate's name in the policy.",
    "digest": "The SHA-256 of a log or output, as given in the qualification.",
    "finding": "The finding's number within its pull.",
    "reference": "The reference's name.",
    "worker": "The worker's name.",
    "qualification": "A qualification's id.",
    "page": "The page number, starting at 1.",
}

_ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": ErrorBody, "description": "The request was refused; the body says why."},
    "5XX": {"model": ErrorBody, "description": "stackqual could not answer; the body says why."},
}


def described_router(tag: str, prefix: str = "") -> APIRouter:
    """Makes a router for routes in the OpenAPI document. Function names are the operation ids."""
    return APIRouter(
        prefix=prefix, tags=[tag], responses=_ERRORS, generate_unique_id_function=lambda r: r.name
    )


class DescribedApp(FastAPI):
    def openapi(self) -> dict[str, Any]:
        if self.openapi_schema is None:
            self.openapi_schema = _completed(super().openapi())
        return self.openapi_schema


def _completed(generated: dict[str, Any]) -> dict[str, Any]:
    text = _SCHEMA_REFERENCE.sub(lambda name: _published_name(name[0]), json.dumps(generated))
    document: dict[str, Any] = json.loads(text)
    components = document["components"]
    schemas = {_published_name(name): schema for name, schema in components["schemas"].items()}
    assert len(schemas) == len(components["schemas"]), "Two schemas are published as one."
    components["schemas"] = {name: schemas[name] | {"title": name} for name in sorted(schemas)}
    for operations in document["paths"].values():
        for method, operation in operations.items():
            for parameter in operation.get("parameters", ()):
                if description := _PARAMETER_DESCRIPTIONS.get(parameter["name"]):
                    parameter.setdefault("description", description)
            if method == "get":
                operation["responses"]["304"] = {
                    "description": "The `ETag` matches `If-None-Match`."
                }
                if "security" in operation and "audit" not in operation["tags"]:
                    operation["security"].append({})  # A public repository needs no token.
    return document


def _published_name(name: str) -> str:
    if page := re.fullmatch(r"Page_(\w+)_", name):
        return f"{_published_name(page[1])}Page"
    return _PUBLISHED_AS.get(name, name)
