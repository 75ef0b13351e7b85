"""Joins a runner's own retries of a test into one case, and adds what only its console shows."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from stackqual.gates.formats.test_reports.cases import (
    DOUBTFUL,
    FAILURE_COUNT,
    FAILURES,
    Case,
    CaseState,
    ProgramCases,
    SuiteReport,
    named_faults,
    own_name,
)

# The `flaky` and pytest-retry plugins leave no trace in the report.
_RETRY_NOTICE = re.compile(
    r"^\t?(\S.{0,500}?) failed (?:\(\d+ runs remaining out of \d+\)\.|on attempt \d+! Retrying!)",
    re.MULTILINE,
)
_OF_BAZEL = re.compile(r"^(@*[\w.~+-]*//\S+) +(?:\(cached\) )?(PASSED|FLAKY)\b(.*)", re.MULTILINE)
_SUBTEST = re.compile(r"^SUBFAIL(?:ED)?(.{0,300}?) (\S+)\.py::(\S+)", re.MULTILINE)
_SUBTEST_HEADING = re.compile(
    r"^_+ (?:\w+\.)*?(?:(\w+)\.)?(\w+(?:\[.{0,300}?\])?) ([\[(].{0,300}[\])]) _+$", re.MULTILINE
)


def grouped_by_name(cases: Sequence[Case]) -> list[list[Case]]:
    """Groups the cases by name, in the order in which the names first appear."""
    groups: dict[str, list[Case]] = {}
    for case in cases:
        groups.setdefault(case.name, []).append(case)
    return [*groups.values()]


def join_attempts(attempts: Sequence[Case]) -> Case:
    """Joins the attempts of one test, given in any order, into one case."""
    failed = [case for case in attempts if case.state in (*FAILURES, CaseState.RETRIED)]
    if failed and any(case.state is CaseState.PASSED for case in attempts):
        return replace(failed[0], state=CaseState.RETRIED, unfinished=False)
    return (failed or attempts)[-1]


def join_gradle_attempts(attempts: Sequence[Case]) -> Sequence[Case]:
    """Joins attempts as Gradle makes them.

    Gradle retries only a failure, so other cases with the same name are tests that share a display
    name.
    """
    return (
        [join_attempts(attempts)]
        if all(case.state in FAILURES for case in attempts[:-1])
        else attempts
    )


def join_neighbours(report: SuiteReport, exit: int) -> None:
    """Joins consecutive cases with the same name, which any runner may write for a test's attempts.

    Different tests that share a name look the same. A failure followed by a pass therefore counts
    as a retry only if the exit status allows that.
    """
    rows = [[*row] for _, row in groupby(report.cases, key=lambda case: (case.name, case.hints))]
    if len(rows) == len(report.cases):
        return
    is_explained = not exit or any(row[-1].state in FAILURES for row in rows)
    report.cases = []
    for row in rows:
        last, failed_before = row[-1], all(case.state is CaseState.FAILED for case in row[:-1])
        if row[1:] and failed_before and last.state is CaseState.PASSED and is_explained:
            row = [join_attempts(row)]
        elif row[1:] and failed_before and all(case == last for case in row):
            # Record the count: if the candidate has more such cases, one may be another test.
            row = [replace(last, faults={**(last.faults or {}), DOUBTFUL: len(row)})]
        report.cases += row


def join_pytest_attempts(attempts: Sequence[Case]) -> Case:
    """Joins attempts as pytest lists them.

    pytest-rerunfailures lists a failed attempt as if it had passed. pytest itself lists a test
    twice if it fails and its teardown then fails too.
    """
    last = attempts[-1]
    if len(attempts) == 1 or last.state not in (CaseState.PASSED, *FAILURES):
        return last
    if last.state is CaseState.PASSED:
        return replace(attempts[0], state=CaseState.RETRIED)
    if last.message.startswith("failed on teardown") and (call := attempts[-2]).state in FAILURES:
        faults = dict(call.faults or {})
        faults[FAILURE_COUNT] = faults.get(FAILURE_COUNT, 1) + 1
        return replace(call, text=f"{call.text}\n{last.text}", faults=faults)
    return last


def mark_retried(last: ProgramCases, earlier: Sequence[ProgramCases]) -> bool:
    """Marks the cases that failed in a program's earlier run. Returns whether there are any."""
    failed = {case.name: case for one in earlier for case in one.cases if case.state in FAILURES}
    last.cases = [
        join_attempts([failed[case.name], case]) if case.name in failed else case
        for case in last.cases
    ]
    return any(case.state is CaseState.RETRIED for case in last.cases)


def add_what_bazel_printed(report: SuiteReport, console: str) -> None:
    """Adds the retries that Bazel printed, because a target's report has only its last attempt."""
    for target, word, rest in _OF_BAZEL.findall(console) if "//" in console else ():
        if word == "FLAKY":
            report.add(Case(target, CaseState.RETRIED, rest.lstrip(", ")))
        else:
            report.programs.add(target)


def add_what_pytest_printed(report: SuiteReport, console: str) -> None:
    """Adds what pytest's report omits: which subtests failed, and the retries of some plugins."""
    retried = set(_RETRY_NOTICE.findall(console)) if " failed " in console else set()
    subtests: dict[str, list[str]] = {}
    for label, path, test in _SUBTEST.findall(console):
        # The console's paths start at the working folder, and the report's at the suite's root.
        *classes, name = test.split("::")
        parent = classes[-1] if classes else path.rpartition("/")[2]
        subtests.setdefault(f"{parent}::{name}", []).append(label.strip())
    # Options such as -rs remove the subtests from the summary, but not from the tracebacks'
    # headings.
    headed: dict[str, list[str]] = {}
    for parent, name, label in _SUBTEST_HEADING.findall(console):
        headed.setdefault(f"{parent}::{name}", []).append(label)
    for number, case in enumerate(report.cases if retried or subtests or headed else ()):
        if case.state is CaseState.PASSED and own_name(case.name) in retried:
            report.cases[number] = replace(case, state=CaseState.RETRIED)
        elif case.state in FAILURES:
            group, _, name = case.name.partition("::")
            key = f"{group.rpartition('.')[2]}::{name}"
            summed_up = [*filter(None, subtests.get(key, ()))]
            if labels := summed_up or headed.get(key) or headed.get(f"::{name}"):
                faults = {**(case.faults or {}), **named_faults(labels)}
                report.cases[number] = replace(case, faults=faults)
