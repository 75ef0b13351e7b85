"""One run of a test suite: what is kept of it, and whether it went as a whole."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from stackqual.domain.errors import MachineFaultError
from stackqual.domain.observations import Observation, Status
from stackqual.domain.stack import Change, every_file
from stackqual.domain.wording import counted
from stackqual.gates.bench import Bench
from stackqual.gates.checks.case_changes import Attempt, Comparison, compare
from stackqual.gates.checks.case_files import dormant, files_of
from stackqual.gates.checks.cases import EXIT_STATUS, FAILURES, Report, ReportError, Results, State
from stackqual.gates.runs import Run

ABNORMAL, PARTIAL = "abnormal", "partial"
"""A run's ``trouble``: an ending that its tests do not explain, or tests left unreported."""

# pytest and lit write a report that looks whole when they are stopped, even with no failure.
_WAS_STOPPED = r"^!+ _pytest\.outcomes\.Exit: |warning: reached timeout"
_NO_RUNNER = r"python[\d.]*: No module named (?:pytest|lit)$"
_COUNTS_FAILURES = (
    r"(?i)(?:^|[,;] )[ \t#=*]*(?:(?:tests? )?(?:failed|failures)(?: tests)? ?[:=] *[1-9]"
    r"|[1-9]\d*(?:(?:/| of | out of )\d+)? (?:tests? )?(?:failed|failures?) *(?:[,.;!(]|\r?$)).*"
)
_NAMES_FAILURE = r"^.*\bFAIL(?:ED)?\b.*"
_NOT_FOUND = re.compile(r"[ ']([\w./+-]+)'?: command not found$", re.MULTILINE)


def observe(
    run: Run,
    fail_on: str | None,
    reports: Sequence[Path] | None,
    paths: Sequence[str],
    bench: Bench,
    *,
    old_logs: Mapping[str, int] | None = None,
    by_exit_status: bool = False,
    gaps: Sequence[str] = (),
    unwritten: Sequence[str] = (),
) -> Observation:
    """``ok`` only if the report is whole and no test failed even once.

    Without ``reports``, the report is what the run printed. ``gaps`` are those already known, and
    ``unwritten`` the reports that the policy names and the run left out.
    """
    # These are slow to import.
    from stackqual.gates.checks.case_lit import mark_expected_failures
    from stackqual.gates.checks.case_reports import condense, program_names
    from stackqual.gates.endings.facts import Facts
    from stackqual.gates.endings.judging import judge_ending
    from stackqual.gates.endings.runners import GAVE_UP
    from stackqual.gates.suites.reading import console_of, report_of, tree_of

    tree, console = tree_of(bench, old_logs or {}), console_of(run)
    try:
        report, readable = report_of(run, reports, console, tree, by_exit_status), True
    except ReportError as error:
        report, readable = Report(gaps=[str(error)]), False
    report.gaps[:0] = gaps
    if not readable and (line := run.find(_NO_RUNNER)):
        raise MachineFaultError(f"{line.split()[-1]} is not installed on the worker")
    if lack := _missing_tool(report, bench) or _hidden_file(report, bench):
        raise MachineFaultError(lack)
    is_silent = by_exit_status and [case.name for case in report.cases] == [EXIT_STATUS]
    if is_silent and (admitted := _admitted_failure(run)):
        report, fail_on = Report(), admitted
    files = files_of(report.cases, paths, bench.mounts.inside(bench.trees["tree"]))
    if reports and "Total Discovered Tests: " not in console:
        mark_expected_failures(report.cases, files, tree)
    if report.cases and not run.ending.exceeded:
        written = [*map(bench.mounts.inside, reports or ())]
        facts = Facts(report.cases, files, console, tree, paths, written)
        argv = next((argv for argv, one in bench.runs if one is run), [])
        judge_ending(report, facts, argv, bench.env, run.ending.exit)
    results, texts = condense(report.cases, files, bench.readable)
    for name, (count, line) in report.steps.items():
        results.steps[step := bench.readable(name)] = count
        results.messages[step] = bench.readable(line)
    results.programs = program_names(report, bench.readable)
    results.dormant = dormant(results, paths, Path(bench.trees["tree"]))
    failing = sum(state in FAILURES for state in results.states.values())
    retried = sum(state is State.RETRIED for state in results.states.values())
    if run.find(_WAS_STOPPED):
        report.gaps.append(GAVE_UP)
    if failing and unwritten:
        report.gaps.append(f"it did not come to write {unwritten[0]}; let it run every suite")

    status, message = run.status(fail_on, None)
    just_an_exit = (
        status is Status.FAILED
        and not (run.ending.unstartable or run.ending.exceeded)
        and not (fail_on and run.find(fail_on) is not None)
    )
    # Runners exit with an error when they find no test, too.
    is_empty = not (results.states or reports is None)
    explained = just_an_exit and readable and (failing or retried or is_empty)
    trouble = None
    if status is not Status.OK and not explained:
        trouble = ABNORMAL
        if just_an_exit and (readable or not by_exit_status):
            message += f", and {'no test failed' if readable else report.gaps[0]}"
    elif report.gaps or not results.states:
        trouble, status = PARTIAL, Status.FAILED
        message = report.gaps[0] if report.gaps else "the report lists no test"
    elif unwell := failing + retried:
        status, message = Status.FAILED, f"{counted(unwell, 'test')} failed"
    elif failed_steps := [name for name, count in results.steps.items() if count]:
        status, message = Status.FAILED, results.messages[failed_steps[0]]
    return Observation(
        status,
        message[:1000],
        blobs={
            name: bench.blobs.put(text.encode(errors="replace")) for name, text in texts.items()
        },
        detail={
            "tests": results.packed(),
            "trouble": trouble,
            "exit": run.ending.exit,
            "failing": failing,
            "failed_programs": report.failed_programs,
        },
    )


