"""Builds, command gates, stages and what the policy demands."""

from tests.support.programs import program
from tests.support.project import CORPUS_GATE, tool

BUILD = '[builds.default]\nrun = "sh build.sh"\n'
UNIT = '\n[gates.unit]\nkind = "command"\nrun = "sh unit.sh"\n'


def outcomes(document):
    return {gate["name"]: gate["outcome"] for gate in document["gates"]}


def test_breaking_the_build_fails(project):
    project.start(BUILD + CORPUS_GATE, **{"build.sh": ""})
    project.branch("work", {"build.sh": "echo compiling; echo 'x.c:1: error: no y'; exit 2"})
    document = project.check()
    assert (document.exit, document.codes) == (1, ["build_failed"])
    assert "x.c:1: error: no y" in document.message
    assert outcomes(document) == {"corpus": "not_run"}


def test_a_broken_target_blames_nobody_and_its_repair_can_pass(project):
    project.start(BUILD + CORPUS_GATE, **{"build.sh": "exit 1"})
    project.branch("other", {"README": "x"})
    assert project.check().codes == ["baseline_broken"]
    project.branch("repair", {"build.sh": ""})
    document = project.check()
    assert (document["verdict"], document.counts("corpus")) == ("pass", {"fixed": 3})
    project.commit({"tool": tool('grep -q alpha "$1" && exit 1')})
    document = project.check()
    assert (document.exit, document.counts("corpus")) == (3, {"fixed": 2, "unknown": 1})


def test_a_failing_focused_gate_blocks_the_full_ones(project):
    project.start(CORPUS_GATE + UNIT, tool=tool("echo >> $MARKS/runs"), **{"unit.sh": ""})
    project.branch("work", {"unit.sh": "exit 1"})
    document = project.check()
    assert (document.codes, outcomes(document)) == (
        ["gate_failed"],
        {"corpus": "not_run", "unit": "fail"},
    )
    assert "unit" in document.gate("corpus")["summary"]
    assert project.marked("runs") == []


def test_a_command_that_fails_on_both_sides_is_baseline_broken(project):
    project.start(UNIT, **{"unit.sh": "exit 1"})
    project.branch("work", {"README": "x"})
    assert project.check().codes == ["baseline_broken"]


def test_a_command_that_fails_once_is_flaky(project):
    project.start(UNIT, **{"unit.sh": ""})
    project.branch("work", {"unit.sh": "! mkdir $MARKS/failed"})
    assert project.check().codes == ["flaky"]


def test_changed_names_the_own_files_that_remain(project):
    policy = '[gates.format]\nkind = "command"\nrun = "! grep -l TAB {changed}"\npaths = ["*.c"]'
    project.start(policy, **{"old.c": "TAB", "gone.c": "TAB"})
    project.branch("work", {"gone.c": None, "-new one.c": "fine", "notes": "TAB"})
    assert project.check()["verdict"] == "pass"
    project.commit({"-new one.c": "a TAB"})
    assert project.check().codes == ["gate_failed"]


def test_a_file_left_by_another_candidate_never_makes_a_build_pass(project):
    project.env["STACKQUAL_WORK_TREES"] = "1"
    project.start(BUILD + UNIT, **{"build.sh": "", "unit.sh": "", "source": "clean"})
    litter = "git init -q nested; touch nested/x made; echo dirty > source; chmod 500 nested"
    project.branch("litters", {"build.sh": litter})
    assert project.check()["verdict"] == "pass"
    project.branch("leans", {"build.sh": "test -e made || test -e nested || grep dirty source"})
    assert project.check().codes == ["build_failed"]


def test_one_gate_never_sees_what_another_did_to_the_tree(project):
    clean = "test ! -e litter && grep -q clean source && touch litter && echo dirty > source"
    gates = "".join(f'[gates.g{n}]\nkind = "command"\nrun = "{clean} # {n}"\n' for n in range(3))
    project.start(gates, source="clean")
    project.branch("work", {"README": "x"})
    assert project.check()["verdict"] == "pass"


