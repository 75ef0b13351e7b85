"""Properties of the walk, over made-up worlds."""

from collections import Counter
from dataclasses import replace
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from stackqual.core.facts import Fault
from stackqual.core.observations import Status
from stackqual.core.reports import Outcome, Verdict
from stackqual.core.walk import judge, walk
from tests.support.world import GATES, World, worlds

orders = st.integers(0, 1000).map(Random)
quick = settings(max_examples=60)
HEALTHY = World(0, tuple(GATES), (), 3, 0, 0, 0, stacked=True, audited=True, rerun=False)


def test_the_worlds_reach_every_verdict():
    verdicts = Counter(
        replace(HEALTHY, seed=seed, gates=("unit", "corpus"), trouble=0.15).verdict(Random(0))
        for seed in range(150)
    )
    assert min(verdicts[verdict] for verdict in Verdict) >= 3


def test_a_world_with_nothing_wrong_passes():
    assert HEALTHY.verdict(Random(0)) is Verdict.PASS


@quick
@given(worlds, orders, orders)
def test_the_order_in_which_results_arrive_changes_nothing(world, one, other):
    first, second = judge(world.settle(one)), judge(world.settle(other))
    assert first.verdict is not None
    assert (first, first.items) == (second, second.items)


@quick
@given(worlds, orders)
def test_there_is_no_verdict_while_a_job_is_needed(world, order):
    def watch(walked):
        assert walked.judgement.verdict is None

    assert walk(world.settle(order, watch)).needed == []


@quick
@given(worlds, orders)
def test_removing_evidence_never_turns_a_verdict_into_pass(world, order):
    facts = world.settle(order)
    before, rows = judge(facts).verdict, facts.evidence.rows()
    for _ in range(5 if rows else 0):
        lost = order.randint(1, min(len(rows), order.choice([1, 3, 99])))
        less = world.facts(order.sample(rows, len(rows) - lost), facts.faults)
        assert judge(less).verdict is not Verdict.PASS or before is Verdict.PASS

        # Nor when the machine then breaks, so that what was lost can never be made up.
        while wants := walk(less).needed:
            down = {want.job.digest: Fault(message="down") for want in wants}
            less = replace(less, faults={**less.faults, **down})
        assert judge(less).verdict is not None
        assert judge(less).verdict is not Verdict.PASS or before is Verdict.PASS


def test_a_pass_needs_every_single_observation():
    facts = HEALTHY.settle(Random(0))
    rows = facts.evidence.rows()
    assert len(rows) > 30
    for index in range(len(rows)):
        assert judge(HEALTHY.facts(rows[:index] + rows[index + 1 :])).verdict is None


@quick
@given(worlds, orders)
def test_a_pass_has_a_clean_audit_and_every_required_gate_passing(world, order):
    judgement = judge(world.settle(order))
    assert (judgement.verdict is Verdict.PASS) == (not judgement.reasons)
    if judgement.verdict is Verdict.PASS:
        assert world.audited
        assert all(gate.outcome is Outcome.PASS for gate in judgement.gates if gate.required)
    for gate in judgement.gates:
        counts = gate.counts.model_dump()
        assert counts.pop("total") == sum(counts.values())
        if gate.outcome is Outcome.PASS:
            assert not counts["regressed"] + counts["worsened"] + counts["unknown"]


@quick
@given(worlds, orders)
def test_a_machine_fault_alone_is_never_a_fail(world, order):
    healthy = replace(world, trouble=0, unsteadiness=0, faults=0.2)
    assert healthy.verdict(order) is not Verdict.FAIL


@quick
@given(worlds, orders)
def test_a_defect_that_the_baseline_shares_is_never_a_fail(world, order):
    class Alike(World):
        def status(self, recipe, task, attempt):
            harmless = [Status.OK, Status.OK, Status.FAILED, Status.CRASHED, Status.TIMEOUT]
            return self._chance(recipe.action, task.item).choice(harmless)

    gates = tuple(name for name in world.gates if name != "format")
    assert Alike(**vars(world) | {"gates": gates}).verdict(order) is not Verdict.FAIL


def test_a_job_keeps_its_name_while_its_results_arrive():
    world = replace(HEALTHY, gates=("corpus",), items=2100)
    seen = set()
    world.settle(Random(0), lambda walked: seen.update(w.job.digest for w in walked.needed))
    # Survey, listing, builds, three shards and a sample of reruns on each side, and the comparison.
    assert len(seen) == 1 + 1 + 2 + 2 * (3 + 1) + 1
