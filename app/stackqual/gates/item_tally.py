"""Turns the runs of an item gate into its counts, reasons and outcome."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from heapq import nlargest

from stackqual.core.corpora import Item
from stackqual.core.gate_context import GateContext, GateResult, fault_reason, outcome_of
from stackqual.core.observations import (
    WORSE,
    Observation,
    Runs,
    Transition,
    same_outcomes,
    transition,
)
from stackqual.core.patterns import path_matcher
from stackqual.core.reasons import Code, Reason
from stackqual.core.reports import CellReport, ItemCost, ItemCounts, ItemReport, RunCost
from stackqual.core.signatures import signature, signature_of
from stackqual.core.text import cell_name, counted, listed
from stackqual.gates.changes.comparison import OutputChange, OutputComparison
from stackqual.gates.changes.noise import OutputPair
from stackqual.gates.failing import (
    Expected,
    ExpectedFailures,
    FailingOnBothSides,
    mostly_failing,
    still_failing,
)
from stackqual.gates.pull_claims import BreakClaims

_FEWEST_FAILING_IN_CELL = 10
"""A single cell is reported as ``mostly_failing`` only with at least this many old failures."""
_MOST_COSTS_SHOWN = 5
_HARMLESS = (Transition.SAME, Transition.FIXED, Transition.CHANGED, Transition.NOISY)
_Cell = tuple[tuple[str, str], ...]
_FirstRuns = tuple[str, dict[str, str], Observation | None, Observation]
"""An item's path and cell, with its first run on the baseline and on the candidate."""


@dataclass(slots=True)
class ItemVersion:
    """The baseline's or the candidate's version of an item, with its runs in one cell."""

    item: Item
    baseline: Runs
    candidate: Runs
    reference_failure: Observation | None
    """The failed run of the reference, if that prevented the item from being judged."""
    ran_as: str
    """The path that messages mention. Items with the same key share one run, under this path."""
    outputs: OutputPair | None
    """The runs that have an output, if both sides have one."""
    kind: Transition = Transition.UNKNOWN
    expected: str | None = None
    change: OutputChange | None = None
    """Set if the item counts as it does because of its outputs."""

    @property
    def is_held_back(self) -> bool:
        """Whether its outputs keep the gate from passing."""
        return bool(self.change and self.change.counts_against)

    @property
    def is_unsettled(self) -> bool:
        """Whether it may be worse, although its runs do not show that."""
        return self.is_held_back or self.kind in (Transition.FLAKY, Transition.UNKNOWN)

    @property
    def ok(self) -> bool:
        return bool(self.candidate) and all(run.ok for run in self.candidate)

    @property
    def worked(self) -> bool:
        return any(run.ok for run in self.baseline)

    def after(self, old: "ItemVersion") -> "ItemVersion":
        """This version as the replacement of ``old``.

        If ``old`` worked and this version fails on both sides, it takes the baseline runs of
        ``old``, so that it counts as a regression.
        """
        lost = old.worked and not (self.ok or self.worked)
        return replace(self, baseline=old.baseline) if lost else self


