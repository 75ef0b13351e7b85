"""Ends what a killed runner left running."""

import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from stackqual_workers.runner import kill

_MOST_PASSES = 20


def end_orphans(logs: Path) -> None:
    """A command is known by its log, which is that file or lies in that folder.

    Its runner began a session, so no stranger shares one with it.
    """
    real, sessions = os.path.realpath(logs) + "/", set[int]()
    ended = set[int]()
    for _ in range(_MOST_PASSES):  # They may fork meanwhile.
        members: dict[int, set[int]] = defaultdict(set)
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with suppress(OSError):
                members[session := os.getsid(pid)].add(pid)
                written = (os.readlink(f"/proc/{pid}/fd/{fd}") + "/" for fd in (2, 1))
                if any(path.startswith(real) for path in written):
                    sessions.add(session)
        left = {pid for session in sessions - {os.getsid(0)} for pid in members[session]} - ended
        if not left:
            return
        for pid in left:
            kill(pid)
        ended |= left
