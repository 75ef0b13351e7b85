"""Runs a gate's tasks on one side, several at a time."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, nullcontext
from functools import partial
from itertools import islice
from pathlib import Path

from stackqual.domain.builds import Artifacts, Checkout
from stackqual.domain.corpora import File
from stackqual.domain.errors import MachineFaultError, OutageError
from stackqual.domain.jobs import GateRecipe, Task
from stackqual.domain.records import digest
from stackqual.gates.bench import Keep
from stackqual.gates.kind import GateKind, Held
from stackqual.gates.registry import gate_from
from stackqual_workers import artifacts, folders
from stackqual_workers.built_neighbours import built_neighbours
from stackqual_workers.corpus_copy import CorpusCopy
from stackqual_workers.executors.building import pool_of
from stackqual_workers.executors.survey import verify
from stackqual_workers.feed import MOST_IN_WAVE, Feed, Report, Todo
from stackqual_workers.workspace import Workspace

_MOST_FAULTS = 50
"""Past this many in one try, the machine is broken and the other items need not show it."""
_TURN_SECONDS = 0.5
"""How long a thread keeps a slot. Handing it on after each item costs more than a short item."""
_BATCH_RUNS, _BATCH_BYTES, _BATCH_SECONDS = 200, 32 << 20, 5
_SAMPLED, _RERUNS_KEPT = 32, 250
"""How many of a job's first runs, and of its reruns, keep their outputs."""


def run_gate(
    recipe: GateRecipe,
    todo: Sequence[Todo],
    workspace: Workspace,
    report: Report,
    feed: Feed,
) -> None:
    gate, machine = gate_from(recipe.settings), workspace.machine
    verify(recipe.environment, workspace)
    slots = machine.slots(digest(recipe.repo, recipe.settings), gate.jobs)
    threads = min(len(todo), gate.jobs or machine.settings.slots)
    faults: list[Exception] = []
    outages: list[Exception] = []

    def more() -> bool:
        return not outages and len(faults) < _MOST_FAULTS and bool(feed)

    def busy(lane: _Lane) -> bool:
        return (more() or bool(lane.held)) and not workspace.cancelled.is_set()

    def attempt(step: Callable[[], None]) -> None:
        try:
            step()
        except OutageError as error:
            outages.append(error)
        except (MachineFaultError, OSError) as error:
            faults.append(error)

    def wave(lane: _Lane, size: int) -> int:
        """Run that many tasks together, and give the size for the next wave."""
        if not (tasks := feed.take(size, threads)):
            return size
        began = time.monotonic()
        steps = []
        for task, number in tasks:
            step = partial(attempt, partial(lane.observe, task, number))
            if lane.corpus.is_for(task.item):
                step()  # A lane has one copy of the neighbours to lend.
            else:
                steps.append(step)
        workspace.booth(gate, trees).runner.together(steps)
        fit = int(len(tasks) * _TURN_SECONDS / (time.monotonic() - began))
        return max(1, min(fit, 2 * size, MOST_IN_WAVE))

    def work(lane: _Lane) -> None:
        size = 1
        while busy(lane):
            with slots.taken(partial(busy, lane)) as taken:
                until = time.monotonic() + _TURN_SECONDS
                while taken and busy(lane) and time.monotonic() < until:
                    if lane.due or (lane.held and not more()):
                        attempt(lane.review)
                    else:
                        size = wave(lane, size)

    with ExitStack() as held:
        report = held.enter_context(workspace.carrying(feed.in_hand, report))
        feed.on_arrival = workspace.expect
        trees = _trees(recipe, workspace, held, gate)
        keep, built = _to_keep(todo), list[File]()
        if todo and (item := todo[0][0].item) and isinstance(recipe.tree, Checkout):
            built = built_neighbours(item, recipe.tree, trees["tree"], workspace)
        lanes = [_Lane(gate, recipe, trees, workspace, report, keep, built) for _ in range(threads)]
        for lane in lanes:
            held.enter_context(closing(lane.corpus))
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(work, lanes))
    if outages or faults:
        raise (outages or faults)[0]


