import json
import re
from datetime import timedelta

import pytest

from stackqual.admin import monitoring
from stackqual.admin.access import operator_link
from stackqual.core.reports import BuildReport
from stackqual.db.columns import now
from stackqual.db.paging import Window
from stackqual.db.tables import JobRow, NeededJobRow
from stackqual.github import context
from stackqual.stacks import edits
from tests.support.desk import Desk
from tests.support.project import wait_for
from tests.support.service import Service
from tests.web.site import PULLS, REPO, item, judgement, sha


def test_a_blob_is_served_only_under_a_qualification_that_names_it(site):
    secret = site.context.blobs.put(b"another repository's")
    built = BuildReport(name="default", side="candidate", status="ok", log=secret)
    own = site.qualify(1, judgement().model_copy(update={"builds": (built,)}))
    quoting = item(secret, message=secret, detail={"log": secret})
    other = site.qualify(2, judgement("fail", [quoting], regressed=1))
    for path in ("/api/v1/qualifications/{}/blobs/{}", "/qualifications/{}/logs/{}"):
        served = site.get(path.format(own, secret))
        assert (served.status_code, served.headers["Cache-Control"]) == (200, "no-store")
        refused, absent = (site.get(path.format(other, d)) for d in (secret, "0" * 64))
        assert (refused.status_code, refused.text) == (404, absent.text)


def test_a_private_repository_is_closed_without_sign_in_too(site):
    id = site.qualify(1)
    with site.context.database.write() as session:
        job = {"digest": "d", "lane": "l", "labels": "[]", "size": 7, "not_before": now()}
        session.execute(
            JobRow.__table__.insert().values(job | {"spec": BuildReport.model_construct()})
        )
        session.add(NeededJobRow(qualification_id=id, job="d", run="", purpose="", priority=0))
    site.make_private()
    for headers, shown in (({}, False), (site.session(None), True)):
        assert site.get(f"/?repo={REPO}", headers=headers).is_success == shown
        assert site.get("/api/v1/repos", headers=headers).json()["total"] == shown
        metrics = site.get("/metrics", headers=headers).text
        assert f"stackqual_runs_remaining {7.0 * shown}" in metrics
        assert ("stackqual_deliveries" in metrics) == shown


def test_an_admin_of_one_repository_is_nobody_in_another(hosted):
    hosted.register("acme/other")
    hosted.register()
    admin = hosted.session("admin")
    assert hosted.get(f"/api/v1/repos/{REPO}/audit", headers=admin).status_code == 200
    assert hosted.get("/api/v1/repos/acme/other/audit", headers=admin).status_code == 403


def test_a_lost_role_stops_writes_at_once(hosted):
    hosted.qualify(1)
    reviewer = hosted.session("reviewer")
    assert hosted.post(f"{PULLS}/1/rerun", headers=reviewer).status_code == 202
    del hosted.github.roles["reviewer"]
    assert hosted.post(f"{PULLS}/1/rerun", headers=reviewer).status_code == 403


def test_when_github_is_down_people_get_nothing_that_needs_a_role(hosted, monkeypatch):
    monkeypatch.setattr(context, "ROLE_CACHE_TIME", timedelta())
    hosted.qualify(1)
    admin, page = hosted.session("admin"), f"/{REPO}/pull/1"
    assert "Rerun" in hosted.get(page, headers=admin).text
    hosted.github.down = True
    assert hosted.post(f"{PULLS}/1/rerun", headers=admin).status_code == 503
    shown = hosted.get(page, headers=admin)
    assert (shown.status_code, "Rerun" in shown.text) == (200, False)
    hosted.make_private()
    assert hosted.get(page, headers=admin).status_code == 404
    assert hosted.get(page, headers=hosted.bearer("viewer")).status_code == 200


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *((host, 200) for host in ("localhost:8000", "LOCALHOST", "[::1]:8000", "127.0.0.1")),
        *((host, 400) for host in ("rebound.test", "127.0.0.1.test", "localhost.test", "[", "")),
    ],
)
def test_without_sign_in_only_loopback_names_are_answered(site, host, status):
    for path in ("/", "/api/v1/repos", "/metrics"):
        assert site.get(path, headers={"Host": host}).status_code == status


def test_a_tunnel_reaches_webhooks_and_with_a_public_url_all_but_local_checks(site):
    id, tunnel = site.qualify(1, local=True), {"Host": "tunnel.test"}
    assert site.get("/healthz", headers=tunnel).status_code == 200
    assert "X-Hub-Signature" in site.post("/webhooks/github", headers=tunnel).text
    assert site.get(f"/qualifications/{id}").status_code == 404
    site.context.settings.public_url = "https://Tunnel.test/"
    assert site.get("/", headers=tunnel).status_code == 200
    assert site.get("/", headers={"Host": "rebound.test"}).status_code == 400
    assert site.get(f"/qualifications/{id}").status_code == 404
    site.get(operator_link(site.context, site.url))
    assert site.get(f"/qualifications/{id}").status_code == 200


