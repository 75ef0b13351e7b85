"""Judges the tests that a pull removes, disables, renames or edits.

The gate runs the baseline's version of such a test on the candidate's code. If a removed test fails
there, the pull may be hiding a break, and the gate does not pass unless the pull declares the
break. If an edited test fails there, the gate only adds a note for the reviewer.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from posixpath import basename
from typing import Any

from stackqual.core.gate_context import GateContext
from stackqual.core.jobs import CONFIRMED
from stackqual.core.observations import Observation, Status, Transition
from stackqual.core.old_tests import Removal
from stackqual.core.reasons import Code, Reason
from stackqual.core.reports import GateReport, ItemReport
from stackqual.core.stack import Expectation
from stackqual.core.text import counted, listed
from stackqual.gates.formats.test_reports.cases import (
    EXIT_STATUS,
    FAILURES,
    IDLE,
    CaseState,
    FaultChange,
    compare_faults,
    own_name,
)
from stackqual.gates.tests.claims import aliases_of, claim_advice, claim_notes, claims_for
from stackqual.gates.tests.comparison import (
    MAX_LISTED,
    CaseChange,
    SuiteAttempt,
    SuiteComparison,
    label,
    names_and_first,
)
from stackqual.gates.tests.old_version import (
    OldTestRuns,
    changed_tests,
    required_runs,
    restore_tests,
    run_old_tests,
)
from stackqual.gates.tests.restore.paths import OLD, PROGRAMS, is_build_file, suffix_of
from stackqual.gates.tests.runs import attempt_of
from stackqual.gates.tests.unregistered import UnregisteredTests, stem_of

_WORKED = {CaseState.PASSED, CaseState.RETRIED}
_WORD = re.compile(r"[\w.-]+")

_MAX_NAMED = 50
_IDLE = {CaseState.ABSENT, *IDLE}


@dataclass
class RemovedTests:
    """What the old tests showed about the tests that the pull removes or edits."""

    comparison: SuiteComparison
    """The comparison, with a removed test as ``LOST`` only if it counts against the pull."""
    broken: dict[str, OldTestRuns] = field(default_factory=dict)
    """The removed tests that were not shown to still pass, each with the old tests' runs."""
    claims: dict[str, Expectation] = field(default_factory=dict)
    """The ``Expect: breaks`` line that covers each broken test, if there is one."""
    changed: dict[str, OldTestRuns] = field(default_factory=dict)
    """The tests that pass as the pull edits them, and fail in the baseline's version."""
    untried: OldTestRuns | None = None
    """The old tests' runs, if they did not build or finish and so may hide ``changed`` tests."""
    untried_tests: list[str] = field(default_factory=list)
    """The tests in edited files that ``untried`` has no result for."""
    edited: Sequence[str] = ()
    """The files in which the pull edits or removes tests, and does not only add them."""
    unregistered: UnregisteredTests | None = None

    def aliases(self, names: Iterable[str]) -> dict[str, list[str]]:
        return {name: aliases_of(name, self.comparison.file(name)) for name in names}


def with_renamed_failures(context: GateContext, comparison: SuiteComparison) -> SuiteComparison:
    """Reclassifies as still failing each new failure that the diff proves to be only renamed.

    Raises ``NotReadyError`` until the diff has been read.
    """
    new_names = comparison.of(CaseChange.NEW_FAILING, CaseChange.MOVED_FAILING)
    removed_names = [
        name
        for name in (comparison.of(CaseChange.REMOVED) if new_names else ())
        if all(side.state(name) is CaseState.FAILED for side in comparison.baseline)
    ]
    # A new failure may be what explains a failed step. Excusing it would hide that step too.
    if not removed_names or any(any(side.results.steps.values()) for side in comparison.candidate):
        return comparison
    before, after = comparison.baseline[-1].results.files, comparison.candidate[-1].results.files
    files = changed_tests(context, context.stack.changes, {*before.values(), *after.values()})
    renames = dict(restore_tests(context, files).renames)
    sizes = Counter(before.values()), Counter(after.values())
    arrived = {(after.get(name), own_name(name)): name for name in new_names}
    alone = {after[name]: name for name in new_names if sizes[1][after.get(name, "")] == 1}
    changes = {}
    for old in (name for name in removed_names if name in before):
        file, (function, bracket, rest) = before[old], own_name(old).partition("[")
        if moved := renames.get(file):
            new = arrived.get((moved, own_name(old)))
            new = new or (alone.get(moved) if sizes[0][file] == 1 else None)
            names = _stem(file), _stem(moved)
        else:
            names = function, renames.get(f"{file}::{function}", "")
            new = arrived.get((file, f"{names[1]}{bracket}{rest}")) if names[1] else None
        if new and _fails_alike(comparison, old, new, names):
            changes[new] = CaseChange.STILL_FAILING
    return comparison.reclassified(changes)


