"""Whole ``stackqual check`` runs, beside ``xargs -P`` and lit running the same commands."""

import argparse
import json
import os
import random
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from measure import git, print_table

SLOTS = os.cpu_count() or 1
SIZE = 8192
BIN = Path(sys.executable).parent
# Burns CPU and copies its input.
TOOL = """
#include <fcntl.h>
#include <time.h>
#include <unistd.h>
int main(int count, char **arguments) {
  static char data[1 << 16] = "REVISION";
  ssize_t size = read(open(arguments[1], O_RDONLY), data, sizeof data);
  while (clock() < MILLISECONDS * (CLOCKS_PER_SEC / 1000))
    for (volatile int n = 0; n < 20000; n++);
  return size < 0 || write(creat(arguments[2], 0644), data, size) != size;
}
"""
POLICY = """
[builds.default]
run = "cc -O1 -w tool.c -o tool"
artifacts = ["tool"]

[corpora.items]
path = "{corpus}"

[gates.corpus]
kind = "corpus"
corpus = "items"
run = ["{{tree}}/tool", "{{input}}", "{{output}}"]
"""
LIT = """
import lit.formats
config.name = "corpus"
config.test_format = lit.formats.ShTest()
config.suffixes = [".test"]
config.test_exec_root = {outputs!r}
"""


@dataclass(frozen=True)
class Timing:
    seconds: float
    runs: int
    peak_mib: float
    """Of the largest single process."""


class Work:
    """A repository with one pull, its corpus, and the same commands for each peer."""

    def __init__(self, folder: Path, paths: int, distinct: int, milliseconds: int) -> None:
        self.folder, self.paths, self.milliseconds = folder, paths, milliseconds
        self.repo, self.home, self.outputs = folder / "repo", folder / "home", folder / "outputs"
        for name in ("repo", "corpus", "lit"):
            (folder / name).mkdir(parents=True)
        self.items = [folder / "corpus" / f"item{n:05}.o" for n in range(paths)]
        for number, item in enumerate(self.items):
            item.write_bytes(random.Random(number % distinct).randbytes(SIZE))
        git(self.repo, "init", "-q", "-b", "main")
        (self.repo / "stackqual.toml").write_text(POLICY.format(corpus=folder / "corpus"))
        for side in ("baseline", "candidate"):
            self.revise(side)
            subprocess.run(
                ["cc", "-O1", "-w", self.repo / "tool.c", "-o", folder / side], check=True
            )
            git(self.repo, "checkout", "-q", "-B", "work")
            for item in self.items:
                test = folder / "lit" / f"{side}-{item.stem}.test"
                test.write_text(f"RUN: {folder / side} {item} %t\n")
        (folder / "lit" / "lit.cfg.py").write_text(LIT.format(outputs=str(self.outputs)))

    def revise(self, name: str) -> None:
        source = TOOL.replace("REVISION", name).replace("MILLISECONDS", str(self.milliseconds))
        (self.repo / "tool.c").write_text(source)
        git(self.repo, "add", ".")
        git(self.repo, "commit", "-qm", name)

    def xargs(self) -> Timing:
        script = []
        for side in ("baseline", "candidate"):
            pairs = (f"{item}\0{self.outputs / side}-{item.name}\0" for item in self.items)
            (self.folder / f"{side}.list").write_text("".join(pairs))
            script.append(
                f"xargs -0 -n2 -P{SLOTS} {self.folder / side} < {self.folder / side}.list"
            )
        return self._timed(["sh", "-c", " && ".join(script)])[0]

    def lit(self) -> Timing:
        return self._timed([BIN / "lit", "-q", f"-j{SLOTS}", self.folder / "lit"])[0]

    def check(self, *, fresh: bool) -> Timing:
        if fresh:
            shutil.rmtree(self.home, ignore_errors=True)
        before = self._observed()
        timing, printed = self._timed([BIN / "stackqual", "check", "--json", "--home", self.home])
        document = json.loads(printed)
        assert document["gates"][0]["counts"]["same"] == self.paths
        assert document["sandboxed"] or os.environ.get("STACKQUAL_SANDBOX") == "off"
        return replace(timing, runs=self._observed() - before)

    def _observed(self) -> int:
        if not self.home.exists():
            return 0
        with closing(sqlite3.connect(self.home / "stackqual.db")) as database:
            query = "SELECT count(*) FROM observations WHERE length(item) = 32"
            return database.execute(query).fetchone()[0]

    def _timed(self, command: list[str | Path]) -> tuple[Timing, bytes]:
        shutil.rmtree(self.outputs, ignore_errors=True)
        self.outputs.mkdir()
        os.sync()
        peak = self.folder / "peak"
        env = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
        began = time.perf_counter()
        # Through time(1), since a child of this process would inherit its peak memory.
        done = subprocess.run(
            ["time", "-f%M", "-o", peak, *command], cwd=self.repo, env=env, capture_output=True
        )
        seconds = time.perf_counter() - began
        assert done.returncode == 0, done
        runs = sum(path.stat().st_size == SIZE for path in self.outputs.rglob("*"))
        return Timing(seconds, runs, int(peak.read_text()) / 1024), done.stdout


