"""How a process of a fleet starts, shows that it lives, and is told to stop."""

import logging
import math
import signal
import time
from collections.abc import Callable
from pathlib import Path

from stackqual.domain.errors import OutageError, StackqualError
from stackqual.domain.wording import sentence

log = logging.getLogger(__name__)
TICK_SECONDS = 0.1
_RETRY_SECONDS = 0.5


class Signals:
    """Counted, not raised: an exception could strike in the midst of a transaction."""

    def __init__(self) -> None:
        self.count = 0
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._note)

    def wait(self, seconds: float) -> None:
        """Or until the first signal."""
        end = time.monotonic() + seconds
        while not self.count and time.monotonic() < end:
            time.sleep(TICK_SECONDS)

    def _note(self, *_: object) -> None:
        self.count += 1


def once_the_database_answers(
    run: Callable[[], None], ending: Callable[[], bool] = lambda: False, seconds: float = math.inf
) -> None:
    """Only as it starts and as it ends does ``run`` let an outage through."""
    said, end = "", time.monotonic() + seconds
    while not ending():
        try:
            run()
            return
        except OutageError as error:
            cause = sentence(str(error))
            if time.monotonic() > end:
                raise
            if ending():
                log.warning("%s Any job that it held goes back when its lease runs out.", cause)
            elif said != cause:
                log.warning("%s Waiting for it.", cause)
            said = cause
        time.sleep(_RETRY_SECONDS)


def show_life(alive_file: Path | None) -> None:
    if alive_file:
        try:
            alive_file.touch()
        except OSError as error:
            raise StackqualError(f"{alive_file} cannot be written: {error.strerror}.") from error
