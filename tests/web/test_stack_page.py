import re

from playwright.sync_api import expect

from stackqual.admin.repositories import share
from stackqual.core.pulls import Pull
from stackqual.core.reports import GateReport
from stackqual.db import pulls, repositories
from stackqual.db.tables import PullRow, RepositoryRow
from stackqual.qualifications import whole_stack
from tests.web.site import PULLS, REPO, below, doubt, judgement, sha, text


def whole(site, number, **options):
    found = site.get(f"{PULLS}/{number}/stack", **options).json()
    members = {member["pull"].removeprefix(REPO): member for member in found["members"]}
    edges = {(e["pull"], e["kind"], e["needs"]) for e in found["edges"]}
    return members, {" ".join(edge).replace(REPO, "") for edge in edges}


def test_every_member_sees_the_same_stack_with_each_kind_of_edge(site):
    site.qualify(1, state="merged")
    site.qualify(2, stack={"prerequisites": [below(1, by=2, merged=True)]})
    site.qualify(3, on=[2])
    site.qualify(4, on=[2])
    site.qualify(5, stack={"prerequisites": [below(n, by=5) for n in (3, 4, 99)]})
    site.qualify(6, doubt("undeclared_commits"), stack={"carried": [f"{REPO}#3"]})
    site.qualify(7, doubt("missing_prerequisites", pulls=[f"{REPO}#4"]))
    site.qualify(8, stack={"prerequisites": [below(1, by=8, merged=True)]})
    for number in range(2, 8):
        members, edges = whole(site, number)
        assert list(members) == ["#1", "#2", "#3", "#6", "#4", "#7", "#99", "#5"]
        assert edges == {
            *("#2 declared #1", "#3 declared #2", "#4 declared #2", "#6 carried #3"),
            *("#5 declared #3", "#5 declared #4", "#5 declared #99", "#7 probe #4"),
        }
    assert [members[n]["pull_state"] for n in ("#1", "#2", "#99")] == ["merged", "open", "unknown"]
    page = site.get(f"/{REPO}/pull/3/stack")
    for words in ("carries #3", "probe found #4", "on #3, #4 and #99", "merged into main"):
        assert words in text(page)
    site.qualify(7)
    assert "#7" not in whole(site, 4)[0]


def test_a_cycle_is_drawn_and_named(site):
    site.qualify(1, on=[2])
    site.qualify(2, on=[1])
    page = site.get(f"/{REPO}/pull/2/stack")
    assert "cycle: #1 needs #2" in text(page)
    assert "edge declared backward" in page.text


def test_a_private_prerequisite_looks_like_one_that_does_not_exist(site):
    site.make_private()
    other = site.register("acme/secret")
    pull = {"base_branch": "main", "head_branch": "topic", "head": sha(1), "title": "The secret"}
    with site.context.database.write() as session:
        session.get_one(RepositoryRow, other).private = True
        pulls.save(session, other, None, Pull(repo="acme/secret", number=1, **pull))
    named = [below(1, by=2, repo=repo) for repo in ("acme/secret", "acme/absent")]
    share(site.context, "acme/secret", REPO)
    site.qualify(2, stack={"prerequisites": named})
    scoped, everywhere = site.bearer("viewer", REPO, "scoped"), site.bearer("viewer")
    members, _ = whole(site, 2, headers=scoped)
    assert members["acme/secret#1"] == members["acme/absent#1"] | {"pull": "acme/secret#1"}
    assert "The secret" not in text(site.get(f"/{REPO}/pull/2/stack", headers=scoped))
    assert "The secret" in text(site.get(f"/{REPO}/pull/2/stack", headers=everywhere))
    assert site.get(f"/{REPO}/pull/2/stack").status_code == 404


def test_a_member_quotes_no_output_that_could_come_from_a_private_repository(site):
    site.register("acme/secret")
    site.qualify(1, stack={"prerequisites": [below(7, 1, "acme/secret", merged=True)]})
    site.qualify(2, on=[1])
    assert "Summary." in str(site.get(f"{PULLS}/2/stack").json()["members"][1])
    with site.context.database.write() as session:
        repositories.find(session, "acme/secret").private = True
    member = site.get(f"{PULLS}/2/stack").json()["members"][1]
    assert (member["pull"], "Summary." in str(member)) == (f"{REPO}#1", False)


def test_each_outcome_has_its_own_shape_and_a_stale_pass_is_no_pass(site):
    outcomes = ["pass", "fail", "inconclusive", "not_run", "not_applicable", "waived"]
    gates = [
        GateReport(name=o, kind="tests", outcome=o, required=True, summary="") for o in outcomes
    ]
    gates.append(gates[0].model_copy(update={"name": "lab", "attested": True}))
    site.qualify(1, judgement().model_copy(update={"gates": tuple(gates)}))

    def shapes():
        page = site.get(f"/{REPO}/pull/1/stack").text
        cells = re.findall(r'<td class="outcome">.*?#i-(\w+)', page, re.S)
        assert all(f'<symbol id="i-{shape}"' in page for shape in cells)
        return cells

    assert shapes() == [*outcomes, "attested"]
    site.register(base="moved")
    assert set(shapes()) == {"stale"}
    pushed = site.pull(1, head="pushed")
    with site.context.database.write() as session:
        session.get_one(PullRow, pushed.id).stale = 1
    assert shapes() == ["stale"] * 7
    assert not whole(site, 1)[0]["#1"]["ready"]


def test_the_limit_cuts_what_is_above_first(site, monkeypatch):
    monkeypatch.setattr(whole_stack, "MOST_PULLS", 3)
    for number in range(1, 6):
        site.qualify(number, on=range(1, number))
    assert list(whole(site, 3)[0]) == ["#1", "#2", "#3"]
    assert "The stack is larger" in text(site.get(f"/{REPO}/pull/3/stack"))


def test_a_reviewer_on_a_phone_searches_and_reads_a_stack_that_lines_up(site, page):
    for number in range(1, 13):
        judged = judgement("fail" if number == 3 else "pass")
        site.qualify(number, judged, on=range(1, number), title=f"Part {number} " + "x" * 200)
    page.goto(site.url)
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Skip to the content")).to_be_focused()
    page.get_by_role("searchbox").fill("#12")
    page.keyboard.press("Enter")
    expect(page.locator(".pulls .layer")).to_have_count(1)
    widths = [page.evaluate("document.documentElement.scrollWidth")]
    page.get_by_role("link", name="layer 12 in a stack of 12").click()
    node, row = (
        page.locator(".graph .ring").bounding_box(),
        page.locator("#this-pull").bounding_box(),
    )
    assert abs(node["y"] + node["height"] / 2 - row["y"] - row["height"] / 2) < 2
    page.get_by_role("link", name="#3", exact=True).click()
    expect(page.locator("tr:target")).to_contain_text("Part 3")
    widths.append(page.evaluate("document.documentElement.scrollWidth"))
    page.get_by_role("link", name="Overview").click()
    expect(page.locator("#chain")).to_contain_text("5 earlier prerequisites")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()").endswith(sha("candidate"))
    assert [*widths, page.evaluate("document.documentElement.scrollWidth")] == [390] * 3
