"""Decides how each test changed between the baseline and the candidate, and lists the changes."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cache
from typing import Self

from stackqual.core.observations import Observation, Status, Transition
from stackqual.core.reports import ItemReport
from stackqual.core.text import listed
from stackqual.gates.formats.test_reports.cases import (
    EXIT_STATUS,
    FAILURES,
    IDLE,
    SEVERITY,
    SUMMARY,
    CaseState,
    FaultChange,
    Results,
    compare_faults,
    describe_new_fault,
    function_of,
    own_name,
    programs_of,
)

_States = tuple[CaseState, ...]
"""The states of one test, one for each attempt."""

MAX_LISTED, _MAX_HARMLESS_LISTED = 1000, 100
"""How many tests are listed for each kind of change. The counts include all tests."""
_STATUSES = {
    CaseState.PASSED: Status.OK,
    CaseState.TIMEOUT: Status.TIMEOUT,
    CaseState.FAILED: Status.FAILED,
    CaseState.UNEXPECTED_PASS: Status.FAILED,
    CaseState.RETRIED: Status.FAILED,
}


class CaseChange(Enum):
    """How one test changed. Unlike a ``Transition``, this also covers added and removed tests.

    Reports list tests in the order of these members.
    """

    BROKEN = auto()
    NEW_FAILING = auto()
    WORSE = auto()
    UNSTEADY = auto()
    UNSTEADY_BEFORE = auto()
    LOST = auto()
    """The test passed on the baseline, and does not run on the candidate."""
    CONFUSED = auto()
    """The test fails on both sides, and shares its name with a test that does not fail."""
    MOVED_FAILING = auto()
    """The test is new and fails, and a failing test with the same name was removed."""
    DIFFERENT = auto()
    """Something new fails inside the test, but that does not prove that the pull broke it."""
    UNFINISHED = auto()
    """The test fails on both sides without running to its end, so a new break would not show."""
    UNCLEAR = auto()
    UNCOMPARED = auto()
    """The test does not pass, and the baseline has no result for it."""
    UNREPORTED = auto()
    STILL_FAILING = auto()
    SILENCED = auto()
    """The test failed on the baseline, and does not run on the candidate."""
    FIXED = auto()
    REMOVED = auto()
    NEW_IDLE = auto()
    """The test is new, and is skipped, unsupported or expected to fail."""
    NEW = auto()
    SAME = auto()


TRANSITIONS = {
    change: transition
    for transition, changes in {
        Transition.REGRESSED: [CaseChange.BROKEN, CaseChange.NEW_FAILING],
        Transition.WORSENED: [CaseChange.WORSE],
        Transition.FLAKY: [CaseChange.UNSTEADY, CaseChange.UNSTEADY_BEFORE],
        Transition.UNKNOWN: [
            CaseChange.LOST,
            CaseChange.CONFUSED,
            CaseChange.MOVED_FAILING,
            CaseChange.DIFFERENT,
            CaseChange.UNFINISHED,
            CaseChange.UNCLEAR,
            CaseChange.UNCOMPARED,
            CaseChange.UNREPORTED,
        ],
        Transition.STILL_FAILING: [CaseChange.STILL_FAILING, CaseChange.SILENCED],
        Transition.FIXED: [CaseChange.FIXED],
        Transition.CHANGED: [CaseChange.REMOVED, CaseChange.NEW_IDLE, CaseChange.NEW],
        Transition.SAME: [CaseChange.SAME],
    }.items()
    for change in changes
}
_OF_OLD_FAILURE = {
    FaultChange.NONE: CaseChange.STILL_FAILING,
    FaultChange.MORE: CaseChange.WORSE,
    FaultChange.OTHER: CaseChange.DIFFERENT,
    FaultChange.SWAPPED: CaseChange.DIFFERENT,
    FaultChange.SOMETIMES: CaseChange.UNSTEADY,
}
_HARMLESS = (CaseChange.FIXED, CaseChange.NEW, CaseChange.UNREPORTED)


@dataclass(frozen=True)
class SuiteAttempt:
    """The results of one run of a suite."""

    results: Results
    complete: bool
    """Whether the run was complete, so that a test that it does not list is known not to exist."""

    def state(self, name: str) -> CaseState:
        results = self.results
        if state := results.states.get(name):
            return state
        if name in results.programs:
            return CaseState.PASSED
        if name in results.steps:
            return CaseState.FAILED if results.steps[name] else CaseState.PASSED
        known = self.complete and results.unfinished.isdisjoint(programs_of(name))
        return CaseState.ABSENT if known else CaseState.UNREPORTED

    def overall(self, name: str) -> CaseState:
        """Returns the test's state, but counts a program as failed if one of its cases failed."""
        cases = self.results.states.items() if name in self.results.programs else ()
        fails = any(state in FAILURES and case.startswith(f"{name}::") for case, state in cases)
        return CaseState.FAILED if fails else self.state(name)

    @property
    def without_cases(self) -> set[str]:
        """The tests that reported no cases."""
        return self.results.states.keys() - self.results.programs


