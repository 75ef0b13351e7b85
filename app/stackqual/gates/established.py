"""What a qualification did and did not establish. Evidence of one kind says nothing of another."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from stackqual.domain.reports import GateReport, Outcome
from stackqual.domain.wording import listed
from stackqual.gates.registry import KINDS


@dataclass(frozen=True)
class Claim:
    gate: GateReport
    kind: str
    holds: str
    """What a pass shows. Empty for any other outcome."""


@dataclass(frozen=True)
class Established:
    failed: list[Claim]
    open: list[Claim]
    """Inconclusive, not run, waived, not applicable or still to finish."""
    measured: list[Claim]
    attested: list[Claim]
    gaps: list[str]
    """What no gate speaks for, though a reader might think that one does."""


def established(gates: Sequence[GateReport]) -> Established:
    found = Established([], [], [], [], _gaps(gates))
    for gate in gates:
        about = KINDS[gate.kind].about
        if gate.outcome is Outcome.PASS:
            group = found.attested if gate.attested else found.measured
            holds = about.holds
            if excused := gate.counts.regressed + gate.counts.worsened:
                holds = f"{holds.removesuffix('.')}, apart from {excused:,} excused."
            group.append(Claim(gate, about.title, holds))
        else:
            group = found.failed if gate.outcome is Outcome.FAIL else found.open
            group.append(Claim(gate, about.title, ""))
    return found


def _gaps(gates: Sequence[GateReport]) -> list[str]:
    passed = {g.name: KINDS[g.kind].about for g in gates if g.outcome is Outcome.PASS}
    shown = {about.covers for about in passed.values()}
    silent = defaultdict(list)
    for name, about in passed.items():
        for subject, belief in about.silent_on.items():
            if subject not in shown:
                silent[belief].append(name)
    gaps = [
        f"{belief}: passing {listed(names, 3)} says nothing about that."
        for belief, names in silent.items()
    ]
    present = {None, *(KINDS[gate.kind].about.covers for gate in gates)}
    subjects = dict.fromkeys(kind.about.covers for kind in KINDS.values())
    if gates and (absent := [subject for subject in subjects if subject not in present]):
        gaps.append(f"The policy has no gate for {listed(filter(None, absent), last='or')}.")
    return gaps
