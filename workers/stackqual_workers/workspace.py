"""What one job has to work with: scratch folders, runners, blobs and work trees."""

import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import Self

from stackqual.domain.fields import Limits
from stackqual.domain.gate import Gate
from stackqual.domain.jobs import GateRecipe
from stackqual.gates.bench import Bench
from stackqual.git.sources import MirrorSources
from stackqual_workers import folders
from stackqual_workers.machine import Machine
from stackqual_workers.runner_process import RunnerProcess
from stackqual_workers.station import Station


class CancelledError(Exception):
    """Nobody wants the job any more, or the worker is stopping."""


class Workspace:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.blobs = machine.blobs
        self.folder = Path(tempfile.mkdtemp(prefix="", dir=machine.scratch))
        (self.folder / "tmp").mkdir()
        self.cancelled = threading.Event()
        self.watch: Callable[[Bench], None] = lambda bench: None
        """Sees each of a gate's benches before it is cleared."""
        self._runners: dict[int, RunnerProcess] = {}
        self._idle: list[Station] = []
        self._lock = threading.Lock()
        self._benches = count()
        self._env = machine.env | {
            "TMPDIR": str(self.folder / "tmp"),
            # The home folder may lie in a repository, which is none of the commands' business.
            "GIT_CEILING_DIRECTORIES": str(machine.settings.home),
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._close_runners()
        folders.remove(self.folder)

    def cancel(self) -> None:
        self.cancelled.set()
        self._close_runners()

    def pause(self) -> None:
        if self.cancelled.wait(0.02):
            raise CancelledError

    def new_folder(self, purpose: str) -> Path:
        folder = self.folder / f"{purpose}-{next(self._benches):06}"
        folder.mkdir()
        return folder

    def _sources(self, recipe: GateRecipe | None) -> MirrorSources:
        assert recipe is not None
        return MirrorSources(self.machine.mirror(recipe.repo))

    @contextmanager
    def bench(
        self,
        limits: Limits,
        trees: Mapping[str, Path],
        recipe: GateRecipe | None = None,
    ) -> Iterator[Bench]:
        runner, station = self.runner(), self._station()
        try:
            # Items run side by side, and a tool may give its temporary file a fixed name.
            has_items = isinstance(limits, Gate) and limits.corpus_name is not None
            own = {"TMPDIR": station.tmp()} if has_items else {}
            yield Bench(
                runner=runner,
                blobs=self.blobs,
                limits=limits,
                env={**self._env, **own, **limits.env},
                folder=station.folder,
                trees={name: str(path) for name, path in trees.items()},
                cell=recipe.cell if recipe else {},
                changed=recipe.changed if recipe else (),
                sources=partial(self._sources, recipe),
            )
        finally:
            # A runner that was killed may have left its command running.
            if not runner.closed and station.clear():
                self._idle.append(station)

    def runner(self) -> RunnerProcess:
        """This thread's."""
        with self._lock:
            if self.cancelled.is_set():
                raise CancelledError
            runner = self._runners.get(thread := threading.get_ident())
            if runner is None or runner.closed:
                runner = self._runners[thread] = RunnerProcess()
            return runner

    def _station(self) -> Station:
        with self._lock:
            return self._idle.pop() if self._idle else Station(self.new_folder("run"))

    def _close_runners(self) -> None:
        with self._lock:
            runners = list(self._runners.values())
        for runner in runners:
            runner.close()
