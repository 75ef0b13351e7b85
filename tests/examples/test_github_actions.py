"""The example workflow: linted, and its scripts run on a clone as actions/checkout leaves it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from stackqual.github.payloads import FIELDS
from tests.support.programs import missing, program
from tests.support.project import NAME, environment
from tests.support.repos import Repo
from tests.support.sandbox import sandboxed_if_possible

ROOT = Path(__file__).parents[2]
WORKFLOW = ROOT / "examples/github-actions/stackqual.yml"
JOB = yaml.safe_load(WORKFLOW.read_text())["jobs"]["check"]
POLICY = '[gates.fine]\nkind = "command"\nrun = "test ! -e broken"\n'
GH = f"""\
#!/bin/sh
[ "$*" = "pr list --repo {NAME} --state all --limit 5000 --json {FIELDS}" ] && [ "$GH_TOKEN" ] &&
  cat "$0.json"
"""


def test_actionlint_finds_nothing():
    path = f"{ROOT / '.tools/bin'}:{os.environ['PATH']}"
    for name in ("actionlint", "shellcheck"):  # Without the second, scripts would go unread.
        if not shutil.which(name, path=path):
            missing(name, f"micromamba create --prefix .tools --channel conda-forge {name}")
    done = subprocess.run(["actionlint", WORKFLOW], env={"PATH": path}, capture_output=True)
    assert (done.returncode, done.stdout) == (0, b"")


def test_no_script_has_a_value_pasted_into_it():
    assert not [step for step in JOB["steps"] if "${{" in step.get("run", "")]


class Runner:
    """Only stackqual's home outlasts a job, as the cache makes it."""

    def __init__(self, project, folder):
        self.project, self.folder, self.temp = project, folder, folder / "temp"
        (self.temp / "venv").mkdir(parents=True)
        (self.temp / "venv/bin").symlink_to(Path(sys.executable).parent)
        (folder / "gh").write_text(GH)
        (folder / "gh").chmod(0o755)

    def job(self, number, head=None):
        """Its exit status, its summary and its log."""
        (self.folder / "gh.json").write_text(json.dumps([*self.project.pulls.values()]))
        (summary := self.folder / "summary").write_text("")
        values = {
            "github.event.pull_request.number": str(number),
            "github.event.pull_request.head.sha": head or self.project.pulls[number]["headRefOid"],
            "github.event.repository.default_branch": "develop",
            "github.token": "stand-in",
        }
        env = environment(self.folder / "unused") | {
            "PATH": f"{self.folder}:{os.environ['PATH']}",
            "RUNNER_TEMP": str(self.temp),
            "GITHUB_REPOSITORY": NAME,
            "GITHUB_STEP_SUMMARY": str(summary),
            "GITHUB_ENV": os.devnull,
        }
        workspace = self._checkout(number)
        for step in (s for s in JOB["steps"] if "run" in s and s.get("id") != "install"):
            own = {
                name: values[text[4:-3]] if text.startswith("${{") else text
                for name, text in (JOB["env"] | step.get("env", {})).items()
            }
            done = subprocess.run(
                ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
                cwd=workspace,
                env=env | own | sandboxed_if_possible(),
                capture_output=True,
                text=True,
            )
            if done.returncode:
                break
        return done.returncode, summary.read_text(), done.stdout + done.stderr

    def _checkout(self, number):
        origin, merge = self.project, f"refs/pull/{number}/merge"
        origin.git("checkout", "-q", "--detach", origin.pulls[number]["baseRefName"])
        origin.git("merge", "-q", "--no-ff", f"refs/pull/{number}/head")
        origin.git("update-ref", merge, "HEAD")
        shutil.rmtree(self.folder / "workspace", ignore_errors=True)
        clone, local = Repo(self.folder / "workspace"), f"refs/remotes/pull/{number}/merge"
        clone.git("remote", "add", "origin", origin.path.as_uri())
        clone.git(
            "fetch", "-q", "origin", "+refs/heads/*:refs/remotes/origin/*", f"{merge}:{local}"
        )
        clone.git("checkout", "-q", "--force", local)
        return clone.path


@pytest.fixture
def runner(project, tmp_path):
    program("jq", "jq")
    project.commit({"stackqual.toml": POLICY})
    project.git("branch", "-m", "develop")
    return Runner(project, tmp_path / "runner")


def test_a_forks_stack_passes_and_then_fails_below(project, runner):
    def push(files):
        project.pull(1, files, "develop", "develop", isCrossRepository=True)
        title = "$(touch run) `touch run`\n::error::title"
        project.pull(2, {"b": "b\n"}, "develop", "develop", "Depends on #1", title=title)
        project.git("branch", "-D", "pr1")  # A fork's branch is not the repository's.

    push({"a": "a\n"})
    status, summary, log = runner.job(2)
    assert status == 0, log
    assert "PASS" in summary.splitlines()[0]
    assert not (runner.folder / "workspace/run").exists()
    first, *_, last = log.splitlines()
    assert last == f"::{first.removeprefix('::stop-commands::')}::"

    push({"broken": ""})
    status, summary, log = runner.job(2)
    assert status == 1, log
    assert "FAIL" in summary


def test_without_a_pass_the_job_fails_and_the_summary_says_why(project, runner):
    project.pull(1, {"a": "a\n"}, "develop", "develop", "Depends on #9")
    status, summary, log = runner.job(1)
    assert status == 3, log
    assert "INCONCLUSIVE" in summary

    status, summary, _ = runner.job(1, head="1" * 40)
    assert status == 1
    assert "it was not judged" in summary

    project.branch("develop", {"stackqual.toml": "gatse = 1\n"}, "develop")
    status, summary, _ = runner.job(1)
    assert status == 2
    assert "gave no verdict" in summary
    assert "gatse" in summary
