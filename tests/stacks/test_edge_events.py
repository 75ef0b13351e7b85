"""Edges that come from events, in every order in which those may arrive."""

import json
from itertools import permutations

import pytest

from stackqual.github.payloads import read_pull_list
from stackqual.qualifications.refresh import refresh
from stackqual.settings import Settings
from stackqual.stacks.local import ListedPulls
from tests.support.project import NAME
from tests.support.pulls import codes, make_pull, name


def stacked(desk, number, position, action="stacked"):
    payload = desk.payload(number, action)
    place = {"id": 2**40, "number": 7, "size": 3, "position": position, "base": {"ref": "main"}}
    payload["pull_request"]["stack"] = place if position else None
    return payload


def independent(project, *numbers):
    for number in numbers:
        project.pull(number, {f"file{number}": "x"})


@pytest.mark.parametrize("order", [(1, 2, 3), (3, 2, 1), (3, 1, 2)])
def test_a_native_stack_in_any_order(project, desk, order):
    independent(project, 1, 2, 3)
    project.pull(4, {"four": "x"}, body="Depends on #3")
    desk.announce(4)
    for number in order:
        desk.deliver(stacked(desk, number, number))
        desk.stack(4)
    assert desk.edges(4) == [(1, "native_stack"), (2, "native_stack"), (3, "text")]
    assert desk.stack(3).prerequisites[1].quote == "Position 2 of GitHub's stack, below position 3"
    assert (desk.stack(3).declared, desk.edges(1)) == ((), [])


def test_a_native_stack_skips_a_closed_layer_and_notes_an_unknown_one(project, desk):
    independent(project, 1, 2, 3)
    desk.deliver(stacked(desk, 3, 3))
    assert codes(desk.stack(3).notes) == ["unresolved_dependency"]
    project.squash(1)
    project.pulls[2]["state"] = "CLOSED"
    desk.deliver(stacked(desk, 1, 1))
    desk.deliver(stacked(desk, 2, 2))
    found = desk.stack(3)
    assert ([(p.pull, p.merged) for p in found.prerequisites], found.notes) == (
        [(name(1), True)],
        (),
    )


def test_an_absent_stack_field_changes_nothing_and_null_erases(project, desk):
    independent(project, 1, 2)
    desk.deliver(stacked(desk, 1, 1))
    late = stacked(desk, 2, 2)
    desk.announce(2)
    desk.deliver(late)
    desk.announce(2)
    assert desk.edges(2) == [(1, "native_stack")]
    desk.deliver(stacked(desk, 2, None, "edited"))
    desk.deliver(late)
    assert desk.edges(2) == []

    desk.deliver(stacked(desk, 2, 2))
    assert desk.edges(2) == [(1, "native_stack")]
    desk.deliver(stacked(desk, 1, None, "edited"))
    assert desk.edges(2) == []


def test_a_comment_before_its_pull_survives_later_events(project, desk):
    independent(project, 1, 2)
    desk.deliver(desk.comment(2, "Depends on #1"), "issue_comment")
    desk.announce(1, 2, 2)
    found = desk.stack(2)
    assert (desk.edges(2), found.declared) == ([(1, "comment")], (name(1),))
    assert "#1" in found.prerequisites[0].quote
    desk.deliver(desk.comment(2, "Depends on #1", "deleted"), "issue_comment")
    assert desk.edges(2) == []


def test_the_versions_of_a_comment_in_any_order(project, desk):
    independent(project, 1, 2, 3)
    desk.announce(1, 2, 3)
    for id, order in enumerate(permutations(range(3))):
        versions = [
            desk.comment(3, "Depends on #1", id=id),
            desk.comment(3, "Depends on #99", "edited", id=id),
            desk.comment(3, "Depends on #2", "edited", id=id),
        ]
        for index in order:
            desk.deliver(versions[index], "issue_comment")
        assert desk.edges(3) == [(2, "comment")]
        desk.deliver(desk.comment(3, "", "deleted", id=id), "issue_comment")
        desk.deliver(versions[order[0]], "issue_comment")
    assert desk.edges(3) == []


