"""Every gate kind, under the name that policies use for it. Register a new kind here."""

from collections.abc import Mapping
from typing import Any

from stackqual.gates.benchmark.gate import BenchmarkGate
from stackqual.gates.command import CommandGate
from stackqual.gates.corpus import CorpusGate
from stackqual.gates.external import ExternalGate
from stackqual.gates.generated import GeneratedGate
from stackqual.gates.kind import GateKind
from stackqual.gates.numerical import NumericalGate
from stackqual.gates.rewriter import RewriterGate
from stackqual.gates.source import SourceGate
from stackqual.gates.tests.gate import TestsGate

KINDS: dict[str, type[GateKind]] = {
    "command": CommandGate,
    "tests": TestsGate,
    "generated": GeneratedGate,
    "source": SourceGate,
    "corpus": CorpusGate,
    "rewriter": RewriterGate,
    "numerical": NumericalGate,
    "benchmark": BenchmarkGate,
    "external": ExternalGate,
}


def gate_from(settings: Mapping[str, Any]) -> GateKind:
    """Rebuild a gate from the settings that a job's recipe carries."""
    return KINDS[settings["kind"]].model_validate(settings)
