"""The worker's end of a runner. One thread runs commands through it; any thread may close it."""

import errno
import json
import os
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from greenlet import getcurrent, greenlet

from stackqual.domain.errors import MachineFaultError
from stackqual.gates.mounts import Mounts
from stackqual.gates.runs import Ending, Launch
from stackqual_workers.orphans import end_orphans

SCRIPT = Path(__file__).with_name("runner.py")
PYTHON_OPTIONS = ("-I", "-S", "-X", "utf8")
_PROGRAMS_FAULT = {errno.ENOENT, errno.EACCES, errno.ENOEXEC, errno.ENOTDIR, errno.ELOOP}
_NO_MOUNTS = Mounts()


class RunnerProcess:
    """Starts at its first command."""

    def __init__(self, sandbox: Sequence[str] | None = None) -> None:
        """``sandbox`` is the command that starts a runner in one."""
        self._sandbox, self._in_wave = sandbox, False
        self._last_words = ""
        self._writing, self._asking = threading.Lock(), threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._unsent: list[Mapping[str, Any]] = []
        self._sent: Sequence[Mapping[str, Any]] = ()
        self._waiting: deque[greenlet] = deque()
        self.closed = False

    def run(self, launch: Launch, mounts: Mounts = _NO_MOUNTS) -> Ending:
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
        if self._in_wave and (task := getcurrent()).parent:
            self._waiting.append(task)
            answer = task.parent.switch()
        else:
            (answer,) = self._exchange() or [None]
        if answer is None:
            if self._last_words:
                raise MachineFaultError(f"the sandbox failed: {self._last_words}")
            if self._process and self._process.returncode and not self._sandbox:
                end_orphans(stderr)
            raise MachineFaultError("the runner process ended before the command did")
        if (number := answer.get("errno")) is None:
            return Ending(**answer)
        problem = f"{argv[0]} cannot be started: {os.strerror(number)}"
        if number not in _PROGRAMS_FAULT:
            raise MachineFaultError(problem)
        return Ending(exit=126, unstartable=problem)

    def together(self, tasks: Iterable[Callable[[], None]]) -> None:
        """Run each task up to its next command, then those commands back to back, and so on.

        A command evicts our code from the processor's caches, and waking us leaves its core idle
        for a moment. For a short item, that costs three times what the work around it does.
        """
        self._in_wave = True
        try:
            for task in tasks:
                greenlet(task).switch()
            while self._waiting:
                for answer in self._exchange() or [None] * len(self._waiting):
                    self._waiting.popleft().switch(answer)
        finally:
            self._in_wave = False

    def under_way(self) -> list[tuple[Sequence[str], str]]:
        """The commands last sent, each with its log. Any thread may ask."""
        return [] if self.closed else [(sent["argv"], sent["log"]) for sent in self._sent]

    def close(self) -> None:
        """Kill whatever is running, and return once it is gone."""
        with self._writing:
            self.closed, process = True, self._process
            if process is None or process.stdin is None or process.stdout is None:
                return
            with suppress(BrokenPipeError):
                process.stdin.close()
        process.wait()
        with self._asking:
            process.stdout.close()
            if process.stderr and not process.stderr.closed:
                with process.stderr:
                    said = process.stderr.read().decode(errors="replace").strip()
                self._last_words = said.rpartition("\n")[2].rstrip(".")

    def _exchange(self) -> Sequence[dict[str, Any] | None]:
        """Send what is new, and wait for the next answers. There are none if the runner is gone.

        From a sandbox it waits for them all: a command that was still running could swap an
        earlier one's output for a link, between our looking at it and our reading it.
        """
        requests, self._unsent = self._unsent, []
        self._sent = requests or self._sent
        request = json.dumps(requests).encode() + b"\n" if requests else b""
        answers: list[dict[str, Any]] = []
        while line := self._ask(request):
            answers.extend(json.loads(line))
            request = b""
            if not self._sandbox or len(answers) >= len(requests):
                return answers
        self.close()
        return answers

    def _ask(self, request: bytes) -> bytes:
        with self._asking:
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


def _start(sandbox: Sequence[str] | None) -> subprocess.Popen[bytes]:
    # In its own session, which its commands share. Otherwise Ctrl-C could make a command look as
    # if it had failed, and `end_orphans` would take the processes around us for a command's.
    return subprocess.Popen(
        sandbox or [sys.executable, *PYTHON_OPTIONS, str(SCRIPT)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE if sandbox else None,
        env={k: v for k, v in os.environ.items() if k.endswith("LD_LIBRARY_PATH")},
        start_new_session=True,
    )
