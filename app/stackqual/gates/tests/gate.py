"""The ``tests`` gate: its policy keys, the runs that it requests, and its reasons and counts."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from stackqual.core.gate_context import GateContext, GateResult, outcome_of
from stackqual.core.jobs import CONFIRMED, GateRecipe, GatheredRuns, Task, goal_for_excuse
from stackqual.core.observations import Observation, Transition
from stackqual.core.patterns import Searcher, path_matcher
from stackqual.core.policy import Stage
from stackqual.core.policy_fields import Globs, Regex, Table, Word
from stackqual.core.reasons import Code, Reason
from stackqual.core.references import ItemResult, ItemResults, Place
from stackqual.core.reports import WHOLE_RUN, GateReport, ItemCounts, ItemReport, Outcome
from stackqual.core.stack import Change
from stackqual.core.text import counted, listed
from stackqual.gates.confirmation import (
    FIX_BASELINE_STEP,
    FIX_CHANGE_STEP,
    FIX_FLAKINESS_STEP,
    pending_result,
)
from stackqual.gates.failing import (
    FailingOnBothSides,
    describe_not_ok,
    mostly_failing,
    still_failing,
)
from stackqual.gates.formats.test_reports.cases import FAILURES, CaseState
from stackqual.gates.kind import (
    ChangedTestFiles,
    KindDescription,
    NamedTest,
    RunningGate,
    Showed,
    stored_runs,
)
from stackqual.gates.task import TaskContext
from stackqual.gates.tests.comparison import (
    TRANSITIONS,
    CaseChange,
    SuiteComparison,
    label,
    listed_tests,
    message_of,
    names_and_first,
    outcome_in,
)
from stackqual.gates.tests.old_version import NotReadyError, changed_tests
from stackqual.gates.tests.removed import (
    OldTestCheck,
    RemovedTests,
    changed_expectations,
    may_have_changed,
    removal_notes,
    removal_reasons,
    with_old_test_runs,
    with_renamed_failures,
)
from stackqual.gates.tests.runs import ABNORMAL, attempt_of, compare_runs, trouble_of

_EXPECTED_STATUSES = dict.fromkeys(FAILURES, "failed") | {
    CaseState.SKIPPED: "skipped",
    CaseState.UNSUPPORTED: "skipped",
}
"""The ``status`` of an ``expected`` entry that covers each state."""

_BREAKS = (CaseChange.BROKEN, CaseChange.NEW_FAILING, CaseChange.WORSE)
"""The changes that make the gate fail."""
_REASONS = {
    _BREAKS: (
        Code.GATE_FAILED,
        "failed with this change",
        "Read the tests' logs, fix the change and push.",
    ),
    (CaseChange.UNSTEADY,): (Code.FLAKY, "failed only some of the time", FIX_FLAKINESS_STEP),
    (CaseChange.LOST,): (
        Code.INCOMPLETE,
        "passed before and got disabled or dropped",
        "Fix the gate's other problems first. It then runs the baseline's version of these tests "
        "with the change.",
    ),
    (CaseChange.DIFFERENT,): (
        Code.INCOMPLETE,
        "failed in a way that the baseline does not show",
        "Read both sides' logs. Fix or skip what fails, in this pull or in a prerequisite.",
    ),
    (CaseChange.CONFUSED,): (
        Code.INCOMPLETE,
        "failed under a name that a passing test shares",
        "Give each test a name of its own.",
    ),
    (CaseChange.MOVED_FAILING,): (
        Code.INCOMPLETE,
        "failed under the name of a failing test that was removed",
        "Fix or skip each of these tests, in this pull or in a prerequisite.",
    ),
    (CaseChange.UNFINISHED,): (
        Code.BASELINE_BROKEN,
        "failed on both sides without running to the end, which could hide a break",
        "Have the build make each test's program, and fix or skip whatever stops the test. "
        "Do that in this pull or in a prerequisite.",
    ),
    (CaseChange.UNCLEAR,): (
        Code.INCOMPLETE,
        "ended with an unknown result code",
        "Have the suite report lit's own codes, or use its JUnit output.",
    ),
    (CaseChange.UNCOMPARED,): (
        Code.BASELINE_BROKEN,
        "did not pass, with no result on the baseline to compare with",
        "Fix the baseline in a pull of its own, or make these tests pass.",
    ),
}
_NOTES = {
    CaseChange.REMOVED: (
        Code.TESTS_REMOVED,
        "disappeared or stopped running",
        "Check that this is intended.",
    ),
    CaseChange.SILENCED: (Code.TESTS_REMOVED, "stopped failing without passing", "Check why."),
    CaseChange.NEW_IDLE: (
        Code.NEW_TESTS,
        "came with this change and gave no evidence",
        "If the change relies on these tests, run them where they can pass.",
    ),
}

_ENDINGS = {
    "failed": "failed",
    "retried": "passed only on a retry",
    "expected_failures": "expected to fail",
    "unsupported": "unsupported",
    "skipped": "skipped",
    "unclear": "unclear",
}

_SETTLED_CHANGES = {
    CaseChange.SAME,
    CaseChange.STILL_FAILING,
    CaseChange.FIXED,
    CaseChange.NEW,
    CaseChange.NEW_IDLE,
    CaseChange.REMOVED,
    CaseChange.SILENCED,
}
"""The changes that a second run of the candidate would not confirm or refute."""

_MAX_NAMED = 100
_WITHOUT_CHANGE_HEADINGS = {
    "fail": "Failing without it",
    "pass": "Passing anyway",
    "no_result": "No steady result without it",
}


class ExpectedTests(Table):
    """Tests that are known to fail or to be skipped on both sides."""

    paths: Globs | None = None
    """Patterns of the tests' names or files. By default, all tests."""
    status: Literal["failed", "skipped"]
    """Whether the tests fail or are skipped. An unsupported test counts as skipped."""
    message: Regex | None = None
    """A regex that the failure's message, or the reason for the skip, must match."""
    reason: Word
    """Why these tests fail or are skipped, for readers of the policy."""


