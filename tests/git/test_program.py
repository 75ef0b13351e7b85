import os

import psutil
import pytest

from stackqual.git import program
from stackqual.git.mirror import Mirror
from stackqual.git.program import GitError, git, git_remote


@pytest.fixture
def git_dir(tmp_path):
    return Mirror(tmp_path / "mirror.git").path


@pytest.fixture
def fake_git(tmp_path, monkeypatch):
    def install(script):
        path = tmp_path / "bin" / "git"
        path.parent.mkdir()
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        monkeypatch.setenv("PATH", f"{path.parent}{os.pathsep}{os.environ['PATH']}")

    return install


def test_only_remote_operations_see_the_users_config(git_dir, tmp_path, monkeypatch):
    (tmp_path / ".gitconfig").write_text("[credential]\nhelper = mine\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("GIT_CONFIG_GLOBAL", raising=False)
    assert b"helper=mine" not in git(git_dir, "config", "--list")
    assert b"helper=mine" in git_remote(git_dir, "config", "--list")


@pytest.mark.parametrize("run", [git, git_remote])
def test_variables_of_a_calling_hook_are_ignored(git_dir, tmp_path, monkeypatch, run):
    monkeypatch.setenv("GIT_OBJECT_DIRECTORY", str(tmp_path))
    assert run(git_dir, "rev-parse", "--git-path", "objects").decode() == f"{git_dir}/objects\n"


def test_a_failure_gives_gits_own_words(git_dir):
    with pytest.raises(GitError, match=r"^git cat-file failed: Not a valid object name nothing$"):
        git(git_dir, "cat-file", "-t", "nothing")


def test_a_failure_shows_no_credentials(git_dir, fake_git):
    fake_git("echo \"fatal: unable to access 'https://me:s3@cret@example.com/a'\" >&2; exit 128")
    with pytest.raises(GitError, match=r"access 'https://example\.com/a'") as failure:
        git_remote(git_dir, "fetch")
    assert "cret" not in failure.value.stderr


def test_a_stalled_fetch_is_ended_with_its_children(git_dir, fake_git, tmp_path, monkeypatch):
    fake_git(f"trap 'wait; exit' TERM; sleep 60 & echo $! > {tmp_path}/child; wait")
    monkeypatch.setattr(program, "REMOTE_TIMEOUT", 0.5)
    with pytest.raises(GitError, match="git fetch did not finish"):
        git_remote(git_dir, "fetch")
    assert not psutil.pid_exists(int((tmp_path / "child").read_text()))


def test_an_old_git_is_named(tmp_path, fake_git):
    fake_git("echo git version 2.34.1")
    with pytest.raises(GitError, match=r"needs git 2\.39 or later, and this is git 2\.34"):
        Mirror(tmp_path / "mirror.git").has_commit("0" * 40)


def test_a_missing_git_is_named(git_dir, monkeypatch):
    monkeypatch.setenv("PATH", str(git_dir))
    with pytest.raises(GitError, match="Could not run git"):
        git(git_dir, "version")
