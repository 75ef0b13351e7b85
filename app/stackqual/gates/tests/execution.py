"""Runs a suite once on a worker, finds its reports, and turns the run into an observation."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from stackqual.core.commands import Command, placeholders
from stackqual.core.errors import MachineFaultError
from stackqual.core.observations import Observation, Status
from stackqual.core.patterns import path_matcher
from stackqual.core.text import counted
from stackqual.gates.files import read_ends
from stackqual.gates.formats.test_reports.cases import (
    EXIT_STATUS,
    FAILURES,
    MAX_BYTES,
    Case,
    CaseState,
    ReportError,
    SuiteReport,
)
from stackqual.gates.formats.test_reports.harnesses import expand_ctest_programs
from stackqual.gates.formats.test_reports.junit import ATTEMPTS_PROPERTY
from stackqual.gates.formats.test_reports.lit import (
    SHOW_HIDDEN,
    add_what_lit_printed,
    mark_expected_failures,
)
from stackqual.gates.formats.test_reports.reader import (
    condense,
    program_names,
    read_printed,
    read_reports,
)
from stackqual.gates.formats.test_reports.retries import (
    add_what_bazel_printed,
    add_what_pytest_printed,
    join_neighbours,
)
from stackqual.gates.formats.test_reports.tree import (
    Tree,
    dormant,
    files_of,
    harness_logs,
    plain,
    text_of,
    tree_files,
)
from stackqual.gates.runs import Run
from stackqual.gates.task import TaskContext
from stackqual.gates.tests.completion.rule import check_completion
from stackqual.gates.tests.completion.runners import STOPPED_EARLY, RunRecord
from stackqual.gates.tests.runs import ABNORMAL, PARTIAL

# When pytest and lit are stopped, they write a report that looks complete, even with no failure.
_WAS_STOPPED = r"^!+ _pytest\.outcomes\.Exit: |warning: reached timeout"
_NO_RUNNER = r"python[\d.]*: No module named (?:pytest|lit)$"
_COUNTS_FAILURES = (
    r"(?i)(?:^|[,;] )[ \t#=*]*(?:(?:tests? )?(?:failed|failures)(?: tests)? ?[:=] *[1-9]"
    r"|[1-9]\d*(?:(?:/| of | out of )\d+)? (?:tests? )?(?:failed|failures?) *(?:[,.;!(]|\r?$)).*"
)
_NAMES_FAILURE = r"^.*\bFAIL(?:ED)?\b.*"
_NOT_FOUND = re.compile(r"[ ']([\w./+-]+)'?: command not found$", re.MULTILINE)

_JEST_PROPERTIES = "junitTestCaseProperties.js"

_NO_RESULTS = (
    "printed no test results in a known form; write a report to {output}, "
    "as in pytest --junitxml={output}"
)

_BATCH = 200
_COPY = 'to=$1 n=$2; shift 2; for f; do n=$((n + 1)); head -c "$0" "./$f" >"$to/$n-${f##*/}"; done'


def run_suite(
    command: Command,
    patterns: tuple[str, ...] | None,
    fail_on: str | None,
    context: TaskContext,
    *,
    by_exit_status: bool = False,
) -> Observation:
    """Runs a suite once. ``patterns`` are the gate's ``reports``."""
    tree, output = Path(context.trees["tree"]), context.place("output", "report.xml")
    # List the files before the run, so that a copy made by the run is not taken for a test's file.
    paths = tree_files(tree)
    old_logs = harness_logs(tree, paths)
    files = _ReportFiles(patterns, paths, context) if patterns else None
    detailed = replace(context, env=_detailed_env(paths, context))
    written: list[Path] | None
    if "output" in placeholders(command):
        run, written = detailed.run(command, output=output), [output]
    else:
        run = detailed.run(command)
        written = files.written() if files else None
    return observe(
        run,
        fail_on,
        written,
        paths,
        context,
        old_logs=old_logs,
        by_exit_status=by_exit_status,
        gaps=files.gaps if files else (),
        unwritten=files.unwritten if files else (),
    )