class TestsGate(RunningGate):
    """Passes when no test got worse.

    The results come from the suite's report, or from what the suite prints.
    """

    about: ClassVar[KindDescription] = KindDescription(
        "Tests", "No test that passes on the baseline fails.", covers="tests"
    )
    offers: ClassVar[tuple[str, ...]] = (*RunningGate.offers, "output")
    waives_items: ClassVar[bool] = True
    unkeyed: ClassVar[frozenset[str]] = RunningGate.unkeyed | {"without_change", "expected"}

    stage: Stage = "focused"
    reports: Globs | None = None
    """Patterns of the report files that `run` writes into the tree.

    Use it for tools that cannot write to `{output}`. Matching files are deleted before the run.
    """
    fallback: Literal["exit_status"] | None = Field(None, exclude_if=lambda value: value is None)
    """With `exit_status`, a run that prints no results counts as one test.

    That test passes if the run exits 0 and prints no count of failures. Without this key, such a
    run is `no_evidence`. The key cannot be combined with a report.
    """
    without_change: Globs | None = None
    """Patterns of the test files.

    The pull's new and edited tests then also run on the baseline's code, and a `new_tests` note
    says which of them fail there. This never decides the verdict.
    """
    expected: tuple[ExpectedTests, ...] = ()
    """Tests that are known to fail or to be skipped on both sides.

    They do not count towards `mostly_failing`. An entry never excuses a test that gets worse.
    """

    @model_validator(mode="after")
    def _has_one_place_for_reports(self) -> Self:
        if self.uses("output") and self.reports:
            raise ValueError("has both {output} and reports; keep the one that run writes to")
        if self.fallback and (self.uses("output") or self.reports):
            raise ValueError("has both a report and fallback; a missing report must not pass")
        return self

    @property
    def overlay(self) -> tuple[str, ...] | None:
        return self.without_change

    @classmethod
    def coverage(cls, report: GateReport) -> str:
        return _describe_coverage(report) if report.detail.get("tests") else report.summary

    def execute(self, recipe: GateRecipe, task: Task, context: TaskContext) -> Observation:
        # The parsers are slow to import, and only a worker needs them.
        from stackqual.gates.tests.execution import run_suite

        by_exit = self.fallback is not None
        return run_suite(self.run, self.reports, self.fail_on, context, by_exit_status=by_exit)

    def item_results(
        self, context: GateContext, report: GateReport, listed: Mapping[Place, ItemReport]
    ) -> ItemResults:
        runs = stored_runs(context, context.recipe(context.candidate))
        results: dict[Place, ItemResult] = {}
        for name, state in attempt_of(runs[0]).results.states.items() if runs else ():
            at = label(name), ()
            is_flaky = at in listed and len({run.status for run in listed[at].candidate}) > 1
            results[at] = ItemResult("flaky" if is_flaky else state.value)
        return results

    def look_up(self, context: GateContext, named: NamedTest) -> Iterator[tuple[str, Showed]]:
        """Looks up the one test whose name equals the given name, or ends with it."""
        attempts = list(map(attempt_of, stored_runs(context, context.recipe(context.candidate))))
        known = {name for attempt in attempts for name in attempt.results.states}
        known.update(*(attempt.results.programs for attempt in attempts))
        if context.name not in named.tests:
            endings = tuple(f"{separator}{named.name}" for separator in ("::", "/", ".", " "))
            matches = [name for name in known if label(name) == named.name]
            matches = matches or [name for name in known if label(name).endswith(endings)]
            if len(matches) != 1:
                return
            named.tests[context.name] = matches[0]
            files = (attempt.results.files.get(matches[0]) for attempt in attempts)
            named.files.update(filter(None, files))
        if (name := named.tests[context.name]) not in known:
            return
        states = {attempt.overall(name) for attempt in attempts}
        failing = {CaseState.FAILED, CaseState.TIMEOUT}
        if states == {CaseState.PASSED}:
            yield "", Showed.OK
        elif states <= failing:
            yield "", Showed.FAILS
        else:
            yield "", Showed.UNSTEADY if states & {*failing, CaseState.RETRIED} else Showed.NOTHING

    def changed_test_files(
        self, context: GateContext, changes: Sequence[Change], test: str | None
    ) -> ChangedTestFiles:
        runs = stored_runs(context, context.recipe(context.candidate)) if test else []
        files = attempt_of(runs[0]).results.files if runs else {}
        reported = frozenset(files.values())
        others = reported - {files[test]} if test in files else frozenset()
        changed = changed_tests(context, changes, reported)
        return ChangedTestFiles(**vars(changed), of_other_tests=others)

    def old_version_passed(self, report: GateReport, test: str) -> bool:
        return report.outcome is Outcome.PASS and not may_have_changed(report, test)

    def assess(self, context: GateContext) -> GateResult:
        sides = _gather_sides(context)
        if waiting := pending_result(context, *sides):
            return waiting

        candidate, baseline = sides[0].whole, sides[1].whole if context.baseline else []
        comparison = compare_runs(baseline, candidate, context.stack.changes)
        try:
            comparison = with_renamed_failures(context, comparison)
            # The old tests cost a build and more runs, so skip them if the gate cannot pass anyway.
            if any(map(trouble_of, candidate)) or _has_unwaived_break(context, comparison):
                removed = RemovedTests(comparison)
            else:
                check = OldTestCheck(context, comparison, by_exit_status=bool(self.fallback))
                removed = check.examine()
        except NotReadyError as pending:
            return pending.result
        result = SuiteTally(context, baseline, candidate, removed, self.expected).result()
        # Waived failures count here. Otherwise, adding a waiver would start a build and more runs.
        fails = comparison.of(*_BREAKS) or result.outcome is Outcome.FAIL
        test_files = self.without_change if baseline and not fails else None
        if test_files and (names := _own_tests(context, comparison, test_files)):
            without = _run_without_change(context, names)
            if without is None:
                return GateResult(Outcome.RUNNING, "Running the pull's tests without its change.")
            result.notes.append(without.note(context))
            result.detail["without_change"] = without.detail()
        return result


