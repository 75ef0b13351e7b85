"""Approvals and waivers, which last while a pull's own change is identical."""

from stackqual.domain.records import Record


class Waiver(Record):
    id: int
    gate: str
    items: tuple[str, ...] = ()
    """With none, the whole gate."""
    reason: str
    by: str


class Approvals(Record):
    required: int = 0
    """How many the policy asks for before the pull is ready."""
    by: tuple[str, ...] = ()
    """Who approves of this own change."""
