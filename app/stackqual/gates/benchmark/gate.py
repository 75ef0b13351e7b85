"""The ``benchmark`` gate: its policy keys, the attempts that it requests, and its result."""

import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, model_validator

from stackqual.core.errors import MachineFaultError
from stackqual.core.gate_context import (
    GateContext,
    GateResult,
    fault_result,
    inconclusive_result,
    outcome_of,
)
from stackqual.core.jobs import GateRecipe, Goal, Task
from stackqual.core.observations import Observation, Status, Transition
from stackqual.core.reasons import Code, Reason
from stackqual.core.reports import ItemCounts, ItemReport, Outcome
from stackqual.core.stack import Expectation
from stackqual.core.text import counted, listed
from stackqual.gates.benchmark.comparison import (
    Better,
    ClaimStatus,
    ComparedMeasurement,
    Measurement,
    MeasurementFinding,
    SideSamples,
    compare_attempts,
    describe_speedup,
)
from stackqual.gates.benchmark.counters import COUNTERS, InstructionCounter, PartialCountError
from stackqual.gates.benchmark.rounds import (
    NO_VALUE,
    SIDES,
    BenchmarkAttempt,
    BenchmarkFailure,
    RunValues,
    SideName,
    UnreadableValuesError,
    Value,
    ValueFormat,
    read_values,
    run_attempt,
)
from stackqual.gates.confirmation import FIX_CHANGE_STEP, FIX_FLAKINESS_STEP
from stackqual.gates.failing import FailingOnBothSides, mostly_failing, still_failing
from stackqual.gates.kind import KindDescription, RunningGate
from stackqual.gates.runs import Run
from stackqual.gates.task import TaskContext

_WALL_TIME, _INSTRUCTIONS = "time", "instructions"
"""The names under which a whole command's measurement is stored. Reports show the gate's name
instead, but that name is not part of the evidence's key.
"""
_COUNTED_REPEATS = 4
_PERCENTAGE = r"^[0-9]*\.?[0-9]+ ?%$"
_LOWER: dict[str, Better] = {"*": "lower"}

_REDUCE_NOISE_STEP = (
    "Rerun to add rounds, use a quieter machine, or raise the gate's repeats or threshold."
)
_REASONS: dict[MeasurementFinding, tuple[Code, str, str]] = {
    "regressed": (Code.GATE_FAILED, "is slower with this change", "Fix the slowdown and push."),
    "broken": (Code.GATE_FAILED, "fails with this change", FIX_CHANGE_STEP),
    "unrepeated": (Code.FLAKY, "found a slowdown that did not repeat", FIX_FLAKINESS_STEP),
    "noisy": (Code.FLAKY, "is too noisy to judge", _REDUCE_NOISE_STEP),
    "incomparable": (
        Code.INCOMPLETE,
        "cannot compare the two sides",
        "Have every run report each name with a positive value, in one unit.",
    ),
}
_FINDING_LABELS: dict[MeasurementFinding, str] = {
    "regressed": "regressed",
    "broken": "newly in error",
    "unrepeated": "flaky",
    "noisy": "too noisy",
    "incomparable": "not comparable",
    "still_failing": "in error on the baseline too",
    "skipped": "skipped",
    "slower": "slower within the threshold",
    "faster": "faster",
    "new": "new",
    "same": "the same",
}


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


def _number_or_percentage(**bounds: float) -> WithJsonSchema:
    percentage = {"type": "string", "pattern": _PERCENTAGE}
    return WithJsonSchema({"anyOf": [{"type": "number", **bounds}, percentage]})


_Fraction = Annotated[
    float, BeforeValidator(_fraction), _number_or_percentage(minimum=0, exclusiveMaximum=1)
]
_Confidence = Annotated[
    _Fraction, Field(ge=0.8, le=0.9999), _number_or_percentage(minimum=0.8, maximum=0.9999)
]
_Directions = Annotated[
    dict[str, Better],
    BeforeValidator(_by_pattern, json_schema_input_type=Better | dict[str, Better]),
]


