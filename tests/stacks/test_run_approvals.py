"""Nothing of an outsider's runs before a writer has approved that very head."""

import pytest

from stackqual.core.errors import StackqualError
from stackqual.core.jobs import FindCandidatesRecipe
from stackqual.db.qualifications import SERVICE
from stackqual.db.tables import QualificationRow
from stackqual.qualifications.advance import advance_dirty
from stackqual.queue import jobs
from stackqual.stacks.probe_candidates import find_candidates, stored_candidates
from stackqual.stacks.run_approvals import approve
from tests.support.project import NAME


def waits_for(desk, number):
    """The pulls whose approval it awaits. Exactly then, no job is wanted."""
    id = desk.stack(number).id
    advance_dirty(desk.context, SERVICE)
    found = [r.pulls[0] for r in desk.peek(number).reasons if r.code == "approval_needed"]
    with desk.context.database.read() as session:
        assert bool(jobs.remaining_runs(session, id)) != bool(found)
    return [int(name.partition("#")[2]) for name in found]


def test_an_approval_applies_to_one_head_and_to_the_pulls_above_it(desk):
    first = desk.project.pull(1, {"one": "1"}, isCrossRepository=True)
    desk.project.pull(2, {"two": "2"}, body="Depends on #1")
    desk.announce(1, 2)
    assert waits_for(desk, 1) == waits_for(desk, 2) == [1]
    assert desk.peek(2).verdict == "inconclusive"

    approve(desk.context, NAME, 1, first.upper(), "keeper")
    assert waits_for(desk, 1) == waits_for(desk, 2) == []
    assert desk.peek(2).outsiders[0].approved_by == "keeper"

    desk.project.pull(1, {"one": "something else"}, isCrossRepository=True)
    desk.announce(1)
    assert waits_for(desk, 1) == waits_for(desk, 2) == [1]


def test_neither_a_prefix_nor_a_replaced_head_can_be_approved(desk):
    first = desk.project.pull(1, {"one": "1"}, isCrossRepository=True)
    second = desk.project.pull(1, {"one": "2"}, isCrossRepository=True)
    desk.announce(1)
    for head, cause in ((second[:12], "all 40 hex digits"), (first, f"is {second}, not")):
        with pytest.raises(StackqualError, match=cause):
            approve(desk.context, NAME, 1, head, "keeper")
    assert waits_for(desk, 1) == [1]


def test_the_probe_builds_no_outsiders_pull(desk):
    desk.project.pull(1, {"one": "1"})
    desk.project.pull(2, {"two": "2"})
    desk.project.pull(3, {"three": "3"}, isCrossRepository=True)
    desk.project.pull(4, {"four": "4"}, body="Depends on #3")
    desk.announce(1, 2, 3, 4)
    id = desk.stack(1).id
    with desk.context.database.read() as session:
        stack = session.get_one(QualificationRow, id).inputs.stack
    recipe = FindCandidatesRecipe(token="t", stack=stack, log=None, tried=(), everyone=True)
    found = find_candidates(
        lambda s: stored_candidates(desk.context, s), desk.context.blobs, recipe
    )
    assert [neighbour.pull for neighbour in found.hinted] == [f"{NAME}#2"]
