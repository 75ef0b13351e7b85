"""Stacking tools give a pull a base branch of its own. Its change still lands on the target."""

import json

import pytest

from stackqual.core.pulls import private_base
from stackqual.qualifications.advance import advance
from stackqual.stacks.restack import RestackError, restack_served
from tests.support.desk import Desk
from tests.support.project import NAME
from tests.support.pulls import codes, make_pull
from tests.support.stacking import GHSTACK, Ghstack, Graphite, Spr

POLICY = """
targets = ["main", "release/*"]
[gates.check]
kind = "command"
run = "test -f a && ! grep -q bad b"
"""
THREE = {1: {"a": "1"}, 2: {"b": "2"}, 3: {"c": "3"}}
TOOLS = pytest.mark.parametrize("tool", [Ghstack, Spr, Graphite])


@pytest.fixture
def desk(project):
    project.start(POLICY)
    made = Desk(project)
    with made.context:
        yield made


def seen(desk, number, *order):
    for each in order or desk.project.pulls:
        desk.announce(each)
        for comment in desk.project.pulls[each]["comments"]:
            desk.deliver(desk.comment(each, comment["body"], id=each), "issue_comment")
    stack = desk.stack(number)
    below = [int(p.pull.partition("#")[2]) for p in stack.prerequisites if not p.merged]
    return stack.target, below, [change.path for change in stack.changes], codes(stack.reasons)


def verdict(desk, number):
    advance(desk.context, desk.stack(number).id)
    found = desk.peek(number)
    return found.verdict or found.state, codes(found.reasons)


@TOOLS
def test_a_stack_is_followed_through_an_amendment_and_a_rebase(desk, tool):
    stack = tool(desk.project)
    stack.submit(THREE)
    assert seen(desk, 3) == ("main", [1, 2], ["c"], [])
    assert seen(desk, 1) == ("main", [], ["a"], [])
    desk.project.commit({"moved": "on"})
    stack.submit({1: {"a": "amended"}}, only=[1])
    assert seen(desk, 3) == ("main", [1, 2], ["c"], [])
    stack.submit()
    assert seen(desk, 3) == ("main", [1, 2], ["c"], [])
    assert desk.stack(3).candidate.tree == desk.project.head("work^{tree}")
    assert desk.stack(3).notes == ()


@TOOLS
def test_a_stack_for_a_release_branch_is_placed_there(desk, tool):
    desk.project.branch("release/2.1", {"version": "2.1"})
    tool(desk.project, "release/2.1").submit({1: {"a": "1"}, 2: {"b": "2"}})
    assert seen(desk, 2) == ("release/2.1", [1], ["b"], [])


@pytest.mark.parametrize("tool", [Ghstack, Spr])
def test_check_judges_the_own_change_on_the_real_target(project, tool):
    project.start(POLICY, b="")
    stack = tool(project)
    stack.submit({1: {"a": "1"}, 2: {"b": "good"}})
    good = project.check(2)
    assert (good.exit, good["target"], good["verdict"]) == (0, "main", "pass")
    stack.submit({2: {"b": "bad"}})
    assert project.check(2).exit == 1


@pytest.mark.parametrize("state", ["MERGED", "CLOSED"])
def test_a_pull_that_ghstack_has_landed_is_merged(desk, state):
    stack = Ghstack(desk.project)
    stack.submit(THREE)
    seen(desk, 3)
    stack.land(1, state)
    desk.project.commit({"a": "and changed since"})
    assert seen(desk, 3) == ("main", [2], ["c"], [])
    assert seen(desk, 2) == ("main", [], ["b"], [])


def test_the_merge_button_lands_nothing_from_a_private_base(desk):
    Ghstack(desk.project).submit(THREE)
    desk.project.commit({"other": "x"}, "Other work\n\nIt prepares for the first change (#1)")
    pull = desk.project.pulls[1]
    pull |= {"state": "MERGED", "mergeCommit": {"oid": pull["headRefOid"]}}
    assert seen(desk, 2) == ("main", [1], [], ["abandoned_prerequisite"])


def test_what_ghstack_would_not_land_does_not_pass(desk):
    project = desk.project
    Ghstack(project).submit({1: {"a": "1"}})
    head = project.branch("gh/author/1/head", {"a": "suggested"}, "gh/author/1/head")
    project.pulls[1]["headRefOid"] = head
    assert seen(desk, 1)[3] == ["needs_rebase"]


