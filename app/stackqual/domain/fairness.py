"""The order in which jobs start. Claims and the queue's page both take it from here."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta

OVERDUE = timedelta(minutes=10)
OLDEST_EVERY = 10
"""One in so many of a repository's turns goes to its oldest job, if that is overdue."""

Share = tuple[int, tuple[str, ...]]
"""A repository and some labels: its many jobs elsewhere do not cost it a scarce machine."""


@dataclass(frozen=True)
class Candidate:
    job: str
    repository: int
    labels: tuple[str, ...]
    priority: int
    qualification: int
    running: int
    """How many workers are at it already."""
    since: datetime
    alone: bool = False

    @property
    def share(self) -> Share:
        return self.repository, self.labels

    @property
    def rank(self) -> tuple[int, int, int, datetime, str]:
        return self.priority, self.qualification, self.running, self.since, self.job


@dataclass
class Served:
    """What each repository has had."""

    held: Counter[Share] = field(default_factory=Counter)
    """Leases at this moment."""
    last: Counter[Share] = field(default_factory=Counter)
    """The number of its latest claim, among everybody's."""
    turns: Counter[int] = field(default_factory=Counter)


def in_order(candidates: Iterable[Candidate], served: Served, now: datetime) -> Iterator[Candidate]:
    """As if each were claimed in turn, which is entered in ``served``."""
    best, oldest = defaultdict[int, deque[Candidate]](deque), dict[int, deque[Candidate]]()
    for candidate in sorted(candidates, key=lambda candidate: candidate.rank):
        best[candidate.repository].append(candidate)
    for repository, own in best.items():
        oldest[repository] = deque(sorted(own, key=lambda one: (one.since, one.job)))
    gone: set[str] = set()
    number = max(served.last.values(), default=0)

    def head(repository: int) -> Candidate | None:
        for line in best[repository], oldest[repository]:
            while line and line[0].job in gone:
                line.popleft()
        if not best[repository]:
            return None
        its_turn = (served.turns[repository] + 1) % OLDEST_EVERY == 0
        overdue = its_turn and now - oldest[repository][0].since >= OVERDUE
        return (oldest if overdue else best)[repository][0]

    while heads := list(filter(None, map(head, best))):
        first = min(heads, key=lambda h: (served.held[h.share], served.last[h.share], h.rank))
        gone.add(first.job)
        served.held[first.share] += 1
        served.last[first.share] = number = number + 1
        served.turns[first.repository] += 1
        yield first
