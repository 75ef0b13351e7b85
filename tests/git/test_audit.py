"""Branches that hold more, or less, than they declare."""

import pytest

from stackqual.git.clone import Clone
from stackqual.stacks.resolve import resolve_stack
from tests.support.pulls import REPO, MemoryPulls, codes, make_pull, name


def cumulative(forge, *contents):
    for number, files in enumerate(contents, 1):
        forge.open(number, files, on=f"pr{number - 1}" if number > 1 else "main", base="main")
        forge.edit(number, from_fork=True)


def test_cumulative_branches_from_forks(forge):
    cumulative(forge, {"a": "1"}, {"b": "2"}, {"c": "3"})

    stack = forge.resolve(3)
    [reason] = stack.reasons
    assert (reason.code, reason.pulls) == ("undeclared_commits", (name(1), name(2)))
    assert reason.commits == (forge.pulls[1].head, forge.pulls[2].head)
    assert "`Depends on #1, #2`" in reason.next_step
    assert stack.carried == reason.pulls
    assert forge.files(stack.candidate).keys() == {"base", "c"}
    assert forge.resolve(1).reasons == ()

    forge.edit(3, body="Depends on #2")
    assert forge.resolve(3).carried == (name(1),)
    forge.edit(2, body="Depends on #1")
    stack = forge.resolve(3)
    assert (stack.reasons, stack.declared) == ((), (name(2),))


def test_prerequisites_apply_in_the_order_of_their_commits(forge):
    forge.open(2, {"base": "first"})
    forge.open(1, {"base": "second"}, on="pr2", base="main")
    forge.open(3, {"base": "third"}, on="pr1", base="main", body="Depends on #1, #2")
    stack = forge.resolve(3)
    assert stack.reasons == ()
    assert [p.pull for p in stack.prerequisites] == [name(2), name(1)]


def test_an_old_prerequisite_and_rebased_copies_of_other_pulls(forge):
    cumulative(forge, {"a": "1"}, {"b": "2"}, {"c": "3"}, {"d": "4"})
    forge.edit(4, body="Depends on #1")
    forge.advance({"other": "x"})
    head = forge.run(4, "rebase", "main")
    forge.edit(4, earlier_heads=())
    forge.rewrite(1, {"a": "new"})

    stack = forge.resolve(4)

    assert (stack.own_commits, stack.carried) == ((head,), (name(2), name(3)))
    assert forge.files(stack.candidate) == {"base": "0", "other": "x", "a": "new", "d": "4"}
    assert codes(stack.reasons) == ["undeclared_commits"]
    assert codes(stack.notes) == ["stale_prerequisite"]


def test_an_old_head_of_a_carried_pull(forge):
    cumulative(forge, {"a": "1"}, {"b": "2"})
    forge.rewrite(1, {"a": "new"})
    assert forge.resolve(2).carried == (name(1),)
    forge.edit(1, state="closed")
    assert len(forge.resolve(2).own_commits) == 2


def test_a_partial_overlap_or_a_duplicate_is_not_carried(forge):
    forge.open(1, {"a": "1"})
    forge.push(1, {"shared": "s"})
    forge.open(2, {"b": "2"})
    copy = forge.run(2, "cherry-pick", "pr1")
    forge.git("branch", "pr3")
    forge.record(3)
    stack = forge.resolve(2)
    assert (stack.reasons, len(stack.own_commits)) == ((), 2)
    assert [note.pulls for note in stack.notes] == [(name(1),), (name(3),)]
    assert (stack.notes[0].code, stack.notes[0].commits) == ("assumed", (copy,))


def test_a_change_that_does_not_apply_without_a_carried_pull(forge):
    cumulative(forge, {"a": "1"}, {"b": "2"}, {"a": "3"})
    stack = forge.resolve(3)
    assert codes(stack.reasons) == ["conflict", "undeclared_commits"]
    assert (stack.reasons[0].pulls, stack.reasons[0].files) == ((name(1),), ("a",))
    assert (stack.baseline.commit, stack.candidate) == (stack.base, None)


def test_a_diamond_applies_the_shared_pull_once(forge):
    forge.open(1, {"base": "1", "gone": "g"})
    forge.open(2, {"base": "2", "gone": None}, on="pr1")
    forge.open(3, {"c": "3"}, on="pr1")
    forge.open(4, {"d": "4"}, on="pr3", body="Depends on #2")
    assert codes(forge.resolve(4).notes) == ["not_descended"]
    forge.run(4, "merge", "pr2")

    stack = forge.resolve(4)

    assert (stack.reasons, stack.notes) == ((), ())
    assert [p.pull for p in stack.prerequisites] == [name(1), name(2), name(3)]
    assert forge.files(stack.candidate) == {"base": "2", "c": "3", "d": "4"}


def test_conflicts_name_the_files_and_the_rival(forge):
    forge.open(1, {"base": "1"})
    forge.open(2, {"b": "2"})
    forge.open(3, {"base": "3"}, body="Depends on #1 and #2")
    forge.open(4, {"d": "4"}, on="pr3")

    [own], [below] = forge.resolve(3).reasons, forge.resolve(4).reasons
    assert (own.code, own.pulls, own.files) == ("conflict", (name(1),), ("base",))
    assert (below.code, below.pulls) == ("conflict", (name(3), name(1)))
    assert forge.resolve(4).baseline is None

    forge.advance({"base": "moved"})
    assert forge.resolve(1).reasons[0].message.endswith("conflicts with main in base.")


