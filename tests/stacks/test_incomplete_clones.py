"""Shallow and partial clones, as CI systems make them."""

import base64
import shutil

import pytest

from stackqual.git.program import GitError
from stackqual.github.context import ServiceContext
from stackqual.qualifications.inputs import freeze_inputs
from stackqual.settings import Settings
from stackqual.stacks.local import LocalStacks
from tests.support.git_host import TOKEN, GitHost
from tests.support.project import tool


def make_history(repo):
    repo.git("config", "uploadpack.allowFilter", "true")
    repo.commit({"old": "1"})
    repo.git("tag", "v1.2")
    repo.commit({"old": "2"})
    repo.branch("topic", {"first": "1"})
    repo.commit({"second": "2"})
    repo.git("checkout", "-q", "main")
    repo.commit({"old": "3"})


def clone_in_place(project, url, *options):
    """The project's folder becomes a clone of that URL."""
    folder = project.path.with_name("clone")
    project.git("clone", "-q", *options, url, str(folder))
    project.path = folder


def frozen(project):
    with ServiceContext(Settings(home=project.home)) as context:
        stacks = LocalStacks(context, project.path, wanted=None)
        inputs = freeze_inputs(context, stacks.resolve(stacks.requested_pull()), None)
        return inputs.model_dump(
            include={"stack", "base_tree", "version"}, exclude={"stack": {"repo", "pull", "layers"}}
        )


@pytest.mark.parametrize(
    "options",
    [
        ["--depth=1"],
        ["--depth=1", "--no-single-branch"],
        ["--filter=blob:none"],
        ["--filter=tree:0", "--depth=2"],
    ],
)
def test_it_gives_the_stack_of_a_full_clone_and_is_left_as_it_was(project, options):
    project.start()
    make_history(project)
    origin = project.path
    clone_in_place(project, origin.as_uri(), "--branch=topic", *options)
    project.commit({"third": "not pushed"})
    clone = project.path
    before = {path: path.stat().st_mtime_ns for path in clone.rglob("*")}
    found = frozen(project)
    assert {path: path.stat().st_mtime_ns for path in clone.rglob("*")} == before
    assert (len(found["stack"]["own_commits"]), found["version"]) == (3, "v1.2")

    project.path, project.home = origin, project.home.with_name("other home")
    project.git("checkout", "-q", "topic")
    project.commit({"third": "not pushed"})
    assert frozen(project)["stack"]["candidate"]["tree"] == found["stack"]["candidate"]["tree"]


def test_check_uses_the_credentials_that_ci_left_in_the_clone(project, tmp_path):
    host = GitHost(tmp_path / "host")
    try:
        project.start()
        make_history(project)
        project.git("checkout", "-q", "topic")
        project.commit({"tool": tool("exit 1")})
        project.git("checkout", "-q", "main")
        shutil.copytree(project.path, host.folder / "acme/widgets")
        host.private.add("acme/widgets")
        basic = base64.b64encode(f"x:{TOKEN}".encode()).decode()
        header = f"--config=http.{host.url}/.extraheader=Authorization: Basic {basic}"
        clone_in_place(project, f"{host.url}/acme/widgets.git", "--depth=1", "-btopic", header)
        document = project.check()
        assert (document.codes, len(document["own_commits"])) == (["gate_failed"], 3)
    finally:
        host.server.stop()


def test_history_that_cannot_be_had_is_named(project):
    project.start()
    make_history(project)
    origin = project.path
    clone_in_place(project, origin.as_uri(), "--depth=1", "--no-single-branch", "-btopic")
    shutil.rmtree(origin)
    with pytest.raises(GitError, match="is a shallow clone, and the rest cannot be fetched"):
        frozen(project)
    project.git("update-ref", "--no-deref", "-d", "refs/remotes/origin/HEAD")
    project.git("update-ref", "refs/heads/kept", "origin/main")
    project.git("update-ref", "-d", "refs/remotes/origin/main")
    done = project.run("check", "--base", "main")
    assert (done.returncode, "is a shallow clone" in " ".join(done.stderr.split())) == (3, True)
    project.git("branch", "-m", "kept", "main")
    project.git("config", "--remove-section", "remote.origin")
    done = project.run("check")
    assert done.returncode == 2
    assert "is a shallow clone, and has no remote" in " ".join(done.stderr.split())


def test_a_commit_with_no_branch_is_checked_as_head(project):
    project.start()
    project.branch("topic", {"tool": tool('grep -q alpha "$1" && exit 1')})
    clone_in_place(project, project.path.as_uri(), "--branch=topic", "--depth=1")
    project.git("checkout", "-q", "--detach")
    project.git("branch", "-D", "topic")
    assert project.check("--base", "main").codes == ["gate_failed"]
    assert "Reproduced" in project.run("repro", "HEAD", "--base", "main").stdout
