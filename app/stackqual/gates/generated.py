"""The ``generated`` kind: runs an updater, and finds committed files that are stale."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO, Any, ClassVar

from stackqual.core.builds import Built, Checkout
from stackqual.core.gate_context import GateContext, GateResult, outcome_of
from stackqual.core.jobs import CONFIRMED, GateRecipe, GatheredRuns, Task
from stackqual.core.observations import WORSE, Observation, Runs, Status, Transition, transition
from stackqual.core.reasons import Code, Reason
from stackqual.core.reports import ItemCounts, ItemReport, Outcome
from stackqual.core.sources import Drift, printable
from stackqual.core.text import counted, listed
from stackqual.gates.command import CommandGate
from stackqual.gates.confirmation import confirmed_baseline_runs, pending_result
from stackqual.gates.failing import FailingOnBothSides, still_failing
from stackqual.gates.kind import KindDescription
from stackqual.gates.task import LOG_LIMIT, TaskContext

_DIFFS_SHOWN = 20
_MOST_FILES = 2000
_MOST_EDITS, _DIFF_LINES, _ALL_DIFF_LINES, _WIDTH = 50, 40, 4000, 200
_EDIT = re.compile(rb"(?:^[-+\\].*\n)+|^(?:mode|binary) .*", re.MULTILINE)
_CHANGED_LINE = re.compile(rb"^[-+].*", re.MULTILINE)


class GeneratedGate(CommandGate):
    """Passes when the command that updates generated files leaves the committed files unchanged."""

    about: ClassVar[KindDescription] = KindDescription(
        "Generated files", "The change leaves no generated file newly stale."
    )
    may_run_tests: ClassVar[bool] = False

    def recipe(self, context: GateContext, side: Built) -> GateRecipe:
        return context.recipe(side, given={"target": context.stack.base})

    def execute(self, recipe: GateRecipe, task: Task, context: TaskContext) -> Observation:
        folder = context.trees["tree"]
        built, log = _files_under(folder), Path(os.devnull)
        # The updater is skipped on a baseline that has none of the changed files. The baseline's
        # build can still leave files stale.
        if recipe.changed or not self.uses("changed"):
            run = context.run(self.run)
            status, message = run.status(self.fail_on, None)
            if status is not Status.OK:
                return Observation(status, message)
            log = run.log
        with log.open("ab") as file:
            detail = describe_staleness(_logged(_drift(recipe, context, built), file), folder)
        return Observation(Status.OK, detail=detail)

    def assess(self, context: GateContext) -> GateResult:
        """Judge the updater as a command first, and then judge the files that it wrote."""
        recipe = self.recipe(context, context.candidate)
        updater = super().assess(context)
        if updater.outcome is not Outcome.PASS:
            return updater
        if not any(map(_is_stale, context.ledger.gather(recipe).whole)):
            given = f" in {counted(len(recipe.changed), 'changed file')}" if recipe.changed else ""
            return replace(updater, summary=f"The updater changed nothing{given}.")
        candidate, baseline = context.ledger.gather(recipe, goal=CONFIRMED), GatheredRuns()
        if context.baseline:
            older = self.on_baseline(context, context.baseline, self.changed_on_baseline(context))
            baseline = confirmed_baseline_runs(context, older, recipe, _is_stale)
        if waiting := pending_result(context, candidate, baseline):
            return waiting
        before, after = ([run for run in side.whole if run.ok] for side in (baseline, candidate))
        if len(before) < len(baseline.whole) and any(map(_is_stale, before)):
            before = []  # A run that failed confirms nothing.
        return _judge(context, before, after)

    @property
    def lints(self) -> bool:
        return False


def describe_staleness(drifts: Iterable[Drift], tree: str) -> dict[str, Any]:
    """The ``detail`` of an updater's observation.

    Its ``digest`` covers every stale file, even those beyond the limit of the list.
    """
    stale: dict[str, Any] = {}
    everything, total, remaining = hashlib.sha256(), 0, _ALL_DIFF_LINES
    for total, drift in enumerate(drifts, 1):  # noqa: B007
        diff = drift.diff.replace(os.fsencode(tree), b"{tree}")
        edits = _edits(diff)
        everything.update(repr((drift.path, edits)).encode())
        if len(stale) < _MOST_FILES:
            *lines, rest = diff.split(b"\n", max(1, min(remaining, _DIFF_LINES)))
            remaining -= len(lines)
            stale[printable(drift.path)] = {
                "message": _message(drift, diff),
                "edits": edits,
                "diff": [printable(line[:_WIDTH]) for line in lines],
                "more_lines": rest.count(b"\n"),
            }
    return {"stale": stale, "total": total, "digest": everything.hexdigest()}


def stale_items(baseline: Runs, candidate: Runs, deleted: Collection[str]) -> Iterator[ItemReport]:
    """Yield an item for every file that is stale in any of the candidate's runs."""
    moved = {
        tuple(sorted(file["edits"])): path
        for run in baseline
        for path, file in run.detail["stale"].items()
        if path in deleted
    }
    was_stale = {path for run in baseline for path in run.detail["stale"]}
    files = {path: file for run in candidate for path, file in run.detail["stale"].items()}
    for path, file in files.items():
        old_path = path
        if path not in was_stale and (edits := tuple(sorted(file["edits"]))) in moved:
            old_path = moved.pop(edits)
        before, after = _runs_for_file(old_path, baseline), _runs_for_file(path, candidate)
        yield ItemReport(
            path=path,
            transition=_transition(before, after),
            message=file["message"],
            baseline=tuple(replace(run, defects={}) for run in before),
            candidate=tuple(replace(run, defects={}) for run in after),
        )


