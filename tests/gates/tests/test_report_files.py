"""Reports as tools really write them: with colours, odd names, and behind links."""

import pytest

from stackqual.gates.formats.test_reports.cases import without_addresses
from stackqual.gates.tests.runs import attempt_of
from tests.gates.tests.suites import Suite, codes, states

REPORT = '<testsuite><testcase name="{}"/></testsuite>'


@pytest.fixture
def suite(tmp_path):
    return Suite(tmp_path)


def read(suite, xml, encoding="utf-8", log=""):
    (suite.tree / "r").write_bytes(xml.encode(encoding))
    return suite.run(f"echo '{log}'; cp r {{output}}")


@pytest.mark.parametrize("escape", ["\x1b", "&#27;", "&#x1B;", "&#x001b;", "#x1B"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_colours(suite, escape, encoding):
    red = f"{escape}[1;31mé{escape}[0m\x00\x08&#7;"
    cases = f'<testcase name="{red}"><failure message="{red}&#10;&#9;b">{red}</failure></testcase>'
    run = read(suite, f"<testsuite>\r\n{cases}</testsuite>", encoding)
    assert (attempt_of(run).results.messages, run.detail["trouble"]) == ({"é": "é b"}, None)


def test_an_empty_name(suite):
    def ran(inside=""):
        cases = f'<testcase classname="sum" name="">{inside}</testcase><testcase name="a"/>'
        return read(suite, f"<testsuite>{cases}</testsuite>")

    assert states(ran()) == {"a": "passed", "sum::(no name)": "passed"}
    assert (codes(ran(), ran()), codes(ran(), ran("<failure/>"))) == ([], ["gate_failed"])


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("All/Pool.Works/0x55d0c3a1b2c0", "All/Pool.Works/0x5611aa00ff10"),
        ("All/Pool.Works/0x1c3f2a0", "All/Pool.Works/0x8d42b0"),
        ("t[<function f at 0x7f3a2b1c0d40>]", "t[<function f at 0x102e5f3a0>]"),
        ("t(0x00007ffd5e8c1a20)", "t(0x0000ffffd2c81b38)"),
        ("t/0x602000000010", "t/0x603000000a40"),
        ("TestSum/&{0xc000012345}", "TestSum/&{0xc0000b4010}"),
        ("t[1] a.Box@1b6d3586, [I@4554617c", "t[1] a.Box@74a1448, [I@1540e19d"),
        ("A/B.c/8-byte object <B1-C0 D1-04>", "A/B.c/8-byte object <10-22 D1-55>"),
    ],
)
def test_an_address_is_no_part_of_a_name(suite, one, other):
    one, other = (REPORT.format(n.replace("&", "&amp;").replace("<", "&lt;")) for n in (one, other))
    assert codes(read(suite, one), read(suite, other)) == []


def test_nor_is_the_time_that_xmlrunner_adds(suite):
    xml = '<testsuite name="m.T-20261231034344"><testcase classname="m.T" name="a"/></testsuite>'
    assert states(read(suite, xml)) == {"m.T::a": "passed"}


@pytest.mark.parametrize(
    "name", ["t[0xdeadbeef]", "t[0x7fffffffffff]", "t[0x7ff0000000000000]", "t[Ann@beefed.org]"]
)
def test_a_constant_stays(name):
    assert without_addresses(name) == name


@pytest.mark.parametrize(
    ("inside", "reason"),
    [
        ('<skipped message="no GPU">t.py:3: no GPU</skipped>', "no GPU"),
        ("<skipped>no GPU</skipped>", "no GPU"),
        ('<skipped message="g.cc:5&#10;no GPU"/>', "no GPU"),
        ('<skipped message="SKIP_RETURN_CODE=77"/><system-out>hi\nno GPU\n</system-out>', "no GPU"),
        (
            "<skipped message=\"collection skipped\">('/t/a.py', 2, 'Skipped: no GPU')</skipped>",
            "no GPU",
        ),
        (
            '<skipped message="=== RUN   T&#10;    a_test.go:4: no GPU&#10;--- SKIP: T (0.01s)"/>',
            "no GPU",
        ),
    ],
)
def test_the_reason_for_a_skip_is_kept(suite, inside, reason):
    run = read(suite, f'<testsuite><testcase name="a">{inside}</testcase></testsuite>')
    assert attempt_of(run).results.messages == {"a": reason}


def test_a_file_that_jest_cannot_load(suite):
    usual = read(suite, REPORT.format("a"))
    broken = read(suite, REPORT.format("a"), log="  \u25cf Test suite failed to run")
    assert (codes(usual, broken), codes(broken, broken)) == (["incomplete"], ["baseline_broken"])


BAZEL = "mkdir -p ../logs/a ../logs/b; ln -sfn ../logs bazel-testlogs; ln -sfn .. bazel-out"


def test_reports_behind_a_link(suite):
    def ran(names, pattern="bazel-testlogs/**/test.xml"):
        copies = "".join(f"; cp --remove-destination {n} ../logs/{n}/test.xml" for n in names)
        return suite.run(BAZEL + copies, reports=[pattern])

    suite.write({name: REPORT.format(name) for name in "ab"})
    assert "does not follow a link such as bazel-testlogs" in ran("ab", "**/test.xml").message
    for pattern in "bazel-testlogs/**/test.xml", "bazel-t*/*/test.xml", "**/bazel-testlogs/*/*.xml":
        assert states(run := ran("ab", pattern)) == {"a": "passed", "b": "passed"}
        assert run.ok
    assert "b/test.xml is behind a link and is older than the run" in ran("a").message


def test_a_report_that_is_a_link_or_is_reached_twice(suite):
    suite.write({"a": REPORT.format("a"), "b": REPORT.format("b")})
    command = "mkdir out; cp a out/a.xml; ln -s out last; cp b ../b; ln -s ../../b out/b.xml"
    assert states(suite.run(command, reports=["*/*.xml"])) == {"a": "passed", "b": "passed"}
