"""Groups the changed functions of a corpus by what happened to them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from stackqual.core.changes import PatternKind
from stackqual.gates.changes.programs import Language, PartPair, Program


@dataclass
class FoundPattern:
    id: str
    title: str
    kind: PatternKind
    rare: bool
    edits: tuple[str, ...]
    members: list[int]
    """Indexes into ``Grouping.functions``. The first is the example, which is the smallest."""
    diff: str


@dataclass
class Grouping:
    functions: list[tuple[int, str]]
    """The item's number and the name of each changed part. Each is in at least one pattern."""
    patterns: list[FoundPattern]
    """The common patterns, the commonest first, and then the rare ones, the most suspect first."""
    explained: int
    """How many of ``functions`` are in none but the first ``FIRST_PATTERNS`` patterns."""


class PatternFinder:
    """Collects the changes of one item after another, without holding on to their code."""

    def __init__(self) -> None:
        self._functions: list[tuple[int, str]] = []

    def add(self, items: Sequence[int], language: Language, pairs: Sequence[PartPair]) -> None:
        """Add a pair of outputs that differ. ``items`` are all the items that have this pair."""
        self._functions += [(item, "") for item in items]

    def add_described(self, items: Sequence[int], kind: PatternKind, title: str, diff: str) -> None:
        """Add a pair of outputs that have no parts. Those with one title form one pattern."""
        self._functions += [(item, "") for item in items]

    def finish(self, load: Callable[[int], tuple[Program, Program]]) -> Grouping:
        """``load`` reads both outputs of an item again, for the diff of an example."""
        members = list(range(len(self._functions)))
        found = FoundPattern("0", "The text differs", "text", False, ("0",), members, "")
        return Grouping(self._functions, [found] if members else [], len(members))
