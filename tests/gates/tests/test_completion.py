"""A run with an old failure counts only if it reached its end. Each stop has its control."""

import json
import random
import sys

import pytest

from stackqual.gates.formats.test_reports.tree import Tree
from stackqual.gates.tests.completion.shell import flow_of
from stackqual.gates.tests.completion.shell_syntax import parse_script
from tests.gates.tests.suites import Suite, codes, judged, regressed
from tests.support.programs import program

PYTEST = f"{sys.executable} -m pytest -p no:cacheprovider --disable-plugin-autoload"
PASSES, FAILS = '<testcase name="{}"/>', '<testcase name="{}"><failure/></testcase>'
SKIPS = '<testcase name="{}"><skipped/></testcase>'


def tap(name, *results):
    lines = "".join(f"echo '{word} {n} - {name}{n}'\n" for n, word in enumerate(results, 1))
    return f"#!/bin/sh\necho 1..{len(results)}\n{lines}exit {int('not ok' in results)}\n"


def junit(*cases):
    return f"<testsuite>{''.join(cases)}</testsuite>"


@pytest.fixture
def suite(tmp_path):
    suite = Suite(tmp_path)
    suite.write({"old": tap("old", "not ok", "ok"), "fine": tap("fine", "ok")})
    suite.write({"data.sh": "seq 9 >data"})
    suite.write({"t/1.t": tap("one", "not ok", "ok"), "t/2.t": tap("two", "ok")})
    # Each writes the report that it is told to, as a tool that we know nothing of would.
    for name, report in ("bad", [FAILS, PASSES]), ("good", [PASSES]):
        xml = junit(*(case.format(f"{name}{n}") for n, case in enumerate(report)))
        code = f"import sys; open(sys.argv[1], 'w').write({xml!r}); sys.exit({name == 'bad'})"
        suite.write({name: f"#!{sys.executable} -S\n{code}"})
    return suite


def stops(run):
    """The reason that it gives, if an old failure keeps this run from counting."""
    found = set(codes(run, run)) - {"mostly_failing"}
    assert found <= {"baseline_broken"}
    return run.message if found else None


SCRIPTS = [
    ("./old && ./fine", True),
    ("./old && ./fine; true", True),
    ("(./old && ./fine) | cat", True),
    ("set -e; ./old; ./fine", True),
    ("set -o errexit\n./old\n./fine", True),
    ("./old || exit 1; ./fine", True),
    ("./old; [ $? -eq 0 ] || exit 1; ./fine", True),
    ("if ! ./old; then echo failed >&2; exit 1; fi; ./fine", True),
    ("die() { exit 1; }; ./old || die; ./fine", True),
    ('run() { "$@"; }; set -e; run ./old; run ./fine', True),
    ("for t in t/*.t; do $t || exit; done", True),
    ("for t in t/*.t; do $t || break; done", True),
    ("set -e; ls t/*.t | while read t; do $t; done", True),
    ("sh -ec './old; ./fine'", True),
    ("./old; ./fine", False),
    (". /dev/null && sh data.sh && ${CC:-true} x.c && env --version && ./old", False),
    ("./old && sh data.sh", True),
    ("./fine && ./old", False),
    ("set -e; ./fine; ./old", False),
    ("./old; s=$?; ./fine && exit $s", False),
    ("mkdir -p out && cd out && ../old && echo done && rm -f x", False),
    ("set -e; ./old || s=1; ./fine || s=1; exit $s", False),
    ("set -e; set +e; ./old; ./fine", False),
    ("set -e; ./old | cat; ./fine", False),
    ("for t in t/*.t; do [ -x $t ] || exit 2; $t || s=1; done; exit $s", False),
    ("if true; then ./old || s=1; else ./fine || s=1; fi; exit $s", False),
    ("for t in old none; do [ -f $t ] || continue; ./$t || s=1; done; exit $s", False),
    ("for t in old none; do [ -f $t ] && { ./$t || s=1; }; done; exit $s", False),
    ("set -e; case x in x) ./old;; *) ./fine;; esac", False),
    ("set -e; cat <<EOF\n./fine && it's\nEOF\n./old # && ./fine", False),
    ("set -e; expand </dev/null; echo 'the suite'; ./old", False),
]