@dataclass
class SuiteComparison:
    """Every test of a suite, grouped by how it changed."""

    baseline: Sequence[SuiteAttempt]
    candidate: Sequence[SuiteAttempt]
    found: dict[CaseChange, list[str]] = field(default_factory=lambda: defaultdict(list))
    states: Counter[CaseState] = field(default_factory=Counter)
    """How many of the candidate's tests are in each state, going by each test's worst attempt."""
    new: int = 0
    gains: dict[str, str] = field(default_factory=dict)
    """For each test that fails on both sides and gained a failure, a description of that failure.
    """

    def file(self, name: str) -> str | None:
        sides = (*self.baseline, *self.candidate)
        return next(filter(None, (side.results.files.get(name) for side in sides)), None)

    def programs(self, name: str) -> list[str]:
        """Returns the test programs that contain this case."""
        sides = (*self.baseline, *self.candidate)
        return [p for p in programs_of(name) if any(p in side.results.programs for side in sides)]

    def of(self, *changes: CaseChange) -> list[str]:
        """Returns the names of the tests that changed in one of these ways."""
        return [name for change in changes for name in self.found.get(change, ())]

    def files(self, names: Sequence[str]) -> tuple[str, ...]:
        """Returns the source files of the first hundred of these tests, for a ``Reason``."""
        return tuple(dict.fromkeys(filter(None, map(self.file, names[:100]))))

    def reclassified(self, changes: Mapping[str, CaseChange]) -> Self:
        """Returns a copy with some tests reclassified. The original is cached, so it must stay."""
        if not changes:
            return self
        found: dict[CaseChange, list[str]] = defaultdict(list)
        for change, names in self.found.items():
            found[change] = [name for name in names if name not in changes]
        for name, change in changes.items():
            found[change].append(name)
        return replace(self, found=found)


