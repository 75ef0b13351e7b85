"""Runs a gate's tasks on one side, several at a time.

An item may need other files of its corpus, such as a header that it includes. Each thread therefore
has a copy of the item's *neighbours*: the committed files near it, and those that the build added.
"""

import os
import posixpath
import stat
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from functools import partial
from itertools import accumulate
from pathlib import Path

from inotify_simple import INotify, flags

from stackqual.core.builds import Artifacts, Checkout
from stackqual.core.corpora import NEIGHBOURS, File, Item
from stackqual.core.errors import MachineFaultError, OutageError
from stackqual.core.jobs import GateRecipe, Task
from stackqual.core.records import digest
from stackqual.gates.files import copy_with_digest, is_folder
from stackqual.gates.kind import DeferredRun, GateKind
from stackqual.gates.registry import gate_from
from stackqual.gates.task import INPUT, OutputBudget, TaskContext
from stackqual.git.checkout import listing_of
from stackqual.git.trees import folder_id
from stackqual_workers import artifacts, folders
from stackqual_workers.executors.builds import tree_pool_of
from stackqual_workers.executors.environment import verify_environment
from stackqual_workers.workspace import MAX_BATCH_SIZE, Report, TaskQueue, Todo, Workspace

_MAX_FAULTS = 50
"""After this many faults in one run of a job, the machine is broken and the job stops early."""
_TIME_SLICE_SECONDS = 0.5
"""How long a thread keeps a slot. Releasing it after each item costs more than a short item."""
_REVIEW_RUNS, _REVIEW_BYTES, _REVIEW_SECONDS = 200, 32 << 20, 5
"""The runs that wait for a review are reviewed together once they reach one of these limits."""
_JOBS_IN_OUTPUT_BUDGET = 32
"""One side of a gate has at most 8 jobs in a cell, which then store a quarter of the budget."""

_WATCHED_EVENTS = (
    flags.MODIFY
    | flags.CLOSE_WRITE
    | flags.ATTRIB
    | flags.CREATE
    | flags.DELETE
    | flags.MOVED_FROM
    | flags.MOVED_TO
)
_MAX_COPIED_BYTES = 64 << 20
_LEFT_OUT = {".git", "__pycache__"}
"""Bytecode is not copied, because Python could run another version of a module from it."""


