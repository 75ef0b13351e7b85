"""What the terminal shows of a failure, and which layer a broken baseline is laid to."""

import pytest

from tests.support.project import CORPUS_GATE, NAME, tool
from tests.support.service import Service

BUILD = '[builds.default]\nrun = "sh build.sh"\n'
UNIT = '[gates.unit]\nkind = "command"\nrun = "sh unit.sh"\n'
SCRIPTS = {"build.sh": "", "unit.sh": ""}
BROKEN = "seq 101 120; printf 'x.c:1: error: no y\\033[2J\\n'; seq 121 140; exit 2"


def quoted(output):
    return [line.strip() for line in output.splitlines() if " | " in line]


def test_a_broken_build_is_quoted_once_and_its_branch_is_named_above_it(project):
    project.start(BUILD + UNIT, **SCRIPTS)
    project.branch("lower", {"build.sh": BROKEN})
    project.branch("upper", {"README": "x"}, start="lower")
    output = project.run("check").stdout
    lines = quoted(output)
    assert (len(lines), lines[0], lines[4]) == (9, "18 | 117", "> 22 | x.c:1: error: no y")
    assert "\x1b" not in output
    assert "on the baseline and the candidate" in output
    assert "Branch lower is a prerequisite, and breaks build default." in output
    assert "Fix lower first." in output


def test_each_cause_is_quoted_under_its_first_item(project):
    project.start()
    body = 'grep -q gamma "$1" && echo "error: no g" || echo "error: no ab"; exit 1'
    project.branch("work", {"tool": tool(body)})
    output = project.run("check").stdout
    rows = [line.split() for line in output.splitlines()]
    shown = [
        row[1 if row[0] == "regressed" else -1] for row in rows if row[:1] in (["regressed"], [">"])
    ]
    assert shown == ["a.txt:", "ab", "b.txt:", "c.txt:", "g"]
    assert quoted(project.run("repro", "--item", "c.txt").stdout) == ["> 1 | error: no g"]


@pytest.mark.parametrize(
    ("policy", "breaking", "what"),
    [
        (BUILD + UNIT, {"build.sh": BROKEN}, "build default"),
        (UNIT, {"unit.sh": BROKEN}, "gate unit"),
        (CORPUS_GATE, {"tool": tool(BROKEN)}, "gate corpus"),
    ],
    ids=["build", "command", "corpus"],
)
def test_only_the_layer_that_broke_it_is_named(project, policy, breaking, what):
    project.start(policy, **SCRIPTS)
    project.pull(1, {"one": "x"})
    project.pull(2, breaking, start="pr1", base="pr1")
    project.pull(3, {"three": "x"}, start="pr2", base="pr2")
    project.pull(4, {"four": "x"}, start="pr3", base="pr3")
    document = project.check(4)
    assert (document["verdict"], document["reasons"][0]["pulls"]) == ("inconclusive", [f"{NAME}#2"])
    assert document.message.startswith(f"Pull {NAME}#2 is a prerequisite, and breaks {what}.")


def test_no_layer_is_named_for_a_broken_target(project):
    project.start(UNIT, **{"unit.sh": BROKEN})
    project.pull(1, {"one": "x"})
    project.pull(2, {"two": "x"}, start="pr1", base="pr1")
    (reason,) = project.check(2)["reasons"]
    assert (reason["code"], reason["pulls"]) == ("baseline_broken", [])


def test_a_layer_whose_break_was_repaired_is_not_named(project):
    project.start(UNIT, **SCRIPTS)
    project.pull(1, {"unit.sh": BROKEN})
    project.pull(2, {"unit.sh": "true"}, start="pr1", base="pr1")
    project.pull(3, {"unit.sh": f"{BROKEN}\n"}, start="pr2", base="pr2")
    project.pull(4, {"four": "x"}, start="pr3", base="pr3")
    assert project.check(4)["reasons"][0]["pulls"] == [f"{NAME}#3"]


def test_of_two_prerequisites_side_by_side_the_failing_one_is_named(project):
    project.start(UNIT, **SCRIPTS)
    project.pull(1, {"one": "x"})
    project.pull(2, {"unit.sh": BROKEN})
    project.pull(3, {"three": "x"}, body="Depends on #1\nDepends on #2")
    assert project.check(3)["reasons"][0]["pulls"] == [f"{NAME}#2"]


def test_status_shows_the_same_from_a_service(project):
    project.start(UNIT, **SCRIPTS)
    project.pull(1, {"unit.sh": BROKEN})
    project.pull(2, {"two": "x"}, start="pr1", base="pr1")
    with Service(project) as service:
        service.announce(1, 2)
        service.verdict(1), service.verdict(2)
        output = project.run("status", f"{NAME}#2", "--url", service.url).stdout
    assert quoted(output) == quoted(project.run_on_pulls("check", 1).stdout) != []
    assert f"Pull {NAME}#1 is a prerequisite, and breaks gate unit." in output