class BenchmarkGate(RunningGate):
    """Passes when no measurement got worse by more than a threshold."""

    about: ClassVar[KindDescription] = KindDescription(
        "Performance",
        "No measurement got worse by more than its threshold.",
        covers="performance",
        stylesheet="benchmark.css",
    )
    offers: ClassVar[tuple[str, ...]] = (*RunningGate.offers, "output", "changed")
    unkeyed: ClassVar[frozenset[str]] = RunningGate.unkeyed | {"better", "threshold"}

    measure: Literal["time", "instructions", ValueFormat] = "time"
    """What is compared. `time`: the command's wall time. `instructions`: how many instructions the
    command and its children execute, counted by `perf` or `valgrind`. `values`: lines of `NAME
    VALUE [UNIT]`. `google-benchmark`, `hyperfine` and `pytest-benchmark`: the times in that tool's
    JSON.
    """
    better: _Directions = Field(default_factory=dict)
    """Whether `lower` or `higher` values are better. It is required with `measure = "values"`. A
    table gives the direction by name, and the first match wins, as in `{ "*_tops" = "higher", "*" =
    "lower" }`.
    """
    warmup: Annotated[int, Field(ge=0, le=100, strict=True)] = 1
    """How many rounds run first and have their values discarded."""
    repeats: Annotated[int, Field(ge=1, le=200, strict=True)] = 10
    """How many rounds one attempt has, at most 200. stackqual raises it to an even number, and to
    the minimum that a confidence interval needs. With `measure = "instructions"` the default is 4,
    and steady counts need no more rounds than that.
    """
    threshold: _Fraction = 0.05
    """How much worse a measurement must be to count as a regression, such as 0.05 or "5%". Use 0
    for exact counts.
    """
    confidence: _Confidence = 0.95
    """The probability that all the confidence intervals contain the true speedups, over all names
    and attempts together.
    """

    @model_validator(mode="before")
    @classmethod
    def _counts_need_fewer_rounds(cls, keys: object) -> object:
        if isinstance(keys, dict) and keys.get("measure") == _INSTRUCTIONS:
            return {"repeats": _COUNTED_REPEATS, **keys}
        return keys

    @model_validator(mode="after")
    def _knows_what_is_better(self) -> Self:
        # There is no default, because "lower" would pass a fall in throughput as a gain.
        if self.measure == "values" and not self.better:
            raise ValueError('needs better = "lower" or "higher" for the values that it reports')
        if self.measure != "values" and "higher" in self.better.values():
            what = _INSTRUCTIONS if self.measure == _INSTRUCTIONS else _WALL_TIME
            raise ValueError(f'measures {what}, where lower is better; add measure = "values"')
        return self

    @property
    def measures_time(self) -> bool:
        """Other jobs do not disturb a count of instructions, so they may run beside it."""
        return self.measure != _INSTRUCTIONS

    def execute(self, recipe: GateRecipe, task: Task, context: TaskContext) -> Observation:
        if self.measure == _INSTRUCTIONS:
            attempt = self._counted_attempt(context)
        else:
            run_round = partial(_round, context, self._read)
            attempt = run_attempt(run_round, self.warmup, self.repeats, self.confidence)
        detail = attempt.model_dump(mode="json")
        if failure := attempt.failures.get("candidate") or attempt.failures.get("baseline"):
            return Observation(failure.status, failure.message, detail=detail)
        return Observation(Status.OK, detail=detail)

    def _counted_attempt(self, context: TaskContext) -> BenchmarkAttempt:
        """Count both sides with the first counter that works for a whole attempt."""
        # The warm-up runs without a counter, so a broken command fails just as it does when timed.
        for number in range(warmup := max(1, self.warmup)):
            readings = _round(context, self._read, SIDES)
            if failures := {s: r for s, r in readings.items() if isinstance(r, BenchmarkFailure)}:
                return BenchmarkAttempt(rounds=number, failures=failures)
        problems = []
        for counter in COUNTERS:
            try:
                version = counter.identify(context)
            except MachineFaultError as error:
                problems.append(f"{counter.program}: {error}")
                continue
            run_round = partial(_round, context, partial(self._count, counter))
            try:
                attempt = run_attempt(run_round, 0, self.repeats, self.confidence, counts=True)
            except PartialCountError as error:
                problems.append(f"{counter.program}: {error}")
                continue
            rounds = attempt.rounds + (warmup if attempt.failures else 0)
            return attempt.model_copy(update={"counter": version, "rounds": rounds})
        raise MachineFaultError(
            f"the worker cannot count instructions ({'; '.join(problems)}); install valgrind "
            "there, as with `apt install valgrind`, or install perf if the processor has counters "
            "and kernel.perf_event_paranoid is at most 2"
        )

    def _count(self, counter: InstructionCounter, context: TaskContext) -> RunValues:
        run, instructions, problem = counter.count(context, lambda inner: self._run(inner)[0])
        status, message = run.status(self.fail_on, None)
        if status is not Status.OK:
            # Valgrind is slow and lacks some instructions. Neither is the fault of the change.
            if isinstance(plain := self._read(context), BenchmarkFailure):
                return plain
            problem = f"it fails only under {counter.program}: {context.readable(message)}"
        elif instructions:
            return {_INSTRUCTIONS: Value(instructions, _INSTRUCTIONS)}
        elif counter.depends_on_machine:
            raise PartialCountError(problem)
        return BenchmarkFailure(status=Status.FAILED, message=problem, uncounted=True)

    def _run(self, context: TaskContext) -> tuple[Run, Path]:
        """Run the command once, and return the run and the file that has its values."""
        output = context.place(f"turn-{len(context.runs)}", "output")
        # Remove any earlier output, so that this run cannot be credited with its values.
        if output.is_dir() and not output.is_symlink():
            shutil.rmtree(output)
        output.unlink(missing_ok=True)
        prints = self.measure not in (_WALL_TIME, _INSTRUCTIONS) and not self.uses("output")
        return context.run(self.run, capture=output if prints else None, output=output), output

    def _read(self, context: TaskContext) -> RunValues:
        run, output = self._run(context)
        status, message = run.status(self.fail_on, None)
        if status is not Status.OK:
            return BenchmarkFailure(status=status, message=context.readable(message))
        if self.measure == "time" or self.measure == "instructions":
            return {_WALL_TIME: Value(round(run.ending.seconds, 6), "s")}
        try:
            values = read_values(output, self.measure)
        except UnreadableValuesError as error:
            return BenchmarkFailure(status=Status.FAILED, message=context.readable(str(error)))
        return {context.readable(name): value for name, value in values.items()}

    def assess(self, context: GateContext) -> GateResult:
        if context.baseline is None:
            message = (
                f"Gate {context.name} has nothing to compare with: the baseline does not build."
            )
            step = "Merge a fix for the build in a pull of its own first."
            return inconclusive_result(context.reason(Code.BASELINE_BROKEN, message, step))
        recipe = context.recipe(context.candidate, rival=context.baseline)
        gathered = context.ledger.gather(recipe)
        if runs := gathered.whole:
            result, settled = self._judge(context, runs)
            if settled:
                result.log = next((run for run in runs if not run.ok), runs[-1]).log
                return result
            gathered = context.ledger.gather(recipe, goal=Goal(attempts=len(runs) + 1))
        if gathered.fault:
            return fault_result(context.name, gathered.fault)
        return GateResult(Outcome.RUNNING, "Measuring again." if runs else "Measuring.")

    def _judge(self, context: GateContext, runs: Sequence[Observation]) -> tuple[GateResult, bool]:
        """Return the result of these attempts, and whether it is final."""
        attempts = [BenchmarkAttempt.model_validate(run.detail) for run in runs]
        if any(attempt.failures for attempt in attempts):
            return _failed_result(context, attempts), len(attempts) > 1
        if self.measure in (_WALL_TIME, _INSTRUCTIONS):
            attempts = [attempt.renamed(self.measure, context.name) for attempt in attempts]
        # Counts by different counters are never pooled. The last counter is judged, unless an
        # earlier one found a slowdown, which moving to another worker must not clear.
        by_counter: dict[str | None, list[BenchmarkAttempt]] = {}
        for attempt in attempts:
            by_counter.setdefault(attempt.counter, []).append(attempt)
        result, settled = self._judge_together(context, by_counter.pop(attempts[-1].counter))
        for earlier in by_counter.values():
            other, _ = self._judge_together(context, earlier)
            found = {row["finding"] for row in other.detail["measurements"]}
            if result.outcome is not Outcome.FAIL and found & {"regressed", "unrepeated"}:
                result = other
        return result, settled

    def _judge_together(
        self, context: GateContext, attempts: Sequence[BenchmarkAttempt]
    ) -> tuple[GateResult, bool]:
        better = self.better if self.measure == "values" else _LOWER
        compared = compare_attempts(attempts, better, self.threshold, self.confidence)
        result = _measured_result(context, compared)
        result.detail |= {
            "attempts": len(attempts),
            "rounds": sum(attempt.rounds for attempt in attempts),
            "confidence": self.confidence,
        }
        if counter := attempts[0].counter:
            result.detail["counter"] = counter
            result.summary += f" Counted by {counter}."
        return result, result.outcome is Outcome.FAIL or not _needs_another_attempt(
            context, compared
        )


