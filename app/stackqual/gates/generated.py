"""``generated``: an updater must leave the tree as it is committed."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, ClassVar

from stackqual.domain.builds import Built, Checkout
from stackqual.domain.failing import Unwell, still_failing
from stackqual.domain.jobs import GateRecipe, Task
from stackqual.domain.ledger import CONFIRMED, Gathered
from stackqual.domain.observations import Observation, Status
from stackqual.domain.reasons import Code, Reason
from stackqual.domain.reports import Counts, ItemReport, Outcome
from stackqual.domain.sources import Drift, shown
from stackqual.domain.transitions import WORSE, Runs, Transition
from stackqual.domain.trial import Result, Trial, outcome_of
from stackqual.domain.wording import counted, listed
from stackqual.gates.bench import LOG_LIMIT, Bench
from stackqual.gates.command import CommandGate, confirmed, unsettled
from stackqual.gates.kind import About
from stackqual.gates.staleness import MOST_FILES, describe, stale_items

_DIFFS_SHOWN = 20


class GeneratedGate(CommandGate):
    """Passes when an updater leaves the committed files as they are."""

    about: ClassVar[About] = About(
        "Generated files", "The change leaves no generated file newly stale."
    )

    def recipe(self, trial: Trial, side: Built) -> GateRecipe:
        return trial.recipe(side, given={"target": trial.stack.base})

    def execute(self, recipe: GateRecipe, task: Task, bench: Bench) -> Observation:
        folder = bench.trees["tree"]
        built, log = _files(folder), Path(os.devnull)
        # The baseline may have none of the changed files. Its build can still leave some stale.
        if recipe.changed or not self.uses("changed"):
            run = bench.run(self.run)
            status, message = run.status(self.fail_on, None)
            if status is not Status.OK:
                return Observation(status, message)
            log = run.log
        with log.open("ab") as file:
            detail = describe(_logged(_drift(recipe, bench, built), file), folder)
        return Observation(Status.OK, detail=detail)

    def assess(self, trial: Trial) -> Result:
        """First the updater is judged as a command, and then what it wrote."""
        recipe = self.recipe(trial, trial.candidate)
        updater = super().assess(trial)
        if updater.outcome is not Outcome.PASS:
            return updater
        if not any(map(_is_stale, trial.ledger.gather(recipe).whole)):
            given = f" in {counted(len(recipe.changed), 'changed file')}" if recipe.changed else ""
            return replace(updater, summary=f"The updater changed nothing{given}.")
        candidate, baseline = trial.ledger.gather(recipe, goal=CONFIRMED), Gathered()
        if trial.baseline:
            older = self.on_baseline(trial, trial.baseline, self.changed_on_baseline(trial))
            baseline = confirmed(trial, older, recipe, _is_stale)
        if waiting := unsettled(trial, candidate, baseline):
            return waiting
        before, after = ([run for run in side.whole if run.ok] for side in (baseline, candidate))
        if len(before) < len(baseline.whole) and any(map(_is_stale, before)):
            before = []  # A run that failed confirms nothing.
        return _judge(trial, before, after)

    @property
    def lints(self) -> bool:
        return False


def _is_stale(run: Observation) -> bool:
    return bool(run.detail.get("total"))


def _files(folder: str) -> set[str]:
    found, prefixes = set(), [""]
    while prefixes:
        prefix = prefixes.pop()
        with os.scandir(os.path.join(folder, prefix)) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    prefixes.append(f"{prefix}{entry.name}/")
                else:
                    found.add(prefix + entry.name)
    return found


def _drift(recipe: GateRecipe, bench: Bench, built: set[str]) -> Iterator[Drift]:
    """Only what the target ignores as well is ignored, so that a pull cannot hide a file."""
    assert isinstance(recipe.tree, Checkout)
    sources, tree, target = bench.sources(), recipe.tree.tree, recipe.given["target"]
    present, tracked = _files(bench.trees["tree"]), set(sources.paths(tree))
    products = built.difference(sources.paths(target))
    added = {p for p in present - tracked - products if "__pycache__" not in p.split("/")[:-1]}
    added -= sources.ignored(target, sources.ignored(tree, added, bench.folder), bench.folder)
    return sources.drift(tree, Path(bench.trees["tree"]), present & tracked | added, bench.folder)


def _logged(drifts: Iterable[Drift], log: IO[bytes]) -> Iterator[Drift]:
    room = LOG_LIMIT
    for drift in drifts:
        if room > 0:
            name = shown(drift.path)
            room -= log.write(f"\n--- a/{name}\n+++ b/{name}\n".encode() + drift.diff)
        yield drift


def _judge(trial: Trial, baseline: Runs, candidate: Runs) -> Result:
    deleted = {shown(change.path) for change in trial.stack.changes if change.status == "deleted"}
    # What a cut list leaves out cannot be compared.
    cut = any(run.detail["total"] > MOST_FILES for run in (*baseline, *candidate))
    alike = len({run.detail["digest"] for run in (*baseline, *candidate)}) == 1
    if not alike and any(run.detail["total"] > MOST_FILES for run in baseline):
        baseline = []
    order = list(Transition)
    items = sorted(
        stale_items(baseline, candidate, deleted), key=lambda item: order.index(item.transition)
    )
    reasons = list(_reasons(trial, items))
    if cut and not alike and not reasons:
        message = f"Gate {trial.name} finds more than {MOST_FILES:,} stale files."
        reasons.append(trial.reason(Code.INCOMPLETE, message, "Run the updater and commit."))

    counts = Counter(item.transition.value for item in items)
    total, old = max(run.detail["total"] for run in candidate), counts[Transition.STILL_FAILING]
    summary = f"{counted(total, 'file')} stale"
    summary += f", {old:,} of them in the same way on the baseline." if old else "."
    files = {path: file for run in candidate for path, file in run.detail["stale"].items()}
    diffs = [
        {"path": item.path, "transition": item.transition.value}
        | {key: files[item.path][key] for key in ("diff", "more_lines")}
        for item in items[:_DIFFS_SHOWN]
    ]
    unwell = [
        Unwell(item.path, f"{item.path} {item.message}")
        for item in items
        if item.transition is Transition.STILL_FAILING
    ]
    return Result(
        outcome_of(reasons),
        summary,
        reasons,
        Counts(total=len(items), **counts),
        items=items,
        log=next(run.log for run in reversed(candidate) if run.detail["total"]),
        notes=list(still_failing(trial.name, "generated file", unwell)),
        detail={"stale": total, "diffs": diffs},
    )


def _reasons(trial: Trial, items: list[ItemReport]) -> Iterator[Reason]:
    for transitions, code, what, step in (
        (
            WORSE,
            Code.GATE_FAILED,
            "stale with this change",
            "Run the updater and commit the result; the gate's log has the diff. "
            "A new .gitignore rule counts once it is on the target.",
        ),
        (
            (Transition.FLAKY,),
            Code.FLAKY,
            "different from one run of the updater to the next",
            "Make the updater write the same bytes every time.",
        ),
        (
            (Transition.UNKNOWN,),
            Code.BASELINE_BROKEN,
            "stale, and the baseline gives nothing to compare with",
            "Run the updater and commit the result, or repair the baseline.",
        ),
    ):
        if paths := [item.path for item in items if item.transition in transitions]:
            message = f"Gate {trial.name} finds {listed(paths, 3)} {what}."
            yield trial.reason(code, message, step).model_copy(update={"files": tuple(paths[:100])})
