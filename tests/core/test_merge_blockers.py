"""A pull is ready exactly when it has no merge blockers, and everything shows the same list."""

import random
from datetime import UTC, datetime

import pytest

from stackqual.core import checks
from stackqual.core.document import Qualification
from stackqual.core.merge_blockers import BlockerCode, PullStatus, merge_blockers, next_actor
from stackqual.core.pulls import Pull
from stackqual.core.reasons import Actor, Code
from stackqual.core.references import Reference
from stackqual.qualifications.exports import as_report, awaited_markdown, prose
from stackqual.qualifications.layers import QualifiedPull
from stackqual.web.pages.headlines import further_blockers, headline, next_move

REPO, PULL, BELOW = "acme/widgets", "acme/widgets#2", "acme/widgets#1"
ON = [{"pull": BELOW, "head": "a", "source": "text", "merged": False, "needed_by": [PULL]}]
GATES = [
    {"kind": "command", "required": True, "summary": ""} | gate
    for gate in (
        {"name": "lab", "outcome": "inconclusive", "attested": True},
        {"name": "manual", "outcome": "not_run"},
        {"name": "unit", "outcome": "inconclusive"},
    )
]
BEFORE, AFTER = {"commit": "a", "tree": "before"}, {"commit": "b", "tree": "after"}
REASONS = [code for code in Code if not code.is_note]
OUT_OF_SCOPE = {"state": "out_of_scope", "verdict": None}
GROUP = {"number": None, "members": [BELOW]}


def why(code, **more):
    return {"code": code, "message": "", "next_step": "", **more}


def document(*reasons, pull_state="open", superseded=False, **more):
    fields = {"repo": REPO, "number": 2, "pull": PULL, "title": "", "draft": False, "head": "h"}
    fields |= {"id": 1, "target": "main", "base": "b", "baseline": BEFORE, "candidate": AFTER}
    fields |= {"state": "finished", "verdict": "inconclusive" if reasons else "pass"}
    found = Qualification(reasons=reasons, gates=GATES, **fields | more)
    status = PullStatus(
        state=pull_state,
        superseded=superseded,
        requalification_due=found.requalification_due,
        approvals=found.approvals,
    )
    return found.model_copy(update={"merge_blockers": merge_blockers(found, found, status)})


def merge_order(found, cleared=()):
    return checks.merge_order_check(found, checks.awaited_blockers(found, cleared))


@pytest.mark.parametrize(
    ("reasons", "more", "actor"),
    [
        ([], {}, "ready"),
        ([], {"requalification_due": True}, "stackqual"),
        ([], {"draft": True, "approvals": {"required": 1}}, "author"),
        ([], {"approvals": {"required": 1}, "prerequisites": ON}, "reviewer"),
        (
            [],
            {"approvals": {"required": 1, "by": ["reviewer"]}, "prerequisites": ON},
            "prerequisite",
        ),
        ([], {"state": "out_of_scope", "verdict": None}, "nobody"),
        ([], {"state": "running", "verdict": None}, "stackqual"),
        ([why("gate_failed")], {"state": "running", "verdict": None}, "author"),
        ([why("evidence_missing")], {"state": "running", "verdict": None}, "stackqual"),
        ([why("gate_failed", gate="lab")], {}, "author"),
        ([why("evidence_missing", gate="lab"), why("evidence_missing")], {}, "lab"),
        ([why("incomplete", gate="lab")], {}, "lab"),
        ([why("flaky", gate="lab")], {}, "author"),
        ([why("evidence_missing", gate="unit")], {}, "author"),
        ([why("evidence_missing")], {}, "maintainer"),
        ([why("incomplete", gate="manual")], {}, "reviewer"),
        ([why("incomplete", gate="manual")], {"draft": True}, "author"),
        ([why("incomplete", gate="unit")], {}, "author"),
        ([why("finding_open", repaired=True)], {}, "reviewer"),
        ([why("finding_open", repaired=True), why("finding_open")], {}, "author"),
        ([why("approval_needed", pulls=[PULL])], {"draft": True}, "reviewer"),
        ([why("approval_needed", pulls=[BELOW])], {"prerequisites": ON}, "prerequisite"),
        ([why("baseline_broken")], {}, "maintainer"),
        ([why("baseline_broken")], {"prerequisites": ON}, "prerequisite"),
        ([why("conflict")], {"prerequisites": ON, "baseline": None}, "prerequisite"),
        ([why("conflict")], {"prerequisites": ON, "candidate": None}, "author"),
        ([why("no_evidence")], {"candidate": BEFORE}, "author"),
        ([why("no_evidence")], {}, "maintainer"),
        ([why("no_worker"), why("policy_invalid")], {}, "operator"),
        ([why("reference_only", pulls=[PULL]), why("gate_failed")], {}, "nobody"),
        ([why("reference_only", pulls=[BELOW])], {}, "author"),
    ],
)
def test_who_acts_next(reasons, more, actor):
    assert next_actor(document(*reasons, **more).merge_blockers) == actor