def test_an_incremental_build_starts_from_the_targets_and_never_a_siblings(project):
    build = "echo $(cat who) after $(cat made) >> $MARKS/builds; cp who made"
    project.start(
        BUILD + "incremental = true" + UNIT, **{"build.sh": build, "unit.sh": ""}, who="main"
    )
    for name in ("one", "two"):
        project.branch(name, {"who": name})
        assert project.check()["verdict"] == "pass"
    assert project.marked("builds") == ["main after", "one after main", "two after main"]


def test_only_the_builds_that_applicable_gates_need_are_run(project):
    asan = '[builds.asan]\nrun = "echo >> $MARKS/asan"\n'
    gate = '[gates.asan]\nkind = "command"\nbuild = "asan"\nrun = "true"\npaths = ["src"]\n'
    project.start(asan + gate + UNIT, **{"unit.sh": ""})
    project.branch("work", {"README": "x"})
    assert outcomes(project.check()) == {"asan": "not_applicable", "unit": "pass"}
    assert project.marked("asan") == []


def test_a_pull_that_nothing_judges_does_not_pass(project):
    optional = '[gates.lint]\nkind = "command"\nrun = "test ! -e bad"\nrequired = false\n'
    project.start(optional + 'paths = ["bad"]' + UNIT + 'paths = ["src"]', **{"unit.sh": ""})
    project.branch("docs", {"README": "x"})
    assert project.check().codes == ["no_evidence"]
    project.branch("empty", {})
    assert project.check().codes == ["no_evidence"]
    project.branch("optional", {"bad": "x"})
    assert project.check().codes == ["no_evidence"]
    project.commit({"src/x": "x"})
    document = project.check()
    assert (document["verdict"], document.notes) == ("pass", ["gate_failed"])


def test_a_corpus_gate_is_no_evidence_about_numbers(project):
    project.start(CORPUS_GATE + '[[require]]\npaths = ["src/wmma/**"]\nkinds = ["numerical"]')
    project.branch("work", {"src/wmma/lower.c": "x"})
    document = project.check()
    assert (document.codes, outcomes(document)) == (["evidence_missing"], {"corpus": "pass"})


def test_a_manual_gate_waits_to_be_started(project):
    project.start(CORPUS_GATE + 'start = "manual"' + UNIT, **{"unit.sh": ""})
    project.branch("work", {"README": "x"})
    assert project.check().codes == ["incomplete"]
    assert project.check("--start", "corpus")["verdict"] == "pass"


def test_a_gate_waits_for_a_worker_with_its_label(project):
    project.start(CORPUS_GATE + 'worker = ["mi400"]')
    project.branch("work", {"README": "x"})
    assert project.check().codes == ["no_worker"]
    project.env["STACKQUAL_LABELS"] = "mi400,fast"
    assert project.check()["verdict"] == "pass"


def test_a_pull_out_of_scope_blocks_nothing(project):
    project.start('paths = ["src/**"]' + CORPUS_GATE)
    project.branch("work", {"README": "x"})
    document = project.check()
    assert (document.exit, document["state"], document["verdict"]) == (0, "out_of_scope", None)


def test_commands_get_no_secret_of_the_service(project):
    project.env |= {"STACKQUAL_WEBHOOK_SECRET": "hunter2", "OTHER": "hunter2"}
    project.start(UNIT + "env = { MODE = 1 }", **{"unit.sh": "! env | grep hunter2 && test $MODE"})
    project.branch("work", {"README": "x"})
    assert project.check()["verdict"] == "pass"


def test_builds_with_no_sandbox_do_not_share_a_server_of_sccache(project):
    program("sccache", "sccache")
    build = "echo ${SCCACHE_SERVER_PORT:-4226} >> $MARKS/ports"
    project.start(BUILD + CORPUS_GATE, **{"build.sh": build})
    project.branch("work", {"README": "x"})
    assert project.check().exit == 0
    assert len({*project.marked("ports")} - {"4226"}) >= 2
