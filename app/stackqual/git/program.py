"""Runs the git program. No other module starts it.

Local operations ignore the user's configuration, so that they give the same ids and merges on every
machine. Remote operations use the user's proxies and credentials, but never prompt.
"""

import atexit
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from stackqual.core.errors import MachineFaultError

# A hook or an alias passes these variables on, and they would point git at another repository.
_REPOSITORY_VARIABLES = frozenset(
    {
        "GIT_ALTERNATE_OBJECT_DIRECTORIES",
        "GIT_COMMON_DIR",
        "GIT_DIR",
        "GIT_GRAFT_FILE",
        "GIT_INDEX_FILE",
        "GIT_NAMESPACE",
        "GIT_OBJECT_DIRECTORY",
        "GIT_PREFIX",
        "GIT_QUARANTINE_PATH",
        "GIT_SHALLOW_FILE",
        "GIT_WORK_TREE",
    }
)
_COMMON_VARIABLES = {"LC_ALL": "C", "GIT_NO_REPLACE_OBJECTS": "1", "GIT_TERMINAL_PROMPT": "0"}
_LOCAL_VARIABLES = {
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_NO_LAZY_FETCH": "1",
    # Git reads the user's attributes and ignore files from this folder even without a config.
    "XDG_CONFIG_HOME": os.devnull,
}
_REMOTE_VARIABLES = {"GCM_INTERACTIVE": "never", "SSH_ASKPASS_REQUIRE": "never"}
_REMOTE_CONFIG = (
    f"core.hooksPath={os.devnull}",
    "http.lowSpeedLimit=1",
    "http.lowSpeedTime=120",
    "protocol.ext.allow=never",
    "protocol.version=2",  # Older versions refuse most fetches by commit id.
)
# The helper uses the shell's built-in echo, so that the token is on no command line.
_CREDENTIAL_HELPER = (
    '!f() { echo username=x-access-token; echo "password=$STACKQUAL_GIT_TOKEN"; }; f'
)

REMOTE_TIMEOUT = 1800.0
"""In seconds. The first fetch of a repository the size of LLVM takes many minutes."""

OLDEST_GIT = (2, 39)
"""The first version that has both ``merge-tree --write-tree`` and ``patch-id --verbatim``."""

_running: set[subprocess.Popen[bytes]] = set()


@dataclass(frozen=True)
class Login:
    """A token to fetch with."""

    origin: str
    """The only scheme, host and port that may receive the token."""
    token: str = field(repr=False)


@dataclass(frozen=True)
class Connection:
    """How to reach a repository, apart from the login."""

    settings: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    """The git settings of the user's clone. CI systems store their credentials there."""
    anonymous: bool = False
    """Whether to withhold every credential that this machine has."""
    indirect: bool = False
    """Whether the URL comes from a committed file. Git then allows only its safe protocols."""
    files: bool = False
    """Whether a path on this machine is allowed even if the URL is ``indirect``."""


DIRECT = Connection()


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
    """Like ``git``, but also return the exit status, which may be any of ``accept``."""
    return _run(
        git_dir, (), arguments, stdin, _local_environment(env), accept, cwd=git_dir, timeout=timeout
    )


@contextmanager
def git_streaming(
    git_dir: Path, *arguments: str, stdin: bytes, env: Mapping[str, str]
) -> Iterator[int]:
    """Like ``git``, but yield a descriptor for the output. Leaving the block stops the process."""
    with tempfile.TemporaryFile() as input_file:
        input_file.write(stdin)
        input_file.seek(0)
        streams = input_file.fileno(), subprocess.DEVNULL
        with _started(git_dir, arguments, _local_environment(env), git_dir, *streams) as process:
            assert process.stdout is not None
            yield process.stdout.fileno()


def git_remote(
    git_dir: Path,
    *arguments: str,
    stdin: bytes = b"",
    login: Login | None = None,
    connection: Connection = DIRECT,
) -> bytes:
    """Run an operation that contacts another repository, and return its standard output."""
    options, environment = _remote_environment(login, connection)
    return _run(git_dir, options, arguments, stdin, environment, (0,), timeout=REMOTE_TIMEOUT)[1]


def lines(words: Collection[str]) -> bytes:
    """Input for a command's ``--stdin``."""
    return "".join(f"{word}\n" for word in words).encode()


def nul_separated(words: Iterable[str | bytes]) -> bytes:
    """Input for a command's ``-z --stdin``."""
    return b"".join(os.fsencode(word) + b"\0" for word in words)


