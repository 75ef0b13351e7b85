"""All that ``plan`` and ``judge`` may know about one qualification."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from pydantic import Field

from stackqual.domain.corpora import Item, Sides
from stackqual.domain.decisions import Leave
from stackqual.domain.observations import Attempts
from stackqual.domain.policy import Policy, Requalify
from stackqual.domain.reasons import Code
from stackqual.domain.records import Record
from stackqual.domain.reviewed import Reviewed
from stackqual.domain.stack import Stack


class PolicyFile(Record):
    name: str
    """Where it came from, for messages."""
    text: str = ""
    error: str | None = None
    """Why it cannot be used."""


class OwnPolicy(Record):
    """Leave, and the target's settings that leave does not loosen."""

    leave: Leave
    approvals: int
    requalify: Requalify
    operators: bool
    """The operator's file still judges it. Only the reference and the corpus are its own."""


class Inputs(Record):
    """Frozen when the qualification opens."""

    stack: Stack
    base_tree: str
    """The target's tree as it is checked out, with its submodules and Git LFS content."""
    policy: PolicyFile
    own_policy: OwnPolicy | None = None
    sources: dict[str, dict[str, str]] = Field(default_factory=dict)
    """For each build with ``inputs``, each tree cut down to them."""
    corpora: dict[str, Sides] = Field(default_factory=dict, exclude_if=lambda sides: not sides)
    """For each corpus in the repository, each side's tree cut down to it."""
    folders: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """What 0.1.0 stored in place of ``corpora``: each corpus's distinct folders, side by side."""
    elsewhere: dict[str, str] = Field(default_factory=dict)
    """For each other repository that holds a prerequisite, the tree of its candidate."""
    grafted: dict[str, str] = Field(default_factory=dict)
    """The baseline's tree and the candidate's, as they are checked out and with those added."""
    layer_trees: tuple[str | None, ...] = Field((), exclude_if=lambda trees: not trees)
    """For builds that use the work of those below: the tree under the first layer, and that after
    each one, as they are checked out. None stands for one that cannot be."""
    overlays: dict[str, str] = Field(default_factory=dict)
    """For each gate with an ``overlay``, that tree."""
    version: str | None = Field(None, exclude_if=lambda version: version is None)
    """The target's nearest tag, which ``git describe`` finds in the tree of every side."""

    def checked_out(self, tree: str) -> str:
        return self.grafted.get(tree, tree)

    @property
    def reference_tree(self) -> str:
        """Where ``{base}``, references and manifests come from."""
        own = self.stack.candidate if self.own_policy else None
        return self.checked_out(own.tree) if own else self.base_tree

    @property
    def trees(self) -> list[str]:
        sides = (self.stack.baseline, self.stack.candidate)
        return [self.base_tree, *(self.checked_out(side.tree) for side in sides if side)]


class Rerun(Record):
    """A request for a new qualification, on the target and policy as they are now."""

    gates: tuple[str, ...] = ()
    """These start even if they are manual, and get one more attempt."""
    everything: bool = False
    """Every gate that starts by itself gets one more attempt, and so does a failed build."""
    full: bool = False
    """The gates that wait for a person, or for the pull to be no draft, start."""
    probe: bool = False
    """Search all open pulls if it does not build, and else find what it builds without."""

    def joined(self, other: "Rerun | None") -> "Rerun":
        if other is None:
            return self
        gates = tuple(dict.fromkeys((*other.gates, *self.gates)))
        return Rerun(
            gates=gates,
            everything=self.everything or other.everything,
            full=self.full or other.full,
            probe=self.probe or other.probe,
        )


class Resurvey(Record):
    """No worker is left with the environment that a toolchain had, so this one's takes over."""

    toolchain: str
    worker: str
    token: str


class Requests(Record):
    """What people have asked of a qualification since it opened."""

    survey: str
    """A new token makes the workers' environment and corpora be looked at again."""
    resurveys: tuple[Resurvey, ...] = ()
    reruns: dict[str, str] = Field(default_factory=dict)
    """A token for each gate that must be run once more."""
    rebuild: str | None = None
    """A token that has builds which failed be made once more."""
    started: frozenset[str] = frozenset()
    """Gates that were started by hand."""
    begun: frozenset[str] = frozenset()
    """Gates with ``start = "ready"`` that got under way, and that no finding holds any more."""
    probe: bool = False


class Fault(Record):
    """Why a job was given up. It holds for this qualification alone."""

    code: Code = Code.INFRASTRUCTURE
    message: str


class Evidence(Protocol):
    """A snapshot of what has been observed, by anyone."""

    def observations(self, recipe: str) -> Mapping[str, Attempts]: ...

    def items(self, listing: str) -> Sequence[Item]: ...


@dataclass(frozen=True)
class Facts:
    inputs: Inputs
    policy: Policy | None
    requests: Requests
    evidence: Evidence
    faults: Mapping[str, Fault] = field(default_factory=dict)
    """By job digest."""
    reviewed: Reviewed = field(default_factory=Reviewed)
