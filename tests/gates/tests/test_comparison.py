"""Reading test reports, finding each test's file, and comparing two sides."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stackqual.gates.formats.test_reports import cases, reader
from stackqual.gates.formats.test_reports.cases import (
    FAILURES,
    Case,
    CaseState,
    ReportError,
    Results,
)
from stackqual.gates.formats.test_reports.reader import condense, read_reports
from stackqual.gates.formats.test_reports.tree import dormant, files_of, tree_files
from stackqual.gates.tests.comparison import (
    TRANSITIONS,
    CaseChange,
    SuiteAttempt,
    classify,
    compare,
)
from tests.support.programs import program

LETTERS = {
    "P": CaseState.PASSED,
    "F": CaseState.FAILED,
    "T": CaseState.TIMEOUT,
    "!": CaseState.UNEXPECTED_PASS,
    "R": CaseState.RETRIED,
    "S": CaseState.SKIPPED,
    "U": CaseState.UNSUPPORTED,
    "X": CaseState.EXPECTED_FAILURE,
    "?": CaseState.UNCLEAR,
    "-": CaseState.ABSENT,
    "_": CaseState.UNREPORTED,
}


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "report"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_reports([path])

    return read


def written(folder, files, *command):
    """The report that a real tool writes to ``report``."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    subprocess.run(command, cwd=folder, capture_output=True, timeout=100)
    return read_reports([folder / "report"])


def states(report):
    return {case.name: case.state for case in report.cases}


def files(report, folder):
    return set(files_of(report.cases, tree_files(folder), str(folder)))


def test_a_real_pytest_report(tmp_path):
    module = """
import pytest
def test_bad(): assert 1 == 2
@pytest.mark.skip
def test_skip(): pass
@pytest.mark.xfail
def test_known(): assert 0
@pytest.fixture
def leaky():
    yield
    raise RuntimeError
def test_leak(leaky): pytest.skip()
class TestK:
    @pytest.mark.parametrize("x", ["a.b/c"])
    def test_p(self, x): pass
def test_stop(): raise KeyboardInterrupt
"""
    sources = {"t/test_a.py": module, "t/test_b.py": "import no_such_module"}
    options = ["--junitxml=report", "--continue-on-collection-errors", "--disable-plugin-autoload"]
    report = written(tmp_path, sources, sys.executable, "-m", "pytest", *options)
    assert states(report) == {
        "t.test_b": CaseState.FAILED,
        "t.test_a::test_bad": CaseState.FAILED,
        "t.test_a::test_skip": CaseState.SKIPPED,
        "t.test_a::test_known": CaseState.EXPECTED_FAILURE,
        "t.test_a::test_leak": CaseState.FAILED,
        "t.test_a.TestK::test_p[a.b/c]": CaseState.PASSED,
    }
    assert report.gaps == [
        "pytest could not collect t.test_b: ModuleNotFoundError: No module named 'no_such_module'",
        "the run stopped in the middle of a test",
    ]
    assert files(report, tmp_path) == set(sources)


def test_a_real_ctest_report(tmp_path):
    listing = """
add_test(ok true)
add_test(bad sh -c "echo oops; exit 1")
add_test(missing ./nothing)
add_test(off true)
add_test(skip sh -c "exit 77")
set_tests_properties(off PROPERTIES DISABLED 1)
set_tests_properties(skip PROPERTIES SKIP_RETURN_CODE 77)
"""
    command = [program("ctest", "cmake"), "--output-junit", "report"]
    report = written(tmp_path, {"CTestTestfile.cmake": listing, "ok.py": ""}, *command)
    assert states(report) == {
        "ok": CaseState.PASSED,
        "bad": CaseState.FAILED,
        "missing": CaseState.FAILED,
        "off": CaseState.SKIPPED,
        "skip": CaseState.SKIPPED,
    }
    assert (report.gaps, report.cases[1].text, files(report, tmp_path)) == ([], "oops\n", {None})


