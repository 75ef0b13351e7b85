"""The rule: a run with a failure is whole only if each layer of it shows that it went on.

The layers are the shell, Make, and the tools that they start.
"""

import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from stackqual.domain.wording import listed
from stackqual.gates.checks.cases import Report
from stackqual.gates.endings import runners, scripts
from stackqual.gates.endings.facts import Facts
from stackqual.gates.endings.makefiles import Failure, failures_in
from stackqual.gates.endings.recipes import Recipes
from stackqual.gates.endings.shell_flow import flow_of

_OF_NINJA = re.compile(r"^FAILED: .*\n(.+)", re.MULTILINE)


def judge_ending(
    report: Report, facts: Facts, argv: Sequence[str], env: Mapping[str, str], exit: int
) -> None:
    """Adds to the report's gaps, and to its steps each recipe that failed."""
    failures = failures_in(facts.log, facts.tree)
    if not facts.failing and not failures:
        return
    script = argv[2] if [*argv[:2]] == ["/bin/sh", "-c"] else shlex.join(argv)
    flow = flow_of(script, "", facts.tree)
    testing = [step for step in flow.steps if step.may_test or step.builds]
    if testing and all(step.program in scripts.RUNNERS for step in testing):
        failures = []  # It is a test that ran Make.
    elif not facts.failing and not (
        any(step.builds for step in testing) and any(_is_outermost(one) for one in failures)
    ):
        # Nothing passed these on, as when a test checks that a build fails.
        failures = [replace(failure, ignored=True) for failure in failures if failure.target]
    recipes = Recipes(facts, failures, [*flow.steps])
    recipes.weigh()
    said = defaultdict(list)
    for failure in reversed(recipes.failed):
        said[f"make {posixpath.join(failure.folder or '', failure.target)}"].append(failure.said)
    report.steps |= {name: (len(lines), listed(lines)) for name, lines in said.items()}
    if facts.failing:
        report.gaps += runners.unproven(facts, recipes.steps, env)
        outermost = [*filter(_is_outermost, failures)]
        report.gaps += scripts.unproven(flow, facts, exit != 0, outermost)
        for command in _OF_NINJA.findall(facts.log) if "ninja: build stopped" in facts.log else ():
            report.gaps += scripts.unproven(flow_of(command, "", facts.tree), facts, True, [])
    report.gaps += recipes.doubts


def _is_outermost(failure: Failure) -> bool:
    return not failure.level and not failure.ignored
