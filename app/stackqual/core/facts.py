"""The facts of one qualification, which are the only input of the walk."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from pydantic import Field

from stackqual.core.corpora import Item, Sides
from stackqual.core.observations import Attempts
from stackqual.core.policy import Policy, Requalify
from stackqual.core.reasons import Code, Reason
from stackqual.core.records import Record
from stackqual.core.reviews import Attestation, OwnPolicyPermission, Waiver
from stackqual.core.stack import Stack
from stackqual.core.text import listed


@dataclass(frozen=True)
class BlockingFinding:
    """A P0 or P1 finding that no reviewer has closed."""

    number: int
    """0 for a comment that becomes a finding only if its author turns out to have write access."""
    severity: str
    title: str
    file: str | None = None
    repaired: bool = False
    """Whether the author has marked it as repaired, so that a reviewer acts next."""
    pull: str | None = None
    """In a merge group, the pull that the finding is on."""


@dataclass(frozen=True)
class Reviewed:
    """The findings, waivers, attestations and snapshot marks that affect the verdict."""

    blocking: tuple[BlockingFinding, ...] = ()
    waivers: tuple[Waiver, ...] = ()
    """The waivers that apply to this own change."""
    attestations: Mapping[str, tuple[Attestation, ...]] = field(default_factory=dict)
    """The attestations of exactly this candidate commit, by gate and oldest first."""
    snapshots: tuple[str, ...] = ()
    """Which of this pull and its unmerged prerequisites are marked as snapshots."""

    def reasons(self, stack: Stack) -> list[Reason]:
        return [*self.findings_open(), *self._snapshot_reasons(stack)]

    def findings_open(self) -> Iterator[Reason]:
        for finding in self.blocking:
            if not finding.number:
                message = f"There may be a {finding.severity} finding: {finding.title}"
                step = "Wait: stackqual keeps asking GitHub."
                yield Reason(code=Code.FINDING_OPEN, message=message, next_step=step)
                continue
            where = f" of {finding.pull}" if finding.pull else ""
            state = "is marked as repaired" if finding.repaired else "is open"
            message = f"{finding.severity} finding {finding.number}{where} {state}: {finding.title}"
            yield Reason(
                code=Code.FINDING_OPEN,
                message=message,
                next_step="A reviewer must check the repair, and then resolve the finding."
                if finding.repaired
                else "The author must fix the problem, and then mark the finding as repaired.",
                pulls=(finding.pull,) if finding.pull else (),
                files=(finding.file,) if finding.file else (),
                finding=finding.number,
                repaired=finding.repaired,
            )

    def _snapshot_reasons(self, stack: Stack) -> Iterator[Reason]:
        if stack.pull.lower() in map(str.lower, self.snapshots):
            message = "This pull is a snapshot: it is kept as a reference, and is not to be merged."
            step = "Land its parts as separate pulls, or have a maintainer remove the mark."
        elif self.snapshots:
            message = (
                f"This pull depends on a snapshot that cannot merge: {listed(self.snapshots)}."
            )
            step = "Rebase it onto pulls that will land, or have a maintainer remove the mark."
        else:
            return
        yield Reason(
            code=Code.REFERENCE_ONLY, message=message, next_step=step, pulls=self.snapshots
        )


class PolicyFile(Record):
    name: str
    """Where the policy came from, for use in messages."""
    text: str = ""
    error: str | None = None
    """Why the policy cannot be used."""


class OwnPolicy(Record):
    """A pull's permission to use its own policy, and the target's settings that still apply."""

    leave: OwnPolicyPermission
    """The permission. The field keeps the name under which it is stored."""
    approvals: int
    requalify: Requalify
    operators: bool
    """Whether the operator's policy file still judges the pull. If so, only the reference and the
    corpus are the pull's own."""


