"""Code from outside the team runs on the bare machine only if the sandbox is off by name."""

import pytest

from stackqual.db import qualifications, repositories
from stackqual.qualifications import merge_groups
from stackqual.qualifications.refresh import refresh
from tests.support.desk import Desk
from tests.support.project import NAME

POLICY = """
[builds.default]
run = "cat own/* >> $MARKS/runs; test ! -e uses || test -e own/defines"

[gates.unit]
kind = "command"
run = "true"
"""


@pytest.fixture
def bare(project, tmp_path):
    """A machine on which the sandbox is left to its default, and does not work."""
    (broken := tmp_path / "bin/bwrap").parent.mkdir()
    broken.write_text("#!/bin/sh\necho 'bwrap: No permissions to make a namespace' >&2\nexit 1\n")
    broken.chmod(0o755)
    project.env |= {"STACKQUAL_SANDBOX": "", "PATH": f"{broken.parent}:/usr/bin:/bin"}
    project.start(POLICY, **{"own/main": "main\n"})
    project.pull(1, {"own/defines": "fork\n"}, isCrossRepository=True)
    return project


def test_check_refuses_a_forks_pull_until_the_sandbox_is_turned_off(bare):
    bare.pull(2, {"two": ""}, body="Depends on #1")
    for arguments in (["check", 1], ["check", 2], ["repro", 1, "--gate", "unit"]):
        done = bare.run_on_pulls(*arguments)
        said = " ".join(done.stderr.split())
        assert (done.returncode, f"{NAME}#1 is from a fork" in said) == (2, True)
        assert "No permissions" in said
        assert "STACKQUAL_SANDBOX=off" in said
    assert bare.marked("runs") == []
    bare.env["STACKQUAL_SANDBOX"] = "off"
    assert (bare.check(1)["verdict"], "fork" in bare.marked("runs")) == ("pass", True)


def test_the_teams_pull_runs_and_the_probe_tries_no_fork_for_it(bare):
    bare.pull(2, {"uses": ""})
    assert bare.check(2, "--probe").codes == ["build_failed"]
    assert set(bare.marked("runs")) == {"main"}
    bare.squash(1)
    bare.pulls[2]["body"] = "Depends on #1"
    assert bare.check(2)["verdict"] == "pass"


@pytest.mark.parametrize(
    ("key", "value"), [("merge", "refs/pull/1/head"), ("remote", "git@example.com:fork/widgets")]
)
def test_a_branch_that_gh_checked_out_from_a_fork_is_refused(bare, key, value):
    bare.git("config", f"branch.pr1.{key}", value)
    done = bare.run("check", "pr1")
    assert (done.returncode, "is from a fork" in " ".join(done.stderr.split())) == (2, True)


def test_a_branch_fetched_from_a_pulls_ref_is_refused_unless_origin_has_its_commit(bare):
    bare.git("fetch", "-q", ".", "pull/1/head:theirs")
    done = bare.run("check", "theirs")
    assert (done.returncode, "is from a fork" in " ".join(done.stderr.split())) == (2, True)
    assert bare.marked("runs") == []
    bare.git("update-ref", "refs/remotes/origin/teammate", "theirs")
    assert bare.check("theirs")["verdict"] == "pass"


def test_a_forks_pull_runs_in_the_sandbox(boxed):
    boxed.env["STACKQUAL_SANDBOX"] = ""
    boxed.start()
    boxed.pull(1, {"one": ""}, isCrossRepository=True)
    assert ((checked := boxed.check(1))["verdict"], checked["sandboxed"]) == ("pass", True)


@pytest.mark.parametrize(
    ("sandbox", "queued", "outsiders"),
    [("auto", [1, 2], [1]), ("auto", [2], []), ("auto", [3], [3]), ("off", [1, 2], [])],
)
def test_a_merge_group_needs_the_sandbox_for_an_outsiders_code(bare, sandbox, queued, outsiders):
    bare.pull(2, {"two": ""})
    bare.pull(3, {"unheard of": ""})
    desk = Desk(bare)
    with desk.context as context:
        context.settings.sandbox = sandbox
        desk.announce(1, 2)
        head = bare.head("main")
        for number in queued:
            bare.git(
                "checkout", "-qb", branch := f"gh-readonly-queue/main/pr-{number}-{head}", head
            )
            bare.git("merge", "-q", "--squash", f"pr{number}")
            head = bare.commit({}, f"Queue {number}")
            with context.database.write() as session:
                repository = repositories.registered(session, NAME)
                merge_groups.record_group(session, repository, branch, head, "main", gone=False)
        refresh(context)
        with context.database.read() as session:
            groups = merge_groups.open_groups(session, repositories.registered(session, NAME))
            last = next(group for group in groups if group.pull.head == head)
            found = qualifications.latest(session, last.id).inputs.stack.outsiders
    assert [one.pull for one in found] == [f"{NAME}#{number}" for number in outsiders]
    assert all(one.approved_by for one in found)
