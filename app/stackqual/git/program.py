"""The one place that runs the git program."""

import atexit
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from stackqual.domain.errors import MachineFaultError
from stackqual.git.environment import DIRECT, Connection, Login, for_local, for_remote

REMOTE_TIMEOUT = 1800.0
"""Seconds. The first fetch of a repository the size of LLVM takes many minutes."""

_running: set[subprocess.Popen[bytes]] = set()


class GitError(MachineFaultError):
    def __init__(self, message: str, stderr: str = "") -> None:
        super().__init__(message)
        self.stderr = stderr


def git(
    git_dir: Path,
    *arguments: str,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
) -> bytes:
    """Run a local operation from within ``git_dir`` and return its standard output."""
    return git_with_status(git_dir, *arguments, stdin=stdin, env=env, timeout=timeout)[1]


def git_with_status(
    git_dir: Path,
    *arguments: str,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    accept: Collection[int] = (0,),
    timeout: float | None = None,
) -> tuple[int, bytes]:
    """As ``git``, for commands whose exit status is part of their answer."""
    return _run(git_dir, (), arguments, stdin, for_local(env), accept, cwd=git_dir, timeout=timeout)


@contextmanager
def git_streaming(
    git_dir: Path, *arguments: str, stdin: bytes, env: Mapping[str, str]
) -> Iterator[int]:
    """As ``git``, but gives a descriptor to read the output from. Leaving ends the process."""
    with tempfile.TemporaryFile() as given:
        given.write(stdin)
        given.seek(0)
        streams = given.fileno(), subprocess.DEVNULL
        with _started(git_dir, arguments, for_local(env), git_dir, *streams) as process:
            assert process.stdout is not None
            yield process.stdout.fileno()


def git_remote(
    git_dir: Path,
    *arguments: str,
    stdin: bytes = b"",
    login: Login | None = None,
    connection: Connection = DIRECT,
) -> bytes:
    """Talk to another repository."""
    options, environment = for_remote(login, connection)
    return _run(git_dir, options, arguments, stdin, environment, (0,), timeout=REMOTE_TIMEOUT)[1]


def lines(words: Collection[str]) -> bytes:
    """Input for a command's ``--stdin``."""
    return "".join(f"{word}\n" for word in words).encode()


def readable(raw: bytes) -> str:
    """Git's bytes as text that JSON and a database accept. Bytes outside UTF-8 are escaped."""
    return raw.decode(errors="backslashreplace")


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


@contextmanager
def _started(
    git_dir: Path,
    words: Sequence[str],
    environment: Mapping[str, str],
    cwd: Path | None,
    stdin: int = subprocess.PIPE,
    stderr: int = subprocess.PIPE,
) -> Iterator[subprocess.Popen[bytes]]:
    try:
        # In a session of its own, ssh has no terminal to prompt on and dies with git.
        process = subprocess.Popen(
            ["git", f"--git-dir={git_dir.absolute()}", *words],
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=stderr,
            cwd=cwd,
            env=environment,
            start_new_session=True,
        )
    except OSError as error:
        raise GitError(f"Could not run git: {error}.") from error
    with process:
        _running.add(process)
        try:
            yield process
        finally:
            _stop(process)
            _running.discard(process)


def _run(
    git_dir: Path,
    options: Sequence[str],
    arguments: Sequence[str],
    stdin: bytes,
    environment: Mapping[str, str],
    accept: Collection[int],
    *,
    cwd: Path | None = None,
    timeout: float | None = None,
) -> tuple[int, bytes]:
    name = next((word for word in arguments if re.fullmatch(r"[a-z][a-z-]*", word)), "")
    with _started(git_dir, [*options, *arguments], environment, cwd) as process:
        try:
            output, errors = process.communicate(stdin, timeout)
        except subprocess.TimeoutExpired:
            raise GitError(f"git {name} did not finish within {timeout:g} seconds.") from None
    if process.returncode not in accept:
        stderr = without_credentials(readable(errors))
        cause = _cause(stderr) or f"exit status {process.returncode}"
        raise GitError(f"git {name} failed: {cause}", stderr)
    return process.returncode, output


def _cause(stderr: str) -> str:
    """Git's last line, less the general advice that it appends to every failed connection."""
    told = stderr.partition("fatal: Could not read from remote repository.")[0].strip() or stderr
    said = [line.strip() for line in told.splitlines() if line.strip()]
    complaints = [line for line in said if line.startswith(("fatal: ", "error: "))]
    return (complaints or said or [""])[-1].removeprefix("fatal: ").removeprefix("error: ")


def _stop(process: subprocess.Popen[bytes]) -> None:
    # SIGTERM first, so that git removes its lock files.
    for stop in (signal.SIGTERM, signal.SIGKILL):
        if process.poll() is None:
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, stop)
                process.wait(2)


@atexit.register
def _stop_all() -> None:
    """Ctrl-C reaches neither git's session nor the background thread that waits for it."""
    for process in list(_running):
        _stop(process)
