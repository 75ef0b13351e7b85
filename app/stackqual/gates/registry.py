"""Every gate kind, by the name that a policy gives it."""

from collections.abc import Mapping
from typing import Any

from stackqual.gates.command import CommandGate
from stackqual.gates.corpus import CorpusGate
from stackqual.gates.kind import GateKind
from stackqual.gates.numerical import NumericalGate
from stackqual.gates.rewriter import RewriterGate

KINDS: dict[str, type[GateKind]] = {
    "command": CommandGate,
    "corpus": CorpusGate,
    "numerical": NumericalGate,
    "rewriter": RewriterGate,
}


def gate_from(settings: Mapping[str, Any]) -> GateKind:
    return KINDS[settings["kind"]].model_validate(settings)
