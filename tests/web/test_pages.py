import re

import pytest
from markupsafe import Markup

from stackqual.domain.reasons import Reason
from stackqual.domain.reports import GateReport, Judgement
from stackqual.services.views import logs, overview
from stackqual.store.tables import PullRow
from tests.web.site import PULLS, REPO, item, judgement

MARKUP = "<img src=x onerror=alert(1)>\"'"


def text(response):
    assert response.status_code == 200, response.text
    return Markup(response.text).striptags()


def test_an_empty_service_gives_the_next_step(site):
    assert "stackqual repo add OWNER/NAME" in text(site.get("/"))
    site.register()
    assert "/webhooks/github" in text(site.get("/"))


@pytest.mark.parametrize(
    ("own", "below", "sentence"),
    [
        ("fail", "pass", "Cannot merge: gate corpus fails with this change."),
        ("inconclusive", "pass", "Cannot merge yet: some results do not repeat."),
        (None, "pass", "No verdict yet: its gates are running."),
        ("pass", "pass", "Not ready yet: this change passes, but #1 must merge first."),
        ("pass", None, "Not ready yet: this change passes, but #1 must merge first."),
        ("pass", "fail", "Cannot merge: this change passes, but a prerequisite fails."),
        ("pass", "inconclusive", "this change passes, but a prerequisite is inconclusive."),
    ],
)
def test_the_headline_speaks_for_the_whole_stack(site, own, below, sentence):
    site.qualify(1, judgement(below))
    site.qualify(2, judgement(own), on=[1])
    page = site.get(f"/{REPO}/pull/2")
    assert sentence in text(page)
    assert sentence in text(site.get("/"))
    assert ('data-refresh="2"' in page.text) == (None in (own, below))


def test_a_pass_is_ready_only_while_it_holds(site):
    first = site.qualify(1)
    assert "Ready to merge" in text(site.get(f"/{REPO}/pull/1"))
    site.qualify(1, draft=True)
    site.register(base="moved")
    assert "it is a draft and main has moved since." in text(site.get(f"/{REPO}/pull/1"))
    assert "Superseded: this qualification passed" in text(site.get(f"/qualifications/{first}"))
    assert "superseded qualification" in text(site.get(f"/qualifications/{first}/gates/corpus"))
    site.pull(1, state="merged")
    assert "Merged:" in text(site.get(f"/{REPO}/pull/1"))


def test_the_headline_counts_what_is_not_ok(site):
    site.qualify(1, judgement("inconclusive", same=2645, still_failing=40, unknown=1500))
    assert "4,185 item results: 1,500 unknown, 40 still failing." in text(
        site.get(f"/{REPO}/pull/1")
    )


def test_a_pass_does_not_hide_an_optional_gate_that_failed(site):
    optional = GateReport(name="lint", kind="command", outcome="fail", required=False, summary="")
    passed = judgement()
    site.qualify(1, passed.model_copy(update={"gates": (*passed.gates, optional)}))
    assert "it passes on the present main, though lint did not pass." in text(site.get("/"))


def test_out_of_scope(site):
    site.qualify(1, Judgement(state="out_of_scope"))
    assert "Out of scope" in text(site.get(f"/{REPO}/pull/1"))


def test_local_checks_are_kept_apart_from_the_services_verdicts(site):
    site.qualify(1, judgement("fail"))
    checked = site.qualify(1, local=True)
    branch = site.qualify(None, local=True, title="", head_branch="fix/50%#2")
    site.pull(9, local=True, title="Never checked")
    assert "Cannot merge" in text(site.get(f"/{REPO}/pull/1"))
    front = site.get("/").text
    assert f'href="/qualifications/{checked}"' in front
    assert "Never checked" not in front
    assert "fix/50%#2" in text(site.get(f"/qualifications/{branch}"))
    site.pull(None, local=True, head="amended", head_branch="fix/50%#2")
    assert "Superseded" in text(site.get(f"/qualifications/{branch}"))


def test_users_text_stays_text_on_every_page(site):
    log = site.context.blobs.put(f"$ {MARKUP}\n\x1b[31merror\x1b[0m\0\n{MARKUP}".encode())
    bad = item(MARKUP, message=MARKUP, log=log, detail={"problems": {"elf": [MARKUP]}})
    names = dict.fromkeys(("title", "author", "head_branch", "base_branch"), f"{MARKUP}\u202e")
    id = site.qualify(1, judgement("fail", [bad], regressed=1), **names)
    pull = f"/qualifications/{id}"
    for path in (
        "/",
        pull,
        f"{pull}/gates/corpus",
        f"{pull}/logs/{log}?of={MARKUP}",
        f"/?repo={MARKUP}",
    ):
        page = site.get(path).text
        assert "&lt;img src=x" in page
        assert not re.search("<img src=x|[\x00\x1b\u202e]", page)


