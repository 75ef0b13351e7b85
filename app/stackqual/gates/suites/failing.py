"""The tests that pass on neither side, and which of them the policy expects."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

from stackqual.domain.failing import Unwell, mostly_failing, still_failing
from stackqual.domain.fields import Globs, Regex, Table, Word
from stackqual.domain.globs import path_matcher
from stackqual.domain.reasons import Reason
from stackqual.domain.regexes import Searcher
from stackqual.domain.trial import Trial
from stackqual.gates.checks.case_changes import Comparison, Finding
from stackqual.gates.checks.cases import FAILURES, State
from stackqual.gates.suites.items import label, outcome_in

_STATUSES = dict.fromkeys(FAILURES, "failed") | {
    State.SKIPPED: "skipped",
    State.UNSUPPORTED: "skipped",
}
"""A test that the suite itself expects to fail is not among them."""


class ExpectedTests(Table):
    """Tests that are known to fail or to be skipped on both sides."""

    paths: Globs | None = None
    """Patterns of their names or files. By default, all."""
    status: Literal["failed", "skipped"]
    """How they end. An unsupported test counts as skipped."""
    message: Regex | None = None
    """A regex that the failure's message, or the reason for the skip, must match."""
    reason: Word
    """Why that is so, for those who read the policy."""


def too_few_pass(
    trial: Trial, comparison: Comparison, expected: Sequence[ExpectedTests]
) -> Iterator[Reason]:
    latest = comparison.candidate[-1].results
    entries = [
        (entry.status, entry.paths and path_matcher(entry.paths), Searcher(entry.message or ""))
        for entry in expected
    ]
    # pytest reports a module that skips itself as one test.
    unreported = Counter(function.rpartition("::")[0] for function in latest.dormant)
    reported = Counter(latest.files.values())
    sides = (*comparison.baseline, *comparison.candidate)
    unwell, total = [], 0
    for name, state in latest.states.items():
        if state is State.EXPECTED_FAILURE or trial.is_waived(label(name)):
            continue
        status = _STATUSES.get(state)
        if status is None or any(side.state(name) is State.PASSED for side in sides):
            total += 1
            continue
        file, message = latest.files.get(name, ""), latest.messages.get(name, "")
        if not any(
            ending == status
            and (not matches or matches(label(name)) or (file and matches(file)))
            and says.search(message)
            for ending, matches, says in entries
        ):
            weight = max(1, unreported[file]) if reported[file] == 1 else 1
            unwell.append(Unwell(label(name), outcome_in(comparison.candidate[-1], name), weight))
            total += weight
    remedy = f"say so in [[gates.{trial.name}.expected]]"
    return mostly_failing(trial.name, "test", unwell, total, remedy)


def old_failures(trial: Trial, comparison: Comparison) -> Iterator[Reason]:
    latest = comparison.candidate[-1]
    unwell = [
        Unwell(label(name), outcome_in(latest, name))
        for name in comparison.of(Finding.STILL_FAILING)
    ]
    return still_failing(trial.name, "test", unwell)