def test_every_reason_has_a_message_and_someone_to_act_on_it():
    for code in REASONS:
        (blocker,) = document(why(code)).merge_blockers
        assert blocker.message
        assert blocker.actor not in (Actor.READY, Actor.STACKQUAL, Actor.NOBODY)
    assert {code for code in Code if code.fails} == {"build_failed", "gate_failed"}


@pytest.mark.parametrize("due", [False, True])
def test_a_missing_approval_is_not_blamed_on_the_target(due):
    check = merge_order(document(approvals={"required": 1}, requalification_due=due))
    assert check.signal == "pending"
    assert check.title == "Waiting for 1 approval of the change; it has 0 of 1"


@pytest.mark.parametrize(
    ("more", "cleared", "green"),
    [
        (OUT_OF_SCOPE | {"draft": True}, [], True),
        (OUT_OF_SCOPE | {"prerequisites": ON}, [BELOW], True),
        (OUT_OF_SCOPE | {"prerequisites": ON}, [], False),
        (OUT_OF_SCOPE | {"unresolved": True}, [], False),
        (OUT_OF_SCOPE | {"requalification_due": True}, [], False),
        ({"prerequisites": ON}, [BELOW], False),
        (GROUP | {"requalification_due": True}, [], True),
        (GROUP | {"approvals": {"required": 1}}, [], False),
        (GROUP | OUT_OF_SCOPE | {"approvals": {"required": 1}}, [], False),
        (GROUP | {"superseded": True}, [], False),
    ],
)
def test_the_only_pulls_that_get_a_green_check_without_being_ready(more, cleared, green):
    found = document(**more)
    assert (found.ready, merge_order(found, cleared).green) == (False, green)


def test_ready_cannot_be_set_and_a_reference_never_is():
    ready = document()
    assert ready.ready
    assert not document(draft=True, ready=True).model_copy(update={"ready": True}).ready
    frozen = Reference(
        name="a", reason="", by="", created_at=datetime.now(UTC), qualification=ready
    )
    stored_by_first_release = ready.model_dump_json(exclude={"merge_blockers"})
    for found in frozen.qualification, Qualification.model_validate_json(stored_by_first_release):
        assert [blocker.code for blocker in found.merge_blockers] == ["frozen"]
        assert found.model_dump()["ready"] is False


def test_the_check_the_headline_the_report_and_the_api_agree():
    chance, seen = random.Random(15), set()
    for _ in range(600):
        state = chance.choice(["finished"] * 5 + ["queued", "running", "out_of_scope"])
        codes = [] if state == "out_of_scope" else chance.sample(REASONS, chance.choice([0, 0, 2]))
        verdict = "fail" if any(c.fails for c in codes) else "inconclusive" if codes else "pass"
        facts = {
            "draft": True,
            "unresolved": True,
            "requalification_due": True,
            "superseded": True,
            "pull_state": "closed",
            "prerequisites": ON,
            "approvals": {"required": 1},
        }
        facts = {name: value for name, value in facts.items() if chance.random() < 0.12}
        verdict = verdict if state == "finished" else None
        found = document(*map(why, codes), state=state, verdict=verdict, **facts)
        blockers, ready = found.merge_blockers, verdict == "pass" and not facts
        seen |= {blocker.code for blocker in blockers}

        assert found.ready == (not blockers) == ready == found.model_dump()["ready"]
        pull = Pull(
            repo=REPO,
            number=2,
            base_branch="main",
            head_branch="a",
            head="h",
            state=facts.get("pull_state", "open"),
        )
        layer = QualifiedPull(pull, found, local=False, superseded="superseded" in facts)
        assert (layer.next_actor is Actor.READY) == (headline(layer).tone == "pass") == ready
        assert ready == ("merges it" in (next_move(layer) or ()))
        if state != "out_of_scope":
            assert merge_order(found).green == ready
        report = as_report(found)
        assert ("Ready to merge." in report) == ready
        for blocker in blockers:
            assert prose(blocker.message, 300).replace("`", "") in report.replace("`", "")
            if headline(layer).tone not in ("superseded", "not_applicable"):
                assert blocker.message in " ".join(
                    [headline(layer).cause, *further_blockers(layer)]
                )
            if verdict == "pass" and headline(layer).tone == "waiting":
                assert blocker.message in headline(layer).cause
                assert prose(blocker.message, 300) in awaited_markdown(blockers)
    assert seen == set(BlockerCode) - {"frozen", "not_qualified"}