@dataclass
class SuiteTally:
    """Turns the comparison of a suite's two sides into the gate's result."""

    context: GateContext
    baseline: Sequence[Observation]
    candidate: Sequence[Observation]
    removed: RemovedTests
    expected: Sequence[ExpectedTests] = ()

    @property
    def comparison(self) -> SuiteComparison:
        return self.removed.comparison

    def result(self) -> GateResult:
        not_ok_tests = self.comparison.of(*chain.from_iterable(_REASONS))
        excused = {name for name in not_ok_tests if _is_waived(self.context, self.comparison, name)}
        # A removed test that is broken gets a reason of its own below.
        covered = excused | self.removed.broken.keys()
        reasons = [
            self._reason(names, *wording)
            for changes, wording in _REASONS.items()
            if (names := [name for name in self.comparison.of(*changes) if name not in covered])
        ]
        reasons += removal_reasons(self.context, self.removed, excused)
        items = listed_tests(self.comparison, self.baseline, self.candidate, excused)
        items = with_old_test_runs(items, self.removed)
        passing = (
            self.comparison.of(CaseChange.SAME, CaseChange.FIXED, CaseChange.NEW) if excused else ()
        )
        latest = self.comparison.candidate[-1]
        failed = any(reason.code is Code.GATE_FAILED for reason in reasons)
        if not failed and (whole_run := self._whole_run()):
            reasons.insert(0, whole_run[0])
            items.insert(0, whole_run[1])
        detail = self._detail()
        if not reasons and not detail["passed"]:
            message = f"No test of gate {self.context.name} passed: {_summary(detail)}."
            step = "Check the gate's command, and that the worker has what its tests need."
            reasons.append(self.context.reason(Code.NO_EVIDENCE, message, step))
        elif not reasons:
            reasons += _mostly_failing_tests(self.context, self.comparison, self.expected)
        edited = len(self.removed.changed.keys() & self.comparison.of(CaseChange.SAME))
        transitions = Counter(same=-edited, changed=edited)
        for change, names in self.comparison.found.items():
            transitions[TRANSITIONS[change].value] += len(names)
        trouble = next((run.message for run in self.candidate if trouble_of(run)), None)
        tests = _summary(detail) if detail["tests"] else None
        waived = f"{len(excused):,} waived" if excused else None
        number = len(self.removed.changed)
        changed = counted(number, "changed expectation") if number else None
        unregistered = self.removed.unregistered.claims if self.removed.unregistered else {}
        claims = {*self.removed.claims.values(), *unregistered.values()}
        return GateResult(
            outcome_of(reasons),
            "; ".join(filter(None, [tests, changed, waived, trouble])),
            reasons,
            ItemCounts(total=transitions.total(), **transitions),
            items=items,
            log=next((run for run in self.candidate if not run.ok), self.candidate[-1]).log,
            notes=list(self._notes()),
            detail=detail | changed_expectations(self.removed),
            confirmed=claims,
            excused=len(excused),
            others_pass=any(
                latest.state(name) is CaseState.PASSED
                and not _is_waived(self.context, self.comparison, name)
                for name in passing
            ),
        )

    def _whole_run(self) -> tuple[Reason, ItemReport] | None:
        """Reports a problem with the candidate's run that none of its tests explains."""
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
            transition, step = Transition.FLAKY, FIX_FLAKINESS_STEP
        elif before == {False} and all(trouble_of(run) == ABNORMAL for run in troubled):
            code, what = Code.GATE_FAILED, "goes wrong with this change"
            transition, step = Transition.REGRESSED, FIX_CHANGE_STEP
        elif not self.comparison.states and trouble_of(troubled[0]) != ABNORMAL:
            code, what = Code.NO_EVIDENCE, "has no test result"
        elif before == {False}:
            code, what = Code.INCOMPLETE, "may have tests that were not reported"
        else:
            code = Code.BASELINE_BROKEN
            what = (
                "does not run properly on either side"
                if before
                else "does not run properly, and has no baseline"
            )
            step = FIX_BASELINE_STEP
        name = self.context.name
        before_runs, after_runs = (
            tuple(Observation(run.status, run.message, log=run.log) for run in side)
            for side in (self.baseline, self.candidate)
        )
        return self.context.reason(code, f"Gate {name} {what}: {why}", step), ItemReport(
            path=WHOLE_RUN,
            transition=transition,
            message=why,
            baseline=before_runs,
            candidate=after_runs,
        )

    def _other_exit(self) -> str | None:
        """Describes an exit status that the failures on both sides do not explain.

        A status is explained if the baseline exited with it too, or if it equals the number of
        failures.
        """
        if not self.comparison.of(CaseChange.STILL_FAILING, CaseChange.UNSTEADY_BEFORE):
            return None
        usual = {run.detail["exit"] for run in self.baseline if not trouble_of(run)}
        for run in self.candidate:
            counts = run.detail["failing"], run.detail.get("failed_programs")
            if run.detail["exit"] not in {0, *counts, *usual}:
                return f"exit {run.detail['exit']}, unlike the baseline with the same failures"
        return None

    def _notes(self) -> Iterator[Reason]:
        for change, wording in _NOTES.items():
            if names := [n for n in self.comparison.of(change) if n not in self.removed.claims]:
                yield self._reason(names, *wording)
        yield from removal_notes(self.context, self.removed)
        yield from _still_failing_tests(self.context, self.comparison)
        if all(map(trouble_of, self.baseline)) and not any(map(trouble_of, self.candidate)):
            why = self.baseline[0].message if self.baseline else "it does not build"
            message = f"Gate {self.context.name} has no complete report of the baseline: {why}"
            step = "Check in review that the pull drops no test."
            yield self.context.reason(Code.BASELINE_BROKEN, message, step)

    def _reason(self, names: list[str], code: Code, what: str, next_step: str) -> Reason:
        which = names_and_first(names, message_of(self.comparison, names[0]))
        message = f"In gate {self.context.name}, {counted(len(names), 'test')} {what}{which}"
        files = self.comparison.files(names)
        return Reason(
            code=code, message=message, next_step=next_step, gate=self.context.name, files=files
        )

    def _detail(self) -> dict[str, int]:
        states = self.comparison.states
        return {
            "tests": states.total(),
            "passed": states[CaseState.PASSED],
            "failed": sum(states[state] for state in FAILURES),
            "retried": states[CaseState.RETRIED],
            "skipped": states[CaseState.SKIPPED],
            "unsupported": states[CaseState.UNSUPPORTED],
            "expected_failures": states[CaseState.EXPECTED_FAILURE],
            "unclear": states[CaseState.UNCLEAR],
            "new": self.comparison.new,
            "removed": len(self.comparison.of(CaseChange.REMOVED)),
            "lost": len(self.comparison.of(CaseChange.LOST)),
            "still_failing": len(self.comparison.of(CaseChange.STILL_FAILING)),
        }


