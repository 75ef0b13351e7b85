"""The policy that judges a pull."""

from collections.abc import Iterable, Sequence
from typing import Literal, Self

from pydantic import Field, model_validator

from stackqual.domain.builds import Build
from stackqual.domain.corpora import Corpus
from stackqual.domain.fields import Branches, Globs, Table, Words
from stackqual.domain.gate import Gate
from stackqual.domain.globs import path_matcher
from stackqual.domain.stack import Change, every_file

POLICY_FILE = "stackqual.toml"
DEFAULT_BUILD = "default"
Requalify = Literal["auto", "overlap", "always", "never"]


def touches(changes: Iterable[Change], patterns: tuple[str, ...] | None) -> list[str]:
    matches = path_matcher(patterns or ("**",))
    return [change.path for change in every_file(changes) if matches(change.path)]


class Requirement(Table):
    """Evidence that some pulls must have."""

    paths: Globs | None = None
    """It holds for pulls that touch these files. By default, for all."""
    kinds: Words = ()
    """A gate of each of these kinds must pass."""
    gates: Words = ()
    """Each of these gates must pass."""

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if not self.kinds and not self.gates:
            raise ValueError('needs kinds or gates, as in kinds = ["numerical"]')
        return self

    def names(self, name: str, gate: Gate) -> bool:
        return name in self.gates or gate.kind in self.kinds


class ProbeSettings(Table):
    """The search for prerequisites that a pull does not declare."""

    builds: int = Field(default=16, ge=0, le=200, strict=True)
    """How many builds the probe may spend on one qualification. With 0 there is no probe."""


class Policy(Table):
    """The builds, corpora and gates that judge a pull."""

    targets: Branches | None = None
    """The branches in scope. Pulls into others are out of scope. By default, all."""
    paths: Globs | None = None
    """The files in scope. A pull that touches none is out of scope. By default, all."""
    requalify: Requalify = "auto"
    """Which moves of the target call for a new run: those that could change the evidence, those
    that overlap the pull's files, all or none."""
    approvals: int = Field(default=0, ge=0, le=100, strict=True)
    """How many reviewers must approve of the own change before the pull is ready."""
    skip_checkout: Globs | None = None
    """Submodules and Git LFS files that no gate needs, and that are not fetched."""
    builds: dict[str, Build] = Field(default_factory=dict)
    """Builds by name. Gates use `default` unless their `build` names another."""
    corpora: dict[str, Corpus] = Field(default_factory=dict)
    """Corpora by name."""
    gates: dict[str, Gate] = Field(default_factory=dict)
    """Gates by name."""
    require: tuple[Requirement, ...] = ()
    """Evidence that pulls need, by the paths that they touch."""
    probe: ProbeSettings = ProbeSettings()
    """The search for prerequisites that a pull does not declare."""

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
