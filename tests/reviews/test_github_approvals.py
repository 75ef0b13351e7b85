"""GitHub's reviews as approvals, and what the merge-order check says of them."""

from stackqual.github import polling
from tests.support.project import CORPUS_GATE
from tests.support.reporting import GREEN, office_for


def test_a_writers_review_counts_until_it_is_dismissed_or_the_change_moves(project, monkeypatch):
    project.start("approvals = 1\n" + CORPUS_GATE)
    with office_for(project, monkeypatch) as office:
        github = office.github

        def green():
            office.hear()
            polling.poll_due_repositories(office.context)
            office.judge(1, "pass")
            office.report(after=60)
            return office.checks(1) == GREEN

        office.opened(1, "pass", {"own": "1"})
        for login in ("stranger", "author"):
            github.review(1, "approved", by=login)
        assert not green()
        assert office.waits_for(1) == "Waiting for 1 approval of the change; it has 0 of 1"
        id = github.review(1, "approved")
        github.review(1, "commented")
        assert green()
        github.dismiss_review(id)
        assert not green()

        github.force_push(1, {"own": "2"})
        github.review(1, "approved")  # Of a head that is gone before it is ever qualified.
        github.push_to_target({"other": "x"})
        github.force_push(1, {"own": "2"})
        assert green()
        github.review(1, "changes_requested")
        assert not green()
        github.review(1, "approved")
        github.force_push(1, {"own": "3"})
        assert not green()