def _gather_sides(context: GateContext) -> list[GatheredRuns]:
    """Gathers the runs of the candidate and the baseline, and repeats any that need confirming."""
    recipes = [context.recipe(side) for side in (context.candidate, context.baseline) if side]
    sides = [context.ledger.gather(recipe) for recipe in recipes]
    if not all(side.whole for side in sides):
        return sides
    candidate, baseline = sides[0].whole, sides[1].whole if context.baseline else []
    fails, failed = (not all(run.ok for run in runs) for runs in (candidate, baseline))
    if not (fails or failed):
        return sides
    comparison = compare_runs(baseline, candidate, context.stack.changes)
    is_troubled = any(map(trouble_of, [*candidate, *baseline]))
    needs_confirming = any(
        names for change, names in comparison.found.items() if change not in _SETTLED_CHANGES
    )
    if is_troubled or (fails and needs_confirming):
        sides[0] = context.ledger.gather(recipes[0], goal=CONFIRMED)
    # A pull may remove a test that failed on the baseline, so that failure must be confirmed too.
    excuses = any(
        side.state(name) in FAILURES
        for name in comparison.of(CaseChange.REMOVED, CaseChange.SILENCED)
        for side in comparison.baseline
    )
    if baseline and (fails or is_troubled or excuses):
        goal = goal_for_excuse(recipes[0]) if failed else CONFIRMED
        sides[1] = context.ledger.gather(recipes[1], goal=goal)
    return sides


