"""The generated gate, through the command line."""

GATE = '[gates.checks]\nkind = "generated"\nrun = "sh update.sh"\n'
UPDATE = 'for f in *.in; do tr a-z A-Z < "$f" > "${f%.in}.out"; done\n'
FRESH = {"update.sh": UPDATE, "a.in": "one\n", "a.out": "ONE\n"}
BUILD = '[builds.default]\nrun = "sh build.sh"\n'


def diffs(document):
    return {file["path"]: file["diff"] for file in document.gate("checks")["detail"]["diffs"]}


def test_a_stale_file_fails_with_its_diff_until_it_is_regenerated(project):
    litter = "mkdir -p __pycache__; date +%N | tee __pycache__/x.pyc run.log > product\n"
    files = {"update.sh": UPDATE + litter, ".gitignore": "*.log", "build.sh": "touch product"}
    project.start(BUILD + GATE, **FRESH | files)
    project.branch("work", {"a.in": "two\n"})
    document = project.check()
    assert (document.codes, document.counts("checks")) == (["gate_failed"], {"regressed": 1})
    assert diffs(document) == {"a.out": ["@@ -1 +1 @@", "-ONE", "+TWO"]}
    log = next(project.home.rglob(f"*{document.gate('checks')['log'][8:]}"))
    assert "--- a/a.out\n+++ b/a.out\n@@ -1 +1 @@\n-ONE\n+TWO\n" in log.read_text()
    project.commit({"a.out": "TWO\n"})
    assert project.check()["verdict"] == "pass"


def test_a_pull_cannot_hide_a_stale_file(project):
    build = "cp version version.h; cp version stamp.h"
    made = {"version": "1\n", "version.h": "1\n", "stamp.h": "1\n", "build.sh": build}
    project.start(BUILD + GATE, **FRESH | made | {"b.in": "b\n", "b.out": "B\n"})
    hiding = {".gitignore": "*.out\n*.h\n", ".gitattributes": "*.out text -diff\n"}
    stale = {"a.in": "ONE\r\n", "b.out": None, "c.in": "c\n", "version": "2\n", "stamp.h": None}
    project.branch("work", hiding | stale)
    document = project.check()
    assert document.codes == ["gate_failed"]
    assert list(diffs(document)) == ["a.out", "b.out", "c.out", "stamp.h", "version.h"]


def test_the_baselines_staleness_is_not_the_pulls_unless_it_adds_to_it(project):
    policy = GATE.replace("update.sh", "update.sh {changed}") + 'paths = ["*.ll"]'
    update = 'sed -i "s/old/new/" "$@"'
    project.start(policy, **{"update.sh": update, "a.ll": "old\n\n", "other.ll": "old\n"})
    project.branch("work", {"a.ll": "; comment\n\nold\n\n", "b.ll": "new\n"})
    document = project.check()
    assert (document["verdict"], document.counts("checks")) == ("pass", {"still_failing": 1})
    assert [(note["code"], note["files"]) for note in document["notes"]] == [
        ("still_failing", ["a.ll"])
    ]
    project.commit({"a.ll": "old\n\nolder\n"})
    document = project.check()
    assert (document.codes, document.counts("checks")) == (["gate_failed"], {"worsened": 1})
    project.branch("new", {"b.ll": "old\n"})
    assert project.check().counts("checks") == {"regressed": 1}


def test_an_updater_that_fails_is_judged_as_a_command(project):
    project.start(GATE, **FRESH | {"a.out": "stale\n"})
    project.branch("breaks", {"update.sh": "exit 1"})
    assert project.check().codes == ["gate_failed"]
    project.git("branch", "-f", "main", "breaks")
    project.branch("repairs", {"update.sh": UPDATE})
    document = project.check()
    assert (document.codes, document.counts("checks")) == (["baseline_broken"], {"unknown": 1})


def test_staleness_that_does_not_repeat_is_flaky(project):
    project.start(GATE, **FRESH)
    project.branch("work", {"update.sh": "if mkdir $MARKS/once; then echo > a.out; fi"})
    assert project.check().codes == ["flaky"]


def test_sources_that_a_gate_rewrote_are_put_back_without_another_build(project):
    look = "cat a.out version.h >> $MARKS/seen; test ! a.out -nt product || exit 1\n"
    build = "echo >> $MARKS/builds; touch product; cp version version.h"
    files = {"update.sh": look + UPDATE, "build.sh": build, "version": "1\n", "version.h": "1\n"}
    project.start(BUILD + GATE, **FRESH | files)
    project.branch("work", {"a.in": "two\n"})
    assert project.check().counts("checks") == {"regressed": 1}
    assert (len(project.marked("builds")), project.marked("seen")) == (2, ["ONE", "1"] * 4)

    # What the build made of a committed file is not git's to give back.
    project.branch("built", {"version": "2\n", "update.sh": look + "echo 3 > version.h"})
    assert project.check().counts("checks") == {"regressed": 1}
    assert project.marked("seen")[8:] == ["ONE", "2"] * 2
    project.commit({"update.sh": look + UPDATE})
    before = len(project.marked("builds"))
    assert list(diffs(project.check())) == ["version.h"]
    assert len(project.marked("builds")) == before + 1


def test_a_moved_stale_file_and_an_updater_that_was_broken_are_not_the_pulls(project):
    policy = GATE.replace("update.sh", "update.sh {changed}") + 'paths = ["*.ll"]'
    update = '! grep -q bad "$@" && sed -i "s/old/new/" "$@"'
    project.start(policy, **{"update.sh": update, "a.ll": "old\n", "bad.ll": "bad\n"})
    project.branch("moves", {"a.ll": None, "b.ll": "old\n"})
    document = project.check()
    assert (document["verdict"], document.counts("checks")) == ("pass", {"still_failing": 1})
    project.branch("edits", {"bad.ll": "bad\n; comment\n"})
    assert project.check().codes == ["baseline_broken"]
    project.branch("breaks", {"a.ll": "bad\n"})
    assert project.check().codes == ["gate_failed"]


def test_staleness_that_the_baseline_showed_in_an_earlier_run_excuses_nothing(project):
    spoil = "echo stale > a.out\n"
    project.start(GATE, **FRESH | {"update.sh": f"test -e $MARKS/outage || exit 0\n{spoil}"})
    (project.marks / "outage").touch()
    project.branch("harmless", {"notes": "x"})
    assert project.check()["verdict"] == "pass"
    (project.marks / "outage").unlink()
    project.branch("breaks", {"update.sh": spoil})
    assert project.check().codes == ["flaky"]
