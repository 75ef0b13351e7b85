"""The script that `completion` prints, in a real bash; and what it answers the other shells."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from stackqual.cli.main import run
from tests.support.project import environment

IN_BASH = """
eval "$(stackqual completion bash)"
complete=$(complete -p stackqual | sed 's/.* -F \\([^ ]*\\) .*/\\1/')
tab() { COMP_WORDS=(stackqual "$@"); COMP_CWORD=$#; $complete stackqual; echo "${COMPREPLY[*]}"; }
tab re
tab check ""
"""


@pytest.fixture
def clone(project):
    project.start()
    for name in ("fix/bank", "a$(b)"):
        project.git("branch", name)
    return project


def test_bash_completes_commands_and_branches(clone):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "--norc", "-c", IN_BASH],
        cwd=clone.path / "corpus",
        env=environment(clone.home, PATH=path),
        capture_output=True,
        text=True,
    )
    commands, branches = done.stdout.splitlines()
    assert set(commands.split()) == {"repro", "restack", "repo", "restore"}
    assert (branches, done.stderr, clone.home.exists()) == ("fix/bank main", "", False)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("token rev", ["revoke"]),
        ("check --pu", ["--pulls"]),
        ("check --pr", ["--probe"]),  # Its description is longer than a line.
        ("token create x --role a", ["admin"]),
        ("stack --repo widgets --base m", ["main"]),
        ("restack --repo widgets --with f", ["fix/bank"]),
        ("check --repo widgets --policy ", []),  # The shell then offers files.
        ("check --repo /nowhere ", []),
        ("chek x", []),
        ("--version x", []),
    ],
)
def test_what_is_offered(clone, typed, offered, monkeypatch, capsys):
    monkeypatch.chdir(clone.path.parent)
    monkeypatch.setenv("_STACKQUAL_COMPLETE", "complete_fish")
    monkeypatch.setenv("_TYPER_COMPLETE_FISH_ACTION", "get-args")
    monkeypatch.setenv("_TYPER_COMPLETE_ARGS", f"stackqual {typed}")
    assert run([]) == 0
    out, errors = capsys.readouterr()
    assert ([line.split("\t")[0] for line in out.splitlines() if line], errors) == (offered, "")
