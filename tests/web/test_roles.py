"""Every route of the app, tried by every kind of caller."""

from collections import Counter, defaultdict

import pytest
from fastapi.routing import iter_route_contexts
from sqlalchemy import update

from stackqual.admin.access import create_token, revoke_token
from stackqual.admin.repositories import register
from stackqual.core.roles import Role
from stackqual.db.columns import now
from stackqual.db.tables import QualificationRow, SessionRow
from stackqual.qualifications import advance
from stackqual.reviews.findings import raise_finding
from stackqual.reviews.references import freeze_reference
from tests.support.listening import Listener
from tests.web.site import REPO, item, judgement, pattern

OPEN, ANYONE, VIEWER, REVIEWER, MAINTAINER, ADMIN, OPERATOR = range(-2, 5)
"""An OPEN route does not even ask who calls."""
SIGNED_IN, LAB, GIT = "anyone known but a lab", "a lab of the repository", "a viewer, by token"
WORKER, ADMITS = "a worker of the repository", "any worker"
ROLES = {"viewer": VIEWER, "reviewer": REVIEWER, "maintainer": MAINTAINER, "admin": ADMIN}
# What routes need, and what they then answer. An error here comes from past the guard.
TABLE = {
    (OPEN, 200): "openapi get_health get_readiness",
    (OPEN, 303): "sign_in",
    (OPEN, 307): "static",
    (OPEN, 401): "deliver",
    (ADMITS, 200): "admit_worker show_stores",
    (ANYONE, 200): """
        get_metrics list_repositories inbox_page list_workers list_jobs workers_page""",
    (ANYONE, 303): "sign_out",
    (ANYONE, 400): "finish_sign_in",
    (ANYONE, 403): "sign_in_operator",
    (GIT, 200): "git_refs git_upload_pack",
    (WORKER, 200): "git_trees",
    (VIEWER, 200): """
        list_pulls get_pull_qualification list_pull_qualifications get_edits get_pull_stack
        get_qualification get_live get_report get_junit get_blob get_log search_log
        get_gate list_items list_groups export_items get_item get_item_diff
        get_changes get_pull_changes list_changed_functions
        patterns_page pattern_page functions_page
        list_revisions get_diff get_diff_lines get_qualification_diff get_qualification_diff_lines
        list_findings get_finding list_finding_history list_reviews list_decisions
        list_references get_reference compare_with_reference list_snapshots
        list_awaited list_attestations
        pull_page qualification_page stack_page qualification_stack_page gate_page item_page
        log_page diff_page qualification_diff_page findings_page new_finding_page finding_page
        decisions_page references_page new_reference_page reference_page get_outputs_state""",
    (VIEWER, 404): """
        compare_gate_with_reference compare_item_with_reference get_item_diff_with_reference
        list_functions_changed_from_reference
        gate_beside_reference_page item_beside_reference_page functions_beside_reference_page""",
    (SIGNED_IN, 201): "reply_to_finding",
    (SIGNED_IN, 303): "reply_to_finding_form",
    (REVIEWER, 200): "repair_finding",
    (REVIEWER, 201): "raise_finding approve_change",
    (REVIEWER, 202): "rerun requalify probe approve_run request_outputs",
    (REVIEWER, 303): """
        rerun_form approve_run_form raise_finding_form repair_finding_form approve_change_form
        request_outputs_form""",
    (REVIEWER, 404): """
        resolve_finding accept_finding reopen_finding withdraw_approval
        resolve_finding_form accept_finding_form reopen_finding_form withdraw_decision_form""",
    (MAINTAINER, 200): "list_repository_audit mark_snapshot",
    (MAINTAINER, 202): "edit_edge",
    (MAINTAINER, 303): "mark_snapshot_form",
    (MAINTAINER, 400): """
        state_range waive waive_form allow_own_policy allow_own_policy_form
        freeze_reference freeze_form""",
    (MAINTAINER, 404): """
        withdraw_range withdraw_waiver withdraw_own_policy unmark_snapshot unmark_snapshot_form""",
    (LAB, 400): "attest attest_merge_group",
    (OPERATOR, 200): "list_audit",
    (OPERATOR, 400): "add_repository",
    (OPERATOR, 404): "drain_worker resume_worker drain_worker_form resume_worker_form",
}
ROUTES = {name: rule for rule, names in TABLE.items() for name in names.split()}
# These would succeed only once, so they name a record that is not there.
OF_NOTHING = {"finding": 99, "id": 99}
# These leave the pull to be resolved again, and nothing here does that.
LAST = ["rerun", "requalify", "probe", "approve_run", "rerun_form", "approve_run_form", "edit_edge"]
LAST += ["sign_out"]
OUTSIDERS = ("anonymous", "stranger", "admin elsewhere", "lab elsewhere", "lab")
ALWAYS = ("anonymous", "admin elsewhere", "lab")
COUNTING = ("list_repositories", "inbox_page", "get_metrics")
OF_THE_SERVICE = (OPEN, ANYONE, OPERATOR, ADMITS)


