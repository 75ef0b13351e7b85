"""``benchmark``: both sides take turns on one idle machine, and their paired ratio is judged."""

import re
import shutil
from collections.abc import Sequence
from functools import partial
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, model_validator

from stackqual.domain.jobs import GateRecipe, Goal, Task
from stackqual.domain.measurements import Better
from stackqual.domain.observations import Observation, Status
from stackqual.domain.reasons import Code
from stackqual.domain.reports import Outcome
from stackqual.domain.trial import Result, Trial, faulted, inconclusive
from stackqual.gates.bench import Bench
from stackqual.gates.benchmarks import results
from stackqual.gates.benchmarks.comparison import Compared, compare
from stackqual.gates.benchmarks.rounds import Attempt, Failure, Reading, SideName, take_turns
from stackqual.gates.benchmarks.values import Format, UnreadableError, Value, read_values
from stackqual.gates.kind import About, RunningGate

_WALL_TIME = "time"
"""Stored under this name and shown under the gate's, which keys no evidence."""
_PERCENTAGE = r"^[0-9]*\.?[0-9]+ ?%$"
_LOWER: dict[str, Better] = {"*": "lower"}


def _fraction(value: object) -> object:
    if isinstance(value, str) and re.match(_PERCENTAGE, value):
        value = float(value[:-1]) / 100
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1:
        raise ValueError('should be a fraction below 1 or a percentage, as in 0.05 or "5%"')
    return value


def _by_pattern(value: object) -> object:
    if isinstance(value, dict):
        return value
    if value not in ("lower", "higher"):
        raise ValueError('should be "lower" or "higher", or a table of names that gives each one')
    return {"*": value}


def _written(**bounds: float) -> WithJsonSchema:
    percentage = {"type": "string", "pattern": _PERCENTAGE}
    return WithJsonSchema({"anyOf": [{"type": "number", **bounds}, percentage]})


Fraction = Annotated[float, BeforeValidator(_fraction), _written(minimum=0, exclusiveMaximum=1)]
Confidence = Annotated[Fraction, Field(ge=0.8, le=0.9999), _written(minimum=0.8, maximum=0.9999)]
Directions = Annotated[
    dict[str, Better],
    BeforeValidator(_by_pattern, json_schema_input_type=Better | dict[str, Better]),
]


class BenchmarkGate(RunningGate):
    """Passes when no measurement got worse by more than a threshold."""

    about: ClassVar[About] = About(
        "Performance",
        "No measurement got worse by more than its threshold.",
        covers="performance",
        stylesheet="benchmark.css",
    )
    offers: ClassVar[tuple[str, ...]] = (*RunningGate.offers, "output", "changed")
    unkeyed: ClassVar[frozenset[str]] = RunningGate.unkeyed | {"better", "threshold"}
    measures_time: ClassVar[bool] = True

    measure: Literal["time", Format] = "time"
    """What is compared: the command's wall time, or the values that it reports."""
    better: Directions = Field(default_factory=dict)
    """Which way is better, for all values or by a pattern of their names. `values` needs it."""
    warmup: Annotated[int, Field(ge=0, le=100, strict=True)] = 1
    """Rounds whose values are dropped."""
    repeats: Annotated[int, Field(ge=1, le=200, strict=True)] = 10
    """Rounds in one attempt. It is raised to what an interval needs."""
    threshold: Fraction = 0.05
    """How much worse is a regression, as in 0.05 or "5%"."""
    confidence: Confidence = 0.95
    """That all intervals hold, over all names and attempts."""

    @model_validator(mode="after")
    def _knows_what_is_better(self) -> Self:
        # A default would pass a fall in throughput as a gain.
        if self.measure == "values" and not self.better:
            raise ValueError('needs better = "lower" or "higher" for the values that it reports')
        if self.measure != "values" and "higher" in self.better.values():
            raise ValueError('measures time, where lower is better; add measure = "values"')
        return self

    def execute(self, recipe: GateRecipe, task: Task, bench: Bench) -> Observation:
        attempt = take_turns(
            partial(self._round, bench), self.warmup, self.repeats, self.confidence
        )
        detail = attempt.model_dump(mode="json")
        if failure := attempt.failures.get("candidate") or attempt.failures.get("baseline"):
            return Observation(failure.status, failure.message, detail=detail)
        return Observation(Status.OK, detail=detail)

    def _round(self, bench: Bench, order: Sequence[SideName]) -> dict[SideName, Reading]:
        # Only the last round's log is kept. If a run fails, that is the round that it was in.
        for _, run in bench.runs:
            run.log.unlink(missing_ok=True)
        bench.runs.clear()
        return {
            side: self._read(bench if side == "candidate" else bench.on_rival()) for side in order
        }

    def _read(self, bench: Bench) -> Reading:
        output = bench.place(f"turn-{len(bench.runs)}", "output")
        # No run is credited with the values of an earlier one.
        if output.is_dir() and not output.is_symlink():
            shutil.rmtree(output)
        output.unlink(missing_ok=True)
        prints = self.measure != "time" and not self.uses("output")
        run = bench.run(self.run, capture=output if prints else None, output=output)
        status, message = run.status(self.fail_on, None)
        if status is not Status.OK:
            return Failure(status=status, message=bench.readable(message))
        if self.measure == "time":
            return {_WALL_TIME: Value(round(run.ending.seconds, 6), "s")}
        try:
            values = read_values(output, self.measure)
        except UnreadableError as error:
            return Failure(status=Status.FAILED, message=bench.readable(str(error)))
        return {bench.readable(name): value for name, value in values.items()}

    def assess(self, trial: Trial) -> Result:
        if trial.baseline is None:
            message = f"Gate {trial.name} has nothing to compare with: the baseline does not build."
            step = "Land the repair by itself first."
            return inconclusive(trial.reason(Code.BASELINE_BROKEN, message, step))
        recipe = trial.recipe(trial.candidate, rival=trial.baseline)
        gathered = trial.ledger.gather(recipe)
        if runs := gathered.whole:
            result, settled = self._judge(trial, runs)
            if settled:
                result.log = next((run for run in runs if not run.ok), runs[-1]).log
                return result
            gathered = trial.ledger.gather(recipe, goal=Goal(attempts=len(runs) + 1))
        if gathered.fault:
            return faulted(trial.name, gathered.fault)
        return Result(Outcome.RUNNING, "Measuring again." if runs else "Measuring.")

    def _judge(self, trial: Trial, runs: Sequence[Observation]) -> tuple[Result, bool]:
        """The result of these attempts, and whether it needs no further one."""
        attempts = [Attempt.model_validate(run.detail) for run in runs]
        if any(attempt.failures for attempt in attempts):
            return results.failed(trial, attempts), len(attempts) > 1
        if self.measure == "time":
            attempts = [attempt.renamed(_WALL_TIME, trial.name) for attempt in attempts]
        better = self.better if self.measure == "values" else _LOWER
        compared = compare(attempts, better, self.threshold, self.confidence)
        result = results.measured(trial, compared)
        result.detail |= {
            "attempts": len(attempts),
            "rounds": sum(attempt.rounds for attempt in attempts),
            "confidence": self.confidence,
        }
        return result, result.outcome is Outcome.FAIL or not _in_doubt(trial, compared)


def _in_doubt(trial: Trial, compared: Sequence[Compared]) -> bool:
    return any(
        each.speedup and each.speedup.wants_another(each.row.limit) for each in compared
    ) or any(
        each.speedup and len(each.speedup.looks) == 1 and results.standing(claim, each) == "open"
        for claim, each in results.claims_on(trial, compared)
    )
