"""What the benchmarks share: a CPU clock, plain git, and a table."""

import os
import resource
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


def cpu_of(work: Callable[[], T]) -> tuple[float, T]:
    """User and system seconds, of this process and of the children that it waited for."""
    start = _cpu()
    result = work()
    return _cpu() - start, result


def git(folder: Path, *arguments: str | Path, stdin: str = "") -> str:
    """Without the user's settings, and with no housekeeping to be counted as work."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    settings = ("user.name=Dev", "user.email=dev@example.com", "gc.auto=0", "maintenance.auto=0")
    command = ["git", *(word for setting in settings for word in ("-c", setting)), *arguments]
    done = subprocess.run(
        command, cwd=folder, env=env, input=stdin, stdout=subprocess.PIPE, text=True, check=True
    )
    return done.stdout.strip()


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for label, *cells in rows:
        print(label.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="   ")


def _cpu() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)
