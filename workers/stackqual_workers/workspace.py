"""What one job has to work with: scratch folders, runners, blobs and work trees."""

import re
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from itertools import count
from pathlib import Path
from typing import Self

from stackqual.domain.blobs import Blobs
from stackqual.domain.builds import Build, Checkout
from stackqual.domain.fields import Limits
from stackqual.domain.gate import Gate
from stackqual.domain.jobs import GateRecipe
from stackqual.gates.bench import Bench
from stackqual.git.mirror import Mirror
from stackqual.git.sources import MirrorSources
from stackqual.store.shared_blobs import SharedBlobs
from stackqual_workers import folders
from stackqual_workers.booth import Booth
from stackqual_workers.caches.tools import opens_port
from stackqual_workers.carrier import Carrier
from stackqual_workers.feed import Report, Todo
from stackqual_workers.locks import locked
from stackqual_workers.machine import Machine
from stackqual_workers.sandbox.layout import TREE
from stackqual_workers.tail import tail

_GIT_ID = re.compile(r"[0-9a-f]{40}")


class CancelledError(Exception):
    """Nobody wants the job any more, or the worker is stopping."""


class Workspace:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.folder = Path(tempfile.mkdtemp(prefix="", dir=machine.scratch))
        self._carrier = None
        if isinstance(machine.blobs, SharedBlobs):
            self._carrier = Carrier(machine.blobs, self.folder / "blobs")
        self.blobs: Blobs = self._carrier or machine.blobs
        self.cancelled = threading.Event()
        self.watch: Callable[[Bench], None] = lambda bench: None
        """Sees each of a gate's benches before it is cleared."""
        self._booths: list[Booth] = []
        self._of_gate: dict[tuple[int, str], Booth] = {}
        self._lock = threading.Lock()
        self._benches = count()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._close_runners()
        if self._carrier:
            self._carrier.close()
        folders.remove(self.folder)

    def cancel(self) -> None:
        self.cancelled.set()
        self._close_runners()

    def pause(self) -> None:
        if self.cancelled.wait(0.02):
            raise CancelledError

    def tail(self) -> str | None:
        with self._lock:
            booths = list(self._booths)
        return tail(booths, self.machine.settings.home)

    def storing(self) -> AbstractContextManager[None]:
        """Blobs that are put meanwhile go up side by side, and are stored for good on leaving."""
        return self._carrier.in_background() if self._carrier else nullcontext()

    def expect(self, todo: Iterable[Todo]) -> None:
        """Begin to fetch what these tasks will need."""
        for task, _ in todo if self._carrier else ():
            item = [task.item.sha256] if task.item and not task.item.source else []
            self.blobs.expect([*item, *task.blobs.values()])

    @contextmanager
    def carrying(self, todo: Iterable[Todo], report: Report) -> Iterator[Report]:
        """Fetch the tasks' blobs ahead, and hold each report back until its own are stored."""
        if (carrier := self._carrier) is None:
            yield report
            return
        self.expect(todo)
        with carrier.in_background():
            yield lambda *result: carrier.once_stored(partial(report, *result))

    def new_folder(self, purpose: str) -> Path:
        folder = self.folder / f"{purpose}-{next(self._benches):03}"
        folder.mkdir()
        return folder

    def mirror_with(self, repo: str, trees: Iterable[str]) -> Mirror:
        mirror = self.machine.mirror(repo)
        mirror.obtain(trees, self.pause)
        return mirror

    def _sources(self, recipe: GateRecipe | None) -> MirrorSources:
        assert recipe is not None
        named = [recipe.tree.tree] if isinstance(recipe.tree, Checkout) else []
        named += [id for id in recipe.given.values() if _GIT_ID.fullmatch(str(id))]
        return MirrorSources(self.mirror_with(recipe.repo, named))

    @contextmanager
    def bench(
        self,
        limits: Limits,
        trees: Mapping[str, Path],
        recipe: GateRecipe | None = None,
        *,
        tree_at: str = TREE,
    ) -> Iterator[Bench]:
        if recipe is None:
            # A build or a fingerprint leaves nothing, in HOME or /tmp either, for the next.
            booth = self._new_booth(limits, trees, tree_at)
            try:
                with self._network(limits), self._bench(booth, None) as bench:
                    yield bench
            finally:
                booth.remove()
            return
        with self._network(limits), self._bench(self.booth(limits, trees), recipe) as bench:
            if "rival" not in trees:
                yield bench
                return
            swapped = {**trees, "tree": trees["rival"], "rival": trees["tree"]}
            with self._bench(self.booth(limits, swapped, "rival"), recipe) as bench.rival:
                yield bench

    def booth(self, limits: Limits, trees: Mapping[str, Path], side: str = "tree") -> Booth:
        """This thread's booth for that side of the job's gate, made at first use."""
        if self.cancelled.is_set():
            raise CancelledError
        booth = self._of_gate.get(key := (threading.get_ident(), side))
        if booth is None or booth.runner.closed:
            booth = self._of_gate[key] = self._new_booth(limits, trees)
        return booth

    @contextmanager
    def _bench(self, booth: Booth, recipe: GateRecipe | None) -> Iterator[Bench]:
        limits, station = booth.limits, booth.station()
        mounts, cell = booth.mounts(station), recipe.cell if recipe else {}
        trees = {name: str(path) for name, path in booth.trees.items()}
        if "tree" in booth.caches and "cache" not in cell:
            trees["cache"] = str(booth.caches["tree"])
        try:
            # Items run side by side, and a tool may give its temporary file a fixed name.
            has_items = isinstance(limits, Gate) and limits.corpus_name is not None
            own = {"TMPDIR": mounts.inside(station.tmp())} if has_items else {}
            yield Bench(
                runner=booth.runner,
                blobs=self.blobs,
                limits=limits,
                env={**booth.env, **own, **booth.own_env},
                folder=station.folder,
                trees=trees,
                cell=cell,
                changed=recipe.changed if recipe else (),
                sources=partial(self._sources, recipe),
                sandbox=booth.layout,
                mounts=mounts,
            )
        finally:
            # A runner that was killed may have left its command running.
            if not booth.runner.closed and station.clear():
                booth.idle.append(station)

    def _network(self, limits: Limits) -> AbstractContextManager[None]:
        """A build whose sccache listens on a port takes the machine's network alone.

        Any sandbox that reached the port could have the server run commands in that build.
        """
        if not (limits.network and self.machine.confinement.sandboxed):
            return nullcontext()
        path = (self.machine.env | limits.env)["PATH"]
        alone = isinstance(limits, Build) and opens_port(limits.caches, path)
        return locked(self.machine.scratch.parent / "network", self.pause, alone=alone)

    def _new_booth(self, limits: Limits, trees: Mapping[str, Path], tree_at: str = TREE) -> Booth:
        booth = Booth(self.machine, self.new_folder("b"), limits, trees, tree_at=tree_at)
        with self._lock:
            if self.cancelled.is_set():
                raise CancelledError
            self._booths.append(booth)
        return booth

    def _close_runners(self) -> None:
        with self._lock:
            booths = list(self._booths)
        for booth in booths:
            booth.runner.close()
