"""Processes that try to outlive the command that started them."""

from contextlib import suppress

import psutil

FAMILY = """
    sleep 600 & echo $! >> $MARKS/pids
    setsid sleep 600 & echo $! >> $MARKS/pids
    (setsid sleep 600 & echo $! >> $MARKS/pids)
    echo $$ >> $MARKS/pids
"""


def alive(project):
    found = []
    for pid in project.marked("pids"):
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE:
                found.append(pid)
    return found
