"""The ``rewriter`` kind: runs a tool that rewrites files, and checks each rewritten file."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from stackqual.core.commands import Command
from stackqual.core.jobs import GateRecipe, Task
from stackqual.core.observations import Observation, Status
from stackqual.core.policy_fields import OneOrMore, Run
from stackqual.gates.files import same_bytes
from stackqual.gates.inspecting import DOES_NOT_SHOW, InspectingGate
from stackqual.gates.items import OTHER_OUTPUT
from stackqual.gates.kind import DeferredRun, KindDescription
from stackqual.gates.task import TaskContext

Check = Literal["elf", "idempotent", "deterministic", "disassembles"]


class RewriterGate(InspectingGate):
    """A corpus gate for a tool that rewrites binaries. It also runs `checks` on each output."""

    about: ClassVar[KindDescription] = KindDescription(
        "Rewriting",
        "No rewritten item does worse in its checks than on the baseline.",
        does_not_show=DOES_NOT_SHOW,
        changed=OTHER_OUTPUT,
    )

    checks: Annotated[tuple[Check, ...], OneOrMore] = ("elf", "idempotent")
    """The checks to run on each output. `elf`: the output is as valid as the input. `idempotent`:
    rewriting the output gives the same bytes. `deterministic`: rewriting the input again gives the
    same bytes. `disassembles`: the output has no new undecodable instruction.
    """
    again: Run | None = None
    """The command for the second pass of the `idempotent` check. By default, `run`."""
    own_check: Run | None = Field(
        default=None,
        alias="validate",  # Pydantic has a method of that name.
        description="Your own check, a command that is given `{input}` and `{output}`. "
        "The output passes if it exits 0.",
    )

    @model_validator(mode="after")
    def _has_a_second_pass(self) -> Self:
        if self.again and "idempotent" not in self.checks:
            raise ValueError('never runs again; add "idempotent" to its checks, or leave again out')
        return self

    @property
    def decodes(self) -> bool:
        return "disassembles" in self.checks

    @property
    def rewrites(self) -> bool:
        return True

    @property
    def commands(self) -> dict[str, Command]:
        commands = {**super().commands, "again": self.again, "validate": self.own_check}
        return {key: command for key, command in commands.items() if command}

    def execute(
        self, recipe: GateRecipe, task: Task, context: TaskContext
    ) -> Observation | DeferredRun:
        assert task.item is not None
        source = context.stage(task.item)
        output = context.place("output", source.name)
        first = context.produce(self.run, output, self.fail_on, self.refused, input=source)
        if not first.ok:
            return first
        first = context.store_output(first, output)
        # Tools may write paths into their outputs, so later passes must use the same paths.
        rewritten = output.rename(context.place("rewritten", source.name))
        problems: dict[str, list[str]] = {}
        defects: dict[str, tuple[float, ...]] = {}
        if "elf" in self.checks:
            # pyelftools is slow to import.
            from stackqual.gates.formats.elf.comparison import count_by_kind, elf_problems

            problems["elf"] = elf_problems(context.stage(task.item), rewritten)
            defects = {f"elf: {kind}": (n,) for kind, n in count_by_kind(problems["elf"]).items()}
        if "deterministic" in self.checks:
            context.stage(task.item)
            problems["deterministic"] = self._second_pass(
                context, self.run, source, output, rewritten
            )
        if "idempotent" in self.checks:
            _copy(rewritten, context.input_place(task.item))
            command = self.again or self.run
            problems["idempotent"] = self._second_pass(context, command, source, output, rewritten)
        if self.own_check:
            _copy(rewritten, context.place("output", source.name))
            run = context.run(self.own_check, input=context.stage(task.item), output=output)
            status, message = run.status(self.fail_on, None)
            problems["validate"] = [] if status is Status.OK else [message]

        if not any(problems.values()):
            return self.inspect(first, task, rewritten, context)
        problems = {check: list(map(context.readable, found)) for check, found in problems.items()}
        wrong = replace(
            first,
            status=Status.WRONG,
            message="; ".join(f"{check}: {found[0]}" for check, found in problems.items() if found),
            defects={check: (len(found),) for check, found in problems.items() if found} | defects,
            detail={
                **first.detail,
                "problems": {check: found[:50] for check, found in problems.items() if found},
            },
        )
        return self.inspect(wrong, task, rewritten, context)

    def _second_pass(
        self, context: TaskContext, command: Command, source: Path, output: Path, expected: Path
    ) -> list[str]:
        """Run the tool again, and list the problems if it does not write the ``expected`` bytes."""
        context.place("output", output.name).unlink(missing_ok=True)
        second = context.produce(command, output, self.fail_on, self.refused, input=source)
        if not second.ok:
            return [f"the second pass ended as {second.status}: {second.message}"]
        return [] if same_bytes(output, expected) else ["the second pass gave other bytes"]


def _copy(source: Path, target: Path) -> None:
    target.unlink(missing_ok=True)
    shutil.copyfile(source, target)