def run_gate(
    recipe: GateRecipe,
    todo: Sequence[Todo],
    workspace: Workspace,
    report: Report,
    queue: TaskQueue,
) -> None:
    """Locks the gate's trees, and runs the tasks from ``queue`` on several threads.

    A machine fault in one task does not stop the others. The first one is raised at the end.
    """
    gate, machine = gate_from(recipe.settings), workspace.machine
    verify_environment(recipe.environment, workspace)
    slots = machine.slots(digest(recipe.repo, recipe.settings), gate.jobs)
    thread_count = min(len(todo), gate.jobs or machine.settings.slots)
    faults: list[Exception] = []
    outages: list[Exception] = []

    def has_more_tasks() -> bool:
        return not outages and len(faults) < _MAX_FAULTS and bool(queue)

    def has_work(thread: _GateThread) -> bool:
        return (has_more_tasks() or bool(thread.unreviewed)) and not workspace.cancelled.is_set()

    def catching_faults(step: Callable[[], None]) -> None:
        try:
            step()
        except OutageError as error:
            outages.append(error)
        except (MachineFaultError, OSError) as error:
            faults.append(error)

    def run_next_batch(thread: _GateThread, size: int) -> int:
        """Runs up to ``size`` tasks together, and returns the size for the next batch."""
        if not (tasks := queue.take(size, thread_count)):
            return size
        began = time.monotonic()
        steps = []
        for task, attempt in tasks:
            step = partial(catching_faults, partial(thread.observe, task, attempt))
            if thread.corpus.is_needed_for(task.item):
                step()  # The thread has only one copy of the corpus, so this task runs alone.
            else:
                steps.append(step)
        workspace.scratch_runner(gate, trees).process.run_batch(steps)
        fit = int(len(tasks) * _TIME_SLICE_SECONDS / (time.monotonic() - began))
        return max(1, min(fit, 2 * size, MAX_BATCH_SIZE))

    def work(thread: _GateThread) -> None:
        size = 1
        while has_work(thread):
            with slots.acquire(partial(has_work, thread)) as acquired:
                until = time.monotonic() + _TIME_SLICE_SECONDS
                while acquired and has_work(thread) and time.monotonic() < until:
                    if thread.is_review_due or (thread.unreviewed and not has_more_tasks()):
                        catching_faults(thread.review)
                    else:
                        size = run_next_batch(thread, size)

    with ExitStack() as stack:
        report = stack.enter_context(workspace.transferring(queue.waiting, report))
        queue.on_received = workspace.prefetch
        trees = _lock_trees(recipe, workspace, stack, gate)
        # Workers that share a job also share its budget, in proportion to their tasks.
        for_each_task = machine.settings.outputs_gb * 1e9 / _JOBS_IN_OUTPUT_BUDGET / len(todo)
        budget, built = OutputBudget(lambda: for_each_task * queue.received), list[File]()
        if todo and (item := todo[0][0].item) and isinstance(recipe.tree, Checkout):
            built = _built_neighbours(item, recipe.tree, trees["tree"], workspace)
        gate_threads = [
            _GateThread(gate, recipe, trees, workspace, report, budget, built)
            for _ in range(thread_count)
        ]
        for thread in gate_threads:
            stack.enter_context(closing(thread.corpus))
        with ThreadPoolExecutor(thread_count) as pool:
            list(pool.map(work, gate_threads))
    if outages or faults:
        raise (outages or faults)[0]


class _GateThread:
    """Runs one thread's tasks.

    A gate kind may return a ``DeferredRun`` in place of a result, so that it can review many runs
    with one command. Those runs wait in ``unreviewed``.
    """

    def __init__(
        self,
        gate: GateKind,
        recipe: GateRecipe,
        trees: dict[str, Path],
        workspace: Workspace,
        report: Report,
        budget: OutputBudget,
        built: Sequence[File],
    ) -> None:
        self._gate, self._recipe, self._trees = gate, recipe, trees
        self._workspace, self._report, self._budget = workspace, report, budget
        self.unreviewed: list[tuple[Task, int, DeferredRun]] = []
        self.corpus = _CorpusCopy(workspace, built)
        self._folder = workspace.folder
        self._bytes, self._since = 0, 0.0

    @property
    def is_review_due(self) -> bool:
        return bool(self.unreviewed) and (
            len(self.unreviewed) >= _REVIEW_RUNS
            or self._bytes >= _REVIEW_BYTES
            or time.monotonic() - self._since >= _REVIEW_SECONDS
        )

    def observe(self, task: Task, attempt: int) -> None:
        item = task.item
        with (
            self._workspace.task_context(self._gate, self._trees, self._recipe) as context,
            self.corpus.lent(item, context)
            if item and self.corpus.is_needed_for(item)
            else nullcontext(),
        ):
            context.budget = self._budget
            context.raise_if_cancelled = self._workspace.raise_if_cancelled
            result = self._gate.carry_out(self._recipe, task, context)
            # A rerun always stores its log, so that a reviewer can compare the two sides.
            keep_log = task.item is None or attempt > 1
            observation = result.observation if isinstance(result, DeferredRun) else result
            observation = context.finish(observation, keep_log=keep_log)
            self._workspace.on_task_done(context)
            if isinstance(result, DeferredRun):
                deferred = DeferredRun(observation, self._set_aside(result.files))
                self.unreviewed.append((task, attempt, deferred))
            else:
                self._report(task, attempt, observation)

    def review(self) -> None:
        batch, self.unreviewed = self.unreviewed, []
        try:
            with self._workspace.task_context(self._gate, self._trees, self._recipe) as context:
                reviewed = self._gate.review(self._recipe, [run for _, _, run in batch], context)
                self._workspace.on_task_done(context)
        finally:
            folders.remove(self._folder)
        for (task, attempt, _), observation in zip(batch, reviewed, strict=True):
            self._report(task, attempt, observation)

    def _set_aside(self, files: dict[str, Path]) -> dict[str, Path]:
        """Moves a run's files from its scratch folder to one where they wait for the review."""
        if not self.unreviewed:
            self._folder = self._workspace.new_folder("held")
            self._bytes, self._since = 0, time.monotonic()
        self._bytes += sum(path.lstat().st_size for path in files.values())
        number = len(self.unreviewed)
        return {name: at.rename(self._folder / f"{number}-{name}") for name, at in files.items()}