def borrowing_objects(git_dir: Path) -> dict[str, str]:
    """The variable that lets git read the objects of ``git_dir`` as well as its own."""
    quoted = str(git_dir / "objects").replace("\\", "\\\\").replace('"', '\\"')
    return {"GIT_ALTERNATE_OBJECT_DIRECTORIES": f'"{quoted}"'}


def only_objects_of(git_dir: Path) -> dict[str, str]:
    """The variable that makes git use the objects of ``git_dir`` in place of its own."""
    return {"GIT_OBJECT_DIRECTORY": str(git_dir / "objects")}


def readable(raw: bytes) -> str:
    """Decode git's output for JSON and the database, escaping bytes that are not UTF-8."""
    return raw.decode(errors="backslashreplace")


def without_credentials(text: str) -> str:
    """Remove the user name and password from every URL in the text."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def checked_git_version(folder: Path) -> str:
    """Return the version of git, or raise ``GitError`` if it is too old."""
    found = re.search(r"(\d+)\.(\d+)", git(folder, "version").decode())
    if found and (int(found[1]), int(found[2])) < OLDEST_GIT:
        needed = ".".join(map(str, OLDEST_GIT))
        raise GitError(f"stackqual needs git {needed} or later, and this is git {found[0]}.")
    return found[0] if found else "unknown"


def _local_environment(extra: Mapping[str, str] | None) -> dict[str, str]:
    """The variables for a local operation, which hide the user's configuration from git."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name == "GIT_EXEC_PATH"
    }
    return {**inherited, **_COMMON_VARIABLES, **_LOCAL_VARIABLES, **(extra or {})}


def _remote_environment(
    login: Login | None, connection: Connection
) -> tuple[list[str], dict[str, str]]:
    """Git's options and variables for a remote operation.

    Git uses the user's own credentials unless there is a ``login`` or the connection is anonymous.
    """
    inherited = {
        name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES
    }
    environment = inherited | _COMMON_VARIABLES | _REMOTE_VARIABLES
    config = list(_REMOTE_CONFIG)
    if connection.anonymous:
        # Curl reads .netrc from HOME, and git's configuration can add headers or rewrite the URL.
        tls = {name: value for name, value in inherited.items() if name.startswith("GIT_SSL_CA")}
        environment = _local_environment(
            {**tls, **_REMOTE_VARIABLES, "HOME": os.devnull, "GIT_ASKPASS": ""}
        )
        environment.pop("NETRC", None)
    if connection.indirect:
        environment["GIT_PROTOCOL_FROM_USER"] = "0"
    if connection.files:
        config.append("protocol.file.allow=always")
    # The settings go in variables: they may contain a token, and anyone can read a command line.
    count = environment.get("GIT_CONFIG_COUNT", "")
    for index, (key, value) in enumerate(connection.settings, int(count) if count.isdigit() else 0):
        environment |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        environment["GIT_CONFIG_COUNT"] = str(index + 1)
    if login:
        # Unlike a header, a credential helper does not follow a redirect to another host. The empty
        # helper clears the user's own helpers, which would store the token.
        config += "credential.helper=", f"credential.{login.origin}.helper={_CREDENTIAL_HELPER}"
        environment |= {"STACKQUAL_GIT_TOKEN": login.token, "GIT_ASKPASS": ""}
    return [word for setting in config for word in ("-c", setting)], environment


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
        # In a separate session, ssh has no terminal to prompt on, and is stopped together with git.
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
        cause = _failure_cause(stderr) or f"exit status {process.returncode}"
        raise GitError(f"git {name} failed: {cause}", stderr)
    return process.returncode, output


def _failure_cause(stderr: str) -> str:
    """Git's last error line, ignoring the general advice that follows every failed connection."""
    specific = (
        stderr.partition("fatal: Could not read from remote repository.")[0].strip() or stderr
    )
    messages = [line.strip() for line in specific.splitlines() if line.strip()]
    complaints = [line for line in messages if line.startswith(("fatal: ", "error: "))]
    return (complaints or messages or [""])[-1].removeprefix("fatal: ").removeprefix("error: ")


def _stop(process: subprocess.Popen[bytes]) -> None:
    # SIGTERM comes first, so that git can remove its lock files.
    for stop in (signal.SIGTERM, signal.SIGKILL):
        if process.poll() is None:
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, stop)
                process.wait(2)


@atexit.register
def _stop_all() -> None:
    """Stop git at exit. Ctrl-C reaches neither git's session nor a thread that waits for it."""
    for process in list(_running):
        _stop(process)
