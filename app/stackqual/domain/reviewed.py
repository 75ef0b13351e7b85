"""What people have decided or vouched for, as far as it bears on a verdict."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from stackqual.domain.attestations import Attestation
from stackqual.domain.decisions import Waiver
from stackqual.domain.reasons import Code, Reason
from stackqual.domain.stack import Stack
from stackqual.domain.wording import listed


@dataclass(frozen=True)
class BlockingFinding:
    """A P0 or P1 that no reviewer has closed."""

    number: int
    severity: str
    title: str
    file: str | None = None
    repaired: bool = False
    """Its author says so, and a reviewer is next."""
    pull: str | None = None
    """Which of a merge group's pulls it is on."""


@dataclass(frozen=True)
class Reviewed:
    blocking: tuple[BlockingFinding, ...] = ()
    waivers: tuple[Waiver, ...] = ()
    """Those that hold for this own change."""
    attestations: Mapping[str, tuple[Attestation, ...]] = field(default_factory=dict)
    """By gate, oldest first, for exactly this candidate commit."""
    snapshots: tuple[str, ...] = ()
    """The pulls that are marked as snapshots, of this one and its unmerged prerequisites."""

    def reasons(self, stack: Stack) -> list[Reason]:
        return [*self.findings_open(), *self.reference_only(stack)]

    def findings_open(self) -> Iterator[Reason]:
        for one in self.blocking:
            if not one.number:  # It is a finding only if its writer turns out to have access.
                message = f"There may be a {one.severity} finding: {one.title}"
                step = "Wait: stackqual keeps asking GitHub."
                yield Reason(code=Code.FINDING_OPEN, message=message, next_step=step)
                continue
            where = f" of {one.pull}" if one.pull else ""
            state = "is marked as repaired" if one.repaired else "is open"
            yield Reason(
                code=Code.FINDING_OPEN,
                message=f"{one.severity} finding {one.number}{where} {state}: {one.title}",
                next_step="A reviewer checks the repair, and resolves the finding."
                if one.repaired
                else "The author repairs it, and marks it as repaired.",
                pulls=(one.pull,) if one.pull else (),
                files=(one.file,) if one.file else (),
                finding=one.number,
                repaired=one.repaired,
            )

    def reference_only(self, stack: Stack) -> Iterator[Reason]:
        if stack.pull.lower() in map(str.lower, self.snapshots):
            message = "This pull is a snapshot: it is kept as a reference, and is not to be merged."
            step = "Land its parts as pulls of their own, or have a maintainer take the mark off."
        elif self.snapshots:
            message = f"It rests on {listed(self.snapshots)}, kept as a snapshot and not to merge."
            step = "Rebase it onto pulls that will land, or have a maintainer take the mark off."
        else:
            return
        yield Reason(
            code=Code.REFERENCE_ONLY, message=message, next_step=step, pulls=self.snapshots
        )
