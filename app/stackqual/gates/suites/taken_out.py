"""Tests that the diff takes out of a suite, where no report shows that they went."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from posixpath import basename

from stackqual.domain.builds import Built
from stackqual.domain.expectations import Expectation
from stackqual.domain.jobs import GateRecipe
from stackqual.domain.ledger import excusing
from stackqual.domain.old_tests.records import Removal
from stackqual.domain.reasons import Code, Reason
from stackqual.domain.reports import Outcome
from stackqual.domain.trial import Result, Trial
from stackqual.domain.wording import listed
from stackqual.gates.checks.cases import EXIT_STATUS
from stackqual.gates.suites import claimed
from stackqual.gates.suites.old_form import (
    OldForm,
    UnsettledError,
    changed_tests,
    restore,
    run_old_form,
    settled,
)

_AFFIX = re.compile(r"^(?:run[-_]?)?(?:tests?|check)[-_]|[-_]tests?$")


def stem_of(name: str) -> str:
    """``tests/test_sum.c``, ``./test_sum`` and ``sum.expected`` are all of one test."""
    return _AFFIX.sub("", basename(name).partition(".")[0].lower())


@dataclass
class TakenOut:
    """Which of them failed is not known, so a claim must cover them all, or the whole program."""

    removals: Sequence[Removal]
    reasons: list[Reason] = field(default_factory=list)
    notes: list[Reason] = field(default_factory=list)
    claims: dict[str, Expectation] = field(default_factory=dict)

    @property
    def aliases(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = defaultdict(list)
        for removal in self.removals:
            name, file = removal.name or removal.file, removal.file
            is_inside = removal.kind == "case"
            key = f"{file}::{name}" if is_inside else stem_of(name)
            groups[key] += (
                claimed.aliases_of(key, file)[1:] if is_inside else [name, basename(name)]
            )
            groups[key] += [basename(name).partition(".")[0], stem_of(name)]
        tests: dict[str, list[str]] = defaultdict(list)
        for names in groups.values():
            tests[names[0]] += names
        return tests

    def judge(self, trial: Trial, form: OldForm, broken: Sequence[str]) -> None:
        """``broken`` are the programs that do not pass once these are put back."""
        tests, files = self.aliases, tuple(dict.fromkeys(one.file for one in self.removals))[:100]
        does = "takes out or switches off" if broken else "takes out, moves or switches off"
        out = f"In gate {trial.name}, the pull {does} {self._named(tests)}"
        if not broken:
            message = f"{out}. The old form passes with this change."
            note = trial.reason(Code.TESTS_REMOVED, message, "Check that this is meant.")
            self.notes.append(note.model_copy(update={"files": files}))
            return
        whole = claimed.aliases_of(broken[0], None) if len(broken) == 1 else []
        tests = {test: [*aliases, *whole] for test, aliases in tests.items()}
        self.claims = claimed.claims_for(trial.stack.expectations, tests)
        self.notes += claimed.claim_notes(trial, self.claims, {})
        if left := {test: names for test, names in tests.items() if test not in self.claims}:
            what = "the suite" if form.unbuilt or broken[0] == EXIT_STATUS else broken[0]
            message = f"{out}. In the old form, {what} {form.message(broken[0])}"
            reason = trial.reason(Code.UNEXPECTED_BREAK, message, claimed.advice(left))
            self.reasons.append(reason.model_copy(update={"files": files}))

    def _named(self, tests: Iterable[str]) -> str:
        holders = {one.file for one in self.removals if not one.name and one.kind != "file"}
        return listed((f"a test in {test}" if test in holders else test for test in tests), 20)


def with_taken_out(
    trial: Trial, result: Result, recipe_of: Callable[[Built], GateRecipe]
) -> Result:
    """For a command that passed: whether it would have, with the tests that the pull takes out."""
    try:
        files = changed_tests(trial, trial.stack.changes, frozenset())
        if not (removals := restore(trial, files).removals) or trial.baseline is None:
            return result
        restored = restore(trial, files, {removal.file for removal in removals})
        form = run_old_form(trial, restored, recipe_of, lambda form: not form.passes(EXIT_STATUS))
        passes = form.passes(EXIT_STATUS)
        if not passes and not _passed_before(trial, recipe_of(trial.baseline), recipe_of):
            return result
    except UnsettledError as unsettled:
        return unsettled.result
    if not passes:  # A command that passes may not run tests at all, so there is nothing to note.
        taken = TakenOut(removals)
        taken.judge(trial, form, [EXIT_STATUS])
        result.reasons += taken.reasons
        result.notes += taken.notes
        result.confirmed.update(taken.claims.values())
        if taken.reasons:
            result.outcome, result.log = Outcome.INCONCLUSIVE, form.log(EXIT_STATUS)
            result.summary = "Exited 0, but not with the tests that the pull takes out."
    return result


def _passed_before(
    trial: Trial, baseline: GateRecipe, recipe_of: Callable[[Built], GateRecipe]
) -> bool:
    """Taking out a test that already failed is a repair."""
    if any(run.ok for run in settled(trial, baseline)):
        return True
    return any(run.ok for run in settled(trial, baseline, excusing(recipe_of(trial.candidate))))
