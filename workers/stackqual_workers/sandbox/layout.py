"""One sandbox's file system, and the bubblewrap command that starts a runner in it."""

import os
import pwd
import shutil
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from stackqual.settings import Settings
from stackqual_workers.runner_process import PYTHON_OPTIONS, SCRIPT
from stackqual_workers.sandbox.registries import Registries
from stackqual_workers.sandbox.secrets import secrets
from stackqual_workers.sandbox.toolchain import Toolchain, system, within

_ISOLATION = (
    *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL", "--new-session"),
    # No command can signal process 1, and bubblewrap's own would hold the runner's pipes open.
    *("--as-pid-1", "--hostname", "localhost", "--chdir", "/"),
    # Root needs no capability to write to /proc/sys, which is the machine's.
    *("--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev"),
)
_FOR_DEVICES = ("/sys/bus", "/sys/class", "/sys/dev", "/sys/devices", "/sys/module")
_MADE_ANEW = (
    *("/proc", "/dev/fd", "/dev/pts", "/dev/shm", "/dev/stdin", "/dev/stdout", "/dev/stderr"),
    *("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"),
)
ROOT = "/stackqual"
"""Where commands see their trees, whichever side and whichever worker they run on."""
TREE, BASE, SCRATCH = f"{ROOT}/tree", f"{ROOT}/base", f"{ROOT}/job"
CACHE = f"{ROOT}/cache"
_RUNNER = "/run/stackqual/runner.py"
_MOST_LINKS = 40


@dataclass(frozen=True)
class View:
    """What one build's or one side's commands get, beyond their scratch and the toolchain."""

    writable: Mapping[str, Path] = field(default_factory=dict)
    readable: Mapping[str, Path] = field(default_factory=dict)
    """Each folder is listed under the path at which commands see it."""
    programs: frozenset[str] = frozenset()
    network: bool = False


class Layout:
    """The toolchain is where the machine has it, and the job's own folders are under ``ROOT``."""

    def __init__(
        self, settings: Settings, view: View, env: Mapping[str, str], scratch: Path, private: Path
    ) -> None:
        """``private`` is a new folder, to hold what the commands know as HOME and /tmp."""
        self._view = view
        self._own = list(map(str, (scratch, *view.writable.values(), *view.readable.values())))
        self._mounts: dict[str, tuple[str, ...]] = {}
        self._shown: list[str] = []
        self._links: dict[str, str] = {}
        self._python = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
        homes = _homes()
        self._hidden = [str(settings.home), *secrets(settings, homes)]

        registries = Registries(homes, network=view.network)
        self._show([*self._wanted(settings, env, homes), *registries.paths])
        for path in self._hidden:
            if within(path, self._shown):
                is_folder = os.path.isdir(path)
                self._mounts[path] = ("--tmpfs",) if is_folder else ("--ro-bind", os.devnull)
        self._make_private(private, os.environ.get("HOME", "/"))
        self._mounts |= registries.mounts(private, self._has)
        self._devices = list(map(_expanded, settings.sandbox_devices))
        for path in self._devices:
            self._mounts[path] = ("--dev-bind", path)
        writable = {SCRATCH: scratch, **view.writable}
        self._mounts |= {seen: ("--bind", str(path)) for seen, path in writable.items()}
        self._mounts |= {seen: ("--ro-bind", str(path)) for seen, path in view.readable.items()}
        self._mounts[_RUNNER] = ("--ro-bind", str(SCRIPT))

    @property
    def command(self) -> list[str]:
        argv = [
            shutil.which("bwrap") or "bwrap",
            *_ISOLATION,
            *["--share-net"] * self._view.network,
        ]
        steps = {path: ("--symlink", to) for path, to in self._links.items()} | self._mounts
        for path in sorted(steps):  # A folder before all that is in it.
            argv += [*steps[path], path]
        for path in ("/", *(path for path, how in steps.items() if how == ("--tmpfs",))):
            argv += ["--remount-ro", path]
        writable = ["/dev", *(path for path, how in steps.items() if how[0] == "--bind")]
        return [*argv, "--", self._python, *PYTHON_OPTIONS, _RUNNER, *writable]

    def hides(self, path: str) -> bool:
        """Whether the path, or a link on the way to it, is not there for commands."""
        links, real = _resolved(path)
        return not (self._has(real) and all(p in self._links or self._has(p) for p in links))

    def withholds(self, path: str) -> bool:
        """Whether the machine has the path, and commands would too if the operator listed it."""
        if not os.path.exists(path) or within(path, _MADE_ANEW) or not self.hides(path):
            return False
        real = os.path.realpath(path)
        is_there = real == "/" or any(within(mount, [real]) for mount in self._mounts)
        return not (is_there or within(real, [*self._hidden, *self._devices]))

    def _has(self, path: str) -> bool:
        shown = within(path, self._shown) and not within(path, self._hidden)
        return shown or within(path, self._own)

    def _wanted(self, settings: Settings, env: Mapping[str, str], homes: list[str]) -> list[str]:
        toolchain = Toolchain(env, homes)
        for program in (self._python, *sorted(self._view.programs)):
            toolchain.add_program(program)
        for folder in filter(os.path.isabs, os.environ.get("LD_LIBRARY_PATH", "").split(":")):
            toolchain.add_libraries(folder)  # The runner's Python may need them.
        return [
            *system(env, network=self._view.network),
            *toolchain.paths,
            *map(_expanded, settings.sandbox_paths),
            *(_FOR_DEVICES if settings.sandbox_devices else ()),
        ]

    def _show(self, paths: Iterable[str]) -> None:
        """At their real paths alone, so that what is hidden there has no second name."""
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
        """They are on disk, since no limit would count what a command puts in memory there."""
        links, home = _resolved(os.path.abspath(home))
        self._links |= {path: to for path, to in links.items() if not within(path, self._shown)}
        folders = ["/tmp", "/var/tmp", *[home] * (home != "/" and os.path.isdir(home))]
        for folder in [folder for folder in folders if folder in self._shown]:
            # The operator lists it, and it must stay writable: show what is in it instead.
            for path in (f"{folder}/{name}" for name in os.listdir(folder)):
                if os.path.islink(path):
                    self._links[path] = os.readlink(path)
                elif path not in self._hidden:
                    self._mounts.setdefault(path, ("--ro-bind-try", path))
        for number, folder in enumerate(dict.fromkeys(folders)):
            (private / str(number)).mkdir(parents=True)
            self._mounts[folder] = ("--bind", str(private / str(number)))


def _homes() -> list[str]:
    homes = [os.environ.get("HOME", "")]
    with suppress(KeyError):  # A container's user may have no entry.
        homes.append(pwd.getpwuid(os.getuid()).pw_dir)
    return list(dict.fromkeys(map(os.path.realpath, filter(os.path.isabs, homes))))


def _expanded(path: str) -> str:
    return os.path.normpath(os.path.expanduser(path))


def _resolved(path: str) -> tuple[dict[str, str], str]:
    """The links that an absolute path leads through, and where it ends: nowhere, in a loop."""
    links: dict[str, str] = {}
    real, left, followed = "", path.split("/")[::-1], 0
    while left and followed < _MOST_LINKS:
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
