"""The gate, item and log pages, and their API, over stored judgements."""

import csv
import html
import io
import random
import re

import pytest
from markupsafe import Markup

from stackqual.core.reports import CellReport, GateReport, ItemCounts
from stackqual.core.reviews import Waiver
from stackqual.core.stack import Change
from stackqual.db.tables import QualificationRow
from stackqual.gates import failing
from stackqual.gates.registry import KINDS
from stackqual.qualifications import logs
from tests.web.site import REPO, item, judgement

MARKUP = "<img src=x onerror=alert(1)>\"'"


def text(response):
    assert response.status_code == 200, response.url
    return Markup(response.text).striptags()


def hrefs(response):
    return [html.unescape(link) for link in re.findall(r'<a [^>]*href="([^"]*)"', response.text)]


def changed(record, **fields):
    return record.model_copy(update=fields)


def gate_of(site, items, *, waivers=(), report=None, **counts):
    judged = judgement("fail", items, **counts or {"regressed": len(items)})
    gates = (changed(judged.gates[0], **report or {}),)
    id = site.qualify(1, changed(judged, gates=gates, waivers=waivers))
    return id, f"/qualifications/{id}/gates/corpus"


def test_only_what_is_ok_is_called_so():
    counts = ItemCounts(total=2685, same=2600, changed=40, fixed=5, still_failing=40)
    assert failing.describe_item_counts(counts) == "2,645 ok, 40 still failing, 0 unknown of 2,685"
    assert (
        failing.describe_item_counts(ItemCounts(total=3, same=1, flaky=2))
        == "1 ok, 2 flaky, 0 unknown of 3"
    )
    ended = {"tests": 10, "passed": 4, "failed": 1, "skipped": 2, "unsupported": 3}
    suite = GateReport(
        name="unit",
        kind="tests",
        outcome="pass",
        required=True,
        summary="",
        counts=ItemCounts(total=10, same=9, still_failing=1),
        detail=ended | dict.fromkeys(("retried", "expected_failures", "unclear"), 0),
    )
    assert KINDS["tests"].coverage(suite) == (
        "4 ok, 1 failed, 3 unsupported, 2 skipped of 10; "
        "against the baseline, 1 still failing, 0 unknown"
    )


def test_filters_groups_pages_and_csv_agree(site):
    pick = random.Random(6).choice
    cells = [{"opt": o, "bank": b, "x": x} for o in ("", "-O2") for b in "aA" for x in "01"]
    items = [
        changed(
            item(f"{pick(['Über', 'a%b', 'a_b', 'axb'])}/{n}", pick(["regressed", "flaky"])),
            cell=pick(cells),
            signature=pick(["one", "two"]),
        )
        for n in range(600)
    ]
    matrix = tuple(CellReport(cell=c, counts=ItemCounts(total=1, regressed=1)) for c in cells)
    _, gate = gate_of(site, items, report={"cells": matrix})
    api = f"/api/v1{gate}"
    keys = {g["signature"]: g["key"] for g in site.get(f"{api}/groups").json()["items"]}
    for query, fits in [
        ({}, lambda i: True),
        ({"q": "ÜBER"}, lambda i: "Über" in i.path),
        ({"q": "a_b", "cell.opt": ""}, lambda i: "a_b" in i.path and not i.cell["opt"]),
        ({"q": "%", "cell.bank": "A"}, lambda i: "%" in i.path and i.cell["bank"] == "A"),
        (
            {"transition": "flaky", "signature": keys["two"]},
            lambda i: (i.transition, i.signature) == ("flaky", "two"),
        ),
    ]:
        wanted = [i.path for i in items if fits(i)]
        rows = csv.DictReader(io.StringIO(site.get(f"{api}/items.csv", params=query).text))
        assert [row["path"] for row in rows] == wanted != []
        second = site.get(f"{api}/items", params=query | {"page": 2, "per_page": 7}).json()
        assert ([i["path"] for i in second["items"]], second["total"]) == (
            wanted[7:14],
            len(wanted),
        )
        groups = site.get(f"{api}/groups", params=query).json()["items"]
        assert sum(group["count"] for group in groups) == len(wanted)

    page = site.get(gate)
    in_cell = [link for link in hrefs(page) if link.count("cell.") == 3 and "/item?" not in link]
    for link, cell in zip(in_cell, cells, strict=True):
        total = sum(i.cell == cell for i in items)
        assert f"Items{total} that match the filter" in text(site.get(link))
    for path in (gate, f"{api}/items.csv"):
        refused = site.get(path, params={"cell.bnak": "a"})
        assert (refused.status_code, "Did you mean bank?" in refused.text) == (400, True)


def test_the_export_and_the_pages_keep_text_as_text(site):
    names = ["=1+1", " @SUM(A1)", "-2", "\t+3", "a;=4\r\n=5", "\x1b[31mred\0", MARKUP]
    log = site.context.blobs.put(f"error: {MARKUP}\x1b]0;title\x07\0\n".encode())
    _, gate = gate_of(site, [item(name, message=name, log=log) for name in names])
    exported = site.get(f"/api/v1{gate}/items.csv").text
    assert len(exported.splitlines()) == 1 + len(names)
    safe = ["'=1+1", "' @SUM(A1)", "'-2", "'\t+3", r"a;=4\r\n=5", r"\x1b[31mred\x00", MARKUP]
    rows = list(csv.DictReader(io.StringIO(exported)))
    for column in ("path", "message", "candidate_message"):
        assert [row[column] for row in rows] == safe
    pages = {link for link in hrefs(site.get(gate)) if re.search(r"/item\?|/logs/", link)}
    assert sum("/item?" in link for link in pages) == len(names)
    for link in (gate, *pages, f"{gate.partition('/gates')[0]}/logs/{log}?q=<img"):
        page = site.get(link)
        assert "&lt;img src=x" in page.text, link
        assert not re.search("<img src=x|[\x00\x1b]", page.text)


