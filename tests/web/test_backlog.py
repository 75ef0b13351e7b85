"""On PostgreSQL a delivery is acknowledged first. No scheduler runs here to record it."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select, text

from stackqual.context import TaskName
from stackqual.core.facts import Rerun
from stackqual.db import pulls
from stackqual.db.database import DatabaseFaultError
from stackqual.db.tables import DeliveryRow
from stackqual.github import intake
from stackqual.github.context import ServiceContext
from stackqual.github.intake import Delivery
from stackqual.qualifications.refresh import refresh
from stackqual.qualifications.requalification import request_rerun
from stackqual.web import parameters
from tests.support.desk import Desk
from tests.support.project import NAME
from tests.web.site import PULLS, REPO, sha
from tests.web.test_webhooks import deliver

pytestmark = pytest.mark.usefixtures("on_postgres")


def pushed(number, head, **repository):
    pull = {"number": number, "title": f"Pull {number}", "updated_at": "2026-03-02T09:00:00Z"}
    pull |= {"base": {"ref": "main"}, "head": {"ref": f"topic-{number}", "sha": sha(head)}}
    event = {"repository": {"full_name": REPO} | repository, "pull_request": pull}
    return json.dumps(event).encode()


def acknowledge(site, *arguments, **repository):
    answer = deliver(site, pushed(*arguments, **repository))
    assert (answer.status_code, answer.json()) == (202, {"outcome": "stored"})


def status(site, number, **params):
    return site.get(f"{PULLS}/{number}/qualification", params=params)


def recorded(site, column=DeliveryRow.outcome):
    with site.context.database.read() as session:
        return session.scalars(select(column).order_by(DeliveryRow.id)).all()


def test_a_delivery_is_answered_while_another_writer_has_the_write_lock(site):
    site.register()
    site.context.send = (sent := []).append
    with site.context.database.write():
        acknowledge(site, 7, "new")
    assert recorded(site) == []
    assert sent == [TaskName.INTAKE]
    assert status(site, 7).json()["state"] == "queued"


def test_no_reader_sees_what_an_acknowledged_delivery_outdates(site):
    def is_ready(number, path, **params):
        return '"ready":true' in site.get(path.format(number), params=params).text

    readers = [
        lambda n: status(site, n).json()["verdict"],
        lambda n: status(site, n, wait=0.01).json()["verdict"],
        lambda n: status(site, n, head=sha(n)).status_code == 200,
        lambda n: is_ready(n, f"/api/v1/qualifications/{n}"),
        lambda n: "No verdict yet" not in site.get(f"/{REPO}/pull/{n}").text,
    ]
    for number, passes in enumerate(readers, 1):
        assert site.qualify(number) == number
        assert passes(number)
        acknowledge(site, number, f"new {number}")
        assert not passes(number), number
    site.qualify(11)
    site.qualify(12, on=[11])
    assert status(site, 12).json()["stack_verdict"] == "pass"
    acknowledge(site, 11, "new below")
    assert status(site, 12).json()["stack_verdict"] is None
    acknowledge(site, 13, 13, private=True)
    assert status(site, 12).status_code == 404


def test_a_decision_cannot_land_on_the_old_head(site):
    site.qualify(1)
    reviewer = site.bearer("reviewer")
    acknowledge(site, 1, "new")
    answer = site.post(f"{PULLS}/1/run-approvals", json={"head": sha(1)}, headers=reviewer)
    assert answer.status_code == 400
    assert sha("new") in answer.json()["error"]["message"]


def test_a_reader_behind_a_long_backlog_is_asked_to_try_again(site, monkeypatch):
    site.qualify(1)
    monkeypatch.setattr(intake, "BATCH_SECONDS", 0)
    monkeypatch.setattr(parameters, "CATCH_UP_SECONDS", 0)
    acknowledge(site, 2, 2)
    acknowledge(site, 1, "new")
    assert status(site, 1).status_code == 503
    assert status(site, 1).json()["head"] == sha("new")


def test_processes_that_race_record_each_delivery_once_and_in_order(site, monkeypatch):
    site.register()
    monkeypatch.setattr(intake, "BATCH_SECONDS", 0)
    numbers = random.Random(1).choices(range(1, 9), k=16)
    for number in numbers:
        intake.accept(site.context, Delivery(str(number), "pull_request", pushed(number, number)))
    with ServiceContext(site.context.settings) as other, ThreadPoolExecutor() as pool:
        list(pool.map(intake.process_backlog, [site.context, other] * 2))
    assert recorded(site, DeliveryRow.guid) == list(dict.fromkeys(map(str, numbers)))
    assert intake.newest_in_backlog(site.context) is None


def failing_on(monkeypatch, number, statement):
    real = pulls.save

    def save(session, repository_id, row, pull):
        saved = real(session, repository_id, row, pull)
        if pull.number == number:
            session.execute(text(statement))
        return saved

    monkeypatch.setattr(pulls, "save", save)


def test_a_delivery_that_cannot_be_recorded_blocks_no_other_and_leaves_no_pass(site, monkeypatch):
    site.qualify(1)
    with monkeypatch.context() as patch:
        failing_on(patch, 1, "SELECT 1 / 0")
        acknowledge(site, 1, "new")
        acknowledge(site, 2, 2)
        assert status(site, 2).json()["state"] == "queued"
    assert recorded(site) == ["failed: DataError", "recorded"]
    document = status(site, 1).json()
    assert (document["verdict"], document["ready"]) == ("inconclusive", False)
    assert "could not be recorded" in document["reasons"][0]["message"]
    acknowledge(site, 1, "new")
    document = status(site, 1).json()
    assert (document["state"], document["head"]) == ("queued", sha("new"))


def test_what_a_lost_delivery_outdates_is_not_judged_again(project, monkeypatch):
    def lose(payload):
        with monkeypatch.context() as patch:
            failing_on(patch, 1, "SELECT 1 / 0")
            intake.accept(context, Delivery(None, "pull_request", json.dumps(payload).encode()))
            intake.process_backlog(context)

    def is_withheld():
        refresh(context)
        found = desk.peek(1)
        return (found.id, found.verdict) == (None, "inconclusive")

    project.start()
    project.pull(1, {"README": "1"})
    desk = Desk(project)
    with desk.context as context:
        early, first, between, lost = (desk.payload(1, "edited") for _ in range(4))
        desk.deliver(first)
        lose(early)
        assert not is_withheld()
        lose(lost)
        assert is_withheld()
        request_rerun(context, NAME, 1, Rerun(), "maintainer")
        assert is_withheld()
        desk.deliver(between)
        assert is_withheld()
        desk.deliver(lost)  # It turns out to change nothing.
        assert desk.stack(1).state == "queued"


def test_an_outage_is_not_blamed_on_the_delivery(site, monkeypatch):
    site.register()
    acknowledge(site, 1, 1)
    with monkeypatch.context() as patch, pytest.raises(DatabaseFaultError):  # noqa: PT012
        failing_on(patch, 1, "SELECT pg_terminate_backend(pg_backend_pid())")
        intake.process_backlog(site.context)
    intake.process_backlog(site.context)
    assert recorded(site) == ["recorded"]
