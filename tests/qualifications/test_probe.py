"""Finding the pulls that a change needs and does not declare."""

import json
import shlex

import pytest

from tests.support.project import NAME

POLICY = """
[builds.default]
run = "echo >> $MARKS/builds; sh build.sh"

[gates.unit]
kind = "command"
run = "true"
"""
# Like a compiler, it stops at the first name that nothing defines.
NAMING = """
if [ -e defs/broken ]; then echo "defs/broken:1: error: stray token"; exit 1; fi
for name in $(grep -hs . uses/*); do
  grep -qsw $name defs/* || { echo "error: '$name' was not declared"; exit 1; }
done
"""
SILENT = "for name in $(grep -hs . uses/*); do grep -qsw $name defs/* || exit 1; done"


def named(*numbers):
    return [f"{NAME}#{number}" for number in numbers]


def define(project, *numbers, **options):
    for number in numbers:
        project.pull(number, {f"defs/d{number}": f"symbol_{number}"}, **options)


@pytest.mark.parametrize(("build", "flags", "most"), [(NAMING, [], 6), (SILENT, ["--probe"], 16)])
def test_two_needed_pulls_among_forty_harmless_ones(project, build, flags, most):
    project.start(POLICY, **{"build.sh": build})
    define(project, *range(1, 43))
    project.pull(99, {"uses/new": "symbol_13 symbol_37"})
    document = project.check(99, *flags)
    assert (document.exit, document.codes) == (3, ["missing_prerequisites"])
    assert document["reasons"][0]["pulls"] == named(13, 37)
    assert "`Depends on #13, #37`" in document["reasons"][0]["next_step"]
    assert len(project.marked("builds")) <= most
    assert len(document["probe"]) == len(project.marked("builds")) - 2
    assert len(list(project.home.glob("trees/*/*/tree"))) <= 3

    project.pulls[99]["body"] = "Depends on #13, #37"
    assert project.check(99)["stack_verdict"] == "pass"


def test_a_typo_is_simply_a_failed_build(project):
    project.start(POLICY, **{"build.sh": NAMING})
    define(project, 1, 2, 3, 4)
    project.pull(5, {"notes": "error: this was not declared"})
    project.pull(9, {"uses/new": "symbol_one"})
    assert project.check(9).codes == ["build_failed"]
    assert len(project.marked("builds")) == 2
    assert project.check(9, "--probe").codes == ["build_failed"]
    assert len(project.marked("builds")) == 3


def test_a_needed_pull_brings_its_own_prerequisites(project):
    project.start(POLICY, **{"build.sh": NAMING})
    define(project, 1)
    project.pull(2, {"defs/d2": "symbol_2", "uses/two": "symbol_1"}, body="Depends on #1")
    project.pull(9, {"uses/new": "symbol_2"})
    assert project.check(9)["reasons"][0]["pulls"] == named(1, 2)


def test_a_pull_that_depends_on_this_one_is_never_its_prerequisite(project):
    project.start(POLICY, **{"build.sh": NAMING})
    project.pull(1, {"uses/new": "symbol_2"})
    define(project, 2, body="Depends on #1")
    project.pull(3, {"defs/d3": "symbol_2"}, start="pr1")
    assert project.check(1, "--probe").codes == ["build_failed"]


def test_a_broken_pull_among_those_carried_does_not_hide_the_needed_one(project):
    project.start(POLICY, **{"build.sh": NAMING})
    project.pull(1, {"defs/broken": ""})
    define(project, 2, start="pr1")
    project.pull(9, {"uses/new": "symbol_2"}, start="pr2")
    document = project.check(9)
    assert document.codes == ["missing_prerequisites", "undeclared_commits"]
    missing, undeclared = document["reasons"]
    assert (missing["pulls"], undeclared["pulls"]) == (named(2), named(1, 2))
    assert "`Depends on #2`" in missing["next_step"]
    assert undeclared["next_step"].endswith(f"leave out the commits of {named(1)[0]}.")


def test_a_change_that_does_not_apply_finds_the_pull_that_adds_its_file(project):
    project.start(POLICY, **{"build.sh": NAMING})
    define(project, 1)
    define(project, 2, start="pr1")
    project.pull(9, {"defs/d2": "symbol_2 and more"}, start="pr2")
    document = project.check(9)
    assert document.codes[:2] == ["missing_prerequisites", "conflict"]
    assert document["reasons"][0]["pulls"] == named(2)


def test_running_out_of_builds_is_inconclusive(project):
    project.start(POLICY + "[probe]\nbuilds = 1", **{"build.sh": NAMING})
    define(project, 1, 2)
    project.pull(9, {"uses/new": "symbol_1 symbol_2"})
    assert project.check(9).codes == ["incomplete"]
    assert len(project.marked("builds")) == 3


def test_prerequisites_that_the_build_does_without_are_named_on_request(project):
    project.start(POLICY, **{"build.sh": NAMING})
    define(project, 1, 2)
    project.pull(9, {"uses/new": "symbol_2"}, body="Depends on #1 and #2")
    assert "unneeded_prerequisites" not in project.check(9).notes
    document = project.check(9, "--probe")
    notes = [note for note in document["notes"] if note["code"] == "unneeded_prerequisites"]
    assert (document["verdict"], notes[0]["pulls"]) == ("pass", named(1))


def test_local_branches_are_searched_on_a_hint(project):
    project.start(POLICY, **{"build.sh": NAMING})
    project.branch("lower", {"defs/d1": "symbol_1"})
    project.branch("upper", {"defs/d2": "symbol_2"}, "lower")
    project.branch("aside", {"defs/d3": "symbol_3"})
    project.branch("typo", {"uses/new": "symbol_9"})
    project.branch("topic", {"uses/new": "symbol_2"})
    project.branch("child", {"defs/d4": "symbol_2"}, "topic")
    document = project.check("typo")
    assert (document.codes, document["probe"]) == (["build_failed"], [])

    [reason] = project.check("topic")["reasons"]
    assert reason["pulls"] == ["local/widgets@lower", "local/widgets@upper"]
    advised = shlex.split(reason["next_step"].split("`")[1])[1:]
    for command in (advised, ["restack", "topic"]):
        restacked = json.loads(project.run(*command, "--json").stdout)
        assert restacked["chain"] == reason["pulls"]
    project.git(*shlex.split(restacked["fetch"])[1:])
    assert project.check(restacked["branch"])["stack_verdict"] == "pass"