def _round(
    context: TaskContext, read: Callable[[TaskContext], RunValues], order: Sequence[SideName]
) -> dict[SideName, RunValues]:
    # Only the last round's log is stored. A failure ends the attempt, so it is in that round.
    for _, run in context.runs:
        run.log.unlink(missing_ok=True)
    context.runs.clear()
    return {side: read(context if side == "candidate" else context.on_rival()) for side in order}


def _needs_another_attempt(context: GateContext, compared: Sequence[ComparedMeasurement]) -> bool:
    """Whether a measurement, or a claim about one, needs another attempt."""
    return any(
        each.speedup and each.speedup.needs_another_attempt(each.row.limit) for each in compared
    ) or any(
        each.speedup
        and len(each.speedup.pooled_intervals) == 1
        and _claim_status(claim, each) == "open"
        for claim, each in _claims_on(context, compared)
    )


def _measured_result(context: GateContext, compared: Sequence[ComparedMeasurement]) -> GateResult:
    """The gate's result when every run gave its values."""
    rows = sorted(
        (each.row for each in compared), key=lambda row: list(_FINDING_LABELS).index(row.finding)
    )
    reasons = list(_reasons(context, rows))
    claims = list(_claims_on(context, compared))
    unmet = {
        claim: _unmet(context, claim, each)
        for claim, each in claims
        if _claim_status(claim, each) != "confirmed"
    }
    return GateResult(
        outcome_of(reasons),
        _summary(compared, rows, [each for claim, each in claims if claim not in unmet]),
        reasons,
        counts=ItemCounts(total=len(rows), **Counter(row.transition.value for row in rows)),
        items=[_item(row) for row in rows if row.finding != "same"],
        notes=list(
            still_failing(
                context.name, "measurement", _failing_on_both_sides(rows, "still_failing")
            )
        ),
        detail={
            "measurements": [row.model_dump(mode="json") for row in rows],
            "claims": [
                {
                    "name": each.row.name,
                    "factor": claim.factor,
                    "standing": _claim_status(claim, each),
                }
                for claim, each in claims
            ],
        },
        confirmed={claim for claim, _ in claims if claim not in unmet},
        unmet=unmet,
    )