class _Lane:
    """One thread's tasks, with those of them that wait for a review."""

    def __init__(
        self,
        gate: GateKind,
        recipe: GateRecipe,
        trees: dict[str, Path],
        workspace: Workspace,
        report: Report,
        keep: Mapping[str, Keep],
        built: Sequence[File],
    ) -> None:
        self._gate, self._recipe, self._trees = gate, recipe, trees
        self._workspace, self._report, self._keep = workspace, report, keep
        self.held: list[tuple[Task, int, Held]] = []
        self.corpus = CorpusCopy(workspace, built)
        self._folder = workspace.folder
        self._bytes, self._since = 0, 0.0

    @property
    def due(self) -> bool:
        return bool(self.held) and (
            len(self.held) >= _BATCH_RUNS
            or self._bytes >= _BATCH_BYTES
            or time.monotonic() - self._since >= _BATCH_SECONDS
        )

    def observe(self, task: Task, attempt: int) -> None:
        item = task.item
        with (
            self._workspace.bench(self._gate, self._trees, self._recipe) as bench,
            self.corpus.lent(item, bench) if item and self.corpus.is_for(item) else nullcontext(),
        ):
            bench.keep = self._keep.get(task.key, Keep.NOTHING)
            result = self._gate.execute(self._recipe, task, bench)
            # A reviewer compares a suspect's logs, so its rerun keeps both sides'.
            keep_log = task.item is None or attempt > 1
            observation = result.observation if isinstance(result, Held) else result
            observation = bench.finish(observation, keep_log=keep_log)
            self._workspace.watch(bench)
            if isinstance(result, Held):
                self.held.append((task, attempt, Held(observation, self._kept(result.files))))
            else:
                self._report(task, attempt, observation)

    def review(self) -> None:
        batch, self.held = self.held, []
        try:
            with self._workspace.bench(self._gate, self._trees, self._recipe) as bench:
                reviewed = self._gate.review(self._recipe, [held for _, _, held in batch], bench)
                self._workspace.watch(bench)
        finally:
            folders.remove(self._folder)
        for (task, attempt, _), observation in zip(batch, reviewed, strict=True):
            self._report(task, attempt, observation)

    def _kept(self, files: dict[str, Path]) -> dict[str, Path]:
        if not self.held:
            self._folder = self._workspace.new_folder("held")
            self._bytes, self._since = 0, time.monotonic()
        self._bytes += sum(path.lstat().st_size for path in files.values())
        number = len(self.held)
        return {name: at.rename(self._folder / f"{number}-{name}") for name, at in files.items()}


def _to_keep(todo: Sequence[Todo]) -> dict[str, Keep]:
    """Both sides list their tasks in one order, so they keep the outputs of the same items."""
    reruns = islice((task.key for task, attempt in todo if attempt > 1), _RERUNS_KEPT)
    sample = {task.key: Keep.SAMPLE for task, _ in todo[:_SAMPLED]}
    return sample | dict.fromkeys(reruns, Keep.RERUN)


def _trees(
    recipe: GateRecipe, workspace: Workspace, held: ExitStack, gate: GateKind
) -> dict[str, Path]:
    """``{tree}``, ``{base}`` and the rival. A gate with no items has its trees to itself.

    So has any gate in a sandbox, since no other job may run in a tree that it can write.
    """
    if not gate.needs_tree:
        return {}
    sides = {"tree": recipe.tree, "base": recipe.base, "rival": recipe.rival}
    sandboxed = workspace.machine.confinement.sandboxed
    if sandboxed and recipe.base and recipe.role == "run":
        # Built at the usual path, its programs would load the libraries of the side under test.
        sides["base"] = recipe.base.for_base()
    paths: dict[str, Path] = {}
    if isinstance(recipe.tree, Artifacts):
        laid_out = artifacts.laid_out(recipe.tree, workspace.folder, workspace.blobs, sandboxed)
        paths[recipe.tree.key] = held.enter_context(laid_out)
    checkouts = {c.key: c for c in sides.values() if isinstance(c, Checkout)}
    alone = gate.corpus_name is None or sandboxed
    written = {c.key for c in (recipe.tree, recipe.rival) if c and alone}
    pool = pool_of(recipe.repo, workspace)
    # In one order everywhere, so that no two jobs deadlock.
    for index, key in enumerate(sorted(checkouts)):
        hold = pool.hold(checkouts[key], alone=key in written, holding=index > 0)
        paths[key] = held.enter_context(hold)
    return {name: paths[side.key] for name, side in sides.items() if side}
