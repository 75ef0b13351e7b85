"""Workers, the queue and live progress, with the test in the worker's place."""

import random
from datetime import timedelta

import pytest
from sqlalchemy import update

from stackqual.core.jobs import FingerprintRecipe, Goal, JobSpec, NeededJob, Task
from stackqual.core.observations import Observation, Status
from stackqual.core.reports import Outcome
from stackqual.db import qualifications
from stackqual.db.columns import now
from stackqual.db.tables import JobRow, QualificationRow, WorkerRow
from stackqual.qualifications.advance import clean_up_after_process
from stackqual.queue import jobs, leases
from stackqual.queue.workers import WorkerIdentity, worker_heartbeat
from tests.web.site import REPO, judgement

WORKER = WorkerIdentity("w1", "", "rack7.internal", ["fpga"], 2, False, "9.8.7")


def want(purpose, size=1, *, token=None, full=False, labels=()):
    recipe = FingerprintRecipe(token=token or purpose, toolchains=())
    tasks = tuple(Task(f"{n:04x}") for n in range(size))
    return NeededJob(
        JobSpec(recipe=recipe, tasks=tasks, shard=0, goal=Goal(), worker=labels), purpose, full
    )


def queue(site, number, *wants, judged=None):
    id = site.qualify(number, judged or judgement(None))
    with site.context.database.write() as session:
        jobs.set_needed_jobs(session, session.get_one(QualificationRow, id), wants)
    return id


def change(site, table, *where, **values):
    with site.context.database.write() as session:
        session.execute(update(table).where(*where).values(values))


def claim(site, seconds_ago=0):
    claimed = leases.claim(site.context, "", WORKER.name)
    began = now() - timedelta(seconds=seconds_ago)
    change(site, JobRow, JobRow.digest == claimed.lease.digest, started_at=began)
    return claimed


def finish(site, claimed, status=Status.OK):
    results = [(task.key, attempt, Observation(status)) for task, attempt in claimed.todo]
    leases.end(site.context, claimed, results)


def live(site, id):
    return site.get(f"/api/v1/qualifications/{id}/live").json()


def test_time_remaining_follows_the_rate_and_leaves_out_what_was_known(site):
    id = queue(site, 1, want("corpus", 500))
    runs = [(f"{n:04x}", 1, Observation(Status.OK)) for n in range(300)]
    with site.context.database.write() as session:
        qualifications.append_observations(session, want("corpus").job.recipe.key, runs[:200])
    claimed = claim(site, 1000)
    assert live(site, id)["seconds_left"] is None
    leases.heartbeat(site.context, claimed, runs[200:], tail="$ tool")
    found = live(site, id)
    [step] = found["steps"]
    assert (step["done"], step["total"], step["basis"]) == (300, 500, "rate")
    assert step["tails"][0]["text"] == "$ tool"
    assert found["seconds_left"] == pytest.approx(2000, rel=0.1)

    leases.end(site.context, claimed, after=100)
    [step] = live(site, id)["steps"]
    assert (step["state"], step["tails"], step["seconds_left"]) == ("waiting", [], None)
    assert live(site, site.qualify(2))["active"] is False


def test_time_remaining_recalls_earlier_builds_and_gates_but_not_broken_builds(site):
    for number, purpose, seconds, status in [
        (1, "build x", 3000, Status.OK),
        (2, "build x", 5, Status.FAILED),
        (3, "corpus", 7000, Status.OK),
    ]:
        queue(site, number, want(purpose, token=str(number)))
        finish(site, claim(site, seconds), status)
    running = judgement(None)
    gates = (running.gates[0].model_copy(update={"outcome": Outcome.QUEUED}),)
    id = queue(site, 4, want("build x"), judged=running.model_copy(update={"gates": gates}))
    claim(site, 1000)
    found = live(site, id)
    assert [(s["name"], s["state"]) for s in found["steps"]] == [
        ("build x", "running"),
        ("corpus", "upcoming"),
    ]
    assert found["seconds_left"] == pytest.approx(9000, abs=200)
    change(site, JobRow, started_at=now() - timedelta(hours=2))
    found = live(site, id)
    assert (found["seconds_left"], found["steps"][0]["basis"]) == (None, "overdue")


