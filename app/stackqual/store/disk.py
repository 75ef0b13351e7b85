"""Forces what was written onto the disk, before anything that relies on it is recorded."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_AT_ONCE = 8


def flush(path: Path) -> None:
    """A file's content, or the names in a folder."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def flush_tree(folder: Path) -> None:
    """The folder and all that is in it."""
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        list(pool.map(flush, [*folder.rglob("*"), folder]))
