"""Builds and gates find a ``.git`` that is the same on both sides, and that they cannot change."""

import pytest

from tests.support.modules import library, link
from tests.support.project import CORPUS_GATE

BUILD = '[builds.default]\nrun = "sh build.sh"\n'
UNIT = '\n[gates.unit]\nkind = "command"\nrun = "sh -ex unit.sh"\n'


@pytest.fixture(params=["boxed", "project"])
def either(request):
    return request.getfixturevalue(request.param)


def test_both_sides_have_one_version_and_their_own_files(either):
    build = "(git describe --dirty && git rev-parse HEAD) > version"
    unit = """
        grep '^v1.2.0-1-g[0-9a-f]*$' version
        git diff-index --quiet HEAD
        test "$(git ls-files '*.c')" = "$(ls *.c)"
        test -z "$(git remote; git log --all -p | grep 'another[ ]pull')"
        test -z "$(git cat-file --batch-all-objects --batch | grep -a 'another[ ]pull')"
    """
    files = {"build.sh": build, "unit.sh": unit, "a.c": ""}
    either.start(BUILD + CORPUS_GATE + UNIT, tool='#!/bin/sh\ncp version "$2"\n', **files)
    either.git("tag", "v1.2.0")
    either.pull(2, {"b.c": "another pull"})
    either.pull(1, {"c.c": ""}, body="Expect: no-change")
    checked = either.check(1)
    assert (checked["verdict"], checked.counts("corpus")) == ("pass", {"same": 3})


def test_a_build_lists_its_inputs_and_a_gate_the_whole_tree(project):
    unit = 'test "$(cat listed)" = build.sh; git ls-files | grep README'
    files = {"build.sh": "git ls-files > listed", "unit.sh": unit, "README": ""}
    project.start(BUILD + 'inputs = "build.sh"\nartifacts = "**"' + UNIT, **files)
    project.pull(1, {"README": "x"})
    assert project.check(1)["verdict"] == "pass"


def test_a_new_tag_builds_again_and_a_new_commit_does_not(project):
    project.start(
        BUILD + UNIT, **{"build.sh": "git describe --abbrev=0 >> $MARKS/v", "unit.sh": ""}
    )
    project.git("tag", "v1")
    project.branch("work", {"README": "x"})
    project.check()
    project.git("commit", "--amend", "-m", "Reworded")
    project.check()
    project.git("tag", "v2", "main")
    project.check()
    assert project.marked("v") == ["v1", "v1", "v2", "v2"]


def test_in_the_sandbox_it_is_read_only(boxed):
    write = "! git tag mine && ! mv .git moved && ! touch .git/x && git status"
    boxed.start(BUILD + UNIT, **{"build.sh": write, "unit.sh": write})
    boxed.pull(1, {"README": "x"})
    assert boxed.check(1)["verdict"] == "pass"


def test_with_no_sandbox_what_a_command_writes_there_is_undone(project):
    write = "git tag mine && rm .git/index"
    gates = "".join(f'[gates.g{n}]\nkind = "command"\nrun = "{write} # {n}"\n' for n in range(2))
    project.start(BUILD + gates, **{"build.sh": f"echo >> $MARKS/builds; {write}"})
    project.pull(1, {"README": "x"})
    assert project.check(1)["verdict"] == "pass"
    assert len(project.marked("builds")) == 2


def test_a_gate_that_compares_with_the_target_by_name_does_not_pass_unseeing(project):
    project.start(UNIT, **{"unit.sh": "git diff --check main"})
    project.pull(1, {"README": "trailing   \n"})
    assert project.check(1).codes == ["baseline_broken"]


def test_a_release_is_found_behind_a_nearer_tag(project):
    unit = "git describe --abbrev=0 > $MARKS/v; git describe --abbrev=0 --match 'v*' >> $MARKS/v"
    project.start(UNIT, **{"unit.sh": unit})
    project.git("tag", "v1.0")
    project.git("tag", "week-52", project.commit({"a": ""}))
    project.pull(1, {"README": "x"})
    assert (project.check(1)["verdict"], project.marked("v")) == ("pass", ["week-52", "v1.0"])


def test_updating_submodules_leaves_out_those_that_are_not_checked_out(boxed, tmp_path):
    lib = library(tmp_path / "lib", {"f": ""})
    unit = "git submodule update --init --recursive; ls lib/f"
    boxed.start(f'skip_checkout = "skipped"\n{UNIT}', **{"unit.sh": unit})
    for path, settings in {"lib": {}, "skipped": {}, "manual": {"update": "none"}}.items():
        link(boxed, path, lib.head(), "../lib", **settings)
    boxed.pull(1, {"README": "x"})
    assert boxed.check(1)["verdict"] == "pass"
