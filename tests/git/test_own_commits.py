"""Histories in which a prerequisite changed, or landed, under the pull."""

import pytest

from tests.support.pulls import codes, name


def test_a_healthy_stack_may_edit_the_same_lines(forge):
    forge.open(1, {"base": "1"})
    forge.open(2, {"base": "2"}, on="pr1")
    head = forge.open(3, {"base": "3"}, on="pr2")
    base = forge.advance({"other": "x"})

    stack = forge.resolve(3)

    assert (stack.reasons, stack.notes, stack.own_commits) == ((), (), (head,))
    assert (stack.target, stack.base) == ("main", base)
    assert forge.files(stack.candidate) == {"base": "3", "other": "x"}
    assert stack.baseline == forge.resolve(2).candidate


def test_a_parent_force_pushed_without_a_file(forge):
    old = forge.open(1, {"a": "1", "secret": "s"})
    head = forge.open(2, {"b": "2"}, on="pr1")
    forge.rewrite(1, {"a": "1"})

    stack = forge.resolve(2)

    assert stack.own_commits == (head,)
    assert forge.files(stack.candidate).keys() == {"base", "a", "b"}
    [reason] = stack.reasons
    assert (reason.code, reason.pulls) == ("needs_rebase", (name(1),))
    assert (reason.commits, reason.files) == ((old,), ("secret",))
    assert codes(stack.notes) == ["stale_prerequisite"]

    forge.run(2, *reason.next_step.split("`")[1].split()[1:])
    fixed = forge.resolve(2)
    assert (fixed.reasons, fixed.notes) == ((), ())
    assert fixed.candidate.tree == stack.candidate.tree


def test_a_parent_amended_in_the_same_file(forge):
    forge.open(1, {"a": "old"})
    forge.open(2, {"b": "2"}, on="pr1")
    forge.rewrite(1, {"a": "new"})
    stack = forge.resolve(2)
    assert forge.files(stack.candidate)["a"] == "new"
    assert codes(stack.reasons) == ["needs_rebase"]
    assert "would conflict in a" in stack.reasons[0].message


@pytest.mark.parametrize("change", ["rebased", "squashed", "extended"])
def test_a_parent_that_moved_harmlessly_is_only_noted(forge, change):
    forge.open(1, {"a": "1"})
    forge.push(1, {"aa": "1"})
    head = forge.open(2, {"b": "2"}, on="pr1")
    forge.advance({"other": "x"})
    if change == "rebased":
        forge.run(1, "rebase", "main")
    elif change == "squashed":
        forge.rewrite(1, {"a": "1", "aa": "1"})
    else:
        forge.push(1, {"a": "later"})
    stack = forge.resolve(2)
    assert (stack.reasons, stack.own_commits) == ((), (head,))
    assert codes(stack.notes)[0] == "stale_prerequisite"


def test_a_commit_that_left_the_parent_is_dropped_until_it_is_claimed(forge):
    forge.open(1, {"a": "1"})
    dropped = forge.push(1, {"moved": "m"})
    forge.open(2, {"b": "2"}, on="pr1")
    forge.run(1, "reset", "--hard", "HEAD~")

    stack = forge.resolve(2)
    assert "moved" not in forge.files(stack.candidate)
    assert codes(stack.reasons) == ["needs_rebase"]
    assert [(note.code, note.commits) for note in stack.notes] == [("assumed", (dropped,))]

    forge.run(2, *stack.notes[0].next_step.split("`")[1].split()[1:])
    stack = forge.resolve(2)
    assert (stack.reasons, len(stack.own_commits)) == ((), 2)
    assert "moved" in forge.files(stack.candidate)
    assert [(n.code, n.commits) for n in stack.notes] == [("assumed", stack.own_commits[:1])]


@pytest.mark.parametrize(
    ("how", "reasons"), [("squash", ["needs_rebase"]), ("rebase", ["needs_rebase"]), ("merge", [])]
)
def test_the_child_deletes_a_file_of_its_merged_parent(forge, how, reasons):
    forge.open(1, {"a": "1"})
    head = forge.open(2, {"a": None, "b": "2"}, on="pr1")
    forge.advance({"other": "x"})
    forge.merge(1, how)

    stack = forge.resolve(2)

    assert (stack.target, stack.baseline.commit) == ("main", stack.base)
    assert [p.merged for p in stack.prerequisites] == [True]
    assert stack.own_commits == (head,)
    assert forge.files(stack.candidate).keys() == {"base", "other", "b"}
    assert codes(stack.reasons) == reasons


