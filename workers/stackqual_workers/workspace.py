"""The temporary resources of one job: its queue of tasks, scratch folders, runners and blobs."""

import re
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from itertools import count
from pathlib import Path
from typing import Self

from stackqual.core.builds import Build, Checkout
from stackqual.core.jobs import GateRecipe, Task
from stackqual.core.observations import Blobs, Observation
from stackqual.core.policy import Gate
from stackqual.core.policy_fields import Limits
from stackqual.db.blob_backends import SharedBlobs
from stackqual.gates.task import TaskContext
from stackqual.git.mirror import Mirror
from stackqual.git.sources import MirrorSources
from stackqual_workers import folders
from stackqual_workers.blob_transfer import BlobTransfer
from stackqual_workers.caches.tools import opens_port
from stackqual_workers.machine import Machine, locked
from stackqual_workers.sandbox.bubblewrap import TREE
from stackqual_workers.scratch import ScratchRunner, log_tail

Todo = tuple[Task, int]
"""A task, and the number of its attempt."""
Report = Callable[[Task, int, Observation], None]
"""Receives the result of one attempt at a task."""
_Source = Callable[[int], list[Todo]]
"""Returns at most the given number of further tasks. An empty list means that none are left."""
MAX_BATCH_SIZE = 32
_BATCHES_AHEAD = 8
_GIT_ID = re.compile(r"[0-9a-f]{40}")


class CancelledError(Exception):
    """The job is no longer needed, or the worker is stopping."""


