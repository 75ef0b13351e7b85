"""The policy that judges a pull."""

from collections.abc import Iterable, Sequence
from typing import Literal, Self

from pydantic import Field, model_validator

from stackqual.domain.builds import Build
from stackqual.domain.corpora import Corpus
from stackqual.domain.fields import Globs, Table, Words
from stackqual.domain.gate import Gate
from stackqual.domain.globs import path_matcher
from stackqual.domain.stack import Change

POLICY_FILE = "stackqual.toml"
DEFAULT_BUILD = "default"
Requalify = Literal["overlap", "always", "never"]


def touches(changes: Iterable[Change], patterns: tuple[str, ...] | None) -> list[str]:
    matches = path_matcher(patterns or ("**",))
    return [change.path for change in changes if matches(change.path)]


class Requirement(Table):
    paths: Globs | None = None
    kinds: Words = ()
    gates: Words = ()

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if not self.kinds and not self.gates:
            raise ValueError('needs kinds or gates, as in kinds = ["numerical"]')
        return self

    def names(self, name: str, gate: Gate) -> bool:
        return name in self.gates or gate.kind in self.kinds


class ProbeSettings(Table):
    builds: int = Field(default=16, ge=0, le=200)
    """How many the probe may spend on one qualification. With 0 there is no probe."""


class Policy(Table):
    targets: Globs | None = None
    paths: Globs | None = None
    requalify: Requalify = "overlap"
    approvals: int = Field(default=0, ge=0, le=100, strict=True)
    """How many reviewers must approve of the own change before the pull is ready."""
    builds: dict[str, Build] = Field(default_factory=dict)
    corpora: dict[str, Corpus] = Field(default_factory=dict)
    gates: dict[str, Gate] = Field(default_factory=dict)
    require: tuple[Requirement, ...] = ()
    probe: ProbeSettings = ProbeSettings()

    def gates_for(self, changes: Sequence[Change]) -> dict[str, Gate]:
        return {name: gate for name, gate in self.gates.items() if gate.touched(changes)}

    def build_of(self, gate: Gate) -> str | None:
        """The name of the gate's build, or None if it runs on the bare tree."""
        if gate.attested or not gate.needs_tree:
            return None
        return gate.build or (DEFAULT_BUILD if DEFAULT_BUILD in self.builds else None)

    def main_build(self, gates: Iterable[Gate]) -> str | None:
        """The build by which a pull that these gates judge is said to build or not."""
        names = [name for gate in gates if (name := self.build_of(gate))]
        return DEFAULT_BUILD if DEFAULT_BUILD in names else next(iter(names), None)