def observe(
    run: Run,
    fail_on: str | None,
    reports: Sequence[Path] | None,
    paths: Sequence[str],
    context: TaskContext,
    *,
    old_logs: Mapping[str, int] | None = None,
    by_exit_status: bool = False,
    gaps: Sequence[str] = (),
    unwritten: Sequence[str] = (),
) -> Observation:
    """Turns a finished run into an observation.

    The observation is ``ok`` only if the report is complete and no test failed even once. If
    ``reports`` is None, the results are read from what the run printed. ``paths`` are the tree's
    files before the run, ``gaps`` are known signs of missing tests, and ``unwritten`` are the
    reports that the policy names and the run did not write.
    """
    root = context.trees["tree"]
    tree = Tree(
        Path(root), context.mounts.inside(root), old_logs or {}, partial(_run_helper, context)
    )
    console = plain(read_ends(run.log, MAX_BYTES).decode(errors="replace"))
    try:
        report, readable = _read_results(run, reports, console, tree, by_exit_status), True
    except ReportError as error:
        report, readable = SuiteReport(gaps=[str(error)]), False
    report.gaps[:0] = gaps
    if not readable and (line := run.find(_NO_RUNNER)):
        raise MachineFaultError(f"{line.split()[-1]} is not installed on the worker")
    if missing := _missing_tool(report, context) or _hidden_file(report, context):
        raise MachineFaultError(missing)
    is_silent = by_exit_status and [case.name for case in report.cases] == [EXIT_STATUS]
    if is_silent and (printed := _printed_failure(run)):
        report, fail_on = SuiteReport(), printed
    files = files_of(report.cases, paths, tree.inside)
    if reports and "Total Discovered Tests: " not in console:
        mark_expected_failures(report.cases, files, tree)
    if report.cases and not run.ending.exceeded:
        written = [*map(context.mounts.inside, reports or ())]
        record = RunRecord(report.cases, files, console, tree, paths, written)
        argv = next((argv for argv, one in context.runs if one is run), [])
        check_completion(report, record, argv, context.env, run.ending.exit)
    results, texts = condense(report.cases, files, context.readable)
    for name, (count, line) in report.steps.items():
        results.steps[step := context.readable(name)] = count
        results.messages[step] = context.readable(line)
    results.programs = program_names(report, context.readable)
    results.dormant = dormant(results, paths, tree.root)
    failing = sum(state in FAILURES for state in results.states.values())
    retried = sum(state is CaseState.RETRIED for state in results.states.values())
    if run.find(_WAS_STOPPED):
        report.gaps.append(STOPPED_EARLY)
    if failing and unwritten:
        report.gaps.append(f"it stopped before writing {unwritten[0]}; let it run every suite")

    status, message = run.status(fail_on, None)
    just_an_exit = (
        status is Status.FAILED
        and not (run.ending.unstartable or run.ending.exceeded)
        and not (fail_on and run.find(fail_on) is not None)
    )
    # Runners also exit with an error when they find no test.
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
    elif not_passing := failing + retried:
        status, message = Status.FAILED, f"{counted(not_passing, 'test')} failed"
    elif failed_steps := [name for name, count in results.steps.items() if count]:
        status, message = Status.FAILED, results.messages[failed_steps[0]]
    return Observation(
        status,
        message[:1000],
        blobs={
            name: context.blobs.put(text.encode(errors="replace")) for name, text in texts.items()
        },
        detail={
            "tests": results.packed(),
            "trouble": trouble,
            "exit": run.ending.exit,
            "failing": failing,
            "failed_programs": report.failed_programs,
        },
    )


