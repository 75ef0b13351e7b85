"""Checks that the shell, Make and the test runners each continued after a failure."""

import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from stackqual.core.text import listed
from stackqual.gates.formats.test_reports.cases import SuiteReport
from stackqual.gates.tests.completion.make import MakeCheck
from stackqual.gates.tests.completion.runners import (
    SUMMARIES,
    RecipeFailure,
    RunRecord,
    recipe_failures,
    runner_gaps,
)
from stackqual.gates.tests.completion.scripts import script_gaps
from stackqual.gates.tests.completion.shell import flow_of

_OF_NINJA = re.compile(r"^FAILED: .*\n(.+)", re.MULTILINE)
"""The command of a step that Ninja reports as failed."""


def check_completion(
    report: SuiteReport, record: RunRecord, argv: Sequence[str], env: Mapping[str, str], exit: int
) -> None:
    """Adds a gap wherever tests may not have run, and a step for each failed recipe."""
    failures = recipe_failures(record.log, record.tree)
    if not record.failing and not failures:
        return
    script = argv[2] if [*argv[:2]] == ["/bin/sh", "-c"] else shlex.join(argv)
    flow = flow_of(script, "", record.tree)
    testing = [step for step in flow.steps if step.may_test or step.builds]
    if testing and all(step.program in SUMMARIES for step in testing):
        failures = []  # The script starts only test runners, so Make was run by a test.
    elif not record.failing and not (
        any(step.builds for step in testing) and any(_is_outermost(one) for one in failures)
    ):
        # These failures did not fail the run, as when a test checks that a build fails.
        failures = [replace(failure, ignored=True) for failure in failures if failure.target]
    make = MakeCheck(record, failures, [*flow.steps])
    make.check()
    messages = defaultdict(list)
    for failure in reversed(make.failed):
        target = posixpath.join(failure.folder or "", failure.target)
        messages[f"make {target}"].append(failure.message)
    report.steps |= {name: (len(lines), listed(lines)) for name, lines in messages.items()}
    if record.failing:
        report.gaps += runner_gaps(record, make.steps, env)
        outermost = [*filter(_is_outermost, failures)]
        report.gaps += script_gaps(flow, record, exit != 0, outermost)
        for command in (
            _OF_NINJA.findall(record.log) if "ninja: build stopped" in record.log else ()
        ):
            report.gaps += script_gaps(flow_of(command, "", record.tree), record, True, [])
    report.gaps += make.gaps


def _is_outermost(failure: RecipeFailure) -> bool:
    return not failure.level and not failure.ignored
