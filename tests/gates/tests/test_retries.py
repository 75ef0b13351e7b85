"""A tool's own retries are attempts of one test."""

import sys

import pytest

from tests.gates.tests.suites import Suite, codes, states
from tests.support.programs import program


@pytest.fixture
def suite(tmp_path):
    return Suite(tmp_path)


def assert_tries_are_one_test(steady, flaky, failing):
    assert len({len(states(run)) for run in (steady, flaky, failing)}) == 1
    assert codes(steady, flaky) == ["flaky"]
    assert codes(steady, failing) == ["gate_failed"]
    for before, after in (flaky, flaky), (flaky, steady), (failing, failing), (failing, steady):
        assert codes(before, after) == []
    assert codes(flaky, failing) == ["flaky"]


def case(inside="", name="x"):
    return f'<testcase classname="m" name="{name}">{inside}</testcase>'


PASS, FAIL = case(), case("<failure/>")
GO = '<properties><property name="go.version" value="go1.19.8"/></properties>'
SUREFIRE = 'name="m" schema="https://maven.apache.org/surefire/surefire-test-report.xsd"'
ATTEMPTS_PROPERTY = '<properties><property name="stackqual-tries" value="{}"/></properties>'
# The suite's attributes, and how the test stands in it if it needs a retry or fails every try.
FORMS = {
    "pytest-rerunfailures": ('name="pytest" tests="3"', PASS * 2, PASS * 2 + FAIL),
    "gotestsum": ('name="m"', GO + FAIL + PASS, GO + FAIL * 3),
    "gradle": ('name="m" timestamp="2026-01-01T00:00:00"', FAIL * 2 + PASS, FAIL * 3),
    "surefire": (SUREFIRE, case("<flakyFailure/>"), case("<failure/><rerunFailure/>")),
    "jest": (
        'name="m"',
        case(ATTEMPTS_PROPERTY.format(2)),
        case("<failure/>" + ATTEMPTS_PROPERTY.format(3)),
    ),
}


@pytest.mark.parametrize(("head", "flaky", "failing"), FORMS.values(), ids=FORMS)
def test_junit(suite, head, flaky, failing):
    def ran(tries, exit):
        suite.write({"r": f"<testsuite {head}>{tries}{case(name='a')}{case(name='b')}</testsuite>"})
        return suite.run(f"cp r {{output}}; exit {exit}")

    assert_tries_are_one_test(ran(PASS, 0), ran(flaky, 0), ran(failing, 1))
    # Some are told to fail the build for a flake.
    assert codes(ran(flaky, 1), ran(flaky, 1)) == []
    assert codes(ran(PASS, 0), ran(flaky, 1)) == ["flaky"]


def test_any_runner_may_list_attempts_in_a_row(suite):
    def ran(tries, exit):
        suite.write({"r": f"<testsuite>{tries}{case(name='a')}{case(name='b')}</testsuite>"})
        return suite.run(f"cp r {{output}}; exit {exit}")

    assert_tries_are_one_test(ran(PASS, 0), ran(FAIL + PASS, 0), ran(FAIL * 3, 1))
    # These are tests that share a name.
    assert codes(ran(PASS * 2, 0), ran(FAIL + PASS, 1)) == ["gate_failed"]
    assert codes(ran(FAIL, 1), ran(FAIL * 2, 1)) == ["incomplete"]


def test_surefire_counts_its_reruns(suite):
    cases = case("<failure/><rerunFailure/><rerunFailure/>") + case("<flakyFailure/>", "y")
    suite.write({"r": f'<testsuite {SUREFIRE} tests="5" failures="4">{cases}</testsuite>'})
    assert suite.run("cp r {output}; exit 1").detail["trouble"] is None


def test_a_suite_that_pytest_runs_on_each_worker_has_no_retry(suite):
    suite.write(
        {"r": f'<testsuite name="pytest" tests="4">{(PASS + case(name="a")) * 2}</testsuite>'}
    )
    assert [*states(suite.run("cp r {output}")).values()] == ["passed"] * 4


