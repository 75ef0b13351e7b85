"""Judges the tests that a pull edits or does away with, by their old form on its code."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from stackqual.domain.expectations import Expectation
from stackqual.domain.ledger import CONFIRMED
from stackqual.domain.old_tests.examples import OLD
from stackqual.domain.old_tests.paths import PROGRAMS, is_build_file, suffix_of
from stackqual.domain.old_tests.records import Removal
from stackqual.domain.trial import Trial
from stackqual.gates.checks.case_changes import Comparison, Finding
from stackqual.gates.checks.cases import EXIT_STATUS, FAILURES, IDLE, State, own_name
from stackqual.gates.suites import claimed
from stackqual.gates.suites.items import label
from stackqual.gates.suites.old_form import (
    OldForm,
    changed_tests,
    restore,
    run_old_form,
    settled,
)
from stackqual.gates.suites.renamed import with_findings
from stackqual.gates.suites.runs import attempt_of
from stackqual.gates.suites.taken_out import TakenOut, stem_of

_WORKED = {State.PASSED, State.RETRIED}
_WORD = re.compile(r"[\w.-]+")


@dataclass
class Gone:
    comparison: Comparison
    """Each test that went away is ``REMOVED`` in it, or ``LOST`` if it counts against the pull."""
    broken: dict[str, OldForm] = field(default_factory=dict)
    """They went away, and this form did not show that they still pass."""
    claims: dict[str, Expectation] = field(default_factory=dict)
    changed: dict[str, OldForm] = field(default_factory=dict)
    """They pass, and their old form fails."""
    untried: OldForm | None = None
    """The old form, if it does not build or run to its end, and so may hide such tests."""
    untried_tests: list[str] = field(default_factory=list)
    edited: Sequence[str] = ()
    taken_out: TakenOut | None = None

    def aliases(self, names: Iterable[str]) -> dict[str, list[str]]:
        return {name: claimed.aliases_of(name, self.comparison.file(name)) for name in names}


class Examination:
    """Raises ``UnsettledError`` for as long as it lacks a tree, a build or a run."""

    def __init__(self, trial: Trial, comparison: Comparison, *, by_exit_status: bool) -> None:
        self.trial, self.comparison = trial, comparison
        sides = (*comparison.baseline, *comparison.candidate)
        reported = {file for side in sides for file in side.results.files.values()}
        self.files = changed_tests(trial, trial.stack.changes, reported)
        self.restored = restore(trial, self.files)
        self.by_exit_status = by_exit_status

    @cached_property
    def known(self) -> set[str]:
        return {name for side in self.comparison.baseline for name in side.results.states}

    @cached_property
    def passing(self) -> list[str]:
        """The baseline's tests that pass on the candidate. The run as a whole may be one."""
        names = [
            name
            for name in self.comparison.of(Finding.SAME, Finding.FIXED)
            if self.comparison.candidate[-1].state(name) is State.PASSED
            and (name in self.known or name == EXIT_STATUS)
        ]
        is_one = self.by_exit_status and self._passed_before(EXIT_STATUS)
        return names + [EXIT_STATUS] * (is_one and EXIT_STATUS not in names)

    def gone(self) -> Gone:
        inverted = list(filter(self._is_inverted, self.passing)) if self.restored.inverted else []
        left = self.comparison.of(Finding.LOST)
        left += filter(self._passed_before, self.comparison.of(Finding.REMOVED))
        doubtful = [*self._not_moved(left), *filter(self._passed_before, inverted)]
        result = Gone(self.comparison, edited=self.restored.edited)
        idle = list(filter(self._is_idle, self.comparison.of(Finding.UNCOMPARED)))
        if doubtful or self.restored.edited:
            form = self._run(None, doubtful)
            doubtful += self._failing_unseen(form)
            result.broken = self._broken(doubtful, form)
            edited = {name: result.broken.pop(name) for name in self._with_new_values(result)}
            renamed = self._renamed_with_its_calls(result)
            result.broken = {
                name: old for name, old in result.broken.items() if name not in renamed
            }
            hidden = self._taken_out(form, result)
            self._changed(form, {*inverted, *hidden}, renamed, result)
            result.changed |= edited
            inverted = [name for name in inverted if not form.passes(name)]
            idle = [name for name in idle if set(form.states(name)) - {State.UNREPORTED}]
        result.claims = claimed.claims_for(
            self.trial.stack.expectations, result.aliases(result.broken)
        )
        lost = result.broken.keys() - result.claims.keys()
        gone = dict.fromkeys([*left, *result.broken])
        findings = {name: Finding.LOST if name in lost else Finding.REMOVED for name in gone}
        others = dict.fromkeys(idle, Finding.SAME) | dict.fromkeys(inverted, Finding.SILENCED)
        result.comparison = with_findings(self.comparison, others | findings)
        return result

    def _run(self, only: Iterable[str] | None, doubtful: Sequence[str]) -> OldForm:
        def is_suspect(form: OldForm) -> bool:
            if not all(map(form.passes, doubtful)):
                return True
            others = () if form.runs[0].ok else self.passing
            return any(map(form.fails, others)) or bool(self._failing_unseen(form))

        restored = self.restored if only is None else restore(self.trial, self.files, only)
        baseline = self.comparison.baseline
        return run_old_form(self.trial, restored, self.trial.recipe, is_suspect, baseline)

    def _passed_before(self, name: str) -> bool:
        baseline = self.comparison.baseline
        if name == EXIT_STATUS:
            return any(side.whole for side in baseline)
        return any(side.state(name) in _WORKED for side in baseline)

    def _is_idle(self, name: str) -> bool:
        """A baseline that stopped before this test leaves it to the old form to speak for it."""
        return all(side.state(name) in IDLE for side in self.comparison.candidate)

    def _is_inverted(self, name: str) -> bool:
        marks = self.restored.inverted
        if (file := self.comparison.file(name)) in marks:
            return True
        is_program = "::" not in name and name != EXIT_STATUS
        return not {name, own_name(name)}.isdisjoint(marks) or (
            "*" in marks and is_program and file not in self.restored.edited
        )

    def _not_moved(self, names: Iterable[str]) -> list[str]:
        """A test that stands elsewhere word for word, and passes there, has no other form."""
        moved = set(self.restored.moved)
        arrived = Counter(n for n in map(own_name, self.comparison.of(Finding.NEW)) if n in moved)
        left = Counter(map(own_name, names := list(names))) if arrived else Counter[str]()
        return [name for name in names if not 0 < left[own_name(name)] <= arrived[own_name(name)]]

    def _failing_unseen(self, form: OldForm) -> list[str]:
        """Where the baseline has no result, only the old form shows that there was such a test."""
        baseline, latest = self.comparison.baseline, self.comparison.candidate[-1]
        if not form.runs or any(side.whole for side in baseline):
            return []
        return [
            name
            for name, state in attempt_of(form.runs[0]).results.states.items()
            if state in FAILURES and name not in self.known and OLD not in name
            if latest.state(name) not in (State.PASSED, *FAILURES)
        ]

    def _broken(self, names: Sequence[str], form: OldForm) -> dict[str, OldForm]:
        broken = {name: form for name in names if not self._still_passes(name, form)}
        # Another file's old form may be what keeps these from being built or collected.
        unseen = [
            name
            for name in broken
            if self.comparison.file(name) and set(form.states(name)) <= {State.UNREPORTED}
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

    def _with_new_values(self, result: Gone) -> list[str]:
        """A case is named after its parameters, so an edit of what it expects renames it."""
        latest, edited = self.comparison.candidate[-1], set(self.restored.edited)
        cases = [
            name
            for name, form in result.broken.items()
            if name.endswith("]") and latest.state(name) is State.ABSENT and form.fails(name)
            if self.comparison.file(name) in edited
        ]
        went, came = (
            Counter(name.partition("[")[0] for name in self.comparison.of(*findings))
            for findings in ((Finding.LOST, Finding.REMOVED), (Finding.NEW,))
        )
        return [name for name in cases if went[test := name.partition("[")[0]] <= came[test]]

    def _renamed_with_its_calls(self, result: Gone) -> list[str]:
        """After a change of an API they have no old form that runs, just like edited tests."""
        renames, file = dict(self.restored.reworded), self.comparison.file
        arrived = {(file(name), own_name(name)) for name in self.comparison.of(Finding.NEW)}
        found = []
        for name, form in result.broken.items():
            function, bracket, rest = own_name(name).partition("[")
            other = renames.get(f"{file(name)}::{function}")
            is_unseen = set(form.states(name)) <= {State.UNREPORTED}
            if other and is_unseen and (file(name), f"{other}{bracket}{rest}") in arrived:
                found.append(name)
        return found

    def _still_passes(self, name: str, form: OldForm) -> bool:
        """Or is as unsteady as it was, since removing a flaky test is no break."""
        states = set(form.states(name))
        before = {side.state(name) for side in self.comparison.baseline}
        if states == {State.PASSED} or states == before == {State.UNEXPECTED_PASS}:
            return True
        if not (states & _WORKED and self.trial.baseline):
            return False
        runs = settled(self.trial, self.trial.recipe(self.trial.baseline), CONFIRMED)
        return {attempt_of(run).state(name) for run in runs} != {State.PASSED}

    def _taken_out(self, form: OldForm, result: Gone) -> list[str]:
        """The programs that pass only because the diff takes something out of them."""
        holders = self._holders(result)
        if not holders:
            return []
        suspects = dict.fromkeys(name for names in holders.values() for name in names)
        failing = [name for name in suspects if not form.passes(name)]
        if failing:
            form = self._run({removal.file for removal in holders}, failing)
            failing = [name for name in failing if not self._still_passes(name, form)]
        failing = [name for name in failing if not self.trial.is_waived(label(name))]
        removals = [
            removal
            for removal, names in holders.items()
            if not set(failing).isdisjoint(names)
            or (not failing and (EXIT_STATUS in names or removal.kind == "case"))
        ]
        if removals:
            result.taken_out = TakenOut(removals)
            result.taken_out.judge(self.trial, form, failing)
        return failing

    def _holders(self, result: Gone) -> dict[Removal, list[str]]:
        """For each removal that no report accounts for, the tests that it may have been part of."""
        if not self.restored.removals:
            return {}
        by_file = defaultdict(list)
        for name in self.known:
            by_file[self.comparison.file(name)].append(name)
        passing = set(filter(self._passed_before, self.passing)) - result.broken.keys()
        whole = [EXIT_STATUS] * (EXIT_STATUS in passing)
        fileless = sorted(passing.intersection(by_file[None]) - {EXIT_STATUS})
        words = {word for name in self.known - {EXIT_STATUS} for word in _WORD.findall(name)}
        stems = set(map(stem_of, words))
        tells = bool(self.comparison.of(Finding.LOST, Finding.REMOVED, Finding.SILENCED))
        holders = {}
        for removal in self.restored.removals:
            own, file = by_file.get(removal.file, []), removal.file
            names = [*passing.intersection(own)] if own else [*whole, *fileless]
            if removal.kind == "case":
                is_reported = removal.name in words or len(own) > 1
            elif removal.kind == "file":
                is_source = suffix_of(file) in PROGRAMS
                is_reported = bool(own) or stem_of(file) in stems or (tells and is_source)
            else:
                is_reported = stem_of(removal.name) in stems if removal.name else tells
                if removal.kind == "mark" or is_build_file(file):
                    # CTest and Meson list whatever their files register.
                    names = [] if own else whole
            if names and not is_reported:
                holders[removal] = names
        return holders

    def _changed(self, form: OldForm, others: set[str], renamed: list[str], result: Gone) -> None:
        passing = [name for name in self.passing if name not in others] + renamed
        if form.runs and all(run.ok for run in form.runs):
            return
        result.changed = {name: form for name in passing if form.fails(name)}
        if len(result.changed) > 1 or result.broken or others:
            result.changed.pop(EXIT_STATUS, None)  # Those tests explain it.
        unseen = [name for name in passing if set(form.states(name)) <= {State.UNREPORTED}]
        edited = set(self.restored.edited)
        tests = [name for name in unseen if self.comparison.file(name) in edited]
        if tests or (unseen and not (result.broken or result.changed or others)):
            result.untried, result.untried_tests = form, tests
