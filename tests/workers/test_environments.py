"""What is recorded of where a result came from, and what of it keys the result."""

import os
import platform

from pydantic import TypeAdapter
from sqlalchemy import select

from stackqual.core.observations import Observation
from stackqual.db.tables import ObservationRow
from stackqual.github.context import ServiceContext
from stackqual.settings import Settings
from tests.support.project import CORPUS_GATE, tool

# Like a pyenv or rustup shim, it stays the same while what it starts changes.
SHIM = '#!/bin/sh\n[ "$1" = --version ] && exec cat {marks}/version\nexec "$@"\n'


def observations(project):
    with ServiceContext(Settings(home=project.home)) as context, context.database.read() as session:
        stored = session.scalars(select(ObservationRow.observation))
        return list(map(TypeAdapter(Observation).validate_json, stored))


def test_a_result_names_its_host_tools_and_fingerprint_and_is_keyed_on_them(project):
    (folder := project.marks / "bin").mkdir()
    for name in ("gcc-14", "launcher"):
        (folder / name).write_text(SHIM.format(marks=project.marks))
        (folder / name).chmod(0o755)
    (version := project.marks / "version").write_text("The compiler\ngcc 14.1\n")
    project.env = {"PATH": f"{folder}:{os.environ['PATH']}", "STACKQUAL_FINGERPRINT": "seq 5"}
    run = 'run = "launcher true && gcc-14 ./tool {input} {output}"\n'
    run += 'fingerprint = "echo image 1; echo driver 2"'
    project.start(CORPUS_GATE.rpartition("run = ")[0] + run)
    project.pull(1, {"tool": tool('echo >> $MARKS/runs; case "$1" in *b.txt) exit 1;; esac')})

    [seen] = project.check(1)["environments"]
    assert seen["fingerprint"] == ["1", "2", "3", "4", "5", "image 1", "driver 2"]
    versions = {found["name"]: found["version"] for found in seen["tools"]}
    assert versions == {"gcc-14": "gcc 14.1", "launcher": None}
    results = [run for run in observations(project) if run.seconds]
    assert len(results) >= 6
    assert {(run.host, run.environment) for run in results} == {(platform.node(), seen["id"])}

    runs = len(project.marked("runs"))
    project.check(1)
    assert len(project.marked("runs")) == runs
    version.write_text("gcc 14.2\n")
    project.check(1)
    assert len(project.marked("runs")) == 2 * runs
    project.env["STACKQUAL_FINGERPRINT"] = "seq 6"
    project.check(1)
    assert len(project.marked("runs")) == 3 * runs
