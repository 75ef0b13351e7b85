import re

import pytest

from stackqual.admin.access import operator_link
from stackqual.core.reasons import Reason
from stackqual.core.reports import GateReport, Judgement
from stackqual.core.reviews import Waiver
from stackqual.db.tables import PullRow
from stackqual.qualifications import logs
from tests.web.site import PULLS, REPO, doubt, item, judgement, sha, text

MARKUP = "<img src=x onerror=alert(1)>\"'"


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
def test_the_headline_covers_the_whole_stack(site, own, below, sentence):
    site.qualify(1, judgement(below))
    site.qualify(2, judgement(own), on=[1])
    page = site.get(f"/{REPO}/pull/2")
    assert sentence in text(page)
    assert sentence in text(site.get("/"))
    assert ('data-refresh="2"' in page.text) == (None in (own, below))


def test_a_pass_is_ready_only_while_it_is_current(site):
    first = site.qualify(1)
    assert "Ready to merge" in text(site.get(f"/{REPO}/pull/1"))
    site.qualify(1, draft=True)
    site.register(base="moved")
    assert "it is a draft and main has moved since it was qualified." in text(
        site.get(f"/{REPO}/pull/1")
    )
    assert "Superseded: this qualification passed" in text(site.get(f"/qualifications/{first}"))
    assert "superseded qualification" in text(site.get(f"/qualifications/{first}/gates/corpus"))
    site.pull(1, state="merged")
    assert "Merged:" in text(site.get(f"/{REPO}/pull/1"))


def test_the_headline_counts_what_is_not_ok(site):
    site.qualify(1, judgement("inconclusive", same=2645, still_failing=40, unknown=1500))
    assert "4,185 item results: 1,500 unknown, 40 still failing." in text(
        site.get(f"/{REPO}/pull/1")
    )


def test_a_page_names_the_blockers_besides_its_verdict(site):
    site.qualify(1)
    site.qualify(2, judgement("fail"), on=[1])
    assert "Also blocking the merge: #1 must merge first." in text(site.get(f"/{REPO}/pull/2"))
    assert "Also blocking" not in text(site.get(f"/{REPO}/pull/1"))


def test_a_pass_does_not_hide_an_optional_gate_that_failed(site):
    optional = GateReport(name="lint", kind="command", outcome="fail", required=False, summary="")
    passed = judgement()
    site.qualify(1, passed.model_copy(update={"gates": (*passed.gates, optional)}))
    assert "it passes on the current main, though lint did not pass." in text(site.get("/"))


def test_out_of_scope(site):
    site.qualify(1, Judgement(state="out_of_scope"))
    assert "Out of scope" in text(site.get(f"/{REPO}/pull/1"))


def test_local_checks_are_kept_apart_from_the_services_verdicts(site):
    site.qualify(1, judgement("fail"))
    checked = site.qualify(1, local=True)
    branch = site.qualify(None, local=True, title="", head_branch="fix/50%#2")
    site.pull(9, local=True, title="Never checked")
    site.get(operator_link(site.context, site.url))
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
        f"/{REPO}/pull/1/stack",
        f"/?q={MARKUP}&author={MARKUP}",
        f"{pull}/gates/corpus",
        f"{pull}/logs/{log}?of={MARKUP}",
        f"/?repo={MARKUP}",
    ):
        page = site.get(path).text
        assert "&lt;img src=x" in page
        assert not re.search("<img src=x|[\x00\x1b\u202e]", page)


def test_a_gates_pages_keep_their_filter(site):
    items = [item("bad"), *(item(f"new{n}", "changed") for n in range(60))]
    id = site.qualify(1, judgement("fail", items, regressed=1, changed=5000))
    address = f"/qualifications/{id}/gates/corpus"
    assert 'href="?transition=changed&amp;page=2' in site.get(f"{address}?transition=changed").text
    last = text(site.get(f"{address}?transition=changed&page=2"))
    assert re.findall(r"new(\d+)", last.partition("Export as CSV")[2]) == [
        str(n) for n in range(50, 60)
    ]
    assert "The first 60 of 5,000 changed items are listed." in last