def _failed_result(context: GateContext, attempts: Sequence[BenchmarkAttempt]) -> GateResult:
    """The gate's result when some run gave no values."""
    before, after = ([a.failures[side] for a in attempts if side in a.failures] for side in SIDES)
    why = (after or before)[-1].message
    sides = listed(side for side, found in zip(SIDES, (before, after), strict=True) if found)
    transition, step = Transition.UNKNOWN, "Fix it on the target or in a prerequisite."
    if all(failure.uncounted for failure in (*before, *after)):
        code, what = Code.INCOMPLETE, f"has no count for the {sides}"
        step = (
            "Have the command wait for all its processes, and allow `timeout` and `memory` for "
            'valgrind. If the program cannot run under the counter, use measure = "time".'
        )
    elif any(a.rounds or a.failures.keys() != attempts[0].failures.keys() for a in attempts):
        code, what = Code.FLAKY, f"fails only some of the time, on the {sides}"
        transition, step = Transition.FLAKY, FIX_FLAKINESS_STEP
    elif not before:
        code, what = Code.GATE_FAILED, "fails with this change"
        transition, step = Transition.REGRESSED, FIX_CHANGE_STEP
    elif not after:
        code, what = Code.BASELINE_BROKEN, "fails on the baseline, so there is nothing to compare"
    elif all(failure.message == NO_VALUE for failure in (*before, *after)):
        code, what = Code.NO_EVIDENCE, "measured nothing on either side"
        step = "Have its command print its values, or write them to {output}."
    else:
        code, what = Code.BASELINE_BROKEN, "fails on both sides"
        transition = Transition.STILL_FAILING
    reasons = [context.reason(code, f"Gate {context.name} {what}: {why}", step)]
    runs = {side: tuple(_observed(attempt, side) for attempt in attempts) for side in SIDES}
    item = ItemReport(
        path=context.name,
        transition=transition,
        message=why,
        baseline=runs["baseline"],
        candidate=runs["candidate"],
    )
    return GateResult(outcome_of(reasons), f"It {what}: {why}", reasons, items=[item])


