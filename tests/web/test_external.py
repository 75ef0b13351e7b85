"""External gates, over a real repository. No worker is needed, so none runs."""

import json
import re
from itertools import permutations

import pytest
from sqlalchemy import select

from stackqual.admin.access import create_token
from stackqual.core.errors import PolicyError, StackqualError
from stackqual.core.roles import Role
from stackqual.db import repositories
from stackqual.db.tables import QualificationRow
from stackqual.gates.policy_file import parse_policy
from stackqual.qualifications import merge_groups
from stackqual.qualifications.advance import advance_dirty
from stackqual.qualifications.refresh import refresh
from stackqual.reviews.attestations import MOST_RESULTS
from tests.support.desk import Desk
from tests.web.site import PULLS, REPO, Site

POLICY = """
[gates.hardware]
kind = "external"

[gates.soak]
kind = "external"
required = false

[[require]]
paths = ["wmma/**"]
kinds = ["numerical"]
"""
LAB = {"gate": "hardware", "host": "rack-1", "device": "gfx1250", "image": "rocm:7"}
API = f"/api/v1/repos/{REPO}"


class Lab(Site):
    def __init__(self, desk, client):
        super().__init__(desk.context, client)
        self.desk, self.project = desk, desk.project
        token = create_token(self.context, "lab", Role.VIEWER, REPO, ["hardware"])
        self.token = {"Authorization": f"Bearer {token}"}

    def push(self, number, files, **more):
        self.project.pull(number, files, **more)
        self.desk.announce(number)
        self.settle()
        return self.desk.peek(number)

    def settle(self):
        refresh(self.context)
        advance_dirty(self.context, "")

    def attest(self, outcome, number=1, headers=None, **more):
        commit = self.desk.peek(number).candidate.commit
        body = {**LAB, "commit": commit, "outcome": outcome, "summary": "512 of 512", **more}
        headers = self.token if headers is None else headers
        return self.post(f"{PULLS}/{number}/attestations", json=body, headers=headers)

    def standing(self, number=1):
        found = self.desk.peek(number)
        return found.verdict, *(reason.code for reason in found.reasons)

    def awaited(self):
        return self.get(f"{API}/attestations/awaited", headers=self.token).json()["items"]


@pytest.fixture
def lab(project, server):
    project.start(POLICY)
    desk, (app, client) = Desk(project), server
    with desk.context as app.state.context:
        made = Lab(desk, client)
        made.push(1, {"one": "1"})
        yield made


def test_a_lab_finds_its_work_and_its_result_is_shown_as_attested(lab):
    found = lab.desk.peek(1)
    assert lab.standing() == ("inconclusive", "evidence_missing")
    (work,) = lab.awaited()
    assert (work["commit"], work["baseline"]) == (found.candidate.commit, found.baseline.commit)
    (where,) = re.findall("`POST (.*?)`", found.reasons[0].next_step)
    body = found.gates[0].detail["request"]
    assert where == work["address"]
    assert lab.post(where, json=json.loads(body), headers=lab.token).status_code == 400

    body = json.loads(body) | LAB | {"outcome": "pass", "summary": "<b>all</b>\0", "log": "<i>\x1b"}
    first, retry = (lab.post(where, json=body, headers=lab.token) for _ in range(2))
    assert (first.status_code, retry.status_code, retry.json()) == (201, 200, first.json())
    assert lab.get(where).json()["total"] == 1
    found = lab.desk.peek(1)
    assert (found.verdict, found.ready, found.gates[0].attested) == ("pass", True, True)
    assert "attested" in [note.code for note in found.notes]
    assert lab.awaited() == []
    for shown in "/qualifications/1/gates/hardware", "/api/v1/qualifications/1/report.md":
        assert all(word in lab.get(shown).text for word in ("not measured", "rack-1", "rocm:7"))
    assert not re.search("<[bi]>|\x1b|\0", lab.get("/qualifications/1/gates/hardware").text)

    lab.push(2, {"wmma/m32": "2"})
    lab.attest("pass", 2)
    assert lab.standing(2) == ("inconclusive", "evidence_missing")


def test_every_result_counts_in_any_order(lab):
    cases = {
        ("inconclusive",): ("inconclusive", "evidence_missing"),
        ("inconclusive", "pass"): ("pass",),
        ("fail",): ("inconclusive", "incomplete"),
        ("fail", "fail pass"): ("fail", "gate_failed"),
        ("fail fail",): ("inconclusive", "baseline_broken"),
        ("fail pass", "pass"): ("inconclusive", "flaky"),
        ("fail pass", "fail fail"): ("inconclusive", "flaky"),
    }
    for results, expected in cases.items():
        for order in permutations(results):
            lab.push(1, {"one": str(order)})
            for result in order:
                outcome, _, baseline = result.partition(" ")
                assert lab.attest(outcome, baseline=baseline or None).status_code == 201
            assert lab.standing() == expected, order


def test_a_result_for_any_other_commit_is_refused(lab):
    old, other = lab.desk.peek(1), lab.push(2, {"two": "2"})
    lab.attest("pass")
    found = lab.push(1, {"one": "again"})
    present = found.candidate.commit
    for commit in found.head, old.candidate.commit[:-1], other.candidate.commit, present[:12], "":
        refused = lab.attest("pass", commit=commit)
        assert (refused.status_code, present in refused.text) == (400, True)
    assert present in lab.attest("fail", commit=old.candidate.commit).text
    assert lab.attest("pass", commit=old.candidate.commit).status_code == 200  # A late retry.
    for bad in {"link": "javascript:alert(1)"}, {"host": "a\nb"}, {"device": " "}, {"extra": 1}:
        assert lab.attest("pass", **bad).status_code == 400
    assert lab.standing() == ("inconclusive", "evidence_missing")