def test_the_overview_is_paged_without_splitting_a_stack(site, monkeypatch):
    monkeypatch.setattr(overview, "PULLS_PER_PAGE", 2)
    for number, on in {1: [], 2: [], 3: [2], 4: [2, 3], 5: []}.items():
        site.qualify(number, on=on)
    pages = [re.findall(r"Pull (\d)", text(site.get(f"/?page={page}"))) for page in (1, 2)]
    assert pages == [["5", "2", "3", "4"], ["1"]]
    assert site.get("/?page=3").status_code == 404


def test_a_gates_pages_keep_their_filter(site):
    items = [item("bad"), *(item(f"new{n}", "changed") for n in range(60))]
    id = site.qualify(1, judgement("fail", items, regressed=1, changed=5000))
    address = f"/qualifications/{id}/gates/corpus"
    assert 'href="?transition=changed&amp;page=2"' in site.get(f"{address}?transition=changed").text
    last = text(site.get(f"{address}?transition=changed&page=2"))
    assert re.findall(r"new(\d+)", last) == [str(n) for n in range(50, 60)]
    assert "The first 60 of 5,000 changed items are listed." in last


def test_a_long_log_opens_at_its_end_and_its_parts_lose_nothing(site):
    content = "".join(f"line {n} é\n" for n in range(40_000)) + "x" * 300_000 + "\nthe end\n"
    digest = site.context.blobs.put(content.encode())
    id = site.qualify(1, judgement("fail", [item("a", log=digest)], regressed=1))
    page = text(site.get(f"/qualifications/{id}/logs/{digest}"))
    assert "the end" in page
    assert len(page) < 2 * logs.PART
    numbers = range(1, logs.part(site.context, id, digest, None).pages + 1)
    assert "".join(logs.part(site.context, id, digest, n).text for n in numbers) == content


def test_a_missing_page_says_what_is_missing(site):
    site.register()
    response = site.get(f"/{REPO}/pull/12")
    assert response.status_code == 404
    assert response.headers["Content-Type"].startswith("text/html")
    assert "has no pull 12" in response.text


def test_an_items_kept_files_can_be_downloaded(site):
    kept = item("a", blobs={"output": site.context.blobs.put(b"kept")}, detail={"violations": []})
    id = site.qualify(1, judgement("fail", [kept], regressed=1))
    page = site.get(f"/qualifications/{id}/gates/corpus").text
    assert site.get(re.search(r'href="([^"]+)" download', page)[1]).text == "kept"


def test_a_merge_group_is_called_one_and_every_link_leads_somewhere(site):
    group = {"title": "Merge group for main", "head_branch": "gh-readonly-queue/main/pr-7-abc"}
    old = site.qualify(None, **group)
    new = site.qualify(None, judgement("fail"), head="again", **group)
    waiting = site.pull(None, **group | {"head_branch": "gh-readonly-queue/main/pr-8-def"})
    with site.context.database.write() as session:
        session.get_one(PullRow, waiting.id).stale = 1
    assert "0 open pulls and 2 merge groups" in text(site.get("/"))
    assert [pull["merge_group"] for pull in site.get(PULLS).json()["items"]] == [True, True]
    for path in ("/", *(f"/qualifications/{to}" for to in (old, new, f"{old}/gates/corpus"))):
        page = site.get(path)
        assert "Merge group" in text(page)
        for link in set(re.findall(r'<a [^>]*href="([^"]*)"', page.text)) - {"/openapi.json"}:
            assert site.get(link).status_code == 200, (path, link)


def test_the_headline_says_whose_code_waits_for_approval(site):
    reason = Reason(code="approval_needed", message="", next_step="", pulls=[f"{REPO}#1"])
    waiting = Judgement(state="finished", verdict="inconclusive", reasons=[reason])
    site.qualify(1, waiting)
    site.qualify(2, waiting, on=[1])
    assert "yet: its code must be approved" in text(site.get(f"/{REPO}/pull/1"))
    assert "yet: the code of #1 must be approved" in text(site.get(f"/{REPO}/pull/2"))