def sent(name, place):
    head = {"head": place["head"]}
    lab = dict.fromkeys(["gate", "commit", "host", "device", "image", "summary"], "hardware")
    body = {
        "approve_run": head,
        "approve_change": head,
        "waive": head | {"gate": "absent", "reason": "Why"},
        "allow_own_policy": {"head": "f" * 40, "reason": "Why"},
        "edit_edge": {"pull": "acme/other#2", "action": "add"},
        "state_range": {"after": "short"},
        "add_repository": {"name": "no name", "url": "/nowhere"},
        "raise_finding": {"severity": "P3", "title": "A nit"},
        "reply_to_finding": {"body": "Hello"},
        "repair_finding": {"commit": place["head"]},
        "accept_finding": {
            "body": "Rare",
            "link": "https://example.org/1",
        },
        "freeze_reference": {"name": "frozen", "qualification": place["id"]},
        "attest": lab | {"outcome": "pass"},
        "attest_merge_group": lab | {"outcome": "pass"},
    }.get(name.removesuffix("_form"))
    query = {"qualification": place["id"]} if "reference" in name or "freeze" in name else {}
    query |= {"file": "a.c"} if name.endswith("_lines") else {}
    query |= {"path": "a"} if "item_" in f"{name}_" else {}
    query |= {
        "search_log": {"q": "log"},
        "git_refs": {"service": "git-upload-pack"},
    }.get(name, {})
    if name == "git_upload_pack":
        return {"content": b"0000"}
    if name == "git_trees":
        return {"json": {"want": [place["head"] or "f" * 40], "have": []}}
    return {"params": query, "data" if name.endswith("_form") else "json": body}


@pytest.fixture
def routes(server):
    """Reads come first, while the pull is as it was seeded."""
    found = [
        (route.name, method, route.path)
        for route in iter_route_contexts(server[0].routes)
        for method in set(route.methods or ["GET"]) - {"HEAD"}
    ]
    assert sorted(name for name, _, _ in found) == sorted(ROUTES)
    return sorted(
        found,
        key=lambda route: (
            route[1] != "GET",
            LAST.index(route[0]) if route[0] in LAST else -1,
            route[0].startswith("mark_"),
        ),
    )


def failing(site):
    digest = site.context.blobs.put(b"a log")
    place = {"repo": REPO, "number": 1, "gate": "corpus", "digest": digest, "worker": "absent"}
    place |= {"finding": 1, "reference": "frozen", "kind": "approval"}
    judged, only = judgement("fail", [item("a", log=digest)], regressed=1), pattern("a → b")
    return place | {"pattern": only.id}, site.changed([only], judged)


def seed(site):
    """A real pull with a finding and a reference, and a failure that no worker had to run."""
    register(site.context, REPO, site.github.git_url)
    head, bot = site.github.open(1, {"a.c": "one\n"}), Listener(site.github, site.context)
    bot.hear()
    (place, judged), id = failing(site), bot.qualification(1).id
    raise_finding(site.context, REPO, 1, "reviewer", severity="P2", title="A nit")
    with site.context.database.write() as session:
        advance.store_judgement(session, session.get_one(QualificationRow, id), judged)
    freeze_reference(site.context, REPO, "frozen", id, "", "maintainer")
    return place | {"id": id, "head": head}


def ask(site, route, place, headers):
    name, method, path = route
    where = place | (OF_NOTHING if ROUTES[name][1] == 404 else {})
    address = path.replace("{owner}/{name}", "{repo}").format(**where)
    site.client.cookies.clear()
    return site.client.request(method, address, headers=headers, **sent(name, place))


def assert_hidden(site, route, place, headers):
    """Word for word what a repository that does not exist gets."""
    real = ask(site, route, place, headers)
    absent = ask(site, route, place | {"repo": "acme/nothing", "id": 98765}, headers)
    assert real.status_code == absent.status_code >= 401, route
    assert real.text == absent.text.replace("nothing", "widgets").replace("98765", "1"), route


def lab_token(site, repo):
    token = create_token(site.context, f"lab of {repo}", Role.VIEWER, repo, ["hardware"])
    return {"Authorization": f"Bearer {token}"}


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
    yield "lab elsewhere", lab_token(site, "acme/other"), ANYONE
    yield "lab", lab_token(site, REPO), VIEWER
    for role, rank in ROLES.items():
        yield f"{role} by session", site.session("reader" if rank == VIEWER else role), rank
        yield f"{role} by scoped token", site.bearer(role, REPO, f"scoped {role}"), rank
    yield "maintainer by token", site.bearer("maintainer"), MAINTAINER
    yield "admin by token", site.bearer("admin"), OPERATOR
    yield "operator", site.session(None), OPERATOR


def may(needs, who, rank):
    """Of one who can read the repository."""
    if needs == LAB:
        return who == "lab"
    if needs in (WORKER, ADMITS):
        return False
    if needs == SIGNED_IN:
        return rank is not None and not who.startswith("lab")
    return needs == GIT or needs <= VIEWER or (rank is not None and rank >= needs)