def _has_unwaived_break(context: GateContext, comparison: SuiteComparison) -> bool:
    """Whether a test got worse and is not waived, so that the gate fails."""
    return any(not _is_waived(context, comparison, name) for name in comparison.of(*_BREAKS))


def _describe_coverage(report: GateReport) -> str:
    """Describes the tests' states, and then how they compare with the baseline.

    The item counts alone would mislead, because a test that is skipped on both sides is ``same``.
    """
    detail = {key: n for key, n in report.detail.items() if isinstance(n, int)}
    others = [f"{detail[key]:,} {words}" for key, words in _ENDINGS.items() if detail[key]]
    ended = ", ".join([f"{detail['passed']:,} ok", *others])
    return f"{ended} of {detail['tests']:,}; against the baseline, {describe_not_ok(report.counts)}"


def _mostly_failing_tests(
    context: GateContext, comparison: SuiteComparison, expected: Sequence[ExpectedTests]
) -> Iterator[Reason]:
    """Yields a reason if too many tests pass on neither side.

    Tests that are waived, or that the policy or the suite itself expects to fail, do not count.
    """
    latest = comparison.candidate[-1].results
    entries = [
        (entry.status, entry.paths and path_matcher(entry.paths), Searcher(entry.message or ""))
        for entry in expected
    ]
    # pytest reports a module that skips itself as one test.
    unreported = Counter(function.rpartition("::")[0] for function in latest.dormant)
    reported = Counter(latest.files.values())
    sides = (*comparison.baseline, *comparison.candidate)
    not_passing, total = [], 0
    for name, state in latest.states.items():
        if state is CaseState.EXPECTED_FAILURE or context.is_waived(label(name)):
            continue
        status = _EXPECTED_STATUSES.get(state)
        if status is None or any(side.state(name) is CaseState.PASSED for side in sides):
            total += 1
            continue
        file, message = latest.files.get(name, ""), latest.messages.get(name, "")
        if not any(
            ending == status
            and (not matches or matches(label(name)) or (file and matches(file)))
            and pattern.search(message)
            for ending, matches, pattern in entries
        ):
            weight = max(1, unreported[file]) if reported[file] == 1 else 1
            not_passing.append(
                FailingOnBothSides(label(name), outcome_in(comparison.candidate[-1], name), weight)
            )
            total += weight
    remedy = f"say so in [[gates.{context.name}.expected]]"
    return mostly_failing(context.name, "test", not_passing, total, remedy)


