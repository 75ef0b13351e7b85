"""Each reader, on what the real tool writes. Every suite has an old failure."""

import shutil
import sys

import pytest

from tests.gates.tests.suites import Suite, codes, files, judged, regressed, states
from tests.support.programs import program

CARGO = "cargo test --workspace --offline --target-dir target --no-fail-fast"
LIBRARY = """
/// ```
/// assert!(std::env::var("DOC").is_err());
/// ```
pub fn one() {}
#[cfg(test)] mod tests;
"""
UNIT = r"""
#[test] fn old() { println!("test fake ... ok\nrunning 3 tests"); assert_eq!(1, 2); }
#[test] #[ignore = "slow"] fn off() {}
#[test] #[should_panic] fn panics() { panic!() }
#[test] fn noisy() { std::process::Command::new("printf").arg("hi").status().unwrap(); }
"""
INTEGRATION = """
#[test] fn same() {
    match std::env::var(env!("CARGO_PKG_NAME")).as_deref() {
        Ok("abort") => std::process::abort(),
        Ok("exit") => std::process::exit(0),
        other => assert!(other.is_err()),
    }
}
"""
GOOGLETEST = """
#include <gtest/gtest.h>
struct Gpu : testing::Environment {
  void SetUp() override { if (getenv("NO_GPU")) GTEST_SKIP() << "no GPU"; }
};
auto* gpu = testing::AddGlobalTestEnvironment(new Gpu);
TEST(Sum, old) { EXPECT_EQ(1, 2); EXPECT_FALSE(getenv("AGAIN")); }
TEST(Sum, noisy) { for (int n = 0; n < 2000; n++) putchar('x'); }
TEST(Sum, DISABLED_off) {}
TEST(Sum, adds) {
  if (getenv("ABORT")) abort();
  if (getenv("EXIT")) exit(0);
  if (getenv("AT_EXIT")) atexit([] { fflush(stdout); abort(); });
  EXPECT_FALSE(getenv("BREAK"));
}
struct Each : testing::TestWithParam<int> {};
TEST_P(Each, works) {}
INSTANTIATE_TEST_SUITE_P(Small, Each, testing::Values(1));
"""
SCRIPTS = {
    "ok.sh": '#!/bin/sh\necho "FAIL: noise"; test -z "$BREAK"',
    "old.sh": "#!/bin/sh\necho error: boom; exit 1",
    "skip.sh": "#!/bin/sh\nexit 77",
    "tap.test": """#!/bin/sh
printf '1..3\\nok 1 - first\\nnot ok 2 - old\\n'
test -z "$ABORT" || kill -ABRT $$
echo "${BREAK:+not }ok 3 - last"
""",
}


@pytest.fixture
def suite(tmp_path):
    return Suite(tmp_path)


@pytest.fixture(scope="module")
def googletest(tmp_path_factory):
    program("g++", "g++ libgtest-dev")
    built = Suite(tmp_path_factory.mktemp("googletest"))
    built.write({"sum_test.cc": GOOGLETEST})
    built.prepare("g++ sum_test.cc -o sum -lgtest -lgtest_main -pthread")
    return built.tree


def assert_no_cut_passes(suite, whole, printed):
    """Even if the exit status is that of the whole run."""
    lines = printed.splitlines(keepends=True)
    for end in range(len(lines)):
        cut = suite.replay("".join(lines[:end]), whole.detail["exit"])
        assert codes(whole, cut) or states(cut) == states(whole), lines[end]


