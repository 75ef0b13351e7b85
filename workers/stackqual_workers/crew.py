"""The threads that carry out a process's tasks. A message only rings a task's bell."""

import logging
import threading
import time
from collections.abc import Callable

from stackqual.domain.errors import MachineFaultError
from stackqual.services.context import TaskName

log = logging.getLogger(__name__)
Handler = Callable[[], object]
_REPEAT_A_FAULT_SECONDS = 60


class Crew:
    """Each task has threads of its own, so that a short one never waits behind a gate."""

    def __init__(self) -> None:
        self.closed = threading.Event()
        self._bells: dict[TaskName, _Bell] = {}
        self._changed = threading.Condition()
        self._inside = 0
        self._faults: dict[str, float] = {}

    def take_on(self, name: TaskName, handler: Handler, threads: int = 1) -> None:
        bell = self._bells[name] = _Bell()

        def answer() -> None:
            while bell.wait():
                self._run(handler)

        for _ in range(threads):
            threading.Thread(target=answer, daemon=True).start()

    def ring(self, name: TaskName) -> None:
        if bell := self._bells.get(name):
            bell.ring()

    def repeat(self, handler: Handler, seconds: float, when: threading.Event | None = None) -> None:
        def again_and_again() -> None:
            while (when is None or when.wait()) and not self.closed.is_set():
                self._run(handler)
                self.closed.wait(seconds)

        threading.Thread(target=again_and_again, daemon=True).start()

    def close(self) -> None:
        """Nothing more is begun."""
        with self._changed:
            self.closed.set()
        for bell in self._bells.values():
            bell.close()

    def wait_until_idle(self, seconds: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._inside, seconds)

    def _run(self, handler: Handler) -> None:
        with self._changed:
            if self.closed.is_set():
                return
            self._inside += 1
        try:
            handler()
        except MachineFaultError as error:
            self._say_once(str(error))
        except Exception:
            log.exception("A task failed; the sweep will send it again")
        finally:
            with self._changed:
                self._inside -= 1
                self._changed.notify_all()

    def _say_once(self, fault: str) -> None:
        """Every task and sweep would repeat it."""
        with self._changed:
            since = time.monotonic() - _REPEAT_A_FAULT_SECONDS
            self._faults = {said: at for said, at in self._faults.items() if at > since}
            if fault not in self._faults:
                self._faults[fault] = time.monotonic()
                log.warning("%s", fault)


class _Bell:
    """However often it rings while every thread is busy, one thread answers once."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._rung = self._closed = False

    def ring(self) -> None:
        with self._changed:
            self._rung = True
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def wait(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._rung or self._closed)
            self._rung = False
            return not self._closed
