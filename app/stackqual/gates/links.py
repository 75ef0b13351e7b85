"""Takes away the links and pipes that a command has left where the worker reads and writes.

The worker is outside the sandbox, where such a link could lead to any file. It touches only a
bench's own files and those in its steps' folders, and never while a sandboxed command could
change them, so one sweep after each command makes every later read and write safe.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path

from stackqual.domain.errors import MachineFaultError


def is_folder(path: str | Path) -> bool:
    """A link to a folder is none."""
    try:
        return stat.S_ISDIR(os.lstat(path).st_mode)
    except FileNotFoundError:
        return False


def make_folder(path: str | Path) -> None:
    """A file or a link of that name is replaced."""
    if not is_folder(path):
        with suppress(FileNotFoundError):
            os.unlink(path)
        os.mkdir(path)


def sweep(folder: Path) -> list[str]:
    """Leave only plain files and folders, two levels deep. Gives the paths of all else."""
    make_folder(folder)
    removed: list[str] = []
    try:
        for step in _sweep(str(folder), removed):
            # The first is the commands' own, and an item is staged anew before it is read.
            if not step.endswith(("/tmp", "/input")):
                _sweep(step, removed)
    except PermissionError as error:
        raise MachineFaultError("a command locked the worker out of its scratch folder") from error
    return removed


def _sweep(folder: str, removed: list[str]) -> list[str]:
    folders = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)
            elif not entry.is_file(follow_symlinks=False):
                os.unlink(entry.path)
                removed.append(entry.path)
    return folders
