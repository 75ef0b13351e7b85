"""Single tests as a reviewer sees them."""

from collections.abc import Sequence, Set

from stackqual.domain.observations import Observation, Status
from stackqual.domain.reports import ItemReport
from stackqual.gates.checks.case_changes import TRANSITIONS, Attempt, Comparison, Finding
from stackqual.gates.checks.cases import EXIT_STATUS, FAILURES, GRAVITY, State

LISTED, HARMLESS_LISTED = 1000, 100
"""How many tests of each finding are listed. All are counted."""
_HARMLESS = (Finding.FIXED, Finding.NEW, Finding.UNREPORTED)
_STATUSES = {
    State.PASSED: Status.OK,
    State.TIMEOUT: Status.TIMEOUT,
    State.FAILED: Status.FAILED,
    State.UNEXPECTED_PASS: Status.FAILED,
    State.RETRIED: Status.FAILED,
}


def label(name: str) -> str:
    return name.replace("\t", " ")


def listed_tests(
    comparison: Comparison,
    baseline: Sequence[Observation],
    candidate: Sequence[Observation],
    excused: Set[str] = frozenset(),
) -> list[ItemReport]:
    """Waived tests come last, so that they push none that decides off the list."""
    return [
        ItemReport(
            path=label(name),
            transition=TRANSITIONS[finding],
            message=message_of(comparison, name),
            waived=name in excused,
            baseline=_runs(name, comparison.baseline, baseline),
            candidate=_runs(name, comparison.candidate, candidate),
        )
        for finding in Finding
        if finding is not Finding.SAME
        for name in sorted(comparison.of(finding), key=excused.__contains__)[
            : HARMLESS_LISTED if finding in _HARMLESS else LISTED
        ]
        # The item for the whole run says what became of it.
        if (finding, name) != (Finding.UNREPORTED, EXIT_STATUS)
    ]


def message_of(comparison: Comparison, name: str) -> str:
    before, was = _gravest(comparison.baseline, name)
    after, now = _gravest(comparison.candidate, name)
    if gain := comparison.gains.get(name):
        return f"{gain}: {now}"
    if before is State.ABSENT:
        return "new" if after is State.PASSED else f"new; {now}"
    if after is State.ABSENT:
        file = comparison.file(name)
        return "gone from the report" + (f" (file {file})" if file else "")
    if after is State.PASSED:
        return f"before: {was}"
    if now == was or (before is State.PASSED and after in FAILURES):
        return now
    return f"{now} (before: {was})"


def _gravest(attempts: Sequence[Attempt], name: str) -> tuple[State, str]:
    if not attempts:
        return State.UNREPORTED, "the baseline did not build"
    attempt = min(attempts, key=lambda attempt: GRAVITY[attempt.state(name)])
    return attempt.state(name), outcome_in(attempt, name)


def outcome_in(attempt: Attempt, name: str) -> str:
    state, message = attempt.state(name), attempt.results.messages.get(name)
    if state is State.FAILED and message:
        return message
    return f"{state}: {message}" if message else state.value


def _runs(
    name: str, attempts: Sequence[Attempt], runs: Sequence[Observation]
) -> tuple[Observation, ...]:
    """A test that did not run has no status, so it shows as having no result."""
    return tuple(
        Observation(status)
        if status is Status.OK
        else Observation(status, outcome_in(attempt, name), log=run.blobs.get(name, run.log))
        for attempt, run in zip(attempts, runs, strict=True)
        if (status := _STATUSES.get(attempt.state(name)))
    )