def test_cargo(suite):
    program("cargo", "cargo")
    for package in "ab":
        manifest = f'[package]\nname = "{package}"\nversion = "0.1.0"\nedition = "2021"'
        suite.write({f"{package}/Cargo.toml": manifest, f"{package}/tests/it.rs": INTEGRATION})
    workspace = '[workspace]\nmembers = ["a", "b"]\nresolver = "2"'
    suite.write({"Cargo.toml": workspace, "a/src/lib.rs": LIBRARY, "a/src/tests.rs": UNIT})
    usual, printed = suite.run(CARGO), suite.printed
    assert states(usual) == {
        "a/src/lib.rs::tests::noisy": "passed",
        "a/src/lib.rs::tests::off": "skipped",
        "a/src/lib.rs::tests::old": "failed",
        "a/src/lib.rs::tests::panics": "passed",
        "a/tests/it.rs::same": "passed",
        "b/tests/it.rs::same": "passed",
        "doc-tests of a::a/src/lib.rs - one": "passed",
    }
    assert files(usual)["a/src/lib.rs::tests::old"] == "a/src/tests.rs"
    assert codes(usual, usual) == []
    assert codes(usual, suite.replay(printed.replace("(line 2)", "(line 9)"), 101)) == []
    assert regressed(usual, suite.run(f"b=fail DOC=1 RUST_TEST_THREADS=1 {CARGO}")) == [
        "b/tests/it.rs::same",
        "doc-tests of a::a/src/lib.rs - one",
    ]
    crashed = suite.run(f"a=abort b=exit {CARGO}")
    assert {"a/tests/it.rs", "b/tests/it.rs"} <= set(regressed(usual, crashed))
    assert "same (signal: 6" in judged(usual, crashed).reasons[0].message
    assert codes(crashed, crashed) == ["baseline_broken"]
    assert codes(crashed, usual) == []
    stopped = suite.run(CARGO.removesuffix(" --no-fail-fast"))
    assert "add --no-fail-fast" in judged(stopped, stopped).reasons[0].message
    assert_no_cut_passes(suite, usual, printed)


@pytest.mark.parametrize("command", ["./sum", "./sum --gtest_output=xml:{output}", "ctest"])
def test_googletest_says_less_than_it_should(suite, googletest, command):
    program("ctest", "cmake")
    shutil.copytree(googletest, suite.tree, dirs_exist_ok=True)
    suite.write({"CTestTestfile.cmake": "add_test(sum ./sum)"})
    usual, skipped = suite.run(command), suite.run(f"NO_GPU=1 {command}")
    assert set(states(skipped).values()) == {"skipped"}
    assert judged(skipped, skipped).outcome == judged(usual, skipped).outcome == "inconclusive"
    stopped = suite.run(f"GTEST_FAIL_FAST=1 {command}")
    assert "leave out --gtest_fail_fast" in " ".join(
        reason.message for reason in judged(stopped, stopped).reasons
    )
    assert codes(usual, usual) == []
    (item,) = judged(usual, suite.run(f"AGAIN=1 {command}")).items
    assert (item.path.endswith("old"), item.transition) == (True, "worsened")


@pytest.mark.parametrize("report", ["--output-junit {output}", "--output-on-failure"])
def test_googletest_under_ctest(suite, googletest, report):
    program("ctest", "cmake")
    shutil.copytree(googletest, suite.tree, dirs_exist_ok=True)
    tests = "add_test(sum ./sum)\nadd_test(one ./sum --gtest_filter=Sum.noisy)\n"
    suite.write({"CTestTestfile.cmake": tests})
    ctest = f"ctest {report}"
    usual = suite.run(ctest)
    assert states(usual) == {
        "one": "passed",
        "sum::Small/Each.works/0": "passed",
        "sum::Sum.DISABLED_off": "skipped",
        "sum::Sum.adds": "passed",
        "sum::Sum.noisy": "passed",
        "sum::Sum.old": "failed",
    }
    assert set(files(usual).values()) == {"sum_test.cc"}
    assert codes(usual, usual) == []
    broken = suite.run(f"BREAK=1 {ctest}")
    assert regressed(usual, broken) == ["sum::Sum.adds"]
    assert codes(usual, broken, waived=["sum"]) == []
    assert regressed(usual, suite.run(f"AT_EXIT=1 {ctest}")) == ["sum"]
    for way in ("ABORT=1", "EXIT=1 GTEST_FILTER=-*.old"):
        cut = suite.run(f"{way} {ctest}")
        assert regressed(usual, cut) == ["sum", "sum::Sum.adds"]
        assert codes(cut, cut) == ["baseline_broken"]

    # All pass, so CTest keeps only the start of the output in its report.
    fewer = suite.run(f"GTEST_FILTER=-*.old:*.adds {ctest}")
    assert states(fewer)["sum::Small/Each.works/0"] == "passed"
    assert codes(usual, fewer) == ["incomplete"]
    assert codes(usual, fewer, changed=["sum_test.cc"]) == []

    suite.write({"CTestTestfile.cmake": tests + "set_tests_properties(sum PROPERTIES WILL_FAIL 1)"})
    assert states(suite.run(ctest))["sum::Sum.old"] == "expected to fail"
    suite.write({"CTestTestfile.cmake": tests.replace("sum ./sum", "sum true")})
    silent = suite.run(ctest)
    assert codes(usual, silent, changed=["sum_test.cc"]) == ["incomplete"]
    suite.write({"CTestTestfile.cmake": tests.replace("sum ./sum", "sum false")})
    assert codes(suite.run(ctest), usual) == ["baseline_broken"]


