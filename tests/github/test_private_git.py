"""git fetches a private repository with the current token, and leaves it nowhere."""

import os
import shutil

import pytest

from stackqual.git.program import GitError
from tests.support.github import Answer, hosting, on_github
from tests.support.project import NAME


def test_a_token_that_ends_in_mid_fetch_does_not_matter(project):
    with on_github(project, private=True) as (github, context):
        mirror = context.mirror(NAME)
        head = github.open(1, {"a": "1"}, fork=True)
        github.clock.sleep(7200)
        assert mirror.fetch_pull(github.git_url, 1) == head

        def expire_once(request):
            if request.path.endswith("git-upload-pack"):
                github.before = None
                github.expire_tokens()

        head, github.before = github.push(1, {"a": "2"}), expire_once
        mirror.fetch_commits(github.git_url, [head])
        assert github.before is None
        assert mirror.has_commit(head)


def test_repo_add_leaves_the_token_in_no_file_and_on_no_command_line(project, tmp_path):
    spy = tmp_path / "bin" / "git"
    spy.parent.mkdir()
    spy.write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/argv\nexec {shutil.which("git")} "$@"\n')
    spy.chmod(0o755)
    (tmp_path / "config").write_text(f"[credential]\nhelper = store --file {tmp_path}/stored\n")
    project.env["PATH"] = f"{spy.parent}:{os.environ['PATH']}"
    project.env |= {"GIT_CONFIG_GLOBAL": f"{tmp_path}/config", "GIT_TRACE": f"{tmp_path}/trace"}
    with hosting(project, private=True) as github:
        added = project.run("repo", "add", NAME, "--url", github.git_url)
        assert added.returncode == 0, added.stderr
        [token] = github.tokens
    assert "ls-remote" in (tmp_path / "argv").read_text()
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path for path in files if token.encode() in path.read_bytes()] == []


def test_another_host_is_not_given_the_token(project, elsewhere):
    with on_github(project, app=False, private=True) as (github, context):
        moved = {"Location": f"{elsewhere.url}/{NAME}.git/info/refs?service=git-upload-pack"}
        github.server.answer = lambda request: Answer(b"", 302, moved)
        for url in (f"{elsewhere.url}/{NAME}.git", github.git_url):
            elsewhere.requests.clear()
            with pytest.raises(GitError):
                context.mirror(NAME).fetch_branch(url, "main")
            assert {request.headers["Authorization"] for request in elsewhere.requests} == {None}


def test_with_no_token_to_be_had_only_a_public_repository_is_fetched(project):
    with on_github(project) as (github, context):
        github.expire_tokens()
        github.clock.sleep(7200)
        github.down = True
        assert context.mirror(NAME).fetch_branch(github.git_url, "main") == project.head()
        github.private = True
        with pytest.raises(GitError, match=r"no token to fetch with\. GitHub answered 503"):
            context.mirror(NAME).fetch_branch(github.git_url, "main")