def compare(
    baseline: Sequence[SuiteAttempt],
    candidate: Sequence[SuiteAttempt],
    changed: Set[str],
    deleted: Set[str] = frozenset(),
) -> SuiteComparison:
    """Compares the attempts of both sides, test by test.

    ``changed`` are the files that the pull changes, including those in ``deleted``.
    """
    comparison = SuiteComparison(baseline, candidate)
    found = comparison.found
    names = {name: None for side in (*candidate, *baseline) for name in side.results.states}
    confusable = {name for side in baseline for name in side.results.confusable}
    unfinished = {name for side in candidate for name in side.results.unfinished}
    failed_without_cases = {
        name for side in baseline for name in side.without_cases if side.state(name) in FAILURES
    }
    emptied = set()
    for name in names:
        before = tuple([side.state(name) for side in baseline])
        after = tuple([side.state(name) for side in candidate])
        change, state, new = _classify_cached(before, after)
        if change is CaseChange.STILL_FAILING and name not in confusable:
            change = _classify_old_failure(name, comparison, changed)
        if change is CaseChange.STILL_FAILING and name in confusable:
            change = CaseChange.CONFUSED
        elif change is CaseChange.STILL_FAILING and name in unfinished:
            change = CaseChange.UNFINISHED
        elif change is CaseChange.NEW_FAILING and failed_without_cases.intersection(
            comparison.programs(name)
        ):
            change = CaseChange.UNCOMPARED
        elif (
            change is CaseChange.LOST
            and state is CaseState.ABSENT
            and comparison.file(name) in changed
        ):
            change = CaseChange.REMOVED
            emptied.add(name)
        found[change].append(name)
        comparison.states[state] += 1
        comparison.new += new
    # A test looks removed when its whole module is skipped, or it is both renamed and skipped.
    idle = {comparison.file(name) for name in comparison.of(CaseChange.NEW_IDLE)}
    dormant = {function for side in candidate for function in side.results.dormant}
    # A test also looks removed when its program exits before printing anything.
    silent = {name for side in candidate for name in side.without_cases}

    def is_disabled(name: str) -> bool:
        if silent.intersection([EXIT_STATUS, *comparison.programs(name)]):
            return True
        file = comparison.file(name) or ""
        is_its_file = _is_named_after(name, file) and file not in deleted
        return is_its_file or file in idle or function_of(name, file) in dormant

    if disabled := set(filter(is_disabled, emptied)):
        found[CaseChange.LOST] += sorted(disabled)
        found[CaseChange.REMOVED] = [
            name for name in found[CaseChange.REMOVED] if name not in disabled
        ]
    _mark_moved_failures(comparison)
    _add_unexplained_steps(comparison)
    del comparison.states[CaseState.ABSENT], comparison.states[CaseState.UNREPORTED]
    return comparison


def classify(baseline: _States, candidate: _States) -> CaseChange:
    """Classifies one test by its states on both sides.

    Every attempt counts, so rerunning a test until it passes gives ``flaky`` and never a pass.
    """
    before, after = _outcomes(baseline) - {CaseState.UNREPORTED}, _outcomes(candidate)
    if CaseState.UNCLEAR in after:
        return CaseChange.UNCLEAR
    if after & FAILURES.keys():
        return _classify_failure(before, after)
    after.discard(CaseState.UNREPORTED)
    if not after:
        return CaseChange.UNREPORTED
    if after == {CaseState.PASSED}:
        if before == {CaseState.ABSENT}:
            return CaseChange.NEW
        return CaseChange.SAME if CaseState.PASSED in before else CaseChange.FIXED
    if before & {CaseState.PASSED, CaseState.UNEXPECTED_PASS}:
        return CaseChange.UNSTEADY_BEFORE if before == after else CaseChange.LOST
    if not before:
        return CaseChange.UNCOMPARED
    if after == {CaseState.ABSENT}:
        return CaseChange.REMOVED
    if before == {CaseState.ABSENT}:
        return CaseChange.NEW_IDLE
    return CaseChange.SAME if before <= IDLE else CaseChange.SILENCED


def label(name: str) -> str:
    """Returns a test's name as users see it. A tab in a name precedes the number of a duplicate."""
    return name.replace("\t", " ")


def names_and_first(names: Sequence[str], first_message: str) -> str:
    """Ends a sentence about some tests with their names, and a message about the first."""
    first = f"{label(names[0])}: {first_message}"
    return f": {listed(map(label, names))}. First, {first}" if names[1:] else f". {first}"


