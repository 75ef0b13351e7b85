"""A tool's own retries, which are tries of one test."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from stackqual.gates.checks.case_faults import DOUBTFUL, named_faults
from stackqual.gates.checks.case_faults import FAILURES as FAILED_PARTS
from stackqual.gates.checks.cases import FAILURES, Case, Inner, Report, State, own_name

# The `flaky` and pytest-retry plugins leave no trace in the report.
_RETRIED = re.compile(
    r"^\t?(\S.{0,500}?) failed (?:\(\d+ runs remaining out of \d+\)\.|on attempt \d+! Retrying!)",
    re.MULTILINE,
)
_OF_BAZEL = re.compile(r"^(@*[\w.~+-]*//\S+) +(?:\(cached\) )?(PASSED|FLAKY)\b(.*)", re.MULTILINE)
_SUBTEST = re.compile(r"^SUBFAIL(?:ED)?(.{0,300}?) (\S+)\.py::(\S+)", re.MULTILINE)
_SUBTEST_HEADING = re.compile(
    r"^_+ (?:\w+\.)*?(?:(\w+)\.)?(\w+(?:\[.{0,300}?\])?) ([\[(].{0,300}[\])]) _+$", re.MULTILINE
)


def grouped(cases: Sequence[Case]) -> list[list[Case]]:
    """The cases of each name, in the order in which the names first appear."""
    groups: dict[str, list[Case]] = {}
    for case in cases:
        groups.setdefault(case.name, []).append(case)
    return [*groups.values()]


def as_one(tries: Sequence[Case]) -> Case:
    """The tries may be in any order."""
    failed = [case for case in tries if case.state in (*FAILURES, State.RETRIED)]
    if failed and any(case.state is State.PASSED for case in tries):
        return replace(failed[0], state=State.RETRIED, unfinished=False)
    return (failed or tries)[-1]


def of_gradle(tries: Sequence[Case]) -> Sequence[Case]:
    """Only a failure is tried again. Other namesakes are tests that share a display name."""
    return [as_one(tries)] if all(case.state in FAILURES for case in tries[:-1]) else tries


def join_neighbours(report: Report, exit: int) -> None:
    """Any runner may list a test's tries in a row. Tests that share a name look the same.

    So a failure counts as made good by the pass after it only if the exit status allows that.
    """
    rows = [[*row] for _, row in groupby(report.cases, key=lambda case: (case.name, case.hints))]
    if len(rows) == len(report.cases):
        return
    is_explained = not exit or any(row[-1].state in FAILURES for row in rows)
    report.cases = []
    for row in rows:
        last, failed_before = row[-1], all(case.state is State.FAILED for case in row[:-1])
        if row[1:] and failed_before and last.state is State.PASSED and is_explained:
            row = [as_one(row)]
        elif row[1:] and failed_before and all(case == last for case in row):
            # If there are more of them on the candidate, one may be another test after all.
            row = [replace(last, faults={**(last.faults or {}), DOUBTFUL: len(row)})]
        report.cases += row


def of_pytest(tries: Sequence[Case]) -> Case:
    """pytest-rerunfailures lists a failed try as if it had passed.

    pytest itself lists a test twice if it fails and its teardown then fails too.
    """
    last = tries[-1]
    if len(tries) == 1 or last.state not in (State.PASSED, *FAILURES):
        return last
    if last.state is State.PASSED:
        return replace(tries[0], state=State.RETRIED)
    if last.message.startswith("failed on teardown") and (call := tries[-2]).state in FAILURES:
        faults = dict(call.faults or {})
        faults[FAILED_PARTS] = faults.get(FAILED_PARTS, 1) + 1
        return replace(call, text=f"{call.text}\n{last.text}", faults=faults)
    return last


def after_tries(last: Inner, earlier: Sequence[Inner]) -> bool:
    """Marks the cases that a program failed when it was run before. True if there were any."""
    failed = {case.name: case for one in earlier for case in one.cases if case.state in FAILURES}
    last.cases = [
        as_one([failed[case.name], case]) if case.name in failed else case for case in last.cases
    ]
    return any(case.state is State.RETRIED for case in last.cases)


def add_what_bazel_printed(report: Report, console: str) -> None:
    """A target's report is that of its last try."""
    for target, word, rest in _OF_BAZEL.findall(console) if "//" in console else ():
        if word == "FLAKY":
            report.add(Case(target, State.RETRIED, rest.lstrip(", ")))
        else:
            report.programs.add(target)


def add_what_pytest_printed(report: Report, console: str) -> None:
    """Its report does not say which subtests failed, nor that some plugins tried a test again."""
    retried = set(_RETRIED.findall(console)) if " failed " in console else set()
    subtests: dict[str, list[str]] = {}
    for label, path, test in _SUBTEST.findall(console):
        # Its paths are from the working folder, and the report's from the root of the suite.
        *classes, name = test.split("::")
        holder = classes[-1] if classes else path.rpartition("/")[2]
        subtests.setdefault(f"{holder}::{name}", []).append(label.strip())
    # Options such as -rs take the subtests out of the summary, but not the tracebacks' headings.
    headed: dict[str, list[str]] = {}
    for holder, name, label in _SUBTEST_HEADING.findall(console):
        headed.setdefault(f"{holder}::{name}", []).append(label)
    for number, case in enumerate(report.cases if retried or subtests or headed else ()):
        if case.state is State.PASSED and own_name(case.name) in retried:
            report.cases[number] = replace(case, state=State.RETRIED)
        elif case.state in FAILURES:
            group, _, name = case.name.partition("::")
            key = f"{group.rpartition('.')[2]}::{name}"
            summed_up = [*filter(None, subtests.get(key, ()))]
            if labels := summed_up or headed.get(key) or headed.get(f"::{name}"):
                faults = {**(case.faults or {}), **named_faults(labels)}
                report.cases[number] = replace(case, faults=faults)
