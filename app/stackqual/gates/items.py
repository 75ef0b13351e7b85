"""The base class of gates over a corpus, which run each item in each cell on both sides."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import product
from math import prod
from operator import attrgetter
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, StrictBool, model_validator

from stackqual.core.commands import PLACEHOLDERS, placeholders
from stackqual.core.corpora import Item
from stackqual.core.gate_context import GateContext, GateResult
from stackqual.core.jobs import CONFIRMED, GateRecipe, GatheredRuns, Task, goal_for_excuse
from stackqual.core.observations import Observation, is_suspect, needs_excuse
from stackqual.core.patterns import path_matcher
from stackqual.core.policy_fields import (
    Globs,
    Identifier,
    Match,
    OneOrMore,
    Patterns,
    Regex,
    Seconds,
    Texts,
    check_cells,
)
from stackqual.core.references import NO_RESULT, ItemResult, ItemResults, Place, place
from stackqual.core.reports import GateReport, ItemReport, Outcome
from stackqual.core.text import cell_name, suggestion
from stackqual.gates.changes.comparison import OutputComparison
from stackqual.gates.changes.job import Request
from stackqual.gates.changes.limits import Limit
from stackqual.gates.changes.metrics import BUILT_IN, MetricRegex, MetricRegexes
from stackqual.gates.changes.noise import MaskingReport, OutputPair
from stackqual.gates.failing import Expected, describe_item_counts
from stackqual.gates.files import mapped
from stackqual.gates.formats.assembly import is_binary
from stackqual.gates.formats.numbers.tolerance import Layout
from stackqual.gates.item_tally import ItemTally, ItemVersion
from stackqual.gates.kind import DeferredRun, NamedTest, RunningGate, Showed, stored_runs
from stackqual.gates.pull_claims import ChangeEffect
from stackqual.gates.task import OutputBudget, TaskContext

_MAX_CELLS = 256
OTHER_OUTPUT = "ok on both sides, with a different output"
_RunsByTask = dict[str, list[Observation]]


@dataclass
class CellTasks:
    """The tasks of one matrix cell, by item key."""

    ready: dict[str, Task]
    unready: dict[str, Observation] = field(default_factory=dict)
    """The items that cannot be judged, each with the failed run that prevents it."""


class ItemGate(RunningGate):
    """A kind that runs a command on each item of a corpus.

    A subclass implements ``execute`` for one item on one side. This class runs every item in every
    cell on both sides, reruns suspects, and compares the results.
    """

    unkeyed: ClassVar[frozenset[str]] = RunningGate.unkeyed | {
        "corpus",
        "matrix",
        "only",
        "must_pass",
        "must_exercise",
        "expected",
        "on_change",
        "limits",
    }
    offers: ClassVar[tuple[str, ...]] = (*RunningGate.offers, "input", "output")
    waives_items: ClassVar[bool] = True

    corpus: str
    """The name of the corpus whose items the gate runs."""
    timeout: Seconds = 300
    refused: Match | None = None
    """Recognises a run in which the tool safely declined the item, as in `{ exit = 3, output =
    'regex' }`. If both keys are given, both must match.
    """
    matrix: dict[Identifier, Texts] = Field(default_factory=dict)
    """Axes and their values. Every item runs once for each combination of values (a cell), and
    `{axis}` in a command is the cell's value. There may be at most 256 cells.
    """
    only: Globs | None = None
    """Patterns that select which items of the corpus run. By default, all items."""
    must_pass: Patterns = ()
    """Patterns of items that must exist and be ok in every cell. Otherwise the gate is
    `evidence_missing`.
    """
    must_exercise: StrictBool = False
    """If true, a pull must change the result of at least one item, or say `Expect: no-change`.
    Otherwise the gate is `not_exercised`.
    """
    expected: tuple[Expected, ...] = ()
    """Items that are known to fail or be refused. They do not count towards `mostly_failing`."""
    on_change: Literal["pass", "fail"] = "pass"
    """What happens if an item's output differs from its output on the baseline. `pass`: the item
    counts as `changed`. `fail`: the gate fails, or is inconclusive if the output also differs
    between two runs of one side.
    """
    ignore: Annotated[tuple[Regex, ...], OneOrMore] = Field((), exclude_if=lambda some: not some)
    """Regexes whose matches are masked before a text output is compared with the baseline's output
    or with a `corpus` gate's `reference`. Each is searched for in one line at a time.
    """

    metrics: dict[Identifier, MetricRegex] = Field(
        default_factory=dict, exclude_if=lambda some: not some
    )
    """Your own metrics, each a name and a regex with one group around a number, as in `{ cycles =
    'cycles: (\\d+)' }`. A match in a text output counts for the function that it is in or follows,
    and a match in the log for the whole item. Several matches add up. More is worse.
    """
    limits: dict[Identifier, Limit] = Field(default_factory=dict, exclude_if=lambda some: not some)
    """How much worse a metric of any one function may get, as in `{ vgpr_spills = 0, code_size =
    "5%" }`. More fails the gate. If a changed output is noisy or does not show the metric, the gate
    is inconclusive.
    """

    @model_validator(mode="after")
    def _check_metrics(self) -> Self:
        if taken := self.metrics.keys() & BUILT_IN:
            raise ValueError(f"has a metric named {min(taken)}, which is built in; rename it")
        known = [*BUILT_IN, *self.metrics]
        if unknown := self.limits.keys() - known:
            hint = suggestion(min(unknown), known)
            raise ValueError(f"has a limit on {min(unknown)}, which is not a metric. {hint}")
        return self

    @model_validator(mode="after")
    def _check_matrix(self) -> Self:
        if prod(map(len, self.matrix.values())) > _MAX_CELLS:
            raise ValueError(f"has more than {_MAX_CELLS} matrix cells; split it in two")
        if reserved := set(self.matrix) & set(PLACEHOLDERS):
            raise ValueError(f"has a matrix axis named {min(reserved)}, which is taken; rename it")
        # With a misspelt or unused placeholder, every item or cell would run the same command, and
        # each would count as evidence.
        written = placeholders(self.run)
        for name in {"input", *self.matrix} - written:
            if close := get_close_matches(name, written - {*PLACEHOLDERS, *self.matrix}, 1, 0.75):
                raise ValueError(f"has {{{close[0]}}} in run. Did you mean {{{name}}}?")
        if unused := [axis for axis in self.matrix if not self.uses(axis)]:
            raise ValueError(f"never uses its matrix axis; put {{{unused[0]}}} in run")
        for entry in self.expected:
            check_cells(entry.when, self.matrix)
        return self

    @property
    def corpus_name(self) -> str:
        return self.corpus

    @classmethod
    def coverage(cls, report: GateReport) -> str:
        return describe_item_counts(report.counts) if report.counts.total else report.summary

    def cells(self) -> list[dict[str, str]]:
        values = product(*map(dict.fromkeys, self.matrix.values()))
        return [dict(zip(self.matrix, cell, strict=True)) for cell in values]

    def selected(self, items: Sequence[Item]) -> Sequence[Item]:
        if not self.only:
            return items
        matches = path_matcher(self.only)
        return [item for item in items if matches(item.path)]

    def tasks(
        self, context: GateContext, cell: dict[str, str], items: Sequence[Item]
    ) -> CellTasks | None:
        """The tasks to run on each side, or None while an earlier step is still running."""
        return CellTasks({item.key: Task(item.key, item) for item in items})

    @property
    def axes(self) -> dict[str, tuple[str, ...]]:
        return self.matrix

    def narrowed_to(self, cell: dict[str, str]) -> Self:
        matrix = {axis: (value,) for axis, value in cell.items()}
        return self.model_copy(update={"matrix": matrix, "must_pass": ()})

    def item_results(
        self, context: GateContext, report: GateReport, listed: Mapping[Place, ItemReport]
    ) -> ItemResults:
        items, results = self.selected(context.items), {}
        for cell in [one.cell for one in report.cells] or [{}]:
            tasks, (_, axes) = self.tasks(context, cell, items), place("", cell)
            recipe = context.recipe(context.candidate, cell)
            observed = context.ledger.facts.evidence.observations(recipe.key)
            for item in items:
                at, task = (item.path, axes), tasks.ready.get(item.key) if tasks else None
                runs: Sequence[Observation] = ()
                if task and at in listed:
                    runs = listed[at].candidate
                elif task and (attempts := observed.get(task.key)):
                    runs = [attempts[min(attempts)]]
                if runs:
                    is_flaky = any(run.status is not runs[0].status for run in runs)
                    status = "flaky" if is_flaky else runs[0].status.value
                    first, metrics = runs[0], runs[0].detail.get("metrics")
                    results[at] = ItemResult(
                        status, first.output, item.sha256, first.blobs, metrics
                    )
                else:
                    results[at] = ItemResult(NO_RESULT, None, item.sha256)
        return results

    def look_up(self, context: GateContext, named: NamedTest) -> Iterator[tuple[str, Showed]]:
        """Evidence is keyed by content, so an item that was edited to pass has none from before."""
        item = named.items.get(context.name)
        if item is None:
            if not (item := next((one for one in context.items if one.path == named.name), None)):
                return
            named.items[context.name] = item
            assert context.ledger.facts.policy is not None
            folder = context.ledger.facts.policy.corpora[self.corpus].path.strip("/")
            named.files |= {item.path, f"{folder}/{item.path}"}
        for cell in self.cells():
            tasks = self.tasks(context, cell, [item])
            task = tasks.ready.get(item.key) if tasks else None
            recipe = context.recipe(context.candidate, cell)
            yield cell_name(cell), Showed.by(stored_runs(context, recipe, task.key) if task else [])

    def carry_out(
        self, recipe: GateRecipe, task: Task, context: TaskContext
    ) -> Observation | DeferredRun:
        context.masks, context.measure = self.ignore, self._measure if self.metrics else None
        if recipe.role == "compare":
            # The readers are slow to import.
            from stackqual.gates.changes.analysis import OutputReader, analyse

            request = Request.model_validate(recipe.given["request"])
            reader = OutputReader(context, self.commands.get("disassembler"), self.metrics)
            return analyse(request, reader, self.number_layout)
        if recipe.role == "remake":
            return self._remake(task, context)
        return self.execute(recipe, task, context)

    @property
    def number_layout(self) -> Layout | None:
        """For a kind whose outputs are numbers, how they are written."""
        return None

    def _measure(self, log: Path, output: Path) -> dict[str, object]:
        regexes, detail = MetricRegexes(self.metrics), dict[str, object]()
        with mapped(log) as text:
            detail["metrics"] = regexes.in_log(text[:])
        if self.ignore and not is_binary(output):  # The output's digest may not cover its metrics.
            with mapped(output) as text:
                detail["metric_digests"] = regexes.digests(text[:])
        return detail

    def _remake(self, task: Task, context: TaskContext) -> Observation:
        """Make an item's output again, and store it whatever the budget. No check runs."""
        assert task.item is not None
        source = context.stage(task.item)
        output = context.place("output", self.output_for(source.name))
        run = context.produce(
            self.run, output, self.fail_on, self.refused, empty_from_empty=True, input=source
        )
        context.budget = OutputBudget()
        return context.store_output(run, output)

    def assess(self, context: GateContext) -> GateResult:
        items = self.selected(context.items)
        outputs = OutputComparison(context, self.on_change == "fail", self.limits)
        effect = ChangeEffect(context, self.must_exercise)
        edited = [item.edited for item in items if item.edited]
        # Adding a file to a corpus gives all the other items new neighbours, and so new keys. Their
        # own content is untouched.
        untouched = {i.edited.key for i in items if i.edited and i.edited.sha256 == i.sha256}
        untouched -= {i.edited.key for i in items if i.edited and i.edited.sha256 != i.sha256}
        if outputs.decides:
            untouched = set()  # An output cannot be compared without the baseline's run.
        versions, pending = [], False
        for cell in self.cells():
            new_version = self._versions(context, cell, edited, effect, outputs, untouched)
            old_version = self._versions(context, cell, items, effect, outputs)
            if old_version is None or new_version is None:
                pending = True
            elif not pending:
                versions += [
                    (cell, old_version(item), new_version(item.edited) if item.edited else None)
                    for item in items
                ]
        if pending or not outputs.compare():
            return GateResult(Outcome.RUNNING, "Running.")

        tally, masking = ItemTally(context, self.must_pass, self.expected, outputs), MaskingReport()
        for cell, old, new in versions:
            for version in filter(None, (old, new)):
                effect.add(old.item.path, version.baseline, version.candidate)
            masking.add(old.item.path, (new or old).candidate)
            tally.add(cell, old, new)
        ignores_items = (
            "input" not in placeholders(self.run) and len({item.key for item in items}) > 1
        )
        result = tally.result(ignores_items=ignores_items)
        outputs.conclude(result)
        masking.judge(context, result)
        effect.judge(result)
        return result

    def _versions(
        self,
        context: GateContext,
        cell: dict[str, str],
        items: Sequence[Item],
        effect: ChangeEffect,
        outputs: OutputComparison,
        untouched: Set[str] = frozenset(),
    ) -> Callable[[Item], ItemVersion] | None:
        """Return a function that gives an item's runs, or None while any run is pending.

        The function also adds the runs to ``outputs``. An ``untouched`` item that is ok on the
        candidate needs no baseline run, because the baseline's version of it is compared anyway.
        """
        # Items with the same neighbours run one after another, so that the neighbours are copied
        # only once.
        if (tasks := self.tasks(context, cell, sorted(items, key=attrgetter("around")))) is None:
            return None
        candidate_only = [task for key, task in tasks.ready.items() if key in untouched]
        first = context.ledger.gather(context.recipe(context.candidate, cell), candidate_only)
        if first.pending:
            return None
        ok = {key: runs for key, runs in first.runs.items() if all(run.ok for run in runs)}
        compared = [task for task in tasks.ready.values() if task.key not in ok]
        if (sides := _gather_both_sides(context, cell, compared, effect)) is None:
            return None
        baseline, candidate = sides
        ran_as = {item.key: item.path for item in items}

        def version(item: Item) -> ItemVersion:
            key = task.key if (task := tasks.ready.get(item.key)) else ""
            runs = (
                (ok[key], ok[key]) if key in ok else (baseline.get(key, []), candidate.get(key, []))
            )
            pair = None
            if task and key not in ok:
                pair = OutputPair(item.path, cell, task, *runs, not (item.edited or item.removed))
                is_replaced = bool(item.edited and item.edited.sha256 != item.sha256)
                pair = outputs.add(pair, is_replaced=is_replaced)
            return ItemVersion(item, *runs, tasks.unready.get(item.key), ran_as[item.key], pair)

        return version


