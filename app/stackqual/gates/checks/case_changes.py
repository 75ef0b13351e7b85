"""From each test's states on both sides to what it counts as."""

from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache

from stackqual.domain.transitions import Transition
from stackqual.gates.checks.case_faults import Change, change_of, gain_of
from stackqual.gates.checks.cases import (
    EXIT_STATUS,
    FAILURES,
    GRAVITY,
    IDLE,
    SUMMARY,
    Results,
    State,
    function_of,
    own_name,
    programs_of,
)

States = tuple[State, ...]
"""One test's, attempt by attempt."""


class Finding(Enum):
    """Finer than a transition, since tests come and go."""

    BROKEN = auto()
    NEW_FAILING = auto()
    WORSE = auto()
    UNSTEADY = auto()
    UNSTEADY_BEFORE = auto()
    LOST = auto()
    """It passed, and now it does not run."""
    CONFUSED = auto()
    MOVED_FAILING = auto()
    """It is new and fails, and a failing test of its name is gone."""
    DIFFERENT = auto()
    """Something fails in it that did not before, which does not prove that the pull broke it."""
    UNFINISHED = auto()
    """It failed before, and it does not start or end, so a break in it would not show."""
    UNCLEAR = auto()
    UNCOMPARED = auto()
    """It does not pass, and the baseline has no result for it."""
    UNREPORTED = auto()
    STILL_FAILING = auto()
    SILENCED = auto()
    """It failed, and now it does not run."""
    FIXED = auto()
    REMOVED = auto()
    NEW_IDLE = auto()
    NEW = auto()
    SAME = auto()


TRANSITIONS = {
    finding: transition
    for transition, findings in {
        Transition.REGRESSED: [Finding.BROKEN, Finding.NEW_FAILING],
        Transition.WORSENED: [Finding.WORSE],
        Transition.FLAKY: [Finding.UNSTEADY, Finding.UNSTEADY_BEFORE],
        Transition.UNKNOWN: [
            Finding.LOST,
            Finding.CONFUSED,
            Finding.MOVED_FAILING,
            Finding.DIFFERENT,
            Finding.UNFINISHED,
            Finding.UNCLEAR,
            Finding.UNCOMPARED,
            Finding.UNREPORTED,
        ],
        Transition.STILL_FAILING: [Finding.STILL_FAILING, Finding.SILENCED],
        Transition.FIXED: [Finding.FIXED],
        Transition.CHANGED: [Finding.REMOVED, Finding.NEW_IDLE, Finding.NEW],
        Transition.SAME: [Finding.SAME],
    }.items()
    for finding in findings
}
_OF_OLD_FAILURE = {
    Change.NONE: Finding.STILL_FAILING,
    Change.MORE: Finding.WORSE,
    Change.OTHER: Finding.DIFFERENT,
    Change.SWAPPED: Finding.DIFFERENT,
    Change.SOMETIMES: Finding.UNSTEADY,
}


@dataclass(frozen=True)
class Attempt:
    results: Results
    whole: bool
    """Whether a test that it does not list is known not to exist."""

    def state(self, name: str) -> State:
        results = self.results
        if state := results.states.get(name):
            return state
        if name in results.programs:
            return State.PASSED
        if name in results.steps:
            return State.FAILED if results.steps[name] else State.PASSED
        known = self.whole and results.unfinished.isdisjoint(programs_of(name))
        return State.ABSENT if known else State.UNREPORTED

    def overall(self, name: str) -> State:
        """As ``state``, except that a program fails if one of its cases does."""
        cases = self.results.states.items() if name in self.results.programs else ()
        fails = any(state in FAILURES and case.startswith(f"{name}::") for case, state in cases)
        return State.FAILED if fails else self.state(name)

    @property
    def opaque(self) -> set[str]:
        """The tests that reported no cases."""
        return self.results.states.keys() - self.results.programs


