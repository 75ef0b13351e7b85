import pytest

from stackqual.github import intake
from stackqual.github.intake import Delivery
from stackqual.github.reporting import ReportPlanner


@pytest.mark.usefixtures("on_postgres")
def test_no_success_is_sent_that_an_acknowledged_delivery_outdates(office, monkeypatch):
    old = office.opened(1, "pass")
    office.github.push(1, {"own1": "2\n"})
    plan_batch = ReportPlanner.plan_batch

    def plan_just_after_the_delivery(planner):
        for event in office.github.take_events():
            intake.accept(office.context, Delivery(event.guid, event.name, event.body))
        return plan_batch(planner)

    monkeypatch.setattr(ReportPlanner, "plan_batch", plan_just_after_the_delivery)
    office.report()
    assert "success" not in office.checks(old)
    assert office.checks(1) == ("in_progress", "in_progress")
    assert office.comments(1) == []
