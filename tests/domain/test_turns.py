import pytest

from stackqual.domain.reasons import Code
from stackqual.domain.turns import Brief, Turn, turn_of

PULL, BELOW = "acme/widgets#2", "acme/widgets#1"
ON = [{"pull": BELOW, "head": "a", "source": "text", "merged": False, "needed_by": [PULL]}]
GATES = [
    {"name": "lab", "outcome": "inconclusive", "attested": True},
    {"name": "manual", "outcome": "not_run"},
    {"name": "unit", "outcome": "inconclusive"},
]
BEFORE, AFTER = {"commit": "a", "tree": "before"}, {"commit": "b", "tree": "after"}


def why(code, **more):
    return {"code": code, "message": "", "next_step": "", **more}


def turn(*reasons, **more):
    verdict = "inconclusive" if reasons else "pass"
    found = {"state": "finished", "verdict": verdict, "baseline": BEFORE, "candidate": AFTER}
    return turn_of(Brief(pull=PULL, reasons=reasons, gates=GATES, **found | more))


@pytest.mark.parametrize(
    ("reasons", "more", "whose"),
    [
        ([], {"ready": True}, "ready"),
        ([], {}, "stackqual"),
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
def test_whose_turn_it_is(reasons, more, whose):
    assert turn(*reasons, **more) == whose


def test_a_settled_reason_always_gives_someone_the_turn():
    for code in Code:
        assert turn(why(code)) not in (Turn.READY, Turn.STACKQUAL, Turn.NOBODY)
