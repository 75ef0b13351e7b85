"""Checks that bubblewrap works, and lays out the file system of each sandbox.

Commands see their own job's folders and the machine's toolchain. They never see the secrets listed
here, even inside a folder that the operator adds to the sandbox.
"""

import os
import pwd
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qsl

from stackqual.core.errors import MachineFaultError, StackqualError
from stackqual.core.policy_fields import Limits
from stackqual.core.text import listed
from stackqual.db.blob_backends import folder_of
from stackqual.gates.runs import Launch, Mounts
from stackqual.settings import Settings
from stackqual_workers.runner_process import PYTHON_OPTIONS, SCRIPT, RunnerProcess
from stackqual_workers.sandbox.toolchain import Registries, ToolchainPaths, system_paths, within

ROOT = "/stackqual"
"""The folder in which commands see their trees, on every side and every worker."""
TREE, BASE, SCRATCH = f"{ROOT}/tree", f"{ROOT}/base", f"{ROOT}/job"
CACHE = f"{ROOT}/cache"
_RUNNER = "/run/stackqual/runner.py"
_MAX_LINKS = 40

_ISOLATION = (
    *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL", "--new-session"),
    # The runner is process 1, which no command can signal. Bubblewrap's own process 1 would keep
    # the runner's pipes open.
    *("--as-pid-1", "--hostname", "localhost", "--chdir", "/"),
    # /proc is read-only, because root can write the machine's /proc/sys without any capability.
    *("--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev"),
)
_DEVICE_INFO_PATHS = ("/sys/bus", "/sys/class", "/sys/dev", "/sys/devices", "/sys/module")
_CREATED_BY_BWRAP = (
    *("/proc", "/dev/fd", "/dev/pts", "/dev/shm", "/dev/stdin", "/dev/stdout", "/dev/stderr"),
    *("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"),
)

