"""``rewriter``: a corpus gate whose outputs must also hold up as rewritten files."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from stackqual.domain.commands import Command
from stackqual.domain.fields import OneOrMore, Run
from stackqual.domain.jobs import GateRecipe, Task
from stackqual.domain.observations import Observation, Status
from stackqual.gates.bench import Bench
from stackqual.gates.files import same_bytes
from stackqual.gates.inspecting import SILENT_ON, InspectingGate
from stackqual.gates.items import OTHER_OUTPUT
from stackqual.gates.kind import About, Held

Check = Literal["elf", "idempotent", "deterministic", "disassembles"]


class RewriterGate(InspectingGate):
    """A corpus gate whose outputs must also hold up as rewritten files."""

    about: ClassVar[About] = About(
        "Rewriting",
        "No rewritten item does worse in its checks than on the baseline.",
        silent_on=SILENT_ON,
        changed=OTHER_OUTPUT,
    )

    checks: Annotated[tuple[Check, ...], OneOrMore] = ("elf", "idempotent")
    """What each output is checked for."""
    again: Run | None = None
    """The second pass of the `idempotent` check. By default, `run`."""
    own_check: Run | None = Field(
        default=None,
        alias="validate",  # Pydantic has a method of that name.
        description="A check of your own, given `{input}` and `{output}`. Exit 0 passes.",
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

    def execute(self, recipe: GateRecipe, task: Task, bench: Bench) -> Observation | Held:
        assert task.item is not None
        source = bench.stage(task.item)
        output = bench.place("output", source.name)
        first = bench.produce(self.run, output, self.fail_on, self.refused, input=source)
        if not first.ok:
            return first
        first = bench.kept(first, output)
        # Later passes use the very same paths, which tools may write into their outputs.
        rewritten = output.rename(bench.place("rewritten", source.name))
        problems: dict[str, list[str]] = {}
        defects: dict[str, tuple[float, ...]] = {}
        if "elf" in self.checks:
            from stackqual.gates.checks.elf import elf_problems, extents  # slow to import

            problems["elf"] = elf_problems(bench.stage(task.item), rewritten)
            defects = {f"elf: {kind}": (n,) for kind, n in extents(problems["elf"]).items()}
        if "deterministic" in self.checks:
            bench.stage(task.item)
            problems["deterministic"] = self._repeat(bench, self.run, source, output, rewritten)
        if "idempotent" in self.checks:
            _copy(rewritten, bench.input_place(task.item))
            command = self.again or self.run
            problems["idempotent"] = self._repeat(bench, command, source, output, rewritten)
        if self.own_check:
            _copy(rewritten, bench.place("output", source.name))
            run = bench.run(self.own_check, input=bench.stage(task.item), output=output)
            status, message = run.status(self.fail_on, None)
            problems["validate"] = [] if status is Status.OK else [message]

        if not any(problems.values()):
            return self.inspect(first, task, rewritten, bench)
        problems = {check: list(map(bench.readable, found)) for check, found in problems.items()}
        wrong = replace(
            first,
            status=Status.WRONG,
            message="; ".join(f"{check}: {found[0]}" for check, found in problems.items() if found),
            defects={check: (len(found),) for check, found in problems.items() if found} | defects,
            blobs=first.blobs or {"output": bench.blobs.put_file(rewritten)},
            detail={"problems": {check: found[:50] for check, found in problems.items() if found}},
        )
        return self.inspect(wrong, task, rewritten, bench)

    def _repeat(
        self, bench: Bench, command: Command, source: Path, output: Path, expected: Path
    ) -> list[str]:
        bench.place("output", output.name).unlink(missing_ok=True)
        second = bench.produce(command, output, self.fail_on, self.refused, input=source)
        if not second.ok:
            return [f"the second pass ended as {second.status}: {second.message}"]
        return [] if same_bytes(output, expected) else ["the second pass gave other bytes"]


def _copy(source: Path, target: Path) -> None:
    target.unlink(missing_ok=True)
    shutil.copyfile(source, target)
