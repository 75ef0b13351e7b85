"""An item runs where it lives, and in the candidate's version too if a pull edits it."""

import os
import subprocess

import pytest

from tests.support.project import CORPUS_GATE, tool

COMPILING = """
[corpora.items]
path = "t"
glob = "**/*.c"

[gates.corpus]
kind = "corpus"
corpus = "items"
run = ["{tree}/tool", "{input}", "{output}"]
"""


def compiler(flags=""):
    return f'#!/bin/sh\nexec gcc {flags} -It -S "$1" -o "$2"\n'


def rejecting(word):
    return tool(f'! grep -q {word} "$1" || {{ echo "error: {word} is gone" >&2; exit 1; }}')


def test_a_pull_that_breaks_an_item_with_a_header_fails(project):
    files = {
        "t/a.c": "int a;\n",
        "t/b.c": '#include "h.h"\nint b = B;\n',
        "t/h.h": "#ifndef BROKEN\n#define B 1\n#endif\n",
        "t/deep/up.c": '#include "../../include/api.h"\nint up = API;\n',
        "t/once.c": '#pragma once\n#include "once.c"\n#include <once.c>\nint once = 1;\n',
        "include/api.h": "#define API 2\n",
    }
    project.start(COMPILING, tool=compiler(), **files)
    project.pull(1, {"tool": compiler("-O1")})
    assert project.check(1).counts("corpus").keys() <= {"same", "changed"}

    project.pull(2, {"tool": compiler("-DBROKEN")})
    checked = project.check(2)
    assert (checked.codes, checked["reasons"][0]["files"]) == (["gate_failed"], ["b.c"])
    assert "t/b.c:2:9: error" in checked.message

    project.pull(3, {"include/api.h": ""})
    assert project.check(3)["reasons"][0]["files"] == ["deep/up.c"]


@pytest.mark.parametrize(
    ("run", "given"), [("./tool {input}", "t/b.c"), ("cd / && {tree}/tool {input}", "/")]
)
def test_an_item_that_names_itself_is_run_by_that_name(project, run, given):
    policy = COMPILING.replace('["{tree}/tool", "{input}", "{output}"]', f'"{run}"')
    reading = '#!/bin/sh\necho "$1" >> $MARKS/given; cat "$1"'
    project.start(policy, tool=reading, **{"t/b.c": '#include "t/b.c"'})
    project.branch("work", {"README": "hello"})
    assert project.check().counts("corpus") == {"same": 1}
    assert [path[: len(given)] for path in project.marked("given")] == [given] * 2


def test_equal_items_with_different_neighbours_share_no_result(project):
    files = {f"t/{name}/x.c": '#include "h.h"\n' for name in ("one", "two")}
    files |= {"t/one/h.h": "int x;\n", "t/two/h.h": "#ifdef BROKEN\n#error no\n#endif\n"}
    project.start(COMPILING, tool=compiler(), **files)
    project.branch("work", {"tool": compiler("-DBROKEN")})
    assert project.check().counts("corpus") == {"same": 1, "regressed": 1}


@pytest.mark.parametrize("broken", ["one", "two"])
def test_equal_items_with_different_built_neighbours_share_no_result(project, broken):
    build = "for name in one two; do echo 'int x;' > t/$name/gen.h; done\n"
    files = {f"t/{name}/x.c": '#include "gen.h"\n' for name in ("one", "two")}
    policy = f'{COMPILING}[builds.default]\nrun = "sh build"'
    project.start(policy, tool=compiler(), build=build, **files)
    project.branch("work", {"build": f"{build}echo '#error no' > t/{broken}/gen.h"})
    assert project.check().counts("corpus") == {"same": 1, "regressed": 1}


