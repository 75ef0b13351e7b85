"""Ways to a verdict that is not deserved, each of which must stay shut."""

import pytest

from tests.support.project import CORPUS_GATE, tool

BREAKS_BETA = tool('grep -q beta "$1" && exit 1')
RUN = '["{tree}/tool", "{input}", "{output}"]'


def command(run, more=""):
    return f"\n[gates.unit]\nkind = 'command'\nrun = '{run}'\n{more}\n"


def test_one_kill_on_the_baseline_hides_no_regression(project):
    project.start(tool=tool('grep -q beta "$1" && mkdir $MARKS/killed && kill -9 $$'))
    project.branch("work", {"tool": BREAKS_BETA})
    assert project.check().counts("corpus") == {"same": 2, "regressed": 1}


def test_one_killed_compiler_fails_no_build(project):
    build = 'if [ -e new ] && mkdir $MARKS/killed; then echo "cc: Killed signal"; exit 2; fi'
    project.start("builds.default.run = 'sh build.sh'" + command("true"), **{"build.sh": build})
    project.branch("work", {"new": "x"})
    assert project.check()["verdict"] == "pass"


@pytest.mark.parametrize(
    ("policy", "code"),
    [
        (CORPUS_GATE.replace(RUN, '"no-such-emulator {input} | sort"'), "infrastructure"),
        (command("timeout 60 no-such-formatter {changed}"), "infrastructure"),
        (CORPUS_GATE.replace(RUN, '"echo fine"'), "no_evidence"),
        (command("./tool corpus/a.txt $TMPDIR/out"), "gate_failed"),
    ],
)
def test_who_is_to_blame_when_a_program_never_ran(project, policy, code):
    project.start(policy)
    project.branch("work", {"tool": None, "README": "x"})
    assert project.check().codes == [code]


def test_a_dot_means_the_whole_repository(project):
    project.start('paths = ["."]' + CORPUS_GATE + 'paths = ["./"]')
    project.branch("work", {"tool": BREAKS_BETA})
    assert project.check().codes == ["gate_failed"]


def test_an_edited_script_or_a_gates_own_fingerprint_voids_old_results(project):
    script, device = project.marks / "check.sh", project.marks / "device"
    script.write_text("true")
    device.write_text("one")
    project.start(command(f"timeout 9 sh {script}", f"fingerprint = 'cat {device}'"))
    project.branch("work", {"README": "x"})
    assert project.check()["verdict"] == "pass"
    script.write_text(f"grep one {device} || test ! -e README; echo >> {project.marks}/runs")
    project.check()
    device.write_text("two")
    project.check()
    assert len(project.marked("runs")) == 2


def test_new_attributes_apply_in_a_work_tree_that_was_used_before(project):
    project.env["STACKQUAL_WORK_TREES"] = "1"
    project.start(command("test $(wc -c < corpus/a.txt) = 6"))
    project.branch("harmless", {"README": "x"})
    assert project.check()["verdict"] == "pass"
    project.branch("converts", {".gitattributes": "*.txt text eol=crlf"})
    assert project.check().codes == ["gate_failed"]


def test_a_pull_cannot_drop_the_item_that_its_prerequisite_added(project):
    project.start()
    project.branch("adds", {"corpus/d.txt": "delta"})
    project.branch(
        "drops", {"corpus/d.txt": None, "tool": tool('grep -q delta "$1" && exit 1')}, "adds"
    )
    assert project.check().counts("corpus") == {"same": 3, "regressed": 1}


def test_a_layer_that_is_out_of_scope_by_its_target_is_not_taken_as_passed(project):
    project.start('targets = ["main"]' + CORPUS_GATE)
    project.git("branch", "dev")
    project.pull(1, {"tool": BREAKS_BETA}, base="dev")
    project.pull(2, {"README": "x"}, body="Depends on #1")
    assert project.check(2)["stack_verdict"] == "inconclusive"


def test_pulls_that_fix_one_build_excuse_no_other(project):
    builds = """builds.default.run = "test ! -e uses || cat `cat uses`"
                builds.strict.run = "test ! -e uses" """
    strict = command("true", "build = 'strict'").replace("unit", "strict")
    project.start(builds + command("true") + strict)
    project.pull(1, {"helper": "x"})
    project.pull(2, {"uses": "helper"}, start="pr1")
    assert project.check(2).codes[:2] == ["build_failed", "missing_prerequisites"]
