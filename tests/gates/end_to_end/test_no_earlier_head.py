"""Stacks as a first run meets them, with no earlier head on record."""

import json
import os

from tests.qualifications.test_probe import POLICY, named
from tests.support.project import Document


def stack(project, number):
    return Document(json.loads(project.run_on_pulls("stack", number, "--json").stdout))


def files(project, document):
    mirror = next(project.home.glob("mirrors/*/*.git"))
    return project.git(
        "--git-dir", mirror, "ls-tree", "--name-only", document["candidate"]["tree"]
    ).split()


def test_a_squashed_parent_that_nothing_declares(project):
    project.start()
    project.pull(1, {"temporary": "x"})
    head = project.pull(2, {"temporary": None, "two": "x"}, start="pr1")
    project.squash(1)
    document = stack(project, 2)
    assert (document.codes, document["own_commits"]) == (["needs_rebase"], [head])
    assert "temporary" not in files(project, document)


def test_a_parent_amended_to_drop_a_file(project):
    project.start()
    project.pull(1, {"one": "x", "secret": "x"})
    project.pull(2, {"two": "x"}, start="pr1", base="pr1")
    project.git("checkout", "pr1")
    project.git("rm", "secret")
    project.git("commit", "--amend", "--no-edit")
    project.pulls[1]["headRefOid"] = project.head()
    assert stack(project, 2).codes == ["needs_rebase"]


def test_a_branch_forked_from_a_pull_that_has_moved_on_is_reported(project):
    project.start()
    shared = project.pull(1, {"one": "x"})
    project.pull(2, {"two": "x"}, start="pr1")
    project.pull(1, {"fix": "x"}, start=shared)
    notes = stack(project, 2)["notes"]
    assert [(note["pulls"], note["commits"]) for note in notes] == [(named(1), [shared])]


def test_a_pull_that_was_merged_into_its_parent_and_dropped_there_is_not_merged(project):
    project.start()
    first = project.pull(1, {"one": "x"})
    landing = project.pull(2, {"two": "x"}, start="pr1", base="pr1")
    project.pulls[2] |= {"state": "MERGED", "mergeCommit": {"oid": landing}}
    project.pulls[1]["headRefOid"] = landing
    project.pull(3, {"three": "x"}, body="Depends on #2")
    stack(project, 3)
    project.pulls[1]["headRefOid"] = first
    project.squash(1)
    document = stack(project, 3)
    assert [p["merged"] for p in document["prerequisites"]] == [True, False]
    assert "two" in files(project, document)


def test_one_pull_with_a_missing_target_does_not_hide_the_others(project):
    project.start()
    project.pull(1, {"one": "x"})
    project.pull(2, {"two": "x"}, base="gone")
    done = project.run_on_pulls("stack", "--json")
    assert (done.returncode, [one["number"] for one in json.loads(done.stdout)]) == (2, [1])
    assert "#2 is left out: There is no branch named 'gone'" in done.stderr


def test_a_changed_file_whose_name_is_not_utf8_is_never_skipped(project):
    project.start('[gates.words]\nkind = "command"\nrun = "! grep FORBIDDEN {changed}"')
    project.branch("work", {os.fsdecode(b"caf\xe9.c"): "FORBIDDEN"})
    assert project.check().codes == ["incomplete"]


def test_a_missing_header_with_an_everyday_name_is_found_and_restacked(project):
    build = "if [ -e new.c ] && [ ! -e parser.h ]; then echo error: parser.h; exit 1; fi"
    project.start(POLICY, **{"build.sh": build})
    project.pull(1, {"parser.h": ""})
    project.pull(2, {"new.c": "#include <parser.h>"})
    assert project.check(2)["reasons"][0]["pulls"] == named(1)
    assert (
        json.loads(project.run_on_pulls("restack", 2, "--json").stdout)["depends_on"]
        == "Depends on #1"
    )
