"""``numerical``: each item's numbers agree with those of the target's reference."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from stackqual.domain.commands import Command, placeholders
from stackqual.domain.corpora import Item
from stackqual.domain.fields import Run
from stackqual.domain.jobs import GateRecipe, Task
from stackqual.domain.ledger import CONFIRMED
from stackqual.domain.numbers import Difference, Dtype, Format, Tolerance, UnusableReferenceError
from stackqual.domain.observations import Observation, Status
from stackqual.domain.records import digest
from stackqual.domain.reports import GateReport
from stackqual.domain.trial import Result, Trial
from stackqual.gates.bench import Bench
from stackqual.gates.checks.number_errors import errors_of
from stackqual.gates.files import intact, regular_size
from stackqual.gates.items import OTHER_OUTPUT, ItemGate, Tasks
from stackqual.gates.kind import About

# numpy.save adds ".npy" to a name that lacks it, and numpy.savez ".npz".
_SUFFIXES = {"raw": "bin", "npy": "npy", "npz": "npz", "safetensors": "safetensors", "text": "txt"}
_NARROWER = (
    "the output has a narrower type than its reference, and a pull may not narrow it further"
)


class NumericalGate(ItemGate):
    """Passes when each item's numbers agree with a reference at least as well as before."""

    about: ClassVar[About] = About(
        "Numbers",
        "No item agrees less with its reference than on the baseline.",
        covers="numbers",
        changed=OTHER_OUTPUT,
    )

    reference: Run
    """Gives the right numbers. It runs in the built target."""
    format: Format = "raw"
    """How both commands write their numbers."""
    dtype: Dtype | None = None
    """The type of each number of the output. `raw` needs it."""
    reference_dtype: Dtype | None = Field(None, exclude_if=lambda dtype: dtype is None)
    """The type of a raw reference's numbers, if it is wider than `dtype`."""
    tolerance: Tolerance = Tolerance()
    """How far a number may be from the reference's. By default, not by one bit."""

    @model_validator(mode="after")
    def _comparable(self) -> Self:
        if self.format == "raw" and self.dtype is None:
            raise ValueError('reads raw bytes and so needs a dtype, as in dtype = "float32"')
        if self.reference_dtype and self.format != "raw":
            raise ValueError(f"needs no reference_dtype for {self.format}; leave it out")
        written = placeholders(self.reference)
        if "tree" in written:
            raise ValueError("has {tree} in reference, so a pull would judge itself; use {base}")
        if (self.tolerance.scaled is not None) != ("magnitude" in written):
            raise ValueError(
                "needs both or neither of tolerance.scaled and {magnitude} in reference"
            )
        return self

    @property
    def commands(self) -> dict[str, Command]:
        return {"run": self.run, "reference": self.reference}

    @property
    def needs_base(self) -> bool:
        return True

    def output_for(self, item: str) -> str:
        return f"numbers.{_SUFFIXES[self.format]}"

    def offered_to(self, key: str) -> tuple[str, ...]:
        return (*self.offers, "magnitude") if key == "reference" else self.offers

    @classmethod
    def cell_notes(cls, report: GateReport) -> dict[str, str]:
        errors: Any = report.detail.get("errors", {"cells": {}})
        return {
            name: f"{cell['non_finite']:,} not finite"
            if cell["non_finite"]
            else f"up to {cell['ulp']:,} ULP"
            for name, cell in errors["cells"].items()
        }

    def tasks(self, trial: Trial, cell: dict[str, str], items: Sequence[Item]) -> Tasks | None:
        """The reference runs first. A side's task is keyed on the numbers that it is held to."""
        assert trial.base is not None
        recipe = trial.recipe(trial.base, cell, role="reference")
        wanted = {item.key: Task(item.key, item) for item in items}
        first = trial.ledger.gather(recipe, wanted.values())
        if first.pending:
            return None
        failed = [wanted[key] for key, runs in first.runs.items() if not runs[0].ok]
        second = trial.ledger.gather(recipe, failed, CONFIRMED)
        if second.pending:
            return None
        tasks = Tasks({})
        for key, runs in (first.runs | second.runs).items():
            if (run := runs[-1]).ok:
                tasks.ready[key] = Task(digest(key, run.blobs), wanted[key].item, run.blobs)
            else:
                tasks.unready[key] = run
        return tasks

    def assess(self, trial: Trial) -> Result:
        result = super().assess(trial)
        result.detail |= {"tolerance": self.tolerance.describe(), **errors_of(result.items)}
        return result

    def execute(self, recipe: GateRecipe, task: Task, bench: Bench) -> Observation:
        assert task.item is not None
        source = bench.stage(task.item)
        output = bench.place("output", self.output_for(source.name))
        if recipe.role == "reference":
            return self._run_reference(bench, source, output)
        observation = bench.produce(self.run, output, self.fail_on, self.refused, input=source)
        if not observation.ok:
            return observation
        kept = {name: intact(bench.blobs, blob) for name, blob in task.blobs.items()}
        difference = self._compare(output, kept["reference"], kept.get("magnitude"))
        if difference.ok:
            message = _NARROWER if difference.narrowed else ""
            observation = replace(observation, message=message, defects=difference.defects)
            return bench.kept(observation, output)
        return replace(
            observation,
            status=Status.WRONG,
            message=difference.summary,
            defects=difference.defects,
            blobs={**task.blobs, "output": bench.blobs.put_file(output)},
            detail={"difference": difference.model_dump(mode="json")},
        )

    def _run_reference(self, bench: Bench, source: Path, output: Path) -> Observation:
        files = {}
        if self.tolerance.scaled is not None:
            files["magnitude"] = output.with_stem("magnitude")
        observation = bench.produce(
            self.reference,
            output,
            self.fail_on,
            self.refused,
            empty_from_empty=False,
            input=source,
            **files,
        )
        if not observation.ok:
            return observation
        if not all(map(regular_size, files.values())):
            return Observation(Status.FAILED, "exited 0 but wrote no {magnitude}")
        try:
            self._compare(None, output, files.get("magnitude"))
        except UnusableReferenceError as error:
            return Observation(Status.FAILED, str(error))
        files["reference"] = output
        return replace(observation, blobs={n: bench.blobs.put_file(p) for n, p in files.items()})

    def _compare(self, actual: Path | None, reference: Path, magnitude: Path | None) -> Difference:
        from stackqual.gates.checks.numbers import compare  # NumPy is slow to import

        return compare(
            actual,
            reference,
            format=self.format,
            dtype=self.dtype,
            reference_dtype=self.reference_dtype,
            tolerance=self.tolerance,
            magnitude=magnitude,
        )
