"""Counts an item gate's transitions and turns them into its outcome."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from stackqual.domain.failing import Unwell, mostly_failing, still_failing
from stackqual.domain.globs import path_matcher
from stackqual.domain.observations import Observation
from stackqual.domain.reasons import Code, Reason
from stackqual.domain.reports import CellReport, Counts, ItemReport
from stackqual.domain.signatures import signature, signature_of
from stackqual.domain.transitions import WORSE, Runs, Transition, same_outcomes, transition
from stackqual.domain.trial import Result, Trial, fault_reason, outcome_of
from stackqual.domain.wording import cell_name, counted, listed
from stackqual.gates.breaks import Breaks
from stackqual.gates.costs import Costed, costliest
from stackqual.gates.expected import Expected, Register
from stackqual.gates.forms import Form, deciding

HARMLESS_KEPT = 1000
"""How many ``fixed`` and ``changed`` items are listed. All are counted."""
_FEW = 10
"""A cell of a small corpus is not held against the gate for fewer old failures than this."""
_Cell = tuple[tuple[str, str], ...]
_HARMLESS = (Transition.SAME, Transition.FIXED, Transition.CHANGED)


class Tally:
    def __init__(
        self, trial: Trial, must_pass: Sequence[str], expected: Sequence[Expected]
    ) -> None:
        self.trial = trial
        self.register = Register(trial.name, expected)
        self.breaks = Breaks(trial)
        self.costs: list[Costed] = []
        self.cells: dict[_Cell, Counter[str]] = defaultdict(Counter)
        self.meant_to_work = Counter[_Cell]()
        self.items: dict[Transition, list[ItemReport]] = {kind: [] for kind in Transition}
        self.ok = 0
        self.works = False
        self.ok_unwaived = 0
        self.unsteady: list[ItemReport] = []
        self.obstructed: list[ItemReport] = []
        self.outdated: list[ItemReport] = []
        self.failed: list[ItemReport] = []
        self.must_pass = {pattern: path_matcher((pattern,)) for pattern in must_pass}
        self.matched: set[str] = set()
        self.not_passing: dict[str, None] = {}
        self.shows_must_pass = True

    def add(self, cell: dict[str, str], old: Form, new: Form | None) -> None:
        form = self._judge(old, cell)
        if new:
            form = deciding(old, new := self._judge(new.after(old), cell))
        path, ok, kind, expected = old.item.path, form.ok, form.kind, form.expected
        baseline, candidate, obstacle = form.baseline, form.candidate, form.obstacle
        outdated = old.kind in WORSE and new is not None and new.ok and new.kind in _HARMLESS
        if outdated or (old.kind in WORSE and old.item.removed):
            expected = self.breaks.claim_for(old.item)
        waived = self.trial.is_waived(path)
        works = ok or bool(outdated and expected)
        self.ok += ok
        self.works |= works
        self.ok_unwaived += works and not waived
        if candidate:
            self.costs.append((path, cell, baseline[0] if baseline else None, candidate[0]))
        self.cells[tuple(cell.items())][kind.value] += 1
        self.meant_to_work[tuple(cell.items())] += not (waived or expected)
        for pattern, matches in self.must_pass.items():
            if matches(path):
                self.matched.add(pattern)
                self.shows_must_pass &= ok and kind not in WORSE
                # One that got worse holds the gate up, which says enough unless it is excused.
                if (waived or expected) if kind in WORSE else not ok:
                    self.not_passing[path] = None

        harmless = kind in (Transition.FIXED, Transition.CHANGED)
        if kind is Transition.SAME or (harmless and len(self.items[kind]) >= HARMLESS_KEPT):
            return
        message = _message(kind, baseline, candidate, obstacle)
        failure, ran_as = next((run for run in candidate if not run.ok), None), form.ran_as
        cause = signature_of(failure, ran_as) if failure else signature(message, ran_as)
        if outdated or form is new:
            message = f"in its {'old' if outdated else 'new'} form, {message}"
        unsteady = kind is Transition.FLAKY and not same_outcomes(baseline, candidate)
        item = ItemReport(
            path=path,
            cell=cell,
            transition=kind,
            message=f"{message}; expected: {expected}" if expected else message,
            signature=None if harmless else cause,
            expected=expected,
            form=None if new is None else "new" if form is new else "old",
            waived=waived and (unsteady or kind in (*WORSE, Transition.UNKNOWN)),
            baseline=tuple(baseline),
            candidate=(obstacle,) if obstacle else tuple(candidate),
        )
        self.items[kind].append(item)
        if kind in WORSE and not (waived or expected):
            (self.outdated if outdated else self.failed).append(item)
        if obstacle and not waived:
            self.obstructed.append(item)
        if unsteady and not waived:
            self.unsteady.append(item)

    def _judge(self, form: Form, cell: dict[str, str]) -> Form:
        kind = transition(form.baseline, form.candidate)
        if self.trial.baseline is None and form.ok:
            kind = Transition.FIXED
        form.kind, form.expected = self.register.explain(form.item, cell, kind, form.candidate)
        return form

    def result(self, *, unread: bool) -> Result:
        counts = _counts(sum(self.cells.values(), Counter[str]()))
        reasons = [*self._failures(), *self._doubts()]
        if not reasons and not self.works:
            reasons.append(self._no_evidence(counts))
        elif not reasons and unread:
            message = f"Gate {self.trial.name} never hands its items to its command."
            reasons.append(self.trial.reason(Code.NO_EVIDENCE, message, "Put {input} in its run."))
        elif not reasons:
            reasons += self._mostly_failing()
        reasons += self._demands()
        old = [_unwell(item) for item in self.items[Transition.STILL_FAILING]]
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
        return Result(
            outcome_of(reasons),
            f"{summary}; {excused:,} waived" if excused else summary,
            reasons,
            counts,
            [CellReport(cell=dict(c), counts=_counts(n)) for c, n in self.cells.items() if c],
            listed_items,
            costliest(self.costs),
            notes=[
                *self.register.notes(),
                *self.breaks.notes(),
                *still_failing(self.trial.name, "item", old),
            ],
            confirmed=set(self.breaks.broken),
            excused=excused,
            others_pass=bool(self.ok_unwaived),
            shows_must_pass=self.shows_must_pass
            and self.matched == self.must_pass.keys()
            and not (unread or self.trial.ledger.faults),
        )

    def _failures(self) -> Iterator[Reason]:
        if failed := sorted(self.failed, key=lambda item: WORSE.index(item.transition)):
            step = "Compare the items' logs on both sides, mend the change and push."
            if removed := self.breaks.removed.intersection(item.path for item in failed):
                step += (
                    f" If a removed item is meant to break, say `Expect: breaks {min(removed)}`."
                )
            yield self._about(failed, Code.GATE_FAILED, "got worse", step)

    def _doubts(self) -> Iterator[Reason]:
        trial = self.trial
        unknown = [item for item in self.items[Transition.UNKNOWN] if not item.waived]
        if self.outdated:
            step = (
                f"If that is meant, say `Expect: breaks {self.outdated[0].path}` in the pull, "
                "with a pattern or a list for several items. Otherwise mend the change."
            )
            what = "got worse in the form that the pull replaces"
            yield self._about(self.outdated, Code.UNEXPECTED_BREAK, what, step)
        if self.unsteady:
            step = "Find what makes them unsteady. Every attempt counts, so a rerun won't clear it."
            what = "failed only some of the time"
            if not any(run.ok for item in self.unsteady for run in item.candidate):
                what = "failed every time with this change, and not every time on the baseline"
                step = f"See whether the change breaks them, and mend it if so. Otherwise: {step}"
            yield self._about(self.unsteady, Code.FLAKY, what, step)
        if self.obstructed:
            step = "Mend the reference on the target, or leave those items out with `only`."
            yield self._about(self.obstructed, Code.INCOMPLETE, "could not be judged", step)
        if trial.ledger.faults:
            yield fault_reason(trial.ledger.faults[0], f"Part of gate {trial.name}", trial.name)
        elif len(unknown) > len(self.obstructed):
            what = "failed with no baseline to compare with, as it does not build"
            step = "Repair the baseline's build in a pull of its own, or make these items pass."
            yield self._about(unknown, Code.BASELINE_BROKEN, what, step)

    def _mostly_failing(self) -> list[Reason]:
        """The whole gate, or else the first cell that gives next to no evidence."""
        cells: dict[_Cell, list[Unwell]] = defaultdict(list)
        for item in self.items[Transition.STILL_FAILING]:
            if not (item.expected or self.trial.is_waived(item.path)):
                cells[tuple(item.cell.items())].append(_unwell(item))
        parts = [("", [one for cell in cells.values() for one in cell], self.meant_to_work.total())]
        parts += [
            (f" with {cell_name(dict(cell))}", unwell, self.meant_to_work[cell])
            for cell, unwell in cells.items()
            if len(unwell) >= _FEW
        ]
        name = self.trial.name
        remedy = f"say so in [[gates.{name}.expected]], or leave them out with `only`"
        return [
            reason
            for where, unwell, total in parts
            for reason in mostly_failing(name, "item", unwell, total, remedy, where)
        ][:1]

    def _no_evidence(self, counts: Counts) -> Reason:
        name = self.trial.name
        if not counts.total:
            message = f"Gate {name} has nothing to run on: `only` matches no item."
            return self.trial.reason(Code.NO_EVIDENCE, message, f"Check only in [gates.{name}].")
        example = next(item for items in self.items.values() for item in items)
        message = (
            f"No item of gate {name} is ok on the candidate. {example.path}: {example.message}"
        )
        step = "Check the gate's command, or give the corpus an item that the tool can handle."
        return self.trial.reason(Code.NO_EVIDENCE, message, step)

    def _demands(self) -> Iterator[Reason]:
        name = self.trial.name
        if unmatched := [pattern for pattern in self.must_pass if pattern not in self.matched]:
            message = f"Gate {name} must pass {listed(unmatched)}, and has no such item."
            yield self.trial.reason(Code.EVIDENCE_MISSING, message, "Add such items to the corpus.")
        if self.not_passing:
            message = f"Gate {name} must pass {listed(self.not_passing)}, and does not."
            step = "Make those items work in every cell."
            yield self.trial.reason(Code.EVIDENCE_MISSING, message, step)

    def _about(self, items: list[ItemReport], code: Code, what: str, next_step: str) -> Reason:
        paths = list(dict.fromkeys(item.path for item in items))
        cells = list(dict.fromkeys(cell_name(item.cell) for item in items if item.cell))
        where = f" with {listed(cells)}" if cells else ""
        message = (
            f"In gate {self.trial.name}, {counted(len(paths), 'item')} {what}{where}: "
            f"{listed(paths)}. {'First' if len(items) > 1 else 'Cause'}: {items[0].message}"
        )
        files = tuple(paths[:100])
        return Reason(
            code=code, message=message, next_step=next_step, gate=self.trial.name, files=files
        )


def _unwell(item: ItemReport) -> Unwell:
    return Unwell(item.path, item.message)


def _counts(transitions: Counter[str]) -> Counts:
    return Counts(total=transitions.total(), **transitions)


def _message(
    kind: Transition, baseline: Runs, candidate: Runs, obstacle: Observation | None
) -> str:
    if obstacle:
        return f"the reference gave no usable result: {obstacle.message}"
    before = next((run.message for run in baseline if not run.ok), "")
    after = next((run.message for run in candidate if not run.ok), "")
    if kind is Transition.STILL_FAILING and before != after:
        return f"{after} (before: {before or 'ok'})"
    if kind is Transition.FIXED:
        return f"before: {before or 'the baseline did not build'}"
    fallbacks = {Transition.UNKNOWN: "no result", Transition.CHANGED: "the output differs"}
    silent = "exited 0 but printed no output, unlike the baseline"
    return after or fallbacks.get(kind) or candidate[0].message or silent
