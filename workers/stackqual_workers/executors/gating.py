"""Runs a gate's tasks on one side, several at a time."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from stackqual.domain.builds import Artifacts, Checkout
from stackqual.domain.errors import MachineFaultError
from stackqual.domain.jobs import GateRecipe, Task
from stackqual.domain.observations import Observation
from stackqual.domain.records import digest
from stackqual.gates.registry import gate_from
from stackqual_workers import artifacts
from stackqual_workers.executors.building import pool_of
from stackqual_workers.executors.survey import verify
from stackqual_workers.workspace import Workspace

_MOST_FAULTS = 50
"""Past this many in one try, the machine is broken and the other items need not show it."""

Report = Callable[[Task, int, Observation], None]


def run_gate(
    recipe: GateRecipe, todo: Sequence[tuple[Task, int]], workspace: Workspace, report: Report
) -> None:
    gate, machine = gate_from(recipe.settings), workspace.machine
    verify(recipe.environment, workspace)
    slots = machine.slots(digest(recipe.repo, recipe.settings), gate.jobs)
    queue = deque(todo)
    faults: list[Exception] = []

    def observe(task: Task, attempt: int, trees: dict[str, Path]) -> None:
        with workspace.bench(gate, trees, recipe.cell, recipe.changed) as bench:
            observation = gate.execute(recipe, task, bench)
            # A reviewer compares a suspect's logs, so its rerun keeps both sides'.
            keep_log = task.item is None or attempt > 1
            report(task, attempt, bench.finish(observation, keep_log=keep_log))

    def work(trees: dict[str, Path]) -> None:
        while queue and len(faults) < _MOST_FAULTS and not workspace.cancelled.is_set():
            if slots.acquire(timeout=0.1):
                try:
                    if next_task := _take(queue):
                        observe(*next_task, trees)
                except (MachineFaultError, OSError) as error:
                    faults.append(error)
                finally:
                    slots.release()

    with ExitStack() as held:
        trees = _trees(recipe, workspace, held, alone=gate.corpus_name is None)
        threads = min(len(todo), gate.jobs or machine.settings.slots)
        with ThreadPoolExecutor(threads) as pool:
            for running in [pool.submit(work, trees) for _ in range(threads)]:
                running.result()
    if faults:
        raise faults[0]


def _take(queue: deque[tuple[Task, int]]) -> tuple[Task, int] | None:
    try:
        return queue.popleft()
    except IndexError:  # Another thread was quicker.
        return None


def _trees(
    recipe: GateRecipe, workspace: Workspace, held: ExitStack, *, alone: bool
) -> dict[str, Path]:
    """``{tree}`` and ``{base}``. A gate with no items has its tree to itself."""
    paths: dict[str, Path] = {}
    if isinstance(recipe.tree, Artifacts):
        paths[recipe.tree.key] = artifacts.lay_out(recipe.tree, workspace.folder, workspace.blobs)
    checkouts = {c.key: c for c in (recipe.tree, recipe.base) if isinstance(c, Checkout)}
    pool = pool_of(recipe.repo, workspace)
    # In one order everywhere, so that no two jobs deadlock.
    for index, key in enumerate(sorted(checkouts)):
        hold = pool.hold(checkouts[key], alone=alone and key == recipe.tree.key, holding=index > 0)
        paths[key] = held.enter_context(hold)
    sides = {"tree": recipe.tree, "base": recipe.base}
    return {name: paths[side.key] for name, side in sides.items() if side}