def test_a_long_log_opens_at_its_end_and_its_parts_lose_nothing(site):
    content = "".join(f"line {n} é\n" for n in range(40_000)) + "x" * 300_000 + "\nthe end\n"
    digest = site.context.blobs.put(content.encode())
    id = site.qualify(1, judgement("fail", [item("a", log=digest)], regressed=1))
    page = text(site.get(f"/qualifications/{id}/logs/{digest}"))
    assert "the end" in page
    assert len(page) < 2 * logs.PART_BYTES
    numbers = range(1, logs.read_part(site.context, id, digest, None).pages + 1)
    assert "".join(logs.read_part(site.context, id, digest, n).text for n in numbers) == content


def test_a_missing_page_says_what_is_missing(site):
    site.register()
    response = site.get(f"/{REPO}/pull/12")
    assert response.status_code == 404
    assert response.headers["Content-Type"].startswith("text/html")
    assert "has no pull 12" in response.text


def test_an_items_stored_files_can_be_downloaded(site):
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
    # These need a mirror, or an operator.
    elsewhere = {"/openapi.json", "/-/workers", *(f"/qualifications/{n}/diff" for n in (old, new))}
    for path in ("/", *(f"/qualifications/{to}" for to in (old, new, f"{old}/gates/corpus"))):
        page = site.get(path)
        assert "Merge group" in text(page)
        for link in set(re.findall(r'<a [^>]*href="(/[^"]*)"', page.text)) - elsewhere:
            assert site.get(link).status_code == 200, (path, link)


def test_the_headline_says_whose_code_waits_for_approval(site):
    reason = Reason(code="approval_needed", message="", next_step="", pulls=[f"{REPO}#1"])
    waiting = Judgement(state="finished", verdict="inconclusive", reasons=[reason])
    site.qualify(1, waiting)
    site.qualify(2, waiting, on=[1])
    assert "yet: its code must be approved" in text(site.get(f"/{REPO}/pull/1"))
    assert "yet: the code of #1 must be approved" in text(site.get(f"/{REPO}/pull/2"))


def with_gates(judged, *gates, **more):
    reports = [
        GateReport(name=f"{kind}-gate", kind=kind, outcome=outcome, required=True, summary="")
        for kind, outcome in gates
    ]
    reports = [r.model_copy(update={"attested": r.kind == "external"}) for r in reports]
    return judged.model_copy(update={"gates": (*judged.gates, *reports), **more})


def test_the_headline_reports_approvals_findings_and_snapshots(site):
    site.qualify(1, approvals=2)
    site.qualify(2, doubt("finding_open", finding=4))
    site.qualify(3, doubt("finding_open", finding=1, repaired=True))
    site.qualify(4, doubt("reference_only", pulls=[f"{REPO}#4"]))
    site.qualify(5, doubt("reference_only", pulls=[f"{REPO}#4"]), on=[4])
    for number, said in enumerate(
        [
            "this change passes, but it needs 2 approvals. Next: A reviewer approves it.",
            "Cannot merge yet: 1 blocking finding is open. Next: The author",
            "awaits review. Next: A reviewer checks the repair.",
            "Not to be merged: it is a snapshot, kept as a reference.",
            "Cannot merge yet: it depends on the snapshot #4. Next: The author",
        ],
        1,
    ):
        assert said in text(site.get(f"/{REPO}/pull/{number}"))
    assert f'href="/{REPO}/pull/2/findings/4"' in site.get(f"/{REPO}/pull/2").text