def _is_stale(run: Observation) -> bool:
    return bool(run.detail.get("total"))


def _files_under(folder: str) -> set[str]:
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


def _drift(recipe: GateRecipe, context: TaskContext, built: set[str]) -> Iterator[Drift]:
    """Compare the files on disk with the committed tree.

    A new file is ignored only if the target's rules ignore it too, so that a pull cannot hide one.
    """
    assert isinstance(recipe.tree, Checkout)
    sources, tree, target = context.sources(), recipe.tree.tree, recipe.given["target"]
    on_disk, tracked = _files_under(context.trees["tree"]), set(sources.paths(tree))
    products = built.difference(sources.paths(target))
    added = {p for p in on_disk - tracked - products if "__pycache__" not in p.split("/")[:-1]}
    added -= sources.ignored(target, sources.ignored(tree, added, context.folder), context.folder)
    return sources.drift(
        tree, Path(context.trees["tree"]), on_disk & tracked | added, context.folder
    )


def _logged(drifts: Iterable[Drift], log: IO[bytes]) -> Iterator[Drift]:
    """Pass the drifts through, and write their diffs to the log until it reaches its limit."""
    remaining = LOG_LIMIT
    for drift in drifts:
        if remaining > 0:
            name = printable(drift.path)
            remaining -= log.write(f"\n--- a/{name}\n+++ b/{name}\n".encode() + drift.diff)
        yield drift


def _judge(context: GateContext, baseline: Runs, candidate: Runs) -> GateResult:
    deleted = {
        printable(change.path) for change in context.stack.changes if change.status == "deleted"
    }
    # Files beyond the end of a truncated list cannot be compared.
    truncated = any(run.detail["total"] > _MOST_FILES for run in (*baseline, *candidate))
    alike = len({run.detail["digest"] for run in (*baseline, *candidate)}) == 1
    if not alike and any(run.detail["total"] > _MOST_FILES for run in baseline):
        baseline = []
    order = list(Transition)
    items = sorted(
        stale_items(baseline, candidate, deleted), key=lambda item: order.index(item.transition)
    )
    reasons = list(_reasons(context, items))
    if truncated and not alike and not reasons:
        message = f"Gate {context.name} finds more than {_MOST_FILES:,} stale files."
        reasons.append(context.reason(Code.INCOMPLETE, message, "Run the updater and commit."))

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
    failing = [
        FailingOnBothSides(item.path, f"{item.path} {item.message}")
        for item in items
        if item.transition is Transition.STILL_FAILING
    ]
    return GateResult(
        outcome_of(reasons),
        summary,
        reasons,
        ItemCounts(total=len(items), **counts),
        items=items,
        log=next(run.log for run in reversed(candidate) if run.detail["total"]),
        notes=list(still_failing(context.name, "generated file", failing)),
        detail={"stale": total, "diffs": diffs},
    )


def _reasons(context: GateContext, items: list[ItemReport]) -> Iterator[Reason]:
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
            "stale, and the baseline has no result to compare with",
            "Run the updater and commit the result, or fix the baseline.",
        ),
    ):
        if paths := [item.path for item in items if item.transition in transitions]:
            message = f"Gate {context.name} finds {listed(paths, 3)} {what}."
            yield context.reason(code, message, step).model_copy(
                update={"files": tuple(paths[:100])}
            )


def _edits(diff: bytes) -> dict[str, int]:
    """Count each run of changed lines by its hash.

    Line numbers are left out, so that an unrelated edit nearby does not change the result.
    """
    edits = _EDIT.findall(diff)
    if len(edits) > _MOST_EDITS:
        edits = [b"\0".join(edits)]
    return dict(Counter(hashlib.sha256(edit).hexdigest()[:20] for edit in edits))


def _message(drift: Drift, diff: bytes) -> str:
    if drift.how != "changed":
        return "is generated but not committed" if drift.how == "added" else "is to be removed"
    changed = (found[0] for found in _CHANGED_LINE.finditer(diff))
    first = list(islice(changed, 200)) or diff.splitlines()
    one_of_each = {line[:1]: line for line in reversed(first)}
    lines = [printable(line[:100]) for _, line in sorted(one_of_each.items(), reverse=True)]
    return f"is stale: {'  '.join(lines)}"


def _runs_for_file(path: str, runs: Runs) -> list[Observation]:
    """Turn runs over the whole tree into observations of one file."""
    return [
        Observation(
            Status.WRONG,
            file["message"],
            log=run.log,
            defects={edit: (times,) for edit, times in file["edits"].items()},
        )
        if (file := run.detail["stale"].get(path))
        else Observation(Status.OK, log=run.log)
        for run in runs
    ]


def _transition(before: Sequence[Observation], after: Sequence[Observation]) -> Transition:
    found = transition(before, after)
    # If the baseline's runs differ from each other, as with a timestamp, the pull is not to blame.
    baseline_varies = any(run.defects != before[0].defects for run in before)
    failing = found in WORSE
    return Transition.FLAKY if failing and baseline_varies else found