def test_a_case_that_ctest_runs_by_itself_has_a_file_and_must_end(suite, googletest):
    program("ctest", "cmake")
    shutil.copytree(googletest, suite.tree, dirs_exist_ok=True)
    tests = [f"add_test({n} ./sum --gtest_filter=Sum.{n})\n" for n in ("noisy", "adds")]
    suite.write({"CTestTestfile.cmake": "".join(tests)})
    usual = suite.run(ctest := "ctest --output-junit {output}")
    assert regressed(usual, suite.run(f"EXIT=1 {ctest}")) == ["adds"]
    suite.write({"CTestTestfile.cmake": tests[0]})
    fewer = suite.run(ctest)
    assert codes(usual, fewer) == ["incomplete"]
    assert codes(usual, fewer, changed=["sum_test.cc"]) == []


@pytest.mark.parametrize("report", ["--output-junit {output}", ""])
@pytest.mark.parametrize("value", ["8-byte object <B1-C0 D1-04>", '(0x563204d1c0b3 to "a", 1)'])
def test_an_address_is_no_part_of_a_discovered_cases_name(suite, googletest, report, value):
    program("ctest", "cmake")
    shutil.copytree(googletest, suite.tree, dirs_exist_ok=True)
    test = f"add_test([[Small/Each.works/{value}]] ./sum --gtest_filter=Small/Each.works/0)"
    suite.write({"CTestTestfile.cmake": test})
    assert states(suite.run(f"ctest {report}")) == {"Small/Each.works/0": "passed"}


def test_a_program_may_go_with_its_source_or_script(suite):
    program("ctest", "cmake")
    for name in "own", "tool":
        suite.write({f"tests/{name}.c": ""})
        shutil.copy(shutil.which("true"), suite.tree / name)
    tests = f"add_test(own {suite.tree}/own)\nadd_test(tool {suite.tree}/tool case)\n"
    tests += f"add_test(script sh {suite.tree}/tests/a.sh)"
    suite.write({"CTestTestfile.cmake": tests, "tests/a.sh": ""})
    expected = {"own": "tests/own.c", "script": "tests/a.sh"}
    assert files(usual := suite.run("ctest --output-junit {output}")) == expected
    dropped = suite.run("ctest -E own --output-junit {output}")
    assert codes(usual, dropped, changed=["tests/own.c"]) == ["incomplete"]

    program("meson", "meson ninja-build")
    suite.write({"meson.build": "project('p')\ntest('own', find_program('own'))"})
    suite.prepare("meson setup build")
    assert [*files(suite.run("meson test -C build")).values()] == ["tests/own.c"]
    suite.write({"tests/own": "the built program"})
    summary = "=\nAll 1 test passed\n=\n"
    printed = suite.replay(f"make check-TESTS\nPASS: tests/own\n{summary}", 0)
    assert files(printed) == {"tests/own": "tests/own.c"}


@pytest.mark.parametrize("report", ["--output-junit {output}", ""])
@pytest.mark.parametrize("command", ["./unbuilt", "sh -c ./unbuilt", "cmake -E env ./unbuilt"])
def test_a_program_that_was_never_built_hides_no_break(suite, report, command):
    program("ctest", "cmake")
    suite.write({"CTestTestfile.cmake": f"add_test(ok true)\nadd_test(unbuilt {command})"})
    run = suite.run(f"ctest {report}")
    (reason,) = judged(run, run).reasons
    assert (reason.code, "unbuilt" in reason.message) == ("baseline_broken", True)
    assert codes(run, run, waived=["unbuilt"]) == []


@pytest.mark.parametrize("option", ["-o", "--xunit-xml-output"])
def test_nor_does_one_that_lit_runs(suite, option):
    config = (
        'config.name = "s"\nconfig.suffixes = [".t"]\nconfig.test_format = lit.formats.ShTest()'
    )
    suite.write({"lit.cfg": f"import lit.formats\n{config}", "ok.t": "RUN: true"})
    suite.write({"old.t": "RUN: false", "unbuilt.t": "RUN: %S/unbuilt"})
    run = suite.run(
        f"{sys.executable} -c 'from lit.main import main; main()' {option} {{output}} ."
    )
    (reason,) = judged(run, run).reasons
    assert (reason.code, reason.files) == ("baseline_broken", ("unbuilt.t",))