@pytest.mark.parametrize(("script", "stopped"), SCRIPTS)
def test_a_shell(suite, script, stopped):
    suite.write({"ci/all.sh": f"#!/bin/sh\n{script}\n"})
    for command in script, "sh ci/all.sh", "./ci/all.sh":
        assert bool(stops(suite.run(command))) == stopped, command


def test_the_reason_names_both_commands_and_its_advice_works(suite):
    reason = stops(suite.run("./old && ./fine"))
    assert reason.startswith("nothing shows that `./fine` ran, which `&&` skips if `./old` fails")
    assert "`a; s=$?; b && exit $s`" in reason
    usual = suite.run(advised := "./old; s=$?; ./fine && exit $s")
    suite.write({"fine": tap("fine", "not ok")})
    assert regressed(usual, suite.run(advised)) == ["fine1"]


POOLED = [
    "./old; s=$?; ./{0} && exit $s",
    "./{0} || s=1; ./old || s=1; exit $s",
    "for t in old {0}; do ./$t || s=$((s + 1)); done; [ $s = 0 ]",
    "cp old t/1.t; for t in t/[1{0[0]}]*; do if $t; then :; else s=1; fi; done; exit $s",
]


@pytest.mark.parametrize("script", POOLED)
def test_an_old_failure_hides_the_status_of_a_program_that_reports_nothing(suite, script):
    suite.write({"quiet": "exit 0", "t/quiet": "exit 0", "t/fine": tap("fine", "ok")})
    assert "reports no test" in stops(suite.run(script.format("quiet")))
    assert not stops(suite.run(script.format("fine")))


def test_the_same_beside_report_files_and_in_a_recipe(suite):
    suite.write({"quiet": "exit 0"})
    for second, hidden in ("./quiet", True), ("./good b.xml", False), ("true", False):
        recipe = f"./quiet; ./bad a.xml; s=$$?; {second} && exit $$s"
        suite.write({"Makefile": f"test:\n\t{recipe}\n"})
        assert bool(stops(suite.run("rm -f *.xml; make test", reports=["*.xml"]))) == hidden
    assert not stops(suite.run("./bad {output}; s=$?; ./quiet; exit $s"))


def test_no_random_script_that_leaves_a_suite_out_counts(suite):
    """The shell itself tells: with no failure it runs every suite that it ever would."""
    chance = random.Random(14)
    forms = [
        *("{} && {}", "{}; {}", "{} || true; {}", "{} || exit 1; {}", "(set -e; {}; {})"),
        *("{{ {}; }} && {{ {}; }}", "if {}; then :; else exit 1; fi; {}", "({}); {}"),
        "for n in 1; do {} || break; {}; done",
    ]

    def script(names):
        cut = chance.randint(1, max(1, len(names) - 1))
        parts = (names[:cut], names[cut:])
        return chance.choice(forms).format(*map(script, parts)) if names[1:] else names[0]

    suite.write({f"p{n}": tap(f"p{n}_", "ok") for n in range(3)})
    counted = 0
    for _ in range(120):
        text = script(chance.sample(["./old", "./p0", "./p1", "./p2"], 4))
        run = suite.run(text)
        if run.detail["trouble"] is None:
            counted += 1
            assert suite.printed.count("1..") == 4, text
    assert counted > 40


def test_any_text_can_be_read_as_a_script(tmp_path):
    chance, tree = random.Random(1), Tree(tmp_path, "/tree")
    words = """if then fi for do done case in esac { } ( ) && || | & ; ;; \n << 'a " $( ` x f()"""
    words = [*words.split(" "), "function", "exit", "break", ">", "\\", "[[", "a=", "sh -c"]
    for _ in range(2000):
        text = " ".join(chance.choices(words, k=chance.randint(1, 14)))
        assert all(stop.cause.text for stop in flow_of(text, "", tree).stops)
    assert parse_script("(" * 5000).chains
    assert flow_of("f() { f; f; x; }; f", "", tree).too_long
    assert flow_of(f"f() {{ {'( ' * 30} f {')' * 30}; }}; f", "", tree).too_long
    (step,) = flow_of('f() { f "$@" "$@" "$@" "$1$1$1$1$1$1$1$1$1"; }; f x', "", tree).steps
    assert len(step.text) < 20_000


