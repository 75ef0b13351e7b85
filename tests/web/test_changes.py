"""What changed in a corpus, on the pages of a gate, a pull and a stack, and in the API."""

import html
import re
import time

import pytest

from stackqual.core.changes import Bin, FunctionChange, Metric, Unread
from stackqual.db.tables import ReadRevisionRow
from stackqual.reviews.findings import get_finding
from stackqual.web.pages.text import prose, share_of
from tests.web.site import PULLS, REPO, item, judgement, pattern, sha, text

COMMON, RARE = pattern("Gains push", 300), pattern("setbe → setle", rare=True)
HOSTILE = '<img src=x onerror="alert(1)">'


def metric(name="vgpr_spills", baseline=0, candidate=86, **fields):
    worst = FunctionChange(item="7.s", function="f7", baseline=0, candidate=58)
    labels = ("-2% or less", "-2% to 0", "0 to +2%", "over +2%")
    bins = [Bin(label=label, count=n // 2, hurt=n > 1) for n, label in enumerate(labels)]
    given = {"helped": 0, "hurt": 2, "hurt_by": 86, "functions": 300, "affected_candidate": 86}
    given |= {"worst": [worst], "distribution": bins}
    return Metric(name=name, baseline=baseline, candidate=candidate, **given | fields)


def gate_page(id):
    return f"/qualifications/{id}/gates/corpus"


def link(response, words):
    """The address of the first link that has these words."""
    found = re.findall(r'<a [^>]*?href="([^"]*)"[^>]*>(.*?)</a>', response.text, re.S)
    return next(html.unescape(to) for to, label in found if words in re.sub("<.*?>", "", label))


def push(site, head, *patterns):
    return site.qualify(1, site.changed(patterns) if patterns else judgement(), head=head)


def news(site, id, headers=None, **params):
    (gate,) = site.get(
        f"/api/v1/qualifications/{id}/changes", headers=headers, params=params
    ).json()["gates"]
    return gate["since_revision"], [one["title"] for one in gate["patterns"] if one["new"]]


def read(site, id, headers, rows):
    """Opens the gate's page, and waits for the record that is written after the response."""
    page, deadline = site.get(gate_page(id), headers=headers), time.monotonic() + 20
    while True:
        with site.context.database.read() as session:
            if session.query(ReadRevisionRow).count() == rows:
                return page
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_the_gate_page_accounts_for_every_change(site):
    more = [pattern(f"Common {n}", 2) for n in range(70)]
    fields = {
        "metrics": [metric(limit="5%")],
        "steady": {"lds": 4096},
        "explained": 299,
        "noisy": 3,
        "unread": 1,
        "unread_items": [Unread(item="9.s", why="the output is too large")],
    }
    page = site.get(gate_page(site.qualify(1, site.changed([COMMON, *more, RARE], **fields))))
    for words in (
        "300 outputs changed",
        "99% explained by the first 20 of 72 patterns",
        "3 noisy",
        "The output is too large 9.s",
        "vgpr_spills limit 5% 0 → 86",
        "Total over the 2 affected 0 → 86",
        "2 hurt, by 86 in all",
        "Steady: lds 4,096",
    ):
        assert words in text(page)
    assert f'id="pattern-{RARE.id}" open' in page.text
    assert f'id="pattern-{COMMON.id}">' in page.text
    assert re.search('class="added focus">.*<mark>setle</mark>', page.text)
    assert "0 to +2%: 1 hurt" in page.text
    assert link(page, "f7").endswith("/item?path=7.s&function=f7#outputs")
    assert "tag new" not in page.text

    patterns = site.get(link(page, "All 71 common patterns"))
    assert "Common 69" not in text(patterns)
    assert "Common 69" in text(site.get(patterns.url.path + link(patterns, "Next")))
    functions = site.get(link(page, "List all 300"))
    last = site.get(functions.url.path + link(functions, "Last"))
    assert link(last, "f299").endswith("/item?path=299.s&function=f299#outputs")
    assert "f0 in 0.s" in text(site.get(link(page, "300 functions changed")))
    assert site.get(f"{gate_page(1)}/patterns/absent").status_code == 404


def test_failures_come_before_the_changes(site):
    failed = judgement("fail", [item("bad.s", message="it broke")], regressed=1, changed=300)
    page = site.get(gate_page(site.qualify(1, site.changed([COMMON], failed)))).text
    assert page.index('id="items"') < page.index('id="changes"') < page.index('id="list"')


def test_the_api_serves_the_changes_of_a_pull_and_a_patterns_functions(site):
    id = site.qualify(1, site.changed([COMMON, RARE], metrics=[metric()]))
    found = site.get(f"{PULLS}/1/changes").json()
    assert found == site.get(f"/api/v1/qualifications/{id}/changes?gate=corpus").json()
    (gate,) = found["gates"]
    assert (gate["name"], gate["changed"], gate["noisy"]) == ("corpus", 300, 0)
    assert gate["items"][251] == {"item": "251.s", "cell": {}}
    assert gate["metrics"][0]["worst"][0]["candidate"] == 58
    assert "corpus" in site.get(f"{PULLS}/1/changes?gate=corpse").json()["error"]["message"]
    query = {"pattern": COMMON.id, "page": 2, "per_page": 200}
    functions = site.get(f"/api/v1{gate_page(id)}/functions", params=query).json()
    assert (functions["total"], functions["items"][0]["function"]) == (300, "f200")


def test_a_pattern_is_new_if_an_earlier_revision_lacks_one_of_its_edits(site):
    first = push(site, "a", pattern("a; b", 9, ["a", "b"]), pattern("c", 9))
    assert news(site, first) == (None, ["a; b", "c"])
    site.qualify(1, judgement(None), head="never finished")
    third = push(
        site, "c", pattern("a", 9), pattern("b; c", 9, ["b", "c"]), pattern("c; d", 9, ["c", "d"])
    )
    assert news(site, third) == (1, ["c; d"])
    assert news(site, push(site, "c", pattern("a", 9), pattern("d", 9))) == (1, ["d"])
    push(site, "no output changed")
    last = push(site, "e", pattern("a", 9))
    assert news(site, last) == (4, ["a"])
    assert news(site, last, since="1") == news(site, last, since=sha("a")[:8]) == (1, [])
    for since in ("2", "9"):
        assert site.get(f"{PULLS}/1/changes?since={since}").status_code == 404


def test_new_refers_to_the_revision_that_this_reviewer_last_read(site):
    reader = site.session(None)
    read(site, push(site, "a", COMMON), reader, 1)
    push(site, "b", COMMON, RARE)
    last = push(site, "c", COMMON, RARE)
    for _ in range(2):
        page = read(site, last, reader, 2)
        assert "1 new pattern since revision 1, which you last read" in text(page)
        assert page.text.count("tag new") == 1
    assert RARE.title in text(site.get(link(page, "1 new pattern"), headers=reader))
    assert "1 new pattern since revision 1" in text(site.get(f"/{REPO}/pull/1", headers=reader))
    assert news(site, last, reader) == (1, [RARE.title])
    assert news(site, last) == news(site, last, site.bearer("reviewer")) == (2, [])
    assert "No new pattern since revision 2" in text(
        site.get(f"{gate_page(last)}?since=2", headers=reader)
    )


def test_a_reviewer_raises_a_finding_from_a_pattern(site):
    example = {"item": "0.s", "function": "f0", "diff": f"@@ -1 +1 @@\n ```\n+{HOSTILE}\n"}
    odd = pattern(f"`{HOSTILE}", rare=True, example=example)
    id, reviewer = push(site, "a", COMMON, odd), site.session(None)
    push(site, "b", COMMON)
    assert "Raise a finding" not in text(site.get(gate_page(id)))
    form = site.get(
        link(site.get(gate_page(id), headers=reviewer), "Raise a finding"), headers=reviewer
    )
    assert f"corpus: {odd.title}" in html.unescape(form.text)
    assert f'value="{sha("a")}" selected' in form.text

    about = {"qualification": id, "gate": "corpus", "id": odd.id}
    asked = {"severity": "P2", "title": "Wrong", "body": "Why?", "pattern": about}
    assert site.post(f"{PULLS}/1/findings", json=asked, headers=reviewer).status_code == 201
    raised = get_finding(site.context, REPO, 1, 1)
    assert raised.head == sha("a")
    assert raised.body.removeprefix("Why?\n\n") in html.unescape(form.text)
    assert f'href="{site.url}{gate_page(id)}/patterns/{odd.id}"' in prose(raised.body)
    assert "<img" not in prose(raised.body)
    site.qualify(2)
    assert site.post(f"{PULLS}/2/findings", json=asked, headers=reviewer).status_code == 404


def test_the_pull_page_says_what_changed_even_if_the_report_is_lost(site):
    push(site, "a", COMMON)
    judged = site.changed([COMMON, RARE], metrics=[metric()])
    id = site.qualify(1, judged)
    site.context.blobs.path(judged.gates[0].changes.report).unlink()
    page = site.get(f"/{REPO}/pull/1")
    assert "Gains push · 300 functions in 300 items" in text(page)
    assert "vgpr_spills 0 → 86 · 2 hurt" in text(page)
    assert link(page, RARE.title) == f"{gate_page(id)}/patterns/{RARE.id}"


def test_the_stack_page_shows_which_layer_brought_each_cost(site):
    falls = metric("occupancy", 16, 12, less_is_worse=True)
    site.qualify(1, site.changed([COMMON], metrics=[metric(candidate=5), falls]))
    second = site.qualify(2, site.changed([COMMON, RARE], metrics=[metric()]), on=[1])
    site.qualify(3, site.changed([COMMON], metrics=[metric(candidate=999)]), on=[1, 2])
    site.qualify(4, judgement(None), on=[1, 2])
    site.pull(3, head="pushed")
    table = site.get(f"/{REPO}/pull/2/stack").text.partition("What each layer changed")[2]
    one, two, three, four = table.split('<th scope="row">')[1:]
    costliest = [re.findall(r'#metric-(\w+)" class="most"', row) for row in (one, two, three)]
    assert costliest == [["occupancy"], ["vgpr_spills"], []]
    assert f"{gate_page(second)}/patterns/{RARE.id}" in two
    assert "Outdated" in three
    assert "running" in four
    members = site.get(f"{PULLS}/2/stack").json()["members"]
    assert members[1]["gates"][0]["changes"]["metrics"][0]["candidate"] == 86


def test_names_from_outputs_stay_text(site):
    place = {"item": HOSTILE, "cell": {"cpu": HOSTILE}, "function": HOSTILE + "\u202e"}
    odd = pattern(HOSTILE, rare=True, example=place | {"diff": f"-a\n+{HOSTILE}\n"})
    worst = [FunctionChange(**place, baseline=0, candidate=1)]
    fields = {"metrics": [metric(HOSTILE, worst=worst)], "steady": {HOSTILE: 1}, "unread": 1}
    unread = [Unread(item=HOSTILE, why=HOSTILE)]
    gate = gate_page(site.qualify(1, site.changed([COMMON, odd], unread_items=unread, **fields)))
    pull = f"/{REPO}/pull/1"
    for address in (gate, f"{gate}/patterns", f"{gate}/patterns/{odd.id}", pull, f"{pull}/stack"):
        page = site.get(address)
        assert HOSTILE in text(page)
        assert not re.search('<img src=x|title="[^"]*onerror="|\u202e', page.text)


@pytest.mark.parametrize(
    ("part", "whole", "share"),
    [(0, 0, "0%"), (1, 5000, "<1%"), (4999, 5000, "99%"), (5000, 5000, "100%")],
)
def test_a_share_is_not_rounded_to_nothing_or_to_all(part, whole, share):
    assert share_of(part, whole) == share
