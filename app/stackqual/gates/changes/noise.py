"""Tells a changed output from a noisy one, which differs between two runs of one side.

Running every changed item again would double the cost of a gate whose outputs all changed. So only
a sample runs again, and the rest follow if the sample shows any noise.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from stackqual.core.gate_context import GateContext, GateResult, outcome_of
from stackqual.core.jobs import Goal, Ledger, Task
from stackqual.core.observations import Observation, Runs, Status
from stackqual.core.reasons import Code
from stackqual.core.reports import Outcome
from stackqual.core.text import counted, listed
from stackqual.gates.formats.text import LONGEST_LINE

_FEWEST_RERUNS, _SHARE_RERUN = 8, 10
"""Without noise, at most 8 items run again, or one in 10 of a larger corpus."""
_LARGEST_SAMPLE = 64
_FIRST_BATCH = 10
"""How many differing items always run again if a difference fails the gate."""
_ATTEMPTS, _ATTEMPTS_AMID_NOISE = 5, 12
"""How often one item must give the same output on each side, before its difference fails the gate.

An output that takes one of two forms at random looks steady in two runs of each side once in eight
times. A corpus that has shown noise may have thousands of such items, and so needs more runs.
"""
_WITH_OUTPUT = (Status.OK, Status.WRONG)
_METRIC_DETAILS = ("metrics", "metric_digests")


@dataclass(slots=True, eq=False)
class OutputPair:
    """The runs that gave an output, of one version of one item in one cell."""

    path: str
    cell: dict[str, str]
    task: Task
    baseline: Runs
    candidate: Runs
    is_decisive: bool
    """Whether no `Expect: breaks` claim could excuse a difference."""

    def __post_init__(self) -> None:
        self.baseline, self.candidate = _with_output(self.baseline), _with_output(self.candidate)

    @property
    def outputs_differ(self) -> bool:
        """Whether the first runs differ, so that the answer stays the same as reruns finish."""
        return self.baseline[0].output != self.candidate[0].output

    @property
    def differs(self) -> bool:
        """Whether the first runs differ in their outputs, or in the policy's own metrics."""
        return _form(self.baseline[0]) != _form(self.candidate[0])

    @property
    def repeats(self) -> bool:
        """Whether each side's second run agrees with its first. Later runs cannot change that."""
        return all(
            _form(runs[0]) == _form(runs[min(1, len(runs) - 1)])
            for runs in (self.baseline, self.candidate)
        )

    @property
    def noisy_sides(self) -> dict[str, list[Observation]]:
        """For each side that gave several outputs, a run of each that stored it, if one did."""
        if len(self.baseline) == len(self.candidate) == 1:
            return {}
        sides = {"the baseline": self.baseline, "the candidate": self.candidate}
        forms = {
            name: {run.output: run for run in sorted(runs, key=lambda run: bool(run.blobs))}
            for name, runs in sides.items()
        }
        return {name: list(runs.values()) for name, runs in forms.items() if len(runs) > 1}

    @property
    def noisy_metrics(self) -> set[str]:
        """The policy's own metrics that vary on one side, although the output may not."""
        return {
            name
            for first, *later in (self.baseline, self.candidate)
            for run in later
            for key in _METRIC_DETAILS
            for name, _ in first.detail.get(key, {}).items() ^ run.detail.get(key, {}).items()
        }

    @property
    def is_steady(self) -> bool:
        return not (self.noisy_sides or self.noisy_metrics)


class Reruns:
    """Asks for the runs that tell changes from noise. Each method returns false while any is due.

    The next assessment finds the new runs among the gate's own, so they count like any attempt.
    """

    def __init__(self, context: GateContext, ledger: Ledger, pairs: Sequence[OutputPair]) -> None:
        self._context, self._ledger = context, ledger
        # Items with equal content share one task in each cell.
        distinct = {id(pair.task): pair for pair in pairs}.values()
        self._differing = [pair for pair in distinct if pair.differs]
        self._saw_noise = not all(pair.is_steady for pair in distinct)
        self._allowed = max(_FEWEST_RERUNS, len(distinct) // _SHARE_RERUN)
        self._sample_size = min(self._allowed // 2, _LARGEST_SAMPLE)

    def sample(self) -> bool:
        """Run a sample of the differing items again, or all of them once there is noise."""
        differing = self._differing
        if self._saw_noise:
            # It takes two stored outputs to show what varies, and the first may not be stored.
            unshown = [
                pair
                for pair in differing[:_FEWEST_RERUNS]
                if not all(run.blobs for runs in pair.noisy_sides.values() for run in runs)
            ]
            steady = [pair for pair in differing if pair.repeats][: self._allowed]
            return self.run(differing) and self.run(unshown, 3) and self.run(steady, _ATTEMPTS)
        if len(differing) > self._allowed:
            differing = differing[:: len(differing) // self._sample_size][: self._sample_size]
        return self.run(differing)

    def confirm(self, pairs: Iterable[OutputPair]) -> bool:
        """Run the first few of these items again, since reviewers will look at them first."""
        return self.run(list(dict.fromkeys(pairs))[: self._sample_size])

    def prove(self, pairs: Iterable[OutputPair]) -> bool:
        """Run items whose difference fails the gate, until one is proven steady in each cell."""
        cells = defaultdict(list)
        for pair in sorted(pairs, key=lambda pair: not pair.is_decisive):
            cells[tuple(pair.cell.values())].append(pair)
        attempts = _ATTEMPTS_AMID_NOISE if self._saw_noise else _ATTEMPTS
        proven = [self._prove_one(in_cell, attempts) for in_cell in cells.values()]
        return all(proven)

    def run(self, pairs: Iterable[OutputPair], attempts: int = 2) -> bool:
        context, cells = self._context, defaultdict(list)
        for pair in pairs:
            cells[tuple(pair.cell.items())].append(pair.task)
        pending = False
        for cell, tasks in cells.items():
            assert context.baseline is not None
            sides = [context.recipe(s, dict(cell)) for s in (context.baseline, context.candidate)]
            # Each side makes a run for this pair. Stored runs may all share the date of an earlier
            # day.
            for own, other in (sides, sides[::-1]):
                goal = Goal(attempts=attempts, rerun=other.key[:16])
                pending |= self._ledger.gather(own, tasks, goal).pending
        return not pending

    def _prove_one(self, pairs: Sequence[OutputPair], attempts: int) -> bool:
        for batch in _growing_batches(pairs, _FIRST_BATCH):
            if not self.run(batch):
                return False
            for few in _growing_batches([pair for pair in batch if pair.repeats], 1):
                if not self.run(few, attempts):
                    return False
                if any(pair.is_decisive and pair.is_steady for pair in few):
                    return True
        return True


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


def _with_output(runs: Runs) -> Runs:
    # A large corpus would need a lot of memory for copies of lists that lose nothing.
    kept = [run for run in runs if run.status in _WITH_OUTPUT]
    return runs if len(kept) == len(runs) else kept


def _form(run: Observation) -> object:
    return run.output, *map(run.detail.get, _METRIC_DETAILS)


def _growing_batches(pairs: Sequence[OutputPair], size: int) -> Iterator[Sequence[OutputPair]]:
    start = 0
    while start < len(pairs):
        yield pairs[start : start + size]
        start, size = start + size, size * 4
