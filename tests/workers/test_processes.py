"""Nothing that a command starts outlives its time-out, or stackqual."""

import json
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.processes import FAMILY, alive
from tests.support.project import CORPUS_GATE, environment, tool, wait_for


def test_a_time_out_kills_the_whole_family(project):
    project.start(CORPUS_GATE + "timeout = 2")
    hang = f"if grep -q alpha \"$1\"; then trap '' TERM; {FAMILY} wait; fi"
    project.branch("work", {"tool": tool(hang)})
    document = project.check()
    assert document.counts("corpus") == {"same": 2, "regressed": 1}
    assert "still running after 2 s" in document.message
    assert len(project.marked("pids")) == 8
    assert alive(project) == []


def test_a_time_out_ends_a_command_that_left_its_process_group(project):
    moves = "import os, time; os.setpgid(0, os.getpgid(os.getppid())); time.sleep(600)"
    run = json.dumps([sys.executable, "-IS", "-c", moves])
    project.start(f'[gates.moves]\nkind = "command"\nrun = {run}\ntimeout = 0.3')
    project.branch("work", {"change": ""})
    assert "still running after" in project.check().message


def test_a_command_that_leaves_a_daemon_is_not_waited_for(project):
    project.start()
    project.branch("work", {"tool": tool(FAMILY)})
    assert project.check()["verdict"] == "pass"
    assert alive(project) == []


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_stopping_leaves_no_process_and_the_next_run_resumes(project, stop):
    project.start(CORPUS_GATE)
    hang = f"""cat "$1" >> $MARKS/runs
               if grep -q gamma "$1" && [ ! -e $MARKS/go ]; then sleep 2; {FAMILY} wait; fi"""
    project.branch("work", {"tool": tool(hang)})
    with project.spawn("check") as process:
        wait_for(lambda: len(project.marked("pids")) == 4)
        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(stop)
        _, errors = process.communicate()
    if stop == signal.SIGKILL:
        psutil.wait_procs(family, timeout=10)
        wait_for(lambda: not alive(project), 10)
    else:
        assert (process.returncode, "Traceback" in errors) == (130, False)
        assert [child for child in family if child.is_running()] == []
    assert alive(project) == []

    (project.marks / "go").touch()
    assert project.check().counts("corpus") == {"same": 3}
    assert sorted(project.marked("runs")) == ["alpha", "beta", "gamma", "gamma"]


def test_two_checks_at_once_share_their_work(project):
    project.start(tool=tool('cat "$1" >> $MARKS/runs; sleep 0.5'))
    project.branch("work", {"README": "x"})
    with project.spawn("check") as one, project.spawn("check") as two:
        one.communicate()
        two.communicate()
    assert (one.returncode, two.returncode, len(project.marked("runs"))) == (0, 0, 6)


LATE = """
import atexit, threading
from sqlalchemy import create_engine, event
from stackqual.cli import main
from stackqual.context import TaskName
from stackqual.github.context import ServiceContext
from stackqual.settings import Settings
from stackqual_workers.embedded import embedded_workers
from stackqual_workers.task_threads import TaskThreads

heard = threading.Event()

def interrupt(*_):
    raise KeyboardInterrupt

@main.app.command()
def late():
    TaskThreads.wake = lambda *_: heard.set()
    with ServiceContext(Settings(sandbox="off")) as context, embedded_workers(context):
        pass
    atexit.register(lambda: context.send(TaskName.ADVANCE) and print(heard.wait(30)))
    event.listen(engine := create_engine("sqlite://"), "reset", interrupt)
    engine.connect().close()

main.main()
"""


def test_neither_ctrl_c_within_a_query_nor_a_message_at_exit_prints_a_traceback(project):
    command = [sys.executable, "-c", LATE, "late"]
    done = subprocess.run(command, env=environment(project.home), capture_output=True, text=True)
    assert (done.returncode, done.stdout, "Traceback" in done.stderr) == (130, "True\n", False)