def test_the_queue_is_listed_in_the_order_in_which_it_is_claimed(site):
    draw = random.Random(6)
    worker_heartbeat(site.context, WORKER)
    for number in range(1, 5):
        names = draw.sample(range(12), 5)
        queue(site, number, *(want(f"g{n}", full=draw.random() < 0.5) for n in names))
    listed = [job["detail"]["digest"] for job in site.get("/api/v1/jobs").json()["items"]]
    assert listed == [claim(site).lease.digest for _ in listed]
    assert leases.claim(site.context, "", WORKER.name) is None


def test_each_waiting_job_says_why(site):
    def causes():
        found = site.get("/api/v1/jobs?state=waiting").json()["items"]
        return {job["detail"]["purpose"]: job["cause"] for job in found}

    queue(site, 1, want("first", token="lane"))
    claim(site)
    paused = want("paused")
    queue(site, 2, want("same", 2, token="lane"), want("gpu", labels=("gpu",)), paused)
    queue(site, 3, want("next", full=True))
    change(site, JobRow, JobRow.digest == paused.job.digest, not_before=now() + timedelta(hours=1))
    worker_heartbeat(site.context, WORKER)
    assert causes() == {"next": "turn", "same": "overlap", "gpu": "no_worker", "paused": "retry"}
    assert next(iter(causes())) == "next"
    assert "No worker with the label gpu" in site.get("/-/workers").text

    change(site, WorkerRow, last_seen=now() - timedelta(minutes=5))
    assert set(causes().values()) == {"no_worker"}
    assert site.get("/api/v1/workers").json()["items"][0]["state"] == "silent"
    clean_up_after_process(site.context, WORKER.name)
    assert site.get("/api/v1/workers").json()["items"] == []


def test_a_draining_worker_claims_nothing_until_it_is_resumed(site):
    worker_heartbeat(site.context, WORKER)
    id, admin = queue(site, 1, want("unit")), site.bearer("admin")
    drain = "/api/v1/workers/w1/drain"
    assert site.post(drain, headers=site.bearer("maintainer")).status_code == 403
    assert site.post("/api/v1/workers/w2/drain", headers=admin).status_code == 404
    assert site.post(drain, headers=admin).status_code == 204
    worker_heartbeat(site.context, WORKER)
    assert leases.claim(site.context, "", WORKER.name) is None
    assert "draining" in live(site, id)["steps"][0]["waits_for"]
    assert site.post("/-/workers/w1/resume", headers=site.session(None)).status_code == 303
    assert leases.claim(site.context, "", WORKER.name)
    actions = [
        entry["action"] for entry in site.get("/api/v1/audit", headers=admin).json()["items"]
    ]
    assert [action for action in actions if action in ("drain_worker", "resume_worker")] == [
        "resume_worker",
        "drain_worker",
    ]


def test_strangers_see_no_host_and_nothing_of_a_private_job(hosted):
    worker_heartbeat(hosted.context, WORKER)
    queue(hosted, 1, want("<i>unit</i>"), want("bench", labels=("mi999",)))
    leases.heartbeat(hosted.context, claim(hosted), tail="<b>secret</b>")
    hosted.github.private = True
    hosted.make_private()
    of_jobs, of_machines = [REPO, "unit", "bench", "mi999", "secret"], ["rack7", "fpga", "9.8.7"]
    for headers, expected in [
        ({}, []),
        (hosted.session("stranger"), []),
        (hosted.bearer("viewer"), of_jobs),
        (hosted.session(None), of_jobs + of_machines),
    ]:
        page = hosted.get("/-/workers", headers=headers).text
        api = "".join(hosted.get(f"/api/v1/{r}", headers=headers).text for r in ("workers", "jobs"))
        for text in (page, api):
            assert [word for word in of_jobs + of_machines if word in text] == expected
        assert "1 job running · 1 waiting" in page
        assert "<b>" not in page
        assert "<i>" not in page