def test_no_item_disturbs_another(project):
    deeds = [
        "echo more >> h.h",
        "rm h.h",
        "mv h.h other.h",
        "rm h.h; mkdir h.h",
        "rm h.h; ln -s $MARKS/outside h.h",
        "chmod +x h.h",
        "mkdir -p cache/deep; touch cache/deep/new new",
        "rm -r sub",
        "mv sub moved",
        "chmod 500 sub",
        "touch ../beside",
        "rm -r ../../input",
        "cd ../..; mv input old; ln -s $MARKS input",
        "for n in $(seq 9000); do : > sub/$n; done",
        "true",
    ]
    files = {f"t/{number:02}.c": deed for number, deed in enumerate(deeds)}
    look = """#!/bin/sh
        cd "${1%/*}"
        { find . -printf '%p %y %m %l\\n' | sort; ls ..; cat h.h sub/*; } > "$2"
        cksum < "$2" >> $MARKS/seen
        . "$1"
    """
    files |= {"t/h.h": "header", "t/sub/data.h": "data", "tool": look}
    project.env["STACKQUAL_SLOTS"] = "1"
    project.start(COMPILING, **files)
    project.branch("work", {"tool": f"{look}# Another side."})
    assert project.check().counts("corpus") == {"same": len(deeds)}
    assert len(project.marked("seen")) == 2 * len(deeds)
    assert len(set(project.marked("seen"))) == 1
    assert [path.name for path in project.marks.iterdir()] == ["seen"]


@pytest.mark.parametrize(
    ("edits", "body", "codes"),
    [
        ({"corpus/a.txt": "aleph\n"}, "", ["unexpected_break"]),
        ({"corpus/a.txt": "aleph\n"}, "Expect: breaks b.txt", ["unexpected_break"]),
        ({"corpus/a.txt": "aleph\n"}, "Expect: breaks a.txt", []),
        ({"corpus/a.txt": "aleph\n"}, "Expect: breaks b.txt, corpus/a.*", []),
        ({"corpus/a.txt": "alpha still\n"}, "Expect: breaks **", ["gate_failed"]),
        ({"corpus/a.txt": "aleph", "corpus/b.txt": "alpha"}, "Expect: breaks **", ["gate_failed"]),
        ({}, "Expect: breaks a.txt", ["gate_failed"]),
        ({"corpus/a.txt": None}, "", ["gate_failed"]),
        ({"corpus/a.txt": None}, "Expect: breaks a.txt", []),
    ],
)
def test_only_the_baselines_version_may_break_and_only_if_the_author_says_so(
    project, edits, body, codes
):
    project.start()
    project.pull(1, {"tool": rejecting("alpha"), **edits}, body=body)
    checked = project.check(1)
    assert checked.codes == codes
    if not codes:
        assert checked["verdict"] == "pass"
        assert checked.gate("corpus")["summary"].endswith("1 broken on purpose")
        listed = [note["files"] for note in checked["notes"] if note["code"] == "expected_break"]
        assert listed == [["a.txt"]]


def test_an_edit_that_spoils_an_item_fails_though_the_tool_is_the_same(project):
    project.start(tool=rejecting("wrong"))
    project.branch("work", {"corpus/a.txt": "wrong\n"})
    checked = project.check()
    assert (checked.codes, checked.counts("corpus")) == (
        ["gate_failed"],
        {"same": 2, "regressed": 1},
    )
    assert "in the candidate's version, error: wrong is gone" in checked.message


def test_an_edit_to_a_header_is_an_edit_to_its_items(project):
    files = {"t/b.c": '#include "h.h"\n', "t/a.c": "int a;", "t/h.h": "int asm_;"}
    project.start(COMPILING, tool=compiler(), **files)
    project.pull(1, {"t/h.h": "int int int"})
    assert project.check(1)["reasons"][0]["files"] == ["b.c"]
    project.pull(2, {"t/h.h": "int other;", "tool": compiler("-Dasm_=?")})
    assert project.check(2).codes == ["unexpected_break"]


def test_a_layer_is_judged_by_the_version_that_the_layer_below_leaves(project):
    project.start()
    edits = {"tool": rejecting("alpha"), "corpus/a.txt": "aleph\n"}
    project.pull(1, edits, body="Expect: breaks a.txt")
    project.pull(2, {"tool": rejecting("al")}, start="pr1", base="pr1")
    checked = project.check(2)
    assert (checked.codes, checked["reasons"][0]["files"]) == (["gate_failed"], ["a.txt"])


