"""What a run left behind that can show how far it came."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from stackqual.gates.checks.case_tree import Tree
from stackqual.gates.checks.cases import FAILURES, Case
from stackqual.gates.endings.definitions import Definitions


@dataclass
class Facts:
    cases: Sequence[Case]
    """In the order of the report."""
    files: Sequence[str | None]
    log: str
    tree: Tree
    paths: Sequence[str]
    """The tree's files before the run."""
    reports: Sequence[str] = ()
    """The report files that it wrote, by their paths as the command saw them."""

    @cached_property
    def failing(self) -> list[Case]:
        return [case for case in self.cases if case.state in FAILURES]

    @cached_property
    def lines(self) -> set[str]:
        return set(map(str.strip, self.log.split("\n")))

    @cached_property
    def definitions(self) -> Definitions:
        return Definitions(self.cases, self.files, self.paths, self.tree)
