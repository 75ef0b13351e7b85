"""One fleet of real processes, on PostgreSQL, Redis and S3. Each test leaves it as it was."""

import itertools
import signal
from datetime import timedelta

import pytest
from redis import Redis as RedisClient

from stackqual.db.blob_backends import open_blobs
from stackqual.db.columns import now
from tests.support.fleet import Fleet
from tests.support.forked import run_forked
from tests.support.modules import LFS, lfs_object, library, link
from tests.support.processes import FAMILY, alive
from tests.support.project import NAME, Document, Project, tool, wait_for
from tests.support.servers import Redis

POLICY = """
[builds.default]
run = "cp tool built"
inputs = ["tool"]
artifacts = ["built"]
caches = ["notes"]
incremental = true

[corpora.items]
path = "corpus"

[gates.corpus]
kind = "corpus"
corpus = "items"
run = ["{tree}/built", "{input}", "{output}"]
paths = ["tool"]
jobs = 1

[gates.job]
kind = "command"
run = "sh job.sh"
paths = ["job.sh"]

[gates.gpu]
kind = "command"
run = "true"
paths = ["kernel"]
worker = ["gpu"]
"""
UNTIL_RELEASED = "while [ ! -e $MARKS/release ]; do sleep 0.05; done"
HELD = f"echo $$ >> $MARKS/began; {UNTIL_RELEASED}"
NUMBERS = itertools.count(1)


@pytest.fixture(scope="module")
def broker():
    with Redis() as server:
        yield server


@pytest.fixture(scope="module")
def shared(tmp_path_factory, postgres, broker, s3):
    project = Project(tmp_path_factory.mktemp("fleet"))
    project.start(POLICY, **{"job.sh": "true", ".gitattributes": LFS})
    lib = library(project.path.with_name("lib"), {"value": "old"})
    link(project, "lib", lib.head(), "../lib")
    lib.commit({"value": "new"})
    # No lease runs out within a test, so whatever comes back was handed back.
    with Fleet(project, postgres, broker, s3, lease_seconds=600, worker_wait_seconds=1) as fleet:
        fleet.add_worker()
        yield fleet


@pytest.fixture
def fleet(shared):
    for mark in shared.project.marks.iterdir():
        mark.unlink()
    yield shared
    release(shared)
    if not shared.workers[0].running:
        shared.workers[0].start()


def open_pull(fleet, files, **more):
    fleet.project.pull(number := next(NUMBERS), files, **more)
    fleet.announce(number)
    return number


def begin(fleet, job=HELD):
    """A pull whose job is running."""
    number = open_pull(fleet, {"job.sh": f"# {next(NUMBERS)}\n{job}"})
    wait_for(lambda: fleet.project.marked("began"))
    return number


def release(fleet):
    (fleet.project.marks / "release").touch()


def test_a_worker_gets_submodules_and_lfs_content(fleet):
    project, number = fleet.project, next(NUMBERS)
    project.git("checkout", "-q", "-B", "bump", "main")
    link(project, "lib", project.git("-C", "../lib", "rev-parse", "HEAD"))
    pointer = lfs_object(project.path / ".git", b" content")
    project.pull(number, {"a.bin": pointer, "job.sh": "cat lib/value a.bin > $MARKS/seen"}, "bump")
    fleet.announce(number)
    assert (fleet.verdict(number)["verdict"], project.marked("seen")) == ("pass", ["new content"])


def test_a_stack_is_qualified_and_either_web_process_reports_it(fleet):
    other = fleet.add_web(wait=False)
    lower = open_pull(fleet, {"tool": tool("env >> $MARKS/env")})
    broken = {"tool": tool('case "$1" in *b.txt) echo "no beta" >&2; exit 1;; esac')}
    upper = open_pull(fleet, broken, start=f"pr{lower}", base=f"pr{lower}")
    failed = fleet.verdict(upper)
    assert (failed["verdict"], failed.counts("corpus")) == ("fail", {"same": 2, "regressed": 1})
    assert fleet.verdict(lower)["verdict"] == "pass"

    other.wait_until_ready()
    told = Document(other.http.get(f"{fleet.pull_url(upper)}/qualification").json())
    assert (told["verdict"], told["candidate"]) == ("fail", failed["candidate"])
    assert other.stop() == 0

    seen = "\n".join(fleet.project.marked("env"))
    assert "PATH=" in seen
    assert [word for word in ("STACKQUAL_", "AWS_", fleet.worker_token) if word in seen] == []
    assert not list(fleet.folder.rglob("stackqual.db"))


def test_a_labelled_gate_says_no_worker_and_resumes_when_one_comes(fleet):
    number = open_pull(fleet, {"kernel": "new"})
    waiting = fleet.verdict(number)
    assert (waiting["verdict"], waiting.codes) == ("inconclusive", ["no_worker"])
    assert "gpu" in waiting.message
    broken = fleet.add_worker("gpu", fingerprint="echo no device; exit 3")
    wait_for(lambda: "exited 3: no device" in fleet.document(number).message)
    assert broken.stop() == 0
    worker = fleet.add_worker("gpu", fingerprint="echo gfx1250; echo driver 6.4")
    wait_for(lambda: fleet.document(number)["verdict"] == "pass")
    printed = [seen["fingerprint"] for seen in fleet.document(number)["environments"]]
    assert ["gfx1250", "driver 6.4"] in printed
    assert worker.stop() == 0


def test_superseded_work_is_killed(fleet):
    number = begin(fleet, FAMILY + HELD)
    assert len(alive(fleet.project)) == 4
    fleet.project.pull(number, {"job.sh": "true # mended"})
    fleet.announce(number)
    wait_for(lambda: not alive(fleet.project), seconds=30)
    assert fleet.verdict(number)["verdict"] == "pass"


