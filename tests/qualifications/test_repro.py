"""``repro`` and ``bisect``, through the command line."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from tests.support.programs import program
from tests.support.project import CORPUS_GATE, NAME, environment, tool
from tests.support.service import Service

BREAKS_BETA = tool('if grep -q beta "$1"; then echo "error: no beta" >&2; exit 1; fi')
BUILD = """
[builds.default]
run = "echo built >> $MARKS/builds; test ! -e broken"
"""


def asked(project, *arguments):
    done = project.run(*arguments, "--json")
    assert done.returncode != 2, done.stderr
    return done.returncode, json.loads(done.stdout)


def refused(project, *arguments):
    done = project.run(*arguments)
    assert done.returncode == 2, done.stdout + done.stderr
    return done.stderr


def by_hand(script, *wrapper):
    return subprocess.run([script, *wrapper], capture_output=True, text=True, cwd="/", timeout=60)


def records(project):
    with closing(sqlite3.connect(project.home / "stackqual.db")) as database:
        tables = ("qualifications", "verdicts", "exceptional_items", "observations")
        return [database.execute(f"select * from {table}").fetchall() for table in tables]


def test_the_printed_command_runs_an_oddly_named_item_again_and_changes_no_record(project):
    odd = '-it\'s "é" $(x)\nb.txt'
    counting = BREAKS_BETA.replace("\n", '\ncat "$1" >> $MARKS/runs\n', 1)
    project.start(CORPUS_GATE + BUILD, **{f"corpus/{odd}": "beta too\n"})
    project.branch("work", {"tool": counting})
    printed = project.run("check", "--base", "main").stdout
    line = next(line for line in printed.splitlines() if "stackqual repro" in line)
    shell = ["bash", "-c", f"stackqual() {{ printf '%s\\0' \"$@\"; }}; {line}"]
    words = subprocess.check_output(shell).decode().split("\0")[:-1]
    assert words[:7] == ["repro", "work", "--gate", "corpus", f"--item={odd}", "--base", "main"]

    keep = project.marks / "my files"
    (keep / "candidate").mkdir(parents=True)
    before, runs = records(project), len(project.marked("runs"))
    code, found = asked(project, *words, "--keep", keep)
    assert (code, found["transition"], found["news"]) == (1, "regressed", False)
    assert {(run["side"], run["status"]) for run in found["runs"]} == {
        ("baseline", "ok"),
        ("candidate", "failed"),
    }
    assert project.marked("runs")[runs:] == ["beta too"] * 2
    assert len(project.marked("builds")) == 2
    assert records(project) == before
    assert list((keep / "candidate").iterdir()) == []
    assert (keep / "repro/baseline/output" / odd).read_text() == "beta too\n"
    assert (keep / "repro/candidate/0.log").read_text() == "error: no beta\n"
    assert by_hand(keep / "repro/candidate/run.sh").stderr == "error: no beta\n"

    assert "Did you mean corpus?" in refused(project, "repro", "--gate", "corpsu")
    assert "Did you mean b.txt?" in refused(project, "repro", "--item", "b.tx")
    project.commit({"tool": tool("true")})
    done = project.run("repro")
    assert done.returncode == 0
    assert "Taking the most serious failure" in done.stderr
    assert "Not reproduced" in done.stdout


def test_the_script_outlives_the_work_trees_and_loads_its_own_library(project):
    program("gcc", "gcc")
    policy = """
        [builds.default]
        run = '''gcc -shared -fPIC lib.c -o libn.so
                 gcc main.c -L. -ln -Wl,-rpath,"$PWD" -o tool'''
        artifacts = ["tool", "libn.so"]
        [corpora.items]
        path = "corpus"
        [gates.numbers]
        kind = "numerical"
        corpus = "items"
        matrix = { bank = [1, 2] }
        run = "{tree}/tool {bank} < {input} > {output}"
        reference = ["{base}/tool", "{bank}"]
        format = "text"
        """
    main = '#include <stdio.h>\nint n(int); int main(int c, char **v) { printf("%d", n(*v[1])); }'
    library = "int n(int c) { return c; }"
    project.commit({"stackqual.toml": policy, "main.c": main, "lib.c": library, "corpus/a": "a"})
    project.branch("work", {"lib.c": library.replace("c; }", "c == '2' ? 7 : c; }")})
    assert "--cell bank=1 or bank=2" in refused(project, "repro", "--item", "a")
    code, found = asked(project, "repro", "--item", "a", "--cell", "bank=2")
    assert (code, found["transition"], found["news"]) == (1, "regressed", True)

    kept = Path(found["folder"]).rename(project.marks / "it's moved")
    shutil.rmtree(project.home)
    assert {path.name for path in (kept / "trees/baseline").iterdir()} == {"tool", "libn.so"}
    assert by_hand(kept / "reference/run.sh").stdout == "50"
    for side, number in {"baseline": "50", "candidate": "7"}.items():
        assert by_hand(kept / side / "run.sh", "nice").returncode == 0
        assert (kept / side / "output/numbers.txt").read_text() == number
        assert (kept / side / "again/output/numbers.txt").read_text() == number


def test_each_pass_of_a_rewriter_has_a_script_with_what_it_was_given(project):
    policy = CORPUS_GATE.replace('kind = "corpus"', 'kind = "rewriter"\nchecks = ["idempotent"]')
    project.start(policy)
    project.branch("work", {"tool": '#!/bin/sh\n(cat "$1"; echo more) | tee "$2"\n'})
    code, found = asked(project, "repro", "--item", "a.txt")
    assert (code, found["runs"][0]["status"]) == (1, "wrong")
    kept = Path(found["folder"], "candidate")
    assert by_hand(kept / "run.sh").stdout == "alpha\nmore\n"
    assert by_hand(kept / "run-2.sh").stdout == "alpha\nmore\nmore\n"


def test_a_tree_too_large_to_copy_serves_until_it_is_reused(project, tmp_path):
    project.start()
    project.branch("work", {"tool": BREAKS_BETA})
    limited = "from stackqual_workers import repro; repro.COPY_LIMIT = 1; "
    limited += "from stackqual.cli.main import main; main()"
    command = [sys.executable, "-c", limited, "repro", "--item", "b.txt", "--keep", tmp_path / "k"]
    done = subprocess.run(command, cwd=project.path, env=environment(project.home), timeout=60)
    assert (done.returncode, list((tmp_path / "k/trees").iterdir())) == (1, [])
    assert by_hand(tmp_path / "k/candidate/run.sh").stderr == "error: no beta\n"
    project.commit({"tool": tool("true")})
    assert project.check().exit == 0
    assert by_hand(tmp_path / "k/candidate/run.sh").returncode == 125


def test_bisect_composes_each_commit_on_the_baseline_with_few_builds(project):
    """The tool needs a file that came to the target later, and the pull adds the item last."""
    project.start(CORPUS_GATE + BUILD, tool=tool("test -e later || exit 1"))
    first = project.branch("work", {"0": ""})
    project.git("checkout", "-q", "main")
    project.commit({"later": ""})
    project.git("checkout", "-q", "work")
    breaks = tool('test -e later || exit 1; ! grep -q new "$1" || exit 4')
    commits = [project.commit({"tool": breaks} if n == 4 else {str(n): ""}) for n in range(1, 15)]
    project.commit({"corpus/new.txt": "new"})
    code, found = asked(project, "bisect", "--item", "new.txt")
    assert (code, found["culprit"]["id"]) == (0, commits[3])
    assert found["culprit"]["author"] == "Test <test@example.com>"
    assert first not in [step["commit"]["id"] for step in found["steps"]]
    assert len(project.marked("builds")) == 2 + 4
    assert {step["showing"] for step in found["steps"] if step["confirming"]} == {"works", "fails"}


def test_bisect_looks_into_merged_branches_and_past_a_merged_target(project):
    project.start()
    project.branch("work", {"one": ""})
    culprit = project.branch("side", {"tool": BREAKS_BETA}, "work", "Drop [red]beta")
    project.commit({"two": ""})
    project.git("checkout", "-q", "main")
    project.commit({"later": ""})
    project.git("checkout", "-q", "work")
    project.commit({"three": ""})
    project.git("merge", "-q", "main")
    project.git("merge", "-q", "side")
    project.git("branch", "-D", "side")
    done = project.run("bisect", "--item", "b.txt")
    assert done.returncode == 0
    assert f"commit   {culprit}" in done.stdout
    assert "subject  Drop [red]beta" in done.stdout


def test_bisect_names_a_range_behind_broken_builds_and_then_the_broken_build(project):
    project.start(CORPUS_GATE + BUILD)
    project.branch("work", {"one": ""})
    hidden = [project.commit({"broken": ""}), project.commit({"broken": None, "tool": BREAKS_BETA})]
    code, found = asked(project, "bisect", "--item", "b.txt")
    assert (code, found["culprit"]) == (3, None)
    assert [commit["id"] for commit in found["suspects"]] == hidden

    project.git("checkout", "-q", "-B", "work", hidden[0])
    project.commit({"two": ""})
    assert project.check().codes == ["build_failed"]
    code, found = asked(project, "bisect")
    assert (code, found["case"]["build"], found["culprit"]["id"]) == (0, "default", hidden[0])
    assert asked(project, "repro")[0] == 1


def test_a_failure_that_does_not_recur_blames_no_commit(project):
    project.start('[gates.lint]\nkind = "command"\nrun = "./lint"', lint="#!/bin/sh\n")
    twice = "#!/bin/sh\necho >> $MARKS/runs; test $(wc -l < $MARKS/runs) -gt 2\n"
    project.branch("work", {"lint": twice})
    code, found = asked(project, "bisect", "--gate", "lint")
    assert (code, found["culprit"], found["flaky"]) == (3, None, True)
    assert [step["showing"] for step in found["steps"]] == ["fails", "flaky"]


def test_gates_without_a_corpus(project):
    policy = """
        [gates.unit]
        kind = "tests"
        run = "(echo '<testsuite>'; cat cases; echo '</testsuite>') > {output}"
        [gates.style]
        kind = "source"
        """
    case = '<testcase name="{}">{}</testcase>\n'.format
    old, failing = case("old", ""), case("new", '<failure message="no"/>')
    project.commit({"stackqual.toml": policy, "cases": old})
    spaced = project.branch("work", {"notes": "spaced \n"})
    project.commit({"cases": old + case("new", "")})
    broke = project.commit({"cases": old + failing, "notes": "moved down\nspaced \n"})
    project.commit({"other": ""})
    assert project.check().exit == 1
    assert asked(project, "bisect", "--gate", "unit")[1]["culprit"]["id"] == broke
    assert asked(project, "bisect", "--item", "notes:2")[1]["culprit"]["id"] == spaced
    code, found = asked(project, "repro", "--item", "new")
    assert (code, found["case"]["gate"], found["message"]) == (1, "unit", "new; no")
    assert "Did you mean new?" in refused(project, "repro", "--gate", "unit", "--item", "neww")


def test_many_failures_are_listed_by_signature(project):
    project.start(**{f"corpus/many{n}.txt": f"many {n}" for n in range(11)})
    body = 'grep -q many "$1" && echo "error: too many" && exit 1; grep -q beta "$1" && exit 2'
    project.branch("work", {"tool": tool(body)})
    printed = project.run("check").stdout
    assert "11 items, such as many0.txt, many1.txt and many10.txt: error: too many" in printed
    assert "b.txt: exit 2" in printed


def test_the_services_records_need_no_clone(project):
    project.start()
    head = project.pull(1, {"tool": BREAKS_BETA})
    with Service(project) as service:
        service.announce(1)
        verdict = service.verdict(1)
        elsewhere = (1, "--name", NAME, "--repo", project.marks)
        assert asked(project, "repro", *elsewhere)[0] == 1
        assert asked(project, "bisect", *elsewhere)[1]["culprit"]["id"] == head
        assert service.document(1).fields == verdict.fields