def test_waived_items_look_so_and_only_a_maintainer_is_asked_to_waive(site):
    waiver = Waiver(id=1, gate="corpus", items=("old/*",), reason="Known bad", by="maintainer")
    items = [changed(item("old/a"), waived=True), item("new/b")]
    _, gate = gate_of(site, items, waivers=(waiver,), report={"waived": 1}, regressed=2, same=1)
    page = site.get(gate)
    assert "1 ok, 2 regressed, 0 unknown of 3" in text(page)
    assert "maintainer waived old/*: Known bad" in text(page)
    assert page.text.count('<li class="waived">') == 1
    assert "Known bad" in text(site.get(f"{gate}/item?path=old/a"))
    assert "Known bad" not in text(site.get(f"{gate}/item?path=new/b"))
    waive = f"/{REPO}/pull/1/decisions?gate=corpus"
    assert f"{waive}#waive" not in hrefs(site.get(gate, headers=site.bearer("reviewer")))
    maintainer = site.bearer("maintainer")
    assert f"{waive}#waive" in hrefs(site.get(gate, headers=maintainer))
    one = site.get(f"{gate}/item?path=new/b", headers=maintainer)
    assert f"{waive}&item=new%2Fb#waive" in hrefs(one)
    assert "counted, not listed" in site.get(f"{gate}/item?path=NEW/b").text


def test_only_lines_of_the_own_change_link_to_the_diff(site):
    said = "/w/t/src/a.c:12:3: error: see lib/src/a.c:7, src/b.c:9 and src/gone.c:1"
    log = site.context.blobs.put(f"{said}\n".encode())
    id, gate = gate_of(site, [item("src/a.c:40", message=said, log=log)])
    with site.context.database.write() as session:
        row = session.get_one(QualificationRow, id)
        files = Change(path="src/a.c", status="added"), Change(path="src/gone.c", status="deleted")
        row.inputs = changed(row.inputs, stack=changed(row.inputs.stack, changes=files))
    diff = f"/{REPO}/pull/1/diff?file=src%2Fa.c&line={{}}&candidate={id}#here"
    for path, lines in [
        (f"{gate}/item?path=src/a.c:40", (12, 40)),
        (f"/qualifications/{id}/logs/{log}", (12,)),
    ]:
        found = {link for link in hrefs(site.get(path)) if "/diff?" in link}
        assert found == {diff.format(line) for line in lines}


@pytest.mark.parametrize(
    ("log", "message", "line"),
    [
        (
            "$ cc -Werror\nerror: first\nbad opcode in /s/x\n",
            "bad opcode in {scratch}/x (exit 1)",
            3,
        ),
        ("$ tool 'no luck'\n\x1b[1mx.c: \x1b[0mno luck\n", "x.c: no luck (exit 1)", 2),
        ("$ fail\ncc -Werror error.c\n0 failed\nValueError: x\nfatal\n", "exit 1", 4),
        ("$ tool\nall is well\n[exit 1]\n", "exit 1", None),
        ("error: only a warning\nthe end", None, None),
    ],
)
def test_the_telling_line(tmp_path, log, message, line):
    (tmp_path / "log").write_text(log)
    excerpt = logs.excerpt(tmp_path / "log", "digest", message)
    assert excerpt.telling == line
    assert [each.number for each in excerpt.lines] == list(range(1, len(log.splitlines()) + 1))


def test_any_line_of_a_long_log_can_be_found_and_opened(site):
    draw = random.Random(1)
    lines = [f"line {n};{'é' * draw.choice([0, 9, 400])}" for n in range(1, 9001)]
    lines[4999] = "the Needle broke"
    log = site.context.blobs.put("\n".join(lines).encode())
    id, _ = gate_of(site, [item("a", message="the Needle broke (exit 1)", log=log)])
    assert logs.read_part(site.context, id, log, None).marked == 5000
    starts = [logs.read_part(site.context, id, log, page).first_line for page in (2, 9)]
    for number in (1, 9000, *starts, *(n - 1 for n in starts), *draw.sample(range(1, 9000), 10)):
        part = logs.read_part(site.context, id, log, None, number)
        assert number >= part.first_line
        assert part.text.split("\n")[number - part.first_line] == lines[number - 1]
    api = f"/api/v1/qualifications/{id}/logs/{log}"
    assert site.get(f"{api}?line=9001").status_code == 404
    first = site.get(f"{api}/matches?q=00;").json()
    rest = site.get(f"{api}/matches?q=00;&after={first['lines'][-1]['number']}").json()
    assert (first["more"], rest["more"]) == (True, False)
    found = [line["number"] for line in first["lines"] + rest["lines"]]
    assert found == [n for n in range(100, 9001, 100) if n != 5000]


def test_a_group_leads_to_the_telling_line_on_screen(site, page):
    filler = "".join(f"step {n}\n" for n in range(30_000))
    log = site.context.blobs.put(f"{filler}no scratch register\n{filler}".encode())
    _, gate = gate_of(site, [item("a", message="no scratch register (exit 1)", log=log)])
    page.goto(site.url + gate)
    assert page.locator(".groups mark").inner_text() == "no scratch register"
    page.get_by_role("link", name="Log of the candidate").click()
    marked = page.locator("#here")
    assert marked.inner_text() == "no scratch register"
    assert 100 < marked.bounding_box()["y"] < 700
    page.get_by_label("Search the whole log").fill("STEP 29999")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="60001").click()
    assert marked.inner_text() == "step 29999"
