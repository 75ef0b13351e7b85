"""A test with an old failure gains another. What only moves in an old message is no new one."""

import sys

import pytest

from stackqual.gates.formats.test_reports.cases import FaultChange, compare_faults, faults_in
from stackqual.gates.tests.runs import compare_runs
from tests.gates.tests.suites import Suite, codes, judged
from tests.support.programs import program

PYTEST = f"{sys.executable} -m pytest -p no:cacheprovider --disable-plugin-autoload"


@pytest.fixture
def suite(tmp_path):
    return Suite(tmp_path)


def worsened(baseline, candidate):
    result = judged(baseline, candidate)
    assert [reason.code for reason in result.reasons] == ["gate_failed"]
    return [item.path for item in result.items if item.transition == "worsened"]


MODULE = """
import os, unittest
BAD = os.environ["BAD"].split()
def test_fine(): pass
def test_fine_too(): pass
def test_fine_also(): pass
def test_kinds(subtests):
    for kind in "f8", "f16", "f32":
        with subtests.test(kind=kind):
            assert kind not in BAD, f"FAILED: {os.getpid()} at {object()}"
class Sizes(unittest.TestCase):
    def test_each(self):
        for size in "1", "2":
            with self.subTest(size=size):
                self.assertNotIn(size, BAD)
"""


@pytest.mark.parametrize("summary", ["", "-rs"])
def test_subtests_of_pytest_and_unittest(suite, summary):
    def ran(bad, lines=0):
        suite.write({"test_it.py": "\n" * lines + MODULE})
        return suite.run(f"BAD='{bad}' {PYTEST} {summary} --junitxml={{output}}")

    usual, more = ran("f8 1"), ran("f8 f32 1 2")
    assert codes(usual, ran("f8 1 other", lines=5)) == codes(more, usual) == []
    assert worsened(usual, more) == ["test_it.Sizes::test_each", "test_it::test_kinds"]
    swapped = ran("f32 1")
    assert worsened(usual, swapped) == ["test_it::test_kinds"]
    assert codes(usual, swapped, changed=["test_it.py"]) == ["incomplete"]  # It may be a rename.


# One failure of each framework, by its test's name, line and value.
FAILURES = {
    "unittest": 'FAIL: test_{name} (m.T.test_{name})\n  File "m.py", line {line}\nE: {value} != 2',
    "pytest": "FAILED t/test_m.py::test_{name} - assert {value} == 2",
    "python's doctest": 'File "m.py", line {line}, in m.{name}\nFailed example:\nGot:\n    {value}',
    "go": "--- FAIL: TestSum/{name} (0.{line}s)\n    sum_test.go:{line}: got {value}",
    "doctest": "TEST CASE:  {name}\n\nd.cc:{line}: ERROR: CHECK( f() == 2 ) is NOT correct!\n"
    "  values: CHECK( {value} == 2 )",
    "unity": "t.c:{line}:test_{name}:FAIL: Expected 2 Was {value}",
    "cmocka": "[  ERROR   ] --- {value} != 0x2\n[   LINE   ] --- t.c:{line}: error: Failure!\n"
    "[  FAILED  ] test_{name}",
    "boost": 't.cc({line}): error: in "sum/{name}": check f() == 2 has failed [{value} != 2]',
    "tap": "not ok {line} - {name} took {line} ms\n# got {value}",
    "filecheck": "# | a.ll:{line}:10: error: CHECK: expected string not found\n# | {value}",
    "home-made": "FAIL: {name} at line {line}: got {value}",
    "home-made, by name": "{name} ... FAILED\n  got {value}",
}


@pytest.mark.parametrize("form", FAILURES.values(), ids=FAILURES)
def test_what_programs_print(form):
    def faults(*names, line=3, value="1"):
        failures = (form.format(name=name, line=line, value=value) for name in names)
        return [faults_in("\n".join(["starting, with 0 errors", *failures]))] * 2

    assert compare_faults(faults("a"), faults("a", "b")) is FaultChange.MORE
    assert compare_faults(faults("a", "b"), faults("a")) is FaultChange.NONE
    for value in "0x55d0c3a1b2c0", "-1.5e9", "'an error'", "[7, 8,\n 9]":
        assert compare_faults(faults("a"), faults("a", line=41, value=value)) is FaultChange.NONE


