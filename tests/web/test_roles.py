"""Every route of the app, tried by every kind of caller."""

import pytest
from fastapi.routing import iter_route_contexts
from sqlalchemy import update

from stackqual.services.tokens import revoke_token
from stackqual.store.columns import now
from stackqual.store.tables.access import SessionRow
from tests.web.site import REPO, item, judgement, sha

OPEN, ANYONE, VIEWER, REVIEWER, MAINTAINER, ADMIN, OPERATOR = range(-2, 5)
"""An OPEN route does not even ask who calls."""
ROLES = {"viewer": VIEWER, "reviewer": REVIEWER, "maintainer": MAINTAINER, "admin": ADMIN}
# What each needs, and what it then answers. An error here comes from past the guard.
ROUTES = {
    "openapi": (OPEN, 200),
    "static": (OPEN, 307),
    "deliver": (OPEN, 401),
    "get_health": (OPEN, 200),
    "sign_in": (OPEN, 303),
    "finish_sign_in": (ANYONE, 400),
    "sign_in_operator": (ANYONE, 403),
    "sign_out": (ANYONE, 303),
    "get_metrics": (ANYONE, 200),
    "list_repositories": (ANYONE, 200),
    "overview_page": (ANYONE, 200),
    "list_pulls": (VIEWER, 200),
    "get_pull_qualification": (VIEWER, 200),
    "list_pull_qualifications": (VIEWER, 200),
    "get_edits": (VIEWER, 200),
    "get_qualification": (VIEWER, 200),
    "list_items": (VIEWER, 200),
    "get_blob": (VIEWER, 200),
    "pull_page": (VIEWER, 200),
    "qualification_page": (VIEWER, 200),
    "gate_page": (VIEWER, 200),
    "log_page": (VIEWER, 200),
    "rerun": (REVIEWER, 202),
    "requalify": (REVIEWER, 202),
    "probe": (REVIEWER, 202),
    "approve": (REVIEWER, 202),
    "rerun_form": (REVIEWER, 303),
    "approve_form": (REVIEWER, 303),
    "edit_edge": (MAINTAINER, 202),
    "state_range": (MAINTAINER, 400),
    "withdraw_range": (MAINTAINER, 404),
    "list_repository_audit": (MAINTAINER, 200),
    "add_repository": (OPERATOR, 400),
    "list_audit": (OPERATOR, 200),
}
BODIES = {
    "approve": {"json": {"head": sha(1)}},
    "approve_form": {"data": {"head": sha(1)}},
    "edit_edge": {"json": {"pull": "acme/other#2", "action": "add"}},
    "state_range": {"json": {"after": "short"}},
    "add_repository": {"json": {"name": "no name", "url": "/nowhere"}},
}


@pytest.fixture
def routes(server):
    found = [
        (route.name, method, route.path)
        for route in iter_route_contexts(server[0].routes)
        for method in set(route.methods or ["GET"]) - {"HEAD"}
    ]
    assert sorted(name for name, _, _ in found) == sorted(ROUTES)
    return sorted(found, key=lambda route: route[0] == "sign_out")


def seed(site, **options):
    digest = site.context.blobs.put(b"a log")
    id = site.qualify(1, judgement("fail", [item("a", log=digest)], regressed=1), **options)
    return {"repo": REPO, "number": 1, "id": id, "gate": "corpus", "digest": digest}


def ask(site, route, place, headers):
    name, method, path = route
    address = path.replace("{owner}/{name}", "{repo}").format(**place)
    site.client.cookies.clear()
    return site.client.request(method, address, headers=headers, **BODIES.get(name, {}))


def assert_hidden(site, route, place, headers):
    """Word for word what a repository that does not exist gets."""
    real = ask(site, route, place, headers)
    absent = ask(site, route, place | {"repo": "acme/nothing", "id": 98765}, headers)
    assert real.status_code == absent.status_code >= 401, route
    assert real.text == absent.text.replace("nothing", "widgets").replace("98765", "1"), route


def callers(site):
    """Each one's headers, and its rank in the repository: None for one who is not known."""
    expired = site.session("admin")
    with site.context.database.write() as session:
        session.execute(update(SessionRow).values(expires_at=now()))
    yield "expired", expired, None
    yield "anonymous", {}, None
    yield "stranger", site.session("stranger"), ANYONE
    site.register("acme/other")
    yield "admin elsewhere", site.bearer("admin", "acme/other", "elsewhere"), ANYONE
    for role, rank in ROLES.items():
        yield f"{role} by session", site.session("reader" if rank == VIEWER else role), rank
        yield f"{role} by scoped token", site.bearer(role, REPO, f"scoped {role}"), rank
        yield f"{role} by token", site.bearer(role), OPERATOR if rank == ADMIN else rank
    yield "operator", site.session(None), OPERATOR


@pytest.mark.parametrize("private", [False, True], ids=["public", "private"])
def test_every_route_with_every_role(hosted, routes, private):
    place = seed(hosted)
    if private:
        hosted.github.private = True
        hosted.make_private()
    for who, headers, rank in callers(hosted):
        can_read = not private or (rank is not None and rank >= VIEWER)
        for route in routes:
            needs, allowed = ROUTES[route[0]]
            if VIEWER <= needs < OPERATOR and not can_read:
                assert_hidden(hosted, route, place, headers)
                continue
            response = ask(hosted, route, place, headers)
            may = needs <= VIEWER or (rank is not None and rank >= needs)
            expected = allowed if may else 401 if rank is None else 403
            assert response.status_code == expected, (who, route, response.text)
            if route[0] in ("list_repositories", "overview_page"):
                assert (REPO in response.text) == can_read, (who, route)
            if route[0] == "get_metrics":
                assert f"stackqual_open_pulls {can_read:.1f}" in response.text, who
                assert f'standing="fail"}} {can_read:.1f}' in response.text, who
                assert "acme" not in response.text


def test_a_revoked_token_is_refused_everywhere(hosted, routes):
    place, headers = seed(hosted), hosted.bearer("admin")
    assert hosted.get("/api/v1/audit", headers=headers).status_code == 200
    revoke_token(hosted.context, "admin")
    for route in routes:
        if ROUTES[route[0]][0] != OPEN:
            assert ask(hosted, route, place, headers).status_code == 401, route


def test_every_write_with_a_cookie_needs_that_sessions_csrf_token(hosted, routes):
    place, own, another = seed(hosted), hosted.session(None), hosted.session(None)
    writes = [route for route in routes if route[1] != "GET" and route[0] != "deliver"]
    assert len(writes) >= 11
    for route in writes:
        for token in ("", another["X-CSRF-Token"], "é".encode()):
            response = ask(hosted, route, place, own | {"X-CSRF-Token": token})
            assert (response.status_code, "CSRF" in response.text) == (403, True), route


def test_once_exposed_what_check_stored_is_the_operators(hosted, routes):
    place = seed(hosted, local=True)
    reads = [route for route in routes if ROUTES[route[0]][0] == VIEWER]
    for headers in ({}, hosted.session("admin"), hosted.bearer("maintainer")):
        assert REPO not in hosted.get("/", headers=headers).text
        for route in reads:
            assert_hidden(hosted, route, place, headers)
    for headers in (hosted.session(None), hosted.bearer("admin")):
        assert {ask(hosted, route, place, headers).status_code for route in reads} == {200}
