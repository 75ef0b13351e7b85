"""Where a run's results come from: its report files, or what it printed."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from stackqual.gates.bench import Bench
from stackqual.gates.checks.case_ctest import open_programs
from stackqual.gates.checks.case_lit import add_what_lit_printed
from stackqual.gates.checks.case_printed import read_printed
from stackqual.gates.checks.case_reports import read_reports
from stackqual.gates.checks.case_tree import Tree, plain, text_of
from stackqual.gates.checks.case_tries import (
    add_what_bazel_printed,
    add_what_pytest_printed,
    join_neighbours,
)
from stackqual.gates.checks.cases import EXIT_STATUS, MAX_BYTES, Case, Report, ReportError, State
from stackqual.gates.files import ends
from stackqual.gates.runs import Run

_NOTHING = (
    "printed no test results in a known form; write a report to {output}, "
    "as in pytest --junitxml={output}"
)


def tree_of(bench: Bench, old_logs: Mapping[str, int]) -> Tree:
    root = bench.trees["tree"]
    return Tree(Path(root), bench.mounts.inside(root), old_logs, partial(ask, bench))


def console_of(run: Run) -> str:
    return plain(ends(run.log, MAX_BYTES).decode(errors="replace"))


def report_of(
    run: Run, reports: Sequence[Path] | None, console: str, tree: Tree, by_exit_status: bool
) -> Report:
    if reports is not None:
        report = read_reports(reports, tree)
        if not all(case.hints for case in report.cases):  # CTest's tests have no file.
            open_programs(report, console, tree)
        join_neighbours(report, run.ending.exit)
        add_what_pytest_printed(report, console)
        add_what_lit_printed(report, console)
        add_what_bazel_printed(report, console)
        if "\u25cf Test suite failed to run" in console and not report.gaps:
            report.gaps.append("Jest could not run a test file, which its report leaves out")
        return report
    report = read_printed(text_of(run.log), tree)
    if report.cases or report.gaps or report.programs:
        report.programs |= {EXIT_STATUS} if by_exit_status else set()
    elif by_exit_status and not run.ending.exit:
        report.add(Case(EXIT_STATUS, State.PASSED))
    else:
        raise ReportError(_NOTHING)
    return report


def ask(bench: Bench, argv: Sequence[str], folder: str) -> str:
    """Runs under the gate's limits, and stays out of its log."""
    if any("\0" in word for word in (folder, *argv)):  # They may come from a suite's output.
        return ""
    # As a variable, no brace in it is taken for a placeholder.
    env = {**bench.env, "STACKQUAL_LISTING": f"cd {shlex.quote(folder)} && {shlex.join(argv)}"}
    aside = replace(bench, env=env, runs=[*bench.runs])
    run = aside.run('(eval "$STACKQUAL_LISTING") 2>/dev/null; true')
    text = text_of(run.log)
    run.log.unlink(missing_ok=True)
    return text
