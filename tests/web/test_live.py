"""A real service with its workers, read as a program and as a reviewer would."""

import pytest
from playwright.sync_api import expect

from tests.support.project import NAME, Project, tool
from tests.support.service import Service

MARKUP = "<img src=x onerror=alert(1)>"
ITEM = f"{MARKUP} & 100%.txt"
BREAKS_ITEM = f'if grep -q odd "$1"; then echo "error: {MARKUP}"; exit 1; fi'
HOLDS = 'echo "holding $1"; until [ -e "$MARKS/go" ]; do sleep 0.05; done'


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.start(**{f"corpus/{ITEM}": "odd\n"})
    return project


def test_the_api_leads_from_a_verdict_to_the_log_and_to_a_rerun(project):
    project.pull(1, {"tool": tool(BREAKS_ITEM)})
    with Service(project) as service:
        service.announce(1)
        head = project.pulls[1]["headRefOid"]
        asked = project.run("status", f"{service.url}/{NAME}/pull/1", "--wait", "--head", head)
        assert (asked.returncode, ITEM in asked.stdout) == (1, True), asked.stderr
        first, get = service.verdict(1), service.http.get
        [item] = get(f"/api/v1/qualifications/{first['id']}/gates/corpus/items").json()["items"]
        assert (item["path"], item["transition"]) == (ITEM, "regressed")
        log = get(f"/api/v1/qualifications/{first['id']}/blobs/{item['candidate'][0]['log']}")
        assert f"error: {MARKUP}" in log.text

        service.http.post(f"{service.pull_url(1)}/rerun", headers=service.token("reviewer"))
        assert service.verdict(1)["id"] != first["id"]
        history = get(f"{service.pull_url(1)}/qualifications").json()["items"]
        assert [(e["verdict"], e["superseded"]) for e in history] == [
            ("fail", False),
            ("fail", True),
        ]


def test_a_reviewer_on_a_phone_watches_a_pull_fail_and_reads_why(project, page):
    project.pull(1, {"README": "Widgets"})
    project.pull(2, {"tool": tool(f"{HOLDS}\n{BREAKS_ITEM}")}, "pr1", "pr1", title=MARKUP)
    complaints = []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)

    def check_page():
        expect(page.locator("main")).to_contain_text(MARKUP)
        expect(page.locator("main img")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") == 390

    with Service(project) as service:
        service.announce(1, 2)
        page.goto(service.url)
        expect(page.get_by_role("link", name=MARKUP)).to_be_visible(timeout=60_000)
        check_page()
        page.get_by_role("link", name=MARKUP).click()
        expect(page).to_have_url(f"{service.url}/{NAME}/pull/2")
        tail = page.get_by_role("group", name="End of the log of corpus")
        expect(tail).to_contain_text("holding {scratch}/input/", timeout=60_000)
        [worker] = service.http.get("/api/v1/workers").json()["items"]
        [job, *_] = service.http.get("/api/v1/jobs").json()["items"]
        assert (worker["state"], job["workers"]) == ("busy", [worker["name"]])
        check_page()
        page.get_by_text("Own change").click()

        (project.marks / "go").touch()
        verdict = page.get_by_role("region", name="Verdict")
        expect(verdict).to_contain_text("Cannot merge: gate corpus fails", timeout=60_000)
        expect(page.locator("#own-change")).to_have_attribute("open", "")
        expect(page.locator(".chain")).to_contain_text("the base branch of #2")
        check_page()

        verdict.get_by_role("link", name="Gate corpus").click()
        expect(page.locator("#list .path code")).to_have_text(ITEM)
        check_page()
        page.get_by_role("link", name="Log of the candidate").first.click()
        expect(page.get_by_role("searchbox", name="Search the whole log")).to_be_visible()
        expect(page.get_by_text(f"error: {MARKUP}", exact=True)).to_be_visible()
        check_page()
        assert complaints == []
        page.goto(service.url)

    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(page.get_by_text("stackqual is not answering")).to_be_visible()