class TaskQueue:
    """A job's waiting tasks. If workers share the job, the queue refills itself from ``source``."""

    def __init__(self, tasks: Iterable[Todo], source: _Source | None = None) -> None:
        self._queue, self._source = deque(tasks), source
        self._lock = threading.Lock()
        self.received = len(self._queue)
        self.on_received: Callable[[list[Todo]], None] = lambda tasks: None

    def __bool__(self) -> bool:
        with self._lock:
            return bool(self._queue) or self.is_open

    @property
    def is_open(self) -> bool:
        """Whether the source may still have more tasks."""
        return self._source is not None

    @property
    def waiting(self) -> list[Todo]:
        return list(self._queue)

    def take(self, limit: int, threads: int) -> list[Todo]:
        """Removes and returns up to ``limit`` tasks, for one of ``threads`` threads."""
        with self._lock:
            if self._source and not self._queue:
                # Full batches mean that the items are so short that leasing them would take longer
                # than running them, so lease several batches at once.
                self._queue += self._source(
                    limit * _BATCHES_AHEAD if limit == MAX_BATCH_SIZE else limit
                )
                self.on_received(self.waiting)
                self.received += len(self._queue)
                self._source = self._source if self._queue else None
            if not self.is_open:  # Near the end, leave some tasks for the other threads.
                limit = min(limit, 1 + len(self._queue) // (2 * threads))
            return [self._queue.popleft() for _ in range(min(limit, len(self._queue)))]


class Workspace:
    """Owns a job's folder and runners, and removes them on exit. Any thread may cancel it."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.folder = Path(tempfile.mkdtemp(prefix="", dir=machine.scratch))
        self._transfer = None
        if isinstance(machine.blobs, SharedBlobs):
            self._transfer = BlobTransfer(machine.blobs, self.folder / "blobs")
        self.blobs: Blobs = self._transfer or machine.blobs
        self.cancelled = threading.Event()
        self.on_task_done: Callable[[TaskContext], None] = lambda context: None
        """Called with the context of each gate task, before its scratch folder is cleared."""
        self._scratch_runners: list[ScratchRunner] = []
        self._gate_runners: dict[tuple[int, str], ScratchRunner] = {}
        self._lock = threading.Lock()
        self._folder_numbers = count()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._close_runners()
        if self._transfer:
            self._transfer.close()
        folders.remove(self.folder)

    def cancel(self) -> None:
        """Kills the job's commands, and makes its threads raise ``CancelledError``."""
        self.cancelled.set()
        self._close_runners()

    def raise_if_cancelled(self) -> None:
        if self.cancelled.is_set():
            raise CancelledError

    def pause(self) -> None:
        """Sleeps briefly between two attempts at a lock, and raises if the job is cancelled."""
        if self.cancelled.wait(0.02):
            raise CancelledError

    def tail(self) -> str | None:
        """Returns the end of the log that the job is writing, if a command has started."""
        with self._lock:
            runners = list(self._scratch_runners)
        return log_tail(runners, self.machine.settings.home)

    def storing(self) -> AbstractContextManager[None]:
        """Uploads new blobs in parallel, and waits on exit until all of them are stored."""
        return self._transfer.in_background() if self._transfer else nullcontext()

    def prefetch(self, todo: Iterable[Todo]) -> None:
        """Starts downloading the blobs that these tasks will need."""
        for task, _ in todo if self._transfer else ():
            item = [task.item.sha256] if task.item and not task.item.source else []
            self.blobs.expect([*item, *task.blobs.values()])

    @contextmanager
    def transferring(self, todo: Iterable[Todo], report: Report) -> Iterator[Report]:
        """Prefetches the tasks' blobs, and delays each report until its own blobs are stored."""
        if (transfer := self._transfer) is None:
            yield report
            return
        self.prefetch(todo)
        with transfer.in_background():
            yield lambda *result: transfer.once_stored(partial(report, *result))

    def new_folder(self, purpose: str) -> Path:
        folder = self.folder / f"{purpose}-{next(self._folder_numbers):03}"
        folder.mkdir()
        return folder

    def mirror_with(self, repo: str, trees: Iterable[str]) -> Mirror:
        """Returns the repository's mirror, after fetching any of these trees that it lacks."""
        mirror = self.machine.mirror(repo)
        mirror.obtain(trees, self.pause)
        return mirror

    @contextmanager
    def task_context(
        self,
        limits: Limits,
        trees: Mapping[str, Path],
        recipe: GateRecipe | None = None,
        *,
        tree_at: str = TREE,
    ) -> Iterator[TaskContext]:
        """Gives the context in which one task runs its commands.

        A gate's tasks pass their ``recipe``, and reuse their thread's runner. ``tree_at`` is the
        path at which the sandbox shows the tree of a build.
        """
        if recipe is None:
            # A build or a fingerprint command gets a new runner, so that it leaves nothing behind
            # for the next one, not even in HOME or /tmp.
            runner = self._new_scratch_runner(limits, trees, tree_at)
            try:
                with self._network_lock(limits), self._context_in(runner, None) as context:
                    yield context
            finally:
                runner.remove()
            return
        with (
            self._network_lock(limits),
            self._context_in(self.scratch_runner(limits, trees), recipe) as context,
        ):
            if "rival" not in trees:
                yield context
                return
            swapped = {**trees, "tree": trees["rival"], "rival": trees["tree"]}
            rival_runner = self.scratch_runner(limits, swapped, "rival")
            with self._context_in(rival_runner, recipe) as context.rival:
                yield context

    def scratch_runner(
        self, limits: Limits, trees: Mapping[str, Path], side: str = "tree"
    ) -> ScratchRunner:
        """Returns this thread's runner for one side of the job's gate, creating it if needed."""
        self.raise_if_cancelled()
        runner = self._gate_runners.get(key := (threading.get_ident(), side))
        if runner is None or runner.process.closed:
            runner = self._gate_runners[key] = self._new_scratch_runner(limits, trees)
        return runner

    @contextmanager
    def _context_in(
        self, runner: ScratchRunner, recipe: GateRecipe | None
    ) -> Iterator[TaskContext]:
        """Gives a context on one of the runner's scratch folders, and then clears the folder."""
        limits, scratch = runner.limits, runner.take_folder()
        mounts, cell = runner.mounts(scratch), recipe.cell if recipe else {}
        trees = {name: str(path) for name, path in runner.trees.items()}
        if "tree" in runner.caches and "cache" not in cell:
            trees["cache"] = str(runner.caches["tree"])
        try:
            # Each item gets its own TMPDIR, because items run in parallel and a tool may use a
            # fixed name for its temporary file.
            has_items = isinstance(limits, Gate) and limits.corpus_name is not None
            tmpdir = {"TMPDIR": mounts.inside(scratch.tmp())} if has_items else {}
            yield TaskContext(
                runner=runner.process,
                blobs=self.blobs,
                limits=limits,
                env={**runner.env, **tmpdir, **runner.overriding_env},
                folder=scratch.folder,
                trees=trees,
                cell=cell,
                changed=recipe.changed if recipe else (),
                sources=partial(self._mirror_sources, recipe),
                sandbox=runner.layout,
                mounts=mounts,
            )
        finally:
            # A killed runner may have left its command running, so its folder is not reused.
            if not runner.process.closed and scratch.clear():
                runner.idle_folders.append(scratch)

    def _mirror_sources(self, recipe: GateRecipe | None) -> MirrorSources:
        assert recipe is not None
        named = [recipe.tree.tree] if isinstance(recipe.tree, Checkout) else []
        named += [id for id in recipe.given.values() if _GIT_ID.fullmatch(str(id))]
        return MirrorSources(self.mirror_with(recipe.repo, named))

    def _network_lock(self, limits: Limits) -> AbstractContextManager[None]:
        """Blocks other sandboxes from the network while a build's sccache listens on a port.

        Any sandbox that could reach the port could make the server run commands in that build.
        """
        if not (limits.network and self.machine.confinement.sandboxed):
            return nullcontext()
        path = (self.machine.env | limits.env)["PATH"]
        exclusive = isinstance(limits, Build) and opens_port(limits.caches, path)
        return locked(self.machine.scratch.parent / "network", self.pause, exclusive=exclusive)

    def _new_scratch_runner(
        self, limits: Limits, trees: Mapping[str, Path], tree_at: str = TREE
    ) -> ScratchRunner:
        runner = ScratchRunner(self.machine, self.new_folder("b"), limits, trees, tree_at=tree_at)
        with self._lock:
            self.raise_if_cancelled()
            self._scratch_runners.append(runner)
        return runner

    def _close_runners(self) -> None:
        with self._lock:
            runners = list(self._scratch_runners)
        for runner in runners:
            runner.process.close()