def test_a_break_on_purpose_does_not_satisfy_must_pass(project):
    project.start(CORPUS_GATE + 'must_pass = ["a.txt"]')
    edits = {"tool": rejecting("alpha"), "corpus/a.txt": "aleph\n"}
    project.pull(1, edits, body="Expect: breaks a.txt")
    assert project.check(1).codes == ["evidence_missing"]


def test_repro_keeps_an_items_neighbours_and_gc_keeps_them_too(project, tmp_path):
    files = {"t/b.c": '#include "h.h"\nint b = B;', "t/h.h": '#include "../api.h"'}
    project.start(COMPILING, tool=compiler(), **files, **{"api.h": "#define B 1"})
    project.branch("work", {"api.h": "#define B nothing"})
    assert project.check().codes == ["gate_failed"]
    for blob in (project.home / "blobs").rglob("*"):
        os.utime(blob, (0, 0))
    assert project.run("gc").returncode == 0
    project.run("repro", "--item", "b.c", "--keep", tmp_path / "kept")
    script = next((tmp_path / "kept").glob("candidate*/run.sh"))
    again = subprocess.run([script], capture_output=True, text=True, check=False)
    assert "nothing" in again.stderr


GENERATING = '[builds.default]\nrun = "sh generate.sh"\n'


@pytest.mark.parametrize("others", [{}, {"t/deep/h.h": ""}], ids=["alone", "among others"])
def test_an_item_sees_what_the_build_left_beside_it(project, others):
    files = {
        "generate.sh": "mkdir t/made; echo '#include \"../made/m.h\"' > t/deep/gen.h; "
        "echo 'int broken;' > t/made/m.h",
        "t/a.c": "int a;",
        "t/deep/b.c": '#include "gen.h"\n',
    }
    project.start(GENERATING + COMPILING, tool=compiler(), **files, **others)
    project.branch("work", {"tool": compiler("-Dbroken=?")})
    assert project.check().counts("corpus") == {"same": 1, "regressed": 1}


def test_a_built_neighbour_is_private_and_gives_way_to_the_baselines_own_file(project):
    spoiling = tool('h="${1%/*}/h.h"; echo $(cat "$1" "$h") >> $MARKS/seen; echo spoiled > "$h"')
    files = {"generate.sh": "", "t/a.c": "a\n", "t/b.c": "b\n", "t/h.h": "old", "t/other.h": ""}
    project.env["STACKQUAL_SLOTS"] = "1"
    project.start(GENERATING + COMPILING, tool=spoiling, **files)
    project.branch("work", {"generate.sh": "echo built > t/h.h", "t/h.h": None})
    assert project.check()["verdict"] == "pass"
    assert set(project.marked("seen")) == {"a old", "b old", "a built", "b built"}


def test_bisect_and_repro_use_the_version_that_fails(project, tmp_path):
    project.start(tool=rejecting("wrong"))
    project.branch("work", {"README": "innocent"})
    culprit = project.commit({"corpus/a.txt": "wrong\n"})
    project.commit({"README": "later"})
    assert project.check().codes == ["gate_failed"]
    assert f"commit   {culprit}" in project.run("bisect").stdout
    assert "candidate-new/run.sh" in project.run("repro", "--keep", tmp_path / "kept").stdout
    assert (tmp_path / "kept/candidate-new/input/corpus/a.txt").read_text() == "wrong\n"


def test_repro_asks_for_no_rerun_of_a_break_on_purpose(project):
    project.start()
    edits = {"tool": rejecting("alpha"), "corpus/a.txt": "aleph\n"}
    project.pull(1, edits, body="Expect: breaks a.txt")
    assert project.check(1)["verdict"] == "pass"
    said = project.run_on_pulls("repro", 1, "--item", "a.txt").stdout
    assert ("Reproduced" in said, "--rerun" in said) == (True, False)
