"""Lists what a qualification did and did not establish.

Passing tests say nothing about performance, for example, so the list also has what no gate checked.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from stackqual.core.reports import GateReport, Outcome
from stackqual.core.text import listed
from stackqual.gates.registry import KINDS


@dataclass(frozen=True)
class EvidenceClaim:
    """One gate's line in the list of what a qualification established."""

    gate: GateReport
    kind: str
    shows: str
    """What the gate's pass shows. It is empty for any other outcome."""


@dataclass(frozen=True)
class Established:
    """A qualification's gates, grouped by what they established."""

    failed: list[EvidenceClaim]
    open: list[EvidenceClaim]
    """The gates that are inconclusive, not run, waived, not applicable or unfinished."""
    measured: list[EvidenceClaim]
    attested: list[EvidenceClaim]
    gaps: list[str]
    """Sentences about what no gate checked, though a reader might assume that one did."""


def established(gates: Sequence[GateReport]) -> Established:
    found = Established([], [], [], [], _gaps(gates))
    for gate in gates:
        about = KINDS[gate.kind].about
        if gate.outcome is Outcome.PASS:
            group = found.attested if gate.attested else found.measured
            shows = about.pass_shows
            if excused := gate.counts.regressed + gate.counts.worsened:
                shows = f"{shows.removesuffix('.')}, apart from {excused:,} excused."
            group.append(EvidenceClaim(gate, about.title, shows))
        else:
            group = found.failed if gate.outcome is Outcome.FAIL else found.open
            group.append(EvidenceClaim(gate, about.title, ""))
    return found


def _gaps(gates: Sequence[GateReport]) -> list[str]:
    passed = {g.name: KINDS[g.kind].about for g in gates if g.outcome is Outcome.PASS}
    shown = {about.covers for about in passed.values()}
    misleading = defaultdict(list)
    for name, about in passed.items():
        for subject, conclusion in about.does_not_show.items():
            if subject not in shown:
                misleading[conclusion].append(name)
    gaps = [
        f"{conclusion}: a pass of {listed(names, 3)} does not show that."
        for conclusion, names in misleading.items()
    ]
    covered = {None, *(KINDS[gate.kind].about.covers for gate in gates)}
    subjects = dict.fromkeys(kind.about.covers for kind in KINDS.values())
    if gates and (absent := [subject for subject in subjects if subject not in covered]):
        gaps.append(f"The policy has no gate for {listed(filter(None, absent), last='or')}.")
    return gaps