@dataclass
class Comparison:
    baseline: Sequence[Attempt]
    candidate: Sequence[Attempt]
    found: dict[Finding, list[str]] = field(default_factory=lambda: defaultdict(list))
    states: Counter[State] = field(default_factory=Counter)
    """The candidate's tests, each by the gravest of its attempts."""
    new: int = 0
    gains: dict[str, str] = field(default_factory=dict)
    """What is new in each test that fails on both sides, if anything is."""

    def file(self, name: str) -> str | None:
        sides = (*self.baseline, *self.candidate)
        return next(filter(None, (side.results.files.get(name) for side in sides)), None)

    def programs(self, name: str) -> list[str]:
        """Those that hold this case."""
        sides = (*self.baseline, *self.candidate)
        return [p for p in programs_of(name) if any(p in side.results.programs for side in sides)]

    def of(self, *findings: Finding) -> list[str]:
        return [name for finding in findings for name in self.found.get(finding, ())]


def compare(
    baseline: Sequence[Attempt],
    candidate: Sequence[Attempt],
    changed: Set[str],
    deleted: Set[str] = frozenset(),
) -> Comparison:
    """``deleted`` are among the ``changed`` files."""
    comparison = Comparison(baseline, candidate)
    found = comparison.found
    names = {name: None for side in (*candidate, *baseline) for name in side.results.states}
    confusable = {name for side in baseline for name in side.results.confusable}
    unfinished = {name for side in candidate for name in side.results.unfinished}
    failed_whole = {
        name for side in baseline for name in side.opaque if side.state(name) in FAILURES
    }
    emptied = set()
    for name in names:
        before = tuple([side.state(name) for side in baseline])
        after = tuple([side.state(name) for side in candidate])
        finding, state, new = _judged(before, after)
        if finding is Finding.STILL_FAILING and name not in confusable:
            finding = _of_old_failure(name, comparison, changed)
        if finding is Finding.STILL_FAILING and name in confusable:
            finding = Finding.CONFUSED
        elif finding is Finding.STILL_FAILING and name in unfinished:
            finding = Finding.UNFINISHED
        elif finding is Finding.NEW_FAILING and failed_whole.intersection(
            comparison.programs(name)
        ):
            finding = Finding.UNCOMPARED
        elif finding is Finding.LOST and state is State.ABSENT and comparison.file(name) in changed:
            finding = Finding.REMOVED
            emptied.add(name)
        found[finding].append(name)
        comparison.states[state] += 1
        comparison.new += new
    # Skipping a whole module, or renaming a test while skipping it, looks like a removal.
    idle = {comparison.file(name) for name in comparison.of(Finding.NEW_IDLE)}
    dormant = {function for side in candidate for function in side.results.dormant}
    # So does a program that exits before it has printed anything.
    silent = {name for side in candidate for name in side.opaque}

    def stays(name: str) -> bool:
        if silent.intersection([EXIT_STATUS, *comparison.programs(name)]):
            return True
        file = comparison.file(name) or ""
        is_its_file = _is_named_after(name, file) and file not in deleted
        return is_its_file or file in idle or function_of(name, file) in dormant

    if disabled := set(filter(stays, emptied)):
        found[Finding.LOST] += sorted(disabled)
        found[Finding.REMOVED] = [name for name in found[Finding.REMOVED] if name not in disabled]
    _set_moved_failures_apart(comparison)
    _add_unexplained_steps(comparison)
    del comparison.states[State.ABSENT], comparison.states[State.UNREPORTED]
    return comparison


def _of_old_failure(name: str, comparison: Comparison, changed: Set[str]) -> Finding:
    sides = comparison.baseline, comparison.candidate
    if len({any(name in one.results.programs for one in side) for side in sides}) > 1:
        return Finding.STILL_FAILING  # Its cases are listed on one side, and judged by themselves.
    if all(one.state(name) is State.TIMEOUT for one in comparison.baseline):
        return Finding.STILL_FAILING  # It had no time to show its failures.
    before, after = ([one.results.faults.get(name, {}) for one in side] for side in sides)
    change = change_of(before, after)
    if change is not Change.NONE:
        comparison.gains[name] = gain_of(before, after)
    # A pull that leaves the test's file alone has renamed nothing in it.
    if change is Change.SWAPPED and (file := comparison.file(name)) and file not in changed:
        return Finding.WORSE
    return _OF_OLD_FAILURE[change]


