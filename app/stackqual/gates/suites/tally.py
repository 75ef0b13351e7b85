"""Turns the comparison of two sides' tests into the gate's outcome."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

from stackqual.domain.observations import Observation
from stackqual.domain.reasons import Code, Reason
from stackqual.domain.reports import WHOLE_RUN, Counts, ItemReport
from stackqual.domain.transitions import Transition
from stackqual.domain.trial import Result, Trial, outcome_of
from stackqual.domain.wording import counted, listed
from stackqual.gates.checks.case_changes import TRANSITIONS, Comparison, Finding
from stackqual.gates.checks.cases import FAILURES, State
from stackqual.gates.command import MEND, REPAIR_BASELINE, UNSTEADY
from stackqual.gates.suites.failing import ExpectedTests, old_failures, too_few_pass
from stackqual.gates.suites.gone import Gone
from stackqual.gates.suites.gone_wording import detail_of, notes_of, reasons_of, with_old_forms
from stackqual.gates.suites.items import label, listed_tests, message_of
from stackqual.gates.suites.runs import ABNORMAL, trouble_of
from stackqual.gates.suites.wording import summary

_REASONS = {
    (Finding.BROKEN, Finding.NEW_FAILING, Finding.WORSE): (
        Code.GATE_FAILED,
        "failed with this change",
        "Read the tests' logs, mend the change and push.",
    ),
    (Finding.UNSTEADY,): (Code.FLAKY, "failed only some of the time", UNSTEADY),
    (Finding.LOST,): (
        Code.INCOMPLETE,
        "passed before and got disabled or dropped",
        "Mend what else this gate reports. Their old form is then run with the change.",
    ),
    (Finding.DIFFERENT,): (
        Code.INCOMPLETE,
        "failed in a way that the baseline does not show",
        "Read both sides' logs. Repair or skip what fails, in this pull or in one before it.",
    ),
    (Finding.CONFUSED,): (
        Code.INCOMPLETE,
        "failed under a name that a passing test shares",
        "Give each test a name of its own.",
    ),
    (Finding.MOVED_FAILING,): (
        Code.INCOMPLETE,
        "failed under the name of a failing test that went away",
        "Repair or skip each in this pull, or in one before it.",
    ),
    (Finding.UNFINISHED,): (
        Code.BASELINE_BROKEN,
        "failed on both sides without running to the end, which could hide a break",
        "Have the build make each test's program, and repair or skip what stops it. "
        "Do that in this pull, or in one before it.",
    ),
    (Finding.UNCLEAR,): (
        Code.INCOMPLETE,
        "ended with an unknown result code",
        "Have the suite report lit's own codes, or use its JUnit output.",
    ),
    (Finding.UNCOMPARED,): (
        Code.BASELINE_BROKEN,
        "did not pass, with no result on the baseline to compare with",
        "Repair the baseline in a pull of its own, or make these tests pass.",
    ),
}
_NOTES = {
    Finding.REMOVED: (
        Code.TESTS_REMOVED,
        "went away or stopped running",
        "Check that this is meant.",
    ),
    Finding.SILENCED: (Code.TESTS_REMOVED, "stopped failing without passing", "Check why."),
    Finding.NEW_IDLE: (
        Code.NEW_TESTS,
        "came with this change and gave no evidence",
        "Run them where they can pass, if the change relies on them.",
    ),
}


class SuiteTally:
    def __init__(
        self,
        trial: Trial,
        baseline: Sequence[Observation],
        candidate: Sequence[Observation],
        comparison: Comparison,
        *,
        expected: Sequence[ExpectedTests] = (),
        gone: Gone | None = None,
    ) -> None:
        self.expected, self.gone = expected, gone or Gone(comparison)
        self.trial, self.comparison = trial, comparison
        self.baseline, self.candidate = baseline, candidate

    def result(self) -> Result:
        against = self.comparison.of(*chain.from_iterable(_REASONS))
        excused = {name for name in against if self._is_waived(name)}
        told = excused | self.gone.broken.keys()
        reasons = [
            self._about(names, *wording)
            for findings, wording in _REASONS.items()
            if (names := [name for name in self.comparison.of(*findings) if name not in told])
        ]
        reasons += reasons_of(self.trial, self.gone, excused)
        items = listed_tests(self.comparison, self.baseline, self.candidate, excused)
        items = with_old_forms(items, self.gone)
        passing = self.comparison.of(Finding.SAME, Finding.FIXED, Finding.NEW) if excused else ()
        latest = self.comparison.candidate[-1]
        failed = any(reason.code is Code.GATE_FAILED for reason in reasons)
        if not failed and (whole_run := self._whole_run()):
            reasons.insert(0, whole_run[0])
            items.insert(0, whole_run[1])
        detail = self._detail()
        if not reasons and not detail["passed"]:
            message = f"No test of gate {self.trial.name} passed: {summary(detail)}."
            step = "Check the gate's command, and what its tests need of the worker."
            reasons.append(self.trial.reason(Code.NO_EVIDENCE, message, step))
        elif not reasons:
            reasons += too_few_pass(self.trial, self.comparison, self.expected)
        edited = len(self.gone.changed.keys() & self.comparison.of(Finding.SAME))
        transitions = Counter(same=-edited, changed=edited)
        for finding, names in self.comparison.found.items():
            transitions[TRANSITIONS[finding].value] += len(names)
        trouble = next((run.message for run in self.candidate if trouble_of(run)), None)
        tests = summary(detail) if detail["tests"] else None
        waived = f"{len(excused):,} waived" if excused else None
        number = len(self.gone.changed)
        changed = counted(number, "changed expectation") if number else None
        taken_out = self.gone.taken_out.claims if self.gone.taken_out else {}
        claims = {*self.gone.claims.values(), *taken_out.values()}
        return Result(
            outcome_of(reasons),
            "; ".join(filter(None, [tests, changed, waived, trouble])),
            reasons,
            Counts(total=transitions.total(), **transitions),
            items=items,
            log=next((run for run in self.candidate if not run.ok), self.candidate[-1]).log,
            notes=list(self._notes()),
            detail=detail | detail_of(self.gone),
            confirmed=claims,
            excused=len(excused),
            others_pass=any(
                latest.state(name) is State.PASSED and not self._is_waived(name) for name in passing
            ),
        )

    def _is_waived(self, name: str) -> bool:
        """A waiver of a program covers its cases."""
        return any(self.trial.is_waived(label(n)) for n in (name, *self.comparison.programs(name)))

    def _whole_run(self) -> tuple[Reason, ItemReport] | None:
        """What is wrong with the candidate's run beyond its single tests."""
        troubled = [run for run in self.candidate if trouble_of(run)]
        before = {bool(trouble_of(run)) for run in self.baseline}
        transition, step = Transition.UNKNOWN, "Read the gate's log, and check its command."
        why = troubled[0].message if troubled else self._other_exit()
        if why is None:
            return None
        if not troubled:
            code, what = Code.INCOMPLETE, "ended in a way that its tests do not explain"
        elif len(troubled) < len(self.candidate):
            code, what = Code.FLAKY, "went wrong only some of the time"
            transition, step = Transition.FLAKY, UNSTEADY
        elif before == {False} and all(trouble_of(run) == ABNORMAL for run in troubled):
            code, what = Code.GATE_FAILED, "goes wrong with this change"
            transition, step = Transition.REGRESSED, MEND
        elif not self.comparison.states and trouble_of(troubled[0]) != ABNORMAL:
            code, what = Code.NO_EVIDENCE, "has no test result"
        elif before == {False}:
            code, what = Code.INCOMPLETE, "may have tests that were not reported"
        else:
            code = Code.BASELINE_BROKEN
            what = "goes wrong on both sides" if before else "goes wrong, and has no baseline"
            step = REPAIR_BASELINE
        name = self.trial.name
        before_runs, after_runs = (
            tuple(Observation(run.status, run.message, log=run.log) for run in side)
            for side in (self.baseline, self.candidate)
        )
        return self.trial.reason(code, f"Gate {name} {what}: {why}", step), ItemReport(
            path=WHOLE_RUN,
            transition=transition,
            message=why,
            baseline=before_runs,
            candidate=after_runs,
        )

    def _other_exit(self) -> str | None:
        """Old failures explain the baseline's exit status, or one that counts them; no other."""
        if not self.comparison.of(Finding.STILL_FAILING, Finding.UNSTEADY_BEFORE):
            return None
        usual = {run.detail["exit"] for run in self.baseline if not trouble_of(run)}
        for run in self.candidate:
            counts = run.detail["failing"], run.detail.get("failed_programs")
            if run.detail["exit"] not in {0, *counts, *usual}:
                return f"exit {run.detail['exit']}, unlike the baseline with the same failures"
        return None

    def _notes(self) -> Iterator[Reason]:
        for finding, wording in _NOTES.items():
            if names := [n for n in self.comparison.of(finding) if n not in self.gone.claims]:
                yield self._about(names, *wording)
        yield from notes_of(self.trial, self.gone)
        yield from old_failures(self.trial, self.comparison)
        if all(map(trouble_of, self.baseline)) and not any(map(trouble_of, self.candidate)):
            why = self.baseline[0].message if self.baseline else "it does not build"
            message = f"Gate {self.trial.name} has no whole report of the baseline: {why}"
            step = "Check by eye that the pull drops no test."
            yield self.trial.reason(Code.BASELINE_BROKEN, message, step)

    def _about(self, names: list[str], code: Code, what: str, next_step: str) -> Reason:
        first = f"{label(names[0])}: {message_of(self.comparison, names[0])}"
        which = f": {listed(map(label, names))}. First, {first}" if names[1:] else f". {first}"
        message = f"In gate {self.trial.name}, {counted(len(names), 'test')} {what}{which}"
        files = tuple(dict.fromkeys(filter(None, map(self.comparison.file, names[:100]))))
        return Reason(
            code=code, message=message, next_step=next_step, gate=self.trial.name, files=files
        )

    def _detail(self) -> dict[str, int]:
        states = self.comparison.states
        return {
            "tests": states.total(),
            "passed": states[State.PASSED],
            "failed": sum(states[state] for state in FAILURES),
            "retried": states[State.RETRIED],
            "skipped": states[State.SKIPPED],
            "unsupported": states[State.UNSUPPORTED],
            "expected_failures": states[State.EXPECTED_FAILURE],
            "unclear": states[State.UNCLEAR],
            "new": self.comparison.new,
            "removed": len(self.comparison.of(Finding.REMOVED)),
            "lost": len(self.comparison.of(Finding.LOST)),
            "still_failing": len(self.comparison.of(Finding.STILL_FAILING)),
        }
