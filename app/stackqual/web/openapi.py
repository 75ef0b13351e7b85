"""The OpenAPI document: FastAPI's, with the names and the common answers that it cannot know."""

import json
import re
from typing import Any

from fastapi import APIRouter, FastAPI

from stackqual.web.errors import ErrorBody

# A client's classes have no module around them to say whose state or code this is.
_PUBLISHED_AS = {
    "Awaited": "AwaitedAttestation",
    "Change": "OwnFile",
    "Code": "ReasonCode",
    "Comparison": "ReferenceComparison",
    "Composed": "ComposedCommit",
    "Cost": "RunCost",
    "Counts": "ItemCounts",
    "Edge": "StackEdge",
    "Edits": "PullEdits",
    "Error": "ErrorDetail",
    "Excerpt": "LogExcerpt",
    "GateCell": "MemberGate",
    "GateSide": "ComparedGate",
    "GateStanding": "GateDetail",
    "Group": "FailureGroup",
    "ItemSide": "ComparedItem",
    "LabResult": "AttestationRequest",
    "Live": "LiveProgress",
    "Machine": "WorkerMachine",
    "Matches": "LogMatches",
    "Member": "StackMember",
    "Outcome": "GateOutcome",
    "Output": "ItemOutput",
    "Outputs": "OutputComparison",
    "Receipt": "DeliveryReceipt",
    "State": "QualificationState",
    "Status": "RunStatus",
    "Step": "LiveStep",
    "Tail": "LogTail",
    "Whereabouts": "FindingLocation",
    "WholeStack": "Stack",
}
_REFERENCE = re.compile(r'(?<="#/components/schemas/)[^"]+')
_PARAMETERS = {
    "owner": "The repository's owner, in any letter case.",
    "name": "The repository's name, in any letter case.",
    "number": "The pull's number.",
    "gate": "A gate's name in the policy.",
    "digest": "The SHA-256 under which the qualification names it.",
    "finding": "The finding's number within its pull.",
    "reference": "The reference's name.",
    "worker": "The worker's name.",
    "qualification": "A qualification's id.",
    "page": "From 1.",
}

_ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": ErrorBody, "description": "The request was refused; the body says why."},
    "5XX": {"model": ErrorBody, "description": "stackqual could not answer; the body says why."},
}


def described_router(tag: str, prefix: str = "") -> APIRouter:
    """For routes that the document lists. An operation's id is the name of its function."""
    return APIRouter(
        prefix=prefix, tags=[tag], responses=_ERRORS, generate_unique_id_function=lambda r: r.name
    )


class DescribedApp(FastAPI):
    def openapi(self) -> dict[str, Any]:
        if self.openapi_schema is None:
            self.openapi_schema = _polished(super().openapi())
        return self.openapi_schema


def _polished(generated: dict[str, Any]) -> dict[str, Any]:
    text = _REFERENCE.sub(lambda name: _published(name[0]), json.dumps(generated))
    document: dict[str, Any] = json.loads(text)
    components = document["components"]
    schemas = {_published(name): schema for name, schema in components["schemas"].items()}
    assert len(schemas) == len(components["schemas"]), "Two schemas are published as one."
    components["schemas"] = {name: schemas[name] | {"title": name} for name in sorted(schemas)}
    for operations in document["paths"].values():
        for method, operation in operations.items():
            for parameter in operation.get("parameters", ()):
                if meaning := _PARAMETERS.get(parameter["name"]):
                    parameter.setdefault("description", meaning)
            if method == "get":
                operation["responses"]["304"] = {"description": "`If-None-Match` has its `ETag`."}
                if "security" in operation and "audit" not in operation["tags"]:
                    operation["security"].append({})  # A public repository needs no token.
    return document


def _published(name: str) -> str:
    if page := re.fullmatch(r"Page_(\w+)_", name):
        return f"{_published(page[1])}Page"
    return _PUBLISHED_AS.get(name, name)