def tried(everyone, name, turn):
    """Every role on every route. The ways of holding one take turns among the routes alike."""
    if isinstance(ROUTES[name][0], str) or name in COUNTING:
        return everyone
    alike = defaultdict(list)
    for who, headers, rank in everyone:
        kind = who if who in ALWAYS else ANYONE if rank is None else rank
        alike[kind].append((who, headers, rank))
    return [group[turn % len(group)] for group in alike.values()]


@pytest.mark.parametrize("private", [False, True], ids=["public", "private"])
def test_every_route_with_every_role(hosted, routes, private):
    """Everyone reads in the private repository and writes in the public one. Fewer do the rest."""
    place, everyone, wrong = seed(hosted), list(callers(hosted)), {}
    if private:
        hosted.github.private = True
        hosted.make_private()
    turns = Counter()
    for route in routes:
        needs, allowed = ROUTES[route[0]]
        is_read = needs in (OPEN, ANYONE, VIEWER, GIT, WORKER)
        turns[needs] += 1
        for who, headers, rank in tried(everyone, route[0], turns[needs]):
            if is_read != private and who not in (OUTSIDERS if private else ("anonymous", "lab")):
                continue
            has_role = rank is not None and rank >= VIEWER
            # Git sends no cookie, so its routes look at none.
            by_git = needs in (GIT, WORKER)
            can_read = not private or (has_role and not (by_git and "Cookie" in headers))
            if needs not in OF_THE_SERVICE and not can_read:
                assert_hidden(hosted, route, place, headers)
                continue
            response = ask(hosted, route, place, headers)
            expected = allowed if may(needs, who, rank) else 401 if rank is None else 403
            if needs == ADMITS and "Cookie" in headers:
                expected = 401
            if response.status_code != expected or "is not registered" in response.text:
                wrong.setdefault(route[0], (who, expected, response, response.text[-200:]))
            if route[0] in ("list_repositories", "inbox_page"):
                assert (REPO in response.text) == can_read, (who, route)
            if route[0] == "get_metrics":
                assert f"stackqual_open_pulls {can_read:.1f}" in response.text, who
                assert f'status="fail"}} {can_read:.1f}' in response.text, who
                assert "acme" not in response.text
    assert not wrong, "\n".join(map(str, wrong.items()))


def test_a_workers_token_fetches_and_does_nothing_else(hosted, routes):
    place, fetching = seed(hosted), [r for r in routes if ROUTES[r[0]][0] in (GIT, WORKER)]
    hosted.register("acme/other")
    everywhere, here = hosted.bearer("worker"), hosted.bearer("worker", REPO, "here")
    elsewhere = hosted.bearer("worker", "acme/other", "elsewhere")
    (trees,) = (route for route in fetching if route[0] == "git_trees")
    for headers, status in (({}, 401), (hosted.bearer("admin"), 403), (elsewhere, 403)):
        assert ask(hosted, trees, place, headers).status_code == status
    hosted.github.private = True
    hosted.make_private()
    for route in routes:
        if ROUTES[route[0]][0] != OPEN:
            statuses = {ask(hosted, route, place, h).status_code for h in (everywhere, here)}
            assert statuses == {200 if ROUTES[route[0]][0] in (GIT, WORKER, ADMITS) else 403}, route
    for route in fetching:
        assert_hidden(hosted, route, place, elsewhere)


def test_a_revoked_token_is_refused_everywhere(hosted, routes):
    place, admin, lab = seed(hosted), hosted.bearer("admin"), lab_token(hosted, REPO)
    assert hosted.get("/api/v1/audit", headers=admin).status_code == 200
    for name in ("admin", f"lab of {REPO}"):
        revoke_token(hosted.context, name)
    for route in routes:
        if (needs := ROUTES[route[0]][0]) != OPEN:
            assert ask(hosted, route, place, lab if needs == LAB else admin).status_code == 401


def test_every_write_with_a_cookie_needs_that_sessions_csrf_token(hosted, routes):
    place, own, another = seed(hosted), hosted.session(None), hosted.session(None)
    writes = [r for r in routes if r[1] != "GET" and ROUTES[r[0]][0] not in (OPEN, GIT, WORKER)]
    assert len(writes) >= 40
    for route in writes:
        for token in ("", another["X-CSRF-Token"], "é".encode()):
            response = ask(hosted, route, place, own | {"X-CSRF-Token": token})
            assert (response.status_code, "CSRF" in response.text) == (403, True), route


def test_once_exposed_what_check_stored_is_the_operators(hosted, routes):
    place, judged = failing(hosted)
    place |= {"id": hosted.qualify(1, judged, local=True), "head": ""}
    reads = [route for route in routes if ROUTES[route[0]][0] in (VIEWER, GIT, WORKER)]
    for headers in ({}, hosted.session("admin"), hosted.bearer("maintainer")):
        assert REPO not in hosted.get("/", headers=headers).text
        for route in reads:
            assert_hidden(hosted, route, place, headers)
    # It has no mirror, finding or reference.
    absent = ("diff", "finding", "reference", "git", "revisions")
    stored = [route for route in reads if not any(word in route[0] for word in absent)]
    for headers in (hosted.session(None), hosted.bearer("admin")):
        assert [r for r in stored if ask(hosted, r, place, headers).status_code != 200] == []
