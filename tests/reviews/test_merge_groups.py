"""A merge group is green only if nothing blocks any pull that it would land."""

from stackqual.db import repositories
from stackqual.qualifications import merge_groups
from tests.reviews.team import EXPECTED, POLICY, REFUSES
from tests.support.project import NAME, tool


def group(team, number, start):
    """Named as GitHub names it."""
    start = team.project.head(start)
    branch = f"gh-readonly-queue/main/pr-{number}-{start}"
    return branch, team.project.branch(branch, {f"own{number}": "x"}, start)


def approved(team, *numbers):
    for number in numbers:
        team.push(number, {f"own{number}": "x"})
        assert team.post(number, "approvals", "reviewer").is_success


def test_lacking_approvals_and_a_snapshot_block_a_group(team):
    team.push(1, {"own1": "x"})
    team.queue(1)
    assert team.group_checks() == ["pending"]
    id = team.post(1, "approvals", "reviewer").json()["id"]
    assert team.group_checks() == ["success"]
    team.send(1, "snapshot", method="PUT")
    assert team.group_checks() == ["inconclusive"]
    team.delete(1, "snapshot")
    assert team.group_checks() == ["success"]
    team.delete(1, f"approvals/{id}")
    assert team.group_checks() == ["pending"]


def test_a_group_waits_to_learn_of_the_one_ahead_of_it(team):
    approved(team, 1, 2)
    team.find(1)
    ahead = group(team, 1, "main")
    team.record(*group(team, 2, ahead[1]))
    assert team.group_checks() == ["pending"]
    team.record(*ahead)
    assert team.group_checks() == ["inconclusive", "inconclusive"]


def test_a_group_that_was_judged_learns_of_the_one_ahead_of_it(team):
    approved(team, 1, 2)
    team.find(1)
    ahead = group(team, 1, "main")
    team.record("gh-readonly-queue/main/pr-2-0", group(team, 2, ahead[1])[1])
    team.record(*ahead)
    assert team.group_checks() == ["inconclusive", "inconclusive"]


def test_a_pull_that_is_unknown_or_unresolved_is_not_taken_for_approved_or_faultless(team):
    team.project.pull(1, {"own1": "x"})
    team.queue(1)
    assert team.group_checks() == ["pending"]
    said = team.comment(1, "1. [P1] Wrong bank", by="reviewer")
    said["comment"]["author_association"] = "MEMBER"
    team.deliver(said, "issue_comment")
    team.announce(1)
    assert team.groups() == ["inconclusive"]
    team.send(1, "findings/1/resolve")
    assert (team.groups(), team.group_checks()) == (["pass"], ["pending"])


def test_a_pull_that_is_closed_in_the_queue_still_blocks_its_group(team):
    approved(team, 1)
    team.queue(1)
    team.find(1)
    team.project.pulls[1]["state"] = "CLOSED"
    team.announce(1)
    team.send(1, "findings/1/resolve")
    assert team.groups() == ["pass"]
    team.send(1, "findings/1/reopen")
    assert team.groups() == ["inconclusive"]


def test_a_group_is_blocked_by_the_layers_beneath_its_pull(team):
    team.push(1, {"own1": "x"})
    team.project.pull(2, {"own2": "x"}, start="pr1", body="Depends on #1")
    with team.context.database.write() as session:  # The group is heard of first.
        head = team.project.branch("queued", {"own1": "x", "own2": "x"}, "main")
        repository, branch = repositories.registered(session, NAME), "gh-readonly-queue/main/pr-2-0"
        merge_groups.record_group(session, repository, branch, head, "main", gone=False)
    team.work()
    team.announce(2)
    team.work()
    team.post(2, "approvals", "reviewer")
    team.work()
    assert team.group_checks() == ["pending"]
    team.post(1, "approvals", "reviewer")
    assert team.group_checks() == ["success"]
    team.find(1)
    assert team.group_checks() == ["inconclusive"]


def test_own_policy_permission_follows_its_pull_only_into_a_group_of_its_own(team):
    own = POLICY.replace("approvals = 1", "") + EXPECTED
    team.push(1, {"tool": REFUSES, "stackqual.toml": own})
    team.project.pull(2, {"two": "2"})
    id = team.post(1, "own-policy", reason="Refuses on purpose").json()["id"]
    team.queue(1)
    team.queue(1, 2)
    assert (team.groups(), team.group_checks()) == (["pass", "fail"], ["pending", "failure"])
    team.delete(1, f"own-policy/{id}")
    assert team.groups() == [None, None]
    team.work()
    assert team.groups() == ["fail", "fail"]


def test_a_group_may_break_what_its_pulls_say_that_they_break(team):
    edits = {"tool": tool('! grep -q alpha "$1" || exit 1'), "corpus/a.txt": "aleph\n"}
    team.push(1, edits, body="Expect: breaks a.txt")
    page = team.site.get(f"/{NAME}/pull/1").text
    assert "it breaks items on purpose" in page
    assert "than on the baseline, apart from 1 excused." in page
    team.queue(1)
    assert team.groups() == ["pass"]
    team.project.pulls[1]["body"] = ""
    team.announce(1)
    team.work()
    assert team.groups() == ["inconclusive"]
