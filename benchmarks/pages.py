"""Times the pages that must stay quick when large, each beside the same page when small."""

import argparse
import gc
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import httpx
from large import REPO, fill_with_diff, fill_with_items, fill_with_pulls
from measure import cpu_of, print_table

from stackqual.github.context import ServiceContext
from stackqual.settings import Settings
from stackqual.web.app import listen, serving


def pulls(context: ServiceContext, large: bool) -> dict[str, str]:
    count, depth = (2000, 100) if large else (20, 5)
    fill_with_pulls(context, count, depth)
    return {
        "Inbox": "/",
        "Inbox, searched": "/?q=part+17",
        "Stack": f"/{REPO}/pull/{depth // 2}/stack",
        "The stack's top pull": f"/{REPO}/pull/{depth}",
    }


def gate(context: ServiceContext, large: bool) -> dict[str, str]:
    count, log_bytes = (27_000, 100_000_000) if large else (100, 100_000)
    log = f"/qualifications/1/logs/{fill_with_items(context, count, log_bytes)}"
    page = "/qualifications/1/gates/corpus"
    return {
        "Gate": page,
        "Gate, last page": f"{page}?page={count // 50}",
        "Gate, searched": f"{page}?q=gemm_26",
        "The item with the log": f"{page}/item?path=kernels/gemm_{count}.hsaco",
        "CSV of all items": f"/api/v1{page}/items.csv",
        "Log, at its error": log,
        "Log, searched in vain": f"{log}?q=nowhere",
    }


def diff(context: ServiceContext, large: bool) -> dict[str, str]:
    count, lines = (3000, 2_000_000) if large else (50, 2000)
    fill_with_diff(context, context.settings.home / "source", count, lines)
    page = f"/{REPO}/pull/1/diff"
    return {
        "Diff": page,
        "Diff between revisions": f"{page}?since=1",
        "A line of a Python file": f"{page}?file=src/{count - 1}.py&line=90",
        "A late line of the text file": f"{page}?file=text.txt&line={lines * 19 // 20}",
    }


SUBJECTS = {subject.__name__: subject for subject in (pulls, gate, diff)}


def timed(client: httpx.Client, address: str) -> tuple[float, float]:
    """Wall seconds, and the CPU seconds of all but this thread, which is the client."""
    began, own = time.perf_counter(), time.thread_time()
    cpu, answer = cpu_of(partial(client.get, address))
    answer.raise_for_status()
    return time.perf_counter() - began, cpu - (time.thread_time() - own)


def measure(subject: str, large: bool, rounds: int) -> dict[str, list[float]]:
    """For each page, wall and CPU of the first request, and then the medians of later ones."""
    found = {}
    with (
        tempfile.TemporaryDirectory() as home,
        ServiceContext(Settings(home=Path(home))) as context,
    ):
        pages = SUBJECTS[subject](context, large)
        with (
            listen("127.0.0.1", 0) as listener,
            serving(context, listener) as url,
            httpx.Client(base_url=url, trust_env=False, timeout=120) as client,
        ):
            for name, address in pages.items():
                first, *later = (timed(client, address) for _ in range(1 + rounds))
                found[name] = [*first, *map(median, zip(*later, strict=True))]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=SUBJECTS, action="append")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    asked = parser.parse_args()
    if asked.rounds < 1:
        parser.error("--rounds takes 1 or more")
    gc.set_threshold(50_000)  # As the command line does.
    rows = [["Seconds", "small: wall", "CPU", "large: wall", "CPU", "large, first: wall", "CPU"]]
    for subject in asked.only or SUBJECTS:
        small, large = (measure(subject, size, asked.rounds) for size in (False, True))
        for name, seconds in large.items():
            cells = *small[name][2:], *seconds[2:], *seconds[:2]
            rows.append([name, *(f"{cell:.2f}" for cell in cells)])
    print_table(rows)


if __name__ == "__main__":
    main()
