"""Lost answers, crashes, outages, refusals and limits."""

import random
from datetime import timedelta

import pytest
from sqlalchemy import select

from stackqual.core.pulls import Pull
from stackqual.db import pulls
from stackqual.db.columns import now
from stackqual.db.tables import PullRow
from stackqual.github import outbox, reports
from tests.support.project import NAME
from tests.support.reporting import GREEN, WAITING


class Crash(BaseException):
    pass


def crash(office, monkeypatch, function, *, acted):
    real = getattr(reports, function)

    def dying(*arguments):
        if acted:
            real(*arguments)
        raise Crash

    with monkeypatch.context() as patch:
        patch.setattr(reports, function, dying)
        with pytest.raises(Crash):
            office.report()


def settle(office, seconds=200):
    return [written for _ in range(4) for written in office.report(after=seconds)]


def test_a_success_overtaken_on_its_way_is_withdrawn_next(office):
    office.opened(1, "pass")

    def rerun_once(request):
        if request.path.endswith("check-runs"):
            office.github.before = None
            office.rerun(1)

    office.github.before = rerun_once
    written = office.report()
    assert [run["conclusion"] for _, run in written] == ["success", None, None]
    assert written[0][1]["name"] == written[1][1]["name"]
    assert office.checks(1) == WAITING


def test_a_success_is_checked_again_even_if_nothing_marked_its_pull(office):
    office.opened(1, "pass")
    office.github.down = True
    office.report()
    office.github.down = False
    with office.context.database.write() as session:
        row = session.scalar(select(PullRow))
        row.stale, row.unreported = 1, -1
        session.flush()
        row.unreported = 0
    assert not any(written.get("conclusion") for _, written in settle(office))
    assert office.checks(1) == WAITING


def test_a_success_without_an_answer_counts_as_written_and_may_arrive_late(office):
    head = office.opened(1, "pass")
    office.github.fail(None, "POST", "check-runs", acted=True)
    office.report()
    late = dict(office.github.check_run(head, "stackqual/qualification"))
    office.github.close_pull(1)
    office.hear()
    office.report(after=1)
    assert office.checks(1) == ("cancelled", None)
    office.github.check_runs[0] = late
    assert office.checks(1) == ("success", None)
    settle(office)
    assert office.checks(1) == ("cancelled", None)
    assert not office.due()


def test_a_withdrawal_without_an_answer_is_made_again_before_all_else(green):
    green.opened(2, "pass")
    green.rerun(1)
    green.github.fail(None, "POST", "check-runs")
    green.github.fail(502, "POST", "check-runs")
    written = green.report() + green.report(after=2)
    assert [run["head_sha"] for _, run in written[:2]] == [green.github.head(1)] * 2
    assert (green.checks(1), green.checks(2)) == (WAITING, GREEN)


def test_a_crash_loses_no_withdrawal(office, monkeypatch):
    office.opened(1, "pass")
    crash(office, monkeypatch, "put_check_run", acted=True)
    assert office.checks(1) == ("success", None)
    office.rerun(1)
    crash(office, monkeypatch, "put_check_run", acted=False)  # It did not wait for the lease.
    assert office.checks(1) == ("success", None)
    office.report(after=31)
    assert office.checks(1) == WAITING


def test_a_sender_that_was_given_up_for_dead_leaves_no_success(office, monkeypatch):
    office.opened(1, "pass")
    real = reports.put_check_run

    def slow(*arguments):
        monkeypatch.setattr(reports, "put_check_run", real)
        office.rerun(1)
        settle(office)
        return real(*arguments)

    monkeypatch.setattr(reports, "put_check_run", slow)
    office.report()
    assert office.github.timeline[-2][1]["conclusion"] == "success"
    assert office.checks(1) == WAITING


