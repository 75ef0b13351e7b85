"""The benchmark's statistics, against tables and against simulations with a known truth."""

from collections import Counter
from math import inf
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.intervals import busy, qualify, quiet
from stackqual.gates.benchmark.comparison import Speedup, limit_of
from stackqual.gates.benchmark.rounds import fewest_samples, median_interval, risk_of


@pytest.mark.parametrize(
    ("size", "risk", "ranks"),
    [(5, 0.05, (0, inf)), (6, 0.05, (1, 6)), (10, 0.05, (2, 9)), (100, 0.05, (40, 61))],
)
def test_the_ranks_are_those_of_the_sign_test(size, risk, ranks):
    assert median_interval(range(size, 0, -1), risk) == ranks


@pytest.mark.parametrize("names", [1, 2, 13, 1000])
def test_the_fewest_samples_are_just_enough(names):
    risk = risk_of(0.95, names, 1)
    size = fewest_samples(risk)
    assert median_interval([1] * size, risk) == (1, 1)
    assert median_interval([1] * (size - 1), risk) == (0, inf)


def test_all_names_and_attempts_share_one_risk():
    assert 0.0499 < sum(7 * risk_of(0.95, 7, attempt) for attempt in range(1, 2000)) < 0.05


def simulated(trials, *case):
    random = Random(0)
    runs = [qualify(random, *case) for _ in range(trials)]
    return Counter(outcome for outcome, _ in runs), sum(held for _, held in runs)


def test_rerunning_a_regression_at_the_very_threshold_rarely_passes_it():
    outcomes, covered = simulated(300, [1.0501], busy, 10)
    assert outcomes["pass"] <= 0.025 * 300
    assert covered >= 0.95 * 300


def test_many_names_at_the_very_threshold_rarely_fail():
    outcomes, covered = simulated(200, [1.0499] * 20, busy, 0)
    assert outcomes["fail"] <= 0.025 * 200
    assert covered >= 0.95 * 200


def test_a_quiet_machine_gets_an_answer():
    assert simulated(50, [1, 1, 1], quiet, 0)[0] == {"pass": 50}
    assert simulated(50, [1, 1.1, 1], quiet, 0)[0] == {"fail": 50}


values = st.floats(0.5, 2)
attempts = st.lists(st.lists(st.tuples(values, values), min_size=8, max_size=12), max_size=3)


@settings(max_examples=50)
@given(attempts, attempts, st.sampled_from(["lower", "higher"]))
def test_no_attempts_before_or_after_make_up_for_a_slow_one(before, after, better):
    slow = [(1, 2) if better == "lower" else (2, 1)] * 8
    good = [slow[0][::-1]] * 200
    speedup = Speedup.of([*before, slow, *after, good], better, 0.95, 1)
    assert speedup.finding(limit_of(0.05)) == "unrepeated"
    assert speedup.claim_status(1.5) == "open"
