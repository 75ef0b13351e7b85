"""The ``numerical`` kind: compares each item's numbers with those of the target's reference."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from heapq import nlargest
from math import inf
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from stackqual.core.commands import Command, placeholders
from stackqual.core.corpora import Item
from stackqual.core.gate_context import GateContext, GateResult
from stackqual.core.jobs import GateRecipe, Task
from stackqual.core.observations import Observation, Status
from stackqual.core.policy_fields import Run
from stackqual.core.reports import GateReport, ItemReport
from stackqual.core.text import cell_name
from stackqual.gates.files import regular_size, verified_blob
from stackqual.gates.formats.numbers.tolerance import (
    Difference,
    Dtype,
    Format,
    Layout,
    Tolerance,
    UnusableReferenceError,
)
from stackqual.gates.items import OTHER_OUTPUT, CellTasks, ItemGate
from stackqual.gates.kind import KindDescription
from stackqual.gates.reference_runs import check_reference, tasks_with_reference
from stackqual.gates.task import TaskContext

# numpy.save adds ".npy" to a name that lacks it, and numpy.savez ".npz".
_SUFFIXES = {"raw": "bin", "npy": "npy", "npz": "npz", "safetensors": "safetensors", "text": "txt"}
_NARROWER = (
    "the output has a narrower type than its reference, and a pull may not narrow it further"
)
_MOST_WORST_SHOWN = 8


class NumericalGate(ItemGate):
    """A corpus gate that also compares the numbers in each output with those of a reference."""

    about: ClassVar[KindDescription] = KindDescription(
        "Numbers",
        "No item is further from its reference than on the baseline.",
        covers="numbers",
        changed=OTHER_OUTPUT,
    )

    reference: Run
    """The command that produces the correct numbers. It runs in `{base}`, the built target. If it
    fails, or produces nothing or only NaN, the item is `unknown`.
    """
    format: Format = "raw"
    """How `run` and `reference` write their numbers. `raw`: little-endian elements. `npy`: one or
    more NumPy arrays. `npz` and `safetensors`: named arrays. `text`: UTF-8 numbers.
    """
    dtype: Dtype | None = None
    """The type of the output's numbers. `raw` always needs it, and `npy` and `npz` need it for
    narrow floats. `text` is rounded to it, by default to float64. `float4_e2m1fn_x2` is raw FP4,
    packed with the low half first.
    """
    reference_dtype: Dtype | None = Field(None, exclude_if=lambda dtype: dtype is None)
    """The type of a raw reference's numbers, if it is wider than `dtype`."""
    tolerance: Tolerance = Tolerance()
    """How far a number may be from the reference's number. By default the comparison is bit-exact.
    """

    @model_validator(mode="after")
    def _comparable(self) -> Self:
        if self.format == "raw" and self.dtype is None:
            raise ValueError('reads raw bytes and so needs a dtype, as in dtype = "float32"')
        if self.reference_dtype and self.format != "raw":
            raise ValueError(f"needs no reference_dtype for {self.format}; leave it out")
        check_reference(self.reference)
        written = placeholders(self.reference)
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

    @property
    def number_layout(self) -> Layout:
        return Layout(self.format, self.dtype)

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

    def tasks(
        self, context: GateContext, cell: dict[str, str], items: Sequence[Item]
    ) -> CellTasks | None:
        return tasks_with_reference(context, cell, items)

    def assess(self, context: GateContext) -> GateResult:
        result = super().assess(context)
        result.detail |= {"tolerance": self.tolerance.describe(), **_error_summary(result.items)}
        return result

    def execute(self, recipe: GateRecipe, task: Task, context: TaskContext) -> Observation:
        assert task.item is not None
        source = context.stage(task.item)
        output = context.place("output", self.output_for(source.name))
        if recipe.role == "reference":
            return self._run_reference(context, source, output)
        observation = context.produce(self.run, output, self.fail_on, self.refused, input=source)
        if not observation.ok:
            return observation
        observation = context.store_output(observation, output)
        stored = {name: verified_blob(context.blobs, blob) for name, blob in task.blobs.items()}
        difference = self._compare(output, stored["reference"], stored.get("magnitude"))
        if difference.ok:
            message = _NARROWER if difference.narrowed else ""
            return replace(observation, message=message, defects=difference.defects)
        return replace(
            observation,
            status=Status.WRONG,
            message=difference.summary,
            defects=difference.defects,
            blobs={**task.blobs, **observation.blobs},
            detail={**observation.detail, "difference": difference.model_dump(mode="json")},
        )

    def _run_reference(self, context: TaskContext, source: Path, output: Path) -> Observation:
        files = {}
        if self.tolerance.scaled is not None:
            files["magnitude"] = output.with_stem("magnitude")
        observation = context.produce(
            self.reference,
            output,
            self.fail_on,
            self.refused,
            input=source,
            empty_from_empty=False,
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
        return replace(observation, blobs={n: context.blobs.put_file(p) for n, p in files.items()})

    def _compare(self, actual: Path | None, reference: Path, magnitude: Path | None) -> Difference:
        from stackqual.gates.formats.numbers.comparison import compare  # NumPy is slow to import.

        return compare(
            actual,
            reference,
            format=self.format,
            dtype=self.dtype,
            reference_dtype=self.reference_dtype,
            tolerance=self.tolerance,
            magnitude=magnitude,
        )


def _error_summary(items: Iterable[ItemReport]) -> dict[str, Any]:
    """Sum up the errors of all wrong outputs, for the gate's ``detail``.

    Each item counts once, by its last wrong run on the candidate.
    """
    wrong: list[tuple[ItemReport, dict[str, Any]]] = []
    histogram, cells = Counter[str](), dict[str, dict[str, int]]()
    for item in items:
        found = [run.detail["difference"] for run in item.candidate if "difference" in run.detail]
        if found and (difference := found[-1])["worst"]:
            wrong.append((item, difference))
            histogram.update(difference["histogram"])
            cell = cells.setdefault(cell_name(item.cell), {"ulp": 0, "non_finite": 0})
            cell["ulp"] = max(cell["ulp"], difference["max_mismatch_ulp"])
            cell["non_finite"] += difference["non_finite"]
    if not wrong:
        return {}
    worst = nlargest(
        _MOST_WORST_SHOWN, wrong, lambda w: (bool(w[1]["non_finite"]), w[1]["max_mismatch_ulp"])
    )
    errors = {
        "outputs": len(wrong),
        "mismatches": sum(difference["mismatches"] for _, difference in wrong),
        "histogram": {bucket: histogram[bucket] for bucket in sorted(histogram, key=_lower_bound)},
        "cells": cells,
        "worst": [
            {"path": item.path, "cell": item.cell, "element": difference["worst"][0]}
            for item, difference in worst
        ],
    }
    return {"errors": errors}


def _lower_bound(bucket: str) -> float:
    least = bucket.partition("-")[0].removesuffix("+")
    return int(least) if least.isdecimal() else inf
