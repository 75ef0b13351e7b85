"""The faults. They overlap, but each part suffers one at a time.

A fault is a generator that yields whenever it has to wait, so that one thread runs them all.
"""

import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import shuffle

import psutil
import psycopg

KILL_WORKER, PAUSE_WORKER = "Worker killed", "Worker paused past its lease"
KILL_WEB, KILL_SCHEDULER = "Web process killed", "Scheduler killed"
RESTART_REDIS, RESTART_POSTGRES = "Redis restarted empty", "PostgreSQL crashed"
KINDS = [KILL_WORKER, PAUSE_WORKER, KILL_WEB, KILL_SCHEDULER, RESTART_REDIS, RESTART_POSTGRES]
_PATIENCE_SECONDS = 120
_HOLDERS = "SELECT holder FROM leases"
_OPEN = "SELECT id FROM qualifications WHERE state IN ('queued', 'running')"


class Strikes:
    def __init__(self, fleet, postgres, redis, random):
        self.fleet, self.random = fleet, random
        self.postgres, self.redis = postgres, redis
        self.counted = Counter()
        """Those with one and the same qualification open just before and just after."""
        self.idle = self.spoiled = 0
        self._down, self._frozen, self._connection = set(), {}, None

    def run(self, number, gap, check):
        """Until that many have counted. ``check`` raises if there is no point in going on."""
        plan = []
        while len(plan) < number:
            plan += self.random.sample(KINDS, len(KINDS))
        self._plan, self._due, self._gap, active = plan[:number], 0, gap, {}
        try:
            while self._plan or active:
                check()
                if self._plan and time.monotonic() > self._due:
                    self._due, kind = float("inf"), self._plan.pop(0)
                    active[self._strike(kind)] = kind, time.monotonic() + _PATIENCE_SECONDS
                for fault, (kind, deadline) in list(active.items()):
                    assert time.monotonic() < deadline, f"The fleet is stuck at: {kind}"
                    if next(fault, "over") == "over":
                        del active[fault]
                time.sleep(0.05)
        finally:
            for frozen in self._frozen.values():
                _each(psutil.Process.resume, frozen)
            if self._connection:
                self._connection.close()

    def _strike(self, kind):
        while not ((before := self._ask(_OPEN)) and (part := self._victim(kind))):
            yield
        self._down.add(part)
        course = self._pause(part) if kind == PAUSE_WORKER else self._kill(part)
        next(course)
        self._due = time.monotonic() + self._gap * self.random.uniform(0.2, 1.8)
        after = self._ask(_OPEN)
        yield from course
        self._down.remove(part)
        while after is None:  # While the database is down, no verdict is reached.
            yield
            after = self._ask(_OPEN)
        if before & after:
            self.counted[kind] += 1
        else:
            self.idle += 1
            self._plan.append(kind)

    def _victim(self, kind):
        """A worker is struck only while it holds a job, and paused only amid a corpus."""
        holders = self._ask(_HOLDERS) or set()
        busy = [worker for worker in self.fleet.workers if _names(worker) & holders]
        parts = {
            KILL_WORKER: busy,
            PAUSE_WORKER: busy,
            KILL_WEB: [self.fleet.web],
            KILL_SCHEDULER: [self.fleet.scheduler],
            RESTART_REDIS: [self.redis],
            RESTART_POSTGRES: [self.postgres],
        }[kind]
        parts = [part for part in parts if part not in self._down]
        shuffle(parts)  # Not from the seed, which would then depend on how often it has looked.
        return next((part for part in parts if kind != PAUSE_WORKER or self._freeze(part)), None)

    def _kill(self, part):
        is_server = part in (self.postgres, self.redis)
        part.stop() if is_server else part.kill()
        yield
        yield from _wait(self.random.uniform(0, self._gap))
        if is_server:
            part.start()
            return
        part.start(wait=False)
        while not part.is_ready:
            assert part.running, f"{part.name} did not start again:\n{part.said}"
            yield

    def _freeze(self, worker):
        """With its commands, like a suspended machine. False if that caught no item running."""
        if not _items(family := _family(worker)):
            return False
        frozen = self._frozen[worker] = []
        while fresh := [process for process in family if process not in frozen]:
            frozen += fresh
            _each(psutil.Process.suspend, fresh)
            family = _family(worker)
        if not (caught := bool(_items(frozen))):
            _each(psutil.Process.resume, self._frozen.pop(worker))
        return caught

    def _pause(self, worker):
        """Once its leases are gone its items are spoiled, so that it shows if they ever count."""
        yield
        while (holders := self._ask(_HOLDERS)) is None or holders & _names(worker):
            yield
        _, *commands = frozen = self._frozen[worker]
        for path in _items(commands):
            path.write_text("This run has no lease, and its output must not be recorded.\n")
            self.spoiled += 1
        _each(psutil.Process.resume, commands)
        yield from _wait(0.3)  # So it wakes to find their results.
        _each(psutil.Process.resume, frozen)
        del self._frozen[worker]

    def _ask(self, query):
        """None while the database is away."""
        try:
            if self._connection is None or self._connection.closed:
                self._connection = psycopg.connect(self.fleet.database_url, autocommit=True)
            return {value for (value,) in self._connection.execute(query)}
        except psycopg.OperationalError:
            return None


def _wait(seconds):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        yield


def _each(act, processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            act(process)


def _names(worker):
    """A process is known in the database by its scratch folder's name."""
    return {path.name for path in worker.home.glob("scratch/*")}


def _family(worker):
    with suppress(psutil.NoSuchProcess):
        return [(head := psutil.Process(worker.pid)), *head.children(recursive=True)]
    return []


def _items(processes):
    """The private copies of the items that these are running the tool on."""
    found = set()
    for process in processes:
        with suppress(psutil.Error):
            match process.cmdline():
                case [_, tool, item, _] if tool.endswith("/bin/tool"):
                    found.add(Path(item))
    return found
