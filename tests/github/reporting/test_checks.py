"""What the two checks say as pulls come, change and go."""

import pytest
from sqlalchemy import select, update

from stackqual.core.checks import MERGE_ORDER, QUALIFICATION
from stackqual.core.reports import Judgement
from stackqual.db.tables import QualificationRow, ReportRow, RepositoryRow
from stackqual.github import reporting
from stackqual.qualifications import advance
from tests.support.reporting import GREEN, WAITING, judgement

TOKEN = pytest.mark.parametrize("office", [{"app": False}], indirect=True)


@pytest.mark.parametrize("office", [{"public_url": "https://ci.example/"}], indirect=True)
def test_an_app_finishes_its_runs_and_makes_new_ones_for_a_rerun(office):
    head = office.opened(1, None)
    office.report()
    assert (office.checks(1), office.comments(1)) == (WAITING, [])
    with office.context.database.write() as session:
        row = session.scalar(select(QualificationRow))
        advance.store_judgement(session, row, Judgement(state="running"))
    assert office.report() == []

    office.judge(1, "pass")
    office.report()
    run = office.github.check_run(head, QUALIFICATION)
    assert (office.checks(1), len(office.github.check_runs)) == (GREEN, 2)
    assert run["external_id"] == "acme/widgets#1"
    assert run["details_url"] == "https://ci.example/acme/widgets/pull/1"
    assert run["output"]["summary"] in office.comments(1)[0]

    office.rerun(1)
    written = office.report()  # Nothing has been fetched or resolved.
    assert [kind for kind, _ in written] == ["check_run", "check_run", "comment"]
    assert (office.checks(1), len(office.github.check_runs)) == (WAITING, 4)
    assert "PASS" not in office.comments(1)[0]

    office.hear()
    for verdict, shown in ("inconclusive", "action_required"), ("fail", "failure"):
        office.judge(1, verdict)
        office.report()
        assert office.checks(1) == (shown, shown)
    assert len(office.comments(1)) == 1
    office.hear()  # Our own comment comes back as an event.
    assert office.report() == []
    assert not office.due()


@TOKEN
def test_a_token_writes_statuses_within_their_limits(green):
    green.judge(1, "inconclusive", "💥" * 500)
    green.report()
    assert green.checks(1) == ("error", "error")
    assert not green.github.check_runs
    with green.context.database.write() as session:
        session.execute(update(ReportRow).values(writes=995))
    green.judge(1, "pass")
    green.report()
    assert green.checks(1) == ("error", "error")  # A success could never be withdrawn.
    assert "push a new one" in green.github.statuses[-1]["description"]


def test_a_layer_merges_only_after_the_one_beneath(office):
    office.opened(1, "pass")
    office.opened(2, "pass", base="pr1", draft=True)
    office.report()
    assert office.checks(2) == ("success", "in_progress")
    assert office.waits_for(2) == "Waiting for #1 to merge"

    office.github.push(1, {"own1": "2\n"})
    office.github.deliver(office.context)
    office.report()
    assert office.checks(2) == WAITING

    office.github.squash_merge(1, delete_branch=True)
    office.github.force_push(2, {"own2": "1\n"})
    office.hear()
    office.judge(2, "pass")
    office.report()
    assert office.waits_for(2) == "Waiting for this draft to be marked as ready"
    office.github.edit(2, draft=False)
    office.hear()
    office.judge(2, "pass")
    office.report()
    assert office.checks(2) == GREEN


def test_a_pull_out_of_scope_lands_nothing_unjudged_or_red(office):
    office.opened(1, None)
    office.opened(2, "out_of_scope", base="pr1")
    for verdict, order in [
        (None, "in_progress"),
        ("pass", "success"),
        ("fail", "in_progress"),
        ("out_of_scope", "success"),
        ("inconclusive", "in_progress"),
        ("pass", "success"),
    ]:
        if verdict:
            office.judge(1, verdict)
        office.report()
        assert office.checks(2) == ("success", order), verdict
    office.rerun(1)
    office.report()
    assert office.waits_for(2) == "Waiting for #1 to pass or merge"
    assert office.comments(2) == []


def test_pulls_that_share_a_head_report_the_worst(green):
    head = green.github.head(1)
    green.github.open(2, None, head)
    green.github.deliver(green.context)
    green.report()
    assert green.checks(head) == WAITING

    for leave in green.github.close_pull, lambda n: green.github.force_push(n, {"x": ""}):
        green.github.reopen(2)
        green.hear()
        green.judge(1, "pass")
        green.judge(2, "fail")
        green.report()
        assert green.checks(head) == ("failure", "failure")
        assert green.github.check_run(head, MERGE_ORDER)["external_id"] == "acme/widgets#2"
        leave(2)
        green.hear()
        green.judge(1, "pass")
        green.report()
        assert green.checks(head) == GREEN


