"""Runs a suite once, so that its tools tell all that their reports can."""

from dataclasses import replace
from pathlib import Path

from stackqual.domain.commands import Command, placeholders
from stackqual.domain.observations import Observation
from stackqual.gates.bench import Bench
from stackqual.gates.checks.case_files import tree_files
from stackqual.gates.checks.case_tree import harness_logs
from stackqual.gates.suites.runs import observe

_JEST_PROPERTIES = "junitTestCaseProperties.js"


def run_suite(
    command: Command,
    patterns: tuple[str, ...] | None,
    fail_on: str | None,
    bench: Bench,
    *,
    by_exit_status: bool = False,
) -> Observation:
    from stackqual.gates.suites.report_files import ReportFiles  # It is slow to import.

    tree, output = Path(bench.trees["tree"]), bench.place("output", "report.xml")
    # Listed before the run, so that no copy which it makes is taken for a test's file.
    paths = tree_files(tree)
    old_logs = harness_logs(tree, paths)
    files = ReportFiles(patterns, paths, bench) if patterns else None
    telling = replace(bench, env=_asking_for_more(paths, bench))
    written: list[Path] | None
    if "output" in placeholders(command):
        run, written = telling.run(command, output=output), [output]
    else:
        run = telling.run(command)
        written = files.written() if files else None
    return observe(
        run,
        fail_on,
        written,
        paths,
        bench,
        old_logs=old_logs,
        by_exit_status=by_exit_status,
        gaps=files.gaps if files else (),
        unwritten=files.unwritten if files else (),
    )


def _asking_for_more(paths: list[str], bench: Bench) -> dict[str, str]:
    """These variables change what lit and jest-junit report, and not what they run."""
    from stackqual.gates.checks.case_junit_case import TRIES
    from stackqual.gates.checks.case_lit import SHOW_HIDDEN

    names, env = {path.rpartition("/")[2] for path in paths}, dict[str, str]()
    if "package.json" in names:
        env["JEST_JUNIT_REPORT_TEST_SUITE_ERRORS"] = env["JEST_JUNIT_ADD_FILE_ATTRIBUTE"] = "true"
    if "package.json" in names and _JEST_PROPERTIES not in names:
        hook = bench.place("jest", "tries.cjs")
        hook.write_text(f"module.exports = (test) => ({{'{TRIES}': test.invocations || 1}});\n")
        env["JEST_JUNIT_TEST_CASE_PROPERTIES_DIR"] = bench.mounts.inside(hook.parent)
        env["JEST_JUNIT_TEST_CASE_PROPERTIES_JSON_FILE"] = hook.name
    env |= bench.env
    if any(name.startswith(("lit.cfg", "lit.site.cfg")) for name in names):
        env["LIT_OPTS"] = f"{env.get('LIT_OPTS', '')} {SHOW_HIDDEN}".strip()
    return env
