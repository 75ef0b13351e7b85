"""Stacks, wrong use and bad input on the command line."""

import json

import pytest

from tests.support.project import CORPUS_GATE, NAME, tool

BREAKS_ALPHA = tool('grep -q alpha "$1" && exit 1')


def test_a_layer_is_judged_alone_and_the_exit_code_is_the_stacks(project):
    project.start()
    project.pull(1, {"tool": BREAKS_ALPHA})
    project.pull(2, {"README": "x"}, start="pr1", base="pr1")
    document = project.check(2)
    assert (document["verdict"], document["stack_verdict"], document.exit) == ("pass", "fail", 1)
    assert not document["ready"]
    assert [(p["pull"], p["source"]) for p in document["prerequisites"]] == [
        (f"{NAME}#1", "base_branch")
    ]


def test_the_same_inputs_give_the_same_commits_in_another_home(project):
    project.start()
    project.pull(1, {"one": "x"})
    project.pull(2, {"two": "x"}, body="Depends on #1")
    first = json.loads(project.run_on_pulls("stack", 2, "--json").stdout)
    project.env |= {"TZ": "Asia/Tokyo", "GIT_AUTHOR_NAME": "Other"}
    again = project.run_on_pulls("stack", "--json", "--home", project.marks / "other")
    assert json.loads(again.stdout)[1] == first
    assert first["declared"] == [f"{NAME}#1"]
    assert not {"gates", "verdict", "layers"} & first.keys()


def test_the_users_clone_is_left_alone(project):
    project.start()
    project.branch("work", {"README": "x"})
    (project.path / "tool").write_text("edited and not committed")

    def state():
        return {p: p.read_bytes() for p in project.path.rglob("*") if p.is_file()}

    before = state()
    assert project.check()["verdict"] == "pass"
    assert state() == before


def test_an_operators_policy_stands_in_for_the_targets(project):
    project.start()
    project.branch("work", {"README": "x"})
    policy = project.marks / "strict.toml"
    policy.write_bytes(
        b'\xef\xbb\xbf[gates.no]\r\nkind = "command"\r\nrun = "test ! -e README"\r\n'
    )
    assert project.check("--policy", policy).codes == ["gate_failed"]


def test_markup_and_escapes_in_users_text_stay_text(project):
    project.start()
    project.pull(1, {"tool": tool("printf '\\033]0;x\\007[/bold]'; exit 1")}, title="\x1b[2J[red]x")
    printed = project.run_on_pulls("check", 1).stdout
    assert "\x1b" not in printed
    assert "[red]x" in printed
    assert "[/bold]" in printed


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["check", "wrok"], "no local branch named 'wrok'; did you mean 'work'?"),
        (["check", "--base", "trunk"], "no branch named 'trunk'"),
        (["check", "--repo", "/nowhere"], "/nowhere is not in a git repository."),
        (["check", "--policy", "none.toml"], "none.toml cannot be read"),
        (["check", "--pulls", "none.json"], "none.json cannot be read"),
        (["check", "--pulls", "tool"], "tool: Invalid JSON"),
        (["check", "--name", "../x"], "write it as OWNER/NAME"),
        (["check", "--start", "corpsu"], "Did you mean corpus?"),
        (["check", "--home", "tool"], "cannot be used as the home folder"),
        (["repo", "add", "a/b", "--url", "/nowhere"], "no git repository at /nowhere"),
    ],
)
def test_wrong_use_gets_one_sentence(project, arguments, said):
    project.start()
    project.branch("work", {"README": "x"})
    done = project.run(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert said in done.stderr
    assert done.stderr.count("\n") == 1


def test_an_unknown_pull_is_named(project):
    project.start()
    project.pull(1, {"README": "x"})
    done = project.run_on_pulls("check", 9)
    assert (done.returncode, done.stderr) == (2, "error: standard input has no pull 9.\n")


def test_an_invalid_policy_names_the_file_the_key_and_a_fix(project):
    project.start(CORPUS_GATE + "timout = 3")
    project.branch("work", {"README": "x"})
    done = project.run("check")
    assert done.returncode == 2
    assert done.stderr == (
        "error: stackqual.toml on main: gates.corpus.timout is not a known key. "
        "Did you mean timeout?\n"
    )
    assert project.run("stack").returncode == 0


def test_a_sandbox_that_is_required_is_never_quietly_done_without(project, tmp_path):
    project.start(tool=tool("echo >> $MARKS/runs"))
    project.branch("work", {"README": "x"})
    (bwrap := tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: refused' >&2; exit 1\n")
    bwrap.chmod(0o755)
    project.env |= {"STACKQUAL_SANDBOX": "required", "PATH": f"{tmp_path}:/usr/bin:/bin"}
    refused = project.run("check")
    assert (refused.returncode, "bwrap: refused" in refused.stderr) == (2, True)
    assert project.marked("runs") == []

    project.env["STACKQUAL_SANDBOX"] = "auto"
    assert project.run("check").stdout.count("not sandboxed: the sandbox failed: bwrap:") == 1
