"""The ``corpus`` kind: runs a tool on each item of a corpus.

This module runs one item, and compares its output with the reference if there is one. ``ItemGate``
compares the two sides, and ``InspectingGate`` applies the instruction rules.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Self

from pydantic import Field, model_validator

from stackqual.core.commands import Command
from stackqual.core.corpora import Item
from stackqual.core.gate_context import GateContext
from stackqual.core.jobs import GateRecipe, Task
from stackqual.core.observations import Observation, Status, packed_places
from stackqual.core.policy_fields import Run
from stackqual.core.text import counted
from stackqual.gates.files import verified_blob
from stackqual.gates.formats.assembly import is_binary
from stackqual.gates.formats.text import wrong_lines
from stackqual.gates.inspecting import DOES_NOT_SHOW, InspectingGate
from stackqual.gates.items import OTHER_OUTPUT, CellTasks
from stackqual.gates.kind import DeferredRun, KindDescription
from stackqual.gates.reference_runs import check_reference, tasks_with_reference
from stackqual.gates.task import TaskContext


class CorpusGate(InspectingGate):
    """Passes when the tool handles each item of a corpus at least as well as on the baseline."""

    about: ClassVar[KindDescription] = KindDescription(
        title="Corpus",
        pass_shows="No item has a worse result than on the baseline.",
        does_not_show=DOES_NOT_SHOW,
        changed=OTHER_OUTPUT,
    )

    reference: Run | None = Field(None, exclude_if=lambda command: command is None)
    """A command whose output is the correct text for an item. It runs in `{base}`, the built
    target. An output that differs from that text is `wrong`. If the reference fails, the item is
    `unknown`.
    """

    @model_validator(mode="after")
    def _check_reference(self) -> Self:
        if self.reference:
            check_reference(self.reference)
        return self

    @property
    def commands(self) -> dict[str, Command]:
        return super().commands | ({"reference": self.reference} if self.reference else {})

    @property
    def needs_base(self) -> bool:
        return self.reference is not None or super().needs_base

    def tasks(
        self, context: GateContext, cell: dict[str, str], items: Sequence[Item]
    ) -> CellTasks | None:
        make = tasks_with_reference if self.reference else super().tasks
        return make(context, cell, items)

    def execute(
        self, recipe: GateRecipe, task: Task, context: TaskContext
    ) -> Observation | DeferredRun:
        assert task.item is not None
        source = context.stage(task.item)
        output = context.place("output", source.name)
        command = self.commands[recipe.role]
        run = context.produce(
            command, output, self.fail_on, self.refused, empty_from_empty=True, input=source
        )
        if not run.ok:
            return run
        if recipe.role == "reference":
            return _stored_as_reference(run, output, context)
        run = context.store_output(run, output)
        if self.reference:
            run = _compared_with_reference(run, output, task.blobs["reference"], context)
        return self.inspect(run, task, output, context)


def _stored_as_reference(run: Observation, output: Path, context: TaskContext) -> Observation:
    if is_binary(output):
        return Observation(Status.FAILED, "its output is binary, and only text can be compared")
    if run.detail.get("ignore") == "all":
        return Observation(Status.FAILED, "`ignore` masks all of its output")
    text = context.compared_text(output).write(context.place("compared", output.name))
    return replace(run, blobs={"reference": context.blobs.put_file(text)})


def _compared_with_reference(
    run: Observation, output: Path, reference: str, context: TaskContext
) -> Observation:
    """Return the run, marked ``wrong`` if its output is not the text in the blob ``reference``."""
    if run.output == reference:  # Both are the SHA-256 of the text as it is compared.
        return run
    text = context.compared_text(output).write(context.place("compared", output.name))
    if (wrong := wrong_lines(verified_blob(context.blobs, reference), text)) is None:
        return run
    lines = counted(wrong.count, "line")
    message = f"the output differs from the reference in {lines}: {wrong.first}"
    context.epilogue = f"{message}\n{wrong.diff}\n"
    return replace(
        run,
        status=Status.WRONG,
        message=message,
        defects={"reference": (wrong.count,)},
        blobs={**run.blobs, "reference": reference},
        detail={
            **run.detail,
            "problems": {"reference": ["the output differs"]},
            "places": packed_places(wrong.places),
        },
    )