def test_reports_show_which_commands_ran(suite):
    def ran(command, reports=("*.xml",)):
        return stops(suite.run(command, reports=reports))

    assert "`./good b.xml`" in ran("./bad a.xml && ./good b.xml")
    assert not ran("./good a.xml && ./bad b.xml")
    assert not stops(suite.run("expand </dev/null && ./bad {output}"))
    assert stops(suite.run("./bad {output} && ./good {output}"))
    suite.write({"both.py": "import os\nos.system('./bad a.xml && ./good b.xml')"})
    assert "b.xml" in ran(f"{sys.executable} both.py", ["a.xml", "b.xml"])


def test_a_script_is_followed_with_its_arguments(suite):
    suite.write({"ci.sh": 'set -e; out=$1; expand </dev/null; ./bad "$out"'})
    assert not stops(suite.run("sh ci.sh {output}"))
    suite.write({"ci.sh": 'set -e; out=$1; ./bad "$out"; ./good "$out"'})
    assert stops(suite.run("sh ci.sh {output}"))


@pytest.mark.parametrize(
    ("start", "then", "stopped"),
    [
        ("set -e; expand </dev/null || exit 2", "s=1", False),
        ("", "break", True),
        ("", "end; exit 1", True),
        ("trap end EXIT", "exit 1", True),
    ],
)
def test_a_shell_script_that_writes_the_report(suite, start, then, stopped):
    script = f"""end() {{ echo '</testsuite>'; }}
{start}
echo '<testsuite><testcase name="first"/>'
for t in fine old fine; do
  if ./$t >/dev/null; then echo '{PASSES.format("ok")}'; else echo '{FAILS.format("x")}'; {then}; fi
done
end; exit 1"""
    suite.write({"ci.sh": script})
    assert bool(stops(suite.run("sh ci.sh >{output}"))) == stopped


def test_npm_scripts(suite):
    # npm is slow to start, and all that it adds to a script is this.
    suite.write({"bin/npm": "#!/bin/sh\n./old"})
    for test, stopped in ("./old && npm run more", True), ("tsc && ./old", False):
        suite.write({"package.json": json.dumps({"scripts": {"test": test, "more": "./fine"}})})
        assert bool(stops(suite.run("PATH=$PWD/bin:$PATH npm test"))) == stopped


TWO = "test: a b\na:\n\t./bad a.xml\nb:\n\t./good b.xml\n"
LOOP = "T = bad good\ntest:\n\tfor t in $(T); do ./$$t $$t.xml || {}; done; exit $$s\n"


@pytest.mark.parametrize(
    ("makefile", "command", "words"),
    [
        (TWO, "make test", "left out b; use make -k"),
        (TWO, "make -s", "left out b; use make -k"),
        (TWO, "make a b", "left out b"),
        (TWO, "make -k test", None),
        (TWO, "make a", None),
        (TWO, "make b && make a", None),
        (TWO, "make a && make b", "`make b`"),
        (TWO, "make b a", None),
        (TWO + "b: a\n", "make -k test", "left out b; let it run without"),
        (TWO + "test:\n\t@echo all passed\n\trm -f x\n", "make -k test", None),
        ("test:\n\t./bad a.xml\n\t./good b.xml\n", "make -k test", "left out `./good b.xml`"),
        ("test:\n\t./good \\\n b.xml\n# why\n\n\t./bad a.xml\n\t@echo ok\n", "make test", None),
        ("test:\n\t./bad a.xml && ./good b.xml\n", "make -k test", "`&&`"),
        ("test:\n\t-./bad a.xml\n\t./good b.xml\n", "make test", None),
        ("define R\n./bad a.xml\n./good b.xml\nendef\ntest:\n\t$(R)\n", "make -k test", "good"),
        (LOOP.format("exit 1"), "make -k test", "the rest of the loop"),
        (LOOP.format("s=1"), "make test", None),
        ("test:\n\t$(foreach t,bad good,./$t $t.xml &&) true\n", "make test", "`&&`"),
        ("test: bad.run good.run\n%.run:\n\t./$* $*.xml\n", "make test", "left out good.run"),
        ("test: bad.run good.run\n%.run:\n\t./$* $*.xml\n", "make -k test", None),
        ("all:\n\t@:\ntest:\n\t$(MAKE) -f two.mk test\n", "make && make test", "left out b"),
        ("all:\n\t@:\ntest:\n\t$(MAKE) -f two.mk test\n", "make && make -k test", None),
        ("test:\n\t$(MAKE) -sC sub\n", "make test", None),
        ("test:\n\t$(MAKE) -C sub\n\t./good b.xml\n", "make -k test", "left out `./good"),
        ("test: a none\na:\n\t./bad a.xml\n", "make -k test", "No rule"),
    ],
)
def test_make(suite, makefile, command, words):
    suite.write({"Makefile": makefile, "two.mk": TWO, "sub/Makefile": "it:\n\t../bad ../a.xml\n"})
    reason = stops(suite.run(command, reports=["*.xml"]))
    assert words in (reason or "") if words else reason is None