def listed_tests(
    comparison: SuiteComparison,
    baseline: Sequence[Observation],
    candidate: Sequence[Observation],
    excused: Set[str] = frozenset(),
) -> list[ItemReport]:
    """Returns a report item for each test that changed.

    Waived tests come last, so that they cannot push a test that decides the outcome off the list.
    """
    return [
        ItemReport(
            path=label(name),
            transition=TRANSITIONS[change],
            message=message_of(comparison, name),
            waived=name in excused,
            baseline=_runs(name, comparison.baseline, baseline),
            candidate=_runs(name, comparison.candidate, candidate),
        )
        for change in CaseChange
        if change is not CaseChange.SAME
        for name in sorted(comparison.of(change), key=excused.__contains__)[
            : _MAX_HARMLESS_LISTED if change in _HARMLESS else MAX_LISTED
        ]
        # The item for the whole run already reports this.
        if (change, name) != (CaseChange.UNREPORTED, EXIT_STATUS)
    ]


def message_of(comparison: SuiteComparison, name: str) -> str:
    """Describes how a test changed, for its item in the report."""
    before, was = _worst(comparison.baseline, name)
    after, now = _worst(comparison.candidate, name)
    if gain := comparison.gains.get(name):
        return f"{gain}: {now}"
    if before is CaseState.ABSENT:
        return "new" if after is CaseState.PASSED else f"new; {now}"
    if after is CaseState.ABSENT:
        file = comparison.file(name)
        return "missing from the report" + (f" (file {file})" if file else "")
    if after is CaseState.PASSED:
        return f"before: {was}"
    if now == was or (before is CaseState.PASSED and after in FAILURES):
        return now
    return f"{now} (before: {was})"


def outcome_in(attempt: SuiteAttempt, name: str) -> str:
    state, message = attempt.state(name), attempt.results.messages.get(name)
    if state is CaseState.FAILED and message:
        return message
    return f"{state}: {message}" if message else state.value


def _classify_old_failure(name: str, comparison: SuiteComparison, changed: Set[str]) -> CaseChange:
    """Classifies a test that fails on both sides, by what fails inside it."""
    sides = comparison.baseline, comparison.candidate
    if len({any(name in one.results.programs for one in side) for side in sides}) > 1:
        # Only one side lists the program's cases, and those are judged one by one.
        return CaseChange.STILL_FAILING
    if all(one.state(name) is CaseState.TIMEOUT for one in comparison.baseline):
        return CaseChange.STILL_FAILING  # The baseline timed out before it could show its failures.
    before, after = ([one.results.faults.get(name, {}) for one in side] for side in sides)
    faults = compare_faults(before, after)
    if faults is not FaultChange.NONE:
        comparison.gains[name] = describe_new_fault(before, after)
    # If the pull does not touch the test's file, it cannot have renamed the case that fails.
    if faults is FaultChange.SWAPPED and (file := comparison.file(name)) and file not in changed:
        return CaseChange.WORSE
    return _OF_OLD_FAILURE[faults]


def _add_unexplained_steps(comparison: SuiteComparison) -> None:
    """Classifies the signs of failure that name no test, such as a failed Make recipe.

    They are ignored if a test newly fails. That test explains them, so they are not a second defect
    and need no waiver.
    """
    before, after = (
        [side.results.steps for side in sides]
        for sides in (comparison.baseline, comparison.candidate)
    )
    explaining = comparison.of(
        *(CaseChange.BROKEN, CaseChange.NEW_FAILING, CaseChange.WORSE, CaseChange.MOVED_FAILING),
        *(CaseChange.DIFFERENT, CaseChange.UNSTEADY, CaseChange.UNCOMPARED),
    )
    if explaining or not any(side.complete for side in comparison.candidate):
        return
    has_failures = any(comparison.states[state] for state in FAILURES)
    known = {name for steps in before for name, count in steps.items() if count}
    moved = any(all(name not in steps for steps in after) for name in known)
    for name in dict.fromkeys(name for steps in after for name in steps):
        was, now = ([steps.get(name, 0) for steps in side] for side in (before, after))
        if max(now) <= max(was, default=0):
            if min(now) and name != SUMMARY and not has_failures:
                comparison.found[CaseChange.STILL_FAILING].append(name)
            continue
        if not any(side.complete for side in comparison.baseline):
            change = CaseChange.UNCOMPARED
        elif min(now) <= max(was):
            change = CaseChange.UNSTEADY
        elif name in known:
            change = CaseChange.WORSE
        elif any(name in steps for steps in before):
            change = CaseChange.BROKEN
        elif moved or name == SUMMARY:
            change = CaseChange.DIFFERENT  # A new test that passes may print such a line.
        else:
            change = CaseChange.NEW_FAILING
        comparison.found[change].append(name)


