"""Hands a job's tasks to the threads that run them."""

import threading
from collections import deque
from collections.abc import Callable, Iterable

from stackqual.domain.jobs import Task
from stackqual.domain.observations import Observation

Todo = tuple[Task, int]
"""A task, and the number of its attempt."""
Report = Callable[[Task, int, Observation], None]
"""Takes the result of one attempt."""
Source = Callable[[int], list[Todo]]
"""Gives up to so many more. Nothing means that there will be no more."""

MOST_IN_WAVE = 32
_WAVES_AHEAD = 8


class Feed:
    def __init__(self, tasks: Iterable[Todo], source: Source | None = None) -> None:
        self._queue, self._source = deque(tasks), source
        self._lock = threading.Lock()
        self.received = len(self._queue)
        self.on_arrival: Callable[[list[Todo]], None] = lambda tasks: None

    def __bool__(self) -> bool:
        with self._lock:
            return bool(self._queue) or self.is_open

    @property
    def is_open(self) -> bool:
        return self._source is not None

    @property
    def in_hand(self) -> list[Todo]:
        return list(self._queue)

    def take(self, most: int, threads: int) -> list[Todo]:
        with self._lock:
            if self._source and not self._queue:
                # A full wave is of items so short that asking would take longer than they do.
                self._queue += self._source(most * _WAVES_AHEAD if most == MOST_IN_WAVE else most)
                self.on_arrival(self.in_hand)
                self.received += len(self._queue)
                self._source = self._source if self._queue else None
            if not self.is_open:  # Near the end, tasks are left for the other threads.
                most = min(most, 1 + len(self._queue) // (2 * threads))
            return [self._queue.popleft() for _ in range(min(most, len(self._queue)))]
