"""A maintainer's edits change what is composed, and the audit still judges the result."""

from stackqual.core.pulls import EdgeEdit, OwnRange, PullEdits
from tests.support.pulls import codes, name


def state(forge, number, after):
    forge.edit(number, edits=PullEdits(range=OwnRange(after=after, by="mo")))


def remove(forge, number, other):
    forge.edit(
        number, edits=PullEdits(edges=[EdgeEdit(pull=name(other), action="remove", by="mo")])
    )


def test_a_removed_edge_does_not_hide_the_commits_that_the_branch_carries(forge):
    forge.open(1, {"one": "1"})
    forge.open(2, {"two": "2"}, on="pr1", base="main", body="Depends on #1")
    remove(forge, 2, 1)
    stack = forge.resolve(2)
    assert (stack.prerequisites, stack.declared) == ((), (name(1),))
    assert codes(stack.reasons) == ["undeclared_commits"]


def test_without_its_edge_a_base_branch_is_the_target(forge):
    parent = forge.open(1, {"one": "1"})
    forge.open(2, {"two": "2"}, base="pr1")
    remove(forge, 2, 1)
    stack = forge.resolve(2)
    assert (stack.prerequisites, stack.target, stack.base) == ((), "pr1", parent)
    assert forge.files(stack.candidate).keys() == {"base", "one", "two"}


def test_a_range_cannot_leave_out_what_merging_would_land(forge):
    hidden = forge.open(1, {"harm": "1"})
    head = forge.push(1, {"good": "1"})
    state(forge, 1, hidden)
    stack = forge.resolve(1)
    assert stack.own_commits == (head,)
    assert [(r.code, r.commits, r.files) for r in stack.reasons] == [
        ("needs_rebase", (hidden,), ("harm",))
    ]


def test_a_pull_below_the_range_is_still_carried_and_one_within_is_not(forge):
    first = forge.open(1, {"one": "1"})
    forge.open(2, {"two": "2"}, on="pr1", base="main")
    state(forge, 2, first)
    assert codes(forge.resolve(2).reasons) == ["undeclared_commits"]
    state(forge, 2, forge.head("main"))
    stack = forge.resolve(2)
    assert (stack.reasons, [change.path for change in stack.changes]) == ((), ["one", "two"])


def test_a_range_claims_a_commit_that_left_the_parent(forge):
    kept = forge.open(1, {"one": "1"})
    moved = forge.push(1, {"moved": "1"})
    head = forge.open(2, {"two": "2"}, on="pr1")
    forge.run(1, "reset", "--hard", kept)
    assert codes(forge.resolve(2).reasons) == ["needs_rebase"]
    for after in (kept, forge.head("main")):
        state(forge, 2, after)
        stack = forge.resolve(2)
        assert (stack.own_commits, stack.reasons) == ((moved, head), ())


def test_a_range_lapses_with_its_commit(forge):
    first = forge.open(1, {"one": "1"})
    forge.push(1, {"two": "2"})
    state(forge, 1, first)
    head = forge.rewrite(1, {"three": "3"})
    stack = forge.resolve(1)
    assert (stack.own_commits, stack.reasons) == ((head,), ())
    assert "has lapsed" in stack.notes[0].message