@pytest.mark.parametrize(
    ("before", "after", "change"),
    [
        ("9 passed, 1 failed", "8 passed, 2 failed", FaultChange.MORE),
        ("9 passed, 1 failed", "12 passed, 1 failed", FaultChange.NONE),
        ("FAILED (failures=1)", "FAILED (failures=2)", FaultChange.MORE),
        ("FAIL: 3 of 100 elements differ", "FAIL: 70 of 100 elements differ", FaultChange.NONE),
        ("FAIL: adds", "FAIL: adds\nPASS: sees a FAILED state", FaultChange.NONE),
        ("Failed: 1", "x.c:1: error: on purpose\nFailed: 1", FaultChange.OTHER),
        ("FAIL: adds", "FAIL: divides", FaultChange.SWAPPED),
        ("FAIL: adds: got 1", "FAIL: divides: got 1", FaultChange.SWAPPED),
        ("FAIL: adds: got 1", "FAIL: adds: got 7", FaultChange.NONE),
        (
            "t: t.c:3: f: Assertion `a()' failed.",
            "t: t.c:9: f: Assertion `a()' failed.",
            FaultChange.NONE,
        ),
        (
            "t: t.c:9: f: Assertion `b()' failed.",
            "t: t.c:3: f: Assertion `a()' failed.",
            FaultChange.OTHER,
        ),
        ("    a_test.go:5: f8", "    a_test.go:5: f8\n    a_test.go:5: f32", FaultChange.OTHER),
    ],
)
def test_changes(before, after, change):
    assert compare_faults([faults_in(before)], [faults_in(after)]) is change


def test_a_number_of_failures_that_varies_fails_no_pull():
    def sides(*counts):
        return [[faults_in("FAIL: got 1\n" * count) for count in side] for side in counts]

    assert compare_faults(*sides((3, 5), (4, 6))) is FaultChange.NONE
    assert compare_faults(*sides((3, 5), (6, 7))) is FaultChange.OTHER
    assert compare_faults(*sides((3, 3), (3, 4))) is FaultChange.SOMETIMES


@pytest.mark.parametrize("report", ["--output-junit {output}", ""])
def test_a_program_under_ctest(suite, report):
    program("ctest", "cmake")

    def ran(script):
        tests = "add_test(ok true)\nadd_test(also true)\nadd_test(sum ./sum)"
        suite.write({"CTestTestfile.cmake": tests, "sum": f"#!/bin/sh\n{script}\nexit 1"})
        return suite.run(f"ctest {report}")

    old = "echo t.c:$$:test_a:FAIL: Was $$; seq 30000"
    usual = ran(old)
    assert codes(usual, ran(old)) == []
    assert worsened(usual, ran(f"echo t.c:1:test_b:FAIL; {old}")) == ["sum"]
    assert worsened(usual, ran("kill -SEGV $$")) == ["sum"]


def test_sections_and_assertions_of_catch2(suite):
    def ran(*sections):
        rule, dots = "-" * 79, "." * 79
        parts = [
            f"{rule}\nsum\n  {name}\n{rule}\ns.cc:1\n{dots}\n\n"
            + "s.cc:2: FAILED:\n  x\n\n" * count
            for name, count in sections
        ]
        totals = "test cases: 3 | 2 passed | 1 failed\nassertions: 9\n"
        return suite.replay("".join(parts) + totals, 1)

    usual = ran(("f8", 1))
    assert codes(usual, usual) == []
    assert worsened(usual, ran(("f8", 2))) == worsened(usual, ran(("f8", 1), ("f32", 1))) == ["sum"]
    assert codes(usual, ran(("f32", 1))) == ["incomplete"]
    assert compare_runs([usual], [ran(("f8", 1), ("f32", 1))], ()).gains == {
        "sum": "newly fails in f32"
    }
    suite.write({"sum": "#!/bin/sh\ncat ../replayed; exit 1"})
    assert "leave out -a" in suite.run("./sum -a").message


def test_junits_assert_all(suite):
    def ran(count):
        failure = f'<failure message="Multiple Failures ({count} failures)"/>'
        cases = f'<testcase name="a"/><testcase name="b"/><testcase name="all">{failure}</testcase>'
        suite.write({"r": f"<testsuite>{cases}</testsuite>"})
        return suite.run("cp r {output}; exit 1")

    assert (worsened(ran(2), ran(3)), codes(ran(3), ran(2))) == (["all"], [])