def follow(forge, number, reason):
    """Run the command that the advice prints, and settle each conflict for the pull."""
    forge.git("checkout", "-q", f"pr{number}")
    _, verb, *arguments = reason.next_step.split("`")[1].split()
    forge.git("-c", "merge.directoryRenames=true", verb, "-Xtheirs", *arguments)
    forge.record(number)
    return forge.resolve(number).reasons


@pytest.mark.parametrize("also", ["", ", #3"])
def test_a_folder_that_a_parent_moves_is_that_parents_conflict(forge, also):
    forge.advance({"src/a.c": "a\n" * 9})
    forge.open(1, {"src/a.c": None, "lib/a.c": "a\n" * 9})
    forge.open(3, {"c": "3"})
    forge.open(2, {"src/new.c": "new"}, body=f"Depends on #1{also}")
    [reason] = forge.resolve(2).reasons
    assert (reason.code, reason.pulls) == ("conflict", (name(1),))
    forge.open(4, {"d": "4"}, on="pr2")
    assert forge.resolve(4).reasons[0].pulls == (name(2), name(1))
    assert follow(forge, 2, reason) == ()


@pytest.mark.parametrize("then", ["open", "squashed"])
def test_advice_on_a_conflict_with_an_amended_parent_leaves_its_old_commits_behind(forge, then):
    forge.open(1, {"a": "1"})
    forge.open(2, {"a": "2"}, on="pr1")
    forge.rewrite(1, {"a": "amended"})
    if then == "squashed":
        forge.merge(1, "squash")
    [reason] = forge.resolve(2).reasons
    assert (reason.code, reason.pulls) == ("conflict", (name(1),) * (then == "open"))
    assert follow(forge, 2, reason) == ()
    assert len(forge.resolve(2).own_commits) == 1


def test_a_parent_that_only_shares_the_file_is_not_blamed_for_the_targets_conflict(forge):
    lines = "".join(f"{n}\n" for n in range(20))
    forge.advance({"f": lines})
    forge.open(1, {"f": lines.replace("18", "one")})
    forge.open(2, {"f": "two\n" + lines}, body="Depends on #1")
    forge.advance({"f": "moved\n" + lines})
    [reason] = forge.resolve(2).reasons
    assert (reason.pulls, reason.next_step) == ((), "Rebase onto main and resolve the conflict.")


def test_a_pin_must_be_the_head(forge):
    old = forge.open(1, {"a": "1"})
    forge.open(2, {"b": "2"}, on="pr1", body=f"Depends on #1 at {old[:8]}")
    assert forge.resolve(2).reasons == ()
    forge.push(1, {"aa": "1"})
    stack = forge.resolve(2)
    assert codes(stack.reasons) == ["pin_mismatch"]
    assert stack.candidate


def test_a_missing_head_is_a_reason_and_a_missing_old_head_is_not(forge):
    forge.open(1, {"a": "1"})
    forge.open(2, {"b": "2"}, on="pr1")
    forge.edit(1, earlier_heads=("e" * 40,))
    assert forge.resolve(2).reasons == ()
    forge.edit(1, head="f" * 40)
    for stack in map(forge.resolve, (1, 2)):
        assert (codes(stack.reasons), stack.candidate) == (["missing_commit"], None)


def test_a_prerequisite_in_another_repository_is_only_listed(forge):
    forge.open(1, {"a": "1"}, body="Depends on acme/gears#5, acme/gears#6")
    forge.pulls["gears"] = make_pull(5, repo="acme/gears", state="merged")
    stack = forge.resolve(1)
    assert (stack.reasons, stack.baseline.commit) == ((), stack.base)
    assert [p.merged for p in stack.prerequisites] == [True, False]
    assert [note.pulls for note in stack.notes] == [("acme/gears#6",)]


def test_a_prerequisite_for_another_target_brings_only_its_own_change(forge):
    forge.git("branch", "release")
    forge.advance({"not-released": "x"})
    forge.open(1, {"a": "1"})
    forge.open(2, {"b": "2"}, on="release", body="Depends on #1")
    stack = forge.resolve(2)
    assert stack.target == "release"
    assert forge.files(stack.candidate).keys() == {"base", "a", "b"}
    assert "assumed" in codes(stack.notes)


def test_a_branch_that_outlived_its_pull_is_a_target(forge):
    forge.open(1, {"a": "1"})
    forge.edit(1, state="closed")
    forge.advance({"a": "2"}, "pr1")
    forge.open(2, {"b": "2"}, on="pr1")
    stack = forge.resolve(2)
    assert (stack.target, stack.prerequisites, stack.reasons) == ("pr1", (), ())


def test_unrelated_history_cannot_be_merged(forge):
    forge.git("switch", "-q", "--orphan", "pr1")
    forge.commit({"a": "1"})
    forge.record(1)
    assert codes(forge.resolve(1).reasons) == ["needs_rebase"]


def test_local_branches_that_form_a_diamond(forge):
    forge.branch("__left__", {"a": "1"})
    forge.branch("right", {"b": "2"})
    forge.branch("top", {"c": "3"}, "right")
    forge.git("merge", "__left__")
    clone = Clone(forge.path)
    pulls = clone.branch_pulls(REPO, "main", "top")
    forge.mirror.fetch_commits(clone.url, [pull.head for pull in pulls])

    stack = resolve_stack(
        forge.mirror,
        MemoryPulls(pulls, forge.mirror),
        pulls[-1],
        default_branch="main",
        base_of=clone.target_commit,
    )

    assert (stack.reasons, stack.declared, len(stack.prerequisites)) == ((), (), 2)
    assert [change.path for change in stack.changes] == ["c"]
