import pytest

from stackqual.services.events import backlog
from stackqual.services.events.intake import Delivery
from stackqual.services.reporting import outbox


@pytest.mark.usefixtures("on_postgres")
def test_no_success_is_sent_that_an_acknowledged_delivery_outdates(office, monkeypatch):
    old = office.opened(1, "pass")
    office.github.push(1, {"own1": "2\n"})
    begin = outbox._begin

    def begin_just_after_the_delivery(context, session):
        for event in office.github.take_events():
            backlog.accept(context, Delivery(event.guid, event.name, event.body))
        return begin(context, session)

    monkeypatch.setattr(outbox, "_begin", begin_just_after_the_delivery)
    office.report()
    assert "success" not in office.checks(old)
    assert office.checks(1) == ("in_progress", "in_progress")
    assert office.comments(1) == []
