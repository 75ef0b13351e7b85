"""Readiness, metrics and doctor, as each part of a fleet comes and goes."""

from datetime import timedelta

import pytest
from sqlalchemy import text, update

from stackqual.admin.doctor import examine
from stackqual.db.columns import now
from stackqual.db.tables import HeartbeatRow, WorkerRow
from stackqual.github.context import ServiceContext
from stackqual.queue import workers
from stackqual.settings import Settings
from stackqual.web.app import create_app
from tests.web.site import serving

PARTS = "database", "blob store", "broker", "scheduler", "workers"


@pytest.fixture
def fleet(postgres_url, redis, tmp_path):
    (blobs := tmp_path / "blobs").mkdir()
    urls = {"database_url": postgres_url, "broker_url": redis.url, "blob_url": str(blobs)}
    settings = Settings(home=tmp_path / "home", **urls)
    with ServiceContext(settings) as context, serving(create_app(context)) as client:
        yield context, client


def down(client):
    answer = client.get("/readyz")
    assert answer.json()["ready"] == (answer.status_code == 200)
    return answer.status_code, [name for name, up in answer.json()["parts"].items() if not up]


def problems(settings):
    found = examine(settings, lambda settings: None)
    return {f.subject: f.message for f in found if f.status == "problem" and f.subject in PARTS}


def test_the_web_stays_in_service_without_what_it_can_do_without(fleet, redis):
    context, client = fleet
    assert down(client) == (200, ["scheduler", "workers"])
    assert list(problems(context.settings)) == ["scheduler", "workers"]

    workers.scheduler_heartbeat(context)
    with context.database.write() as session:
        alike = {"run": "", "host": "box", "sandboxed": True, "version": "1", "slots": 4}
        session.add(WorkerRow(name="a", labels=["gpu"], **alike))
        session.add(WorkerRow(name="b", labels=[], draining=True, **alike))
        session.add(WorkerRow(name="c", labels=[], last_seen=now() - timedelta(hours=1), **alike))
    assert (down(client), problems(context.settings)) == ((200, []), {})
    metrics = client.get("/metrics").text
    assert {
        *(
            f'stackqual_workers{{state="{state}"}} 1.0'
            for state in ("active", "draining", "silent")
        ),
        'stackqual_label_workers{label="gpu"} 1.0',
        "stackqual_slots 4.0",
        "stackqual_queue_age_seconds 0.0",
    } <= set(metrics.splitlines())
    assert "\nstackqual_sweep_age_seconds " in metrics

    redis.stop()
    with context.database.write() as session:
        session.execute(update(HeartbeatRow).values(at=now() - timedelta(minutes=5)))
    assert down(client) == (200, ["broker", "scheduler"])
    assert list(problems(context.settings)) == ["scheduler", "broker"]
    assert workers.version_of_service(context) is None


def test_it_leaves_service_without_its_stores_and_stays_alive(tmp_path):
    settings = Settings(home=tmp_path / "home", blob_url=str(blobs := tmp_path / "blobs"))
    blobs.mkdir()
    with ServiceContext(settings) as context, serving(create_app(context)) as client:
        assert down(client)[0] == 200
        blobs.rmdir()
        blobs.touch()
        assert down(client) == (503, ["blobs", "scheduler", "workers"])
        assert list(problems(settings)) == ["blob store"]
        with context.database.write() as session:
            session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
        assert "database" in down(client)[1]
        assert client.get("/healthz").json() == {"status": "ok"}


def test_doctor_names_a_database_that_refuses_and_not_its_password(postgres, tmp_path):
    url = postgres.url("absent").replace("postgres@", "postgres:hunter2hunter2@")
    ((subject, message),) = problems(Settings(home=tmp_path, database_url=url)).items()
    assert (subject, "absent" in message, "hunter2" in message) == ("database", True, False)
