"""Looks evidence up, and writes down a job for whatever is not there.

Every question about evidence goes through here. That is why a verdict cannot rest on a result
that nobody ran: asking for a missing one leaves a job wanted, and so the verdict open.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from math import ceil

from stackqual.domain.facts import Facts, Fault
from stackqual.domain.jobs import WHOLE, Goal, Job, Recipe, Task
from stackqual.domain.observations import Observation

SHARD_SIZE = 1000
MAX_SHARDS = 8
CONFIRMED = Goal(attempts=2)


def excusing(candidate: Recipe) -> Goal:
    """For a baseline whose failure would excuse this candidate's.

    One attempt is made for that candidate alone. The others may date from a bad day of the machine,
    which would otherwise excuse every later break.
    """
    return Goal(attempts=2, rerun=candidate.key[:16])


@dataclass(frozen=True)
class Want:
    job: Job
    purpose: str
    """The gate or build that wants it."""
    full: bool
    """Full gates yield to everything else."""
    alone: bool = False
    """It needs a worker to itself."""
    pinned: str | None = None
    """The worker that is to take it."""


@dataclass
class Gathered:
    runs: dict[str, list[Observation]] = field(default_factory=dict)
    """By task, for those tasks only that have met the goal."""
    pending: bool = False
    fault: Fault | None = None

    @property
    def whole(self) -> list[Observation]:
        return self.runs.get(WHOLE.key, [])


@dataclass
class Ledger:
    """Asks on behalf of one gate or build. All ledgers of a walk share their ``wants``."""

    facts: Facts
    wants: dict[str, Want]
    purpose: str
    worker: tuple[str, ...] = ()
    rerun: str | None = None
    full: bool = False
    alone: bool = False
    pinned: str | None = None
    hosts: set[str] = field(default_factory=set)
    """Collects where the results that were asked about came from."""
    asked: int = 0
    """How many runs were asked about, for progress."""
    faults: list[Fault] = field(default_factory=list)

    def gather(
        self, recipe: Recipe, tasks: Iterable[Task] = (WHOLE,), goal: Goal | None = None
    ) -> Gathered:
        goal = goal or Goal(rerun=self.rerun)
        known = self.facts.evidence.observations(recipe.key)
        gathered = Gathered()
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
            job = Job(recipe=recipe, tasks=tuple(batch), shard=shard, goal=goal, worker=self.worker)
            if fault := self.facts.faults.get(job.digest):
                gathered.fault = fault
                self.faults.append(fault)
            else:
                gathered.pending = True
                want = Want(job, self.purpose, self.full, self.alone, self.pinned)
                self.wants.setdefault(job.digest, want)
        return gathered


def _shards(tasks: Iterable[Task]) -> dict[int, list[Task]]:
    """By ranges of keys, so that adding an item leaves the others in the shards they were in."""
    distinct = {task.key: task for task in tasks}
    number = min(MAX_SHARDS, ceil(len(distinct) / SHARD_SIZE))
    shards = defaultdict(list)
    for key, task in distinct.items():
        shards[int(key[:2], 16) * number // 256].append(task)
    return shards
