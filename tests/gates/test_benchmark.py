"""The benchmark gate's rules, with scripted readings in place of processes."""

from itertools import count, cycle
from math import inf, nan
from types import SimpleNamespace

import pytest

from stackqual.core.errors import PolicyError
from stackqual.core.facts import Fault
from stackqual.core.jobs import GatheredRuns
from stackqual.core.observations import Observation, Status
from stackqual.core.reasons import Reason
from stackqual.core.stack import Expectation
from stackqual.gates.benchmark.rounds import NO_VALUE, Absence, BenchmarkFailure, Value, run_attempt
from stackqual.gates.policy_file import parse_policy
from stackqual.gates.registry import gate_from

GATE = '[gates.speed]\nkind = "benchmark"\nrun = "bench"\n'
LOWER = 'measure = "values"\nbetter = "lower"\n'
HIGHER = LOWER.replace("lower", "higher")
COUNTS = 'measure = "instructions"\n'
CRASH = BenchmarkFailure(status=Status.CRASHED, message="Segmentation fault")
SILENT = BenchmarkFailure(status=Status.FAILED, message=NO_VALUE)
SKIP = Value(nan, "ms", Absence("skipped", "no such unit"))
ERROR = Value(nan, "ms", Absence("error", "no device"))
RUNS = 11
"""Of each side in one attempt, with the warm-up."""


def gate(settings):
    return parse_policy(GATE + settings, "policy").gates["speed"]


def reading(script):
    if isinstance(script, BenchmarkFailure):
        return script
    named = script if isinstance(script, dict) else {"gemm": script}
    return {name: v if isinstance(v, Value) else Value(v, "ms") for name, v in named.items()}


class Scripted:
    """A fake GateContext and its ledger. A side is one reading, or a list of them that repeats."""

    name, candidate, baseline = "speed", "candidate", "baseline"

    def __init__(self, before, after, settings=LOWER, claims=(), most=inf):
        self.gate, self.ledger, self.runs, self.most = gate(settings), self, [], most
        self.stack = SimpleNamespace(expectations=claims)
        sides = {"baseline": before, "candidate": after}
        self.sides = {k: cycle(v if isinstance(v, list) else [v]) for k, v in sides.items()}

    def recipe(self, side, rival):
        return side, rival

    def reason(self, code, message, next_step):
        return Reason(code=code, message=message, next_step=next_step)

    def gather(self, recipe, goal=None):
        if len(self.runs) >= (goal.attempts if goal else 1):
            return GatheredRuns({"00": self.runs})
        return (
            GatheredRuns(pending=True)
            if len(self.runs) < self.most
            else GatheredRuns(fault=self.fault)
        )

    def attempt(self, counter=None):
        attempt = run_attempt(
            lambda order: {side: reading(next(self.sides[side])) for side in order},
            0 if counter else self.gate.warmup,
            self.gate.repeats,
            self.gate.confidence,
            counts=bool(counter),
        ).model_copy(update={"counter": counter})
        self.runs.append(Observation(Status.OK, detail=attempt.model_dump(mode="json")))

    def settle(self, counter=None):
        while (result := self.gate.assess(self)).outcome.pending:
            self.attempt(counter)
        return result


def codes(result):
    return [reason.code for reason in result.reasons]


@pytest.mark.parametrize(
    ("before", "after", "settings", "counted", "reason", "attempts"),
    [
        (100, 100, LOWER, "same", None, 1),
        (100, [99, 101], LOWER, "same", None, 1),
        (100, 50, LOWER, "changed", None, 1),
        (100, 105, LOWER, "changed", None, 1),
        (100, 105.1, LOWER, "regressed", "gate_failed", 2),
        (100, 110, LOWER + 'threshold = "12%"', "changed", None, 1),
        (100, 100.001, LOWER + "threshold = 0", "regressed", "gate_failed", 2),
        (518, 4326, HIGHER, "changed", None, 1),
        (4326, 518, HIGHER, "regressed", "gate_failed", 2),
        (100, [900] + [100] * 10, LOWER, "same", None, 1),
        (100, [100] * 10 + [900], LOWER, "same", None, 1),
        (100, [100] * 9 + [900] * 2 + [100] * RUNS, LOWER, "same", None, 2),
        (100, [90, 120], LOWER, "flaky", "flaky", 2),
        (100, [200] * RUNS + [100] * RUNS, LOWER, "flaky", "flaky", 2),
        (100, [100] * 3 + [200] * 40, LOWER, "regressed", "gate_failed", 3),
        *((100, bad, LOWER, "unknown", "incomplete", 1) for bad in (0, -1, nan, inf, 1e-300)),
        (0, 100, HIGHER, "unknown", "incomplete", 1),
        (100, [100] * 5 + [nan], LOWER, "unknown", "incomplete", 1),
        (100, Value(0.2, "s"), LOWER, "unknown", "incomplete", 1),
        (1, 1, 'measure = "values"\nbetter = { other = "lower" }', "unknown", "incomplete", 1),
    ],
)
def test_one_name(before, after, settings, counted, reason, attempts):
    context = Scripted(before, after, settings)
    result = context.settle()
    assert result.counts.model_dump(exclude_defaults=True) == {"total": 1, counted: 1}
    assert (codes(result), len(context.runs)) == ([reason] if reason else [], attempts)


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        (100, CRASH, "gate_failed"),
        (100, SILENT, "gate_failed"),
        (CRASH, 100, "baseline_broken"),
        (CRASH, CRASH, "baseline_broken"),
        (SILENT, SILENT, "no_evidence"),
        (100, [CRASH] + [100] * RUNS, "flaky"),
        (100, [100, 100, CRASH], "flaky"),
        ([CRASH] + [100] * RUNS, 100, "flaky"),
        ([100, CRASH], CRASH, "flaky"),
    ],
)
def test_a_run_that_fails_is_confirmed_and_never_passes(before, after, reason):
    context = Scripted(before, after)
    assert (codes(context.settle()), len(context.runs)) == ([reason], 2)


