"""A runner together with the folders, variables and sandbox that its commands get.

``log_tail`` reads the log that a command is still writing there, for the job's heartbeat.
"""

import os
import re
import shlex
import stat
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from stackqual.core.builds import Build
from stackqual.core.commands import Command, programs
from stackqual.core.policy import Gate
from stackqual.core.policy_fields import Limits
from stackqual.core.text import without_escapes
from stackqual.gates.files import is_folder, make_folder
from stackqual.gates.runs import Mounts
from stackqual_workers import folders
from stackqual_workers.caches import tools
from stackqual_workers.caches.cache_folder import cache_of
from stackqual_workers.machine import Machine
from stackqual_workers.runner_process import RunnerProcess
from stackqual_workers.sandbox.bubblewrap import CACHE, ROOT, SCRATCH, TREE, Layout, View

_REUSED_SUBFOLDERS = ("input", "output", "tmp")
RUNNING = "run"
"""The name of a scratch folder in the sandbox while a command runs in it."""
_TAIL_BYTES, TAIL_LINES, _TAIL_LINE_WIDTH = 8 << 10, 40, 400
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class ScratchFolder:
    """A folder that tasks use one after another.

    Creating and removing folders for each item would cost more than the rest of the item's run.
    Reuse is safe because no process outlives its command.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._mode = folder.stat().st_mode
        self._tmp, self._has_tmp = f"{folder}/tmp", False

    def tmp(self) -> str:
        """Returns an empty temporary folder that no other task uses."""
        if not self._has_tmp:
            make_folder(self._tmp)
            self._has_tmp = True
        return self._tmp

    def clear(self) -> bool:
        """Removes all but empty subfolders and an empty log, and returns whether that worked.

        If it did not work, the whole folder is removed.
        """
        self._has_tmp = False
        try:
            if os.lstat(self.folder).st_mode == self._mode:
                self._empty(str(self.folder), top=True)
                return True
        except (OSError, RecursionError):
            pass
        folders.remove(self.folder)
        return False

    def _empty(self, folder: str, *, top: bool) -> None:
        for name in os.listdir(folder):
            status = os.lstat(path := f"{folder}/{name}")
            if top and name in _REUSED_SUBFOLDERS and status.st_mode == self._mode:
                self._empty(path, top=False)
                self._has_tmp |= name == "tmp"
            elif stat.S_ISDIR(status.st_mode):
                os.chmod(path, 0o700)
                self._empty(path, top=False)
                os.rmdir(path)
            elif not (top and name == "0.log" and _is_empty_file(status)):
                os.unlink(path)


class ScratchRunner:
    """A runner process and its scratch folders, which only its own commands can write.

    One thread uses it, for one build, one fingerprint command or one side of a gate.
    """

    def __init__(
        self,
        machine: Machine,
        folder: Path,
        limits: Limits,
        trees: Mapping[str, Path],
        *,
        tree_at: str = TREE,
    ) -> None:
        self.limits, self.trees, self.folder = limits, trees, folder
        (folder / "tmp").mkdir()
        sandboxed = machine.confinement.sandboxed
        self.env = machine.env | {
            "TMPDIR": f"{SCRATCH if sandboxed else folder}/tmp",
            # The home folder may be inside a repository, which commands must not find.
            "GIT_CEILING_DIRECTORIES": ROOT if sandboxed else str(machine.settings.home),
        }
        if not sandboxed and isinstance(limits, Build):
            self.env |= tools.own_sccache_server(self.env["PATH"])
        self._private = folder.with_name(f"{folder.name}.private")
        self.layout = None
        self.mount_points = {
            name: tree_at if name == "tree" else f"{ROOT}/{name}" for name in trees
        }
        """The path at which the sandbox shows each tree."""
        self.caches = {
            name: cache
            for name, path in trees.items()
            if (cache := cache_of(path, machine.settings))
        }
        """The cache folder of each tree's build."""
        self.overriding_env = dict(limits.env)
        """The variables that override all others."""
        if cache := self.caches.get("tree"):
            cache_path = self._cache_mount_point("tree") if sandboxed else str(cache)
            self.env |= tools.folder_variables(cache, cache_path)
            path = (machine.env | limits.env)["PATH"]
            self.overriding_env["PATH"] = tools.path_with_scripts(cache, cache_path, path)
        if sandboxed:
            view, env = self._sandbox_view(tree_at), machine.env | limits.env
            self.layout = Layout(machine.settings, view, env, folder, self._private)
        self.process = RunnerProcess(self.layout.command if self.layout else None)
        self.idle_folders: list[ScratchFolder] = []
        self._folder_count = 0

    def take_folder(self) -> ScratchFolder:
        """Returns an empty scratch folder, reusing an idle one if possible."""
        while self.idle_folders:
            # Commands that ran since the folder was cleared could have replaced it.
            if is_folder((scratch := self.idle_folders.pop()).folder):
                return scratch
        self._folder_count += 1
        (folder := self.folder / f"run-{self._folder_count:06}").mkdir()
        return ScratchFolder(folder)

    def mounts(self, scratch: ScratchFolder) -> Mounts:
        """Maps the worker's paths to those that a command in this scratch folder sees."""
        if self.layout is None:
            return Mounts()
        folders = {str(scratch.folder): f"{SCRATCH}/{RUNNING}"}
        for name, path in self.trees.items():
            folders.setdefault(str(path), self.mount_points[name])
        for name, path in self.caches.items():
            folders.setdefault(str(path), self._cache_mount_point(name))
        return Mounts(folders, (f"{SCRATCH}/{scratch.folder.name}", f"{SCRATCH}/{RUNNING}"))

    def remove(self) -> None:
        self.process.close()
        folders.remove(self.folder)
        folders.remove(self._private)

    def _sandbox_view(self, tree_at: str) -> View:
        """Makes the commands' own tree and its tools' caches writable, and the rest read-only."""
        trees, cache = self.trees, self.caches.get("tree")
        writable = {tree_at: trees["tree"]} if "tree" in trees else {}
        for tool_cache in cache.glob("[!.]*") if cache else ():
            writable[f"{self._cache_mount_point('tree')}/{tool_cache.name}"] = tool_cache
        readable = {self.mount_points[name]: path for name, path in trees.items() if name != "tree"}
        readable |= {self._cache_mount_point(name): path for name, path in self.caches.items()}
        if "tree" in trees and is_folder(repository := trees["tree"] / ".git"):
            readable[f"{tree_at}/.git"] = repository
        names = frozenset(name for command in _commands(self.limits) for name in programs(command))
        return View(writable, readable, names, self.limits.network)

    def _cache_mount_point(self, name: str) -> str:
        """Returns the path at which the sandbox shows the cache of the named tree.

        Each side has its own path, so that the target's programs never load anything from the cache
        of the side under test.
        """
        return CACHE if self.mount_points[name] == TREE else f"{self.mount_points[name]}-cache"


