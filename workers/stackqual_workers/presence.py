"""Tells which processes that use a home folder are alive: each holds a lock in its own folder."""

import fcntl
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stackqual.services.context import Context
from stackqual.services.fleet.sweep import clear_up_after
from stackqual_workers import folders
from stackqual_workers.orphans import end_orphans


@contextmanager
def presence(context: Context) -> Iterator[Path]:
    """This process's scratch folder, whose name is the process's name in the database."""
    root = context.settings.home / "scratch"
    folder = root / secrets.token_hex(6)
    root.mkdir(exist_ok=True)
    with (root / "arrivals").open("a") as arrivals:
        # Until it holds its lock, a newcomer would look dead to the next.
        fcntl.flock(arrivals, fcntl.LOCK_EX)
        for other in filter(Path.is_dir, root.iterdir()):
            with suppress(BlockingIOError, FileNotFoundError), (other / "lock").open("a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                end_orphans(other)  # Its runners may have been killed with it.
                _clear_up(context, other)
        folder.mkdir()
        mine = (folder / "lock").open("a")
        fcntl.flock(mine, fcntl.LOCK_EX)
    with mine:
        try:
            yield folder
        finally:
            _clear_up(context, folder)


def _clear_up(context: Context, folder: Path) -> None:
    for part in filter(Path.is_dir, folder.iterdir()):  # On a full disk, this makes the room.
        folders.remove(part)
    clear_up_after(context, folder.name)
    folders.remove(folder)
