"""How many commands may run at once."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Slots:
    """First come, first served: with a semaphore, a busy job would take its slot straight back."""

    def __init__(self, size: int) -> None:
        self._free = size
        self._lock = threading.Lock()
        self._waiting: deque[threading.Event] = deque()

    @contextmanager
    def taken(self, wanted: Callable[[], bool]) -> Iterator[bool]:
        """False if it stopped being wanted before one was free."""
        turn = threading.Event()
        with self._lock:
            self._waiting.append(turn)
            self._hand_out()
        try:
            while not turn.wait(0.05) and wanted():
                pass
            yield turn.is_set()
        finally:
            with self._lock:
                if turn.is_set():
                    self._free += 1
                    self._hand_out()
                else:
                    self._waiting.remove(turn)

    def _hand_out(self) -> None:
        while self._free and self._waiting:
            self._free -= 1
            self._waiting.popleft().set()
