"""Retention, backups and restores take turns: each needs to know that no other removes things."""

import fcntl
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from stackqual.services.context import Context


@contextmanager
def upkeep_turn(context: Context, waiting: Callable[[], object] = lambda: None) -> Iterator[None]:
    """All three run in the service's home. ``waiting`` is called if another has the turn."""
    with (context.settings.home / "upkeep.lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            waiting()
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield
