"""The benchmark gate through the real command line. No verdict here rests on a clock."""

import re

import pytest

from tests.support.programs import program
from tests.support.project import Project
from tests.support.sandbox import sandboxed_if_possible
from tests.support.service import Service

GATE = """
[gates.speed]
kind = "benchmark"
run = ["{tree}/bench", "{output}"]
measure = "values"
better = "higher"
"""
PRINTING = GATE.replace(', "{output}"', "")


def bench(body):
    return f"#!/bin/sh\n{body}\n"


def reports(side, tops):
    return bench(f'echo {side} >> "$MARKS/runs"; echo Warming up; echo gemm {tops} TOPS > "$1"')


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_the_sides_alternate_and_a_claim_is_judged_on_the_same_evidence(project):
    project.start(GATE, bench=reports("B", 518))
    project.pull(1, {"bench": reports("C", 4326)}, body="Expect: speedup GEMM 8x")
    found = project.check(1)
    assert (found["verdict"], found.notes) == ("pass", ["expectation_met"])
    assert "518 → 4,326 TOPS, speedup 8.35x" in found.gate("speed")["summary"]
    [row] = found.gate("speed")["detail"]["measurements"]
    assert (row["baseline"]["samples"], row["candidate"]["samples"]) == ([518] * 10, [4326] * 10)
    assert row["interval"] == pytest.approx([4326 / 518] * 2)
    assert "".join(project.marked("runs")) == "BC" + "CBBC" * 5

    project.pulls[1]["body"] = "Expect: speedup gemm 9x"
    found = project.check(1)
    assert (found["verdict"], found.codes) == ("inconclusive", ["expectation_unmet"])
    assert "is refuted" in found.message
    assert len(project.marked("runs")) == 22


def test_a_regression_is_measured_twice_and_a_good_rerun_does_not_clear_it(project):
    project.start(PRINTING, bench=bench("echo gemm 100; echo Done >&2"))
    project.pull(1, {"bench": bench('[ -e "$MARKS/calm" ] && echo gemm 100 || echo gemm 80')})
    found = project.check(1)
    assert (found.exit, found.counts("speed")) == (1, {"regressed": 1})
    assert found.gate("speed")["detail"]["attempts"] == 2
    (project.marks / "calm").touch()
    found = project.check(1, "--rerun")
    assert (found.codes, found.gate("speed")["detail"]["attempts"]) == (["flaky"], 3)


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ('echo gemm 999 TOPS > "$1"; echo "error: in $PWD" >&2; exit 1', "gate_failed"),
        # The values of an earlier run must not stand in for those that a later one left out.
        ('[ -e once ] || echo gemm 999 TOPS > "$1"; touch once', "flaky"),
    ],
)
def test_a_candidate_that_stops_reporting(project, body, code):
    project.start(GATE, bench=reports("B", 518))
    project.pull(1, {"bench": bench(body)})
    found = project.check(1)
    assert found.codes == [code]
    assert re.search(r"error: in \{tree\} \(exit 1\)|reported no value", found.message)


def test_wall_time_is_named_after_the_gate_and_nothing_else_runs_meanwhile(project):
    # The other gates have a build of their own, or the lock on the tree alone would hold them.
    policy = """
        [builds.default]
        run = "true"

        [builds.other]
        run = "touch other"

        [gates.startup]
        kind = "benchmark"
        run = 'echo B >> "$MARKS/runs"; sleep 0.02'
        stage = "focused"
    """
    for name in ("one", "two", "three"):
        policy += f"""
            [gates.{name}]
            kind = "command"
            build = "other"
            run = 'echo "(" >> "$MARKS/runs"; sleep 0.3; echo ")" >> "$MARKS/runs" # {name}'
        """
    project.start(policy)
    project.pull(1, {"README": "Widgets"})
    [row] = project.check(1).gate("startup")["detail"]["measurements"]
    assert (row["name"], row["unit"]) == ("startup", "s")
    assert min(row["baseline"]["samples"] + row["candidate"]["samples"]) >= 0.02

    runs = "".join(project.marked("runs"))
    assert runs.count(")") == 3
    for attempt in re.finditer("B+", runs):
        before = runs[: attempt.start()]
        assert (len(attempt[0]) % 22, before.count("(")) == (0, before.count(")")), runs


def test_the_page_shows_each_interval_with_its_threshold(project):
    project.start(PRINTING, bench=bench("echo '<b>gemm' 100; echo gone 1; echo flat 1"))
    faster = bench("echo '<b>gemm' 250; echo new 1; echo flat 1")
    project.pull(1, {"bench": faster}, body="Expect: speedup flat 2x")
    with Service(project) as service:
        service.announce(1)
        service.verdict(1)
        page = service.http.get("/acme/widgets/pull/1").text
        page = service.http.get(re.search(r'href="([^"]*/gates/speed)"', page)[1]).text
    assert "<b>" not in page
    for words in (
        "&lt;b&gt;gemm",
        "2.500× to 2.500×",
        "0.952×",
        "claim of 2× refuted",
        "the candidate no longer reports it",
    ):
        assert words in page


def test_instructions_are_counted_in_the_sandbox(project):
    program("valgrind", "valgrind")
    project.env |= sandboxed_if_possible()
    policy = '[gates.speed]\nkind = "benchmark"\nrun = ["./bench"]\nmeasure = "instructions"\n'
    loop = "n=0; while [ $n -lt {} ]; do n=$((n+1)); done"
    project.start(policy + "repeats = 2", bench=bench(loop.format(300)))
    project.pull(1, {"bench": bench(loop.format(200))}, body="Expect: speedup speed 1.3x")
    found = project.check(1)
    assert (found["verdict"], found.notes) == ("pass", ["expectation_met"]), found.message
    summary = found.gate("speed")["summary"]
    assert re.search(r"instructions, speedup 1\.[45].* Counted by (perf|valgrind) \d", summary)