def test_both_real_lit_reports(tmp_path):
    suite = {
        "test/ok.t": "RUN: true",
        "test/sub/bad.t": "RUN: false",
        "test/gpu.t": "REQUIRES: gpu\nRUN: true",
        "test/known.t": "XFAIL: *\nRUN: false",
        "test/mended.t": "XFAIL: *\nRUN: true",
        "test/empty.t": "",
        "test/retry.t": "ALLOW_RETRIES: 1\nRUN: sh -c 'test -e %t || ! touch %t'",
    }
    config = "import lit.formats\nconfig.name = 's'\nconfig.suffixes = ['.t']\n"
    config += "config.test_format = lit.formats.ShTest()"
    lit = [Path(sys.executable).with_name("lit"), "test", "-o", "report", "--xunit-xml-output=xml"]
    report = written(tmp_path, {**suite, "test/lit.cfg": config, "other/ok.t": ""}, *lit)
    assert states(report) == {
        "s :: ok.t": CaseState.PASSED,
        "s :: sub/bad.t": CaseState.FAILED,
        "s :: gpu.t": CaseState.UNSUPPORTED,
        "s :: known.t": CaseState.EXPECTED_FAILURE,
        "s :: mended.t": CaseState.UNEXPECTED_PASS,
        "s :: empty.t": CaseState.FAILED,
        "s :: retry.t": CaseState.RETRIED,
    }
    xunit = read_reports([tmp_path / "xml"])
    assert states(xunit)["s.s::gpu.t"] is CaseState.UNSUPPORTED
    assert sum(case.state is CaseState.FAILED for case in xunit.cases) == 3
    assert files(report, tmp_path) == files(xunit, tmp_path) == set(suite)
    assert report.gaps == xunit.gaps == []


@pytest.mark.parametrize(
    ("code", "letter"),
    [("TIMEOUT", "T"), ("EXCLUDED", "S"), ("FIXED", "F"), ("NOEXE", "?"), ("fail", "F")],
)
def test_lit_codes(read, code, letter):
    report = read(json.dumps({"tests": [{"name": "s :: a", "code": code}]}))
    assert states(report) == {"s :: a": LETTERS[letter]}


@pytest.mark.parametrize(
    ("rest", "letter"),
    [
        ("><flakyFailure/>", "R"),
        ("><flakyError/>", "R"),
        ("><failure/><rerunFailure/>", "F"),
        ("><skipped/><error/>", "F"),
        (' status="notrun">', "S"),
        (' status="fail"><system-out/>', "F"),
        ("><Failure/>", "F"),
        ('><x:error xmlns:x="urn:x"/>', "F"),
        ('><skipped type="pytest.xfail"/><error/>', "F"),
        (' status="Passed">', "P"),
        (' status="timeout">', "T"),
        (' status="crashed">', "?"),
        ("><system-err>error</system-err>", "P"),
    ],
)
def test_junit_endings(read, rest, letter):
    report = read(f'<testsuite failures="0"><testcase name="a"{rest}</testcase></testsuite>')
    assert states(report) == {"a": LETTERS[letter]}


@pytest.mark.parametrize(
    ("head", "gap"),
    [
        ('<testsuites><testsuite tests="2">', "more tests"),
        ('<testsuites tests="2"><testsuite>', "more tests"),
        ('<testsuites><testsuite errors="1">', "more failures"),
        ('<testsuites><testsuite name="pytest" failures="1">', "more failures"),
        ("<testsuites><testsuite><error/>", "outside its tests"),
    ],
)
def test_a_report_that_disagrees_with_itself_has_a_gap(read, head, gap):
    (found,) = read(f'{head}<testcase name="a"/></testsuite></testsuites>').gaps
    assert gap in found


XML = '<testsuite>\n<testcase name="é"/>\n</testsuite>'
JSON = '{"tests": [\n{"name": "é", "code": "PASS"}]}'


