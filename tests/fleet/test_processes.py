"""What a fleet's processes refuse, and how wake-ups reach them."""

import subprocess
import sys
import threading

import pytest
from sqlalchemy import update

from stackqual.services import pulses
from stackqual.services.context import Context, TaskName
from stackqual.settings import Settings
from stackqual.store.tables.upkeep import PulseRow
from stackqual_workers.crew import Crew
from tests.support.project import environment

WHOLE = {
    "DATABASE_URL": "postgresql://nobody@127.0.0.1:1/none",
    "BROKER_URL": "redis://127.0.0.1:1/0",
    "BLOB_URL": "/nowhere",
    "URL": "http://127.0.0.1:1",
    "TOKEN": "sq_none",
}


@pytest.mark.parametrize(
    ("command", "changed", "told"),
    [
        ("serve", {"DATABASE_URL": ""}, "needs STACKQUAL_DATABASE_URL (PostgreSQL"),
        ("scheduler", {"BROKER_URL": ""}, "The scheduler needs STACKQUAL_BROKER_URL"),
        ("worker", {"BLOB_URL": "", "TOKEN": ""}, "and STACKQUAL_TOKEN (from"),
        ("worker", {"BROKER_URL": "amqp://a:hunter2@host"}, "must be written as redis://"),
        ("worker", {"BROKER_URL": "redis://:hunter2@host:x"}, "must be written as redis://"),
        ("worker", {"PASS_ENV": "CC,STACKQUAL_TOKEN"}, "STACKQUAL_TOKEN is a secret"),
    ],
)
def test_wrong_or_partial_settings_are_refused(project, command, changed, told):
    project.env = {f"STACKQUAL_{name}": value for name, value in (WHOLE | changed).items()}
    done = project.run(command)
    assert (done.returncode, told in done.stderr) == (2, True), done.stderr
    assert "hunter2" not in done.stderr


def test_a_worker_joins_only_a_migrated_database_of_its_own_version(project, postgres):
    url = postgres.new_database()
    project.env = {f"STACKQUAL_{k}": v for k, v in (WHOLE | {"DATABASE_URL": url}).items()}
    project.env["STACKQUAL_BLOB_URL"] = str(project.marks)
    assert "run `stackqual migrate` first" in project.run("worker").stderr
    assert "Created the schema" in project.run("migrate").stderr
    assert "STACKQUAL_TOKEN is not known here" in project.run("worker").stderr
    with Context(Settings(home=project.home, database_url=url)) as context:
        pulses.beat(context)
        with context.database.write() as session:
            session.execute(update(PulseRow).values(version="0.0.1"))
    refused = project.run("worker")
    assert (refused.returncode, "the service is 0.0.1" in refused.stderr) == (2, True)


def test_wake_ups_do_not_pile_up_for_a_busy_task_or_hold_up_another():
    crew, runs = Crew(), []
    began, free, advanced = threading.Semaphore(0), threading.Event(), threading.Event()
    crew.take_on(TaskName.WORK, lambda: (runs.append(1), began.release(), free.wait()))
    crew.take_on(TaskName.ADVANCE, advanced.set)
    crew.ring(TaskName.WORK)
    assert began.acquire(timeout=30)
    for _ in range(100):
        crew.ring(TaskName.WORK)
    crew.ring(TaskName.ADVANCE)
    assert advanced.wait(30)
    free.set()
    assert began.acquire(timeout=30)
    assert not began.acquire(timeout=0.05)
    crew.close()
    assert (crew.wait_until_idle(30), len(runs)) == (True, 2)


BROADCAST = """
import sys, threading
from stackqual.services.context import TaskName
from stackqual.settings import Settings
from stackqual_workers.broker import Broker
from stackqual_workers.crew import Crew

sender, heard = Broker(Settings()), [threading.Event(), threading.Event()]
for event in heard:
    (crew := Crew()).take_on(TaskName.WORK, event.set)
    Broker(Settings()).listen([TaskName.WORK], crew)
for _ in sys.stdin:
    for event in heard:
        event.clear()
    while not all(event.wait(0.2) for event in heard):
        for event in heard:
            event.clear()
        sender.send(TaskName.WORK)
    print("all heard", flush=True)
"""


def test_a_wake_up_reaches_every_listener_even_after_redis_restarts_empty(project, redis):
    env = environment(project.home, STACKQUAL_BROKER_URL=redis.url)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", BROADCAST], env=env, text=True, **pipes) as child:
        try:
            for _ in range(2):
                print(file=child.stdin, flush=True)
                assert child.stdout.readline() == "all heard\n"
                redis.restart()
        finally:
            child.kill()
        assert "Traceback" not in child.stderr.read()
