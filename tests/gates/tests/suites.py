"""Runs a ``tests`` gate on a folder with no sandbox, and judges two such runs."""

import os
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

from stackqual.core.gate_context import GateContext
from stackqual.core.policy_fields import Limits
from stackqual.db.blobs import BlobStore
from stackqual.gates.runs import Ending
from stackqual.gates.task import TaskContext
from stackqual.gates.tests import gate
from stackqual.gates.tests.gate import SuiteTally
from stackqual.gates.tests.removed import RemovedTests
from stackqual.gates.tests.runs import attempt_of, compare_runs


class Runner:
    def run(self, launch, mounts):
        with launch.stderr.open("wb") as log:
            done = subprocess.run(
                launch.argv, cwd=launch.cwd, env=launch.env, stdout=log, stderr=log
            )
        return Ending(done.returncode)


class Suite:
    def __init__(self, folder):
        self.folder, self.tree = folder, folder / "tree"
        self.tree.mkdir()
        # Under `make test`, these would change what an inner make prints.
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(("MAKE", "MFLAGS"))}

    def write(self, files):
        for name, text in files.items():
            path = self.tree / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            path.chmod(0o755)

    def prepare(self, command):
        subprocess.run(["sh", "-ec", command], cwd=self.tree, env=self.env, check=True)

    def run(self, command, **keys):
        scratch, blobs = Path(tempfile.mkdtemp(dir=self.folder)), BlobStore(self.folder / "blobs")
        context = TaskContext(
            Runner(), blobs, Limits(), self.env, scratch, {"tree": str(self.tree)}, None
        )
        observation = gate.TestsGate(kind="tests", run=command, **keys).execute(None, None, context)
        self.printed = context.runs[0][1].log.read_text()
        return observation

    def replay(self, text, exit=0, **keys):
        (self.folder / "replayed").write_text(text)
        return self.run(f"cat ../replayed; exit {exit}", **keys)


def states(run):
    return {name: state.value for name, state in attempt_of(run).results.states.items()}


def files(run):
    return attempt_of(run).results.files


def judged(baseline, candidate, changed=(), waived=()):
    given = {"name": "unit", "is_waived": lambda path: path in waived}
    context = GateContext(**dict.fromkeys(GateContext.__dataclass_fields__) | given)
    changes = [SimpleNamespace(path=path, status="modified", inside=()) for path in changed]
    sides = [baseline] * 2, [candidate] * 2
    return SuiteTally(context, *sides, RemovedTests(compare_runs(*sides, changes))).result()


def codes(*sides, **keys):
    return [reason.code for reason in judged(*sides, **keys).reasons]


def regressed(baseline, candidate):
    return [
        item.path for item in judged(baseline, candidate).items if item.transition == "regressed"
    ]