def test_names_that_come_and_go():
    one, two = {"a": 1}, {"a": 1, "b": 1}
    added = Scripted(one, two).settle()
    assert (added.outcome, added.counts.fixed) == ("pass", 1)
    gone = Scripted(two, one).settle()
    assert codes(gone) == ["incomplete"]
    assert "b: the candidate no longer reports it" in gone.reasons[0].message
    assert codes(Scripted(two, [two, one]).settle()) == ["incomplete"]
    assert codes(Scripted([two, one], two).settle()) == ["incomplete"]
    assert codes(Scripted(one, {"renamed": 1}).settle()) == ["incomplete"]


def test_names_that_never_repeat_end_the_attempt():
    numbers = count()
    fresh = lambda order: {s: reading({str(next(numbers)): 1 for _ in range(900)}) for s in order}  # noqa: E731
    assert run_attempt(fresh, 0, 200, 0.95).rounds == 1


def test_each_name_has_its_own_direction_and_a_regression_outranks_noise():
    settings = 'measure = "values"\nbetter = { "*_tops" = "higher", "*" = "lower" }'
    after = [{"a_tops": 2, "latency": 2, "jitter": jitter} for jitter in (0.5, 2)]
    result = Scripted(dict.fromkeys(after[0], 1), after, settings).settle()
    rows = [(row["name"], row["finding"], row["ratio"]) for row in result.detail["measurements"]]
    assert rows == [
        ("latency", "regressed", 0.5),
        ("jitter", "noisy", 1.25),
        ("a_tops", "faster", 2),
    ]
    assert result.outcome == "fail"


@pytest.mark.parametrize("start", [[200] * 2 * RUNS, [CRASH] * 2])
def test_rerunning_until_green_does_not_work(start):
    context = Scripted(100, start + [100] * 1000)
    assert context.settle().outcome == "fail"
    for _ in range(30):
        context.attempt()
        assert context.settle().outcome != "pass"
    assert codes(context.settle()) == ["flaky"]


def test_a_suspect_that_cannot_be_measured_again_is_no_failure():
    context = Scripted(100, 200, most=1)
    context.fault = Fault(message="the disk is full")
    assert codes(context.settle()) == ["infrastructure"]


def test_a_baseline_that_does_not_build_leaves_nothing_to_compare():
    context = Scripted(100, 100)
    context.baseline = None
    assert (codes(context.settle()), context.runs) == (["baseline_broken"], [])


@pytest.mark.parametrize(("names", "repeats", "rounds"), [(1, 1, 8), (1, 11, 12), (1000, 10, 18)])
def test_rounds_are_balanced_and_enough_for_an_interval(names, repeats, rounds):
    orders, values = [], reading({f"n{n}": 1 for n in range(names)})
    attempt = run_attempt(lambda o: orders.append(o) or dict.fromkeys(o, values), 3, repeats, 0.95)
    assert (attempt.rounds, len(orders)) == (rounds, rounds + 3)
    assert [order[0] for order in orders[3:]] == ["candidate", "baseline"] * (rounds // 2)


@pytest.mark.parametrize(
    ("before", "after", "factor", "words"),
    [
        (518, 4326, 8, None),
        (0.1, 0.3, 3, None),
        (518, 4326, 8.352, "refuted: gate speed measured 8.351x (interval 8.351x to 8.351x)"),
        (100, [700, 900], 8, "left open: gate speed measured 8.00x (interval 7.00x to 9.00x)"),
        (100, nan, 8, "left open"),
    ],
)
def test_claims(before, after, factor, words):
    claim = Expectation(claim="speedup", quote="", name="GEMM", factor=factor)
    other = claim.model_copy(update={"name": "conv"})
    result = Scripted(before, after, HIGHER, (claim, other)).settle()
    assert (result.confirmed, set(result.unmet)) == (
        (set(), {claim}) if words else ({claim}, set())
    )
    assert "expectation_unmet" not in codes(result)
    if words:
        assert result.unmet[claim].code == "expectation_unmet"
        assert words in result.unmet[claim].message


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('measure = "values"', 'gates.speed needs better = "lower" or "higher"'),
        ('better = "higher"', "measures time, where lower is better"),
        ('better = "faster"', 'better should be "lower" or "higher"'),
        ('measure = "wall"', "should be 'time', 'instructions', 'values', 'google-benchmark'"),
        (COUNTS + 'better = "higher"', "measures instructions, where lower is better"),
        ("threshold = 5", "threshold should be a fraction below 1 or a percentage, as in 0.05"),
        ('threshold = "a%"', "threshold should be a fraction"),
        ("threshold = nan", "threshold should be a fraction"),
        ("confidence = 0.5", "confidence should be greater than or equal to 0.8"),
        ("repeats = 0", "repeats should be greater than or equal to 1"),
    ],
)
def test_mistakes_in_the_policy(settings, message):
    with pytest.raises(PolicyError, match=message):
        gate(settings)


