"""No gate runs on a pull that is out of scope, and still not each of them may merge."""

import pytest

from stackqual.qualifications.advance import advance_dirty
from stackqual.reviews import findings
from tests.support.project import CORPUS_GATE, NAME
from tests.support.reporting import GREEN
from tests.support.stacking import GHSTACK

HELD = ("action_required", "action_required")


@pytest.fixture
def shown(office):
    office.github.push_to_target(
        {"stackqual.toml": 'targets = ["main"]\npaths = ["src/**"]\n' + CORPUS_GATE}
    )

    def checks(number):
        office.hear()
        advance_dirty(office.context, "")
        office.report()
        return office.checks(number)

    return checks


def test_a_blocking_finding_holds_it_until_it_is_closed(office, shown):
    office.github.open(1, {"README": "words"})
    assert shown(1) == GREEN
    findings.raise_finding(office.context, NAME, 1, "reviewer", severity="P2", title="A nit")
    assert shown(1) == GREEN
    number = findings.raise_finding(office.context, NAME, 1, "reviewer", severity="P1", title="No")
    assert shown(1) == HELD
    findings.resolve(office.context, (NAME, 1, number), "reviewer")
    assert shown(1) == GREEN


def test_a_stacks_member_on_an_unknown_base_is_not_out_of_scope(office, shown):
    office.github.move_branch("unknown", office.github.project.branch("unknown", {"more": "x"}))
    office.github.open(1, {"src/a.c": "1"}, base="unknown", body=f"{GHSTACK}\n* __->__ #1")
    office.github.open(2, {"src/b.c": "2"}, base="unknown")
    assert (shown(1), shown(2)) == (HELD, GREEN)


def test_a_dependency_that_cannot_be_followed_holds_the_merge(office, shown):
    office.github.open(1, {"README": "words"}, body="Depends-On: https://review.example.org/1")
    assert shown(1) == ("success", "in_progress")
