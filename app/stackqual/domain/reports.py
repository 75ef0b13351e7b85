"""What ``judge`` says of a qualification, its builds, its gates and their items."""

from enum import StrEnum
from typing import Literal

from pydantic import Field, JsonValue

from stackqual.domain.decisions import Waiver
from stackqual.domain.observations import Observation, Status
from stackqual.domain.reasons import Reason
from stackqual.domain.records import Record
from stackqual.domain.transitions import Transition


class Verdict(StrEnum):
    """In rising order of rank."""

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


class Counts(Record):
    """By path and matrix cell, duplicates included."""

    total: int = 0
    same: int = 0
    changed: int = 0
    fixed: int = 0
    regressed: int = 0
    worsened: int = 0
    still_failing: int = 0
    flaky: int = 0
    unknown: int = 0


class CellReport(Record):
    cell: dict[str, str]
    counts: Counts


class Group(Record):
    """Failures with one signature."""

    transition: Transition
    signature: str
    count: int
    paths: tuple[str, ...]
    """A few of them."""


class Cost(Record):
    seconds: float
    peak_memory: int
    """In bytes."""


class ItemCost(Record):
    path: str
    cell: dict[str, str]
    baseline: Cost | None
    candidate: Cost


class GateReport(Record):
    name: str
    kind: str
    outcome: Outcome
    required: bool
    attested: bool = False
    """A lab reports its result. stackqual measures nothing."""
    summary: str
    """What the gate found, or what holds it."""
    counts: Counts = Counts()
    waived: int = 0
    """How many of the counted items a waiver excuses."""
    cells: tuple[CellReport, ...] = ()
    """The counts of each matrix cell, if the gate has a matrix."""
    groups: tuple[Group, ...] = ()
    """The gravest and largest, at most 50."""
    costliest: tuple[ItemCost, ...] = ()
    """The items that took the most time, and the most memory."""
    log: str | None = None
    """The blob that holds the candidate's log, for a gate with no items."""
    runs: int = 0
    """How many runs the gate has asked for so far, reused ones included."""
    detail: dict[str, JsonValue] = Field(default_factory=dict)
    """What only this kind of gate reports."""


class BuildReport(Record):
    name: str
    side: Literal["base", "baseline", "candidate"]
    status: Status | None
    """Null until it has been made."""
    message: str = ""
    log: str | None = None
    artifacts: str | None = None
    """The digest of its artifacts, if it names any."""


class Tool(Record):
    name: str
    version: str | None = None
    """From its ``--version``, which only well-known tools are asked for."""
    sha256: str


class EnvironmentReport(Record):
    """Where commands run. Hosts are shown, and key no evidence."""

    id: str
    """As in each result's ``environment``."""
    hosts: tuple[str, ...] = ()
    """Where its results came from, or the one that was surveyed until there are any."""
    sandboxed: bool = False
    unsandboxed_because: str | None = None
    fingerprint: tuple[str, ...] = ()
    """The lines that the worker's fingerprint command and the policy's printed."""
    tools: tuple[Tool, ...] = ()
    """The programs that the commands name."""
    system: str = ""
    """The operating system's version, and stackqual's."""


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
    """The policy's reason or the pull's claim, if it expects just this failure."""
    form: Literal["old", "new"] | None = None
    """Which form of an item these runs are of, if the pull edits it or its neighbours."""
    waived: bool = False
    """It would count against the gate, but for a waiver that names it."""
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
    state: State
    verdict: Verdict | None = None
    """This layer alone. Null unless finished."""
    reasons: tuple[Reason, ...] = ()
    notes: tuple[Reason, ...] = ()
    builds: tuple[BuildReport, ...] = ()
    gates: tuple[GateReport, ...] = ()
    probe: tuple[ProbeReport, ...] = ()
    waivers: tuple[Waiver, ...] = ()
    sandboxed: bool | None = None
    """Whether every environment is. Null until one has been surveyed."""
    environments: tuple[EnvironmentReport, ...] = ()
    items: dict[str, list[ItemReport]] = Field(default_factory=dict, exclude=True)
    """Each gate's exceptional items, which are stored and served apart."""
