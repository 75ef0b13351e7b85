"""Eight warm one-slot workers against one, on a corpus of sleeping items, and what that costs.

Exits 1 if a verdict is wrong, an item does not run exactly once, or the target is missed.
"""

import argparse
import random
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

import psutil
import psycopg
from measure import print_table
from statement_log import Load, load_between, switch_on

from tests.support.fleet import Fleet
from tests.support.project import CORPUS_GATE, Project
from tests.support.servers import Postgres, Redis

TARGET, AT_SCALE = 6.5, 100
ROLE = "worker"
_MEAN_SECONDS, _IDLE_SECONDS = 0.5, 10
_CONNECTIONS = "SELECT usename FROM pg_stat_activity WHERE datname = current_database()"


@dataclass
class Phase:
    name: str
    workers: int
    start: float
    end: float
    cpu: dict[str, float]
    connections: Counter[str]
    """The most at one time, by role."""

    @property
    def seconds(self) -> float:
        return self.end - self.start


class Bench:
    def __init__(self, fleet: Fleet, postgres: Postgres, items: int) -> None:
        self.fleet, self.postgres, self.items = fleet, postgres, items

    def qualify(self, name: str, *, sides: int = 1) -> Phase:
        """A new pull. After the first, the baseline's results are known."""
        project = self.fleet.project
        number, before = len(project.pulls) + 1, len(project.marked("runs"))
        project.pull(number, {"tool": _tool(number)})
        self.fleet.announce(number)
        phase = self._measure(name, lambda: self.fleet.document(number)["verdict"])
        document, runs = self.fleet.document(number), len(project.marked("runs")) - before
        found = document["verdict"], document.counts("corpus"), runs
        if found != (wanted := ("pass", {"same": self.items}, sides * self.items)):
            sys.exit(f"{name}: the verdict, counts and runs are {found}, not {wanted}.")
        return phase

    def idle(self, seconds: float) -> Phase:
        end = time.monotonic() + seconds
        return self._measure("idle", lambda: time.monotonic() > end)

    def _measure(self, name: str, is_over: Callable[[], object]) -> Phase:
        start, before, most = time.time(), self._cpu(), Counter[str]()
        with psycopg.connect(self.fleet.database_url, autocommit=True) as connection:
            while not is_over():
                most |= Counter(role for (role,) in connection.execute(_CONNECTIONS))
                time.sleep(0.2)
        end, workers = time.time(), sum(worker.running for worker in self.fleet.workers)
        cpu = {part: seconds - before[part] for part, seconds in self._cpu().items()}
        return Phase(f"{workers}, {name}", workers, start, end, cpu, most)

    def _cpu(self) -> dict[str, float]:
        return {
            "scheduler": _cpu_of(self.fleet.scheduler.pid),
            "PostgreSQL": _cpu_of(self.postgres.process.pid),
            "workers": sum(_cpu_of(one.pid) for one in self.fleet.workers if one.running),
        }


