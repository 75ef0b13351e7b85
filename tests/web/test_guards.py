"""These walk the OpenAPI document, so that a new route is covered as soon as it exists."""

import re
from collections import defaultdict
from itertools import cycle, islice

import pytest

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
    return [(method, path) for path in paths for method in paths[path] if path.startswith("/api/")]


def test_no_address_breaks_the_server(site):
    digest = site.context.blobs.put(b"log")
    site.qualify(1, judgement("fail", [item("a", log=digest)], regressed=1))
    good, admin = GOOD | {"digest": digest}, site.bearer("admin")
    # Routes share their parameters' types, so each parameter takes the odd values in turn.
    odd_ones = defaultdict(lambda: cycle(ODD))
    for method, path in [*(("get", page) for page in PAGES), *operations(site)]:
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


def test_nothing_is_loaded_from_elsewhere(site):
    assert [site.get(path).status_code for path in ("/docs", "/redoc")] == [404, 404]
    policy = site.get("/").headers["Content-Security-Policy"]
    assert set(re.findall(r" ([^ ;]+)(?:;|$)", policy)) == {"'none'", "'self'"}
    assert "unsafe" not in policy