def test_only_a_comment_that_changes_a_declaration_requalifies(project, desk):
    independent(project, 1, 2)
    desk.announce(1, 2)
    first = desk.stack(2).id
    on_issue = desk.comment(2, "Depends on #1", id=4) | {"issue": {"number": 2}}
    for comment in (
        desk.comment(2, "Thanks!", id=1),
        desk.comment(2, "Depends on #1", by="stranger", id=2),
        desk.comment(2, "Depends on #1", by="mergify", id=3),
        on_issue,
    ):
        desk.deliver(comment, "issue_comment")
        assert desk.peek(2).id == first

    desk.deliver(desk.comment(2, "Depends on #1", by="Mergify[bot]", id=5), "issue_comment")
    assert desk.edges(2) == [(1, "comment")]
    desk.deliver(desk.comment(2, "As it says, this depends on #1.", id=6), "issue_comment")
    assert desk.peek(2).id


def test_listed_comments_count_by_the_same_rule(project, monkeypatch):
    project.start()
    logins = ["author", "stranger", "stack-bot", "mergify"]
    comments = [{"author": {"login": login}, "body": "x"} for login in logins]
    project.pull(1, {"one": "x"}, comments=[*comments, {"author": None, "body": "x"}])
    listing = json.dumps(list(project.pulls.values())).encode()

    def counted():
        [pull] = read_pull_list(listing, "pulls.json", NAME, Settings().bots)
        return [(comment.author, comment.trusted) for comment in pull.comments]

    assert counted() == [("author", False), ("mergify", True)]
    monkeypatch.setenv("STACKQUAL_BOTS", "other, stack-bot[bot]")
    assert counted() == [("author", False), ("stack-bot", True)]


def test_listed_pulls_know_native_stacks():
    member = make_pull(1, native_stack={"id": 5, "position": 1})
    assert ListedPulls([member, make_pull(2)], {}).in_native_stack(5) == [member]


def test_a_mention_that_names_no_pull_is_a_note(project, desk):
    project.pull(1, {"scheduler": "x"}, title="The scheduler patch")
    project.pull(2, {"two": "x"})
    desk.announce(1, 2)
    desk.stack(2)
    project.branch("main", {"moved": "x"})
    project.pulls[2]["body"] = "Depends on the scheduler patch"
    desk.announce(2)
    found = desk.stack(2)
    assert (found.prerequisites, found.reasons) == ((), ())
    assert codes(found.notes) == ["unresolved_dependency"]
    assert "the scheduler patch" in found.notes[0].message


@pytest.mark.parametrize("order", ["omr", "orm", "rmo", "mr"])
def test_a_merged_parent_stays_after_its_child_is_retargeted(project, desk, order):
    project.pull(1, {"one": "x"})
    head = project.pull(2, {"two": "x"}, start="pr1", base="pr1")
    desk.announce(1)
    events = {"o": desk.payload(2)}
    project.squash(1)
    project.git("branch", "-D", "pr1")
    project.pulls[2]["baseRefName"] = "main"
    events["m"] = desk.payload(1, "closed")
    events["r"] = desk.payload(2, "edited")
    if "o" not in order:
        events["r"]["changes"] = {"base": {"ref": {"from": "pr1"}}}
    for letter in order:
        desk.deliver(events[letter])
        refresh(desk.context)
    found = desk.stack(2)
    [parent] = found.prerequisites
    assert (parent.pull, parent.merged, parent.quote) == (name(1), True, "Earlier base branch: pr1")
    assert (found.own_commits, found.reasons) == ((head,), ())


def test_an_earlier_parent_that_is_open_or_went_elsewhere_is_no_prerequisite(project, desk):
    project.git("branch", "release")
    project.pull(1, {"one": "x"})
    project.pull(2, {"two": "x"}, start="pr1", base="pr1")
    desk.announce(1, 2)
    project.pulls[2]["baseRefName"] = "main"
    desk.announce(2)
    assert (desk.edges(2), codes(desk.stack(2).reasons)) == ([], ["undeclared_commits"])

    project.squash(1)
    project.pull(2, {"two": "x"}, start="release", base="release")
    desk.announce(1, 2)
    assert desk.edges(2) == []


def test_a_list_of_pulls_remembers_the_base_branch_of_an_earlier_one(project):
    project.start()
    project.pull(1, {"one": "x"})
    head = project.pull(2, {"two": "x"}, start="pr1", base="pr1")
    project.run_on_pulls("stack", 2)
    project.squash(1)
    project.pulls[2]["baseRefName"] = "main"
    found = json.loads(project.run_on_pulls("stack", 2, "--json").stdout)
    assert (found["own_commits"], found["prerequisites"][0]["merged"]) == ([head], True)
