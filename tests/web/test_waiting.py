"""What the whole API promises: ETags, paged lists, and waiting for a verdict."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from starlette.responses import StreamingResponse

from stackqual.admin.access import revoke_token
from stackqual.core.reports import Judgement
from stackqual.github.context import ServiceContext
from stackqual.web.app import ETags
from tests.support.project import wait_for
from tests.web.site import PULLS, REPO, Site, judgement, serving, sha

ONE = f"{PULLS}/1/qualification"


@pytest.fixture
def waiters(server):
    return server[0].state.waiters


@pytest.fixture
def ask(site, waiters):
    """Starts a request, and returns once it is waiting."""
    with ThreadPoolExecutor() as pool:

        def start(path, headers=None, **query):
            before = len(waiters)
            asked = pool.submit(site.get, path, params={"wait": 50} | query, headers=headers)
            wait_for(lambda: len(waiters) > before or asked.done())
            assert not asked.done(), asked.result(20).text
            return asked

        yield start
        site.context.stopping.set()


@pytest.mark.parametrize("path", [ONE, PULLS, f"/{REPO}/pull/1"])
def test_an_unchanged_answer_is_304_and_a_changed_one_never(site, path):
    site.qualify(1)
    tag = site.get(path).headers["ETag"]
    for known in (tag, f'"other", W/{tag}', "*"):
        again = site.get(path, headers={"If-None-Match": known})
        assert (again.status_code, again.content, again.headers["ETag"]) == (304, b"", tag)
    site.qualify(1, judgement("fail"))
    assert site.get(path, headers={"If-None-Match": tag}).status_code == 200
    site.make_private()
    assert site.get(path, headers={"If-None-Match": "*"}).status_code == 404


def test_a_stream_is_not_held_back():
    read = threading.Event()

    def chunks():
        yield b"first\n"
        yield b"second\n" if read.wait(20) else b"held back\n"

    async def app(scope, receive, send):
        if scope["type"] == "http":
            await StreamingResponse(chunks())(scope, receive, send)

    with serving(ETags(app)) as client, client.stream("GET", "/") as response:
        lines = response.iter_lines()
        assert next(lines) == "first"
        read.set()
        assert list(lines) == ["second"]


def test_every_list_is_paged(site):
    lists = []
    for path, methods in site.get("/openapi.json").json()["paths"].items():
        if get := methods.get("get"):
            content = get["responses"]["200"].get("content", {})
            schema = content.get("application/json", {}).get("schema", {})
            assert schema.get("type") != "array", path
            if get["operationId"].startswith("list_") or "/Page_" in schema.get("$ref", ""):
                assert {"page", "per_page"} <= {p["name"] for p in get["parameters"]}, path
                lists.append(path)
    assert len(lists) >= 8


def test_it_waits_for_the_whole_stack_whichever_process_judges(site, ask):
    site.qualify(1, judgement(None))
    site.qualify(2, on=[1])
    asked = ask(f"{PULLS}/2/qualification")
    with ServiceContext(site.context.settings) as another:
        Site(another, site.client).qualify(1, judgement("fail"))
    assert asked.result(20).json()["stack_verdict"] == "fail"


def test_a_script_that_has_pushed_never_gets_the_earlier_heads_verdict(site, ask):
    site.qualify(1)
    for wait in (0, 0.01):
        refused = site.get(ONE, params={"head": sha("pushed"), "wait": wait})
        assert (refused.status_code, refused.json()["error"]["code"]) == (409, "other_head")
    pushed = ask(ONE, head=sha("pushed")[:8].upper())
    opened = ask(f"{PULLS}/2/qualification", head=sha(2))
    site.qualify(1, judgement("fail"), head="pushed")
    site.qualify(2)
    assert [asked.result(20).json()["verdict"] for asked in (pushed, opened)] == ["fail", "pass"]


def test_it_does_not_wait_for_what_will_never_come(site, ask):
    site.qualify(1, Judgement(state="out_of_scope"))
    site.qualify(2, judgement(None), state="closed")
    assert site.get(ONE, params={"wait": 300}).json()["state"] == "out_of_scope"
    assert site.get(f"{PULLS}/2/qualification?wait=300").json()["pull_state"] == "closed"
    assert site.get(f"{PULLS}/9/qualification?wait=300").status_code == 404
    site.qualify(3, judgement(None))
    site.qualify(4, Judgement(state="out_of_scope"), on=[3])
    ask(f"{PULLS}/4/qualification")


@pytest.mark.parametrize("query", ["wait=301", "wait=-1", "wait=nan", "head=main", "head="])
def test_a_bad_wait_is_refused(site, query):
    site.qualify(1)
    refused = site.get(f"{ONE}?{query}")
    assert (refused.status_code, query[:4] in refused.text) == (400, True)


def test_it_answers_when_the_time_is_up_or_the_service_stops(site, ask):
    site.qualify(1, judgement(None))
    assert site.get(ONE, params={"wait": 0.05}).json()["state"] == "running"
    asked = ask(ONE, wait=300)
    site.context.stopping.set()
    assert asked.result(20).json()["stack_verdict"] is None


def test_a_repository_that_turns_private_during_a_wait_reveals_nothing(site, ask):
    site.qualify(1, judgement(None))
    asked = ask(ONE)
    site.make_private()
    site.qualify(1)
    assert asked.result(20).status_code == 404


def test_a_crowd_holds_no_thread_or_connection_and_those_who_leave_are_forgotten(site, waiters):
    site.qualify(1, judgement(None))
    request = f"GET {ONE}?wait=300 HTTP/1.0\r\nHost: localhost\r\n\r\n".encode()
    address = site.client.base_url.host, site.client.base_url.port
    with ExitStack() as stack:
        crowd = [stack.enter_context(socket.create_connection(address, 20)) for _ in range(100)]
        for one in crowd:
            one.sendall(request)
        wait_for(lambda: len(waiters) == 100)  # There are 40 threads.
        assert site.context.database.engine.pool.checkedout() <= 1
        assert site.get(PULLS).status_code == 200
        for one in crowd[10:]:
            one.close()
        wait_for(lambda: len(waiters) == 10)
        site.qualify(1)
        for one in crowd[:10]:
            with one.makefile("rb") as answer:
                assert json.loads(answer.read().partition(b"\r\n\r\n")[2])["verdict"] == "pass"


def test_a_token_that_is_revoked_during_a_wait_gets_nothing(site, ask):
    site.qualify(1, judgement(None))
    site.make_private()
    asked = ask(ONE, site.bearer("viewer"))
    revoke_token(site.context, "viewer")
    site.qualify(1)
    assert asked.result(20).status_code == 401