def test_automake(suite, googletest):
    program("automake", "automake")
    shutil.copytree(googletest, suite.tree / "t")
    suite.write(
        {f"{folder}/{n}": text for n, text in SCRIPTS.items() for folder in ("t", "serial")}
    )
    suite.write(
        {
            "configure.ac": "AC_INIT([x],[1],[x@example.com])\nAM_INIT_AUTOMAKE([foreign])\n"
            "AC_REQUIRE_AUX_FILE([tap-driver.sh])\n"
            "AC_CONFIG_FILES([Makefile t/Makefile serial/Makefile])\nAC_OUTPUT\n",
            "Makefile.am": 'SUBDIRS = t serial\ncheck-local:\n\ttest -z "$$LOCAL"\n',
            "serial/Makefile.am": "AUTOMAKE_OPTIONS = serial-tests\nTESTS = ok.sh old.sh skip.sh\n",
            "t/Makefile.am": "TESTS = ok.sh old.sh tap.test sum\nXFAIL_TESTS = old.sh\n"
            "TEST_LOG_DRIVER = $(SHELL) $(top_srcdir)/tap-driver.sh\n",
        }
    )
    suite.prepare("aclocal; automake --add-missing; autoconf; ./configure")
    usual, printed = suite.run("make -k check"), suite.printed
    assert {n: state for n, state in states(usual).items() if not n.startswith("t/sum::")} == {
        "serial/ok.sh": "passed",
        "serial/old.sh": "failed",
        "serial/skip.sh": "skipped",
        "t/ok.sh": "passed",
        "t/old.sh": "expected to fail",
        "t/tap.test::first": "passed",
        "t/tap.test::last": "passed",
        "t/tap.test::old": "failed",
    }
    assert codes(usual, usual) == []
    assert_no_cut_passes(suite, usual, printed)
    assert regressed(usual, suite.run("BREAK=1 make -k check VERBOSE=1")) == [
        "serial/ok.sh",
        "t/ok.sh",
        "t/sum::Sum.adds",
        "t/tap.test::last",
    ]
    assert "t/tap.test" in regressed(usual, suite.run("ABORT=1 make -k check"))
    assert codes(usual, suite.run("LOCAL=1 make -k check")) == ["incomplete"]
    stopped = suite.run("make check")
    assert "use make -k" in judged(stopped, stopped).reasons[0].message


def test_meson(suite, googletest):
    program("meson", "meson ninja-build")
    shutil.copytree(googletest, suite.tree, dirs_exist_ok=True)
    build = """project('p')
test('ok', find_program('ok.sh'))
test('known', find_program('sh'), args: ['-c', 'test -n "$BREAK"'], should_fail: true)
test('tap', find_program('tap.test'), protocol: 'tap')
test('sum', find_program('./sum'), protocol: 'gtest')
"""
    suite.write({"meson.build": build, **SCRIPTS})
    suite.prepare("meson setup build")
    meson, junit = "meson test -C build --no-rebuild --print-errorlogs", ["**/*.junit.xml"]

    def own(names):
        return sorted(name.removeprefix("p:") for name in names)

    usual, printed = suite.run(meson), suite.printed
    assert (len(states(usual)), codes(usual, usual)) == (10, [])
    # The logs are now old ones.
    assert "did not write" in suite.replay(printed, 2).message
    log = "build/meson-logs/testlog.json"
    for cut in ("sed -i '$d'", "truncate -s -9"):
        assert codes(usual, suite.run(f"{meson}; {cut} {log}", reports=junit))
    broken = suite.run(f"BREAK=1 {meson}", reports=junit)
    assert own(regressed(usual, broken)) == ["ok", "sum::Sum.adds", "tap::last"]
    # Meson's JUnit XML shows these two as passes.
    assert "passed unexpectedly" in states(broken).values()
    assert "tap" in own(regressed(usual, suite.run(f"ABORT=1 {meson}", reports=junit)))
    stopped = suite.run(f"{meson} --maxfail 1 --num-processes 1")
    assert codes(stopped, stopped) == ["baseline_broken"]


def test_make_drops_its_recipe_at_an_old_failure(suite, googletest):
    shutil.copytree(googletest, suite.tree, dirs_exist_ok=True)
    suite.write({"Makefile": "test:\n\t./sum\n\t./ok.sh\n", **SCRIPTS})
    usual, broken = suite.run("make -k test"), suite.run("BREAK=1 make -k test")
    assert codes(usual, usual) == ["baseline_broken"]
    assert regressed(usual, broken) == ["Sum.adds"]
