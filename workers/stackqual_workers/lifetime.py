"""Start-up, liveness and shutdown of the service's long-running processes."""

import logging
import math
import signal
import time
from collections.abc import Callable
from pathlib import Path

from stackqual.core.errors import OutageError, StackqualError
from stackqual.core.text import sentence

log = logging.getLogger(__name__)
TICK_SECONDS = 0.1
_RETRY_SECONDS = 0.5


class Signals:
    """Counts SIGINT and SIGTERM. An exception raised for them could interrupt a transaction."""

    def __init__(self) -> None:
        self.count = 0
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._on_signal)

    def wait(self, seconds: float) -> None:
        """Sleeps for that long, or until the first signal."""
        deadline = time.monotonic() + seconds
        while not self.count and time.monotonic() < deadline:
            time.sleep(TICK_SECONDS)

    def _on_signal(self, *_: object) -> None:
        self.count += 1


def retry_during_outage(
    run: Callable[[], None],
    is_stopping: Callable[[], bool] = lambda: False,
    seconds: float = math.inf,
) -> None:
    """Calls ``run``, and calls it again after each outage for up to ``seconds``.

    ``run`` is expected to raise ``OutageError`` only while it starts up or shuts down.
    """
    logged, deadline = "", time.monotonic() + seconds
    while not is_stopping():
        try:
            run()
            return
        except OutageError as error:
            cause = sentence(str(error))
            if time.monotonic() > deadline:
                raise
            if is_stopping():
                log.warning(
                    "%s Unfinished jobs return to the queue when their leases expire.", cause
                )
            elif logged != cause:
                log.warning("%s Waiting for it.", cause)
            logged = cause
        time.sleep(_RETRY_SECONDS)


def touch_alive_file(alive_file: Path | None) -> None:
    """Updates the file whose age a health check reads."""
    if alive_file:
        try:
            alive_file.touch()
        except OSError as error:
            raise StackqualError(f"{alive_file} cannot be written: {error.strerror}.") from error