@pytest.mark.parametrize("office", [{"app": False}], indirect=True)
def test_the_comment_is_never_posted_twice(office, monkeypatch):
    office.opened(1, "fail")
    github = office.github
    for _ in range(98):  # With the next two, they fill the first page.
        github.comment(1, "Any news?")
    pasted = github.comment(1, f"{reports.MARKER}\nMine now", by="stranger")
    quoted = github.comment(1, f"It starts with {reports.MARKER}", by=github.login)
    github.fail(None, "POST", "comments", acted=True)
    settle(office)
    assert len(github.asked("POST", "comments")) == 1

    github.delete_comment(github.comments_on(1)[-1]["id"])
    office.judge(1, "inconclusive")
    crash(office, monkeypatch, "put_comment", acted=True)
    office.judge(1, "pass")
    settle(office)
    assert github.comments[pasted]["body"].endswith("Mine now")
    github.delete_comment(quoted)
    assert ["PASS" in body for body in office.comments(1)] == [True]


def test_an_outage_is_waited_out_and_only_the_last_state_is_sent(office):
    office.opened(1, "fail")
    office.github.down = True
    before = len(office.github.requests)
    for _ in range(60):
        office.report(after=1)
    assert 3 < len(office.github.requests) - before < 15
    office.judge(1, "pass")
    office.github.down = False
    assert len(settle(office)) == 3
    assert office.checks(1) == GREEN


def test_a_withdrawal_does_not_sit_out_the_pause_that_another_report_caused(green):
    green.opened(2, "pass")
    green.github.fail(500, "POST", "comments", times=99)
    for _ in range(7):
        green.report(after=400)
    green.rerun(1)
    green.report()
    assert green.checks(1) == WAITING


def test_a_rate_limit_is_respected(office):
    office.opened(1, "pass")
    office.github.fail(403, "POST", "check-runs", headers={"Retry-After": "300"})
    office.report()
    office.github.clock.sleep(290)
    assert not office.due()
    office.report(after=20)
    assert office.checks(1) == GREEN


@pytest.mark.parametrize(("status", "most"), [(422, 3), (500, 10)])
def test_one_report_that_always_fails_holds_up_no_other(office, caplog, status, most):
    office.opened(1, "pass")
    office.opened(2, "pass")
    office.github.fail(status, "POST", "issues/1/comments", times=999, message="It is locked")
    for _ in range(30):
        office.report(after=10)
    assert (office.checks(1), office.checks(2), len(office.comments(2))) == (GREEN, GREEN, 1)
    assert 2 <= len(office.github.asked("POST", "issues/1/comments")) <= most
    assert "comment of acme/widgets #1" in caplog.text
    assert "It is locked" in caplog.text


def test_an_import_leaves_room_for_withdrawals_and_active_pulls(green):
    with green.context.database.write() as session:
        repository = session.scalar(select(PullRow.repository_id))
        for number in range(100, 140):
            branches = {"base_branch": "main", "head_branch": f"old{number}"}
            pull = Pull(repo=NAME, number=number, head=f"{number:040x}", **branches)
            pulls.save(session, repository, None, pull).updated_at = now() - timedelta(days=9)
    assert len(green.report()) == 40 - 3
    green.opened(2, "pass")
    green.rerun(1)
    written = green.report()
    assert [run["head_sha"] for _, run in written[:2]] == [green.github.head(1)] * 2
    assert (green.checks(1), green.checks(2), len(green.comments(2))) == (WAITING, GREEN, 1)
    assert len(green.report(after=61)) == 40


@pytest.mark.parametrize("office", [{}, {"app": False}], indirect=True)
def test_whatever_goes_wrong_github_ends_up_showing_the_last_verdict(office, monkeypatch):
    app, chance = office.context.github.is_app, random.Random(5)
    shown = {"pass": "success", "fail": "failure"}
    shown["inconclusive"] = "action_required" if app else "error"
    office.opened(1, None)
    for _ in range(5):
        with monkeypatch.context() as patch:
            patch.setattr(outbox, "STEPS_PER_TASK", 2)
            for _ in range(3):
                office.judge(1, verdict := chance.choice(["pass", *shown]))
                status = chance.choice([None, 500, 422, 429])
                acted = status in (None, 500) and chance.random() < 0.6
                office.github.fail(status, chance.choice(["POST", "PATCH"]), acted=acted)
                office.report(after=chance.choice([0, 1, 20]))
        office.github.faults.clear()
        settle(office, 30_000)
        assert office.checks(1) == (shown[verdict],) * 2
        assert [verdict.upper() in body for body in office.comments(1)] == [True]
