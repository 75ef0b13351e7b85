"""The end of the log that a job is writing, read at a heartbeat while its commands run."""

import os
import re
import shlex
import stat
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from stackqual.domain.terminal import without_escapes
from stackqual_workers.booth import RUNNING, Booth
from stackqual_workers.sandbox.layout import SCRATCH

MOST_BYTES, MOST_LINES, _WIDEST = 8 << 10, 40, 400
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def tail(booths: Iterable[Booth], home: Path) -> str | None:
    """Of the command that wrote last. None if no command has begun."""
    begun = []
    for booth in booths:
        for argv, resting in booth.runner.under_way():
            station, name = os.path.split(resting)
            log = resting if os.path.lexists(station) else str(booth.folder / RUNNING / name)
            with suppress(OSError):
                status = os.lstat(log)
                begun.append(((status.st_size > 0, status.st_mtime_ns), argv, log, booth))
    if not begun:
        return None
    _, argv, log, booth = max(begun, key=lambda command: command[0])
    folders = {"scratch": Path(log).parent, **booth.trees, "home": home}
    if booth.layout:
        folders = {"scratch": Path(SCRATCH, RUNNING)} | {n: Path(p) for n, p in booth.seen.items()}
    command = _readable(f"$ {shlex.join(argv)}".replace("\n", " "), folders)
    lines = read_end(log).decode(errors="replace").rstrip().split("\n")[-MOST_LINES:]
    return "\n".join([command, *(_readable(line, folders) for line in lines)]).rstrip()


def read_end(log: str) -> bytes:
    """A running command can swap its log, or the folder of that, for a link or a pipe."""
    folder, name = os.path.split(log)
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    with suppress(OSError), ExitStack() as opened:
        opened.callback(os.close, within := os.open(folder, flags | os.O_DIRECTORY))
        opened.callback(os.close, file := os.open(name, flags, dir_fd=within))
        status = os.fstat(file)
        if stat.S_ISREG(status.st_mode) and status.st_nlink == 1:
            start = max(0, status.st_size - MOST_BYTES)
            end = os.pread(file, MOST_BYTES, start)
            return (start and end.partition(b"\n")[2]) or end
    return b""


def _readable(line: str, folders: dict[str, Path]) -> str:
    line = line.rstrip("\r").rpartition("\r")[2]  # As a terminal would leave a progress line.
    for name, folder in folders.items():
        line = line.replace(str(folder), f"{{{name}}}")
    line = _UNPRINTABLE.sub("", without_escapes(line))
    return line if len(line) <= _WIDEST else f"{line[:_WIDEST]}…"
