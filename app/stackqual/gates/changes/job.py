"""What the job that compares a gate's outputs is given, and what it returns."""

from collections.abc import Sequence
from typing import NamedTuple

from pydantic import Field

from stackqual.core.changes import ChangeSummary
from stackqual.core.records import Record
from stackqual.gates.changes.limits import Limit
from stackqual.gates.changes.metrics import Cost

VERSION = 1
"""Part of the job's key. Raise it when the same outputs would give a different report."""
EMPTY = ""
"""Stands for the blob of an empty output."""


class ComparedItem(NamedTuple):
    """An item whose outputs, or whose own metrics from the policy, differ between the sides."""

    path: str
    cell: dict[str, str]
    outputs: tuple[str | None, str | None]
    """The blobs of the outputs without masks, with None for one that is not stored."""
    is_changed: bool
    """Whether the outputs differ once they are masked."""
    figures: tuple[dict[str, float], dict[str, float]] | None
    """The metrics from the two logs."""


class Request(Record):
    """What the job is given. An item's number is its index in ``items``."""

    version: int = VERSION
    items: list[ComparedItem]
    unchanged: dict[str, int]
    """How many unchanged items have each stored output."""
    unstored: int
    """How many unchanged items have no stored output."""
    steady_figures: dict[str, float]
    """The totals of the metrics from the logs of the items that are not in ``items``."""
    limits: dict[str, Limit]
    is_final: bool
    """If false, the job only lists the outputs that are missing, if there are any."""


class Findings(Record):
    """What the job tells the gate's assessment."""

    missing: Sequence[tuple[int, int]] = ()
    """The number of each item with an output to make again, and the side: 0 is the baseline."""
    summary: ChangeSummary = ChangeSummary()
    examples: Sequence[int] = ()
    """The items to run again: those that look noisy, and those that the report shows first."""
    over_limit: dict[int, dict[str, str]] = Field(default_factory=dict)
    """For each item that is over a limit, a message for each such metric."""
    unchecked: dict[int, str] = Field(default_factory=dict)
    """Why the limits could not be checked, for each item where they could not."""
    unmeasured_limits: Sequence[str] = ()
    spilling: tuple[int, list[Cost]] = (0, [])
    """How often a kernel starts to spill, and the first few."""
    less_occupancy: tuple[int, list[Cost]] = (0, [])
