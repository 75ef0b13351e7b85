"""What people have decided or vouched for, as far as it bears on a verdict."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from stackqual.domain.attestations import Attestation
from stackqual.domain.decisions import Waiver


@dataclass(frozen=True)
class BlockingFinding:
    """A P0 or P1 that no reviewer has closed."""

    number: int
    severity: str
    title: str
    file: str | None = None
    repaired: bool = False
    """Its author says so, and a reviewer is next."""


@dataclass(frozen=True)
class Reviewed:
    blocking: tuple[BlockingFinding, ...] = ()
    waivers: tuple[Waiver, ...] = ()
    """Those that hold for this own change."""
    attestations: Mapping[str, tuple[Attestation, ...]] = field(default_factory=dict)
    """By gate, oldest first, for exactly this candidate commit."""
    snapshots: tuple[str, ...] = ()
    """The pulls that are marked as snapshots, of this one and its unmerged prerequisites."""
