"""Runs a gate's ``reference`` command on the target, for the kinds that compare with its output."""

from collections.abc import Sequence

from stackqual.core.commands import Command, placeholders
from stackqual.core.corpora import Item
from stackqual.core.gate_context import GateContext
from stackqual.core.jobs import CONFIRMED, Task
from stackqual.core.records import digest
from stackqual.gates.items import CellTasks


def check_reference(command: Command) -> None:
    if "tree" in placeholders(command):
        raise ValueError("has {tree} in reference, so a pull would judge itself; use {base}")


def tasks_with_reference(
    context: GateContext, cell: dict[str, str], items: Sequence[Item]
) -> CellTasks | None:
    """Run the reference first, and then make each item's task.

    A task's key includes the reference's output, so a different output causes a new run.
    """
    assert context.base is not None
    recipe = context.recipe(context.base, cell, role="reference")
    needed = {item.key: Task(item.key, item) for item in items}
    first = context.ledger.gather(recipe, needed.values())
    if first.pending:
        return None
    failed = [needed[key] for key, runs in first.runs.items() if not runs[0].ok]
    second = context.ledger.gather(recipe, failed, CONFIRMED)
    if second.pending:
        return None
    tasks = CellTasks({})
    for key, runs in (first.runs | second.runs).items():
        if (run := runs[-1]).ok:
            tasks.ready[key] = Task(digest(key, run.blobs), needed[key].item, run.blobs)
        else:
            tasks.unready[key] = run
    return tasks
