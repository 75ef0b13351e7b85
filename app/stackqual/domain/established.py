"""What a qualification did and did not establish. Evidence of one kind says nothing of another."""

from collections.abc import Sequence
from dataclasses import dataclass

from stackqual.domain.reports import GateReport, Outcome
from stackqual.domain.wording import listed

# A gate compares with the baseline, so its pass claims no more than that nothing got worse.
_KINDS = {
    "benchmark": ("Performance", "No measurement got worse by more than its threshold."),
    "command": ("Command", "The command succeeds."),
    "corpus": ("Corpus", "No item ends worse than on the baseline."),
    "external": ("Lab", "A lab reports a pass for exactly this candidate."),
    "generated": ("Generated files", "The change leaves no generated file newly stale."),
    "numerical": ("Numbers", "No item agrees less with its reference than on the baseline."),
    "rewriter": ("Rewriting", "No rewritten item does worse in its checks than on the baseline."),
    "source": ("Source", "The own change breaks no rule for the source."),
    "tests": ("Tests", "No test that passes on the baseline fails."),
}
_EXPECTED = {"tests": "tests", "numerical": "numbers", "benchmark": "performance"}
_SILENT_ON_NUMBERS = ("corpus", "rewriter")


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
        kind, holds = _KINDS.get(gate.kind, (gate.kind, ""))
        if gate.outcome is Outcome.PASS:
            (found.attested if gate.attested else found.measured).append(Claim(gate, kind, holds))
        else:
            group = found.failed if gate.outcome is Outcome.FAIL else found.open
            group.append(Claim(gate, kind, ""))
    return found


def _gaps(gates: Sequence[GateReport]) -> list[str]:
    passed = [gate for gate in gates if gate.outcome is Outcome.PASS]
    silent = [gate.name for gate in passed if gate.kind in _SILENT_ON_NUMBERS]
    gaps = []
    if silent and all(gate.kind != "numerical" for gate in passed):
        gaps.append(
            f"That the outputs compute the right numbers: passing {listed(silent, 3)} "
            "says nothing about that."
        )
    kinds = {gate.kind for gate in gates}
    if gates and (absent := [word for kind, word in _EXPECTED.items() if kind not in kinds]):
        gaps.append(f"The policy has no gate for {listed(absent, last='or')}.")
    return gaps