def test_no_headline_leaves_out_a_waiver_or_an_own_policy(site):
    waiver = Waiver(id=1, gate="tests-gate", reason="The runner is down.", by="maintainer")
    own = Reason(code="own_policy", message="It adds a function.", next_step="")
    site.qualify(1, with_gates(judgement(), ("tests", "waived"), waivers=(waiver,), notes=(own,)))
    said = "on the current main; gate tests-gate is waived and it is judged by its own policy."
    assert said in text(site.get("/"))
    page = text(site.get(f"/{REPO}/pull/1"))
    assert said in page
    assert "The runner is down." in page
    assert "with a waiver for tests-gate" in page


def test_only_a_gate_that_passed_establishes_anything_and_only_of_its_kind(site):
    others = ("external", "pass"), ("numerical", "not_applicable"), ("tests", "waived")
    site.qualify(1, with_gates(judgement(), *others))
    page = text(site.get(f"/{REPO}/pull/1"))
    parts = re.search("by stackqual(.*)not measured(.*)Not established(.*)History", page).groups()
    assert [re.findall(r"(\w+)-gate", part) for part in parts] == [
        [],
        ["external"],
        ["numerical", "tests"],
    ]
    assert "No item has a worse result" in parts[0]
    assert "right numbers: a pass of corpus does not show that" in parts[2]
    assert "no gate for performance" in parts[2]
    site.qualify(2, with_gates(judgement(), ("numerical", "pass")))
    assert "right numbers" not in text(site.get(f"/{REPO}/pull/2"))


def test_a_source_gates_reason_leads_to_each_line_even_with_a_space_in_its_path(site):
    lines = [item("src/a b.c:5"), item("src/other.c:9")]
    judged = judgement("fail", lines, regressed=2)
    source = {
        "gates": (judged.gates[0].model_copy(update={"kind": "source"}),),
        "reasons": (judged.reasons[0].model_copy(update={"files": ("src/a b.c",)}),),
    }
    changes = [{"path": path, "status": "added"} for path in ("src/a b.c", "src/other.c")]
    id = site.qualify(1, judged.model_copy(update=source), stack={"changes": changes})
    leads = re.findall(r'class="lead" href="([^"]+)"', site.get(f"/{REPO}/pull/1").text)
    assert leads == [f"/{REPO}/pull/1/diff?file=src%2Fa+b.c&amp;line=5&amp;candidate={id}#here"]


def test_a_reason_leads_straight_to_its_line_and_its_item(site):
    failing = item("m32/a b", message="/build/src/a.c:12: error, from /usr/include/b.h:3")
    changes = [{"path": "src/a.c", "status": "modified"}]
    id = site.qualify(1, judgement("fail", [failing], regressed=1), stack={"changes": changes})
    page = site.get(f"/{REPO}/pull/1").text
    assert re.findall(r'class="lead" href="([^"]+)"', page) == [
        f"/{REPO}/pull/1/diff?file=src%2Fa.c&amp;line=12&amp;candidate={id}#here",
        f"/qualifications/{id}/gates/corpus/item?path=m32%2Fa+b",
    ]
    assert f"git fetch {site.url}/{REPO}.git {sha('candidate')}" in page
    site.qualify(1, head="repaired")
    assert f"/qualifications/{id}/diff?file=src%2Fa.c" in site.get(f"/qualifications/{id}").text
    assert f"/{REPO}/pull/1/diff?since=1&amp;to=2" in site.get(f"/{REPO}/pull/1").text


def test_the_description_shows_as_markdown_without_html_and_only_for_the_present_head(site):
    id = site.qualify(1, body="It is **faster**. <script>alert(1)</script>")
    page = site.get(f"/{REPO}/pull/1").text
    assert "It is <strong>faster</strong>. &lt;script&gt;" in page
    site.qualify(1, head="later", body="Now it is smaller.")
    assert "smaller" not in site.get(f"/qualifications/{id}").text


def test_without_javascript_a_running_page_says_so_and_never_reloads_itself(site):
    id = site.qualify(1, judgement(None))
    for address in (f"/{REPO}/pull/1", f"/qualifications/{id}/gates/corpus"):
        page = site.get(address).text
        assert ("reload the page to follow it" in page, "http-equiv" in page) == (True, False)
