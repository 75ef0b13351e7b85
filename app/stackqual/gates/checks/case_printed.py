"""From what a command printed to its tests, whichever tools it ran."""

import re

from stackqual.domain.wording import listed
from stackqual.gates.checks.case_automake import read_automake
from stackqual.gates.checks.case_catch2 import read_catch2
from stackqual.gates.checks.case_ctest import read_ctest
from stackqual.gates.checks.case_faults import failures_counted
from stackqual.gates.checks.case_googletest import read_googletest
from stackqual.gates.checks.case_libtest import read_cargo
from stackqual.gates.checks.case_meson import read_meson
from stackqual.gates.checks.case_tap import read_tap, with_files
from stackqual.gates.checks.case_tree import Tree
from stackqual.gates.checks.cases import SUMMARY, Case, Report, State

_SUMMARY = re.compile(r"^(?! *(?:not )?ok\b)(?=.*(?i:fail)).{1,200}$", re.MULTILINE)
_IN_A_CASE = re.compile(r"\[ RUN +\] .*\n(?:(?!.*\[ +(?:RUN|OK|FAILED|SKIPPED) +\]).*\n)*")


def read_printed(text: str, tree: Tree) -> Report:
    """A harness repeats what its programs print, so each reader takes its part out of the text."""
    report = Report()
    rest = read_ctest(read_meson(text, report, tree), report, tree)
    rest = read_cargo(read_automake(rest, report, tree), report, tree)
    tap = with_files(read_tap(rest), tree)
    for inner in filter(None, [read_googletest(rest, tree), read_catch2(rest, tree), tap]):
        report.extend(inner)
        if inner.skipped:
            report.add(Case("GoogleTest", State.SKIPPED, inner.skipped))
        if inner.unfinished:
            report.gaps.append(f"a test program did not finish: {inner.unfinished}")
    if report.cases:
        report.steps |= _own_counts(rest)
    return report


def _own_counts(text: str) -> dict[str, tuple[int, str]]:
    """A home-made runner among the others may count its failures, name none and exit 0."""
    lines = _SUMMARY.findall(_IN_A_CASE.sub("", text))
    counts = [(n, line.strip()) for line in lines if (n := failures_counted(line)) is not None]
    said = listed(line for count, line in counts if count)
    return {SUMMARY: (sum(count for count, _ in counts), said)} if counts else {}