class OldTestCheck:
    """Runs the old tests and compares them with the candidate's results.

    The constructor and the methods raise ``NotReadyError`` until the tree, the builds and the runs
    that they need have finished.
    """

    def __init__(
        self, context: GateContext, comparison: SuiteComparison, *, by_exit_status: bool
    ) -> None:
        self.context, self.comparison = context, comparison
        sides = (*comparison.baseline, *comparison.candidate)
        reported = {file for side in sides for file in side.results.files.values()}
        self.files = changed_tests(context, context.stack.changes, reported)
        self.restored = restore_tests(context, self.files)
        self.by_exit_status = by_exit_status

    @cached_property
    def known(self) -> set[str]:
        return {name for side in self.comparison.baseline for name in side.results.states}

    @cached_property
    def passing(self) -> list[str]:
        """The baseline's tests that pass on the candidate. The whole run may count as a test."""
        names = [
            name
            for name in self.comparison.of(CaseChange.SAME, CaseChange.FIXED)
            if self.comparison.candidate[-1].state(name) is CaseState.PASSED
            and (name in self.known or name == EXIT_STATUS)
        ]
        is_one = self.by_exit_status and self._passed_before(EXIT_STATUS)
        return names + [EXIT_STATUS] * (is_one and EXIT_STATUS not in names)

    def examine(self) -> RemovedTests:
        """Runs the old tests only if the pull removes or edits some, and sorts the results."""
        inverted = list(filter(self._is_inverted, self.passing)) if self.restored.inverted else []
        left = self.comparison.of(CaseChange.LOST)
        left += filter(self._passed_before, self.comparison.of(CaseChange.REMOVED))
        at_risk = [*self._not_moved(left), *filter(self._passed_before, inverted)]
        result = RemovedTests(self.comparison, edited=self.restored.edited)
        idle = list(filter(self._is_idle, self.comparison.of(CaseChange.UNCOMPARED)))
        if at_risk or self.restored.edited:
            old_runs = self._run(None, at_risk)
            at_risk += self._failing_unseen(old_runs)
            result.broken = self._broken(at_risk, old_runs)
            edited = {name: result.broken.pop(name) for name in self._with_new_values(result)}
            renamed = self._renamed_with_its_calls(result)
            result.broken = {
                name: old for name, old in result.broken.items() if name not in renamed
            }
            hidden = self._judge_unregistered(old_runs, result)
            self._find_changed_expectations(old_runs, {*inverted, *hidden}, renamed, result)
            result.changed |= edited
            inverted = [name for name in inverted if not old_runs.passes(name)]
            idle = [name for name in idle if not old_runs.has_no_result(name)]
        result.claims = claims_for(self.context.stack.expectations, result.aliases(result.broken))
        lost = result.broken.keys() - result.claims.keys()
        missing = dict.fromkeys([*left, *result.broken])
        changes = {
            name: CaseChange.LOST if name in lost else CaseChange.REMOVED for name in missing
        }
        others = dict.fromkeys(idle, CaseChange.SAME) | dict.fromkeys(inverted, CaseChange.SILENCED)
        result.comparison = self.comparison.reclassified(others | changes)
        return result

    def _run(self, only: Iterable[str] | None, at_risk: Sequence[str]) -> OldTestRuns:
        """Runs the old tests, twice if an ``at_risk`` test does not pass or another one fails."""

        def is_suspect(old_runs: OldTestRuns) -> bool:
            if not all(map(old_runs.passes, at_risk)):
                return True
            others = () if old_runs.runs[0].ok else self.passing
            return any(map(old_runs.fails, others)) or bool(self._failing_unseen(old_runs))

        restored = self.restored if only is None else restore_tests(self.context, self.files, only)
        baseline = self.comparison.baseline
        return run_old_tests(self.context, restored, self.context.recipe, is_suspect, baseline)

    def _passed_before(self, name: str) -> bool:
        baseline = self.comparison.baseline
        if name == EXIT_STATUS:
            return any(side.complete for side in baseline)
        return any(side.state(name) in _WORKED for side in baseline)

    def _is_idle(self, name: str) -> bool:
        """Whether the candidate skips the test or expects it to fail.

        If the baseline stopped before such a test, only the old tests can show how it ended before.
        """
        return all(side.state(name) in IDLE for side in self.comparison.candidate)

    def _is_inverted(self, name: str) -> bool:
        """Whether the pull newly expects the test to fail, which its report shows as a pass."""
        marks = self.restored.inverted
        if (file := self.comparison.file(name)) in marks:
            return True
        is_program = "::" not in name and name != EXIT_STATUS
        return not {name, own_name(name)}.isdisjoint(marks) or (
            "*" in marks and is_program and file not in self.restored.edited
        )

    def _not_moved(self, names: Iterable[str]) -> list[str]:
        """Filters out the tests that moved to another file word for word, and pass there."""
        moved = set(self.restored.moved)
        arrived = Counter(
            n for n in map(own_name, self.comparison.of(CaseChange.NEW)) if n in moved
        )
        left = Counter(map(own_name, names := list(names))) if arrived else Counter[str]()
        return [name for name in names if not 0 < left[own_name(name)] <= arrived[own_name(name)]]

    def _failing_unseen(self, old_runs: OldTestRuns) -> list[str]:
        """Returns the failing old tests that neither side has a result for.

        If no run of the baseline was complete, only the old tests show that these tests existed.
        """
        baseline, latest = self.comparison.baseline, self.comparison.candidate[-1]
        if not old_runs.runs or any(side.complete for side in baseline):
            return []
        return [
            name
            for name, state in attempt_of(old_runs.runs[0]).results.states.items()
            if state in FAILURES and name not in self.known and OLD not in name
            if latest.state(name) not in (CaseState.PASSED, *FAILURES)
        ]

    def _broken(self, names: Sequence[str], old_runs: OldTestRuns) -> dict[str, OldTestRuns]:
        """Returns the named tests that no longer pass, each with the runs that show it."""
        broken = {name: old_runs for name in names if not self._still_passes(name, old_runs)}
        # Restoring another file may be what stops these tests from being built or collected, so try
        # again with only their own files restored.
        unseen = [
            name for name in broken if self.comparison.file(name) and old_runs.has_no_result(name)
        ]
        files = {file for name in unseen if (file := self.comparison.file(name))}
        if unseen and not files.issuperset(self.restored.edited):
            narrow = self._run(files, unseen)
            for name in unseen:
                if self._still_passes(name, narrow):
                    del broken[name]
                elif narrow.fails(name):
                    broken[name] = narrow
        return broken

    def _with_new_values(self, result: RemovedTests) -> list[str]:
        """Returns the parameterized cases that look removed because the pull edits their values.

        A case is named after its parameters, so a new expected value gives it a new name.
        """
        latest, edited = self.comparison.candidate[-1], set(self.restored.edited)
        cases = [
            name
            for name, old_runs in result.broken.items()
            if name.endswith("]")
            and latest.state(name) is CaseState.ABSENT
            and old_runs.fails(name)
            if self.comparison.file(name) in edited
        ]
        removed_names, new_names = (
            Counter(name.partition("[")[0] for name in self.comparison.of(*changes))
            for changes in ((CaseChange.LOST, CaseChange.REMOVED), (CaseChange.NEW,))
        )
        return [
            name
            for name in cases
            if removed_names[test := name.partition("[")[0]] <= new_names[test]
        ]

    def _renamed_with_its_calls(self, result: RemovedTests) -> list[str]:
        """Returns the tests that were renamed along with the functions that they call.

        After such an API change the baseline's version cannot run, so they count as edited tests.
        """
        renames, file = dict(self.restored.reworded), self.comparison.file
        arrived = {(file(name), own_name(name)) for name in self.comparison.of(CaseChange.NEW)}
        found = []
        for name, old_runs in result.broken.items():
            function, bracket, rest = own_name(name).partition("[")
            other = renames.get(f"{file(name)}::{function}")
            is_unseen = old_runs.has_no_result(name)
            if other and is_unseen and (file(name), f"{other}{bracket}{rest}") in arrived:
                found.append(name)
        return found

    def _still_passes(self, name: str, old_runs: OldTestRuns) -> bool:
        """Whether the old test passes, or is flaky as on the baseline.

        A pull may remove a flaky test.
        """
        states = set(old_runs.states(name))
        before = {side.state(name) for side in self.comparison.baseline}
        if states == {CaseState.PASSED} or states == before == {CaseState.UNEXPECTED_PASS}:
            return True
        if not (states & _WORKED and self.context.baseline):
            return False
        runs = required_runs(self.context, self.context.recipe(self.context.baseline), CONFIRMED)
        return {attempt_of(run).state(name) for run in runs} != {CaseState.PASSED}

    def _judge_unregistered(self, old_runs: OldTestRuns, result: RemovedTests) -> list[str]:
        """Judges the removals that only the diff shows, and stores the result in ``result``.

        Returns the test programs that pass only because of those removals.
        """
        containing = self._containing_tests(result)
        if not containing:
            return []
        suspects = dict.fromkeys(name for names in containing.values() for name in names)
        failing = [name for name in suspects if not old_runs.passes(name)]
        if failing:
            old_runs = self._run({removal.file for removal in containing}, failing)
            failing = [name for name in failing if not self._still_passes(name, old_runs)]
        failing = [name for name in failing if not self.context.is_waived(label(name))]
        removals = [
            removal
            for removal, names in containing.items()
            if not set(failing).isdisjoint(names)
            or (not failing and (EXIT_STATUS in names or removal.kind == "case"))
        ]
        if removals:
            result.unregistered = UnregisteredTests(removals)
            result.unregistered.judge(self.context, old_runs, failing)
        return failing

    def _containing_tests(self, result: RemovedTests) -> dict[Removal, list[str]]:
        """Maps each removal that no report shows to the tests that it may have been part of."""
        if not self.restored.removals:
            return {}
        by_file = defaultdict(list)
        for name in self.known:
            by_file[self.comparison.file(name)].append(name)
        passing = set(filter(self._passed_before, self.passing)) - result.broken.keys()
        whole_run = [EXIT_STATUS] * (EXIT_STATUS in passing)
        fileless = sorted(passing.intersection(by_file[None]) - {EXIT_STATUS})
        words = {word for name in self.known - {EXIT_STATUS} for word in _WORD.findall(name)}
        stems = set(map(stem_of, words))
        reports_removals = bool(
            self.comparison.of(CaseChange.LOST, CaseChange.REMOVED, CaseChange.SILENCED)
        )
        containing = {}
        for removal in self.restored.removals:
            own, file = by_file.get(removal.file, []), removal.file
            names = [*passing.intersection(own)] if own else [*whole_run, *fileless]
            if removal.kind == "case":
                is_reported = removal.name in words or len(own) > 1
            elif removal.kind == "file":
                is_source = suffix_of(file) in PROGRAMS
                is_reported = (
                    bool(own) or stem_of(file) in stems or (reports_removals and is_source)
                )
            else:
                is_reported = stem_of(removal.name) in stems if removal.name else reports_removals
                if removal.kind == "mark" or is_build_file(file):
                    # CTest and Meson report every test that their build files register.
                    names = [] if own else whole_run
            if names and not is_reported:
                containing[removal] = names
        return containing

    def _find_changed_expectations(
        self, old_runs: OldTestRuns, others: set[str], renamed: list[str], result: RemovedTests
    ) -> None:
        """Stores in ``result`` the passing tests whose baseline version fails or could not run."""
        passing = [name for name in self.passing if name not in others] + renamed
        if old_runs.runs and all(run.ok for run in old_runs.runs):
            return
        result.changed = {name: old_runs for name in passing if old_runs.fails(name)}
        if len(result.changed) > 1 or result.broken or others:
            result.changed.pop(EXIT_STATUS, None)  # The named tests explain the exit status.
        unseen = [name for name in passing if old_runs.has_no_result(name)]
        edited = set(self.restored.edited)
        tests = [name for name in unseen if self.comparison.file(name) in edited]
        if tests or (unseen and not (result.broken or result.changed or others)):
            result.untried, result.untried_tests = old_runs, tests


