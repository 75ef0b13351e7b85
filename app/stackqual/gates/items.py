"""What all gates over a corpus share: each item, in each cell, on both sides."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import product
from math import prod
from operator import attrgetter
from typing import ClassVar, Self

from pydantic import Field, StrictBool, model_validator

from stackqual.domain import coverage
from stackqual.domain.commands import PLACEHOLDERS, placeholders
from stackqual.domain.corpora import Item
from stackqual.domain.fields import Globs, Identifier, Match, Patterns, Seconds, Texts, check_cells
from stackqual.domain.globs import path_matcher
from stackqual.domain.jobs import Task
from stackqual.domain.ledger import CONFIRMED, Gathered, excusing
from stackqual.domain.observations import Observation
from stackqual.domain.reports import GateReport, Outcome
from stackqual.domain.transitions import is_suspect, needs_excuse
from stackqual.domain.trial import Result, Trial
from stackqual.gates.effect import Effect
from stackqual.gates.expected import Expected
from stackqual.gates.forms import Form
from stackqual.gates.kind import RunningGate
from stackqual.gates.tally import Tally

MAX_CELLS = 256
OTHER_OUTPUT = "ok on both sides, with another output"
_Runs = Mapping[str, list[Observation]]


@dataclass
class Tasks:
    """One cell's tasks, by item key."""

    ready: dict[str, Task]
    unready: dict[str, Observation] = field(default_factory=dict)
    """Items that cannot be judged, with the run that failed them."""


class ItemGate(RunningGate):
    unkeyed: ClassVar[frozenset[str]] = RunningGate.unkeyed | {
        "corpus",
        "matrix",
        "only",
        "must_pass",
        "must_exercise",
        "expected",
    }
    offers: ClassVar[tuple[str, ...]] = (*RunningGate.offers, "input", "output")
    waives_items: ClassVar[bool] = True

    corpus: str
    """The name of its corpus."""
    timeout: Seconds = 300
    refused: Match | None = None
    """Such a run is one that the tool declined safely."""
    matrix: dict[Identifier, Texts] = Field(default_factory=dict)
    """Axes and their values. Every item runs in every cell, and `{axis}` is the cell's value."""
    only: Globs | None = None
    """Run just the items that match. By default, all."""
    must_pass: Patterns = ()
    """Such items must exist and be ok in every cell."""
    must_exercise: StrictBool = False
    """A pull must change some item's result, or say `Expect: no-change`."""
    expected: tuple[Expected, ...] = ()
    """Known failures and refusals."""

    @model_validator(mode="after")
    def _placeholders_make_sense(self) -> Self:
        if prod(map(len, self.matrix.values())) > MAX_CELLS:
            raise ValueError(f"has more than {MAX_CELLS} matrix cells; split it in two")
        if reserved := set(self.matrix) & set(PLACEHOLDERS):
            raise ValueError(f"has a matrix axis named {min(reserved)}, which is taken; rename it")
        # Otherwise every item, or every cell, would run the same command and count as evidence.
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
        return coverage.of_items(report.counts) if report.counts.total else report.summary

    def cells(self) -> list[dict[str, str]]:
        values = product(*map(dict.fromkeys, self.matrix.values()))
        return [dict(zip(self.matrix, cell, strict=True)) for cell in values]

    def selected(self, items: Sequence[Item]) -> Sequence[Item]:
        if not self.only:
            return items
        matches = path_matcher(self.only)
        return [item for item in items if matches(item.path)]

    def tasks(self, trial: Trial, cell: dict[str, str], items: Sequence[Item]) -> Tasks | None:
        """What to run on each side, or None while an earlier step is awaited."""
        return Tasks({item.key: Task(item.key, item) for item in items})

    def assess(self, trial: Trial) -> Result:
        items = self.selected(trial.items)
        tally, pending = Tally(trial, self.must_pass, self.expected), False
        effect = Effect(trial, self.must_exercise)
        edited = [item.edited for item in items if item.edited]
        # Adding one file to a corpus gives new neighbours to all the others.
        untouched = {i.edited.key for i in items if i.edited and i.edited.sha256 == i.sha256}
        untouched -= {i.edited.key for i in items if i.edited and i.edited.sha256 != i.sha256}
        for cell in self.cells():
            olds = self._forms(trial, cell, items, effect)
            news = self._forms(trial, cell, edited, effect, untouched)
            if olds is None or news is None:
                pending = True
            elif not pending:
                for item in items:
                    old, new = olds(item), news(item.edited) if item.edited else None
                    for form in filter(None, (old, new)):
                        effect.add(item.path, form.baseline, form.candidate)
                    tally.add(cell, old, new)
        if pending:
            return Result(Outcome.RUNNING, "Running.")
        unread = "input" not in placeholders(self.run) and len({item.key for item in items}) > 1
        result = tally.result(unread=unread)
        effect.judge(result)
        return result

    def _forms(
        self,
        trial: Trial,
        cell: dict[str, str],
        items: Sequence[Item],
        effect: Effect,
        untouched: Set[str] = frozenset(),
    ) -> Callable[[Item], Form] | None:
        """Gives each item's runs, once they are all in.

        An ``untouched`` item needs no baseline if it is ok, as its old form has been compared.
        """
        # Items with the same neighbours run in a row, so that those are laid out once.
        if (tasks := self.tasks(trial, cell, sorted(items, key=attrgetter("around")))) is None:
            return None
        tried_alone = [task for key, task in tasks.ready.items() if key in untouched]
        first = trial.ledger.gather(trial.recipe(trial.candidate, cell), tried_alone)
        if first.pending:
            return None
        ok = {key: runs for key, runs in first.runs.items() if all(run.ok for run in runs)}
        compared = [task for task in tasks.ready.values() if task.key not in ok]
        if (sides := _both_sides(trial, cell, compared, effect)) is None:
            return None
        baseline, candidate = sides
        ran_as = {item.key: item.path for item in items}

        def form(item: Item) -> Form:
            key = task.key if (task := tasks.ready.get(item.key)) else ""
            runs = (
                (ok[key], ok[key]) if key in ok else (baseline.get(key, []), candidate.get(key, []))
            )
            return Form(item, *runs, tasks.unready.get(item.key), ran_as[item.key])

        return form