def log_tail(runners: Iterable[ScratchRunner], home: Path) -> str | None:
    """Returns the command that wrote most recently and its last lines, or None if none started."""
    started = []
    for runner in runners:
        for argv, final_log in runner.process.running_commands():
            scratch, name = os.path.split(final_log)
            # In a sandbox, the scratch folder has another name while its command runs.
            log = final_log if os.path.lexists(scratch) else str(runner.folder / RUNNING / name)
            with suppress(OSError):
                status = os.lstat(log)
                started.append(((status.st_size > 0, status.st_mtime_ns), argv, log, runner))
    if not started:
        return None
    _, argv, log, runner = max(started, key=lambda command: command[0])
    folders = {"scratch": Path(log).parent, **runner.trees, "home": home}
    if runner.layout:
        folders = {"scratch": Path(SCRATCH, RUNNING)}
        folders |= {name: Path(path) for name, path in runner.mount_points.items()}
    command = _readable(f"$ {shlex.join(argv)}".replace("\n", " "), folders)
    lines = read_end(log).decode(errors="replace").rstrip().split("\n")[-TAIL_LINES:]
    return "\n".join([command, *(_readable(line, folders) for line in lines)]).rstrip()


def read_end(log: str) -> bytes:
    """Returns the last bytes of a log, or nothing if it is not an ordinary file.

    A running command can replace its log, or the log's folder, with a link or a pipe.
    """
    folder, name = os.path.split(log)
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    with suppress(OSError), ExitStack() as opened:
        opened.callback(os.close, folder_fd := os.open(folder, flags | os.O_DIRECTORY))
        opened.callback(os.close, file := os.open(name, flags, dir_fd=folder_fd))
        status = os.fstat(file)
        if stat.S_ISREG(status.st_mode) and status.st_nlink == 1:
            start = max(0, status.st_size - _TAIL_BYTES)
            end = os.pread(file, _TAIL_BYTES, start)
            return (start and end.partition(b"\n")[2]) or end
    return b""


def _is_empty_file(status: os.stat_result) -> bool:
    return (status.st_mode, status.st_size, status.st_nlink) == (stat.S_IFREG | 0o644, 0, 1)


def _commands(limits: Limits) -> list[Command]:
    if isinstance(limits, Gate):
        return list(limits.commands.values())
    return [limits.run] if isinstance(limits, Build) else []


def _readable(line: str, folders: dict[str, Path]) -> str:
    """Shortens a line, removes control characters, and replaces folders with placeholders."""
    # Keep only the last state of a progress line, as a terminal would.
    line = line.rstrip("\r").rpartition("\r")[2]
    for name, folder in folders.items():
        line = line.replace(str(folder), f"{{{name}}}")
    line = _UNPRINTABLE.sub("", without_escapes(line))
    return line if len(line) <= _TAIL_LINE_WIDTH else f"{line[:_TAIL_LINE_WIDTH]}…"