def _is_named_after(name: str, file: str) -> bool:
    """Whether a test has the name of its script, or of its program's source file.

    Meson puts ``project:`` before the name.
    """
    base, own = file.rpartition("/")[2], own_name(name)
    return own == base or ("::" not in name and own.rpartition(":")[2] == base.rpartition(".")[0])


def _mark_moved_failures(comparison: SuiteComparison) -> None:
    """Marks each new failure that has the name of a removed failing test.

    Moving a file gives its old failures new names. A name cannot prove that a test only moved, so
    such a test neither fails the gate nor lets it pass.
    """
    removed = Counter(
        own_name(name)
        for name in comparison.of(CaseChange.REMOVED)
        if all(side.state(name) in FAILURES for side in comparison.baseline)
    )
    for name in comparison.found.pop(CaseChange.NEW_FAILING, []):
        removed[own_name(name)] -= 1
        moved = removed[own_name(name)] >= 0
        comparison.found[CaseChange.MOVED_FAILING if moved else CaseChange.NEW_FAILING].append(name)


@cache
def _classify_cached(before: _States, after: _States) -> tuple[CaseChange, CaseState, bool]:
    """Returns a test's change, its worst state on the candidate, and whether it is new."""
    new = set(before) - {CaseState.UNREPORTED} == {CaseState.ABSENT}
    return classify(before, after), min(after, key=SEVERITY.__getitem__), new


def _classify_failure(before: set[CaseState], after: set[CaseState]) -> CaseChange:
    if not after <= FAILURES.keys():
        return CaseChange.UNSTEADY_BEFORE if before == after else CaseChange.UNSTEADY
    if not before or CaseState.UNCLEAR in before:
        return CaseChange.UNCOMPARED
    worst = max(FAILURES.get(state, 0) for state in before)
    if all(FAILURES[state] > worst for state in after):
        if before == {CaseState.ABSENT}:
            return CaseChange.NEW_FAILING
        return CaseChange.BROKEN if CaseState.PASSED in before else CaseChange.WORSE
    if before <= FAILURES.keys() and all(FAILURES[state] <= worst for state in after):
        return CaseChange.STILL_FAILING
    return CaseChange.UNSTEADY


def _outcomes(states: _States) -> set[CaseState]:
    retried = {CaseState.FAILED, CaseState.PASSED} if CaseState.RETRIED in states else set()
    return set(states) - {CaseState.RETRIED} | retried


def _worst(attempts: Sequence[SuiteAttempt], name: str) -> tuple[CaseState, str]:
    if not attempts:
        return CaseState.UNREPORTED, "the baseline did not build"
    attempt = min(attempts, key=lambda attempt: SEVERITY[attempt.state(name)])
    return attempt.state(name), outcome_in(attempt, name)


def _runs(
    name: str, attempts: Sequence[SuiteAttempt], runs: Sequence[Observation]
) -> tuple[Observation, ...]:
    """Returns one observation for each attempt in which the test ran."""
    return tuple(
        Observation(status)
        if status is Status.OK
        else Observation(status, outcome_in(attempt, name), log=run.blobs.get(name, run.log))
        for attempt, run in zip(attempts, runs, strict=True)
        if (status := _STATUSES.get(attempt.state(name)))
    )
