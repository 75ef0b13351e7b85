"""Time to take the digests of installed software, beside a full listing of the same places."""

import argparse
import os
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import median

from measure import cpu_of, print_table

from stackqual_workers.executors.environment import software_digests

TARGET_SECONDS = 1.0
LISTING = """find "$@" -type f -printf '%p %s %T@\\n' | sha256sum"""


def survey() -> tuple[float, float, list[str]]:
    """Wall seconds, CPU seconds, and the places that have a digest."""
    env = {name: os.environ[name] for name in ("PATH", "HOME")}
    start = time.perf_counter()
    cpu, digests = cpu_of(lambda: software_digests(env, [], [], "/nonexistent", time.monotonic()))
    return time.perf_counter() - start, cpu, list(digests)


def list_all(places: list[str]) -> tuple[float, float]:
    """A place inside another is listed once."""
    tops = [one for one in places if not any(one.startswith(f"{other}/") for other in places)]
    command, start = ["sh", "-c", LISTING, "sh", *tops], time.perf_counter()
    cpu, _ = cpu_of(lambda: subprocess.run(command, check=True, capture_output=True))
    return time.perf_counter() - start, cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    ours, theirs = [], []
    for _ in range(rounds + 1):  # The first round fills the kernel's caches, and is dropped.
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            *times, places = fresh.submit(survey).result()
        ours.append(times)
        theirs.append(list_all(places))
    rows = [[f"{len(places)} places", "Wall s", "CPU s"]]
    for label, runs in (("stackqual", ours), ("find and sha256sum", theirs)):
        rows.append([label, *(f"{median(column):.2f}" for column in zip(*runs[1:], strict=True))])
    print_table(rows)
    if float(rows[1][1]) >= TARGET_SECONDS:
        raise SystemExit(f"It missed its target of under {TARGET_SECONDS:g} s.")


if __name__ == "__main__":
    main()