def removal_reasons(
    context: GateContext, removed: RemovedTests, excused: Set[str]
) -> Iterator[Reason]:
    """Yields the reasons for broken tests that are neither declared by the pull nor waived."""
    names = [name for name in removed.broken if name not in removed.claims and name not in excused]
    shown = [name for name in names if _shows_a_break(removed.broken[name], name)]
    unknown = [name for name in names if not _shows_a_break(removed.broken[name], name)]
    for code, some, what in (
        (Code.UNEXPECTED_BREAK, shown, "the change breaks"),
        (Code.INCOMPLETE, unknown, "could not be run in the baseline's version"),
    ):
        if some:
            how = removed.broken[some[0]].message(some[0])
            which = names_and_first(some, f"the baseline's version {how}")
            yield Reason(
                code=code,
                message=f"In gate {context.name}, the pull removes or switches off "
                f"{counted(len(some), 'test')} that {what}{which}",
                next_step=claim_advice(removed.aliases(some)),
                gate=context.name,
                files=removed.comparison.files(some),
            )
    yield from removed.unregistered.reasons if removed.unregistered else ()


def removal_notes(context: GateContext, removed: RemovedTests) -> Iterator[Reason]:
    """Yields the notes about declared breaks, harmless removals and changed expectations."""
    files = {name: removed.comparison.file(name) for name in removed.claims}
    yield from claim_notes(context, removed.claims, files)
    yield from removed.unregistered.notes if removed.unregistered else ()
    parts, edited = [], listed(removed.edited, 20)
    if (names := list(removed.changed)) == [EXIT_STATUS]:
        old_runs = removed.changed[EXIT_STATUS]
        parts.append(
            f"With the baseline's version of {edited}, the suite {old_runs.message(EXIT_STATUS)}"
        )
    elif names:
        parts.append(
            f"The baseline's version of {counted(len(names), 'test')} fails with this change: "
            f"{listed(map(label, names), _MAX_NAMED)}"
        )
        if (how := removed.changed[names[0]].message(names[0])) != "fails":
            parts.append(f"{'The first' if names[1:] else 'It'} {how}")
    if removed.untried:
        parts.append(f"The baseline's version of {edited} {_obstacle(removed.untried)}")
        if removed.untried_tests:
            parts.append(f"That leaves {listed(map(label, removed.untried_tests), 20)} untried")
    if parts:
        sentences = " ".join(f"{part.rstrip('.')}." for part in parts)
        yield Reason(
            code=Code.CHANGED_EXPECTATIONS,
            message=f"In gate {context.name}, the pull changes what tests expect. {sentences}",
            next_step="Read the edits of these tests, and check that none of them hides a defect.",
            gate=context.name,
            files=removed.comparison.files([*names, *removed.untried_tests])
            or tuple(removed.edited[:100]),
        )


