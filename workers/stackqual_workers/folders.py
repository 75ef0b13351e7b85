"""Takes snapshots of a folder, and removes or restores whatever has changed since."""

import json
import os
import shutil
import stat
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from stackqual.gates.files import is_folder

Snapshot = dict[str, list[int]]
"""Maps each relative path, parents first, to ``[mode, size, mtime, ctime]``.

A folder's entry has only the mode.
"""

_CLOCK_STEP_NS, _SECOND_NS = 12_000_000, 10**9


def snapshot(folder: Path, *, without: str | None = None) -> Snapshot:
    """Lists the files and subfolders of a folder, with their modes, sizes and times.

    File times are coarse, so this waits until any further write would get a new time. It also
    makes every subfolder accessible to its owner. ``without`` is a path to leave out.
    """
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
    """Returns how long to wait until a new write would get a later time than ``file_time``.

    File times advance in steps, so a write within the same step would go unnoticed. A time without
    a fraction suggests a file system that stores whole seconds.
    """
    step = _CLOCK_STEP_NS + _SECOND_NS * (file_time % _SECOND_NS == 0)
    return (file_time + step - now) / _SECOND_NS if 0 <= now - file_time < step else 0


def is_folder_entry(entry: list[int]) -> bool:
    return stat.S_ISDIR(entry[0])


def is_plain_entry(entry: list[int]) -> bool:
    """Whether the entry is a folder, a file or a link, and not a pipe, a socket or a device."""
    return stat.S_IFMT(entry[0]) in (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK)


def prune(folder: Path, current: Snapshot, keep: Snapshot) -> None:
    """Removes every entry that is not exactly as in ``keep``."""
    for path, entry in reversed(current.items()):
        if keep.get(path) != entry:
            (os.rmdir if is_folder_entry(entry) else os.unlink)(folder / path)


def copy_missing(source: Path, folder: Path, entries: Snapshot) -> None:
    """Copies the entries that ``folder`` lacks, with the times that incremental builds rely on."""
    for path, entry in entries.items():
        if is_folder_entry(entry):
            (folder / path).mkdir(exist_ok=True)
        elif not os.path.lexists(folder / path):
            shutil.copy2(source / path, folder / path, follow_symlinks=False)


def remove(folder: Path) -> None:
    """Removes a folder, even if a command made it read-only, nested it deeply, or replaced it."""
    try:
        shutil.rmtree(folder)
    except (OSError, RecursionError):
        with suppress(OSError):
            if not is_folder(folder):
                folder.unlink()
                return
            # Neither command follows a link below the folder that it is given.
            for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
                subprocess.run([*command, "--", folder], stderr=subprocess.DEVNULL, check=False)


def load(path: Path) -> Snapshot:
    found: Snapshot = json.loads(path.read_bytes()) if path.exists() else {}
    return found


def save(path: Path, content: object) -> None:
    """Writes JSON atomically."""
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(content))
    partial.replace(path)
