"""The cases inside a program that a harness runs as one test."""

from collections.abc import Sequence

from stackqual.gates.checks.case_catch2 import read_catch2
from stackqual.gates.checks.case_googletest import read_googletest
from stackqual.gates.checks.case_tree import Tree
from stackqual.gates.checks.cases import Inner


def cases_inside(
    output: str, tree: Tree, command: Sequence[str] = (), folder: str = ""
) -> Inner | None:
    """None if it prints no cases."""
    return read_googletest(output, tree) or read_catch2(output, tree, command, folder)
