"""How often a benchmark gate settles on a busy machine, by wall time and by instructions.

Usage: python benchmarks/busy.py [GATES]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from multiprocessing import Process
from pathlib import Path
from random import Random

from measure import git, print_table

STEPS = 4_000_000
PROGRAM = """
int main(void) {
    volatile unsigned long divisor = 1000003, x = 1;
    for (long step = 0; step < %d; step++) x = x * 48271 %% divisor;
    return !x;
}
"""
BUILD = '[builds.default]\nrun = "cc -O2 main.c -o main"\n'
# The argument gives each gate a key, and so runs, of its own.
GATE = '[gates.g{0}]\nkind = "benchmark"\nrun = ["./main", "{0}"]\nmeasure = "{1}"\n'


def make_noise(seed: int) -> None:
    """Alternately spin and sleep, each for 50 ms on average."""
    random = Random(seed)
    while True:
        until = time.monotonic() + random.expovariate(20)
        while time.monotonic() < until:
            pass
        time.sleep(random.expovariate(20))


def qualify(folder: Path, measure: str, slowdown: float, gates: int) -> list[str]:
    """Check one change against that many equal gates, and return the cells of its row."""
    (repo := folder / "repo").mkdir()
    git(repo, "init", "--initial-branch=main")
    policy = BUILD + "".join(GATE.format(number, measure) for number in range(gates))
    (repo / "stackqual.toml").write_text(policy)
    (repo / "main.c").write_text(PROGRAM % STEPS)
    git(repo, "add", ".")
    git(repo, "commit", "-m", "Start")
    git(repo, "switch", "--quiet", "--create", "change")
    (repo / "main.c").write_text(PROGRAM % round(STEPS * slowdown) + "/* Changed. */\n")
    git(repo, "commit", "-am", "Change")
    env = {**os.environ, "STACKQUAL_HOME": str(folder / "home"), "STACKQUAL_SANDBOX": "required"}
    command, began = [sys.executable, "-m", "stackqual", "check", "--json"], time.monotonic()
    done = subprocess.run(command, cwd=repo, env=env, stdout=subprocess.PIPE, check=False)
    reports = json.loads(done.stdout)["gates"]
    outcomes = Counter(report["outcome"] for report in reports)
    return [
        *(str(outcomes[outcome]) for outcome in ("pass", "inconclusive", "fail")),
        f"{sum(report['detail']['rounds'] for report in reports) / gates:.1f}",
        f"{time.monotonic() - began:.0f}",
        reports[0]["detail"].get("counter", ""),
    ]


def main(gates: int) -> None:
    rows = [["Measure", "Truth", "Pass", "Inconclusive", "Fail", "Rounds", "Wall s", "Counter"]]
    seeds = range(2 * len(os.sched_getaffinity(0)))
    noise = [Process(target=make_noise, args=(seed,), daemon=True) for seed in seeds]
    try:
        for process in noise:
            process.start()
        for measure in ("time", "instructions"):
            for truth, slowdown in (("no change", 1), ("10% more work", 1.1)):
                with tempfile.TemporaryDirectory() as folder:
                    rows.append([measure, truth, *qualify(Path(folder), measure, slowdown, gates)])
    finally:
        for process in noise:
            process.kill()
    print_table(rows)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10)
