"""Where reviews meet stacks, retargets, closed pulls, labs, manifests and the operator's file."""

import hashlib

from stackqual.admin.access import create_token
from stackqual.admin.repositories import register
from stackqual.core.roles import Role
from stackqual.qualifications import advance
from stackqual.qualifications.refresh import refresh
from tests.reviews.team import EXPECTED, POLICY, REFUSES
from tests.support.project import ITEMS, NAME
from tests.web.site import PULLS

LAB = '[gates.lab]\nkind = "external"\nstage = "focused"\n'
REQUIRE = '[[require]]\npaths = ["wmma/**"]\ngates = ["lab"]\n'


def test_a_lower_layers_reviews_reach_the_stacks_verdict_and_run_nothing(team):
    team.push(1, {"tool": REFUSES})
    team.push(2, {"two": "2"}, start="pr1", base="pr1")
    runs = team.project.marked("runs")

    def above():
        found = team.peek(2)
        junit = team.site.get(f"/api/v1/qualifications/{found.id}/junit.xml").text
        assert (found.verdict, found.ready, found.waivers) == ("pass", False, ())
        assert ("<failure" in junit or "<error" in junit) == (found.stack_verdict != "pass")
        return found.stack_verdict

    assert above() == "fail"
    id = team.post(1, "waivers", gate="corpus", items=["a.txt"], reason="Meant").json()["id"]
    assert above() == "pass"
    team.find(1)
    assert above() == "inconclusive"
    team.send(1, "findings/1/resolve")
    assert above() == "pass"
    team.delete(1, f"waivers/{id}")
    team.work()
    assert (above(), team.project.marked("runs")) == ("fail", runs)


def test_a_decision_that_races_with_a_push_or_a_retarget_excuses_neither(team):
    team.project.git("branch", "release", "main")
    first = team.push(1, {"tool": REFUSES})
    waiver = {"gate": "corpus", "items": ["a.txt"], "reason": "Meant"}
    team.project.pulls[1]["baseRefName"] = "release"
    team.announce(1)
    assert team.post(1, "waivers", **waiver).is_success
    assert team.peek(1).verdict is None
    team.work()
    assert (team.peek(1).verdict, team.standings(1)) == ("fail", ["lapsed"])
    assert team.post(1, "waivers", **waiver).status_code == 400

    team.project.pull(1, {"tool": REFUSES + "\n"})
    assert team.post(1, "approvals", head=first.head, change=team.peek(1).change).is_success
    team.announce(1)
    assert team.post(1, "waivers", **waiver).status_code == 400
    team.work()
    assert (team.peek(1).verdict, team.peek(1).approvals.by) == ("fail", ())


def test_reviews_still_apply_while_a_pull_is_queued_closed_and_reopened(team):
    team.project.pull(1, {"one": "1"})
    team.announce(1)
    team.find(1)
    refresh(team.context)
    team.send(1, "findings/1/resolve")
    assert team.post(1, "approvals", "reviewer").is_success
    assert (team.peek(1).verdict, team.peek(1).ready) == (None, False)
    team.work()
    assert team.peek(1).ready
    team.project.pulls[1]["state"] = "CLOSED"
    team.announce(1)
    team.send(1, "findings/1/reopen")
    assert not team.peek(1).ready
    team.project.pulls[1]["state"] = "OPEN"
    team.announce(1)
    assert team.peek(1).verdict is None
    team.work()
    assert team.codes(1) == ("inconclusive", "finding_open")


def test_a_finding_is_kept_though_its_pull_cannot_be_judged_again(team, monkeypatch, tmp_path):
    assert team.push(1, {"one": "1"}).verdict == "pass"
    with monkeypatch.context() as patch:
        patch.setattr(advance.StoredEvidence, "items", lambda *_: (tmp_path / "gone").read_bytes())
        team.find(1)
        assert team.codes(1) == ("inconclusive", "infrastructure")
    team.send(1, "findings/1/resolve")
    assert team.codes(1) == ("pass",)


def test_a_lab_among_measured_gates(team):
    team.on_target({"stackqual.toml": POLICY + LAB + REQUIRE})
    token = create_token(team.context, "lab", Role.VIEWER, NAME, ["lab"])

    def attest(number, outcome):
        body = dict.fromkeys(("gate", "host", "device", "image", "summary"), "lab")
        body |= {"commit": team.peek(number).candidate.commit, "baseline": "pass"}
        address, by = f"{PULLS}/{number}/attestations", {"Authorization": f"Bearer {token}"}
        assert team.site.post(address, json=body | {"outcome": outcome}, headers=by).is_success
        return [gate.outcome for gate in team.peek(number).gates]

    team.push(1, {"wmma/m32": "1"})
    assert [gate.outcome for gate in team.peek(1).gates] == ["pass", "inconclusive"]
    team.post(1, "waivers", gate="lab", reason="The lab is down")
    assert team.codes(1) == ("inconclusive", "evidence_missing")
    assert (attest(1, "pass"), team.codes(1)) == (["pass", "pass"], ("pass",))
    assert attest(1, "fail") == ["pass", "waived"]
    assert team.codes(1) == ("inconclusive", "evidence_missing")

    team.push(2, {"two": "2"})
    assert attest(2, "fail") == ["not_run", "fail"]
    team.post(2, "waivers", gate="lab", reason="Known")
    assert team.codes(2) == ("pass",)

    team.push(3, {"wmma/m32": "3", "stackqual.toml": POLICY + LAB + "required = false\n" + REQUIRE})
    team.post(3, "own-policy", reason="The lab is optional elsewhere")
    team.work()
    assert team.codes(3) == ("inconclusive", "evidence_missing")


def test_own_policy_covers_corpus_and_manifest_but_never_replaces_the_operators_file(
    team, tmp_path
):
    def pins(items):
        sums = (f"{hashlib.sha256(t.encode()).hexdigest()}  {p}\n" for p, t in items.items())
        return {"SUMS": "".join(sums)}

    team.on_target(pins(ITEMS))
    file = tmp_path / "policy.toml"
    file.write_text(POLICY.replace('path = "corpus"', 'path = "corpus"\nmanifest = "SUMS"'))
    register(team.context, NAME, str(team.project.path), file)

    def with_leave(files):
        team.project.pull(1, {"tool": REFUSES, **files})
        team.announce(1)
        refresh(team.context)
        assert team.post(1, "own-policy", reason="Meant").is_success
        team.work()
        return team.codes(1)

    assert with_leave({"stackqual.toml": POLICY + EXPECTED}) == ("fail", "gate_failed")
    assert with_leave({"corpus/a.txt": None}) == ("inconclusive", "evidence_missing")
    rest = {path: text for path, text in ITEMS.items() if path != "corpus/a.txt"}
    assert with_leave({"corpus/a.txt": None, **pins(rest)}) == ("pass",)
    assert (team.peek(1).approvals.required, team.peek(1).ready) == (1, False)
