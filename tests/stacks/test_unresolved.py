"""A dependency that a pull declares holds it back, also when no known pull stands for it."""

import json

import pytest

from stackqual.core import checks
from stackqual.core.merge_blockers import next_actor
from tests.qualifications.test_requalify import finish, is_run_after
from tests.support.project import NAME
from tests.support.pulls import codes


def passed(desk, number):
    desk.announce(*desk.project.pulls)
    desk.stack(number)
    finish(desk, number)
    return desk.peek(number)


@pytest.mark.parametrize(
    "body",
    [
        "Depends-On: https://review.example.org/c/acme/gears/+/7",
        "Depends-On: https://forge.example.org/acme/widgets/pull/1",
        "Depends on the scheduler patch",
    ],
)
def test_it_is_not_ready_until_the_words_are_struck_out(desk, body):
    desk.project.pull(1, {"a": "1"})
    desk.project.squash(1)
    desk.project.pull(2, {"b": "2"}, body=body)
    found = passed(desk, 2)
    order = checks.merge_order_check(found, checks.awaited_blockers(found))
    assert (found.ready, next_actor(found.merge_blockers), order.green) == (
        False,
        "author",
        False,
    )
    assert codes(desk.stack(2).notes) == ["unresolved_dependency"]
    desk.project.pulls[2]["body"] = (
        f"~~{body}~~\n\nDepends on https://github.com/acme/widgets/pull/1"
    )
    assert passed(desk, 2).ready


def test_vague_words_may_mean_a_prerequisite_that_is_known(desk):
    desk.project.pull(1, {"a": "1"})
    desk.project.pull(2, {"b": "2"}, "pr1", "pr1", body="Depends on the scheduler patch")
    desk.project.squash(1)
    assert passed(desk, 2).ready


def test_a_reverted_prerequisite_blocks_the_pull_until_it_lands_again(desk):
    desk.project.pull(1, {"a": "1"})
    desk.project.pull(2, {"b": "2"}, body="Depends on #1")
    desk.project.squash(1)
    desk.project.git("revert", "--no-edit", "HEAD")
    assert not passed(desk, 2).ready
    assert is_run_after(desk, 2, {"a": "1"})
    assert passed(desk, 2).ready


def test_a_range_is_followed_and_a_huge_one_is_refused(desk):
    for number in (1, 2, 3):
        desk.project.pull(number, {f"f{number}": "x"})
    desk.project.pull(4, {"d": "4"}, body="Depends on #1-#3")
    desk.project.pull(5, {"e": "5"}, body="Depends on #1-#999999999")
    desk.announce(*desk.project.pulls)
    assert desk.edges(4) == [(1, "text"), (2, "text"), (3, "text")]
    assert (codes(desk.stack(5).reasons), desk.stack(5).declared) == (["stack_too_large"], ())


def test_words_that_are_as_often_about_something_else_block_nothing(desk):
    desk.project.pull(1, {"a": "1"}, body="Wait for the migration to finish before starting.")
    found = passed(desk, 1)
    order = checks.merge_order_check(found, checks.awaited_blockers(found))
    assert (found.ready, order.green) == (True, True)
    assert "Nothing waits for it" in desk.stack(1).notes[0].message


def test_a_range_passes_over_issues_but_not_over_a_pull_that_is_unheard_of(desk):
    project = desk.project
    for number in (1, 3, 5):
        project.pull(number, {f"f{number}": "x"})
    project.pull(6, {"f6": "x"}, body="Depends on #1-#5")
    project.pull(7, {"f7": "x"}, body="Depends on #1-#2")
    desk.announce(1, 5, 6, 7)
    assert [one.pulls for one in desk.stack(6).reasons] == [(f"{NAME}#3",)]
    assert [one.pulls for one in desk.stack(7).reasons] == [(f"{NAME}#2",)]
    desk.announce(3)
    pulls = tuple(f"{NAME}#{number}" for number in (1, 3, 5))
    assert (desk.stack(6).reasons, desk.stack(6).declared) == ((), pulls)

    def listed():
        return json.loads(project.run_on_pulls("stack", 6, "--json").stdout)

    assert tuple(one["pull"] for one in listed()["prerequisites"]) == pulls
    del project.pulls[3]
    assert [one["code"] for one in listed()["reasons"]] == ["unknown_prerequisite"]


def test_a_pull_names_what_cannot_be_followed_beneath_it(desk):
    desk.project.pull(1, {"a": "1"}, body="Depends-On: https://review.example.org/7")
    desk.project.pull(2, {"b": "2"}, "pr1", "pr1")
    desk.announce(1, 2)
    [note] = desk.stack(2).notes
    assert note.message.startswith(f"In {NAME}#1: “Depends-On:")
    desk.project.squash(1)
    assert (passed(desk, 2).ready, desk.stack(2).notes) == (True, ())
