"""Decisions through the API and the forms, on real repositories, with gates that really run."""

from tests.reviews.team import EXPECTED, POLICY, REFUSES
from tests.support.project import NAME
from tests.web.site import PULLS


def test_decisions_last_while_the_own_change_is_identical(team):
    first = team.push(1, {"tool": REFUSES})
    runs = team.project.marked("runs")
    assert first.verdict == "fail"
    assert team.post(1, "waivers", "reviewer", gate="corpus", reason="x").status_code == 403
    assert team.post(1, "waivers", gate="corpus", items=["a.txt"], reason="Meant").is_success
    found = team.peek(1)
    assert (found.verdict, found.ready, found.gates[0].outcome) == ("pass", False, "waived")
    assert team.post(1, "approvals", "author").status_code == 403
    id = team.post(1, "approvals", "reviewer").json()["id"]
    team.work()
    assert (team.peek(1).ready, team.project.marked("runs")) == (True, runs)

    team.project.git("checkout", "-q", "main")
    team.project.commit({"other": "x"})
    assert team.push(1, {"tool": REFUSES}).ready
    assert team.push(1, {"tool": REFUSES + "\n"}).verdict == "fail"
    assert team.standings(1) == ["lapsed", "lapsed"]
    assert "has changed since you read" in team.post(1, "approvals", head=first.head).text
    assert team.push(1, {"tool": REFUSES}).ready
    assert team.delete(1, f"approvals/{id}", "author").status_code == 403
    assert team.delete(1, f"approvals/{id}", "reviewer").json()["state"] == "withdrawn"
    assert not team.peek(1).ready


def test_a_waiver_follows_its_pull_only_into_a_group_of_its_own(team):
    team.push(1, {"tool": REFUSES})
    team.push(2, {"two": "2"})
    id = team.post(1, "waivers", gate="corpus", items=["a.txt"], reason="Meant").json()["id"]
    team.queue(1)
    team.queue(1, 2)
    assert team.groups() == ["pass", "fail"]
    team.delete(1, f"waivers/{id}")
    assert team.groups() == ["fail", "fail"]


def test_own_policy_permission_judges_a_pull_by_its_own_expectations(team):
    own = POLICY.replace("approvals = 1", 'paths = ["nothing"]') + EXPECTED
    assert team.push(1, {"tool": REFUSES, "stackqual.toml": own}).verdict == "fail"
    runs = team.project.marked("runs")
    id = team.post(1, "own-policy", reason="Refuses on purpose").json()["id"]
    assert team.peek(1).verdict is None
    team.work()
    found = team.peek(1)
    assert (found.verdict, found.notes[0].code) == ("pass", "own_policy")
    assert (found.approvals.required, team.project.marked("runs")) == (1, runs)

    team.push(2, {"corpus/a.txt": None}, start="pr1", base="pr1")
    team.post(2, "own-policy", reason="Drops an item")
    team.work()
    assert team.peek(2).gates[0].counts.total == 2
    team.delete(1, f"own-policy/{id}")
    assert [team.peek(number).verdict for number in (1, 2)] == [None, None]
    team.work()
    assert [team.peek(n).reasons[0].code for n in (1, 2)] == ["gate_failed", "policy_invalid"]


def test_a_waived_test_hides_no_other(team):
    def suite(*failing):
        cases = "".join(
            f'<testcase name="t[{n}]">{"<failure/>" * (n in failing)}</testcase>'
            for n in range(1100)
        )
        return {"report.xml": f"<testsuite>{cases}</testsuite>"}

    policy = '[gates.unit]\nkind = "tests"\nrun = "cp report.xml {output}"'
    team.project.commit({"stackqual.toml": policy, **suite()})
    found = team.push(1, suite(*range(1, 1100)))
    assert found.gates[0].counts.regressed == 1099
    most = [f"*t[{digit}*" for digit in "23456789"] + [f"*t[1*{digit}]" for digit in range(10)]
    team.post(1, "waivers", gate="unit", items=most, reason="Known")
    assert "1 test failed" in team.peek(1).reasons[0].message
    team.post(1, "waivers", gate="unit", items=["t[1]"], reason="Known")
    assert (team.peek(1).verdict, team.peek(1).gates[0].waived) == ("pass", 1099)


def test_the_forms_decide_and_a_refused_one_keeps_what_was_typed(team):
    found, page = team.push(1, {"tool": REFUSES}), f"/{NAME}/pull/1/decisions"
    signed_in = team.site.session(None)
    assert '"corpus" selected' in team.site.get(f"{page}?gate=corpus", headers=signed_in).text
    assert "<form id=" not in team.site.get(page).text

    def send(path, **fields):
        data = {"head": found.head, "change": found.change, **fields}
        return team.site.post(f"{page}/{path}", data=data, headers=signed_in)

    refused = send("waivers", gate="corpus", items="<b>a.txt", reason=" ")
    assert (refused.status_code, "&lt;b&gt;a.txt" in refused.text) == (400, True)
    assert send("waivers", gate="corpus", items="a.txt\r\nx", reason="<i>").status_code == 303
    assert send("approvals").status_code == 303
    assert team.peek(1).ready
    assert "<p>&lt;i&gt;</p>" in team.site.get(page).text
    assert send("waiver/1/withdraw").status_code == 303
    assert team.peek(1).verdict == "fail"
    assert send("own-policy", reason="Why").status_code == 303
    assert team.standings(1) == ["holds", "holds", "withdrawn"]


def test_own_policy_permission_makes_the_candidate_the_reference(team):
    policy = '[gates.same]\nkind = "command"\nrun = "cmp {base}/tool tool"'
    team.project.commit({"stackqual.toml": policy})
    assert team.push(1, {"tool": REFUSES}).verdict == "fail"
    team.post(1, "own-policy", reason="The reference changes too")
    team.work()
    assert team.peek(1).verdict == "pass"


def test_a_finding_on_a_queued_pull_blocks_each_group_that_would_land_it(team):
    for number in (1, 2):
        team.push(number, {f"own{number}": "x"})
    team.queue(1)
    team.project.git("checkout", "-q", "-b", branch := "gh-readonly-queue/main/pr-2-1")
    team.record(branch, team.project.commit({"own2": "x"}))
    assert team.groups() == ["pass", "pass"]
    body = {"severity": "P1", "title": "Wrong bank"}
    raised = team.site.post(f"{PULLS}/1/findings", json=body, headers=team.tokens["reviewer"])
    assert raised.is_success, raised.text
    assert team.groups() == ["inconclusive", "inconclusive"]