def _still_failing_tests(context: GateContext, comparison: SuiteComparison) -> Iterator[Reason]:
    latest = comparison.candidate[-1]
    not_passing = [
        FailingOnBothSides(label(name), outcome_in(latest, name))
        for name in comparison.of(CaseChange.STILL_FAILING)
    ]
    return still_failing(context.name, "test", not_passing)


def _is_waived(context: GateContext, comparison: SuiteComparison, name: str) -> bool:
    """Whether a test is waived, by its own name or by that of a program that contains it."""
    return any(context.is_waived(label(one)) for one in (name, *comparison.programs(name)))


def _summary(detail: dict[str, int]) -> str:
    words = {
        "retried": "passed on a retry",
        "expected_failures": "expected to fail",
        "lost": "no longer run",
    }
    parts = [f"{detail['passed']:,} of {detail['tests']:,} passed"]
    for key, number in detail.items():
        if number and key not in ("tests", "passed", "still_failing"):
            parts.append(f"{number:,} {words.get(key, key)}")
            if key == "failed" and detail["still_failing"]:
                parts[-1] += f" ({detail['still_failing']:,} on the baseline too)"
    return ", ".join(parts)


@dataclass
class _WithoutChange:
    """How the pull's own tests did on the baseline's code. This never decides a verdict."""

    groups: dict[str, list[str]] = field(default_factory=dict)
    builds: bool | None = True
    """Whether the tests build without the change, or None if a machine fault left that unknown."""
    obstacle: str = ""

    def detail(self) -> dict[str, Any]:
        named = {
            group: {"count": len(names), "tests": [label(name) for name in names[:_MAX_NAMED]]}
            for group in _WITHOUT_CHANGE_HEADINGS
            for names in [self.groups.get(group, [])]
        }
        return {"builds": self.builds, "obstacle": self.obstacle, **named}

    def note(self, context: GateContext) -> Reason:
        tests = counted(sum(map(len, self.groups.values())), "test")
        parts = [f"Gate {context.name} tried {tests}, new or in changed files, without the change."]
        for group, heading in _WITHOUT_CHANGE_HEADINGS.items():
            if (names := self.groups.get(group)) and self.builds is not False:
                parts.append(f"{heading}: {listed(map(label, names))}.")
        if self.builds is False:
            parts.append(f"The tests do not build without it: {self.obstacle}")
        elif self.obstacle:
            parts.append(f"Cause: {self.obstacle}")
        step = "Check that these tests fail for the reason that the pull gives."
        if not self.groups.get("fail"):
            step = "If the pull changes behaviour, check that one of its tests shows that."
        return context.reason(Code.NEW_TESTS, " ".join(parts), step)


