"""Requests to make outputs again that are not stored, so that they can be compared."""

from typing import Literal

from pydantic import Field

from stackqual.core.changes import ChangeSummary
from stackqual.core.records import Record

NOT_STORED = "its outputs are not stored"
"""Why a report leaves an item unread, if making its outputs again would help."""
OutputState = Literal["stored", "missing", "making", "failed", "noisy"]


class Subject(Record):
    """The outputs that are asked for."""

    gate: str
    item: str | None = None
    """Null for the outputs of all the changed items, with their patterns and metrics."""
    cell: dict[str, str] = Field(default_factory=dict)
    reference: str | None = None
    """The frozen reference whose candidate takes the place of the baseline."""

    @property
    def whole_gate(self) -> "Subject":
        return Subject(gate=self.gate, reference=self.reference)


class Availability(Record):
    """Whether some outputs can be compared now, and what became of a request for them."""

    subject: Subject
    state: OutputState = "stored"
    """`missing`: they are not stored, and can be asked for. `making`: a worker is making them.
    `failed`: they could not be made. `noisy`: they came out differently when made again."""
    message: str = ""
    can_ask: bool = False
    """Whether a request to the service would start work."""


class RemakeOutcome(Record):
    """How a request ended."""

    state: OutputState = "stored"
    message: str = ""
    summary: ChangeSummary | None = None
    """What the comparison of the outputs found, if it ran."""
