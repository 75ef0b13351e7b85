"""Noting what a folder holds, and taking away whatever has changed since."""

import json
import os
import shutil
import stat
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from stackqual.gates.links import is_folder as is_real_folder

Snapshot = dict[str, list[int]]
"""By relative path, parents first: the mode, and for a file its size and times too."""

_CLOCK_STEP_NS, _SECOND_NS = 12_000_000, 10**9


def snapshot(folder: Path, *, without: str | None = None) -> Snapshot:
    found: Snapshot = {}
    prefixes, newest = [""], 0
    while prefixes:
        prefix = prefixes.pop()
        with os.scandir(folder / prefix) as entries:
            for entry in entries:
                path, status = prefix + entry.name, entry.stat(follow_symlinks=False)
                if path == without:
                    continue
                if stat.S_ISDIR(status.st_mode):
                    if status.st_mode & 0o700 != 0o700:
                        os.chmod(entry.path, status.st_mode | 0o700)
                    found[path] = [stat.S_IFDIR]
                    prefixes.append(f"{path}/")
                else:
                    times = status.st_mtime_ns, status.st_ctime_ns
                    found[path] = [status.st_mode, status.st_size, *times]
                    newest = max(newest, status.st_ctime_ns)
    time.sleep(seconds_until_later(newest, time.time_ns()))
    return found


def seconds_until_later(file_time: int, now: int) -> float:
    """File times move in steps, and a write within the same step would go unseen.

    A time with no fraction tells of a file system that keeps whole seconds.
    """
    step = _CLOCK_STEP_NS + _SECOND_NS * (file_time % _SECOND_NS == 0)
    return (file_time + step - now) / _SECOND_NS if 0 <= now - file_time < step else 0


def is_folder(entry: list[int]) -> bool:
    return stat.S_ISDIR(entry[0])


def is_plain(entry: list[int]) -> bool:
    """Not a pipe, a socket or a device."""
    return stat.S_IFMT(entry[0]) in (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK)


def prune(folder: Path, present: Snapshot, keep: Snapshot) -> None:
    """Remove all that is not exactly as in ``keep``."""
    for path, entry in reversed(present.items()):
        if keep.get(path) != entry:
            (os.rmdir if is_folder(entry) else os.unlink)(folder / path)


def copy_missing(source: Path, folder: Path, wanted: Snapshot) -> None:
    """With their times, by which an incremental build goes."""
    for path, entry in wanted.items():
        if is_folder(entry):
            (folder / path).mkdir(exist_ok=True)
        elif not os.path.lexists(folder / path):
            shutil.copy2(source / path, folder / path, follow_symlinks=False)


def remove(folder: Path) -> None:
    """Also what a command has made read-only, nested too deep for Python, or put in its place."""
    try:
        shutil.rmtree(folder)
    except (OSError, RecursionError):
        with suppress(OSError):
            if not is_real_folder(folder):
                folder.unlink()
                return
            # Below the folder that they are given, neither follows a link.
            for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
                subprocess.run([*command, "--", folder], stderr=subprocess.DEVNULL, check=False)


def load(path: Path) -> Snapshot:
    found: Snapshot = json.loads(path.read_bytes()) if path.exists() else {}
    return found


def save(path: Path, content: object) -> None:
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(content))
    partial.replace(path)