def _both_sides(
    trial: Trial, cell: dict[str, str], tasks: list[Task], effect: Effect
) -> tuple[_Runs, _Runs] | None:
    """Each task's runs on baseline and candidate, once its suspects have been rerun on both."""
    if not tasks:
        return {}, {}
    after = trial.recipe(trial.candidate, cell)
    candidate = trial.ledger.gather(after, tasks)
    if trial.baseline is None:
        return None if candidate.pending else ({}, candidate.runs)
    before = trial.recipe(trial.baseline, cell)
    baseline = trial.ledger.gather(before, tasks)
    if baseline.pending or candidate.pending:
        return None
    failing = [
        task
        for task in tasks
        if needs_excuse(baseline.runs.get(task.key, []), candidate.runs.get(task.key, []))
    ]
    if (excuses := trial.ledger.gather(before, failing, excusing(after))).pending:
        return None
    baseline = _confirmed(baseline, excuses, failing)
    witnesses = effect.witnesses(
        (task.key, baseline.runs[task.key][0], candidate.runs[task.key][0])
        for task in tasks
        if baseline.runs.get(task.key) and task.key in candidate.runs
    )
    suspects = [
        task
        for task in tasks
        if task.key in witnesses
        or is_suspect(baseline.runs.get(task.key, []), candidate.runs.get(task.key, []))
    ]
    confirmations = [trial.ledger.gather(recipe, suspects, CONFIRMED) for recipe in (before, after)]
    if any(confirmation.pending for confirmation in confirmations):
        return None
    first, second = confirmations
    return _confirmed(baseline, first, suspects).runs, _confirmed(candidate, second, suspects).runs


def _confirmed(runs: Gathered, confirmation: Gathered, suspects: list[Task]) -> Gathered:
    """A suspect whose rerun never came in has no result that counts."""
    again = {t.key: confirmation.runs.get(t.key, []) for t in suspects if runs.runs.get(t.key)}
    return Gathered(runs.runs | again)