def _add_unexplained_steps(comparison: Comparison) -> None:
    """A step that fails because a test newly does is no second defect, and needs no waiver."""
    before, after = (
        [side.results.steps for side in sides]
        for sides in (comparison.baseline, comparison.candidate)
    )
    explaining = comparison.of(
        *(Finding.BROKEN, Finding.NEW_FAILING, Finding.WORSE, Finding.MOVED_FAILING),
        *(Finding.DIFFERENT, Finding.UNSTEADY, Finding.UNCOMPARED),
    )
    if explaining or not any(side.whole for side in comparison.candidate):
        return
    has_failures = any(comparison.states[state] for state in FAILURES)
    known = {name for steps in before for name, count in steps.items() if count}
    moved = any(all(name not in steps for steps in after) for name in known)
    for name in dict.fromkeys(name for steps in after for name in steps):
        was, now = ([steps.get(name, 0) for steps in side] for side in (before, after))
        if max(now) <= max(was, default=0):
            if min(now) and name != SUMMARY and not has_failures:
                comparison.found[Finding.STILL_FAILING].append(name)
            continue
        if not any(side.whole for side in comparison.baseline):
            finding = Finding.UNCOMPARED
        elif min(now) <= max(was):
            finding = Finding.UNSTEADY
        elif name in known:
            finding = Finding.WORSE
        elif any(name in steps for steps in before):
            finding = Finding.BROKEN
        elif moved or name == SUMMARY:
            finding = Finding.DIFFERENT  # A new test may well print such a line as it passes.
        else:
            finding = Finding.NEW_FAILING
        comparison.found[finding].append(name)


def _is_named_after(name: str, file: str) -> bool:
    """As a script is, or a whole program after its source. Meson puts ``project:`` first."""
    base, own = file.rpartition("/")[2], own_name(name)
    return own == base or ("::" not in name and own.rpartition(":")[2] == base.rpartition(".")[0])


def _set_moved_failures_apart(comparison: Comparison) -> None:
    """Moving a file gives its old failures new names. A name cannot prove that, so none passes."""
    gone = Counter(
        own_name(name)
        for name in comparison.of(Finding.REMOVED)
        if all(side.state(name) in FAILURES for side in comparison.baseline)
    )
    for name in comparison.found.pop(Finding.NEW_FAILING, []):
        gone[own_name(name)] -= 1
        moved = gone[own_name(name)] >= 0
        comparison.found[Finding.MOVED_FAILING if moved else Finding.NEW_FAILING].append(name)


@cache
def _judged(before: States, after: States) -> tuple[Finding, State, bool]:
    new = set(before) - {State.UNREPORTED} == {State.ABSENT}
    return finding_of(before, after), min(after, key=GRAVITY.__getitem__), new


def finding_of(baseline: States, candidate: States) -> Finding:
    """Every attempt counts, so rerunning until green gives ``flaky`` and never a pass."""
    before, after = _outcomes(baseline) - {State.UNREPORTED}, _outcomes(candidate)
    if State.UNCLEAR in after:
        return Finding.UNCLEAR
    if after & FAILURES.keys():
        return _failing(before, after)
    after.discard(State.UNREPORTED)
    if not after:
        return Finding.UNREPORTED
    if after == {State.PASSED}:
        if before == {State.ABSENT}:
            return Finding.NEW
        return Finding.SAME if State.PASSED in before else Finding.FIXED
    if before & {State.PASSED, State.UNEXPECTED_PASS}:
        return Finding.UNSTEADY_BEFORE if before == after else Finding.LOST
    if not before:
        return Finding.UNCOMPARED
    if after == {State.ABSENT}:
        return Finding.REMOVED
    if before == {State.ABSENT}:
        return Finding.NEW_IDLE
    return Finding.SAME if before <= IDLE else Finding.SILENCED


def _failing(before: set[State], after: set[State]) -> Finding:
    if not after <= FAILURES.keys():
        return Finding.UNSTEADY_BEFORE if before == after else Finding.UNSTEADY
    if not before or State.UNCLEAR in before:
        return Finding.UNCOMPARED
    worst = max(FAILURES.get(state, 0) for state in before)
    if all(FAILURES[state] > worst for state in after):
        if before == {State.ABSENT}:
            return Finding.NEW_FAILING
        return Finding.BROKEN if State.PASSED in before else Finding.WORSE
    if before <= FAILURES.keys() and all(FAILURES[state] <= worst for state in after):
        return Finding.STILL_FAILING
    return Finding.UNSTEADY


def _outcomes(states: States) -> set[State]:
    retried = {State.FAILED, State.PASSED} if State.RETRIED in states else set()
    return set(states) - {State.RETRIED} | retried
