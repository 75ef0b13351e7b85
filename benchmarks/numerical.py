"""Time and peak memory to compare a large float32 output with its reference."""

import argparse
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import numpy as np
from measure import cpu_of, print_table

from stackqual.gates.formats.numbers.comparison import compare
from stackqual.gates.formats.numbers.tolerance import Tolerance

PER_MEBIBYTE = 2**20 // 4
CASES = [
    ("identical, bit-exact", "reference", Tolerance()),
    ("every element 1 ULP off, ulp = 2", "nudged", Tolerance(ulp=2)),
    ("every element 1 ULP off, rel = 1e-5", "nudged", Tolerance(rel=1e-5)),
]


def write_files(folder: Path, mebibytes: int) -> None:
    random = np.random.default_rng(1)
    with (folder / "reference").open("wb") as reference, (folder / "nudged").open("wb") as nudged:
        for _ in range(mebibytes):
            values = 1 + random.random(PER_MEBIBYTE, dtype=np.float32)
            reference.write(values.tobytes())
            nudged.write(np.nextafter(values, np.float32(np.inf)).tobytes())


def measure(output: Path, tolerance: Tolerance) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and the process's peak resident MiB."""
    reference, start = output.with_name("reference"), time.perf_counter()
    cpu, difference = cpu_of(
        lambda: compare(output, reference, format="raw", dtype="float32", tolerance=tolerance)
    )
    wall = time.perf_counter() - start
    if difference.mismatches or difference.elements * 4 != output.stat().st_size:
        raise RuntimeError(f"The comparison went wrong: {difference}")
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return wall, cpu, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mebibytes", type=int, default=1024, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    options = parser.parse_args()
    rows = [("", "wall s", "CPU s", "peak MiB")]
    # A new process for each run, as a peak never comes down again.
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        write_files(Path(scratch), options.mebibytes)
        for label, name, tolerance in CASES:
            jobs = [
                pool.submit(measure, Path(scratch, name), tolerance) for _ in range(options.rounds)
            ]
            wall, cpu, peak = zip(*(job.result() for job in jobs), strict=True)
            rows.append((label, f"{median(wall):.2f}", f"{median(cpu):.2f}", f"{max(peak):.0f}"))
    print_table(rows)


if __name__ == "__main__":
    main()
