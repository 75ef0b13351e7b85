import pytest

from stackqual.admin.repositories import register
from stackqual.core.facts import Rerun
from stackqual.db.lookup import find_pull, find_repository
from tests.support.repos import Repo
from tests.web.site import PULLS, REPO, item, judgement, sha


@pytest.fixture
def origin(tmp_path):
    repo = Repo(tmp_path / "origin")
    repo.commit({"README": "Widgets"})
    return str(repo.path)


def test_registering_a_repository(site, origin):
    response = site.post(
        "/api/v1/repos", json={"name": REPO, "url": origin}, headers=site.bearer("admin")
    )
    expected = {"name": REPO, "url": origin, "default_branch": "main", "local": False}
    expected["private"] = False
    assert (response.status_code, response.json()) == (201, expected)
    assert site.get("/api/v1/repos").json()["items"] == [expected]


def test_registering_again_keeps_the_operators_policy(site, origin, tmp_path):
    policy = tmp_path / "policy.toml"
    policy.write_text('[gates.unit]\nkind = "command"\nrun = "true"\n')
    register(site.context, REPO, origin, policy)
    response = site.post(
        "/api/v1/repos", json={"name": REPO, "url": origin}, headers=site.bearer("admin")
    )
    assert response.status_code == 201
    with site.context.database.read() as session:
        assert find_repository(session, REPO).policy_path == str(policy)


def test_a_urls_credentials_are_never_shown(site):
    site.register(url="https://bot:hun@ter2@git.invalid/widgets.git?token=hunter3")
    [repository] = site.get("/api/v1/repos").json()["items"]
    assert repository["url"] == "https://git.invalid/widgets.git"


def test_pulls_are_paged_and_filtered(site):
    site.qualify(1, judgement("fail"))
    site.qualify(2, on=[1])
    site.pull(3)
    site.pull(4, state="merged")
    first, second = (site.get(PULLS, params={"per_page": 2, "page": n}).json() for n in (1, 2))
    assert (first["total"], first["pages"]) == (3, 2)
    assert [pull["number"] for pull in first["items"] + second["items"]] == [3, 2, 1]
    unjudged, above = (pull["qualification"] for pull in first["items"])
    assert unjudged is None
    assert (above["verdict"], above["stack_verdict"], above["ready"]) == ("pass", "fail", False)
    assert site.get(PULLS, params={"state": "all"}).json()["total"] == 4


def test_an_earlier_pass_is_marked_superseded_and_is_not_ready(site):
    old = site.qualify(1)
    assert site.get(f"/api/v1/qualifications/{old}").json()["ready"]
    new = site.qualify(1, judgement("fail"), head="pushed")
    document = site.get(f"/api/v1/qualifications/{old}").json()
    assert (document["verdict"], document["superseded"], document["ready"]) == ("pass", True, False)
    entries = site.get(f"{PULLS}/1/qualifications").json()["items"]
    assert [(e["id"], e["revision"], e["head"], e["superseded"]) for e in entries] == [
        (new, 2, sha("pushed"), False),
        (old, 1, sha(1), True),
    ]
    assert entries[0]["verdicts"][0]["codes"] == ["gate_failed"]


@pytest.mark.parametrize(
    ("action", "body", "rerun"),
    [
        ("rerun", None, Rerun(everything=True)),
        ("rerun", {"gates": []}, Rerun(everything=True)),
        ("rerun", {"gates": ["corpus"]}, Rerun(gates=("corpus",))),
        ("requalify", None, Rerun()),
    ],
)
def test_a_reviewer_asks_for_another_qualification(site, action, body, rerun):
    site.qualify(1)
    response = site.post(f"{PULLS}/1/{action}", json=body, headers=site.bearer("reviewer"))
    assert (response.status_code, response.json()["state"]) == (202, "queued")
    with site.context.database.read() as session:
        assert find_pull(session, REPO, 1).rerun == rerun


def test_items_are_paged_and_filtered(site):
    items = [*(item(f"bad{n}") for n in range(3)), item("odd", "flaky")]
    id = site.qualify(1, judgement("fail", items, regressed=3, flaky=1))

    def paths(**query):
        page = site.get(f"/api/v1/qualifications/{id}/gates/corpus/items", params=query).json()
        return page["total"], [found["path"] for found in page["items"]]

    assert paths(per_page=2, page=2) == (4, ["bad2", "odd"])
    assert paths(transition="flaky") == (1, ["odd"])
    assert paths(transition="fixed") == (0, [])
    misspelt = site.get(f"/api/v1/qualifications/{id}/gates/corpsu/items")
    assert misspelt.status_code == 404
    assert "Did you mean corpus?" in misspelt.json()["error"]["message"]


@pytest.mark.parametrize(
    ("content", "kind"),
    [(b"<html><script>1</script>", "text/plain"), (b"\x7fELF\0", "application/octet-stream")],
)
def test_a_blob_is_never_a_page(site, content, kind):
    digest = site.context.blobs.put(content)
    id = site.qualify(1, judgement("fail", [item("a", log=digest)], regressed=1))
    response = site.get(f"/api/v1/qualifications/{id}/blobs/{digest}")
    assert response.content == content
    assert response.headers["Content-Type"].startswith(kind)
    assert response.headers["X-Content-Type-Options"] == "nosniff"


def test_health_and_metrics(site):
    site.qualify(1, judgement("fail"))
    site.qualify(2, judgement(None))
    site.qualify(3, local=True)
    assert site.get("/healthz").json() == {"status": "ok"}
    assert {
        "stackqual_open_pulls 2.0",
        'stackqual_qualifications{status="fail"} 1.0',
        'stackqual_qualifications{status="running"} 1.0',
        'stackqual_qualifications{status="pass"} 0.0',
    } <= set(site.get("/metrics").text.splitlines())