def test_the_audit_log_says_who_did_what(hosted):
    hosted.qualify(1)
    hosted.pull(2)
    maintainer, ci = hosted.session("maintainer"), hosted.bearer("reviewer", REPO, "ci")
    operator = hosted.bearer("admin", name=REPO)
    hosted.post(f"{PULLS}/1/rerun", json={"gates": ["corpus"]}, headers=ci)
    assert (
        hosted.post(f"{PULLS}/1/run-approvals", json={"head": sha(2)}, headers=ci).status_code
        == 400
    )
    hosted.post(f"{PULLS}/1/run-approvals", json={"head": sha(1)}, headers=maintainer)
    edge = {"pull": 2, "action": "add", "reason": "uses it"}
    hosted.post(f"{PULLS}/1/edges", json=edge, headers=maintainer)

    def entries(path, headers, **query):
        items = hosted.get(path, params=query, headers=headers).json()["items"]
        return [(e["by"], e["action"], e["subject"], e["detail"]) for e in items]

    assert entries(f"/api/v1/repos/{REPO}/audit", maintainer) == [
        ("maintainer", "add_edge", f"{REPO}#1", f"{REPO}#2: uses it"),
        ("maintainer", "approve_run", f"{REPO}#1", sha(1)),
        ("token:ci", "rerun", f"{REPO}#1", "corpus"),
        ("operator", "create_token", "ci", "reviewer"),
    ]
    assert entries("/api/v1/audit", operator, per_page=5, page=2) == [
        ("maintainer", "sign_in", "maintainer", "GitHub")
    ]


def test_ranges_are_audited(project):
    project.start()
    project.pull(1, {"README": "Widgets"})
    desk, base = Desk(project), project.head("main")
    with desk.context as context:
        desk.announce(1)
        desk.stack(1)
        edits.state_range(context, REPO, 1, base, "ada")
        edits.withdraw_range(context, REPO, 1, "grace")
        found = monitoring.list_audit_entries(context, REPO, Window(per_page=2)).items
    assert [(e.by, e.action, e.detail) for e in found] == [
        ("grace", "withdraw_range", ""),
        ("ada", "state_range", base),
    ]


def test_tokens_and_the_audit_log_on_the_command_line(project):
    project.start()
    run = project.run
    assert "It is private" in run("repo", "add", REPO, "--url", project.path, "--private").stderr
    create = ("token", "create", "ci", "--role", "viewer", "--scope")
    assert "acme/none is not registered" in run(*create, "acme/none").stderr
    token = run(*create, REPO.upper()).stdout.strip()
    assert re.search(rf"ci +viewer +{REPO}", run("token", "list").stdout)
    assert not any(token.encode() in path.read_bytes() for path in project.home.glob("*.db*"))
    assert "Did you mean ci?" in run("token", "revoke", "cii").stderr
    assert run("token", "revoke", "ci").returncode == 0
    assert "There are no tokens." in run("token", "list").stderr
    assert re.search("operator +revoke_token +ci", run("audit").stdout)
    entries = json.loads(run("audit", REPO, "--json").stdout)["items"]
    assert [entry["action"] for entry in entries[:2]] == ["revoke_token", "create_token"]


@pytest.mark.parametrize(
    ("env", "said"),
    [
        ({}, "loopback only. To listen on '127.1', set STACKQUAL_GITHUB_CLIENT_ID"),
        ({"STACKQUAL_GITHUB_CLIENT_ID": "id"}, "also needs STACKQUAL_GITHUB_CLIENT_SECRET"),
        ({"STACKQUAL_PUBLIC_URL": "tunnel.test"}, "write it as https://"),
    ],
)
def test_serve_refuses_to_be_exposed_by_mistake(project, env, said):
    project.env |= env
    # Not known as loopback, though it is: a broken guard would still expose nothing.
    done = project.run("serve", "--host", "127.1", "--port", 0)
    assert (done.returncode, said in done.stderr) == (2, True), done.stderr


def test_serve_says_how_it_runs_and_its_link_signs_the_operator_in_once(project):
    project.start()
    project.env["STACKQUAL_SANDBOX"] = "off"
    with Service(project) as service:
        link = wait_for(lambda: re.search(r"(\S+code=\S+)\n", service.log.read_text()))[1]
        for words in ("no credentials", "webhooks alone", "not sandboxed"):
            assert words in service.log.read_text()
        assert service.http.get("/api/v1/audit").status_code == 401
        assert [service.http.get(link).status_code for _ in range(2)] == [303, 403]
        assert service.http.get("/api/v1/audit").status_code == 200
