"""What ``corpus`` and ``rewriter`` share: looking at the instructions in each output."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import Self

from pydantic import field_validator, model_validator

from stackqual.domain.commands import Command, placeholders
from stackqual.domain.errors import MachineFaultError
from stackqual.domain.fields import Run, applies, check_cells
from stackqual.domain.jobs import GateRecipe, Task
from stackqual.domain.observations import Observation
from stackqual.domain.reports import Outcome
from stackqual.domain.trial import Result, Trial
from stackqual.gates import disassembly
from stackqual.gates.bench import Bench, Keep
from stackqual.gates.checks.code import is_binary, is_elf
from stackqual.gates.checks.code_text import text_code
from stackqual.gates.checks.rules import Rule
from stackqual.gates.files import same_bytes
from stackqual.gates.items import ItemGate
from stackqual.gates.kind import Held
from stackqual.gates.reading import Reading
from stackqual.gates.rule_coverage import add_coverage

SILENT_ON = {"numbers": "That the outputs compute the right numbers"}

_SHOWN = "shown"
"""Names a held output that is disassembled only to be shown."""


class InspectingGate(ItemGate):
    disassembler: Run | None = None
    """Lists the instructions of the files after its last word. For ELF, `llvm-objdump -d`."""
    rules: tuple[Rule, ...] = ()
    """Rules over the instructions of each output."""

    @field_validator("disassembler")
    @classmethod
    def _is_not_the_pulls(cls, command: Command | None) -> Command | None:
        if command is None:
            return None
        program = (command.split() if isinstance(command, str) else command)[0]
        if "tree" in placeholders(command) or re.match(r"[\w.-]+/", program):
            raise ValueError("would let a pull judge itself; take it from {base}/... instead")
        if named := placeholders(command) & {"input", "output"}:
            raise ValueError(
                f"is handed many files after its last word; leave {{{min(named)}}} out"
            )
        return command

    @model_validator(mode="after")
    def _rules_can_apply(self) -> Self:
        if self.disassembler and not (self.rules or self.decodes):
            raise ValueError('never uses its disassembler; add rules, or the "disassembles" check')
        for rule in self.rules:
            check_cells(rule.when, self.matrix)
        for cell in self.cells() if self.rules else ():
            for label, times in Counter(rule.label for rule in self.rules_in(cell)).items():
                if times > 1:
                    raise ValueError(f"has {times} rules called {label!r}; give each its own name")
        return self

    @property
    def decodes(self) -> bool:
        """Whether undecodable words are defects."""
        return False

    @property
    def rewrites(self) -> bool:
        """Whether inputs are code of the same kind as outputs."""
        return False

    @property
    def commands(self) -> dict[str, Command]:
        if self.disassembler or self.decodes or (self.rules and self.rewrites):
            return {"run": self.run, "disassembler": self.disassembler or disassembly.DEFAULT}
        return {"run": self.run}

    def rules_in(self, cell: Mapping[str, str]) -> list[Rule]:
        return [rule for rule in self.rules if applies(rule.when, cell)]

    def assess(self, trial: Trial) -> Result:
        result = super().assess(trial)
        if (self.rules or self.decodes) and result.outcome is not Outcome.RUNNING:
            cells = [(cell, self.rules_in(cell)) for cell in self.cells()]
            add_coverage(result, trial, cells, self.selected(trial.items))
        return result

    def inspect(
        self, observation: Observation, task: Task, output: Path, bench: Bench
    ) -> Observation | Held:
        """Judge text at once, and hold other files to be disassembled together."""
        rules = self.rules_in(bench.cell)
        if not rules and not self.decodes:
            return self._unjudged(observation, output, bench)
        assert task.item is not None
        source = bench.stage(task.item)
        same = same_bytes(source, output)
        if same and self.rewrites and all(rule.scope == "generated" for rule in rules):
            return self._unjudged(observation, output, bench)
        # An error message in place of an object must not be read as assembly.
        binary = is_binary(output) or (self.rewrites and is_elf(source))
        if self.disassembler or self.decodes or (self.rewrites and binary):
            suffix = _suffix(source)
            return Held(observation, {f"input{suffix}": source, f"output{suffix}": output})
        code = (
            "the output is not text; give the gate a disassembler" if binary else text_code(output)
        )
        reading = Reading(code, source, output, rules, decodes=False, rewrites=self.rewrites)
        original = None if is_binary(source) else text_code(source)
        return reading.judge(observation, original, bench)

    def _unjudged(self, run: Observation, output: Path, bench: Bench) -> Observation | Held:
        """No check needs this output's instructions, but a reviewer wants a suspect's."""
        if not (bench.keep is Keep.RERUN and self.rewrites and run.blobs):
            return run
        readable = self.disassembler or is_elf(output)
        return Held(run, {_SHOWN + _suffix(output): output}) if readable else run

    def review(self, recipe: GateRecipe, held: Sequence[Held], bench: Bench) -> list[Observation]:
        shown = [next(iter(run.files)).startswith(_SHOWN) for run in held]
        judged = [run for run, only in zip(held, shown, strict=True) if not only]
        verdicts = iter(self._judged(recipe, judged, bench) if judged else ())
        listed = iter(self._listed(list(compress(held, shown)), bench))
        return [next(listed if only else verdicts) for only in shown]

    def _listed(self, held: Sequence[Held], bench: Bench) -> list[Observation]:
        """These runs count as they are, even on a machine that has no disassembler."""
        outputs = [output for run in held for output in run.files.values()]
        try:
            command = self.disassembler or disassembly.DEFAULT
            listings = disassembly.disassemble(command, outputs, bench)
        except MachineFaultError:
            return [run.observation for run in held]
        return [
            disassembly.with_listing(run.observation, listing, bench)
            for run, listing in zip(held, listings, strict=True)
        ]

    def _judged(self, recipe: GateRecipe, held: Sequence[Held], bench: Bench) -> list[Observation]:
        command, rules = self.commands["disassembler"], self.rules_in(recipe.cell)
        pairs = [tuple(run.files.values()) for run in held]
        listings = disassembly.disassemble(command, [output for _, output in pairs], bench)
        readings = [
            Reading(listing, source, output, rules, decodes=self.decodes, rewrites=self.rewrites)
            for listing, (source, output) in zip(listings, pairs, strict=True)
        ]
        # A compiler's source is no object, and offering it would break up the batch.
        wanted = [
            r.source for r in readings if r.needs_input and (self.rewrites or is_binary(r.source))
        ]
        originals = dict(zip(wanted, disassembly.disassemble(command, wanted, bench), strict=True))
        return [
            reading.judge(
                disassembly.with_listing(run.observation, listing, bench),
                originals.get(reading.source),
                bench,
            )
            for reading, run, listing in zip(readings, held, listings, strict=True)
        ]


def _suffix(file: Path) -> str:
    return file.suffix if re.fullmatch(r"\.\w{1,20}", file.suffix) else ""
