"""Asks a stackqual program for its verdict, through `check --json` and under default settings."""

import json
import os
import subprocess
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path

from benchmarks.verdicts.answers import Answer, read_document
from benchmarks.verdicts.forge import NAME, Forge
from benchmarks.verdicts.service import serving


class Stackqual:
    def __init__(self, path: Path, timeout: float, cold: bool) -> None:
        self.path, self.timeout, self.cold = path, timeout, cold
        self.name = str(path)
        self.options = ["--program", self.name]
        self._servers: dict[int, subprocess.Popen[str]] = {}

    def session(
        self, forge: Forge, env: dict[str, str], served: bool
    ) -> AbstractContextManager[Callable[[int | str], Answer]]:
        if served:
            return serving(self.path, forge, env, self.timeout)
        return nullcontext(partial(self._check, forge, env))

    def _check(self, forge: Forge, env: dict[str, str], subject: int | str) -> Answer:
        folder = forge.path.parent
        arguments = ["check", str(subject), "--json", "--name", NAME, "--base", "main"]
        if isinstance(subject, int):
            (folder / "pulls.json").write_text(json.dumps(list(forge.pulls.values()), indent=1))
            arguments[-2:] = ["--pulls", str(folder / "pulls.json")]
        arguments += ["--home", str(folder / "home")]
        forge.git("checkout", "-q", "main")
        try:
            status = (self._start if self.cold else self._fork)(arguments, forge.path, env)
        except ChildProcessError as error:
            return Answer("error", text=str(error))
        if status is None:
            return Answer("error", text=f"It gave no answer within {self.timeout:g} s.")
        try:
            answer = read_document(json.loads((folder / "out").read_text()))
        except ValueError:
            return Answer("error", text=f"Exit {status}: {(folder / 'err').read_text()[-400:]}")
        if status != {"pass": 0, "fail": 1, "inconclusive": 3}.get(answer.verdict):
            return Answer("error", text=f"Exit {status} with the verdict {answer.verdict}.")
        return answer

    def close(self) -> None:
        for server in self._servers.values():
            server.communicate()

    def _start(self, arguments: list[str], cwd: Path, env: dict[str, str]) -> int | None:
        with (cwd.parent / "out").open("w") as out, (cwd.parent / "err").open("w") as err:
            try:
                command = [self.name, *arguments]
                return subprocess.call(
                    command, cwd=cwd, env=env, stdout=out, stderr=err, timeout=self.timeout
                )
            except subprocess.TimeoutExpired:
                return None

    def _fork(self, arguments: list[str], cwd: Path, env: dict[str, str]) -> int | None:
        if not (server := self._servers.get(threading.get_ident())):
            python = self.path.with_name("python")
            server = self._servers[threading.get_ident()] = subprocess.Popen(
                [python, "-P", Path(__file__).with_name("forkserver.py")],
                env=inherited(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        assert server.stdin
        assert server.stdout
        request = {"arguments": arguments, "cwd": str(cwd), "env": env, "timeout": self.timeout}
        print(json.dumps(request | {"streams": str(cwd.parent)}), file=server.stdin, flush=True)
        if not (line := server.stdout.readline()):
            del self._servers[threading.get_ident()]
            server.communicate()
            raise ChildProcessError(f"{self.path} could not be loaded. Try --cold.")
        status: int | None = json.loads(line)
        return status


def inherited() -> dict[str, str]:
    """No setting of the user's reaches the program, so that it runs under its defaults."""
    kept = ("PATH", "HOME", "RUSTUP_HOME", "TMPDIR")
    env = {name: os.environ[name] for name in kept if name in os.environ}
    return env | {"LANG": "C.UTF-8", "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