def _admitted_failure(run: Run) -> str | None:
    """Some home-made runners count their failures and exit 0. The pattern of the line to show."""
    if run.find(_COUNTS_FAILURES) is None:
        return None
    return _COUNTS_FAILURES if run.find(_NAMES_FAILURE) is None else _NAMES_FAILURE


def _missing_tool(report: Report, bench: Bench) -> str | None:
    """lit says so in its report alone, and such tests would pass as failing on both sides."""
    names = {
        name
        for case in report.cases
        if case.state is State.FAILED and case.text.startswith("Exit Code: 127")
        for name in _NOT_FOUND.findall(case.text)
    }
    return next(filter(None, map(bench.tools.lack, sorted(names))), None)


def _hidden_file(report: Report, bench: Bench) -> str | None:
    texts = (f"{case.message}\n{case.text}" for case in report.cases if case.state in FAILURES)
    return next(filter(None, map(bench.tools.lack_of_file, texts)), None)


def trouble_of(run: Observation) -> str | None:
    trouble: str | None = run.detail["trouble"]
    return trouble


def compared(
    baseline: Sequence[Observation], candidate: Sequence[Observation], changes: Sequence[Change]
) -> Comparison:
    changes = every_file(changes)
    changed = frozenset(change.path for change in changes)
    deleted = frozenset(change.path for change in changes if change.status == "deleted")
    return _compared(tuple(map(_key, baseline)), tuple(map(_key, candidate)), changed, deleted)


def attempt_of(run: Observation) -> Attempt:
    return _attempt(*_key(run))


def _key(run: Observation) -> tuple[str, bool]:
    return run.detail["tests"], trouble_of(run) is None


@lru_cache(maxsize=4)
def _attempt(packed: str, whole: bool) -> Attempt:
    return Attempt(Results.unpacked(packed), whole)


@lru_cache(maxsize=8)
def _compared(
    baseline: tuple[tuple[str, bool], ...],
    candidate: tuple[tuple[str, bool], ...],
    changed: frozenset[str],
    deleted: frozenset[str],
) -> Comparison:
    """A settled gate is assessed again whenever another one makes progress."""
    before, after = ([_attempt(*key) for key in side] for side in (baseline, candidate))
    return compare(before, after, changed, deleted)
