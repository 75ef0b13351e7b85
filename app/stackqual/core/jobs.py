"""Jobs, and the ledger through which the walk asks for them.

A recipe says what to do, a task says which item to do it for, and a goal says how often. A job
combines the three. It is immutable and named by its digest, so all qualifications that need the
same work share one job.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from itertools import count
from math import ceil
from typing import Annotated, Any, Literal

from pydantic import Field

from stackqual.core.builds import Artifacts, Checkout, Environment, Toolchain
from stackqual.core.corpora import Corpus, Item, Sides
from stackqual.core.facts import Facts, Fault
from stackqual.core.observations import Attempts, Observation
from stackqual.core.old_tests import RestoreRecipe
from stackqual.core.records import Record, digest
from stackqual.core.stack import Layer, Stack

_SHARD_SIZE = 1000
_MAX_SHARDS = 8
RunRole = Literal["run", "reference", "remake", "compare"]
"""What a gate's job does: run the gate, run its reference, make an output again that is not stored,
or compare the stored outputs of the two sides."""


class _KeyedOnAll(Record):
    """A recipe whose key covers all of its fields."""

    @cached_property
    def key(self) -> str:
        return digest(self)


class FingerprintRecipe(_KeyedOnAll):
    """Fingerprint a worker's environment. The token keeps an old answer from being reused."""

    action: Literal["survey"] = "survey"  # The stored name, which is part of every key.
    token: str
    toolchains: tuple[Toolchain, ...]
    repo: str = ""
    outsiders: bool = False
    """Whether the job needs a worker with a sandbox. If so, it shares no answer with a job that
    does not."""


class ListRecipe(_KeyedOnAll):
    """List a corpus, either from its folder in each side's tree or from a worker's disk."""

    action: Literal["list"] = "list"
    repo: str
    corpus: Corpus
    sides: Sides | None = Field(None, exclude_if=lambda sides: sides is None)
    folders: tuple[str, ...] = ()
    """Only a qualification that 0.1.0 stored has this, in place of ``sides``."""
    target: str | None = None
    """The target's tree, for a corpus with a manifest."""
    token: str | None = None
    worker: tuple[str, ...] = ()


class BuildRecipe(Record):
    """Build one tree."""

    action: Literal["build"] = "build"
    checkout: Checkout

    @property
    def key(self) -> str:
        return self.checkout.build_key


class GateRecipe(Record):
    """Run a gate on one side, in one matrix cell."""

    action: Literal["gate"] = "gate"
    settings: dict[str, Any]
    keyed: dict[str, Any]
    """The settings that can change what these runs show."""
    role: RunRole = "run"
    repo: str
    tree: Checkout | Artifacts
    base: Checkout | None
    environment: Environment
    cell: dict[str, str] = Field(default_factory=dict)
    changed: tuple[str, ...] = ()
    rival: Checkout | None = None
    """The other side, for runs that alternate between the two sides."""
    given: dict[str, Any] = Field(default_factory=dict)
    """Any other values that the gate kind passes to its runs."""

    @cached_property
    def key(self) -> str:
        trees = [side and side.key for side in (self.tree, self.base, self.rival)]
        arguments = self.cell, self.changed, self.given
        return digest(self.role, self.keyed, self.repo, trees, self.environment, arguments)


class FindCandidatesRecipe(_KeyedOnAll):
    """Find the open pulls for the probe to try: the likely ones, or all if ``everyone`` is set."""

    action: Literal["scout"] = "scout"  # The stored name, which is part of every key.
    token: str
    stack: Stack
    log: str | None
    tried: tuple[str, ...]
    everyone: bool


class ComposeRecipe(_KeyedOnAll):
    """Compose the own change on different layers from those that the pull declares."""

    action: Literal["compose"] = "compose"
    repo: str
    base: str
    below: tuple[Layer, ...]
    added: tuple[Layer, ...]
    own: Layer
    elsewhere: dict[str, str]
    inputs: tuple[str, ...] | None
    skip_checkout: tuple[str, ...] = Field((), exclude_if=lambda skip: not skip)


Recipe = Annotated[
    FingerprintRecipe
    | ListRecipe
    | BuildRecipe
    | GateRecipe
    | FindCandidatesRecipe
    | ComposeRecipe
    | RestoreRecipe,
    Field(discriminator="action"),
]


@dataclass(frozen=True, slots=True)
class Task:
    """One thing to observe under a recipe."""

    key: str
    item: Item | None = None
    blobs: Mapping[str, str] = field(default_factory=dict)
    """Files from an earlier step that the run needs. The key covers them."""


WHOLE = Task("00")
"""The only task of a recipe that has no items."""


class Goal(Record):
    """How often a task must be run."""

    attempts: int = 1
    rerun: str | None = None
    """If set, one of the attempts must have been made for this token."""

    def next_attempt(self, known: Attempts) -> int | None:
        """The lowest attempt number that is missing, or None if the goal is met with no gap."""
        enough = len(known) >= self.attempts and max(known) == len(known)
        if enough and (self.rerun is None or any(o.rerun == self.rerun for o in known.values())):
            return None
        return next(number for number in count(1) if number not in known)


CONFIRMED = Goal(attempts=2)
"""The goal for a result that must be seen twice before it counts."""


def goal_for_excuse(candidate: Recipe) -> Goal:
    """The goal for a baseline whose failure would excuse this candidate's failure.

    One attempt is made for this candidate alone. The stored attempts may date from a time when the
    machine was faulty, and they would otherwise excuse every later break.
    """
    return Goal(attempts=2, rerun=candidate.key[:16])