@pytest.mark.parametrize("text", [XML, JSON])
def test_a_report_is_read_however_it_is_saved_and_never_in_part(read, text):
    for saved in ("\ufeff" + text, "\n" + text.replace("\n", "\r\n")):
        assert states(read(saved)) == {"é": CaseState.PASSED}
    for length in range(len(text)):
        with pytest.raises(ReportError):
            read(text[:length])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('<!DOCTYPE a [<!ENTITY b "c">]><testsuite name="&b;"/>', "DOCTYPE"),
        ("<html/>", "starts with <html>"),
        ('<?xml version="1.0" encoding="none"?><testsuite/>', "declared encoding"),
        (f'<?xml version="1.0" encoding="utf-8"?>{XML}'.encode("utf-16"), "that it declares"),
        (XML.encode("cp1252"), r"byte outside its encoding \(line 2, column 17"),
        (XML.replace("é", "&#xFFFF;"), "character that XML forbids"),
        (f'\n<?xml version="1.0"?>{XML}', "before its <.xml declaration"),
        (XML * 2, "more follows its end"),
        (XML[:20], "it is cut short"),
        ('<testsuite tests="1,200"/>', "tests='1,200', which is no count"),
        (JSON.encode("utf-16"), "lit's JSON in UTF-8"),
        (JSON.encode("cp1252"), "not UTF-8"),
        ("3 passed", "not JUnit XML"),
        ('{"results": []}', 'no list of "tests"'),
        ('{"tests": [{"name": "a"}]}', "number 1 lacks"),
        pytest.param('{"tests":' + "[" * 100_000, "JSON is broken", id="deep"),
    ],
)
def test_a_bad_report_is_refused_with_its_cause(read, content, cause):
    with pytest.raises(ReportError, match=cause):
        read(content)


def test_limits(read, tmp_path, monkeypatch):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(reader.MAX_BYTES + 1)
    with pytest.raises(ReportError, match="256 MiB"):
        read_reports([tmp_path / "huge"])
    monkeypatch.setattr(cases, "MAX_TESTS", 2)
    with pytest.raises(ReportError, match="more than 2 tests"):
        read("<testsuite>" + '<testcase name="a"/>' * 3 + "</testsuite>")


def test_a_program_is_summed_up_by_the_test_of_its_own_that_failed():
    case = Case("all", LETTERS["F"], text="PASS: adds\nFAIL: divides\n\nasserts 7 6 1\n")
    assert condense([case], [None], str)[0].messages == {"all": "FAIL: divides"}


def test_100_000_tests_are_kept_in_little_space(read):
    rows = (f'<testcase classname="t.m{n // 50}" name="test_{n}"/>' for n in range(100_000))
    found = read(f"<testsuite>{''.join(rows)}</testsuite>").cases
    results, _ = condense(found, files_of(found, [f"t/m{n}.py" for n in range(2000)], "/w"), str)
    packed = results.packed()
    assert len(packed) < 1_000_000
    assert (len(results.files), Results.unpacked(packed)) == (100_000, results)


@pytest.mark.parametrize(
    ("attributes", "paths", "file"),
    [
        ('classname="a.B$C"', ["m/src/a/B.java", "m/src/xa/B.java"], "m/src/a/B.java"),
        ('classname="a.B"', ["m/a/B.java", "n/a/B.java"], None),
        ('classname="a.b"', ["a.py", "a/b.py"], "a/b.py"),
        ('classname="src/a.test.ts"', ["src/a.test.ts"], "src/a.test.ts"),
        ('file="/w/t/a.cc"', ["t/a.cc", "u/t/a.cc"], "t/a.cc"),
        ('file="/other/t/a.cc"', ["t/a.cc"], None),
        ('file="./t/a.rb" classname="b"', ["t/a.rb", "b.py"], "t/a.rb"),
    ],
)
def test_a_file_is_named_only_when_it_is_sure(read, attributes, paths, file):
    report = read(f'<testsuite><testcase name="x" {attributes}/></testsuite>')
    assert files_of(report.cases, paths, "/w") == [file]


def finding(before, after):
    return classify(*(tuple(LETTERS[letter] for letter in side) for side in (before, after)))


@pytest.mark.parametrize(
    ("expected", "pairs"),
    {
        CaseChange.SAME: "P>P U>U X>X S>U PF>PP",
        CaseChange.NEW: "->P -_>P",
        CaseChange.FIXED: "F>P X>P S>P _>P >P",
        CaseChange.BROKEN: "PP>FF PP>FT P_>FF",
        CaseChange.NEW_FAILING: "-->FF",
        CaseChange.WORSE: "FF>TT XX>!! !!>FF SS>FF",
        CaseChange.STILL_FAILING: "FF>FF TT>FF",
        CaseChange.UNSTEADY: "PP>FP PP>RP PF>FF FF>FP -->FP PP>F_ FF>FT",
        CaseChange.UNSTEADY_BEFORE: "PF>FP RP>RR",
        CaseChange.LOST: "P>S P>U P>X P>- PP>PS R>S !>X",
        CaseChange.SILENCED: "F>S F>X",
        CaseChange.REMOVED: "F>- S>-",
        CaseChange.NEW_IDLE: "->S ->U ->X",
        CaseChange.UNCLEAR: "P>? ?>?",
        CaseChange.UNCOMPARED: "__>FF >FF _>S ??>FF",
        CaseChange.UNREPORTED: "P>_",
    }.items(),
)
def test_findings(expected, pairs):
    for pair in pairs.split():
        assert finding(*pair.split(">")) is expected, pair