_SECRETS_IN_HOMES = (
    *(".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".config/gh", ".config/gcloud"),
    *(".netrc", ".git-credentials", ".npmrc", ".pypirc", ".local/share/keyrings"),
    *(".cargo/credentials", ".cargo/credentials.toml", ".m2/settings.xml"),
    *(".pgpass", ".pg_service.conf", ".postgresql", ".boto", ".s3cfg", ".config/fsspec"),
)
_SYSTEM_SECRETS = (
    *("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssh"),
    *("/etc/ssl/private", "/etc/pki/tls/private", "/usr/local/etc", "/run/secrets"),
)
_SECRET_PATH_VARIABLES = (
    *("PGPASSFILE", "PGSERVICEFILE", "PGSSLKEY", "CREDENTIALS_DIRECTORY"),
    *("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE"),
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
)
_SECRET_URL_OPTIONS = ("passfile", "sslkey", "ssl_keyfile")


@dataclass(frozen=True)
class Confinement:
    """Whether this process runs commands in a sandbox.

    This is decided once, at start-up. After that, a sandbox that fails to start is a machine fault.
    """

    unsandboxed_because: str | None
    """Why commands run without a sandbox, if they do."""

    @property
    def sandboxed(self) -> bool:
        return self.unsandboxed_because is None


def confinement(settings: Settings, forks: Sequence[str] = ()) -> Confinement:
    """Decides whether to use the sandbox, and raises if it is required but unavailable.

    ``forks`` names the pulls from forks that are about to run, which require the sandbox.
    """
    if settings.sandbox == "off":
        return Confinement("STACKQUAL_SANDBOX is off")
    if error := _settings_error(settings):  # A typing error must not turn the sandbox off.
        raise StackqualError(f"{error}.")
    problem = why_sandbox_is_unavailable(settings)
    if problem and settings.sandbox == "required":
        raise StackqualError(f"STACKQUAL_SANDBOX is required, but {problem}.")
    if problem and forks:
        raise StackqualError(
            f"The code of {listed(forks)} is from a fork and runs only in the sandbox, but "
            f"{problem}. `stackqual doctor` helps to set it up. To run that code with all your "
            "files and keys exposed to it, set STACKQUAL_SANDBOX=off."
        )
    return Confinement(problem)


def why_sandbox_is_unavailable(settings: Settings) -> str | None:
    """Runs a command in a sandbox, and returns why that failed, or None if it worked."""
    if shutil.which("bwrap") is None:
        return "bubblewrap (bwrap) is not installed"
    if error := _settings_error(settings):
        return error
    settings.home.mkdir(parents=True, exist_ok=True, mode=0o700)
    with tempfile.TemporaryDirectory(prefix="probe-", dir=settings.home) as name:
        scratch, env = Path(name, "scratch"), {"PATH": os.environ.get("PATH", os.defpath)}
        scratch.mkdir()
        layout = Layout(settings, View(), env, scratch, Path(name, "private"))
        runner, log = RunnerProcess(layout.command), scratch / "log"
        launch = Launch(["/bin/sh", "-c", ":"], SCRATCH, env, Limits(timeout=60), log, log)
        try:
            ending = runner.run(launch, Mounts({str(scratch): SCRATCH}))
        except MachineFaultError as error:
            return str(error)
        finally:
            runner.close()
    if ending.exit:
        return f"/bin/sh does not run in the sandbox: {ending.unstartable or ending.exit}"
    return None


@dataclass(frozen=True)
class View:
    """What the commands of one build or side get besides their scratch folder and the toolchain.

    ``writable`` and ``readable`` map the path that commands see to the worker's folder.
    """

    writable: Mapping[str, Path] = field(default_factory=dict)
    readable: Mapping[str, Path] = field(default_factory=dict)
    programs: frozenset[str] = frozenset()
    network: bool = False


class Layout:
    """The mounts of one sandbox.

    The toolchain keeps its paths from the machine, and the job's own folders are under ``ROOT``.
    """

    def __init__(
        self, settings: Settings, view: View, env: Mapping[str, str], scratch: Path, private: Path
    ) -> None:
        """``private`` is a new folder, for what the commands see as HOME and /tmp."""
        self._view = view
        self._job_folders = list(
            map(str, (scratch, *view.writable.values(), *view.readable.values()))
        )
        self._mounts: dict[str, tuple[str, ...]] = {}
        self._shown: list[str] = []
        self._links: dict[str, str] = {}
        self._python = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
        homes = _homes()
        self._hidden = [str(settings.home), *_secret_paths(settings, homes)]

        registries = Registries(homes, network=view.network)
        self._show([*self._paths_to_show(settings, env, homes), *registries.paths])
        for path in self._hidden:
            if within(path, self._shown):
                is_folder = os.path.isdir(path)
                self._mounts[path] = ("--tmpfs",) if is_folder else ("--ro-bind", os.devnull)
        self._make_private(private, os.environ.get("HOME", "/"))
        self._mounts |= registries.mounts(private, self._is_visible)
        self._devices = list(map(_expanded, settings.sandbox_devices))
        for path in self._devices:
            self._mounts[path] = ("--dev-bind", path)
        writable = {SCRATCH: scratch, **view.writable}
        self._mounts |= {inside: ("--bind", str(path)) for inside, path in writable.items()}
        self._mounts |= {inside: ("--ro-bind", str(path)) for inside, path in view.readable.items()}
        self._mounts[_RUNNER] = ("--ro-bind", str(SCRIPT))

    @property
    def command(self) -> list[str]:
        """The bubblewrap command line that starts a runner in this sandbox."""
        argv = [
            shutil.which("bwrap") or "bwrap",
            *_ISOLATION,
            *["--share-net"] * self._view.network,
        ]
        steps = {path: ("--symlink", to) for path, to in self._links.items()} | self._mounts
        for path in sorted(steps):  # Sorting mounts each folder before its contents.
            argv += [*steps[path], path]
        for path in ("/", *(path for path, how in steps.items() if how == ("--tmpfs",))):
            argv += ["--remount-ro", path]
        writable = ["/dev", *(path for path, how in steps.items() if how[0] == "--bind")]
        return [*argv, "--", self._python, *PYTHON_OPTIONS, _RUNNER, *writable]

    def hides(self, path: str) -> bool:
        """Whether the path, or a link on the way to it, is hidden from commands."""
        links, real = _resolved(path)
        return not (
            self._is_visible(real) and all(p in self._links or self._is_visible(p) for p in links)
        )

    def withholds(self, path: str) -> bool:
        """Whether the path exists and is hidden, but listing it in the settings would show it."""
        if not os.path.exists(path) or within(path, _CREATED_BY_BWRAP) or not self.hides(path):
            return False
        real = os.path.realpath(path)
        is_there = real == "/" or any(within(mount, [real]) for mount in self._mounts)
        return not (is_there or within(real, [*self._hidden, *self._devices]))

    def _is_visible(self, path: str) -> bool:
        shown = within(path, self._shown) and not within(path, self._hidden)
        return shown or within(path, self._job_folders)

    def _paths_to_show(
        self, settings: Settings, env: Mapping[str, str], homes: list[str]
    ) -> list[str]:
        toolchain = ToolchainPaths(env, homes)
        for program in (self._python, *sorted(self._view.programs)):
            toolchain.add_program(program)
        for folder in filter(os.path.isabs, os.environ.get("LD_LIBRARY_PATH", "").split(":")):
            toolchain.add_libraries(folder)  # The runner's Python may need these libraries.
        return [
            *system_paths(env, network=self._view.network),
            *toolchain.paths,
            *map(_expanded, settings.sandbox_paths),
            *(_DEVICE_INFO_PATHS if settings.sandbox_devices else ()),
        ]

    def _show(self, paths: Iterable[str]) -> None:
        """Mounts each path read-only, and recreates the links that lead to it.

        Only real paths are mounted, so that a hidden file cannot be reached under a second name.
        """
        links: dict[str, str] = {}
        found = set()
        for path in filter(os.path.isabs, set(paths)):
            on_the_way, real = _resolved(path)
            if os.path.exists(real) and not within(real, self._hidden):
                found.add(real)
                links |= on_the_way
        for real in sorted(found):
            if not within(real, self._shown):
                self._shown.append(real)
                self._mounts[real] = ("--ro-bind-try", real)
        covered = [*self._shown, *self._hidden]
        self._links = {path: to for path, to in links.items() if not within(path, covered)}

    def _make_private(self, private: Path, home: str) -> None:
        """Mounts empty folders at HOME, /tmp and /var/tmp.

        They are on disk, because no limit would count what a command writes to a tmpfs.
        """
        links, home = _resolved(os.path.abspath(home))
        self._links |= {path: to for path, to in links.items() if not within(path, self._shown)}
        folders = ["/tmp", "/var/tmp", *[home] * (home != "/" and os.path.isdir(home))]
        for folder in [folder for folder in folders if folder in self._shown]:
            # The operator listed this folder, but it must stay writable, so mount its entries.
            for path in (f"{folder}/{name}" for name in os.listdir(folder)):
                if os.path.islink(path):
                    self._links[path] = os.readlink(path)
                elif path not in self._hidden:
                    self._mounts.setdefault(path, ("--ro-bind-try", path))
        for number, folder in enumerate(dict.fromkeys(folders)):
            (private / str(number)).mkdir(parents=True)
            self._mounts[folder] = ("--bind", str(private / str(number)))


def _settings_error(settings: Settings) -> str | None:
    """Describes the first invalid entry of STACKQUAL_SANDBOX_PATHS or STACKQUAL_SANDBOX_DEVICES."""
    named = {"PATHS": settings.sandbox_paths, "DEVICES": settings.sandbox_devices}
    for name, paths in named.items():
        for path in paths:
            names = f"STACKQUAL_SANDBOX_{name} names {path}, which"
            if not os.path.isabs(full := os.path.expanduser(path)):
                return f"{names} is not an absolute path"
            if not os.path.exists(full):
                return f"{names} does not exist"
            real = Path(full).resolve()
            if real.is_relative_to(settings.home):
                return f"{names} lies in stackqual's home folder"
            if real == Path("/") or real.is_relative_to("/proc"):
                return f"{names} would show the machine's processes"
            if name == "DEVICES" and Path("/dev") not in real.parents:
                return f"{names} is not in /dev"
    return None


def _homes() -> list[str]:
    homes = [os.environ.get("HOME", "")]
    with suppress(KeyError):  # A container's user may have no entry.
        homes.append(pwd.getpwuid(os.getuid()).pw_dir)
    return list(dict.fromkeys(map(os.path.realpath, filter(os.path.isabs, homes))))


def _expanded(path: str) -> str:
    return os.path.normpath(os.path.expanduser(path))


def _resolved(path: str) -> tuple[dict[str, str], str]:
    """Returns the links that an absolute path passes through, and its real path ("" for a loop)."""
    links: dict[str, str] = {}
    real, left, followed = "", path.split("/")[::-1], 0
    while left and followed < _MAX_LINKS:
        if (name := left.pop()) == "..":
            real = real.rpartition("/")[0]
        elif name not in ("", "."):
            try:
                to = links[f"{real}/{name}"] = os.readlink(f"{real}/{name}")
            except OSError:
                real = f"{real}/{name}"
            else:
                real, followed = "" if to.startswith("/") else real, followed + 1
                left += to.split("/")[::-1]
    return links, "" if left else real or "/"


def _secret_paths(settings: Settings, homes: Iterable[str]) -> list[str]:
    """Returns the real paths of the secrets that exist on this machine."""
    paths = [f"{home}/{name}" for home in homes for name in _SECRETS_IN_HOMES]
    paths += [*_SYSTEM_SECRETS, *map(os.path.expanduser, _configured_secrets(settings))]
    return list(map(os.path.realpath, filter(os.path.exists, paths)))


def _configured_secrets(settings: Settings) -> Iterator[str]:
    """Yields the paths of secrets that settings or environment variables name."""
    yield str(settings.github_private_key_file or "")
    # A blob folder contains the logs of every repository.
    yield str(folder_of(settings.blob_url or "") or "")
    yield from (os.environ.get(name, "") for name in _SECRET_PATH_VARIABLES)
    for url in filter(None, (settings.database_url, settings.broker_url)):
        options = parse_qsl(url.get_secret_value().partition("?")[2])
        yield from (value for name, value in options if name in _SECRET_URL_OPTIONS)