class JobSpec(Record):
    """One shard of a recipe's tasks, as a worker receives it.

    It lists finished tasks too, so that its digest stays the same while results arrive.
    """

    recipe: Recipe
    tasks: tuple[Task, ...]
    shard: int
    goal: Goal
    worker: tuple[str, ...]

    @cached_property
    def digest(self) -> str:
        return digest(self.recipe.key, [task.key for task in self.tasks], self.goal, self.worker)

    @property
    def environment(self) -> Environment | None:
        """The environment that a worker must verify before it runs any task."""
        if isinstance(self.recipe, BuildRecipe):
            return self.recipe.checkout.environment
        return self.recipe.environment if isinstance(self.recipe, GateRecipe) else None

    @property
    def lane(self) -> str:
        """Names the recipe and shard.

        Jobs in one lane may share tasks, so they run one after another, and a later job skips the
        tasks that an earlier one finished.
        """
        return f"{self.recipe.key}/{self.shard}"


class WorkerRole(StrEnum):
    """Which jobs a job loop takes."""

    EMBEDDED = "embedded"
    """All jobs, because there is no other worker."""
    SERVICE = "service"
    """The jobs that need the mirror or the pulls. They run none of a repository's commands."""
    WORKER = "worker"
    """All other jobs."""


class WorkerNeeds(Record):
    """What a job requires of the worker that takes it."""

    repo: str = ""
    """The repository's name, in lower case."""
    labels: tuple[str, ...] = ()
    sandbox: bool = False
    environment: str = ""
    """A digest of what only the worker itself can check: fingerprints, and files on its disk."""
    at_service: bool = False
    """Whether the job needs the service's mirror or pulls, and so cannot run on a worker."""
    pinned: str | None = None
    """The only worker that may take the job, as long as that worker is available."""


class Decline(Record):
    """A worker's reason for not taking the jobs that need some ``environment``."""

    why: str
    differs: Toolchain | None = None
    """The toolchain that the worker has in another version, or None if it lacks something."""


@dataclass(frozen=True)
class NeededJob:
    """A job that a qualification needs, and how the queue should schedule it."""

    job: JobSpec
    purpose: str
    """The gate or build that needs the job."""
    full: bool
    """Whether the job is for a full gate. Such a job runs after all others."""
    alone: bool = False
    """Whether the job needs a worker to itself."""
    pinned: str | None = None
    """The worker that must take the job."""


@dataclass
class GatheredRuns:
    """What the ledger found for one recipe."""

    runs: dict[str, list[Observation]] = field(default_factory=dict)
    """The attempts by task key, for only the tasks that have met the goal."""
    pending: bool = False
    fault: Fault | None = None

    @property
    def whole(self) -> list[Observation]:
        """The attempts of a recipe that has no items."""
        return self.runs.get(WHOLE.key, [])


@dataclass
class Ledger:
    """Looks up evidence for one gate or build, and records a needed job for whatever is missing.

    Every question about evidence goes through a ledger. That is why a verdict cannot depend on a
    result that nobody ran: asking for a missing result leaves a job needed, and so leaves the
    verdict open.
    """

    facts: Facts
    needed_jobs: dict[str, NeededJob]
    """The needed jobs by digest. All ledgers of one walk share this dictionary."""
    purpose: str
    worker: tuple[str, ...] = ()
    rerun: str | None = None
    full: bool = False
    alone: bool = False
    pinned: str | None = None
    hosts: set[str] = field(default_factory=set)
    """Collects the hosts that produced the results."""
    asked: int = 0
    """How many runs were asked for, to show progress."""
    faults: list[Fault] = field(default_factory=list)

    def gather(
        self, recipe: Recipe, tasks: Iterable[Task] = (WHOLE,), goal: Goal | None = None
    ) -> GatheredRuns:
        """Return the runs that meet the goal, and record a job for each shard that lacks any."""
        goal = goal or Goal(rerun=self.rerun)
        known = self.facts.evidence.observations(recipe.key)
        gathered = GatheredRuns()
        for shard, batch in _shards(tasks).items():
            self.asked += len(batch)
            complete = True
            for task in batch:
                attempts = known.get(task.key, {})
                if goal.next_attempt(attempts) is None:
                    runs = gathered.runs[task.key] = [attempts[n] for n in sorted(attempts)]
                    for run in runs:
                        self.hosts.add(run.host)
                else:
                    complete = False
            if complete:
                continue
            job = JobSpec(
                recipe=recipe, tasks=tuple(batch), shard=shard, goal=goal, worker=self.worker
            )
            if fault := self.facts.faults.get(job.digest):
                gathered.fault = fault
                self.faults.append(fault)
            else:
                gathered.pending = True
                needed = NeededJob(job, self.purpose, self.full, self.alone, self.pinned)
                self.needed_jobs.setdefault(job.digest, needed)
        return gathered


def _shards(tasks: Iterable[Task]) -> dict[int, list[Task]]:
    """Split tasks by ranges of keys, so that adding an item leaves the others in their shards."""
    distinct = {task.key: task for task in tasks}
    number = min(_MAX_SHARDS, ceil(len(distinct) / _SHARD_SIZE))
    shards = defaultdict(list)
    for key, task in distinct.items():
        shards[int(key[:2], 16) * number // 256].append(task)
    return shards
