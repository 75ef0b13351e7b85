"""The worker's end of a runner. One thread runs commands through it; any thread may close it."""

import errno
import json
import os
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from stackqual.domain.errors import MachineFaultError
from stackqual.domain.fields import Limits
from stackqual.gates.runs import Ending

_SCRIPT = Path(__file__).with_name("runner.py")
_PROGRAMS_FAULT = {errno.ENOENT, errno.EACCES, errno.ENOEXEC, errno.ENOTDIR, errno.ELOOP}


class RunnerProcess:
    """Starts at its first command."""

    def __init__(self) -> None:
        self._writing, self._asking = threading.Lock(), threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self.closed = False

    def run(
        self,
        argv: Sequence[str],
        *,
        cwd: str,
        env: Mapping[str, str],
        limits: Limits,
        stdout: Path,
        stderr: Path,
        output: Path | None,
    ) -> Ending:
        request = {
            "argv": argv,
            "cwd": cwd,
            "env": env,
            "stdout": str(stdout),
            "stderr": str(stderr),
            "output": output and str(output),
            "timeout": limits.timeout,
            "memory": limits.memory,
            "output_limit": limits.output_limit,
        }
        if not (line := self._ask(json.dumps(request).encode() + b"\n")):
            self.close()
            raise MachineFaultError("the runner process ended before the command did")
        answer = json.loads(line)
        if (number := answer.get("errno")) is None:
            return Ending(**answer)
        problem = f"{argv[0]} cannot be started: {os.strerror(number)}"
        if number not in _PROGRAMS_FAULT:
            raise MachineFaultError(problem)
        return Ending(exit=126, unstartable=problem)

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

    def _ask(self, request: bytes) -> bytes:
        with self._asking:
            with self._writing:
                if self.closed:
                    return b""
                process = self._process = self._process or _start()
                assert process.stdin is not None
                assert process.stdout is not None
                with suppress(BrokenPipeError):
                    process.stdin.write(request)
                    process.stdin.flush()
            return process.stdout.readline()


def _start() -> subprocess.Popen[bytes]:
    # In its own session, so that Ctrl-C cannot make a command look as if it had failed.
    return subprocess.Popen(
        [sys.executable, "-I", "-S", "-X", "utf8", str(_SCRIPT)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={k: v for k, v in os.environ.items() if k.endswith("LD_LIBRARY_PATH")},
        start_new_session=True,
    )