@pytest.mark.parametrize("command", [("merge", "main"), ("rebase", "main")])
def test_a_child_that_caught_up_with_its_squashed_parent(forge, command):
    forge.open(1, {"a": "1"})
    forge.open(2, {"b": "2"}, on="pr1")
    forge.merge(1, "squash")
    forge.run(2, *command)
    forge.push(2, {"a": None})
    stack = forge.resolve(2)
    assert (stack.reasons, stack.notes) == ((), ())
    assert forge.files(stack.candidate).keys() == {"base", "b"}


def test_a_child_that_merged_its_parent_and_the_target_keeps_edits_made_in_the_merge(forge):
    forge.open(1, {"a": "1"})
    forge.open(2, {"b": "2"}, on="pr1")
    forge.push(1, {"a": "later"})
    forge.advance({"base": "moved"})
    forge.run(2, "merge", "pr1")
    forge.git("merge", "--no-commit", "main")
    forge.commit({"in-merge": "m"})
    forge.record(2)
    forge.advance({"base": "moved again"})

    stack = forge.resolve(2)

    assert (stack.reasons, stack.notes, len(stack.own_commits)) == ((), (), 3)
    assert [change.path for change in stack.changes] == ["b", "in-merge"]


def test_a_child_that_merged_its_amended_parent_still_contains_the_old_one(forge):
    forge.open(1, {"a": "1", "secret": "s"})
    forge.open(2, {"b": "2"}, on="pr1")
    forge.rewrite(1, {"a": "1"})
    forge.run(2, "merge", "pr1")
    stack = forge.resolve(2)
    assert "secret" not in forge.files(stack.candidate)
    assert codes(stack.reasons) == ["needs_rebase"]


def test_rebased_copies_of_the_parent_are_not_own(forge):
    forge.open(1, {"a": "1", "secret": "s"})
    forge.open(2, {"b": "2"}, on="pr1")
    forge.advance({"other": "x"})
    head = forge.run(2, "rebase", "main")
    forge.rewrite(1, {"a": "1"})
    stack = forge.resolve(2)
    assert stack.own_commits == (head,)
    assert "secret" not in forge.files(stack.candidate)
    assert codes(stack.reasons) == ["needs_rebase"]


def test_a_copy_above_an_own_commit_does_not_hide_it(forge):
    forge.open(1, {"a": "1"})
    first = forge.open(2, {"b": "2"}, body="Depends on #1")
    forge.run(2, "cherry-pick", "pr1")
    last = forge.push(2, {"c": "3"})
    stack = forge.resolve(2)
    assert (stack.reasons, stack.own_commits) == ((), (first, last))
    assert [change.path for change in stack.changes] == ["b", "c"]


def test_a_copy_that_needs_an_own_commit_stays(forge):
    forge.open(1, {"a": "1"})
    forge.push(1, {"a": "2"})
    forge.open(2, {"a": "1", "b": "2"}, body="Depends on #1")
    copy = forge.run(2, "cherry-pick", "pr1")
    stack = forge.resolve(2)
    assert copy in stack.own_commits
    assert (stack.notes[-1].code, stack.notes[-1].commits) == ("assumed", (copy,))


def test_an_edited_copy_or_an_unseen_head_is_kept_with_a_note(forge):
    old = forge.open(1, {"a": "1", "extra": "e"})
    forge.open(2, {"b": "2"}, on="pr1")
    forge.rewrite(1, {"a": "1"})
    forge.edit(1, earlier_heads=())
    stack = forge.resolve(2)
    assert old in stack.own_commits
    assert "extra" in forge.files(stack.candidate)
    assert [note.commits for note in stack.notes if note.code == "assumed"] == [(old,)]


def test_swapped_layers(forge):
    forge.open(1, {"a": "1"})
    forge.open(2, {"b": "2"}, on="pr1")
    forge.run(2, "rebase", "--onto", "main", "pr1")
    forge.edit(2, base_branch="main")
    forge.edit(1, base_branch="pr2")
    assert forge.resolve(1).own_commits == (forge.pulls[1].head,)

    head = forge.run(1, "rebase", "pr2")
    for stack in map(forge.resolve, (1, 2)):
        assert (stack.reasons, stack.notes, len(stack.own_commits)) == ((), (), 1)

    forge.push(2, {"b": "later"})
    assert forge.resolve(1).own_commits == (head,)


