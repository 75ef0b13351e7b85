"""The policy that judges a pull, and the keys that every gate kind has."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, StrictBool, StrictInt, model_validator

from stackqual.core.builds import Build
from stackqual.core.commands import Command, placeholders
from stackqual.core.corpora import Corpus
from stackqual.core.patterns import path_matcher
from stackqual.core.policy_fields import Branches, Globs, Limits, Table, Words
from stackqual.core.stack import Change, every_file

POLICY_FILE = "stackqual.toml"
DEFAULT_BUILD = "default"
Requalify = Literal["auto", "overlap", "always", "never"]
Stage = Literal["focused", "full"]


class Gate(Limits):
    """A gate's settings, as the policy gives them. ``AssessableGate`` adds how it judges."""

    unkeyed: ClassVar[frozenset[str]] = frozenset(
        {"build", "stage", "start", "paths", "required", "jobs"}
    )
    """The settings that cannot change what a run shows. Every other setting is part of the key
    under which results are stored, so a new setting is safe by default. See ``digest``."""

    needs_tree: ClassVar[bool] = True
    """If false, the gate reads from git, and nothing is checked out or built for it."""
    attested: ClassVar[bool] = False
    """If true, a lab reports the gate's result, and no worker runs anything for it."""
    waives_items: ClassVar[bool] = False
    """If true, ``assess`` honours a waiver that names items. Any gate can be waived as a whole."""

    kind: str
    """What the gate checks. The kind decides which other keys the gate takes."""
    build: str | None = None
    """The name of the build that the gate runs on. By default `default`, if the policy has a build
    of that name."""
    stage: Stage = "full"
    """`focused` gates run whenever the candidate builds. `full` gates start only if the audit is
    clean and no required focused gate failed. A gate that is started by name runs even if a focused
    gate failed."""
    start: Literal["auto", "ready", "manual"] = "auto"
    """When the gate starts. `auto`: as soon as it can. `ready`: not while the pull is a draft or
    has an open P0 or P1 finding, unless the gate has already started or has its results. `manual`:
    only on request."""
    paths: Globs | None = None
    """The gate applies only to pulls that touch these files. By default, it applies to all pulls.
    """
    required: StrictBool = True
    """If false, the gate's reasons become notes and do not decide the verdict."""
    jobs: Annotated[StrictInt, Field(ge=1, le=1024)] | None = None
    """How many of the gate's commands run at once, counting both sides. By default, as many as the
    machine has slots."""

    @property
    def measures_time(self) -> bool:
        """Whether the gate times its commands, so that no other job may run beside it."""
        return False

    @property
    def commands(self) -> dict[str, Command]:
        """Every command that the gate may run, by its policy key."""
        return {}

    @property
    def corpus_name(self) -> str | None:
        return None

    @property
    def overlay(self) -> tuple[str, ...] | None:
        """The paths that define a third tree, if the gate needs one.

        That tree is the baseline with the candidate's files at these paths.
        """
        return None

    @property
    def axes(self) -> dict[str, tuple[str, ...]]:
        """The axes of the gate's matrix, with their values. Empty if it has no matrix."""
        return {}

    def narrowed_to(self, cell: dict[str, str]) -> "Gate":
        """This gate as `repro` runs it: in one cell, and without rules about other items."""
        return self

    def output_for(self, item: str) -> str:
        """The file name of ``{output}``, for an item with this file name."""
        return item

    def uses(self, placeholder: str) -> bool:
        return any(placeholder in placeholders(command) for command in self.commands.values())

    @property
    def needs_base(self) -> bool:
        return self.uses("base")

    def settings(self) -> dict[str, Any]:
        """The keys that the policy sets, from which a worker constructs the gate again."""
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True)

    def keyed(self, leave_out: Iterable[str] = ()) -> dict[str, Any]:
        """The settings that can change what a run shows."""
        return self.model_dump(mode="json", exclude={*self.unkeyed, *leave_out})

    def touched(self, changes: Iterable[Change]) -> list[Change]:
        """The files of the own change that this gate applies to."""
        matches = path_matcher(self.paths or ("**",))
        if not self.uses("changed"):
            return [change for change in every_file(changes) if matches(change.path)]
        # ``{changed}`` lists only the pull's own files, not those inside a submodule.
        remaining = (c for c in changes if c.status != "deleted" and not c.inside)
        return [change for change in remaining if matches(change.path)]


class Requirement(Table):
    """Gates that a pull must pass when it touches certain paths."""

    paths: Globs | None = None
    """The requirement applies to pulls that touch these files. By default, it applies to all pulls.
    """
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
        """Whether the requirement names this gate, or its kind."""
        return name in self.gates or gate.kind in self.kinds


class ProbeSettings(Table):
    """The search for prerequisites that a pull does not declare."""

    builds: int = Field(default=16, ge=0, le=200, strict=True)
    """How many builds the probe may use for each broken build. 0 turns the probe off."""


class Policy(Table):
    """The builds, corpora and gates that judge a pull."""

    targets: Branches | None = None
    """The target branches that the policy covers. A pull into any other branch is
    `out_of_scope`. By default, all branches."""
    paths: Globs | None = None
    """The files that the policy covers. A pull that touches none of them is
    `out_of_scope`. By default, all files."""
    requalify: Requalify = "auto"
    """Which new commits on the target make a pull need a new qualification. `auto`: commits that
    could change a gate's result. `overlap`: commits that touch the stack's files or a gate's
    inputs. `always`: all commits. `never`: none; a pull is requalified only on request."""
    approvals: int = Field(default=0, ge=0, le=100, strict=True)
    """How many reviewers must approve the pull's own change before the pull is `ready`."""
    skip_checkout: Globs | None = None
    """Patterns of the submodules and Git LFS files that no gate needs. They are not fetched."""
    builds: dict[str, Build] = Field(default_factory=dict)
    """Builds by name. Gates use `default` unless their `build` names another."""
    corpora: dict[str, Corpus] = Field(default_factory=dict)
    """Corpora by name."""
    gates: dict[str, Gate] = Field(default_factory=dict)
    """Gates by name."""
    require: tuple[Requirement, ...] = ()
    """Gates that a pull must pass when it touches certain paths. An unmet requirement is
    `evidence_missing`."""
    probe: ProbeSettings = ProbeSettings()
    """The search for prerequisites that a pull does not declare."""

    def gates_for(self, changes: Sequence[Change]) -> dict[str, Gate]:
        """The gates that apply to a pull with these changes."""
        return {name: gate for name, gate in self.gates.items() if gate.touched(changes)}

    def build_of(self, gate: Gate) -> str | None:
        """The name of the gate's build, or None if it runs on the bare tree."""
        if gate.attested or not gate.needs_tree:
            return None
        return gate.build or (DEFAULT_BUILD if DEFAULT_BUILD in self.builds else None)

    def main_build(self, gates: Iterable[Gate]) -> str | None:
        """The build that decides whether a pull "builds", among the builds that these gates use."""
        names = [name for gate in gates if (name := self.build_of(gate))]
        return DEFAULT_BUILD if DEFAULT_BUILD in names else next(iter(names), None)


def touches(changes: Iterable[Change], patterns: tuple[str, ...] | None) -> list[str]:
    """The changed paths that match the patterns, or all of them if there are no patterns."""
    matches = path_matcher(patterns or ("**",))
    return [change.path for change in every_file(changes) if matches(change.path)]
