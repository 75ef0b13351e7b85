"""The base class of the ``corpus`` and ``rewriter`` kinds, which check instructions in outputs.

Starting a disassembler is slow, so ``inspect`` defers each run, and ``review`` disassembles many
outputs with one command.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

from pydantic import field_validator, model_validator

from stackqual.core.commands import Command, placeholders
from stackqual.core.gate_context import GateContext, GateResult, outcome_of
from stackqual.core.jobs import GateRecipe, Task
from stackqual.core.observations import Observation, Status
from stackqual.core.policy_fields import Run, applies, check_cells
from stackqual.core.reasons import Code
from stackqual.core.reports import Outcome
from stackqual.core.text import cell_name, counted, listed
from stackqual.gates.disassembler import DEFAULT_DISASSEMBLER, disassemble
from stackqual.gates.files import same_bytes
from stackqual.gates.formats.assembly import (
    CodeRegion,
    ObjdumpListing,
    is_binary,
    is_elf,
    line_blocks,
    text_code,
)
from stackqual.gates.instruction_rules import CodeFinding, Inspection, Rule, new_undecodable_words
from stackqual.gates.items import ItemGate
from stackqual.gates.kind import DeferredRun
from stackqual.gates.task import TaskContext

DOES_NOT_SHOW = {"numbers": "That the outputs compute the right numbers"}
_UNREAD = "unread"
"""The defect of an output whose instructions could not be read."""

_LISTING_LIMIT = 8 << 20


class InspectingGate(ItemGate):
    """An item gate that can check the instructions in each output."""

    disassembler: Run | None = None
    """The command that lists the instructions of an output, for checks and for diffs. The file
    names are appended to it. For ELF files, the default is `llvm-objdump -d`.
    """
    rules: tuple[Rule, ...] = ()
    """Rules that the instructions of each output must follow."""

    @field_validator("disassembler")
    @classmethod
    def _check_disassembler(cls, command: Command | None) -> Command | None:
        if command is None:
            return None
        program = (command.split() if isinstance(command, str) else command)[0]
        if "tree" in placeholders(command) or re.match(r"[\w.-]+/", program):
            raise ValueError("would let a pull judge itself; take it from {base}/... instead")
        if named := placeholders(command) & {"input", "output"}:
            raise ValueError(f"gets the file names appended to it; leave {{{min(named)}}} out")
        return command

    @model_validator(mode="after")
    def _rules_can_apply(self) -> Self:
        for rule in self.rules:
            check_cells(rule.when, self.matrix)
        for cell in self.cells() if self.rules else ():
            for label, times in Counter(rule.label for rule in self.rules_in(cell)).items():
                if times > 1:
                    raise ValueError(f"has {times} rules called {label!r}; give each its own name")
        return self

    @property
    def decodes(self) -> bool:
        """Whether a word that the disassembler cannot decode is a defect."""
        return False

    @property
    def rewrites(self) -> bool:
        """Whether the inputs are the same kind of code as the outputs."""
        return False

    @property
    def commands(self) -> dict[str, Command]:
        if self.disassembler or self.decodes or (self.rules and self.rewrites):
            return {"run": self.run, "disassembler": self.disassembler or DEFAULT_DISASSEMBLER}
        return {"run": self.run}

    def rules_in(self, cell: Mapping[str, str]) -> list[Rule]:
        return [rule for rule in self.rules if applies(rule.when, cell)]

    def assess(self, context: GateContext) -> GateResult:
        result = super().assess(context)
        if (self.rules or self.decodes) and result.outcome is not Outcome.RUNNING:
            cells = [(cell, self.rules_in(cell)) for cell in self.cells()]
            _add_rule_coverage(result, context, cells, partial(self._paths_by_task, context))
        return result

    def _paths_by_task(self, context: GateContext, cell: dict[str, str]) -> dict[str, str]:
        # The ledger is copied, so that the runs of a reference are not counted a second time.
        uncounted = replace(context, ledger=replace(context.ledger))
        tasks = self.tasks(uncounted, cell, self.selected(context.items))
        ready = tasks.ready.values() if tasks else ()
        return {task.key: task.item.path for task in ready if task.item}

    def inspect(
        self, observation: Observation, task: Task, output: Path, context: TaskContext
    ) -> Observation | DeferredRun:
        """Check assembly text now, or defer the run so that its output is disassembled later."""
        rules = self.rules_in(context.cell)
        if not rules and not self.decodes:
            return observation
        assert task.item is not None
        source = context.stage(task.item)
        same = same_bytes(source, output)
        if same and self.rewrites and all(rule.scope == "generated" for rule in rules):
            return observation
        # An error message in place of an object must not be read as assembly.
        binary = is_binary(output) or (self.rewrites and is_elf(source))
        if self.disassembler or self.decodes or (self.rewrites and binary):
            suffix = _suffix(source)
            return DeferredRun(observation, {f"input{suffix}": source, f"output{suffix}": output})
        code = (
            "the output is not text; give the gate a disassembler" if binary else text_code(output)
        )
        reading = _OutputCode(code, source, output, rules, decodes=False, rewrites=self.rewrites)
        original = None if is_binary(source) else text_code(source)
        return reading.judge(observation, original, context)

    def review(
        self, recipe: GateRecipe, deferred: Sequence[DeferredRun], context: TaskContext
    ) -> list[Observation]:
        """Disassemble the outputs together, and then those inputs that may excuse a violation."""
        command, rules = self.commands["disassembler"], self.rules_in(recipe.cell)
        pairs = [tuple(run.files.values()) for run in deferred]
        listings = disassemble(command, [output for _, output in pairs], context)
        readings = [
            _OutputCode(
                listing, source, output, rules, decodes=self.decodes, rewrites=self.rewrites
            )
            for listing, (source, output) in zip(listings, pairs, strict=True)
        ]
        # A compiler's input is source text. The disassembler would fail on it, and the batch would
        # have to be split.
        inputs = [
            r.source for r in readings if r.needs_input and (self.rewrites or is_binary(r.source))
        ]
        originals = dict(zip(inputs, disassemble(command, inputs, context), strict=True))
        return [
            _with_listing(
                reading.judge(run.observation, originals.get(reading.source), context),
                listing,
                context,
            )
            for reading, run, listing in zip(readings, deferred, listings, strict=True)
        ]


class _OutputCode:
    """Judges a run by the instructions in its output.

    ``code`` and ``original`` are each either the code, or a string that says why it is unreadable.
    """

    def __init__(
        self,
        code: CodeRegion | str,
        source: Path,
        output: Path,
        rules: Sequence[Rule],
        *,
        decodes: bool,
        rewrites: bool,
    ) -> None:
        self.source, self._output, self._code = source, output, code
        self._rules, self._decodes, self._rewrites = rules, decodes, rewrites
        self._inspection, self._undecoded, self.needs_input = None, False, False
        if isinstance(code, CodeRegion):
            self._inspection = found = Inspection(code, rules)
            self._undecoded = decodes and any(code.undecoded())
            self.needs_input = found.needs_input or self._undecoded or (found.empty and rewrites)

    def judge(
        self, run: Observation, original: CodeRegion | str | None, context: TaskContext
    ) -> Observation:
        """Return the run, marked ``wrong`` if its code is. ``original`` is the input's code."""
        code, inspection = self._code, self._inspection
        before = original if isinstance(original, CodeRegion) else None
        if isinstance(code, str):
            return self._unreadable(run, code, context)
        assert inspection is not None
        if inspection.empty:
            why = self._missing_code(before)
            return self._unreadable(run, why, context) if why else run

        findings: dict[str, CodeFinding] = {}
        if self._undecoded and (words := new_undecodable_words(before, code)).count:
            findings["disassembles"] = words
        findings |= inspection.findings(before)
        matched = {rule.label: inspection.matched[n] for n, rule in enumerate(self._rules)}
        run = replace(run, detail={**run.detail, "matched": matched})
        if not findings:
            return run
        examples = [
            {"check": check, "count": finding.count, **example}
            for check, finding in findings.items()
            for example in finding.examples
        ]
        return self._wrong(
            replace(run, detail={**run.detail, "violations": examples}),
            [f"{check}: {finding.message}" for check, finding in findings.items()],
            {check: (finding.count,) for check, finding in findings.items()},
            context,
        )

    def _missing_code(self, before: CodeRegion | None) -> str | None:
        """Why an output without instructions is a defect, or None if it is simply data."""
        # pyelftools is slow to import.
        from stackqual.gates.formats.elf.comparison import has_code

        if has_code(self._output):
            return "the disassembler shows none of the output's code"
        if self._rewrites and (has_code(self.source) or (before and not before.is_empty())):
            return "the input has instructions and the output has none"
        is_data = has_code(self._output) is False or before is not None
        return None if self._rewrites and is_data else "the output has no instructions"

    def _unreadable(self, run: Observation, why: str, context: TaskContext) -> Observation:
        check, why = "disassembles" if self._decodes else "rules", context.readable(why)
        problems = {**run.detail.get("problems", {}), check: [why]}
        run = replace(run, detail={**run.detail, "problems": problems})
        return self._wrong(run, [f"{check}: {why}"], {_UNREAD: (1,)}, context)

    def _wrong(
        self,
        run: Observation,
        parts: list[str],
        defects: dict[str, tuple[int]],
        context: TaskContext,
    ) -> Observation:
        return replace(
            run,
            status=Status.WRONG,
            message=context.readable("; ".join(filter(None, [run.message, *parts]))),
            defects={**run.defects, **defects},
        )