@given(st.text("PFT!RSUX?-_", min_size=1, max_size=4))
def test_a_test_that_always_passed_is_harmless_only_if_it_still_does(after):
    harmless = TRANSITIONS[finding("PP", after)] in ("same", "changed", "fixed", "still_failing")
    assert harmless == (set(after) - {"_"} == {"P"})


def attempt(*tests):
    """Each test is a name and a letter, and all are in one file."""
    listing = [Case(test[:-1], LETTERS[test[-1]]) for test in tests]
    return [SuiteAttempt(condense(listing, ["t.py"] * len(listing), str)[0], complete=True)]


def test_a_test_may_go_only_with_a_change_to_its_file():
    before = attempt("aP", "bP")
    assert compare(before, attempt("aP"), {"t.py"}).of(CaseChange.REMOVED) == ["b"]
    assert compare(before, attempt("aP"), {"u.py"}).of(CaseChange.LOST) == ["b"]
    assert compare(before, attempt("aP", "bS"), {"t.py"}).of(CaseChange.LOST) == ["b"]
    assert compare(before, attempt("aP", "renamedS"), {"t.py"}).of(CaseChange.LOST) == ["b"]


@given(*[st.text("PFS", min_size=1, max_size=4)] * 2)
def test_tests_of_one_name_cannot_cover_for_each_other(before, after):
    comparison = compare(*(attempt(*(f"a{s}" for s in side)) for side in (before, after)), set())
    transitions = {TRANSITIONS[found] for found in CaseChange if comparison.of(found)}
    assert sum(comparison.states[state] for state in FAILURES) == after.count("F")
    if ("P" in before and "F" in after) or after.count("P") < before.count("P"):
        assert transitions & {"regressed", "worsened", "unknown"}


def reported(folder, *names):
    """One run of these passing pytest or lit tests, or failing ones if they end in an F."""
    listing = [Case(n.removesuffix("F"), LETTERS["F" if n[-1] == "F" else "P"]) for n in names]
    paths = [n.rpartition(" :: ")[2] if " :: " in n else f"{n.split('::')[0]}.py" for n in names]
    results = condense(listing, paths, str)[0]
    results.dormant = dormant(results, tree_files(folder), folder)
    return [SuiteAttempt(Results.unpacked(results.packed()), complete=True)]


def test_an_edit_does_not_excuse_a_test_that_is_still_in_its_file(tmp_path):
    (tmp_path / "test_a.py").write_text("def test_x(): ...\ndef test_y(p): ...\n")
    (tmp_path / "test_b.py").write_text("class Hidden:\r\n  async def test_z(self): ...\r\n")
    stay = ["s :: d/b.ll", "test_a::test_y[a::b/c]", "test_b::test_z"]
    go = ["s :: d/c.ll", "test_a::test_deleted"]
    before, after = (reported(tmp_path, "test_a::test_x", *more) for more in (stay + go, []))
    found = compare(before, after, {"test_a.py", "test_b.py", "d/b.ll", "d/c.ll"}, {"d/c.ll"})
    assert (found.of(CaseChange.LOST), found.of(CaseChange.REMOVED)) == (stay, go)


def test_an_old_failure_that_moves_is_not_blamed_on_the_pull(tmp_path):
    before = reported(tmp_path, "a::oldF", "a::fine")
    found = compare(before, reported(tmp_path, "b::oldF", "b::fineF", "c::oldF"), {"a.py"})
    assert found.of(CaseChange.MOVED_FAILING) == ["b::old"]
    assert found.of(CaseChange.NEW_FAILING) == ["b::fine", "c::old"]


def test_a_pytest_test_may_be_named_after_its_module(read):
    report = read('<testsuite name="pytest"><testcase classname="t" name="t"/></testsuite>')
    assert files_of(report.cases, ["t.py"], "/tree") == ["t.py"]
