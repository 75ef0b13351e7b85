"""TAP and Catch2 in the shapes that their programs print, and runs that print no results."""

import random

import pytest

from stackqual.gates.formats.test_reports.programs import cases_inside, read_tap
from stackqual.gates.formats.test_reports.tree import Tree
from tests.gates.tests.suites import Suite, codes, files, judged, regressed, states

NESTED = """TAP version 14
# Subtest: group
    ok 1 - a # time=3ms
    not ok 2 - b
      ---
      error: |-
        ok 9 - quoted
      ...
    1..2
not ok 1 - group
ok 2 - issue \\#5 # SKIP no disk
not ok 3 - later # TODO
ok 4 - made /tmp/tmp.x81 in 12ms
1..4
"""
PROVE = "t/a.t .. \n1..1\nok 1 - a\nok\nt/b.t .. \nnot ok 1 - a\n1..1\nFailed 1/1 subtests\n"


@pytest.fixture
def suite(tmp_path):
    return Suite(tmp_path)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            NESTED,
            {
                "group::a": "passed",
                "group::b": "failed",
                "issue #5": "skipped",
                "later": "expected to fail",
                "made … in …": "passed",
            },
        ),
        (PROVE, {"t/a.t::a": "passed", "t/b.t::a": "failed"}),
        ("1..1\nok 1 a\nok 1 b\n1..1\n1..1\nok - c", dict.fromkeys("abc", "passed")),
    ],
)
@pytest.mark.parametrize("command", ["cat out", "cp out {output}"])
@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n"), ("\n", " \n\n")])
def test_complete_tap(suite, text, expected, command, start, newline):
    suite.write({"out": start + text.replace("\n", newline)})
    run = suite.run(command)
    assert (states(run), run.detail["trouble"]) == (expected, None)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1..2\nok 1", "plans 2 tests and reports 1"),
        ("1..2\nok 1\nok 3", "plans 2 tests and reports 1"),
        ("1..2\nok 1\nok 2\nok 2", "reports a test twice"),
        ("1..1\nok 1\nBail out! no database", "no database"),
        ("TAP version 13\nok 1", "no plan"),
        ("ok 1\nok 2\nok 1\n1..1", "no plan"),
        ("1..1\nok 1\n1..3", "plans 3"),
        ("ok 1\nok 2", "printed no test results"),
    ],
)
def test_tap_that_is_cut_short_never_passes(suite, text, words):
    run = suite.replay(text)
    assert words in judged(run, run).reasons[0].message


def test_no_prefix_of_a_tap_stream_looks_complete():
    chance = random.Random(1)
    for _ in range(200):
        count = chance.randint(1, 9)
        lines = [f"{chance.choice(['ok', 'not ok'])} {n + 1} - t{n}" for n in range(count)]
        lines.insert(chance.choice([0, count]), f"1..{count}")
        whole = read_tap("\n".join(lines), declared=True)
        assert (len(whole.cases), whole.unfinished) == (count, "")
        assert read_tap("\n".join(lines[: chance.randint(0, count)]), declared=True).unfinished


def test_tap_goes_by_descriptions_and_finds_their_files(suite):
    suite.write({"t/sum.c": 'ok(1, "adds"); ok(0, "old");'})
    usual = suite.replay("1..2\nok 1 - adds\nnot ok 2 - old")
    assert files(usual)["adds"] == "t/sum.c"
    assert codes(usual, suite.replay("1..3\nok 1 - new\nok 2 - adds\nnot ok 3 - old")) == []
    renamed = suite.replay("1..2\nok 1 - sums\nnot ok 2 - old")
    assert (codes(usual, renamed), codes(usual, renamed, changed=["t/sum.c"])) == (
        ["incomplete"],
        [],
    )
    # Without descriptions, nothing tells that the failure is still the same one.
    before, after = suite.replay("1..2\nok\nnot ok"), suite.replay("1..2\nnot ok\nok")
    assert codes(before, after) == ["incomplete"]


def test_tap_files_are_told_apart_by_name(suite):
    suite.write({"one": "1..1\nok 1 - a", "two": "1..2\nok 1 - a"})
    usual = suite.run("cp one x.tap; cp one y.tap", reports=["*.tap"])
    assert states(usual) == {"x::a": "passed", "y::a": "passed"}
    assert regressed(usual, suite.run("cp one x.tap; cp two y.tap", reports=["*.tap"])) == ["y"]


