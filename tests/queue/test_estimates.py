import random

import pytest

from stackqual.queue.estimates import (
    Estimate,
    FinishedJob,
    UnfinishedJob,
    step_estimate,
    total_seconds_left,
    usual_seconds,
)

BUILDS = [FinishedJob(n, "build", 1, 0, seconds) for n, seconds in enumerate((60, 50, 900))]


@pytest.mark.parametrize(
    ("jobs", "earlier", "expected"),
    [
        ([UnfinishedJob(1, 0, 20)], [], Estimate()),
        ([UnfinishedJob(999, 1, 30)], [], Estimate()),
        ([UnfinishedJob(900, 100, 0.5)], [], Estimate()),
        ([UnfinishedJob(1, 0, 20)], BUILDS, Estimate(40, "history")),
        ([UnfinishedJob(1, 0, 20), UnfinishedJob(1, 0, 50)], BUILDS, Estimate(40, "history")),
        ([UnfinishedJob(1, 0, 20), UnfinishedJob(1)], BUILDS, Estimate(100, "history")),
        ([UnfinishedJob(1, 0, 61)], BUILDS, Estimate(None, "overdue")),
        (
            [UnfinishedJob(100, 100, 10), UnfinishedJob(200, 50, 5), UnfinishedJob(300)],
            BUILDS,
            Estimate(30, "rate"),
        ),
    ],
)
def test_a_step_is_timed_by_its_rate_or_its_history_or_not_at_all(jobs, earlier, expected):
    assert step_estimate(jobs, earlier) == expected


def test_steps_that_overlapped_count_once_and_one_never_run_is_unknown():
    spans = [
        FinishedJob(1, "a", 1, 0, 30),
        FinishedJob(1, "b", 1, 10, 40),
        FinishedJob(2, "c", 1, 0, 5),
    ]
    assert [usual_seconds(names, spans) for names in (["a", "b"], ["a", "c"], ["a", "d"], [])] == [
        40,
        35,
        None,
        0,
    ]


def test_the_whole_is_unknown_if_any_part_is_or_nothing_runs():
    assert total_seconds_left([10, 30], [5], 100) == 135
    assert {total_seconds_left([10, None], [], 0), total_seconds_left([10], [None], 0)} == {None}
    assert {total_seconds_left([10], [], None), total_seconds_left([], [10], 0)} == {None}


def test_the_usual_time_is_the_time_in_which_anything_ran():
    draw = random.Random(6)
    for _ in range(200):
        times = [sorted(draw.sample(range(60), 2)) for _ in range(draw.randint(1, 6))]
        covered = {second for start, end in times for second in range(start, end)}
        assert usual_seconds(["a"], [FinishedJob(1, "a", 1, *pair) for pair in times]) == len(
            covered
        )