def _claims_on(
    context: GateContext, compared: Sequence[ComparedMeasurement]
) -> Iterator[tuple[Expectation, ComparedMeasurement]]:
    """Pair each of the pull's speedup claims with the measurement that it names."""
    for claim in context.stack.expectations:
        if claim.claim == "speedup" and claim.name:
            name = claim.name.casefold()
            yield from ((claim, each) for each in compared if each.row.name.casefold() == name)


def _claim_status(claim: Expectation, measured: ComparedMeasurement) -> ClaimStatus:
    return (
        measured.speedup.claim_status(claim.factor) if measured.speedup and claim.factor else "open"
    )


def _observed(attempt: BenchmarkAttempt, side: SideName) -> Observation:
    failure = attempt.failures.get(side)
    return Observation(failure.status, failure.message) if failure else Observation(Status.OK)


def _reasons(context: GateContext, rows: Sequence[Measurement]) -> Iterator[Reason]:
    for finding, (code, what, step) in _REASONS.items():
        if found := [row for row in rows if row.finding == finding]:
            others = listed((row.name for row in found[1:]), 3)
            message = f"Gate {context.name} {what}. {found[0].name}: {found[0].message}."
            yield context.reason(code, f"{message} Also: {others}." if others else message, step)
    failing = _failing_on_both_sides(rows, "still_failing", "skipped")
    remedy = "leave them out of the gate's command"
    if most := list(mostly_failing(context.name, "measurement", failing, len(rows), remedy)):
        yield from most
    elif all(row.finding in ("new", "still_failing", "skipped") for row in rows):
        message = f"Gate {context.name} has no measurement that both sides report."
        yield context.reason(
            Code.NO_EVIDENCE, message, "Merge the benchmark into the target first."
        )


def _failing_on_both_sides(
    rows: Sequence[Measurement], *findings: MeasurementFinding
) -> list[FailingOnBothSides]:
    return [FailingOnBothSides(row.name, row.message) for row in rows if row.finding in findings]


def _unmet(context: GateContext, claim: Expectation, each: ComparedMeasurement) -> Reason:
    factor = claim.factor or 0
    found = (
        f"measured {describe_speedup(each.speedup, factor)}"
        if each.speedup
        else f"found: {each.figures}"
    )
    refuted = _claim_status(claim, each) == "refuted"
    message = (
        f"The claim of a {factor:g}x speedup of {each.row.name} is "
        f"{'refuted' if refuted else 'left open'}: gate {context.name} {found}."
    )
    step = "Claim no more than the interval's lower end"
    step += ", or make the change faster." if refuted else ", or rerun to add rounds."
    if not each.speedup:
        step = "Have both sides report it, or drop the claim."
    return context.reason(Code.EXPECTATION_UNMET, message, step)


def _summary(
    compared: Sequence[ComparedMeasurement],
    rows: Sequence[Measurement],
    claimed: Sequence[ComparedMeasurement],
) -> str:
    """Count the findings, and give the figures of a sole measurement or of confirmed claims."""
    shown = {each.row.name: each.figures for each in (claimed if len(rows) > 1 else compared)}
    sentences = [f"{name}: {figures}." for name, figures in list(shown.items())[:3]]
    if len(rows) > 1:
        found = Counter(row.finding for row in rows)
        tally = ", ".join(
            f"{number:,} {_FINDING_LABELS[finding]}" for finding, number in found.items()
        )
        sentences.insert(0, f"{counted(len(rows), 'measurement')}: {tally}.")
    return " ".join(sentences)


def _item(row: Measurement) -> ItemReport:
    def runs(side: SideSamples) -> tuple[Observation, ...]:
        return () if None in side.samples else (Observation(Status.OK),)

    return ItemReport(
        path=row.name,
        transition=row.transition,
        message=row.message,
        baseline=runs(row.baseline),
        candidate=runs(row.candidate),
    )
