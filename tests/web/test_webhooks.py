import http.client
import json
from contextlib import closing
from urllib.parse import urlencode

import pytest

from stackqual.db.tables import BacklogRow
from stackqual.github.payloads import signature
from stackqual.web.app import MAX_DELIVERY_BYTES
from tests.web.site import PULLS, REPO, SECRET, sha

OPENED = json.dumps(
    {
        "repository": {"full_name": REPO},
        "pull_request": {
            "number": 7,
            "title": "Add a widget",
            "updated_at": "2026-03-02T09:00:00Z",
            "base": {"ref": "main"},
            "head": {"ref": "widget", "sha": sha(7)},
        },
    }
).encode()


def deliver(site, body, signed=None, event="pull_request"):
    headers = {
        "X-Hub-Signature-256": signature(SECRET, body) if signed is None else signed,
        "X-GitHub-Event": event,
        "X-GitHub-Delivery": "1",
    }
    return site.post(
        "/webhooks/github", content=body, headers={k: v for k, v in headers.items() if v}
    )


def nothing_is_stored(site):
    return "stackqual_deliveries 0.0" in site.get("/metrics").text


@pytest.mark.parametrize(
    "body", [OPENED, urlencode({"payload": OPENED}).encode()], ids=["json", "form"]
)
def test_a_signed_delivery_queues_its_pull_once(site, body):
    site.register()
    first, second = deliver(site, body), deliver(site, body)
    # On PostgreSQL it answers before it has looked at what it stores.
    outcomes = ["recorded", "duplicate"] if site.context.database.is_sqlite else ["stored"] * 2
    assert [first.json()["outcome"], second.json()["outcome"], first.status_code] == [
        *outcomes,
        202,
    ]
    document = site.get(f"{PULLS}/7/qualification").json()
    assert (document["state"], document["verdict"], document["ready"]) == ("queued", None, False)
    for page in ("/", f"/{REPO}/pull/7"):
        assert "No verdict yet" in site.get(page).text
    assert not nothing_is_stored(site)


def test_githubs_own_example_gets_past_the_signature(site):
    digest = "757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    response = deliver(site, b"Hello, World!", f"sha256={digest}", "ping")
    assert response.status_code == 400
    assert response.json()["error"]["message"] == "The payload is not JSON."


@pytest.mark.parametrize(
    "signed", ["", "sha256=", b"sha256=\xe9", signature("other", OPENED), signature(SECRET, b"{}")]
)
def test_a_wrong_signature_stores_nothing(site, signed):
    site.register()
    assert deliver(site, OPENED, signed).status_code == 401
    assert nothing_is_stored(site)


def test_with_no_secret_nothing_is_accepted(site):
    site.context.settings.webhook_secret = None
    response = deliver(site, OPENED, signature("", OPENED))
    assert response.status_code == 401
    assert "STACKQUAL_WEBHOOK_SECRET" in response.json()["error"]["message"]
    assert nothing_is_stored(site)


@pytest.mark.parametrize(
    ("body", "event", "cause"),
    [
        (OPENED.replace(b'"number": 7', b'"number": 1e30'), "pull_request", "pull_request.number"),
        (b"\xff\x00", "push", "the body"),
        (b"[" * 100_000, "ping", "not JSON"),
        (OPENED, "", "X-GitHub-Event"),
    ],
    ids=["field", "bytes", "nesting", "event"],
)
def test_an_unreadable_delivery_is_refused_with_the_cause(site, body, event, cause):
    response = deliver(site, body, event=event)
    assert response.status_code == 400
    assert cause in response.json()["error"]["message"]


def test_a_body_declared_too_large_is_refused_before_it_is_sent(site):
    url = site.client.base_url
    with closing(http.client.HTTPConnection(url.host, url.port, timeout=30)) as connection:
        length = {"Content-Length": str(MAX_DELIVERY_BYTES + 1)}
        connection.request("POST", "/webhooks/github", headers=length)
        assert connection.getresponse().status == 413


def test_a_body_of_no_declared_length_is_cut_off_at_the_limit(site):
    response = site.post("/webhooks/github", content=(bytes(2**20) for _ in range(26)))
    assert (response.status_code, response.json()["error"]["code"]) == (413, "too_large")


@pytest.mark.sqlite
def test_a_backlog_that_was_restored_into_sqlite_hides_the_old_verdict(site):
    site.qualify(7)
    address = f"{PULLS}/7/qualification"
    assert site.get(address).json()["verdict"] == "pass"
    pushed = OPENED.replace(sha(7).encode(), sha("new").encode())
    with site.context.database.write() as session:
        session.add(BacklogRow(guid="1", event="pull_request", payload=pushed))
    assert site.get(address).json()["verdict"] is None