@pytest.mark.parametrize("generator", ["Unix Makefiles", "Ninja"])
def test_a_target_that_cmake_generates(suite, generator):
    program("cmake", "cmake"), program("ninja", "ninja-build")
    lists = """cmake_minimum_required(VERSION 3.20)
project(p NONE)
add_custom_target(check COMMAND ../old)
add_custom_target(more COMMAND ../fine)
add_dependencies(more check)
add_custom_target(both COMMAND ../old COMMAND ../fine)
"""
    suite.write({"CMakeLists.txt": lists})
    suite.prepare(f"cmake -B out -G '{generator}' >/dev/null")
    reasons = [stops(suite.run(f"cmake --build out -t {t}")) for t in ("check", "more", "both")]
    assert [*map(bool, reasons)] == [False, True, True]


def test_a_failure_that_make_ignores(suite):
    recipe = "test:\n\t-rm none\n\t-./fine\n\t-./known\n\t-./quiet\n"
    suite.write({"Makefile": recipe, "known": "exit 1", "quiet": "exit 0"})
    for fine in tap("fine", "ok"), "exit 0":
        suite.write({"fine": fine, "quiet": "exit 0", "Makefile": recipe})
        usual = suite.run("make test", fallback="exit_status")
        suite.write({"Makefile": f"# moved\n{recipe}\t-rm other\n"})
        assert codes(usual, suite.run("make test", fallback="exit_status")) == []
        suite.write({"quiet": "exit 3"})
        broken = suite.run("make test", fallback="exit_status")
        (reason,) = judged(usual, broken).reasons
        assert (reason.code, "Error 3 (ignored)" in reason.message) == ("gate_failed", True)
        assert codes(broken, usual) == codes(broken, broken) == []
        assert "make test" in judged(broken, broken).notes[0].message


def test_an_old_failure_does_not_explain_another_recipe(suite):
    suite.write({"Makefile": "test: a b\na:\n\t./old\nb:\n\t./quiet\n", "quiet": "exit 0"})
    usual = suite.run("make -k test")
    suite.write({"quiet": "exit 1"})
    assert (codes(usual, usual), codes(usual, suite.run("make -k test"))) == ([], ["incomplete"])


def test_the_number_that_prove_gives_a_failing_test_is_no_count(suite):
    program("prove", "perl")

    def proved(*results):
        lines = "".join(f"echo '{result}'\n" for result in results)
        suite.write({"t/1.t": f"#!/bin/sh\necho 1..{len(results)}\n{lines}"})
        return suite.run("prove -v --exec sh t")

    usual = proved("ok - a", "not ok - old")
    assert "Failed test:  2" in suite.printed
    assert codes(usual, proved("ok - new", "ok - a", "not ok - old")) == []
    assert codes(usual, proved("not ok - a", "not ok - old")) == ["gate_failed"]


