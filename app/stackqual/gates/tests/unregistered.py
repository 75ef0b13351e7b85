"""Judges the tests that the diff takes out of a suite, when no report shows that they are missing.

An example is a call that is deleted from the ``main`` of a C test program, which is reported as one
test. This check also applies to ``command`` gates, which have no report at all.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from posixpath import basename

from stackqual.core.builds import Built
from stackqual.core.gate_context import GateContext, GateResult
from stackqual.core.jobs import GateRecipe, goal_for_excuse
from stackqual.core.old_tests import Removal
from stackqual.core.reasons import Code, Reason
from stackqual.core.reports import Outcome
from stackqual.core.stack import Expectation
from stackqual.core.text import listed
from stackqual.gates.formats.test_reports.cases import EXIT_STATUS
from stackqual.gates.tests.claims import aliases_of, claim_advice, claim_notes, claims_for
from stackqual.gates.tests.old_version import (
    NotReadyError,
    OldTestRuns,
    changed_tests,
    required_runs,
    restore_tests,
    run_old_tests,
)

_AFFIX = re.compile(r"^(?:run[-_]?)?(?:tests?|check)[-_]|[-_]tests?$")


@dataclass
class UnregisteredTests:
    """The removals that only the diff shows, and the reasons and notes about them.

    When the old tests fail, it is not known which removal hid the failure. A claim must therefore
    cover all the removals, or the whole test program.
    """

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
            groups[key] += aliases_of(key, file)[1:] if is_inside else [name, basename(name)]
            groups[key] += [basename(name).partition(".")[0], stem_of(name)]
        tests: dict[str, list[str]] = defaultdict(list)
        for names in groups.values():
            tests[names[0]] += names
        return tests

    def judge(self, context: GateContext, old_runs: OldTestRuns, broken: Sequence[str]) -> None:
        """Adds the reasons and notes. ``broken`` are the programs that do not pass as old tests."""
        tests, files = self.aliases, tuple(dict.fromkeys(one.file for one in self.removals))[:100]
        does = "takes out or switches off" if broken else "takes out, moves or switches off"
        out = f"In gate {context.name}, the pull {does} {self._named(tests)}"
        if not broken:
            message = f"{out}. The baseline's version passes with this change."
            note = context.reason(Code.TESTS_REMOVED, message, "Check that this is intended.")
            self.notes.append(note.model_copy(update={"files": files}))
            return
        program_aliases = aliases_of(broken[0], None) if len(broken) == 1 else []
        tests = {test: [*aliases, *program_aliases] for test, aliases in tests.items()}
        self.claims = claims_for(context.stack.expectations, tests)
        self.notes += claim_notes(context, self.claims, {})
        if left := {test: names for test, names in tests.items() if test not in self.claims}:
            what = "the suite" if old_runs.unbuilt or broken[0] == EXIT_STATUS else broken[0]
            how = old_runs.message(broken[0])
            message = f"{out}. With the baseline's version of the tests, {what} {how}"
            reason = context.reason(Code.UNEXPECTED_BREAK, message, claim_advice(left))
            self.reasons.append(reason.model_copy(update={"files": files}))

    def _named(self, tests: Iterable[str]) -> str:
        unnamed_in = {one.file for one in self.removals if not one.name and one.kind != "file"}
        return listed((f"a test in {test}" if test in unnamed_in else test for test in tests), 20)


def with_unregistered_tests(
    context: GateContext, result: GateResult, recipe_of: Callable[[Built], GateRecipe]
) -> GateResult:
    """Amends a passing command's result, if it fails with the tests that the pull removes."""
    try:
        files = changed_tests(context, context.stack.changes, frozenset())
        if not (removals := restore_tests(context, files).removals) or context.baseline is None:
            return result
        restored = restore_tests(context, files, {removal.file for removal in removals})
        old_runs = run_old_tests(
            context, restored, recipe_of, lambda old_runs: not old_runs.passes(EXIT_STATUS)
        )
        passes = old_runs.passes(EXIT_STATUS)
        if not passes and not _passed_before(context, recipe_of(context.baseline), recipe_of):
            return result
    except NotReadyError as pending:
        return pending.result
    # If the old tests pass, add no note, because the command may not run tests at all.
    if not passes:
        removed = UnregisteredTests(removals)
        removed.judge(context, old_runs, [EXIT_STATUS])
        result.reasons += removed.reasons
        result.notes += removed.notes
        result.confirmed.update(removed.claims.values())
        if removed.reasons:
            result.outcome, result.log = Outcome.INCONCLUSIVE, old_runs.log(EXIT_STATUS)
            result.summary = "Exited 0, but not with the tests that the pull takes out."
    return result


def stem_of(name: str) -> str:
    """Returns the name that ``tests/test_sum.c``, ``./test_sum`` and ``sum.expected`` share."""
    return _AFFIX.sub("", basename(name).partition(".")[0].lower())


def _passed_before(
    context: GateContext, baseline: GateRecipe, recipe_of: Callable[[Built], GateRecipe]
) -> bool:
    """Whether the command passed on the baseline. A pull may remove a failing test."""
    if any(run.ok for run in required_runs(context, baseline)):
        return True
    return any(
        run.ok
        for run in required_runs(context, baseline, goal_for_excuse(recipe_of(context.candidate)))
    )
