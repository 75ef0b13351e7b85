"""The worker's side of a runner: it starts ``runner.py`` and sends commands to it."""

import errno
import json
import os
import subprocess
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from greenlet import getcurrent, greenlet

from stackqual.core.errors import MachineFaultError
from stackqual.gates.runs import Ending, Launch, Mounts
from stackqual_workers.runner import kill

SCRIPT = Path(__file__).with_name("runner.py")
PYTHON_OPTIONS = ("-I", "-S", "-X", "utf8")
_BAD_PROGRAM_ERRNOS = {errno.ENOENT, errno.EACCES, errno.ENOEXEC, errno.ENOTDIR, errno.ELOOP}
"""If a command cannot start with one of these errors, its program is at fault, not the machine."""
_NO_MOUNTS = Mounts()
_MAX_KILL_PASSES = 20


class RunnerProcess:
    """A runner, which starts with its first command.

    One thread runs commands through it, and any thread may close it.
    """

    def __init__(self, sandbox: Sequence[str] | None = None) -> None:
        """``sandbox`` is the command line that starts the runner in a sandbox, if there is one."""
        self._sandbox, self._in_batch = sandbox, False
        self._last_error_line = ""
        self._writing, self._exchanging = threading.Lock(), threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._unsent: list[Mapping[str, Any]] = []
        self._sent: Sequence[Mapping[str, Any]] = ()
        self._waiting: deque[greenlet] = deque()
        self.closed = False

    def run(self, launch: Launch, mounts: Mounts = _NO_MOUNTS) -> Ending:
        """Runs one command. Inside ``run_batch``, the other tasks of the batch run meanwhile."""
        argv, cwd, env, limits, stdout, stderr, output = launch
        request = {
            "argv": argv,
            "cwd": cwd,
            "env": env,
            "stdout": mounts.inside(stdout),
            "stderr": mounts.inside(stderr),
            "output": output and mounts.inside(output),
            "renamed": mounts.renamed,
            "log": str(stderr),
            "timeout": limits.timeout,
            "memory": limits.memory,
            "output_limit": limits.output_limit,
            "processes": limits.processes,
            "disk": limits.disk,
        }
        self._unsent.append(request)
        if self._in_batch and (task := getcurrent()).parent:
            self._waiting.append(task)
            answer = task.parent.switch()
        else:
            (answer,) = self._exchange() or [None]
        if answer is None:
            if self._last_error_line:
                raise MachineFaultError(f"the sandbox failed: {self._last_error_line}")
            if self._process and self._process.returncode and not self._sandbox:
                kill_orphans(stderr)
            raise MachineFaultError("the runner process ended before the command did")
        if (number := answer.get("errno")) is None:
            return Ending(**answer)
        problem = f"{argv[0]} cannot be started: {os.strerror(number)}"
        if number not in _BAD_PROGRAM_ERRNOS:
            raise MachineFaultError(problem)
        return Ending(exit=126, unstartable=problem)

    def run_batch(self, tasks: Iterable[Callable[[], None]]) -> None:
        """Runs each task up to its next command, then those commands back to back, and repeats.

        A command evicts the worker's code from the processor's caches, and waking the worker leaves
        the core idle for a moment. For a short item, that overhead is three times the worker's own
        work, and a batch pays it only once for many items.
        """
        self._in_batch = True
        try:
            for task in tasks:
                greenlet(task).switch()
            while self._waiting:
                for answer in self._exchange() or [None] * len(self._waiting):
                    self._waiting.popleft().switch(answer)
        finally:
            self._in_batch = False

    def running_commands(self) -> list[tuple[Sequence[str], str]]:
        """Returns the arguments and log of each command last sent. Any thread may call this."""
        return [] if self.closed else [(sent["argv"], sent["log"]) for sent in self._sent]

    def close(self) -> None:
        """Kills whatever is running, and returns once it has ended."""
        with self._writing:
            self.closed, process = True, self._process
            if process is None or process.stdin is None or process.stdout is None:
                return
            with suppress(BrokenPipeError):
                process.stdin.close()
        process.wait()
        with self._exchanging:
            process.stdout.close()
            if process.stderr and not process.stderr.closed:
                with process.stderr:
                    stderr_text = process.stderr.read().decode(errors="replace").strip()
                self._last_error_line = stderr_text.rpartition("\n")[2].rstrip(".")

    def _exchange(self) -> Sequence[dict[str, Any] | None]:
        """Sends the new commands and returns the next answers, or none if the runner has died.

        With a sandbox it waits for all the answers. Otherwise a command that was still running
        could replace an earlier command's output with a link, after the worker had checked the
        output and before it had read it.
        """
        requests, self._unsent = self._unsent, []
        self._sent = requests or self._sent
        request = json.dumps(requests).encode() + b"\n" if requests else b""
        answers: list[dict[str, Any]] = []
        while line := self._send_and_read_line(request):
            answers.extend(json.loads(line))
            request = b""
            if not self._sandbox or len(answers) >= len(requests):
                return answers
        self.close()
        return answers

    def _send_and_read_line(self, request: bytes) -> bytes:
        with self._exchanging:
            with self._writing:
                if self.closed:
                    return b""
                process = self._process = self._process or _start(self._sandbox)
                assert process.stdin is not None
                assert process.stdout is not None
                with suppress(BrokenPipeError):
                    process.stdin.write(request)
                    process.stdin.flush()
            return process.stdout.readline()


def kill_orphans(logs: Path) -> None:
    """Kills the commands that a killed runner left running.

    A command is recognised by its log, which is the file ``logs`` or a file in that folder. Its
    whole session is killed, which is safe because each runner starts a session of its own.
    """
    real, sessions = os.path.realpath(logs) + "/", set[int]()
    killed = set[int]()
    for _ in range(_MAX_KILL_PASSES):  # The processes may fork while they are being killed.
        members: dict[int, set[int]] = defaultdict(set)
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with suppress(OSError):
                members[session := os.getsid(pid)].add(pid)
                written = (os.readlink(f"/proc/{pid}/fd/{fd}") + "/" for fd in (2, 1))
                if any(path.startswith(real) for path in written):
                    sessions.add(session)
        left = {pid for session in sessions - {os.getsid(0)} for pid in members[session]} - killed
        if not left:
            return
        for pid in left:
            kill(pid)
        killed |= left


def _start(sandbox: Sequence[str] | None) -> subprocess.Popen[bytes]:
    # The runner and its commands get their own session. Otherwise Ctrl-C could make a command
    # look as if it had failed, and `kill_orphans` would kill the processes around the worker.
    return subprocess.Popen(
        sandbox or [sys.executable, *PYTHON_OPTIONS, str(SCRIPT)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE if sandbox else None,
        env={k: v for k, v in os.environ.items() if k.endswith("LD_LIBRARY_PATH")},
        start_new_session=True,
    )