class _CorpusCopy:
    """One thread's copy of the items' neighbours, laid out once and lent to task after task.

    A command may write anywhere in the copy, and its writes are undone before the next task.
    Copying or even scanning the corpus for each item would take quadratic time, so inotify reports
    what changed.
    """

    def __init__(self, workspace: Workspace, built: Sequence[File] = ()) -> None:
        """``built`` lists the files that this side's build left in the corpus's folder."""
        self._workspace, self._built = workspace, built
        self._hides_built = False
        """Whether a committed file hides a built one. The baseline's version of a corpus can."""
        self._watcher: INotify | None = None
        self._root = workspace.folder
        self._lists: dict[str, list[str]] = {}
        """Maps the blob of each list of neighbours in the copy to the paths that it added."""
        self._files: dict[str, File] = {}
        self._links: dict[str, str] = {}
        self._entry_counts: Counter[str] = Counter()
        """The number of entries in each folder."""
        self._watched: dict[int, str] = {}

    def close(self) -> None:
        if self._watcher:
            self._watcher.close()
            self._watcher = None
            folders.remove(self._root)

    def is_needed_for(self, item: Item | None) -> bool:
        return bool(item and (item.around or self._built))

    @contextmanager
    def lent(self, item: Item, context: TaskContext) -> Iterator[None]:
        """Moves the copy into the task's input folder for the duration of the block."""
        input_folder = context.folder / INPUT
        try:
            self._lay_out_for(item, context)
            before = self._root.lstat()
            folders.remove(input_folder)
            self._root.rename(input_folder)
            context.links = self._links
            yield
            same = is_folder(input_folder) and os.path.samestat(before, input_folder.lstat())
            if not (same and self._take_back(input_folder, context)):
                self.close()
        except BaseException:
            self.close()
            raise

    def _lay_out_for(self, item: Item, context: TaskContext) -> None:
        """Adds and removes files until the copy has exactly this item's neighbours."""
        if self._hides_built and self._lists.keys() != set(item.around):
            self.close()
        if is_new := self._watcher is None:
            self._start_copy(item.folder, context)
        for blob in self._lists.keys() - item.around:
            for path in self._lists.pop(blob):
                self._remove(path)
        for blob in (blob for blob in item.around if blob not in self._lists):
            files = NEIGHBOURS.validate_json(context.blobs.path(blob).read_bytes())
            context.blobs.expect([file.sha256 for file in files if not file.source])
            self._lists[blob] = [posixpath.join(item.folder, file.path) for file in files]
            if self._built and not is_new and any(map(self._is_occupied, self._lists[blob])):
                self.close()
                return self._lay_out_for(item, context)
            for path, file in zip(self._lists[blob], files, strict=True):
                self._add(path, file.link or file, context)
        if is_new:
            free = [file for file in self._built if not self._is_occupied(file.path)]
            self._hides_built = len(free) < len(self._built)
            for file in free:
                self._add(
                    file.path, context.mounts.inside(file.link) if file.link else file, context
                )
        self._read_changes()
        return None

    def _is_occupied(self, path: str) -> bool:
        """Whether the path is already in the copy, or a file or link is in place of its folder."""
        steps = accumulate(path.split("/"), posixpath.join)
        return bool(self._entry_counts[path]) or any(
            p in self._files or p in self._links for p in steps
        )

    def _add(self, path: str, file_or_target: File | str, context: TaskContext) -> None:
        """Adds a file, or a link if it is given the link's target."""
        self._count_entry(posixpath.dirname(path))
        if isinstance(file_or_target, File):
            self._files[path] = file_or_target
        else:
            self._links[path] = file_or_target
        self._write(path, context)

    def _start_copy(self, corpus: str, context: TaskContext) -> None:
        """Creates an empty copy.

        The folders above the corpus get links into the side's tree, so that `../x` still works.
        """
        self._lists, self._files, self._links, self._entry_counts = {}, {}, {}, Counter()
        with _explaining_inotify_limits():
            self._watcher = INotify()
        self._root = self._workspace.new_folder("corpus")
        self._watched = {}
        self._watch("")
        self._count_entry(corpus)
        tree, names = context.trees["tree"], corpus.split("/") if corpus else []
        for depth, name in enumerate(names):
            above = "/".join(names[:depth])
            if not is_folder(folder := posixpath.join(tree, above).rstrip("/")):
                break
            for other in set(os.listdir(folder)) - {name}:
                path = posixpath.join(above, other)
                self._add(path, context.mounts.inside(f"{tree}/{path}"), context)

    def _count_entry(self, folder: str) -> None:
        """Counts one more entry in a folder, creating and watching the folder if it is new."""
        if folder and not self._entry_counts[folder]:
            self._count_entry(posixpath.dirname(folder))
            (self._root / folder).mkdir()
            self._watch(folder)
        self._entry_counts[folder] += 1

    def _remove(self, path: str) -> None:
        self._files.pop(path, None)
        self._links.pop(path, None)
        (self._root / path).unlink()
        while path := posixpath.dirname(path):
            self._entry_counts[path] -= 1
            if self._entry_counts[path]:
                break
            (self._root / path).rmdir()

    def _write(self, path: str, context: TaskContext) -> None:
        if path in self._links:
            (self._root / path).symlink_to(self._links[path])
        elif path in self._files:
            context.copy(self._files[path], self._root / path, like=path)

    def _take_back(self, input_folder: Path, context: TaskContext) -> bool:
        """Moves the copy back and restores the files that the task changed.

        It returns False if a folder changed, since a new copy is then simpler than a repair.
        """
        changed = self._read_changes()
        if changed is None or any(not path or self._entry_counts[path] for path in changed):
            return False
        input_folder.rename(self._root)
        for path in changed:
            if is_folder(self._root / path):
                folders.remove(self._root / path)
            with suppress(FileNotFoundError):
                (self._root / path).unlink()
            self._write(path, context)
        return True

    def _watch(self, folder: str) -> None:
        assert self._watcher is not None
        with _explaining_inotify_limits():
            self._watched[self._watcher.add_watch(self._root / folder, _WATCHED_EVENTS)] = folder

    def _read_changes(self) -> set[str] | None:
        """Returns the paths that changed since the last call, or None if inotify overflowed."""
        assert self._watcher is not None
        changed, overflowed = set(), False
        while events := self._watcher.read(timeout=0):
            for event in events:
                if event.mask & flags.Q_OVERFLOW:
                    overflowed = True
                else:
                    changed.add(posixpath.join(self._watched[event.wd], event.name).rstrip("/"))
        return None if overflowed else changed