class _ReportFiles:
    """The report files of one run. Create it before the run, and call ``written`` afterwards.

    A link may lead anywhere, so the worker never follows one. Instead, a command in the gate's
    sandbox copies the files behind the link, and that command sees only what the suite saw.
    """

    def __init__(
        self, patterns: tuple[str, ...], paths: Sequence[str], context: TaskContext
    ) -> None:
        self._patterns, self._context = patterns, context
        self._is_report, self._tree = path_matcher(patterns), Path(context.trees["tree"])
        self.gaps: list[str] = []
        self.unwritten: list[str] = []
        """The patterns without a wildcard whose file the run did not write."""
        # A report that was committed or built is stale. Deleting it also makes Gradle run the
        # tests.
        for path in filter(self._is_report, paths):
            (self._tree / path).unlink()
        self._old = self._linked(self._links()[0])

    def written(self) -> list[Path]:
        followed, not_followed = self._links()
        names = sorted(set(filter(self._is_report, tree_files(self._tree))).difference(followed))
        linked = self._linked(followed)
        stale = [path for path, stamp in linked.items() if self._old.get(path) == stamp]
        if stale:
            self.gaps.append(
                f"{stale[0]} is behind a link and is older than the run; have the command "
                "write every report afresh, as Bazel does with --nocache_test_results"
            )
        elif not_followed and not names and not linked:
            self.gaps.append(
                f"wrote no report, and ** does not follow a link such as {not_followed[0]}; "
                "name the link in `reports`"
            )
        matched = {*names, *linked}
        self.unwritten = [
            pattern
            for pattern in self._patterns
            if matched and not any(map(path_matcher((pattern,)), matched)) and "*" not in pattern
        ]
        # A link may lead to a report that was also found under its own path.
        seen = {str((self._tree / name).lstat().st_ino) for name in names}
        fresh = {stamp: path for path, stamp in linked.items() if path not in stale}
        unique = [path for stamp, path in fresh.items() if stamp.split()[0] not in seen]
        return [*(self._tree / name for name in names), *self._copied(unique)]

    def _links(self) -> tuple[list[str], list[str]]:
        """Returns the links that a pattern names, and all other links."""
        followed, others = list[str](), list[str]()
        start = len(str(self._tree)) + 1
        for folder, folders, files in os.walk(self._tree):
            for name in (*folders, *files):
                if os.path.islink(full_path := f"{folder}/{name}"):
                    path = full_path[start:]
                    is_named = self._is_report(path) or any(
                        _goes_through(p, path) for p in self._patterns
                    )
                    (followed if is_named else others).append(path)
        return sorted(followed), sorted(others, key=lambda path: ("test" not in path, path))

    def _linked(self, links: Sequence[str]) -> dict[str, str]:
        """Maps each report behind the links to its inode, size and modification time."""
        found = {}
        for at in range(0, len(links), _BATCH):
            starts = [f"./{link}" for link in links[at : at + _BATCH]]
            listing = self._run_in_tree(
                ["find", "-L", *starts, "-type", "f", "-printf", r"%i %s %T@ %p\n"]
            )
            for stamp, _, path in (line.partition(" ./") for line in listing.split("\n")):
                if path and self._is_report(path):
                    found[path] = stamp
        return dict(sorted(found.items()))

    def _copied(self, paths: Sequence[str]) -> list[Path]:
        folder = self._context.place("linked", "report").parent
        inside = self._context.mounts.inside(folder)
        for at in range(0, len(paths), _BATCH):
            batch = paths[at : at + _BATCH]
            self._run_in_tree(["sh", "-c", _COPY, str(MAX_BYTES + 1), inside, str(at), *batch])
        # Look the folder up again, because the command could have replaced it with a link.
        folder = self._context.place("linked", "report").parent
        return [folder / f"{n}-{os.path.basename(path)}" for n, path in enumerate(paths, 1)]

    def _run_in_tree(self, argv: Sequence[str]) -> str:
        return _run_helper(self._context, argv, self._context.mounts.inside(self._tree))