@pytest.mark.parametrize("office", [{}, {"app": False}], indirect=True)
def test_a_head_that_is_left_loses_its_success_first(green):
    old, gone = green.github.head(1), "cancelled" if green.context.github.is_app else "pending"
    green.github.push(1, {"own1": "2\n"})
    green.github.deliver(green.context)
    written = green.report()
    assert [one.get("head_sha") or one["sha"] for _, one in written[:2]] == [old, old]
    assert green.checks(old) == (gone, gone)
    green.hear()
    green.judge(1, "pass")
    green.report()
    green.github.close_pull(1)
    green.hear()
    green.report()
    assert green.checks(1) == (gone, gone)


def test_a_merged_head_stays_green_until_a_pull_arrives_there(green):
    green.github.squash_merge(1)
    green.hear()
    assert green.report() == []
    green.github.open(2, None, green.github.head(1))
    green.github.deliver(green.context)
    green.report()
    assert green.checks(2) == WAITING


def test_a_merge_group_gets_both_checks_and_no_comment(green):
    group = green.github.enqueue(1)
    green.hear()
    green.report()
    assert green.checks(group["head_sha"]) == WAITING
    for verdict, shown in ("inconclusive", "action_required"), ("pass", "success"):
        with green.context.database.write() as session:
            row = session.scalar(select(QualificationRow).filter_by(head=group["head_sha"]))
            advance.store_judgement(session, row, judgement(verdict))
        assert [kind for kind, _ in green.report()] == ["check_run", "check_run"]
        assert green.checks(group["head_sha"]) == (shown, shown)
    green.github.dequeue(group, "merged")
    green.hear()
    assert green.report() == []


def test_a_move_of_the_target_that_does_not_matter_costs_no_write(overlap, green):
    green.github.push_to_target({"elsewhere": "1\n"})
    green.github.deliver(green.context)
    green.github.edit(1, title="Touched while the move is weighed")
    green.github.deliver(green.context)
    assert green.report() == []
    green.hear()
    assert green.report() == []
    assert not green.due()

    green.github.push_to_target({"own1": "theirs\n"})
    green.hear()
    green.report()
    assert green.checks(1) == ("success", "in_progress")
    assert green.waits_for(1) == "Waiting for a new qualification, since main has moved"


def test_by_default_a_move_through_another_file_holds_the_merge_until_the_new_run(green):
    green.context.settings.requalify_seconds = 0
    green.github.push_to_target({"elsewhere": "1\n"})
    green.hear()
    green.report()
    assert green.checks(1) == ("success", "in_progress")
    green.hear()
    green.judge(1, "pass")
    green.report()
    assert green.checks(1) == GREEN


def test_a_move_that_is_not_weighed_in_time_withdraws_the_success(overlap, green):
    green.github.push_to_target({"elsewhere": "1\n"})
    green.github.deliver(green.context)
    assert green.report() == []
    green.report(after=31)
    assert green.checks(1) == ("success", "in_progress")
    green.hear()
    green.report()
    assert green.checks(1) == GREEN


def test_no_new_success_is_sent_while_a_move_is_weighed(overlap, office):
    office.opened(1, "pass")
    office.github.push_to_target({"elsewhere": "1\n"})
    office.github.deliver(office.context)
    office.report()
    assert office.checks(1) == ("success", "in_progress")
    office.hear()
    office.report()
    assert office.checks(1) == GREEN


def test_a_target_that_cannot_be_fetched_withdraws_the_success(green):
    green.github.push_to_target({"elsewhere": "1\n"})
    green.github.bare.rename(green.github.bare.with_name("away"))
    green.hear()
    green.report()
    assert green.checks(1) == ("success", "in_progress")


def test_a_report_that_cannot_be_made_blocks_its_pull_alone(green, monkeypatch, caplog):
    green.opened(2, "pass")
    real = reporting.as_markdown
    monkeypatch.setattr(reporting, "as_markdown", lambda d, *a: real(d.number == 2 and d, *a))
    green.rerun(1)
    green.report()
    assert (green.checks(1), green.checks(2)) == (("action_required",) * 2, GREEN)
    assert "acme/widgets#1 could not be made" in caplog.text
    caplog.clear()


def test_what_check_stored_is_never_reported(office):
    office.opened(1, "pass")
    with office.context.database.write() as session:
        session.execute(update(RepositoryRow).values(local=True))
    assert not office.due()
    assert office.report() == []
