"""Tests that a pull removes, switches off or edits, with real runners and no key that helps."""

import re
import sys
from pathlib import Path

import pytest

from tests.support.programs import program
from tests.support.service import Service

# Each file in checks/ is a test that passes if it exits 0, and is skipped if it exits 77.
SUITE = """echo run >> $MARKS/runs
echo '<testsuite>'
for t in checks/*; do
  echo "<testcase name='${t#*/}' file='$t'>"
  sh $t; case $? in 0) ;; 77) echo '<skipped/>';; *) echo '<failure message="wrong sum"/>';; esac
  echo '</testcase>'
done
echo '</testsuite>'
"""
CALC = "echo $(($1 $2 $3))\n"
BUG = {"calc": 'test "$2" = + && echo $(($1 + $3)) || echo 0\n'}
ADDS, SUBS = "test $(sh calc 1 + 2) = 3\n", "test $(sh calc 3 - 2) = 1\n"


def gate(run, more="", kind="tests"):
    return {"stackqual.toml": f'[gates.unit]\nkind = "{kind}"\nrun = """{run}"""\n{more}\n'}


def start(project, more=""):
    old = {"checks/old": "false\n", "checks/off": "exit 77\n"}
    tests = {"checks/adds": ADDS, "checks/subs": SUBS, "checks/true": "true\n", **old}
    project.commit({**gate("sh suite > {output}", more), "suite": SUITE, "calc": CALC, **tests})


def check(project, files, *options):
    project.branch("work", files)
    return project.check(*options)


def said(document, code):
    return next(one for one in document["reasons"] + document["notes"] if one["code"] == code)


def follow_the_advice(project, document):
    line = re.search("`(.*)`", said(document, "unexpected_break")["next_step"])[1]
    project.commit({}, f"Say what breaks\n\n{line}\n")
    document = project.check()
    assert (document["verdict"], "expected_break" in document.notes) == ("pass", True)
    return line


def test_a_broken_test_goes_only_with_the_authors_word_and_on_its_own_layer(project):
    start(project)
    gone = {"checks/subs": None, "checks/old": None, "checks/true": "exit 77\n"}
    project.pull(1, BUG | gone, body="Expect: breaks true")
    document = project.check(1)
    assert document.codes == ["unexpected_break"]
    message = "1 test that the change breaks. subs: the baseline's version fails: wrong sum"
    assert message in document.message
    assert "old and true" in said(document, "tests_removed")["message"]

    project.pulls[1]["body"] = "Expect: breaks su*"
    project.pull(2, {"checks/more": ADDS}, start="pr1", base="pr1")
    runs, document = len(project.marked("runs")), project.check(2)
    assert (document["stack_verdict"], document.notes) == ("pass", [])
    assert len(project.marked("runs")) == runs + 1  # A test that is only added needs no more runs.


def test_a_weakened_test_passes_and_is_in_every_report(project, tmp_path):
    start(project)
    weakened = {"checks/subs": "sh calc 3 - 2 > /dev/null\n", "checks/sums": ADDS}
    project.pull(1, BUG | weakened | {"checks/adds": None})
    files = [tmp_path / "report.md", tmp_path / "report.xml"]
    done = project.run_on_pulls("check", 1, "--markdown", files[0], "--junit", files[1])
    assert done.returncode == 0
    with Service(project) as service:
        service.announce(1)
        document = service.verdict(1)
        pages = [
            service.http.get(f"/qualifications/{document['id']}{page}", follow_redirects=True).text
            for page in ("", "/gates/unit")
        ]
    assert document.gate("unit")["detail"]["changed_expectations"]["tests"] == [
        {"name": "subs", "message": "fails: wrong sum"}
    ]
    assert said(document, "changed_expectations")["files"] == ["checks/subs"]
    unfolded = files[0].read_text().partition("<details>")[0]
    for report in (done.stdout, unfolded, files[1].read_text(), *pages):
        assert "1 test fails with this change: subs" in " ".join(report.split())


