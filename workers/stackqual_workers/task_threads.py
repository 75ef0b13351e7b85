"""The threads that run a process's background tasks whenever a message wakes them."""

import logging
import threading
import time
from collections.abc import Callable

from stackqual.context import TaskName
from stackqual.core.errors import MachineFaultError

log = logging.getLogger(__name__)
Handler = Callable[[], object]
_FAULT_LOG_INTERVAL_SECONDS = 60


class TaskThreads:
    """Gives each task its own threads, so that a short task never waits behind a gate."""

    def __init__(self) -> None:
        self.closed = threading.Event()
        self._wake_ups: dict[TaskName, _WakeUp] = {}
        self._changed = threading.Condition()
        self._running = 0
        self._logged_faults: dict[str, float] = {}

    def register(self, name: TaskName, handler: Handler, threads: int = 1) -> None:
        """Starts threads that call the handler whenever the named task is woken."""
        wake_up = self._wake_ups[name] = _WakeUp()

        def serve() -> None:
            while wake_up.wait():
                self._run(handler)

        for _ in range(threads):
            threading.Thread(target=serve, daemon=True).start()

    def wake(self, name: TaskName) -> None:
        if wake_up := self._wake_ups.get(name):
            wake_up.set()

    def repeat(self, handler: Handler, seconds: float, when: threading.Event | None = None) -> None:
        """Calls the handler again and again, ``seconds`` apart, but only while ``when`` is set."""

        def loop() -> None:
            while (when is None or when.wait()) and not self.closed.is_set():
                self._run(handler)
                self.closed.wait(seconds)

        threading.Thread(target=loop, daemon=True).start()

    def close(self) -> None:
        """Starts no more handlers. Handlers that are already running continue."""
        with self._changed:
            self.closed.set()
        for wake_up in self._wake_ups.values():
            wake_up.close()

    def wait_until_idle(self, seconds: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._running, seconds)

    def _run(self, handler: Handler) -> None:
        with self._changed:
            if self.closed.is_set():
                return
            self._running += 1
        try:
            handler()
        except MachineFaultError as error:
            self._log_once(str(error))
        except Exception:
            log.exception("A task failed; the sweep will send it again")
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    def _log_once(self, fault: str) -> None:
        """Logs a fault at most once a minute, since every task and sweep would repeat it."""
        with self._changed:
            since = time.monotonic() - _FAULT_LOG_INTERVAL_SECONDS
            self._logged_faults = {
                message: at for message, at in self._logged_faults.items() if at > since
            }
            if fault not in self._logged_faults:
                self._logged_faults[fault] = time.monotonic()
                log.warning("%s", fault)


class _WakeUp:
    """Wakes one thread. Wake-ups that arrive while every thread is busy count as one."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._pending = self._closed = False

    def set(self) -> None:
        with self._changed:
            self._pending = True
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def wait(self) -> bool:
        """Blocks until the next wake-up, and returns False once closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._pending or self._closed)
            self._pending = False
            return not self._closed