def _lock_trees(
    recipe: GateRecipe, workspace: Workspace, stack: ExitStack, gate: GateKind
) -> dict[str, Path]:
    """Locks ``{tree}``, ``{base}`` and the rival side's tree, and returns their paths.

    The trees that a gate runs in are locked exclusively if the gate has no items or is sandboxed,
    because no other job may run in a tree that this job can write.
    """
    if not gate.needs_tree:
        return {}
    sides = {"tree": recipe.tree, "base": recipe.base, "rival": recipe.rival}
    sandboxed = workspace.machine.confinement.sandboxed
    if sandboxed and recipe.base and recipe.role != "reference":
        # The base is built at a path of its own. At the usual path, its programs would load the
        # libraries of the side under test.
        sides["base"] = recipe.base.for_base()
    if recipe.role == "compare":  # It runs only a disassembler, which may come from the base.
        sides["tree"] = None
    paths: dict[str, Path] = {}
    if sides["tree"] and isinstance(recipe.tree, Artifacts):
        laid_out = artifacts.laid_out(recipe.tree, workspace.folder, workspace.blobs, sandboxed)
        paths[recipe.tree.key] = stack.enter_context(laid_out)
    checkouts = {c.key: c for c in sides.values() if isinstance(c, Checkout)}
    exclusive = gate.corpus_name is None or sandboxed
    written = {c.key for c in (sides["tree"], recipe.rival) if c and exclusive}
    pool = tree_pool_of(recipe.repo, workspace)
    # Every job locks its trees in the same order, so that no two jobs deadlock.
    for index, key in enumerate(sorted(checkouts)):
        hold = pool.hold(checkouts[key], exclusive=key in written, holds_another=index > 0)
        paths[key] = stack.enter_context(hold)
    return {name: paths[side.key] for name, side in sides.items() if side}