def test_a_failed_teardown_is_no_retry(suite):
    def ran(cases):
        suite.write({"r": f'<testsuite name="pytest">{cases}{case(name="a")}</testsuite>'})
        return suite.run("cp r {output}; exit 1")

    both = ran(FAIL + case('<error message="failed on teardown with x"/>'))
    assert (codes(ran(FAIL), both), codes(both, ran(FAIL))) == (["gate_failed"], [])


@pytest.mark.parametrize(
    "said", ["x failed (1 runs remaining out of 2).", "\tx failed on attempt 1! Retrying!"]
)
def test_plugins_that_only_print_their_retries(suite, said):
    suite.write({"r": f'<testsuite name="pytest">{PASS}{case(name="a")}</testsuite>'})
    run = suite.run(f"echo '{said}'; cp r {{output}}")
    assert states(run) == {"m::a": "passed", "m::x": "passed on a retry"}


def test_bazel(suite):
    def ran(said):
        suite.write({"r": f"<testsuite>{PASS}</testsuite>"})
        return suite.run(f"echo '//a:t      {said} in 0.1s'; cp r {{output}}")

    steady, flaky = ran("PASSED"), ran("FLAKY, failed in 1 out of 2")
    assert (codes(steady, flaky), codes(flaky, flaky), codes(flaky, steady)) == (["flaky"], [], [])


FLAKY = "case $X in fail) false;; flaky) rm tried 2>/dev/null || ! touch tried;; esac"
PROGRAM = f"""#!/bin/sh
{FLAKY} && word='      OK' || word=' FAILED '
echo '[==========] Running 2 tests from 1 test suite.'
printf '[ RUN      ] S.%s\\n[ %s ] S.%s (0 ms)\\n' a '      OK' a x "$word" x
echo '[==========] 2 tests from 1 test suite ran.'
test "$word" = '      OK'
"""


@pytest.mark.parametrize("report", ["--output-junit {output}", "-Q --output-junit {output}", ""])
@pytest.mark.parametrize("script", [f"#!/bin/sh\n{FLAKY}", PROGRAM], ids=["plain", "googletest"])
def test_ctest_repeat(suite, report, script):
    program("ctest", "cmake")
    tests = "add_test(x ./x)\nadd_test(a true)\nadd_test(b true)"
    suite.write({"CTestTestfile.cmake": tests, "x": script})
    ctest = f"ctest --repeat until-pass:3 {report}"
    assert_tries_are_one_test(*(suite.run(f"X={x} {ctest}") for x in ("ok", "flaky", "fail")))


def test_what_lits_xunit_output_hides(suite):
    config = "config.name = 's.t'\nconfig.suffixes = ['.t']\nconfig.test_format = ShTest()"
    suite.write({"lit.cfg": f"from lit.formats import ShTest\n{config}", "ok.t": "RUN: true"})
    suite.write({"d.e/known.t": "XFAIL: !gpu\nRUN: false", "always.t": "XFAIL: *\nRUN: false"})
    suite.write({"retry.t": "ALLOW_RETRIES: 1\nRUN: sh -c 'rm %t || ! touch %t'"})
    lit = f"{sys.executable} -c 'from lit.main import main; main()' --xunit-xml-output {{output}} ."
    assert states(suite.run(f"{lit} -sv")) == {
        "s-t.d_e::known.t": "expected to fail",
        "s-t.s-t::always.t": "expected to fail",
        "s-t.s-t::ok.t": "passed",
        "s-t.s-t::retry.t": "passed on a retry",
    }
    assert "use lit -o" in suite.run(f"LIT_OPTS= {lit} -s").message
    assert states(suite.run(f"{lit} >/dev/null"))["s-t.s-t::always.t"] == "expected to fail"
