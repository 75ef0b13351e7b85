"""From what a command printed to its tests, whichever tools it ran."""

import re

from stackqual.gates.checks.case_automake import read_automake
from stackqual.gates.checks.case_catch2 import read_catch2
from stackqual.gates.checks.case_ctest import read_ctest
from stackqual.gates.checks.case_googletest import read_googletest
from stackqual.gates.checks.case_libtest import read_cargo
from stackqual.gates.checks.case_meson import read_meson
from stackqual.gates.checks.case_tap import read_tap, with_files
from stackqual.gates.checks.case_tree import Tree
from stackqual.gates.checks.cases import Report

_GAVE_UP = re.compile(r"^(?:\S*make(?:\[\d+\])?: \*\*\* |ninja: build stopped).*", re.MULTILINE)
_PASSED_UP = re.compile(r"[\[ ]check(?:-TESTS|-am|-recursive)?\] Error \d+$")
_KEPT_GOING = "not remade because of errors"


def read_printed(text: str, tree: Tree) -> Report:
    """A harness repeats what its programs print, so each reader takes its part out of the text."""
    report = Report()
    rest = read_ctest(read_meson(text, report, tree), report, tree)
    others = len(report.cases)
    rest = read_automake(rest, report, tree)
    has_automake = len(report.cases) > others
    rest = read_cargo(rest, report, tree)
    tap = with_files(read_tap(rest), tree)
    for inner in filter(None, [read_googletest(rest, tree), read_catch2(rest, tree), tap]):
        report.extend(inner)
        if inner.unfinished:
            report.gaps.append(f"a test program did not finish: {inner.unfinished}")
    if report.cases and (line := _gave_up(text, rest, has_automake)):
        report.gaps.append(f"the rest of a recipe may not have run: {line}")
    return report


def _gave_up(text: str, rest: str, has_automake: bool) -> str | None:
    """Make drops a recipe at its first failure, so an old failure would hide all that follows.

    automake's own recipes are known to run every test, and under ``-k`` in every folder.
    """
    for line in _GAVE_UP.findall(rest):
        if not (has_automake and _PASSED_UP.search(line)):
            return str(line)
        if "check-recursive" in line and _KEPT_GOING not in text:
            return f"{line}; use make -k"
    return None
