"""``tests`` gates, through the command line."""

import pytest

from stackqual.core.errors import PolicyError
from stackqual.gates.policy_file import parse_policy

GATE = '[gates.unit]\nkind = "tests"\nrun = "sh suite {output}"\n'
# Each file in t/ is a test, which prints what goes inside its <testcase>.
SUITE = """
echo run >> $MARKS/runs
{ echo '<testsuite>'
  for t in t/*; do echo "<testcase name='${t#t/}' file='$t'>$(sh $t)</testcase>"; done
  echo '</testsuite>'; } > "$1"
. ./after
! grep -qs '<failure' "$1"
"""
FAILS = """echo '<failure message="1 is not 2">trace</failure>'"""
SKIPS = "echo '<skipped/>'"


def start(project, policy=GATE, **files):
    project.commit({"stackqual.toml": policy, "suite": SUITE, "after": "", "t/a": "", **files})


def check(project, files):
    project.branch("work", {"README": "hello", **files})
    return project.check()


def test_what_passes_is_counted_apart_and_noted(project):
    start(project, **{"t/old": FAILS, "t/mended": FAILS, "t/off": SKIPS, "t/gone": ""})
    document = check(project, {"t/mended": "", "t/gone": None, "t/new": "", "t/idle": SKIPS})
    assert document["verdict"] == "pass"
    assert document.notes == ["tests_removed", "new_tests", "changed_expectations", "still_failing"]
    assert document.counts("unit") == {"same": 2, "changed": 3, "fixed": 1, "still_failing": 1}
    assert document.gate("unit")["summary"] == (
        "3 of 6 passed, 1 failed (1 on the baseline too), 2 skipped, 2 new, 1 removed; "
        "1 changed expectation"
    )


def test_broken_and_new_failing_tests_fail_after_a_rerun_on_both_sides(project):
    start(project, **{"t/b": ""})
    document = check(project, {"t/b": FAILS, "t/c": FAILS})
    assert (document.codes, len(project.marked("runs"))) == (["gate_failed"], 4)
    assert document.counts("unit") == {"same": 1, "regressed": 2}
    assert "b: 1 is not 2" in document.message


def test_a_failure_that_does_not_repeat_is_flaky(project):
    start(project)
    assert check(project, {"t/a": f"mkdir $MARKS/once && {FAILS}"}).codes == ["flaky"]


def test_only_the_candidate_builds(project):
    start(project, GATE + '[builds.default]\nrun = "test -e README"')
    document = check(project, {})
    assert (document["verdict"], document.counts("unit")) == ("pass", {"fixed": 1})


def test_a_stale_report_in_the_tree_never_counts(project):
    policy = GATE.replace("{output}", "out/one.xml") + 'reports = ["out/*.xml"]\n'
    policy += 'without_change = ["t"]\n'
    policy += '[builds.default]\nrun = "cp out/old.xml out/built.xml"'
    stale = '<testsuite><testcase name="stale"/></testsuite>'
    start(project, policy, after="sed s/name=./\\&2/ $1 > out/two.xml", **{"out/old.xml": stale})
    document = check(project, {})
    assert (document.counts("unit"), document.notes) == ({"same": 2}, [])
    assert len(project.marked("runs")) == 2
    assert check(project, {"suite": "true"}).codes == ["no_evidence"]


def test_new_tests_are_tried_without_the_change(project):
    build = '[builds.default]\nrun = "test ! -e t/api || test -e api"'
    start(project, f'{GATE}without_change = ["t"]\n{build}', **{"t/b": ""})
    document = check(project, {"fix": "", "t/new": f"test -e fix || {FAILS}", "t/b": "true"})
    without = document.gate("unit")["detail"]["without_change"]
    assert (document["verdict"], document.notes) == ("pass", ["new_tests"])
    assert (without["fail"]["tests"], without["pass"]["tests"]) == (["new"], ["b"])

    document = check(project, {"api": "", "t/api": ""})
    assert document["verdict"] == "pass"
    assert "do not build without it" in document["notes"][0]["message"]


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        (GATE + 'fallback = "exit_status"', "a missing report must not pass"),
        (GATE + 'reports = ["*.xml"]', "has both"),
        (GATE.replace("suite", "suite {changed}"), "where it has no value"),
    ],
)
def test_mistakes_in_the_policy(policy, words):
    with pytest.raises(PolicyError, match=words):
        parse_policy(policy, "stackqual.toml")


def test_results_that_are_only_printed(project):
    policy = '[gates.unit]\nkind = "tests"\nrun = "sh tap"\nfallback = "exit_status"\n'
    tap = "printf 'sum.t ..\\n1..2\\nnot ok 1 - old\\nok 2 - adds\\n'; exit 1"
    project.commit({"stackqual.toml": policy, "tap": tap})
    document = check(project, {"tap": tap.replace("ok 2", "not ok 2")})
    assert (document.codes, "adds: not ok 2" in document.message) == (["gate_failed"], True)
    assert "not ok 2" in project.run("repro", "--item", "sum.t").stdout
