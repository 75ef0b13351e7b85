"""From how a suite's runs ended, and what they wrote, to the gate's reasons."""

import json
import subprocess
import sys

import pytest

from stackqual.core.errors import MachineFaultError
from stackqual.core.gate_context import GateContext
from stackqual.core.policy_fields import Limits
from stackqual.db.blobs import BlobStore
from stackqual.gates.runs import Ending, Run
from stackqual.gates.task import TaskContext
from stackqual.gates.tests.execution import observe
from stackqual.gates.tests.gate import SuiteTally
from stackqual.gates.tests.removed import RemovedTests
from stackqual.gates.tests.runs import compare_runs

A, B = '<testcase name="a"/>', '<testcase name="b"/>'
OLD = '<testcase name="old"><failure message="1 is not 2">trace</failure></testcase>'
SKIPPED = '<testcase name="b"><skipped/></testcase>'


def suite(*cases, head=""):
    return f"<testsuite {head}>{''.join(cases)}</testsuite>"


@pytest.fixture
def ran(tmp_path):
    limits, blobs = Limits(), BlobStore(tmp_path / "blobs")
    context = TaskContext(
        None, blobs, limits, {"PATH": ""}, tmp_path, {"tree": str(tmp_path)}, None
    )

    def ran(report, exit=0, log="", **ending):
        path, output = tmp_path / "report", tmp_path / "log"
        path.write_text(report)
        output.write_text(log)
        run = Run(Ending(exit, **ending), limits, output, output)
        return observe(run, "LEAKED", [path], [], context)

    ran.blobs = blobs
    return ran


def judged(baseline, candidate):
    """One run stands for two that are alike."""
    sides = [side if isinstance(side, list) else [side] * 2 for side in (baseline, candidate)]
    given = {"name": "unit", "is_waived": lambda path: False}
    context = GateContext(**dict.fromkeys(GateContext.__dataclass_fields__) | given)
    return SuiteTally(context, *sides, RemovedTests(compare_runs(*sides, ()))).result()


def codes(baseline, candidate):
    return [reason.code for reason in judged(baseline, candidate).reasons]


@pytest.mark.parametrize(
    ("report", "exit", "code", "words"),
    [
        (suite(A, SKIPPED), 0, "incomplete", "b: skipped"),
        (suite(A), 0, "incomplete", "missing from the report"),
        (suite(A, B, OLD), 0, "gate_failed", "1 is not 2"),
        (suite(A, B), 1, "gate_failed", "no test failed"),
        (suite(A, B, head='tests="9"'), 0, "incomplete", "counts more tests"),
        (suite(A, B)[:-1], 0, "no_evidence", "cut short"),
        (suite(), 5, "no_evidence", "lists no test"),
        ("", 0, "no_evidence", "wrote no report"),
        ("", 1, "gate_failed", "wrote no report"),
    ],
)
def test_what_never_passes(ran, report, exit, code, words):
    (reason,) = judged(ran(suite(A, B)), ran(report, exit)).reasons
    assert (reason.code, words in reason.message) == (code, True)


@pytest.mark.parametrize(
    "ending",
    [
        {"exit": -11},
        {"exit": 1, "log": "LEAKED"},
        {"exit": 1, "log": "==1==ERROR: AddressSanitizer: heap-use-after-free"},
        {"exit": 1, "exceeded": "timeout"},
        {"exit": 1, "exceeded": "output_limit"},
    ],
)
def test_an_old_failure_does_not_explain_a_bad_ending(ran, ending):
    usual, bad = ran(suite(A, OLD), 1), ran(suite(A, OLD), **ending)
    assert codes(usual, usual) == []
    assert codes(usual, bad) == ["gate_failed"]
    assert set(codes(usual, [bad, usual])) == {"flaky"}
    assert codes(bad, bad) == ["baseline_broken"]


def test_an_old_failure_does_not_explain_another_exit_status(ran):
    assert codes(ran(suite(A, OLD), 1), ran(suite(A, OLD), 3)) == ["incomplete"]
    # Some runners exit with the number of failures.
    assert codes(ran(suite(A, OLD, OLD), 2), ran(suite(A, OLD), 1)) == []


def test_a_baseline_that_crashed_excuses_no_failure_and_can_be_repaired(ran):
    crashed = ran(suite(B), -11)
    assert codes(crashed, ran(suite(A, B, OLD), 1)) == ["baseline_broken"]
    assert codes(crashed, ran(suite(A))) == ["incomplete"]
    repaired = judged(crashed, ran(suite(A, B)))
    assert (repaired.outcome, repaired.notes[0].code) == ("pass", "baseline_broken")


@pytest.mark.parametrize("case", [SKIPPED, OLD])
def test_a_suite_in_which_nothing_passes_is_no_evidence(ran, case):
    assert codes(ran(suite(case)), ran(suite(case))) == ["no_evidence"]


def test_a_failure_is_listed_with_its_own_text(ran):
    (item,) = judged(ran(suite(A)), ran(suite(A, OLD), 1)).items
    assert (item.path, item.transition, item.message) == ("old", "regressed", "new; 1 is not 2")
    assert ran.blobs.path(item.candidate[0].log).read_text() == "trace"


def test_pytest_giving_up_at_an_old_failure_hides_nothing(ran, tmp_path):
    module = "def test_a(): pass\ndef test_b(): assert 0\ndef test_c(): assert 0\n"
    (tmp_path / "test_it.py").write_text(module)
    command = [sys.executable, "-m", "pytest", "-qx", "--disable-plugin-autoload", "--junitxml=x"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=100)
    run = ran((tmp_path / "x").read_text(), done.returncode, done.stdout)
    assert codes(run, run) == ["baseline_broken"]
    assert run.message == "the runner stopped before it had run every test"


def test_a_run_that_is_stopped_with_no_failure_is_not_complete(ran):
    stopped = ran(suite(A), log="!!!!!!! _pytest.outcomes.Exit: no GPU !!!!!!!\n")
    assert codes(stopped, stopped) == ["baseline_broken"]


def test_a_missing_runner_or_tool_is_the_machines_fault(ran):
    def lit(tool):
        output = f"Exit Code: 127\n\n# | '{tool}': command not found\n"
        return json.dumps({"tests": [{"name": "s :: a.ll", "code": "FAIL", "output": output}]})

    with pytest.raises(MachineFaultError, match="FileCheck is not installed"):
        ran(lit("FileCheck"), 1)
    with pytest.raises(MachineFaultError, match="pytest is not installed"):
        ran("", 1, log="/usr/bin/python3: No module named pytest\n")
    assert ran(lit("bin/llc"), 1).message == "1 test failed"


def test_an_old_failure_does_not_hide_what_nextest_left_unrun(ran):
    log = "warning: 3/4 tests were not run due to test failure (run with --no-fail-fast)"
    whole, stopped = ran(suite(A, OLD), 100), ran(suite(A, OLD), 100, log)
    assert codes(whole, whole) == []
    assert codes(stopped, stopped) == ["baseline_broken"]