def _gather_both_sides(
    context: GateContext, cell: dict[str, str], tasks: list[Task], effect: ChangeEffect
) -> tuple[_RunsByTask, _RunsByTask] | None:
    """Each task's runs on the baseline and the candidate, with suspects rerun on both sides.

    Returns None while any run is pending.
    """
    if not tasks:
        return {}, {}
    after = context.recipe(context.candidate, cell)
    candidate = context.ledger.gather(after, tasks)
    if context.baseline is None:
        return None if candidate.pending else ({}, candidate.runs)
    before = context.recipe(context.baseline, cell)
    baseline = context.ledger.gather(before, tasks)
    if baseline.pending or candidate.pending:
        return None
    failing = [
        task
        for task in tasks
        if needs_excuse(baseline.runs.get(task.key, []), candidate.runs.get(task.key, []))
    ]
    if (excuses := context.ledger.gather(before, failing, goal_for_excuse(after))).pending:
        return None
    baseline = _with_reruns(baseline, excuses, failing)
    differing = effect.tasks_to_rerun(
        (task.key, baseline.runs[task.key][0], candidate.runs[task.key][0])
        for task in tasks
        if baseline.runs.get(task.key) and task.key in candidate.runs
    )
    suspects = [
        task
        for task in tasks
        if task.key in differing
        or is_suspect(baseline.runs.get(task.key, []), candidate.runs.get(task.key, []))
    ]
    confirmations = [
        context.ledger.gather(recipe, suspects, CONFIRMED) for recipe in (before, after)
    ]
    if any(confirmation.pending for confirmation in confirmations):
        return None
    first, second = confirmations
    baseline = _with_reruns(baseline, first, suspects)
    candidate = _with_reruns(candidate, second, suspects)
    return baseline.runs, candidate.runs


def _with_reruns(
    runs: GatheredRuns, confirmation: GatheredRuns, suspects: list[Task]
) -> GatheredRuns:
    """Replace each suspect's runs with its confirmed ones.

    A suspect whose rerun never finished is left with no runs, so its first result does not count.
    """
    again = {t.key: confirmation.runs.get(t.key, []) for t in suspects if runs.runs.get(t.key)}
    return GatheredRuns(runs.runs | again)
