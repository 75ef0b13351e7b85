"""Carries out runs one by one in this process, with no broker and no lease."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from stackqual.domain.observations import Observation
from stackqual.services.context import Context
from stackqual.services.fleet.leases import trees_in_use
from stackqual.services.local_commands.experiment import Order
from stackqual.services.stacks.scout import scout, stored_field
from stackqual_workers.executors.dispatch import execute
from stackqual_workers.keeping import KeepingWorkspace
from stackqual_workers.kept_trees import KeptTrees
from stackqual_workers.machine import Machine
from stackqual_workers.presence import presence
from stackqual_workers.sandbox import confinement
from stackqual_workers.workspace import Workspace


class Solo:
    def __init__(self, context: Context, scratch: Path, forks: Sequence[str]) -> None:
        self._trees: set[str] = set()
        self._kept: KeptTrees | None = None
        self._machine = Machine(
            context.settings,
            confinement(context.settings, forks),
            scratch,
            context.blobs,
            context.mirror,
            lambda: trees_in_use(context) | self._trees,
            partial(scout, partial(stored_field, context), context.blobs),
        )

    def carry_out(self, order: Order, keep: Path | None = None) -> Observation:
        """``keep`` takes the run's files. The trees that it used are kept beside it."""
        self._trees.update(order.trees)  # A search comes back to some, to confirm.
        seen: list[Observation] = []
        with self._workspace(order, keep) as workspace, ThreadPoolExecutor(1) as pool:
            todo = [(order.task, order.attempt)]
            try:
                # On a thread, so that this one is free to end the command at Ctrl-C.
                pool.submit(
                    execute, order.recipe, todo, workspace, lambda _t, _a, run: seen.append(run)
                ).result()
            finally:
                workspace.cancel()
        return seen[0]

    def _workspace(self, order: Order, keep: Path | None) -> Workspace:
        if keep is None:
            return Workspace(self._machine)
        self._kept = self._kept or KeptTrees(keep.parent / "trees", self._machine.settings.home)
        return KeepingWorkspace(self._machine, keep, self._kept, order.sides)


@contextmanager
def solo(context: Context, forks: Sequence[str] = ()) -> Iterator[Solo]:
    with presence(context) as scratch:
        yield Solo(context, scratch, forks)
