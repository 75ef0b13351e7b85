"""The sandbox's limits on processes and disk, tried with small limits and bounded programs."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from stackqual.core.policy_fields import Limits
from stackqual.gates.runs import Launch, Mounts
from stackqual_workers.runner_process import PYTHON_OPTIONS, SCRIPT, RunnerProcess
from tests.support.programs import program
from tests.support.sandbox import sandboxed

PYTHON = "/usr/bin/python3"
SLEEPERS = "for n in $(seq {}); do sleep {} & done"
THREADS = (
    "import threading, time; "
    "[threading.Thread(target=time.sleep, args=(60,)).start() for _ in range(40)]"
)


def write(megabytes, name):
    return f"head -c {megabytes}M /dev/zero > {name}"


@pytest.fixture(params=["ourselves", "nobody"])
def run(request):
    """The real runner under bubblewrap. /mnt is a disk of 16 MiB, in memory."""
    sandboxed()
    program(PYTHON, "python3")
    if request.param == "nobody" and os.geteuid():
        pytest.skip("the tests already run as an ordinary user")
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o777)
        command = ["bwrap", "--unshare-all", "--unshare-user", "--as-pid-1", "--ro-bind", "/", "/"]
        command += ["--proc", "/proc", "--dev", "/dev", "--size", str(16 << 20), "--tmpfs", "/mnt"]
        command += ["--bind", name, name, "--chdir", "/", PYTHON, *PYTHON_OPTIONS]
        command += [shutil.copy(SCRIPT, folder), name, "/mnt"]
        if request.param == "nobody":
            command = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", *command]
        runner, log = RunnerProcess(command), folder / "log"

        def run(script, **limits):
            limits = Limits(timeout=50, **limits)
            launch = Launch(["sh", "-c", script], name, {"PATH": os.defpath}, limits, log, log)
            return runner.run(launch, Mounts())

        run.log = log
        yield run
        runner.close()


def test_processes_and_threads_are_limited(run):
    assert run(f"{SLEEPERS.format(40, 60)}; wait", processes=20).exceeded == "processes"
    assert run(SLEEPERS.format(40, 60), processes=20).exceeded == "processes"
    assert run(f"{PYTHON} -c '{THREADS}'", processes=20).exceeded == "processes"
    in_turn = run(f"for m in 1 2 3; do {SLEEPERS.format(15, 0.1)}; wait; done", processes=20)
    assert (in_turn.exceeded, in_turn.exit) == (None, 0)


def test_the_kernel_is_the_backstop_and_no_command_can_lift_it(run):
    run("grep processes /proc/self/limits", processes=20)
    assert run.log.read_text().split()[2:4] == ["1044", "1044"]


def test_what_one_command_writes_is_limited(run):
    assert run(f"mkdir d; {write(2, 'a')}; {write(2, 'd/b')}", disk="3MiB").exceeded == "disk"
    held = f"exec 3> /mnt/c; rm /mnt/c; {write(4, '/dev/fd/3')}; sleep 60"
    assert run(held, disk="3MiB").exceeded == "disk"
    # Neither an earlier command's files count, nor its own that are gone, nor holes or links.
    tidy = f"for n in 1 2 3; do {write(2, 'e')}; sleep 0.1; done; ln e f; truncate -s 1G g"
    ending = run(tidy, disk="3MiB")
    assert (ending.exceeded, ending.exit) == (None, 0)


def test_a_command_is_stopped_before_the_disk_is_full(run):
    assert not run(f"{write(8, '/mnt/a')}; sleep 0.2; rm /mnt/a").disk_full
    ending = run(f"{write(13, '/mnt/a')}; sleep 60")
    assert (ending.disk_full, ending.exceeded, ending.exit) == (True, None, -9)


def test_a_pull_that_passes_a_limit_fails_and_the_policy_can_raise_it(boxed, tmp_path):
    policy = """
        [gates.crowd]
        kind = "command"
        run = "sh crowd"
        processes = {}

        [gates.hoard]
        kind = "command"
        run = "sh hoard"
        disk = "{}MiB"
    """
    boxed.start(policy.format(20, 3), crowd=SLEEPERS.format(5, 60), hoard=write(1, "a"))
    hoard = f"{write(2, 'a')}; {write(2, '/tmp/b')}"
    boxed.pull(1, {"crowd": SLEEPERS.format(40, 60), "hoard": hoard})
    checked = boxed.check(1)
    assert checked.codes == ["gate_failed", "gate_failed"]
    assert "more than 20 processes and threads at once; set `processes`" in checked.message
    assert "more than 3.0MiB of files; set `disk`" in checked.message
    (raised := tmp_path / "raised.toml").write_text(policy.format(60, 6))
    assert boxed.check(1, "--policy", raised)["verdict"] == "pass"