def test_a_drained_worker_finishes_its_job_and_takes_no_other(fleet):
    worker, number = fleet.workers[0], begin(fleet)
    worker.signal(signal.SIGTERM)
    wait_for(lambda: "Draining" in worker.said)
    later = open_pull(fleet, {"job.sh": "echo ran >> $MARKS/later"})
    assert fleet.verdict(later).codes == ["no_worker"]
    release(fleet)
    assert worker.wait() == 0
    assert fleet.verdict(number)["verdict"] == "pass"
    assert (len(fleet.project.marked("began")), fleet.project.marked("later")) == (1, [])
    worker.start()
    wait_for(lambda: fleet.document(later)["verdict"] == "pass")


def test_a_second_signal_hands_the_job_back_with_its_results(fleet):
    worker = fleet.workers[0]
    body = f'basename "$1" >> $MARKS/ran; if [ $(wc -l < $MARKS/ran) = 3 ]; then {HELD}; fi'
    number = open_pull(fleet, {"tool": tool(body)})
    wait_for(lambda: fleet.project.marked("began"))
    worker.signal(signal.SIGTERM)
    wait_for(lambda: "Draining" in worker.said)
    assert worker.stop() == 0
    release(fleet)
    worker.start()
    wait_for(lambda: fleet.document(number)["verdict"] == "pass")
    *first, again = fleet.project.marked("ran")
    assert (sorted(first), again) == (["a.txt", "b.txt", "c.txt"], first[2])


def test_a_killed_worker_leaves_no_command_and_its_successor_frees_its_lease(fleet):
    worker, number = fleet.workers[0], begin(fleet, FAMILY + HELD)
    worker.kill()
    wait_for(lambda: not alive(fleet.project))
    release(fleet)
    worker.start()
    wait_for(lambda: fleet.document(number)["verdict"] == "pass")


def test_running_work_outlives_the_service_and_the_database(fleet, postgres):
    number = begin(fleet)
    first, second = fleet.scheduler, fleet.add_scheduler()
    assert "stands by" in second.said
    first.kill()
    wait_for(lambda: "is active" in second.said)
    fleet.web.kill()
    postgres.stop()
    try:
        fleet.web.start(wait=False)
        wait_for(lambda: "Waiting for it" in fleet.web.said and "stands by" in second.said)
    finally:
        postgres.start()
    fleet.web.wait_until_ready()
    wait_for(lambda: second.said.count("is active") > 1)
    release(fleet)
    assert fleet.verdict(number)["verdict"] == "pass"
    assert len(fleet.project.marked("began")) == 1
    fleet.schedulers.reverse()


def test_work_continues_without_redis_and_its_listeners_come_back(fleet, broker):
    broker.stop()
    try:
        number = open_pull(fleet, {"job.sh": "true # with no broker"})
        assert fleet.verdict(number)["verdict"] == "pass"
    finally:
        broker.start()
    with RedisClient.from_url(broker.url) as client:
        wait_for(lambda: len(client.client_list("pubsub")) == 2)  # The scheduler and the worker.
        assert [key for key in client.scan_iter() if client.type(key) == b"list"] == []


def test_serve_without_the_broker_does_not_work_beside_the_scheduler(fleet):
    done = run_forked(
        ["serve", "--port", 0], fleet.folder, fleet.env | {"STACKQUAL_BROKER_URL": ""}
    )
    assert (done.returncode, "A scheduler is running" in done.stderr) == (2, True)


def test_check_stays_out_of_the_fleet_whose_variables_are_set(fleet):
    project = fleet.project
    project.branch("mine", {"job.sh": "true # not for the fleet"}, "main")
    refs = project.home / "mirrors" / f"{NAME}.git" / "refs"
    before = sorted(refs.rglob("*"))
    nowhere = {"STACKQUAL_DATABASE_URL": f"{fleet.database_url}_absent"}
    project.env, kept = project.env | fleet.shared | nowhere, project.env
    try:
        assert project.check("mine", "--name", NAME)["verdict"] == "pass"
    finally:
        project.env = kept
    assert (project.home / "local" / "stackqual.db").exists()
    assert sorted(refs.rglob("*")) == before


def test_a_worker_makes_an_output_of_a_superseded_qualification_again(fleet, s3, monkeypatch):
    number = open_pull(fleet, {"tool": tool('echo more >> "$1"')})
    address = f"/api/v1/qualifications/{fleet.verdict(number)['id']}"
    fleet.project.pull(number, {"notes": "pushed over"})
    fleet.announce(number)
    wait_for(lambda: fleet.http.get(address).json()["superseded"])
    before, item = fleet.http.get(address).json(), f"{address}/gates/corpus/%s?path=a.txt"
    for name, value in s3.env.items():
        monkeypatch.setenv(name, value)
    blobs = open_blobs(fleet.project.home / "blobs", fleet.shared["STACKQUAL_BLOB_URL"], 1)
    output = fleet.http.get(item % "item").json()["outputs"]["candidate"]["blob"]
    assert blobs.delete(output, now() + timedelta(days=1))
    admin, workers = fleet.token("admin"), fleet.http.get("/api/v1/workers").json()["items"]

    def ask():
        assert fleet.http.post(item % "outputs", headers=admin).json()["state"] == "making"
        wait_for(lambda: fleet.http.get(item % "outputs").json()["state"] != "making")
        return fleet.http.get(item % "outputs").json()

    for verb, state in (("drain", "failed"), ("resume", "stored")):
        for one in workers:
            fleet.http.post(f"/api/v1/workers/{one['name']}/{verb}", headers=admin)
        assert ask()["state"] == state
    assert "+more" in fleet.http.get(item % "item.diff").text
    assert fleet.http.get(address).json() == before