def test_a_pull_of_spr_waits_for_the_one_that_its_base_is_a_copy_of(desk):
    Spr(desk.project).submit({1: {"a": "1"}, 2: {"b": "2"}})
    assert seen(desk, 2, 2) == ("main", [], [], ["undeclared_commits"])
    assert seen(desk, 2, 1) == ("main", [1], ["b"], [])
    with pytest.raises(RestackError, match="spr diff --all"):
        restack_served(desk.context, NAME, "2", (), None)


@pytest.mark.parametrize(
    ("head", "base", "target"),
    [
        ("spr/ada/top", "spr/ada/release/19.x.top-1", "release/19.x"),
        ("users/ada/top", "users/ada/main.top", "main"),
        ("spr/v1.2/5a7c9e01", "spr/v1.2/0b2d4f68", None),  # The other spr chains its branches.
        ("gh/ada/2/head", "gh/ada/1/head", None),  # So does `ghstack --direct`.
        ("users/ada/top", "users/ada/v1.2", None),
    ],
)
def test_which_bases_are_sprs(head, base, target):
    found = private_base(make_pull(2, head_branch=head, base_branch=base), "main")
    assert (found and found.target) == target


def test_spr_is_known_by_its_commits_under_any_prefix(project):
    project.start(POLICY)
    project.branch("release/2.1", {"version": "2.1"})
    stack = Spr(project, "release/2.1")
    stack.prefix = "author/"
    stack.submit({1: {"a": "1"}, 2: {"b": "2"}})
    stack.submit({1: {"a": "amended"}}, only=[1])
    found = json.loads(project.run_on_pulls("stack", 2, "--json").stdout)
    assert (found["target"], len(found["prerequisites"]), found["reasons"]) == (
        "release/2.1",
        1,
        [],
    )


@pytest.mark.parametrize("trouble", ["another branch", "two branches", "no base"])
def test_a_private_base_that_cannot_be_placed_is_inconclusive(desk, trouble):
    project = desk.project
    project.branch("elsewhere", {"version": "1"})
    if trouble == "two branches":
        project.branch("release/1", {"one": "1"}, "elsewhere")
        project.branch("release/2", {"two": "2"}, "elsewhere")
    Ghstack(project, "main" if trouble == "no base" else "elsewhere").submit({1: {"a": "1"}})
    if trouble == "no base":
        project.git("branch", "-D", "gh/author/1/base")
    desk.announce(1)
    assert verdict(desk, 1) == ("inconclusive", ["unknown_target"])


def test_the_base_branches_of_an_unknown_tool_are_no_targets(desk):
    project = desk.project
    project.git("branch", "tool/1")
    project.pull(1, {"a": "1"}, base="tool/1", body=f"{GHSTACK}\n* #2\n* __->__ #1")
    project.branch("tool/2", {"a": "1"})
    project.pull(2, {"b": "2"}, "tool/2", "tool/2", body=f"{GHSTACK}\n* __->__ #2\n* #1")
    desk.announce(1, 2)
    assert verdict(desk, 1) == verdict(desk, 2) == ("inconclusive", ["unknown_target"])
    assert project.check(2).exit == 3


def test_ordinary_pulls_and_stacks_into_another_branch_stay_out_of_scope(desk):
    project = desk.project
    project.branch("experiment", {"x": "1"})
    project.pull(1, {"a": "1"}, "experiment", "experiment", body="Stack:\n1. #1\n2. #2")
    project.pull(2, {"b": "2"}, "pr1", "pr1", body="Stack:\n1. #1\n2. #2")
    project.pull(3, {"c": "3"}, "experiment", "experiment")
    desk.announce(1)
    desk.stack(1)
    desk.announce(2, 3)
    assert [verdict(desk, number) for number in (1, 2, 3)] == [("out_of_scope", [])] * 3


def test_a_list_that_lacks_the_pull_below_is_noticed(project):
    project.start(POLICY)
    project.pull(1, {"a": "1"})
    project.pull(2, {"b": "bad"}, "pr1", "pr1")
    del project.pulls[1]
    found = project.check(2)
    assert (found.exit, found["reasons"][0]["code"]) == (3, "unknown_target")
    assert found["reasons"][0]["pulls"] == ["acme/widgets#1"]
    project.git("update-ref", "-d", "refs/pull/1/head")
    assert project.check(2)["state"] == "out_of_scope"