def test_a_home_made_count_beside_tap(suite):
    def ran(said, first="./fine"):
        return suite.run(f"{first}; echo '{said}'")

    for first in "./fine", "./old":
        usual, broken = ran("Tests failed: 0", first), ran("Tests failed: 1", first)
        assert (codes(usual, usual), codes(broken, broken), codes(broken, usual)) == ([], [], [])
        assert codes(usual, broken) == codes(broken, ran("Tests failed: 2", first))
        assert codes(usual, broken) == ["gate_failed"]
    assert codes(ran("all is well"), ran("1 of 9 tests failed")) == ["incomplete"]
    assert codes(ran("9 passed, 1 failed in 1.5s"), ran("10 passed, 1 failed in 2.25s")) == []


@pytest.mark.parametrize(
    ("options", "stopped"),
    [("", False), ("-x", True), ("-x >/dev/null", True), ("-x -k 'not c'", False)],
)
def test_pytest(suite, options, stopped):
    suite.write({"test_it.py": "def test_a(): pass\ndef test_b(): assert 0\ndef test_c(): pass\n"})
    assert bool(stops(suite.run(f"{PYTEST} --junitxml={{output}} {options}"))) == stopped


@pytest.mark.parametrize("options", ["", "--output-junit {output}", "-Q --output-junit {output}"])
def test_ctest(suite, options):
    program("ctest", "cmake")
    tests = "add_test(ok true)\nadd_test(old false)\n"
    suite.write({"CTestTestfile.cmake": tests + "add_test(later true)"})
    assert stops(suite.run(f"ctest --stop-on-failure {options}"))
    assert not stops(suite.run(f"ctest {options}"))
    suite.write({"CTestTestfile.cmake": tests})
    assert bool(stops(suite.run(f"ctest --stop-on-failure {options}"))) == ("-Q" in options)


SOURCES = {
    "t/test_a.py": "def test_{}(): pass\n",
    "t/a_test.go": "func Test_{}(t *testing.T) {{}}\n",
    "t/a_test.cc": 'TEST_CASE("test_{}", "[tag]") {{}}\n',
    "t/a.spec.js": "it('test_{}', () => {{}});\n",
    "t/ATest.java": "@Test void test_{}() {{}}\n",
    "t/a.bats": '@test "test_{}" {{\n}}\n',
}


@pytest.mark.parametrize("interpreter", ["fresh/python", "bash/python", "tclsh"])
def test_an_interpreter_is_not_a_shell_because_its_path_has_sh_in_it(suite, tmp_path, interpreter):
    (link := tmp_path / "tools" / interpreter).parent.mkdir(parents=True)
    link.symlink_to(sys.executable)
    suite.write({"t/test_a.py": "".join(map(SOURCES["t/test_a.py"].format, "abc"))})
    suite.write({"r": junit(FAILS.format("test_b"), PASSES.format("test_a"))})
    suite.write({"runner": f"#!{link} -S\nimport shutil, sys\n{COPIES}"})
    assert "leave out --fail-fast" in stops(suite.run("./runner {output} --fail-fast"))


@pytest.mark.parametrize("path", SOURCES)
def test_a_runner_that_says_nothing(suite, path):
    def ran(*cases, options=""):
        prefix = "Test_" if path.endswith(".go") else "test_"
        suite.write({"r": junit(*(form.format(prefix + name) for form, name in cases))})
        suite.write({"runner": f"#!{sys.executable} -S\nimport shutil, sys\n{COPIES}"})
        return stops(suite.run(f"./runner {{output}} {options}"))

    suite.write({path: "".join(map(SOURCES[path].format, "abc"))})
    a, b, c = (PASSES, "a"), (FAILS, "b"), (PASSES, "c")
    assert f"left out {path}" in ran(a, b)
    assert not ran(a, c, b)
    assert not ran(b, a)  # It went on, so the command must have meant to leave one out.
    assert "leave out --fail-fast" in ran(b, a, options="--fail-fast")
    assert "leave out --bail=1" in ran(a, b, (SKIPS, "c"), options="--bail=1")
    assert not ran(a, b, (SKIPS, "c"), options="--no-fail-fast")
    assert not ran(a, c, b, options="--fail-fast")
    assert not ran(b, a, options="--max-failures 5")


COPIES = "shutil.copy('r', sys.argv[1]); sys.exit(1)"