def test_a_result_does_not_outlive_a_prerequisite_in_another_repository(lab):
    assert lab.attest("pass").status_code == 201
    elsewhere = {"acme/runtime": "1" * 40}
    with lab.context.database.write() as session:
        row = session.scalar(select(QualificationRow))
        row.inputs, row.dirty = row.inputs.model_copy(update={"elsewhere": elsewhere}), True
    lab.settle()
    assert lab.standing() == ("inconclusive", "evidence_missing")
    assert "acme/runtime" in lab.attest("pass", summary="Again").text
    assert lab.attest("pass", elsewhere=lab.awaited()[0]["elsewhere"]).status_code == 201
    assert lab.standing() == ("pass",)


@pytest.mark.sqlite
def test_only_that_gates_lab_posts_and_it_reviews_nothing(lab):
    lab.register("acme/other")
    foreign = create_token(lab.context, "foreign", Role.VIEWER, "acme/other", ["hardware"])
    others = lab.bearer("reviewer"), lab.bearer("admin"), lab.session(None)
    for headers in (*others, {"Authorization": f"Bearer {foreign}"}):
        assert lab.attest("pass", headers=headers).status_code == 403
    assert lab.attest("pass", headers={}).status_code == 401
    assert lab.attest("pass", gate="soak").status_code == 403
    for action in "rerun", "findings", "findings/1/replies":
        assert lab.post(f"{PULLS}/1/{action}", json={}, headers=lab.token).status_code == 403
    for role, repo, why in (Role.REVIEWER, REPO, "--role"), (Role.VIEWER, None, "--scope"):
        with pytest.raises(StackqualError, match=why):
            create_token(lab.context, "bad", role, repo, ["hardware"])
    made = lab.project.run("token", "create", "second", "--scope", REPO, "--gate", "soak")
    headers = {"Authorization": f"Bearer {made.stdout.strip()}"}
    assert lab.attest("pass", headers=headers, gate="soak").status_code == 201
    assert lab.standing() == ("inconclusive", "evidence_missing")


def test_the_limit_on_results_keeps_no_failure_out(lab):
    codes = [lab.attest("pass", summary=f"Run {n}").status_code for n in range(MOST_RESULTS + 1)]
    assert codes == [201] * MOST_RESULTS + [400]
    assert lab.attest("fail").status_code == 201
    assert lab.standing() == ("inconclusive", "flaky")


def test_a_merge_group_needs_a_result_of_its_own(lab):
    lab.attest("pass")
    branch = "gh-readonly-queue/main/pr-1-0"
    head = lab.project.branch(branch, {"one": "1"}, "main")
    with lab.context.database.write() as session:
        repository = repositories.registered(session, REPO)
        merge_groups.record_group(session, repository, branch, head, "main", gone=False)
    lab.settle()
    (work,) = lab.awaited()
    body = {**LAB, "outcome": "pass", "summary": "Fine"}
    refused = lab.post(work["address"], json=body | {"commit": "0" * 40}, headers=lab.token)
    assert (refused.status_code, head in refused.text) == (400, True)
    lab.post(work["address"], json=body | {"commit": head}, headers=lab.token)
    assert lab.get(f"/api/v1/qualifications/{work['qualification']}").json()["verdict"] == "pass"


def test_a_snapshot_blocks_itself_and_all_that_depend_on_it(lab):
    lab.push(2, {"two": "2"}, start="pr1", base="pr1")
    lab.push(3, {"three": "3"}, start="pr2", base="pr2")
    for number in 1, 2, 3:
        lab.attest("pass", number)
    by, address = lab.bearer("maintainer"), f"{PULLS}/2/snapshot"
    assert lab.client.put(address, headers=lab.bearer("reviewer")).status_code == 403
    assert lab.client.put(address, json={"reason": "<b>Kept"}, headers=by).status_code == 200
    held = "inconclusive", "reference_only"
    assert [lab.standing(n) for n in (1, 2, 3)] == [("pass",), held, held]
    assert "&lt;b&gt;Kept" in lab.get(f"/{REPO}/references").text
    assert [lab.client.delete(address, headers=by).status_code for _ in range(2)] == [204, 404]
    assert [lab.standing(n) for n in (1, 2, 3)] == [("pass",)] * 3


def test_the_forms_mark_and_unmark_a_snapshot(lab):
    by, address = lab.session(None), f"/{REPO}/pull/1/snapshot"
    refused = lab.post(f"{address}?qualification=1", data={"reason": "x" * 1001}, headers=by)
    assert (refused.status_code, "x" * 1001 in refused.text) == (400, True)
    assert lab.post(address, data={"reason": "Kept"}, headers=by).status_code == 303
    assert "reference_only" in lab.standing()
    assert f"{address}/unmark" in lab.get(f"/{REPO}/references/new?qualification=1").text
    assert lab.post(f"{address}/unmark", headers=by).status_code == 303
    assert "reference_only" not in lab.standing()


def test_a_reference_is_of_a_finished_qualification_of_its_own_repository(lab):
    lab.register("acme/other")
    lab.project.pull(2, {"two": "2"})
    lab.desk.announce(2)
    unfinished, by = lab.desk.stack(2).id, lab.bearer("maintainer")
    for api, id, status in (API, unfinished, 400), ("/api/v1/repos/acme/other", 1, 404):
        body = {"name": "v1", "qualification": id}
        assert lab.post(f"{api}/references", json=body, headers=by).status_code == status
    assert lab.get("/acme/other/references/new?qualification=1").status_code == 404


def test_settings_for_a_worker_are_refused():
    with pytest.raises(PolicyError, match="takes no timeout"):
        parse_policy('[gates.lab]\nkind = "external"\ntimeout = 5\nstart = "manual"', "policy")
