"""What a pull changed in the outputs of a corpus: patterns, metrics and the changed items.

A worker compares the outputs and stores a ``ChangeReport`` and its ``Members`` as blobs. The
judgement holds only a short ``ChangeSummary``, which names those blobs.
"""

from typing import Literal

from pydantic import Field

from stackqual.core.records import Record

FIRST_PATTERNS = 20
"""A function counts as explained if all of its changes are in this many patterns."""
PatternKind = Literal[
    "registers", "reordered", "constants", "instructions", "functions", "data", "text", "numbers"
]


class ChangedItem(Record):
    item: str
    cell: dict[str, str] = Field(default_factory=dict)


class ChangedFunction(ChangedItem):
    function: str
    """Empty if the output has no functions."""


class Example(ChangedFunction):
    """The smallest function that shows a pattern."""

    diff: str
    """The hunks of a unified diff that show the pattern. Empty for a pattern far down the list."""


class Pattern(Record):
    """One thing that happened to some functions. A function may be in several patterns."""

    id: str
    title: str
    """What happened, as in `setbe → setle`."""
    kind: PatternKind
    items: int
    functions: int
    rare: bool = False
    """Whether the pattern is an exception among the changes, and so deserves a closer look."""
    new: bool = False
    """Whether the pattern has a change that the revision in `since` did not have."""
    edits: tuple[str, ...] = ()
    """The ids of the single changes that the pattern joins. They are the same in any revision."""
    example: Example
    others: tuple[ChangedFunction, ...] = ()
    """The pattern's functions apart from the example, if it has no more than five in all."""


class FunctionChange(ChangedItem):
    """How one metric of one function changed."""

    function: str
    """Empty for a metric of the whole item."""
    baseline: int | float
    candidate: int | float


class Bin(Record):
    """The functions whose metric changed by about the same share."""

    label: str
    """The range of the change, as in `+5% to +10%`."""
    count: int
    hurt: bool


class Metric(Record):
    """One figure, summed over functions, on both sides."""

    name: str
    baseline: int | float
    """The total over every measured function, whether it changed or not."""
    candidate: int | float
    helped: int
    """How many functions got better."""
    hurt: int
    """How many functions got worse."""
    functions: int = 0
    """How many of the candidate's functions have this metric."""
    affected_baseline: int | float = 0
    """The total over only the functions that were helped or hurt."""
    affected_candidate: int | float = 0
    helped_by: int | float = 0
    """The sum of the improvements, as a positive number."""
    hurt_by: int | float = 0
    """The sum of the losses, as a positive number."""
    less_is_worse: bool = False
    limit: str | None = None
    """How much the policy lets one function get worse, as in `0` or `5%`."""
    worst: tuple[FunctionChange, ...] = ()
    """The ten functions that were hurt most."""
    best: tuple[FunctionChange, ...] = ()
    """The ten functions that were helped most."""
    distribution: tuple[Bin, ...] = ()
    """The helped and hurt functions, from the largest fall to the largest rise."""

    @property
    def moved(self) -> bool:
        return bool(self.helped or self.hurt or self.baseline != self.candidate)


class Unread(ChangedItem):
    """A changed item whose outputs could not be compared function by function."""

    why: str


class ChangeCounts(Record):
    changed: int = 0
    """How many items have an output that differs between the sides, whatever their transition.
    Noisy items do not count."""
    noisy: int = 0
    """How many items have an output that differs between two runs of one side."""
    functions: int = 0
    """How many functions the candidate's measured outputs have."""
    changed_functions: int = 0
    """How many functions changed. An output's data, metadata or plain text counts as one."""
    explained: int = 0
    """How many changed functions have no change outside the first 20 patterns."""
    common_patterns: int = 0
    rare_patterns: int = 0
    unread: int = 0
    """How many changed items could not be compared function by function."""
    unmeasured: int = 0
    """How many unchanged items are left out of the totals, because no output of theirs is stored
    or it could not be read."""


class ChangeReport(ChangeCounts):
    """Everything that a worker found by comparing a gate's outputs."""

    patterns: tuple[Pattern, ...] = ()
    """The common patterns, the commonest first, and then the rare ones, the most suspect first."""
    metrics: tuple[Metric, ...] = ()
    """The metrics that moved."""
    steady: dict[str, int | float] = Field(default_factory=dict)
    """The total of each metric that did not move."""
    unread_items: tuple[Unread, ...] = ()
    """The first 100 items that `unread` counts."""


class ChangeSummary(ChangeCounts):
    """The part of a gate's changes that fits in a few lines."""

    patterns: tuple[Pattern, ...] = ()
    """The first three common patterns and the first three rare ones."""
    metrics: tuple[Metric, ...] = ()
    """The metrics that moved, each with only its worst function."""
    report: str | None = None
    """The blob of the whole report. Null if no output was compared."""
    members: str | None = None
    """The blob that lists the changed items, and the functions of each pattern."""


class Members(Record):
    """What the counts of a ``ChangeReport`` count. It is large, so it uses plain tuples."""

    items: list[tuple[str, dict[str, str]]]
    """The path and cell of each changed item."""
    functions: list[tuple[int, str]]
    """Each changed function, as an index into ``items`` and a name."""
    patterns: dict[str, list[int]]
    """The indexes into ``functions`` for each pattern's id, the smallest function first."""
