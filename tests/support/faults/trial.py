"""One disturbed run, and all the ways in which it may differ from the undisturbed one."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from random import Random

import psutil
import psycopg

from tests.support.faults.reference import undisturbed
from tests.support.faults.story import LABEL, Story
from tests.support.faults.strikes import Strikes
from tests.support.faults.team import Team
from tests.support.fleet import Fleet
from tests.support.servers import Postgres, Redis

_LEASE_SECONDS, _ITEM_SECONDS = 3, 0.2
_SETTLE_SECONDS = 120
_LEFT_OVER = {
    "jobs": "SELECT count(*) FROM jobs",
    "leases": "SELECT count(*) FROM leases",
    "unrecorded deliveries": "SELECT count(*) FROM backlog",
    "open qualifications": "SELECT count(*) FROM qualifications WHERE state <> 'finished'",
}
_PASSES = """
SELECT substr(pulls.key, 2)::int, head, inputs::json #>> '{stack,candidate,tree}' FROM verdicts
JOIN qualifications ON qualifications.id = qualification_id JOIN pulls ON pulls.id = pull_id
WHERE verdicts.judgement::json ->> 'verdict' = 'pass'
"""
_CUT_SHORT = "SELECT count(*) FROM qualifications WHERE judgement::text LIKE '%before it finished%'"


@dataclass
class Outcome:
    faults: Counter = field(default_factory=Counter)
    verdicts: Counter = field(default_factory=Counter)
    idle_faults: int = 0
    deliveries: int = 0
    superseded: int = 0
    """Qualifications that a push stopped while they ran."""
    late_items: int = 0
    """Runs that woke up without a lease, and gave a wrong output."""
    problems: list[str] = field(default_factory=list)


def trial(project, *, seed, faults, gap, s3=None):
    """The seed fixes the pulls and the order of the faults, but not the instant of each."""
    story, outcome = Story(project, Random(seed)), Outcome()
    story.pace(_ITEM_SECONDS)
    try:
        with (
            Postgres() as postgres,
            Redis() as redis,
            Fleet(project, postgres, redis, s3, lease_seconds=_LEASE_SECONDS) as fleet,
        ):
            for labels in ([LABEL], [LABEL], [LABEL], []):
                fleet.add_worker(*labels, wait=False)
            for worker in fleet.workers:
                worker.wait_until_ready()
            team, strikes = Team(story, fleet.url), Strikes(fleet, postgres, redis, Random(seed))
            with team.http:
                _disturb(fleet, team, partial(strikes.run, faults, gap))
                outcome.problems += _once_none(lambda: _left_over(fleet))
                final = {
                    (number, len(one.acts) - 1): team.look(number, len(one.acts) - 1)
                    for one in story.episodes
                    for number in one.numbers
                }
            with psycopg.connect(fleet.database_url) as database:
                passes = database.execute(_PASSES).fetchall()
                stored = {guid for (guid,) in database.execute("SELECT guid FROM deliveries")}
                (outcome.superseded,) = database.execute(_CUT_SHORT).fetchone()
            outcome.problems += [
                f"{p.name} died:\n{p.said}" for p in fleet.processes if not p.running
            ]
        outcome.problems += _once_none(lambda: _left_running(project.home.parent))
    finally:
        for process in _working_in(project.home.parent):
            with suppress(psutil.NoSuchProcess):
                process.kill()
    outcome.problems += [f"Delivery {guid} is lost" for guid in set(team.acknowledged) - stored]
    outcome.problems += _differences(undisturbed(story), final, team.seen, passes)
    outcome.faults, outcome.idle_faults = strikes.counted, strikes.idle
    outcome.deliveries, outcome.late_items = len(team.acknowledged), strikes.spoiled
    outcome.verdicts = Counter(document["verdict"] for document in final.values())
    return outcome


def _disturb(fleet, team, strike):
    """The team works until the faults are over and all that it began has its verdict."""
    calm, abandoned = threading.Event(), threading.Event()

    def work():
        while not (calm.is_set() and team.story.told_all):
            if abandoned.is_set():
                return
            team.step(begin=True)
        while not (team.idle or abandoned.is_set()):
            team.step(begin=False)

    def check():
        if working.done():
            working.result()
        for process in fleet.processes:
            assert "Traceback" not in process.said, f"{process.name}:\n{process.said[-8000:]}"

    with ThreadPoolExecutor(1) as pool:
        working = pool.submit(work)
        try:
            strike(check)
            calm.set()
            deadline = time.monotonic() + _SETTLE_SECONDS
            while not wait([working], timeout=1).done:
                check()
                assert time.monotonic() < deadline, f"These have no verdict: {team.open_pulls}"
            check()
        finally:
            abandoned.set()


def _differences(expected, final, seen, passes):
    for (number, act), document in final.items():
        for name, value in expected[number, act].items():
            if document[name] != value:
                yield f"#{number} ended with {name} {document[name]}, not {value}"
    for (number, act), documents in seen.items():
        for name, good in [("verdict", "pass"), ("stack_verdict", "pass"), ("ready", True)]:
            if expected[number, act][name] != good and any(d[name] == good for d in documents):
                yield f"FALSE PASS: #{number} was shown with {name} {good} after act {act}"
    deserved = {
        (number, document["head"], document["candidate"]["tree"])
        for (number, _), document in expected.items()
        if document["verdict"] == "pass"
    }
    for number, head, _ in set(passes) - deserved:
        yield f"FALSE PASS: one is stored for #{number} at {head}"


def _once_none(problems, seconds=20):
    """What was cancelled last may take a moment to end."""
    deadline = time.monotonic() + seconds
    while (found := problems()) and time.monotonic() < deadline:
        time.sleep(0.2)
    return found


def _left_over(fleet):
    with psycopg.connect(fleet.database_url) as database:
        counts = {what: database.execute(ask).fetchone()[0] for what, ask in _LEFT_OVER.items()}
    stuck = [f"{number} {what} are left" for what, number in counts.items() if number]
    return stuck + [left for worker in fleet.workers for left in _left_running(worker.home)]


def _left_running(folder):
    return [f"A process is left: {' '.join(p.info['cmdline'])}" for p in _working_in(folder)]


def _working_in(folder):
    """Only the fleet's processes and their commands have a working directory there."""
    processes = psutil.process_iter(["cwd", "cmdline"])
    return [p for p in processes if f"{p.info['cwd']}/".startswith(f"{folder}/")]