def _add_rule_coverage(
    result: GateResult,
    context: GateContext,
    cells: Sequence[tuple[dict[str, str], list[Rule]]],
    paths_by_task: Callable[[dict[str, str]], dict[str, str]],
) -> None:
    """Add to the result how much code the rules saw, since a rule that saw none is no evidence."""
    outputs, matched, broken = Counter[str](), Counter[str](), Counter[str]()
    unread: dict[str, str] = {}
    cells_without_code: list[tuple[dict[str, str], str]] = []
    for cell, rules in cells:
        recipe, paths = context.recipe(context.candidate, cell), paths_by_task(cell)
        known = context.ledger.facts.evidence.observations(recipe.key)
        runs = {path: known[key][max(known[key])] for key, path in paths.items() if known.get(key)}
        read = [run for run in runs.values() if "matched" in run.detail]
        for label in (rule.label for rule in rules):
            outputs[label] += len(read)
            matched[label] += sum(run.detail["matched"][label] for run in read)
            broken[label] += sum(int(run.defects.get(f"rule {label}", (0,))[0]) for run in read)
        failed = {path: run.message for path, run in runs.items() if _UNREAD in run.defects}
        unread |= failed
        if failed and not read:
            cells_without_code.append((cell, f"{min(failed)}: {failed[min(failed)]}"))
    if outputs:
        result.detail["rules"] = [
            {
                "name": name,
                "outputs": number,
                "matched": matched[name],
                "violations_total": broken[name],
            }
            for name, number in outputs.items()
        ]
    if result.outcome is not Outcome.PASS:
        return

    step = "Check that the gate's disassembler knows this target, and what the tool writes."
    if cells_without_code:
        cell, example = cells_without_code[0]
        where = f" with {cell_name(cell)}" if cell else ""
        message = f"Gate {context.name} saw no instruction in any output{where}. {example}"
        result.reasons.append(context.reason(Code.NO_EVIDENCE, message, step))
        result.outcome = outcome_of(result.reasons)
        return
    if unread:
        message = (
            f"Gate {context.name} saw no instruction in {counted(len(unread), 'output')}, "
            f"which failed before too: {listed(unread)}."
        )
        result.notes.append(context.reason(Code.NO_EVIDENCE, message, step))
    # A `never` rule is meant to match nothing, so it is enough that it saw some code.
    unmatched_rules = {
        repr(rule.label): None
        for _, rules in cells
        for rule in rules
        if not (outputs if rule.never else matched)[rule.label]
    }
    if unmatched_rules:
        labels = listed(unmatched_rules, last="or")
        message = f"In gate {context.name}, no instruction matched the rule {labels}."
        step = "Check the pattern, or add an item for which the tool writes such an instruction."
        result.notes.append(context.reason(Code.NO_EVIDENCE, message, step))


def _suffix(file: Path) -> str:
    return file.suffix if re.fullmatch(r"\.\w{1,20}", file.suffix) else ""


def _with_listing(
    run: Observation, listing: ObjdumpListing | str, context: TaskContext
) -> Observation:
    """Store the listing with a wrong run, whose problems refer to its addresses.

    The listing's first line is left out, because it names the temporary copy.
    """
    if run.ok or not run.blobs or isinstance(listing, str):
        return run
    assert listing.end is not None
    if listing.end - listing.start > _LISTING_LIMIT:
        return run
    text = b"".join(line_blocks(listing.path, listing.start, listing.end)).partition(b"\n")[2]
    return replace(
        run, blobs={**run.blobs, "listing": context.blobs.put(text.strip(b"\n") + b"\n")}
    )
