"""JUnit XML in the shapes that each tool gives it, cut down to what the reader looks at."""

import pytest

from stackqual.gates.formats.test_reports.cases import CaseState
from stackqual.gates.formats.test_reports.reader import read_reports

CATCH2 = """<testsuites><testsuite name="c" errors="0" failures="2" tests="6" hostname="tbd">
<testcase classname="c.global" name="ok" status="run"/>
<testcase classname="c.global" name="bad" status="run"><failure message="1 == 2"/></testcase>
<testcase classname="c.global" name="may" status="run">
  <skipped message="TEST_CASE tagged with !mayfail"/><failure message="false"/>
</testcase><system-out/></testsuite></testsuites>"""
DOCTEST = """<testsuites><testsuite name="d" failures="0" tests="9" doctest_version="2.4.11">
<testcase classname="d.cc" name="ok" status="run"/></testsuite></testsuites>"""
GOOGLETEST = """<testsuites tests="4" failures="1" name="AllTests">
<testsuite name="Sum" tests="4" failures="1">
<testcase name="ok" status="run" result="completed" classname="Sum"/>
<testcase name="bad" status="run" result="completed" classname="Sum"><failure/><failure/></testcase>
<testcase name="skip" status="run" result="skipped" classname="Sum"/>
<testcase name="off" status="notrun" result="suppressed" classname="Sum"/>
</testsuite></testsuites>"""
GOOGLETEST_LIST = """<testsuites tests="1" name="AllTests"><testsuite name="Sum" tests="1">
<testcase name="ok" file="g.cc" line="2"/></testsuite></testsuites>"""
NEXTEST = """<testsuites name="nextest-run" tests="2" failures="1">
<testsuite name="sum" tests="2" failures="1">
<testcase name="flaky" classname="sum"><flakyFailure>once<system-out/></flakyFailure></testcase>
<testcase name="bad" classname="sum"><failure/><rerunFailure/></testcase>
</testsuite></testsuites>"""
NODE = """<testsuites><testcase name="ok" classname="test"/>
<testcase name="todo" classname="test"><skipped type="todo"/><failure/></testcase></testsuites>"""
JEST = """<testsuites name="jest tests" tests="1" failures="0">
<testsuite name="sum" errors="0" tests="1"><testcase classname="ok" name="ok"/>{}</testsuite>
{}</testsuites>"""
JEST_UNLOADED = """<testsuite name="b.test.js" errors="1" tests="0">
<testcase classname="Test suite failed to run" name="b.test.js"><error/></testcase></testsuite>"""
SUREFIRE_FIXTURE = """<testsuite name="a.SetTest" tests="1" errors="1">
<testcase name="" classname="a.SetTest"><error message="setup"/></testcase></testsuite>"""


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "report").write_text(text)
        return read_reports([tmp_path / "report"])

    return read


@pytest.mark.parametrize(
    ("text", "states"),
    [
        (
            CATCH2,
            {"ok": CaseState.PASSED, "bad": CaseState.FAILED, "may": CaseState.EXPECTED_FAILURE},
        ),
        (DOCTEST, {"ok": CaseState.PASSED}),
        (
            GOOGLETEST,
            {
                "ok": CaseState.PASSED,
                "bad": CaseState.FAILED,
                "skip": CaseState.SKIPPED,
                "off": CaseState.SKIPPED,
            },
        ),
        (NEXTEST, {"flaky": CaseState.RETRIED, "bad": CaseState.FAILED}),
        (NODE, {"ok": CaseState.PASSED, "todo": CaseState.EXPECTED_FAILURE}),
        (JEST.format("", ""), {"ok": CaseState.PASSED}),
    ],
    ids=["catch2", "doctest", "googletest", "nextest", "node", "jest"],
)
def test_a_complete_report(read, text, states):
    report = read(text)
    assert {case.name.rpartition("::")[2]: case.state for case in report.cases} == states
    assert report.gaps == []


@pytest.mark.parametrize(
    ("text", "gap"),
    [
        (CATCH2.replace("failure ", "system-out "), "more failures than the 0 it lists"),
        (GOOGLETEST_LIST, "listed its tests and ran none"),
        (JEST.format('<testcase classname="later" name="later"/>', ""), "test.todo"),
        (JEST.format("", JEST_UNLOADED), "jest could not run b.test.js"),
        (SUREFIRE_FIXTURE, "suite a.SetTest has an error outside its tests"),
    ],
    ids=["catch2", "googletest", "jest todo", "jest unloaded", "surefire"],
)
def test_a_report_that_only_looks_complete(read, text, gap):
    (found,) = read(text).gaps
    assert gap in found
