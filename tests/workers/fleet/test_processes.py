"""What a fleet's processes refuse, and how wake-ups reach them."""

import subprocess
import sys
import threading

import psycopg
import pytest

from stackqual.context import TaskName
from stackqual.db.tables import Base
from stackqual.db.worker_role import GRANTS
from stackqual_workers.task_threads import TaskThreads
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


def test_a_worker_joins_only_a_migrated_database(project, postgres):
    url = postgres.new_database()
    project.env = {f"STACKQUAL_{k}": v for k, v in (WHOLE | {"DATABASE_URL": url}).items()}
    project.env["STACKQUAL_BLOB_URL"] = str(project.marks)
    assert "run `stackqual migrate` first" in project.run("worker").stderr
    assert "Created the schema" in project.run("migrate").stderr


def test_the_workers_role_can_neither_read_secrets_nor_write_verdicts(project, postgres):
    # As on a managed server, the service's role is no superuser.
    postgres.run("CREATE ROLE service LOGIN CREATEROLE")
    url = postgres.new_database("OWNER service").replace("//postgres@", "//service@")
    project.env = {"STACKQUAL_DATABASE_URL": url}
    name = 'odd"%name'
    for role, told in ((name, "set STACKQUAL_WORKER_PASSWORD"), ("service", "name a new one")):
        assert told in project.run("migrate", "--worker-role", role).stderr
    project.env["STACKQUAL_WORKER_PASSWORD"] = "it's"
    assert project.run("migrate", "--worker-role", name).returncode == 0
    postgres.run('GRANT ALL ON tokens TO "odd""%name"', url)
    assert project.run("migrate", "--worker-role", name).returncode == 0
    with psycopg.connect(url, user=name, autocommit=True) as worker:
        for statement in (
            *(f"SELECT * FROM {t}" for t in Base.metadata.tables.keys() - GRANTS.keys()),
            "SELECT pull FROM pulls",
            "SELECT judgement FROM qualifications",
            "UPDATE qualifications SET verdict = 'pass'",
            "UPDATE observations SET observation = ''",
            "DELETE FROM observations",
            "INSERT INTO jobs DEFAULT VALUES",
        ):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                worker.execute(statement)
        # The service must be able to end a worker that froze while it held the write lock.
        postgres.run(f"SELECT pg_terminate_backend({worker.info.backend_pid}, 30000)", url)
        with pytest.raises(psycopg.OperationalError):
            worker.execute("SELECT 1")


def test_wake_ups_do_not_pile_up_for_a_busy_task_or_hold_up_another():
    threads, runs = TaskThreads(), []
    began, free, advanced = threading.Semaphore(0), threading.Event(), threading.Event()
    threads.register(TaskName.WORK, lambda: (runs.append(1), began.release(), free.wait()))
    threads.register(TaskName.ADVANCE, advanced.set)
    threads.wake(TaskName.WORK)
    assert began.acquire(timeout=30)
    for _ in range(100):
        threads.wake(TaskName.WORK)
    threads.wake(TaskName.ADVANCE)
    assert advanced.wait(30)
    free.set()
    assert began.acquire(timeout=30)
    assert not began.acquire(timeout=0.05)
    threads.close()
    assert (threads.wait_until_idle(30), len(runs)) == (True, 2)


BROADCAST = """
import sys, threading
from stackqual.context import TaskName
from stackqual.settings import Settings
from stackqual_workers.task_threads import TaskThreads
from stackqual_workers.tasks import Broker

sender, heard = Broker(Settings()), [threading.Event(), threading.Event()]
for event in heard:
    (threads := TaskThreads()).register(TaskName.WORK, event.set)
    Broker(Settings()).listen([TaskName.WORK], threads)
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