def speed(folder: Path, paths: int, rounds: int) -> bool:
    distinct = Work(folder / "distinct", paths, paths, 20)
    doubled = Work(folder / "doubled", paths, round(paths * 1452 / 2685), 20)
    found: dict[str, list[Timing]] = defaultdict(list)
    for number in range(rounds):
        found["xargs"].append(distinct.xargs())
        found["lit"].append(distinct.lit())
        found["distinct items"].append(distinct.check(fresh=True))
        found["with duplicates"].append(doubled.check(fresh=True))
        doubled.revise(f"revision {number}")
        found["its next revision"].append(doubled.check(fresh=False))
        git(doubled.repo, "commit", "-q", "--amend", "-m", "Other words")
        found["reworded commit"].append(doubled.check(fresh=False))
        (doubled.repo / "README").write_text(str(number))
        doubled.revise(f"revision {number}")
        found["artifacts unchanged"].append(doubled.check(fresh=False))
    seconds = _report(found)
    targets = {"distinct items": 1.15, "with duplicates": 0.65, "its next revision": 0.35}
    return (
        all(seconds[name] <= share * seconds["xargs"] for name, share in targets.items())
        and seconds["distinct items"] <= seconds["lit"]
        and not any(t.runs for t in found["reworded commit"] + found["artifacts unchanged"])
    )


def overhead(folder: Path, paths: int, rounds: int) -> bool:
    """Trivial items, at one size, a tenth of it and ten times it."""
    sizes = [paths // 10, paths, round(paths * 27000 / 2685)]
    beyond, peak = [], 0.0
    for size in sizes:
        work = Work(folder / str(size), size, size, 0)
        found: dict[str, list[Timing]] = defaultdict(list)
        for _ in range(rounds):
            found["xargs"].append(work.xargs())
            found["stackqual"].append(work.check(fresh=True))
        print(f"\n{size:,} trivial items")
        seconds = _report(found)
        beyond.append(seconds["stackqual"] - seconds["xargs"])
        peak = max(peak, *(timing.peak_mib for timing in found["stackqual"]))
    print()
    for small, large, less, more in zip(sizes, sizes[1:], beyond, beyond[1:], strict=False):
        each = 1000 * (more - less) / (2 * (large - small))
        print(
            f"From {small:,} to {large:,} items, a run adds {each:.2f} ms of wall time to xargs'."
        )
    return each < 1 and peak < 300


def _report(found: dict[str, list[Timing]]) -> dict[str, float]:
    seconds = {name: statistics.median(t.seconds for t in each) for name, each in found.items()}
    rows = [["", "wall s", "range", "of xargs", "runs", "peak MiB"]]
    for name, timings in found.items():
        walls = sorted(timing.seconds for timing in timings)
        rows.append(
            [
                name,
                f"{seconds[name]:.1f}",
                f"{walls[0]:.1f}-{walls[-1]:.1f}",
                f"{seconds[name] / seconds['xargs']:.2f}",
                f"{max(timing.runs for timing in timings):,}",
                f"{max(timing.peak_mib for timing in timings):.0f}",
            ]
        )
    print_table(rows)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["speed", "overhead"])
    parser.add_argument("--paths", type=int, default=2685)
    parser.add_argument("--rounds", type=int, default=3)
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure = speed if asked.measure == "speed" else overhead
        met = measure(Path(folder), asked.paths, asked.rounds)
    sys.exit(0 if met else "A target was missed.")


if __name__ == "__main__":
    main()
