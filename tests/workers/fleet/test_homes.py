"""A build on one worker and its artifacts on another, whose home is of another length."""

import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import pytest

from stackqual.core.builds import Artifacts, Build, Checkout, Environment, Toolchain
from stackqual.core.errors import MachineFaultError
from stackqual.core.jobs import BuildRecipe, FingerprintRecipe
from stackqual.db.blob_backends import open_blobs
from stackqual.git.mirror import Mirror
from stackqual.git.transfer import WorkerMirror, stream_pack
from stackqual.settings import Settings
from stackqual_workers.artifacts import LONGEST_HOME, laid_out
from stackqual_workers.executors.builds import build
from stackqual_workers.executors.environment import fingerprint_environments
from stackqual_workers.machine import Machine
from stackqual_workers.sandbox.bubblewrap import confinement
from stackqual_workers.workspace import Workspace
from tests.support.project import NAME
from tests.support.sandbox import sandboxed

# As in a binary, what follows the path depends on the path's length.
MAKE = 'printf "#!/bin/sh\\necho $PWD; cat $PWD/data # ${#PWD}\\n" > run; chmod +x run'
TOOLCHAIN = Toolchain(fingerprints=("pwd; echo $TMPDIR",), programs=("sh",), env={}, worker=())


@pytest.fixture
def worker(project):
    project.start(data="data")
    served = Mirror(project.path / ".git")

    def download(request):
        with stream_pack(served, request) as output:
            yield from iter(partial(os.read, output, 1 << 16), b"")

    def with_home_of(length, sandbox="off"):
        home = Path(folder, "h" * (length - len(folder) - 1))
        (scratch := home / "scratch" / ("0" * 12)).mkdir(parents=True)
        settings = Settings(home=home, sandbox=sandbox)
        blobs, mirror = open_blobs(home / "blobs", f"{folder}/shared", 1), home / "mirror"
        parts = scratch, blobs, lambda repo: WorkerMirror(mirror, download), set, None
        return Workspace(Machine(settings, confinement(settings), *parts))

    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield with_home_of


def built(workspace, tree):
    seen = fingerprint_environments(FingerprintRecipe(token="", toolchains=(TOOLCHAIN,)), workspace)
    checkout = Checkout(
        repo=NAME,
        tree=tree,
        sources=tree,
        build=Build(run=MAKE, artifacts=("run", "data")),
        environment=Environment(toolchain=TOOLCHAIN, fingerprint=seen.detail[TOOLCHAIN.key]),
    )
    made = build(BuildRecipe(checkout=checkout), workspace)
    return checkout.key, Artifacts(key=made.detail["artifacts"], manifest=made.blobs["artifacts"])


def test_keys_and_artifacts_are_the_same_in_the_shortest_home_and_the_longest(worker, project):
    tree = project.head("HEAD^{tree}")
    with worker(20) as short, worker(LONGEST_HOME) as long, worker(LONGEST_HOME + 20) as too_long:
        (short_key, of_short), (long_key, of_long) = built(short, tree), built(long, tree)
        assert (short_key, of_short.key) == (long_key, of_long.key)
        for artifacts, other in ((of_short, long), (of_long, short)):
            with laid_out(artifacts, other.folder, other.blobs, sandboxed=False) as root:
                assert subprocess.check_output([root / "run"], text=True) == f"{root}\ndata"
        with pytest.raises(MachineFaultError, match=f"at most {LONGEST_HOME} bytes"):
            laid_out(of_short, too_long.folder, too_long.blobs, sandboxed=False).__enter__()


def test_artifacts_run_whether_or_not_either_worker_has_a_sandbox(worker, project):
    tree = project.head("HEAD^{tree}")
    with worker(30, sandboxed()["STACKQUAL_SANDBOX"]) as boxed, worker(40) as plain:
        for maker, user in ((boxed, plain), (plain, boxed)):
            artifacts = built(maker, tree)[1]
            with (
                laid_out(artifacts, user.folder, user.blobs, sandboxed=user is boxed) as root,
                user.task_context(Build(run="./run"), {"tree": root}) as context,
            ):
                assert context.run("./run").log.read_text().endswith("\ndata")