def test_a_home_made_runner_of_scripts(suite):
    suite.write({"cases/a.sh": "true", "cases/b.sh": "false", "cases/util.sh": ""})
    report = junit(PASSES.format("a"), FAILS.format("b"))
    suite.write({"r": report})
    assert not stops(suite.run("cp r {output}; exit 1"))
    suite.write({"cases/c.sh": "true"})
    assert "cases/c.sh" in stops(suite.run("cp r {output}; exit 1"))


def test_a_home_made_runner_of_data(suite):
    def ran(cases, then):
        loop = (
            f"for n, ok in enumerate({cases}, 1):\n print('not ' * (not ok) + f'ok {{n}} c{{n}}')"
        )
        suite.write({"suite.py": f"{loop}\n if not ok: {then}\nprint(f'1..{{n}}')\nexit(1)"})
        return stops(suite.run(f"{sys.executable} suite.py"))

    assert "may stop there" in ran([1, 0, 1], "break")
    assert not ran([1, 1, 0], "pass")


def test_a_script_in_python_that_starts_the_programs(suite):
    def ran(call):
        script = f"import subprocess\nfor it in './old', './fine': subprocess.run(it{call})"
        suite.write({"all.py": script})
        return stops(suite.run(f"{sys.executable} all.py"))

    assert "ended at the failure of a program" in ran(", check=True")
    assert not ran("")


def test_make_with_its_errors_thrown_away(suite):
    source = "def test_{}(): pass\n"
    suite.write({"Makefile": TWO, "test_a.py": source.format("a"), "test_b.py": source.format("b")})
    for name in "bad", "good":
        path = suite.tree / name
        path.write_text(path.read_text().replace("bad1", "test_a").replace("good0", "test_b"))
    assert "test_b.py" in stops(suite.run("make test >log 2>&1", reports=["*.xml"]))
    assert not stops(suite.run("make -k test >log 2>&1", reports=["*.xml"]))


def test_a_test_may_see_make_fail(suite):
    suite.write({"Makefile": "test:\n\t! $(MAKE) broken\n\t./fine\nbroken:\n\t./none\n\t./fine"})
    assert not stops(suite.run("make test"))
    assert stops(suite.run("./fine; make broken || true"))


REACTOR = "[INFO] a ........ FAILURE [  1.3 s]\n[INFO] b ........ {}\n[INFO] BUILD FAILURE\n"
GOAL = "[ERROR] Failed to execute goal org.apache.maven.plugins:maven-surefire-plugin:3.2.5:test\n"
GRADLE = "* What went wrong:\nExecution failed for task ':a:test'.\n"


@pytest.mark.parametrize(
    ("command", "log", "words"),
    [
        ("mvn test", REACTOR.format("SKIPPED") + GOAL, "Maven left out b"),
        ("mvn -q test", GOAL, "BTest.java"),
        ("mvn test -pl a", "[INFO] BUILD FAILURE\n" + GOAL, None),
        ("gradle test", GRADLE, "add --continue"),
        ("gradle test --continue", GRADLE, None),
        ("gradle :a:test", GRADLE, None),
        ("tox", "", "`tox` stops at a failure"),
        ("jest --bail", "Test Suites: 1 failed, 1 of 3 total\n", "stopped before"),
        ("jest --bail", "Test Suites: 1 failed, 2 passed, 3 total\n", None),
    ],
)
def test_tools_that_start_several_suites(suite, command, log, words):
    cases = junit(FAILS.format("old"), PASSES.format("ok")).replace(
        "name=", 'classname="ATest" name='
    )
    suite.write(
        {
            f"bin/{command.split()[0]}": "#!/bin/sh\ncat log; cp r a.xml; exit 1",
            "a/src/test/java/ATest.java": "@Test void old() {}\n@Test void ok() {}",
            "b/src/test/java/BTest.java": "@Test void later() {}",
            "log": log,
            "r": cases,
        }
    )
    suite.env["PATH"] = f"{suite.tree}/bin:{suite.env['PATH']}"
    reason = stops(suite.run(command, reports=["a.xml"]))
    assert words in (reason or "") if words else reason is None
