"""The judgement that the walk produces, with its reports on builds, gates and items."""

from enum import StrEnum
from typing import Literal

from pydantic import Field, JsonValue

from stackqual.core.changes import ChangedItem, ChangeSummary
from stackqual.core.observations import Observation, Status, Transition
from stackqual.core.reasons import Reason
from stackqual.core.records import Record
from stackqual.core.reviews import Waiver


class Verdict(StrEnum):
    """The result of a qualification, from best to worst."""

    PASS = "pass"
    INCONCLUSIVE = "inconclusive"
    FAIL = "fail"


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    FINISHED = "finished"
    OUT_OF_SCOPE = "out_of_scope"

    @property
    def settled(self) -> bool:
        return self in (State.FINISHED, State.OUT_OF_SCOPE)


class Outcome(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"
    NOT_RUN = "not_run"
    NOT_APPLICABLE = "not_applicable"
    WAIVED = "waived"
    QUEUED = "queued"
    RUNNING = "running"

    @property
    def pending(self) -> bool:
        return self in (Outcome.QUEUED, Outcome.RUNNING)


class ItemCounts(Record):
    """How many items had each transition.

    Each path counts once per matrix cell, even a duplicate.
    """

    total: int = 0
    same: int = 0
    changed: int = 0
    fixed: int = 0
    regressed: int = 0
    worsened: int = 0
    still_failing: int = 0
    flaky: int = 0
    unknown: int = 0
    noisy: int = 0


class CellReport(Record):
    cell: dict[str, str]
    counts: ItemCounts


class FailureGroup(Record):
    """Failures with one signature."""

    transition: Transition
    signature: str
    count: int
    paths: tuple[str, ...]
    """The paths of a few of the items."""


class RunCost(Record):
    seconds: float
    peak_memory: int
    """The peak memory, in bytes."""


class ItemCost(Record):
    path: str
    cell: dict[str, str]
    baseline: RunCost | None
    candidate: RunCost


class GateReport(Record):
    name: str
    kind: str
    outcome: Outcome
    required: bool
    attested: bool = False
    """Whether a lab reports the result, so that stackqual measures nothing itself."""
    summary: str
    """What the gate found, or what blocks it."""
    counts: ItemCounts = ItemCounts()
    waived: int = 0
    """How many of the counted items a waiver excuses."""
    cells: tuple[CellReport, ...] = ()
    """The counts of each matrix cell, if the gate has a matrix."""
    groups: tuple[FailureGroup, ...] = ()
    """The most serious and largest groups of failures, at most 50."""
    changed_items: tuple[ChangedItem, ...] = ()
    """The first 20 of the items that ``counts`` has as ``changed``."""
    changes: ChangeSummary | None = None
    """What changed in the gate's outputs. Null if nothing did, or if the gate has no corpus."""
    costliest: tuple[ItemCost, ...] = ()
    """The items that took the most time, and the most memory."""
    log: str | None = None
    """The blob of the candidate's log, for a gate with no items."""
    runs: int = 0
    """How many runs the gate has asked for so far, reused ones included."""
    detail: dict[str, JsonValue] = Field(default_factory=dict)
    """What only this kind of gate reports."""


class BuildReport(Record):
    name: str
    side: Literal["base", "baseline", "candidate"]
    status: Status | None
    """Null until the build has finished."""
    message: str = ""
    log: str | None = None
    artifacts: str | None = None
    """The digest of the build's artifacts, if the policy names any."""


class Tool(Record):
    name: str
    version: str | None = None
    """The output of `--version`. Only well-known tools are asked for it."""
    sha256: str


class EnvironmentReport(Record):
    """An environment in which commands run."""

    id: str
    """The id that each result has as its `environment`."""
    hosts: tuple[str, ...] = ()
    """The hosts that produced results, or until then the host that was fingerprinted. Hosts do not
    affect whether a result is reused."""
    sandboxed: bool = False
    unsandboxed_because: str | None = None
    fingerprint: tuple[str, ...] = ()
    """The lines that the fingerprint commands of the worker and the policy printed."""
    tools: tuple[Tool, ...] = ()
    """The programs that the commands name."""
    system: str = ""
    """The versions of the operating system and of stackqual."""


WHOLE_RUN = "(the whole run)"
"""The path of an item that stands for a gate's command, not for one of its tests."""


class ItemReport(Record):
    """An item that is not ``same``, with every attempt on each side."""

    path: str
    cell: dict[str, str] = Field(default_factory=dict)
    transition: Transition
    message: str
    signature: str | None = None
    """What a failure's message has in common with others of the same cause."""
    expected: str | None = None
    """The policy's reason or the pull's claim, if either expects exactly this failure."""
    form: Literal["old", "new"] | None = None
    """If the pull edits the item or its neighbours: whether these runs used the baseline's version
    (`old`) or the candidate's (`new`)."""
    waived: bool = False
    """Whether the item would count against the gate if a waiver did not name it."""
    baseline: tuple[Observation, ...] = ()
    candidate: tuple[Observation, ...] = ()


class ProbeReport(Record):
    """One set of pulls that the probe tried the change on."""

    added: tuple[str, ...]
    without: tuple[str, ...]
    works: bool
    message: str
    log: str | None = None


class Judgement(Record):
    """Everything that the walk concludes about one qualification."""

    state: State
    verdict: Verdict | None = None
    """The verdict of this layer alone. Null until the qualification has finished."""
    reasons: tuple[Reason, ...] = ()
    notes: tuple[Reason, ...] = ()
    builds: tuple[BuildReport, ...] = ()
    gates: tuple[GateReport, ...] = ()
    probe: tuple[ProbeReport, ...] = ()
    waivers: tuple[Waiver, ...] = ()
    sandboxed: bool | None = None
    """Whether every environment is sandboxed. Null until one has been fingerprinted."""
    environments: tuple[EnvironmentReport, ...] = ()
    items: dict[str, list[ItemReport]] = Field(default_factory=dict, exclude=True)
    """Each gate's items that are not ``same``. They are stored and served separately."""