def _read_results(
    run: Run, reports: Sequence[Path] | None, console: str, tree: Tree, by_exit_status: bool
) -> SuiteReport:
    """Reads a run's results from its report files, or from its output if ``reports`` is None."""
    if reports is not None:
        report = read_reports(reports, tree)
        if not all(case.hints for case in report.cases):  # CTest's tests have no file.
            expand_ctest_programs(report, console, tree)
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
        report.add(Case(EXIT_STATUS, CaseState.PASSED))
    else:
        raise ReportError(_NO_RESULTS)
    return report


def _printed_failure(run: Run) -> str | None:
    """Detects a home-made runner that prints a count of failures and still exits 0.

    Returns a regex for the line to show, or None if the run printed no such count.
    """
    if run.find(_COUNTS_FAILURES) is None:
        return None
    return _COUNTS_FAILURES if run.find(_NAMES_FAILURE) is None else _NAMES_FAILURE


def _missing_tool(report: SuiteReport, context: TaskContext) -> str | None:
    """Describes a tool that a lit test needs and the worker lacks.

    Only lit's report shows this, and the tests would otherwise be excused as failing on both sides.
    """
    names = {
        name
        for case in report.cases
        if case.state is CaseState.FAILED and case.text.startswith("Exit Code: 127")
        for name in _NOT_FOUND.findall(case.text)
    }
    return next(filter(None, map(context.tools.missing_program, sorted(names))), None)


def _hidden_file(report: SuiteReport, context: TaskContext) -> str | None:
    """Describes a file that a failing test needs and the sandbox hides."""
    texts = (f"{case.message}\n{case.text}" for case in report.cases if case.state in FAILURES)
    return next(filter(None, map(context.tools.missing_file, texts)), None)


def _detailed_env(paths: list[str], context: TaskContext) -> dict[str, str]:
    """Returns the environment, with variables that make lit and jest-junit report more detail.

    The variables do not change which tests run.
    """
    names, env = {path.rpartition("/")[2] for path in paths}, dict[str, str]()
    if "package.json" in names:
        env["JEST_JUNIT_REPORT_TEST_SUITE_ERRORS"] = env["JEST_JUNIT_ADD_FILE_ATTRIBUTE"] = "true"
    if "package.json" in names and _JEST_PROPERTIES not in names:
        hook = context.place("jest", "tries.cjs")
        hook.write_text(
            f"module.exports = (test) => ({{'{ATTEMPTS_PROPERTY}': test.invocations || 1}});\n"
        )
        env["JEST_JUNIT_TEST_CASE_PROPERTIES_DIR"] = context.mounts.inside(hook.parent)
        env["JEST_JUNIT_TEST_CASE_PROPERTIES_JSON_FILE"] = hook.name
    env |= context.env
    if any(name.startswith(("lit.cfg", "lit.site.cfg")) for name in names):
        env["LIT_OPTS"] = f"{env.get('LIT_OPTS', '')} {SHOW_HIDDEN}".strip()
    return env


def _run_helper(context: TaskContext, argv: Sequence[str], folder: str) -> str:
    """Runs a helper command under the gate's limits and returns its output, without logging it."""
    if any("\0" in word for word in (folder, *argv)):  # The words may come from a suite's output.
        return ""
    # The command goes in a variable, so that no brace in it is taken for a placeholder.
    env = {**context.env, "STACKQUAL_LISTING": f"cd {shlex.quote(folder)} && {shlex.join(argv)}"}
    aside = replace(context, env=env, runs=[*context.runs])
    run = aside.run('(eval "$STACKQUAL_LISTING") 2>/dev/null; true')
    text = text_of(run.log)
    run.log.unlink(missing_ok=True)
    return text


def _goes_through(pattern: str, link: str) -> bool:
    """Whether a pattern goes through this link. As in a shell, ``**`` alone does not."""
    segments, parts = pattern.removeprefix("./").split("/"), link.split("/")
    if "**" in segments[: len(parts)]:
        return parts[-1] in segments[segments.index("**") :]
    return len(segments) > len(parts) and all(map(fnmatchcase, parts, segments))