def test_only_what_shapes_the_runs_keys_them():
    lenient = gate(HIGHER + 'threshold = "20%"')
    assert gate_from(lenient.settings()) == lenient
    assert lenient.keyed() == gate(LOWER).keyed() != gate(LOWER + "repeats = 20").keyed()


@pytest.mark.parametrize(
    ("before", "after", "finding", "reason"),
    [
        ([SKIP], [SKIP], "skipped", None),
        ([None], [SKIP], "skipped", None),
        ([ERROR], [ERROR], "still_failing", None),
        ([ERROR], [SKIP], "still_failing", None),
        ([ERROR], [5], "new", None),
        ([SKIP], [5], "new", None),
        ([ERROR], [None], None, None),
        ([5], [ERROR], "broken", "gate_failed"),
        ([SKIP], [ERROR], "broken", "gate_failed"),
        ([None], [ERROR], "broken", "gate_failed"),
        ([5], [SKIP], "incomparable", "incomplete"),
        ([5], [5, 5, ERROR], "incomparable", "incomplete"),
        ([5, ERROR], [ERROR], "incomparable", "incomplete"),
        ([SKIP], [SKIP, ERROR], "incomparable", "incomplete"),
    ],
)
def test_skips_and_errors_keep_their_meaning(before, after, finding, reason):
    sides = (
        [{"plain": 1} | ({"wide": value} if value else {}) for value in side]
        for side in (before, after)
    )
    result = Scripted(*sides).settle()
    findings = {row["name"]: row["finding"] for row in result.detail["measurements"]}
    assert (findings.get("wide"), codes(result)) == (finding, [reason] if reason else [])
    named = [note.files for note in result.notes]
    assert named == ([("wide",)] if finding == "still_failing" else [])


def test_a_benchmark_that_measures_little_on_either_side_is_no_evidence():
    most = {"a": 1, "b": SKIP, "c": SKIP, "d": ERROR}
    [reason] = Scripted(most, most).settle().reasons
    assert reason.code == "mostly_failing"
    assert "3 of 4 measurements" in reason.message
    assert "no such unit" in reason.message
    assert codes(Scripted({"a": SKIP}, {"a": SKIP, "b": 1}).settle()) == ["no_evidence"]
    assert codes(Scripted({"a": SKIP, "b": 1}, {"a": SKIP, "b": 2}).settle()) == ["gate_failed"]


def counting(before, after):
    sides = (
        [one if isinstance(one, BenchmarkFailure) else {"instructions": one} for one in side]
        for side in (before, after)
    )
    return Scripted(*sides, COUNTS)


@pytest.mark.parametrize(
    ("after", "reasons", "rounds"),
    [
        ([10_000, 10_005], [], 4),
        ([10_000, 10_100], [], 8),
        ([11_000], ["gate_failed"], 8),
        ([10_000, 10_000, 10_000, 20_000], ["flaky"], 16),
    ],
)
def test_only_steady_counts_need_fewer_rounds(after, reasons, rounds):
    result = counting([10_000], after).settle("valgrind 3.19.0")
    assert (codes(result), result.detail["rounds"]) == (reasons, rounds)


def test_counts_need_no_idle_machine_and_have_their_own_key():
    assert (gate(COUNTS).measures_time, gate("").measures_time) == (False, True)
    assert gate_from(gate(COUNTS).settings()) == gate(COUNTS)
    assert gate(COUNTS).keyed() != gate("repeats = 4").keyed()


@pytest.mark.parametrize(("first", "reasons"), [(100, []), (200, ["flaky"])])
def test_counters_are_not_pooled_and_a_second_one_clears_no_slowdown(first, reasons):
    scripted = counting([100] * 4 + [500] * 4, [first] * 4 + [500] * 4)
    scripted.attempt("perf 6.1")
    scripted.attempt("valgrind 3.19.0")
    result = scripted.settle()
    [row] = result.detail["measurements"]
    assert (codes(result), len(set(row["baseline"]["samples"]))) == (reasons, 1)


def test_a_run_that_cannot_be_counted_neither_fails_nor_passes():
    uncounted = CRASH.model_copy(update={"uncounted": True})
    assert codes(counting([100], [uncounted]).settle("valgrind")) == ["incomplete"]
