"""The JUnit export, read back as a consumer would."""

from collections import defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from junitparser import JUnitXml

from stackqual.core.document import Qualification
from stackqual.core.reports import ItemReport, Outcome
from stackqual.qualifications.junit import GateItems, as_junit

BELOW = [{"pull": "a/b#2", "head": "2" * 40, "source": "text", "merged": False}]


def exported(outcome="pass", listed=(), text="x", superseded=False, **more):
    gate = {"name": "g", "kind": "corpus", "outcome": outcome, "required": True, "summary": text}
    fields = {"repo": "a/b", "number": 1, "pull": "a/b#1", "title": text, "draft": False}
    fields |= {"head": "1" * 40, "state": "finished", "verdict": "pass", "gates": [gate]}
    items = defaultdict(lambda: GateItems(listed, {}))
    return JUnitXml.fromstring(
        as_junit(Qualification(**fields | more), items, superseded=superseded)
    )


def is_green(xml):
    return not (xml.failures or xml.errors)


@pytest.mark.parametrize("outcome", Outcome)
def test_a_gate_is_green_only_if_it_passed_or_is_excused(outcome):
    xml, excused = exported(outcome), outcome in ("waived", "not_applicable")
    assert (is_green(xml), xml.skipped) == (excused or outcome == "pass", excused)


@pytest.mark.parametrize(
    "doubt",
    [
        {"verdict": "inconclusive"},
        {"verdict": None, "state": "running"},
        {"verdict": None, "state": "queued", "gates": []},
        {"superseded": True},
        {"requalification_due": True},
        {"requalification_due": True, "verdict": None, "state": "out_of_scope", "gates": []},
        {"prerequisites": BELOW, "stack_verdict": "inconclusive"},
        {"prerequisites": BELOW},
    ],
)
def test_passing_gates_hide_no_doubt(doubt):
    assert exported(**doubt).errors


def test_a_waiver_skips_only_its_items_and_gives_its_reason():
    listed = [
        ItemReport(path=path, transition="regressed", message="exit 1", waived=path == "a")
        for path in "ab"
    ]
    waiver = {"id": 1, "gate": "g", "items": ["a"], "reason": "Known limit", "by": "maintainer"}
    _, (_, excused, other) = exported("fail", listed, waivers=[waiver])
    assert (excused.is_skipped, other.is_failure) == (True, True)
    assert "Known limit" in excused.result[0].message


@settings(max_examples=40)
@given(st.lists(st.sampled_from([*"<>&\"'\0\x1b\x9b\r\n\ufffe💥", "]]>"]), min_size=1).map("".join))
def test_any_text_stays_text(text):
    listed = [ItemReport(path=text, transition="regressed", message=text)]
    _, (_, case) = exported("fail", listed, text)
    fit = "<>&\"'\n💥]"
    assert case.name == "".join(c if c in fit else ascii(c)[1:-1] for c in text)
