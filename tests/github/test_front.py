"""``make fake-github``, as a person runs it."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.forked import fork
from tests.support.github.front.copy import Unusable
from tests.support.github.front.front import Front
from tests.support.project import environment, tool, wait_for
from tests.support.servers import free_port

_WITHOUT_DEV_EXTRAS = (
    "import runpy, sys; sys.modules.update(pytest=None, hypothesis=None, moto=None);"
    "runpy.run_module('tests.support.github.front', run_name='__main__')"
)


def test_what_it_says_to_type_ends_in_checks_and_a_comment(project, tmp_path):
    project.start()
    project.branch("broken", {"tool": tool('grep -q alpha "$1" && exit 1')})
    before, log, port = project.git("for-each-ref"), tmp_path / "front.log", free_port()
    options = ["--port", "0", "--serve-port", str(port), "--state", tmp_path / "state"]
    command = [sys.executable, "-c", _WITHOUT_DEV_EXTRAS, project.path, *options]
    root, env = Path(__file__).parents[2], environment(project.home)
    with log.open("w") as file, subprocess.Popen(command, cwd=root, env=env, stdout=file) as front:
        try:
            wait_for(lambda: "Webhooks wait" in log.read_text() or front.poll())
            source, add, serve = re.findall(r"^  (\S.*)", log.read_text(), re.MULTILINE)
            given = subprocess.check_output(["sh", "-c", f"{source}; env"], env={}, text=True)
            project.env = dict(re.findall(r"^(STACKQUAL_\w+)=(.*)", given, re.MULTILINE))
            assert project.run(*shlex.split(add)[1:]).returncode == 0
            streams = [os.devnull, os.devnull, tmp_path / "serve.log"]
            service = fork(shlex.split(serve)[1:], tmp_path, env | project.env, streams)
            try:
                wait_for(lambda: "## stackqual: FAIL" in log.read_text())
                wait_for(lambda: "#1 stackqual/qualification: failure" in log.read_text())
                wait_for(lambda: "Webhooks reach" in log.read_text())
            finally:
                service.kill()
                service.join()
        finally:
            front.terminate()
    assert (front.returncode, project.git("for-each-ref")) == (0, before)


def test_branches_are_followed_as_pulls_across_restarts(project, tmp_path, monkeypatch):
    monkeypatch.setattr(Front, "_deliver", lambda self: None)

    def pulls():
        with closing(Front(project.path, tmp_path, "local/w", None, 0, "", print)) as front:
            front.step()
        return [
            (one["head"]["ref"], one["base"]["ref"], "merged" if one["merged"] else one["state"])
            for one in front.github.pulls.values()
        ]

    with pytest.raises(Unusable, match="has no branch main or master"):
        pulls()
    project.start()
    project.branch("z-lower", {"1": "1"})
    project.branch("a-upper", {"2": "2"}, "z-lower")
    project.git("branch", "only-just-made")
    assert pulls() == [("z-lower", "main", "open"), ("a-upper", "z-lower", "open")]
    project.branch("z-lower", {"1": "amended"})
    project.branch("a-upper", {"2": "more"}, "a-upper")
    project.git("branch", "-D", "only-just-made")
    assert pulls() == [("z-lower", "main", "open"), ("a-upper", "z-lower", "open")]
    project.git("branch", "-f", "main", "z-lower")
    assert pulls() == [("z-lower", "main", "merged"), ("a-upper", "main", "open")]
    project.git("reset", "--hard", "main")
    assert pulls()[1:] == [("a-upper", "main", "closed")]
    project.git("branch", "-m", "a-upper/again")
    project.commit({"3": "3"})
    assert pulls()[2:] == [("a-upper/again", "main", "open")]
