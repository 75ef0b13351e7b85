"""The OpenAPI document is the app's, keeps the release's promises, and agrees with the manual."""

import json
import re
from functools import reduce
from operator import getitem

import pytest

from stackqual.web.errors import ErrorCode
from tests.released.upgrades import unannounced
from tests.web import test_roles as roles
from tests.web.compatibility import PUBLISHED, RELEASED, ROOT, breaks, operations

MANUAL = (ROOT / "docs/reference/api.md").read_text(encoding="utf-8")
REPO = "/api/v1/repos/{owner}/{name}"
PULL, QUALIFICATION = f"{REPO}/pulls/{{number}}", "/api/v1/qualifications/{id}"
GONE = object()


def read(path):
    return json.loads(path.read_bytes())


@pytest.fixture(scope="module")
def document(server):
    return server[0].openapi()


def test_the_published_document_is_the_apps(document):
    same = read(PUBLISHED) == document
    assert same, "Run `python -m tests.web.compatibility` to rewrite docs/openapi.json."


def test_nothing_that_was_released_is_broken(document):
    assert unannounced(breaks(read(RELEASED), document)) == []


def test_it_reads_well_in_a_generated_client(document):
    schemas = document["components"]["schemas"]
    assert [name for name in schemas if not re.fullmatch("[A-Z][A-Za-z]+", name)] == []
    assert [
        route for route, one in operations(document).items() if not one.get("description")
    ] == []
    for name, schema in schemas.items():
        fields = schema.get("properties", {})
        if name.endswith("Request"):  # A misspelt key must not be ignored.
            assert schema["additionalProperties"] is False, name
        else:
            assert set(schema.get("required", ())) == set(fields), name
            assert schema.get("additionalProperties") is not False, name
        times = [field for field in fields if '"date-time"' in json.dumps(fields[field])]
        assert all(field.endswith("_at") for field in times), name


def test_every_route_is_in_the_manual_with_its_role(document):
    words = {roles.OPEN: "", roles.ANYONE: "", roles.SIGNED_IN: "known", roles.LAB: "lab"}
    words |= {rank: role for role, rank in roles.ROLES.items()} | {roles.OPERATOR: "operator"}
    expected = {}
    for route, operation in operations(document).items():
        for long, short in (PULL, "PULL"), (REPO, "REPO"), (QUALIFICATION, "QUALIFICATION"):
            route = route.replace(long, short)
        expected[route] = words[roles.ROUTES[operation["operationId"]][0]]
    assert dict(re.findall(r"^\| `([A-Z]+ \S+)` \| ?(\w*)[^|]*\|", MANUAL, re.M)) == expected


def test_every_error_code_and_field_of_the_document_is_in_the_manual(document):
    schemas = document["components"]["schemas"]
    shapes = ("PresentQualification", "StoredQualification", "Reason", "GateReport")
    names = [*ErrorCode, *(field for shape in shapes for field in schemas[shape]["properties"])]
    assert [name for name in names if f"`{name}`" not in MANUAL] == []


def schema(name, *keys):
    return "components", "schemas", name, *keys


def field(name, *keys):
    shape, name = name.split(".")
    return schema(shape, "properties", name, *keys)


def parameter(name, *keys):
    given = read(RELEASED)["paths"][f"{REPO}/pulls"]["get"]["parameters"]
    return *LIST, "parameters", [one["name"] for one in given].index(name), *keys


def plus(*more):
    return lambda values: [*values, *more]


LIST, RERUN = ("paths", f"{REPO}/pulls", "get"), ("paths", f"{PULL}/rerun", "post")
TEXT, NULL = {"type": "string"}, {"type": "null"}
NEW = {"name": "new", "in": "query", "schema": TEXT}


def changed(place, value):
    document = read(RELEASED)
    holder, key = reduce(getitem, place[:-1], document), place[-1]
    if value is GONE:
        del holder[key]
    else:
        holder[key] = value(holder[key]) if callable(value) else value
    return document


@pytest.mark.parametrize(
    ("place", "value", "cause"),
    [
        (LIST, GONE, "pulls: it is gone"),
        ((*LIST, "operationId"), "pulls", "operationId changed"),
        ((*LIST, "security"), [{"token": []}], "fewer credentials"),
        ((*LIST, "responses", "200"), GONE, "200 is gone"),
        ((*LIST, "responses", "200", "content"), {"text/csv": {}}, "no longer application/json"),
        ((*LIST, "parameters"), plus(NEW | {"required": True}), "new is newly required"),
        (parameter("author"), GONE, "author is gone"),
        (parameter("author", "required"), True, "author is newly required"),
        (parameter("author", "schema", "pattern"), "^a", "tighter pattern"),
        (parameter("author", "schema", "minLength"), 1, "tighter minLength"),
        (parameter("author", "schema", "enum"), ["a"], "only some values"),
        (parameter("per_page", "schema", "maximum"), 199, "tighter maximum"),
        (parameter("per_page", "schema", "default"), 20, "another default"),
        (parameter("state", "schema", "enum"), ["open"], "lost the value all"),
        ((*RERUN, "requestBody", "required"), True, "body is newly required"),
        (field("RerunRequest.gates", "items", "maxLength"), 63, "gates[] has a tighter maxLength"),
        (field("FindingRequest.line"), {"type": "integer"}, "line changed its type"),
        (field("FindingRequest.line", "anyOf", 0, "minimum"), 2, "tighter minimum"),
        (field("FindingRequest.file"), GONE, "FindingRequest.file is gone"),
        (schema("FindingRequest", "required"), plus("body"), "body is newly required"),
        (field("Tool.sha256"), GONE, "Tool.sha256 is gone"),
        (field("Reason.message"), {"anyOf": [TEXT, NULL]}, "message changed its type"),
        (field("Reason.message"), {}, "message changed its type"),
        (field("Reason.pulls", "items"), {"type": "integer"}, "pulls[] changed its type"),
        (field("CellReport.cell", "additionalProperties"), True, "cell[] changed its type"),
        (field("AuditEntry.created_at", "format"), "date", "changed its format"),
        (field("Job.detail", "anyOf", 0, "$ref"), "#/components/schemas/Job", "another name"),
        (schema("Reason", "required"), ["code"], "Reason.message may be missing"),
        (schema("ReasonCode", "enum", 0), GONE, "lost the value build_failed"),
        (schema("ErrorCode", "enum", 0), GONE, "lost the value bad_request"),
    ],
)
def test_a_break_is_seen(place, value, cause):
    assert cause in "\n".join(breaks(read(RELEASED), changed(place, value)))


@pytest.mark.parametrize(
    ("place", "value"),
    [
        (("paths", "/api/v1/new"), {"get": {}}),
        ((*LIST, "description"), "Other words."),
        ((*LIST, "parameters"), plus(NEW)),
        ((*LIST, "responses", "204"), {}),
        (parameter("per_page", "schema", "maximum"), 500),
        (parameter("author", "schema", "maxLength"), GONE),
        (field("FindingRequest.new"), TEXT),
        (schema("FindingRequest", "required"), ["title"]),
        (field("Reason.new"), TEXT),
        (field("Reason.gate"), TEXT),
        (schema("ReasonCode", "enum"), plus("new")),
    ],
)
def test_an_addition_is_no_break(place, value):
    assert breaks(read(RELEASED), changed(place, value)) == []


def test_what_the_checker_does_not_understand_is_not_passed():
    with pytest.raises(AssertionError, match="cannot be compared"):
        breaks(read(RELEASED), changed(field("FindingRequest.title", "not"), {"const": "a"}))