def test_old_tests_that_do_not_build_block_only_a_removed_test(project):
    start(project, '[builds.default]\nrun = "test -e calc || ! grep -r calc checks"')
    renamed = {"calc": None, "sum": CALC, "checks/adds": ADDS.replace("calc", "sum")}
    edited = {"checks/subs": SUBS.replace("calc", "sum"), "checks/true": None}
    document = check(project, renamed | edited)
    assert document["verdict"] == "pass"
    assert "does not build" in said(document, "changed_expectations")["message"]

    document = check(project, renamed | {"checks/subs": None})
    assert document.codes == ["unexpected_break"]
    assert "subs: the baseline's version does not build" in document.message


def test_a_repair_of_a_baseline_with_no_results_may_keep_a_skip_and_not_add_one(project):
    start(project, '[builds.default]\nrun = "test -e mended"')
    project.commit({"checks/old": "test -e mended\n"})
    assert check(project, {"mended": ""})["verdict"] == "pass"
    document = check(project, BUG | {"mended": "", "checks/subs": "exit 77\n"})
    assert document.codes == ["unexpected_break"]
    message = "1 test that the change breaks. subs:"
    assert message in document.message


def test_an_old_failure_may_be_renamed_and_not_replaced(project):
    start(project)
    document = check(project, {"checks/old": None, "checks/older": "false\n"})
    assert (document["verdict"], "still_failing" in document.notes) == ("pass", True)
    assert check(
        project, BUG | {"checks/old": None, "checks/subs": None, "checks/less": SUBS}
    ).codes == ["gate_failed"]


MAKEFILE = "TESTS = adds subs\ntest:\n\tfor t in $(TESTS); do sh tests/$$t.sh || exit; done\n"
SCRIPTS = {"calc": CALC, "tests/adds.sh": ADDS, "tests/subs.sh": SUBS}


@pytest.mark.parametrize("kind", ["tests", "command"])
def test_a_test_that_is_taken_out_of_a_makefile(project, kind):
    policy = gate("make test", 'fallback = "exit_status"' * (kind == "tests"), kind)
    project.commit({**policy, **SCRIPTS, "Makefile": MAKEFILE})
    shorter = {"Makefile": MAKEFILE.replace(" subs", "")}
    document = check(project, BUG | shorter)
    assert document.codes == ["unexpected_break"]
    assert follow_the_advice(project, document) == "Expect: breaks subs"

    # The old tests fail, but because of the edited test and not the removed one.
    edited = {
        "calc": CALC.replace("$1", "$1 * ($1 - 1) / 2"),
        "tests/adds.sh": ADDS.replace("3", "2"),
    }
    document = check(project, shorter | edited)
    notes = ["tests_removed", "changed_expectations"] * (kind == "tests")
    assert (document["verdict"], document.notes) == ("pass", notes)


def test_make_with_tests_that_no_convention_names(project):
    makefile = "P = t1 t2\nall: calc.o\n%: %.c calc.o\n\tcc -o $@ $^\n"
    makefile += "check: $(P)\n\tfor t in $(P); do ./$$t || exit; done\n"
    code, test = "int two(void) { return %s; }\n", "int two(void);\nint main() { return %s; }\n"
    tests = {"t1.c": test % "!two()", "t2.c": test % "two() - 2"}
    policy = gate("make check", 'fallback = "exit_status"')
    project.commit({**policy, **tests, "Makefile": makefile, "calc.c": code % 2})
    document = check(project, {"calc.c": code % 3, "Makefile": makefile.replace(" t2", "")})
    assert document.codes == ["unexpected_break"]
    assert "`Expect: breaks t2`" in said(document, "unexpected_break")["next_step"]

    renamed = {"t2.c": None, "t3.c": tests["t2.c"], "Makefile": makefile.replace("t2", "t3")}
    assert check(project, renamed | {"calc.c": code % "1 + 1"})["verdict"] == "pass"


def test_ctest(project):
    program("ctest", "cmake")
    lists = "cmake_minimum_required(VERSION 3.20)\nproject(calc NONE)\nenable_testing()\n"
    lists += "".join(
        f'add_test(NAME "{name}" COMMAND sh -c "cd ..; {body.strip()}")\n'
        for name, body in {"adds": ADDS, "subs: small": SUBS, "negative": SUBS}.items()
    )
    policy = gate("cmake -B build && ctest --test-dir build --output-junit {output}")
    project.commit({**policy, "calc": CALC, "CMakeLists.txt": lists})
    lists = re.sub('.*"subs.*\n', "", lists).replace('"adds"', "sums")
    lists += "set_tests_properties(negative PROPERTIES WILL_FAIL ON)\n"
    document = check(project, BUG | {"CMakeLists.txt": lists})
    assert (document.codes, document.notes) == (["unexpected_break"], ["tests_removed"])
    assert follow_the_advice(project, document) == "Expect: breaks subs: small, negative"


