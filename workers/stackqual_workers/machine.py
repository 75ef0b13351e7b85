"""What the jobs of one worker process share, and the locks that they share with other processes."""

import fcntl
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from stackqual.core.jobs import FindCandidatesRecipe
from stackqual.core.observations import Blobs
from stackqual.core.probe import FoundCandidates
from stackqual.db.qualifications import SeenItems
from stackqual.git.mirror import Mirror
from stackqual.settings import Settings
from stackqual.stacks.checkouts import Upstream
from stackqual_workers.sandbox.bubblewrap import Confinement

_INHERITED_VARIABLES = ("PATH", "HOME", "RUSTUP_HOME")


class Slots:
    """Limits how many commands run at once.

    Slots are granted in the order of request. With a semaphore, a busy job would take its slot
    straight back and starve the others.
    """

    def __init__(self, size: int) -> None:
        self._free = size
        self._lock = threading.Lock()
        self._waiting: deque[threading.Event] = deque()

    @contextmanager
    def acquire(self, still_needed: Callable[[], bool]) -> Iterator[bool]:
        """Waits for a slot. It yields False if ``still_needed`` returns False first."""
        granted = threading.Event()
        with self._lock:
            self._waiting.append(granted)
            self._hand_out()
        try:
            while not granted.wait(0.05) and still_needed():
                pass
            yield granted.is_set()
        finally:
            with self._lock:
                if granted.is_set():
                    self._free += 1
                    self._hand_out()
                else:
                    self._waiting.remove(granted)

    def _hand_out(self) -> None:
        while self._free and self._waiting:
            self._free -= 1
            self._waiting.popleft().set()


@dataclass
class Machine:
    """The settings, stores and slots of one worker process."""

    settings: Settings
    confinement: Confinement
    scratch: Path
    blobs: Blobs
    mirror: Callable[[str], Mirror]
    trees_in_use: Callable[[], set[str]]
    """Returns the ids of the git trees whose builds are still needed."""
    find_candidates: Callable[[FindCandidatesRecipe], FoundCandidates]
    """Searches the open pulls for possible prerequisites, for the probe."""
    upstream: Callable[[str], Upstream] | None = None
    """Gives the source of a repository's submodules. Only the probe's jobs need it."""
    seen: SeenItems | None = None
    """The items that each on-disk corpus had before. It is None when results are not stored."""
    _slots: dict[tuple[str, int], Slots] = field(default_factory=dict)

    @property
    def env(self) -> dict[str, str]:
        """The only variables of this process that commands inherit.

        They contain no secret, and they are part of the key of every result.
        """
        names = (*_INHERITED_VARIABLES, *self.settings.pass_env)
        passed = {name: os.environ[name] for name in names if name in os.environ}
        return {"PATH": os.defpath, "LANG": "C.UTF-8"} | passed

    def slots(self, group: str = "", size: int | None = None) -> Slots:
        """Returns the machine's slots, or those that both sides of a gate with ``jobs`` share."""
        key = (group, size) if size else ("", self.settings.slots)
        return self._slots.setdefault(key, Slots(key[1]))

    @contextmanager
    def running_job(self, pause: Callable[[], None], *, exclusive: bool) -> Iterator[None]:
        """Holds the lock that every running job shares, across all processes with this home.

        A job that measures time takes the lock exclusively.
        """
        with ExitStack() as stack:
            # Jobs hold "floor" while they run. "door" blocks new jobs while an exclusive job waits
            # for "floor", because that job could otherwise wait for ever.
            with locked(self.scratch.parent / "door", pause):
                stack.enter_context(
                    locked(self.scratch.parent / "floor", pause, exclusive=exclusive)
                )
            yield


@contextmanager
def locked(path: Path, pause: Callable[[], None], *, exclusive: bool = True) -> Iterator[None]:
    """Holds a file lock, which all processes see and which is released if its holder dies.

    While the lock is busy this calls ``pause``, which sleeps briefly or raises to stop waiting.
    """
    with path.open("a") as file:
        while not try_lock(file, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH):
            pause()
        yield


def try_lock(file: IO[str], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
