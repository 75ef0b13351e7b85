"""File locks, which every process on the machine sees and a dead one lets go of."""

import fcntl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


def try_lock(file: IO[str], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def locked(path: Path, pause: Callable[[], None], *, alone: bool = True) -> Iterator[None]:
    """``pause`` waits a moment, and raises to give up."""
    with path.open("a") as file:
        while not try_lock(file, fcntl.LOCK_EX if alone else fcntl.LOCK_SH):
            pause()
        yield
