"""How findings, snapshots and waivers affect the jobs and the verdict."""

from dataclasses import replace
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from stackqual.core.facts import BlockingFinding, Reviewed
from stackqual.core.observations import Status
from stackqual.core.reviews import Waiver, waived_items
from stackqual.core.stack import Expectation
from stackqual.core.walk import judge, walk
from stackqual.gates.policy_file import parse_policy
from tests.support.world import World, names, worlds

P1 = (BlockingFinding(1, "P1", "Wrong bank"),)


def waiver(gate, *items):
    return Waiver(id=1, gate=gate, items=items, reason="Known", by="maintainer")


def world(*broken, more="", reviewed=None):
    """Gates unit and corpus. ``broken`` names what fails on the candidate."""

    class Broken(World):
        def facts(self, rows=(), faults=None):
            facts = super().facts(rows, faults)
            policy = parse_policy(facts.inputs.policy.text + more, "p")
            return replace(facts, policy=policy, reviewed=reviewed or Reviewed())

        def status(self, recipe, task, attempt):
            side = recipe.checkout if recipe.action == "build" else recipe.tree
            name = task.item.path if task.item else {"gate": "unit"}.get(recipe.action, "build")
            return Status.FAILED if side.tree == "candidate" and name in broken else Status.OK

    return Broken(0, ("unit", "corpus"), (), 3, 0, 0, 0, True, True, False).settle(Random(0))


def after(facts, **reviewed):
    facts = replace(facts, reviewed=Reviewed(**reviewed))
    assert walk(facts).needed == []
    found = judge(facts)
    return found.verdict, *(reason.code for reason in found.reasons)


def test_a_finding_or_a_snapshot_keeps_a_pass_away_and_hides_no_failure():
    assert after(world(), blocking=P1) == ("inconclusive", "finding_open")
    for snapshot in ("a/b#1", "a/b#7"):
        assert after(world(), snapshots=(snapshot,)) == ("inconclusive", "reference_only")
    failed = world("item0", more='start = "ready"')
    assert after(failed, blocking=P1) == ("fail", "gate_failed", "finding_open")


def test_a_ready_gate_waits_for_a_finding_unless_it_has_begun():
    held = world(more='start = "ready"', reviewed=Reviewed(blocking=P1))
    assert [gate.outcome for gate in judge(held).gates] == ["pass", "not_run"]
    begun = held.requests.model_copy(update={"begun": frozenset({"corpus"})})
    for facts in (replace(held, requests=begun), replace(held, reviewed=Reviewed())):
        assert {want.purpose for want in walk(facts).needed} == {"corpus"}


def test_an_item_waiver_excuses_only_its_items():
    facts = world("item0", "item1")
    assert after(facts, waivers=(waiver("corpus", "item0"),)) == ("fail", "gate_failed")
    assert after(facts, waivers=(waiver("unit", "item*"),)) == ("fail", "gate_failed")
    assert after(facts, waivers=(waiver("corpus", "item0", "*1"),)) == ("pass",)
    matches = waived_items([waiver("g", "add[12]", "x[*]", "d")], "g")
    assert all(map(matches, ["add[12]", "x[a]", "d/e"]))
    assert not any(map(matches, ["add1", "x*", "de"]))


def test_a_waiver_meets_no_demand():
    for waivers in ((waiver("corpus"),), (waiver("corpus", "item0"),)):
        for more in ('[[require]]\nkinds = ["corpus"]', 'must_pass = ["item0"]'):
            facts = world("item0", more=more)
            assert after(facts, waivers=waivers) == ("inconclusive", "evidence_missing")
        assert after(world("item0", more='must_pass = ["item1"]'), waivers=waivers) == ("pass",)
        facts = world("item0")
        claim = Expectation(claim="no-change", quote="Expect: no-change")
        stack = facts.inputs.stack.model_copy(update={"expectations": (claim,)})
        claiming = replace(facts, inputs=facts.inputs.model_copy(update={"stack": stack}))
        assert after(claiming, waivers=waivers) == ("inconclusive", "expectation_unmet")


def test_waived_gates_are_no_evidence_and_excuse_no_build():
    both = waiver("unit"), waiver("corpus")
    facts = world("unit", "item0", reviewed=Reviewed(waivers=both))
    assert after(facts, waivers=both) == ("inconclusive", "no_evidence")
    assert after(world("build"), waivers=both) == ("fail", "build_failed")


def test_waiving_a_focused_gate_releases_the_full_ones():
    reviewed = Reviewed(waivers=(waiver("unit"),))
    assert "unit" not in {
        want.purpose for want in walk(replace(world("unit"), reviewed=reviewed)).needed
    }
    found = judge(world("unit", reviewed=reviewed))
    assert (found.verdict, [gate.outcome for gate in found.gates]) == ("pass", ["waived", "pass"])


@settings(max_examples=40)
@given(worlds, names, st.sampled_from([(), ("item0",), ("item1", "item2")]))
def test_a_waiver_silences_nothing_but_what_it_names(made, gate, items):
    facts = made.settle(Random(0))
    waived = judge(replace(facts, reviewed=Reviewed(waivers=(waiver(gate, *items),))))
    assert waived.waivers
    for reason in judge(facts).reasons:
        if reason.gate != gate and reason.code != "no_evidence":
            assert reason in waived.reasons
        elif items and set(reason.files) - set(items):
            assert reason.code in [one.code for one in waived.reasons]