class ItemTally:
    """Collects one gate's items, and turns their transitions into the gate's result."""

    def __init__(
        self,
        context: GateContext,
        must_pass: Sequence[str],
        expected: Sequence[Expected],
        outputs: OutputComparison,
    ) -> None:
        self.context = context
        self.outputs = outputs
        self.noisy: list[ItemReport] = []
        self.unchecked: list[ItemReport] = []
        self.expected_failures = ExpectedFailures(context.name, expected)
        self.breaks = BreakClaims(context)
        self.costs: list[_FirstRuns] = []
        self.cells: dict[_Cell, Counter[str]] = defaultdict(Counter)
        self.meant_to_work = Counter[_Cell]()
        self.items: dict[Transition, list[ItemReport]] = {kind: [] for kind in Transition}
        self.ok = 0
        self.works = False
        self.ok_unwaived = 0
        self.flaky: list[ItemReport] = []
        self.unjudgeable: list[ItemReport] = []
        self.outdated: list[ItemReport] = []
        self.failed: list[ItemReport] = []
        self.must_pass = {pattern: path_matcher((pattern,)) for pattern in must_pass}
        self.matched: set[str] = set()
        self.not_passing: dict[str, None] = {}
        self.shows_must_pass = True

    def add(self, cell: dict[str, str], old: ItemVersion, new: ItemVersion | None) -> None:
        """Count one item in one cell. ``new`` is the candidate's version, if the pull edits it."""
        version = self._judge(old, cell)
        if new:
            version = _deciding(old, new := self._judge(new.after(old), cell))
        path, ok, kind, expected = old.item.path, version.ok, version.kind, version.expected
        baseline, candidate = version.baseline, version.candidate
        reference_failure = version.reference_failure
        outdated = old.kind in WORSE and new is not None and new.ok and new.kind in _HARMLESS
        outdated = outdated and not (new and new.is_held_back)
        if outdated or (old.kind in WORSE and old.item.removed):
            expected = self.breaks.claim_for(old.item)
        waived = self.context.is_waived(path)
        works = ok or bool(outdated and expected)
        self.ok += ok and not version.is_held_back
        self.works |= works
        self.ok_unwaived += works and not waived
        if candidate:
            self.costs.append((path, cell, baseline[0] if baseline else None, candidate[0]))
        self.cells[tuple(cell.items())][kind.value] += 1
        self.meant_to_work[tuple(cell.items())] += not (waived or expected)
        for pattern, matches in self.must_pass.items():
            if matches(path):
                self.matched.add(pattern)
                self.shows_must_pass &= ok and kind not in WORSE and not version.is_held_back
                # An item that got worse already has a reason of its own, unless it is excused.
                if (waived or expected) if kind in WORSE or version.is_held_back else not ok:
                    self.not_passing[path] = None

        harmless = kind in (Transition.FIXED, Transition.CHANGED)
        if kind is Transition.SAME:
            return
        message = _message(kind, baseline, candidate, reference_failure)
        failure, ran_as = next((run for run in candidate if not run.ok), None), version.ran_as
        if change := version.change:
            message, cause = change.message, change.cause
        elif harmless:
            cause = None
        else:
            cause = signature_of(failure, ran_as) if failure else signature(message, ran_as)
        if outdated or version is new:
            message = f"in the {'baseline' if outdated else 'candidate'}'s version, {message}"
        flaky = kind is Transition.FLAKY and not same_outcomes(baseline, candidate)
        item = ItemReport(
            path=path,
            cell=cell,
            transition=kind,
            message=f"{message}; expected: {expected}" if expected else message,
            signature=cause,
            expected=expected,
            form=None if new is None else "new" if version is new else "old",
            waived=waived
            and (flaky or version.is_held_back or kind in (*WORSE, Transition.UNKNOWN)),
            baseline=self.outputs.with_stored_blobs(baseline),
            candidate=self.outputs.with_stored_blobs(
                [reference_failure] if reference_failure else candidate
            ),
        )
        self.items[kind].append(item)
        if kind in WORSE and not (waived or expected):
            (self.outdated if outdated else self.failed).append(item)
        if reference_failure and not waived:
            self.unjudgeable.append(item)
        if flaky and not waived:
            self.flaky.append(item)
        if change and kind not in WORSE and not waived:
            (self.noisy if kind is Transition.NOISY else self.unchecked).append(item)

    def _judge(self, version: ItemVersion, cell: dict[str, str]) -> ItemVersion:
        kind = transition(version.baseline, version.candidate)
        if self.context.baseline is None and version.ok:
            kind = Transition.UNKNOWN if self.outputs.decides else Transition.FIXED
        if version.outputs:
            version.change = self.outputs.judge(kind, version.outputs)
            kind = version.change.kind if version.change else kind
        version.kind, version.expected = self.expected_failures.explain(
            version.item, cell, kind, version.candidate
        )
        return version

    def result(self, *, ignores_items: bool) -> GateResult:
        """The gate's result. ``ignores_items`` means that its command is not given the items."""
        counts = _counts(sum(self.cells.values(), Counter[str]()))
        reasons = [*self._failures(), *self._inconclusive_reasons()]
        if not reasons and not self.works:
            reasons.append(self._no_evidence(counts))
        elif not reasons and ignores_items:
            message = f"Gate {self.context.name} never passes its items to its command."
            reasons.append(
                self.context.reason(Code.NO_EVIDENCE, message, "Put {input} in its run.")
            )
        elif not reasons:
            reasons += self._mostly_failing()
        reasons += self._must_pass_reasons()
        old = [_failing_on_both_sides(item) for item in self.items[Transition.STILL_FAILING]]
        others = [
            f"{number:,} {kind.value.replace('_', ' ')}"
            for kind in Transition
            if (number := getattr(counts, kind)) and kind is not Transition.SAME
        ]
        listed_items = [item for items in self.items.values() for item in items]
        excused = sum(item.waived for item in listed_items)
        summary = ", ".join([f"{self.ok:,} of {counts.total:,} ok", *others])
        if self.breaks.count:
            summary += f"; {self.breaks.count:,} broken on purpose"
        return GateResult(
            outcome_of(reasons),
            f"{summary}; {excused:,} waived" if excused else summary,
            reasons,
            counts,
            [CellReport(cell=dict(c), counts=_counts(n)) for c, n in self.cells.items() if c],
            listed_items,
            _costliest(self.costs),
            notes=[
                *self.expected_failures.notes(),
                *self.breaks.notes(),
                *(() if self.outputs.decides else self._noise(Code.NOISY)),
                *still_failing(self.context.name, "item", old),
            ],
            confirmed=set(self.breaks.broken),
            excused=excused,
            others_pass=bool(self.ok_unwaived),
            shows_must_pass=self.shows_must_pass
            and self.matched == self.must_pass.keys()
            and not (ignores_items or self.context.ledger.faults),
        )

    def _failures(self) -> Iterator[Reason]:
        if failed := sorted(self.failed, key=lambda item: WORSE.index(item.transition)):
            step = "Compare the items' logs on both sides, fix the change and push."
            if self.outputs.decides:
                step = (
                    "Compare the items' outputs on both sides, fix the change and push. If the "
                    "outputs are meant to change, ask a maintainer to waive these items."
                )
            if removed := self.breaks.removed.intersection(item.path for item in failed):
                step += (
                    f" If a removed item is meant to break, say `Expect: breaks {min(removed)}`."
                )
            yield self._reason_about(failed, Code.GATE_FAILED, "got worse", step)

    def _inconclusive_reasons(self) -> Iterator[Reason]:
        context = self.context
        unknown = [item for item in self.items[Transition.UNKNOWN] if not item.waived]
        if self.outdated:
            step = (
                f"If that is intended, say `Expect: breaks {self.outdated[0].path}` in the pull, "
                "with a pattern or a list for several items. Otherwise fix the change."
            )
            what = "got worse in the version that the pull replaces"
            yield self._reason_about(self.outdated, Code.UNEXPECTED_BREAK, what, step)
        if self.flaky:
            step = "Find what makes them flaky. Every attempt counts, so a rerun will not clear it."
            what = "failed only some of the time"
            if not any(run.ok for item in self.flaky for run in item.candidate):
                what = "failed every time with this change, and not every time on the baseline"
                step = f"See whether the change breaks them, and fix it if so. Otherwise: {step}"
            yield self._reason_about(self.flaky, Code.FLAKY, what, step)
        if self.outputs.decides:
            yield from self._noise(Code.FLAKY)
        if self.unchecked:
            step = (
                "Have the command write an output that shows the metric, or ask a maintainer to "
                "look at these items and waive them."
            )
            yield self._reason_about(self.unchecked, Code.NO_EVIDENCE, "could not be judged", step)
        if self.unjudgeable:
            step = "Fix the reference on the target, or leave those items out with `only`."
            yield self._reason_about(self.unjudgeable, Code.INCOMPLETE, "could not be judged", step)
        if context.ledger.faults:
            yield fault_reason(
                context.ledger.faults[0], f"Part of gate {context.name}", context.name
            )
        elif len(unknown) > len(self.unjudgeable) + len(self.unchecked):
            what = "failed and cannot be compared, because the baseline does not build"
            step = "Fix the baseline's build in a pull of its own, or make these items pass."
            if self.outputs.decides:
                what = what.removeprefix("failed and ")
                step = "Fix the baseline's build. If this pull is that fix, waive the gate."
            yield self._reason_about(unknown, Code.BASELINE_BROKEN, what, step)

    def _noise(self, code: Code) -> Iterator[Reason]:
        if self.noisy:
            step = self.outputs.noise_step
            yield self._reason_about(self.noisy, code, "could not be compared", step)

    def _mostly_failing(self) -> list[Reason]:
        """The ``mostly_failing`` reason for the whole gate, or else for the first such cell."""
        cells: dict[_Cell, list[FailingOnBothSides]] = defaultdict(list)
        for item in self.items[Transition.STILL_FAILING]:
            if not (item.expected or self.context.is_waived(item.path)):
                cells[tuple(item.cell.items())].append(_failing_on_both_sides(item))
        parts = [("", [one for cell in cells.values() for one in cell], self.meant_to_work.total())]
        parts += [
            (f" with {cell_name(dict(cell))}", failing, self.meant_to_work[cell])
            for cell, failing in cells.items()
            if len(failing) >= _FEWEST_FAILING_IN_CELL
        ]
        name = self.context.name
        remedy = f"say so in [[gates.{name}.expected]], or leave them out with `only`"
        return [
            reason
            for where, failing, total in parts
            for reason in mostly_failing(name, "item", failing, total, remedy, where)
        ][:1]

    def _no_evidence(self, counts: ItemCounts) -> Reason:
        name = self.context.name
        if not counts.total:
            message = f"Gate {name} has nothing to run on: `only` matches no item."
            return self.context.reason(Code.NO_EVIDENCE, message, f"Check only in [gates.{name}].")
        example = next(item for items in self.items.values() for item in items)
        message = (
            f"No item of gate {name} is ok on the candidate. {example.path}: {example.message}"
        )
        step = "Check the gate's command, or give the corpus an item that the tool can handle."
        return self.context.reason(Code.NO_EVIDENCE, message, step)

    def _must_pass_reasons(self) -> Iterator[Reason]:
        name = self.context.name
        if unmatched := [pattern for pattern in self.must_pass if pattern not in self.matched]:
            message = f"Gate {name} must pass {listed(unmatched)}, and has no such item."
            yield self.context.reason(
                Code.EVIDENCE_MISSING, message, "Add matching items to the corpus."
            )
        if self.not_passing:
            message = f"Gate {name} must pass {listed(self.not_passing)}, and does not."
            step = "Make those items work in every cell."
            yield self.context.reason(Code.EVIDENCE_MISSING, message, step)

    def _reason_about(
        self, items: list[ItemReport], code: Code, what: str, next_step: str
    ) -> Reason:
        paths = list(dict.fromkeys(item.path for item in items))
        cells = list(dict.fromkeys(cell_name(item.cell) for item in items if item.cell))
        where = f" with {listed(cells)}" if cells else ""
        message = (
            f"In gate {self.context.name}, {counted(len(paths), 'item')} {what}{where}: "
            f"{listed(paths)}. {'First' if len(items) > 1 else 'Cause'}: {items[0].message}"
        )
        files = tuple(paths[:100])
        return Reason(
            code=code, message=message, next_step=next_step, gate=self.context.name, files=files
        )