def _cpu_of(pid: int) -> float:
    """With its descendants, living or waited for."""
    head, total = psutil.Process(pid), 0.0
    for process in [head, *head.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def _tool(version: int) -> str:
    steps = 'read seconds _ < "$1"; sleep "$seconds"; echo >> $MARKS/runs; cp "$1" "$2"'
    return f"#!/bin/sh\n# {version}\n{steps}\n"


def _lengths(total: float) -> list[float]:
    """Many are short and a few long. An item's size says nothing of its time."""
    draw = random.Random(1)
    raw = [min(5, draw.lognormvariate(0, 0.8)) for _ in range(round(total / _MEAN_SECONDS))]
    return [length * total / sum(raw) for length in raw]


def _column(phase: Phase, loads: dict[str, Load]) -> dict[str, str]:
    theirs, ours = loads[ROLE], loads["postgres"]
    each, claims = phase.workers * phase.seconds, theirs.claims

    def per_claim(amount: float) -> str:
        return f"{amount / claims:.1f}" if claims else ""

    return {
        "Seconds": f"{phase.seconds:.1f}",
        "Claims": str(claims),
        "A worker's connections, at most": f"{phase.connections[ROLE] / phase.workers:.1f}",
        "A worker's transactions a second": f"{theirs.transactions / each:.1f}",
        "A worker's ms with the write lock a second": f"{1000 * theirs.held / each:.1f}",
        "Workers' transactions for each claim": per_claim(theirs.transactions),
        "Workers' ms with the write lock for each claim": per_claim(1000 * theirs.held),
        "Of those, in the claim itself": per_claim(1000 * theirs.held_by_claims),
        "Workers' mean wait for the lock, ms": f"{1000 * theirs.waited / (theirs.locks or 1):.1f}",
        "The service's ms with the write lock a second": f"{1000 * ours.held / phase.seconds:.1f}",
        **{f"% of a core: {n}": f"{100 * s / phase.seconds:.1f}" for n, s in phase.cpu.items()},
    }


def _at_scale(phase: Phase, loads: dict[str, Load]) -> None:
    """As if pulls like this one came fast enough to keep them all as busy."""
    share = 100 / phase.seconds
    measured = {
        "Workers' connections": phase.connections[ROLE],
        "Transactions a second": sum(load.transactions for load in loads.values()) / phase.seconds,
        "% of the time with the write lock: workers": share * loads[ROLE].held,
        "% of the time with the write lock: the service": share * loads["postgres"].held,
        **{f"% of a core: {part}": share * phase.cpu[part] for part in ("scheduler", "PostgreSQL")},
    }
    rows = [
        (label, f"{amount:.1f}", f"{amount * AT_SCALE / phase.workers:.0f}")
        for label, amount in measured.items()
    ]
    print()
    print_table([("Workers", f"{phase.workers}, measured", f"{AT_SCALE}, in proportion"), *rows])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=120, help="of sleep in the whole corpus")
    parser.add_argument("--workers", type=int, default=8)
    options = parser.parse_args()
    if options.workers < 2 or options.seconds < 1:
        parser.error("it needs at least 2 workers and 1 second")
    lengths = _lengths(options.seconds)
    print(f"{len(lengths)} items of {min(lengths):.2f} to {max(lengths):.2f} s", flush=True)
    with (
        tempfile.TemporaryDirectory() as folder,
        Postgres(fsync=True) as postgres,
        Redis() as redis,
    ):
        postgres.run(f"CREATE ROLE {ROLE} LOGIN SUPERUSER")
        switch_on(postgres)
        project = Project(Path(folder))
        items = {f"corpus/{n:05}": f"{length:.3f} {n:05}\n" for n, length in enumerate(lengths)}
        project.commit({"stackqual.toml": CORPUS_GATE, "tool": _tool(0), **items})
        with Fleet(project, postgres, redis) as fleet:
            url = fleet.database_url.replace("//postgres@", f"//{ROLE}@")
            for _ in range(options.workers):
                fleet.add_worker(slots=1, database_url=url)
            bench = Bench(fleet, postgres, len(lengths))
            cold, many = bench.qualify("cold, both sides", sides=2), bench.qualify("warm")
            idle = bench.idle(min(_IDLE_SECONDS, options.seconds / 4))
            for worker in fleet.workers[1:]:
                worker.stop()
            one = bench.qualify("warm")
        phases = [one, many, cold, idle]
        loads = {phase.name: load_between(postgres, phase.start, phase.end) for phase in phases}
    columns = [{"Workers": phase.name} | _column(phase, loads[phase.name]) for phase in phases]
    print_table([[label, *(column[label] for column in columns)] for label in columns[0]])
    _at_scale(many, loads[many.name])
    faster, target = one.seconds / many.seconds, TARGET * options.workers / 8
    print(
        f"\n{many.workers} workers are {faster:.2f} times as fast as one; the target is {target:g}."
    )
    return int(faster < target)


if __name__ == "__main__":
    sys.exit(main())
