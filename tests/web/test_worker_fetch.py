"""A worker with a home of its own, fetching its trees from the service."""

import os
import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from sqlalchemy import update

from stackqual.admin.access import create_token, revoke_token
from stackqual.core.errors import MachineFaultError, OutageError, StackqualError
from stackqual.core.roles import Role
from stackqual.db.tables import HeartbeatRow
from stackqual.git import transfer, trees
from stackqual.git.program import git
from stackqual.git.transfer import WorkerMirror, stream_pack
from stackqual.qualifications.inputs import sources_of, with_other_repositories
from stackqual.queue import workers
from stackqual.settings import Settings
from stackqual_workers.service_client import ServiceClient
from stackqual_workers.workspace import CancelledError
from tests.support.desk import Desk
from tests.support.project import NAME
from tests.support.servers import free_port

NOISE = random.Random(1).randbytes(100_000).hex()


class Scene:
    def __init__(self, desk, url, home):
        self.desk, self.context, self.home = desk, desk.context, home
        self.served = self.context.mirror(NAME)
        self.settings = {"url": url, "token": create_token(self.context, "w", Role.WORKER)}

    def worker(self, **changed):
        return ServiceClient(Settings(home=self.home, **self.settings | changed)).mirror(NAME)

    def candidate(self, number):
        self.desk.project.pull(number, {f"src/{number}": str(number)})
        self.desk.announce(number)
        return self.desk.stack(number).candidate

    def download(self, request):
        with stream_pack(self.served, request) as output:
            yield from iter(partial(os.read, output, 1 << 12), b"")

    def assert_whole(self, *ids):
        git((worker := self.worker()).path, "fsck", "--full")
        for id in ids:
            files = list(trees.files(self.served, id))
            assert list(trees.files(worker, id)) == files != []
            assert all(file.blob in worker.repository for file in files)


@pytest.fixture
def scene(server, project, tmp_path):
    app, client = server
    project.start(**{"src/noise": NOISE, "other": "other"})
    desk = Desk(project)
    with desk.context:
        app.state.context = desk.context
        yield Scene(desk, str(client.base_url), tmp_path / "worker")


def obtain(mirror, *ids):
    mirror.obtain(ids, lambda: None)


def packs(mirror):
    return sorted(path.stat().st_size for path in mirror.path.glob("objects/pack/*.pack"))


def test_trees_of_no_commit_arrive_and_outlive_garbage_collection_on_both_ends(scene):
    commit, tree = (candidate := scene.candidate(1)).commit, candidate.tree
    cut = sources_of(scene.served, tree, ("src/1",))
    grafted = with_other_repositories(scene.served, tree, {"acme/other": cut})
    ids = cut, grafted, trees.folder_id(scene.served, tree, "src"), commit
    git(scene.served.path, "gc", "-q", "--prune=now")
    obtain(worker := scene.worker(), *ids, sources_of(scene.served, tree, ("nothing",)))
    git(worker.path, "gc", "-q", "--prune=now")
    scene.assert_whole(*ids)
    assert git(worker.path, "rev-list", "--count", commit) == b"1\n"
    obtain(scene.worker(url=f"http://127.0.0.1:{free_port()}"), *ids)  # Nobody is asked again.
    token = scene.settings["token"].encode()
    assert not [p for p in scene.home.rglob("*") if p.is_file() and token in p.read_bytes()]


def test_each_object_is_downloaded_once_however_many_jobs_want_it(scene, monkeypatch):
    first, *later = (scene.candidate(number).tree for number in (1, 2, 3))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: obtain(scene.worker(), first), range(4)))
    obtain(worker := scene.worker(), later[0])
    small, large = packs(worker)
    assert small < 1000 < 100_000 < large
    monkeypatch.setattr(transfer, "MAX_PACKS", 2)
    obtain(worker, later[1])
    assert len(packs(worker)) < 3
    scene.assert_whole(first, *later)


def test_a_fetch_that_breaks_off_leaves_nothing_to_be_trusted(scene):
    tree, path = scene.candidate(1).tree, scene.worker().path
    folder = trees.folder_id(scene.served, tree, "src")

    def halved(request):
        yield b"".join(scene.download(request))[:50_000]

    def with_a_hole(request):
        return scene.download(request.model_copy(update={"have": [folder]}))

    for download in (halved, with_a_hole):
        with pytest.raises(MachineFaultError):
            obtain(WorkerMirror(path, download), tree)
    (path / "incoming-killed").mkdir()
    (path / "refs/stackqual/held").mkdir(parents=True)
    (path / f"refs/stackqual/held/{tree}.lock").touch()
    obtain(scene.worker(), tree)
    scene.assert_whole(tree)
    assert not list(path.glob("incoming-*"))


def test_a_job_that_waits_for_anothers_fetch_can_be_cancelled(scene):
    tree = scene.candidate(1).tree

    def cancelled():
        raise CancelledError

    def meanwhile(request):
        with pytest.raises(CancelledError):
            scene.worker().obtain([tree], cancelled)
        yield from scene.download(request)

    obtain(WorkerMirror(scene.worker().path, meanwhile), tree)
    scene.assert_whole(tree)


def test_only_a_service_that_is_away_is_worth_waiting_for(scene):
    tree, admin = scene.candidate(1).tree, create_token(scene.context, "admin", Role.ADMIN)
    with pytest.raises(OutageError, match="cannot be reached"):
        obtain(scene.worker(url=f"http://127.0.0.1:{free_port()}"), tree)
    revoked = create_token(scene.context, "gone", Role.WORKER)
    revoke_token(scene.context, "gone")
    for changed, id, said in (
        ({}, "f" * 40, "has no tree f"),
        ({"token": admin}, tree, "needs a token with the role worker"),
        ({"token": revoked}, tree, "is revoked"),
        ({"url": f"{scene.settings['url']}/api/v1"}, tree, "check STACKQUAL_URL"),
    ):
        with pytest.raises(MachineFaultError, match=said) as raised:
            obtain(scene.worker(**changed), id)
        assert not isinstance(raised.value, OutageError)
    for url in ("web:8000", "http://", "http://127.0.0.1:port"):
        with pytest.raises(StackqualError, match="STACKQUAL_URL cannot be"):
            scene.worker(url=url)


def test_a_worker_is_admitted_only_with_its_own_token_and_the_services_version(scene):
    def admission(**changed):
        return ServiceClient(Settings(home=scene.home, **scene.settings | changed)).admission()

    assert admission().repo is None
    assert admission(token=create_token(scene.context, "s", Role.WORKER, NAME)).repo == NAME
    for changed, said in (
        ({"token": create_token(scene.context, "a", Role.ADMIN)}, "has another role"),
        ({"token": "sq_none"}, "is not known there"),
        ({"token": "sq_é"}, "characters that no token has"),
        ({"url": f"{scene.settings['url']}/api/v1"}, "check STACKQUAL_URL"),
    ):
        with pytest.raises((StackqualError, MachineFaultError), match=said):
            admission(**changed)
    with pytest.raises(OutageError, match="cannot be reached"):
        admission(url=f"http://127.0.0.1:{free_port()}")
    workers.scheduler_heartbeat(scene.context)
    with scene.context.database.write() as session:
        session.execute(update(HeartbeatRow).values(version="0.0.1"))
    with pytest.raises(StackqualError, match=r"the service is 0\.0\.1"):
        admission()