def _deciding(old: ItemVersion, new: ItemVersion) -> ItemVersion:
    """Choose which version of an edited item counts: the worse, or else the more informative."""
    if old.kind in WORSE:
        return old
    if new.kind in (*WORSE, Transition.UNKNOWN):
        return new
    if new.is_held_back:
        return new
    if old.is_unsettled:
        return old
    if new.is_unsettled or (old.ok and not new.ok):
        return new
    return new if old.kind is Transition.SAME and new.kind is not Transition.SAME else old


def _failing_on_both_sides(item: ItemReport) -> FailingOnBothSides:
    return FailingOnBothSides(item.path, item.message)


def _counts(transitions: Counter[str]) -> ItemCounts:
    return ItemCounts(total=transitions.total(), **transitions)


def _message(
    kind: Transition, baseline: Runs, candidate: Runs, reference_failure: Observation | None
) -> str:
    """The line that describes an item in reports."""
    if reference_failure:
        return f"the reference gave no usable result: {reference_failure.message}"
    before = next((run.message for run in baseline if not run.ok), "")
    after = next((run.message for run in candidate if not run.ok), "")
    if kind is Transition.STILL_FAILING and before != after:
        return f"{after} (before: {before or 'ok'})"
    if kind is Transition.FIXED:
        return f"before: {before or 'the baseline did not build'}"
    fallbacks = {Transition.UNKNOWN: "no result", Transition.CHANGED: "the output differs"}
    silent = "exited 0 but printed no output, unlike the baseline"
    return after or fallbacks.get(kind) or candidate[0].message or silent


def _costliest(runs: list[_FirstRuns]) -> tuple[ItemCost, ...]:
    """The items that were slowest on the candidate, and then those that used the most memory."""
    slowest = nlargest(_MOST_COSTS_SHOWN, runs, key=lambda run: run[3].seconds)
    largest = nlargest(_MOST_COSTS_SHOWN, runs, key=lambda run: run[3].peak_memory)
    return tuple(
        ItemCost(path=path, cell=cell, baseline=before and _cost(before), candidate=_cost(after))
        for path, cell, before, after in [*slowest, *(r for r in largest if r not in slowest)]
    )


def _cost(run: Observation) -> RunCost:
    return RunCost(seconds=run.seconds, peak_memory=run.peak_memory)