def changed_expectations(removed: RemovedTests) -> dict[str, Any]:
    """Returns the part of the gate's ``detail`` that lists the edited tests."""
    if not (removed.changed or removed.untried):
        return {}
    tests = [
        {"name": label(name), "message": old_runs.message(name)}
        for name, old_runs in list(removed.changed.items())[:MAX_LISTED]
    ]
    return {
        "changed_expectations": {
            "count": len(removed.changed),
            "tests": tests,
            "files": list(removed.edited[:MAX_LISTED]),
            "obstacle": _obstacle(removed.untried) if removed.untried else "",
            "untried": [label(name) for name in removed.untried_tests[:MAX_LISTED]],
        }
    }


def with_old_test_runs(items: Iterable[ItemReport], removed: RemovedTests) -> list[ItemReport]:
    """Shows the old tests' runs in the items of broken and edited tests, adding items as needed."""
    runs_by_label = {
        label(name): (name, old_runs)
        for name, old_runs in (removed.broken | removed.changed).items()
    }
    listed_items = list(items)
    listed_paths = {item.path for item in listed_items}
    listed_items += [
        ItemReport(
            path=label(name),
            transition=Transition.CHANGED,
            message="",
            baseline=(Observation(Status.OK),),
        )
        for name in list(removed.changed)[:MAX_LISTED]
        if label(name) not in listed_paths
    ]
    return [
        _with_old_runs(item, *runs_by_label[item.path], removed)
        if item.path in runs_by_label
        else item
        for item in listed_items
    ]