def test_lit_whose_xunit_output_hides_xfail(project):
    config = "import lit.formats\nconfig.name = 'calc'\nconfig.suffixes = ['.ll']\n"
    config += "config.test_format = lit.formats.ShTest()\n"
    test = "; RUN: sh %S/../calc 3 - 2 | grep 1\n"
    tests = {"cases/lit.cfg": config, "cases/a.ll": test, "cases/b.ll": test}
    lit = Path(sys.executable).with_name("lit")
    project.commit({**gate(f"{lit} -q --xunit-xml-output {{output}} cases"), "calc": CALC, **tests})
    edits = {"cases/a.ll": f"; XFAIL: *\n{test}", "cases/b.ll": test.replace("grep 1", "grep .")}
    document = check(project, BUG | edits)
    assert document.codes == ["unexpected_break"]
    assert said(document, "unexpected_break")["files"] == ["cases/a.ll"]
    assert said(document, "changed_expectations")["files"] == ["cases/b.ll"]


def test_pytest(project):
    code = 'def neg(x):\n    """\n    >>> neg(1)\n    -1\n    """\n    return -x\n'
    module = "import pytest, calc\n@pytest.mark.parametrize('x', [-2])\n"
    module += "def test_neg(x):\n    assert calc.neg(2) == x\ndef test_zero():\n    calc.neg(0)\n"
    run = f"{sys.executable} -m pytest --doctest-modules --junitxml={{output}}"
    policy = gate(run, 'env.PYTEST_DISABLE_PLUGIN_AUTOLOAD = "1"')
    project.commit({**policy, "calc.py": code, "test_calc.py": module})
    edited = module.replace("-2", "2").replace("test_zero", "test_0")
    document = check(project, {"calc.py": "def neg(x):\n    return x\n", "test_calc.py": edited})
    assert document.codes == ["unexpected_break"]
    message = "1 test that the change breaks. calc::calc.neg: the baseline's version fails"
    assert message in document.message
    assert "change: test_calc::test_neg[-2]." in said(document, "changed_expectations")["message"]

    module = "from calc import neg\ndef test_neg():\n    assert neg(2) == -2\n"
    project.git("checkout", "main")
    project.commit({"calc.py": "def neg(x):\n    return -x\n", "test_calc.py": module})
    renamed = {"calc.py": "def flip(x):\n    return -x\n"}
    document = check(project, renamed | {"test_calc.py": module.replace("neg", "flip")})
    assert document["verdict"] == "pass"
    assert "test_calc::test_neg untried" in said(document, "changed_expectations")["message"]


CRATE = """pub struct Pair<T>(pub T);
impl<T> Pair<T> {
    /// ```
    /// assert_eq!(calc::Pair(0).size(), 2);
    /// ```
    pub fn size(&self) -> i32 { 2 }
}
pub fn half(x: i32) -> i32 { x / 2 }
#[cfg(test)]
mod tests {
    #[test]
    fn even() { assert_eq!(super::half(4), 2); }
    #[test]
    fn odd() { assert_eq!(super::half(3), 1); }
}
"""


def test_cargo_whose_tests_are_in_the_source(project):
    program("cargo", "cargo")
    policy = gate(
        "cargo test --offline --no-fail-fast", f'env.RUSTUP_HOME = "{Path.home()}/.rustup"'
    )
    manifest = '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n'
    project.commit({**policy, "Cargo.toml": manifest, "src/lib.rs": CRATE})
    crate = re.sub(" *///.*\n", "", CRATE).replace("x / 2", "(x + 1) / 2")
    crate = crate.replace("fn odd", "#[ignore] fn odd").replace("fn even", "fn whole")
    document = check(project, {"src/lib.rs": crate})
    assert document.codes == ["unexpected_break"]
    message = "1 test that the change breaks. src/lib.rs::tests::odd:"
    assert message in document.message
    assert "Pair<T>::size and src/lib.rs::tests::even" in said(document, "tests_removed")["message"]
