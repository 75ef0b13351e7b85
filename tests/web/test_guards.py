"""These walk the OpenAPI document, so that a new route is covered as soon as it exists."""

import re
from collections import defaultdict
from itertools import cycle, islice
from unittest.mock import ANY

import pytest

from stackqual.admin import repositories
from tests.web.site import PULLS, item, judgement

GOOD = {"owner": "acme", "name": "widgets", "number": "1", "id": "1", "gate": "corpus"}
GOOD |= {"finding": "1", "reference": "r", "worker": "w"}
QUERY = {"q": "log", "path": "a", "file": "a", "qualification": "1"}
BODIES = {
    "edges": {"pull": "#2", "action": "add"},
    "range": {"after": "0" * 40},
    "run-approvals": {"head": "0" * 40},
}
ODD = [
    "0",
    "-1",
    "9" * 30,
    "9" * 5000,
    "%00",
    "%ff%fe",
    "%2e%2e",
    "%25",
    "%27%22%3C",
    "%F0%9F%92%A5",
]
PAGES = [
    "/",
    "/{owner}/{name}/pull/{number}",
    "/qualifications/{id}",
    "/qualifications/{id}/gates/{gate}",
    "/qualifications/{id}/logs/{digest}",
]


def operations(site):
    paths = site.get("/openapi.json").json()["paths"]
    for path in (path for path in paths if path.startswith("/api/")):
        for method, operation in paths[path].items():
            yield method, path, {one["name"] for one in operation.get("parameters", ())}


def test_no_address_breaks_the_server(site):
    digest = site.context.blobs.put(b"log")
    site.qualify(1, judgement("fail", [item("a", log=digest)], regressed=1))
    good, admin = GOOD | {"digest": digest}, site.bearer("admin")
    # Routes share their parameters' types, so each parameter takes the odd values in turn.
    odd_ones = defaultdict(lambda: cycle(ODD))
    for method, path, declared in [*(("get", page, None) for page in PAGES), *operations(site)]:
        for name in re.findall(r"{(\w+)}", path):
            for odd in islice(odd_ones[name], 1 if name in ("owner", "name", "number") else 3):
                response = site.client.request(
                    method,
                    path.format(**good | {name: odd}),
                    headers=admin,
                    params=QUERY,
                    json=BODIES.get(path.rpartition("/")[2]),
                )
                for_labs = (method, path.rpartition("/")[2]) == ("post", "attestations")
                assert response.status_code in (404, 403 if for_labs else 404), (path, name, odd)
                if path.startswith("/api/"):
                    assert set(response.json()["error"]) == {"code", "message"}
        for odd in ("2147483647", "9" * 30, "%00%ff") if method == "get" else ():
            for names in (["page"], ["per_page", "transition", "state"], ["repo", "of"]):
                if declared is not None and declared.isdisjoint(names):
                    continue
                query = "&".join(f"{name}={odd}" for name in names)
                assert site.get(f"{path.format(**good)}?{query}").status_code < 500, (path, query)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (f"{PULLS}/1/rerun", b"{"),
        (f"{PULLS}/1/rerun", b"\xff"),
        (f"{PULLS}/1/rerun", b'{"gate": ["corpus"]}'),
        (f"{PULLS}/1/rerun", rb'{"gates": ["\u0000", "\ud800"]}'),
        (f"{PULLS}/1/rerun", rb'{"\ud800": 1}'),
        (f"{PULLS}/1/edges", rb'{"pull": "a/b#2", "action": "add", "reason": "\ud800"}'),
        (f"{PULLS}/1/edges", rb'{"pull": "\u0000#2", "action": "add"}'),
        (f"{PULLS}/1/edges", b'{"pull": 99999999999999999999, "action": "add"}'),
        ("/api/v1/repos", b'{"name": "../..", "url": "/nowhere"}'),
        ("/api/v1/repos", b'{"name": "a/b", "url": "/nowhere"}'),
        ("/api/v1/repos", rb'{"name": "a/b", "url": "/no\u0000where"}'),
        ("/api/v1/repos", b'{"name": "a/b", "url": "/%s"}' % (b"x" * 300)),
    ],
    ids=range(12),
)
def test_a_bad_body_is_refused(site, path, body):
    site.qualify(1)
    headers = site.bearer("admin") | {"Content-Type": "application/json"}
    response = site.post(path, content=body, headers=headers)
    assert response.status_code in (400, 404)
    assert set(response.json()["error"]) == {"code", "message"}


def test_every_error_has_one_shape(site, monkeypatch):
    digest = site.context.blobs.put(b"log")
    id = site.qualify(1, judgement("fail", [item("a", log=digest)], regressed=1))
    blob, viewer = f"/api/v1/qualifications/{id}/blobs/{digest}", site.bearer("viewer")
    assert site.get(blob, headers={"Range": "bytes=1-"}).content == b"og"
    monkeypatch.setattr(repositories, "list_repositories", None)
    wrong_method = site.client.patch(f"{PULLS}/1/range")
    assert wrong_method.headers["Allow"] == "DELETE, PUT"
    for response, status, code in [
        (site.get(PULLS, params={"page": 0}), 400, "bad_request"),
        (site.get(PULLS, headers={"Host": "other.invalid"}), 400, "bad_request"),
        (site.get(blob, headers={"Range": "bytes=2-1"}), 400, "bad_request"),
        (site.post(f"{PULLS}/1/probe"), 401, "unauthorized"),
        (site.get("/metrics", headers={"Authorization": "Bearer x"}), 401, "unauthorized"),
        (site.post(f"{PULLS}/1/probe", headers=viewer), 403, "forbidden"),
        (site.get("/api/v1/nothing"), 404, "not_found"),
        (site.get("/api/v1/references"), 404, "not_found"),
        (wrong_method, 405, "method_not_allowed"),
        (site.post("/healthz"), 405, "method_not_allowed"),
        (site.get(f"{PULLS}/1/qualification", params={"head": "f" * 7}), 409, "other_head"),
        (site.post(f"{PULLS}/1/rerun", content=b" " * (2**20 + 1)), 413, "too_large"),
        (site.get(blob, headers={"Range": "bytes=9-"}), 416, "bad_request"),
        (site.get("/api/v1/repos", headers={"Connection": "close"}), 500, "internal"),
    ]:
        error = {"code": code, "message": ANY}
        assert (response.status_code, response.json()) == (status, {"error": error}), response.url


def test_nothing_is_loaded_from_elsewhere(site):
    assert [site.get(path).status_code for path in ("/docs", "/redoc")] == [404, 404]
    policy = site.get("/").headers["Content-Security-Policy"]
    assert set(re.findall(r" ([^ ;]+)(?:;|$)", policy)) == {"'none'", "'self'"}
    assert "unsafe" not in policy