def may_have_changed(report: GateReport, name: str) -> bool:
    """Whether the baseline's version of this test may have failed, although the gate passed."""
    changed: Any = report.detail.get("changed_expectations")
    return bool(changed) and (
        bool(changed["obstacle"])
        or changed["count"] > len(changed["tests"])
        or any(f"{test['name']}::".startswith(f"{label(name)}::") for test in changed["tests"])
    )


def _shows_a_break(old_runs: OldTestRuns, name: str) -> bool:
    """Whether the old test failed, did not build or has no result, and was not just left out.

    A run that ends before the test may have failed to compile or import it.
    """
    return old_runs.unbuilt is not None or not _IDLE.issuperset(old_runs.states(name))


def _obstacle(old_runs: OldTestRuns) -> str:
    if old_runs.unbuilt:
        return f"does not build with this change: {old_runs.unbuilt.message}"
    return f"does not run to its end with this change: {old_runs.runs[-1].message}"


def _with_old_runs(
    item: ItemReport, name: str, old_runs: OldTestRuns, removed: RemovedTests
) -> ItemReport:
    message, claim = f"the baseline's version {old_runs.message(name)}", removed.claims.get(name)
    fails = _shows_a_break(old_runs, name)
    return item.model_copy(
        update={
            "message": f"edited; {message}" if name in removed.changed else message,
            "form": "old",
            "expected": f'the pull says "{claim.quote}"' if claim else None,
            "candidate": (Observation(Status.FAILED, message, log=old_runs.log(name)),) * fails,
        }
    )


def _stem(path: str) -> str:
    return basename(path).partition(".")[0]


def _fails_alike(comparison: SuiteComparison, old: str, new: str, names: tuple[str, str]) -> bool:
    """Whether a renamed test fails just as it did before, apart from its name in the message."""

    def message_in(side: SuiteAttempt, name: str) -> str:
        return side.results.messages.get(name, "").replace(*names)

    baseline, candidate = comparison.baseline, comparison.candidate
    faults = (
        [side.results.faults.get(old, {}) for side in baseline],
        [side.results.faults.get(new, {}) for side in candidate],
    )
    return compare_faults(*faults) is FaultChange.NONE and all(
        side.state(new) is CaseState.FAILED
        and new not in side.results.unfinished | side.results.confusable
        and message_in(side, new) in {message_in(earlier, old) for earlier in baseline}
        for side in candidate
    )
