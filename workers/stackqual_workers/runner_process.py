"""The worker's end of the runner. Many threads may run commands through one."""

import errno
import json
import os
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from stackqual.domain.errors import MachineFaultError
from stackqual.domain.fields import Limits
from stackqual.gates.runs import Ending

_SCRIPT = Path(__file__).with_name("runner.py")
_PROGRAMS_FAULT = {errno.ENOENT, errno.EACCES, errno.ENOEXEC, errno.ENOTDIR, errno.ELOOP}


class RunnerProcess:
    """Starts at its first command."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._reader: threading.Thread | None = None
        self._closed = False
        self._ids = count()
        self._waiting: dict[int, SimpleQueue[dict[str, Any] | None]] = {}

    def run(
        self,
        argv: Sequence[str],
        *,
        cwd: Path,
        env: Mapping[str, str],
        limits: Limits,
        stdout: Path,
        stderr: Path,
        output: Path | None,
    ) -> Ending:
        answer = self._ask(
            argv=argv,
            cwd=cwd,
            env=env,
            stdout=stdout,
            stderr=stderr,
            output=output,
            timeout=limits.timeout,
            memory=limits.memory,
            output_limit=limits.output_limit,
        )
        if answer is None:
            raise MachineFaultError("the runner process ended before the command did")
        if (number := answer.get("errno")) is None:
            return Ending(**answer)
        problem = f"{argv[0]} cannot be started: {os.strerror(number)}"
        if number not in _PROGRAMS_FAULT:
            raise MachineFaultError(problem)
        return Ending(exit=126, unstartable=problem)

    def close(self) -> None:
        """Kill whatever is running, and return once it is gone."""
        with self._lock:
            self._closed = True
            if self._process and self._process.stdin:
                with suppress(BrokenPipeError):
                    self._process.stdin.close()
        if self._reader:
            self._reader.join()

    def _ask(self, **request: object) -> dict[str, Any] | None:
        number, answer = next(self._ids), SimpleQueue[dict[str, Any] | None]()
        line = json.dumps({"id": number, **request}, default=str).encode() + b"\n"
        with self._lock:
            if self._closed:
                return None
            pipe = (self._process or self._start()).stdin
            assert pipe is not None
            self._waiting[number] = answer
            with suppress(BrokenPipeError):
                pipe.write(line)
                pipe.flush()
        return answer.get()

    def _start(self) -> subprocess.Popen[bytes]:
        # In its own session, so that Ctrl-C cannot make a command look as if it had failed.
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-X", "utf8", str(_SCRIPT)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={k: v for k, v in os.environ.items() if k.endswith("LD_LIBRARY_PATH")},
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._read, args=[self._process], daemon=True)
        self._reader.start()
        return self._process

    def _read(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout is not None
        with process.stdout:
            for line in process.stdout:
                answer = json.loads(line)
                self._waiting.pop(answer.pop("id")).put(answer)
        process.wait()
        with self._lock:
            self._closed = True
            for waiting in self._waiting.values():
                waiting.put(None)