def test_a_pull_split_by_giving_away_its_top(forge):
    forge.open(1, {"a": "1"})
    top = forge.push(1, {"b": "2"})
    forge.git("branch", "pr2")
    forge.run(1, "reset", "--hard", "HEAD~")
    forge.record(2, base_branch="pr1")
    assert forge.resolve(2).own_commits == (top,)
    more = forge.push(2, {"c": "3"})
    stack = forge.resolve(2)
    assert (stack.reasons, stack.own_commits) == ((), (top, more))
    assert forge.resolve(1).reasons == ()


def test_a_pull_split_by_giving_away_its_bottom(forge):
    forge.open(1, {"a": "1"})
    forge.commit({"aa": "1", "secret": "s"})
    forge.git("branch", "pr2")
    top = forge.push(1, {"b": "2"})
    forge.record(2)
    forge.edit(1, base_branch="pr2")
    forge.open(3, {"c": "3"}, on="pr2")
    assert forge.resolve(1).own_commits == (top,)
    assert [forge.resolve(number).reasons for number in (1, 2, 3)] == [(), (), ()]

    forge.rewrite(2, {"a": "1", "aa": "1"})
    assert codes(forge.resolve(1).reasons) == ["needs_rebase"]


def test_a_parent_closed_unmerged(forge):
    forge.open(1, {"a": "1"})
    forge.open(2, {"b": "2"}, on="pr1")
    forge.edit(1, state="closed")
    stack = forge.resolve(2)
    assert (codes(stack.reasons), stack.candidate) == (["abandoned_prerequisite"], None)


@pytest.mark.parametrize("how", ["merge", "rebase", "squash"])
def test_a_parent_closed_because_it_landed_another_way(forge, how):
    forge.open(1, {"a": "1"})
    forge.push(1, {"aa": "1"})
    head = forge.open(2, {"b": "2"}, on="pr1")
    forge.advance({"other": "x"})
    forge.merge(1, how)
    forge.edit(1, state="closed", landing=None)
    stack = forge.resolve(2)
    assert (stack.reasons, stack.own_commits) == ((), (head,))
    assert stack.prerequisites[0].merged
    assert codes(stack.notes) == ([] if how == "merge" else ["assumed"])


def test_a_parent_merged_and_then_reverted(forge):
    forge.open(1, {"a": "1"})
    forge.open(2, {"b": "2"}, on="pr1")
    forge.merge(1, "squash")
    forge.git("revert", "--no-edit", "HEAD")
    stack = forge.resolve(2)
    assert "a" not in forge.files(stack.candidate)
    assert codes(stack.reasons) == ["needs_rebase"]
    assert [(note.code, note.commits) for note in stack.notes] == [("assumed", (stack.base,))]


def test_a_parent_is_merged_only_if_the_base_contains_its_landing(forge):
    forge.open(1, {"a": "1"})
    forge.open(2, {"b": "2"}, on="pr1")
    forge.git("branch", "release", "main")
    forge.merge(1, "squash", into="release")
    stack = forge.resolve(2)
    assert not stack.prerequisites[0].merged
    assert "a" in forge.files(stack.baseline)
    assert codes(stack.notes) == ["assumed"]


def test_a_parent_merged_into_the_pull_below_arrives_with_that(forge):
    forge.open(1, {"a": "1"})
    forge.open(2, {"b": "2"}, on="pr1")
    head = forge.open(3, {"c": "3"}, on="pr2")
    forge.merge(2, "squash", into="pr1")
    forge.push(1, {"b": "edited"})

    stack = forge.resolve(3)
    assert stack.own_commits == (head,)
    assert stack.baseline == forge.resolve(1).candidate
    assert not any(prerequisite.merged for prerequisite in stack.prerequisites)

    forge.merge(1, "squash")
    stack = forge.resolve(3)
    assert all(prerequisite.merged for prerequisite in stack.prerequisites)
    assert forge.files(stack.candidate) == {"base": "0", "a": "1", "b": "edited", "c": "3"}