def test_the_exit_status_counts_only_where_there_never_were_results(suite):
    suite.write({"t/sum.c": '"adds"'})
    quiet, fails, tap = (
        suite.replay(text, exit, fallback="exit_status")
        for text, exit in [("fine", 0), ("error: 1 is not 2", 2), ("1..1\nok 1 - adds", 0)]
    )
    assert [codes(quiet, quiet), codes(quiet, tap), codes(fails, quiet)] == [[], [], []]
    (reason,) = judged(quiet, fails).reasons
    assert (reason.code, reason.message.endswith("1 is not 2 (exit 2)")) == ("gate_failed", True)
    assert codes(fails, fails) == ["baseline_broken"]
    assert codes(tap, quiet, changed=["t/sum.c"]) == ["incomplete"]
    assert codes(*[suite.replay("fine")] * 2) == ["no_evidence"]


def test_a_runner_that_counts_a_failure_and_exits_0_does_not_pass(suite):
    def ran(text):
        return suite.replay(text, fallback="exit_status")

    fine = ran("Tests failed: 0\n9 passed, 0 failed\nexpected failures: 2\nread 3 failed as meant")
    assert codes(fine, fine) == []
    for count in ("Tests failed: 1", "9 tests, 2 failures\r", "1 of 9 tests failed.", "FAILED: 12"):
        assert codes(fine, ran(count)) == ["gate_failed"]
    bad = ran("12 sum == 5 - FAIL\nTests failed: 1")
    assert [item.message for item in judged(fine, bad).items] == ["12 sum == 5 - FAIL"]
    assert codes(bad, bad) == ["baseline_broken"]


LONG = "a name that is far too long for the console to hold in one line, as it has <many> words"
NAMES = ["ok", "bad", "may", LONG]
LISTINGS = {
    "--list-test-names-only": "{}\t@../t/sum.cc:8\n",
    "--list-tests": "<TestCase>\n<Name>{}</Name>\n<ClassName/>\n<Tags>[x]</Tags>\n"
    "<SourceInfo>\n<File>../t/sum.cc</File>\n<Line>8</Line>\n</SourceInfo>\n</TestCase>\n",
}


def failure(header, said="  CHECK( false )"):
    return (
        f"{'-' * 79}\n{header}\n{'-' * 79}\nsum.cc:1\n{'.' * 79}\n\nsum.cc:2: FAILED:\n{said}\n\n"
    )


FAILURES = (
    failure("bad\n  a section") + failure("may") + failure(LONG.replace("<many> ", "<many>\n"))
)
TOTALS = f"{'=' * 79}\ntest cases: 4 | 1 passed | 2 failed | 1 failed as expected\nassertions: 4\n"
BANNER = "sum is a Catch v2.13.10 host application.\n"


@pytest.fixture(params=LISTINGS, ids=["v2", "v3"])
def catch2(request, tmp_path):
    def ask(argv, folder):
        names = ["may"] if "[!mayfail]" in argv[1] else NAMES
        names = [name.replace("<", "&lt;") if "xml" in argv else name for name in names]
        return "".join(map(LISTINGS[request.param].format, names)) * (request.param in argv)

    (tmp_path / "sum").write_bytes(b"\x7fELF")
    tree = Tree(tmp_path, "/tree", ask=ask)
    return lambda text, command="/tree/sum": cases_inside(text, tree, [command], "/tree")


def test_catch2_is_asked_for_the_cases_that_pass(catch2):
    inner = catch2(BANNER + FAILURES + TOTALS)
    expected = dict(zip(NAMES, ["passed", "failed", "expected to fail", "failed"], strict=True))
    assert ({case.name: case.state for case in inner.cases}, inner.unfinished) == (expected, "")
    assert {case.hints for case in inner.cases} == {("t/sum.cc",)}
    assert len(catch2("All tests passed (9 assertions in 4 test cases)\n").cases) == 4
    assert catch2("Filters: ok\nAll tests passed (1 assertion in 1 test case)\n").singled_out
    wrapped = catch2(BANNER + FAILURES + TOTALS, "/bin/sh")
    assert [case.name for case in wrapped.cases] == ["bad", "may", LONG, "(the cases that pass)"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (BANNER + FAILURES, "before its totals"),
        ("Randomness seeded to: 1\n", "before its totals"),
        (failure("ok", "due to a fatal error condition:\n  SIGSEGV") + TOTALS, "stopped in ok"),
        (failure("bad") + "test cases: 2 | 1 passed | 1 failed\nassertions: 2", "2 of its 4"),
        (failure("bad") + TOTALS, "more failures than it names"),
    ],
)
def test_catch2_that_did_not_finish(catch2, text, words):
    assert words in catch2(text).unfinished