def _built_neighbours(
    item: Item, checkout: Checkout, tree: Path, workspace: Workspace
) -> list[File]:
    """Lists what the build left in the item's corpus folder, such as a generated header.

    Call this before any item runs. Files are copied at once, because a command could later replace
    one of their folders with a link. Folders and the largest files are not copied, and their
    ``link`` is the worker's path. Each ``path`` is relative to the tree.
    """
    above = accumulate(item.folder.split("/"), posixpath.join)
    if item.source or not checkout.build or not all(is_folder(tree / path) for path in above):
        return []
    mirror = workspace.mirror_with(checkout.repo, [checkout.tree])
    folder = folder_id(mirror, checkout.tree, item.folder or ".")
    listing = listing_of(mirror, folder) if folder else {}
    committed = {posixpath.join(item.folder, os.fsdecode(path)) for path in listing}
    committed_folders = {
        above for path in committed for above in accumulate(path.split("/"), posixpath.join)
    }
    found = sorted(_uncommitted(tree, item.folder, committed, committed_folders))
    if not found:
        return []
    files, copies, total = [], workspace.new_folder("built"), 0
    for number, (size, path, mode) in enumerate(found):
        if stat.S_ISREG(mode) and (total := total + size) <= _MAX_COPIED_BYTES:
            with suppress(FileNotFoundError, PermissionError):
                sha256 = copy_with_digest(tree / path, copy := copies / str(number))
                files.append(File(path, sha256, copy.as_uri(), size, bool(mode & stat.S_IXUSR)))
        else:
            files.append(File(path, "", link=str(tree / path)))
    return files


@contextmanager
def _explaining_inotify_limits() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MachineFaultError(
            f"the corpus's folders cannot be watched ({error.strerror}); raise the worker's "
            "fs.inotify.max_user_watches and fs.inotify.max_user_instances"
        ) from error


def _uncommitted(
    tree: Path, folder: str, committed: set[str], committed_folders: set[str]
) -> Iterator[tuple[int, str, int]]:
    """Yields the size, path and mode of each entry that is not committed.

    An entry that disappears is skipped, since without a sandbox another job may remove it.
    """
    for name in set(os.listdir(tree / folder)) - _LEFT_OUT:
        if (path := posixpath.join(folder, name)) in committed:
            continue
        with suppress(FileNotFoundError, PermissionError):
            status = (tree / path).lstat()
            if path in committed_folders and stat.S_ISDIR(status.st_mode):
                yield from _uncommitted(tree, path, committed, committed_folders)
            else:
                yield status.st_size, path, status.st_mode
