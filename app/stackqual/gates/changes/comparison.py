"""The part of an item gate's assessment that compares the outputs of the two sides.

It first runs some of the differing items again, to find noise. A worker then compares the steady
outputs, and the items that its report features run again too. If the gate has ``limits`` or
``on_change = "fail"``, the comparison decides the verdict. Otherwise it only describes the change.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from stackqual.core.changes import ChangeSummary
from stackqual.core.gate_context import GateContext, GateResult, fault_reason, outcome_of
from stackqual.core.jobs import GateRecipe, Goal
from stackqual.core.observations import WORSE, Observation, Runs, Transition, is_fixed
from stackqual.core.reasons import Code, Reason
from stackqual.core.records import digest
from stackqual.core.text import counted, listed
from stackqual.gates.changes.job import EMPTY, ComparedItem, Findings, Request
from stackqual.gates.changes.limits import Limit
from stackqual.gates.changes.metrics import BUILT_IN, OCCUPANCY, SPILLS
from stackqual.gates.changes.noise import OutputPair, Reruns
from stackqual.gates.formats.text import first_difference, varying_lines

_FEWEST_REMADE, _SHARE_REMADE = 32, 10
"""Unless a limit needs them, at most 32 items are made again unasked, or one in 10 of a corpus."""
_MOST_QUOTED = 10
"""For how many items of each sort the stored outputs are read, to quote their lines."""
_MOST_FILES_NAMED = 100
_DIFFERS = "the output differs from the baseline's"
_NOISY = "the output is noisy"
_UNCHECKED = "the limits could not be checked"
RemadeBlobs = Mapping[str, Mapping[str, str]]
"""The blobs that were stored later than the runs, by ``output_key``."""


@dataclass(frozen=True)
class OutputChange:
    """How an item counts because of its outputs."""

    kind: Transition
    cause: str
    """What the item has in common with others."""
    message: str
    counts_against: bool = True
    """Whether it keeps the gate from passing."""


class OutputComparison:
    """Compares the outputs for one assessment of one gate."""

    def __init__(self, context: GateContext, forbids_change: bool, limits: Mapping[str, Limit]):
        self._context, self.forbids_change, self._limits = context, forbids_change, limits
        self.decides = forbids_change or bool(limits)
        # A description that could not be made must not change the verdict.
        self._ledger = context.ledger if self.decides else replace(context.ledger, faults=[])
        self._pairs: list[OutputPair] = []
        self._without_baseline: list[OutputPair] = []
        self._replaced: set[OutputPair] = set()
        self._compared: list[OutputPair] = []
        self._findings = Findings()
        self._over_limit: dict[OutputPair, dict[str, str]] = {}
        self._unchecked: dict[OutputPair, str] = {}
        self._blobs: dict[str, dict[str, str]] = {}
        self._quoted = Counter[Transition]()
        self._regexes: dict[str, None] = {}

    def add(self, pair: OutputPair, *, is_replaced: bool) -> OutputPair | None:
        """Add an item's runs, and return them if both sides have an output.

        ``is_replaced`` means that the pull's version of the item is added too, so that the totals
        do not need this one.
        """
        if not pair.baseline or not pair.candidate:
            self._without_baseline += [pair] * bool(pair.candidate)
            return None
        self._pairs.append(pair)
        if is_replaced:
            self._replaced.add(pair)
        return pair

    def compare(self) -> bool:
        """Ask for the runs and the analysis that are needed. Return false while any is due."""
        context = self._context
        describes = context.ledger.facts.describes_changes
        if context.baseline is None or not (self.decides or describes):
            return True
        reruns = Reruns(context, self._ledger, self._pairs)
        # A baseline that failed by chance would let any output pass as a fix.
        if self.decides and not reruns.run(self._without_baseline):
            return False
        differing = (pair for pair in self._pairs if pair.outputs_differ and self._is_judged(pair))
        forbidden = (pair for pair in differing if not is_fixed(pair.baseline, pair.candidate))
        if self.forbids_change and not reruns.prove(forbidden):
            return False
        if not reruns.sample():
            return False
        if not (self._limits or describes):
            return True
        self._compared = [pair for pair in self._pairs if pair.differs and not pair.noisy_sides]
        if (self._compared or self._may_lack_a_metric()) and not self._analyse():
            return False
        examples = (self._compared[number] for number in self._findings.examples)
        return reruns.prove(filter(self._is_judged, self._over_limit)) and reruns.confirm(examples)

    def judge(self, kind: Transition, pair: OutputPair) -> OutputChange | None:
        """How an item counts, if its outputs make that differ from ``kind``."""
        if kind in (*WORSE, Transition.UNKNOWN):
            return None
        # A fix changes the output, but it is still held to the limits.
        must_equal = self.forbids_change and kind is not Transition.FIXED
        if pair.noisy_sides and (must_equal or self._limits or kind is Transition.CHANGED):
            return OutputChange(Transition.NOISY, _NOISY, self._noise(pair), self.decides)
        if self.decides and self._ledger.faults:
            return None  # The difference is not proven, and the fault makes the gate inconclusive.
        if varying := sorted(pair.noisy_metrics.intersection(self._limits)):
            message = f"{listed(varying)} differs between two runs of one side"
            return OutputChange(Transition.NOISY, "a metric is noisy", message)
        worse = Transition.WORSENED if kind is Transition.STILL_FAILING else Transition.REGRESSED
        if must_equal and pair.outputs_differ:
            return OutputChange(worse, _DIFFERS, self._difference(pair))
        if over := self._over_limit.get(pair):
            return OutputChange(
                worse, f"over the limit on {listed(over)}", "; ".join(over.values())
            )
        if why := self._unchecked.get(pair) or self._unreadable_metric(pair):
            return OutputChange(Transition.UNKNOWN, _UNCHECKED, f"{_UNCHECKED}: {why}")
        return None

    def with_stored_blobs(self, runs: Runs) -> tuple[Observation, ...]:
        """The runs, with the outputs that were made again and the programs that were read."""
        return tuple(
            replace(run, blobs={**run.blobs, **blobs})
            if (blobs := self._blobs.get(output_key(run)))
            else run
            for run in runs
        )

    @property
    def noise_step(self) -> str:
        step = "Make the outputs repeatable, or mask the text that varies"
        if regexes := ", ".join(f"'{regex}'" for regex in list(self._regexes)[:3]):
            gate = f"[gates.{self._context.name}]"
            return f"{step} by adding `ignore = [{regexes}]` to {gate} on the target."
        return f"{step} with `ignore`."

    def conclude(self, result: GateResult) -> None:
        """Add the summary of the changes to the gate's result, with its notes and reasons."""
        context, found = self._context, self._findings
        noisy = len({(p.path, *p.cell.values()) for p in self._pairs if p.noisy_sides})
        if noisy or self._compared:
            summary = found.summary
            if summary.report is None:
                changed = sum(pair.outputs_differ for pair in self._compared)
                summary = ChangeSummary(changed=changed, unread=changed)
            result.changes = summary.model_copy(update={"noisy": noisy})
        result.notes += [*self._cost_notes(), *self._noisy_metric_notes()]
        if not self.decides and self._ledger.faults:
            what = f"The comparison of the outputs of gate {context.name}"
            result.notes.append(fault_reason(self._ledger.faults[0], what, context.name))
        if found.unmeasured_limits and not result.reasons:
            message = (
                f"Gate {context.name} has a limit on {listed(found.unmeasured_limits)}, but no "
                "output or log of the candidate shows such a figure."
            )
            step = f"Check `limits` and `metrics` in [gates.{context.name}]."
            result.reasons.append(context.reason(Code.NO_EVIDENCE, message, step))
            result.outcome, result.others_pass = outcome_of(result.reasons), False

    def _is_judged(self, pair: OutputPair) -> bool:
        return not self._context.is_waived(pair.path)

    def _may_lack_a_metric(self) -> bool:
        """Whether only the outputs can show that each limited metric of the policy exists."""
        wanted = self._limits.keys() - BUILT_IN
        for pair in self._pairs if wanted else ():
            wanted -= _log_metrics(pair, pair.candidate).keys()
        return bool(wanted and self._pairs)

    def _analyse(self) -> bool:
        """Have a worker compare the outputs, after making again those that are not stored."""
        recipe = self._analysis_recipe(is_final=False)
        done = self._ledger.gather(recipe)
        if done.whole and (missing := Findings.model_validate(done.whole[-1].detail).missing):
            token = f"{recipe.key[:16]}-{len(done.whole)}"
            if not self._remake(missing, token):
                return False
            done = self._ledger.gather(self._analysis_recipe(is_final=True, after=token))
        if not done.whole:
            return not done.pending
        run, compared = done.whole[-1], self._compared
        self._findings = found = Findings.model_validate(run.detail)
        self._over_limit = {compared[number]: over for number, over in found.over_limit.items()}
        self._unchecked = {compared[number]: why for number, why in found.unchecked.items()}
        for pair in compared if run.blobs else ():
            for runs in (pair.baseline, pair.candidate):
                if program := run.blobs.get(self._first_blob(runs) or ""):
                    self._blobs.setdefault(output_key(runs[0]), {})["program"] = program
        return True

    def _analysis_recipe(self, *, is_final: bool, after: str = "") -> GateRecipe:
        compared = set(self._compared)
        steady = [p for p in self._pairs if not (p in compared or p in self._replaced)]
        return analysis_recipe(
            self._context, self._compared, steady, self._first_blob, self._limits, is_final, after
        )

    def _first_blob(self, runs: Runs) -> str | None:
        """What later attempts stored is left out, so that they do not cause a new analysis."""
        return stored_blob(runs[:1], self._blobs)

    def _remake(self, missing: Sequence[tuple[int, int]], token: str) -> bool:
        context, pending = self._context, False
        numbers = list(dict.fromkeys(number for number, _ in missing))
        allowed = max(_FEWEST_REMADE, len(self._pairs) // _SHARE_REMADE)
        chosen = set(numbers if self._limits else numbers[:allowed])
        tasks: dict[tuple[int, tuple[tuple[str, str], ...]], list[OutputPair]] = {}
        for number, side in missing:
            if number in chosen:
                pair = self._compared[number]
                tasks.setdefault((side, tuple(pair.cell.items())), []).append(pair)
        for (side, cell), pairs in tasks.items():
            built = context.candidate if side else context.baseline
            assert built is not None
            recipe = context.recipe(built, dict(cell), "remake")
            made = self._ledger.gather(recipe, [pair.task for pair in pairs], Goal(rerun=token))
            pending |= made.pending
            # A noisy output comes out with another digest, and so stays missing.
            for *_, run in made.runs.values():
                if run.output and run.blobs:
                    self._blobs[output_key(run)] = dict(run.blobs)
        return not pending

    def _unreadable_metric(self, pair: OutputPair) -> str | None:
        for run in (pair.baseline[0], pair.candidate[0]) if self._limits else ():
            for name, value in run.detail.get("metrics", {}).items():
                if value is None and name in self._limits:
                    return f"a match of the metric {name} is not a number"
        return None

    def _noise(self, pair: OutputPair) -> str:
        sides = pair.noisy_sides
        message = f"{_NOISY} on {'both sides' if len(sides) > 1 else min(sides)}"
        for runs in sides.values():
            if texts := self._texts(Transition.NOISY, runs):
                lines, regexes = varying_lines(*texts)
                self._regexes |= dict.fromkeys(regexes)
                return f"{message}: {'; '.join(lines)}" if lines else message
        return message

    def _difference(self, pair: OutputPair) -> str:
        message = _DIFFERS
        texts = self._texts(Transition.REGRESSED, [pair.baseline[-1], pair.candidate[-1]])
        if texts and (line := first_difference(*texts)):
            message += f": {line}"
        if min(len(pair.baseline), len(pair.candidate)) < 2:
            message += " (not run again)"
        return message

    def _texts(self, kind: Transition, runs: Runs) -> tuple[bytes, bytes] | None:
        """The outputs of two of the runs as they were compared, if they are stored and are text."""
        blobs = [
            blob for run in runs if (blob := run.blobs.get("masked") or run.blobs.get("output"))
        ]
        if len(blobs) < 2 or self._quoted[kind] >= _MOST_QUOTED:
            return None
        self._quoted[kind] += 1
        one, other = map(self._context.ledger.facts.evidence.text, blobs[:2])
        return None if one is None or other is None else (one, other)

    def _cost_notes(self) -> Iterator[Reason]:
        found, name = self._findings, self._context.name
        for what, metrics, (count, costs) in (
            ("registers start to spill", SPILLS, found.spilling),
            ("occupancy falls", (OCCUPANCY,), found.less_occupancy),
        ):
            # A cost that is over its limit already has a reason.
            if all(cost.metric in found.over_limit.get(cost.item, ()) for cost in costs):
                continue
            keys = ", ".join(f"{metric} = 0" for metric in metrics if metric not in self._limits)
            limit = f" To make it a failure, add `limits = {{ {keys} }}` to [gates.{name}]."
            paths = tuple(dict.fromkeys(self._compared[cost.item].path for cost in costs))
            yield Reason(
                code=Code.COST_GREW,
                message=f"In gate {name}, {what} in {counted(count, 'kernel')}, in "
                f"{listed(paths)}. {'In the first' if count > 1 else 'There'}, {costs[0].message}.",
                next_step=f"Check that this cost is acceptable.{limit if keys else ''}",
                gate=name,
                files=paths,
            )

    def _noisy_metric_notes(self) -> Iterator[Reason]:
        varying = {p.path: some for p in self._pairs if (some := p.noisy_metrics)}
        if names := sorted(set[str]().union(*varying.values()) - self._limits.keys()):
            message = (
                f"In gate {self._context.name}, {listed(names)} differs between two runs of one "
                f"side, and so is not compared, for {listed(varying)}."
            )
            step = "Measure a figure that varies with a `benchmark` gate."
            note = self._context.reason(Code.NOISY, message, step)
            yield note.model_copy(update={"files": tuple(varying)[:_MOST_FILES_NAMED]})


def analysis_recipe(
    context: GateContext,
    compared: Sequence[OutputPair],
    steady: Sequence[OutputPair],
    blob_of: Callable[[Runs], str | None],
    limits: Mapping[str, Limit],
    is_final: bool,
    after: str,
) -> GateRecipe:
    """The recipe that compares the outputs. ``steady`` items only count in the totals."""
    outputs, logged, items = Counter(blob_of(p.candidate) for p in steady), Counter[str](), []
    for pair in steady:
        logged.update(_log_metrics(pair, pair.candidate))
    for pair in compared:
        blobs = blob_of(pair.baseline), blob_of(pair.candidate)
        old, new = _log_metrics(pair, pair.baseline), _log_metrics(pair, pair.candidate)
        figures = (old, new) if old or new else None
        items.append(ComparedItem(pair.path, pair.cell, blobs, pair.outputs_differ, figures))
    request = Request.model_construct(
        items=items,
        unstored=outputs.pop(None, 0),
        unchanged={blob: copies for blob, copies in outputs.items() if blob},
        steady_figures=dict(logged),
        limits=dict(limits),
        is_final=is_final,
    )
    given = {"request": dict(request), "after": after}
    return context.recipe(context.candidate, role="compare", given=given)


def stored_blob(runs: Runs, remade: RemadeBlobs) -> str | None:
    """The blob of the first run's output, or None if it is not stored."""
    if not (key := output_key(runs[0])):
        return EMPTY
    stores = (remade.get(key, {}), *(run.blobs for run in runs if output_key(run) == key))
    return next((blobs["output"] for blobs in stores if "output" in blobs), None)


def output_key(run: Observation) -> str:
    """Names a run's output. Its digest is not enough if ``ignore`` masks one of its metrics."""
    hidden = run.detail.get("metric_digests")
    return digest(run.output, hidden) if hidden else run.output or ""


def _log_metrics(pair: OutputPair, runs: Runs) -> dict[str, float]:
    """One side's metrics from the log, without those that vary or are not numbers on any side."""
    if not (found := runs[0].detail.get("metrics")):
        return {}
    firsts = (side[0].detail.get("metrics", {}) for side in (pair.baseline, pair.candidate))
    unusable = pair.noisy_metrics.union(n for one in firsts for n in one if one[n] is None)
    return {name: value for name, value in found.items() if name not in unusable}