def _own_tests(
    context: GateContext, comparison: SuiteComparison, globs: tuple[str, ...]
) -> list[str]:
    """Returns the passing tests that are new, or are in a test file that the pull changes."""
    edited = set(filter(path_matcher(globs), (change.path for change in context.stack.changes)))
    latest = comparison.candidate[-1]
    return comparison.of(CaseChange.NEW) + [
        name
        for name in (comparison.of(CaseChange.FIXED, CaseChange.SAME) if edited else ())
        if latest.results.files.get(name) in edited and latest.state(name) is CaseState.PASSED
    ]


def _run_without_change(context: GateContext, names: list[str]) -> _WithoutChange | None:
    """Runs the named tests on the baseline's code. Returns None while a build or run is pending."""
    built = context.overlaid()
    if built.pending:
        return None
    if built.failure:
        return _WithoutChange({"no_result": names}, False, built.failure.message)
    if built.value is None:
        obstacle = built.fault.message if built.fault else ""
        return _WithoutChange({"no_result": names}, None, obstacle)
    recipe = context.recipe(built.value)
    gathered = context.ledger.gather(recipe)
    if not all(run.ok for run in gathered.whole):
        gathered = context.ledger.gather(recipe, goal=CONFIRMED)
    if gathered.fault:
        return _WithoutChange({"no_result": names}, True, gathered.fault.message)
    return None if gathered.pending else _group_by_result(names, gathered.whole)


def _group_by_result(names: list[str], runs: Sequence[Observation]) -> _WithoutChange:
    without, attempts = _WithoutChange(), [attempt_of(run) for run in runs]
    for name in names:
        states = {attempt.state(name) for attempt in attempts}
        group = "pass" if states == {CaseState.PASSED} else "no_result"
        if states <= {CaseState.FAILED, CaseState.TIMEOUT}:
            group = "fail"
        without.groups.setdefault(group, []).append(name)
    if "no_result" in without.groups:
        without.obstacle = next((run.message for run in runs if trouble_of(run)), "")
    return without
