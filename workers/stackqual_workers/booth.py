"""A runner with the scratch folder that its commands, and no others, can write."""

from collections.abc import Mapping
from pathlib import Path

from stackqual.domain.builds import Build
from stackqual.domain.commands import Command, programs
from stackqual.domain.fields import Limits
from stackqual.domain.gate import Gate
from stackqual.gates.links import is_folder
from stackqual.gates.mounts import Mounts
from stackqual_workers import folders
from stackqual_workers.caches import tools
from stackqual_workers.caches.cache_folder import cache_of
from stackqual_workers.machine import Machine
from stackqual_workers.runner_process import RunnerProcess
from stackqual_workers.sandbox.layout import CACHE, ROOT, SCRATCH, TREE, Layout, View
from stackqual_workers.station import Station

RUNNING = "run"
"""The name that a station has in a sandbox while a command runs in it."""


class Booth:
    """One thread uses it, for one build, one fingerprint or one side of a gate."""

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
            # The home folder may lie in a repository, which is none of the commands' business.
            "GIT_CEILING_DIRECTORIES": ROOT if sandboxed else str(machine.settings.home),
        }
        if not sandboxed and isinstance(limits, Build):
            self.env |= tools.own_server(self.env["PATH"])
        self._private = folder.with_name(f"{folder.name}.private")
        self.layout = None
        self.seen = {name: tree_at if name == "tree" else f"{ROOT}/{name}" for name in trees}
        """Where a sandbox shows each of the trees."""
        self.caches = {
            name: cache for name, at in trees.items() if (cache := cache_of(at, machine.settings))
        }
        """The caches of each tree's build."""
        self.own_env = dict(limits.env)
        """The variables that outrank all others."""
        if cache := self.caches.get("tree"):
            seen = self._cache_seen("tree") if sandboxed else str(cache)
            self.env |= tools.folder_variables(cache, seen)
            path = (machine.env | limits.env)["PATH"]
            self.own_env["PATH"] = tools.path_with_scripts(cache, seen, path)
        if sandboxed:
            writable = {tree_at: trees["tree"]} if trees else {}
            for one in cache.glob("[!.]*") if cache else ():
                writable[f"{self._cache_seen('tree')}/{one.name}"] = one
            readable = {self.seen[name]: at for name, at in trees.items() if name != "tree"}
            readable |= {self._cache_seen(name): at for name, at in self.caches.items()}
            if trees and is_folder(repository := trees["tree"] / ".git"):
                readable[f"{tree_at}/.git"] = repository
            view = View(
                writable=writable,
                readable=readable,
                programs=frozenset(name for c in _commands(limits) for name in programs(c)),
                network=limits.network,
            )
            env = machine.env | limits.env
            self.layout = Layout(machine.settings, view, env, folder, self._private)
        self.runner = RunnerProcess(self.layout.command if self.layout else None)
        self.idle: list[Station] = []
        self._made = 0

    def station(self) -> Station:
        while self.idle:
            # The commands that ran meanwhile could reach it.
            if is_folder((station := self.idle.pop()).folder):
                return station
        self._made += 1
        (folder := self.folder / f"run-{self._made:06}").mkdir()
        return Station(folder)

    def mounts(self, station: Station) -> Mounts:
        if self.layout is None:
            return Mounts()
        folders = {str(station.folder): f"{SCRATCH}/{RUNNING}"}
        for name, path in self.trees.items():
            folders.setdefault(str(path), self.seen[name])
        for name, path in self.caches.items():
            folders.setdefault(str(path), self._cache_seen(name))
        return Mounts(folders, (f"{SCRATCH}/{station.folder.name}", f"{SCRATCH}/{RUNNING}"))

    def _cache_seen(self, name: str) -> str:
        """The target's programs must not load anything from the cache of the side under test."""
        return CACHE if self.seen[name] == TREE else f"{self.seen[name]}-cache"

    def remove(self) -> None:
        self.runner.close()
        folders.remove(self.folder)
        folders.remove(self._private)


def _commands(limits: Limits) -> list[Command]:
    if isinstance(limits, Gate):
        return list(limits.commands.values())
    return [limits.run] if isinstance(limits, Build) else []