class Inputs(Record):
    """The facts that are frozen when the qualification opens."""

    stack: Stack
    base_tree: str
    """The target's tree as it is checked out, with its submodules and Git LFS content."""
    policy: PolicyFile
    own_policy: OwnPolicy | None = None
    sources: dict[str, dict[str, str]] = Field(default_factory=dict)
    """For each build that has ``inputs``, a map from each tree to that tree cut down to them."""
    corpora: dict[str, Sides] = Field(default_factory=dict, exclude_if=lambda sides: not sides)
    """For each corpus in the repository, each side's tree cut down to it."""
    folders: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """Each corpus's distinct folders, side by side. Only 0.1.0 stored this, in place of
    ``corpora``."""
    elsewhere: dict[str, str] = Field(default_factory=dict)
    """For each other repository that has a prerequisite, the tree of its candidate."""
    grafted: dict[str, str] = Field(default_factory=dict)
    """The baseline's tree and the candidate's as they are checked out, with the trees of
    ``elsewhere`` added."""
    layer_trees: tuple[str | None, ...] = Field((), exclude_if=lambda trees: not trees)
    """The checked-out tree below the first layer, and then the tree after each layer, for builds
    that reuse the work of lower layers. None stands for a tree that cannot be checked out."""
    overlays: dict[str, str] = Field(default_factory=dict)
    """For each gate that has an ``overlay``, the overlaid tree."""
    version: str | None = Field(None, exclude_if=lambda version: version is None)
    """The target's nearest tag, which ``git describe`` finds in the tree of every side."""

    def checked_out(self, tree: str) -> str:
        return self.grafted.get(tree, tree)

    @property
    def reference_tree(self) -> str:
        """The tree that ``{base}``, references and manifests come from."""
        own = self.stack.candidate if self.own_policy else None
        return self.checked_out(own.tree) if own else self.base_tree

    @property
    def trees(self) -> list[str]:
        sides = (self.stack.baseline, self.stack.candidate)
        return [self.base_tree, *(self.checked_out(side.tree) for side in sides if side)]


class Rerun(Record):
    """A request for a new qualification, on the target and policy as they are now."""

    gates: tuple[str, ...] = ()
    """The gates that get one more attempt, even if they are manual or a focused gate failed."""
    everything: bool = False
    """Whether every gate that starts by itself, and every failed build, gets one more attempt."""
    full: bool = False
    """Whether to start the gates that wait for a request, or for the pull to leave draft."""
    probe: bool = False
    """Whether to probe fully. If the pull does not build, the probe searches all open pulls. If it
    builds, the probe looks for prerequisites that it does not need."""

    def joined(self, other: "Rerun | None") -> "Rerun":
        """One request that asks for everything that either of the two asks for."""
        if other is None:
            return self
        gates = tuple(dict.fromkeys((*other.gates, *self.gates)))
        return Rerun(
            gates=gates,
            everything=self.everything or other.everything,
            full=self.full or other.full,
            probe=self.probe or other.probe,
        )


class FingerprintRetry(Record):
    """Asks ``worker`` to fingerprint a toolchain again, as no worker matches the old result."""

    toolchain: str
    worker: str
    token: str


class Requests(Record):
    """The runs that were requested for a qualification, beyond those that start by themselves."""

    survey: str
    """The token of the environment fingerprint jobs. Changing it makes workers fingerprint their
    environment and list their corpora again."""
    resurveys: tuple[FingerprintRetry, ...] = ()
    """The toolchains to fingerprint again, each on a particular worker."""
    reruns: dict[str, str] = Field(default_factory=dict)
    """A token for each gate that must be run once more."""
    rebuild: str | None = None
    """A token that makes each failed build run once more."""
    started: frozenset[str] = frozenset()
    """Gates that were started by hand."""
    named: frozenset[str] = Field(frozenset(), exclude_if=lambda names: not names)
    """Gates that someone asked for by name. They run even if a focused gate has failed."""
    only: frozenset[str] = Field(frozenset(), exclude_if=lambda names: not names)
    """If not empty, no other gate runs. ``stackqual diff`` sets it."""
    begun: frozenset[str] = frozenset()
    """Gates with ``start = "ready"`` that have started, and that a finding therefore no longer
    blocks."""
    probe: bool = False


class Fault(Record):
    """Why a job was abandoned. A fault applies to one qualification only."""

    code: Code = Code.INFRASTRUCTURE
    message: str


class Evidence(Protocol):
    """A snapshot of the stored observations, whichever qualification asked for them."""

    def observations(self, recipe: str) -> Mapping[str, Attempts]:
        """The attempts that were made under this recipe, by task key."""

    def items(self, listing: str) -> Sequence[Item]:
        """The items of a corpus, given the blob that lists them."""

    def text(self, blob: str) -> bytes | None:
        """A stored output to quote in a message, or None if it is missing, large or binary.

        The answer must not affect a verdict.
        """


@dataclass(frozen=True)
class Facts:
    inputs: Inputs
    policy: Policy | None
    """None if the policy cannot be used. ``inputs.policy`` then says why."""
    requests: Requests
    evidence: Evidence
    faults: Mapping[str, Fault] = field(default_factory=dict)
    """The jobs that were abandoned, by digest."""
    reviewed: Reviewed = field(default_factory=Reviewed)
    describes_changes: bool = True
    """If false, changed outputs are compared only as far as the verdict needs."""
