"""Judges outputs that differ between the sides, and reports what ``ignore`` could not compare.

With ``on_change = "fail"`` a difference fails the gate, so it must be told apart from noise. An
output is noisy if it differs between two runs of one side. One proven difference is enough to fail,
so the other items are not run again once there is one.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass

from stackqual.core.gate_context import GateContext, GateResult, outcome_of
from stackqual.core.jobs import Goal, Task
from stackqual.core.observations import Observation, Runs, Status, Transition
from stackqual.core.reasons import Code
from stackqual.core.reports import Outcome
from stackqual.core.text import counted, listed
from stackqual.gates.formats.text import LONGEST_LINE, first_difference, varying_lines

_FIRST_BATCH = 10
"""How many differing items always run again. Running again also stores their outputs."""
_ATTEMPTS, _ATTEMPTS_AMID_NOISE = 5, 12
"""How often one item must give the same output on each side, to prove the difference.

An output that takes one of two forms at random looks steady in two runs of each side once in eight
times. A corpus that has shown noise may have thousands of such items, and so needs more runs.
"""
_MOST_EXPLAINED = 10
"""For how many items of each sort the stored outputs are read, to quote their lines."""
_DIFFERS = "the output differs from the baseline's"
_NOISY = "the output is noisy"

RunsByTask = dict[str, list[Observation]]


@dataclass(frozen=True)
class OutputChange:
    """How an item counts because its outputs differ."""

    kind: Transition
    cause: str
    """What the item has in common with others."""
    message: str


class UnchangedOutputs:
    """Enforces ``on_change = "fail"`` for one assessment of one gate."""

    def __init__(self, context: GateContext) -> None:
        self._context = context
        self._saw_noise = False
        self._proven: list[dict[str, str]] = []
        """The cells in which a difference that fails the gate has been proven."""
        self._explained: dict[Transition, int] = defaultdict(int)
        self.regexes: dict[str, None] = {}
        """The regexes that would mask the noise that was found."""

    def confirm(
        self,
        cell: dict[str, str],
        tasks: Sequence[Task],
        sides: tuple[RunsByTask, RunsByTask],
        decisive: Set[str],
    ) -> bool:
        """Add to ``sides`` the runs that tell a change from noise. False means that some are due.

        ``decisive`` has the keys of the tasks whose difference nothing could excuse.
        """
        baseline, candidate = sides

        def is_steady(task: Task) -> bool:
            old, new = _forms(baseline[task.key], candidate[task.key])
            return len(old) == len(new) == len({run.status for run in candidate[task.key]}) == 1

        # A baseline that failed by chance would let any output pass as a fix.
        firsts = ((t, baseline.get(t.key), candidate.get(t.key)) for t in tasks)
        fixed = [task for task, old, new in firsts if old and new and new[0].ok and not old[0].ok]
        if fixed and not self._run_again(cell, fixed, sides, 2):
            return False
        differing = [t for t in tasks if _differ(baseline.get(t.key, []), candidate.get(t.key, []))]
        differing.sort(key=lambda task: task.key not in decisive)
        for number, batch in enumerate(_growing_batches(differing, _FIRST_BATCH)):
            if number and cell in self._proven:
                break
            if not self._run_again(cell, batch, sides, 2):
                return False
            noisy = [task for task in batch if not is_steady(task)]
            # The first run's output may not be stored, and it takes two to show what varies.
            if not self._saw_noise and not self._run_again(cell, noisy[:3], sides, 3):
                return False
            self._saw_noise |= bool(noisy)
            for few in _growing_batches(list(filter(is_steady, batch)), 1):
                if cell in self._proven:
                    break
                if not self._run_again(cell, few, sides, _ATTEMPTS):
                    return False
                self._saw_noise |= not all(map(is_steady, few))
                steady = list(filter(is_steady, few))
                if self._saw_noise and not self._run_again(
                    cell, steady, sides, _ATTEMPTS_AMID_NOISE
                ):
                    return False
                if any(task.key in decisive and is_steady(task) for task in few):
                    self._proven.append(cell)
        return True

    def judge(self, kind: Transition, baseline: Runs, candidate: Runs) -> OutputChange | None:
        """How an item counts, if the difference in its outputs changes that."""
        compared = (Transition.CHANGED, Transition.STILL_FAILING)
        if kind not in compared or not _differ(baseline, candidate):
            return None
        old, new = _forms(baseline, candidate)
        if len(old) > 1 or len(new) > 1:
            return OutputChange(Transition.FLAKY, _NOISY, self._noise(old, new))
        message = _DIFFERS
        texts = self._texts(Transition.REGRESSED, [*old.values(), *new.values()])
        if texts and (line := first_difference(*texts)):
            message += f": {line}"
        if min(len(baseline), len(candidate)) < 2:
            message += " (not run again)"
        worse = Transition.REGRESSED if kind is Transition.CHANGED else Transition.WORSENED
        return OutputChange(worse, _DIFFERS, message)

    def _run_again(
        self,
        cell: dict[str, str],
        tasks: Sequence[Task],
        sides: tuple[RunsByTask, RunsByTask],
        attempts: int,
    ) -> bool:
        context = self._context
        assert context.baseline is not None
        before, after = (context.recipe(s, cell) for s in (context.baseline, context.candidate))
        # Each side makes a run for this pair. Stored runs may all share the date of an earlier day.
        gathered = [
            context.ledger.gather(own, tasks, Goal(attempts=attempts, rerun=other.key[:16]))
            for own, other in ((before, after), (after, before))
        ]
        if any(side.pending for side in gathered):
            return False
        for runs, side in zip(sides, gathered, strict=True):
            runs.update({task.key: side.runs.get(task.key, []) for task in tasks})
        return True

    def _noise(self, old: dict[object, Observation], new: dict[object, Observation]) -> str:
        sides = {"the baseline": old, "the candidate": new}
        noisy = {name: forms for name, forms in sides.items() if len(forms) > 1}
        message = f"{_NOISY} on {'both sides' if len(noisy) > 1 else min(noisy)}"
        for forms in noisy.values():
            if texts := self._texts(Transition.FLAKY, list(forms.values())):
                lines, regexes = varying_lines(*texts)
                self.regexes |= dict.fromkeys(regexes)
                return f"{message}: {'; '.join(lines)}" if lines else message
        return message

    def _texts(self, kind: Transition, runs: Sequence[Observation]) -> tuple[bytes, bytes] | None:
        """The outputs of two of the runs as they were compared, if they are stored and are text."""
        blobs = [blob for run in runs if (blob := _stored_text(run))]
        if len(blobs) < 2 or self._explained[kind] >= _MOST_EXPLAINED:
            return None
        self._explained[kind] += 1
        one, other = map(self._context.ledger.facts.evidence.text, blobs[:2])
        return None if one is None or other is None else (one, other)


class MaskingReport:
    """Collects the items whose outputs ``ignore`` masked completely, or could not mask."""

    def __init__(self) -> None:
        self._paths: dict[str, dict[str, None]] = defaultdict(dict)
        self._outputs = self._all_masked = 0

    def add(self, path: str, candidate: Runs) -> None:
        if candidate and candidate[0].output:
            self._outputs += 1
            if how := candidate[0].detail.get("ignore"):
                self._paths[how][path] = None
                self._all_masked += how == "all"

    def judge(self, context: GateContext, result: GateResult) -> None:
        for how, paths in self._paths.items():
            outputs = f"the output of {counted(len(paths), 'item')}"
            what, step = {
                "all": (
                    f"masks all of {outputs}, so nothing was compared",
                    "Make its regexes match only the text that varies.",
                ),
                "binary": (
                    f"does not apply to {outputs}, which is binary and was compared unmasked",
                    "Have the command write text, for example by disassembling its output.",
                ),
                "long": (
                    f"does not apply to lines of over {LONGEST_LINE >> 20} MiB in {outputs}",
                    "Have the command break its output into lines.",
                ),
            }[how]
            message = f"In gate {context.name}, `ignore` {what}: {listed(paths)}."
            reason = context.reason(Code.NO_EVIDENCE, message, step)
            reason = reason.model_copy(update={"files": tuple(paths)[:100]})
            mostly = how == "all" and 2 * self._all_masked > self._outputs
            if mostly and result.outcome is Outcome.PASS:
                result.reasons.append(reason)
                result.outcome = outcome_of(result.reasons)
            else:
                result.notes.append(reason)


def _forms(
    baseline: Runs, candidate: Runs
) -> tuple[dict[object, Observation], dict[object, Observation]]:
    """Each side's distinct outputs, each with a run that gave it and, if possible, stored it.

    Only runs that ended like the candidate's are compared, so that fixing an item is no change.
    """
    status = candidate[0].status if candidate else None

    def forms(runs: Runs) -> dict[object, Observation]:
        alike = [run for run in runs if run.status is status]
        return {run.output: run for run in sorted(alike, key=lambda run: bool(run.blobs))}

    return (forms(baseline), forms(candidate)) if status in (Status.OK, Status.WRONG) else ({}, {})


def _differ(baseline: Runs, candidate: Runs) -> bool:
    if len(baseline) == len(candidate) == 1 and baseline[0].output == candidate[0].output:
        return False
    old, new = _forms(baseline, candidate)
    return bool(old and new) and len(old.keys() | new.keys()) > 1


def _stored_text(run: Observation) -> str | None:
    return run.blobs.get("masked") or run.blobs.get("output")


def _growing_batches(tasks: Sequence[Task], size: int) -> Iterator[Sequence[Task]]:
    start = 0
    while start < len(tasks):
        yield tasks[start : start + size]
        start, size = start + size, size * 4
