"""What happens where there is no sandbox, and what the operator's settings do to it."""

import os
import shutil
import subprocess

import pytest

from stackqual.core.errors import StackqualError
from stackqual.core.policy_fields import Limits
from stackqual.gates.runs import Launch, Mounts
from stackqual.settings import Settings
from stackqual.stacks.run_approvals import approve
from stackqual_workers import folders
from stackqual_workers.runner_process import RunnerProcess
from stackqual_workers.sandbox.bubblewrap import SCRATCH, Layout, View, confinement
from tests.support.desk import Desk
from tests.support.project import CORPUS_GATE, NAME, tool, wait_for

MARKING = '[builds.default]\nrun = "echo >> $MARKS/runs"\n'


@pytest.mark.sqlite
def test_an_outsiders_approved_pull_does_not_run_without_a_sandbox(project):
    project.start(MARKING + CORPUS_GATE)
    head = project.pull(1, {"tool": tool("echo >> $MARKS/runs")}, isCrossRepository=True)
    desk = Desk(project)
    with desk.context:
        desk.announce(1)
        approve(desk.context, NAME, 1, head, "maintainer")
        with project.spawn("serve", "--port", 0, stdout=subprocess.DEVNULL) as service:
            try:
                wait_for(lambda: desk.peek(1).verdict)
            finally:
                service.terminate()
            service.communicate()
        document = desk.peek(1)
    assert ({r.code for r in document.reasons}, document.sandboxed) == ({"infrastructure"}, False)
    assert "only in a sandbox" in document.reasons[0].message
    for command in ("repro", "bisect"):
        done = project.run(command, 1, "--name", NAME, "--gate", "corpus", "--item", "a.txt")
        assert "only in a sandbox" in " ".join((done.stdout + done.stderr).split())
    assert project.marked("runs") == []


def test_a_sandbox_that_stops_working_is_a_fault_of_the_machine(boxed, tmp_path):
    once = tmp_path / "bin/bwrap"
    once.parent.mkdir()
    once.write_text(f'#!/bin/sh\nmkdir {tmp_path}/used && exec {shutil.which("bwrap")} "$@"\n')
    once.chmod(0o755)
    boxed.env |= {"STACKQUAL_SANDBOX": "auto", "PATH": f"{once.parent}:/usr/bin:/bin"}
    boxed.start(MARKING + CORPUS_GATE)
    boxed.pull(1, {"change": ""})
    checked = boxed.check(1)
    assert (checked.codes, "the sandbox failed" in checked.message) == (["infrastructure"], True)
    assert boxed.marked("runs") == []


def test_secrets_stay_hidden_in_a_folder_that_the_operator_lists(boxed, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(boxed.user))
    names = ["keys/app.pem", ".ssh/id", ".cargo/credentials.toml", ".cargo/config.toml"]
    for name in names:
        (boxed.user / name).parent.mkdir(exist_ok=True)
        (boxed.user / name).write_text(f"{name}\n")
    listed = {"sandbox_paths": ("~",), "github_private_key_file": boxed.user / names[0]}
    settings = Settings(home=boxed.home).model_copy(update=listed)
    (scratch := boxed.home / "scratch").mkdir(parents=True)
    env, out = {"PATH": os.defpath}, scratch / "out"
    runner = RunnerProcess(Layout(settings, View(), env, scratch, tmp_path / "private").command)
    launch = Launch(["cat", *names], str(boxed.user), env, Limits(), out, scratch / "log")
    runner.run(launch, Mounts({str(scratch): SCRATCH}))
    runner.close()
    assert out.read_text() == ".cargo/config.toml\n"


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("opt", "not an absolute path"),
        ("{home}/none", "does not exist"),
        ("{home}", "stackqual's home"),
        ("/", "processes"),
    ],
)
def test_a_mistaken_path_does_not_switch_the_sandbox_off(tmp_path, path, cause):
    paths = [path.format(home=tmp_path)]
    with pytest.raises(StackqualError, match=cause):
        confinement(Settings(home=tmp_path, sandbox="auto", sandbox_paths=paths))


def test_removal_follows_no_link(tmp_path):
    (kept := tmp_path / "outside/file").parent.mkdir()
    kept.touch()
    (link := tmp_path / "link").symlink_to(kept.parent)
    folders.remove(link)
    assert (kept.exists(), link.is_symlink()) == (True, False)
